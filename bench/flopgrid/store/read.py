"""Finds runs' folders and reads them. What is damaged, or unknown to this release, is named and skipped.

Every analysis starts here, as does a resume. records.py defines what a folder holds: a manifest, the environments that
workers ran in, the races, and the cells, each of which is one contender's outcome for one case on one device. Runs of
older formats are migrated as they are read.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from flopgrid.devices.kinds import device_kinds
from flopgrid.errors import UsageError
from flopgrid.files import digest
from flopgrid.inputs.values import MAX_CELLS
from flopgrid.invocation import command
from flopgrid.paths import RUNS
from flopgrid.spec.hosts import Host
from flopgrid.store import format1, format2
from flopgrid.store.records import (
    CELLS,
    ENVIRONMENTS,
    FORMAT,
    IMPORTED,
    MANIFEST,
    RACES,
    Cell,
    Environment,
    Manifest,
    Race,
    Stage,
)
from flopgrid.workloads.case import Case

Record = TypeVar("Record")
Warn = Callable[[str], None]

_BUFFER_BYTES = 1 << 18  # With the default buffer, reading takes four times as long.


@dataclass(eq=False)
class Run:
    """Holds what was read from one run's folder."""

    folder: Path
    manifest: Manifest
    environments: dict[str, Environment]
    cells: list[Cell]  # Each is as it was last saved.

    @property
    def was_cut_short(self) -> bool:
        marks = (self.folder / finished_name(host) for host in self.manifest.hosts)
        return self.manifest.kind == "run" and not all(mark.exists() for mark in marks)


def finished_name(host: Host) -> str:
    """Return the name of the empty file which says that the host went through all its cells."""
    return f"finished-{digest(host.url)}" if host.url else "finished"


class _CellIdentity(NamedTuple):
    """Is equal for all the lines that were saved for one cell."""

    host: str
    device: str
    hardware: str
    platform: str
    contender: str
    case_id: int  # Equal cases are one object, whose id is quicker to hash.


def _latest(cells: list[Cell]) -> list[Cell]:
    """Return each cell once. A cell is saved again as its measuring goes on, and its last line counts."""
    kept: dict[_CellIdentity, Cell] = {}
    for cell in cells:
        key = _CellIdentity(cell.host, cell.device, cell.hardware, cell.platform, cell.contender, id(cell.case))
        if not cell.stage and cell.status == "ok":  # Format 1 listed its cells in the order in which they ended.
            kept.pop(key, None)
        kept[key] = cell
    return list(kept.values())


class _UnknownError(Exception):
    """Is raised for a sound line that names something which only a later release has."""


class _Version(msgspec.Struct):
    format: int


class _StoredCell(Cell, omit_defaults=True, gc=False):
    """Is a cell as any format may have stored it, before its case is decoded."""

    case: msgspec.Raw  # type: ignore[assignment]  # Many lines share one, so it is decoded apart, and once.
    stage: Stage | format2.OldStage = ""  # type: ignore[assignment]


_CELL = msgspec.json.Decoder(_StoredCell)
_ENVIRONMENT = msgspec.json.Decoder(Environment)
_CASE = msgspec.json.Decoder(Case)
_OLD_CASE = msgspec.json.Decoder(format1.OldCase)
_CASES: dict[Case, Case] = {}  # Makes equal cases one object, since a case is slow to hash.


@lru_cache(maxsize=MAX_CELLS)
def _case(stored: bytes) -> tuple[Case, bool]:
    """Return the decoded case, and whether it was stored in format 1."""
    try:
        case = _CASE.decode(stored)
        is_old = False
    except msgspec.ValidationError:
        case = _OLD_CASE.decode(stored).case()
        is_old = True
    if name := case.unknown_name():
        raise _UnknownError(name)
    return _CASES.setdefault(case, case), is_old


@cache
def _check_device(name: str) -> None:
    if name != IMPORTED and name.partition(":")[0] not in device_kinds():
        raise _UnknownError(f"the device {name!r}")


def _cell(line: bytes) -> Cell:
    stored = _CELL.decode(line)
    cell: Cell = stored
    cell.case, is_old = _case(bytes(stored.case))
    _check_device(cell.device)
    if cell.status == "ok" and min(cell.median_s or 0, cell.low_s or 0, cell.high_s or 0) <= 0:
        raise msgspec.DecodeError("a measured cell has no time")
    if is_old:
        cell.cause = format1.cause_of(cell.status, cell.reason)
    return cell


