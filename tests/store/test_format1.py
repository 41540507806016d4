"""Runs of the release that wrote format 1 give the same cells and figures, and can be carried on."""

import csv
import json
import shutil
from pathlib import Path

import pytest

import flopgrid as api
from flopgrid.cli.main import parse
from flopgrid.devices.detect import detect
from flopgrid.store.records import FORMAT
from helpers import flopgrid, records, rows

RUNS = Path(__file__).parents[1] / "fixtures" / "format-1-workloads"
PRINTED = sorted(RUNS.glob("*/expected/*.csv"))


def as_numbers(row, names):
    """Figures to nine digits: the order of a sum may change the last ones."""

    def number(text):
        try:
            return f"{float(text):.9g}"
        except ValueError:
            return text

    return {name: number(row[name]) for name in names}


def turned_round(row):
    speedup, low, high = (str(1 / float(row[name])) for name in ("speedup", "high", "low"))
    return {**row, "a": row["b"], "b": row["a"], "speedup": speedup, "low": low, "high": high}


@pytest.mark.parametrize("path", PRINTED, ids=lambda path: f"{path.parents[1].name}-{path.stem}")
def test_the_same_rows_as_that_release_printed(path, capsys):
    command, args = parse([path.stem, str(path.parents[1]), "--format", "csv"])
    command.execute(args)
    expected, found = (list(csv.DictReader(text.splitlines())) for text in (path.read_text(), capsys.readouterr().out))
    if path.stem == "compare":  # it had no row for a step
        found = [row for row in found if row["size"] != "whole step"]
    assert len(found) == len(expected)
    for old, new in zip(expected, found, strict=True):
        names = set(old)
        if (path.parents[1].name, path.stem) == ("passes", "compare"):  # it took the first line stored for the baseline
            old = turned_round(old)
        if old.get("size") == "whole step":  # it never found a step's winner from the paired rounds
            names.remove("winner")
        assert as_numbers(new, names) == as_numbers(old, names)


def cut_short(tmp_path, name, lines):
    folder = shutil.copytree(RUNS / name, tmp_path / name, ignore=shutil.ignore_patterns("finished", "expected"))
    kept = (folder / "cells.jsonl").read_text().splitlines(keepends=True)[:lines]
    # A run is resumed only on the hardware that began it.
    text = "".join(kept).replace(records(RUNS / name)[0]["hardware"], detect(["cpu"])[0].hardware)
    (folder / "cells.jsonl").write_text(text)
    return folder, text


def identities(table):
    return sorted(map(tuple, table[["contender", "workload", "precision", "size", "label", "count", "status"]].values))


def test_it_is_resumed_with_its_old_lines_untouched(tmp_path):
    folder, kept = cut_short(tmp_path, "programs", 9)
    flopgrid("run", "--resume", folder, "--runtime", "current")
    assert (folder / "cells.jsonl").read_text().startswith(kept)
    assert sum(cell.get("stage") != "scout" for cell in records(folder)) == len(records(RUNS / "programs"))
    assert identities(api.load(folder)) == identities(api.load(RUNS / "programs"))
    assert set(api.matrix(folder).query("size == 'whole step'")["status"]) == {"ok"}
    assert json.loads((folder / "run.json").read_text())["format"] == FORMAT


def test_it_is_reproduced_and_its_steps_are_compared(tmp_path):
    found = rows("reproduce", RUNS / "programs", "--runtime", "current", "--out", tmp_path / "again")
    assert identities(api.load(tmp_path / "again")) == identities(api.load(RUNS / "programs"))
    assert {row["workload"] for row in found if row["size"] == "whole step"} == {
        "shapes",
        "model-train",
        "model-decode",
    }


def test_its_int4_step_keeps_the_int4_attention_that_was_measured():
    assert set(api.load(RUNS / "decode")["precision"]) == {"int4"}
    assert api.matrix(RUNS / "decode").query("size == 'whole step'")["status"].tolist() == ["ok"]


def test_its_timeouts_still_fail_the_gate(tmp_path):
    folder, _ = cut_short(tmp_path, "shapes", 0)
    (cell,) = records(RUNS / "shapes")
    cell |= {"status": "too_slow", "reason": "no answer within the timeout of 120 s"}
    (folder / "cells.jsonl").write_text(json.dumps(cell) + "\n")
    flopgrid("compare", RUNS / "shapes", folder, "--fail-if-slower", "5%", code=1)
