"""The entry point: finds the command, and turns every expected error into a message and an exit code."""

from __future__ import annotations

import argparse
import gc
import os
import signal
import sys
from typing import TYPE_CHECKING, Any, NoReturn

from flopgrid.cli import streams
from flopgrid.cli.commands import COMMANDS, add_command, overview
from flopgrid.display.remarks import complain
from flopgrid.errors import FlopgridError, UsageError
from flopgrid.inputs.vocabulary import Vocabulary
from flopgrid.invocation import as_typed
from flopgrid.version import __version__

if TYPE_CHECKING:
    from flopgrid.cli.options import Execute

EXIT_INTERRUPTED = 130  # what a shell gives for Ctrl-C: 128 + SIGINT
# At the default, the garbage collector walks a large run's results again and again as they load.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000


class Parser(argparse.ArgumentParser):
    """An argument parser that raises UsageError instead of exiting, and suggests the flag nearest to an unknown one."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)  # An abbreviation would break when a flag is added.

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`")

    def parse(self, words: list[str]) -> argparse.Namespace:
        long_flags = tuple(action.option_strings[-1] for action in self._actions if action.option_strings)
        flags = Vocabulary("option", long_flags)
        known = {flag for action in self._actions for flag in action.option_strings}
        for word in words:
            if word == "--":  # No flags follow.
                break
            flag = word.partition("=")[0]
            if flag.startswith("--") and flag not in known:
                self.error(f"unknown option {flag}. Did you mean {flags(flag)}?")
        return self.parse_intermixed_args(words)


def parser_of(command: str) -> tuple[Execute, Parser]:
    """Return the function that carries out a command, and the parser of its options."""
    name = Vocabulary("command", tuple(COMMANDS))(command)
    parser = Parser(prog=f"flopgrid {name}")
    return add_command(name, parser), parser


def parse(words: list[str]) -> tuple[Execute, argparse.Namespace]:
    """Parse a command line that starts with the command. Return the function that carries it out, and the arguments."""
    execute, parser = parser_of(words[0])
    args = parser.parse(words[1:])
    args.command = as_typed(words)
    if hasattr(args, "runtime"):
        from flopgrid.cli.options import settle_runtime

        settle_runtime(args)
    return execute, args


def _dispatch(words: list[str]) -> int:
    if "_ARGCOMPLETE" in os.environ:
        from flopgrid.cli.completion import complete

        complete()
    if not words or words[0] in ("-h", "--help", "help"):
        print(overview())
        return 0 if words else 2
    if words[0] == "--version":
        print(f"flopgrid {__version__}")
        return 0
    execute, args = parse(words)
    from flopgrid.devices.catalogue import using_hardware_file  # It needs msgspec, which precheck.py does not have.

    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    with using_hardware_file(getattr(args, "hardware", None)):
        code = execute(args)
    sys.stdout.flush()
    gc.freeze()  # Otherwise the interpreter spends a tenth of a second collecting, just before it exits.
    return code


def main(argv: list[str] | None = None) -> int:
    """Run the command line, and return the exit code."""
    streams.make_forgiving()
    for name in ("SIGTERM", "SIGHUP"):  # a scheduler's or a closed terminal's way of pressing Ctrl-C
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) is signal.SIG_DFL:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    try:
        return _dispatch(sys.argv[1:] if argv is None else argv)
    except FlopgridError as error:
        complain(error)
        return error.exit_code
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error)
        return 1
