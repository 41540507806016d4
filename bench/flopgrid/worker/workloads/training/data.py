"""Makes the seeded weights and the synthetic batches for the training workloads.

Both are made with NumPy, so that every framework starts from the same numbers.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from flopgrid.model.messages import Prepare

from ...operands import Array
from .models import VOCABULARY, TrainingModel

_CUES = 20  # Each class has this many cues, which are words that give it away.
_CUE_SHARE = 0.3  # About this share of a sample's words are drawn from its cues, and the rest from all words.
# Each use of random numbers joins one of these to the seed, so that it gets different numbers from the others.
_WEIGHTS_STREAM = 3
_BATCHES_STREAM = 4
_PATTERNS_STREAM = 5


def set_weights(model: Any, seed: int) -> None:
    """Give seeded random values to the model's weights that have two or more dimensions.

    They are scaled so that outputs are of order one, which makes the first loss depend on every layer. Biases and
    normalisation keep their constant defaults.
    """
    random_weights = (weight for weight in model.weights if len(weight.shape) > 1)
    for index, weight in enumerate(random_weights):
        fan_in = 1 if weight.name == "embeddings" else math.prod(weight.shape[:-1])
        random = np.random.default_rng([seed, _WEIGHTS_STREAM, index])
        values = random.standard_normal(tuple(weight.shape), np.float32)
        weight.assign(values / np.float32(math.sqrt(fan_in)))


def _class_pattern(label: int, shape: tuple[int, ...], seed: int) -> Array:
    """Return the random pattern that all samples of this class have in common."""
    return np.random.default_rng([seed, _PATTERNS_STREAM, label]).standard_normal(shape, np.float32)


def batches(definition: TrainingModel, request: Prepare) -> Iterator[tuple[Array, Array]]:
    """Yield each batch's inputs and one-hot labels.

    Each sample is its class's pattern under noise, or its class's cues among random words, so there is something to
    learn.
    """
    random = np.random.default_rng([request.seed, _BATCHES_STREAM])
    shape = (request.batch, *definition.shape)
    for _ in range(definition.batches):
        labels = random.integers(definition.classes, size=request.batch)
        if definition.words:
            cues = labels[:, None] * _CUES + random.integers(_CUES, size=shape)
            is_cue = random.random(shape) < _CUE_SHARE
            random_words = random.integers(VOCABULARY, size=shape)
            inputs = np.where(is_cue, cues, random_words).astype(np.int32)
        else:
            patterns = [_class_pattern(label, definition.shape, request.seed) for label in labels]
            noise = random.standard_normal(shape, np.float32)
            inputs = (np.stack(patterns) + noise) * np.float32(math.sqrt(0.5))  # This makes the variance one.
        yield inputs, np.eye(definition.classes, dtype=np.float32)[labels]
