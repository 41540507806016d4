import json
from pathlib import Path

import pytest

import flopgrid as api
import made_up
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
    assert all(text in said for text in ("manifest/run.json is damaged", "Upgrade flopgrid", "line 1 and 2 more"))
    assert "is damaged" in flopgrid("matrix", tmp_path / "manifest", code=2).stderr


def test_nothing_to_read(tmp_path):
    assert "make bench" in flopgrid("matrix", tmp_path, code=2).stderr
    assert "make bench" in flopgrid("matrix", cwd=tmp_path, code=2).stderr
