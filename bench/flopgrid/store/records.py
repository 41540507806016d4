"""Defines the records that a run's folder holds. docs/results.md describes them for users.

A contender is a framework with its settings, or a user's function, and a case is an operation within a workload. A cell
is one contender's outcome for one case, and a gap is a cell with no speed. In a race, several cells take one timed turn
each in every round. A pass is a series of rounds in one set of worker processes.
Within one format version a field may be added, with a default. Anything else needs a new version, a migration
like format2.py, and a fixture of the old one.
"""

from __future__ import annotations

from itertools import chain
from typing import Literal

import msgspec

from flopgrid.devices.device import Device
from flopgrid.model.outcomes import Cause, Status
from flopgrid.spec.hosts import Host
from flopgrid.spec.keys import Spec
from flopgrid.stats.passes import Scatter, are_enough
from flopgrid.workloads.case import Case

FORMAT = 3
MANIFEST = "run.json"
CELLS = "cells.jsonl"
RACES = "races.jsonl"
ENVIRONMENTS = "environments.jsonl"

# How a cell was timed:
#   turns     in turns with its rivals
#   alone     by itself, since they did not fit in memory together
#   passes    apart from the other contenders, since only one worker could live at a time
#   imported  by the user, in a training log
Schedule = Literal["", "turns", "alone", "passes", "imported"]
Clock = Literal["", "host", "device"]
# Where a cell stands:
#   partial  it has more rounds or checks to come, and a resume measures it again
#   curve    it is a point of speed against size
#   final    it has had all its rounds and checks
#   ""       it is any other gap, an imported log, or a cell from before there were stages
Stage = Literal["partial", "curve", "final", ""]
IMPORTED = "imported"  # The device of a cell from a user's own log.


class Manifest(msgspec.Struct):
    """Says what a run was asked to measure, and how it was started. It is written once, before anything else."""

    format: int
    id: str
    created: str  # in UTC
    flopgrid: str  # the version that made the run
    command: str  # the command line that made the run
    kind: Literal["run", "peak", "import"] = "run"
    spec: Spec = Spec()
    spec_hash: str = ""
    runtime: str = "auto"
    base_image: str | None = None
    hosts: tuple[Host, ...] = (Host(),)
    python: str | None = None  # the `current` runtime's Python, where it is not the one that runs flopgrid


class Environment(msgspec.Struct, omit_defaults=True):
    """Describes where one contender ran. A contender that never started has only the first four fields."""

    id: str
    device: Device
    runtime: str = ""
    spec_hash: str = ""
    stack: str = ""  # the name of the set of packages that put the framework on this kind of device
    pins: str = ""  # a file in the run's pins/ folder, with their exact versions
    image: str = ""
    image_id: str = ""
    base_image: str = ""  # the name of the image that it was built on, or of the user's own
    base_id: str = ""
    base_digest: str = ""  # like debian@sha256:..., by which any engine can pull it. A local image has none
    code: str = ""  # a hash of the worker's source
    system: str = ""
    python: str = ""
    version: str = ""
    library: str = ""
    function: str = ""  # the user's own kernel
    source_hash: str = ""  # the start of the SHA-256 of its files
    device_name: str = ""
    packages: dict[str, str] = {}
    threads: int = 0
    cpus: list[int] = []
    clock_ghz: float | None = None
    mode: str = "auto"
    tuning: bool = True
    frozen: bool = True  # whether the worker was stopped between its turns
    variables: dict[str, str] = {}  # the environment variables that were set for the worker
    inherited: dict[str, str] = {}  # the user's variables that may affect speed, and were left as they were
    cleared: list[str] = []  # the user's variables that were withheld from the worker


class Details(msgspec.Struct, omit_defaults=True, frozen=True, gc=False):
    """Holds the fields of a cell that only some workloads or devices have."""

    # An NVIDIA card's medians over the rounds, and every reason for which it slowed itself down.
    sm_mhz: float | None = None
    max_sm_mhz: float | None = None
    memory_mhz: float | None = None
    temperature_c: float | None = None
    throttled: list[str] = []
    # A training step.
    first_loss: float | None = None
    last_loss: float | None = None  # the lowest in one step on each batch, after the timing
    agrees_with: list[str] | None = None  # the frameworks that reached the same first loss
    epoch_samples: int = 0
    keras: str = ""
    # An imported log.
    file: str = ""
    epochs: int = 0

    # A race that took several passes, each in new processes.
    passes: list[float | None] = []  # seconds for one call in each; None for one in which it has no time
    scatter: float = 0  # how much the race's cells varied between passes, as a standard deviation of logarithms
    scatter_sources: int = 1  # how many contenders that was measured over; or cells, if there was only one

    processes: int = 0  # how many processes its rounds are from. 0 where that was not stored
    shapes_tried: int = 0  # how many shapes `peak` tried before it chose this one
    cut_short: str = ""  # why it has fewer rounds than it should


NO_DETAILS = Details()


class Yardstick(msgspec.Struct, frozen=True, gc=False):
    """Compares a cell with the yardstick, a fixed reference product that shared its rounds."""

    id: str  # equal where that product, its software and the hardware are
    median_s: float  # the reference's own figure
    low: float  # the interval of the cell's time over the reference's
    high: float


