"""Reads runs. What is damaged, or unknown to this release, is named and skipped, and the rest opens."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import TypeVar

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

T = TypeVar("T")
Warn = Callable[[str], None]


@dataclass(eq=False)
class Run:
    folder: Path
    manifest: Manifest
    environments: dict[str, Environment]
    cells: list[Cell]  # each as it was last saved

    @property
    def was_cut_short(self) -> bool:
        marks = (self.folder / finished_name(host) for host in self.manifest.hosts)
        return self.manifest.kind == "run" and not all(mark.exists() for mark in marks)


def finished_name(host: Host) -> str:
    """An empty file that says that the host went through all its cells."""
    return f"finished-{digest(host.url)}" if host.url else "finished"


def _latest(cells: list[Cell]) -> list[Cell]:
    """Each cell once: it is saved as it goes, and its later line counts."""
    kept: dict[tuple[object, ...], Cell] = {}
    for cell in cells:
        key = cell.host, cell.device, cell.hardware, cell.platform, cell.contender, id(cell.case)
        if not cell.stage and cell.status == "ok":  # format 1 listed its cells in the order in which they ended
            kept.pop(key, None)
        kept[key] = cell
    return list(kept.values())


class _UnknownError(Exception):
    """A sound line that names something which only a later release has."""


class _Version(msgspec.Struct):
    format: int


class _StoredCell(Cell, omit_defaults=True, gc=False):
    case: msgspec.Raw  # type: ignore[assignment]  # many lines share one, so it is decoded apart, and once
    stage: Stage | format2.OldStage = ""  # type: ignore[assignment]


_CELL, _ENVIRONMENT = msgspec.json.Decoder(_StoredCell), msgspec.json.Decoder(Environment)
_CASE, _OLD_CASE = msgspec.json.Decoder(Case), msgspec.json.Decoder(format1.OldCase)
_CASES: dict[Case, Case] = {}  # equal cases are one object, since a case is slow to hash


@lru_cache(maxsize=MAX_CELLS)
def _case(stored: bytes) -> tuple[Case, bool]:
    """The case, and whether it was stored in format 1."""
    try:
        case, is_old = _CASE.decode(stored), False
    except msgspec.ValidationError:
        case, is_old = _OLD_CASE.decode(stored).case(), True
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
    found = _ENVIRONMENT.decode(line)
    _check_device(found.device.kind)
    return found


def _lines(path: Path, decode: Callable[[bytes], T], warn: Warn) -> list[T]:
    records: list[T] = []
    skipped: dict[str, list[int]] = {}  # the lines' numbers, by what is wrong with them
    try:
        with path.open("rb", buffering=1 << 18) as file:  # with the default, reading takes four times as long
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
        pass  # stopped before its first record
    except OSError as error:
        warn(f"skipped {path}: {error.strerror}")
    for why, (first, *others) in skipped.items():
        more = f" and {len(others)} more" if others else ""
        warn(f"{path}: skipped line {first}{more}: {why}")
    return records


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        data = path.read_bytes()
        if (version := msgspec.json.decode(data, type=_Version).format) > FORMAT:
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
    environments = {found.id: found for found in _lines(folder / ENVIRONMENTS, _environment, warn)}
    cells = _latest(_lines(folder / CELLS, _cell, warn))
    if manifest.format <= 2:
        format2.migrate(cells, environments.values(), manifest)
    return Run(folder, manifest, environments, cells)


def read_races(folder: Path, warn: Warn) -> list[Race]:
    """Apart from the run, since a cell has all that its verdicts need. Format 1 stored none."""
    return _lines(folder / RACES, msgspec.json.Decoder(Race).decode, warn)


def find_runs(paths: Iterable[Path]) -> list[Path]:
    """Each path is a run's folder, a file in it, or any folder above several."""
    folders: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise UsageError(f"there is no {path}. Name a run's folder, or measure first with `{command('run')}`")
        for folder, below, files in os.walk(path.parent if path.name in (MANIFEST, CELLS) else path):
            below[:] = sorted(name for name in below if not name.startswith("."))
            if MANIFEST in files or CELLS in files:
                below[:] = [name for name in below if name not in ("pins", "logs")]
                folders.setdefault(Path(folder).resolve(), Path(folder))
    return list(folders.values())


def read_runs(paths: Iterable[Path], warn: Warn) -> list[Run]:
    paths, runs = list(paths), []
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
    """Runs of which at least one has a cell. With no path, those in the usual folder."""
    runs = read_runs(given or [RUNS], warn)
    if not any(run.cells for run in runs):
        raise UsageError(f"{runs[0].folder} has no cell yet. Go on with: {command('run', resume=runs[0].folder)}")
    return runs
