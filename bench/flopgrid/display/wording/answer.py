"""Writes the sentences under the matrix: what to use, who wins where, what a precision gains, and faster calls.

A contender is a framework with its settings, and an entry is its result for one piece of work. A contest has the
entries that did the same work. Its front runners are the leader and those that are not proven slower. The
pick is the contest that the answer recommends. A step is the matrix products of one unit of the user's work, such as a
training step.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from flopgrid.analysis.answer import Answer
from flopgrid.analysis.compare import Comparison
from flopgrid.analysis.cost import Choice
from flopgrid.analysis.findings import FasterCall, LowerPrecisions, support
from flopgrid.analysis.matrix import Contest, Entry
from flopgrid.analysis.proxy import ProxyCheck
from flopgrid.analysis.results import PRODUCTS_ONLY
from flopgrid.display.order import precisions_of
from flopgrid.display.wording.words import counted, duration, figure, listed, money, times, unit_for
from flopgrid.grouping import grouped
from flopgrid.invocation import again, command
from flopgrid.model.precisions import BASELINE
from flopgrid.stats.passes import FEWEST_PASSES
from flopgrid.stats.verdict import Speedup

_MOST_MACHINES = 6
_MOST_SENTENCES = 6  # about the draws on one machine
_WIDE = 1.35  # A ratio whose interval spans more than this is given as that interval, and not as one figure.
_LONGER = 3  # The run that is to settle a question gets this many times the budget.


def _who(entry: Entry) -> str:
    return entry.result.source.contender


def _are(names: list[str], most: int = 6) -> str:
    return f"{listed(names, most)} {'is' if len(names) == 1 else 'are'}"


def ratio(lead: Speedup) -> str:
    return f"{times(lead.low)} to {times(lead.high)}" if lead.high / lead.low > _WIDE else times(lead.value)


def task_title(entry: Entry) -> str:
    """Return the name of an entry's work. It is empty for the plain products of a device's own matrix."""
    work = entry.result.work
    program = entry.result.program
    if program:
        return " of ".join(filter(None, (work.workload, program.program.name)))
    if work.is_headline:
        return f"size {entry.item}" if entry.item and not entry.matrix_size else entry.item
    return f"{work.workload} {entry.item}".strip() if entry.result.source.machine.traits else work.workload


def speeds(entries: list[Entry]) -> str:
    """Return the range of these entries' speeds, in the unit that suits their work. They must have done the same."""
    result = entries[0].result
    times_s = sorted(entry.result.median_s or 0 for entry in entries)
    if result.tokens:
        texts = [figure(result.tokens / seconds) for seconds in reversed(times_s)]
        unit = "tokens a second"
    elif result.is_a_step or not result.source.machine.traits:  # Only an imported log has no traits.
        texts = list(map(duration, times_s))
        unit = "a step" if result.is_a_step else "an epoch"
    else:
        slowest_first = sorted(entry.speed for entry in entries)
        shown = unit_for(result.work.unit, slowest_first)
        texts = list(map(shown.figure, slowest_first))
        unit = shown.name
    ends = dict.fromkeys((texts[0], texts[-1]))
    speeds_text = f"{' to '.join(ends)} {unit}"
    return f"{speeds_text} ({PRODUCTS_ONLY})" if result.step else speeds_text


def _named(contest: Contest) -> str:
    """Return the contenders that may be fastest, with their precision where there was a choice of one."""
    result = contest.leader.result
    has_precision = result.source.machine.traits and not result.work.workload_rules.only_precision
    names = listed(map(_who, contest.front_runners), last="or")
    return f"{names} in {result.work.precision}" if has_precision else names


def _standing(pick: Contest) -> str:
    """Return the words after the pick's speed, which say how it stands against its rivals."""
    if pick.verdict == "faster":
        return f", {ratio(pick.lead_over_second)} as fast as {_who(pick.entries[1])}."
    if not pick.verdict:
        return "."
    text = ". It hardly matters which" if pick.is_close else ". None is proven fastest"
    slower = [_who(entry) for entry in pick.entries if entry not in pick.front_runners]
    return text + (f"; {_are(slower)} slower." if slower else ".")


