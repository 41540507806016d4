"""Builds one step of a user's model in torch, on any device: a forward pass, a decoding step or a training step."""

from __future__ import annotations

from functools import partial

import torch

from flopgrid.model.messages import Facts, Prepare
from flopgrid.model.precisions import BASELINE, PRECISIONS
from flopgrid.model.recipe import Recipe

from ..backends.base import Kernel
from ..backends.torch_backend import TorchBackend
from ..code import joined
from ..workloads.base import chosen
from . import building
from .reference import expected_of
from .steps import Forward, TrainingStep
from .subject import Subject

_FORWARD_LINE = "model(**inputs)"
_TRAINING_LINE = "model(**inputs).loss.backward(); optimizer.step()"


def subject(backend: TorchBackend, request: Prepare, recipe: Recipe) -> Subject:
    """Build the step, and compute its reference before the backend has a say in how it is called."""
    precision = PRECISIONS[request.precision]
    dtype = getattr(torch, precision.input)
    setups = backend.model_setups()
    if backend.config.mode != "auto":
        setups = backend.in_mode(setups)
    mode = chosen(request, list(setups))

    backend.set_precision(PRECISIONS[BASELINE])
    # Training in 16 bits keeps the weights in float32, unless they are frozen under adapters.
    is_mixed = request.backward and dtype.itemsize == 2 and not recipe.lora_rank
    model = building.build(recipe, torch.float32 if is_mixed else dtype, backend.device, request.seed)
    forward = Forward(model, recipe, request.seed)
    arguments = tuple(forward.inputs.values())
    step: Kernel
    if request.backward:
        training = TrainingStep(forward, dtype, is_fused=backend.gpu or backend.config.on_cpu)
        step = training
        expected = expected_of(model, partial(training.gradient, *arguments))
    else:
        step = torch.no_grad()(forward.forward)
        expected = expected_of(model, partial(step, *arguments))
    backend.set_precision(precision)

    timed = _TRAINING_LINE if request.backward else _FORWARD_LINE
    lines = {name: joined(backend.switch(precision), setup, timed) for name, setup in setups.items()}
    line = lines.pop(mode)
    if recipe.lora_rank:
        types = f"frozen {precision.input} weights, with float32 adapters"
    elif is_mixed:
        types = f"float32 weights, computed in {precision.input}"
    else:
        types = f"{precision.input} throughout"
    alternatives = {} if request.variant else lines
    facts = Facts(mode, line, alternatives, types=types)
    return Subject(backend.model_kernel(model, setups[mode], step), arguments, expected, facts)
