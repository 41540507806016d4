"""Predicts a call's time from smaller ones, its pilots, so that a call that would take twenty minutes is never made.

A measurement asks here before it first builds its call. This file also owns the rule for when a call is too slow for
the timeout, which limits each request to a worker.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from flopgrid.measure.client import Client
from flopgrid.model.outcomes import NoSpeedError, TooSlowError
from flopgrid.workloads.case import Case

_HARMLESS_FLOPS = 2e8  # This much work takes a second on the slowest kernel known.
_TELLING_S = 0.05  # A call this long is past its fixed costs, so a prediction from it can be trusted.
_LONGEST_S = 1.0  # No larger pilot follows one that took longer than this.
# A prediction that is outside these multiples of the timeout needs no further pilot.
_SAFE = 1 / 200
_HOPELESS = 4
_CALLS_TO_PREPARE = 4  # About how many calls it takes to build one and warm it up.


def is_too_slow(one_call_s: float, timeout_s: float, calls: int = 1) -> bool:
    """Say whether a request that makes this many calls would outlast the timeout."""
    return one_call_s * calls > timeout_s


def _pilots(case: Case) -> Iterator[Case]:
    """Yield smaller versions of a case, the smallest first. Each has about an eighth of the next one's work."""
    smaller = case.operation.smaller()
    if smaller and case.operation.flops > _HARMLESS_FLOPS:
        pilot = replace(case, operation=smaller)
        yield from _pilots(pilot)
        yield pilot


def call_s(client: Client, case: Case, variant: str) -> float:
    """Return the predicted seconds for one call of the case.

    It is 0 if that cannot be told, or if not even the slowest framework could outlast the timeout.
    """
    timeout_s = client.spec.timeout
    at_worst_s = case.operation.flops / client.plan.kind.traits.least_gflops / 1e9
    if _CALLS_TO_PREPARE * at_worst_s < timeout_s and not client.plan.contender.function:
        return 0
    predicted_s = 0.0
    for pilot in _pilots(case):
        try:
            pilot_s = client.prepare(client.prepare_request(pilot, variant, pilot=True)).call_s
        except NoSpeedError as problem:
            if problem.cause in ("crash", "timeout"):
                raise
            break  # The real case will give its own reason.
        predicted_s = pilot_s * case.operation.work / pilot.operation.work
        is_hopeless = pilot_s > _TELLING_S and predicted_s > _HOPELESS * timeout_s
        if predicted_s < _SAFE * timeout_s or is_hopeless or pilot_s > _LONGEST_S:
            break
    return predicted_s


def refuse_if_too_slow(predicted_s: float, timeout_s: float) -> None:
    if is_too_slow(predicted_s, timeout_s):
        raise TooSlowError(f"one call would take about {predicted_s:,.0f} s, and the timeout is {timeout_s:g} s")
