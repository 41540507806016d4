"""Starts a worker: `python path/to/worker`. Needs only this folder, not an installed flopgrid."""

import importlib
import importlib.util
import os
import sys
from pathlib import Path

PACKAGE = "flopgrid_worker"


def main() -> None:
    here = Path(__file__).resolve().parent
    # Python put this folder on the path, where its files would shadow other people's modules.
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    spec = importlib.util.spec_from_file_location(PACKAGE, here / "__init__.py", submodule_search_locations=[str(here)])
    assert spec is not None
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    if len(sys.argv) == 1:
        importlib.import_module(f"{PACKAGE}.supervisor").main([sys.executable, str(here), "--serve"])
        return
    # Keep the real standard streams for the protocol. Whatever a framework prints then lands in the log.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    importlib.import_module(f"{PACKAGE}.process").before_imports()
    if sys.argv[1] == "--follow":
        importlib.import_module(f"{PACKAGE}.workloads.scaling.torch_spread").follow(requests, replies)
    else:
        importlib.import_module(f"{PACKAGE}.server").serve(requests, replies)


if __name__ == "__main__":
    main()
