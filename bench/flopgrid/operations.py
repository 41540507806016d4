"""What flopgrid does with stored runs and questions. The commands print these, and the Python functions return them.

Each function takes values that have been checked, and a `warn` for whatever it passes over. Most return an `Output`,
whose parts are functions, so that only the form that is asked for gets built.

A contender is a framework with its settings, and a cell is one contender's outcome for one operation. A program is a
list of products with counts, such as a model's, and a step is that list in one precision.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from flopgrid.analysis import matrix as matrices
from flopgrid.analysis.advice.shortlist import Advice
from flopgrid.analysis.cost import CostRow, Purchase, costs
from flopgrid.analysis.history import Judge, series_of
from flopgrid.analysis.pairs import Pairing
from flopgrid.analysis.pricing import Prices
from flopgrid.analysis.products import products as products_of
from flopgrid.analysis.proxy import ProxyCheck, proxy_check
from flopgrid.analysis.results import CellResult, KnownProgram, Machine, Result, notes_of
from flopgrid.analysis.table import Table, table_of
from flopgrid.display import advice_sheets, listings
from flopgrid.display.catalogue_sheets import CatalogueListing
from flopgrid.display.cost_sheets import cost_sheets, proxy_sheets
from flopgrid.display.export import CELL_COLUMNS, Export
from flopgrid.display.history_sheets import history_export, history_sheets
from flopgrid.display.output import Output
from flopgrid.display.summary import Summary
from flopgrid.display.wording import advice as advice_words
from flopgrid.display.wording import answer, changes
from flopgrid.display.wording import prices as price_words
from flopgrid.errors import Say, UsageError
from flopgrid.grouping import grouped
from flopgrid.inputs.values import Shape
from flopgrid.invocation import command
from flopgrid.paths import page_path
from flopgrid.spec.keys import Spec
from flopgrid.spec.prices import read_prices
from flopgrid.spec.question import Question
from flopgrid.store.read import Run, read_measured_runs, read_runs

_FEW_DEVICES = 6  # how many devices `advise` shows without --all


class _CellsSheet(NamedTuple):
    """What the cells on one sheet of `flopgrid cells` have in common."""

    machine: Machine
    run: Run
    device: str
    workload: str

    @classmethod
    def of(cls, result: CellResult) -> _CellsSheet:
        return cls(result.source.machine, result.source.run, result.cell.device, result.work.workload)


class _ComparisonsSheet(NamedTuple):
    """What the comparisons on one sheet of `flopgrid compare` have in common, on their side b."""

    hardware: str
    workload: str
    program: KnownProgram | None

    @classmethod
    def of(cls, result: Result) -> _ComparisonsSheet:
        return cls(result.source.machine.hardware, result.work.workload, result.program)


def _table(paths: list[Path], warn: Say) -> Table:
    return table_of(read_measured_runs(paths, warn))


def _prices(file: Path | None, warn: Say) -> Prices:
    return read_prices(file, warn) if file else []


def cells(paths: list[Path], warn: Say) -> Output:
    """List every cell of the runs."""
    table = _table(paths, warn)
    results = table.every_cell
    # Where like cards of a machine were measured together, each sheet has to name its card.
    with_like_cards = {result.source.machine for result in table.cells if result.cards}
    groups = grouped(results, _CellsSheet.of)
    return Output(
        lambda: Export.of(results, CELL_COLUMNS),
        lambda: (listings.cells_sheet(rows, sheet.machine in with_like_cards) for sheet, rows in groups.items()),
        notes=notes_of(results),
    )


def matrix(
    paths: list[Path],
    warn: Say,
    sizes: Sequence[Shape] = (),
    metric: str = "speed",
    prices: Path | None = None,
    frameworks: Sequence[str] = (),
    precisions: Sequence[str] = (),
) -> Summary:
    """Return the matrix of the runs, with its answer. Any `frameworks` or `precisions` narrow it to those."""
    offers = _prices(prices, warn)
    table = _table(paths, warn)
    if frameworks or precisions:
        table = matrices.selected(table, frameworks, precisions)
    return Summary.of(table, sizes, metric, offers)


def pairing(paths: list[Path], warn: Say, baseline: str | None, margin: float | None, drift: float | None) -> Pairing:
    """Pair the results that are to be compared: the contenders within one run, or the same results in two runs."""
    if len(paths) > 2 or (baseline and len(paths) > 1):
        raise UsageError("compare takes one run, with --baseline if you like, or two runs")
    return Pairing.of([read_measured_runs([path], warn) for path in paths], baseline, margin, drift)


def compare(paired: Pairing) -> Output:
    """List the verdicts of a pairing, and what else differs between its two sides."""
    groups = grouped(paired.comparisons, lambda comparison: _ComparisonsSheet.of(comparison.b))
    differences = [*changes.differences(paired), *changes.luck(paired)]
    return Output(
        lambda: Export.of(paired.comparisons, listings.COMPARISON_COLUMNS),
        lambda: map(listings.comparisons_sheet, groups.values()),
        lambda: [differences],
        notes=notes_of(result for comparison in paired.comparisons for result in (comparison.a, comparison.b)),
        beside_data=differences,
    )


def history(paths: list[Path], warn: Say, margin: float | None, drift: float | None) -> Output:
    """List each cell over time, with the runs in which it changed."""
    table = _table(paths, warn)
    series = series_of(table, Judge(margin, drift))
    why_no_series = "no cell was measured twice on one machine. Measure again, or name the folder above the runs"
    return Output(
        lambda: history_export(series),
        lambda: history_sheets(series),
        lambda: [changes.history(series)],
        notes=notes_of(table.results),
        why_empty="" if series else why_no_series,
    )


def proxy(paths: list[Path], warn: Say) -> Output:
    """Set the speed-ups that matmul predicts beside those that training got."""
    checks = proxy_check(matrices.matrix(_table(paths, warn)))
    if not checks:
        raise UsageError(
            "the proxy check needs matmul and training for two contenders, precisions or devices. "
            f"Measure them with `{command('run', workload='matmul,training')}`"
        )
    return Output(
        lambda: Export.of_records(ProxyCheck, checks),
        lambda: proxy_sheets(checks),
        lambda: [answer.proxy_checks(checks)],
    )


def cost(
    paths: list[Path], warn: Say, prices: Path | None, baseline: str | None, purchase: Purchase | None = None
) -> Output:
    """List the time and cost of each entry of the matrix. With a `purchase`, also weigh buying against renting."""
    offers = _prices(prices, warn)
    entries = matrices.matrix(_table(paths, warn))
    costing = costs(entries, offers, baseline, purchase)
    return Output(
        lambda: Export.of_records(CostRow, costing.rows),
        lambda: cost_sheets(costing.rows),
        lambda: [price_words.choices(costing), price_words.buying(costing)],
        notes=notes_of(entry.result for entry in entries),
        remarks=list(price_words.cost_notes(costing)),
    )


def hardware(warn: Say, prices: Path | None, precision: str | None) -> Output:
    """List the catalogue of published peaks."""
    listing = CatalogueListing.of(_prices(prices, warn), precision)
    return Output(listing.export, listing.sheets)


def products(spec: Spec) -> Output:
    """List the products of the spec's programs, without measuring them."""
    rows = products_of(spec)
    return Output(
        lambda: Export.of(rows, listings.PRODUCT_COLUMNS),
        lambda: map(listings.products_sheet, grouped(rows, lambda row: row.program.workload).values()),
        notes=spec.notes,
        remarks=spec.descriptions,
    )


