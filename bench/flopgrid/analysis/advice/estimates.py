"""A product's time with its range: on a device of the catalogue, or on a machine from the user's own runs."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass, replace
from itertools import compress, repeat
from typing import Literal, NamedTuple

from flopgrid.analysis.advice.curve import Curve, Fitted, Load, Products, fitted
from flopgrid.analysis.results import Result
from flopgrid.devices.catalogue import Entry
from flopgrid.model.precisions import NUMBERS, PRECISIONS

Basis = Literal["measured", "calibrated", "datasheet"]
BASES: tuple[Basis, ...] = ("measured", "calibrated", "datasheet")  # the best first

# Assumed, since no data covers these: each end of the range moves out by so much.
_OTHER_PRECISION, _OTHER_MAKER, _OTHER_SHAPE = 1.25, 1.5, 1.15
_GUESSED_BANDWIDTH = (1 / 3, 3)
_CORE_BYTES_PER_S, _MOST_BYTES_PER_S = 8e9, 3e11  # a CPU's, where it was not measured
_LEAST_OF_STREAM = 0.5  # of the `memory` workload's bandwidth, that a step's thin products have been seen to reach
_TELLING = 1 / 16  # of the longest product's time: shorter ones say more of launches than of speed
_BEYOND_THIN = 1.5  # times their operations per byte, up to which thin products speak for others
_FITTED_MAKER = "NVIDIA"


class Estimate(NamedTuple):
    seconds: float
    low_s: float
    high_s: float
    basis: Basis


@dataclass(frozen=True)
class Model:
    """One device in one precision."""

    curve: Curve
    flops_per_s: float
    bytes_per_s: float
    basis: Basis
    doubt: float = 1  # widens the range
    bandwidth_range: tuple[float, float] = (1, 1)  # the least and the most that products may get, over bytes_per_s
    has_tiles: bool = True  # and a datasheet that bounds it
    most_intensity: float = math.inf  # operations per byte, beyond which it knows nothing

    def load(self, products: Products, sustained: bool = False, bandwidth: float = 1) -> Load:
        if self.has_tiles:
            return Load.of(products, self.flops_per_s, self.bytes_per_s * bandwidth, sustained)
        return Load(products.flops / self.flops_per_s, products.bytes / self.bytes_per_s / bandwidth, 1, 0, 0)

    def estimates(self, products: Products, ranges: Fitted | None = None) -> list[Estimate]:
        low, high = (ranges or fitted()).range_of(products)
        doubt = self.doubt * _OTHER_SHAPE ** (products.batch > 1)
        load, seconds = self.load(products), self.curve.seconds
        least, most = self.bandwidth_range
        low_s = (seconds(self.load(products, bandwidth=most)) * low / doubt).clip(min=load.least_s)
        high_s = seconds(self.load(products, sustained=True, bandwidth=least)) * high * doubt
        return list(map(Estimate, seconds(load).tolist(), low_s.tolist(), high_s.tolist(), repeat(self.basis)))


def of_catalogue(entry: Entry, precision: str, share: float = 1) -> Model | None:
    """None if a figure is missing. `share` is of the chip."""
    tflops, known = entry.tflops.get(PRECISIONS[precision].arithmetic), fitted()
    if not tflops or not entry.bandwidth_gbs:
        return None
    own = next((known.cards[name] for name in entry.names if name in known.cards), None)
    is_like = NUMBERS[PRECISIONS[precision].second].size == NUMBERS[PRECISIONS[known.precision].second].size
    doubt = 1 if is_like else _OTHER_PRECISION
    if not entry.names[0].startswith(_FITTED_MAKER) or known.precision not in entry.tflops:
        doubt *= _OTHER_MAKER  # or a generation before any that was fitted
    basis: Basis = "calibrated" if own and precision == known.precision and share == 1 else "datasheet"
    return Model(own or known.general, tflops * share * 1e12, entry.bandwidth_gbs * share * 1e9, basis, doubt)


def _of_measurements(cells: list[Result]) -> Model:
    """A first guess, for a CPU or a device that the catalogue lacks. There, arithmetic and memory take turns."""
    source, best = cells[0].source, max(cell.gflops or 0 for cell in cells)
    curve = Curve(statistics.median(cell.cell.empty_call_s or 0 for cell in cells), 1, 1, 0, 1, 0, 1)
    if gbps := source.roof_gbps:
        is_converted = cells[0].cell.arithmetic == "emulated"  # which takes passes of its own
        bytes_per_s, reach = gbps * 1e9, _GUESSED_BANDWIDTH if is_converted else (_LEAST_OF_STREAM, 1)
    else:
        guess = min(_CORE_BYTES_PER_S * max(1, source.environment.threads), _MOST_BYTES_PER_S)
        bytes_per_s, reach = max(guess, *(1e9 * (cell.gbps or 0) for cell in cells)), _GUESSED_BANDWIDTH
    are_thin = all(cell.work.operation.is_thin for cell in cells)
    most = _BEYOND_THIN * max(cell.intensity or 0 for cell in cells) if are_thin else math.inf
    return Model(
        curve, best * 1e9, bytes_per_s, "calibrated", bandwidth_range=reach, has_tiles=False, most_intensity=most
    )


def _speedup(model: Model, cells: list[Result]) -> float:
    """Of the measured times over the model's."""
    longest_s = max(cell.cell.interval[0] for cell in cells)
    telling = [cell for cell in cells if cell.cell.interval[0] >= _TELLING * longest_s]
    seconds = model.curve.seconds(model.load(Products([cell.work.operation for cell in telling])))
    return float(statistics.median(seconds / [cell.cell.interval[0] for cell in telling]))


def calibrated(prior: Model | None, cells: list[Result]) -> Model:
    """With its arithmetic and its memory each as fast as in the products that they bound. One contender's cells."""
    model = replace(prior, basis="calibrated", doubt=1) if prior else _of_measurements(cells)
    curve, load = model.curve, model.load(Products([cell.work.operation for cell in cells]))
    is_by_memory = curve.memory_s(load) > curve.arithmetic_s(load)
    by_arithmetic = list(compress(cells, ~is_by_memory))
    telling = compress(cells, is_by_memory & (curve.memory_s(load) > 2 * curve.launch_s))
    by_memory = [cell for cell in telling if not cell.stayed_in_cache]
    for _ in range(4):  # each changes the other's share a little
        if by_arithmetic:
            share = model.curve.peak_share * _speedup(model, by_arithmetic)
            model = replace(model, curve=replace(model.curve, peak_share=share))
        if by_memory:
            share = model.curve.bandwidth_share * _speedup(model, by_memory)
            model = replace(model, curve=replace(model.curve, bandwidth_share=share), bandwidth_range=(1, 1))
    return model
