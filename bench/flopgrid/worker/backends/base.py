"""What every backend must do: place arrays on a device, multiply them, wait, fetch the result and describe itself.

A backend adapts one framework to the worker. It offers calls, each a line of Python (see worker/code.py) that computes
a product or an attention. The first is the plain call, which a user would write, and the others may be faster. A kernel
is the function that is compiled from a call. A mode is how the framework runs it, such as "eager" or "compiled".

Timing a kernel and checking its result are the worker's job, and never a backend's.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, fields
from types import MappingProxyType
from typing import Any, TypeVar

from flopgrid.model.messages import Description, Prepare, Start
from flopgrid.model.outcomes import UnsupportedError
from flopgrid.model.precisions import NUMBERS, PRECISIONS, Precision

from ..code import Code
from ..function import Function
from ..operands import Array, Operand

Tensor = Any
Kernel = Callable[..., Tensor]
# Both are keyed by "<mode>" or "<mode>+<trick>". The first is the plain call, and the others are alternatives to it.
Calls = dict[str, Code]
Kernels = dict[str, Kernel]
Named = TypeVar("Named")

PAIR = "a", "b"  # the names of two operands that are stored as they are
_FEW_ROWS = 32


@dataclass(frozen=True)
class Product:
    """An M×K matrix A times a K×N matrix B, or a batch of such products, in one precision."""

    precision: Precision
    m: int
    n: int
    k: int
    batch: int = 1
    layout: str = "NN"  # A letter for A and one for B. T means that the operand is stored transposed.

    @property
    def shape(self) -> tuple[int, ...]:
        """Return the shape of the result."""
        return (self.batch, self.m, self.n) if self.batch > 1 else (self.m, self.n)

    @property
    def flops(self) -> float:
        return 2.0 * self.m * self.n * self.k * self.batch

    @property
    def transposed(self) -> tuple[bool, bool]:
        """Say for A and for B whether it is stored transposed."""
        return self.layout[0] == "T", self.layout[1] == "T"

    @property
    def has_few_rows(self) -> bool:
        """Say whether A has so few rows that a library reads B where it lies, and does not repack it."""
        return self.m <= _FEW_ROWS

    @property
    def names(self) -> tuple[str, str]:
        """Return the names that the two stored operands have in a line of code."""
        return "at" if self.transposed[0] else "a", "w" if self.transposed[1] else "b"

    @property
    def operands(self) -> tuple[str, str]:
        """Return the stored operands as a kernel's parameters. One with scales is a pair, like "(w, w_scales)"."""
        a, b = self.names
        scaling = self.precision.scaling
        return (
            f"({a}, {a}_scales)" if scaling and not scaling.weights_only else a,
            f"({b}, {b}_scales)" if scaling else b,
        )

    @property
    def views(self) -> tuple[str, str]:
        """Return expressions for the M×K operand and the K×N one, which undo any transposition in storage."""
        transpose = ".swapaxes(1, 2)" if self.batch > 1 else ".T"
        a, b = self.names
        a_is_transposed, b_is_transposed = self.transposed
        if a_is_transposed:
            a += transpose
        if b_is_transposed:
            b += transpose
        return a, b


@dataclass(frozen=True)
class Attention:
    """Scaled dot-product attention of M queries over N keys, each K wide.

    The fields are those of a Computation, and model/computation.py explains them.
    """

    precision: Precision
    m: int
    n: int
    k: int
    batch: int
    query_heads: int
    key_heads: int
    value_width: int
    causal: bool
    window: int
    backward: bool

    @classmethod
    def of(cls, request: Prepare) -> Attention:
        """Return the attention that the host has asked the worker to prepare."""
        precision = PRECISIONS[request.precision]
        other_values = [getattr(request, field.name) for field in fields(cls)[1:]]
        return cls(precision, *other_values)

    @property
    def names(self) -> tuple[str, ...]:
        """Return the names that the operands have in a line of code. `g` is the result's gradient."""
        return ("q", "k", "v", "g") if self.backward else ("q", "k", "v")

    @property
    def group(self) -> int:
        """Return how many query heads share a key head."""
        return self.query_heads // self.key_heads

    @property
    def scale(self) -> float:
        return float(self.k**-0.5)

    @property
    def scale_text(self) -> str:
        """Return `scale` as an expression, for a line of code."""
        return f"{self.k} ** -0.5"

    @property
    def is_masked(self) -> bool:
        return self.causal or bool(self.window)

    @property
    def diagonals(self) -> tuple[int, int]:
        """Return the mask's lowest and highest diagonals: query i sees the keys from i + lowest to i + highest."""
        same_token = self.n - self.m  # The queries are the last M of the keys' tokens.
        reach = self.window - 1 if self.window else self.m + self.n
        lowest = same_token - reach
        highest = same_token if self.causal else same_token + reach
        return lowest, highest

    def mask(self, xp: str) -> str:
        """Return an expression for an array that is true where a query sees a key. `xp` names a module like NumPy."""
        lowest, highest = self.diagonals
        expression = f"{xp}.tri({self.m}, {self.n}, {highest}, dtype=bool)"
        if self.window:
            expression += f" & ~{xp}.tri({self.m}, {self.n}, {lowest - 1}, dtype=bool)"
        return expression


