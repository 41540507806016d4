"""The alternative that replays a graph, with a recording that NumPy can stand in for, on a simulated clock."""

import numpy as np
import pytest

from flopgrid.model.messages import Prepare, Start
from flopgrid.model.outcomes import NoSpeedError, UnsupportedError
from flopgrid.worker import timing
from flopgrid.worker.backends.numpy_backend import NumpyBackend
from flopgrid.worker.workloads import product

LAUNCH_S, KERNEL_S, COMPILE_S = 8e-6, 2e-6, 1.0


class Card(NumpyBackend):
    """Every call costs a launch, but in a graph. Each kernel takes a second to compile, as XLA's do."""

    can_record = True

    def __init__(self, monkeypatch, fault=None, kernel_s=KERNEL_S, **config):
        super().__init__(Start("numpy", on_cpu=False, cache_bytes=1 << 16, **config))
        self.now, self.replaying, self.fault = 0.0, False, fault
        self.kernel_s = kernel_s
        monkeypatch.setattr(timing, "perf_counter", lambda: self.now)
        monkeypatch.setattr(timing, "SAMPLE_S", 1e-3)

    def kernels(self, product):
        kernel, compiled = super().kernels(product)["eager"], []

        def call(a, b):
            self.now += self.kernel_s + (0 if self.replaying else LAUNCH_S) + (0 if compiled else COMPILE_S)
            compiled.append(True)
            return kernel(a, b)

        return {"eager": call}

    def record(self, calls):
        if self.fault == "cannot":
            raise UnsupportedError("this call cannot be captured")

        def replay():
            self.now, self.replaying = self.now + LAUNCH_S, True
            result, self.replaying = calls(), False
            return np.zeros_like(result) if self.fault == "empty" else result

        return replay


def prepared(card, precision="fp32", **order):
    return product.prepare(card, Prepare(precision=precision, m=32, n=32, k=32, **order))


def test_a_graphs_time_is_that_of_one_call_with_no_launch(monkeypatch):
    card = Card(monkeypatch)
    plain, job = prepared(card, layout="NN"), prepared(card, layout="NN", variant="eager+graph, NN")
    assert plain.facts.alternatives == {"eager+graph, NN": "a @ b  # replayed from a CUDA graph"}
    assert plain.loop.time(100) == pytest.approx(KERNEL_S + LAUNCH_S)
    assert job.loop.time(100) == pytest.approx(KERNEL_S + LAUNCH_S / len(job.loop.recorded))
    assert len({id(a) for a, _ in job.loop.recorded}) == 16  # twice the cache, as in a plain loop
    assert job.check().rel_error < 1e-6


def test_a_call_that_outlasts_its_launch_gets_no_graph_however_few_its_operations(monkeypatch):
    assert prepared(Card(monkeypatch, kernel_s=0.069), "fp64", layout="NN").facts.alternatives == {}


@pytest.mark.parametrize(("fault", "said"), [("cannot", "cannot be captured"), ("empty", "failed its check")])
def test_a_graph_that_does_not_work_is_refused(monkeypatch, fault, said):
    with pytest.raises(NoSpeedError, match=said):
        prepared(Card(monkeypatch, fault), variant="eager+graph, NN").first_check()


@pytest.mark.parametrize(("precision", "variants"), [("int8", ["eager, NT"]), ("fp32", ["eager, NN", "eager, NT"])])
def test_on_a_card_eight_bits_take_nt_and_the_others_are_offered_it(monkeypatch, precision, variants):
    card = Card(monkeypatch)
    card.can_record = False
    facts = prepared(card, precision).facts
    assert [facts.variant, *facts.alternatives] == variants


@pytest.mark.parametrize(("side", "copies"), [(1, 1), (4, 1024), (128, 1)])
def test_operands_are_copied_only_where_that_outgrows_the_cache(monkeypatch, side, copies):
    assert len(product.prepare(Card(monkeypatch), Prepare(m=side, n=side, k=side)).loop.copies) == copies
