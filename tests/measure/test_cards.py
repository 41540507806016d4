"""Default runs on simulated cards."""

import re
from collections import Counter
from itertools import combinations, pairwise

import pytest

import made_up
from flopgrid.analysis.matrix import matrix
from flopgrid.display.wording.diagnostics import hidden_fault
from flopgrid.frameworks import frameworks
from flopgrid.measure import memory
from flopgrid.stats.verdict import known
from helpers import flopgrid, records, rows
from simulated_card import MODELS, Node

SIDES = {"H100": 8192, "A100": 8192, "B200": 8192, "v6e": 8192, "L4": 4096, "T4": 4096, "RTX 4090": 4096, "v5e": 4096}


@pytest.fixture
def on(tmp_path, monkeypatch, capsys):
    """Gives the exit code, the entries, and what was printed, on one line."""

    def run(node, *words):
        code = node.flopgrid(monkeypatch, tmp_path, *words)
        return code, matrix(made_up.table(tmp_path / "run")), " ".join(capsys.readouterr().out.split())

    return run


def products(entries):
    return [entry for entry in entries if entry.speed and entry.result.work.workload == "matmul"]


@pytest.mark.parametrize("model", MODELS)
def test_the_default_run_is_whole_settled_and_short(on, model):
    node = Node.of(model)
    code, entries, printed = on(node, "run", "--device", node.kind)
    (card,) = node.cards
    assert code == 0
    assert {entry.result.status for entry in entries} <= {"ok", "unsupported"}
    assert {entry.result.work.precision for entry in products(entries)} >= set(card.model.tflops)
    assert min(len(known(entry.result.times)) for entry in entries if entry.speed) >= (12 if node.kind == "cuda" else 8)
    assert node.now <= 190
    for result in (entry.result for entry in products(entries)):
        precision, side = result.work.precision, result.work.operation.m
        assert side == (2048 if card.model.tflops.get(precision, 2) < 2 else SIDES[model])
        if precision in card.model.tflops:
            assert result.speed == pytest.approx(card.settled_gflops(precision, side), rel=0.03)
            assert result.cell.watts == (card.model.watts or None)
    assert not [entry for entry in entries if entry.winner]
    assert f"TFLOP/s at size {SIDES[model]}" in printed
    assert not re.search(r"far below|capped|throttled|\d,000", printed)


@pytest.mark.parametrize("model", MODELS)
def test_a_framework_that_is_5_percent_slower_is_found(on, model):
    node = Node.of(model, slower={"torch": 1.05}, seed=1)
    _, entries, _ = on(node, "run", "--device", node.kind, "--framework", "torch,jax")
    both = {entry.result.work.precision for entry in products(entries) if entry.result.source.contender == "torch"}
    stars = {it.result.work.precision for it in products(entries) if it.winner and it.result.source.contender == "jax"}
    assert stars == both


def test_nothing_else_has_the_card_while_a_call_is_timed_or_compiled(on):
    node = Node.of("H100")
    on(node, "run", "--device", "cuda", "--precision", "tf32,bf16", "--rounds", 3)
    timed = ("Prepare", "Turn")
    requests = sorted((start, end, kind) for _, _, kind, start, end in node.log if kind != "Start")
    overlaps = {(a[2], b[2]) for a, b in combinations(requests, 2) if b[0] < a[1]}
    assert overlaps == {("Stage", "Stage"), ("Finish", "Finish")}
    assert {kind for _, _, kind in requests} >= set(timed)


def test_workers_that_have_kept_too_much_memory_make_room_for_a_larger_case(on):
    node = Node.of("T4")
    code, entries, _ = on(
        node, "run", "--device", "cuda", "--precision", "fp16", "--sizes", "8192,20480", "--rounds", 3
    )
    assert (code, len(products(entries))) == (0, 8)
    assert {entry.result.cell.schedule for entry in products(entries)} == {"turns", "alone"}


def test_a_t4_gets_attention_in_fp16_and_has_the_memory_for_it(on):
    code, entries, _ = on(Node.of("T4"), "run", "--device", "cuda", "--workload", "attention", "--rounds", 3)
    in_16_bits = [entry.result for entry in entries if entry.result.work.precision == "fp16"]
    assert (code, {entry.result.status for entry in entries}) == (0, {"ok", "unsupported"})
    assert Counter(it.source.contender for it in in_16_bits if it.speed) == {"torch": 4, "tf": 4, "jax": 4}
    assert {entry.result.work.precision for entry in entries} == {"fp32", "fp16"}


def test_a_cell_that_runs_out_of_memory_beside_others_is_tried_alone(on, tmp_path):
    words = "--precision", "fp16", "--sizes", 20480, "--memory-gb", 100, "--rounds", 3  # a plan that is far too hopeful
    code, entries, _ = on(Node.of("T4"), "run", "--device", "cuda", *words)
    assert "out_of_memory" in {cell["status"] for cell in records(tmp_path / "run")}
    assert (code, len(products(entries))) == (0, 4)
    assert "alone" in {entry.result.cell.schedule for entry in products(entries)}


def test_jax_may_use_as_much_of_a_card_as_the_plan_counts_on():
    for stack in frameworks()["jax"].stacks_for("cuda"):
        assert float(stack.variables["XLA_PYTHON_CLIENT_MEM_FRACTION"]) >= memory.USABLE


