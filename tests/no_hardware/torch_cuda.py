"""torch's own CUDA shape and layout rules, applied to the backend's calls through fake CUDA tensors."""

import inspect
import itertools
from unittest import mock

import numpy as np
import torch
import torch.backends.cudnn.rnn  # as the first RNN on a GPU does
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily

from flopgrid.model.messages import Start
from flopgrid.model.outcomes import UnsupportedError
from flopgrid.model.precisions import PRECISIONS
from flopgrid.worker.backends import torch_scaled
from flopgrid.worker.backends.base import Attention, Product
from flopgrid.worker.backends.torch_backend import TorchBackend
from flopgrid.worker.timing import outputs

RELEASE = tuple(map(int, torch.__version__.split(".")[:2]))
KEY_HEADS = 2 if RELEASE >= (2, 5) else 8
SDPA = torch.nn.functional.scaled_dot_product_attention
MASKS = (333, True, 0), (333, False, 0), (1, False, 0), (333, True, 100), (40, True, 0)  # queries, causal, window


class WithoutACard(TorchBackend):
    def open(self):
        return torch.device("cuda", 0)


def scaled(rows, k, precision):
    """Fake tensors with the shapes and types that the backend's own packing gives."""
    with unset_fake_temporarily():
        values = torch_scaled.packed(np.ones((rows, k), np.float32), precision)
        scales = torch_scaled.arranged(np.ones((rows, k // precision.scaling.block), np.float32), precision, "cuda")
    return tuple(torch.empty(part.shape, dtype=part.dtype, device="cuda") for part in (values, scales))


def operands(product):
    lead, precision = product.shape[:-2], product.precision
    shapes = [(product.m, product.k), (product.k, product.n)]
    a, b = (lead + (shape[::-1] if turned else shape) for shape, turned in zip(shapes, product.transposed, strict=True))
    empty = lambda shape, name: torch.empty(shape, dtype=getattr(torch, name), device="cuda")  # noqa: E731
    if precision.weights:
        packed = torch.ops.aten._convert_weight_to_int4pack(empty((product.n, product.k // 2), "uint8"), 2)
        scales = empty((product.k // precision.scaling.block, product.n, 2), "bfloat16")
        return empty(a, precision.input), (packed, scales)
    if precision.scaling:
        return scaled(product.m, product.k, precision), scaled(product.n, product.k, precision)
    return empty(a, precision.input), empty(b, precision.input)


def call(kernel, product):
    if product.precision.name != "mxfp4":
        return kernel(*operands(product))
    # The fake rule of the newer call forgets that K is packed, unlike the real one. The older call's has it right.
    a, b = operands(product)
    with mock.patch.object(torch, "_scaled_mm_v2") as newer:
        kernel(a, b)
    first, second, (first_scales,), _, _, (second_scales,) = newer.call_args.args[:6]
    return torch._scaled_mm(first, second, first_scales, second_scales, out_dtype=torch.bfloat16)


def fused(q, k, v, attn_mask=None, is_causal=False, enable_gqa=False):
    cuda, aten = torch.backends.cuda, torch.ops.aten
    if q.dtype == torch.float32:
        return SDPA(q, k, v, attn_mask, is_causal=is_causal, **({"enable_gqa": True} if enable_gqa else {}))
    assert enable_gqa == (KEY_HEADS < 8)
    if cuda.flash_sdp_enabled() and attn_mask is None:
        return aten._scaled_dot_product_flash_attention(q, k, v, is_causal=is_causal)[0]
    if RELEASE < (2, 5):  # Its cuDNN kernel takes no mask, and is off unless it is asked for.
        return SDPA(q, k, v, attn_mask, is_causal=is_causal)
    assert cuda.cudnn_sdp_enabled()
    bias = None if attn_mask is None else attn_mask.to(q.dtype).expand(*q.shape[:3], -1)
    return aten._scaled_dot_product_cudnn_attention(q, k, v, bias, True, is_causal=is_causal)[0]


def refused_by_torch(call):
    try:
        call()
    except RuntimeError:
        return True
    return False


backend = WithoutACard(Start("torch", "cuda", on_cpu=False, capability=10.0))
accepted = set()
with FakeTensorMode():
    for name, precision in PRECISIONS.items():
        for shape in [(256, 128, 64, 1), (35, 8457, 2048, 1), (7680, 1, 2560, 1), (16, 32, 30, 1), (32, 32, 32, 4)]:
            for layout in ("NN", "NT", "TN", "TT"):
                product = Product(precision, *shape, layout)
                try:
                    kernels = backend.kernels(product)
                except UnsupportedError:
                    assert name in ("fp8", "int8") or precision.scaling, product
                    continue
                for variant in set(kernels) - {"compiled"}:
                    result = call(kernels[variant], product)
                    assert (tuple(result.shape), backend.type_of(result)) == (product.shape, precision.output), product
                    assert backend.device_of(result) == "cuda"
                    accepted.add(name)
    since = {"int4": (2, 5), "mxfp8": (2, 10), "mxfp4": (2, 10), "nvfp4": (2, 10)}
    assert accepted == {name for name in PRECISIONS if since.get(name, ()) <= RELEASE}, accepted

    # Attention. torch chooses its kernel by the card, so each fused operator is called as its dispatcher would.
    for name, (m, causal, window), backward in itertools.product(("fp32", "bf16", "fp16"), MASKS, (False, True)):
        shape = Attention(PRECISIONS[name], m, 333, 64, 2, 8, KEY_HEADS, 64, causal, window, backward)
        sides = [(2, 8, m, 64), *[(2, KEY_HEADS, 333, 64)] * 2, (2, 8, m, 64)][: len(shape.names)]
        # The rules are the same. Autograd would ask for a real stream, and 2.4's own choice for a real card.
        place = "meta" if backward or RELEASE < (2, 5) else "cuda"
        given = [torch.empty(its, dtype=getattr(torch, shape.precision.input), device=place) for its in sides]
        calls = backend.in_mode(backend.attention(shape))
        assert ("eager+cudnn" in calls) == (name != "fp32")
        for variant, code in calls.items():
            with mock.patch.object(torch.nn.functional, "scaled_dot_product_attention", fused):
                results = outputs(backend.function_of(code, shape.names)(*given))
            assert [tuple(it.shape) for it in results] == [sides[0], *sides[: 3 * backward]], (shape, variant)
            assert {(backend.type_of(it), backend.device_of(it)) for it in results} == {(shape.precision.input, place)}

    # The rules are really in force here: what the backend refuses, torch refuses too.
    scales = dict.fromkeys(("scale_a", "scale_b"), torch.ones((), device="cuda"))
    for product in (Product(PRECISIONS["fp8"], 32, 32, 32, 1, "NN"), Product(PRECISIONS["fp8"], 32, 32, 30, 1, "NT")):
        a, b = operands(product)
        b = b.t() if product.layout == "NT" else b
        assert refused_by_torch(lambda a=a, b=b: torch._scaled_mm(a, b, **scales, out_dtype=torch.bfloat16)), product

# The scales' order, by the offsets in cuBLAS's manual ("1D Block Scaling Factors Layout").
if RELEASE >= (2, 10):
    exponents = np.random.default_rng(0).integers(-20, 20, (200, 7))
    stored = torch_scaled.arranged(2.0**exponents, PRECISIONS["mxfp8"], "cuda").view(torch.uint8).numpy()
    for (row, block), exponent in np.ndenumerate(exponents):
        tile = (row // 128 * 2 + block // 4) * 512
        assert stored[tile + row % 32 * 16 + row % 128 // 32 * 4 + block % 4] == 127 + exponent
    four_bit = torch_scaled.packed(np.array([[0.5, -6, 1.5, 2]], np.float32), PRECISIONS["mxfp4"])
    assert four_bit.view(torch.uint8).tolist() == [[0xF1, 0x43]]

assert "stream" in inspect.signature(torch.cuda.graph.__init__).parameters
assert callable(torch.cuda.CUDAGraph.replay)
assert not torch.version.cuda or callable(torch._C._cuda_clearCublasWorkspaces)

for name in ("tf32", "fp32", "default"):
    backend.set_precision(PRECISIONS[name])
    # The compiler of 2.9 and 2.10 reads these, and they raise an error if only the newer switches were set.
    assert torch.backends.cuda.matmul.allow_tf32 == (name == "tf32")
    assert torch.backends.cudnn.allow_tf32 == (name != "fp32")
    if RELEASE >= (2, 9):
        assert (torch.backends.cuda.matmul.fp32_precision == "tf32") == (name == "tf32")
        for operation in ("conv", "rnn"):
            assert (torch._C._get_fp32_precision_getter("cuda", operation) == "tf32") == (name != "fp32")

for name, kernel, is_split in (("fp32", "efficient", True), ("fp32", "math", False), ("bf16", "efficient", False)):
    shape = Attention(PRECISIONS[name], 8, 8, 64, 1, 2, 2, 64, False, 0, False)
    assert ("TF32" in backend.attention_emulation(shape, kernel)) == is_split
backend.set_precision(PRECISIONS["bf16"])
assert not torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction
print(
    f"torch {torch.__version__}: CUDA's rules accept {sorted(accepted)}; kernels for "
    f"{torch._C._cuda_getArchFlags() if torch.version.cuda else 'no GPU'}"
)
