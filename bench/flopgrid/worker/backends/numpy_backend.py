"""The backend for NumPy, on the CPU. base.py says what each method must do."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from flopgrid.model.messages import Description, Start
from flopgrid.model.precisions import NUMBERS, Precision

from ..code import Code
from ..operands import Array
from . import unfused
from .base import Attention, Backend, Calls, Product, Tensor


class NumpyBackend(Backend):
    """Runs calls in NumPy. CuPy has the same interface, so its backend builds on this one."""

    name = "NumPy"
    precisions: tuple[str, ...] = ("fp64", "fp32", "fp16", "int8", "default")
    modules: dict[str, Any] = {"np": np}  # noqa: RUF012
    xp = "np"  # the array module's name in a line of code

    def __init__(self, config: Start) -> None:
        super().__init__(config)
        self.blas: Any = None  # BLAS's thread pool. It is found now, before a user's function can load another.
        with contextlib.suppress(ImportError, AttributeError):  # a user's own environment may lack it, or have it old
            import threadpoolctl

            self.blas = threadpoolctl.ThreadpoolController().select(user_api="blas")

    def describe(self) -> Description:
        if self.blas:
            pool = self.blas.info()[0]
            library = f"{pool['internal_api']} {pool['version']} {pool.get('architecture', '')}".strip()
        else:  # Apple's Accelerate has no pool to inspect
            build: Any = getattr(np.__config__, "CONFIG", {})
            library = build.get("Build Dependencies", {}).get("blas", {}).get("name", "unknown")
        return Description(np.__version__, library, "cpu")

    def checking(self) -> contextlib.AbstractContextManager[Any]:
        """Hold BLAS to one thread. The checks use NumPy's pool too, and a user's function may have another pool."""
        return self.blas.limit(limits=1) if self.blas else super().checking()

    def numpy_type(self, dtype: str) -> Any:
        return dtype if hasattr(np, dtype) else None

    def place(self, values: Array, dtype: str) -> Tensor:
        return values.astype(dtype)

    def overwrite(self, tensor: Tensor, values: Array, dtype: str) -> Tensor:
        tensor[...] = self.place(values, dtype)
        return tensor

    def calls(self, product: Product) -> Calls:
        a, b = product.views
        precision = product.precision
        if precision.input != precision.output:
            return {"eager": Code(f"np.matmul({a}, {b}, dtype=np.{precision.output})")}
        calls = {"eager": Code(f"{a} @ {b}")}
        if self.config.on_cpu and not self.emulation(precision):
            calls["eager+out"] = Code(f"np.matmul({a}, {b}, out=out)", f"out = {a} @ {b}")
        return calls

    def attention(self, shape: Attention) -> Calls:
        return {"eager": unfused.with_arrays(shape, self.xp)}

    def attention_kernel(self, shape: Attention, call: str, arguments: tuple[Tensor, ...]) -> str:
        return unfused.KERNEL

    def additions(self) -> Calls:
        return {"eager+out": Code(f"{self.xp}.add(a, b, out=out)", f"out = {self.xp}.empty_like(a)")}

    def narrow(self, tensor: Tensor, scale: float, dtype: str) -> Tensor:
        if dtype == "int8":
            largest = NUMBERS[dtype].largest
            return np.clip(np.rint(tensor * scale), -largest, largest).astype(dtype)
        return (tensor * scale).astype(tensor.dtype, copy=False)

    def wait(self, result: Tensor) -> None:
        pass

    def fetch(self, result: Tensor) -> Array:
        return np.asarray(result)

    def type_of(self, result: Tensor) -> str:
        return str(result.dtype.name)

    def device_of(self, result: Tensor) -> str:
        return "cpu"

    def emulation(self, precision: Precision) -> str:
        return "a scalar loop on one core, since BLAS has no such type" if precision.name in ("fp16", "int8") else ""


def create(config: Start) -> Backend:
    return NumpyBackend(config)
