"""Answers the host's requests, in the process that has the framework. `model/messages.py` defines them all.

The host has a job prepared (one call, with its operands and its check), asks for turns (short timings of that call),
and has its result checked. A worker holds many jobs at once, each in a numbered slot.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import platform
import traceback
from dataclasses import asdict, dataclass, replace
from importlib import metadata
from types import ModuleType
from typing import IO, Any

from flopgrid.model.messages import (
    Finish,
    Finished,
    Prepare,
    Prepared,
    Refusal,
    Release,
    Released,
    Stage,
    Staged,
    Start,
    Started,
    Timed,
    Turn,
)
from flopgrid.model.outcomes import NoSpeedError, UnsupportedError, one_line
from flopgrid.model.precisions import PRECISIONS

from . import backends, clock, nvml, operands, process
from .supervisor import CAN_FREEZE
from .workloads.base import Job

_REQUESTS = {request.__name__: request for request in (Start, Stage, Prepare, Turn, Finish, Release)}
_PILOT_SLOT = 0  # A pilot is a small call that is timed only to predict a larger one. Any new job frees its slot.


def _packages() -> dict[str, str]:
    """Return every installed package's version. Of two with one name, the first on the path counts."""
    distributions = reversed(list(metadata.distributions()))
    versions = {str(package.metadata["Name"]).lower(): package.version for package in distributions}
    return dict(sorted(versions.items()))


@dataclass(frozen=True)
class HeldJob:
    """This is the job in one slot, with the precision that the framework must be set to for it."""

    job: Job
    precision: str


