"""Lets one backward program serve whichever of a call's results get a cotangent.

Zeros cannot stand for an absent cotangent, since zero times an infinite slope is NaN. So a gate
stands wherever the ops that serve some results read a value that also serves others. It passes the
gradient on only if one of its results has a cotangent. The program learns that from the cotangent
of one more output, which has an element for each result, and which the gates' tokens feed.
"""

import functools
from dataclasses import replace

import torch

from plait._torch.ir.nodes import (
    Node,
    Special,
    Type,
    aten,
    differentiated,
    in_order,
    map_leaves,
    type_of,
)

Positions = frozenset[int]


def results_served(results: list[Node]) -> dict[Node, Positions]:
    """For each node, the results from which it gets a gradient. Readers come first."""
    served = dict.fromkeys(reversed(in_order(results, operands=differentiated)), Positions())
    for position, node in enumerate(results):
        served[node] |= {position}
    for node in served:
        for operand in differentiated(node):
            served[operand] |= served[node]
    return {node: positions for node, positions in served.items() if node.has_gradient}


def add_gates(served: dict[Node, Positions], count: int) -> Node | None:
    """Gives the further output, if there is any gate."""
    gates: dict[tuple[Node, Positions], Node] = {}
    scalar = Type((), torch.float32, torch.device("cpu"))

    def gated(reader: Node, operand: Node) -> Node:
        key = operand, served[reader]
        if served.get(operand, key[1]) == key[1] or isinstance(operand.type, list):
            return operand
        if key not in gates:
            site = replace(operand.site, grad_enabled=True, autocast=None)
            gates[key] = Node(Special.GATE, [operand], [operand.type, scalar], site)
        return gates[key].item(0)

    for node in served:
        args, node.kwargs = map_leaves(
            (node.args, node.kwargs), Node, functools.partial(gated, node)
        )
        node.args = tuple(args)
    if not gates:
        return None
    site = next(iter(gates.values())).site
    vector = Type((count,), torch.float32, scalar.device)
    tokens = Node(
        aten.stack.default,
        ([gate.item(1) for gate in gates.values()], 0),
        replace(scalar, shape=(len(gates),)),
        site,
    )
    rows = [[position in positions for _, positions in gates] for position in range(count)]
    table = torch.tensor(rows, dtype=torch.float32, device="cpu")
    return Node(
        aten.mv.default,
        (Node(Special.CONSTANT, [table], type_of(table), site), tokens),
        vector,
        site,
    )
