"""Estimates a product's time with its range: on a device of the catalogue, or on a machine of the user's own runs.

A `DeviceModel` here is the estimator's model of one device, and no neural network. It joins a fitted curve to the
device's peak and bandwidth. An estimate's basis says what it rests on: a measurement of that very product, a fit to
measurements of that chip, or only the datasheet.
"""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass, replace
from itertools import compress, repeat
from typing import Literal, NamedTuple

from flopgrid.analysis.advice.curve import ATTENTION, SIXTEEN_BITS, Curve, Load, Products, kernels_of
from flopgrid.analysis.advice.fitted import Fitted, Kernels, fitted
from flopgrid.analysis.advice.reported_speeds import reported_speed
from flopgrid.analysis.advice.steps import DeviceSpeeds
from flopgrid.analysis.results import CellResult
from flopgrid.devices.catalogue import Datasheet, catalogue
from flopgrid.devices.kinds import kind_of
from flopgrid.model.precisions import PRECISIONS
from flopgrid.workloads.builtin.attention import attention, masked
from flopgrid.workloads.operation import Operation

Basis = Literal["measured", "calibrated", "datasheet"]
BASES: tuple[Basis, ...] = ("measured", "calibrated", "datasheet")  # the best first

# Assumed, since no data covers these: each end of the range moves out by so much.
_OTHER_KERNELS = 1.25  # for kernels that no curve was fitted to
_OTHER_SHAPE = 1.15  # for a batch of products
_GUESSED_BANDWIDTH = (1 / 3, 3)

# Where a CPU's bandwidth was not measured, it is guessed as so much for each thread, up to a limit.
_CORE_BYTES_PER_S = 8e9
_MOST_BYTES_PER_S = 3e11
_LEAST_OF_STREAM = 0.5  # of the `memory` workload's bandwidth, that a step's thin products have been seen to reach
_TELLING = 1 / 16  # of the longest product's time: shorter ones say more of launches than of speed
_BEYOND_THIN = 1.5  # times their operations per byte, up to which thin products speak for others
_NETWORK_OVER_LINKS = 0.5  # the speed between machines over that within one. It was chosen by the real training runs.
_REFINEMENTS = 4  # how often a figure is corrected that cannot be solved for in one go
USUAL_KIND = "cuda"  # of device. Most of the data is of it
_LARGE_PRODUCT = Operation(m=8192, n=8192, k=8192, layout="NT")
_LARGE_ATTENTION = masked(attention(1, (32, 8), (8192, 8192), (128, 128)), causal=True)


class Estimate(NamedTuple):
    """Holds a time, the range that the real one should lie in, and what it rests on."""

    seconds: float
    low_s: float
    high_s: float
    basis: Basis


@dataclass(frozen=True)
class DeviceModel:
    """Predicts the times of products on one device in one precision."""

    curve: Curve
    flops_per_s: float
    bytes_per_s: float
    basis: Basis
    kernels: Kernels  # for their ranges
    doubt: float = 1  # widens the range
    odd_sides: float = 1  # times as long
    bandwidth_range: tuple[float, float] = (1, 1)  # the least and the most that products may get, over bytes_per_s
    has_tiles: bool = True  # and a datasheet that bounds it
    most_intensity: float = math.inf  # operations per byte, beyond which it knows nothing

    def load(self, products: Products, sustained: bool = False, bandwidth: float = 1) -> Load:
        """Return what the products ask of this device, with its bandwidth multiplied by `bandwidth`."""
        if self.has_tiles:
            return Load.of(products, self.flops_per_s, self.bytes_per_s * bandwidth, sustained)
        return Load(products.flops / self.flops_per_s, products.bytes / self.bytes_per_s / bandwidth, 1, 0, 0)

    def estimates(self, products: Products) -> list[Estimate]:
        """Return an estimate for each product. Every figure here is an array, with one value for each."""
        small_low, small_high = self.kernels.small_range
        large_low, large_high = self.kernels.large_range
        low = products.is_large.choose((small_low, large_low))
        high = products.is_large.choose((small_high, large_high))
        # A power of 0 or 1 applies the factor only to the products that it is for.
        odd = self.odd_sides**products.is_odd
        doubt = self.doubt * _OTHER_SHAPE ** (products.batch > 1)
        load = self.load(products)
        least, most = self.bandwidth_range
        best_case_s = self.curve.seconds(self.load(products, bandwidth=most))
        worst_case_s = self.curve.seconds(self.load(products, sustained=True, bandwidth=least))
        low_s = (best_case_s * odd * low / doubt).clip(min=load.least_s)
        high_s = worst_case_s * odd * high * doubt
        middle_s = self.curve.seconds(load) * odd
        return list(map(Estimate, middle_s.tolist(), low_s.tolist(), high_s.tolist(), repeat(self.basis)))

    def flops_per_s_in(self, operation: Operation, precision: str) -> float:
        """Return the speed that the device reaches in this operation, with the quantising of its input."""
        products = Products([replace(operation, precision=precision)], quantised=True)
        return float(operation.flops / self.curve.seconds(self.load(products))[0])


