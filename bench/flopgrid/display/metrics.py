"""Defines the metrics that a matrix can show in its boxes, such as speed, share of peak and speed per watt."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from flopgrid.analysis.results import Result
from flopgrid.devices import limits
from flopgrid.display.wording.words import figure

PriceOf = Callable[[Result], float | None]  # per hour


@dataclass(frozen=True)
class Reading:
    """One result's value in a metric. The value is None where it is not known."""

    value: float | None
    basis: str = ""  # what it rests on, where that is less than a measurement


@dataclass(frozen=True)
class Metric:
    """One thing that a matrix can show, with how to read it from a result and how to write it."""

    name: str
    title: str  # {unit} is the speed's
    read: Callable[[Result, PriceOf], Reading]  # of a result that is `ok`
    text: Callable[[float], str] = figure
    missing: str = ""  # why a measured cell may have no value


def _share_of_peak(result: Result, price_of: PriceOf) -> Reading:
    share = result.share_of_peak
    return Reading(share, "estimate" if share and result.peak_basis == "estimate" else "")


def _error(result: Result, price_of: PriceOf) -> Reading:
    return Reading(result.rel_error)


def _per_dollar(result: Result, price_of: PriceOf) -> Reading:
    price = price_of(result)
    return Reading(result.speed / price if result.speed and price else None)


def _per_watt(result: Result, price_of: PriceOf) -> Reading:
    """Return the speed over the measured power, or else over the devices' rated power."""
    assert result.speed is not None
    devices = result.work.operation.devices
    if result.cell and result.cell.watts and devices == 1:  # only the first card's is measured
        return Reading(result.speed / result.cell.watts)
    rated = limits.rated_watts(result.source.environment.device)
    return Reading(result.speed / (rated * devices), "rated power") if rated else Reading(None)


SPEED = Metric("speed", "{unit}", lambda result, price_of: Reading(result.speed))
BEST = Metric(
    "best", "{unit} of the fastest call", lambda result, price_of: Reading(result.record.best_gflops or result.speed)
)
_ALL = (
    SPEED,
    BEST,
    Metric(
        "peak",
        "share of peak",
        _share_of_peak,
        lambda share: f"{share:.0%}" if share >= 0.095 else f"{share:.1%}",
        "its peak is not known: it is emulated, or the hardware is not in the catalogue (--hardware FILE adds it)",
    ),
    Metric(
        "error", "relative error", _error, lambda error: f"{error:.1e}" if error else "exact", "it has no single error"
    ),
    Metric(
        "dollar",
        "{unit} per unit of hourly price",
        _per_dollar,
        missing="it has no price. Give --prices FILE, or --price on the run",
    ),
    Metric(
        "watt",
        "{unit} per watt",
        _per_watt,
        missing="no power was measured, and its rated power is not known. Add the hardware with --hardware FILE",
    ),
)
METRICS = {metric.name: metric for metric in _ALL}