def test_cupys_tf32_shares_its_rounds_with_the_other_precisions(on):
    _, entries, _ = on(Node.of("H100"), "run", "--device", "cuda", "--precision", "fp32,tf32", "--rounds", 3)
    assert len({entry.result.cell.race for entry in products(entries)}) == 1


@pytest.mark.parametrize("model", ["H100", "T4", "v5e"])
def test_a_dry_run_says_about_how_long_it_takes(on, model, tmp_path, monkeypatch, capsys):
    node = Node.of(model)
    node.flopgrid(monkeypatch, tmp_path, "run", "--device", node.kind, "--dry-run")
    figure, unit = re.search(r"in about ([\d.]+) (s|min)", capsys.readouterr().out).groups()
    on(node, "run", "--device", node.kind)
    assert float(figure) * {"s": 1, "min": 60}[unit] == pytest.approx(node.now, rel=0.3)


ONE_FRAMEWORK = "--framework", "torch"


def test_a_healthy_node_passes_with_all_its_cards_loaded_at_once(on, tmp_path):
    node = Node.of("H100", 8)
    code, entries, printed = on(node, "doctor", "--verify")
    assert (code, printed.endswith("The self-test passed.")) == (0, True)
    assert all(
        f"cuda:{card}: 29 cells verified, 100% of its siblings' speed, up to 700 W" in printed for card in range(8)
    )
    assert node.now < 180
    firsts = [min(start for card, _, kind, start, _ in node.log if (card, kind) == (i, "Turn")) for i in range(8)]
    assert max(firsts) - min(firsts) < 0.01
    assert {(entry.result.source.machine.name, len(entry.result.cards)) for entry in entries} == {
        (MODELS["H100"].name, 8)
    }
    assert len({row["device"] for row in rows("cells", tmp_path / "run")}) == 8


def test_a_slow_card_and_a_capped_one_are_named(on, tmp_path):
    node = Node.of("H100", 8)
    node.cards[5].speed, node.cards[2].limit_w = 0.85, 650
    code, _, printed = on(node, "doctor", "--verify", "--device", "cuda", *ONE_FRAMEWORK)
    assert code == 1
    assert re.findall(r"(cuda:\d) of [\w ]+ is slow: (\d+)%", printed) == [("cuda:5", "85")]
    assert re.findall(r"(cuda:\d) of [\w ]+ is capped at (\d+) W, of a default 700", printed) == [("cuda:2", "650")]

    shown = " ".join(flopgrid("matrix", tmp_path / "run").stdout.split())
    assert "on NVIDIA H100 80GB HBM3, 8 cards" in shown
    assert "cuda:5 of NVIDIA H100 80GB HBM3 is slow" in shown
    (row,) = (row for row in rows("matrix", tmp_path / "run") if row["precision"] == "bf16")
    assert float(row["slowest_card"]) / float(row["speed"]) == pytest.approx(0.85, abs=0.01)
    assert f"{float(row['slowest_card']) / 1000:.0f}–{float(row['fastest_card']) / 1000:.0f}" in shown


@pytest.mark.parametrize(
    ("count", "fault", "said"),
    [
        (2, {"speed": 0.85}, "cuda:1 of Tesla T4 is slow: 85%"),
        (2, {"is_hot": True}, "cuda:1 of Tesla T4 was throttled (thermal)"),
        (2, {"is_wrong": True}, "torch on cuda:1: 1.0, simulated"),
        (1, {"speed": 0.25}, "Tesla T4 is far below what that device should reach"),
    ],
)
def test_the_self_test_fails_a_bad_card(on, count, fault, said):
    node = Node.of("T4", count)
    vars(node.cards[-1]).update(fault)
    code, entries, printed = on(node, "doctor", "--verify", *ONE_FRAMEWORK)
    assert (code, said in printed) == (1, True)
    assert all(
        hidden_fault(entry).startswith("wrong_result on cuda:1") == ("is_wrong" in fault) for entry in products(entries)
    )


@pytest.mark.parametrize(("name", "cards"), [("cuda:1-2", [1, 2]), ("cuda:0", [0]), ("cuda:all", [0, 1, 2, 3])])
def test_only_the_cards_that_were_named_are_touched(on, name, cards):
    node = Node.of("T4", 4)
    assert on(node, "doctor", "--verify", "--device", name, *ONE_FRAMEWORK)[0] == 0
    assert sorted({card for card, *_ in node.log}) == cards


def test_a_tpus_chips_run_together_and_tensorflow_has_them_all_afterwards(on):
    node = Node.of("v5e", 4)
    node.cards[3].speed = 0.8
    _, entries, printed = on(node, "run", "--device", "tpu:all", "--precision", "bf16")
    assert {it.result.source.contender: len(it.card_speeds) for it in products(entries)} == {
        "torch": 4,
        "jax": 4,
        "tf": 1,
    }
    assert "tpu:3 of TPU v5e is slow: 80%" in printed
    order = [name == "tf" for _, name, *_ in sorted(node.log, key=lambda request: request[3])]
    assert sum(a != b for a, b in pairwise(order)) == 1