def _same_chip(datasheet: Datasheet, name: str) -> Datasheet | None:
    """Return the datasheet of the card with this name, if it has the same bf16 peak as the one that is given."""
    other = catalogue().find(name)
    return other if other and other.tflops.get("bf16") == datasheet.tflops.get("bf16") else None


def of_catalogue(
    datasheet: Datasheet,
    precision: str,
    share: float = 1,
    for_attention: bool = False,
    known: Fitted | None = None,
    reported: bool = True,
) -> DeviceModel | None:
    """Return a device's model, or None if its datasheet lacks a figure.

    `share` is the part of the chip that the device is. Without `reported`, owners' reports of the card are left out.
    """
    tflops = datasheet.tflops.get(PRECISIONS[precision].arithmetic)
    known = known or fitted()
    if not tflops or not datasheet.bandwidth_gbs:
        return None

    # The maker's own kernels of this family are preferred, then its 16-bit ones, and then the usual maker's.
    family = ATTENTION if for_attention else kernels_of(PRECISIONS[precision])
    makers = known.kernels.get(datasheet.kind, {})
    usual = known.kernels[USUAL_KIND]
    kernels = makers.get(family)
    if not kernels and not for_attention:
        kernels = makers.get(SIXTEEN_BITS)
    kernels = kernels or usual.get(family) or usual[SIXTEEN_BITS]
    is_old = "bf16" not in datasheet.tflops  # a generation before any that was fitted
    doubt = _OTHER_KERNELS if family not in makers or is_old else 1

    basis: Basis = "datasheet"
    if doubt == 1 and share == 1:
        twins = filter(None, (_same_chip(datasheet, name) for name in kernels.devices))
        if any(twin.bandwidth_gbs == datasheet.bandwidth_gbs for twin in twins):
            basis = "calibrated"

    curve = kernels.curve
    if family == SIXTEEN_BITS:
        of_this_chip = (chip_curve for name, chip_curve in known.chips.items() if _same_chip(datasheet, name))
        curve = next(of_this_chip, curve)

    model = DeviceModel(
        curve,
        flops_per_s=tflops * share * 1e12,
        bytes_per_s=datasheet.bandwidth_gbs * share * 1e9,
        basis=basis,
        kernels=kernels,
        doubt=doubt,
        odd_sides=known.odd_sides.get(datasheet.kind, 1),
    )
    if basis == "calibrated" or not reported:
        return model
    return _held_to_reports(model, datasheet, precision, for_attention, known)


def _clock_factor(datasheet: Datasheet, arithmetic: str, known: Fitted) -> float | None:
    """Return how many times its peak a card must have for the usual curve to give the speed that is reported of it."""
    speed = reported_speed(datasheet, arithmetic)
    plain = of_catalogue(datasheet, arithmetic, known=known, reported=False) if speed else None
    if not speed or not plain:
        return None
    factor = 1.0
    for _ in range(_REFINEMENTS):  # The curve is not quite linear in the peak.
        model = replace(plain, flops_per_s=plain.flops_per_s * factor)
        factor *= speed.tflops * 1e12 / model.flops_per_s_in(_LARGE_PRODUCT, arithmetic)
    return min(factor, 1) if speed.origin == "its power" else factor


def _held_to_reports(
    model: DeviceModel, datasheet: Datasheet, precision: str, for_attention: bool, known: Fitted
) -> DeviceModel:
    """Return the model at the clock that the card really holds, where reports show that."""
    arithmetic = PRECISIONS[precision].arithmetic
    factor = _clock_factor(datasheet, arithmetic, known)
    if factor is None:  # A limit of power holds for the narrow precisions too, but a boost may not.
        factor = min(_clock_factor(datasheet, "fp16", known) or 1, 1)
    speed = reported_speed(datasheet, arithmetic)
    is_of_this_card = speed and speed.origin == "this card" and precision == arithmetic and not for_attention
    return replace(
        model, flops_per_s=model.flops_per_s * factor, basis="calibrated" if is_of_this_card else model.basis
    )


