"""A user's function as the kernel of a product."""

from __future__ import annotations

import traceback
from collections.abc import Sequence
from typing import Any

from flopgrid.model.outcomes import MissingError, UnsupportedError, one_line

from ..backends.base import Backend, Kernel, Kernels, Product
from ..fresh import require_plain
from ..function import remedy
from ..timing import Loop


def call(backend: Backend, product: Product) -> tuple[str, Kernel]:
    """Its line of code, and its kernel. It always gets an M×K array and a K×N one, however they are stored."""
    assert backend.function is not None
    if product.precision.scaling:
        raise UnsupportedError(f"{product.precision.name} has scales, and a function takes only two arrays")
    function, turn = backend.function.call, backend.transposed
    by_layout: Kernels = {
        "NN": function,
        "NT": lambda a, b: function(a, turn(b)),
        "TN": lambda a, b: function(turn(a), b),
        "TT": lambda a, b: function(turn(a), turn(b)),
    }
    line = f"{backend.config.function.rpartition(':')[2]}({', '.join(product.views)})"
    return line, backend.in_order(by_layout[product.layout])


def loop(backend: Backend, call: Kernel, pairs: Sequence[tuple[Any, Any]]) -> Loop:
    def first_call(a: Any, b: Any) -> Any:
        require_plain(result := call(a, b), a)
        return result

    try:
        made = Loop(backend, first_call, pairs)
    except NotImplementedError as error:
        raise UnsupportedError(one_line(error) or "the function does not implement it") from None
    except (ImportError, OSError) as error:  # it may load what it needs only now
        traceback.print_exc()
        raise MissingError(f"{type(error).__name__}: {one_line(error)}{remedy(error, backend.config)}") from None
    made.call = call
    return made
