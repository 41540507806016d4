"""Writes a run so that a kill or a full disk at any moment leaves everything before it readable.

records.py defines what is written. Cells, races and environments are only ever appended, one on a line, so a cell that
is saved again gets a later line. Any other file is written whole.
"""

from __future__ import annotations

import contextlib
import os
import secrets
import threading
from collections.abc import Iterable, Iterator
from datetime import datetime, timezone
from pathlib import Path
from typing import Literal

import msgspec

from flopgrid.errors import FlopgridError, UsageError
from flopgrid.files import write_whole
from flopgrid.invocation import command
from flopgrid.redaction import redacted
from flopgrid.spec.hosts import Host
from flopgrid.spec.keys import Spec
from flopgrid.store.records import CELLS, ENVIRONMENTS, FORMAT, MANIFEST, RACES, Cell, Environment, Manifest, Race
from flopgrid.version import __version__


def now() -> str:
    """Return the time in UTC, as records store it."""
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def new_manifest(
    command: str,
    spec: Spec | None = None,
    kind: Literal["run", "peak", "import"] = "run",
    runtime: str | None = None,
    base_image: str | None = None,
    hosts: tuple[Host, ...] = (Host(),),
    python: str | None = None,
) -> Manifest:
    """Return the manifest of a run that starts now, with a new id."""
    run_id = f"{datetime.now(timezone.utc):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    command = command.encode(errors="backslashreplace").decode()  # A path in it may not be UTF-8.
    command = redacted(command) if spec else command
    spec_hash = spec.hash if spec else ""
    return Manifest(
        format=FORMAT,
        id=run_id,
        created=now(),
        flopgrid=__version__,
        command=command,
        kind=kind,
        spec=spec or Spec(),
        spec_hash=spec_hash,
        runtime=runtime or "auto",
        base_image=base_image,
        hosts=hosts,
        python=python,
    )


def _write_manifest(folder: Path, manifest: Manifest) -> None:
    stored = msgspec.structs.replace(manifest, spec=manifest.spec.without_secrets())
    write_whole(folder / MANIFEST, msgspec.json.format(msgspec.json.encode(stored), indent=1) + b"\n")


def refuse_existing(folder: Path) -> None:
    """Raise UsageError unless the folder is empty or does not exist yet."""
    try:
        taken = folder.exists() and (not folder.is_dir() or any(folder.iterdir()))
    except OSError as error:
        raise UsageError(f"cannot use {folder}: {error.strerror}") from None
    if not taken:
        return
    message = f"{folder} is not empty, and is never overwritten. Choose another --out"
    if (folder / MANIFEST).exists():
        raise UsageError(f"{message}, or finish that run", next_command=command("run", resume=folder))
    raise UsageError(message)


class RunWriter:
    """Adds records and files to one run's folder, from any thread. Make one with `create` or `reopen`."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder = folder
        self.manifest = manifest
        self._lock = threading.Lock()  # Hosts run side by side.
        self._environments: set[str] = set()  # The ids of those that it has written.

    @classmethod
    def create(cls, folder: Path, manifest: Manifest) -> RunWriter:
        """Make a new run's folder with its manifest, and return its writer."""
        refuse_existing(folder)
        try:
            _write_manifest(folder, manifest)
        except OSError as error:
            raise FlopgridError(f"cannot write to {folder}: {error.strerror}. Choose another --out") from None
        return cls(folder, manifest)

    @classmethod
    def reopen(cls, folder: Path, manifest: Manifest) -> RunWriter:
        """Return a writer for an interrupted run, after mending any last line that the interruption cut short."""
        writer = cls(folder, manifest)
        with writer._saving():
            for path in filter(Path.exists, (folder / CELLS, folder / RACES, folder / ENVIRONMENTS)):
                whole, newline, rest = path.read_bytes().rpartition(b"\n")
                try:
                    msgspec.json.decode(rest)
                    writer._append(path.name, b"\n")  # Only its newline is missing.
                except msgspec.DecodeError:
                    os.truncate(path, len(whole + newline))
        return writer

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        """Turn a failure to write into an error that says how to resume."""
        try:
            yield
        except OSError as error:
            raise FlopgridError(
                f"cannot write to {self.folder}: {error.strerror}. What was measured so far is safe. Make room, then",
                next_command=command("run", resume=self.folder),
            ) from None

    def _append(self, name: str, data: bytes) -> None:
        with self._lock, self._saving(), (self.folder / name).open("ab") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())

    def add_cells(self, cells: Iterable[Cell]) -> None:
        self._append(CELLS, msgspec.json.Encoder().encode_lines(list(cells)))

    def add_race(self, race: Race) -> None:
        self._append(RACES, msgspec.json.encode(race) + b"\n")

    def add_environment(self, environment: Environment) -> None:
        if environment.id not in self._environments:
            self._append(ENVIRONMENTS, msgspec.json.encode(environment) + b"\n")
            self._environments.add(environment.id)

    def add_file(self, name: str, text: str) -> None:
        with self._lock, self._saving():
            write_whole(self.folder / name, text.encode())
