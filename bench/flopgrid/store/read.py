"""Reads runs. What is damaged is named and skipped, and the rest opens."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from flopgrid.errors import UsageError
from flopgrid.store.records import CELLS, ENVIRONMENTS, FORMAT, MANIFEST, Cell, Environment, Manifest

T = TypeVar("T")
Warn = Callable[[str], None]


@dataclass
class Run:
    folder: Path
    manifest: Manifest
    environments: dict[str, Environment]
    cells: list[Cell]


def latest_cells(cells: list[Cell]) -> list[Cell]:
    """One run's cells, each once: a resume or a second pass appends a cell again, and the later line counts."""
    return list({(cell.host, cell.device, cell.contender, cell.case): cell for cell in cells}.values())


class _Version(msgspec.Struct):
    format: int


def _sound(record: object) -> bool:
    if type(record) is not Cell or record.status != "ok":
        return True
    return min(record.median_s or 0, record.low_s or 0, record.high_s or 0) > 0


def _lines(path: Path, kind: type[T], warn: Warn) -> Iterator[T]:
    decoder, damaged = msgspec.json.Decoder(kind), []
    try:
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                try:
                    record = decoder.decode(line)
                except (msgspec.DecodeError, UnicodeDecodeError):
                    record = None
                if record is not None and _sound(record):
                    yield record
                elif line.strip():
                    damaged.append(number)
    except FileNotFoundError:
        return  # stopped before its first record
    except OSError as error:
        warn(f"skipped {path}: {error.strerror}")
    if damaged:
        more = f" and {len(damaged) - 1} more" if len(damaged) > 1 else ""
        warn(f"{path}: skipped damaged or half-written line {damaged[0]}{more}")


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        data = path.read_bytes()
        if (version := msgspec.json.decode(data, type=_Version).format) > FORMAT:
            raise UsageError(f"{path} has format {version}, and this flopgrid reads up to {FORMAT}. Upgrade flopgrid")
        return msgspec.json.decode(data, type=Manifest)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Name the folder of one run") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{path} is damaged: {error}") from None


def read_run(folder: Path, warn: Warn) -> Run:
    manifest = read_manifest(folder)
    environments = {found.id: found for found in _lines(folder / ENVIRONMENTS, Environment, warn)}
    return Run(folder, manifest, environments, list(_lines(folder / CELLS, Cell, warn)))


def find_runs(paths: Iterable[Path]) -> list[Path]:
    """Each path is a run's folder, a file in it, or any folder above several."""
    folders: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise UsageError(f"there is no {path}. Name a run's folder, or measure first with `make bench`")
        for folder, below, files in os.walk(path.parent if path.name in (MANIFEST, CELLS) else path):
            below[:] = sorted(name for name in below if not name.startswith("."))
            if MANIFEST in files or CELLS in files:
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
        raise UsageError(f"found no readable run in {', '.join(map(str, paths))}. Measure first with `make bench`")
    return runs
