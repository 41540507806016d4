"""The cheapest and the fastest way to run a step, as far as the estimates tell them apart."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from flopgrid.analysis.advice.options import ONE_MACHINE, Option, options
from flopgrid.analysis.advice.sellers import sellers
from flopgrid.analysis.pricing import Prices
from flopgrid.analysis.table import Table
from flopgrid.spec.question import Work
from flopgrid.workloads.programs.program import Program

MOST_NAMED = 3


def _lowest(found: list[Option], amount: Callable[[Option], float | None]) -> list[Option]:
    """The lowest, and those that are too near it to call. Two estimates err together, so only the errors that they do
    not share count."""
    ranked = sorted((x for x in found if amount(x) is not None), key=lambda x: amount(x) or 0)
    first, least = ranked[:1], min((amount(x) or 0 for x in ranked), default=0)
    return [x for x in ranked if (amount(x) or 0) <= least * math.exp(math.hypot(x.own_error, first[0].own_error))]


@dataclass
class Advice:
    work: Work
    options: list[Option]
    currency: str
    price_notes: list[str]

    @classmethod
    def of(cls, work: Work, prices: Prices, table: Table | None) -> Advice:
        currency = next((price.currency for price in prices.values()), "USD")
        found, notes = sellers(prices, table, work.program.totalled)
        return cls(work, options(work, found), currency, notes)

    @property
    def program(self) -> Program:
        return self.work.program

    def hours(self, option: Option) -> float | None:
        """For all of a job's tokens."""
        return self.work.tokens / option.tokens_per_s / 3600 if self.work.tokens and option.tokens_per_s else None

    def job_cost(self, option: Option) -> float | None:
        hours = self.hours(option)
        return None if hours is None or option.price is None else hours * option.price

    @cached_property
    def fitting(self) -> list[Option]:
        """The candidates. Devices with a price come before all others."""
        timed = [option for option in self.options if not option.reason and not option.shortfall]
        if self.work.has_whole_step:
            timed = [option for option in timed if option.setup]
        rentable = [option for option in timed if option.seller.price is not None or option.seller.contender]
        timed = rentable if any(option.seller.price is not None for option in timed) else timed
        if self.program.model and not self.work.has_whole_step:  # whose times are for one device
            held = ([it for it in timed if 0 < (it.devices or 0) <= most] for most in (1, ONE_MACHINE))
            return next(filter(None, held), timed)
        return timed

    @cached_property
    def cheapest(self) -> list[Option]:
        return _lowest(self.fitting, lambda option: option.cost)

    @cached_property
    def fastest(self) -> list[Option]:
        return _lowest(self.fitting, lambda option: option.seconds)

    @cached_property
    def shortlist(self) -> list[Option]:
        return list(dict.fromkeys([*self.cheapest[:MOST_NAMED], *self.fastest[:MOST_NAMED]]))

    def worth_a_look(self, most: int) -> list[Option]:
        """The shortlist and the user's own machines, and then the next cheapest until there are `most`."""
        own = [option for option in self.options if option.seller.contender and not option.reason]
        priced = sorted((option for option in self.fitting if option.cost), key=lambda option: option.cost or 0)
        first = dict.fromkeys([*self.shortlist, *own[:most]])
        others = self.fitting or [option for option in self.options if not option.reason]
        return list(dict.fromkeys([*first, *priced, *others]))[: max(most, len(first))]

    @property
    def flags_to_measure(self) -> dict[str, str | bool]:
        """With which `run` measures the shortlist's products, on machines that the user is to rent. None if it has."""
        wanted = [option for option in self.shortlist if any(its.basis != "measured" for its in option.estimates)]
        if not wanted:
            return {}
        kinds = {option.seller.kind for option in wanted}
        hosts = ("ssh://" + re.sub(r"[^a-z0-9]+", "-", option.seller.name.lower()).strip("-") for option in wanted)
        flags = {**self.work.flags, "device": kinds.pop() if len(kinds) == 1 else "all"}
        if not self.program.own_precisions:
            flags["precision"] = ",".join(dict.fromkeys(option.step.precision for option in wanted))
        return {**flags, "hosts": ",".join(dict.fromkeys(hosts))}
