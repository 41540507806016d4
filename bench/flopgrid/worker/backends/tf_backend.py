"""The backend for TensorFlow on the CPU and CUDA. base.py says what each method must do.

A call is a line of Python that the worker compiles and times; worker/code.py explains the names in it. The backend for
TensorFlow on a TPU builds on this one.
"""

from __future__ import annotations

import contextlib
import ctypes
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from flopgrid.model.messages import Description, Start
from flopgrid.model.outcomes import MissingError, UnsupportedError
from flopgrid.model.precisions import NUMBERS, Precision

from ..code import Code
from ..operands import Array, widened
from . import unfused
from .base import Attention, Backend, Calls, Kernel, Product, Tensor

_KINDS = {"CPU": "cpu", "GPU": "cuda", "TPU": "tpu"}
MODULES = {"tf": tf, "np": np}
_COMPILERS = {"compiled": "tf.function({})", "xla": "tf.function({}, jit_compile=True)"}


def _arguments(product: Product) -> str:
    """Return the arguments of `tf.matmul` for the product, as code."""
    arguments = list(product.names)
    a_is_transposed, b_is_transposed = product.transposed
    if a_is_transposed:
        arguments.append("transpose_a=True")
    if b_is_transposed:
        arguments.append("transpose_b=True")
    if product.precision.name == "int8":
        arguments.append("output_type=tf.int32")
    return ", ".join(arguments)


def program(product: Product) -> Kernel:
    """Return the product as a function of its two stored operands."""
    return Code(f"tf.matmul({_arguments(product)})").function(MODULES, product.operands)


def _attention(shape: Attention) -> Code:
    """Return attention written out as two products and a softmax."""
    scores = f"tf.matmul(tf.reshape(q, {unfused.grouped(shape)}) * {shape.scale_text}, k, transpose_b=True)"
    setup = ""
    if shape.is_masked:
        setup = f"mask = tf.constant({unfused.mask(shape, 'np')})"
        scores = f"tf.where(mask, {scores}, q.dtype.min)"
    return Code(f"tf.reshape(tf.nn.softmax({scores}) @ v, {unfused.ungrouped(shape)})", setup)


def _in_a_graph(code: Code, mode: str, has_gradients: bool) -> Code:
    """Wrap an expression of q, k and v in the mode's `tf.function`, with the gradients of those three if asked."""
    if has_gradients:
        code = Code(f"(o := {code.timed}, *tf.gradients(o, [q, k, v], g))", code.setup)
    compiler = _COMPILERS[mode].replace("{}", "{}, autograph=False")
    operands = ("q", "k", "v", "g") if has_gradients else ("q", "k", "v")
    return code.wrapped(compiler, operands)


def _last_element(tensor: Tensor) -> Tensor:
    return tf.cast(tensor[(slice(-1, None),) * len(tensor.shape)], tf.float32)


def load_cuda_libraries() -> list[str]:
    """Load the CUDA libraries that pip installed beside TensorFlow, and return the names of those that loaded.

    Some releases miss them, and then act as if there were no GPU. Once loaded, a library is found by its name.
    """
    loaded = []
    for name in ("cudart", "nvJitLink", "cublasLt", "cublas", "cufft", "cusparse", "cusolver", "cudnn"):
        for path in Path(tf.__file__).parents[1].glob(f"nvidia/*/lib/lib{name}.so.*"):
            with contextlib.suppress(OSError):
                ctypes.CDLL(str(path))
                loaded.append(name)
    return loaded


