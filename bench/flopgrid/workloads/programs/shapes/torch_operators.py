"""The products behind one call of a torch operator, from its arguments as the profiler records them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

from flopgrid.workloads.operation import Operation
from flopgrid.workloads.programs import layers
from flopgrid.workloads.programs.layers import Dims
from flopgrid.workloads.programs.program import Part

# Operators that multiply matrices in ways that are not recorded, or that no plain product stands for.
_OTHERS = re.compile(
    r"grouped_mm|int[48]pack_mm|sparse\w*mm|_rnn|_trilinear|_linear_pointwise|_convolution_pointwise|qlinear|qconv"
    r"|quantized::(linear|conv)|_transformer_encoder_layer_fwd|native_multi_head|flash_attn|triton_tem"
)
# And words for that in the name of a library's own operator.
_CUSTOM_OTHERS = re.compile(r"::.*(gem[mv]|matmul|_b?mm|linear|attention|attn|mha|mla_|experts|moe_forward|fused_moe)")


@dataclass(frozen=True)
class Argument:
    dims: Dims = ()
    strides: Dims = ()  # empty in the traces of old releases
    type: str = ""
    value: str = ""  # of a scalar or a list of them, like "[2, 2]"

    @property
    def numbers(self) -> list[int]:
        return [int(word) for word in self.value.strip("[]").split(",")]

    @property
    def letter(self) -> str:
        return "T" if self.strides[-2] == 1 and self.strides[-1] != 1 else "N"


Arguments = list[Argument]
Found = tuple[list[Part], str]  # with the operands' type


def _product(first: int, arguments: Arguments) -> Found:
    a, b = arguments[first : first + 2]
    if len(b.dims) == 1:  # a vector is one column
        b = Argument((*b.dims, 1), (1, 1))
    if len(a.dims) == 1:
        a = Argument((1, *a.dims), (1, 1), a.type)
    (*lead, m, k), n = a.dims, b.dims[-1]
    if b.dims[-2] != k:
        raise ValueError
    layout = a.letter + b.letter if a.strides and b.strides else ""
    return [Part(Operation(m=m, n=n, k=k, batch=math.prod(lead), layout=layout))], a.type


def _attention(causal_at: int, arguments: Arguments) -> Found:
    """A mask that is a tensor is not in the trace, so it saves nothing. Under torch's own, query i sees i keys."""
    queries, keys, values = (argument.dims for argument in arguments[:3])
    is_causal = arguments[causal_at:] != [] and arguments[causal_at].value == "True" and queries[-2] <= keys[-2]
    keys = (*keys[:-2], queries[-2], keys[-1]) if is_causal else keys
    return [layers.attention(queries, keys, values, is_causal)], arguments[0].type


def _attention_backward(causal_at: int, arguments: Arguments) -> Found:
    """With its forward call."""
    (forward,), type_name = _attention(causal_at - 1, arguments[1:])
    return layers.trained(forward), type_name


def _convolution(arguments: Arguments) -> Found:
    source, weight, _, stride, padding, dilation, transposed, _, groups = arguments[:9]
    batch, _, *sides = source.dims
    if transposed.value == "False":
        # One number stands for every direction.
        settings = ((setting.numbers * len(sides))[: len(sides)] for setting in (stride, padding, dilation))
        sides = [
            (side + 2 * pad - gap * (window - 1) - 1) // step + 1
            for side, window, step, pad, gap in zip(sides, weight.dims[2:], *settings, strict=True)
        ]
    positions = batch * math.prod(sides)
    operation = layers.convolution(positions, weight.dims, int(groups.value), transposed.value == "True")
    return [Part(operation, label="convolution")], source.type


def _convolution_backward(arguments: Arguments) -> Found:
    (forward,), type_name = _convolution(arguments[1:])
    wanted = re.findall("True|False", arguments[10].value)[:2]
    return [part for part, word in zip(layers.gradients(forward), wanted, strict=True) if word == "True"], type_name


