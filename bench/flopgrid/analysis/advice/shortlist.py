"""The cheapest and the fastest way to run a step, as far as the ranges tell them apart."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from flopgrid.analysis.advice.options import Option, options
from flopgrid.analysis.pricing import Prices
from flopgrid.analysis.table import Table
from flopgrid.spec.question import Work
from flopgrid.workloads.programs.program import Program

_ONE_MACHINE = 8  # devices
MOST_NAMED = 3


def _lowest(found: list[Option], amount: Callable[[Option, float], float | None]) -> list[Option]:
    """The lowest, and those whose range overlaps its own. `amount` is of a step that takes so many seconds."""
    ranked = sorted((x for x in found if amount(x, x.seconds) is not None), key=lambda x: amount(x, x.seconds) or 0)
    most = amount(ranked[0], ranked[0].range_s[1]) if ranked else None
    return [option for option in ranked if (amount(option, option.range_s[0]) or 0) <= (most or 0)]


@dataclass
class Advice:
    program: Program
    options: list[Option]
    currency: str
    flags: dict[str, str | bool]  # with which `run` measures the same work

    @classmethod
    def of(cls, work: Work, prices: Prices, table: Table | None) -> Advice:
        currency = next((price.currency for price in prices.values()), "USD")
        return cls(work.program, options(work.program, work.precisions, prices, table), currency, work.flags)

    @cached_property
    def fitting(self) -> list[Option]:
        """Those that one device holds; if none does, one machine. Devices with a price come before all others."""
        timed = [option for option in self.options if not option.reason and option.devices]
        rentable = [option for option in timed if option.price is not None or option.contender]
        timed = rentable if any(option.price is not None for option in timed) else timed
        held = ([option for option in timed if (option.devices or 0) <= most] for most in (1, _ONE_MACHINE))
        return next(filter(None, held), timed)

    @cached_property
    def cheapest(self) -> list[Option]:
        return _lowest(self.fitting, Option.cost_of)

    @cached_property
    def fastest(self) -> list[Option]:
        return _lowest(self.fitting, lambda option, seconds: seconds)

    @property
    def shortlist(self) -> list[Option]:
        return list(dict.fromkeys([*self.cheapest[:MOST_NAMED], *self.fastest[:MOST_NAMED]]))

    def worth_a_look(self, most: int) -> list[Option]:
        """The shortlist and the user's own machines, and then the next cheapest until there are `most`."""
        own = [option for option in self.options if option.contender and not option.reason]
        priced = sorted((option for option in self.fitting if option.cost), key=lambda option: option.cost or 0)
        first = dict.fromkeys([*self.shortlist, *own[:most]])
        return list(dict.fromkeys([*first, *priced, *self.fitting]))[: max(most, len(first))]

    @property
    def flags_to_measure(self) -> dict[str, str | bool]:
        """With which `run` measures the shortlist, on machines that the user is to rent. None if it has been."""
        wanted = [option for option in self.shortlist if option.basis != "measured"]
        if not wanted:
            return {}
        kinds = {option.kind for option in wanted}
        hosts = ("ssh://" + re.sub(r"[^a-z0-9]+", "-", option.name.lower()).strip("-") for option in wanted)
        flags = {**self.flags, "device": kinds.pop() if len(kinds) == 1 else "all"}
        if not self.program.own_precisions:
            flags["precision"] = ",".join(dict.fromkeys(option.step.precision for option in wanted))
        return {**flags, "hosts": ",".join(dict.fromkeys(hosts))}
