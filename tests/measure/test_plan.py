"""The spec and the device decide the work. The budget and the machine's speed decide only its rounds."""

import re
from dataclasses import replace

import pytest

from flopgrid.analysis.matrix import matrix
from flopgrid.devices.device import Device
from flopgrid.measure.duration import estimate_s
from flopgrid.measure.plan import plan_device
from flopgrid.runtimes.environment import variables
from flopgrid.spec.load import load_spec
from helpers import flopgrid, latest, rows, spec_file
from made_up import CPU, H100, ZEN3
from plants import planted
from simulated import Machine, moody

T4 = Device("cuda", "Tesla T4", capability=7.5, cpu=ZEN3)
SLOW_IN_INT8 = {"name": "numpy", "env": planted("crawls-in-int8")}


def cpu(cores=2, *extensions, **fields):
    return replace(CPU, cpu=replace(ZEN3, cpus=tuple(range(cores)), cores=cores, extensions=extensions, **fields))


def planned(device=CPU, **keys):
    return plan_device(load_spec(device=device.kind, **keys), device)


def sizes(device, **keys):
    cells = [cell for cell in planned(device, **keys).cells if cell.matrix_size and not cell.gap]
    return {(cell.contender.name, cell.case.operation.precision): cell.case.operation.m for cell in cells}


@pytest.mark.parametrize(
    ("device", "side"),
    [
        (CPU, 1024),
        (cpu(16), 2048),
        (cpu(96), 4096),
        (H100, 8192),
        (T4, 4096),
        (replace(H100, name="A card of next year"), 4096),
    ],
)
def test_a_device_has_one_size(device, side):
    assert set(sizes(device).values()) == {side}


def test_no_budget_changes_a_size_and_no_named_size_is_swapped():
    assert sizes(CPU, budget=0.1) == sizes(CPU, budget="10h") == sizes(CPU)
    assert {cell.case.operation.m for cell in planned(sizes=1024).cells} == {1024}


@pytest.mark.parametrize(("budget", "slowed"), [(0.01, 1), (4, 1), (300, 1), (4, 20), (4, 0.2)])
def test_neither_the_budget_nor_the_machines_speed_changes_what_is_measured(simulate, budget, slowed):
    gains = {"fp32": 1, "bf16": 1 / 5, "fp16": 1 / 30}
    machine = Machine(mood=lambda now: slowed * moody(0)(now), waking=3, gains=gains, alternatives={"linear": 12})
    entries = matrix(simulate({"torch": 40}, machine, precision="fp32,bf16,fp16", budget=budget, rounds=30))
    measured = [(entry.result.work.size, entry.result.cell.call) for entry in entries]
    assert measured == [(size, "plain(a, b)") for size in ("1024", "1024", "256")]


def test_a_contender_that_is_slow_in_every_precision_is_judged_by_the_others(simulate):
    entries = matrix(simulate({"torch": 100, "numpy": 0.1}, machine := Machine(), precision="fp32"))
    assert [(entry.result.work.size, entry.winner) for entry in entries] == [("1024", True), ("256", False)]
    assert max(order.m for name, order in machine.prepared if name == "numpy") == 256


def test_a_slow_kernel_keeps_a_size_that_was_named(simulate):
    entries = matrix(simulate({"torch": 100, "numpy": 2}, precision="fp32", sizes=1024))
    assert [entry.result.work.size for entry in entries] == ["1024", "1024"]


def test_a_resumed_run_does_not_measure_a_shrunken_entry_again(tmp_path):
    words = ["--runtime", "current", "--spec", spec_file(tmp_path, SLOW_IN_INT8), "--precision", "int8", "--ladder", 64]
    run = tmp_path / "run"
    flopgrid("run", *words, "--rounds", 1, "--threads", 1, "--out", run)
    before = latest(run)
    assert [cell["case"]["operation"]["m"] for cell in before if cell.get("matrix_size")] == [256]
    flopgrid("run", "--resume", run)
    assert latest(run) == before


