"""The real search and timing loop, on a simulated clock."""

import random
from functools import partial
from types import SimpleNamespace

import pytest

from flopgrid.measure.runner import WorkerRunner, prepare_all
from flopgrid.model.messages import Facts, Prepare, Prepared, Start
from flopgrid.spec.contenders import Contender
from flopgrid.worker import backends, timing, tuning
from made_up import product

# Made-up milliseconds: several close to the first, on both sides of the 5% that a challenger needs.
CLOSE = {"a": 15.0, "b": 15.2, "c": 14.4, "d": 14.1, "e": 16.5, "f": 17.5, "g": 15.5, "h": 18.0}


class Machine:
    """If `busy`, a neighbour halves its speed on and off, for 0.1 to 1 s at a time."""

    def __init__(self, monkeypatch, seed=0, busy=False):
        self.now, self.random, self.busy, self.on, self.until = 0.0, random.Random(seed), busy, bool(seed % 2), 0.0
        for module in (timing, tuning):
            monkeypatch.setattr(module, "perf_counter", lambda: self.now)

    def work(self, milliseconds):
        if self.busy:
            if self.now >= self.until:
                self.on, self.until = not self.on, self.now + self.random.uniform(0.1, 1)
            milliseconds *= (1 + self.on) * self.random.lognormvariate(0, 0.1 if self.on else 0.03)
        self.now += milliseconds / 1000


class Worker:
    """Has as much of an entrant as tuning needs. Each variant takes its milliseconds, after 100 to compile it once."""

    waited_s = generation = 0
    name = "x"

    def __init__(self, machine, variants, framework="tf", overheads=None):
        self.overheads = overheads or {}
        self.machine, self.variants, self.tuner, self.called = machine, variants, tuning.Tuner(), set()
        self.plan = SimpleNamespace(contender=Contender("x", framework), tuning=True)
        self.backend = backends.load(Start("numpy"))

    def call(self, name, size):
        self.machine.work(
            self.variants[name] * size + self.overheads.get(name, 0) + 100 * ((name, size) not in self.called)
        )
        self.called.add((name, size))

    def new_slot(self):
        return 1

    def prepare(self, case, allowance_s=1.3, favourite="", **_):
        size = case.operation.m
        makers = {name: partial(timing.Loop, self.backend, self.call, [(name, size)]) for name in self.variants}
        order = Prepare("product", "fp32", size, allowance_s=allowance_s, favourite=favourite)
        search = self.tuner.search("fp32", size, makers, order, lambda name: self.overheads.get(name, 0) / 1000)
        outcome, (_, loop) = search.outcome(), search.winner()
        return Prepared(Facts(outcome), loop.first_call_s, None, loop.call_s, loop.calls)

    def variant(self, size=1, allowance_s=1.3):
        return self.prepare(product(size), allowance_s).facts.tuning.variant


def prepared(*workers):
    runners = [WorkerRunner(worker, product(1)) for worker in workers]
    prepare_all(runners, 1.3)
    return [runner.prepared for runner in runners]


def chosen(*workers):
    return [found.facts.tuning.variant for found in prepared(*workers)]


@pytest.mark.parametrize(("rival", "winner"), [(9.6, "plain"), (9.4, "rival"), (1, "rival"), (100, "plain")])
def test_a_rival_must_win_by_five_percent(monkeypatch, rival, winner):
    assert Worker(Machine(monkeypatch), {"plain": 10, "rival": rival}).variant() == winner


@pytest.mark.parametrize(("milliseconds", "winner"), [(10, "eager+out"), (0.01, "eager")])
def test_a_tie_goes_to_the_trick_unless_the_call_is_tiny(monkeypatch, milliseconds, winner):
    worker = Worker(Machine(monkeypatch), dict.fromkeys(("eager+out", "eager"), milliseconds))
    assert worker.variant() == winner


def test_a_variant_that_was_routed_on_small_operands_is_not_tried_on_large_ones(monkeypatch):
    worker = Worker(Machine(monkeypatch), {"plain": 100, "rival": 1})
    worker.variant()
    assert worker.variant(size=8, allowance_s=100) == "rival"
    assert ("plain", 8) not in worker.called


def test_a_variant_whose_call_is_costly_gets_another_chance_on_large_operands(monkeypatch):
    worker = Worker(Machine(monkeypatch), {"plain": 0.05, "xla": 0.025}, overheads={"xla": 0.5})
    assert [worker.variant(size, allowance_s=100) for size in (1, 4096)] == ["plain", "xla"]


def test_warm_up_says_when_calls_were_still_getting_faster(monkeypatch):
    machine, backend = Machine(monkeypatch), backends.load(Start("numpy"))
    falling = (300 * 0.7**call for call in range(99))
    assert not timing.Loop(backend, lambda: machine.work(next(falling)), [()]).warm_up(0.6)
    assert timing.Loop(backend, lambda: machine.work(10), [()]).warm_up(0.9)


def test_beside_a_busy_neighbour_a_clear_best_is_found(monkeypatch):
    found = [Worker(Machine(monkeypatch, seed, True), {**CLOSE, "g": 11}).variant() for seed in range(200)]
    assert found.count("g") >= 180


def test_beside_a_busy_neighbour_twins_choose_alike(monkeypatch):
    machines = (Machine(monkeypatch, seed, busy=True) for seed in range(200))
    found = [chosen(Worker(machine, CLOSE), Worker(machine, CLOSE)) for machine in machines]
    assert sum(a != b for a, b in found) <= 2


def test_the_first_twin_adopts_the_second_ones_choice_and_keeps_its_true_first_call(monkeypatch):
    machine = Machine(monkeypatch)
    first, second = prepared(Worker(machine, {"plain": 10, "rival": 10}), Worker(machine, {"plain": 10, "rival": 9}))
    assert (first.facts.tuning.variant, second.facts.tuning.variant) == ("rival", "rival")
    assert first.first_call_s == pytest.approx(0.11)


def test_each_keeps_a_variant_that_is_clearly_better_for_it(monkeypatch):
    machine = Machine(monkeypatch)
    old, new = Worker(machine, {"plain": 9, "rival": 10}), Worker(machine, {"plain": 10, "rival": 9})
    assert chosen(old, new, Worker(machine, {"plain": 10, "rival": 10}, "jax")) == ["plain", "rival", "plain"]
