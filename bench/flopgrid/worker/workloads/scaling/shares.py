"""Makes each device's operands for the scaling workloads, and defines what a framework must provide to run them.

A share is the operands of one device, and a rank is a device's number, from 0. The package's docstring describes the
three kinds of work: data_parallel, sharded and all_reduce.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from flopgrid.model.messages import Prepare
from flopgrid.model.precisions import PRECISIONS

from ... import operands
from ...backends.base import Backend, Product, Tensor
from ...operands import Array

Share = tuple[Array, ...]  # It holds A and B for a product, or the one array that all_reduce adds.

# Operands of different streams have different random values. Adding its rank gives a device a stream to itself.
_FIRST_STREAM_OF_A = 10
_FIRST_STREAM_OF_B = 100


@dataclass
class OutputPart:
    """An output part is one device's result, fetched to the host for the check."""

    values: Array
    dtype: str
    device: str  # This is the kind of device, such as "cuda".
    place: str  # This tells one device from another.

    @classmethod
    def of(cls, backend: Backend, tensor: Tensor, place: object) -> OutputPart:
        return cls(backend.fetch(tensor), backend.type_of(tensor), backend.device_of(tensor), str(place))


@dataclass
class SpreadProgram:
    """A spread program is work that a framework has put on several devices, with the functions that drive it."""

    name: str  # This names the framework's means of distribution, and is reported with the result.
    call: Callable[[], Any]  # This is the timed call. The next three functions take what it returns.
    wait: Callable[[Any], object]  # It returns when every device has finished.
    peek: Callable[[Any], object]  # It fetches one element, to prove that the result was awaited.
    collect: Callable[[Any], list[OutputPart]]  # It fetches every device's result, in the order of the ranks.
    close: Callable[[], None] = lambda: None


def local_product(request: Prepare) -> Product:
    """Return the product that one device computes."""
    k = request.k // request.devices if request.kind == "sharded" else request.k
    return Product(PRECISIONS[request.precision], request.m, request.n, k)


def share(request: Prepare, rank: int) -> Share:
    """Generate the operands of the device with this rank. Any process gets the same values from the same request."""
    dtype = PRECISIONS[request.precision].input
    k = local_product(request).k
    if request.kind == "all_reduce":
        return (operands.generate((request.m, request.n), dtype, request.seed, _FIRST_STREAM_OF_A + rank),)
    a = operands.generate((request.m, k), dtype, request.seed, _FIRST_STREAM_OF_A + rank)
    # In data_parallel, all devices have the same B.
    stream_of_b = _FIRST_STREAM_OF_B + rank if request.kind == "sharded" else _FIRST_STREAM_OF_B
    b = operands.generate((k, request.n), dtype, request.seed, stream_of_b)
    return a, b


def shares(request: Prepare) -> list[Share]:
    return [share(request, rank) for rank in range(request.devices)]
