"""Fits the estimator of `flopgrid advise` to real times, and prints its errors on cards that it has not seen.

    python bench/fit_estimator.py TIMES.csv --source "whose they are" [--out FILE]

The file has the columns device (its name in the catalogue), m, n, k and microseconds, for bf16 products in layout NT.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from scipy.optimize import least_squares

from flopgrid.analysis.advice.curve import FITTED, Curve, Fitted, Load, Products
from flopgrid.analysis.advice.estimates import Model
from flopgrid.devices.catalogue import catalogue
from flopgrid.errors import UsageError
from flopgrid.inputs.tabular import read_table
from flopgrid.workloads.operation import Operation

PRECISION = "bf16"
COLUMNS = ("device", "m", "n", "k", "microseconds")
START = Curve(3e-6, 0.8, 0.85, 1e5, 1, 0.1, 2)
LOWEST, HIGHEST = Curve(1e-7, 0.1, 0.1, 1e2, 0.3, 1e-3, 1), Curve(1e-4, 1, 1, 1e8, 2, 3, 8)
TAILS = 0.06, 0.94
OUTLIER = 0.05  # larger errors, in the logarithm, count only in proportion


@dataclass
class Card:
    flops_per_s: float
    bytes_per_s: float
    operations: list[Operation]
    seconds: Any

    def __post_init__(self) -> None:
        self.products = Products(self.operations)
        self.load, self.large = Load.of(self.products, self.flops_per_s, self.bytes_per_s), self.products.is_large

    def over(self, curve: Curve) -> Any:
        """The real times over the predicted."""
        return self.seconds / curve.seconds(self.load)


def read_cards(path: Path) -> dict[str, Card]:
    rows, cards = read_table(path, COLUMNS, dict.fromkeys(COLUMNS, ())).rows, {}
    for name in dict.fromkeys(row.text("device") for row in rows):
        entry, own = catalogue().find(name), [row for row in rows if row.text("device") == name]
        if not entry or PRECISION not in entry.tflops or not entry.bandwidth_gbs:
            raise UsageError(f"the catalogue lacks the {PRECISION} peak or the bandwidth of {name}")
        operations = [Operation("product", PRECISION, *map(row.whole, "mnk"), layout="NT") for row in own]
        seconds = np.array([row.number("microseconds") for row in own]) / 1e6
        cards[name] = Card(entry.tflops[PRECISION] * 1e12, entry.bandwidth_gbs * 1e9, operations, seconds)
    if len(cards) < 3:
        raise UsageError("the ranges need at least three cards")
    return cards


def fit(cards: Iterable[Card]) -> Curve:
    chosen = list(cards)

    def errors(logs: Any) -> Any:
        return np.log(np.concatenate([card.over(Curve(*np.exp(logs))) for card in chosen]))

    start, lowest, highest = (np.log(astuple(curve)) for curve in (START, LOWEST, HIGHEST))
    best = least_squares(errors, start, bounds=(lowest, highest), loss="soft_l1", f_scale=OUTLIER)
    return Curve(*(float(f"{value:.4g}") for value in np.exp(best.x)))


def without(cards: dict[str, Card], name: str) -> dict[str, Card]:
    return {other: card for other, card in cards.items() if other != name}


def fitted_to(cards: dict[str, Card], source: str) -> Fitted:
    ratios = np.concatenate([card.over(fit(without(cards, name).values())) for name, card in cards.items()])
    large = np.concatenate([card.large for card in cards.values()])
    (a, b), (c, d) = (np.quantile(ratios[which], TAILS).round(3).tolist() for which in (large, ~large))
    return Fitted(
        source, PRECISION, fit(cards.values()), {name: fit([card]) for name, card in cards.items()}, (a, b), (c, d)
    )


def errors_table(cards: dict[str, Card]) -> str:
    """Neither the curve nor the range has seen the card that it is tried on."""
    lines = ["| Card left out | Plain roofline | Estimator | Inside the range |", "|---|--:|--:|--:|"]
    every = []
    for name, card in cards.items():
        others = fitted_to(without(cards, name), "")
        model = Model(others.general, card.flops_per_s, card.bytes_per_s, "datasheet")
        ranges = model.estimates(card.products, others)
        inside = [x.low_s <= seconds <= x.high_s for x, seconds in zip(ranges, card.seconds, strict=True)]
        every += inside
        plain, own = (
            np.median(np.abs(x - 1)[card.large])
            for x in (card.load.least_s / card.seconds, 1 / card.over(others.general))
        )
        lines.append(f"| {name} | {plain:.0%} | {own:.1%} | {np.mean(inside):.0%} |")
    return "\n".join([*lines, f"| All {len(every):,} products | | | {np.mean(every):.0%} |"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("times", type=Path)
    parser.add_argument("--source", required=True, help="the credit for the times")
    parser.add_argument("--out", type=Path, default=FITTED)
    args = parser.parse_args()
    try:
        cards = read_cards(args.times)
    except UsageError as error:
        parser.error(str(error))
    args.out.write_bytes(msgspec.json.format(msgspec.json.encode(fitted_to(cards, args.source)), indent=1) + b"\n")
    print(errors_table(cards))


if __name__ == "__main__":
    main()