class Server:
    """A server holds one framework's backend and its jobs. It has a method for each request, of the same name."""

    def __init__(self) -> None:
        self.held: dict[int, HeldJob] = {}  # by slot
        self.current_precision = ""  # The backend's switches are set for this one. "" means that it is unknown.
        self.staged: object = None  # This keeps alive what the last Stage built, until a Prepare finds it.

    def start(self, request: Start) -> Started:
        """Import the framework, open the device, and describe both."""
        self.cpus = process.allowed_cpus()
        config = replace(request, threads=min(request.threads, len(self.cpus)))
        try:
            self.backend = backends.load(config)
        except ImportError as error:
            traceback.print_exc()
            raise NoSpeedError("unavailable", f"{config.backend} cannot be imported: {error}", "import") from error
        # This loads the code that makes operands. Otherwise the first job's set-up would seem slow.
        operands.generate((2, 2), "float32", 0, 0)
        self.monitor = nvml.monitor(config.uuid)
        return Started(
            framework=self.backend.describe(),
            python=platform.python_version(),
            system=f"{platform.system()} {platform.machine()}",
            packages=_packages(),
            threads=config.threads,
            cpus=self.cpus,
            frozen=CAN_FREEZE,
            clock_ghz=clock.measure_ghz() if config.on_cpu else None,
            source_hash=self.backend.function.source_hash if self.backend.function else "",
        )

    def _workload(self, request: Prepare) -> ModuleType:
        """Free the slots for a new job, and return the module that builds it. Refuse what the backend cannot do."""
        self._release(_PILOT_SLOT)
        self._release(request.slot)
        self.backend.require(PRECISIONS[request.precision])
        workload = importlib.import_module(f"flopgrid.worker.workloads.{request.module}")
        if self.backend.function and not getattr(workload, "TAKES_FUNCTIONS", False):
            raise UnsupportedError("a function of your own is for products or for attention")
        self.current_precision = ""  # the workload sets its own, and may fail halfway
        return workload

    def stage(self, request: Stage) -> Staged:
        """Do the untimed part of the next Prepare, if its workload has one."""
        coming = Prepare(**request.prepare)
        self.staged = None
        if stage := getattr(self._workload(coming), "stage", None):
            self.staged = stage(self.backend, coming, request.with_alternatives)
        return Staged()

    def prepare(self, request: Prepare) -> Prepared:
        """Build a job, warm it up, and hold it in the request's slot."""
        try:
            job: Job = self._workload(request).prepare(self.backend, request)
        finally:
            if not request.pilot:  # A pilot may come between a Stage and the Prepare that it was for.
                self.staged = None
        self.held[request.slot] = HeldJob(job, request.precision)
        self.current_precision = request.precision
        if job.large:
            process.release_memory(thorough=True)  # Making the operands and the checks took much of it.
        loop = job.loop
        if request.is_repeat:
            job.first_check = None
        elif job.awaited and not request.pilot and not loop.is_long:
            loop.check_wait()
        return Prepared(
            facts=job.facts,
            first_call_s=loop.first_call_s,
            compile_s=max(0.0, loop.first_call_s - loop.call_s) if job.compiled else None,
            call_s=loop.call_s,
            calls=(job.fresh or loop).calls,
            # A device's clock follows one stream, and a user's kernel may work on another.
            has_events=not job.fresh and loop.backend.start_events() is not None,
            is_checked=job.first_check is None,
        )

    def _job(self, slot: int) -> Job:
        """Return the job in this slot, after setting the framework's switches for its precision."""
        held = self.held[slot]
        if held.precision != self.current_precision:
            self.backend.set_precision(PRECISIONS[held.precision])
            self.current_precision = held.precision
        return held.job

    def turn(self, request: Turn) -> Timed:
        """Settle the device, and take a job's samples."""
        job = self._job(request.slot)
        meter = process.Meter(self.cpus)
        loop = job.loop
        usage_of_calls = None
        events: list[float] = []
        if job.fresh:
            seconds, usage_of_calls = job.fresh.sample(request.seed)
            samples = [seconds]
            if self.monitor:  # the card was idle during the checks
                loop.settle()
        else:
            loop.settle()
            samples = [loop.time(loop.calls, events) for _ in range(request.samples)]
        card = self.monitor.state() if self.monitor else None  # at once, while it still shows this load
        return Timed(samples, events, (job.fresh or loop).calls, meter.read(), card, usage_of_calls)

    def finish(self, request: Finish) -> Finished:
        """Check a job's last result, and free its slot unless more turns will follow."""
        job = self._job(request.slot)
        check_result = job.first_check() if job.first_check else job.check()
        job.first_check = None
        del job  # This name would keep its memory from being freed.
        if not request.keep:
            self._release(request.slot)
        return Finished(check_result)

    def release(self, request: Release) -> Released:
        self._release(request.slot)
        return Released()

    def _release(self, slot: int) -> None:
        if held := self.held.pop(slot, None):
            held.job.close()
            was_large = held.job.large
            del held  # This name would keep its memory from being freed.
            process.release_memory(thorough=was_large)

    def answer(self, name: str, body: dict[str, Any]) -> dict[str, Any]:
        """Carry out the request of this type, and return the reply without its number: a body or a refusal."""
        try:
            handle = getattr(self, name.lower())
            request = _REQUESTS[name](**body)
            return {"body": asdict(handle(request))}
        except NoSpeedError as error:
            refusal = Refusal(error.status, error.reason, error.cause)
        except Exception as error:
            traceback.print_exc()
            is_out_of_memory = isinstance(error, MemoryError) or backends.says_out_of_memory(error)
            reason = f"{type(error).__name__}: {one_line(error)}"
            refusal = Refusal("out_of_memory" if is_out_of_memory else "failed", reason)
        if refusal.status not in ("failed", "out_of_memory"):  # after those, the host ends this process
            self._release(body.get("slot", _PILOT_SLOT))
            process.release_memory(thorough=refusal.status != "unsupported")
        return {"refusal": asdict(refusal)}


def serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    """Answer each line of `requests` with a line of `replies`, until the host goes away."""

    def say(message: dict[str, Any]) -> None:
        # The leading newline ends any junk that was written to this stream without one.
        replies.write(b"\n" + json.dumps(message).encode() + b"\n")
        replies.flush()

    server = Server()
    with contextlib.suppress(BrokenPipeError):
        for line in requests:
            request = json.loads(line)
            say({"reply": request["request"], **server.answer(request["type"], request["body"])})
