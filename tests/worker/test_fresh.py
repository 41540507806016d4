"""Calls on new values, on a clock that counts the rows which were really multiplied."""

import importlib

import numpy as np
import pytest

import cheats
from flopgrid.model.messages import Prepare, Start
from flopgrid.model.outcomes import WrongResultError
from flopgrid.worker import fresh
from flopgrid.worker.backends.numpy_backend import NumpyBackend
from flopgrid.worker.function import Function
from flopgrid.worker.workloads import product

SIDE = 32


def prepared(function=None, **order):
    backend = NumpyBackend(Start("numpy", function="mine:f" if function else ""))
    backend.function = function and Function(function, "")
    return product.prepare(backend, Prepare(**{"m": SIDE, "n": SIDE, "k": SIDE, "new_values": True, **order}))


class Counted(np.ndarray):
    rows = 0

    def __array_ufunc__(self, ufunc, method, *inputs, out=(), **options):
        Counted.rows += len(inputs[0]) * (ufunc is np.matmul)
        return getattr(ufunc, method)(*map(np.asarray, inputs), **({"out": out} if out else {}), **options)


@pytest.mark.parametrize("name", ["honest", *cheats.ALWAYS_RIGHT])
def test_every_timed_call_multiplies_every_row(name, monkeypatch):
    kernel, views = getattr(importlib.reload(cheats), name), {}
    job = prepared(lambda a, b: kernel(views.setdefault(id(a), a.view(Counted)), b))
    monkeypatch.setattr(fresh, "perf_counter", lambda: Counted.rows)
    assert [job.fresh.sample(seed)[0] for seed in range(4)] == [SIDE] * 4


def test_a_seed_gives_the_same_values_again_and_no_call_gets_anothers():
    seen = []
    job = prepared(lambda a, b: (seen.append((a.tobytes(), b.tobytes())), a @ b)[1])

    def timed(seed):
        job.fresh.sample(seed)
        return seen[-job.fresh.calls :]

    first, other = timed(1), timed(2)
    assert timed(1) == first
    assert len({values for pair in first + other for values in pair}) == 4 * job.fresh.calls > 4


def test_a_product_that_is_finished_while_it_is_copied_is_refused(monkeypatch):
    pending, copy = [], np.array

    def early(a, b):
        out = a @ b
        pending[:] = [out[-4:], out[-4:].copy()]
        out[-4:] = 0
        return out

    def finish_and_copy(values, *args, **options):
        np.copyto(*pending)
        return copy(values, *args, **options)

    job = prepared(early)
    monkeypatch.setattr(np, "array", finish_and_copy)
    with pytest.raises(WrongResultError, match="still writing"):
        job.fresh.sample(0)


def test_a_frameworks_own_call_is_timed_and_checked_in_the_same_way():
    job = prepared(variant="eager+out, NN")
    assert (job.fresh.calls, job.facts.new_values) == (prepared(cheats.honest).fresh.calls, True)
    assert job.first_check().rel_error < 1e-6
    job.loop.call = cheats.keeps_by_shape
    with pytest.raises(WrongResultError, match="relative error"):
        job.fresh.sample(0)
    assert prepared(new_values=False).fresh is None
