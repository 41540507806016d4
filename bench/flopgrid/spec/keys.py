"""The spec and its keys. A field made with `key` is also a key of spec files, a flag and a Python argument.

The spec is stored with every run, so a field may be added, with a default, but never renamed.

A contender is a framework with its settings. A cell is one contender's outcome for one operation, and is timed in
rounds. A program is a list of products with counts, such as a model's.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, TypeVar

from flopgrid.inputs import values
from flopgrid.inputs.values import MAX_DIMENSION, Shape, each, number, whole
from flopgrid.inputs.vocabulary import LAYOUT, PRECISION, Vocabulary
from flopgrid.spec import contenders as contender_readers
from flopgrid.spec import hidden_values, names
from flopgrid.spec.contenders import Contender
from flopgrid.workloads.builtin.products import MATMUL
from flopgrid.workloads.programs.program import Program

T = TypeVar("T")
# Two placeholders that also decide how a flag is parsed.
LIST = "LIST"  # The flag may be given several times, and adds to its list.
BARE = "BARE"  # The flag takes no value, and means on.


@dataclass(frozen=True)
class Key:
    """How one key of the spec is read, and how its flag is shown."""

    read: Callable[[object], Any]  # from what a user typed or saved; raises UsageError
    placeholder: str  # in --help. "" for a key that has no flag
    help: str
    flag: str = ""  # where it is not the key's own name


def key(default: T, read: Callable[[object], T], placeholder: str, text: str, flag: str = "") -> T:
    """Return a field of `Spec` that users can set. `text` is its help."""
    return field(default=default, metadata={"key": Key(read, placeholder, text, flag)})


def _choices(vocabulary: Vocabulary) -> str:
    return ", ".join(vocabulary.choices)


@dataclass(frozen=True)
class Spec:
    """What to measure. An empty tuple means the default, which may depend on the device or the workload."""

    contenders: tuple[Contender, ...] = ()
    devices: tuple[str, ...] = key(
        ("cpu",),
        each(names.device),
        LIST,
        f"{_choices(names.DEVICE)}; cuda:1, cuda:0-3 or cuda:all picks cards (default: cpu)",
        "device",
    )
    precisions: tuple[str, ...] = key((), each(PRECISION), LIST, _choices(PRECISION), "precision")
    sizes: tuple[Shape, ...] = key((), each(values.shape), LIST, "N or MxNxK (default: one size that fills the device)")
    workloads: tuple[str, ...] = key((MATMUL.name,), names.workload_list, LIST, names.WORKLOAD_HELP, "workload")
    programs: tuple[Program, ...] = ()  # written out, so that a stored run needs no shapes file and no model's config
    batch: int | None = key(None, whole(1, 1 << 20), "N", "for training, suites, --model and batched products")
    sequence: int | None = key(
        None, whole(1, 1 << 22), "N", "its length, for --model, attention and the transformer suites"
    )
    lora_rank: int | None = key(None, whole(1, 4096), "N", "of the adapters in LoRA (default: 16)", "rank")
    layouts: tuple[str, ...] = key((), each(LAYOUT), LIST, "NN, NT, TN, TT (default: the plain call's)", "layout")
    depths: tuple[int, ...] = key(
        (1, 4, 16), each(whole(1, 64)), LIST, "lengths of the chain workload (default: 1,4,16)", "depth"
    )
    device_counts: tuple[int, ...] = key(
        (), each(whole(1, 64)), LIST, "numbers of devices for scaling (default: 1, 2, 4, ... all)", "device-count"
    )
    learning_rate: float | None = key(None, number(0, 100), "X", "for training (default: each model's own)")
    threads: int | None = None  # For all contenders. If the key `threads` lists several, each contender has its own.
    tuning: bool = key(True, values.switch, "on|off", "off skips the alternatives to each plain call (default: on)")
    budget: float = key(
        90.0,
        values.duration,
        "TIME",
        "per device. More time gives more precise figures for the same cases (default: up to 90s, and no more for "
        "contenders once they are known to be close)",
    )
    # The user set the budget, so even a close pair is pursued until it is spent. Stored specs have it by this name.
    budget_named: bool = False
    timeout: float = key(
        120.0, values.duration, "TIME", "for any one step of a cell, after which its worker is ended (default: 120s)"
    )
    rounds: int = key(1000, whole(1, 10_000), "N", "the most for one cell (default: 1000)")
    margin: float = key(0.02, values.share, "SHARE", "differences within it are a tie (default: 2%)")
    ladder: tuple[int, ...] = key(
        (),
        each(whole(1, MAX_DIMENSION >> 4)),
        LIST,
        "square sizes for a curve of speed against size, beside the matrix",
    )
    # This is true if the user named no sizes, precisions or workloads. The run then also measures memory bandwidth, and
    # a few smaller sizes.
    extras: bool = False
    memory_gb: float | None = key(
        None, number(0.001, 1e6), "X", "device memory to plan with (default: 90% of what is free)"
    )
    yardstick: bool = key(
        True,
        values.switch,
        "on|off",
        "on a CPU, also time a fixed product, to tell a slower machine from slower software (default: on)",
    )
    seed: int = key(
        0, whole(0, 2**31 - 1), "N", "of the operands and the order of timing (default: 0; with a function, random)"
    )
    # The secrets in `env` that a resume may read from variables of the same names; hidden_values.py has the rule. None
    # means that the run did not record them. They depend on the shell, so equality skips them.
    hidden_by_name: tuple[str, ...] | None = field(default=None, compare=False)

    @property
    def hidden_values(self) -> list[str]:
        """The hidden values of all the contenders' `env` together, since one's worker may have inherited another's."""
        return [value for contender in self.contenders for value in contender.hidden_env.values()]

    @property
    def has_function(self) -> bool:
        """Whether a user's own kernel races. Every product is then timed on new values."""
        return any(contender.function for contender in self.contenders)

    @property
    def recipes(self) -> dict[str, str]:
        """The recipes from which workers build its whole models, by the id that their operations have."""
        return {program.whole.recipe_id: program.recipe for program in self.programs if program.whole}

    @property
    def descriptions(self) -> list[str]:
        """A sentence that describes each of its models."""
        return list(dict.fromkeys(f"{program.model.description}." for program in self.programs if program.model))

    @property
    def notes(self) -> list[str]:
        """The notes for the user that were made when its shapes file or its model was read."""
        return list(dict.fromkeys(note for program in self.programs for note in program.named_notes))

    @property
    def hash(self) -> str:
        """A short digest of the spec as it is stored, which no hidden value enters."""
        stored = replace(self.without_secrets(), hidden_by_name=None)
        return hashlib.sha256(json.dumps(asdict(stored), sort_keys=True).encode()).hexdigest()[:12]

    def without_secrets(self) -> Spec:
        """Return the spec as it is stored, with the hidden values of each contender's `env` blanked."""
        return replace(self, contenders=tuple(contender.without_secrets() for contender in self.contenders))

    def with_secrets(self) -> Spec:
        """Return a stored spec with its hidden values taken from the environment, or raise UsageError."""
        return replace(self, contenders=hidden_values.restored(self.contenders, self.hidden_by_name))


