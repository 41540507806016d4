"""flopgrid: a verified framework × device × precision matrix.

`run`, `load`, `matrix`, `compare` and `history` are its interface.
"""

from typing import TYPE_CHECKING, Any

from flopgrid.errors import FlopgridError
from flopgrid.version import __version__

if TYPE_CHECKING:
    from flopgrid.api import compare, history, load, matrix, run

__all__ = ["FlopgridError", "__version__", "compare", "history", "load", "matrix", "run"]


def __getattr__(name: str) -> Any:
    """Loads the interface on first use: pandas is slow to import, and `flopgrid --help` needs none of it."""
    if name not in __all__:
        raise AttributeError(f"module 'flopgrid' has no attribute {name!r}")
    from flopgrid import api

    return getattr(api, name)
