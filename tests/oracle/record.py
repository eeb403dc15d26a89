#!/usr/bin/env python3
"""Records what PyTorch computes, in float64, for the op samples of tests/laws.

Each module of twins/ gives one file in records/, with these arrays for each sample:

  input.i      two examples of input i, drawn by the C++ side
  value.j      result j for both examples
  weight.j     the weights of float result j in the loss, which is the sum of all weighted results
  gradient.i   the loss's gradient by float input i for both examples. As for a layer's weight, both
               use the first example of input 1.
  direction.i  a tangent for float input i
  tangent.j    the derivative of float result j along the directions, at the first example

It needs PyTorch and safetensors, and builds //tests/oracle:write_inputs. With one build of PyTorch,
the bytes are the same on every run.
"""

import argparse
import importlib
import pkgutil
import random
import subprocess
import sys
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import torch
import twins
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.autograd import forward_ad
from twins import Twin

ROOT = Path(__file__).resolve().parents[2]


def read_inputs(path: Path | None) -> dict[str, list[Tensor]]:
    with tempfile.TemporaryDirectory() as folder:
        if path is None:
            path = Path(folder) / "inputs.safetensors"
            command = ["tools/bazel", "run", "//tests/oracle:write_inputs", "--", str(path)]
            subprocess.run(command, cwd=ROOT, check=True)
        arrays = load_file(path)
    inputs = defaultdict(list)
    for name in sorted(arrays, key=lambda name: int(name.rpartition(".")[2])):
        inputs[name.partition("/")[0]].append(arrays[name])
    return inputs


def floats(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor.is_floating_point()]


def with_floats(tensors: Sequence[Tensor], replacements: Sequence[Tensor]) -> list[Tensor]:
    remaining = iter(replacements)
    return [next(remaining) if tensor.is_floating_point() else tensor for tensor in tensors]


def draw_like(tensors: Sequence[Tensor], seed: str) -> list[Tensor]:
    """Odd multiples of 1/128 in (-1, 1), which every float type holds."""
    generator = random.Random(seed)
    drawn = []
    for tensor in tensors:
        values = [(int(generator.random() * 128) * 2 - 127) / 128 for _ in range(tensor.numel())]
        drawn.append(torch.tensor(values, dtype=tensor.dtype).reshape(tensor.shape))
    return drawn


def batched(name: str, twin: Twin, inputs: Sequence[Tensor], shared: int | None) -> list[Tensor]:
    """Applies `twin` to each example, by vmap where PyTorch can, and checks that against a loop."""
    rows = [
        twin(*(x[0 if i == shared else example] for i, x in enumerate(inputs)))
        for example in range(len(inputs[0]))
    ]
    looped = [torch.stack(column) for column in zip(*rows, strict=True)]
    arguments = [x[0] if i == shared else x for i, x in enumerate(inputs)]
    in_dims = tuple(None if i == shared else 0 for i in range(len(inputs)))
    try:
        mapped = list(torch.func.vmap(twin, in_dims)(*arguments))
    except RuntimeError as error:
        print(f"{name}: by a loop, since {str(error).splitlines()[0][:70]}")
        return looped
    torch.testing.assert_close(mapped, looped, rtol=1e-13, atol=1e-13, equal_nan=True)
    return mapped


def gradient_of(twin: Twin, weights: Sequence[Tensor]) -> Twin:
    def gradient(*inputs: Tensor) -> Sequence[Tensor]:
        def loss(chosen: list[Tensor]) -> Tensor:
            results = floats(twin(*with_floats(inputs, chosen)))
            return sum((y * w).double().sum() for y, w in zip(results, weights, strict=True))

        return list(torch.func.grad(loss)(floats(inputs)))

    return gradient


def tangents_of(twin: Twin, inputs: Sequence[Tensor], directions: Sequence[Tensor]) -> list[Tensor]:
    with forward_ad.dual_level():
        pairs = zip(floats(inputs), directions, strict=True)
        duals = [forward_ad.make_dual(x.clone(), direction) for x, direction in pairs]
        results = [forward_ad.unpack_dual(y) for y in floats(twin(*with_floats(inputs, duals)))]
        return [torch.zeros_like(y) if dy is None else dy.to(y.dtype) for y, dy in results]


def record(name: str, twin: Twin, drawn: list[Tensor]) -> dict[str, list[Tensor]]:
    inputs = [x.double() if x.dtype == torch.float32 else x for x in drawn]
    first = [x[0] for x in inputs]
    arrays = {"input": drawn, "value": batched(name, twin, inputs, shared=None)}
    weights = draw_like(floats(twin(*first)), f"{name} weights")
    directions = draw_like(floats(first), f"{name} directions")
    if not weights or not directions:
        return arrays
    arrays["weight"] = [weight.half() for weight in weights]
    arrays["gradient"] = batched(f"grad({name})", gradient_of(twin, weights), inputs, shared=1)
    try:
        arrays["tangent"] = tangents_of(twin, first, directions)
        arrays["direction"] = [direction.half() for direction in directions]
    except NotImplementedError:  # The C++ test fails on this, unless Plait has no jvp either.
        print(f"{name}: no forward mode")
    return arrays


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--inputs", type=Path, help="a file that write_inputs has made already")
    inputs = read_inputs(parser.parse_args().inputs)
    warnings.filterwarnings("ignore", "There is a performance drop")
    torch.set_num_threads(1)
    torch.use_deterministic_algorithms(True)
    for module in pkgutil.iter_modules(twins.__path__):
        arrays = {}
        for name, twin in importlib.import_module(f"twins.{module.name}").TWINS.items():
            if name not in inputs:
                print(f"twins/{module.name}.py: there is no sample {name}", file=sys.stderr)
                return 1
            for role, tensors in record(name, twin, inputs.pop(name)).items():
                for i, tensor in enumerate(tensors):
                    copy = tensor.detach().clone(memory_format=torch.contiguous_format)
                    arrays[f"{name}/{role}.{i}"] = copy
        path = ROOT / "tests/oracle/records" / f"{module.name}.safetensors"
        save_file(arrays, path, metadata={"torch": str(torch.__version__)})
    print("Without a twin:", *sorted(inputs))
    return 0


if __name__ == "__main__":
    sys.exit(main())
