"""Runs the scaling workloads in PyTorch, with torch.distributed and one process for each device.

A rank is a process's number, and its share is its device's operands. This worker is rank 0, the leader. It starts the
other ranks, the followers, and commands them over pipes. They are in its process group in the operating system, so they
are frozen and killed with it.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
from datetime import timedelta
from pathlib import Path
from typing import IO, Any

import torch
import torch.distributed as dist

from flopgrid.model.messages import Prepare, Start
from flopgrid.model.outcomes import MissingError
from flopgrid.model.precisions import PRECISIONS

from ...backends.base import Tensor
from ...backends.torch_backend import TorchBackend
from .shares import OutputPart, Share, SpreadProgram, share

# These are the leader's commands to a follower, of one byte each.
CALL = b"c"  # Make one call, and send no reply.
WAIT = b"w"  # Wait for the last call's result, and reply with None.
COLLECT = b"o"  # Wait for that result, and reply with the fields of its OutputPart.


class Rank:
    """A rank does one process's part of the work. The leader and every follower have one each."""

    def __init__(self, backend: Any, request: Prepare, rank: int, operands: Share, meeting_file: str) -> None:
        """Take this rank's device or its part of the CPU's threads, join the other ranks, and place the operands.

        The ranks find each other through `meeting_file`.
        """
        self.backend = backend
        self.kind = request.kind
        self.rank = rank
        if backend.gpu:
            torch.cuda.set_device(rank)
            backend.device = torch.device("cuda", rank)
        else:
            torch.set_num_threads(max(1, backend.config.threads // request.devices))
        # All ranks are on this host, which may have no network, so they use the loopback interface.
        for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(name, "lo" if sys.platform == "linux" else "lo0")
        self.library = "nccl" if backend.gpu else "gloo"
        store = dist.FileStore(meeting_file, request.devices)
        timeout = timedelta(seconds=request.timeout_s)
        dist.init_process_group(self.library, store=store, rank=rank, world_size=request.devices, timeout=timeout)
        self.operands = [backend.place(values, PRECISIONS[request.precision].input) for values in operands]
        self.result: Tensor = None

    def call(self) -> Tensor:
        # all_reduce works in place, so it gets a copy; the other frameworks write a new array too.
        self.result = torch.mm(*self.operands) if len(self.operands) == 2 else self.operands[0].clone()
        if self.kind != "data_parallel":
            dist.all_reduce(self.result)
        return self.result

    def output(self) -> OutputPart:
        """Fetch the last result. On a CPU all ranks have the same device, so there the rank tells them apart."""
        return OutputPart.of(self.backend, self.result, self.result.device if self.backend.gpu else self.rank)


def follow(from_leader: IO[bytes], to_leader: IO[bytes]) -> None:
    """Run this process as a follower: read its setup, then obey commands until the leader closes the pipe."""
    config_fields, request_fields, number, meeting_file = pickle.load(from_leader)
    backend = TorchBackend(Start(**config_fields))
    request = Prepare(**request_fields)
    backend.set_precision(PRECISIONS[request.precision])
    rank = Rank(backend, request, number, share(request, number), meeting_file)
    while command := from_leader.read(1):
        if command == CALL:
            rank.call()
            continue
        backend.wait(rank.result)
        pickle.dump(vars(rank.output()) if command == COLLECT else None, to_leader)
        to_leader.flush()
    dist.destroy_process_group()


def spread(backend: Any, request: Prepare, parts: list[Share]) -> SpreadProgram:
    """Start the followers, join them as the leader, and return the work ready to be timed.

    `parts` has every device's share. Only the first is placed from it, since each follower generates its own.
    """
    if backend.gpu and torch.cuda.device_count() < request.devices:
        raise MissingError(f"torch sees {torch.cuda.device_count()} devices, and this needs {request.devices}")
    folder = tempfile.TemporaryDirectory()
    threads_before = torch.get_num_threads()
    meeting_file = str(Path(folder.name) / "meeting")
    worker_folder = Path(__file__).parents[2]  # Its __main__.py calls `follow`.
    command_line = [sys.executable, str(worker_folder), "--follow"]
    followers: list[Any] = [
        subprocess.Popen(command_line, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in parts[1:]
    ]
    for number, follower in enumerate(followers, 1):
        pickle.dump((vars(backend.config), vars(request), number, meeting_file), follower.stdin)
        follower.stdin.flush()
    leader = Rank(backend, request, 0, parts[0], meeting_file)

    def tell(command: bytes) -> None:
        for follower in followers:
            os.write(follower.stdin.fileno(), command)

    def call() -> Tensor:
        tell(CALL)
        return leader.call()

    def ask(command: bytes) -> list[Any]:
        """Send the command, wait for the leader's result, and return the followers' replies."""
        tell(command)
        backend.wait(leader.result)
        return [pickle.load(follower.stdout) for follower in followers]

    def close() -> None:
        for follower in followers:
            follower.stdin.close()  # At this, the follower leaves the group too.
        dist.destroy_process_group()
        for follower in followers:
            follower.wait()
            follower.stdout.close()
        torch.set_num_threads(threads_before)
        folder.cleanup()

    return SpreadProgram(
        f"torch.distributed, {leader.library}",
        call,
        wait=lambda _: ask(WAIT),
        peek=backend.peek,
        collect=lambda _: [leader.output(), *(OutputPart(**fields) for fields in ask(COLLECT))],
        close=close,
    )
