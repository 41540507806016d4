"""Checks a product's result: its type, its device, and its values, within the error that its precision allows.

The comparison with float64 is in `product_reference.py`.
"""

from __future__ import annotations

from typing import Any

from flopgrid.model.messages import CheckResult, Prepare
from flopgrid.model.outcomes import UnsupportedError, WrongResultError
from flopgrid.model.precisions import NUMBERS, PRECISIONS, Float32Mode, Precision, accuracy_class

from .backends.base import Backend
from .operands import Array, Operand
from .product_reference import ProductReference
from .timing import read_back

_UNUSED_TF32_ERROR = 2e-5  # TF32 errs by 3e-4 at any K, so a product with less error than this did not use it.


def require_tf32_used(precision: Precision, check_results: list[CheckResult]) -> None:
    """Raise UnsupportedError if a tf32 product was computed in fp32. TF32 is only permitted, never promised."""
    errors = [check_result.rel_error for check_result in check_results if check_result.rel_error is not None]
    if precision.float32_mode is Float32Mode.TF32 and errors and max(errors) < _UNUSED_TF32_ERROR:
        raise UnsupportedError("the library computes this shape in fp32 even when TF32 is allowed")


class ProductCheck:
    """This checks the results of one product. It holds a reference for them, and none of the operands.

    A pilot, which is timed only to predict a larger product from, has no reference and is not checked.
    """

    def __init__(self, backend: Backend, request: Prepare, a: Operand, b: Operand) -> None:
        self.backend = backend
        self.request = request
        self.precision = PRECISIONS[request.precision]
        self.reference = None
        if not request.pilot:
            # A wrong scale of B spoils a column, which the checks of rows would hardly see.
            self.reference = ProductReference(
                a.scaled_values(), b.scaled_values(), request.seed, columns=b.scales is not None
            )

    def check_values(self, values: Array) -> CheckResult:
        """Check a result's values on the host and return their error, or raise WrongResultError."""
        assert self.reference is not None
        precision = self.precision
        output = NUMBERS[precision.output]
        # This is the gap between the output type's subnormal numbers.
        spacing = 0 if output.is_integer else output.smallest * 2.0 ** (1 - output.bits)
        try:
            error = self.reference.check(values, precision.tolerance(self.request.k), spacing)
        except WrongResultError as wrong:
            raise WrongResultError(f"the {precision.name} product failed its check: {wrong}") from None
        if precision.float32_mode is Float32Mode.STRICT:
            return CheckResult(error)
        return CheckResult(error, accuracy_class(error, self.request.k))

    def run_check(self, result: Any) -> CheckResult:
        """Check a result that is still on the device: its type, its device and then its values."""
        if self.reference is None:
            return CheckResult()
        read_back(self.backend, result, self.precision.output)
        return self.check_values(self.backend.fetch(result))
