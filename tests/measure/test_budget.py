"""How far a simulated run climbs, and what it spends."""

import pytest

from flopgrid.analysis.matrix import matrix
from flopgrid.measure.budget import Budget
from flopgrid.measure.forecast import Forecast, Prediction
from flopgrid.spec.load import load_spec
from made_up import product
from simulated import Machine


def reached(table, name, precision="fp32"):
    own = [r for r in table.cells if (r.source.contender, r.work.precision, r.status) == (name, precision, "ok")]
    return max(result.work.operation.m for result in own)


@pytest.mark.parametrize("budget", [10, 60, 160])
def test_a_climbing_run_uses_its_budget_and_keeps_to_it(simulate, budget):
    simulate({"torch": 100, "jax": 101, "numpy": 99}, machine := Machine(), budget=budget)
    assert 0.9 * budget < machine.now < 1.05 * budget


def test_more_budget_climbs_higher_and_like_contenders_climb_alike(simulate):
    short, long = (simulate({"torch": 100, "jax": 104}, budget=budget, rounds=20) for budget in (10, 1200))
    assert reached(short, "torch") == reached(short, "jax") < reached(long, "torch") == reached(long, "jax")


def test_a_slow_kernel_stops_early_and_takes_only_its_share_of_the_time(simulate):
    table = simulate({"torch": 100, "numpy": 0.4}, budget=100)
    assert reached(table, "numpy") <= reached(table, "torch") / 4
    assert sum(result.cell.cost_s for result in table.cells if result.source.contender == "numpy") < 60
    assert {result.cell.cause for result in table.cells if result.status == "too_slow"} == {"budget"}


def test_a_cost_that_is_paid_once_does_not_end_a_ladder(simulate):
    machine = Machine(setup_s=lambda size: 0.1 if size == 256 else 2e-8 * size**2)
    assert reached(simulate({"numpy": 100}, machine, budget=5), "numpy") >= 512


def test_named_sizes_end_when_their_verdicts_are_in(simulate):
    simulate({"torch": 100, "jax": 150}, machine := Machine(), sizes=1024, precision="fp32", yardstick="off")
    assert machine.now < 5


def test_a_kernel_that_gets_worse_than_cubically_is_predicted_to_go_on_so():
    forecast = Forecast()
    assert forecast.predict("a", product(256)) is None
    forecast.learn("a", product(256), 0.01, 0.001)
    assert forecast.predict("a", product(512)).call_s == pytest.approx(0.08)
    forecast.learn("a", product(512), 0.12, 0.004)
    assert forecast.predict("a", product(1024)).call_s == pytest.approx(0.12 * 8 * 1.5)
    assert forecast.predict("b", product(1024)) is None


def test_a_precision_that_needs_its_own_process_climbs_as_high_and_gets_as_many_rounds(simulate):
    table = simulate({"torch": 100}, machine := Machine(own_process=("bf16",)), precision="fp32,bf16", budget=30)
    plain, apart = (entry.result for entry in matrix(table))
    assert plain.race != apart.race
    assert reached(table, "torch", "bf16") >= reached(table, "torch")
    assert len(apart.times) > len(plain.times) / 2
    assert machine.now < 1.05 * 30


def test_an_early_final_leaves_time_for_the_last():
    budget = Budget(load_spec(), 90, cases=1)
    budget.spend(40, on_final=True)
    assert budget.affords_scouts([Prediction(1, 0, 12)])
    assert not budget.affords_scouts([Prediction(1, 0, 13)])


def test_a_kernel_whose_speed_still_rises_is_predicted_to_gain_half_as_much_again():
    forecast = Forecast()
    forecast.learn("a", product(256), 0.01, 0.001)
    forecast.learn("a", product(512), 0.08 * 0.64, 0.004)
    assert forecast.predict("a", product(1024)).call_s == pytest.approx(0.08 * 0.64 * 8 * 0.8)
