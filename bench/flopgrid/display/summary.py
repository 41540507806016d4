"""Gathers the matrix of stored runs with its answer, warnings and other sentences.

The terminal, matrix.md, the page and Python all take them from here. An entry is one box of the matrix: the result of
one contender (a framework with its settings) for one piece of work. The main entries are those of the work that is
nearest to the user's own. The answer says what to use for that work, and its pick is what it chose.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from flopgrid.analysis import findings, siblings
from flopgrid.analysis.advice.expected import Expectation, expectations, far_below
from flopgrid.analysis.answer import Answer, main_entries, other_steps
from flopgrid.analysis.diagnostics import Diagnostic, Topic, diagnostics, far_slower
from flopgrid.analysis.matrix import Entry, matrix
from flopgrid.analysis.pricing import Prices, Pricing
from flopgrid.analysis.proxy import ProxyCheck, proxy_check
from flopgrid.analysis.results import Machine, notes_of
from flopgrid.analysis.table import Table
from flopgrid.display.export import Export, matrix_export
from flopgrid.display.matrix_sheets import brief_sheets, expected_sheets, full_sheets
from flopgrid.display.metrics import METRICS, SPEED, Metric, Reading
from flopgrid.display.output import Output
from flopgrid.display.sheet import Sheet
from flopgrid.display.wording import answer as answer_words
from flopgrid.display.wording import diagnostics as diagnostic_words
from flopgrid.display.wording import evidence
from flopgrid.display.wording.words import listed
from flopgrid.files import write_whole
from flopgrid.inputs.values import Shape
from flopgrid.invocation import for_others

_FEW_CALLS = 3  # faster calls, on the first screen
_MOST_CALLS = 16  # and in all
_FEW_MACHINES = 8  # on the first screen
_HOW_TO_SHARE = (
    "To share this run, read its `run.json`, and send the folder: `tar -czf run.tar.gz FOLDER`.  \n"
    "Whoever unpacks it sees it with `flopgrid matrix FOLDER`, and repeats it with `flopgrid reproduce FOLDER`."
)
_MOST_DIAGNOSTICS = 12  # of one topic
_MOST_GAINS = 4
_MOST_FAR_SLOWER = 8
_MOST_COMMANDS = 4


@dataclass
class Summary:
    """The matrix of a table of results in one metric. Each finding about it is worked out when it is first needed."""

    table: Table
    entries: list[Entry]
    metric: Metric
    pricing: Pricing

    @classmethod
    def of(
        cls, table: Table, sizes: Sequence[Shape] = (), metric: str = "speed", prices: Prices | None = None
    ) -> Summary:
        entries = matrix(table, sizes)
        return cls(table, entries, METRICS[metric], Pricing((entry.result.source for entry in entries), prices or []))

    # Findings

    @cached_property
    def main(self) -> list[Entry]:
        return main_entries(self.entries)

    @cached_property
    def answer(self) -> Answer | None:
        return Answer.of(self.entries, self.main, self.pricing)

    @cached_property
    def other_answers(self) -> list[Answer]:
        """The answers for the user's other models, steps and files, one for each."""
        answers = []
        for main in other_steps(self.entries, self.main):
            of_step = [entry for entry in self.entries if entry.result.program is main[0].result.program]
            answers.append(Answer.of(of_step, main, self.pricing))
        return list(filter(None, answers))

    @property
    def answered(self) -> list[Entry]:
        """The entries of all the work that has an answer, with the products of each model."""
        leaders = [*self.main, *(answer.pick.leader for answer in self.other_answers)]
        programs = {entry.result.program for entry in leaders if entry.result.program}
        main = set(self.main)
        return [entry for entry in self.entries if entry in main or entry.result.program in programs]

    @cached_property
    def diagnostics(self) -> list[Diagnostic]:
        return diagnostics(self.entries, self._picked_machine)

    @cached_property
    def proxy(self) -> list[ProxyCheck]:
        return proxy_check(self.entries)

    @cached_property
    def expected(self) -> dict[Entry, Expectation]:
        return expectations(self.entries) if self.metric is SPEED else {}

    @cached_property
    def _has_several_machines(self) -> bool:
        return len({entry.result.source.machine for entry in self.entries}) > 1

    @cached_property
    def _picked_machine(self) -> Machine | None:
        return self.answer.pick.leader.result.source.machine if self.answer else None

    def _on_the_picked_machine(self, entries: list[Entry]) -> list[Entry]:
        return [entry for entry in entries if entry.result.source.machine is self._picked_machine]

    # Sentences

    @property
    def notes(self) -> list[str]:
        return notes_of(entry.result for entry in self.entries)

    def precision_gains(self) -> list[str]:
        """Return what a lower precision gains for the answer's work, on its machine."""
        if self.answer is None or self.answer.is_spoilt or self.answer.is_from_one_process:
            return []
        lower = findings.lower_precisions(self._on_the_picked_machine(self.main), most=1)
        return [answer_words.lower_precisions(gains, says_where=bool(self.other_answers)) for gains in lower]

    def answer_sentences(self) -> list[str]:
        """Return what to use, and what a lower precision gains there."""
        sentences = [*answer_words.answer(self.answer), *self.precision_gains()]
        for other in self.other_answers:
            sentences += answer_words.answer(other)
        return [*sentences, *answer_words.on_servers(self.main)]

    def diagnostics_on(self, *topics: Topic) -> list[str]:
        """Return a sentence for each diagnostic, topic by topic. Of very many machines, the last are only counted."""
        sentences = []
        for topic in topics:
            of_topic = [diagnostic for diagnostic in self.diagnostics if diagnostic.topic is topic]
            shown = of_topic[:_MOST_DIAGNOSTICS]
            rest = of_topic[_MOST_DIAGNOSTICS:]
            sentences += [diagnostic_words.sentence(diagnostic, self._has_several_machines) for diagnostic in shown]
            if rest:
                sentences.append(diagnostic_words.likewise(rest))
        return sentences

    def hardware_faults(self) -> list[str]:
        """Return a sentence for each device that is far slower than expected, slower than its like, or throttled."""
        slow_nodes = siblings.slow_nodes(self.table.cells)
        slow_cards = siblings.slow_cards([entry.result for entry in self.entries])
        slow = [*slow_nodes, *slow_cards]
        below = [diagnostic_words.far_below(machine, shares) for machine, shares in far_below(self.expected).items()]
        return [*below, *map(diagnostic_words.slow_sibling, slow), *self.diagnostics_on(Topic.THROTTLED)]

    def warnings(self) -> list[str]:
        """Return the sentences that could change a decision."""
        pressing = (topic for topic in Topic if topic.is_pressing and topic is not Topic.THROTTLED)
        return [*self.hardware_faults(), *self.diagnostics_on(*pressing), *self._unlike_measured()]

    def _unlike_measured(self) -> list[str]:
        """Return what sets the main entries apart, other than their device and their contender."""
        measured = [entry for entry in self.main if entry.speed]
        on_one_machine = self._on_the_picked_machine(measured)
        return [*evidence.different_versions(measured), *evidence.separate_runs(on_one_machine)]

    def faster_calls(self, verbose: bool) -> list[str]:
        """Return sentences on the calls that beat a framework's plain one, first those in the picked precision.

        Unless `verbose`, they are only the picked machine's.
        """
        calls = findings.faster_calls(self.entries if verbose else self._on_the_picked_machine(self.entries))
        if self.answer:
            picked = self.answer.pick.leader.result.work.precision
            calls.sort(key=lambda call: call.entry.result.work.precision != picked)
        shown = calls[: _MOST_CALLS if verbose else _FEW_CALLS]
        return list(answer_words.faster_calls(shown, verbose and self._has_several_machines))

    def contests(self) -> list[str]:
        """Return who wins where, and what a lower precision gains beyond the answer's own work."""
        spoken_of = set(self._on_the_picked_machine(self.main))
        others = [entry for entry in self.entries if entry not in spoken_of]
        others = [entry for entry in others if entry.result.work.is_headline or entry.result.is_a_step]
        all_gains = findings.lower_precisions(others, _MOST_GAINS)
        lower = (answer_words.lower_precisions(gains, says_where=True) for gains in all_gains)
        return [*answer_words.of_contests(findings.telling_contests(self.entries)), *lower]

    def explanations(self) -> list[str]:
        """Return the sentences that explain figures, and are not pressing enough for the first screen."""
        slower = far_slower(self.entries)[:_MOST_FAR_SLOWER]
        return [
            *(diagnostic_words.far_slower(finding, self._has_several_machines) for finding in slower),
            *self.diagnostics_on(*(topic for topic in Topic if not topic.is_pressing)),
        ]

    def sentences(self, verbose: bool = False) -> list[list[str]]:
        """Return the sentences under the matrix, in groups. Only the metric of speed has any."""
        if self.metric is not SPEED:
            return []
        first = [*self.answer_sentences(), *self.warnings(), *self.faster_calls(verbose)]
        first += answer_words.proxy_checks(self.proxy)
        return [first, self.contests(), self.explanations()] if verbose else [first]

    def provenance(self) -> Iterator[str]:
        """Yield when and with what versions the runs were measured, and the commands that repeat them."""
        sources = self.pricing.sources
        runs = sorted({source.run for source in sources}, key=lambda run: run.manifest.created)
        dates = " to ".join(dict.fromkeys(run.manifest.created[:10] for run in (runs[0], runs[-1])))
        versions = [
            f"{source.framework} {source.environment.version}" for source in sources if source.environment.version
        ]
        versions += [f"flopgrid {run.manifest.flopgrid}" for run in runs]
        yield f"Measured {'from' if ' ' in dates else 'on'} {dates}, with {listed(versions, 12)}."
        commands = (f"`{for_others(run.manifest.command)}`" for run in reversed(runs))
        yield f"To repeat it: {listed(commands, _MOST_COMMANDS)}"

    # Tables

    def read(self, entry: Entry) -> Reading:
        return self.metric.read(entry.result, self.pricing.price_of) if entry.speed else Reading(None)

    def export(self) -> Export:
        picked = self.answer.pick.front_runners if self.answer and self.answer.is_proven else []
        return matrix_export(self.entries, self.metric.name, self.read, picked)

    def first_sheets(self, entries: list[Entry]) -> list[Sheet]:
        """Return the sheets of the first screen. Of many machines, it shows the picked one and the fastest others."""
        machines = list(dict.fromkeys(entry.result.source.machine for entry in entries))
        if len(machines) <= _FEW_MACHINES:
            return brief_sheets(entries, self.metric, self.read)
        ranked = [*self._on_the_picked_machine(self.main), *sorted(self.main, key=lambda entry: -entry.speed)]
        ranked_machines = [entry.result.source.machine for entry in ranked]
        in_order = list(dict.fromkeys([*ranked_machines, *machines]))
        shown = set(in_order[:_FEW_MACHINES])
        shown_entries = [entry for entry in entries if entry.result.source.machine in shown]
        sheets = brief_sheets(shown_entries, self.metric, self.read)
        sheets[-1].reasons.append(f"`flopgrid matrix --verbose` has all {len(machines):,} devices")
        return sheets

    def sheets(self, verbose: bool = False) -> list[Sheet]:
        if not verbose:
            return self.first_sheets(self.entries)
        return [*full_sheets(self.entries, self.metric, self.read), *expected_sheets(self.expected)]

    def output(self, verbose: bool = False) -> Output:
        return Output(
            self.export,
            lambda: self.sheets(verbose),
            lambda: self.sentences(verbose),
            self.provenance,
            lambda: {"answer": self.answer_sentences(), "warnings": self.warnings()},
            self.notes,
        )

    def save(self, folder: Path) -> None:
        write_whole(folder / "matrix.md", f"{self.output().markdown()}\n{_HOW_TO_SHARE}\n".encode())
        write_whole(folder / "matrix.csv", self.export().csv().encode())
