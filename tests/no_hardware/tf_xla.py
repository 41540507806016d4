"""The function that TensorFlow would run on a TPU, run through XLA on the CPU: its HLO shows the precision
asked for."""

from unittest import mock

import tensorflow as tf

from flopgrid.model.messages import Prepare, Start
from flopgrid.model.precisions import PRECISIONS
from flopgrid.worker.backends.base import Product
from flopgrid.worker.backends.tf_backend import TfBackend, load_cuda_libraries, program
from flopgrid.worker.workloads import product

backend = TfBackend(Start("tf", mode="xla"))
for name, result in {"fp32": "f32", "default": "f32", "bf16": "bf16", "fp16": "f16", "int8": "s32"}.items():
    job = product.prepare(backend, Prepare("product", name, 256, 128, 64, layout="NN"))
    assert job.facts.variant == "xla, NN"
    assert job.check().rel_error <= PRECISIONS[name].tolerance(64)

    result_tensor = tf.zeros((256, 128), PRECISIONS[name].output)
    backend.peek_through_xla(result_tensor)
    assert (result_tensor.shape, result_tensor.dtype) in backend.slicers

    with mock.patch.object(backend, "config", Start("tf", device="tpu", on_cpu=False)):
        backend.set_precision(PRECISIONS[name])
    function = tf.function(program(Product(PRECISIONS[name], 256, 128, 64)), jit_compile=True)
    hlo = function.experimental_get_compiler_ir(*next(job.loop.operands))(stage="hlo")
    (dot,) = (line for line in hlo.splitlines() if " dot(" in line)
    assert f"= {result}[256,128]" in dot, dot
    assert ("operand_precision={highest,highest}" in dot) == (name in ("fp32", "fp16")), dot
if tf.test.is_built_with_cuda():
    assert len(load_cuda_libraries()) == 8, load_cuda_libraries()
print(f"tensorflow {tf.__version__}: the HLO has the precision asked for")