def cost(choice: Choice, currency: str) -> str:
    """Return what a choice costs. The sum of a step's products gives only a lower bound."""
    tokens = choice.result.tokens
    unit, scale = ("million tokens", 1000 / tokens) if tokens else (choice.unit, 1)
    text = f"{money((choice.cost or 0) * scale, currency, 2)} per {unit}"
    return f"at least {text}" if choice.result.step else text


def _runner_up(
    lowest: list[Choice], choices: list[Choice], amount: Callable[[Choice], float | None], wording: str
) -> str:
    """Say how the next machine compares with the best in time or in cost, or which are too close to call.

    `lowest` are the best and those that it is not proven to beat. `wording` has a place for the ratio of `amount`.
    """
    best, *tied = lowest
    if tied:
        return f"{_are([choice.place for choice in tied], 3)} too close to call."
    others = [choice for choice in choices if choice is not best and amount(choice)]
    best_amount = amount(best)
    if not others or not best_amount:
        return ""
    second = min(others, key=lambda choice: amount(choice) or 0)
    factor = times((amount(second) or 0) / best_amount)
    return f"The next, {second.place}, {wording.format(factor)}."


def _of_machines(answer: Answer) -> Iterator[str]:
    """Yield what the pick costs, and how the other machines compare with its own."""
    choices = answer.machines.choices
    fastest = answer.machines.fastest
    cheapest = answer.machines.cheapest
    if not cheapest:
        if len(choices) > 1:
            runner_up = _runner_up(fastest, choices, lambda choice: choice.seconds, "takes {} as long")
            yield f"{runner_up} Give --prices to compare costs."
        return
    best_buy = cheapest[0]
    quickest = fastest[0]
    runner_up = _runner_up(cheapest, choices, lambda choice: choice.cost, "costs {} as much")
    yield f"That costs {cost(best_buy, answer.currency)}. {runner_up}"
    if best_buy not in fastest and quickest.entry.leads:
        price = f", for {cost(quickest, answer.currency)}" if quickest.cost is not None else "; it has no price"
        speed = f"{times(best_buy.seconds / quickest.seconds)} that speed"
        yield f"The fastest is {_named(quickest.entry.leads)} on {quickest.place}: {speed}{price}."


def _may_be(comparison: Comparison) -> str:
    precision = comparison.b.work.precision
    if comparison.doubt:
        return f"{precision}'s figure is in doubt"
    interval = f"{times(comparison.ratio.low)} to {times(comparison.ratio.high)}"
    return f"{precision} may be anywhere from {interval} {comparison.a.work.precision}"


def _no_answer(answer: Answer) -> str:
    """Say why the pick is not proven, and what to type next."""
    task = task_title(answer.pick.leader)
    for_task = f" for {task}" if task else ""
    if answer.is_spoilt:
        return f"There is no answer{for_task} yet: its figures are crowded or unfinished."
    manifest = answer.pick.leader.result.source.run.manifest
    if answer.is_from_one_process:
        is_curve = answer.pick.leader.result.record.stage == "curve"
        flags = {"sizes": answer.pick.leader.result.work.size} if is_curve else {}
        if manifest.spec.rounds < FEWEST_PASSES:
            fix = f"Allow at least {FEWEST_PASSES} rounds."
        else:
            fix = f"Measure again: `{again(manifest.command, **flags)}`"
        return f"This run cannot tell what to use{for_task}: one process of each may have been lucky. {fix}"
    precisions = [answer.pick.precision, *(comparison.b.work.precision for comparison in answer.undecided)]
    again_longer = again(
        manifest.command, precision=",".join(precisions), budget=f"{_LONGER * manifest.spec.budget:g}s"
    )
    why = listed(map(_may_be, answer.undecided))
    return f"This run cannot tell which precision to use{for_task}: {why}. To settle it: `{again_longer}`"


