"""The `submit` command, which sends a run to Slurm as one or more jobs.

It installs what the jobs need, makes a run's folder for each, and queues a script that resumes that run on a node.
"""

from __future__ import annotations

import argparse
import os
import re
import shlex
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from flopgrid import paths
from flopgrid.cli import options
from flopgrid.cluster import slurm
from flopgrid.devices.detect import ALL
from flopgrid.devices.kinds import kind_of
from flopgrid.display.remarks import tell
from flopgrid.errors import UsageError
from flopgrid.inputs import values
from flopgrid.invocation import command
from flopgrid.spec import hidden_values
from flopgrid.spec.keys import Spec

if TYPE_CHECKING:
    from flopgrid.cluster.submission import SlurmJob

# The sbatch options that every job gets alike, each with its reader and its help.
_FOR_ALL_JOBS = {
    "time": (slurm.time_limit, "each job's time limit, like 30 or 1:30:00 (default: the partition's)"),
    "account": (slurm.name, "the account to charge"),
    "qos": (slurm.name, "the quality of service"),
    "mem": (slurm.memory, "memory, like 64G (default: all of an exclusive node's)"),
    "cpus-per-task": (values.whole(1, 4096), "cores, for a job that shares its node"),
}


def _comma_separated(read: Callable[[object], str]) -> Callable[[str], list[str]]:
    return lambda text: [read(word.strip()) for word in text.split(",")]


def submit(parser: argparse.ArgumentParser) -> options.Execute:
    """Send the run to Slurm: one job for each partition, node type or node. Environments are prepared here first."""
    options.add_spec(parser)
    options.add_runtime(parser)
    options.add_out(parser)
    group = parser.add_argument_group("Slurm")
    for flag, read, text in (
        ("--partition", slurm.name, "partition"),
        ("--constraint", slurm.constraint, "node feature"),
    ):
        list_reader = options.reader(flag, _comma_separated(read))
        group.add_argument(
            flag, metavar="LIST", type=list_reader, action="extend", default=[], help=f"one job for each {text}"
        )
    group.add_argument(
        "--nodes", metavar="LIST", type=options.reader("--nodes", slurm.node_list), help="one job for each, like n[1-8]"
    )
    group.add_argument(
        "--gpus",
        type=options.reader("--gpus", slurm.gpus),
        help="per job, like 4 or a100:1 (default: 1 for a GPU device)",
    )
    for flag, (reader, text) in _FOR_ALL_JOBS.items():
        group.add_argument(f"--{flag}", type=options.reader(f"--{flag}", reader), help=text)
    group.add_argument(
        "--no-exclusive", action="store_true", help="share nodes with other jobs, which disturbs timings"
    )
    group.add_argument("--cuda", type=int, choices=(12, 13), help="prepare and use only this CUDA (default: both)")
    parser.add_argument("--resume", metavar="DIR", type=options.path, help="submit again the jobs that did not finish")
    parser.add_argument("--dry-run", action="store_true", help="print the sbatch commands and scripts")
    return _submit


def _jobs(args: argparse.Namespace, spec: Spec) -> list[tuple[SlurmJob, str]]:
    """Return a job for each combination of partition, constraint and node, with its platform.

    The platform is the machine's name in tables. It leaves out the node, so that like nodes share a column.
    """
    from flopgrid.cluster.submission import SlurmJob

    resources = [kind_of(name).traits.slurm_resource for name in spec.devices if name != ALL]
    resource = next(filter(None, resources), "")
    shared = {flag: getattr(args, flag.replace("-", "_")) for flag in _FOR_ALL_JOBS}
    shared["gres"] = f"{resource or 'gpu'}:{args.gpus or 1}" if resource or args.gpus else None
    if not args.no_exclusive and shared["mem"] is None:
        shared["mem"] = 0  # This means all of it. An exclusive job gets every core, but often not the memory.
    jobs: dict[str, tuple[SlurmJob, str]] = {}
    partitions = args.partition or [None]
    constraints = args.constraint or [None]
    nodes: Sequence[str | None] = slurm.nodes(args.nodes) if args.nodes else [None]
    for partition, constraint, node in product(partitions, constraints, nodes):
        chosen = {"partition": partition, "constraint": constraint, "nodelist": node, **shared}
        words = [f"--{flag}={value}" for flag, value in chosen.items() if value is not None]
        if not args.no_exclusive:
            words.append("--exclusive")
        place = "-".join(filter(None, (partition, constraint, node)))
        name = re.sub(r"[^\w.-]", "_", place) or "default"
        platform = "-".join(filter(None, (partition, constraint)))
        jobs[name] = SlurmJob(name, words), platform
    return list(jobs.values())


