"""Builds and checks a chain: products in a row, each on the last one's result, rounded to the input type.

Each of those products is a link. The chain's end may be far from the exact one, which is what a chain is there to show.
So the end proves nothing, and each link is checked as a product of its own, against the input that it really had.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from flopgrid.model.messages import CheckResult, Prepare
from flopgrid.model.outcomes import UnsupportedError, WrongResultError
from flopgrid.model.precisions import NUMBERS, PRECISIONS

from .backends.base import Backend, Kernel
from .operands import Array, Operand
from .product_check import ProductCheck
from .product_reference import rms, rows_times, sampled_rows
from .timing import read_back

_HEADROOM = 4  # An integer type's limit is this many standard deviations of a link's values.
_MOST_CLIPPED = 0.01  # This share of a link's values may be clipped to an integer type's limit.
_MOST_ERROR = 0.5  # Beyond this relative error, as much of the end is rounding as is product.


class Chain:
    """A chain holds the scales between its links, and sampled rows of its exact end, to measure an error against."""

    def __init__(self, backend: Backend, request: Prepare, a: Operand, b: Operand) -> None:
        self.backend = backend
        self.request = request
        self.precision = PRECISIONS[request.precision]
        self.number = NUMBERS[self.precision.input]
        self.rows = sampled_rows(1, request.m, request.n, request.seed)
        self.scales: list[float] = []  # They bring each link's result back to the size that suits its type.
        exact = rows_times(a.values[None, self.rows].astype(np.float64), b.values[None])
        for _ in range(request.depth - 1):
            size = max(rms(exact), float(np.abs(exact).max()) / _HEADROOM)
            if not size:
                raise self._out_of_range("its values cancel to zero")
            suitable_size = self.number.largest / _HEADROOM if self.number.is_integer else 1
            scale = suitable_size / size
            self.scales.append(scale)
            exact = rows_times(exact * scale, b.values[None])
        self.exact = exact[0]
        self.end: Array | None = None  # `follow` sets it to the result of the links that it checked.

    def _out_of_range(self, why: str) -> UnsupportedError:
        return UnsupportedError(f"this chain does not stay in the range of {self.precision.name}: {why}")

    def of(self, kernel: Kernel) -> Kernel:
        """Return the function to time, which makes the whole chain with this product kernel."""
        narrow = self.backend.narrow
        scales = self.scales
        dtype = self.precision.input

        def chain(x: Any, b: Any) -> Any:
            for scale in scales:
                x = narrow(kernel(x, b), scale, dtype)
            return kernel(x, b)

        return chain

    def _narrowed(self, product: Any, scale: float) -> tuple[Any, Array]:
        """Round a link's result to the input type, check that, and return it on the device and on the host."""
        number = self.number
        wanted = self.backend.fetch(product).astype(np.float64) * scale
        most_clipped = _MOST_CLIPPED if number.is_integer else 0
        if np.mean(np.abs(wanted) > number.largest + 1) > most_clipped:
            raise self._out_of_range("some rows grow faster than the others")
        narrowed = self.backend.narrow(product, scale, self.precision.input)
        values = self.backend.fetch(narrowed).astype(np.float64)
        # The scale, the scaled value and the result may each be rounded. Subnormal numbers may be flushed to zero.
        allowed = 1 if number.is_integer else 3 * 2.0**-number.bits * np.abs(wanted) + number.smallest
        if not (np.abs(values - np.clip(wanted, -number.largest, number.largest)) <= allowed).all():
            raise WrongResultError("a link of the chain was not rounded rightly to its input type")
        return narrowed, values

    def follow(self, kernel: Kernel, placed: tuple[Any, Any], a: Operand, b: Operand) -> None:
        """Run the chain once, check each link, and keep the end. `placed` holds `a` and `b` on the device."""
        x = placed[0]
        values = a.values
        for scale in (*self.scales, None):
            product = kernel(x, placed[1])
            self.backend.wait(product)
            ProductCheck(self.backend, self.request, Operand.of(values, a.dtype), b).run_check(product)
            if scale is not None:
                x, values = self._narrowed(product, scale)
        self.end = np.array(self.backend.fetch(product))
        if not self._error_of(self.end) < _MOST_ERROR:
            raise self._out_of_range("by its end, rounding has swamped the product")

    def _error_of(self, values: Array) -> float:
        """Return the relative error of a chain's end, on the sampled rows."""
        size = rms(self.exact)
        return rms(values[self.rows] - self.exact) / size if size else math.inf

    def run_check(self, result: Any) -> CheckResult:
        """Check that a timed result is near the end that `follow` reached, and return its error.

        It need not be equal. A kernel that adds in another order each time may round a link the other way, and then its
        end moves by about as much as the chain's error.
        """
        assert self.end is not None
        read_back(self.backend, result, self.precision.output)
        values = self.backend.fetch(result)
        allowed = min(2 * self._error_of(self.end), _MOST_ERROR) * rms(self.end)
        if values.shape != self.end.shape or not rms(values.astype(np.float64) - self.end) <= allowed:
            raise WrongResultError("the chain did not end where it did when each of its links was checked")
        return CheckResult(self._error_of(values))
