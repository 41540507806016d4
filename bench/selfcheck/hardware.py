"""`make test-hardware`: all that flopgrid wants to know of a real device, in eight minutes and one archive."""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from flopgrid import paths
from flopgrid.cli import options
from flopgrid.devices.detect import ALL, detect
from flopgrid.devices.kinds import kind_of
from flopgrid.display.remarks import complain
from flopgrid.display.wording.words import with_unit
from flopgrid.errors import FlopgridError, UnavailableError, UsageError
from flopgrid.measure.plan import plan_device
from flopgrid.runtimes import environment
from flopgrid.runtimes.base import Installed, WorkerPlan
from flopgrid.runtimes.choose import choose_runtime
from flopgrid.spec.load import load_spec
from flopgrid.store.read import read_run
from selfcheck.common import HERE

ROOT = HERE.parents[1]
LIMIT_S = 465  # after the installs. The rest of the eight minutes is for stopping and packing
# These are the most seconds for each part. The backends' contract has what is left.
MATRIX_S = 250
LOOPS_S = 60
STEP_S = 60
PEAK_S = 45
_STOPPING_S = 5
_NEED_A_START_UP = "tftpu", "torchxla"  # backends whose device an import alone does not open


class PartError(Exception):
    """Says why a part of the trial gave no result."""


class Trial:
    """Tries one device in several parts, and keeps their logs and runs in a folder that becomes the archive."""

    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.folder = folder
        self.base = options.base_image(args)
        present = [device.id for device in detect([ALL]) if not kind_of(device.kind).traits.is_cpu]
        self.spec = load_spec(framework=args.frameworks, device=args.devices or (present or ["cpu"])[0])
        device, *others = detect(self.spec.devices)
        if others:
            raise UsageError("this takes one device. `flopgrid doctor --verify` tries every card")
        self.runtime = choose_runtime(args.runtime or "auto", self.base, print, python=args.python)
        self.where = ["--runtime", self.runtime.name, *(["--python", args.python] if args.python else [])]
        self.device = self.runtime.adapt(device)
        if self.device.problem:
            raise UnavailableError(f"{device.id} is unavailable: {self.device.problem}")
        self.lines = [f"{self.device.hardware}, {self.runtime.title}, {time.strftime('%Y-%m-%d')}"]
        self.has_failed = False
        self.installed: dict[str, tuple[WorkerPlan, Installed]] = {}
        self.deadline = math.inf

    def say(self, line: str) -> None:
        print(line, flush=True)
        self.lines.append(line)

    def install(self) -> None:
        """Install each framework, and say which are left out.

        That is a failure, except that with RUNTIME=current a framework that nobody named may be absent.
        """
        plan = plan_device(self.spec, self.device, self.runtime)
        left_out = {contender.name: why.reason for contender, why in plan.absent if why.status == "unavailable"}
        for worker in plan.to_install:
            try:
                installed = self.runtime.install(worker)
            except UnavailableError as error:
                left_out[worker.contender.name] = str(error)
            else:
                self.installed.update({worker.contender.name: (worker, installed)} if worker in plan.workers else {})
        for name, reason in left_out.items():
            self.say(f"{name} is left out: {reason}")
            self.has_failed |= bool(self.spec.contenders) or self.runtime.name != "current"
        if not self.installed:
            raise UnavailableError("no framework can run on this device. `make doctor` says why")

    def _call(self, name: str, command: list[str], limit_s: float, **variables: str) -> str:
        """Run a command and return its output, which also goes into the archive. Raise PartError if it fails.

        Any `variables` take the place of this process's environment.
        """
        log = self.folder / f"{name}.txt"
        limit_s = min(limit_s, self.deadline - time.monotonic())
        if limit_s <= 0:
            raise PartError("no time was left for it")
        env = {**(variables or os.environ), **({"FLOPGRID_BASE_IMAGE": self.base} if self.base else {})}
        with log.open("wb") as output:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=env, cwd=ROOT
            )
            try:
                process.wait(limit_s)
            except subprocess.TimeoutExpired:
                process.send_signal(signal.SIGINT)  # a run then saves what it has, and pytest sums up
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_STOPPING_S)
                raise PartError(f"it was stopped after {limit_s:.0f} s. See {log.name}") from None
            finally:
                process.kill()
        text = log.read_text(errors="replace")
        if process.returncode:
            raise PartError(f"it ended with code {process.returncode}. See {log.name}")
        return text

    def _flopgrid(self, name: str, limit_s: float, frameworks: list[str], *words: str) -> Iterator[str]:
        """Run a flopgrid command on the device, and yield a line that counts its good cells."""
        where = ["--device", self.device.id, *self.where, "--out", str(self.folder / name)]
        self._call(
            name, [sys.executable, "-m", "flopgrid", *words, "--framework", ",".join(frameworks), *where], limit_s
        )
        cells = read_run(self.folder / name, print).cells
        yield f"{sum(cell.status == 'ok' for cell in cells)} verified cells, in {name}/matrix.md"

    def matrix(self) -> Iterator[str]:
        return self._flopgrid("matrix", MATRIX_S, list(self.installed), "run")

    def _first(self) -> list[str]:
        """Return the framework and the precision for the parts that take only one."""
        first = next(iter(self.installed))
        return [first, "fp32" if kind_of(self.device.kind).traits.is_cpu else "bf16"]

    def step(self) -> Iterator[str]:
        name, precision = self._first()
        return self._flopgrid("step", STEP_S, [name], "run", "--workload", "decode", "--precision", precision)

    def peak(self) -> Iterator[str]:
        return self._flopgrid("peak", PEAK_S, self._first()[:1], "peak", "--budget", "20s")

    def _steady_loop(self, name: str, size: int, call: str, limit_s: float) -> tuple[float, float | None]:
        """Return the seconds for one call in a steady loop, and by Triton if that can time it."""
        plan, installed = self.installed[name]
        script = ["-c", (HERE / "steady_loop.py").read_text(), name, self.device.kind, "bfloat16", str(size), call]
        if installed.image:  # the worker's own line, but for its program
            command = shlex.split(self.runtime.describe(plan)[-1])[:-1]
            variables = {}
        else:
            command = [installed.location]
            variables = {**environment.inherited(), **environment.variables(plan)}
        said = self._call(f"loop-{name}", [*command, *script], limit_s, **variables)
        *_, answer = (line for line in said.splitlines() if re.fullmatch(r"\[\d\S*, \S+\]", line))
        loop_s, triton_s = json.loads(answer)
        return loop_s, triton_s

    def steady_loops(self) -> Iterator[str]:
        """Yield each bf16 speed in the matrix beside a steady loop's and Triton's."""
        cells = read_run(self.folder / "matrix", print).cells
        entries = [
            cell for cell in cells if cell.matrix_size and cell.median_s and cell.case.operation.precision == "bf16"
        ]
        end = time.monotonic() + LOOPS_S
        problems = []
        if not entries:
            yield "no contender has a bf16 entry here"
        for cell in entries:
            if self.installed[cell.contender][0].stack.backend in _NEED_A_START_UP:
                yield f"{cell.contender} has no steady loop on this device"
                continue
            size = cell.case.operation.m
            seconds = cell.interval[0]
            try:
                loop_s, triton_s = self._steady_loop(cell.contender, size, cell.call, end - time.monotonic())
            except PartError as error:
                problems.append(f"{cell.contender}: {error}")
                continue
            seconds_by_timer = {"flopgrid": seconds, "a steady loop": loop_s, "triton.testing.do_bench": triton_s}
            each = (
                f"{timer} {with_unit(cell.flops / call_s / 1e9)}"
                for timer, call_s in seconds_by_timer.items()
                if call_s
            )
            yield f"{cell.contender} bf16 at {size}: {', '.join(each)}"
        if problems:
            raise PartError("; ".join(problems))

    def _contract(self, name: str) -> tuple[bool, str]:
        """Run the backends' contract tests in one framework, and return whether they passed and a line that sums up."""
        words = ["--framework", name, "--device", self.device.id, *self.where]
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/contract/test_backend.py"]
        try:
            return True, f"{name}: {self._call(f'contract-{name}', [*command, *words], math.inf).splitlines()[-1]}"
        except PartError as error:
            return False, f"{name}: {error}"

    def contract(self) -> Iterator[str]:
        """Run the backends' contract tests in every framework.

        They time nothing, so frameworks that can share the device take them side by side.
        """
        can_share = kind_of(self.device.kind).can_be_shared(self.device)
        with ThreadPoolExecutor(len(self.installed) if can_share else 1) as pool:
            outcomes = list(pool.map(self._contract, self.installed))
        yield from (line for has_passed, line in outcomes if has_passed)
        if problems := [line for has_passed, line in outcomes if not has_passed]:
            raise PartError("; ".join(problems))

    def take(self, title: str, part: Callable[[], Iterator[str]]) -> None:
        """Run one part, and report its lines, its time and whether it passed."""
        start = time.monotonic()
        self.say(title)
        try:
            for line in part():
                self.say(f"  {line}")
            outcome = "passed"
        except (PartError, FlopgridError, OSError, ValueError) as error:
            self.has_failed = True
            outcome = f"FAILED: {error}"
        self.say(f"  [{time.monotonic() - start:.0f} s] {outcome}")

    def run(self) -> None:
        self.install()
        self.deadline = time.monotonic() + LIMIT_S
        self.take("The default matrix", self.matrix)
        self.take("Its bf16 figures beside other ways of timing", self.steady_loops)
        self.take("A small model's decoding step", self.step)
        self.take("The best shape", self.peak)
        self.take("The backends' contract", self.contract)

    def pack(self, archive: Path) -> None:
        """Write the summary, hide the user's home folder in the logs, and pack the folder as `archive`."""
        (self.folder / "summary.txt").write_text("\n".join(self.lines) + "\n")
        for log in self.folder.glob("*.txt"):
            log.write_text(log.read_text(errors="replace").replace(f"{Path.home()}/", "~/"))
        made = shutil.make_archive(str(self.folder), "gztar", self.folder.parent, self.folder.name)
        shutil.move(made, archive)


