"""Cards that are not here, on a virtual clock. They show how a run behaves, and none of their speeds is a measurement.

Detection, the plan, the scheduler, the clients and the worker's server are the real ones. The worker is given each
product at a 64th of its sides, so its checks are real too, and the clock and the memory are charged for the whole.
The host's costs are those that `python -m selfcheck host` measured. All that is said of the cards is assumed.
"""

import gc
import json
import math
import random
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import sysroots
from flopgrid.cli.main import main
from flopgrid.measure import awake_clock, side_by_side
from flopgrid.model.messages import POWER_CAP, CardState, Description, Usage
from flopgrid.model.outcomes import UnsupportedError
from flopgrid.model.precisions import NUMBERS, PRECISIONS
from flopgrid.runtimes import environment
from flopgrid.runtimes.base import Installed, Runtime
from flopgrid.worker import (
    backends,
    kept_result_check,
    nvml,
    operands,
    placed,
    process,
    product_reference,
    server,
    timing,
)
from flopgrid.worker.backends import unfused
from flopgrid.worker.backends.base import Backend
from flopgrid.worker.code import Code
from flopgrid.worker.workloads import bandwidth, product

SCALE = 64
COSTS_NS = json.loads((Path(__file__).parent / "fixtures" / "host_costs.json").read_text())["ns_per_element"]
BURST_S, IDLE_S = 0.1, 0.02  # a load keeps the highest clock for the first; a pause of the second gives it back
CONTEXT_BYTES, PCIE_BYTES_PER_S, MAX_MHZ = 0.55e9, 8e9, 2000
THREAD_GAIN = 0.7  # of a core, that each thread beyond the first adds


@dataclass(frozen=True)
class Model:
    name: str
    capability: float  # 0 for a TPU
    memory_mib: int
    gbps: float
    watts: float
    settled: float  # its clock at its power limit, over its highest
    cores: int  # of the host, for each card
    host_gb: int
    tflops: dict  # at its highest clock


def _tflops(text):
    return {name: float(figure) for name, figure in map(str.split, text.split(","))}


MODELS = {
    "H100": Model("NVIDIA H100 80GB HBM3", 9.0, 81000, 3000, 700, 0.85, 13, 200, _tflops(
        "fp64 62, fp32 56, tf32 420, bf16 820, fp16 800, fp8 1500, int8 1500")),
    "A100": Model("NVIDIA A100-SXM4-40GB", 8.0, 40300, 1350, 400, 0.93, 6, 80, _tflops(
        "fp64 19, fp32 19, tf32 135, bf16 280, fp16 275, int8 520")),
    "B200": Model("NVIDIA B200", 10.0, 182000, 6500, 1000, 0.85, 14, 250, _tflops(
        "fp64 36, fp32 70, tf32 870, bf16 1750, fp16 1750, fp8 3400, int8 3400, mxfp8 3200, mxfp4 6200, nvfp4 6400")),
    "L4": Model("NVIDIA L4", 8.9, 22500, 230, 72, 0.55, 2, 15, _tflops(
        "fp64 0.45, fp32 24, tf32 55, bf16 110, fp16 108, fp8 220, int8 225")),
    "T4": Model("Tesla T4", 7.5, 15000, 240, 70, 0.5, 2, 14, _tflops("fp64 0.25, fp32 7.8, fp16 54, int8 95")),
    "RTX 4090": Model("NVIDIA GeForce RTX 4090", 8.9, 24100, 900, 450, 0.95, 8, 60, _tflops(
        "fp64 1.3, fp32 58, tf32 92, bf16 178, fp16 178, fp8 350, int8 600")),
    "v5e": Model("TPU v5e", 0, 16384, 700, 0, 0.97, 12, 46, _tflops(
        "fp32 32, bf16 190, fp16 32, fp8 175, int8 360, default 175")),
    "v6e": Model("TPU v6e", 0, 32768, 1400, 0, 0.95, 22, 170, _tflops(
        "fp32 140, bf16 850, fp16 140, fp8 790, int8 1470, default 630")),
}  # fmt: skip

