"""Stored runs never mislead: a row is one contender as it last was."""

import pytest

import flopgrid as api
import made_up
from flopgrid.spec.load import load_spec
from helpers import flopgrid, rows, spec_file
from made_up import cell

LATER = "2026-06-01T00:00:00.000Z"


def shown(folder):
    return {
        (row.size, row.status, round(row.gflops, -1) if row.status == "ok" else None)
        for row in api.matrix(folder).itertuples()
    }


@pytest.mark.parametrize(
    "change",
    [
        {"version": "2.0"},
        {"source_hash": "edited"},
        {"library": "another BLAS"},
        {"spec": load_spec(contender=[{"name": "torch", "framework": "torch", "env": {"A": "b"}}])},
        {"spec": load_spec(contender=[{"name": "torch", "framework": "torch", "mode": "compiled"}])},
    ],
    ids=["version", "source", "library", "env", "mode"],
)
@pytest.mark.parametrize("fields", [{}, {"other_cores": 1.5}, {"stage": "partial"}], ids=["idle", "crowded", "stopped"])
def test_what_another_build_did_is_left_out(tmp_path, change, fields):
    made_up.write(tmp_path / "old", [cell(size=128), cell(size=256)])
    made_up.write(tmp_path / "new", [cell(gflops=10, size=128, time=LATER, **fields)], **change)
    assert shown(tmp_path) == {("128", "ok", 10)}
    assert api.matrix(tmp_path, precision="fp32")["size"].tolist() == ["128"]
    assert len(api.load(tmp_path)) == 3


def test_the_same_build_keeps_what_earlier_runs_measured_however_it_was_asked_for(tmp_path):
    made_up.write(tmp_path / "old", [cell(size=128), cell(size=256)])
    made_up.write(tmp_path / "new", [cell(gflops=10, size=128, time=LATER)], spec=load_spec(framework="torch"))
    assert shown(tmp_path) == {("128", "ok", 10), ("256", "ok", 100)}


@pytest.mark.parametrize(
    ("status", "cause", "replaces"),
    [
        ("failed", "", True),
        ("wrong_result", "", True),
        ("unsupported", "", True),
        ("out_of_memory", "", True),
        ("too_slow", "timeout", True),
        ("too_slow", "budget", False),
        ("unavailable", "", False),
    ],
)
def test_a_newer_failure_replaces_an_older_speed(tmp_path, status, cause, replaces):
    made_up.write(tmp_path / "old", [cell()])
    made_up.write(tmp_path / "new", [cell(gflops=status, cause=cause, time=LATER)])
    assert shown(tmp_path) == {("1024", status, None) if replaces else ("1024", "ok", 100)}


@pytest.mark.parametrize(
    ("edited", "status", "code"),
    [("def matmul(a, b):\n    raise NotImplementedError\n", "unsupported", 1), ("import nonesuch\n", "unavailable", 1)],
)
def test_an_edited_function_does_not_keep_its_old_speed(tmp_path, edited, status, code):
    spec = spec_file(tmp_path, {"name": "mine", "function": "kernel.py:matmul"})
    for name, text, sizes, exit_code in (
        ("a", "def matmul(a, b):\n    return a @ b\n", "32,64", 0),
        ("b", edited, "32", code),
    ):
        (tmp_path / "kernel.py").write_text(text)
        flopgrid("run", spec, "--runtime", "current", "--sizes", sizes, "--out", tmp_path / name, code=exit_code)
    assert [(row["size"], row["status"]) for row in rows("matrix", tmp_path)] == [("32", status)]
    assert "use mine" not in flopgrid("matrix", tmp_path).stdout.lower()


def test_the_memory_roof_is_no_higher_than_a_cell_that_is_shown(tmp_path):
    thin = cell(gflops=5, case=made_up.product(64))
    made_up.write(tmp_path / "old", [cell(gflops=40, case=made_up.MEMORY)])
    saved_early = cell(gflops=30, case=made_up.MEMORY, stage="partial", time=LATER)
    made_up.write(
        tmp_path / "new", [saved_early, cell(gflops=20, case=made_up.MEMORY, stage="final", time=LATER), thin]
    )
    assert made_up.table(tmp_path).cells[0].source.roof_gbps == pytest.approx(20, rel=0.01)
