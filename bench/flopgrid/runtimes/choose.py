"""Picks the runtime for this machine."""

from __future__ import annotations

from flopgrid.devices.system import System
from flopgrid.errors import Say, UnavailableError
from flopgrid.runtimes.base import Runtime
from flopgrid.runtimes.current import CurrentRuntime
from flopgrid.runtimes.venv import VenvRuntime


def choose_runtime(name: str, base: str | None, say: Say, dry_run: bool = False) -> Runtime:
    """A dry run shows the containers even where no engine answers, since it is often a rehearsal for elsewhere."""
    if name == "venv":
        return VenvRuntime(say)
    if name == "current":
        return CurrentRuntime(say)
    from flopgrid.runtimes import engine  # the Docker SDK is slow to import, and the two above need none of it
    from flopgrid.runtimes.apptainer import ApptainerRuntime
    from flopgrid.runtimes.docker import DockerRuntime

    if name == "apptainer":
        return ApptainerRuntime(say, base)
    try:
        return DockerRuntime(say, engine.connect(), base, System())
    except UnavailableError as error:
        why = str(error)
    if dry_run:
        say(f"Here, {why}" + (": a real run would use one venv per framework." if name == "auto" else "."))
        rehearsal = DockerRuntime(say, None, base, System())
        rehearsal.stand_in = VenvRuntime(say) if name == "auto" else None
        return rehearsal
    if name == "docker":
        raise UnavailableError(f"{why}. Start one or set DOCKER_HOST, or use RUNTIME=venv")
    say(f"{why[0].upper()}{why[1:]}: using one venv per framework.")
    return VenvRuntime(say)
