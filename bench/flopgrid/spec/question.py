"""The one piece of work that advice is asked for."""

from __future__ import annotations

from dataclasses import dataclass

from flopgrid.errors import Say, UsageError
from flopgrid.inputs import values
from flopgrid.spec.keys import KEY
from flopgrid.spec.load import load_spec
from flopgrid.workloads.programs.models.records import DECODING, PREFILL
from flopgrid.workloads.programs.program import Program

_KEYS = ("model", "shapes", "column_major", "precisions", "batch", "sequence")


@dataclass(frozen=True)
class Work:
    program: Program
    precisions: tuple[str, ...]  # none, if each device is to have its usual one
    flags: dict[str, str | bool]  # with which `run` measures the same products


def work_asked(task: str | None, say: Say, **settings: object) -> Work:
    """`task` is the name of a model's workload."""
    if bool(settings.get("model")) == bool(settings.get("shapes")):
        raise UsageError("say what is to be run, with either --model or --shapes")
    if settings.get("shapes") and task:
        raise UsageError("--task chooses a model's step, and a shapes file is one already. Leave it out")
    if others := [key for key in settings if KEY(key) not in _KEYS]:
        raise UsageError(f"advice takes no {others[0]}. Its settings are {', '.join(_KEYS)}")
    spec = load_spec(None, say, workloads=task, **settings)
    for description in spec.descriptions:
        say(description)
    by_task = {program.workload: program for program in spec.programs}
    program = by_task.get(DECODING) or by_task.get(PREFILL) or spec.programs[0]
    flags = {
        "model": settings.get("model"),
        "workload": program.workload if program.model else None,
        "shapes": settings.get("shapes"),
        "column-major": values.switch(settings.get("column_major") or False),
        "batch": spec.batch,
        "sequence": spec.sequence,
    }
    precisions = spec.precisions or (program.precisions if program.own_precisions else ())
    return Work(program, precisions, {name: value is True or str(value) for name, value in flags.items() if value})
