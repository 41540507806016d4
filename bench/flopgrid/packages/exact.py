"""Resolves pins that give the versions which a stored run had, whatever they were installed from.

Pins are the exact versions to install, and a stack is the packages that put one framework on one kind of device. A
contender is a framework as the run measured it.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from flopgrid import paths
from flopgrid.errors import UnavailableError
from flopgrid.files import digest, write_whole
from flopgrid.frameworks import frameworks
from flopgrid.frameworks.framework import Stack
from flopgrid.packages.pins import Constraints, resolve

# These match the names of the packages that decide a speed: the frameworks, and the libraries under them.
_BUILDS = r"(-cpu|-tpu|-intel|-cuda\d+x)?"  # what may follow a framework's module in the names of its packages
_FRAMEWORKS = re.compile("|".join(framework.module + _BUILDS for framework in frameworks().values()))
_ON_ANY_DEVICE = re.compile(r"numpy|jaxlib|keras|transformers")
_ON_AN_ACCELERATOR = re.compile(
    r"triton|libtpu.*|torch-(xla|tpu)|jax-(cuda|rocm)\d+-(plugin|pjrt)|nvidia-(cublas|cudnn|cuda-nvcc|nccl)(-cu\d+)?"
)


def decides_speed(package: str) -> bool:
    """Say whether a package is a framework, or one of the libraries that do a framework's arithmetic."""
    name = canonicalize_name(package)
    return any(names.fullmatch(name) for names in (_FRAMEWORKS, _ON_ANY_DEVICE, _ON_AN_ACCELERATOR))


def release_of(version: str) -> str:
    """Return a version without the name of its build, as in 2.11.0+cu128. It is "" for text that is no version."""
    try:
        return Version(version).public
    except InvalidVersion:
        return ""


def releases(packages: Mapping[str, str]) -> dict[str, str]:
    """Return the releases by their packages' usual names. A run may be anyone's, so all else is left out."""
    named = {str(canonicalize_name(name)): release_of(version) for name, version in packages.items()}
    return {name: release for name, release in named.items() if release and re.fullmatch(r"[a-z0-9][a-z0-9-]*", name)}


@dataclass(frozen=True)
class Versions:
    """The releases that one contender of a stored run had, and what it did with them."""

    framework: str  # the framework's release
    packages: dict[str, str]  # as `releases` gives them. In a user's own Python, most have nothing to do with it
    own: Sequence[str]  # the extra requirements that the contender named in its `packages`
    on_cpu: bool
    trains: bool
    runs_a_model: bool = False

    def matter(self, name: str) -> bool:
        """Say whether another release of this package, which is not the framework, would be another experiment."""
        if name in {canonicalize_name(Requirement(package).name) for package in self.own}:
            return True
        if name == "keras":
            return self.trains
        if name == "transformers":
            return self.runs_a_model
        return bool(_ON_ANY_DEVICE.fullmatch(name) or (not self.on_cpu and _ON_AN_ACCELERATOR.fullmatch(name)))

    def differences(self, others: Mapping[str, str]) -> list[str]:
        """Return each package that matters and that `others` has in another release, or that the run did not have."""
        changed = {name: release for name, release in others.items() if self.packages.get(name) != release}
        return [
            f"{name} {release} in place of {self.packages.get(name, 'none')}"
            for name, release in changed.items()
            if self.matter(name) and self.packages
        ]


def _pinned_here(pins: str) -> dict[str, str]:
    """Return the releases of the pins whose markers hold for this Python on Linux."""
    requirements = [Requirement(line) for line in pins.splitlines() if line and not line.startswith("#")]
    linux = {"sys_platform": "linux", "platform_system": "Linux"}
    applying = [pin for pin in requirements if not pin.marker or pin.marker.evaluate(linux)]
    return releases({pin.name: next(iter(pin.specifier)).version for pin in applying})


def exact_pins(stack: Stack, versions: Versions, python: str = "") -> str:
    """Return pins with the same framework and libraries, and the same other packages where those can be had.

    With a `python` like "3.11", they are for that one alone. Raises UnavailableError.
    """
    required = {name: release for name, release in versions.packages.items() if versions.matter(name)}
    wishes = Constraints(required, versions.packages, python)
    key = digest(repr((versions, python)))
    cached = paths.cache_dir() / "pins" / f"{stack.name}-as-stored-{key}.txt"
    if not cached.exists():
        pins = resolve(stack, versions.framework, versions.own, wishes)
        if differences := versions.differences(_pinned_here(pins)):
            raise UnavailableError(f"the package index's {stack.framework} {versions.framework} needs {differences[0]}")
        write_whole(cached, pins.encode())
    return cached.read_text(encoding="utf-8")


def nearest_pins(stack: Stack, versions: Versions) -> str:
    """Return pins with the same release of the framework, or else the last before it. Raises UnavailableError."""
    wishes = Constraints(preferred=versions.packages)
    try:
        return resolve(stack, versions.framework, versions.own, wishes)
    except UnavailableError:
        return resolve(stack, versions.framework, versions.own, Constraints(preferred=versions.packages, or_older=True))
