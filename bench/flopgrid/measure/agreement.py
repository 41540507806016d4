"""A training step's check that needs the other contenders: from the same weights and data, the same first loss."""

from __future__ import annotations

import math
from dataclasses import dataclass

from flopgrid.model.outcomes import WrongResultError
from flopgrid.model.precisions import BASELINE

_STRICT_TOLERANCE, _ROUGH_TOLERANCE = 1e-3, 5e-2


@dataclass(frozen=True)
class FirstLoss:
    contender: str
    framework: str
    value: float


def agreeing(own: FirstLoss, reached: list[FirstLoss], precision: str) -> list[str]:
    """The other frameworks that reached the same loss. Where none ran, its own framework's other contenders must.

    One that is alone in its figure gets no speed; so if there are two and they differ, neither does.
    """
    tolerance = _STRICT_TOLERANCE if precision == BASELINE else _ROUGH_TOLERANCE
    others = [loss for loss in reached if loss.contender != own.contender]
    witnesses = [loss for loss in others if loss.framework != own.framework] or others
    found = [loss for loss in witnesses if math.isclose(loss.value, own.value, rel_tol=tolerance)]
    if witnesses and not found:
        theirs = ", ".join(f"{loss.contender} {loss.value:.4f}" for loss in witnesses)
        raise WrongResultError(f"its first loss is {own.value:.4f}, against {theirs}")
    return list(dict.fromkeys(loss.framework for loss in found if loss.framework != own.framework))
