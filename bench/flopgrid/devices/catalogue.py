"""Reads the catalogue of published peaks, catalogue.toml, and puts the user's own entries in front of it.

The head of that file says what each figure means.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Annotated

import msgspec

from flopgrid.errors import UsageError
from flopgrid.inputs.textfile import read_toml
from flopgrid.inputs.vocabulary import PRECISION

Positive = Annotated[float, msgspec.Meta(gt=0, le=1e9)]
Names = Annotated[list[str], msgspec.Meta(min_length=1)]


class ExamplePrice(msgspec.Struct, forbid_unknown_fields=True):
    """What an hour of a device cost to rent, on one date and from one source."""

    usd_per_hour: Positive
    date: str
    source: str


class Datasheet(msgspec.Struct, forbid_unknown_fields=True):
    """The published figures of one model of accelerator: a [[device]] table of the catalogue."""

    names: Names
    tflops: dict[str, Positive]
    source: str
    memory_gb: Positive | None = None
    bandwidth_gbs: Positive | None = None
    memory_mib: Positive | None = None  # what the driver reports, where that is not `memory_gb` in GiB
    link_gbs: Positive = 25  # to the other devices, in one direction. The default is PCIe's, in practice
    watts: Positive | None = None
    reaches: dict[str, Positive] = {}  # replaces `tflops` in the ceiling, where a kernel may exceed that
    sources: dict[str, str] = {}
    price: ExamplePrice | None = None
    known_as: list[str] = []

    @property
    def short_name(self) -> str:
        return self.known_as[0] if self.known_as else re.sub(r"^(NVIDIA (GeForce )?|AMD Instinct )", "", self.names[0])

    @property
    def memory_bytes(self) -> float:
        return (self.memory_mib or 1024 * (self.memory_gb or 0)) * 2**20

    @property
    def kind(self) -> str:
        """Return the kind of device, as `DEVICE=` names it. It is NVIDIA's unless the name says otherwise."""
        return {"TPU": "tpu", "AMD": "rocm"}.get(self.names[0][:3], "cuda")

    @property
    def every_name(self) -> list[str]:
        """Return all the names that a price list may have for this device."""
        return [*self.names, self.short_name, *self.known_as]


class Core(msgspec.Struct, forbid_unknown_fields=True):
    """The operations per cycle of one CPU core of a microarchitecture: a [[core]] table of the catalogue."""

    names: Names
    per_cycle: dict[str, Positive]
    source: str
    needs: dict[str, str] = {}  # for an arithmetic, the extension without which its figure does not hold


class Catalogue(msgspec.Struct, forbid_unknown_fields=True):
    """The known accelerators and CPU cores. Where two entries have the same name, the first counts."""

    device: list[Datasheet] = []
    core: list[Core] = []

    def find(self, name: str) -> Datasheet | None:
        """Return the datasheet with this whole name. As substrings, A10 is in A100, L4 in L40S and H200 in GH200."""
        return next((datasheet for datasheet in self.device if name in datasheet.names), None)

    def find_core(self, *names: str) -> Core | None:
        """Return the first core that has any of these names."""
        return next((core for core in self.core for name in names if name in core.names), None)


def _read(path: Path) -> Catalogue:
    """Read one catalogue file, and give each precision in it its usual name. Raises UsageError."""
    table = read_toml(path)
    try:
        entries = msgspec.convert(table, Catalogue)
        device_figures = [datasheet.tflops for datasheet in entries.device]
        core_figures = [core.per_cycle for core in entries.core]
        for figures in (*device_figures, *core_figures):
            for name in list(figures):
                figures[PRECISION(name)] = figures.pop(name)
    except (msgspec.ValidationError, UsageError, TypeError) as error:
        raise UsageError(
            f"{path}: {error}. A [[device]] has names, tflops and source, and may have "
            "memory_gb, bandwidth_gbs and watts"
        ) from None
    return entries


_chosen_files: list[Path] = []  # The last is that of the innermost `using_hardware_file`.


@cache
def _load(users_file: str) -> Catalogue:
    parts = [_read(Path(users_file).expanduser())] if users_file else []
    parts.append(_read(Path(__file__).with_name("catalogue.toml")))
    return Catalogue(
        device=[datasheet for part in parts for datasheet in part.device],
        core=[core for part in parts for core in part.core],
    )


def catalogue() -> Catalogue:
    """Return the catalogue, after the entries of the file that was chosen, or else that FLOPGRID_HARDWARE names."""
    if _chosen_files:
        return _load(str(_chosen_files[-1]))
    return _load(os.environ.get("FLOPGRID_HARDWARE", ""))


@contextlib.contextmanager
def using_hardware_file(file: Path | None) -> Iterator[None]:
    """Make `catalogue` read the user's entries from this file until the block ends. None changes nothing."""
    if file is None:
        yield
        return
    _chosen_files.append(file)
    try:
        yield
    finally:
        _chosen_files.pop()
