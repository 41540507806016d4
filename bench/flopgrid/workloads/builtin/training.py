"""Declares the workloads that time a training step of one of eight Keras models.

worker/workloads/training/models.py defines the models.
"""

from __future__ import annotations

from flopgrid.devices.device import Device
from flopgrid.frameworks.framework import Framework
from flopgrid.model.precisions import BASELINE, PRECISIONS
from flopgrid.workloads.operation import GB, MemoryNeed, Operation, OperationKind
from flopgrid.workloads.workload import Settings, Target, Workload

_SMALL = ("mlp", "cnn", "cifar-cnn", "bilstm", "fasttext", "char-lstm")
# The bytes of activations and their gradients for one sample, rounded well up: in each large model, and in a small one.
_LARGE = {"resnet50": 0.15 * GB, "inceptionv3": 0.2 * GB}
_SMALL_SAMPLE_BYTES = 0.004 * GB
_FIXED_BYTES = 0.6 * GB  # for weights and compilers
# These are the batches where the user names none.
_ACCELERATOR_BATCH = 128
_CPU_BATCH = 32
_LARGE_CPU_BATCH = 2  # for a large model
_ALIASES = {"inceptionv3": ("inception",)}


class TrainingKind(OperationKind):
    """Holds the rules of one training step of a Keras model, whose speed is in samples a second."""

    name = "train"
    module = "training"
    unit = "samples/s"

    def flops(self, operation: Operation) -> float:
        return 0.0

    def bytes(self, operation: Operation) -> float:
        return 0.0

    def memory(self, operation: Operation) -> MemoryNeed:
        sample_bytes = _LARGE.get(operation.model, _SMALL_SAMPLE_BYTES)
        return MemoryNeed(_FIXED_BYTES + operation.batch * sample_bytes, passing=0, host=_FIXED_BYTES)

    def size(self, operation: Operation) -> str:
        return f"batch {operation.batch}"

    def why_not(self, operation: Operation, device: Device, framework: Framework) -> str:
        if not self.runs_on(framework):
            return f"{framework.name} has no training"
        if not PRECISIONS[operation.precision].keras_policy:
            possible = ", ".join(name for name, precision in PRECISIONS.items() if precision.keras_policy)
            return f"training runs in {possible}; the 16-bit ones are mixed precision"
        return ""

    def runs_on(self, framework: Framework) -> bool:
        return bool(framework.keras_backend)


def _workload(model: str) -> Workload:
    def operations(settings: Settings, target: Target) -> list[Operation]:
        cpu_batch = _LARGE_CPU_BATCH if model in _LARGE else _CPU_BATCH
        batch = settings.batch or (cpu_batch if target.is_cpu else _ACCELERATOR_BATCH)
        return [Operation("train", batch=batch, model=model, learning_rate=settings.learning_rate)]

    def precisions(target: Target) -> tuple[str, ...]:
        # Where bf16 is emulated, a large model's steps take up to minutes.
        return (BASELINE,) if model in _LARGE and target.is_cpu else target.trained_in

    return Workload(
        model,
        operations,
        precisions=precisions,
        aliases=_ALIASES.get(model, ()),
        group="training",
        sheet="training, Keras 3 on each framework",
        rank=30,
    )


KINDS = (TrainingKind(),)
WORKLOADS = tuple(map(_workload, (*_SMALL, *_LARGE)))
