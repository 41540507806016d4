"""All that flopgrid has installed on this machine."""

from __future__ import annotations

import contextlib

from flopgrid.errors import UnavailableError
from flopgrid.runtimes.leftovers import Kept, venvs


def kept_by_runtimes() -> dict[str, list[Kept]]:
    """The venvs; and the images, where there is a Docker SDK and an engine answers."""
    found = {"venvs": list(venvs())}
    with contextlib.suppress(ImportError, UnavailableError):
        from flopgrid.runtimes import engine, image_leftovers

        found["images"] = list(image_leftovers.built_images(engine.connect()))
    return found
