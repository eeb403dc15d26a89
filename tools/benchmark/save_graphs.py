#!/usr/bin/env python3
"""Writes the graphs of the imported workloads to FOLDER/NAME.pb, as for `plait plan`.

They have their full sizes and no weights, so this needs no GPU and little memory.
"""

import argparse
from pathlib import Path

from imported_steps import plait_graph
from imported_workloads import IMPORTED


def save(name: str, folder: Path, autocast: bool = True) -> Path:
    path = folder / f"{name}.pb"
    plait_graph(IMPORTED[name].call(small=False, device="meta"), autocast).save(path)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(IMPORTED)}; by default all")
    parser.add_argument("--float32", action="store_true", help="leave out autocast")
    cli = parser.parse_args()
    if unknown := [name for name in cli.names if name not in IMPORTED]:
        parser.error(f"{unknown[0]!r} is not in {', '.join(IMPORTED)}")
    cli.folder.mkdir(parents=True, exist_ok=True)
    for name in cli.names or IMPORTED:
        print(save(name, cli.folder, not cli.float32), flush=True)


if __name__ == "__main__":
    main()
