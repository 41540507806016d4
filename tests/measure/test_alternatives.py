"""An entry is the plain call. A faster one is a finding."""

import pytest

import flopgrid as api
from flopgrid.analysis.matrix import matrix
from flopgrid.display.summary import Summary
from helpers import flopgrid, latest, rows, spec_file
from plants import planted
from simulated import Machine, moody


def lone_cell(simulate, machine, **keys):
    (entry,) = matrix(simulate({"torch": 20}, machine, sizes=1024, precision="fp32", **keys))
    return entry.result.cell


@pytest.mark.parametrize(("gain", "best"), [(12, "other(a, b)"), (1.5, "other(a, b)"), (1.07, ""), (0.2, "")])
@pytest.mark.parametrize("seed", range(3))
def test_an_alternative_is_named_only_if_it_is_proven_a_tenth_faster(simulate, seed, gain, best):
    cell = lone_cell(simulate, Machine(seed, moody(seed, 0.1), alternatives={"other": gain}))
    assert (cell.call, cell.best_call) == ("plain(a, b)", best)
    assert cell.median_s / cell.trials["other(a, b)"] == pytest.approx(gain, rel=0.15)
    assert cell.best_gflops == (pytest.approx(gain * cell.flops / cell.median_s / 1e9, rel=0.05) if best else None)


def test_the_fastest_of_several_is_the_best_and_tuning_off_tries_none(simulate):
    alternatives = {"good": 2, "better": 3, "bad": 0.5}
    assert lone_cell(simulate, Machine(alternatives=alternatives)).best_call == "better(a, b)"
    cell = lone_cell(simulate, machine := Machine(alternatives=alternatives), tuning="off", yardstick="off")
    assert (cell.best_call, cell.trials, {order.variant for _, order in machine.prepared}) == ("", {}, {""})


def test_in_a_crowd_no_alternative_is_proven(simulate):
    assert not lone_cell(simulate, Machine(other_cores=lambda now: 1, alternatives={"other": 2})).best_call


def test_stars_and_gains_are_about_the_plain_call(simulate):
    machine = Machine(alternatives={"linear": 5})
    table = simulate({"torch": 15, "jax": 30}, machine)
    speed, best = Summary.of(table), Summary.of(table, metric="best")
    assert {entry.result.source.contender for entry in speed.entries if entry.winner} == {"jax"}
    for entry in speed.entries:
        assert best.read(entry).value == pytest.approx(5 * speed.read(entry).value, rel=0.1)
    assert any(line.startswith("torch fp32: `linear(a, b)` is ") for line in speed.sentences()[0])


def test_a_step_is_totalled_from_plain_calls_and_says_what_the_best_would_gain(simulate):
    machine = Machine(alternatives={"onednn": 2})
    table = simulate({"torch": 100}, machine, workload="transformer", precision="fp32", budget=300)
    (step,) = (result for result in table.results if result.step)
    assert 75 < step.gflops < 100
    (line,) = Summary.of(table).faster_calls(verbose=False)
    assert line.startswith("torch fp32 transformer: `onednn(a, b)` makes the step ")
    assert step.record.best_gflops / step.gflops == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize(("fault", "said"), [("block", "failed its check"), ("raises", "division"), ("late", "check")])
def test_an_alternative_is_verified_and_its_fault_costs_only_itself(tmp_path, fault, said):
    spec = spec_file(tmp_path, {"env": planted(fault, kernel="eager+out")}, sizes=[128])
    flopgrid("run", "--spec", spec, "--runtime", "current", "--out", tmp_path / "run")
    (cell,) = latest(tmp_path / "run")
    assert (cell["status"], cell["call"], cell.get("trials")) == ("ok", "a @ b", None)
    assert said in cell["dropped"]["out = a @ b; np.matmul(a, b, out=out)"]


def test_an_alternative_that_crashes_is_not_tried_again(tmp_path):
    spec = spec_file(tmp_path, {"env": planted("aborts", kernel="eager+out")}, sizes=[128, 256])
    done = flopgrid("run", "--spec", spec, "--runtime", "current", "--out", tmp_path / "run", "-v")
    for cell in latest(tmp_path / "run"):
        assert (cell["status"], cell["call"]) == ("ok", "a @ b")
        (why,) = cell["dropped"].values()
        assert "SIGABRT, after saying: LLVM ERROR: this card is too new" in why
    assert "an alternative that did not work" in " ".join(done.stdout.split())
    (log,) = (tmp_path / "run" / "logs").iterdir()
    assert log.read_text().count("LLVM ERROR") == 1


def test_a_faster_call_is_a_line_that_can_be_pasted(tmp_path, monkeypatch):
    monkeypatch.setattr("flopgrid.stats.crowding.is_crowded", lambda *_: False)  # other tests run beside this one
    spec = spec_file(tmp_path, {"env": planted("sleeps", kernel="eager")}, sizes=[64], rounds=8)
    api.run(spec, runtime="current", out=tmp_path / "run", quiet=True)
    line = "out = a @ b; np.matmul(a, b, out=out)"
    assert f"`{line}`" in flopgrid("matrix", tmp_path / "run", env={"COLUMNS": "44"}).stdout
    assert f"`{line}`" in (tmp_path / "run" / "matrix.md").read_text()
    (entry,) = rows("matrix", tmp_path / "run", "--metric", "best")
    assert (entry["call"], entry["best_call"]) == ("a @ b", line)
    assert float(entry["value"]) == float(entry["best_gflops"]) > 2 * float(entry["gflops"])
