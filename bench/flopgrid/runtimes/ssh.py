"""Reaches a remote machine through the user's own ssh.

It copies the files that describe the machine's hardware, and opens a tunnel to its container engine for `remote.py`.
"""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from flopgrid.devices.kinds import device_kinds
from flopgrid.devices.system import System
from flopgrid.errors import UnavailableError
from flopgrid.spec.hosts import ssh_arguments

# Hosts run side by side, so none may prompt. A dead link is noticed in 15 s.
_OPTIONS = (
    "BatchMode=yes",
    "ConnectTimeout=15",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=3",
    "RemoteCommand=none",
)
_ANSWER_S = 60
_SSH_FAILED = 255  # the exit code with which ssh reports a failure of its own
# An absolute path, no part of which starts with a dot. So it has no `..`.
_PLAIN_PATH = re.compile(r"(/[\w:+@][\w.:+@-]*)+", re.ASCII)


def _command(url: str, *options: str) -> list[str]:
    config_file = os.environ.get("FLOPGRID_SSH_CONFIG")
    config = ["-F", config_file] if config_file else []
    return ["ssh", *config, "-T", *(f"-o{option}" for option in _OPTIONS), *options, *ssh_arguments(url)]


def _refused(url: str, errors: str) -> UnavailableError:
    """Return the error for a login that failed or never answered, with the last line that ssh wrote."""
    said = (errors.strip().splitlines() or ["no answer"])[-1].strip().rstrip(".")
    return UnavailableError(f"ssh failed: {said}. Check that `ssh {url}` logs in with no prompt")


def run(url: str, words: list[str], script: str = "") -> str:
    """Run a command on the remote machine with `script` as its input, and return its output.

    Only a failure of ssh itself raises UnavailableError. The command's own exit code is ignored.
    """
    try:
        done = subprocess.run(
            [*_command(url), shlex.join(words)],
            input=script, capture_output=True, text=True, errors="replace", timeout=_ANSWER_S, check=False,
        )  # fmt: skip
    except FileNotFoundError:
        raise UnavailableError("there is no ssh on this machine. Install OpenSSH's client") from None
    except subprocess.TimeoutExpired:
        raise _refused(url, "") from None
    if done.returncode == _SSH_FAILED:
        raise _refused(url, done.stderr)
    return done.stdout


def survey(url: str, root: Path) -> System:
    """Copy the files that detection needs to `root`, where the same code reads them as on this machine."""
    script = Path(__file__).with_name("survey.sh").read_text(encoding="utf-8")
    script += "".join(kind.traits.survey for kind in device_kinds().values())
    output = run(url, ["sh", "-s"], script)
    _, *parts = re.split(r"^@@ (.*)$", output, flags=re.MULTILINE)  # Each file's text follows a line with its name.
    system = System(root)
    for name, text in zip(parts[::2], parts[1::2], strict=True):
        if _PLAIN_PATH.fullmatch(name):  # the other machine does not get to write elsewhere
            with contextlib.suppress(OSError):
                system.path(name).parent.mkdir(parents=True, exist_ok=True)
                system.path(name).write_text(text, encoding="utf-8")
    if not system.read("proc/cpuinfo"):
        raise UnavailableError("it answers, but has no /proc/cpuinfo. A remote host must run Linux")
    return system


def _engine_socket(system: System) -> str:
    """Return the path of the first engine's socket that the survey could open, or raise UnavailableError.

    The survey's report `engine` has a line for each socket, like "open /var/run/docker.sock".
    """
    paths = []
    for line in system.read("engine").splitlines():
        state, _, path = line.partition(" ")
        if state == "open" and _PLAIN_PATH.fullmatch(path) and ":" not in path:  # `ssh -L` would split it at a colon.
            return path
        paths.append(path)
    if paths:
        raise UnavailableError(f"no permission on {paths[0]} there. Run `sudo usermod -aG docker $USER` on that host")
    raise UnavailableError("no Docker or Podman socket was found there. Install Docker on that host, and start it")


@contextlib.contextmanager
def tunnel(url: str, system: System) -> Iterator[str]:
    """Open a tunnel to the remote engine, and yield its address on this machine.

    The tunnel lasts only while its `cat` has input, so it cannot outlive this process.
    """
    remote = _engine_socket(system)
    # A socket's path has about 100 characters, and a user's own temporary folder may take most of them.
    with tempfile.TemporaryDirectory(dir="/tmp" if os.access("/tmp", os.W_OK) else None) as folder:
        local = Path(folder) / "engine"
        log = Path(folder) / "log"
        with log.open("wb") as errors:
            command = [*_command(url, "-L", f"{local}:{remote}"), "cat"]
            link = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=errors, stderr=errors, start_new_session=True
            )
        try:
            deadline = time.monotonic() + _ANSWER_S
            while not local.exists():
                if link.poll() is not None or time.monotonic() > deadline:
                    raise _refused(url, log.read_text(errors="replace"))
                time.sleep(0.05)
            yield f"unix://{local}"
        finally:
            link.terminate()
            link.communicate()
