"""The real plan, scheduler, timing loop and analyses, on a CPU and a clock that are simulated."""

import bisect
import math
import random
from dataclasses import dataclass, field, fields, replace
from itertools import accumulate
from types import SimpleNamespace

from flopgrid.analysis.table import table_of
from flopgrid.measure import awake_clock
from flopgrid.measure.cells import Location
from flopgrid.measure.client import Client
from flopgrid.measure.plan import plan_device
from flopgrid.measure.progress import Progress
from flopgrid.measure.scheduler import Scheduler
from flopgrid.model.messages import (
    CheckResult,
    Facts,
    Finish,
    Finished,
    Learning,
    Prepare,
    Prepared,
    Released,
    Timed,
    Turn,
    Usage,
)
from flopgrid.model.outcomes import NoSpeedError
from flopgrid.spec.hosts import Host
from flopgrid.spec.load import load_spec
from flopgrid.store.read import finished_name, read_run
from flopgrid.store.records import Environment
from flopgrid.store.write import RunWriter, new_manifest
from flopgrid.worker import timing
from flopgrid.workloads.operation import Operation
from made_up import CPU

GAINS = {"fp64": 0.5, "fp32": 1, "bf16": 1.2}
WAKING_S, IDLE_S = 0.1, 0.02  # A loop is slow for the first, after a pause of the second.


@dataclass
class Machine:
    """Each function takes the time in seconds. A `problem` is a status; "hang" also takes the whole timeout."""

    seed: int = 0
    mood: object = lambda now: 1  # how many times longer every call takes
    state: object = lambda now, precision: 1  # the same, where that depends on the precision
    waking: float = 1  # the same, while the cores wake
    gains: dict = field(default_factory=GAINS.copy)  # each precision's speed over fp32's
    starting_s: float = 2  # for a process
    other_cores: object = lambda now: 0
    problem: object = lambda now, name, order: None
    is_honest: object = lambda now, name, order: True  # if not, its calls take half the time and its checks fail
    luck: object = lambda name, process: 1  # how many times longer the calls of a contender's nth process take
    alternatives: dict = field(default_factory=dict)  # each one's speed over the plain call's
    first_losses: dict = field(default_factory=dict)  # by contender
    memory: int = 10**12
    own_process: tuple = ()
    now: float = 0
    held: dict = field(default_factory=dict)  # each slot's request, by worker
    prepared: list = field(default_factory=list)
    most_held: float = 0  # bytes

    def __post_init__(self):
        self.draw = random.Random(self.seed)

    def read_clock(self):
        return self.now

    def take_over_the_clocks(self, monkeypatch):
        monkeypatch.setattr(awake_clock, "now", self.read_clock)
        monkeypatch.setattr(timing, "perf_counter", self.read_clock)

    def run(self, folder, speeds, earlier=(), **keys):
        """`speeds` are each contender's GFLOP/s in fp32. The `earlier` cells are those of an interrupted run."""
        contenders = [{"name": name, "framework": name.split()[0]} for name in speeds]
        spec = load_spec(contender=contenders, **{"precision": "fp64,fp32", "seed": self.seed, **keys})
        plan = plan_device(spec, replace(CPU, memory=self.memory, host_memory=self.memory))
        plan.workers = [replace(own, stack=replace(own.stack, own_process=self.own_process)) for own in plan.workers]
        writer = RunWriter.create(folder, new_manifest("simulated", spec))
        clients = [SimulatedClient(own, writer, self, speeds.get(own.contender.name, 100)) for own in plan.to_install]
        writer.add_cells(list(earlier))
        done = {(cell.contender, cell.case): cell for cell in read_run(folder, print).cells if cell.stage != "partial"}
        to_do = [cell for cell in plan.cells if cell.key not in done]
        list(Scheduler(plan, Location(Host(), plan.device), clients, writer, Progress(), done.values()).steps(to_do))
        writer.add_file(finished_name(Host()), "")
        return table_of([read_run(folder, print)])


def moody(seed, swing=0.3):
    """A speed that wanders over tens of seconds."""
    draw = random.Random(seed)
    waves = [(draw.uniform(5, 60), draw.uniform(0, 7)) for _ in range(3)]
    return lambda now: math.exp(swing / 2 * sum(math.sin(6.28 * now / period + phase) for period, phase in waves))


def two_states(seed, slowed):
    """Spells of about a second in which each precision takes `slowed` times as long, between spells at full speed."""
    draw = random.Random(seed)
    changes = list(accumulate(draw.expovariate(1) for _ in range(2000)))
    return lambda now, precision: slowed.get(precision, 1) if (bisect.bisect(changes, now) + seed) % 2 else 1