# Keys that load.py turns into contenders and programs.
_INGREDIENTS = {
    "frameworks": Key(
        contender_readers.from_list,
        LIST,
        f"{_choices(names.FRAMEWORK)}; jax==0.9.0 for a version (default: all that suit the device)",
        "framework",
    ),
    "contender": Key(contender_readers.from_tables, "", ""),
    "modes": Key(each(names.MODE), LIST, f"{_choices(names.MODE)}; one contender for each (default: auto)", "mode"),
    "threads": Key(each(contender_readers.read_threads), LIST, "one contender for each (default: the allowed cores)"),
    "shapes": Key(values.path, "FILE", "your own products: a CSV of m, n, k, a torch.profiler trace, or a BLAS log"),
    "column_major": Key(values.switch, BARE, "the CSV has a BLAS library's column-major arguments"),
    "model": Key(values.path, "FILE|NAME", "a model's config.json, its folder, or its name on Hugging Face"),
}
_FIELD_KEYS = {spec_field.name: spec_field.metadata["key"] for spec_field in fields(Spec) if spec_field.metadata}
KEYS: dict[str, Key] = {**_INGREDIENTS, **_FIELD_KEYS}
# The name of the key that each flag sets. The flags are without their leading dashes.
FLAGS = {spec_key.flag or name.replace("_", "-"): name for name, spec_key in KEYS.items() if spec_key.placeholder}
KEY = Vocabulary("spec key", tuple(KEYS), {**FLAGS, "size": "sizes", "thread": "threads", "contenders": "contender"})
