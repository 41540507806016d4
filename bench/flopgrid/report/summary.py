"""The matrix with its findings and advice, as `run` prints it and leaves it in the run's folder."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from flopgrid.analysis import matrix
from flopgrid.analysis.explain import explain
from flopgrid.analysis.findings import findings
from flopgrid.analysis.metrics import with_metric
from flopgrid.report import data, markdown
from flopgrid.report.matrix_sheets import matrix_sheets
from flopgrid.report.sheet import Sheet
from flopgrid.store.write import write_whole


@dataclass
class Summary:
    best: pd.DataFrame  # a matrix with a metric

    @classmethod
    def of(cls, table: pd.DataFrame) -> Summary:
        return cls(with_metric(matrix.matrix(table), "speed"))

    def frame(self) -> pd.DataFrame:
        return self.best.assign(contender=self.best["row"])[[*matrix.COLUMNS, "metric", "value", "basis"]]

    def sheets(self) -> list[Sheet]:
        return matrix_sheets(self.best)

    def sentences(self) -> tuple[list[str], list[str]]:
        return findings(self.best), explain(self.best)

    def save(self, folder: Path) -> None:
        write_whole(folder / "matrix.md", markdown.document(self.sheets(), *self.sentences()).encode())
        write_whole(folder / "matrix.csv", data.to_csv(self.frame()).encode())