def _fastest_products(answer: Answer) -> Entry:
    return min((choice.entry for choice in answer.machines.choices), key=lambda entry: entry.result.median_s or 0)


def bound(answer: Answer) -> str:
    """Return the most that a model which was not run can reach."""
    result = _fastest_products(answer).result
    assert result.median_s is not None
    speed = f"{figure((result.tokens or 1) / result.median_s)} {'tokens' if result.tokens else 'steps'} a second"
    where = f" on {result.source.machine.name}" if len(answer.machines.choices) > 1 else ""
    return f"at most {speed} in {result.work.precision}{where}"


def _only_a_bound(answer: Answer) -> str:
    """Say what a model that was not run can reach, without recommending a framework for it."""
    why = answer.unrun[0].record.reason if answer.unrun else "this run has only its products"
    return (
        f"For {task_title(_fastest_products(answer))}, expect {bound(answer)}, from its {PRODUCTS_ONLY}. "
        f"The model itself has no figure: {why}."
    )


def on_servers(main: list[Entry]) -> list[str]:
    """Return the caveat of a model that was timed on an accelerator, one call at a time."""
    timed = [entry.result for entry in main if entry.speed and entry.result.is_whole_model]
    if all(result.source.machine.is_cpu or result.work.operation.backward for result in timed):
        return []
    advise = command("advise", model="NAME", task="serve")
    return [f"A server with graphs and batching is faster than this. For an estimate of one: `{advise}`"]


def answer(finding: Answer | None) -> list[str]:
    """Return the sentences that say what to use, or why this run cannot tell."""
    if finding is None:
        return []
    if finding.is_a_bound:
        return [_only_a_bound(finding)]
    if not finding.is_proven:
        return [_no_answer(finding)]
    pick = finding.pick
    task = task_title(pick.leader)
    places = {choice.entry: choice.place for choice in finding.machines.choices}
    where = f" on {places[pick.leader]}" if len(places) > 1 else ""
    lead = f"For {task}, use" if task else "Use"
    sentences = [f"{lead} {_named(pick)}{where}: {speeds(pick.front_runners)}{_standing(pick)}", *_of_machines(finding)]
    if finding.share_of_products:
        sentences[0] += f" In {_who(pick.leader)}, products are {finding.share_of_products:.0%} of this step."
    if finding.exceptions:
        sentences.append(f"It depends on the work: {' '.join(_wins(finding.exceptions))}")
    return [text.strip() for text in sentences]


def _where(entry: Entry) -> str:
    """Return the words that name an entry's work and precision, in a list of who wins where."""
    work = entry.result.work
    program = entry.result.program
    if work.is_headline:
        return f"{work.precision} {entry.item}".strip()
    if work.workload_rules.only_precision:
        return f"{work.workload} {work.workload_rules.sheet or entry.item}"
    if entry.result.is_a_step and program and program.title:
        return f"{work.workload} {work.precision} of {program.title}"
    if entry.result.is_a_step or not work.has_flops:
        return f"{work.workload} {work.precision}"
    return f"{work.workload} {work.precision} {entry.item}"


def _wins(contests: list[Contest]) -> list[str]:
    """Return a sentence for each contender that is proven fastest somewhere, with its lead over the second."""

    def place_and_lead(contest: Contest) -> str:
        lead = f"{times(contest.lead_over_second.value)} {_who(contest.entries[1])}"
        return f"{_where(contest.leader)} ({lead})"

    proven = (contest for contest in contests if contest.verdict == "faster")
    by_winner = grouped(proven, lambda contest: _who(contest.leader))
    return [f"{name} is fastest in {listed(map(place_and_lead, won))}." for name, won in by_winner.items()]


def _draws(contests: list[Contest]) -> Iterator[str]:
    drawn = (contest for contest in contests if contest.verdict in ("tie", "unclear"))
    alike = grouped(drawn, lambda contest: (contest.verdict, listed(sorted(map(_who, contest.front_runners)))))
    for (verdict, names), draws in list(alike.items())[:_MOST_SENTENCES]:
        places = listed(_where(contest.leader) for contest in draws)
        yield f"{names} tie in {places}." if verdict == "tie" else f"No clear winner between {names} in {places}."


