"""The backend for JAX, on every kind of device. base.py says what each method must do.

A call is a line of Python that the worker compiles and times; worker/code.py explains the names in it. The functions
that write the calls take the kind of device as an argument, so tests can compile them for hardware that is absent.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from flopgrid.model.messages import NOT_FUSED, Description, Start
from flopgrid.model.outcomes import MissingError, UnsupportedError, one_line
from flopgrid.model.precisions import NUMBERS, Precision

from ..code import Code
from ..operands import Array, widened
from .base import PAIR, Attention, Backend, Calls, Kernel, Product, Tensor

MODULES = {"jax": jax, "jnp": jnp}


def _needs_highest_precision(precision: Precision, device: str) -> bool:
    """Say whether JAX would round the operands unless it is asked for its "highest" precision.

    By default float32 is TF32 on a recent GPU and one bf16 pass on a TPU, and a TPU rounds fp16 to bf16.
    """
    return (precision.name == "fp32" and device != "cpu") or (precision.name == "fp16" and device == "tpu")


def _matmul(a: str, b: str, precision: Precision, device: str) -> str:
    """Return an expression for the product of `a` and `b`, with the options that hold it to the precision."""
    options = []
    if precision.name == "tf32":
        options.append('precision="TF32_TF32_F32"')
    elif _needs_highest_precision(precision, device):
        options.append('precision="highest"')
    elif precision.name == "fp8" and device == "cuda":
        options.append('precision="ANY_F8_ANY_F8_F32"')  # Without it, cuBLAS sums in about 13 bits.
    if precision.output != precision.input:
        options.append(f"preferred_element_type=jnp.{precision.output}")
    return f"jnp.matmul({', '.join([a, b, *options])})" if options else f"{a} @ {b}"


def _widened(product: Product, block: int) -> str:
    """Return an expression for the stored weights in bf16, with each `block` along K multiplied by its scale."""
    name = product.names[1]
    batch_axes = 1 if product.batch > 1 else 0
    k_axis = batch_axes + 1 if product.transposed[1] else batch_axes
    weights = f"{name}.astype(jnp.bfloat16)"
    if product.k % block:
        scales = f"jax.lax.slice_in_dim(jnp.repeat({name}_scales, {block}, {k_axis}), 0, {product.k}, axis={k_axis})"
        return f"({weights} * {scales})"
    # In this form XLA's GPU compiler widens the weights inside the product's kernel, not in memory beforehand.
    sides = (product.n, -1, block) if product.transposed[1] else (-1, block, product.n)
    shape_in_blocks = (*product.shape[:-2], *sides)
    blocks = f"{weights}.reshape{shape_in_blocks}"
    return f"({blocks} * jnp.expand_dims({name}_scales, {k_axis + 1})).reshape({name}.shape)"


def _block_scaled(product: Product) -> str:
    """Return an expression for a product in which both operands have scales, or raise UnsupportedError."""
    if not hasattr(jax.lax, "scaled_dot"):
        raise UnsupportedError(f"JAX {jax.__version__} has no block-scaled product")
    a, b = product.names
    a_is_transposed, b_is_transposed = product.transposed
    batch_axes = (0,) if product.batch > 1 else ()
    row_axis = len(batch_axes)
    column_axis = row_axis + 1
    k_axis_of_a = row_axis if a_is_transposed else column_axis
    k_axis_of_b = column_axis if b_is_transposed else row_axis
    summed_axes = (k_axis_of_a,), (k_axis_of_b,)
    numbers = summed_axes, (batch_axes, batch_axes)
    return (
        f"jax.lax.scaled_dot({a}, {b}, lhs_scale={a}_scales, rhs_scale={b}_scales, dimension_numbers={numbers}, "
        f"preferred_element_type=jnp.{product.precision.output})"
    )


def _code(product: Product, device: str) -> Code:
    """Return the product's call for a device of this kind, without `jax.jit`."""
    a, b = product.views
    scaling = product.precision.scaling
    if scaling and not scaling.weights_only:
        return Code(_block_scaled(product))
    if scaling:
        transposition = b.removeprefix(product.names[1])
        b = _widened(product, scaling.block) + transposition
    return Code(_matmul(a, b, product.precision, device))


def program(product: Product, device: str) -> Kernel:
    """Return the product as a function of its two stored operands, for a device of this kind."""
    return _code(product, device).function(MODULES, product.operands)


@cache
def _ignores_a_lone_window() -> bool:
    """Say whether this release applies `local_window_size` only beside another mask, as older ones do."""
    q = k = jnp.zeros((1, 2, 1, 1))
    v = jnp.arange(2.0).reshape(q.shape)
    return bool(jax.nn.dot_product_attention(q, k, v, local_window_size=(0, 0))[0, 0, 0, 0] > 0)


