"""Shares one device's time between scouting and finals, and decides how far the default sizes climb."""

from __future__ import annotations

import math
from dataclasses import replace

from flopgrid.measure.forecast import Prediction
from flopgrid.measure.runner import LEAST_TUNING_S
from flopgrid.spec.keys import Spec
from flopgrid.stats.stopping import Standing, UntilClear

LARGEST_CELL = 1 / 15  # of the budget: one slow kernel may not take everyone's time
FINALS, LEAST_FOR_FINALS = 2 / 3, 1 / 3  # of the budget: what the ladders plan for, and what scouting must leave
# A final is planned with a round for each second of the budget, but at most this many times the root of that number:
# so a long budget buys larger sizes too.
ROUNDS_PER_ROOT_S = 12
BEHIND_THE_FASTEST = 3  # a contender whose call is this many times too long still joins a size that its rival reached
SPAN = 1 / 80  # of the budget for each runner, in a final of named sizes
SPAN_BESIDE_YARDSTICK = 1 / 20  # the least for such a final, if it is to be compared with other runs
LEAST_ALLOWANCE_S = 0.25  # a case that was named gets some rounds even when the budget is spent
_TUNING_ONE_RUNG, _TUNING_ONE_CELL, _TUNING_CALLS, _TUNING_OF_TIMEOUT = 1 / 8, 1 / 128, 12, 1 / 8
_UNTIMED_CALLS = 6  # the first call, tuning and warm-up
_MESSAGES_S = 0.1  # what a scout costs however small it is


def cost_s(predicted: Prediction) -> float:
    """What a scout takes: operands, the checks, which cost as much again, and its calls."""
    return 2 * predicted.setup_s + _UNTIMED_CALLS * predicted.call_s + _MESSAGES_S


class Budget:
    def __init__(self, spec: Spec, total_s: float, cases: int, spent_s: float = 0) -> None:
        self.spec = spec
        self.total_s = total_s
        self.left_s = total_s - spent_s
        self.cases_to_come = cases
        self._owed_to_finals_s = max(0.0, LEAST_FOR_FINALS * total_s - spent_s)

    def longest_call_s(self, ladders: int) -> float:
        """So that a final of all the ladders' top sizes has enough rounds."""
        rounds = min(self.spec.budget, ROUNDS_PER_ROOT_S * math.sqrt(self.spec.budget))
        return FINALS * self.total_s / rounds / max(1, ladders)

    def affords_cell(self, predicted: Prediction) -> bool:
        return cost_s(predicted) <= self.total_s * LARGEST_CELL

    def affords_scouts(self, predictions: list[Prediction]) -> bool:
        return sum(map(cost_s, predictions)) <= self.left_s - self._owed_to_finals_s

    def tuning_s(self, cells: int, call_s: float) -> float:
        """For one of a rung's `cells`, and again for its warm-up."""
        wanted_s = max(_TUNING_ONE_CELL * self.total_s, _TUNING_CALLS * call_s)
        share_s = _TUNING_ONE_RUNG * self.total_s / cells
        return min(max(LEAST_TUNING_S, min(wanted_s, share_s)), _TUNING_OF_TIMEOUT * self.spec.timeout)

    def rule(self, cases: float, runners: int, climbs: bool, larger_follow: bool = False) -> UntilClear:
        """For a final of that many. If it `climbs`, it takes all of its share."""
        share = cases / (cases + self.cases_to_come)
        for_finals_s = max(self.left_s, self._owed_to_finals_s)
        allowance_s = for_finals_s * (min(share, 1 / 2) if larger_follow else share)
        allowance_s = max(allowance_s, LEAST_ALLOWANCE_S * (1 if climbs else cases))
        span_s = allowance_s if climbs else min(allowance_s, SPAN * runners * self.total_s)
        spec = self.spec
        return UntilClear(
            spec.margin, spec.rounds, span_s, allowance_s, spec.budget, spec.timeout, climbs, spec.budget_named
        )

    def beside(self, rule: UntilClear, yardstick: Standing) -> UntilClear:
        """The rule for a final that is to be compared with other runs, through the yardstick."""
        span_s = max(rule.span_s, min(rule.allowance_s, SPAN_BESIDE_YARDSTICK * self.total_s))
        return replace(rule, span_s=span_s, yardstick=yardstick)

    def spend(self, seconds: float, on_final: bool = False) -> None:
        self.left_s -= seconds
        if on_final:  # an early final may not leave the last one with nothing
            owed_s = self._owed_to_finals_s
            self._owed_to_finals_s = max(0.0, owed_s - seconds, min(owed_s, self.left_s / 2))