def _environment(line: bytes) -> Environment:
    environment = _ENVIRONMENT.decode(line)
    _check_device(environment.device.kind)
    return environment


def _lines(path: Path, decode: Callable[[bytes], Record], warn: Warn) -> list[Record]:
    """Return the record on each line of a file, and warn once for each reason for which lines were skipped."""
    records: list[Record] = []
    skipped: dict[str, list[int]] = {}  # The lines' numbers, by what is wrong with them.
    try:
        with path.open("rb", buffering=_BUFFER_BYTES) as file:
            for number, line in enumerate(file, 1):
                try:
                    records.append(decode(line))
                except _UnknownError as name:
                    skipped.setdefault(f"this flopgrid does not know {name}. Upgrade it", []).append(number)
                except msgspec.ValidationError as error:
                    skipped.setdefault(f"this flopgrid does not understand it ({error})", []).append(number)
                except (msgspec.DecodeError, UnicodeDecodeError):
                    if line.strip():
                        skipped.setdefault("damaged or half-written", []).append(number)
    except FileNotFoundError:
        pass  # The run was stopped before its first record.
    except OSError as error:
        warn(f"skipped {path}: {error.strerror}")
    for why, (first, *others) in skipped.items():
        more = f" and {len(others)} more" if others else ""
        warn(f"{path}: skipped line {first}{more}: {why}")
    return records


def read_manifest(folder: Path) -> Manifest:
    """Return a run's manifest, migrated if it is of an older format, or raise UsageError."""
    path = folder / MANIFEST
    try:
        data = path.read_bytes()
        version = msgspec.json.decode(data, type=_Version).format
        if version > FORMAT:
            raise UsageError(f"{path} has format {version}, and this flopgrid reads up to {FORMAT}. Upgrade flopgrid")
        manifest = msgspec.json.decode(data, type=Manifest)
        if version == 1:
            manifest.spec = format1.migrated_spec(manifest.spec, data)
        if version <= 2:
            format2.migrate_manifest(manifest)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Name the folder of one run") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{path} is damaged: {error}") from None
    return manifest


def read_run(folder: Path, warn: Warn) -> Run:
    manifest = read_manifest(folder)
    environments = {environment.id: environment for environment in _lines(folder / ENVIRONMENTS, _environment, warn)}
    cells = _latest(_lines(folder / CELLS, _cell, warn))
    if manifest.format <= 2:
        format2.migrate(cells, environments.values(), manifest)
    return Run(folder, manifest, environments, cells)


def read_races(folder: Path, warn: Warn) -> list[Race]:
    """Return a run's races, which `read_run` leaves out: a cell has all that its verdicts need. Format 1 has none."""
    return _lines(folder / RACES, msgspec.json.Decoder(Race).decode, warn)


def find_runs(paths: Iterable[Path]) -> list[Path]:
    """Return the runs' folders, each once. Each path is a run's folder, a file in it, or any folder above several."""
    folders: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise UsageError(f"there is no {path}. Name a run's folder, or measure first with `{command('run')}`")
        top = path.parent if path.name in (MANIFEST, CELLS) else path
        for folder, below, files in os.walk(top):
            below[:] = sorted(name for name in below if not name.startswith("."))
            if MANIFEST in files or CELLS in files:
                below[:] = [name for name in below if name not in ("pins", "logs")]
                folders.setdefault(Path(folder).resolve(), Path(folder))
    return list(folders.values())


def read_runs(paths: Iterable[Path], warn: Warn) -> list[Run]:
    """Return every run under these paths. One that cannot be read is skipped, unless no other is left."""
    paths = list(paths)
    runs = []
    folders = find_runs(paths)
    for folder in folders:
        try:
            runs.append(read_run(folder, warn))
        except UsageError as error:
            if len(folders) == 1:
                raise
            warn(f"skipped {folder}: {error}")
    if not runs:
        where = ", ".join(map(str, paths))
        raise UsageError(f"found no readable run in {where}. Measure first with `{command('run')}`")
    return runs


def read_measured_runs(given: list[Path], warn: Warn) -> list[Run]:
    """Return the runs under these paths, or in the usual folder. Raise UsageError if none of them has a cell."""
    runs = read_runs(given or [RUNS], warn)
    if not any(run.cells for run in runs):
        folder = runs[0].folder
        raise UsageError(f"{folder} has no cell yet. Go on with", next_command=command("run", resume=folder))
    return runs
