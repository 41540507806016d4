"""Finds the files that travel with a user's own function, to its worker and into the stored run.

They are the modules that its code imports, the files that a string in that code names, and whatever the spec names. If
one of those is a shared library, the libraries that it links to go too. Comments and docstrings name nothing, and the
rest of the function's folder stays out.
"""

from __future__ import annotations

import ast
import base64
import contextlib
import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from flopgrid.errors import UsageError
from flopgrid.inputs.textfile import read_text
from flopgrid.inputs.vocabulary import quoted

MOST_FILES = 2000
MOST_BYTES = 64_000_000
_LIBRARY = re.compile(r"\.(so(\.\d+)*|dylib|dll|pyd)$")
_NOT_PYTHON = (SyntaxError, ValueError, RecursionError, MemoryError)  # what `ast.parse` may raise
_IMPORTERS = ("import_module", "__import__")


@dataclass(frozen=True)
class Files:
    """A function's files, by their paths from `folder`. The file that defines the function comes first."""

    folder: str
    sources: dict[str, str]  # the text of Python files
    data: dict[str, str]  # any others, in base64


def _below(path: Path) -> Iterator[Path]:
    """Yield this file, or all files below this folder. Hidden ones, bytecode and linked folders are left out."""
    if path.is_file():
        yield path
    elif path.is_dir():
        for entry in sorted(path.iterdir()):
            is_linked_folder = entry.is_symlink() and entry.is_dir()
            if not is_linked_folder and not entry.name.startswith((".", "__pycache__")):
                yield from _below(entry)


def _matching(folder: Path, pattern: str) -> Iterator[Path]:
    """Yield the files that an entry of `files` stands for. A folder stands for all that it holds."""
    if (folder / pattern).exists():
        matches = [folder / pattern]
    else:
        glob_pattern = re.sub(r"\*{2,}(?!/)", "*", pattern)  # `**` means any depth only before a slash.
        matches = sorted(folder.glob(glob_pattern))
    if not matches:
        raise UsageError(f"files: {folder} has nothing like {quoted(pattern)}")
    for path in matches:
        yield from _below(path)


def _imports(tree: ast.AST) -> Iterator[tuple[int, str]]:
    """Yield each module that the code may import, as the number of dots that make its name relative, and the name."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.level, f"{node.module or ''}.{alias.name}".lstrip(".")) for alias in node.names)
        elif isinstance(node, ast.Call) and node.args and ast.unparse(node.func).endswith(_IMPORTERS):
            name = node.args[0].value if isinstance(node.args[0], ast.Constant) else None
            if isinstance(name, str):
                module = name.lstrip(".")
                yield len(name) - len(module), module


def _literal_paths(tree: ast.AST) -> Iterator[str]:
    """Yield each string of the code that could be a path below a folder. Hidden files, such as `.env`, never are."""
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
            parts = PurePosixPath(node.value.lstrip("/")).parts  # It may continue a folder, as in f"{here}/a.bin".
            if parts and "\0" not in node.value and not any(part.startswith(".") for part in parts):
                yield "/".join(parts)


def _libraries(folder: Path, name: str = "") -> list[Path]:
    """Return the folder's shared libraries and extension modules, or those of this name with any suffix."""
    with contextlib.suppress(OSError):
        candidates = sorted(folder.glob(f"{glob.escape(name)}.*" if name else "*"))
        return [path for path in candidates if _LIBRARY.search(path.name) and path.is_file()]
    return []


