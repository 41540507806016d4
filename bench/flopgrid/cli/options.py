"""The options that several commands share. Each `add_...` function adds some to a command's parser.

The flags that say what to measure come from the keys of the spec, in spec/keys.py.
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from flopgrid import paths
from flopgrid.display.remarks import tell
from flopgrid.errors import UsageError
from flopgrid.inputs import values
from flopgrid.runtimes.interpreter import runtime_and_python
from flopgrid.spec.keys import BARE, FLAGS, KEYS, LIST, Spec
from flopgrid.spec.load import load_spec
from flopgrid.spec.names import FORMAT, RUNTIME

T = TypeVar("T")
Execute = Callable[[argparse.Namespace], int]  # carries a command out, and gives its exit code


def reader(flag: str, read: Callable[[Any], T]) -> Callable[[str], T]:
    """Return an argparse type that reads a value with `read`, and names the flag in its errors."""

    def convert(text: str) -> T:
        try:
            return read(text)
        except UsageError as error:
            raise UsageError(f"{flag}: {error}") from None

    return convert


def path(text: str) -> Path:
    if not text.strip():
        raise UsageError("a path is empty. Is a variable unset?")
    return Path(text).expanduser()


def _optional_path(text: str) -> Path | None:
    return Path(text).expanduser() if text else None


class _Joined(argparse.Action):
    """The action of a flag that takes a list. If the flag is given again, its value is added to the list."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, option: str | None = None) -> None:
        before = getattr(namespace, self.dest)
        setattr(namespace, self.dest, f"{before},{value}" if before else value)


def add_spec(parser: argparse.ArgumentParser, flags: Iterable[str] = FLAGS, with_file: bool = True) -> None:
    """Add these flags, each of which overrides one key of the spec. `with_file` adds --spec too."""
    group = parser.add_argument_group("what to measure")
    if with_file:
        text = "quick, default, full, or a TOML file that the flags override"
        group.add_argument("--spec", metavar="NAME|FILE", help=text)
    for flag in flags:
        key = KEYS[FLAGS[flag]]
        text = key.help.replace("%", "%%")
        if key.placeholder == BARE:
            group.add_argument(f"--{flag}", dest=FLAGS[flag], help=text, action="store_const", const="on")
        else:
            action = _Joined if key.placeholder == LIST else "store"
            group.add_argument(f"--{flag}", dest=FLAGS[flag], metavar=key.placeholder, help=text, action=action)


def spec_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the values that were given as flags, by their spec keys. They are not checked yet."""
    given = {key: getattr(args, key, None) for key in FLAGS.values()}
    return {key: value for key, value in given.items() if value is not None}


def spec_from(
    args: argparse.Namespace, to_measure: bool = True, defaults: Mapping[str, object] | None = None, /, **fixed: Any
) -> Spec:
    """Load the spec that the arguments describe.

    A spec file overrides the command's `defaults`. The `fixed` keys override the file, and the flags override all.
    """
    named = getattr(args, "named_spec", None)
    if named and args.spec:
        raise UsageError(f"there are two specs, {named} and {args.spec}. Leave one out")
    return load_spec(named or args.spec, tell, to_measure, defaults, **{**fixed, **spec_options(args)})


def add_runtime(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--runtime",
        type=reader("--runtime", RUNTIME),
        help="auto, docker, venv, current or apptainer (default: auto, which is docker if an engine answers and this "
        "is not a Mac, else venv)",
    )
    parser.add_argument(
        "--python",
        metavar="PATH",
        help="measure the frameworks of this interpreter or environment, and install nothing. It implies --runtime "
        "current",
    )
    parser.add_argument(
        "--base-image",
        metavar="IMAGE",
        type=reader("--base-image", values.text),
        help="a Debian or Ubuntu image to build on (default: $FLOPGRID_BASE_IMAGE, else the Dockerfile's)",
    )


def settle_runtime(args: argparse.Namespace) -> None:
    """Let --python imply its runtime, and replace it with the interpreter's own path."""
    args.runtime, args.python = runtime_and_python(args.runtime, args.python)


def base_image(args: argparse.Namespace) -> str | None:
    """Return the image to build on, from the flag or the environment, or None for the Dockerfile's own."""
    if args.base_image and args.runtime in ("venv", "current"):
        raise UsageError(f"--base-image would have no effect with --runtime {args.runtime}. Leave one out")
    return args.base_image or os.environ.get("FLOPGRID_BASE_IMAGE") or None


def add_out(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", metavar="DIR", type=path, help=f"the run's own folder (default: a new one in {paths.RUNS})"
    )


def add_paths(parser: argparse.ArgumentParser) -> None:
    text = f"a run's folder, or any folder above several (default: {paths.RUNS})"
    parser.add_argument("paths", metavar="PATH", nargs="*", type=path, help=text)
    add_hardware(parser)


def add_hardware(parser: argparse.ArgumentParser) -> None:
    text = "your own catalogue entries (default: $FLOPGRID_HARDWARE)"
    parser.add_argument("--hardware", metavar="FILE", type=_optional_path, help=text)


def add_format(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", type=reader("--format", FORMAT), default="table", help="table, md, csv or json")


def add_verbose(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-v", "--verbose", action="store_true", help="every table and finding, and not just one screen")


def add_prices(parser: argparse.ArgumentParser, baseline: bool = False) -> None:
    text = "a CSV or TOML file of platform, usd_per_hour; or SkyPilot's catalogue"
    parser.add_argument("--prices", metavar="FILE", type=path, help=text)
    if baseline:
        parser.add_argument("--baseline", metavar="NAME", help="PLATFORM, or PLATFORM/FRAMEWORK (default: the first)")


def _add_share(parser: argparse.ArgumentParser, flag: str, text: str) -> None:
    parser.add_argument(flag, metavar="SHARE", type=reader(flag, values.share), help=text)


def add_allowances(parser: argparse.ArgumentParser) -> None:
    """Add --format, and the flags that say how large a difference must be to count."""
    add_format(parser)
    _add_share(parser, "--margin", "differences within it are a tie (default: the run's own, 2%%)")
    defaults = "5%% through a yardstick, else 50%% on a CPU and 10%% on an accelerator"
    _add_share(parser, "--drift", f"allowed where cells took no turns together (default: {defaults})")


def add_gate(parser: argparse.ArgumentParser) -> None:
    """Add the options of a comparison that can fail a CI job. Its baseline is called a, and the other side b."""
    add_allowances(parser)
    slower = "exit 1 where b is proven slower and takes more than this much longer, or a figure is missing or unusable"
    _add_share(parser, "--fail-if-slower", slower)
    parser.add_argument(
        "--fail-if-unclear", action="store_true", help="also exit 1 unless b is proven to be no slower than that"
    )
