"""Builds the timed call of the training workloads, which is one optimiser step, in each framework.

The step is as Keras's `fit` makes it, but with no wait for the host between steps. Each builder returns a step for each
mode, which is a way to run it: "eager", "compiled" or "xla". The first is what Keras would choose. A step takes a
batch's inputs `x` and labels `y`, and returns the loss.
"""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any

import keras

from ...backends.base import Backend, Kernels, Tensor


def allow_host_operations() -> None:
    """Let TensorFlow run an operation on the CPU if the device has no kernel for it.

    A model's graph has small integer operations with no GPU kernel. The job's check still reads back where the loss was
    computed.
    """
    if keras.backend.backend() == "tensorflow":
        importlib.import_module("tensorflow").config.set_soft_device_placement(True)


def _torch(backend: Any, precision: str, model: Any, optimizer: Any, loss_of: Any) -> Kernels:
    """Return PyTorch's step, which is eager unless the configured mode asks for a compiled model."""
    import torch

    weights = model.trainable_weights

    def step(forward: Any, x: Tensor, y: Tensor) -> Tensor:
        model.zero_grad()
        loss = loss_of(y, forward(x, training=True))
        optimizer.scale_loss(loss).backward()
        with torch.no_grad():
            optimizer.apply([weight.value.grad for weight in weights], weights)
        return loss.detach()

    if backend.config.mode == "compiled":
        return {"compiled": partial(step, torch.compile(model.__call__))}
    return {"eager": partial(step, model)}


def _tensorflow(backend: Any, precision: str, model: Any, optimizer: Any, loss_of: Any) -> Kernels:
    """Return TensorFlow's step in each of the backend's modes, with Keras's usual one first."""
    import tensorflow as tf

    weights = model.trainable_weights

    def step(x: Tensor, y: Tensor) -> Tensor:
        with tf.GradientTape() as tape:
            loss = loss_of(y, model(x, training=True))
            scaled = optimizer.scale_loss(loss)
        optimizer.apply(tape.gradient(scaled, weights), weights)
        return loss

    graphs = {mode: tf.function(step, jit_compile=mode == "xla", autograph=False) for mode in ("compiled", "xla")}
    kernels: Kernels = {mode: graphs.get(mode, step) for mode in backend.modes}
    # Keras uses XLA on an accelerator, except for the LSTM layers that have cuDNN's kernel.
    recurrent = any(isinstance(layer, (keras.layers.LSTM, keras.layers.Bidirectional)) for layer in model.layers)
    prefers_graph = backend.config.on_cpu or recurrent or "xla" not in kernels
    usual = "compiled" if prefers_graph and "compiled" in kernels else "xla"
    return {usual: kernels[usual], **kernels}


def _jax(backend: Any, precision: str, model: Any, optimizer: Any, loss_of: Any) -> Kernels:
    """Return JAX's step, which is always compiled.

    A jitted function cannot change variables, so the step passes a state through it. The state has three lists: the
    trainable `weights`, the model's `others` (such as normalisation's averages), and the optimiser's `moments`.
    """
    import jax

    def scaled_loss(weights: Any, others: Any, moments: Any, x: Tensor, y: Tensor) -> Any:
        outputs, others = model.stateless_call(weights, others, x, training=True)
        loss = loss_of(y, outputs)
        with keras.StatelessScope(state_mapping=list(zip(optimizer.variables, moments))):  # noqa: B905
            return optimizer.scale_loss(loss), (loss, others)

    @partial(jax.jit, donate_argnums=0)
    def update(state: Any, x: Tensor, y: Tensor) -> Any:
        weights, others, moments = state
        with jax.default_matmul_precision({"fp32": "highest", "tf32": "tensorfloat32"}.get(precision)):
            gradients, (loss, others) = jax.grad(scaled_loss, has_aux=True)(weights, others, moments, x, y)
        weights, moments = optimizer.stateless_apply(moments, gradients, weights)
        return (weights, others, moments), loss

    def placed_copies(variables: Any) -> list[Tensor]:
        """Copy the variables' values to the device. They are copies because `update` donates its state's buffers."""
        return [jax.device_put(jax.numpy.copy(variable.value), backend.device) for variable in variables]

    groups = (model.trainable_variables, model.non_trainable_variables, optimizer.variables)
    state = tuple(placed_copies(group) for group in groups)

    def step(x: Tensor, y: Tensor) -> Tensor:
        nonlocal state
        state, loss = update(state, x, y)
        return loss

    return {"compiled": step}


def build(backend: Backend, precision: str, model: Any, optimizer: Any, loss_of: Any) -> Kernels:
    """Return the steps, by mode, for the framework that Keras runs on."""
    builders = {"torch": _torch, "tensorflow": _tensorflow, "jax": _jax}
    builder = builders[keras.backend.backend()]
    return builder(backend, precision, model, optimizer, loss_of)
