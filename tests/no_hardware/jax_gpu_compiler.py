"""XLA's real GPU compiler builds the worker's JAX programs for five cards, and what it built is read.

It cannot autotune, so a real card may get another kernel; but not other types, or another transpose.
"""

import itertools
import re
import tempfile
from pathlib import Path
from unittest import mock

import jax
from jax._src.cudnn import fused_attention_stablehlo as cudnn
from jax.experimental import topologies
from jax.sharding import SingleDeviceSharding

from flopgrid.model.precisions import PRECISIONS
from flopgrid.worker.backends.base import Attention, Product
from flopgrid.worker.backends.jax_backend import MODULES, JaxBackend, attention_calls, keeps_block_scales, program

SIDE = 4096
# Compute capability, multiprocessors, their threads and their shared memory. From OpenXLA's
# xla/backends/gpu/target_config/specs; the T4's and the L4's from their architectures' published limits.
CARDS = {
    "T4": (7.5, 40, 1024, 64 << 10),
    "A100": (8.0, 108, 2048, 163 << 10),
    "L4": (8.9, 58, 1536, 99 << 10),
    "H100": (9.0, 132, 2048, 227 << 10),
    "B200": (10.0, 148, 2048, 227 << 10),
}
SINCE = {"tf32": 8.0, "bf16": 8.0, "int4": 8.0, "fp8": 8.9, "mxfp8": 10.0, "mxfp4": 10.0, "nvfp4": 10.0}

# Where XLA writes the kernel itself: the instruction that must do all the multiplying, with its accumulator's type.
INSTRUCTIONS = {
    "fp64": r"mma.*\.f64\.f64\.f64",
    "fp32": r"fma\.rn\.f32",
    "tf32": r"mma.*\.f32\.tf32\.tf32|kind::tf32",
    "default": r"mma.*\.f32\.tf32\.tf32|kind::tf32",
    "bf16": r"mma.*\.f32\.bf16\.bf16",
    "int4": r"mma.*\.f32\.bf16\.bf16|kind::f16",
    "fp16": r"mma.*\.f32\.f16\.f16",
    "fp8": r"mma.*\.f32\.e4m3\.e4m3",
    "int8": r"mma.*\.s32\.s8\.s8|kind::i8",
    "mxfp8": r"kind::mxf8f6f4\.block_scale",
    "mxfp4": r"kind::mxf4\.block_scale",
    "nvfp4": r"kind::mxf4nvf4\.block_scale",
}
# Where it calls cuBLAS: what the call must say.
CALLS = {"fp32": '"HIGHEST","HIGHEST"', "tf32": "TF32_TF32_F32", "fp8": '"ALG_DOT_ANY_F8_ANY_F8_F32"'}
MOVES_NO_DATA = {"parameter", "constant", "bitcast", "get-tuple-element"}


def device(card):
    capability, cores, threads, shared = CARDS[card]
    major, minor = str(capability).split(".")
    extension = "ACCELERATED_FEATURES" if capability >= 9 else "NONE"
    config = f"""
        platform_name: "CUDA" device_description_str: "{card}"
        dnn_version_info {{ major: 9 minor: 10 }} runtime_version {{ major: 12 minor: 9 }}
        gpu_device_info {{
            cuda_compute_capability {{ major: {major} minor: {minor} feature_extension: {extension} }}
            core_count: {cores} fpus_per_core: 128 threads_per_core_limit: {threads}
            shared_memory_per_block: 49152 shared_memory_per_block_optin: {shared} shared_memory_per_core: {shared}
            threads_per_block_limit: 1024 threads_per_warp: 32
            block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
            registers_per_core_limit: 65536 registers_per_block_limit: 65536
            memory_bandwidth: 2000000000000 clock_rate_ghz: 1.5 device_memory_size: 16000000000
        }}"""
    return topologies.get_topology_desc("", "cuda", target_config=config, topology="1x1x1").devices[0]


def operand(dtype, precision, scaled, sharding):
    values = jax.ShapeDtypeStruct((SIDE, SIDE), jax.numpy.dtype(dtype), sharding=sharding)
    if not scaled:
        return values
    shape, dtype = (SIDE, SIDE // precision.scaling.block), jax.numpy.dtype(precision.scaling.type)
    return values, jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)