def main() -> int:
    parser = argparse.ArgumentParser(prog="make test-hardware", description=__doc__)
    options.add_spec(parser, ("framework", "device"), with_file=False)
    options.add_runtime(parser)
    name = f"hardware-{time.strftime('%Y%m%d-%H%M%S')}"
    parser.add_argument("--out", type=options.path, default=paths.RUNS.parent / f"{name}.tar.gz")
    with tempfile.TemporaryDirectory() as temporary, contextlib.ExitStack() as afterwards:
        try:
            args = parser.parse_args()
            folder = Path(temporary, name)
            options.settle_runtime(args)
            if args.out.exists() or not args.out.name.endswith((".tar.gz", ".tgz")):
                raise UsageError(f"OUT={args.out} must be a new file, with a name that ends in .tar.gz")
            args.out.parent.mkdir(parents=True, exist_ok=True)
            folder.mkdir()
            trial = Trial(args, folder)
            afterwards.callback(print, f"Attach {args.out} to your report.")
            afterwards.callback(partial(trial.pack, args.out))
            trial.run()
        except (FlopgridError, OSError) as error:
            complain(error)
            return getattr(error, "exit_code", 1)
        except KeyboardInterrupt:
            return 130
    return int(trial.has_failed)


if __name__ == "__main__":
    sys.exit(main())