class TfBackend(Backend):
    """Runs calls in TensorFlow: eagerly, in a `tf.function` ("compiled"), or in one that XLA compiles ("xla")."""

    name = "TensorFlow"
    precisions = ("fp64", "fp32", "tf32", "bf16", "fp16", "int8", "default")
    modules = MODULES
    on_request = ("compiled",)  # a graph of one operation runs the same kernel as the plain call
    waits_for_all_devices = True  # whether one `wait` covers the work of every device
    soft_placement = False  # whether an operation that has no kernel for the device may run on another

    def __init__(self, config: Start) -> None:
        super().__init__(config)
        # These are the functions of `peek_through_xla`, by the shape and the type of the tensor that each takes.
        self.slicers: dict[tuple[tuple[int, ...], Any], Kernel] = {}
        tf.config.set_soft_device_placement(self.soft_placement)
        if config.pinned:
            tf.config.threading.set_intra_op_parallelism_threads(config.threads)
        self.tf32_by_default = tf.config.experimental.tensor_float_32_execution_enabled()
        self.device = self.open()
        self.scope = tf.device(self.device)
        self.scope.__enter__()  # for the life of the process: entering it for each call would be timed

    def open(self) -> str:
        """Set up the device and return TensorFlow's name for it, or raise MissingError."""
        if self.config.device == "cpu":
            tf.config.set_visible_devices([], "GPU")
            if self.config.devices > 1:
                parts = [tf.config.LogicalDeviceConfiguration()] * self.config.devices
                tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], parts)
            return "/CPU:0"
        load_cuda_libraries()
        if not tf.config.list_physical_devices("GPU"):
            problem = "finds no GPU, or not its CUDA libraries" if tf.test.is_built_with_cuda() else "has no CUDA"
            raise MissingError(f"TensorFlow {problem}")
        return "/GPU:0"

    def describe(self) -> Description:
        if self.config.device == "cuda":
            details = tf.config.experimental.get_device_details(tf.config.list_physical_devices("GPU")[0])
            return Description(tf.__version__, "cuBLAS, or XLA", details.get("device_name", ""))
        return Description(tf.__version__, "Eigen with oneDNN kernels, or XLA", "cpu")

    def switch(self, precision: Precision) -> str:
        """Turn TF32 off where it would round the operands. On a TPU the same switch picks six bf16 passes over one."""
        is_strict = precision.name == "fp32" or (precision.name == "fp16" and self.config.device == "tpu")
        if is_strict and not self.config.on_cpu:
            return "tf.config.experimental.enable_tensor_float_32_execution(False)"
        return ""

    def set_precision(self, precision: Precision) -> None:
        if tf.config.get_soft_device_placement() != self.soft_placement:  # training turns it on
            tf.config.set_soft_device_placement(self.soft_placement)
        tf.config.experimental.enable_tensor_float_32_execution(self.tf32_by_default)
        super().set_precision(precision)

    def numpy_type(self, dtype: str) -> Any:
        return tf.as_dtype(dtype).as_numpy_dtype

    def place(self, values: Array, dtype: str) -> Tensor:
        placed = self.upload(values.astype(tf.as_dtype(dtype).as_numpy_dtype, copy=False))
        self.wait(placed)
        return placed

    def transposed(self, tensor: Tensor) -> Tensor:
        return tf.linalg.matrix_transpose(tensor)

    def upload(self, values: Array) -> Tensor:
        with tf.device("/CPU:0"):
            host = tf.constant(values)
        return tf.identity(host)

    @property
    def has_xla(self) -> bool:
        """Say whether XLA can compile for this device.

        Up to TensorFlow 2.22, it writes PTX that is too old for every Blackwell chip but the RTX's, and then aborts.
        """
        is_old = tuple(map(int, tf.__version__.split(".")[:2])) <= (2, 22)
        is_blackwell = self.config.capability >= 10
        is_rtx = self.config.capability == 12.0
        return not (is_old and is_blackwell and not is_rtx)

    @property
    def modes(self) -> tuple[str, ...]:
        return ("eager", "compiled", "xla") if self.has_xla else ("eager", "compiled")

    def _calls_of(self, function: str, arguments: str) -> Calls:
        """Return a call of the function in each mode that the device has."""
        calls = {"eager": Code(f"{function}({arguments})")}
        for mode, compiler in _COMPILERS.items():
            calls[mode] = Code(f"f({arguments})", f"f = {compiler.format(function)}")
        return {mode: calls[mode] for mode in self.modes}

    def peek(self, result: Tensor) -> Array:
        # A GPU's own slice of an int32 tensor first copies all of it to the host, and keeps the copy. A TPU has no
        # eager kernels at all.
        if self.config.on_cpu or (self.config.device == "cuda" and (result.dtype != tf.int32 or not self.has_xla)):
            return super().peek(result)
        return self.peek_through_xla(result)

    def peek_through_xla(self, result: Tensor) -> Array:
        """Fetch the result's last element with a function that XLA compiles once for each shape and type."""
        key = tuple(result.shape), result.dtype
        if key not in self.slicers:
            slicer = tf.function(_last_element, jit_compile=True, autograph=False)
            self.slicers[key] = slicer.get_concrete_function(result)
        with tf.device(result.device):
            return np.asarray(self.slicers[key](result).numpy())

    def calls(self, product: Product) -> Calls:
        calls = self._calls_of("tf.matmul", _arguments(product))
        if product.precision.name == "int8" and self.config.device != "cpu":
            if "xla" not in calls:
                raise UnsupportedError("TensorFlow's int8 product needs XLA, which cannot compile for this card")
            return {"xla": calls["xla"]}  # the int8 kernel is registered for the CPU alone
        return calls

    def attention(self, shape: Attention) -> Calls:
        code = _attention(shape)
        calls = {}
        for mode in self.modes:
            if mode != "eager":
                calls[mode] = _in_a_graph(code, mode, shape.backward)
            elif not shape.backward:  # Training steps are graphs, so there is no eager call with gradients.
                calls[mode] = code
        return calls

    def attention_kernel(self, shape: Attention, call: str, arguments: tuple[Tensor, ...]) -> str:
        return unfused.KERNEL

    def with_gradients(self, code: Code) -> Code:
        return _in_a_graph(code, "compiled" if "compiled" in self.modes else "xla", has_gradients=True)

    def additions(self) -> Calls:
        calls = self._calls_of("tf.add", "a, b")
        if not self.config.on_cpu:  # an accelerator's allocator keeps what is freed
            return calls
        # The function returns one element, because returning the whole variable would copy it.
        assigning = _COMPILERS["xla"].format("lambda a, b: out.assign(a + b)[0, 0]")
        return {"xla+out": Code("f(a, b)", f"out = tf.Variable(a); f = {assigning}", is_statement=True), **calls}

    def narrow(self, tensor: Tensor, scale: float, dtype: str) -> Tensor:
        if dtype != "int8":
            return tensor * scale
        largest = NUMBERS[dtype].largest
        return tf.cast(tf.clip_by_value(tf.round(tf.cast(tensor, tf.float32) * scale), -largest, largest), tf.int8)

    def wait(self, result: Tensor) -> None:
        if self.config.device != "cpu":
            tf.test.experimental.sync_devices()

    def fetch(self, result: Tensor) -> Array:
        values: Array = np.asarray(result.numpy())
        return widened(values) if result.dtype == tf.bfloat16 else values

    def download(self, tensor: Tensor) -> Array:
        return self.fetch(tensor + 0.0)  # a tensor keeps its host copy, so each call needs a new tensor

    def type_of(self, result: Tensor) -> str:
        return str(result.dtype.name)

    def device_of(self, result: Tensor) -> str:
        # TensorFlow keeps int32 results in host memory wherever they were computed.
        where = result.device if result.dtype == tf.int32 else getattr(result, "backing_device", result.device)
        kind = tf.DeviceSpec.from_string(where).device_type
        return _KINDS.get(kind, str(kind))


def create(config: Start) -> Backend:
    return TfBackend(config)