def of_contests(contests: list[Contest]) -> list[str]:
    """Return who wins and who draws where. Of several machines, each gets one paragraph."""
    machines = grouped(contests, lambda contest: contest.leader.result.source.machine)
    paragraphs = []
    for machine, on_machine in list(machines.items())[:_MOST_MACHINES]:
        sentences = [*_wins(on_machine), *_draws(on_machine)]
        if len(machines) > 1 and sentences:
            paragraphs.append(f"On {machine.name}: {' '.join(sentences)}")
        else:
            paragraphs += sentences
    return paragraphs


def lower_precisions(lower: LowerPrecisions, says_where: bool = False) -> str:
    """Say what each lower precision gains over the fastest fp32, or that none is proven to gain."""
    machine = lower.base.result.source.machine
    by_verdict = grouped(lower.gains, lambda entry: lower.gains[entry].verdict)
    where = " ".join(filter(None, (task_title(lower.base), f"on {machine.name}")))
    base = f"{BASELINE} ({where})" if says_where else BASELINE

    def precisions(entries: list[Entry]) -> str:
        return listed(precisions_of(entries), 12, "or")

    def gain(entry: Entry) -> str:
        who = f" in {_who(entry)}" if lower.has_several_contenders else ""
        return f"{entry.result.work.precision} gives {ratio(lower.gains[entry].ratio)}{who}"

    if faster := by_verdict.get("faster"):
        others = [entry for entry in lower.gains if entry not in faster]
        rest = f"; no gain is proven for {precisions(others)}" if others else ""
        return f"Over the fastest {base}, {listed(map(gain, faster), 12)}{rest}."
    lacking = precisions([entry for entry in lower.gains if support(entry.result).arithmetic == "emulated"])
    why = f": this {machine.traits.noun} has no {lacking} instructions" if lacking and machine.traits else ""
    return f"No lower precision is proven faster than {base}{why}."


def faster_calls(calls: list[FasterCall], names_machine: bool) -> Iterator[str]:
    """Yield a sentence for each line of code that is faster than its framework's plain call."""
    for call in calls:
        result = call.entry.result
        work = result.work
        words = [_who(call.entry), work.precision]
        if not work.is_headline:
            words.append(work.workload)
        if result.program and result.program.title:
            words.append(f"of {result.program.title}")
        if not (result.is_a_step or (result.cell and result.cell.matrix_size)):
            words.append(f"at {work.size}")
        if names_machine:
            words.append(f"on {result.source.machine.name}")
        gain = f"{'makes the step' if result.is_a_step else 'is'} {figure(call.factor, 2)}× as fast"
        yield f"{' '.join(filter(None, words))}: `{result.record.best_call}` {gain}."
    if any(re.search(r"\bw\b", call.entry.result.record.best_call) for call in calls):
        yield "There, `w` is `b` stored transposed, as a linear layer keeps its weights."


def proxy_checks(every: list[ProxyCheck]) -> Iterator[str]:
    """Yield how often matmul speed predicted training speed, for each kind of thing that was compared."""
    for between, checks in grouped(every, lambda check: check.between).items():
        holding = sum(check.verdict == "holds" for check in checks)
        text = f"Between {between}, matmul predicts training in {holding} of {counted(len(checks), 'comparison')}"
        failing = {check.model for check in checks if check.verdict != "holds"}
        if always := [check.model for check in checks if check.model not in failing]:
            text += f" (always for {listed(always)})"
        if wrong := [check for check in checks if check.verdict == "misleads"]:
            worst = max(wrong, key=lambda check: check.gap)
            text += (
                f", and misleads in {len(wrong)} ({listed((check.model for check in wrong), 8)}). The worst is "
                f"{worst.model} ({worst.held_fixed}): matmul puts {worst.b} at {times(worst.predicted)} {worst.a}, "
                f"and training at {times(worst.measured)}"
            )
        yield text + "."
