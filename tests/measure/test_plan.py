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
from helpers import flopgrid, rows
from made_up import CPU, H100, ZEN3
from simulated import Machine, moody

T4 = Device("cuda", "Tesla T4", capability=7.5, cpu=ZEN3)


def cpu(cores=2, *extensions, **fields):
    return replace(CPU, cpu=replace(ZEN3, cpus=tuple(range(cores)), cores=cores, extensions=extensions, **fields))


def planned(device=CPU, **keys):
    return plan_device(load_spec(device=device.kind, **keys), device, "venv")


def sizes(device, **keys):
    cells = [cell for cell in planned(device, **keys).cells if cell.matrix_size and not cell.gap]
    return {(cell.contender.name, cell.case.operation.precision): cell.case.operation.m for cell in cells}


@pytest.mark.parametrize(
    ("device", "side", "smaller"),
    [
        (CPU, 1024, {"torch": "bf16 fp16 int8", "numpy": "fp16 int8"}),
        (cpu(16, "avx512bw"), 2048, {"torch": "fp16 int8", "numpy": "fp16 int8"}),
        (cpu(96, "avx512bw", "avx512_fp16", "avx512_vnni"), 4096, {"numpy": "fp16 int8"}),
        (H100, 8192, {}),
        (T4, 4096, dict.fromkeys(("torch", "tf", "jax", "cupy"), "fp64")),
        (replace(H100, name="A card of next year"), 4096, {}),
    ],
)
def test_a_device_has_one_size_and_only_what_it_lacks_gets_a_smaller_one(device, side, smaller):
    found, small = sizes(device), 256 if device.kind == "cpu" else 2048
    expected = {(name, precision): small for name, precisions in smaller.items() for precision in precisions.split()}
    assert {key: size for key, size in found.items() if size != side} == expected
    assert len(found) > len(expected) + 10


def test_no_budget_changes_a_size_and_no_named_size_is_swapped():
    assert sizes(CPU, budget=0.1) == sizes(CPU, budget="10h") == sizes(CPU)
    assert {cell.case.operation.m for cell in planned(sizes=1024).cells} == {1024}


@pytest.mark.parametrize(("budget", "slowed"), [(0.01, 1), (4, 1), (300, 1), (4, 20)])
def test_neither_the_budget_nor_the_machines_speed_changes_what_is_measured(simulate, budget, slowed):
    machine = Machine(mood=lambda now: slowed * moody(0)(now), alternatives={"linear": 12, "out": 1})
    entries = matrix(simulate({"torch": 15, "jax": 15}, machine, precision="fp32,bf16", budget=budget, rounds=100))
    found = [(entry.result.work.size, entry.result.cell.call, entry.result.cell.best_call) for entry in entries]
    assert found == [(size, "plain(a, b)", "linear(a, b)") for size in ("1024", "1024", "256", "1024")]


def test_more_budget_buys_more_rounds_and_is_kept_to(simulate):
    rounds = []
    for budget in (10, 40):
        machine = Machine(mood=moody(0))
        table = simulate(
            {"torch": 100, "jax": 101, "tf": 99}, machine, precision="fp64,fp32,fp16", ladder=[512, 768], budget=budget
        )
        rounds.append(max(len(result.times) for result in table.cells))
        assert 0.5 * budget < machine.now < 1.1 * budget
    assert rounds[1] > 3 * rounds[0]


def test_named_sizes_end_when_their_verdicts_are_in(simulate):
    simulate({"torch": 100, "jax": 150}, machine := Machine(), sizes=1024, precision="fp32", yardstick="off")
    assert machine.now < 6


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
    plain, apart = (entry.result for entry in matrix(simulate({"jax": 100}, machine, rounds=40)))
    assert plain.cell.race != apart.cell.race
    assert len(plain.times) == len(apart.times) == 40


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
    assert seconds(precision="fp32", sizes=256) < 30 < 300 < seconds(precision="fp32", sizes=16384, memory_gb=100)


def test_a_dry_run_lists_the_very_cells_that_run(tmp_path):
    words = ["run", "--runtime", "current", "--framework", "numpy", "--precision", "fp32,tf32,int8", "--rounds", 3]
    words += ["--ladder", "64,512", "--yardstick", "off"]
    printed, listed = flopgrid(*words, "--dry-run").stdout, set()
    assert re.search(r"9 cells, in about \d+ s", printed)
    for size, block in re.findall(r"  matmul (\d+).*\n((?:    \w+ +numpy.*\n)+)", printed):
        for precision, smaller, gap in re.findall(r"(\w+) +numpy(?: at (\d+))?(?: \((\w+)\))?", block):
            listed.add((precision, smaller or size, gap or "ok"))
    flopgrid(*words, "--out", tmp_path)
    assert listed == {(row["precision"], row["size"], row["status"]) for row in rows("cells", tmp_path)}
    assert {("int8", "256", "ok"), ("int8", "512", "too_slow")} < listed
