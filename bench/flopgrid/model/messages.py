"""Defines all that the host, which plans a run, and a worker, which times one framework, say to each other.

The host sends Start once. For every case, which is one piece of work in one precision, it then sends Prepare, some
Turns and Finish. Stage may come before Prepare. A worker can hold many cases at once, each in the `slot` that the host
names. A case's plain call is what the framework's documentation has you write, and an alternative is another way.

A request is the line {"request": NUMBER, "type": "Turn", "body": {...}}. Its answer is {"reply": NUMBER, "body": {...}}
or {"reply": NUMBER, "refusal": {...}}. When the framework's process ends, its supervisor says {"died": EXIT_CODE}.
Times are in seconds.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from flopgrid.model.computation import Computation
from flopgrid.model.outcomes import Cause, Status

Reply = TypeVar("Reply")

MOST_COPIES = 2048  # Calls take turns with at most this many copies of an operand.
NOT_FUSED = "not fused"  # This ends the name of an attention kernel that keeps the whole matrix of scores.
POWER_CAP = "power cap"  # This is the one reason for throttling that a healthy card has.

# A turn is unrecorded load and then samples, on every device. Cores that were idle can take over 100 ms to reach
# their steady speed, and a card runs a new load above its own for about as long.
SETTLE_S = 0.15
SAMPLE_S = 0.04  # Short calls are batched to this length, so that the wait is a negligible part.


class Request(Generic[Reply]):
    """A request is a message from the host. It knows the type of its reply."""

    def reply_type(self) -> type[Reply]:
        raise NotImplementedError


@dataclass(frozen=True)
class Refusal:
    """A worker sends this in place of a reply, to say why a request gives no speed."""

    status: Status
    reason: str
    cause: Cause = ""


@dataclass(frozen=True)
class Description:
    """This is what a framework says of itself."""

    version: str
    library: str  # The framework calls this library's kernels.
    device_name: str  # This is the name that the framework sees.


@dataclass(frozen=True)
class Started:
    """This reply to Start describes the worker's software and the CPUs that it has."""

    framework: Description
    python: str
    system: str  # It is like "Linux x86_64".
    packages: dict[str, str]  # This has every installed package's version.
    threads: int
    cpus: list[int]  # The process may use these.
    frozen: bool  # If so, the process is stopped between its turns.
    clock_ghz: float | None  # It is measured, and only where the device is the CPU.
    source_hash: str = ""  # It identifies the files of the user's own kernel.


@dataclass(frozen=True)
class Start(Request[Started]):
    """Import the framework and open the device. The host has hidden all devices but the ones to use."""

    backend: str  # This names its file in worker/backends.
    device: str = "cpu"  # This is the kind of device.
    on_cpu: bool = True  # If not, the device is an accelerator.
    cache_bytes: int = 0
    threads: int = 1
    mode: str = "auto"
    pinned: bool = False  # If so, the framework is held to `threads`. Otherwise it picks its own number.
    capability: float = 0
    generation: str = ""
    uuid: str = ""  # NVML finds the card by this.
    devices: int = 1  # No case will use more than this many.
    function: str = ""  # This names the user's own kernel, like kernels.py:name.
    function_kind: str = ""  # It is "product" or "attention", where the spec declares it.
    sources: dict[str, str] = field(default_factory=dict)  # This has the text of that kernel's Python files.
    data: dict[str, str] = field(default_factory=dict)  # This has its other files, in base64.

    def reply_type(self) -> type[Started]:
        return Started


@dataclass(frozen=True)
class Learning:
    """This shows that a model learned while its training steps were checked."""

    first_loss: float
    last_loss: float  # This is the lowest loss of the last steps, which were one on each batch.
    epoch_samples: int  # This is the size of the data set that the model is shaped after.
    keras: str  # This is Keras's version.


@dataclass(frozen=True)
class CheckResult:
    """This is what a check measured on a result that passed it."""

    rel_error: float | None = None  # It is against float64 on the same operands, or for a whole model against fp32.
    accuracy: str = ""  # For float32 that may be rounded, this is the precision that its error points to.
    learning: Learning | None = None


@dataclass(frozen=True)
class Facts:
    """These are what a worker knows of the call that it built. An empty field leaves the matter to the host."""

    variant: str  # This is a short name for the way that it makes the call, like "eager+out, NN".
    call: str = ""  # This is the line of code that is timed, where there is one.
    alternatives: dict[str, str] = field(default_factory=dict)  # A plain call lists each one's line, by its variant.
    setup_s: float = 0  # It took this long to make the operands and their reference.
    operands: str = ""  # This is their checksum.
    empty_call_s: float | None = None  # The same kind of call takes this long with next to nothing to compute.
    flops: float = 0  # One call has this many. It is set where only the worker can count them.
    types: str = ""  # This describes the types, where they are not the precision's own.
    emulation: str = ""  # This says how it is computed, where the framework does not use the hardware's instructions.
    kernel: str = ""  # This names the attention kernel that ran, where the framework tells.
    new_values: bool = False  # If so, every timed call has operands of its own, and is checked.


