"""Places a product's operands on the device, and holds what its results are checked against.

A product may be timed in several ways: by its plain call and by alternatives. They share one set of operands. A layout,
like "NT", has a letter for A and one for B, where T means that the operand is stored transposed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import cycle
from time import perf_counter
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from flopgrid.model.messages import MOST_COPIES, CheckResult, Prepare
from flopgrid.model.precisions import NUMBERS, PRECISIONS

from . import operands
from .backends.base import Backend
from .chain import Chain
from .operands import Array, Operand
from .product_check import ProductCheck

# An entry lasts only as long as something else holds its operands.
_IN_USE: WeakValueDictionary[tuple[Backend, Prepare], Any] = WeakValueDictionary()

Operands = TypeVar("Operands")


def shared(make: Callable[[Backend, Prepare], Operands], backend: Backend, request: Prepare) -> Operands:
    """Return the operands that another call of the same work holds. If there are none, make them with `make`."""
    key = backend, replace(request, variant="", slot=0)
    in_use: Operands = _IN_USE.get(key) or _IN_USE.setdefault(key, make(backend, request))
    return in_use


def copies(backend: Backend, request: Prepare, size: float) -> tuple[int, int]:
    """Return how many copies of A and of B the calls take in turn. One copy of both takes `size` bytes.

    On an accelerator there are enough that a call never finds its operands in the L2 cache. Where even the most copies
    would all stay in it, they would change nothing, so there is one. A request that sets `copies_of_b` gets those.
    """
    can_outgrow = 0 < backend.cache_bytes < MOST_COPIES * size
    past_cache = min(math.ceil(2 * backend.cache_bytes / size), MOST_COPIES) if can_outgrow else 1
    return (1, request.copies_of_b) if request.copies_of_b else (past_cache, past_cache)


class PlacedProduct:
    """This holds one product's operands, on the host and on the device, and the check of its results.

    In its methods, `side` is 0 for A and 1 for B, and `letter` is that operand's letter of a layout.
    """

    def __init__(self, backend: Backend, request: Prepare) -> None:
        self.backend = backend
        self.request = request
        precision = PRECISIONS[request.precision]
        self.precision = precision
        bytes_per_k = request.m * NUMBERS[precision.input].size + request.n * NUMBERS[precision.second].size
        self.bytes = request.batch * request.k * bytes_per_k
        self._copies = copies(backend, request, self.bytes)
        self.host_operands = operands.of_product(request)
        self.fingerprint = operands.fingerprint(*self.host_operands)
        self.setup_s = 0.0
        self._on_device: dict[tuple[int, str], list[Any]] = {}  # by side and letter
        self._in_turn: dict[str, Iterator[tuple[Any, Any]]] = {}  # by layout

    @cached_property
    def judge(self) -> ProductCheck | Chain:
        """Return what checks this product's results."""
        check_type = Chain if self.request.depth > 1 else ProductCheck
        return check_type(self.backend, self.request, *self.host_operands)

    def stored(self, side: int, letter: str) -> Operand:
        """Return one operand in the form in which it is stored."""
        return self.host_operands[side].transposed() if letter == "T" else self.host_operands[side]

    def _side(self, side: int, letter: str) -> list[Any]:
        """Return one operand's copies on the device. They are placed when they are first asked for."""
        if (side, letter) not in self._on_device:
            stored = self.stored(side, letter)
            values = self.backend.host_values(stored)
            if stored.scales is None:
                place = partial(self.backend.place, values, stored.dtype)
            else:
                place = partial(self.backend.place_scaled, values, stored.scales, stored.dtype, self.precision)
            self._on_device[side, letter] = [place() for _ in range(self._copies[side])]
        return self._on_device[side, letter]

    def pairs(self, layout: str) -> list[tuple[Any, Any]]:
        """Return a call's arguments for each copy of B. A's copies are repeated if there are fewer."""
        return list(zip(cycle(self._side(0, layout[0])), self._side(1, layout[1])))

    def set_up(self, layout: str) -> ProductCheck | Chain:
        """Do all the work that comes before a call: build the check, and place the operands. Return the check."""
        start = perf_counter()
        judge = self.judge
        self.pairs(layout)
        # A copy of an operand lacks its cached values, so this frees their memory.
        self.host_operands = replace(self.host_operands[0]), replace(self.host_operands[1])
        self.setup_s += perf_counter() - start
        return judge

    def in_turn(self, layout: str) -> Iterator[tuple[Any, Any]]:
        """Return the endless cycle of this layout's pairs.

        All calls share one cycle, so that none gets the copies that another has just drawn into the cache.
        """
        return self._in_turn.setdefault(layout, cycle(self.pairs(layout)))


class DrawnOperands:
    """These are a product's operands for a single call on new values. They follow the protocol `fresh.Drawn`."""

    def __init__(self, backend: Backend, layout: str, request: Prepare) -> None:
        self.placed = PlacedProduct(backend, request)
        self.layout = layout
        self.arguments: tuple[Any, ...] = self.placed.pairs(layout)[0]

    def given(self) -> list[Array]:
        return [self.placed.stored(side, letter).values for side, letter in enumerate(self.layout)]

    def check_values(self, results: Sequence[Array]) -> CheckResult:
        return ProductCheck(self.placed.backend, self.placed.request, *self.placed.host_operands).check_values(
            results[0]
        )
