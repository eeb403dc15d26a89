"""Every converter and decomposition against PyTorch: types, values and gradients."""

import ast
import math

import pytest
import torch
from comparison import check
from op_samples import SAMPLES, TENSORS

NAMES = {
    "torch": torch,
    "math": math,
    "aten": torch.ops.aten,
    "F": torch.nn.functional,
    "sdpa": torch.nn.functional.scaled_dot_product_attention,
    "resize": torch.nn.functional.interpolate,
}


def expressions(lines):
    for line in lines.split("\n"):
        if line:
            tree = ast.parse(line, mode="eval").body
            yield from map(ast.unparse, tree.elts if isinstance(tree, ast.Tuple) else [tree])


def as_call(expression):
    """A function, and its arguments."""
    found = {node.id for node in ast.walk(ast.parse(expression)) if isinstance(node, ast.Name)}
    names = sorted(found & TENSORS.keys())
    return eval(f"lambda {', '.join(names)}: {expression}", NAMES), *map(TENSORS.get, names)


@pytest.mark.parametrize("expression", list(expressions(SAMPLES)))
def test_op(expression):
    torch.manual_seed(0)
    check(*as_call(expression))
