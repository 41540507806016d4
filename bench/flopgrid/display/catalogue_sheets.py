"""The catalogue of published peaks, with peak per watt and per dollar."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from flopgrid.analysis.offers import Offers
from flopgrid.analysis.pricing import Prices
from flopgrid.devices.catalogue import Entry, catalogue
from flopgrid.display.export import Export, Value
from flopgrid.display.sheet import Sheet, plain_sheet
from flopgrid.display.wording.words import figure
from flopgrid.model.precisions import PRECISIONS, Measured


def _short(value: float | None) -> str:
    return "" if value is None else f"{value:g}"


def _peak_of(name: str) -> Callable[[Listed], float | None]:
    return lambda listed: listed.entry.tflops.get(name)


@dataclass(frozen=True)
class Listed:
    entry: Entry
    peak: float | None  # in the precision asked for
    price: float | None
    price_source: str

    @classmethod
    def of(cls, entry: Entry, offers: Offers | None, precision: str | None) -> Listed:
        peak = entry.tflops.get(precision) if precision else entry.tflops.get("bf16", entry.tflops.get("fp16"))
        if offers and (own := offers.by_device.get(entry.names[0])):
            return cls(entry, peak, own.per_hour, ", ".join(filter(None, (own.source, own.date))))
        if entry.price and not offers:  # the user's prices are never mixed with examples
            return cls(entry, peak, entry.price.usd_per_hour, f"{entry.price.source}, {entry.price.date}")
        return cls(entry, peak, None, "")

    def per(self, amount: float | None) -> float | None:
        return self.peak / amount if self.peak and amount else None

    @property
    def source(self) -> str:
        return "; ".join([self.entry.source, *(f"{name}: {text}" for name, text in self.entry.sources.items())])


@dataclass(frozen=True)
class Listing:
    devices: list[Listed]
    precision: str | None
    offers: Offers | None

    @classmethod
    def of(cls, prices: Prices, precision: str | None) -> Listing:
        offers = Offers.of(prices) if prices else None
        return cls([Listed.of(entry, offers, precision) for entry in catalogue().device], precision, offers)

    @property
    def precisions(self) -> list[str]:
        return [name for name in PRECISIONS if any(name in listed.entry.tflops for listed in self.devices)]

    def export(self) -> Export:
        usual = [name for name in self.precisions if PRECISIONS[name].measured is Measured.EVERYWHERE]
        columns: dict[str, Callable[[Listed], Value]] = {
            "name": lambda listed: listed.entry.names[0],
            **{name: _peak_of(name) for name in usual},
            "memory_gb": lambda listed: listed.entry.memory_gb,
            "bandwidth_gbs": lambda listed: listed.entry.bandwidth_gbs,
            "watts": lambda listed: listed.entry.watts,
            "price_per_hour": lambda listed: listed.price,
            "tflops_per_watt": lambda listed: listed.per(listed.entry.watts),
            "tflops_per_dollar": lambda listed: listed.per(listed.price),
            "source": lambda listed: listed.source,
            "price_source": lambda listed: listed.price_source,
            **{name: _peak_of(name) for name in self.precisions if name not in usual},
        }
        return Export.of(self.devices, columns)

    def _peak_sheet(self, title: str, heading: str, rows: list[tuple[str, dict[str, float]]]) -> Sheet:
        def column(name: str) -> Callable[[tuple[str, dict[str, float]]], str]:
            return lambda row: _short(row[1].get(name))

        return plain_sheet(title, rows, {heading: lambda row: row[0]}, {name: column(name) for name in PRECISIONS})

    def sheets(self) -> list[Sheet]:
        value = plain_sheet(
            f"Peak {self.precision or '16-bit'} TFLOP/s per watt and per dollar an hour",
            self.devices,
            keys={"name": lambda listed: listed.entry.names[0]},
            figures={
                "GB": lambda listed: _short(listed.entry.memory_gb),
                "GB/s": lambda listed: _short(listed.entry.bandwidth_gbs),
                "W": lambda listed: _short(listed.entry.watts),
                "per W": lambda listed: figure(listed.per(listed.entry.watts)),
                "$/h": lambda listed: _short(listed.price),
                "per $/h": lambda listed: figure(listed.per(listed.price)),
            },
        )
        value.notes = [f"{d.entry.names[0]}: {d.price_source}" for d in self.devices if d.price_source]
        examples = ["These prices are dated examples. Give your own with --prices."]
        value.notes += self.offers.notes if self.offers else examples
        devices = [(listed.entry.names[0], listed.entry.tflops) for listed in self.devices]
        cores = [(", ".join(core.names), core.per_cycle) for core in catalogue().core]
        return [
            self._peak_sheet("Published dense peaks, TFLOP/s (TPUs per chip)", "name", devices),
            value,
            self._peak_sheet("CPUs: operations per cycle per physical core", "core", cores),
        ]
