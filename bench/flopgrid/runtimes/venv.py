"""One virtual environment per stack, from the same pins as the images."""

from __future__ import annotations

from flopgrid import paths
from flopgrid.errors import UnavailableError
from flopgrid.packages.venvs import folder_for, is_ready, python_in, ready_python
from flopgrid.runtimes import environment
from flopgrid.runtimes.base import Channel, Installed, Listener, Runtime, WorkerPlan
from flopgrid.runtimes.current import shell_line
from flopgrid.runtimes.process import ProcessChannel


class VenvRuntime(Runtime):
    name = "venv"

    def install(self, plan: WorkerPlan) -> Installed:
        if plan.contender.image:
            raise UnavailableError("a contender with its own image needs RUNTIME=docker")
        python = ready_python(plan.stack, plan.pins, plan.stack_title, self.say)
        repair = f"If its venv is damaged, delete {python.parents[1]} to install it again"
        if plan.contender.version:
            repair = 'An old release may need older packages: name them in a spec, like `packages = ["numpy<2"]`'
        return Installed(str(python), plan.pins, repair=repair)

    def start(self, plan: WorkerPlan, installed: Installed, listener: Listener) -> Channel:
        inherited = {k: v for k, v in environment.inherited().items() if k not in ("PYTHONPATH", "PYTHONHOME")}
        return ProcessChannel(
            [installed.location, str(paths.WORKER)], {**inherited, **environment.variables(plan)}, listener
        )

    def state(self, plan: WorkerPlan) -> str:
        return plan.state(not plan.contender.has_own_pins and is_ready(folder_for(plan.stack, plan.pins)), "install")

    def describe(self, plan: WorkerPlan) -> list[str]:
        own = plan.contender.has_own_pins  # its pins are not resolved yet
        folder = paths.cache_dir() / "venvs" / f"{plan.stack.name}-HASH" if own else folder_for(plan.stack, plan.pins)
        return [shell_line(environment.variables(plan), [str(python_in(folder)), str(paths.WORKER)])]