def card(
    datasheet: Datasheet, precision: str, narrow: DeviceModel, wide: DeviceModel, of_attention: DeviceModel
) -> DeviceSpeeds:
    """Return the device's speeds for a whole step, from its models in the weights' and the activations' precisions."""
    wider = PRECISIONS[precision].attention or precision
    link_bytes_per_s = datasheet.link_gbs * 1e9
    is_a_pod = kind_of(datasheet.kind).traits.links_span_machines
    return DeviceSpeeds(
        narrow.flops_per_s_in(_LARGE_PRODUCT, precision),
        wide.flops_per_s_in(_LARGE_PRODUCT, wider),
        of_attention.flops_per_s_in(_LARGE_ATTENTION, wider),
        wide.bytes_per_s * wide.curve.bandwidth_share,
        link_bytes_per_s,
        link_bytes_per_s if is_a_pod else link_bytes_per_s * _NETWORK_OVER_LINKS,
    )


def _of_measurements(cells: list[CellResult]) -> DeviceModel:
    """Return a first guess at a CPU, or at a device that the catalogue lacks. Its arithmetic and memory take turns."""
    source = cells[0].source
    best_gflops = max(cell.gflops or 0 for cell in cells)
    curve = Curve(
        launch_s=statistics.median(cell.cell.empty_call_s or 0 for cell in cells),
        peak_share=1,
        bandwidth_share=1,
        filling_outputs=0,
        filling_power=1,
        spill_cost=0,
        overlap=1,
    )
    if gbps := source.roof_gbps:
        is_converted = cells[0].cell.arithmetic == "emulated"  # which takes passes of its own
        bytes_per_s = gbps * 1e9
        bandwidth_range = _GUESSED_BANDWIDTH if is_converted else (_LEAST_OF_STREAM, 1)
    else:
        guess = min(_CORE_BYTES_PER_S * max(1, source.environment.threads), _MOST_BYTES_PER_S)
        bytes_per_s = max(guess, *(1e9 * (cell.gbps or 0) for cell in cells))
        bandwidth_range = _GUESSED_BANDWIDTH
    are_thin = all(cell.work.operation.is_thin for cell in cells)
    most_intensity = _BEYOND_THIN * max(cell.intensity or 0 for cell in cells) if are_thin else math.inf
    model = DeviceModel(curve, best_gflops * 1e9, bytes_per_s, "calibrated", fitted().kernels[USUAL_KIND][SIXTEEN_BITS])
    return replace(model, bandwidth_range=bandwidth_range, has_tiles=False, most_intensity=most_intensity)


def _speedup(model: DeviceModel, cells: list[CellResult]) -> float:
    """Return how many times as fast the cells ran as the model predicts: the median over the longer ones."""
    longest_s = max(cell.cell.interval[0] for cell in cells)
    telling = [cell for cell in cells if cell.cell.interval[0] >= _TELLING * longest_s]
    seconds = model.curve.seconds(model.load(Products([cell.work.operation for cell in telling])))
    return float(statistics.median(seconds / [cell.cell.interval[0] for cell in telling]))


def calibrated(prior: DeviceModel | None, cells: list[CellResult]) -> DeviceModel:
    """Return a model that is fitted to one contender's cells, starting from `prior` if there is one.

    Its arithmetic is as fast as in the products that arithmetic bounds, and its memory likewise.
    """
    model = replace(prior, basis="calibrated", doubt=1) if prior else _of_measurements(cells)
    curve = model.curve
    load = model.load(Products([cell.work.operation for cell in cells]))
    is_by_memory = curve.memory_s(load) > curve.arithmetic_s(load)
    by_arithmetic = list(compress(cells, ~is_by_memory))
    telling = compress(cells, is_by_memory & (curve.memory_s(load) > 2 * curve.launch_s))
    by_memory = [cell for cell in telling if not cell.stayed_in_cache]
    for _ in range(_REFINEMENTS):  # each changes the other's share a little
        if by_arithmetic:
            share = model.curve.peak_share * _speedup(model, by_arithmetic)
            model = replace(model, curve=replace(model.curve, peak_share=share))
        if by_memory:
            share = model.curve.bandwidth_share * _speedup(model, by_memory)
            model = replace(model, curve=replace(model.curve, bandwidth_share=share), bandwidth_range=(1, 1))
    return model