def _attention(shape: Attention, implementation: str = "") -> Code:
    """Return a call of JAX's dot_product_attention.

    Its own masks take the queries for the first tokens, so they serve only a square. Other shapes get an explicit mask.
    """
    arguments = ["q", "k", "v"]
    setup = ""
    trimming = ""
    padding = shape.k - shape.value_width
    if padding:  # It takes only values that are as wide as the keys.
        arguments[2] = f"jnp.pad(v, [(0, 0)] * 3 + [(0, {padding})])"
        trimming = f"[..., :{-padding}]"
    if (shape.is_masked and shape.m < shape.n) or (shape.window and not shape.causal and _ignores_a_lone_window()):
        arguments.append("mask=mask")
        setup = f"mask = ({shape.mask('jnp')})[None, None]"
    else:
        if shape.causal:
            arguments.append("is_causal=True")
        if shape.window:
            keys_before = shape.window - 1
            keys_after = 0 if shape.causal else shape.window - 1
            arguments.append(f"local_window_size=({keys_before}, {keys_after})")
    if implementation:
        arguments.append(f'implementation="{implementation}"')
    return Code(f"jax.nn.dot_product_attention({', '.join(arguments)}){trimming}", setup)


def _with_gradients(code: Code) -> Code:
    """Turn an expression of q, k and v into one that gives its result and the gradients of those three."""
    return Code(f"(lambda o, back: (o, *back(g)))(*jax.vjp(lambda q, k, v: {code.timed}, q, k, v))", code.setup)


def attention_calls(shape: Attention, device: str, capability: float) -> Calls:
    """Return the ways to compute the attention on a device of this kind, or raise UnsupportedError."""
    if not hasattr(jax.nn, "dot_product_attention"):
        raise UnsupportedError(f"JAX {jax.__version__} has no dot_product_attention")
    if shape.precision.name == "fp64":
        raise UnsupportedError("JAX's attention computes its softmax in float32, whatever the operands' type")
    if shape.value_width > shape.k:
        raise UnsupportedError("JAX's attention takes no values that are wider than the keys")
    codes = {"compiled": _attention(shape)}
    if device == "cuda" and capability >= 8 and NUMBERS[shape.precision.input].size == 2:
        codes["compiled+cudnn"] = _attention(shape, "cudnn")
    if shape.backward:
        codes = {name: _with_gradients(code) for name, code in codes.items()}
    is_strict = _needs_highest_precision(shape.precision, device)
    wrapper = 'jax.default_matmul_precision("highest")({})' if is_strict else "{}"
    calls = {name: code.wrapped(f"jax.jit({wrapper})", shape.names) for name, code in codes.items()}
    without_jit = codes["compiled"]
    calls["eager"] = without_jit.wrapped(wrapper, shape.names) if is_strict else without_jit
    return calls


@cache
def keeps_block_scales(precision: Precision, device: Any) -> bool:
    """Say whether XLA hands the scales to a GPU's kernel. Older releases multiply them into the operands first."""
    assert precision.scaling is not None
    side = 1024  # of a product that is only compiled, and never run
    on_device = jax.sharding.SingleDeviceSharding(device)
    values = jax.ShapeDtypeStruct((side, side), jnp.dtype(precision.input), sharding=on_device)
    blocks = side // precision.scaling.block
    scales = jax.ShapeDtypeStruct((side, blocks), jnp.dtype(precision.scaling.type), sharding=on_device)
    function = jax.jit(program(Product(precision, side, side, side, layout="NT"), "cuda"))
    text = function.lower((values, scales), (values, scales)).compile().as_text() or ""
    return " scaled-dot(" in text or "blockScaledDot" in text


