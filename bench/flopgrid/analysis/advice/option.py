"""Defines one row of advice: a way to run the work on one kind of device, with its time and its price."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from flopgrid.analysis.advice.candidates import Candidate
from flopgrid.analysis.advice.estimates import Basis, Estimate
from flopgrid.analysis.advice.footprint import Footprint
from flopgrid.analysis.advice.steps import Setup
from flopgrid.spec.renting import Rental
from flopgrid.workloads.programs.program import Part, Step

# A cost is for this many tokens, or for this many steps where a step has no tokens.
TOKENS_PRICED = 1_000_000
STEPS_PRICED = 1000


@dataclass(frozen=True)
class Service:
    """Says what a deployment of a served model gives its users."""

    replicas: int  # copies of the model, each with its share of the users
    most_users: int  # that it holds at the target, or in its memory if there is no target
    full_tokens_per_s: float  # with that many
    first_token: Estimate | None = None


@dataclass(eq=False)
class Option:
    """Describes a step on some devices of one kind.

    Where only the step's products are known, their time on one device stands for it.
    """

    candidate: Candidate
    precision: str
    step: Step
    need: Footprint
    devices: int | None = None  # None if that is not known
    fits: bool | None = None  # on one device, or on as many as the user named
    rental: Rental | None = None  # None if it has no price, or if its time is too incomplete to be priced
    setup: Setup | None = None  # of a whole step, in one replica
    service: Service | None = None
    tokens: float = 0  # that one step handles
    seconds: float = 0
    range_s: tuple[float, float] = (0, 0)
    own_error: float = 0  # the logarithm of the part of its error that other devices do not share
    basis: Basis = "datasheet"
    parts: list[Part] = field(default_factory=list)  # the step's, in the order of `estimates`
    estimates: list[Estimate] = field(default_factory=list)
    reason: str = ""  # why it has no time
    is_worth_showing: bool = True  # A machine of the user's has no row in a precision that it never ran.
    shortfall: str = ""  # why it is no candidate, though it has one
    # Where there is a target, these are other deployments on the same kind of device that meet it.
    smallest: Option | None = None  # for one user
    if_slow: Option | None = None  # for the same users, at the slow end of the estimate's range

    @cached_property
    def products_s(self) -> float:
        return self._total(lambda estimate: estimate.seconds)

    @property
    def products_range_s(self) -> tuple[float, float]:
        return self._total(lambda estimate: estimate.low_s), self._total(lambda estimate: estimate.high_s)

    def _total(self, seconds_of: Callable[[Estimate], float]) -> float:
        """Return the sum of one figure of the products' estimates, each times its count."""
        pairs = zip(self.parts, self.estimates, strict=True)
        return sum(part.count * float(seconds_of(estimate)) for part, estimate in pairs)

    @property
    def tokens_per_s(self) -> float | None:
        return self.tokens / self.seconds if self.tokens else None

    @property
    def idle_devices(self) -> int:
        """Return how many of a server's devices are left over when its replicas have theirs."""
        if not (self.service and self.setup and self.devices):
            return 0
        return self.devices - self.service.replicas * self.setup.size

    @property
    def price(self) -> float | None:
        """Return the hourly price of all that must be rented."""
        return self.rental.per_hour if self.rental else None

    @property
    def expense(self) -> float:
        """Return a figure that tells the dearer of two options on one kind of device, even if that has no price."""
        return self.price or self.devices or 1

    def cost_of(self, seconds: float) -> float | None:
        """Return the cost of a million tokens, or of a thousand steps if a step has no tokens."""
        count = TOKENS_PRICED / self.tokens if self.tokens else STEPS_PRICED
        return None if self.price is None else count * seconds / 3600 * self.price

    @property
    def cost(self) -> float | None:
        return self.cost_of(self.seconds)

    @property
    def full_cost(self) -> float | None:
        """Return the cost of a million tokens when it has all the users that it holds."""
        if self.price is None or not self.service or not self.service.full_tokens_per_s:
            return None
        return TOKENS_PRICED / self.service.full_tokens_per_s / 3600 * self.price
