"""Writes the sentences that open the HTML report: what to use, its price, and how sure that is.

They are for a reader who has never used flopgrid. A decision comes either from the answer of measured runs, whose pick
is a contender (a framework with its settings), or from advice on what to rent, whose options are devices.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from flopgrid.analysis.advice.option import Option
from flopgrid.analysis.advice.shortlist import MOST_NAMED, Advice
from flopgrid.analysis.answer import Answer
from flopgrid.analysis.cost import Choice
from flopgrid.analysis.matrix import Contest, Entry
from flopgrid.display.wording import advice as advice_words
from flopgrid.display.wording import answer as answer_words
from flopgrid.display.wording.words import counted, duration, exact_money, figure, listed, money, times
from flopgrid.frameworks import frameworks
from flopgrid.spec.contenders import Contender
from flopgrid.workloads.programs.models.records import DECODING, LORA, PREFILL, TRAINING

_VERBS = {DECODING: "write text with", PREFILL: "run", TRAINING: "train", LORA: "fine-tune"}


@dataclass(frozen=True)
class Decision:
    """One recommendation at the top of the page."""

    headline: str
    support: list[str]  # how sure it is, and the alternatives


def plain_name(entry: Entry) -> str:
    """Return a contender as a stranger would call it: "TensorFlow on 1 thread", and not "tf 1t"."""
    source = entry.result.source
    label = entry.result.record.contender
    declared = (contender for contender in source.run.manifest.spec.contenders if contender.name == label)
    contender = next(declared, Contender(label, source.framework))
    words = [frameworks()[source.framework].title if source.framework in frameworks() else source.framework]
    if contender.version or contender.python or contender.image:
        words.append(contender.version or source.environment.version)
    if contender.function:
        words = [f"your own function {contender.function.rpartition(':')[2]}"]
    if contender.mode != "auto":
        words.append(f"in {contender.mode} mode")
    if contender.threads or source.contender != label:
        words.append(f"on {counted(source.environment.threads, 'thread')}")
    if contender.env or contender.packages:
        words.append("with your own settings")
    return " ".join(words)


def _with_label(entry: Entry) -> str:
    """Return the plain name, with what the tables call it if that is not evident."""
    source = entry.result.source
    return plain_name(entry) + ("" if source.contender == source.framework else f" ({source.contender} in the tables)")


def _purpose(entry: Entry) -> str:
    """Return the words that open a headline, and say what work it is about."""
    work = entry.result.work
    known = entry.result.program
    if known and work.workload in _VERBS:
        model, _, step = known.program.name.rpartition(", ")
        return f"To {_VERBS[work.workload]} {model} ({step})"
    if known:
        return f"For the matrix products of {known.program.name or work.workload}"
    if work.is_headline:
        return "For large matrix products" if entry.matrix_size else f"For matrix products of size {entry.item}"
    return f"For {answer_words.task_title(entry)}"


def _how_sure(pick: Contest) -> Iterator[str]:
    leader, *alternatives = pick.front_runners
    if leader.result.source.machine.traits is None:
        yield "This is from your own logs, which flopgrid cannot verify."
    if pick.verdict == "faster":
        lead = answer_words.ratio(pick.lead_over_second)
        yield f"It is proven {lead} as fast as the next best, {_with_label(pick.entries[1])}."
    elif alternatives:
        names = listed(map(_with_label, alternatives), MOST_NAMED, "or")
        if pick.is_close:
            yield f"You may as well use {names}: the difference is proven small."
        else:
            yield f"It read fastest, but that is not proven: {names} may be as fast."
    else:
        yield "Nothing else was measured for this work."
    if leader.result.source.contender != leader.result.source.framework:
        yield f"The tables call it {leader.result.source.contender}."


def _other_machines(answer: Answer) -> Iterator[str]:
    ranking = answer.machines
    if len(ranking.choices) < 2:
        return
    word = "cheap" if ranking.cheapest else "fast"
    _, *tied = ranking.cheapest or ranking.fastest
    if tied:
        names = listed((choice.result.source.machine.name for choice in tied), MOST_NAMED, "or")
        yield f"Another machine may be as {word}: {names}."
    elif ranking.cheapest:
        yield "No other machine with a price is as cheap."
    else:
        yield "No other machine is as fast."


def _price(choice: Choice | None, currency: str) -> str:
    if choice is None or choice.price is None:
        return ""
    return f", for {answer_words.cost(choice, currency)} at {exact_money(choice.price, currency)} an hour"


def _undecided(answer: Answer) -> Decision:
    """Return the decision for an answer that is not proven, with the reason."""
    leader = answer.pick.leader
    if answer.is_a_bound:
        why = answer.unrun[0].record.reason if answer.unrun else "this run has only its products"
        headline = f"{_purpose(leader)}, expect {answer_words.bound(answer)}."
        return Decision(headline, [f"That is what its products alone allow. The model itself has no figure: {why}."])
    if answer.is_spoilt:
        why = "Its figures are unfinished, or were taken while the machine was busy."
    elif answer.is_from_one_process:
        why = "Each contender ran in one process only, which may have been lucky."
    else:
        precisions = listed((comparison.b.work.precision for comparison in answer.undecided), last="or")
        why = f"It cannot tell whether {precisions} is faster."
    return Decision(f"{_purpose(leader)}, this run does not settle what to use.", [why, "It should be measured again."])


def of_a_measurement(answer: Answer) -> Decision:
    """Return the decision on which contender, precision and machine to use."""
    if not answer.is_proven:
        return _undecided(answer)
    leader = answer.pick.leader
    result = leader.result
    choice = next((choice for choice in answer.machines.choices if choice.entry is leader), None)
    has_precision = result.source.machine.traits and not result.work.workload_rules.only_precision
    what = plain_name(leader) + (f" in {result.work.precision}" if has_precision else "")
    where = result.source.machine.name
    price = _price(choice, answer.currency)
    headline = f"{_purpose(leader)}, use {what} on {where}: {answer_words.speeds([leader])}{price}."
    support = [*_how_sure(answer.pick), *_other_machines(answer)]
    return Decision(headline, support if price else [*support, "No price was given."])


def _need(advice: Advice) -> str:
    """Return the words that open a rental's headline, and say what work it is for."""
    work = advice.question
    model = advice_words.model_name(advice)
    if not advice.program.model:
        return f"For the matrix products of {advice.program.name}"
    if work.task.writes:
        return f"To serve {model}{advice_words.audience(advice)}"
    tokens = f" on {work.tokens:,.0f} tokens" if work.tokens else ""
    return f"To {_VERBS[advice.program.workload]} {model}{tokens}"


