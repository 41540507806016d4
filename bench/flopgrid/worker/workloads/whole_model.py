"""Builds the job that times one step of a user's whole model: a forward pass, a decoding step or a training step.

It runs in torch or, from its ONNX export, in an inference engine. `worker/models/` builds it.
"""

from __future__ import annotations

import importlib
import os
from dataclasses import replace
from importlib import metadata
from time import perf_counter

from flopgrid.model.messages import CheckResult, Prepare
from flopgrid.model.outcomes import UnsupportedError, WrongResultError
from flopgrid.model.precisions import PRECISIONS
from flopgrid.model.recipe import Recipe

from ..backends.base import Backend
from ..models import check
from ..models.subject import Subject
from ..placed import shared
from ..timing import Loop
from .base import Job, declining

_OLDEST_TRANSFORMERS = 5


def _require_transformers() -> None:
    """Raise UnsupportedError unless a recent transformers works with this torch. Keep it offline too."""
    try:
        version = metadata.version("transformers")
    except metadata.PackageNotFoundError:
        version = "0"
    if int(version.partition(".")[0]) < _OLDEST_TRANSFORMERS:
        raise UnsupportedError(f"a whole model needs transformers {_OLDEST_TRANSFORMERS} or newer beside torch")
    os.environ.update(HF_HUB_OFFLINE="1", USE_HUB_KERNELS="0")  # no remote code, and no download of any kind
    if not importlib.import_module("transformers").is_torch_available():
        raise UnsupportedError(f"transformers {version} needs a newer torch")


def _subject(backend: Backend, request: Prepare) -> Subject:
    """Build the model's step for this backend. A backend that bakes weights into a graph is an inference engine."""
    if not backend.bakes_weights:
        _require_transformers()
    module_name = "in_engine" if backend.bakes_weights else "in_torch"
    maker = importlib.import_module(f"flopgrid.worker.models.{module_name}")
    start = perf_counter()
    subject: Subject = maker.subject(backend, request, Recipe.from_json(request.recipe))
    return replace(subject, facts=replace(subject.facts, setup_s=perf_counter() - start))


def stage(backend: Backend, request: Prepare, with_alternatives: bool = False) -> Subject:
    """Build the plain call's model, or return the one that is built already. It times nothing."""
    return shared(_subject, backend, replace(request, is_repeat=False))


def prepare(backend: Backend, request: Prepare) -> Job:
    """Build and warm up the model's step, in the mode that the request asks for."""
    with declining(backend, request):
        # Compiling changes a model, so an alternative has one of its own.
        subject = _subject(backend, request) if request.variant else stage(backend, request)
        is_compiled = subject.facts.variant != "eager"
        loop = Loop(backend, subject.call, [subject.arguments])
        loop.warm_up(is_compiled)

    def check_results() -> CheckResult:
        for device in map(backend.device_of, loop.result):
            if device != backend.config.device:
                raise WrongResultError(f"the result was computed on {device}, not on {backend.config.device}")
        results = [backend.fetch(result) for result in loop.result]
        return check.run_check(results, subject.expected, PRECISIONS[request.precision])

    return Job(
        loop, check_results, subject.facts, is_compiled, first_check=check_results, awaited=not backend.config.on_cpu
    )
