"""hipBLASLt's three logs, all column-major: what `hipblaslt-bench` prints, and the command (HIPBLASLT_LOG_MASK=32) or
the profile entry (64) that the library writes for a program's calls."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from flopgrid.errors import UsageError
from flopgrid.inputs import values
from flopgrid.inputs.tabular import fold
from flopgrid.inputs.textfile import read_text
from flopgrid.inputs.vocabulary import LAYOUT
from flopgrid.workloads.operation import Operation
from flopgrid.workloads.programs.program import Part
from flopgrid.workloads.programs.shapes.listing import Listing, from_column_major

Fields = dict[str, str]  # by folded name

_HEADER = re.compile(r"\s*(?:\[\d+\]:)?(transA,transB,.*(?:grouped_gemm|hipblaslt-Gflops).*)", re.IGNORECASE)
_COMMAND = re.compile(r"\s*(?:(\d+)\s+)?\S*hipblaslt-bench\s(.*-m\s.*)")  # `uniq -c` puts a count before it
_PROFILE = re.compile(r"\s*-\s*\{(\s*function:\s*matmul\b.*)\}")
_size = values.whole(0, 1 << 62)


def recognises(text: str) -> bool:
    return any(form.match(line) for line in text.splitlines() for form in (_HEADER, _COMMAND, _PROFILE))


def _entries(text: str) -> Iterator[tuple[int, Fields]]:
    names: list[str] = []
    for number, line in enumerate(text.splitlines(), 1):
        if header := _HEADER.match(line):
            names = [fold(name) for name in header[1].split(",")]
        elif command := _COMMAND.match(line):
            options = {fold(name): value for name, value in re.findall(r"(?<!\S)--?(\w+)\s+([^\s-]\S*)", command[2])}
            yield number, {"transa": "N", "transb": "N", **options, "callcount": command[1] or "1"}
        elif profile := _PROFILE.match(line):
            pairs = re.findall(r"(\w+):\s*['\"]?([^,'\"]*)", profile[1])
            yield number, {"callcount": "1", **{fold(name): value.strip() for name, value in pairs}}
        elif names and re.match(r"\s*[A-Z],[A-Z],", line):
            yield number, dict(zip(names, map(str.strip, line.split(",")), strict=False))


def _add(listing: Listing, fields: Fields) -> None:
    if missing := [name for name in ("m", "n", "k", "transa", "transb") if name not in fields]:
        raise UsageError(f"it has no {missing[0]}. Delete the line, or record the log again")
    count = _size(fields.get("callcount", 1))
    if fields.get("groupedgemm", "0").lower() not in ("0", "false"):
        listing.passed_over["grouped products"] += count
        return
    m, n, k, batch = (_size(fields.get(name, 1)) for name in ("m", "n", "k", "batchcount"))
    layout = LAYOUT((fields["transa"] + fields["transb"]).replace("C", "T"))
    # hipblaslt-bench computes in half precision unless it is told otherwise.
    type_name = fields.get("atype") or fields.get("precision") or fields.get("r") or "f16_r"
    if "xf32" in fields.get("computetype", ""):
        type_name = "tf32"
    listing.add(Part(from_column_major(Operation(m=m, n=n, k=k, batch=batch, layout=layout)), count), type_name)


def read(path: Path) -> Listing:
    listing = Listing(path)
    for number, fields in _entries(read_text(path)):
        listing.counted |= "callcount" in fields
        try:
            _add(listing, fields)
        except UsageError as error:
            raise UsageError(f"{path}, line {number}: {error}") from None
    if not listing.counted:
        listing.keep_each_once()
    return listing