class _Search:
    """Collects a function's files, and those that they lead to."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.files: dict[Path, None] = {}  # in the order in which they were found
        self.sources: dict[Path, str] = {}
        self.bytes = 0
        self.modules: set[str] = set()  # the modules that are imported by their full names
        self.literals: set[str] = set()  # the strings of the code that could be paths
        # A string of the code is tried as a file's name in each Python file's folder, and in any that a string names.
        self.folders = {root}
        self.import_roots = {root}  # The code may put a folder that it names on `sys.path`.

    def add(self, path: Path) -> None:
        """Take a file, or raise UsageError if that makes too many files or bytes."""
        if path in self.files:
            return
        self.bytes += path.stat().st_size
        if self.bytes > MOST_BYTES or len(self.files) >= MOST_FILES:
            raise UsageError(
                f"with {path}, a function has over {MOST_FILES:,} files or {MOST_BYTES // 10**6} MB. "
                "Put it in a folder of its own, with only the files that it needs"
            )
        self.files[path] = None
        if path.suffix == ".py":
            self.sources[path] = read_text(path)
            self.folders.add(path.parent)

    def _read_code(self, path: Path) -> None:
        """Note a Python file's strings and absolute imports, and add the files of its relative imports."""
        try:
            tree = ast.parse(self.sources[path])
        except _NOT_PYTHON:
            return  # The worker's Python may be newer. If not, it will say what is wrong.
        self.literals.update(_literal_paths(tree))
        for dots, module in _imports(tree):
            if not dots:
                self.modules.add(module)
            elif dots <= len(path.relative_to(self.root).parts):
                self._add_module(path.parents[dots - 1], module)

    def _read_library(self, path: Path) -> None:
        """Add the libraries that this one needs, which are those whose names it holds."""
        content = path.read_bytes()
        for folder in {path.parent, *self.folders}:
            for other in _libraries(folder):
                if os.fsencode(other.name) + b"\0" in content:
                    self.add(other)

    def _add_module(self, folder: Path, module: str) -> None:
        """Add the files of a dotted name, as far as it leads through packages."""
        for name in module.split("."):
            if not name.isidentifier():
                return
            for path in (folder / f"{name}.py", folder / name / "__init__.py", *_libraries(folder, name)):
                if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
                    self.add(path)
            folder /= name

    def _add_literal(self, path: Path) -> None:
        """Add the file that a string of the code names. If it names a folder, search in that too."""
        if os.path.isfile(path):  # noqa: PTH113
            self.add(path)
        elif os.path.isdir(path) and not path.is_symlink():  # noqa: PTH112
            self.folders.add(path)
            self.import_roots.add(path)

    def _add_what_the_code_names(self) -> None:
        for folder in sorted(self.import_roots):
            for module in sorted(self.modules):
                self._add_module(folder, module)
        for folder in sorted(self.folders):
            for literal in sorted(self.literals):
                self._add_literal(folder / literal)
            for library in _libraries(folder):  # A loader may add the prefix and the suffix.
                stem = library.name.partition(".")[0]
                if self.literals & {stem, stem.removeprefix("lib")}:
                    self.add(library)

    def follow(self) -> None:
        """Add all that the files lead to, until no more files or folders turn up."""
        read: set[Path] = set()
        size_before = -1
        while size_before < len(self.files) + len(self.import_roots):
            size_before = len(self.files) + len(self.import_roots)
            unread = [path for path in self.files if path not in read]
            for path in unread:
                read.add(path)
                if path in self.sources:
                    self._read_code(path)
                elif _LIBRARY.search(path.name):
                    self._read_library(path)
            self._add_what_the_code_names()


def _require_python(file: Path) -> None:
    """Raise UsageError if the function's own file does not parse. Its imports could then not be followed."""
    try:
        ast.parse(read_text(file))
    except _NOT_PYTHON as error:
        raise UsageError(f"{file} is not valid Python: {error}") from None


def files_of(function: str, named: Sequence[str], folder: Path) -> Files:
    """Return the files of a function like `kernels.py:matmul`. There are none for an installed module."""
    file_or_module = function.rpartition(":")[0]
    defining_file = folder / Path(file_or_module).expanduser() if file_or_module.endswith(".py") else None
    if defining_file:
        _require_python(defining_file)
        folder = defining_file.parent
    search = _Search(folder)
    try:
        if defining_file:
            search.add(defining_file)
        else:
            search.modules.add(file_or_module)
        for pattern in named:
            for path in _matching(folder, pattern):
                search.add(path)
        search.follow()
        by_name = {path.relative_to(folder).as_posix(): path for path in search.files}
        sources = {name: search.sources[path] for name, path in by_name.items() if path in search.sources}
        others = {name: path.read_bytes() for name, path in by_name.items() if name not in sources}
    except OSError as error:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
    data = {name: base64.b64encode(content).decode() for name, content in others.items()}
    return Files(str(folder.absolute()), sources, data)
