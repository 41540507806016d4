"""What shared rounds promise, on simulated machines."""

from itertools import count

import pytest

from flopgrid.analysis.diagnostics import Topic, diagnostics
from flopgrid.analysis.findings import gains
from flopgrid.analysis.matrix import matrix
from flopgrid.analysis.pairs import Pairing
from flopgrid.stats.verdict import known
from flopgrid.store.read import read_races, read_run
from simulated import GAINS, Machine, moody

RIVALS = {"torch": 100, "jax": 110, "numpy": 70}


def compared(*tables):
    return Pairing.of([table.runs for table in tables])


@pytest.mark.parametrize("seed", range(3))
def test_on_a_moody_machine_ratios_stars_and_curves_are_the_kernels_own(simulate, seed):
    speeds = RIVALS | {"jax": 130}
    table = simulate(speeds, Machine(seed, moody(seed)), precision="fp64,fp32,bf16", ladder="256,512", budget=600)
    entries = matrix(table)
    assert {(entry.result.cell.stage, entry.result.cell.race) for entry in entries} == {
        ("final", entries[0].result.cell.race)
    }
    assert [entry.result.source.contender for entry in entries if entry.winner] == ["jax"] * 3

    def own(result):
        size = result.work.operation.m
        return speeds[result.source.contender] * GAINS[result.work.precision] * size / (size + 50)

    for entry, gain in gains(entries).items():
        assert gain.ratio.value == pytest.approx(entry.speed / gain.a.speed)
        assert gain.ratio.value == pytest.approx(own(entry.result) / own(gain.a), rel=0.1)
    levels = [result.speed / own(result) for result in table.cells if result.speed]
    assert max(levels) / min(levels) < 1.15


def test_every_cell_is_in_a_stored_race_where_rivals_follow_each_other(simulate):
    table = simulate(RIVALS, sizes="256,512")
    race = read_races(table.runs[0].folder, print)[-1]
    assert (race.clock, race.schedule) == ("host", "turns")
    assert [entry.contender for entry in race.runners if entry.reference] == ["(yardstick)"]
    for result in table.cells:
        index = [(entry.contender, entry.case) for entry in race.runners].index(
            (result.cell.contender, result.cell.case)
        )
        assert (result.cell.race, len(result.times)) == (race.id, sum(index in turns for turns in race.order))
    cases = [race.runners[index].case for index in race.order[0] if not race.runners[index].reference]
    assert all(len(set(cases[start : start + 3])) == 1 for start in range(0, 12, 3))


def test_cases_share_finals_in_groups_that_fit_and_a_shapes_precisions_stay_together(simulate):
    machine = Machine(memory=6 * 10**9)
    table = simulate(RIVALS, machine, sizes=[2000, 2100, 2200, 2300, 2400, 2500], rounds=3)
    races = {(result.work.size, result.cell.race) for result in table.cells}
    assert len(races) == 6
    assert 1 < len({race for _, race in races}) < 6
    assert machine.most_held < machine.memory
    assert not any(machine.held.get(name, {}).keys() - {0} for name in RIVALS)


def by_name(table):
    return {(entry.result.source.contender, entry.result.work.precision): entry.result for entry in matrix(table)}


def after(moment_s, status, who=("jax", "fp64")):
    return lambda now, name, order: status if now > moment_s and (name, order.precision) == who else None


@pytest.mark.parametrize(("status", "kept"), [("out_of_memory", "ok"), ("failed", "failed")])
def test_only_a_fault_costs_the_rounds_that_were_proven_and_no_other_cell_suffers(simulate, status, kept):
    results = by_name(simulate(RIVALS, Machine(mood=moody(0), problem=after(8, status))))
    hit = results.pop(("jax", "fp64"))
    assert (hit.status, hit.cell.details.cut_short) == (kept, "it was out_of_memory" if kept == "ok" else "")
    assert {result.cell.stage for result in results.values()} == {"final"}
    assert len(known(hit.times)) < len(known(results["jax", "fp32"].times))


