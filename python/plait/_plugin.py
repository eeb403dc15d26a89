"""Serves the passes of a module to `plait rewrite --plugin`, which runs this."""

import runpy
import sys
from pathlib import Path

from plait import _core
from plait._graph import Graph
from plait._passes import Pass


def serve(module: str, folder: str) -> None:
    """`module` is a file, or a name to import."""
    is_file = module.endswith(".py")
    sys.path.insert(0, str(Path(module).resolve().parent if is_file else Path.cwd()))
    names = (
        runpy.run_path(module, run_name=Path(module).stem) if is_file else runpy.run_module(module)
    )
    passes = dict.fromkeys(value for value in names.values() if isinstance(value, Pass))
    unbound = Graph(_core.capture(lambda _: [], []))
    _core.serve_passes([each._bind(unbound) for each in passes], folder)


if __name__ == "__main__":
    serve(*sys.argv[1:])
