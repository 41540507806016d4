import pytest

import flopgrid as api
import made_up
from flopgrid.store.records import Yardstick
from helpers import flopgrid, rows
from made_up import cell


def day(folder, number, gflops, machine=1.0, name="torch", version="2.12", **fields):
    """A run in which the machine had that share of its usual speed."""
    speed = gflops if isinstance(gflops, str) else gflops * machine
    found = cell(name, speed, framework="torch", race=str(number), **fields)
    if found.median_s:
        reference_s = 0.02 / machine
        found.stage = "final"
        found.yardstick = Yardstick("same", reference_s, found.low_s / reference_s, found.high_s / reference_s)
    made_up.write(
        folder / str(number), [found], created=f"2026-03-{number:02}T08:00:00.000Z", packages={"torch": version}
    )


def verdicts(folder):
    return [row["verdict"] if row["changed"] == "True" else "" for row in rows("history", folder)]


def test_a_change_is_found_with_what_changed_there_and_a_slow_day_is_not_one(tmp_path):
    day(tmp_path, 1, 100)
    day(tmp_path, 2, 100, machine=0.7)
    day(tmp_path, 3, 80, name="torch==2.13", version="2.13")
    day(tmp_path, 4, 80, version="2.13")
    assert verdicts(tmp_path) == ["", "", "slower", ""]
    found = api.history(tmp_path)
    assert found["machine_speedup"][1] == pytest.approx(0.7)
    assert found["speedup"][2] == pytest.approx(0.8, rel=0.01)
    text = " ".join(flopgrid("history", tmp_path).stdout.split())
    assert (
        "2026-03-03 08:00: torch became slower in fp32 1024 (0.80×). In its environment, torch was 2.12, is 2.13"
        in text
    )


def test_a_creep_is_found_once_it_adds_up(tmp_path):
    for number, speed in enumerate((100, 97, 94, 91, 91), 1):
        day(tmp_path, number, speed)
    assert verdicts(tmp_path) == ["", "", "", "slower", ""]


def test_a_crowded_run_is_no_change_and_a_lost_cell_is_one(tmp_path):
    day(tmp_path, 1, 100)
    day(tmp_path, 2, 30, other_cores=1.5)
    for number, speed in enumerate((100, "failed", "failed", 100), 3):
        day(tmp_path, number, speed)
    assert verdicts(tmp_path) == ["", "", "", "lost", "", "back"]


def test_machines_are_kept_apart_and_one_run_has_no_history(tmp_path):
    day(tmp_path, 1, 100)
    day(tmp_path, 2, 50, platform="another")
    assert "no cell was measured twice" in flopgrid("history", tmp_path, code=2).stderr


def test_the_report_charts_it(tmp_path):
    for number, speed in enumerate((100, 100, 70), 1):
        day(tmp_path, number, speed)
    flopgrid("report", tmp_path, "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "fp32 over time" in page
    assert "torch became slower" in page