def compiled(card, name, layout="NT"):
    """The program's text, and the multiplying instructions in the kernels that XLA wrote for it."""
    precision, sharding = PRECISIONS[name], SingleDeviceSharding(device(card))
    jax.config.update("jax_enable_x64", name == "fp64")
    a = operand(precision.input, precision, precision.scaling and not precision.scaling.weights_only, sharding)
    b = operand(precision.second, precision, precision.scaling, sharding)
    function = program(Product(precision, SIDE, SIDE, SIDE, layout=layout), "cuda")
    with tempfile.TemporaryDirectory() as folder:
        options = {"xla_dump_to": folder, "xla_dump_emitter_re": ".*"}
        text = jax.jit(function, compiler_options=options).lower(a, b).compile().as_text()
        assembly = "".join(file.read_text() for file in Path(folder).glob("*.ptx"))
    return text, set(re.findall(r"\b(?:wgmma\.mma|tcgen05\.mma|mma\.sync|fma\.rn)\S+", assembly))


def launches(text):
    """The lines of the main computation that run something on the card."""
    lines = re.findall(r"^.* = .*? ([a-z-]+)\((.*)$", text[text.index("\nENTRY ") :], re.MULTILINE)
    return [rest for operation, rest in lines if operation not in MOVES_NO_DATA]


def check(card, name):
    text, instructions = compiled(card, name)
    assert len(launches(text)) == 1, f"a stray transpose or conversion: {text}"
    if "__cublas" in text:
        assert CALLS.get(name, '"DEFAULT","DEFAULT"') in launches(text)[0], text
        return "cuBLAS"
    wanted = r"fma\.rn\.f64" if (card, name) == ("L4", "fp64") else INSTRUCTIONS[name]  # it has no fp64 matrix unit
    assert instructions
    assert all(re.search(wanted, instruction) for instruction in instructions), (card, name, instructions)
    return min(instructions).split(".")[0]


def lowered_attention(card, name, variant, m, window, backward):
    shape = Attention(PRECISIONS[name], m, SIDE, 128, 1, 32, 8, 128, m > 1, window, backward)
    sides = [(1, m, 32, 128), (1, SIDE, 8, 128), (1, SIDE, 8, 128), (1, m, 32, 128)][: len(shape.names)]
    dtype, sharding = jax.numpy.dtype(shape.precision.input), SingleDeviceSharding(device(card))
    function = attention_calls(shape, "cuda", CARDS[card][0])[variant].function(MODULES, shape.names)
    return jax.jit(function).lower(*(jax.ShapeDtypeStruct(its, dtype, sharding=sharding) for its in sides))


def check_attention(card):
    """cuDNN builds its own kernels, and only on a card, so that call goes as far as JAX's rules for it."""
    capability = CARDS[card][0]
    jax.config.update("jax_enable_x64", False)
    names, cases = (
        ("fp32", "bf16" if capability >= 8 else "fp16"),
        ((SIDE, 0, True), (SIDE, 1024, False), (1, 0, False)),
    )
    for name, case in itertools.product(names, cases):
        compiled = lowered_attention(card, name, "compiled", *case).compile()
        assert "fmha" not in compiled.as_text()
        assert compiled.memory_analysis().temp_size_in_bytes >= 2 * 32 * case[0] * SIDE  # so it is not fused
    with (
        mock.patch.object(cudnn, "check_cudnn_version", lambda: 91002),
        mock.patch.object(cudnn, "check_compute_capability", lambda least: capability >= float(least)),
        mock.patch.object(cudnn, "is_cuda_compute_capability_equal", lambda its: capability == float(its)),
    ):
        for case in cases if capability >= 8 else ():
            assert "__cudnn$fmha" in lowered_attention(card, "bf16", "compiled+cudnn", *case).as_text()
    print(card, "attention compiles in", names, flush=True)


for card in CARDS:
    check_attention(card)
for card, (capability, *_) in CARDS.items():
    names = [name for name in JaxBackend.precisions if capability >= SINCE.get(name, 0)]
    print(card, {name: check(card, name) for name in names}, flush=True)
assert keeps_block_scales(PRECISIONS["nvfp4"], device("B200"))

# The check can fail: cuBLAS's fp8 kernels take only NT, and a T4 has no bf16.
assert len(launches(compiled("H100", "fp8", layout="NN")[0])) > 1
assert len(launches(compiled("T4", "bf16")[0])) > 1