@dataclass(frozen=True)
class Usage:
    """This says how the worker's CPUs were used while it answered one request."""

    wall_s: float = 0
    own_s: float = 0  # This is the worker's CPU time.
    # This is the CPU time of anything else, or withheld by a hypervisor. It is None if it cannot be read.
    others_s: float | None = None


@dataclass(frozen=True)
class Prepared:
    """This reply to Prepare describes the call, and gives its first times."""

    facts: Facts
    first_call_s: float
    compile_s: float | None  # In a compiled mode, the first call took this much longer than a later one.
    call_s: float  # One call takes this long after the warm-up.
    calls: int  # One sample has this many.
    has_events: bool = False  # If so, the device has a clock of its own.
    is_checked: bool = True  # If not, the next Finish makes the first check too.


@dataclass(frozen=True)
class Prepare(Computation, Request[Prepared]):
    """Build one call of a case, and warm it up. It times calls, so nothing else may use the device."""

    module: str = "product"  # This names its file in worker/workloads.
    seed: int = 0
    timeout_s: float = 120.0
    variant: str = ""  # This names one of the plain call's `alternatives`, or is "" for that call itself.
    slot: int = 0  # Whatever the slot held is freed first. Slot 0 is for pilots, and any Prepare frees it.
    pilot: bool = False  # If so, only a time is wanted, to predict a larger case from.
    copies_of_b: int = 0  # A product's calls take this many in turn. 0 leaves it to the device's cache_bytes.
    new_values: bool = False  # If so, every timed call gets new operands, and is checked.
    step_kinds: str = ""  # This has the kinds of all operations in the model's step, like "attention product".
    is_repeat: bool = False  # An earlier process passed this call's first checks, so only its results need checking.
    as_framework: bool = False  # The framework's own call is wanted, even where the worker has a user's function.
    recipe: str = ""  # This is a whole model's Recipe, as JSON.
    export: str = ""  # This is its OnnxExport, as JSON, for an inference engine.

    def reply_type(self) -> type[Prepared]:
        return Prepared


@dataclass(frozen=True)
class Staged:
    """This is the reply to Stage."""


@dataclass(frozen=True)
class Stage(Request[Staged]):
    """Do the part of the next Prepare that times nothing, such as making operands. Workers can do it side by side."""

    prepare: dict[str, Any]  # These are that Prepare's fields.
    with_alternatives: bool  # If so, the alternatives' operands are wanted too.

    def reply_type(self) -> type[Staged]:
        return Staged


@dataclass(frozen=True)
class CardState:
    """This is a card's state at the end of a turn. A reading that the card or its driver lacks is None."""

    sm_mhz: float | None
    max_sm_mhz: float | None
    memory_mhz: float | None
    temperature_c: float | None
    throttled: list[str]  # These are the reasons for which its clock is lowered.
    watts: float | None = None


@dataclass(frozen=True)
class Timed:
    """This reply to Turn has the turn's samples, each of which is one timed batch of calls."""

    samples: list[float]  # Each is the seconds per call, by the host's clock.
    events: list[float]  # These are the same by the device's clock. The list is empty if it has none.
    calls: int  # One sample has this many.
    usage: Usage
    card: CardState | None = None
    of_calls: Usage | None = None  # This is the calls' share of `usage`, where the turn also made operands and checks.


@dataclass(frozen=True)
class Turn(Request[Timed]):
    """Take one turn with the call in a slot: make unrecorded calls until the device settles, and then take samples."""

    samples: int  # With new values, one is taken whatever this says.
    slot: int = 0
    seed: int = 0  # The new values are drawn from this.

    def reply_type(self) -> type[Timed]:
        return Timed


@dataclass(frozen=True)
class Finished:
    """This reply to Finish says that the result passed its check."""

    check_result: CheckResult


@dataclass(frozen=True)
class Finish(Request[Finished]):
    """Check the last timed result, and free the slot."""

    slot: int = 0
    keep: bool = False  # If so, more turns will follow, and the slot is not freed.

    def reply_type(self) -> type[Finished]:
        return Finished


@dataclass(frozen=True)
class Released:
    """This is the reply to Release."""


@dataclass(frozen=True)
class Release(Request[Released]):
    """Free the slot of a case that will get no speed."""

    slot: int

    def reply_type(self) -> type[Released]:
        return Released
