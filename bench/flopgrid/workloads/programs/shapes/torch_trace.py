"""A torch.profiler trace, plain or gzipped. It is streamed, since it may be larger than the memory."""

from __future__ import annotations

import gzip
import json
import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from flopgrid.errors import UsageError
from flopgrid.workloads.programs.shapes import torch_operators
from flopgrid.workloads.programs.shapes.listing import Listing
from flopgrid.workloads.programs.shapes.torch_operators import Argument

_GZIP = b"\x1f\x8b"
_RECORDED = ("Input Dims", "Input Strides", "Input type", "Concrete Inputs")
_RECORD = "with torch.profiler.profile(record_shapes=True) as p: step()"


class Call(NamedTuple):
    start: float
    end: float
    name: str
    arguments: str  # as JSON, which can be counted


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(256)


def recognises(path: Path) -> bool:
    return path.is_file() and _head(path).lstrip().startswith((_GZIP, b"{"))


def _events(path: Path) -> Iterator[dict[str, Any]]:
    import ijson  # here, because `make` imports this file before anything is installed

    try:
        with gzip.open(path) if _head(path).startswith(_GZIP) else path.open("rb") as file:
            yield from (event for event in ijson.items(file, "traceEvents.item", use_float=True) if type(event) is dict)
    except (ijson.JSONError, ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        why = str(error).partition("\n")[0]
        raise UsageError(f"{path} is not a whole torch.profiler trace ({why}). Export it again") from None


def _outermost(calls: list[Call]) -> Iterator[Call]:
    """Of one thread. An operator may do its work through others, which must not count again. But under autocast it
    calls itself, and only the inner call has the type that was computed."""
    kept: Call | None = None
    for call in sorted(calls, key=lambda call: (call.start, -call.end)):
        if kept is None or call.start + call.end >= 2 * kept.end:  # by its middle, since times are rounded
            if kept:
                yield kept
            kept = call
        elif call.name == kept.name:
            kept = kept._replace(arguments=call.arguments)
    if kept:
        yield kept


def _calls(path: Path) -> tuple[Counter[tuple[str, str]], int]:
    """How often each operator was called with each set of arguments, and the number of steps."""
    threads: dict[str, list[Call]] = defaultdict(list)
    steps, multiplies, shared = set(), cache(torch_operators.multiplies), cache(str)
    for event in _events(path):
        name = str(event.get("name"))
        if name.startswith("ProfilerStep#"):
            steps.add(name)
        elif event.get("cat") in ("cpu_op", "Operator") and multiplies(name):
            try:
                start, recorded = float(event["ts"]), [event.get("args", {}).get(key) or [] for key in _RECORDED]
                call = Call(start, start + float(event["dur"]), shared(name), shared(json.dumps(recorded)))
            except (KeyError, TypeError, ValueError, AttributeError):
                raise UsageError(f"{path} has a call of {name} that is damaged. Export the trace again") from None
            if math.isfinite(call.end):
                threads[f"{event.get('pid')} {event.get('tid')}"].append(call)
    counts = Counter((call.name, call.arguments) for calls in threads.values() for call in _outermost(calls))
    return counts, len(steps)


def read(path: Path) -> Listing:
    listing, (calls, steps) = Listing(path, counted=True), _calls(path)
    if not calls:
        raise UsageError(f"{path} is not a trace with torch's products in it. Record one like this: {_RECORD}")
    if not any(json.loads(arguments)[0] for _, arguments in calls):
        raise UsageError(f"{path} was recorded without shapes. Record it like this: {_RECORD}")
    for (name, recorded), count in calls.items():
        arguments = [Argument(*fields) for fields in zip_longest(*json.loads(recorded), fillvalue="")]
        if (found := torch_operators.products(name, arguments)) is None:
            listing.passed_over[f"calls of {name}"] += count
            continue
        parts, type_name = found
        for part in parts:
            try:
                listing.add(replace(part, count=count), type_name)
            except UsageError:
                listing.passed_over["products that are too large"] += count
    if any(part.role == "attention" or part.label.startswith("convolution") for part in listing.parts):
        listing.notes.append("Fused attention stands as its plain products, and a convolution as its im2col product.")
    if steps > 1:
        listing.notes.append(f"The trace has {steps} steps, and the total is of them all.")
    return listing
