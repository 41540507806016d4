"""What is cheapest and fastest: among the user's own machines, and among those to rent."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from flopgrid.analysis.advice.options import STEPS_PRICED, Option
from flopgrid.analysis.advice.shortlist import MOST_NAMED, Advice
from flopgrid.analysis.cost import Choice, Costs
from flopgrid.display.wording.words import duration, figure, listed, money
from flopgrid.invocation import command

BOUND = "Only products are counted, on one device and with no communication, so a real step is slower and costs more."
EXAMPLE_PRICES = "It uses example prices. Give your own with --prices."
TO_SETTLE = "Rent those, and measure them with their own addresses in place of these:"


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
    return "million tokens" if advice.program.tokens else f"{STEPS_PRICED:,} steps"


def option_title(advice: Advice, option: Option) -> str:
    several = f"{option.devices} × " if (option.devices or 1) > 1 else ""
    precision = f" in {option.step.precision}" if len({x.step.precision for x in advice.fitting}) > 1 else ""
    return f"{several}{option.name}{precision}"


def _verdict(advice: Advice, word: str, lowest: list[Option], text: Callable[[Option], str], unit: str) -> str:
    first, *others = lowest
    how = "measured" if all(option.basis == "measured" for option in lowest) else "estimated"
    if not others:
        return f"The {word} is {option_title(advice, first)}: {text(first)} {unit}, {how}."
    each = [f"{option_title(advice, first)} ({text(first)} {unit}, {how})"]
    each += [f"{option_title(advice, option)} ({text(option)})" for option in others]
    return f"The {word} is too close to call between {listed(each, MOST_NAMED)}."


def verdicts(advice: Advice) -> list[str]:
    if not advice.fastest:
        return ["No device has a time for this precision and a known memory."]

    def cost(option: Option) -> str:
        return money(option.cost, advice.currency, 2)

    def speed(option: Option) -> str:
        return figure(option.tokens_per_s, 2) or duration(option.seconds)

    said = []
    if advice.cheapest:
        said.append(_verdict(advice, "cheapest that fits", advice.cheapest, cost, f"per {cost_unit(advice)}"))
    unpriced = (option for option in advice.options if not option.reason and option.price is None)
    is_narrowed = advice.cheapest and any(option.seconds < advice.fastest[0].seconds for option in unpriced)
    word = "fastest that fits and has a price" if is_narrowed else "fastest that fits"
    unit = "tokens a second" if advice.program.tokens else "a step"
    return [*said, _verdict(advice, word, advice.fastest, speed, unit)]


def settling_command(advice: Advice) -> str:
    """That measures the shortlist. "" if it has been measured."""
    return command("run", **advice.flags_to_measure) if advice.flags_to_measure else ""