# Seconds: to start, to launch a call and to wait for one.
FRAMEWORKS = {"torch": (5, 8e-6, 1e-5), "tf": (10, 1.5e-4, 3e-4), "jax": (5, 3e-5, 4e-5), "cupy": (3, 2.5e-5, 1e-5)}
TPU_START_S, COMPILE_S = 4, 0.6
_SCALED = ("mxfp8", "mxfp4", "nvfp4")
LACKS = {"tf": ("fp8", *_SCALED), "cupy": ("fp8", "int8", *_SCALED), "torchtpu": ("int8",)}


@dataclass
class Card:
    model: Model
    speed: float = 1  # over a healthy one's
    limit_w: float = 0
    is_hot: bool = False
    is_wrong: bool = False
    used: float = 0  # bytes
    most_used: float = 0
    workers: int = 0

    @property
    def settled(self):
        capped = (self.limit_w / self.model.watts) ** 0.5 if self.limit_w else 1
        return self.model.settled * capped * (0.95 if self.is_hot else 1)

    @property
    def free(self):
        return (self.model.memory_mib << 20) - self.used

    def take(self, size):
        if size > self.free:
            raise MemoryError("the card is out of memory")
        self.used += size
        self.most_used = max(self.most_used, self.used)

    def burst_s(self, precision, m, n, k):
        """One call at the highest clock. A small product does not fill it."""
        tflops = self.model.tflops[precision] * m * n / (m * n + 700**2)
        return 2e-6 + 2 * m * n * k / tflops / 1e12 / self.speed

    def settled_gflops(self, precision, side):
        return 2 * side**3 / (self.burst_s(precision, side, side, side) / self.settled) / 1e9


class Pool:
    """A framework's allocator, which gives nothing back. TensorFlow's and JAX's double with each region."""

    def __init__(self, card, doubles, share):
        self.card, self.doubles, self.limit = card, doubles, share * (card.model.memory_mib << 20)
        self.used = self.reserved = 0
        self.region = 2 << 20

    def take(self, size):
        if (lacking := self.used + size - self.reserved) > 0:
            while self.doubles and self.region < size:
                self.region *= 2
            more = max(size, min(self.region, 0.9 * self.card.free)) if self.doubles else lacking
            more = min(more, max(size, self.limit - self.reserved))
            if self.reserved + more > self.limit:
                raise MemoryError("the allocator has reached its limit")
            self.card.take(more)
            self.reserved, self.region = self.reserved + more, 2 * self.region
        self.used += size


class Tensor:
    size = 0

    def __init__(self, pool, shape, dtype, values, scale=SCALE**2):
        """`values` is a function: most results are never looked at."""
        self.pool, self.shape, self.dtype, self.values = pool, shape, dtype, values
        size = math.prod(shape) * NUMBERS[dtype].size * scale
        pool.take(size)
        self.size = size

    def __del__(self):
        self.pool.used -= self.size


def rounded(values, dtype):
    if NUMBERS[dtype].is_integer or dtype == "float64":
        return values
    values = values.astype(np.float32)
    operands.round_to(values, dtype)
    return values