def _what_it_gives(advice: Advice, option: Option) -> str:
    """Return what the rental comes to."""
    if job_cost := advice.job_cost(option):
        return f"about {figure(advice.hours(option), 2)} hours and {money(job_cost, advice.currency, 2)} in all"
    if option.cost is None:
        return f"about {duration(option.seconds)} for {'a step' if option.setup else 'its products'}"
    cost = f"about {money(option.cost, advice.currency, 2)} per {advice_words.cost_unit(advice)}"
    if advice.question.fills_to_target and option.service:
        return f"it holds about {counted(option.service.most_users, 'user')}, at {cost} when full"
    return cost


def _how_sure_of_a_rental(advice: Advice, option: Option) -> Iterator[str]:
    if option.basis == "measured":
        yield "This was measured."
    else:
        low_s, high_s = option.range_s
        span = f"{times(option.seconds / high_s)} to {times(option.seconds / low_s)}"
        yield f"This is an estimate: expect a real speed of {span} the estimated one."
    if advice.question.ranks_by_price:
        yield advice_words.if_slow(advice, option)
    if option.rental and option.rental.price.is_example:
        yield "The price is a dated example, and not a quote."


def _alternative(advice: Advice, option: Option) -> str:
    price = advice_words.hourly(advice, option)
    return advice_words.option_title(advice, option) + (f" ({price})" if price else "")


def of_a_rental(advice: Advice) -> Decision:
    """Return the decision on what to rent: the cheapest option that will do, or the fastest if none has a cost."""
    if not advice.fitting:
        return Decision(f"{_need(advice)}, no device will do.", [advice_words.none_will_do(advice)])
    best, *close = advice.cheapest or advice.fastest
    price = f" at {advice_words.hourly(advice, best)}" if best.price is not None else ""
    title = advice_words.option_title(advice, best)
    what = title if "×" in title else f"one {title}"
    support = list(_how_sure_of_a_rental(advice, best))
    word = "cheap" if advice.cheapest else "fast"
    if close:
        alternatives = listed((_alternative(advice, option) for option in close), MOST_NAMED, "or")
        support.append(f"The estimates cannot tell it from {alternatives}, which may be as {word}.")
    elif len(advice.fitting) > 1:
        support.append(f"It is clearly the {word}est of those that will do.")
    support += advice_words.least_rented(advice)
    return Decision(f"{_need(advice)}, rent {what}{price}: {_what_it_gives(advice, best)}.", support)
