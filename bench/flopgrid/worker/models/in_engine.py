"""Builds a user's model in an inference engine, from its exported ONNX graph, with seeded weights as its constants."""

from __future__ import annotations

import base64
from typing import Any

import numpy as np
from onnx import helper

from flopgrid.model.messages import Facts, Prepare
from flopgrid.model.precisions import PRECISIONS, Precision
from flopgrid.model.recipe import OnnxExport, Recipe

from ..backends.engine import MODE, EngineBackend
from ..backends.onnx_graph import Graph, new_graph
from ..operands import Array
from . import values
from .subject import Subject

Node = Any


class Weights:
    """These are the weight matrices of one export. Each is made when it is asked for."""

    def __init__(self, export: OnnxExport, shapes: dict[str, list[int]], request: Prepare) -> None:
        self.fan_ins = export.fan_ins
        self.shapes = shapes
        self.seed = request.seed
        self.are_quantised = PRECISIONS[request.precision].has_integer_weights

    def matrix(self, name: str) -> Array:
        return values.weights(name, self.shapes[name], self.fan_ins[name], self.seed, self.are_quantised)

    def levels(self, name: str) -> tuple[Array, float]:
        """Return a quantised matrix as integers, and the scale that they are multiplied by."""
        scale = values.quantum(self.fan_ins[name])
        return (self.matrix(name) / scale).astype(np.int8), scale


def _attributes(node: Node) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def _linear_weights(node: Node, weights: Weights, transposes: dict[str, str]) -> tuple[str, bool] | None:
    """If the node is a linear layer, return the name of its matrix, and whether that is stored transposed."""
    attributes = _attributes(node)
    is_plain = not attributes.get("transA") and attributes.get("alpha", 1) == attributes.get("beta", 1) == 1
    if node.op_type not in ("MatMul", "Gemm") or not is_plain:
        return None
    name = transposes.get(node.input[1], node.input[1])
    if name not in weights.fan_ins or len(weights.shapes[name]) != 2:
        return None
    return name, (node.input[1] in transposes) != bool(attributes.get("transB"))


def _quantise_layers(backend: EngineBackend, graph: Graph, weights: Weights, precision: Precision) -> None:
    """Give each linear layer the engine's operator for quantised weights. Tables and convolutions stay in fp32."""
    nodes = list(graph.model.graph.node)
    transposes = {}  # It maps the output of each matrix transpose to its input.
    for node in nodes:
        if node.op_type == "Transpose" and _attributes(node).get("perm") == [1, 0]:
            transposes[node.output[0]] = node.input[0]
    block = precision.scaling.block if precision.scaling else 1
    graph.model.graph.ClearField("node")
    for node in nodes:
        name, is_transposed = _linear_weights(node, weights, transposes) or ("", False)
        k_axis = 1 if is_transposed else 0
        if not name or weights.shapes[name][k_axis] % block:  # K must be a whole number of blocks.
            graph.model.graph.node.append(node)
            continue
        levels, scale = weights.levels(name)
        if is_transposed:
            levels = levels.T
        k, n = levels.shape
        if precision.scaling:
            product = graph.four_bit_product(node.input[0], levels, np.full((k // block, n), scale, np.float32))
        else:
            product = backend.int8_layer(graph, node.input[0], levels, np.full(n, scale, np.float32))
        bias = node.input[2:]
        graph.node("Add" if bias else "Identity", product, *bias, name=node.output[0])
    graph.drop_unused("Transpose")


def subject(backend: EngineBackend, request: Prepare, recipe: Recipe) -> Subject:
    """Load the request's export into the engine, and return its step with seeded inputs."""
    precision = PRECISIONS[request.precision]
    backend.in_mode({MODE: None})  # This raises if the contender asks for any mode but the engine's only one.
    export = OnnxExport.from_json(request.export)
    with new_graph(base64.b64decode(export.graph)) as graph:
        shapes = graph.input_shapes()
        weights = Weights(export, shapes, request)
        if weights.are_quantised:
            _quantise_layers(backend, graph, weights, precision)
        graph.make_constant(list(export.fan_ins), weights.matrix)
        run = backend.load(graph, precision)
    inputs = {}
    for name in shapes:
        if name in export.fan_ins:  # It is a weight matrix, which is now a constant.
            continue
        if name in recipe.tokens:
            inputs[name] = values.tokens(name, shapes[name], recipe.vocabulary, request.seed)
        else:
            inputs[name] = values.activations(name, shapes[name], request.seed)
    if weights.are_quantised:
        expected = export.expected_if_quantised
        types = f"{precision.second} weights in the linear layers, float32 elsewhere"
    else:
        expected = export.expected
        types = f"a float32 graph, computed in {precision.input}"
    return Subject(lambda given: tuple(run(given)), (inputs,), expected, Facts(MODE, backend.line, types=types))
