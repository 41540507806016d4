"""Builds the job that times a training step of a Keras 3 model, on whichever framework this worker has.

A step is one batch's forward and backward pass, and the optimiser's update. It is checked by its loss, which must fall.
models.py defines the models, data.py makes their weights and batches, and steps.py has each framework's step.
"""

from __future__ import annotations

import importlib
import math
import os
import warnings
from time import perf_counter
from typing import Any

import numpy as np

from flopgrid.model.messages import CheckResult, Facts, Learning, Prepare
from flopgrid.model.outcomes import MissingError, TooSlowError, UnsupportedError, WrongResultError
from flopgrid.model.precisions import PRECISIONS

from ...backends.base import Backend, Product
from ...timing import Loop
from ..base import Job

FALL = 0.95  # The loss on the first batch must get under this share of where it began.
MOST_STEPS = 80  # A model whose loss is not under that after this many steps does not learn.
FEWEST_STEPS = 6  # On a CPU, a model is not tried unless about this many steps fit in the timeout.
_LEARNING_SHARE = 0.85  # Learning must show within this share of the timeout, which leaves time for the warm-up.
_PROBE_SIDE = 256  # A square product with this side is timed, to estimate how long a step would take.
_PROBE_CALLS = 3  # The fastest of this many calls counts.


def _import_keras(backend: Backend) -> Any:
    """Import and return Keras, or raise MissingError unless it is Keras 3 or later."""
    # Without this, Keras on torch takes any GPU that it finds.
    os.environ["KERAS_TORCH_DEVICE"] = str(getattr(backend, "device", "cpu"))
    try:
        keras = importlib.import_module("keras")
    except ImportError as error:
        raise MissingError(f"training needs Keras 3, which cannot be imported: {error}") from error
    if int(keras.__version__.split(".")[0]) < 3:
        raise MissingError(f"training needs Keras 3, and this is {keras.__version__}")
    return keras


def _refuse_if_hopeless(backend: Backend, request: Prepare, flops: float) -> None:
    """Raise TooSlowError if, at the speed of a small product, a CPU could not make enough steps within the timeout.

    Where the precision's products are emulated very slowly, one step of a large model takes minutes. `flops` counts
    the operations of one step.
    """
    precision = PRECISIONS[request.precision]
    side = _PROBE_SIDE
    square = backend.place(np.ones((side, side), np.float32), precision.input)
    kernels = backend.kernels(Product(precision, side, side, side))
    plain_kernel = next(iter(kernels.values()))
    loop = Loop(backend, plain_kernel, [(square, square)])
    product_s = min(loop.time(1) for _ in range(_PROBE_CALLS))
    product_flops = 2 * side**3
    step_s = flops * product_s / product_flops
    if backend.config.on_cpu and FEWEST_STEPS * step_s > request.timeout_s:
        raise TooSlowError(
            f"a step would take about {step_s:.0f} s, too long to show learning within the "
            f"timeout of {request.timeout_s:g} s"
        )


def _prove_learning(loop: Loop, batch_count: int, first_loss: float, deadline: float) -> None:
    """Train until the loss on the first batch has fallen, or raise WrongResultError or TooSlowError.

    The loop has already made one step, on the first batch, which gave `first_loss`. It cycles through the batches.
    """
    for step in range(1, MOST_STEPS + 1):
        loop.call_s = loop.time(1)
        loss = float(loop.backend.fetch(loop.result).item())
        if not math.isfinite(loss):
            raise WrongResultError(f"the loss is {loss} after {step} steps")
        is_first_batch = step % batch_count == 0
        if is_first_batch and loss < FALL * first_loss:
            return
        if perf_counter() + loop.call_s > deadline:
            raise TooSlowError(f"at {loop.call_s:.2g} s a step, it could not show learning within the timeout")
    raise WrongResultError(
        f"the model does not learn: its loss went from {first_loss:.4f} to {loss:.4f} in {step} steps"
    )


def prepare(backend: Backend, request: Prepare) -> Job:
    """Build the model that the host's request names, prove that it learns, and return the job that times its step."""
    if backend.config.backend == "torchxla":  # "XLA device type not an accelerator", from Keras 3.16 with torch 2.9
        raise UnsupportedError("Keras cannot build its models on torch_xla's device")
    start = perf_counter()
    keras = _import_keras(backend)
    from . import data, models, steps

    keras.utils.clear_session()
    keras.config.set_dtype_policy(PRECISIONS[request.precision].keras_policy)
    precision = PRECISIONS[request.precision]
    definition = models.MODELS[request.model]
    backend.set_precision(precision)
    steps.allow_host_operations()
    model = definition.build()
    flops = float(request.batch * models.step_flops(model))
    _refuse_if_hopeless(backend, request, flops)
    data.set_weights(model, request.seed)

    learning_rate = definition.learning_rate if request.learning_rate is None else request.learning_rate
    optimizer = keras.optimizers.Adam(learning_rate)
    if precision.keras_policy == "mixed_float16":
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer, initial_scale=128.0)
    optimizer.build(model.trainable_variables)
    # Smoothing keeps the loss off zero, where gradients become subnormal and a CPU slows down.
    loss_of = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1, dtype="float32")
    batches = [
        (backend.place(inputs, inputs.dtype.name), backend.place(labels, "float32"))
        for inputs, labels in data.batches(definition, request)
    ]
    kernels = steps.build(backend, request.precision, model, optimizer, loss_of)
    allowed_kernels = kernels if backend.config.mode == "auto" else backend.in_mode(kernels)
    mode, step = next(iter(allowed_kernels.items()))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The first step warns of buffers that a CPU cannot donate, and the like.
        loop = Loop(backend, step, batches)
    first_loss = float(backend.fetch(loop.result).item())
    _prove_learning(loop, len(batches), first_loss, start + _LEARNING_SHARE * request.timeout_s)

    compute_dtype = next(layer for layer in model.layers if layer.weights).compute_dtype
    if compute_dtype != precision.input:
        raise WrongResultError(f"the model computes in {compute_dtype}, not {precision.input}")

    def check() -> CheckResult:
        """Check where the loss was computed, and that the best of one more step on each batch beats the first loss."""
        actual_device = backend.device_of(loop.result)
        if actual_device != backend.config.device:
            raise WrongResultError(f"the loss was computed on {actual_device}, not on {backend.config.device}")
        losses = []
        for _ in batches:  # One of them is the first batch.
            loop.time(1)
            losses.append(float(backend.fetch(loop.result).item()))
        if not all(map(math.isfinite, losses)) or min(losses) >= first_loss:
            raise WrongResultError(
                f"the model stopped learning: its loss went from {first_loss:.4f} to {losses[-1]:.4f}"
            )
        return CheckResult(learning=Learning(first_loss, min(losses), definition.epoch_samples, keras.__version__))

    loop.warm_up()
    variant = f"Keras {keras.__version__} on {backend.name}, {mode}"
    facts = Facts(variant, flops=flops, types=f"float32 weights, computed in {precision.input}")
    return Job(loop, check, facts, compiled=mode != "eager")
