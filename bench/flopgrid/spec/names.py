"""The names that users type in a spec or on the command line."""

from __future__ import annotations

from flopgrid.devices.detect import ALL
from flopgrid.devices.kinds import device_kinds, kind_of
from flopgrid.errors import UsageError
from flopgrid.frameworks import frameworks
from flopgrid.inputs import values
from flopgrid.inputs.vocabulary import Vocabulary, quoted, unique, vocabulary_of
from flopgrid.workloads.workload import groups, workloads

FRAMEWORK = vocabulary_of("framework", frameworks().values())
DEVICE = vocabulary_of("device", (kind.traits for kind in device_kinds().values()), ALL)
RUNTIME = Vocabulary("runtime", ("auto", "docker", "venv", "current", "apptainer"), {"podman": "docker"})
MODE = Vocabulary("mode", ("auto", "eager", "compiled", "xla"), {"compile": "compiled", "jit": "compiled"})
FORMAT = Vocabulary("format", ("table", "md", "csv", "json"), {"markdown": "md"})
METRIC = Vocabulary("metric", ("speed", "best", "peak", "error", "dollar", "watt"))


_SELECTABLE = [workload for workload in workloads().values() if workload.selectable]
_NAMES = vocabulary_of("workload", _SELECTABLE, *groups())
WORKLOAD = Vocabulary("workload", _NAMES.choices, {**_NAMES.aliases, "train": "training"})
_GROUPED_NAMES = unique(workload.group or workload.name for workload in _SELECTABLE)
WORKLOAD_HELP = ", ".join(_GROUPED_NAMES) + ", or one of their parts"


def workload_list(value: object) -> tuple[str, ...]:
    """Read a list of workloads, in which the name of a group stands for all of its workloads."""
    names: list[str] = []
    for word in values.each(WORKLOAD)(value):
        names += groups().get(word, (word,))
    return unique(names)


def device(value: object) -> str:
    """Read a device's name, and return it in its shortest form.

    `cuda:1` is the second card, `cuda:0-3` the first four and `cuda:all` every one. `cuda:0` is `cuda`.
    """
    name, colon, cards = str(value).partition(":")
    kind = DEVICE(name)
    if not colon or cards.strip() == "0":
        return kind
    if kind == ALL or kind_of(kind).traits.is_cpu:
        raise UsageError(f"{quoted(value)}: only an accelerator takes a card's number. Leave it out")
    if cards.strip().lower() == ALL:
        return f"{kind}:{ALL}"
    try:
        ends = [values.whole(0, 255)(end) for end in cards.replace("–", "-").split("-", 1)]
    except UsageError:
        raise UsageError(f"{quoted(value)} names no card. Write {kind}:1, {kind}:0-3 or {kind}:all") from None
    if ends != sorted(ends):
        raise UsageError(f"{quoted(value)} runs backwards. Write {kind}:{ends[1]}-{ends[0]}")
    card_range = "-".join(unique(map(str, ends)))  # 2-2 becomes 2.
    return f"{kind}:{card_range}".removesuffix(":0")