def _refuse_settings_beside_resume(args: argparse.Namespace) -> None:
    """Raise UsageError for any flag that a resume would pass over."""
    defaults_parser = argparse.ArgumentParser()
    submit(defaults_parser)
    defaults = vars(defaults_parser.parse_args([]))
    changed = {name for name, default in defaults.items() if getattr(args, name) != default}
    if changed - {"resume", "time", "dry_run"}:
        raise UsageError("--resume goes on with the stored jobs and spec. Only --time can be changed")


def _resume(folder: Path, args: argparse.Namespace) -> int:
    """Queue again the jobs that ended without finishing, and return the exit code."""
    from flopgrid.cluster.submission import Submission

    _refuse_settings_beside_resume(args)
    submission = Submission.read(folder)
    stopped = [standing for standing in submission.standings(folder) if standing.wants_resuming]
    for standing in stopped:
        # This raises if a hidden value of `env` is not set. The job would otherwise wait in the queue only to fail.
        standing.run.manifest.spec.with_secrets()
    for standing in stopped:
        job = standing.job
        if args.time:
            other_options = [word for word in job.options if not word.startswith("--time=")]
            job.options = [*other_options, f"--time={args.time}"]
        if not args.dry_run:
            submission.send(folder, job)
        tell(f"{job.name}: {'would be submitted again' if args.dry_run else f'job {job.id}'}")
    if not stopped:
        tell("Nothing to resume: every job has finished, or is still queued or running.")
    return 0


def _submit(args: argparse.Namespace) -> int:
    if args.resume:
        return _resume(args.resume, args)
    spec = options.spec_from(args)
    runtime = "venv" if args.runtime in (None, "auto") else args.runtime
    if runtime == "docker":
        raise UsageError(
            "Slurm jobs run with --runtime venv, apptainer or current: a container of Docker's is outside its job"
        )
    from flopgrid.cluster.submission import Submission, prepare
    from flopgrid.runtimes.choose import choose_runtime
    from flopgrid.spec.hosts import Host
    from flopgrid.store.write import RunWriter, new_manifest, refuse_existing

    jobs_and_platforms = _jobs(args, spec)
    base_image = options.base_image(args)
    submission = Submission([job for job, _ in jobs_and_platforms], args.cuda)
    folder = args.out or paths.RUNS / new_manifest("").id
    refuse_existing(folder)
    for job in submission.jobs:
        if args.dry_run:
            print(f"{shlex.join(['sbatch', *submission.options(job)])} <<'END'\n{submission.script(folder, job)}END")
        else:  # before the installs, which take minutes
            slurm.check(submission.options(job), submission.script(folder, job))
    if args.dry_run:
        return 0
    prepare(spec, choose_runtime(runtime, base_image, tell, python=args.python), args.cuda)
    for job, platform in jobs_and_platforms:
        manifest = new_manifest(args.command, spec, "run", runtime, base_image, (Host(platform=platform),), args.python)
        RunWriter.create(folder / job.name, manifest)
    submission.save(folder)
    os.environ.update(hidden_values.as_variables(spec.contenders))  # A job inherits them, and its run asks for them.
    for job in submission.jobs:
        submission.send(folder, job)
        tell(f"{job.name}: job {job.id}")
    tell(f"Follow them with `{command('status', folder)}`, and then `{command('collect', folder)}`.")
    print(folder)
    return 0
