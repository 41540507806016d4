"""Lists every way to run a step: on each device of the catalogue, and on each machine of the user's own runs.

Each candidate device first gets the time of the step's products alone. Where the whole step of a model can be
estimated, `training.py` or `serving.py` then chooses its best layout. `shortlist.py` ranks what comes out.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from flopgrid.analysis.advice import footprint, training
from flopgrid.analysis.advice.candidates import Candidate, NoEstimate
from flopgrid.analysis.advice.curve import Products
from flopgrid.analysis.advice.demand import Demand
from flopgrid.analysis.advice.estimates import BASES
from flopgrid.analysis.advice.fitted import fitted
from flopgrid.analysis.advice.option import Option
from flopgrid.analysis.advice.serving import Serving
from flopgrid.analysis.advice.steps import Setup
from flopgrid.analysis.advice.whole_step import WholeStep
from flopgrid.grouping import grouped
from flopgrid.model.precisions import NUMBERS, PRECISIONS, TRAINED_IN
from flopgrid.spec.question import Question
from flopgrid.spec.renting import rent

_SIXTEEN_BITS = ("bf16", "fp16")  # where the user names no precision, the first that a device has


class _Task:
    """Holds a program's products in one precision, as arrays that all devices share."""

    def __init__(self, question: Question, precision: str) -> None:
        self.step = question.program.step(precision)
        groups = grouped(self.step.parts, lambda part: (part.operation.precision, part.operation.kind)).values()
        self.parts = [part for group in groups for part in group]
        self.products = [Products([part.operation for part in group], quantised=True) for group in groups]


class _ContenderRank(NamedTuple):
    """Ranks the contenders of one of the user's machines. The lowest stands for the machine."""

    has_no_time: bool
    basis: int  # its place in BASES, so that a measurement comes before a faster estimate
    seconds: float


def _contender_rank(option: Option) -> _ContenderRank:
    return _ContenderRank(bool(option.reason), BASES.index(option.basis), option.seconds)


def _of_products(question: Question, candidate: Candidate, precision: str, task: _Task) -> Option:
    """Return the option whose time is that of the step's products on one device, or with the reason why it has none."""
    is_whole = not question.program.model  # A model's products are only a part of its step, and so have no cost.
    option = Option(candidate, precision, task.step, footprint.of_products(question, precision))
    option.rental = rent(candidate.prices) if is_whole else None
    if candidate.memory and question.program.model:
        option.devices = option.need.devices(candidate.memory)
        option.fits = option.devices == 1
    elif candidate.memory and not option.need.fits(1, candidate.memory):
        option.fits = False
        option.shortfall = "its largest product does not fit"
    for estimated in map(candidate.estimate, task.products):
        if isinstance(estimated, NoEstimate):
            return replace(option, estimates=[], reason=estimated.reason, is_worth_showing=estimated.is_worth_showing)
        option.estimates += estimated
    option.parts = task.parts
    option.tokens = task.step.tokens if is_whole else 0
    option.seconds = option.products_s
    option.range_s = option.products_range_s
    option.basis = max({estimate.basis for estimate in option.estimates}, key=BASES.index)
    option.own_error = math.log(option.range_s[1] / option.seconds)
    if not candidate.contender:  # The error of a pair is that of two devices, added in quadrature.
        option.own_error = math.log(fitted().pair) / math.sqrt(2) + math.log(candidate.doubt(task.step.precision))
    return option


def _sixteen_bits(candidate: Candidate) -> str:
    return next((name for name in _SIXTEEN_BITS if candidate.has(name)), _SIXTEEN_BITS[0])


def _computed_in(question: Question, candidate: Candidate, precision: str) -> str:
    """Return the precision of the products, for a model whose weights are kept in `precision`.

    Adapters, and a device that lacks the weights' precision, widen them for each product.
    """
    is_narrow = bool(PRECISIONS[precision].attention)
    if not is_narrow or not question.program.model:
        return precision
    if question.task.has_adapters:
        return _sixteen_bits(candidate)
    if question.task.trains or candidate.has(precision):
        return precision
    has_four_bits = NUMBERS[PRECISIONS[precision].second].size < 1
    return "int4" if has_four_bits and candidate.has("int4") else _sixteen_bits(candidate)


def _precisions(question: Question, candidate: Candidate) -> tuple[str, ...]:
    return question.precisions or (TRAINED_IN if candidate.is_cpu else (_sixteen_bits(candidate),))


def _each(question: Question, candidates: list[Candidate]) -> Iterator[Option]:
    """Yield an option for each candidate in each of its precisions."""
    task_in = cache(partial(_Task, question))
    demand_in = cache(partial(Demand, question))
    for candidate in candidates:
        for precision in _precisions(question, candidate):
            computed = _computed_in(question, candidate, precision)
            option = _of_products(question, candidate, precision, task_in(computed))
            card = None if option.reason or not question.has_whole_step else candidate.card(computed)
            if card and candidate.memory:
                step = WholeStep(demand_in(precision), card, option)
                yield training.best(step) if question.task.trains else Serving(step).best()
            elif question.has_whole_step and candidate.memory:
                need = footprint.footprint(demand_in(precision), Setup(1, question.batch, bool(question.recompute)))
                yield replace(
                    option, need=need, devices=need.devices(candidate.memory), fits=need.fits(1, candidate.memory)
                )
            else:
                yield option


def options(question: Question, candidates: list[Candidate]) -> list[Option]:
    """Return the options, those with a time first and from the fastest.

    Each of the user's own machines has its best contender (framework with its settings), and stands in for the
    catalogue's device.
    """
    of_catalogue = []
    measured = []
    for option in _each(question, candidates):
        if not option.candidate.contender:
            of_catalogue.append(option)
        elif option.is_worth_showing:
            measured.append(option)
    by_machine = grouped(measured, lambda option: (option.candidate.machine, option.precision))
    best = [min(rivals, key=_contender_rank) for rivals in by_machine.values()]
    taken = {(option.candidate.datasheet.names[0], option.precision) for option in best if option.candidate.datasheet}
    others = [option for option in of_catalogue if (option.candidate.hardware, option.precision) not in taken]
    return sorted([*best, *others], key=lambda option: (bool(option.reason), 0 if option.reason else option.seconds))
