"""Reads, names and checks contenders, from `FRAMEWORK=jax==0.9.0,torch` and from a spec's [[contender]] tables.

A contender is a framework with its settings, or a user's own function that runs on one. Each is a row of the matrix.
"""

from __future__ import annotations

import re
import shutil
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from flopgrid.errors import UsageError
from flopgrid.frameworks import is_engine
from flopgrid.inputs import values
from flopgrid.inputs.vocabulary import Vocabulary, quoted
from flopgrid.public_settings import is_a_setting
from flopgrid.redaction import HIDDEN
from flopgrid.spec import function_files, functions
from flopgrid.spec.names import FRAMEWORK, MODE

MAX_CONTENDERS = 64
_BYTES_PER_BASE64_CHARACTER = 3 / 4
read_threads = values.whole(1, 4096)


@dataclass(frozen=True)
class Contender:
    """A framework with its settings: one row of the matrix."""

    name: str
    framework: str
    version: str | None = None
    image: str | None = None
    threads: int | None = None
    mode: str = "auto"
    env: dict[str, str] = field(default_factory=dict)
    public_env: tuple[str, ...] = ()  # the names in `env` whose values the user lets be stored
    function: str | None = None  # the user's own kernel, in place of the framework's
    kind: str = ""  # what that computes, where it is declared: "product" or "attention"
    files: tuple[str, ...] = ()  # the files that the function needs, where the user names them
    # These three hold the function's files, as `function_files.Files` describes them.
    folder: str = ""
    sources: dict[str, str] = field(default_factory=dict)
    data: dict[str, str] = field(default_factory=dict)
    packages: tuple[str, ...] = ()  # installed beside the framework
    python: str | None = None  # the user's own environment

    @property
    def has_own_pins(self) -> bool:
        """Whether it asks for other packages or versions than those that flopgrid pins."""
        return bool(self.version or self.packages)

    @property
    def file_names(self) -> list[str]:
        """The names of its function's files, which are stored in the run."""
        return [*self.sources, *self.data]

    @property
    def hidden_env(self) -> dict[str, str]:
        """The variables whose values are neither known to be settings, nor declared public."""
        undeclared = {name: value for name, value in self.env.items() if name not in self.public_env}
        return {name: value for name, value in undeclared.items() if not is_a_setting(name, value)}

    def without_secrets(self) -> Contender:
        """Return the contender as it is stored and shown, with the hidden values of `env` blanked."""
        return replace(self, env={**self.env, **dict.fromkeys(self.hidden_env, HIDDEN)})


def _version(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[0-9]+(\.[0-9]+){0,3}((a|b|rc|\.post|\.dev)[0-9]+)?", value):
        raise UsageError(f'{quoted(value)} is not a version. Write it like "0.9.0"')
    return value


def _image(value: object) -> str:
    name = values.text(value)
    if not re.fullmatch(r"[A-Za-z0-9][\w./:@-]*", name, re.ASCII) or ".." in name:
        raise UsageError(f"{quoted(value)} is not the name of an image")
    return name


def _packages(value: object) -> tuple[str, ...]:
    # `make bench` imports this file before any library is installed, so this import cannot be at the top.
    from packaging.requirements import InvalidRequirement, Requirement

    requirements = []
    for text in map(values.text, value if isinstance(value, (list, tuple)) else [value]):
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            raise UsageError(f'{quoted(text)} is not a package. Write them like ["scipy", "numba>=0.60"]') from None
        if requirement.url or requirement.name.endswith((".txt", ".whl", ".gz", ".zip")):
            raise UsageError(
                f"{quoted(text)} is a file or an address. Install it yourself, and set `python` to that environment"
            )
        requirements.append(str(requirement))
    return tuple(requirements)


def _variables(value: object) -> dict[str, str]:
    """Read an `env` table. Its values become text, with booleans as TOML spells them."""
    if not isinstance(value, dict):
        raise UsageError('it must be a table, like { OMP_WAIT_POLICY = "active" }')
    variables = {}
    for name, setting in value.items():
        is_a_name = re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)
        if not is_a_name or isinstance(setting, (dict, list)) or "\0" in str(setting):
            without_value = name.partition("=")[0]  # What follows an `=` may be a secret.
            raise UsageError(f"{quoted(without_value)} is no variable's name, or its value is not text or a number")
        variables[name] = str(setting).lower() if isinstance(setting, bool) else str(setting)
    return variables


def from_text(value: object) -> Contender:
    """Read a contender like `torch` or `jax==0.9.0`."""
    name, equals, version = str(value).partition("=")
    if re.search(r"[<>~!]", name):
        raise UsageError(f"{quoted(value)}: name one exact version, like jax==0.9.0")
    framework = FRAMEWORK(name)
    if not equals:
        return Contender(framework, framework)
    exact = _version(version.removeprefix("="))
    return Contender(f"{framework}=={exact}", framework, exact)


_READERS: dict[str, Callable[[object], Any]] = {
    "name": values.text,
    "framework": from_text,
    "version": _version,
    "image": _image,
    "threads": read_threads,
    "mode": MODE,
    "env": _variables,
    "public_env": values.each(values.text),
    "function": functions.reference,
    "kind": functions.KIND,
    "files": functions.patterns,
    "packages": _packages,
    "python": lambda value: str(values.path(value)),
}
# The pairs of keys that one contender may not have together.
_EXCLUSIVE = (("python", "image"), ("python", "packages"), ("image", "packages"), ("function", "mode"))
_KEY = Vocabulary("contender key", tuple(_READERS), {"environment": "env"})


