"""Predicts how long a call will take, so that one that would take twenty minutes is never made."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from flopgrid.measure.connection import LostError
from flopgrid.measure.worker import Worker
from flopgrid.model.outcomes import NoSpeedError
from flopgrid.workloads.case import Case

HARMLESS_FLOPS = 2e8  # under a second on the slowest kernel known
PILOT_ALLOWANCE_S = 0.3
SCALING_CALL_S = 0.05  # a call this long is past its fixed costs, so a prediction from it can be trusted
LONGEST_PILOT_S = 1.0
SAFE, HOPELESS = 1 / 200, 4  # of the timeout: a prediction outside these needs no further pilot
_LEAST_WORSENING, _MOST_WORSENING = 1.25, 2.0  # less is the noise of two single readings

Family = tuple[str, str, str, str]  # cells whose times predict each other


@dataclass(frozen=True)
class Prediction:
    work: float
    call_s: float
    setup_s: float
    empty_call_s: float = 0  # the part of a call that does not grow

    @property
    def rate(self) -> float:
        """Seconds of arithmetic for a unit of work."""
        return max(self.call_s - self.empty_call_s, self.call_s / 2) / self.work


def family(contender: str, case: Case) -> Family:
    return contender, case.workload, case.operation.precision, case.operation.layout


def _pilots(case: Case) -> Iterator[Case]:
    """Ever larger likenesses of a case, each with about an eighth of the next one's work."""
    smaller = case.operation.smaller()
    if smaller and case.operation.flops > HARMLESS_FLOPS:
        pilot = replace(case, operation=smaller)
        yield from _pilots(pilot)
        yield pilot


def _carried_on(trend: float) -> float:
    """What the next size's rate is expected to be over this one's, from this one's over the last."""
    if trend > _LEAST_WORSENING:
        return min(_MOST_WORSENING, trend)
    if trend < 1 / _LEAST_WORSENING:
        return math.sqrt(max(1 / _MOST_WORSENING, trend))
    return 1.0


class Forecast:
    def __init__(self) -> None:
        self._seen: dict[Family, list[Prediction]] = defaultdict(list)

    def learn(self, contender: str, case: Case, call_s: float, setup_s: float, empty_call_s: float = 0) -> None:
        self._seen[family(contender, case)].append(Prediction(case.operation.work, call_s, setup_s, empty_call_s))

    def predict(self, contender: str, case: Case) -> Prediction | None:
        """From the largest size seen so far. Slow kernels get worse than cubically, and that trend is carried on. So is
        half the trend of one whose speed still rises, which is where it matters most that the next size is reached."""
        seen = sorted(self._seen[family(contender, case)], key=lambda known: known.work)
        if not seen:
            return None
        last, work = seen[-1], case.operation.work
        growth, worsening = work / last.work, 1.0
        if len(seen) > 1 and growth > 1 and last.work >= 4 * seen[-2].work:  # closer sizes show only noise
            worsening = _carried_on(last.rate / seen[-2].rate)
        # Operands grow with the square of a product's size, and its work with the cube.
        setup_s = min(known.setup_s * (work / known.work) ** (2 / 3) for known in seen)
        return Prediction(work, last.call_s + last.rate * (work * worsening - last.work), setup_s)

    def pilot(self, worker: Worker, case: Case, timeout_s: float) -> float | None:
        """Seconds for one call of a named case, from pilots where nothing like it has been seen. None if unknown."""
        known = self.predict(worker.name, case)
        if known and known.call_s < SAFE * timeout_s:
            return known.call_s
        predicted_s = None
        for pilot in _pilots(case):
            try:
                call_s = worker.prepare(pilot, PILOT_ALLOWANCE_S, pilot=True).call_s
            except LostError:
                raise
            except NoSpeedError:  # the real case will speak for itself
                return None
            predicted_s = call_s * case.operation.work / pilot.operation.work
            hopeless = call_s > SCALING_CALL_S and predicted_s > HOPELESS * timeout_s
            if predicted_s < SAFE * timeout_s or hopeless or call_s > LONGEST_PILOT_S:
                break
        return predicted_s
