"""Turns a finished race into cells, with the checks that need the host's knowledge or all the contenders."""

from __future__ import annotations

import math
import secrets
import statistics
from typing import Any, cast

from flopgrid.analysis import verdict
from flopgrid.hardware import peaks
from flopgrid.scheduling.race import Lane
from flopgrid.scheduling.worker import NoSpeed
from flopgrid.spec.model import PRODUCT_KINDS, Case
from flopgrid.store.records import FAULTS, Cell, Status, pack_rounds
from flopgrid.worker.precisions import PRECISIONS

_FACTS = (
    "calls", "first_call_s", "compile_s", "empty_call_s", "setup_s", "rel_error", "operands", "accuracy", "computed",
    "variant", "trials", "settled", "watts",
)  # fmt: skip
_LOSS_TOLERANCE, _ROUGH_LOSS_TOLERANCE = {"fp32": 1e-3}, 5e-2
_HANG = 100  # a call this many times slower than predicted is not slow, it is stuck


def _other_cores(lanes: list[Lane]) -> float | None:
    """How many of the contenders' CPUs something else kept busy during the rounds."""
    longest = max(lanes, key=lambda lane: len(lane.turns)).turns
    first, last = longest[0], longest[-1]
    seconds = last["at"] - first["at"]
    cpus = {tuple(lane.entrant.environment.cpus) for lane in lanes if lane.entrant.environment}
    if first["machine_busy_s"] is None or seconds < 0.5 or len(cpus) > 1:
        return None
    ours = 0.0
    for lane in lanes:
        before = [turn for turn in lane.turns if turn["at"] <= first["at"]]
        during = [turn for turn in lane.turns if turn["at"] <= last["at"]]
        ours += during[-1]["total_cpu_s"] - (before[-1]["total_cpu_s"] if before else lane.facts["total_cpu_s"])
    return max(0.0, round(float((last["machine_busy_s"] - first["machine_busy_s"] - ours) / seconds), 2))


def _gpu(turns: list[dict[str, Any]]) -> dict[str, Any]:
    states = [turn["gpu"] for turn in turns if turn["gpu"]]
    if not states:
        return {}
    readings = {
        key: [state[key] for state in states if state[key] is not None] for key in states[0] if key != "throttled"
    }
    found = {key: statistics.median(values) for key, values in readings.items() if values}
    return {**found, "throttled": sorted({reason for state in states for reason in state["throttled"]})}


def _drift(times: list[float]) -> float | None:
    """How much longer calls took in the last third of the rounds than in the first."""
    third = len(times) // 3
    return round(statistics.median(times[-third:]) / statistics.median(times[:third]) - 1, 4) if third >= 3 else None


def _measured(lane: Lane, case: Case, clock: str) -> dict[str, Any]:
    device, threads = lane.entrant.seat.device, lane.entrant.seat.threads
    rounds = [turn["events" if clock == "device" else "samples"] for turn in lane.turns]
    times = verdict.round_times(rounds)
    median, low, high = verdict.median_interval(times)
    flops = lane.facts.get("flops", case.flops)
    limit = peaks.ceiling(device, case.precision, threads) if case.kind in PRODUCT_KINDS else None
    if low <= 0 or (limit and flops / median / 1e9 > limit * case.devices):
        speed = f"{flops / median / 1e9:,.0f} GFLOP/s" if median > 0 else "a time of zero"
        raise NoSpeed("wrong_result", f"{speed} is far above this hardware's peak, so the timing is at fault")
    precision = PRECISIONS[case.precision]
    inputs = precision.input + (f" × {precision.weights}" if precision.weights else "")
    return {
        **{key: lane.facts[key] for key in _FACTS if key in lane.facts},
        "clock": clock,
        "rounds": pack_rounds(rounds),
        "median_s": median,
        "low_s": low,
        "high_s": high,
        "flops": flops,
        "types": lane.facts.get("types") or f"{inputs}, summed in {precision.accumulate}, to {precision.output}",
        "arithmetic": lane.facts.get("arithmetic") or peaks.arithmetic(device, case.precision),
        "drift": _drift(times),
        "busy_cores": round(sum(t["cpu_s"] for t in lane.turns) / sum(t["wall_s"] for t in lane.turns), 2),
        "details": {**lane.facts.get("details", {}), **_gpu(lane.turns)},
    }


def _problem(lane: Lane, timeout_s: float) -> dict[str, Any]:
    assert lane.problem is not None
    status, reason = lane.problem.status, lane.problem.reason
    expected = lane.facts.get("call_s", lane.expected_s)
    if (
        status == "too_slow"
        and lane.spent_s >= timeout_s
        and expected
        and expected * _HANG < timeout_s
        and not lane.compiles
    ):
        status, reason = "failed", f"the worker hung: {reason}, for a call of about {expected:.2g} s"
    keep_log = status in (*FAULTS, "unavailable") and (lane.entrant.writer.folder / lane.entrant.log).exists()
    return {"status": cast(Status, status), "reason": reason, "log": lane.entrant.log if keep_log else ""}


def _cross_check_losses(lanes: list[Lane], case: Case, earlier: list[Cell]) -> None:
    """From the same weights and data, every framework must reach the same first loss. One that is alone in its
    figure gets no speed; so if there are two and they differ, neither does."""
    losses = {cell.framework: cell.details["first_loss"] for cell in earlier if "first_loss" in cell.details}
    losses.update({lane.entrant.seat.contender.framework: lane.facts["details"]["first_loss"] for lane in lanes})
    tolerance = _LOSS_TOLERANCE.get(case.precision, _ROUGH_LOSS_TOLERANCE)
    for lane in lanes:
        details = lane.facts["details"]
        others = {name: loss for name, loss in losses.items() if name != lane.entrant.seat.contender.framework}
        details["agrees_with"] = [
            n for n, loss in others.items() if math.isclose(loss, details["first_loss"], rel_tol=tolerance)
        ]
        if others and not details["agrees_with"]:
            theirs = ", ".join(f"{name} {loss:.4f}" for name, loss in others.items())
            lane.problem = NoSpeed("wrong_result", f"its first loss is {details['first_loss']:.4f}, against {theirs}")


def from_lanes(
    lanes: list[Lane], case: Case, schedule: str, where: dict[str, Any], timeout_s: float, earlier: list[Cell]
) -> list[Cell]:
    """`where` has the fields that all cells of this device share. `earlier` are its cells of this case so far."""
    if case.kind == "train":
        _cross_check_losses([lane for lane in lanes if not lane.problem], case, earlier)
    finished = [lane for lane in lanes if not lane.problem]
    # Contenders are compared on one kind of clock.
    clock = "device" if all(turn["events"] for lane in finished for turn in lane.turns) else "host"
    shared = {
        "race": secrets.token_hex(6),
        "schedule": schedule,
        "other_cores": _other_cores(finished) if finished else None,
    }
    cells = []
    for lane in lanes:
        fields: dict[str, Any] = {}
        if not lane.problem:
            try:
                fields = {"status": "ok", **shared, **_measured(lane, case, clock)}
            except NoSpeed as problem:
                lane.problem = problem
        fields = fields or _problem(lane, timeout_s)
        if lane.entrant.environment:
            fields["environment"] = lane.entrant.environment.id
        # A hang is not the other cells' fault, so it takes none of their budget.
        cost_s = 0 if fields["status"] == "failed" else round(lane.spent_s, 3)
        contender = lane.entrant.seat.contender
        cells.append(Cell(contender.name, contender.framework, case=case, cost_s=cost_s, **{**where, **fields}))
    return cells
