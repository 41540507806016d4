"""The backend for PyTorch on the CPU, CUDA and ROCm. base.py says what each method must do.

A call is a line of Python that the worker compiles and times; worker/code.py explains the names in it. The plain call
is the one that a user would write. The two backends for PyTorch on a TPU build on this one.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.attention

from flopgrid.model.messages import NOT_FUSED, Description, Start
from flopgrid.model.outcomes import MissingError, UnsupportedError
from flopgrid.model.precisions import NUMBERS, Precision

from ..code import Code, joined
from ..operands import Array
from . import torch_scaled
from .base import PAIR, Attention, Backend, Calls, Kernel, Product, Tensor

_RELEASE = tuple(map(int, re.findall(r"\d+", torch.__version__)[:2]))  # like (2, 10)
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
_COMPILER = "torch.compile({}, fullgraph=True, dynamic=False)"
_MATMUL_SETTINGS = "torch.backends.cuda.matmul"
_SDPA = "F.scaled_dot_product_attention"
_ATTENTION_KERNELS = (f"math, {NOT_FUSED}", "flash", "efficient", "cudnn")  # in the order of torch's numbers


def _int8_saturates() -> bool:
    """Say whether the CPU's int8 kernel cuts its sums off at 16 bits, as oneDNN's does without VNNI instructions."""
    side, largest = 64, 127
    operand = torch.full((side, side), largest, dtype=torch.int8)
    return bool((torch._int_mm(operand, operand) != side * largest**2).any())


def _sdpa(shape: Attention, function: str = _SDPA, setup: str = "") -> Code:
    """Return a call of `function`, which takes the arguments of torch's scaled_dot_product_attention.

    `is_causal` takes the queries for the first tokens, so it serves only a square. Other shapes get an explicit mask.
    """
    arguments = ["q", "k", "v"]
    if shape.window or (shape.causal and shape.m < shape.n):
        lowest, highest = shape.diagonals
        mask = f"mask = torch.ones({shape.m}, {shape.n}, dtype=torch.bool, device=q.device).tril({highest})"
        if shape.window:
            mask += f".triu({lowest})"
        setup = joined(setup, mask)
        arguments.append("attn_mask=mask")
    elif shape.causal:
        arguments.append("is_causal=True")
    if shape.group > 1:
        arguments.append("enable_gqa=True")
    return Code(f"{function}({', '.join(arguments)})", setup)


class TorchBackend(Backend):
    """Runs calls in PyTorch, eagerly or through torch.compile."""

    name = "torch"
    precisions: tuple[str, ...] = (
        "fp64",
        "fp32",
        "tf32",
        "bf16",
        "fp16",
        "fp8",
        "int8",
        "int4",
        "mxfp8",
        "mxfp4",
        "nvfp4",
        "default",
    )
    modules = {"torch": torch, "F": torch.nn.functional}  # noqa: RUF012
    on_request: tuple[str, ...] = ("compiled",)

    def __init__(self, config: Start) -> None:
        super().__init__(config)
        self.gpu = config.device in ("cuda", "rocm")
        self.can_record = self.gpu
        if config.pinned:
            torch.set_num_threads(config.threads)
        self.device = self.open()

    def open(self) -> Any:
        """Return the torch device to compute on, or raise MissingError."""
        if not self.gpu:
            return torch.device("cpu")
        if not torch.cuda.is_available():
            problem = "finds no GPU" if torch.version.cuda or torch.version.hip else "is a CPU-only build"
            raise MissingError(f"torch {torch.__version__} {problem}")
        self.cache_bytes = getattr(torch.cuda.get_device_properties(0), "L2_cache_size", self.cache_bytes)
        return torch.device("cuda", 0)

    def describe(self) -> Description:
        if self.gpu:
            library = (
                f"hipBLAS, ROCm {torch.version.hip}" if torch.version.hip else f"cuBLAS, CUDA {torch.version.cuda}"
            )
        else:
            build = torch.__config__.show()
            blas = re.findall(r"BLAS_INFO=(\w+)", build)
            onednn = [f"oneDNN {version}" for version in re.findall(r"DNN v(\S+)", build)]
            library = ", ".join([*blas, *onednn, torch.backends.cpu.get_cpu_capability()])
        name = torch.cuda.get_device_name(0) if self.gpu else "cpu"
        return Description(str(torch.__version__), library, name)

    def switch(self, precision: Precision) -> str:
        if not self.gpu:
            return ""
        if precision.name == "tf32":
            return f"{_MATMUL_SETTINGS}.allow_tf32 = True"
        if precision.name in ("bf16", "fp16"):  # by default cuBLAS may add partial sums in 16 bits; the label says 32
            return f"{_MATMUL_SETTINGS}.allow_{precision.name}_reduced_precision_reduction = False"
        return ""

    def set_precision(self, precision: Precision) -> None:
        if not self.gpu:
            return
        # Out of the box, products are strict and only convolutions use TF32.
        # These flags set torch's newer `fp32_precision` too. If only that is set, 2.9 and 2.10 cannot compile.
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.allow_tf32 = precision.name != "fp32"
        super().set_precision(precision)

    def place(self, values: Array, dtype: str) -> Tensor:
        placed = torch.from_numpy(values).to(getattr(torch, dtype)).to(self.device, copy=True)
        self.wait(placed)
        return placed

    def overwrite(self, tensor: Tensor, values: Array, dtype: str) -> Tensor:
        if not (self.gpu or self.config.on_cpu):  # a TPU's lazy tensors would compile the copy
            return self.place(values, dtype)
        # A write through `data` does not raise the tensor's version counter.
        tensor.data.copy_(torch.from_numpy(values).to(tensor.dtype))
        self.wait(tensor)
        return tensor

    def place_scaled(self, values: Array, scales: Array, dtype: str, precision: Precision) -> Tensor:
        """Place int4 weights or a block-scaled operand, with its scales. Both kinds are stored with K last."""
        if precision.weights:
            with_offsets = np.stack([scales.T, np.zeros_like(scales.T)], axis=-1)  # groups × N × (scale, offset)
            contiguous = np.ascontiguousarray(with_offsets)  # the kernel does not look at strides
            return self.pack(torch.from_numpy(values)), self.place(contiguous, "bfloat16")
        packed = torch_scaled.packed(values, precision)
        arranged = torch_scaled.arranged(scales, precision, self.config.device)
        # Each goes to the device as bytes, which can be copied whatever their type.
        placed = tuple(part.view(torch.uint8).to(self.device).view(part.dtype) for part in (packed, arranged))
        self.wait(placed)
        return placed

    def pack(self, weights: Tensor) -> Tensor:
        """Return N×K int4 weights on the device in the kernel's own format, which stores w + 8."""
        stored = (weights + 8).to(torch.int32).to(self.device)
        if not self.gpu:
            return torch.ops.aten._convert_weight_to_int4pack_for_cpu(stored, 2)
        return torch.ops.aten._convert_weight_to_int4pack((stored[:, ::2] << 4 | stored[:, 1::2]).to(torch.uint8), 2)

    def record(self, calls: Callable[[], Tensor]) -> Callable[[], Tensor]:
        # The library makes a handle at its first call on a stream, which it cannot do in a graph.
        stream = torch.cuda.Stream()
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            calls()
        # Streams are reused, and a graph that ends frees its stream's workspace. So, as torch's compiler does, each
        # graph gets a workspace in its own memory, which no other call knows of.
        torch._C._cuda_clearCublasWorkspaces()
        with torch.cuda.graph(graph, stream=stream):
            result = calls()
        torch._C._cuda_clearCublasWorkspaces()
        result.zero_()

        def replay() -> Tensor:
            graph.replay()
            return result

        return replay

    def layouts(self, product: Product) -> tuple[str, ...]:
        if product.precision.scaling:
            return ("NT",)
        if self.config.on_cpu and not self._has_blas(product):
            # The fallbacks for precisions that a CPU lacks have a vectorised loop only for NT.
            return ("NN", "NT")
        return super().layouts(product)

    def _has_blas(self, product: Product) -> bool:
        """Say whether the product runs on the CPU in a type that BLAS has."""
        return self.device.type == "cpu" and product.precision.input in ("float64", "float32")

    def _plain(self, product: Product) -> Code:
        """Return the plain call. fp8, int8, int4 and the block-scaled precisions have functions of their own."""
        special_call = {"fp8": self.fp8, "int8": self.int8, "int4": self.int4}.get(product.precision.name)
        if not special_call and not product.precision.scaling:
            is_linear = product.layout == "NT" and product.batch == 1
            return Code("F.linear(a, w)" if is_linear else " @ ".join(product.views))
        if product.batch > 1:
            raise UnsupportedError(f"torch has no batched {product.precision.name} product")
        return special_call(product) if special_call else torch_scaled.code(product, self.config)

    def calls(self, product: Product) -> Calls:
        calls = {"eager": self._plain(product)}
        a, b = product.views
        if self._has_blas(product):
            calls["eager+out"] = Code(f"torch.matmul({a}, {b}, out=out)", f"out = {a} @ {b}")
            if product.precision.input == "float32" and product.batch == 1 and _HAS_ONEDNN:
                # This is what torch's compiler makes of a frozen linear layer. `@` calls MKL, which leaves half of an
                # AMD core's AVX-512 units idle.
                weights = "w" if product.transposed[1] else "b.T"
                calls["eager+onednn"] = Code(
                    f'torch.ops.mkldnn._linear_pointwise({a}, {weights}, None, "none", [], "")'
                )
        return {**calls, "compiled": calls["eager"].wrapped(_COMPILER, product.operands)}

    def require_alignment(self, product: Product, multiple: int) -> None:
        """Raise UnsupportedError unless the product meets cuBLAS's rules for its 8-bit kernels."""
        name = product.precision.name
        if product.layout != "NT":
            raise UnsupportedError(f"on a GPU, torch's {name} product needs the NT layout")
        if product.k % multiple or product.n % multiple:
            raise UnsupportedError(f"on a GPU, torch's {name} product needs N and K to be multiples of {multiple}")

    def fp8(self, product: Product) -> Code:
        """Return the plain call for fp8, with scales of one, or raise UnsupportedError."""
        if self.config.on_cpu and not torch._C._dispatch_has_kernel_for_dispatch_key("aten::_scaled_mm", "CPU"):
            raise UnsupportedError(f"torch {torch.__version__} has no fp8 product on the CPU")
        if self.gpu:
            self.require_alignment(product, 16)
        a, b = product.views
        setup = f"one = torch.ones((), device={product.names[0]}.device)"
        if _RELEASE < (2, 5):  # The scales were keywords, and the result came with its largest value.
            return Code(f"torch._scaled_mm({a}, {b}, scale_a=one, scale_b=one, out_dtype=torch.bfloat16)[0]", setup)
        return Code(f"torch._scaled_mm({a}, {b}, one, one, out_dtype=torch.bfloat16)", setup)

    def int8(self, product: Product) -> Code:
        """Return the plain call for int8, or raise UnsupportedError."""
        if self.gpu:
            self.require_alignment(product, 8)
            if product.m <= 16:
                raise UnsupportedError("on a GPU, torch's int8 product needs M above 16")
            if 0 < self.config.capability < 7.5:
                raise UnsupportedError("torch's int8 product needs int8 tensor cores (compute capability 7.5)")
        elif self.config.on_cpu and _RELEASE <= (2, 4) and _int8_saturates():
            raise UnsupportedError(f"torch {torch.__version__} has no exact int8 product on a CPU without VNNI")
        return Code(f"torch._int_mm({', '.join(product.views)})")

    def int4(self, product: Product) -> Code:
        """Return the plain call for int4 weights as `pack` stores them, or raise UnsupportedError."""
        since = (2, 5) if self.gpu else (2, 6)  # Each of these releases changed how the weights are packed.
        if since > _RELEASE:
            raise UnsupportedError(f"flopgrid needs torch {since[0]}.{since[1]} or newer for int4")
        if product.layout != "NT":
            raise UnsupportedError("torch packs int4 weights from the NT layout only")
        assert product.precision.scaling is not None
        group = product.precision.scaling.block
        if product.k % group or product.n % 16:
            raise UnsupportedError(f"torch's int4 product needs K a multiple of {group} and N a multiple of 16")
        suffix = "" if self.gpu else "_for_cpu"
        return Code(f"torch.ops.aten._weight_int4pack_mm{suffix}(a, w, {group}, w_scales)")

    def with_gradients(self, code: Code) -> Code:
        leaves = "q, k, v = (x.detach().requires_grad_() for x in (q, k, v))"
        timed = f"{leaves}; o = {code.timed}; out = o.detach(), *torch.autograd.grad(o, (q, k, v), g)"
        return Code(timed, code.setup, is_statement=True)

    def attention(self, shape: Attention) -> Calls:
        if shape.group > 1 and _RELEASE < (2, 5):
            raise UnsupportedError("torch's attention has grouped queries from version 2.5 on")
        calls = {"eager": _sdpa(shape)}
        if self.config.device == "cuda" and self.config.capability >= 8 and NUMBERS[shape.precision.input].size == 2:
            has_mask = bool(calls["eager"].setup)
            kernels = ("cudnn",) if has_mask else ("cudnn", "flash")  # Flash attention takes no mask.
            for kernel in kernels:
                choice = f"torch.nn.attention.SDPBackend.{kernel.upper()}_ATTENTION"
                calls[f"eager+{kernel}"] = _sdpa(shape, "f", f"f = torch.nn.attention.sdpa_kernel({choice})({_SDPA})")
        if not shape.backward:
            return {**calls, "compiled": calls["eager"].wrapped(_COMPILER, shape.names)}
        calls["compiled"] = calls["eager"].wrapped(_COMPILER, ("q", "k", "v"))
        return {name: self.with_gradients(code) for name, code in calls.items()}

    def attention_kernel(self, shape: Attention, call: str, arguments: tuple[Tensor, ...]) -> str:
        """Ask torch which kernel it picks, unless the call's name, like "eager+flash", already says so."""
        if call in ("eager", "compiled") and (self.gpu or self.config.on_cpu):
            leaves = (tensor.detach().requires_grad_(shape.backward) for tensor in arguments[:3])
            with contextlib.suppress(AttributeError, IndexError, TypeError):  # `_fused_sdp_choice` is not public.
                choose = self.function_of(_sdpa(shape, "torch._fused_sdp_choice"), ("q", "k", "v"))
                return _ATTENTION_KERNELS[choose(*leaves)]
        return call.partition("+")[2]

    def attention_emulation(self, shape: Attention, kernel: str) -> str:
        has_tf32 = self.config.device == "cuda" and self.config.capability >= 8
        is_split = has_tf32 and kernel == "efficient" and shape.precision.input == "float32"
        return "three TF32 passes" if is_split else ""

    def model_setups(self) -> dict[str, str]:
        """Return the ways to run a whole model, each with the line that makes it so. The first is the plain one."""
        return {"eager": "", "compiled": "model.compile()"}

    def model_kernel(self, model: Any, setup: str, step: Kernel) -> Kernel:
        """Return the function to time, for a `step` that calls the model."""
        exec(setup, {"model": model})
        return step

    def additions(self) -> Calls:
        plain = Code("a + b")
        reusing = Code("torch.add(a, b, out=out)", "out = torch.empty_like(a)")
        first = {"eager+out": reusing} if self.device.type == "cpu" else {"eager": plain}
        return {**first, "compiled": plain.wrapped(_COMPILER, PAIR)}

    def narrow(self, tensor: Tensor, scale: float, dtype: str) -> Tensor:
        scaled = tensor * scale
        if dtype == "int8":
            scaled = scaled.round().clamp(-NUMBERS[dtype].largest, NUMBERS[dtype].largest)
        return scaled.to(getattr(torch, dtype))

    def wait(self, result: Tensor) -> None:
        if self.gpu:
            torch.cuda.synchronize()

    def start_events(self) -> Callable[[], float] | None:
        if not self.gpu:
            return None
        start = torch.cuda.Event(enable_timing=True)
        end = torch.cuda.Event(enable_timing=True)
        start.record()

        def stop() -> float:
            end.record()
            end.synchronize()
            return float(start.elapsed_time(end)) / 1000

        return stop

    def fetch(self, result: Tensor) -> Array:
        host = result.detach().cpu()
        if self.type_of(host).startswith(("bfloat16", "float8")):  # NumPy lacks these types.
            host = host.float()
        values: Array = host.numpy()
        return values

    def upload(self, values: Array) -> Tensor:
        return torch.from_numpy(values).to(self.device, copy=True)

    def type_of(self, result: Tensor) -> str:
        return str(result.dtype).removeprefix("torch.")

    def device_of(self, result: Tensor) -> str:
        return "rocm" if result.device.type == "cuda" and torch.version.hip else str(result.device.type)


def create(config: Start) -> Backend:
    return TorchBackend(config)