def test_more_budget_buys_more_rounds_and_is_kept_to(simulate):
    rounds = []
    for budget in (40, 160):
        machine = Machine(mood=moody(0))
        table = simulate(
            {"torch": 100, "jax": 101, "tf": 99}, machine, precision="fp64,fp32,fp16", ladder=[512, 768], budget=budget
        )
        rounds.append(max(len(result.times) for result in table.cells))
        assert 0.5 * budget < machine.now < 1.2 * budget
    assert rounds[1] > 3 * rounds[0]


def test_named_sizes_end_when_their_verdicts_are_in(simulate):
    simulate({"torch": 100, "jax": 150}, machine := Machine(), sizes=1024, precision="fp32", yardstick="off")
    assert machine.now < 20


def test_a_ladder_is_a_curve_that_never_feeds_the_matrix(simulate):
    table = simulate({"torch": 100}, precision="fp32", ladder=[128, 4096], rounds=8)
    assert {result.work.size: result.cell.stage for result in table.cells} == {
        "1024": "final",
        "128": "curve",
        "4096": "curve",
    }
    (entry,) = matrix(table)
    assert entry.speed < max(result.speed for result in table.cells)
    assert (entry.result.work.size, entry.matrix_size) == ("1024", 1024)


def test_a_precision_that_needs_its_own_process_gets_as_many_rounds(simulate):
    machine = Machine(mood=moody(0), own_process=("fp64",))
    plain, apart = (entry.result for entry in matrix(simulate({"jax": 100}, machine, rounds=12)))
    assert plain.cell.race != apart.cell.race
    assert len(plain.times) == len(apart.times) == 12


def test_a_case_that_fits_only_without_its_alternatives_is_measured_without_them():
    def cell(memory_gb):
        (found,) = planned(framework="numpy", precision="fp32", sizes=8192, memory_gb=memory_gb).cells
        return found.alternatives, found.gap and found.gap.status

    assert [cell(8), cell(4), cell(2)] == [(True, None), (False, None), (False, "out_of_memory")]


@pytest.mark.parametrize(
    ("device", "keys", "threads"), [(CPU, {}, None), (CPU, {"threads": 2}, "2"), (cpu(8, quota=3), {}, "3")]
)
def test_a_framework_keeps_its_own_allocator_and_unless_limited_its_own_threads(device, keys, threads):
    (worker,) = planned(device, framework="torch", **keys).workers
    assert variables(worker).get("OMP_NUM_THREADS") == threads
    assert not [name for name in variables(worker) if name.startswith("MALLOC")]


def test_the_estimate_grows_with_the_work_and_with_the_budget():
    def seconds(**keys):
        return estimate_s(found := planned(**keys), found.cells)

    assert 50 < seconds() < seconds(budget=300) < 400
    assert seconds(precision="fp32", sizes=256) < 40 < 300 < seconds(precision="fp32", sizes=16384, memory_gb=100)


def test_a_dry_run_lists_the_cells_that_run_and_says_what_may_shrink(tmp_path):
    words = ["run", "--runtime", "current", "--spec", spec_file(tmp_path, SLOW_IN_INT8), "--rounds", 1]
    words += ["--precision", "fp32,tf32,int8", "--ladder", "64,512", "--threads", 1]
    printed, listed = flopgrid(*words, "--dry-run").stdout, set()
    assert re.search(r"9 cells, in about \d+ s", printed)
    for size, block in re.findall(r"  matmul (\d+).*\n((?:    \w+ +numpy.*\n)+)", printed):
        for precision, gap in re.findall(r"(\w+) +numpy(?: 1t)?(?: \((\w+)\))?", block):
            listed.add((precision, size, gap or "ok"))
    assert "Sizes of matmul above 256 may shrink" in printed
    flopgrid(*words, "--out", tmp_path / "run")
    measured = {(row["precision"], row["size"], row["status"]) for row in rows("cells", tmp_path / "run")}
    assert listed - measured == {("int8", "1024", "ok"), ("int8", "512", "ok")}
    assert measured - listed == {("int8", "256", "ok"), ("int8", "512", "too_slow")}
