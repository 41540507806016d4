"""The yardstick: one fixed product that shares a CPU's rounds, so that two runs can be compared through it."""

from __future__ import annotations

from flopgrid.files import digest
from flopgrid.measure.runner import LEAST_TUNING_S, WorkerRunner
from flopgrid.measure.worker import Worker
from flopgrid.stats import verdict
from flopgrid.store.records import Yardstick
from flopgrid.workloads.builtin.products import MATMUL
from flopgrid.workloads.case import Case
from flopgrid.workloads.operation import Operation

CASE = Case(MATMUL.name, Operation(m=1024, n=1024, k=1024))
_VARIANT = "eager+out, NN"
_LONGEST_CALL_S = 0.25  # on a CPU this slow it would take the contenders' time


def prepared(worker: Worker) -> WorkerRunner | None:
    """None if it cannot run: the cells then have no yardstick, and lose nothing else."""
    runner = WorkerRunner(worker, CASE, reference=True)
    runner.fixed_variant = _VARIANT
    runner.prepare(LEAST_TUNING_S)
    if runner.problem or runner.call_s > _LONGEST_CALL_S:
        worker.close()
        return None
    return runner


def _identity(worker: Worker) -> str:
    """All that would change its speed on an unchanged machine."""
    found = worker.environment
    assert found is not None
    facts = CASE.title, _VARIANT, found.version, found.library, found.threads, found.device.hardware, found.inherited
    return digest(repr(facts))


def beside(runner: WorkerRunner, reference: WorkerRunner, figures: dict[WorkerRunner, float]) -> Yardstick | None:
    over = verdict.paired(runner.counted, reference.counted)
    if not over.rounds:
        return None
    value = figures[runner] / figures[reference]
    return Yardstick(_identity(reference.worker), figures[reference], min(over.low, value), max(over.high, value))