def test_a_contender_that_hangs_takes_none_of_the_others_time(simulate):
    def rounds(problem):
        results = by_name(simulate(RIVALS | {"jax": 130}, Machine(problem=problem), margin=0.001))
        return results["jax", "fp64"].status, len(results["torch", "fp32"].times)

    (_, usual), (status, beside_a_hang) = rounds(after(1e9, "")), rounds(after(3, "hang"))
    assert status == "failed"
    assert beside_a_hang >= 0.9 * usual


@pytest.mark.parametrize("crash_s", [2, 3.5, 6, 13])
def test_a_new_process_proves_none_of_the_rounds_of_one_that_died(simulate, crash_s):
    """Until the crash, and since the last check before it, fp32 skips half of its work."""
    start_s = max(0, crash_s - 1.5)

    def is_honest(now, name, order):
        return not (start_s < now <= crash_s and (name, order.precision) == ("jax", "fp32"))

    result = by_name(simulate(RIVALS, Machine(problem=after(crash_s, "failed"), is_honest=is_honest), margin=0.001))[
        "jax", "fp32"
    ]
    assert result.status == "wrong_result" or min(known(result.times)) > 0.7 * result.median_s


def test_a_crash_in_the_last_round_leaves_the_workers_other_cells_their_rounds(simulate):
    turns = count()

    def problem(now, name, order):
        return "failed" if order.precision == "fp64" and next(turns) > 2 else None

    results = by_name(simulate({"jax": 100}, Machine(problem=problem), rounds=3, yardstick="off"))
    assert (results["jax", "fp64"].status, len(known(results["jax", "fp32"].times))) == ("failed", 3)


@pytest.mark.parametrize("keys", [{"budget": 0.01}, {"rounds": 3}])
def test_however_short_the_rounds_a_crowd_is_seen(simulate, keys):
    machine = Machine(other_cores=lambda now: 1.5)
    entries = matrix(
        simulate({"torch": 450, "jax": 100}, machine, sizes=128, precision="fp32", yardstick="off", **keys)
    )
    assert [(entry.result.crowded, entry.winner) for entry in entries] == [(True, False)] * 2


def test_crowded_turns_are_set_aside_and_taken_again(simulate):
    def run(other_cores):
        table = simulate(RIVALS, Machine(other_cores=other_cores), sizes=1024, precision="fp32", margin=0.005)
        return [entry.result for entry in matrix(table)]

    for result, idle in zip(run(lambda now: now % 2.3 < 0.4), run(lambda now: 0), strict=True):
        assert None in result.times
        assert not result.crowded
        assert result.speed == pytest.approx(idle.speed, rel=0.05)


def test_a_run_that_is_crowded_throughout_is_marked_and_names_no_winner(simulate):
    entries = matrix(simulate(RIVALS, Machine(other_cores=lambda now: 1), sizes=1024))
    assert all(entry.result.crowded for entry in entries)
    assert not any(entry.winner for entry in entries)


@pytest.mark.parametrize("seed", range(10))
def test_a_build_that_is_twice_as_slow_fails_the_gate_beside_bursts_of_other_work(simulate, seed):
    machine = Machine(seed)
    machine.other_cores = lambda now: machine.draw.choice([0.5, 1, 2, 4])
    table = simulate({"numpy old": 100, "numpy new": 50}, machine, sizes=512, precision="fp32", budget=80, threads=1)
    assert compared(table).gate(0.05).slower


def test_the_yardstick_tells_a_slower_machine_from_slower_software(simulate):
    def run(torch, slowed):
        return simulate({"torch": torch, "jax": 100}, Machine(torch, lambda now: slowed), sizes=1024, precision="fp32")

    torch, jax = compared(run(100, 1), run(80, 1.4)).comparisons
    assert (torch.verdict, torch.method, jax.verdict) == ("slower", "the yardstick", "unclear")
    assert (torch.ratio.value, jax.ratio.value) == pytest.approx((0.8, 1), rel=0.05)
    assert (jax.raw_speedup, jax.machine_speedup) == pytest.approx((1 / 1.4, 1 / 1.4), rel=0.05)