class Cell(msgspec.Struct, omit_defaults=True, gc=False):
    """Is one contender's outcome for one case on one device. Only an `ok` cell has times, in seconds for a call."""

    contender: str
    framework: str
    device: str  # like cuda:1
    hardware: str  # that device's name
    case: Case
    status: Status
    time: str  # when it ended, in UTC
    reason: str = ""  # for any status but `ok`
    cause: Cause = ""
    platform: str = ""  # the user's name for the machine
    host: str = ""  # the address of a remote host
    node: str = ""  # the name of a cluster's node
    price: float | None = None  # US dollars an hour
    environment: str = ""  # the id of its Environment
    log: str = ""  # a file in the run's folder
    cost_s: float = 0  # what it took of the budget

    stage: Stage = ""
    matrix_size: int = 0  # if it is an entry of its device's matrix, that matrix's size. A slow kernel's own is smaller
    race: str = ""  # the id of its Race. The rounds of one race's cells pair up by position
    schedule: Schedule = ""
    clock: Clock = ""
    calls: int = 0  # how many calls one sample made
    # The samples, by round; none for a round that was set aside. Left undecoded until they are needed.
    rounds: msgspec.Raw = msgspec.Raw(b"[]")
    round_calls: list[int] = []  # how many calls a sample of each round made. Empty where the figure is a median
    median_s: float | None = None  # the figure: time over calls. The name is from when it was a median
    low_s: float | None = None  # its 95% interval
    high_s: float | None = None
    first_call_s: float | None = None
    compile_s: float | None = None  # the first call's excess, in a compiled mode
    empty_call_s: float | None = None  # the same kind of call, with next to nothing to compute
    setup_s: float = 0  # the time to make the operands and their reference
    flops: float = 0  # the floating-point operations of one call
    rel_error: float | None = None  # in the Frobenius norm, against float64 on the same operands
    operands: str = ""  # the operands' checksum
    copies_of_b: int = 0  # how many copies of the weights the calls of a step's thin product took in turn, on a CPU
    new_values: bool = False  # whether every timed call had operands of its own, and was timed by itself
    types: str = ""  # the types of the inputs, the sums and the output
    accuracy: str = ""  # for float32 that may be rounded, the precision that its error points to
    arithmetic: str = ""  # native, emulated or unknown
    computed: str = ""  # how, if it is emulated and that is known
    kernel: str = ""  # which of its attention kernels ran, where the framework tells
    variant: str = ""  # a short name for the call
    call: str = ""  # the line of code that was timed
    tuned: bool = False  # that call was picked as the fastest of several, and need not be the plain one
    untimed_s: float = 0  # the most that the user's own call may take beyond what was timed. Only a migration sets it
    trials: dict[str, float] = {}  # the figure of each alternative call
    dropped: dict[str, str] = {}  # those that did not work, and why
    best_call: str = ""  # the fastest alternative, if it is proven at least a tenth faster
    best_gflops: float | None = None
    drift: float | None = None  # how much longer calls took in the last third of the rounds than in the first
    busy_cores: float | None = None  # CPU time over wall time
    other_cores: float | None = None  # of its CPUs, how many something else kept busy
    watts: float | None = None
    yardstick: Yardstick | None = None
    details: Details = NO_DETAILS

    @property
    def interval(self) -> tuple[float, float, float]:
        """The figure, low and high of an `ok` cell."""
        assert self.median_s and self.low_s and self.high_s
        return self.median_s, self.low_s, self.high_s

    @property
    def is_from_function(self) -> bool:
        """Whether a user's function made its call."""
        return self.variant.startswith("function")

    @property
    def passes(self) -> list[float | None]:
        """The seconds for one call in each pass."""
        return self.details.passes

    @property
    def is_repeated(self) -> bool:
        """Whether its figure comes from several processes."""
        return are_enough(self.details.passes)

    @property
    def is_plain_median(self) -> bool:
        """Whether an `ok` cell's figure is just the median of its rounds, as it was before there were stages."""
        return not self.stage

    @property
    def scatter(self) -> Scatter:
        return Scatter(self.details.scatter, self.details.scatter_sources)


class RaceEntry(msgspec.Struct, omit_defaults=True):
    """Names one call that took part in a race: a cell's plain call, an alternative to it, or the yardstick."""

    contender: str
    case: Case
    variant: str = ""  # the short name of a call that is not the plain one
    reference: bool = False  # it took every round, and has no cell and no verdict
    times: list[float | None] = []  # a reference's or an alternative's seconds for one call, by round


class Race(msgspec.Struct, omit_defaults=True):
    """Records who took turns with whom, in which order, and on which clock."""

    id: str
    device: str
    schedule: Schedule
    clock: Clock
    runners: list[RaceEntry]
    order: list[list[int]]  # for each round, indices into `runners`
    host: str = ""


_ROUNDS = msgspec.json.Decoder(list[list[float]])


def _rounded(samples: list[float]) -> list[float]:
    return [float(f"{seconds:.6g}") for seconds in samples]


def pack_rounds(rounds: list[list[float]]) -> msgspec.Raw:
    """Return each round's samples as JSON for `Cell.rounds`, to six significant digits."""
    return msgspec.Raw(msgspec.json.encode([_rounded(samples) for samples in rounds]))


def unpack_rounds(raw: msgspec.Raw) -> list[list[float]]:
    """Return each round's samples, or none if they are damaged. The cell then stands, but cannot be paired."""
    try:
        rounds = _ROUNDS.decode(raw)
    except msgspec.DecodeError:
        return []
    return rounds if min(chain.from_iterable(rounds), default=0) > 0 else []
