"""Advice as tables. An estimate is always marked, and has no more digits than its range bears."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict

from flopgrid.analysis.advice.estimates import Estimate
from flopgrid.analysis.advice.footprint import USABLE, Footprint
from flopgrid.analysis.advice.options import Option
from flopgrid.analysis.advice.shortlist import Advice
from flopgrid.analysis.advice.steps import Setup
from flopgrid.display.export import Export, Value, attention_columns
from flopgrid.display.sheet import Sheet, grouped, plain_sheet
from flopgrid.display.wording.prices import cost_unit, scope, step_title
from flopgrid.display.wording.words import figure, listed
from flopgrid.workloads.programs.program import Part

ABOUT = "≈"
Row = tuple[Option, Part, Estimate]


def _timed(read: Callable[[Option], Value]) -> Callable[[Option], Value]:
    return lambda option: None if option.reason else read(option)


def _gigabytes(name: str) -> Callable[[Option], float]:
    return lambda option: float(getattr(option.need, name)) / 1e9


def _of_training(advice: Advice, read: Callable[[Setup], Value]) -> Callable[[Option], Value]:
    return lambda option: read(option.setup) if option.setup and advice.work.task.trains else None


def advice_export(advice: Advice) -> Export:
    work = advice.work
    columns: dict[str, Callable[[Option], Value]] = {
        "hardware": lambda option: option.seller.hardware,
        "precision": lambda option: option.precision,
        "fits": lambda option: option.fits,
        "devices": lambda option: option.devices,
        "seconds": _timed(lambda option: option.seconds),
        "low_s": _timed(lambda option: option.range_s[0]),
        "high_s": _timed(lambda option: option.range_s[1]),
        "tokens_per_s": _timed(lambda option: option.tokens_per_s),
        "cost": _timed(lambda option: option.cost),
        "cost_unit": lambda option: f"{advice.currency} per {cost_unit(advice)}",
        "source": lambda option: "" if option.reason else option.basis,
        "name": lambda option: option.seller.name,
        "contender": lambda option: option.seller.contender,
        "price_per_hour": lambda option: option.seller.price,
        "example_price": lambda option: option.seller.price_source,
        "memory_gb": lambda option: option.seller.memory / 1e9 or None,
        **{f"{name}_gb": _gigabytes(name) for name in (*asdict(Footprint()), "total")},
        "shortlisted": lambda option: option in advice.shortlist,
        "reason": lambda option: option.reason,
        "notes": lambda option: " ".join(advice.program.named_notes),
        "products_s": lambda option: option.products_s or None,
        "covers": _timed(lambda option: "step" if option.setup else "products"),
        "shortfall": lambda option: option.shortfall,
        "user_tokens_per_s": _timed(lambda option: 1 / option.seconds if option.setup and work.task.writes else None),
        "recompute": _of_training(advice, lambda setup: setup.recompute),
        "micro_batch": _of_training(advice, lambda setup: setup.at_once),
        "hours": _timed(advice.hours),
        "job_cost": _timed(advice.job_cost),
    }
    return Export.of(advice.options, columns)


def _rows(advice: Advice) -> list[Row]:
    timed = (option for option in advice.options if option.estimates)
    return [(option, *each) for option in timed for each in zip(option.parts, option.estimates, strict=True)]


def each_export(advice: Advice) -> Export:
    """Times are for one run of the product."""
    columns: dict[str, Callable[[Row], Value]] = {
        "hardware": lambda row: row[0].seller.hardware,
        "precision": lambda row: row[1].operation.precision,
        "m": lambda row: row[1].operation.m,
        "n": lambda row: row[1].operation.n,
        "k": lambda row: row[1].operation.k,
        "batch": lambda row: row[1].operation.batch,
        "layout": lambda row: row[1].operation.layout,
        "count": lambda row: row[1].count,
        "label": lambda row: row[1].label,
        "fits": lambda row: row[0].fits,
        "seconds": lambda row: row[2].seconds,
        "low_s": lambda row: row[2].low_s,
        "high_s": lambda row: row[2].high_s,
        "cost": lambda row: None if advice.program.model else row[0].cost_of(row[1].count * row[2].seconds),
        "source": lambda row: row[2].basis,
        "step_precision": lambda row: row[0].step.precision,
        **attention_columns(lambda row: row[1].operation),
    }
    return Export.of(_rows(advice), columns)


def _marked(value: float | None, basis: str) -> str:
    if value is None:
        return ""
    return figure(value) if basis == "measured" else ABOUT + figure(value, 2)


def _between(low: float, high: float) -> str:
    return f"{figure(low, 2)}–{figure(high, 2)}"


def each_sheets(advice: Advice) -> Iterator[Sheet]:
    for option, rows in grouped(_rows(advice), lambda row: row[0]).items():
        yield plain_sheet(
            f"{option.seller.name} in {option.step.precision}",
            rows,
            keys={"M×N×K": lambda row: row[1].operation.rules.size(row[1].operation)},
            figures={
                "count": lambda row: f"{row[1].count:,}",
                "µs each": lambda row: _marked(row[2].seconds * 1e6, row[2].basis),
                "range": lambda row: _between(row[2].low_s * 1e6, row[2].high_s * 1e6),
            },
            words={"source": lambda row: row[2].basis},
        )


def _memory(shown: list[Option]) -> Iterator[str]:
    """In training it depends on the devices, and is given for the first."""
    for precision, (first, *others) in grouped(shown, lambda option: option.precision).items():
        where = f" on {first.seller.name}" if any(option.need != first.need for option in others) else ""
        parts = ", ".join(f"{name} {figure(size / 1e9)}" for name, size in asdict(first.need).items() if size)
        yield f"Memory in {precision}{where}: {figure(first.need.total / 1e9)} GB ({parts})."


def _notes(advice: Advice, shown: list[Option], is_all: bool) -> Iterator[str]:
    priced = f" Cost is in {advice.currency} per {cost_unit(advice)}." if any(option.cost for option in shown) else ""
    yield f"{scope(advice)}{priced} {ABOUT} is estimated."
    if advice.program.model:
        yield from _memory(shown)
    if advice.work.has_whole_step and (others := [option.seller.name for option in shown if not option.setup]):
        yield f"For {listed(others, 3)} that is only the products' time, since no real runs are known on its like."
    for shortfall, its in grouped((it for it in shown if it.shortfall), lambda option: option.shortfall).items():
        yield f"On {listed((option.seller.name for option in its), 3)}, {shortfall}."
    gaps = [option for option in advice.options if option.reason and (is_all or option.seller.contender or not shown)]
    for reason, its in grouped(gaps, lambda option: option.reason).items():
        yield f"No time for {listed((option.seller.name for option in its), 50 if is_all else 3)}: {reason}."
    priced_by_example = (option for option in shown if option.seller.price_source and option.cost)
    examples = grouped(priced_by_example, lambda option: option.seller.price_source)
    if not is_all:
        prices = "These are example prices; give your own with --prices. " if examples else ""
        yield f"{prices}--all has the other {len(advice.options) - len(shown)} devices, and the sources."
        return
    yield f"A device gives {USABLE:.0%} of the memory that its driver reports."
    yield "An estimate is calibrated on real times of that device's products, or comes from its datasheet."
    if examples:
        each = (f"{listed((it.seller.name for it in its), 3)}: {source}" for source, its in examples.items())
        yield f"These are example prices; give your own with --prices. {'. '.join(each)}."


def _under(option: Option, usual: str) -> str:
    recomputes = "recomputes" if option.setup and option.setup.recompute else ""
    return " ".join(filter(None, (option.seller.contender, option.precision * (option.precision != usual), recomputes)))


def advice_sheet(advice: Advice, most: int | None, every_note: bool) -> Sheet:
    """Of the few devices that are worth a look, or with None of all."""
    few = advice.worth_a_look(most) if most else advice.options
    shown = [option for option in advice.options if option in few and not option.reason]
    unit, scale = ("ms", 1e3) if min((option.seconds for option in shown), default=0) < 1 else ("s", 1)
    precisions = Counter(option.precision for option in shown)
    usual = max(precisions, key=precisions.__getitem__, default="")
    sheet = plain_sheet(
        f"{step_title(advice)}{f', in {usual}' if usual else ''}",
        shown,
        keys={"device": lambda option: option.seller.name},
        figures={
            "count" if advice.work.has_whole_step else "needs": lambda option: str(option.devices or ""),
            unit: lambda option: _marked(option.seconds * scale, option.basis),
            "range": lambda option: _between(*(seconds * scale for seconds in option.range_s)),
            "tokens/s": lambda option: _marked(option.tokens_per_s, option.basis),
            "cost": lambda option: _marked(option.cost, option.basis),
            "hours": lambda option: _marked(advice.hours(option), option.basis),
            "job": lambda option: _marked(advice.job_cost(option), option.basis),
        },
        words={"source": lambda option: option.basis},
    )
    for row, option in zip(sheet.rows, shown, strict=True):
        row[0].under = _under(option, usual)
    sheet.notes = list(_notes(advice, shown, every_note))
    return sheet
