"""The entry point of an image that is run by itself, with `docker run`.

An image has one stack: the packages that put one framework on one kind of device. This runs flopgrid on that stack, and
sees that the results belong to the owner of the mounted volume, and not to root.
"""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from pathlib import Path

from flopgrid import paths
from flopgrid.cli import main as command_line
from flopgrid.cli.commands import COMMANDS
from flopgrid.devices.detect import detect
from flopgrid.devices.kinds import kind_of
from flopgrid.display.remarks import complain
from flopgrid.errors import FlopgridError, UnavailableError
from flopgrid.frameworks import all_stacks
from flopgrid.frameworks.framework import Stack
from flopgrid.runtimes.image import BASE_VARIABLE, STACK_VARIABLE, is_on_a_volume

_NOBODY = 65534  # the id of the user `nobody`, and of its group
_TAKE_A_FRAMEWORK = ("run", "peak", "doctor")
_NEED_NO_COMMAND = ("-h", "--help", "help", "--version")


def _completed(words: list[str], stack: Stack) -> tuple[list[str], Namespace]:
    """Add `run`, the image's framework and its device to the words, where the user left those out.

    Return the completed words, and the parsed arguments.
    """
    if not words or words[0] not in COMMANDS:
        words = ["run", *words]
    _, args = command_line.parse(words)
    if words[0] in _TAKE_A_FRAMEWORK and not getattr(args, "resume", None):
        if not args.frameworks:
            words = [*words, "--framework", stack.framework]
        if not args.devices and not kind_of(stack.device).traits.is_cpu:
            words = [*words, "--device", stack.device]
            args.devices = stack.device
    return words, args


def _require_device(stack: Stack, args: Namespace) -> None:
    """Raise UnavailableError, with the flags that Docker needs, if the container was started without its device."""
    traits = kind_of(stack.device).traits
    is_wanted = stack.device in (getattr(args, "devices", None) or "") and not getattr(args, "dry_run", False)
    if is_wanted and traits.docker_flags and not detect([stack.device])[0].name:
        raise UnavailableError(f"this container has no {traits.noun}. Start it with `docker run {traits.docker_flags}`")


def _owner(folder: Path) -> tuple[int, int]:
    """Return the user and the group of the volume that a folder is on, or will be."""
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not is_on_a_volume(existing):
        return _NOBODY, _NOBODY
    return existing.stat().st_uid, existing.stat().st_gid


def _become(user: int, group: int) -> None:
    """Give up root. The groups that `--group-add` gave stay, since a card's files may need them."""
    os.setgroups([group_id for group_id in os.getgroups() if group_id != 0])
    os.setgid(group)
    os.setuid(user)


def _run_as_root(words: list[str], folder: Path, owner: tuple[int, int]) -> int:
    """Run the command, and then give the owner of the volume what it left there."""
    from_the_root = reversed((folder, *folder.parents))
    top = next((path for path in from_the_root if not path.exists()), folder)  # the highest folder that may be made
    before = set(top.rglob("*"))
    try:
        return command_line.main(words)
    finally:
        if top.exists():
            for path in {top, *top.rglob("*")} - before:
                os.lchown(path, *owner)


def main(stack_name: str, base_image: str) -> int:
    """Run the command line in the image of this stack, and return the exit code."""
    stack = all_stacks()[stack_name]
    words = sys.argv[1:]
    os.environ.update({STACK_VARIABLE: stack_name, BASE_VARIABLE: base_image, "HOME": "/tmp", "USER": "nobody"})
    if words and words[0] in _NEED_NO_COMMAND:
        return command_line.main(words)
    try:
        words, args = _completed(words, stack)
        if words[0] != "doctor":
            _require_device(stack, args)
    except FlopgridError as error:
        complain(error)
        return error.exit_code
    folder = Path(getattr(args, "resume", None) or getattr(args, "out", None) or paths.RUNS).absolute()
    if os.geteuid() == 0:
        if "--privileged" in kind_of(stack.device).traits.docker_flags:
            return _run_as_root(words, folder, _owner(folder))
        _become(*_owner(folder))
    return command_line.main(words)
