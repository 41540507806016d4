"""The worker's JAX programs lower for CUDA, with the precision that was asked for."""

import itertools

import jax
import jax.export

from flopgrid.model.precisions import PRECISIONS
from flopgrid.worker.backends.base import Attention, Product
from flopgrid.worker.backends.jax_backend import MODULES, JaxBackend, attention_calls, program

EXPECTED = {
    "fp64": "tensor<256x128xf64>",
    "fp32": "precision = [HIGHEST, HIGHEST]",
    "tf32": "lhs_precision_type = tf32",
    "bf16": "-> tensor<256x128xbf16>",
    "fp16": "-> tensor<256x128xf16>",
    "fp8": "(tensor<256x64xf8E4M3FN>, tensor<64x128xf8E4M3FN>) -> tensor<256x128xbf16>",
    "int8": "(tensor<256x64xi8>, tensor<64x128xi8>) -> tensor<256x128xi32>",
    "int4": "tensor<128x64xi4>",
    "mxfp8": "tensor<128x2xf8E8M0FNU>",
    "mxfp4": "tensor<128x64xf4E2M1FN>",
    "nvfp4": "tensor<128x4xf8E4M3FN>",
    "default": "-> tensor<256x128xf32>",
}


def operand(rows, dtype, scaling):
    values = jax.ShapeDtypeStruct((rows, 64), jax.numpy.dtype(dtype))
    if not scaling:
        return values
    return values, jax.ShapeDtypeStruct((rows, 64 // scaling.block), jax.numpy.dtype(scaling.type))


for name in JaxBackend.precisions:
    precision = PRECISIONS[name]
    if precision.scaling and not precision.weights and jax.__version_info__ < (0, 8):
        continue
    jax.config.update("jax_enable_x64", name == "fp64")
    function = jax.jit(program(Product(precision, 256, 128, 64, layout="NT"), "cuda"))
    a = operand(256, precision.input, None if precision.weights else precision.scaling)
    b = operand(128, precision.second, precision.scaling)
    module = jax.export.export(function, platforms=["cuda"])(a, b).mlir_module()
    assert EXPECTED[name] in module, module
    assert module.count("stablehlo.dot_general") == 1, module
    assert ("HIGHEST" in module) == (name == "fp32"), module
jax.config.update("jax_enable_x64", False)
for platform, name in itertools.product(("cuda", "tpu"), ("fp32", "bf16", "default")):
    shape = Attention(PRECISIONS[name], 200, 200, 64, 1, 4, 4, 64, causal=True, window=50, backward=True)
    function = attention_calls(shape, platform, 0)["compiled"].function(MODULES, shape.names)
    given = [jax.ShapeDtypeStruct((1, 200, 4, 64), jax.numpy.dtype(shape.precision.input))] * 4
    module = jax.export.export(jax.jit(function), platforms=[platform])(*given).mlir_module()
    assert module.count("[HIGHEST, HIGHEST]") == (module.count("stablehlo.dot_general") if name == "fp32" else 0), (
        module
    )
print(f"jax {jax.__version__}: lowered for CUDA in {list(JaxBackend.precisions)}")
