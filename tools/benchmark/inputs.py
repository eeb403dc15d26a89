"""The workloads' inputs, and the files through which every process gets the same ones."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Arrays = dict[str, Any]
Arguments = dict[str, Any]  # arrays or dicts of them, in order, under their names in Plait's graph

RESNET_WIDTHS = [64, 64, 64, 128, 128, 256, 256, 512, 512]
RESNET_BLOCKS = [(f"b{i}", RESNET_WIDTHS[i], RESNET_WIDTHS[i + 1]) for i in range(8)]


class Source:
    """Draws the same arrays in every run."""

    def __init__(self, small: bool) -> None:
        self.small, self.rng = small, np.random.default_rng(0)

    def batch(self, size: int) -> int:
        return 2 if self.small else size

    def normal(self, *shape: int, scale: float = 1.0) -> Any:
        values = self.rng.standard_normal(shape, dtype=np.float32)
        values *= scale
        return values

    def layer(self, name: str, *shape: int, bias: bool = True) -> Arrays:
        weight = {f"{name}.w": self.normal(*shape, scale=1 / math.sqrt(math.prod(shape[1:])))}
        return weight | ({f"{name}.b": self.normal(shape[0], scale=0.01)} if bias else {})

    def norm(self, name: str, width: int) -> Arrays:
        weight = 1 + self.normal(width, scale=0.01)
        return {f"{name}.w": weight, f"{name}.b": self.normal(width, scale=0.01)}

    def labelled(self, *shape: int) -> Arrays:
        return {"x": self.normal(*shape), "y": self.rng.integers(0, 10, shape[0])}


def tiny_matmul(s: Source) -> Arguments:
    return {"x": s.normal(4, 12, 5), "y": s.normal(4, 5, 12)}


def conv_grad(s: Source) -> Arguments:
    p = s.layer("c", 33, 16, 3, 3)
    return {"x": s.normal(s.batch(20), 16, 50, 100), "w": p["c.w"], "b": p["c.b"]}


def cnn(s: Source) -> Arguments:
    params = s.layer("c1", 32, 1, 3, 3) | s.layer("c2", 64, 32, 3, 3)
    params |= s.layer("f1", 128, 9216) | s.layer("f2", 10, 128)
    return {"params": params} | s.labelled(s.batch(256), 1, 28, 28)


def resnet(batch: int, s: Source) -> Arguments:
    def unit(name: str, width_out: int, width_in: int, window: int) -> Arrays:
        weight = s.layer(name, width_out, width_in, window, window, bias=False)
        return weight | s.norm(f"{name}.n", width_out)

    params = unit("stem", 64, 3, 3) | s.layer("fc", 10, 512)
    for block, width_in, width_out in RESNET_BLOCKS:
        params |= unit(f"{block}.1", width_out, width_in, 3)
        params |= unit(f"{block}.2", width_out, width_out, 3)
        if width_in != width_out:
            params |= unit(f"{block}.s", width_out, width_in, 1)
    return {"params": params} | s.labelled(s.batch(batch), 3, 32, 32)


def gpt2(batch: int, length: int, s: Source) -> Arguments:
    params = {"wte": s.normal(50304, 768, scale=0.02), "wpe": s.normal(1024, 768, scale=0.01)}
    for i in range(1 if s.small else 12):
        params |= s.norm(f"{i}.n1", 768) | s.norm(f"{i}.n2", 768)
        params |= s.layer(f"{i}.qkv", 2304, 768) | s.layer(f"{i}.out", 768, 768)
        params |= s.layer(f"{i}.up", 3072, 768) | s.layer(f"{i}.down", 768, 3072)
    x, y = s.rng.integers(0, 50257, (2, 2, 8) if s.small else (2, batch, length))
    return {"params": params | s.norm("nf", 768), "x": x, "y": y}


def ensemble(s: Source) -> Arguments:
    members = [
        s.layer("1", 256, 784) | s.layer("2", 256, 256) | s.layer("3", 10, 256)
        for _ in range(s.batch(64))
    ]
    params = {name: np.stack([member[name] for member in members]) for name in members[0]}
    return {"params": params} | s.labelled(256, 784)


def pinn(s: Source) -> Arguments:
    sizes, points = [2, 64, 64, 64, 64, 1], 8 if s.small else 16384
    params: Arrays = {}
    for i in range(5):
        params |= s.layer(str(i), sizes[i + 1], sizes[i])
    x, source = s.normal(points, 2), s.normal(points)
    return {"params": params, "x": x, "source": source, "axes": np.eye(2, dtype=np.float32)}


def flatten(tree: Any, path: str) -> Arrays:
    """The leaves under the names that Plait gives them."""
    if isinstance(tree, tuple | list):
        tree = dict(enumerate(tree))
    if not isinstance(tree, dict):
        return {path: tree}
    return {k: v for key, child in tree.items() for k, v in flatten(child, f"{path}.{key}").items()}


def save(arguments: Arguments, folder: Path) -> None:
    """Writes each array's raw bytes to the file of its name, and their types to `index.json`."""

    def write(tree: Any, path: str) -> Any:
        if isinstance(tree, dict):
            return {key: write(child, f"{path}.{key}") for key, child in tree.items()}
        tree.tofile(folder / path)
        return [path, str(tree.dtype), tree.shape]

    folder.mkdir()
    index = {name: write(tree, name) for name, tree in arguments.items()}
    (folder / "index.json").write_text(json.dumps(index))


def load(folder: Path, put: Callable[[Any], Any]) -> list[Any]:
    def read(entry: Any) -> Any:
        if isinstance(entry, dict):
            return {key: read(child) for key, child in entry.items()}
        path, dtype, shape = entry
        return put(np.fromfile(folder / path, dtype).reshape(shape))

    return list(read(json.loads((folder / "index.json").read_text())).values())