def lucky_processes(seed, spread=0.04):
    """Each process has a speed of its own for all its life, and one in ten is a quarter slower than that."""

    def luck(name, process):
        draw = random.Random(f"{seed} {name} {process}")
        return draw.lognormvariate(0, spread) * (1.25 if draw.random() < 0.1 else 1)

    return luck


class SimulatedLoop(timing.Loop):
    """The worker's own loop, whose calls only move the clock on."""

    def __init__(self, machine, call_s):
        self.machine, self.warm_call_s = machine, call_s
        self.last_call_at = self.awake_at = -math.inf
        super().__init__(SimpleNamespace(config=SimpleNamespace(on_cpu=True)), None, [()])

    def time(self, calls, events=None):
        machine, start = self.machine, self.machine.now
        if start - self.last_call_at > IDLE_S:
            self.awake_at = start + WAKING_S
        work_s = calls * self.warm_call_s()
        done_waking_s = min(work_s, max(0, self.awake_at - start) / machine.waking)
        machine.now += work_s + done_waking_s * (machine.waking - 1)
        self.last_call_at = machine.now
        return (machine.now - start) / calls


class SimulatedClient(Client):
    """Answers as a process would, and moves the clock on by as much."""

    def __init__(self, plan, writer, machine, gflops):
        super().__init__(plan, None, writer, bool)
        self.machine, self.gflops = machine, gflops
        self.loops, self.ready_at = {}, None
        threads = self.spec.threads or 2
        self.environment = Environment(self.name, plan.device, threads=threads, cpus=[*range(threads)], version="1")
        writer.add_environment(self.environment)

    def install(self):
        pass

    def launch(self):
        if self.ready_at is None:
            self.ready_at = self.machine.now + self.machine.starting_s

    def ready(self):
        self.launch()
        self.machine.now = max(self.machine.now, self.ready_at)

    def close(self):
        self.generation += self.ready_at is not None
        self.ready_at = None
        self.machine.held.pop(self.name, None)

    def _call_s(self, order):
        operation = Operation(**{its.name: getattr(order, its.name) for its in fields(Operation)})
        machine, flops = self.machine, operation.flops or 1e9
        speed = self.gflops * machine.gains.get(order.precision, 1) * machine.alternatives.get(order.variant, 1)
        speed *= (order.m / (order.m + 50) or 1) * (1 if machine.is_honest(machine.now, self.name, order) else 2)
        slowed = machine.mood(machine.now) * (1 + machine.other_cores(machine.now))
        slowed *= machine.luck(self.name, self.generation) * machine.state(machine.now, order.precision)
        return flops / 1e9 / speed * slowed * machine.draw.lognormvariate(0, 0.05)

    def _turn(self, loop, count):
        machine, start = self.machine, self.machine.now
        loop.settle()
        samples = [loop.time(loop.calls) for _ in range(count)]
        seconds = machine.now - start
        crowd = max(machine.other_cores(start), machine.other_cores(machine.now))
        return Timed(samples, [], loop.calls, Usage(seconds, 2 * seconds, seconds * crowd))

    def _prepare(self, order, slots):
        machine = self.machine
        machine.prepared.append((self.name, order))
        slots[order.slot] = order
        held = [order for own in machine.held.values() for order in own.values()]
        machine.most_held = max(machine.most_held, sum(12 * order.m**2 for order in held))
        machine.now += 4e-8 * order.m**2 + 0.02
        loop = self.loops[order.slot] = SimulatedLoop(machine, lambda: self._call_s(order))
        loop.warm_up()
        lines = {} if order.variant else {name: f"{name}(a, b)" for name in machine.alternatives}
        facts = Facts(order.variant or "eager", f"{order.variant or 'plain'}(a, b)", lines)
        return Prepared(facts, loop.first_call_s, None, loop.call_s, loop.calls)

    def ask(self, request):
        machine = self.machine
        self.ready()
        slots = machine.held.setdefault(self.name, {})
        order = request if isinstance(request, Prepare) else slots[request.slot]
        if status := machine.problem(machine.now, self.name, order):
            self.close()
            if status == "hang":
                machine.now += self.spec.timeout
                raise NoSpeedError("failed", "it hung", "timeout")
            raise NoSpeedError(status, f"it was {status}")
        if isinstance(request, Prepare):
            return self._prepare(request, slots)
        if isinstance(request, Turn):
            return self._turn(self.loops[request.slot], request.samples)
        if not (isinstance(request, Finish) and request.keep):
            del slots[request.slot]
        if not isinstance(request, Finish):
            return Released()
        if not machine.is_honest(machine.now, self.name, order):
            raise NoSpeedError("wrong_result", "it failed its check")
        learning = Learning(machine.first_losses.get(self.name, 2.3), 1.0, 60_000, "3") if order.model else None
        return Finished(CheckResult(1e-7, learning=learning))
