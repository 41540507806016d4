"""The backend for ONNX Runtime, on the CPU. engine.py builds the graphs, and this file loads them."""

from __future__ import annotations

import importlib
import os
from functools import partial

import numpy as np

from flopgrid.model.messages import Description, Start
from flopgrid.model.precisions import Precision

from ..operands import Array
from .base import Backend
from .engine import EngineBackend, Loaded
from .onnx_graph import MICROSOFT, Graph, type_of

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read at the import.
ort = importlib.import_module("onnxruntime")


class OnnxRuntimeBackend(EngineBackend):
    """Runs each graph in an InferenceSession of its own."""

    name = "ONNX Runtime"
    precisions = ("fp64", "fp32", "fp16", "int8", "int4", "default")
    # Arrays of these types are held in a wider one, whatever the precision of the product.
    wider_types = {"bfloat16": "float32", "int4": "int8"}  # noqa: RUF012
    line = "session.run(None, inputs)"  # Reports show this as the call that was timed.

    def __init__(self, config: Start) -> None:
        super().__init__(config)
        ort.disable_telemetry_events()
        # All sessions share one pool. With one each, the last to run would spin on the cores of the next.
        self.shares_threads = hasattr(ort, "set_global_thread_pool_sizes")
        if self.shares_threads:
            ort.set_global_thread_pool_sizes(config.threads, 1)

    def describe(self) -> Description:
        return Description(ort.__version__, "MLAS", "cpu")

    def load(self, graph: Graph, precision: Precision) -> Loaded:
        options = ort.SessionOptions()
        if self.shares_threads:
            options.use_per_session_threads = False
        else:
            options.intra_op_num_threads = self.config.threads
        # Without VNNI, the usual int8 kernel saturates its sums. This picks the exact one there.
        options.add_session_config_entry("session.x64quantprecision", "1")
        session = ort.InferenceSession(graph.save(), options, providers=["CPUExecutionProvider"])
        return partial(session.run, None)

    def int8_product(self, graph: Graph, a: str, b: Array) -> str:
        """Add the product with A made unsigned and given a zero point, which is how the fast kernels take it.

        Flipping the top bit adds 128 to each value, and the zero point takes that off again.
        """
        zero_point = graph.constant(np.uint8(128))
        unsigned = graph.node("BitwiseXor", graph.node("Cast", a, to=type_of(np.uint8)), zero_point)
        return graph.node("MatMulInteger", unsigned, graph.constant(b), zero_point)

    def int8_layer(self, graph: Graph, x: str, weights: Array, scales: Array) -> str:
        """Add a quantised model's product of float32 values and int8 weights, and return its result's name."""
        return graph.node("DynamicQuantizeMatMul", x, graph.constant(weights), graph.constant(scales), domain=MICROSOFT)


def create(config: Start) -> Backend:
    return OnnxRuntimeBackend(config)