# Each with the place of `is_causal` among its arguments, and among those of its backward call.
_FUSED = {
    "flash_attention": (4, 11),
    "flash_attention_for_cpu": (4, 7),
    "efficient_attention": (6, 11),
    "cudnn_attention": (6, 14),
}
_READERS: dict[str, Callable[[Arguments], Found]] = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "_int_mm", "_scaled_mm", "_scaled_mm_v2"), partial(_product, 0)),
    **dict.fromkeys(("addmm", "baddbmm", "addbmm", "addmv", "_addmm_activation"), partial(_product, 1)),
    **{f"_scaled_dot_product_{name}": partial(_attention, at) for name, (at, _) in _FUSED.items()},
    **{f"_scaled_dot_product_{name}_backward": partial(_attention_backward, at) for name, (_, at) in _FUSED.items()},
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
}


def _linear(x: Argument, weights: Argument, values_in_one: int = 1) -> Part:
    """The weights are N×K."""
    (*lead, k), (n, its_k) = x.dims, weights.dims
    if k != its_k:
        raise ValueError
    return Part(Operation(m=math.prod(lead), n=n, k=k * values_in_one, layout="NT"), role="weights")


def _four_bit_linear(arguments: Arguments) -> Found:
    """Marlin's and Machete's. The weights are packed into integers, so only their scales show N."""
    x, *others = (argument for argument in arguments if len(argument.dims) == 2)
    weights, scales = next((a, b) for a, b in pairwise(others) if a.type == "int")
    n, k = scales.dims[-1], x.dims[-1]
    if 8 * math.prod(weights.dims) != n * k or scales.type != x.type:
        raise ValueError
    return [_linear(x, Argument((n, k)))], "int4"


def _experts(arguments: Arguments) -> Found:
    """Which expert got which token is not recorded, so they get even shares."""
    x, up, down, routes = arguments[:4]
    (tokens, chosen), (experts, _, width) = routes.dims, up.dims
    if width != x.dims[-1]:
        raise ValueError
    each = (Operation(n=weights.dims[1], k=weights.dims[2], layout="NT") for weights in (up, down))
    routed = (operation for one in each for operation in layers.evenly_routed(one, tokens * chosen, experts))
    return [Part(operation, 1, "experts", "weights") for operation in routed], up.type


# The operators of vLLM, of SGLang and of AMD's AITER, by a pattern for their names.
_SERVERS: dict[str, Callable[[Arguments], Found]] = {
    r"::cutlass_scaled_mm(_azp)?$": partial(_product, 1),
    r"::(fp8|int8|fp8_blockwise)_scaled_mm$": partial(_product, 0),
    r"unquantized_gemm|gemm_a16w16|gemm_[aw]8[aw]8|w8a8_\w*(gemm|matmul|linear)|fp8_gemm_nt": lambda it: (
        [_linear(it[0], it[1])],
        it[1].type,
    ),
    r"::(wvSplitK|LLMM1)$": lambda it: ([_linear(it[1], it[0])], it[0].type),
    r"::cutlass_scaled_fp4_mm$": lambda it: ([_linear(it[1], it[2], 2)], "nvfp4"),
    r"::((gptq_)?marlin_gemm|machete_mm)$": _four_bit_linear,
    r"::((in|out)place_fused_experts|fused_moe_)$": _experts,
}


def is_custom(name: str) -> bool:
    """Whether it is a library's own operator."""
    return bool(re.fullmatch(r"(?!aten::)\w+::\w+", name))


def _reader(name: str) -> Callable[[Arguments], Found] | None:
    if is_custom(name):
        return next((read for pattern, read in _SERVERS.items() if re.search(pattern, name)), None)
    return _READERS.get(name.removeprefix("aten::").rstrip("_")) if name.startswith("aten::") else None


def multiplies(name: str) -> bool:
    return bool(_reader(name) or _OTHERS.search(name) or (is_custom(name) and _CUSTOM_OTHERS.search(name)))


def products(name: str, arguments: Arguments) -> Found | None:
    """None if they cannot be told from these arguments."""
    if (read := _reader(name)) is None:
        return None
    try:
        parts, type_name = read(arguments)
    except (ValueError, IndexError, TypeError, ZeroDivisionError, OverflowError, StopIteration):
        return None
    label = name.rpartition("::")[2]
    return [replace(part, label=part.label or label) for part in parts if part.operation.flops], type_name
