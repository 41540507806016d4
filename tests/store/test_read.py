import json
from functools import reduce
from pathlib import Path

import pytest

import flopgrid as api
import made_up
from flopgrid.spec.keys import Spec
from flopgrid.store.records import FORMAT
from helpers import ROOT, flopgrid, records, rows
from made_up import cell

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_every_format_version_opens_whole(version):
    folder = FIXTURES / f"format-{version}"
    stored, table = records(folder), api.load(folder)
    assert table["status"].tolist() == [cell["status"] for cell in stored]
    assert table["median_s"].dropna().tolist() == [cell["median_s"] for cell in stored if cell["status"] == "ok"]
    assert set(table.loc[table["status"] == "ok", "runtime"]) == {"docker"}
    assert "paired rounds" in set(api.compare(folder)["method"])


def test_the_reference_runs_open_whole():
    done = flopgrid("matrix", ROOT / "results" / "reference")
    assert not done.stderr
    assert all(name in done.stdout for name in ("torch", "tf", "jax", "numpy"))


def test_what_is_damaged_is_named_and_skipped(tmp_path):
    for name in ("good", "manifest", "lines", "future"):
        made_up.write(tmp_path / name, [cell(name, framework="torch"), cell(name, size=512, framework="torch")])
    (tmp_path / "manifest" / "run.json").write_text('{"format": 1, "id"')
    (tmp_path / "future" / "run.json").write_text('{"format": 99}')
    first, second = records(tmp_path / "lines")
    lines = [b"\x00\xff", json.dumps({**first, "median_s": 0}).encode(), b"[]", json.dumps(second).encode()]
    (tmp_path / "lines" / "cells.jsonl").write_bytes(b"\n".join(lines))

    assert [(row["contender"], row["m"]) for row in rows("cells", tmp_path)] == [
        ("good", "1024"),
        ("good", "512"),
        ("lines", "512"),
    ]
    said = flopgrid("matrix", tmp_path).stderr
    assert all(
        text in said
        for text in ("manifest/run.json is damaged", "Upgrade flopgrid", "line 1 and 1 more: damaged", "line 3: this")
    )
    assert "is damaged" in flopgrid("matrix", tmp_path / "manifest", code=2).stderr


def test_nothing_to_read(tmp_path):
    assert "flopgrid run`" in flopgrid("matrix", tmp_path, code=2).stderr
    assert "make bench" in flopgrid("matrix", cwd=tmp_path, env={"FLOPGRID_MAKE": "1"}, code=2).stderr


@pytest.mark.parametrize(
    ("path", "value", "said"),
    [
        ("case.operation.precision", "fp6", "the precision 'fp6'"),
        ("case.operation.kind", "fft", "the operation 'fft'"),
        ("case.workload", "fft", "the workload 'fft'"),
        ("device", "npu:1", "the device 'npu:1'"),
        ("status", "postponed", "'postponed'"),
    ],
)
@pytest.mark.parametrize("command", ["matrix", "cost", "compare"])
def test_a_line_of_a_later_release_is_named_and_skipped(tmp_path, command, path, value, said):
    made_up.write(tmp_path, [cell("torch"), cell("jax"), cell("tf")])
    lines = records(tmp_path)
    *parents, key = path.split(".")
    reduce(dict.get, parents, lines[2])[key] = value
    (tmp_path / "cells.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    done = flopgrid(command, tmp_path)
    assert "skipped line 3" in done.stderr
    assert said in done.stderr
    assert "jax" in done.stdout
    assert "tf" not in done.stdout.split()


def test_a_later_releases_spec_is_not_carried_on(tmp_path):
    made_up.write(tmp_path, [cell()], spec=Spec(precisions=("fp32", "fp6")))
    for words in (["run", "--resume"], ["reproduce"]):
        assert "'fp6', which this flopgrid does not know" in flopgrid(*words, tmp_path, code=2).stderr
