"""Reads format 1, where a case also held its place in a program, and a reason had no code. format2.py does the rest.

A run of that format that was resumed has lines of format 2 after its own.
"""

from __future__ import annotations

from dataclasses import replace

import msgspec

from flopgrid.model.outcomes import Cause
from flopgrid.spec.keys import Spec
from flopgrid.spec.load import with_programs
from flopgrid.workloads.case import Case
from flopgrid.workloads.operation import Operation
from flopgrid.workloads.programs.layers import trained
from flopgrid.workloads.programs.program import Part, Program, merged
from flopgrid.workloads.workload import workloads


class OldCase(msgspec.Struct):
    workload: str
    kind: str
    precision: str
    m: int = 0
    n: int = 0
    k: int = 0
    batch: int = 1
    layout: str = ""
    depth: int = 1
    devices: int = 1
    learning_rate: float | None = None
    label: str = ""
    count: int = 1
    tokens: int = 0
    parts: int = 0  # 0 where the products make no step

    def case(self) -> Case:
        model = self.workload if self.kind == "train" else ""
        shape = self.m, self.n, self.k, self.batch, self.layout, self.depth, self.devices
        return Case(self.workload, Operation(self.kind, self.precision, *shape, model, self.learning_rate))


class _OldSpec(msgspec.Struct):
    products: list[OldCase] = []  # of a shapes file or a model. The suites' were not stored


class _OldManifest(msgspec.Struct):
    spec: _OldSpec = msgspec.field(default_factory=_OldSpec)


def _as_it_was(part: Part) -> list[Part]:
    """A suite's attention was two products for each key head, with no mask."""
    its = part.operation
    if not its.query_heads:
        return [part]
    grouped = Operation(m=its.m * its.query_heads // its.key_heads, batch=its.batch * its.key_heads)
    products = (
        Part(replace(grouped, n=its.n, k=its.k, layout="NT"), part.count, "scores"),
        Part(replace(grouped, n=its.value_width, k=its.n, layout="NN"), part.count, "context"),
    )
    return [each for product in products for each in trained(product, (its.backward,) * 2)]


def migrated_spec(spec: Spec, manifest: bytes) -> Spec:
    """`spec` with its programs. They have no roles: one precision served the whole step."""
    by_workload: dict[str, list[OldCase]] = {}
    for old in msgspec.json.decode(manifest, type=_OldManifest).spec.products:
        by_workload.setdefault(old.workload, []).append(old)
    own = [
        Program(
            workload,
            tuple(Part(old.case().operation, old.count, old.label) for old in cases),
            tokens=cases[0].tokens,
            totalled=cases[0].parts > 0,
        )
        for workload, cases in by_workload.items()
        if workload in workloads()
    ]
    programs = []
    for program in with_programs(spec, own).programs:
        parts = (replace(old, role="") for part in program.parts for old in _as_it_was(part))
        programs.append(replace(program, parts=tuple(parts) if program.workload in by_workload else merged(parts)))
    return replace(spec, programs=tuple(programs))


def cause_of(status: str, reason: str) -> Cause:
    if status != "too_slow":
        return ""
    return "timeout" if "timeout" in reason else "budget"