class Backend(ABC):
    """One framework on one device, as the worker uses it. A subclass overrides the defaults that do not fit it."""

    name: str
    precisions: tuple[str, ...]  # the precisions that it can compute. Any other is unsupported
    modules: dict[str, Any]  # the modules that its lines of code may use, by name
    on_request: tuple[str, ...] = ()  # modes that are no alternative to the plain call, and are used only when named
    length_before_heads = False  # whether attention's arrays swap the middle axes of batch × heads × length × width
    can_record = False  # whether it implements `record`
    bakes_weights = False  # whether B is a constant of a graph, which a kernel builds in its first call with that B
    wider_types: Mapping[str, str] = MappingProxyType({})  # what its arrays have in place of a type that they lack
    function: Function | None = None  # the user's own kernel, which stands in for `kernels`

    def __init__(self, config: Start) -> None:
        self.config = config
        self.cache_bytes = config.cache_bytes

    @abstractmethod
    def describe(self) -> Description:
        """Return the framework's version, the library that does its arithmetic, and its name for the device."""

    @abstractmethod
    def place(self, values: Array, dtype: str) -> Tensor:
        """Return a new copy of `values` on the device, once the copy is complete. The cast to `dtype` is exact."""

    @abstractmethod
    def calls(self, product: Product) -> Calls:
        """Return the ways to compute the product in its layout, or raise UnsupportedError."""

    @abstractmethod
    def additions(self) -> Calls:
        """Return the ways to add `a` and `b`.

        The first of each mode is its fastest, because making a new output would time the allocator instead.
        """

    @abstractmethod
    def narrow(self, tensor: Tensor, scale: float, dtype: str) -> Tensor:
        """Return tensor·scale, rounded to `dtype`. This is done between two products of a chain."""

    @abstractmethod
    def wait(self, result: Tensor) -> None:
        """Return once `result` and all work before it is complete."""

    @abstractmethod
    def fetch(self, result: Tensor) -> Array:
        """Return the result's values on the host, widened where NumPy lacks their type."""

    @abstractmethod
    def type_of(self, result: Tensor) -> str:
        """Return the name of the result's type, such as "bfloat16"."""

    @abstractmethod
    def device_of(self, result: Tensor) -> str:
        """Return the kind of device that holds the result, such as "cuda"."""

    def function_of(self, code: Code, operands: tuple[str, ...] = PAIR) -> Kernel:
        """Return the kernel for a line of code. The framework compiles and allocates nothing until it is called."""
        return self.in_order(code.function(self.modules, operands))

    def attention(self, shape: Attention) -> Calls:
        """Return the ways to compute the attention. With `backward`, each gives the result and three gradients."""
        raise UnsupportedError(f"{self.name} has no attention")

    def attention_function(self, shape: Attention, code: Code) -> Kernel:
        """Return the function for one of the calls that `attention` gave."""
        return self.function_of(code, shape.names)

    def attention_kernel(self, shape: Attention, call: str, arguments: tuple[Tensor, ...]) -> str:
        """Return the name of the framework's implementation that this call runs, or "" if it does not tell."""
        return ""

    def attention_emulation(self, shape: Attention, kernel: str) -> str:
        """Return how the kernel that `attention_kernel` named computes, if not in the precision's own instructions."""
        return self.emulation(shape.precision)

    def with_gradients(self, code: Code) -> Code:
        """Turn an expression of q, k and v into code that gives its result and the gradients of those three."""
        raise UnsupportedError(f"{self.name} cannot find a function's gradients")

    def kernels(self, product: Product) -> Kernels:
        """Return a kernel for each of the product's calls."""
        return {name: self.function_of(code, product.operands) for name, code in self.calls(product).items()}

    def layouts(self, product: Product) -> tuple[str, ...]:
        """Return the layouts to try where none is asked for: the plain call's, and then those that may be faster.

        An accelerator's 8-bit kernels take only NT, and for NN a compiler transposes B in every call. A CPU's libraries
        repack B, so there its layout matters only to a product with few rows.
        """
        if self.config.on_cpu:
            return ("NN", "NT") if product.has_few_rows else ("NN",)
        return ("NT",) if NUMBERS[product.precision.second].size <= 1 else ("NN", "NT")

    def require(self, precision: Precision) -> None:
        """Raise UnsupportedError unless the framework can compute in this precision."""
        if precision.name not in self.precisions:
            raise UnsupportedError(f"{self.name} has no {precision.name} product")

    def held_as(self, dtype: str) -> str:
        """Return the type of the arrays in which it keeps values of this type."""
        return self.wider_types.get(dtype, dtype)

    def held_types(self, precision: Precision) -> str:
        """Describe the types of its operands and results, where they are not the precision's own."""
        held = self.held_as(precision.output)
        return "" if held == precision.output else f"{precision.types}, but given and returned as {held}"

    def host_values(self, operand: Operand) -> Array:
        """Return the operand's values for `place`. If NumPy has their type, they are made in it, which saves a cast."""
        return operand.as_type(self.numpy_type(operand.dtype) or operand.recipe.pool.dtype)

    def numpy_type(self, dtype: str) -> Any:
        """Return the NumPy type in which `place` takes values of this type, or None if it takes only float32."""
        return None

    def place_scaled(self, values: Array, scales: Array, dtype: str, precision: Precision) -> Tensor:
        """Place an operand and its scales on the device, in whatever form this backend's kernels take them."""
        assert precision.scaling is not None
        return self.place(values, dtype), self.place(scales, precision.scaling.type)

    def overwrite(self, tensor: Tensor, values: Array, dtype: str) -> Tensor:
        """Return `tensor` with these values in it, or a new tensor if the framework's arrays cannot be changed."""
        return self.place(values, dtype)

    def transposed(self, tensor: Tensor) -> Tensor:
        return tensor.swapaxes(-1, -2)

    def in_order(self, kernel: Kernel) -> Kernel:
        """Return `kernel`, wrapped if need be so that waiting for its last call waits for all of its calls."""
        return kernel

    def record(self, calls: Callable[[], Tensor]) -> Callable[[], Tensor]:
        """Record `calls` as a graph. The function returned replays it; until then, its result holds zeros."""
        raise UnsupportedError(f"{self.name} cannot record a graph")

    def peek(self, result: Tensor) -> Array:
        """Fetch only the result's last element, which no framework can bring to the host before it is computed."""
        return self.fetch(result[(slice(-1, None),) * len(result.shape)])

    def checking(self) -> AbstractContextManager[Any]:
        """Return the context in which to check results between timed calls, so that no thread is left spinning."""
        return nullcontext()

    def upload(self, values: Array) -> Tensor:
        """Copy float32 values from the host to the device."""
        return self.place(values, "float32")

    def download(self, tensor: Tensor) -> Array:
        """Copy a tensor to the host. Unlike `fetch`, this never uses a copy that the framework has kept there."""
        return self.fetch(tensor)

    def switch(self, precision: Precision) -> str:
        """Return the statement that a user must run once to get this precision, or "" if the types alone decide it."""
        return ""

    def set_precision(self, precision: Precision) -> None:
        """Run the precision's `switch`. A backend that has switches first puts them back to their defaults."""
        exec(self.switch(precision), dict(self.modules))

    def start_events(self) -> Callable[[], float] | None:
        """Start the device's own clock, if it has one. The function returned stops it and gives seconds."""
        return None

    def emulation(self, precision: Precision) -> str:
        """Return how the precision is computed if that is known not to use the hardware's instructions, or else ""."""
        return ""

    def in_mode(self, calls: dict[str, Named]) -> dict[str, Named]:
        """Return the calls that the configured mode allows, or raise UnsupportedError if there are none.

        "auto" allows the plain call, and every other whose mode is not `on_request`.
        """
        wanted = self.config.mode
        modes = {name: name.split("+")[0] for name in calls}
        plain = next(iter(calls))
        if wanted == "auto":
            allowed = [plain, *(name for name, mode in modes.items() if mode not in self.on_request)]
        else:
            allowed = [name for name, mode in modes.items() if mode == wanted]
        if not allowed:
            available = " or ".join(dict.fromkeys(modes.values()))
            raise UnsupportedError(f"{self.name} has no {wanted} mode for this; it has {available}")
        return {name: calls[name] for name in allowed}