class SimulatedBackend(Backend):
    modules = {}  # noqa: RUF012
    narrow = None

    def __init__(self, config, node, card, framework, variables):
        super().__init__(replace(config, cache_bytes=config.cache_bytes // SCALE**2))
        self.node, self.card, self.name, self.is_tpu = node, card, framework, not card.model.capability
        self.precisions = [
            name for name in PRECISIONS if name not in LACKS.get(config.backend, LACKS.get(framework, ()))
        ]
        _, self.launch_s, self.wait_s = FRAMEWORKS[framework]
        share = float(variables.get("XLA_PYTHON_CLIENT_MEM_FRACTION", 0.75)) if framework == "jax" else 1
        self.pool = Pool(card, framework in ("tf", "jax") and not self.is_tpu, 1 if self.is_tpu else share)
        self.compiled = set()
        self.load, self.loaded_at, self.busy_until, self.noise = None, 0, 0, 1

    def describe(self):
        return Description("1.0", "simulated", self.card.model.name)

    def place(self, values, dtype):
        self.node.charge("copy", values)
        tensor = Tensor(self.pool, values.shape, dtype, values.copy().copy)
        self.node.spend(tensor.size / PCIE_BYTES_PER_S, "copies")
        return tensor

    def place_scaled(self, values, scales, dtype, precision):
        return self.place(values * np.repeat(scales, precision.scaling.block, -1), dtype)

    def overwrite(self, tensor, values, dtype):
        new = self.place(values, dtype)
        if self.name in ("tf", "jax") or self.is_tpu:
            return new
        tensor.values = new.values
        return tensor

    def calls(self, product):
        has_xla = self.card.model.capability < 10
        modes = {"torch": ["eager"] + ["compiled"] * self.is_tpu, "jax": ["compiled"], "cupy": ["eager"]}.get(self.name)
        modes = modes or ["eager"] * (product.precision.name != "int8" and not self.is_tpu) + ["xla"] * has_xla
        if not modes:
            raise UnsupportedError("XLA cannot compile for this card")
        return {mode: Code(f"{mode}({', '.join(product.names)})") for mode in modes}

    def additions(self):
        return {"eager": Code("a + b")}

    def arithmetic(self, precision):
        if precision.name in self.card.model.tflops:
            return precision.name
        return "tf32" if self.name in ("tf", "jax") and "tf32" in self.card.model.tflops else "fp32"

    def _launch(self, load, burst_s):
        node = self.node
        node.spend(self.launch_s, "calls")
        start = max(node.now, self.busy_until)
        if load is not self.load or start - self.busy_until > IDLE_S:
            self.load, self.loaded_at, self.noise = load, start, node.draw.lognormvariate(0, node.noise)
        work_s = burst_s * self.noise * node.slower.get(self.name, 1)
        in_burst_s = min(work_s, max(0, self.loaded_at + BURST_S - start))
        self.busy_until = start + in_burst_s + (work_s - in_burst_s) / self.card.settled

    def attention(self, shape):
        if self.name == "cupy" and shape.precision.name in ("bf16", "fp16"):
            raise UnsupportedError("its batched product has no 16 bits")
        self.attending = shape
        return {"eager": unfused.with_arrays(shape, "np")}

    def _temporaries(self, shape):
        """The arrays that one call has alive at once, as their sides and type. A fused kernel has none."""
        m, n, k = (side if side == 1 else SCALE * side for side in (shape.m, shape.n, shape.k))
        has_flash = self.card.model.capability >= 8 and NUMBERS[shape.precision.input].size == 2
        if self.name == "torch" and (shape.group == 1 or has_flash):
            return []
        scores, keys = (shape.batch, shape.query_heads, m, n), (shape.batch, shape.query_heads, n, k)
        arrays = [scores] * (4 if shape.backward else 2) + [keys] * 3 * (self.name == "torch")
        return [*((sides, "float32") for sides in arrays), (scores, shape.precision.input)]

    def _attention(self, shape, code):
        by_hand, dtype = code.function({"np": np}, shape.names), shape.precision.input
        flops = 4 * shape.batch * shape.query_heads * shape.m * shape.n * shape.k * SCALE ** (2 + (shape.m > 1))
        burst_s = 3 * (1 + 2.5 * shape.backward) * flops / self.card.model.tflops[shape.precision.name] / 1e12

        def call(*arrays):
            given = [array.values for array in arrays]
            exact = cache(lambda: timing.outputs(by_hand(*(values().astype(np.float64) for values in given))))
            temporaries = [Tensor(self.pool, *array, None, scale=1) for array in self._temporaries(shape)]
            self._launch(call, burst_s)
            results = tuple(
                Tensor(self.pool, like.shape, dtype, lambda at=at: rounded(exact()[at], dtype))
                for at, like in enumerate([arrays[0], *arrays[: 3 * shape.backward]])
            )
            del temporaries
            return results if shape.backward else results[0]

        return call

    def function_of(self, code, names=None):
        if names and names[0] == "q":
            return self._attention(self.attending, code)

        def add(a, b):
            self._launch(add, 3 * a.size / self.card.model.gbps / 1e9)
            return Tensor(self.pool, a.shape, a.dtype, lambda a=a.values, b=b.values: a() + b())

        return add

    def kernels(self, product):
        return {mode: self._kernel(product, mode) for mode in self.calls(product)}

    def _kernel(self, product, mode):
        arithmetic, output = self.arithmetic(product.precision), product.precision.output
        burst_s = self.card.burst_s(arithmetic, *(SCALE * side for side in (product.m, product.n, product.k)))

        def multiply(a, b):
            a, b = (rounded(x(), "float16") if arithmetic == "tf32" else x() for x in (a, b))
            exact = a.astype(np.float64) @ (b.T if product.transposed[1] else b).astype(np.float64)
            exact[-3, :8] *= 1 - 2 * self.card.is_wrong if product.m > 2 else 1
            return rounded(exact, output)

        def call(a, b):
            if (mode != "eager" or self.is_tpu) and (product, mode) not in self.compiled:
                self.compiled.add((product, mode))
                self.node.spend(COMPILE_S + 20 * burst_s * (not self.is_tpu) if product.m > 2 else 0.05, "compiling")
                Tensor(self.pool, (4, *product.shape), output, None)  # to try kernels in
            self._launch(call, burst_s)
            return Tensor(self.pool, product.shape, output, lambda a=a.values, b=b.values: multiply(a, b))

        return call

    def wait(self, result):
        self.node.spend(max(0, self.busy_until - self.node.now) + self.wait_s, "calls")

    def peek(self, result):
        self.wait(result)
        return result.values()[-1:, -1:]

    def fetch(self, result):
        values = result.values()
        self.node.spend(result.size / PCIE_BYTES_PER_S, "copies")
        self.node.charge("copy", values)
        if result.dtype == "bfloat16":
            self.node.charge("widen", values, threaded=True)
        return values

    def type_of(self, result):
        return result.dtype

    def device_of(self, result):
        return self.config.device

    def state(self):
        """As its NVML monitor."""
        card, is_settled = self.card, self.node.now - self.loaded_at > BURST_S
        reasons = [POWER_CAP] * is_settled + ["thermal"] * card.is_hot
        watts = (card.limit_w or card.model.watts) * (1 if is_settled else 1.2)
        return CardState(
            MAX_MHZ * (card.settled if is_settled else 1), MAX_MHZ, 0, 60 + 28 * card.is_hot, reasons, watts
        )


class Worker:
    """A channel, with the worker's server at its other end."""

    def __init__(self, node, plan, listener):
        self.node, self.plan, self.listener, self.server = node, plan, listener, server.Server()
        self.card = node.cards[plan.device.index]
        self.opened = node.cards if plan.stack.opens_all_devices else [self.card]
        self.is_tpu = not self.card.model.capability
        assert not (self.is_tpu and any(card.workers for card in self.opened)), "a chip serves one process"
        for card in self.opened:
            card.workers += 1
        self.card.take(CONTEXT_BYTES)
        crowding = max(1, self.card.workers / self.card.model.cores)
        self.ready_at = node.now + FRAMEWORKS[plan.contender.framework][0] * crowding + TPU_START_S * self.is_tpu

    def send(self, data):
        node, request = self.node, json.loads(data)
        kind, body = request["type"], request["body"]
        if kind in ("Stage", "Prepare"):
            order = body.get("prepare", body)
            order.update({side: -(-order[side] // SCALE) for side in ("m", "n", "k", "value_width")})
        if kind != "Start":
            node.spend(max(0, self.ready_at - node.now), "starting")
        node.answering, start = self, node.now
        node.spend(1e-3, "messages")
        answer = self.server.answer(kind, body)
        node.log.append((self.plan.device.index, self.plan.contender.name, kind, start, node.now))
        self.listener.output(json.dumps({"reply": request["request"], **answer}).encode() + b"\n")

    def close(self):
        if self.server:
            self.card.used -= CONTEXT_BYTES + self.server.backend.pool.reserved
            self.server = None
            for card in self.opened:
                card.workers -= 1


@dataclass
class Node(Runtime):
    """A host and its cards, which is also the runtime of their workers."""

    cards: list
    slower: dict = field(default_factory=dict)  # how many times as long a framework's calls take
    noise: float = 0.003  # of one turn's speed
    seed: int = 0
    now: float = 0
    jobs: int = 1  # that share the host's cores at this moment
    spent: Counter = field(default_factory=Counter)
    log: list = field(default_factory=list)  # each request's card, contender, type, start and end
    name, say, inherits = "venv", print, False

    @classmethod
    def of(cls, model, count=1, **fields):
        return cls([Card(MODELS[model]) for _ in range(count)], **fields)

    @cached_property
    def draw(self):
        return random.Random(self.seed)

    @property
    def kind(self):
        return "cuda" if self.cards[0].model.capability else "tpu"

    def install(self, plan):
        return Installed("simulated")

    def start(self, plan, installed, listener):
        return Worker(self, plan, listener)

    def state(self, plan):
        return "simulated"

    def describe(self, plan):
        return []

    def spend(self, seconds, why):
        self.now += seconds
        self.spent[why] += seconds / self.jobs

    def charge(self, step, values, threaded=False):
        cores = self.cards[0].model.cores * len(self.cards) / self.jobs
        gain = min(cores, 1 + THREAD_GAIN * (min(cores, 8) - 1) if threaded else 1)
        wide = 2 if values.dtype == np.float64 and step != "check" else 1
        self.spend(COSTS_NS[step] * 1e-9 * values.size * SCALE**2 * wide / gain, "host")

    def _side_by_side(self, jobs):
        start, end, before = self.now, self.now, self.jobs
        self.jobs *= max(1, len(jobs))
        for job in jobs:
            self.now = start
            job()
            end = max(end, self.now)
        self.now, self.jobs = end, before

    def _sysroot(self, root):
        model = self.cards[0].model
        lines = [
            f"{model.name}, GPU-{i}, 580.65, {model.capability}, {model.memory_mib}, 0, Default, Disabled, "
            f"{card.limit_w or model.watts:.2f}, {model.watts:.2f}"
            for i, card in enumerate(self.cards)
        ]
        if self.kind == "tpu":
            sysroots.tpu(root, model.name.split()[1], len(self.cards))
        files = {"commands/nvidia-smi": "\n".join(lines) * (self.kind != "tpu")}
        return sysroots.machine(root, {**files, "proc/meminfo": f"MemAvailable: {model.host_gb * len(lines)}000000 kB"})

    def _patch(self, patch):
        def charged(owner, name, step, values, threaded=True):
            real = getattr(owner, name)

            def wrapper(*arguments, **options):
                result = real(*arguments, **options)
                self.charge(step, values(result, *arguments), threaded)
                return result

            patch.setattr(owner, name, wrapper)

        def load(config):
            plan = self.answering.plan
            variables = environment.variables(plan)
            return SimulatedBackend(config, self, self.answering.card, plan.contender.framework, variables)

        def meter(cpus):
            start = self.now
            return SimpleNamespace(read=lambda: Usage(self.now - start, self.now - start))

        def release_memory(thorough):
            if thorough:
                gc.collect(1)
                self.spend(0.1, "host")

        charged(operands.OperandPattern, "made", "gather", lambda values, *_: values)
        charged(operands, "_transposed", "transpose", lambda values, *_: values)
        charged(product_reference.ProductReference, "__init__", "reference", lambda _, reference, a, *rest: a)
        charged(product_reference.ProductReference, "check", "check", lambda _, reference, values, *rest: values)
        charged(bandwidth, "_fill", "copy", lambda values, *_: values, threaded=False)
        charged(bandwidth, "_repeats", "copy", lambda _, values, period: values, threaded=False)
        for module in (timing, kept_result_check, placed, bandwidth):
            patch.setattr(module, "perf_counter", lambda: self.now)
        patch.setattr(timing, "sleep", lambda seconds: self.spend(seconds, "pauses"))
        patch.setattr(awake_clock, "now", lambda: self.now)
        patch.setattr(side_by_side, "run", self._side_by_side)
        patch.setattr(backends, "load", load)
        patch.setattr(nvml, "monitor", lambda uuid: self.answering.server.backend if uuid else None)
        patch.setattr(process, "Meter", meter)
        patch.setattr(process, "release_memory", release_memory)
        patch.setattr(server, "_packages", dict)
        patch.setattr(product, "_LARGE_BYTES", product._LARGE_BYTES / SCALE**2)
        for module in ("flopgrid.measure.host", "flopgrid.display.checkup"):
            patch.setattr(f"{module}.choose_runtime", lambda *_, **__: self)

    def flopgrid(self, monkeypatch, folder, *words):
        """The exit code of that command on this node. Its run is in `folder`/run."""
        with monkeypatch.context() as patch:
            patch.setenv("FLOPGRID_SYSROOT", str(self._sysroot(folder / "root")))
            patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
            patch.setattr("signal.signal", lambda *_: None)
            patch.setattr(gc, "set_threshold", lambda *_: None)
            self._patch(patch)
            return main([*map(str, words), "--out", str(folder / "run")])
