"""A contender's own function: the files that it needs, read once so that they travel with the run."""

from __future__ import annotations

import modulefinder
import re
from pathlib import Path

from flopgrid.errors import UsageError
from flopgrid.inputs import values
from flopgrid.inputs.textfile import read_text
from flopgrid.inputs.vocabulary import quoted


def reference(value: object) -> str:
    where, _, name = (text := values.text(value)).rpartition(":")
    is_module = all(word.isidentifier() for word in where.split("."))
    if not (is_module or where.endswith(".py")) or not all(word.isidentifier() for word in name.split(".")):
        raise UsageError(f'{quoted(value)} names no function. Write it like "kernels.py:matmul" or "module:matmul"')
    return text


def sources(function: str, folder: Path) -> dict[str, str]:
    """Its file, then those beside that which it imports, by their paths from there. None for an installed module."""
    where = function.rpartition(":")[0]
    finder = modulefinder.ModuleFinder([str(folder)])
    found = {}
    try:
        if where.endswith(".py"):
            file = folder / Path(where).expanduser()
            found[re.sub(r"\W", "_", file.stem) + ".py"] = read_text(file)
            folder = file.parent
            finder.path = [str(folder)]
            finder.run_script(str(file))
        else:
            finder.import_hook(where)
    except ImportError:
        return {}
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"{where} is not valid Python: {error}") from None
    for name, module in sorted(finder.modules.items()):
        path = Path(getattr(module, "__file__", None) or "")
        if name != "__main__" and path.suffix == ".py":
            found[path.relative_to(folder).as_posix()] = read_text(path)
    return found