class JaxBackend(Backend):
    """Runs calls in JAX, on the first local device of the configured kind."""

    name = "JAX"
    precisions = ("fp64", "fp32", "tf32", "bf16", "fp16", "fp8", "int8", "int4", "mxfp8", "mxfp4", "nvfp4", "default")
    modules = MODULES
    length_before_heads = True
    on_request = ("eager",)  # An eager call dispatches the same compiled program, more slowly.

    def __init__(self, config: Start) -> None:
        super().__init__(config)
        if config.device == "cpu" and config.devices > 1:
            jax.config.update("jax_num_cpu_devices", config.devices)
        try:
            self.device = jax.local_devices(backend=config.device)[0]
        except AssertionError:  # JAX passes over CUDA when it sees no card, and is then left with no platform
            raise MissingError(f"JAX finds no {config.device} device") from None
        except RuntimeError as error:
            raise MissingError(f"JAX cannot open the {config.device}: {one_line(error)}") from error

    def describe(self) -> Description:
        library = f"XLA, {' '.join(self.device.client.platform_version.split())}".removesuffix(", cpu")
        return Description(jax.__version__, library, self.device.device_kind)

    def switch(self, precision: Precision) -> str:
        """Turn on 64-bit types for fp64. Otherwise JAX silently turns float64 into float32."""
        return 'jax.config.update("jax_enable_x64", True)' if precision.name == "fp64" else ""

    def set_precision(self, precision: Precision) -> None:
        jax.config.update("jax_enable_x64", False)
        super().set_precision(precision)

    def numpy_type(self, dtype: str) -> Any:
        return getattr(jnp, dtype).dtype.type

    def place(self, values: Array, dtype: str) -> Tensor:
        stored = values.astype(jnp.dtype(dtype), copy=self.config.on_cpu)  # a CPU's array may share NumPy's memory
        return jax.device_put(stored, self.device).block_until_ready()

    def in_order(self, kernel: Kernel) -> Kernel:
        if self.config.device != "cpu":
            return kernel
        return lambda *operands: jax.block_until_ready(kernel(*operands))  # queued CPU programs may overlap

    def calls(self, product: Product) -> Calls:
        code = _code(product, self.config.device)
        # A lone `matmul` compiles itself, and needs no `jax.jit`.
        is_one_program = product.layout == "NN" and not product.precision.scaling
        if is_one_program and self.config.mode == "auto":
            return {"compiled": code}
        return {"compiled": code.wrapped("jax.jit({})", product.operands), "eager": code}

    def attention(self, shape: Attention) -> Calls:
        calls = attention_calls(shape, self.config.device, self.config.capability)
        if shape.precision.name == "fp16" and self.config.mode != "eager":
            tiny = self.place(np.ones((1, 1, 1, 8)), "float16")
            try:
                jax.jit(jax.nn.dot_product_attention).lower(tiny, tiny, tiny).compile()
            except (ValueError, NotImplementedError, RuntimeError) as error:
                raise UnsupportedError(f"JAX cannot compile its attention in fp16 here: {one_line(error)}") from None
        return calls

    def attention_kernel(self, shape: Attention, call: str, arguments: tuple[Tensor, ...]) -> str:
        return call.partition("+")[2] or f"xla, {NOT_FUSED}"

    def with_gradients(self, code: Code) -> Code:
        return _with_gradients(code).wrapped("jax.jit({})", ("q", "k", "v", "g"))

    def emulation(self, precision: Precision) -> str:
        if self.config.device != "cuda" or precision.scaling is None or precision.scaling.weights_only:
            return ""
        return "" if keeps_block_scales(precision, self.device) else "this JAX widens both operands before the product"

    def additions(self) -> Calls:
        plain = Code("a + b")
        if not self.config.on_cpu:  # an accelerator's allocator keeps what is freed
            return {"compiled": plain.wrapped("jax.jit({})", PAIR), "eager": plain}
        donating = "out = jnp.empty_like(a); f = jax.jit(lambda a, b, out: a + b, donate_argnums=2, keep_unused=True)"
        return {"compiled+out": Code("out = f(a, b, out)", donating, is_statement=True), "eager": plain}

    def narrow(self, tensor: Tensor, scale: float, dtype: str) -> Tensor:
        scaled = tensor * scale
        if dtype == "int8":
            scaled = jnp.clip(jnp.round(scaled), -NUMBERS[dtype].largest, NUMBERS[dtype].largest)
        return scaled.astype(jnp.dtype(dtype))

    def wait(self, result: Tensor) -> None:
        jax.block_until_ready(result)

    def fetch(self, result: Tensor) -> Array:
        values = np.asarray(result)
        return widened(values) if values.dtype == jnp.bfloat16 else values

    def upload(self, values: Array) -> Tensor:
        return jax.device_put(values, self.device).block_until_ready()

    def download(self, tensor: Tensor) -> Array:
        return np.asarray(jnp.copy(tensor))  # an array keeps its host copy, so each call needs a new array

    def type_of(self, result: Tensor) -> str:
        return str(result.dtype.name)

    def device_of(self, result: Tensor) -> str:
        platform = str(next(iter(result.devices())).platform)
        return self.config.device if platform == "gpu" and self.config.device in ("cuda", "rocm") else platform


def create(config: Start) -> Backend:
    return JaxBackend(config)