def test_runs_without_a_yardstick_keep_the_wide_allowance(simulate):
    before = simulate({"torch": 100}, sizes=1024, precision="fp32", yardstick="off")
    (found,) = compared(before, simulate({"torch": 80}, sizes=1024, precision="fp32")).comparisons
    assert (found.verdict, found.method, found.machine_speedup) == ("unclear", "no shared turns, drift allowed", None)


def test_in_passes_a_workers_cases_share_rounds_and_a_late_lack_of_memory_keeps_the_first_pass(simulate):
    def problem(now, name, order):
        return "out_of_memory" if name == "torch" and "jax" in dict(machine.prepared) else None

    entries = matrix(simulate({"torch": 100, "jax": 100}, machine := Machine(problem=problem, memory=2 * 10**9)))
    assert {(entry.result.cell.stage, entry.result.cell.schedule) for entry in entries} == {("final", "passes")}
    assert {(e.result.source.contender, e.result.cell.is_repeated) for e in entries} == {
        ("torch", False),
        ("jax", True),
    }
    verdicts = {entry.result.source.contender: gain.verdict for entry, gain in gains(entries).items()}
    assert verdicts == {"torch": "unclear", "jax": "slower"}


def stored(folder):
    return list(read_run(folder, print).cells)


def interrupted_at(moment_s, fault=lambda now, name, order: None):
    def problem(now, name, order):
        if now > moment_s:
            raise KeyboardInterrupt
        return fault(now, name, order)

    return problem


def test_a_run_resumed_between_its_passes_ends_with_every_cell_repeated(simulate, tmp_path):
    def problem(now, name, order):
        if name == "torch" and "jax" in dict(stopped.prepared):
            raise KeyboardInterrupt

    speeds = {"torch": 100, "jax": 100}
    with pytest.raises(KeyboardInterrupt):
        simulate(speeds, stopped := Machine(problem=problem, memory=2 * 10**9))
    entries = matrix(simulate(speeds, Machine(memory=2 * 10**9), earlier=stored(tmp_path / "0")))
    assert [(entry.result.cell.stage, entry.result.cell.is_repeated) for entry in entries] == [("final", True)] * 4


def test_a_fault_is_on_the_disk_before_the_rounds_end(simulate, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        simulate(RIVALS, Machine(mood=moody(0), problem=interrupted_at(12, after(3, "failed"))))
    last = {(cell.contender, cell.case.operation.precision): cell for cell in stored(tmp_path / "0")}
    assert [key for key, cell in last.items() if cell.stage != "partial"] == [("jax", "fp64")]
    assert last["jax", "fp64"].status == "failed"


@pytest.mark.parametrize(("slowed", "told"), [(1.6, True), (1, False)])
def test_a_machine_with_two_speeds_is_called_unsteady(simulate, slowed, told):
    table = simulate(RIVALS, Machine(mood=lambda now: slowed if now % 4 < 2 else 1), sizes="256,512", budget=20)
    assert (Topic.UNSTEADY in {found.topic for found in diagnostics(matrix(table))}) == told


def test_a_kernel_that_misses_a_change_in_the_machine_is_not_called_slower(simulate):
    """The machine is 1.6 times as fast, of which fp32 gets most, and the emulated bf16 nothing."""

    def run(precision, speed, slowed):
        return simulate({"torch": speed}, Machine(mood=lambda now: slowed), sizes=1024, precision=precision)

    def verdict(precision, speed):
        (found,) = compared(run(precision, 100, 1.6), run(precision, speed, 1)).comparisons
        return found.verdict

    assert [verdict("fp32", 88), verdict("bf16", 100 / 1.6)] == ["unclear", "unclear"]
    assert [verdict("fp32", 70), verdict("bf16", 50)] == ["slower", "slower"]


@pytest.mark.parametrize("seed", range(5))
def test_a_lone_contender_races_until_it_can_be_told_from_another_run(simulate, seed):
    def run(speed):
        machine = Machine(seed + speed)
        machine.mood = lambda now: machine.draw.choice([1, 1, 1.2])
        return simulate({"torch": speed}, machine, sizes=1024, precision="fp32")

    (found,) = compared(run(130), run(100)).comparisons
    assert found.verdict == "slower"