def from_table(table: object) -> Contender:
    """Read one [[contender]] table. If it has no name, it gets one from its settings."""
    if not isinstance(table, dict):
        raise UsageError("each contender is a [[contender]] table with at least a framework")
    given = {}
    for key, value in table.items():
        key = _KEY(key)
        try:
            given[key] = _READERS[key](value)
        except UsageError as error:
            raise UsageError(f"{key}: {error}") from None
    if "framework" not in given:
        raise UsageError(f"a contender needs a framework: one of {', '.join(FRAMEWORK.choices)}")
    contender: Contender = replace(given.pop("framework"), **given)
    if contender.version and contender.image:
        raise UsageError(f"{quoted(contender.name)} has a version and an image, but an image brings its own version")
    for one, other in _EXCLUSIVE:
        if one in given and other in given:
            raise UsageError(f"a contender with {one} cannot have {other} too. Leave one out")
    if contender.files and not contender.function:
        raise UsageError("`files` are those of a `function`. Name one, or leave them out")
    if unset := [name for name in contender.public_env if name not in contender.env]:
        raise UsageError(f"public_env has {quoted(unset[0].partition('=')[0])}, which is not in `env`. List only names")
    if contender.kind and not contender.function:
        raise UsageError("`kind` is that of a `function`. Name one, or leave it out")
    namesake = FRAMEWORK.find(contender.name.partition("=")[0])
    # A function with a framework's name would pass for that framework in the matrix. It may have the name of an
    # inference engine, such as onnxruntime, since those never run in a race with a function.
    if contender.function and "name" in given and namesake and not is_engine(namesake):
        raise UsageError(f"{contender.function} may not be called {quoted(contender.name)}, as a framework is")
    return contender if "name" in given else _named(contender)


def located(contender: Contender, folder: Path) -> Contender:
    """Return the contender with its relative paths taken from `folder`, and with its function's files read."""
    if contender.function:
        files = function_files.files_of(contender.function, contender.files, folder)
        contender = replace(contender, folder=files.folder, sources=files.sources, data=files.data)
    if python := contender.python:  # The path is not resolved, since a venv's interpreter is a link.
        on_path = None if (folder / python).exists() else shutil.which(python)
        contender = replace(contender, python=on_path or str((folder / python).absolute()))
    return contender


def has_changed(contender: Contender) -> bool:
    """Return whether the folder from which the contender's function was read is still there, with changed files."""
    if not (contender.function and contender.folder and Path(contender.folder).is_dir()):
        return False
    where, _, name = contender.function.rpartition(":")
    try:
        now = function_files.files_of(f"{Path(where).name}:{name}", contender.files, Path(contender.folder))
    except UsageError:
        return True
    return (now.sources, now.data) != (contender.sources, contender.data)


def from_list(value: object) -> tuple[Contender, ...]:
    """Read a list like `torch,jax==0.9.0`, and drop repeats."""
    by_name = {contender.name: contender for contender in map(from_text, values.items(value))}
    return tuple(by_name.values())


def from_tables(value: object) -> tuple[Contender, ...]:
    return tuple(map(from_table, value if isinstance(value, list) else [value]))


def _named(contender: Contender) -> Contender:
    """Return the contender with a name that is made of its settings, such as `torch==2.8.0 compiled 4t`."""
    framework = f"{contender.framework}=={contender.version}" if contender.version else contender.framework
    parts: list[str | None]
    if contender.function:
        parts = [contender.function]
        if contender.version:
            parts.append(f"on {framework}")
    else:
        parts = [framework, *(f"+{package}" for package in contender.packages)]
    parts += [contender.image, contender.python]
    if contender.mode != "auto":
        parts.append(contender.mode)
    if contender.threads:
        parts.append(f"{contender.threads}t")
    parts += [f"{name}={value}" for name, value in contender.without_secrets().env.items()]
    return replace(contender, name=" ".join(filter(None, parts)))


def select(from_spec: tuple[Contender, ...], asked: tuple[Contender, ...]) -> tuple[Contender, ...]:
    """Return the contenders that --framework asks for.

    `--framework torch` keeps the spec's own torch contenders, if it has any.
    """
    chosen: list[Contender] = []
    for wanted in asked:
        matching = [
            contender
            for contender in from_spec
            if contender.framework == wanted.framework and wanted.version in (None, contender.version)
        ]
        chosen += [contender for contender in matching or [wanted] if contender not in chosen]
    return tuple(chosen)


def vary(contenders: tuple[Contender, ...], setting: str, choices: tuple[Any, ...]) -> tuple[Contender, ...]:
    """Return a copy of each contender for each choice of the setting, which is "mode" or "threads".

    A contender that has its own value keeps it, and is not copied. A user's function has no modes.
    """
    varied = []
    for contender in contenders:
        if getattr(contender, setting) not in (None, "auto") or (setting == "mode" and contender.function):
            varied.append(contender)
            continue
        for choice in choices:
            suffix = f"{choice}t" if setting == "threads" else choice
            varied.append(replace(contender, name=f"{contender.name} {suffix}", **{setting: choice}))
    return tuple(varied)


def check(contenders: tuple[Contender, ...]) -> None:
    """Raise UsageError if there are too many contenders, their functions' data is too large, or two share a name."""
    if len(contenders) > MAX_CONTENDERS:
        raise UsageError(f"{len(contenders)} contenders are too many: a run may have {MAX_CONTENDERS}")
    base64_length = sum(len(text) for contender in contenders for text in contender.data.values())
    if base64_length * _BYTES_PER_BASE64_CHARACTER > function_files.MOST_BYTES:
        raise UsageError(
            f"the functions' files are over {function_files.MOST_BYTES // 10**6} MB in all. Race fewer at once"
        )
    for name, count in Counter(contender.name for contender in contenders).items():
        if count > 1:
            raise UsageError(f"{count} contenders are called {quoted(name)}. Give each its own name")
