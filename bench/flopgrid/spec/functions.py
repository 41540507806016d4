"""A contender's own function, and the files that travel with it.

Those are the files beside it whose names occur in its Python code, any shared library among them, and whatever the
spec names. So no import is read, and the other files of its folder stay out of the run.
"""

from __future__ import annotations

import ast
import base64
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from flopgrid.errors import UsageError
from flopgrid.inputs import values
from flopgrid.inputs.textfile import read_text
from flopgrid.inputs.vocabulary import quoted

MOST_FILES, MOST_BYTES = 2000, 64_000_000
_LIBRARY = re.compile(r"\.(so(\.\d+)*|dylib|dll|pyd)$")


@dataclass(frozen=True)
class Files:
    """By their paths from `folder`. The function's own file comes first."""

    folder: str
    sources: dict[str, str]  # the text of Python files
    data: dict[str, str]  # any others, in base64


def reference(value: object) -> str:
    where, _, name = (text := values.text(value)).rpartition(":")
    is_module = all(word.isidentifier() for word in where.split("."))
    if not (is_module or where.endswith(".py")) or not all(word.isidentifier() for word in name.split(".")):
        raise UsageError(f'{quoted(value)} names no function. Write it like "kernels.py:matmul" or "module:matmul"')
    return text


def patterns(value: object) -> tuple[str, ...]:
    found = tuple(map(values.text, value if isinstance(value, (list, tuple)) else [value]))
    for pattern in found:
        if Path(pattern).anchor or ".." in Path(pattern).parts:
            raise UsageError(f"{quoted(pattern)} is not in the function's folder. Move it there, or link to it")
    return found


def _entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__pycache__")))


def _below(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif path.is_dir():
        for entry in _entries(path):
            yield from () if entry.is_symlink() and entry.is_dir() else _below(entry)


def _named(folder: Path, pattern: str) -> Iterator[Path]:
    """A folder stands for all that it holds."""
    is_path = (folder / pattern).exists()
    matches = [folder / pattern] if is_path else sorted(folder.glob(re.sub(r"\*{2,}(?!/)", "*", pattern)))
    if not matches:
        raise UsageError(f"files: {folder} has nothing like {quoted(pattern)}")
    for path in matches:
        yield from _below(path)


class _Search:
    """Collects the files that a function's code mentions, and those that they mention."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.found: dict[Path, str | None] = {}  # with the text of each Python file
        self.words: set[str] = set()
        self.bytes = 0

    def add(self, path: Path) -> None:
        if path in self.found:
            return
        self.bytes += path.stat().st_size
        if self.bytes > MOST_BYTES or len(self.found) >= MOST_FILES:
            raise UsageError(
                f"with {path}, a function has over {MOST_FILES:,} files or {MOST_BYTES // 10**6} MB. "
                "Put it in a folder of its own, with only the files that it needs"
            )
        text = self.found[path] = read_text(path) if path.suffix == ".py" else None
        self.words.update(re.findall(r"\w+", text or ""))

    def _is_mentioned(self, path: Path) -> bool:
        if (path.suffix == ".py" or _LIBRARY.search(path.name)) and path.name.partition(".")[0] in self.words:
            return True
        if not self.words.issuperset(re.findall(r"\w+", path.name)):
            return False
        # A plain word is a folder's name to an import, but a file's only in quotes or in a path.
        name = re.escape(path.name)
        return path.is_dir() or any(re.search(f"[\"'/]{name}[\"']", text or "") for text in self.found.values())

    def _wanted(self, folder: Path) -> Iterator[Path]:
        for path in _entries(folder):
            if path.is_dir():
                is_open = self._is_mentioned(path) and not folder.resolve().is_relative_to(path.resolve())
                yield from self._wanted(path) if is_open and not (path / "pyvenv.cfg").exists() else ()
            elif path.name == "__init__.py":
                yield from [path] if folder != self.root else ()
            elif path.is_file() and (self._is_mentioned(path) or (self.found and _LIBRARY.search(path.name))):
                yield path  # a library's name is often put together in the code, or is known only to another library

    def follow(self) -> None:
        while new := list(islice((path for path in self._wanted(self.root) if path not in self.found), MOST_FILES)):
            for path in new:
                self.add(path)


def _require_python(file: Path) -> None:
    try:
        ast.parse(read_text(file))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise UsageError(f"{file} is not valid Python: {error}") from None


def files_of(function: str, named: Sequence[str], folder: Path) -> Files:
    """There are none for an installed module."""
    where, own = function.rpartition(":")[0], None
    if where.endswith(".py"):
        _require_python(own := folder / Path(where).expanduser())
        folder = own.parent
    search = _Search(folder)
    try:
        if own:
            search.add(own)
        else:
            search.words.update(where.split("."))
        for path in (path for pattern in named for path in _named(folder, pattern)):
            search.add(path)
        search.follow()
        by_name = {path.relative_to(folder).as_posix(): path for path in search.found}
        sources = {name: text for name, path in by_name.items() if (text := search.found[path]) is not None}
        others = {name: path.read_bytes() for name, path in by_name.items() if name not in sources}
    except OSError as error:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
    return Files(str(folder.absolute()), sources, {name: base64.b64encode(it).decode() for name, it in others.items()})
