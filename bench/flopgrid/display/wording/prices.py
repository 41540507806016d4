"""What is cheapest and fastest: among the user's own machines, and among those to rent."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from flopgrid.analysis.advice.options import STEPS_PRICED, Option
from flopgrid.analysis.advice.shortlist import MOST_NAMED, Advice
from flopgrid.analysis.cost import Choice, Costs
from flopgrid.display.wording.words import counted, duration, figure, listed, money
from flopgrid.invocation import command

EXAMPLE_PRICES = "It uses example prices. Give your own with --prices."
TO_SETTLE = "To measure the products on those, put their own addresses in place of these:"


def _lowest(word: str, lowest: list[Choice]) -> str:
    if len(lowest) == 1:
        return f"the {word} is {lowest[0].name}"
    return f"no clear {word} between {listed(choice.name for choice in lowest)}"


def choices(found: Costs) -> Iterator[str]:
    for title, ranking in found.rankings.items():
        if len(ranking.choices) > 1:
            each = ("fastest", ranking.fastest), ("cheapest", ranking.cheapest)
            yield f"{title}: {'; '.join(_lowest(word, lowest) for word, lowest in each if lowest)}."


def buying(found: Costs) -> Iterator[str]:
    for offer in found.offers:
        if (hours := offer.break_even_hours) is None:
            continue
        if math.isinf(hours):
            yield f"Buying {offer.platform} never beats renting it: its electricity alone costs as much."
        else:
            use = f"{hours:,.0f} hours of use ({figure(hours / 24)} days)"
            yield f"Buying {offer.platform} beats renting it after {use}."


def cost_notes(found: Costs) -> Iterator[str]:
    for title, ranking in found.rankings.items():
        if len(logs := ranking.epochs) > 1:
            have = f"the logs have {min(logs)} to {max(logs)} epochs"
            yield f"{title}: {have}, so only the first {min(logs)} of each are compared."
    if unpriced := listed(row.platform for row in found.rows if row.price_per_hour is None):
        yield f"No price for {unpriced}: name it in a --prices file, or give --price on the run."
    if alone := listed(row.title for row in found.rows if not row.baseline):
        yield f"The baseline has no figure for {alone}, so those have no ratio."
    for offer in found.offers:
        if origin := ", ".join(filter(None, (offer.source, offer.date))):
            yield f"The price of {offer.platform} is from {origin}."


def cost_unit(advice: Advice) -> str:
    if not advice.program.tokens:
        return f"{STEPS_PRICED:,} steps"
    return "million output tokens" if advice.work.task.serves else "million tokens"


def step_title(advice: Advice) -> str:
    work, program = advice.work, advice.program
    model = program.name.rpartition(", ")[0]
    if work.task.serves:
        users = counted(work.batch, "user")
        return f"serving {model} to {users}, {work.sequence:,} tokens in and {work.output_tokens:,} out"
    if work.task.trains and work.has_whole_step:
        return (
            f"{'LoRA' if work.task.has_adapters else 'training'} of {model}, {work.batch:,} × {work.sequence:,} tokens"
        )
    return f"{program.workload} of {program.name}"


def scope(advice: Advice) -> str:
    """What the times are of."""
    if not advice.program.model:
        return "Time is for the file's products on one device. It does not say what else the work does, or if it fits."
    if not advice.work.has_whole_step:
        return (
            "Only the products are known, since no real runs of such a model were fitted. Time is for those on one "
            "device. A real step is slower, and has no cost here."
        )
    what = "between one user's tokens" if advice.work.task.writes else "for a whole step"
    return f"Time is {what}, on that many devices under a good current engine."


def option_title(advice: Advice, option: Option) -> str:
    several = f"{option.devices} × " if (option.devices or 1) > 1 else ""
    precision = f" in {option.precision}" if len({x.precision for x in (option, *advice.shortlist)}) > 1 else ""
    return f"{several}{option.seller.name}{precision}"


def _verdict(advice: Advice, word: str, lowest: list[Option], text: Callable[[Option], str], unit: str) -> str:
    first, *others = lowest
    how = "measured" if all(option.basis == "measured" for option in lowest) else "estimated"
    if not others:
        return f"The {word} is {option_title(advice, first)}: {text(first)} {unit}, {how}."
    each = [f"{option_title(advice, first)} ({text(first)} {unit}, {how})"]
    each += [f"{option_title(advice, option)} ({text(option)})" for option in others]
    return f"The {word} is too close to call between {listed(each, MOST_NAMED)}."


def _none(advice: Advice) -> str:
    timed = [option for option in advice.options if option.setup]
    if not timed:
        return "No device both holds this work and has a time for its precision."
    best = min(timed, key=lambda option: (-option.tokens, option.seconds))
    speed = f", at {figure(1 / best.seconds, 2)} tokens a second for each user" * advice.work.task.writes
    return f"No device will do. The nearest is {option_title(advice, best)}{speed}: {best.shortfall}."


def _job(advice: Advice, option: Option) -> Iterator[str]:
    if hours := advice.hours(option):
        price = advice.job_cost(option)
        costs = f" and {money(price, advice.currency, 2)}" if price else ""
        yield f"On {option_title(advice, option)} the job takes about {figure(hours, 2)} hours{costs}."


def verdicts(advice: Advice) -> list[str]:
    if not advice.fastest:
        return [_none(advice)]

    def cost(option: Option) -> str:
        return money(option.cost, advice.currency, 2)

    def speed(option: Option) -> str:
        return figure(option.tokens_per_s, 2) or duration(option.seconds)

    said, fits = [], " that fits" if advice.program.model else ""
    if advice.cheapest:
        said.append(_verdict(advice, f"cheapest{fits}", advice.cheapest, cost, f"per {cost_unit(advice)}"))
    unpriced = (option for option in advice.options if not option.reason and option not in advice.fitting)
    is_narrowed = any(it.seconds < advice.fastest[0].seconds and it.seller.price is None for it in unpriced)
    word = f"fastest{fits} {'and has' if fits else 'with'} a price" if is_narrowed else f"fastest{fits}"
    is_partly = advice.program.model and not advice.work.has_whole_step
    unit = "for the products" if is_partly else "tokens a second" if advice.program.tokens else "a step"
    return [
        *said,
        _verdict(advice, word, advice.fastest, speed, unit),
        *_job(advice, (advice.cheapest or advice.fastest)[0]),
    ]


def settling_command(advice: Advice) -> str:
    """That measures the shortlist. "" if it has been measured."""
    return command("run", **advice.flags_to_measure) if advice.flags_to_measure else ""