def _require_whole_step(question: Question) -> None:
    """Raise UsageError if only some of the work's products were read, since their sum would not be a step's time."""
    if question.program.partial:
        notes = " ".join(question.program.named_notes)
        raise UsageError(f"{notes} Until then, `advise --each` has the times of the products that were read")


def advise(
    question: Question,
    paths: list[Path],
    warn: Say,
    prices: Path | None,
    each: bool = False,
    every_device: bool = False,
) -> Output:
    """Say what to rent for the work. Measurements in the runs at `paths` take the place of estimates.

    With `each`, the rows are the work's single products.
    """
    if not each:
        _require_whole_step(question)
    offers = _prices(prices, warn)
    measured = table_of(read_runs(paths, warn)) if paths else None
    advice = Advice.of(question, offers, measured)
    verdicts = [] if question.program.partial else advice_words.verdicts(advice)
    settling = advice_words.settling_command(advice)  # It measures what the estimates leave open.
    has_examples = any(option.rental and option.rental.price.is_example for option in advice.options)
    price_caveats = [advice_words.EXAMPLE_PRICES] if has_examples else []
    output = Output(
        lambda: advice_sheets.advice_export(advice),
        lambda: [advice_sheets.advice_sheet(advice, None if every_device else _FEW_DEVICES, every_device)],
        lambda: [verdicts],
        attrs=lambda: {"verdicts": verdicts, "command": settling},
        notes=[*question.program.named_notes, *advice.price_notes],
        beside_data=[
            advice_words.scope(advice),
            *advice_words.assumptions(advice),
            *price_caveats,
            *verdicts,
        ],
        next_step=["", advice_words.TO_SETTLE, f"    {settling}"] if settling else [],
    )
    if each:
        output.export = lambda: advice_sheets.each_export(advice)
        output.sheets = lambda: advice_sheets.each_sheets(advice)
        output.sentences = lambda: [["Each time is for one call on one device.", *verdicts]]
    return output


def report(
    paths: list[Path],
    warn: Say,
    out: Path,
    prices: Path | None,
    baseline: str | None,
    question: Question | None,
    charts: Path | None = None,
) -> Path:
    """Write the HTML page, and return its path. With `question`, the page also says what to rent for it."""
    from flopgrid.display.page import Report  # the chart library is slow to import

    page = page_path(out)
    offers = _prices(prices, warn)
    skipped: list[str] = []

    def warn_and_count(text: str) -> None:
        skipped.append(text)
        warn(text)

    if question:
        _require_whole_step(question)
    table = _table(paths, warn_and_count)
    advice = Advice.of(question, offers, table) if question else None
    Report.of(table, offers, baseline, len(skipped), advice).save(page, warn, charts)
    return page
