"""Records the calls of regions with Plait's own transforms and control flow."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from plait import _core
from plait._core import Tensor, ops
from plait._torch.capture.control_flow import Cond, Scan
from plait._torch.capture.regions import Grad, Vmap
from plait._torch.converters.registry import Unsupported
from plait._torch.ir.nodes import Node, Region
from plait._torch.ir.slices import Checkpoint, Derivative, Pullback, Slice


class Host(Protocol):
    """The builder of the graph that holds the call."""

    def graph_of(
        self, inputs: Mapping[str, Node], outputs: Mapping[str, Node], by: Derivative | None = None
    ) -> _core.Graph: ...

    def new_key(self) -> Tensor: ...


def _named(tree: str, nodes: Sequence[Node]) -> dict[str, Node]:
    return {f"{tree}.{position}": node for position, node in enumerate(nodes)}


class RegionCall:
    def __init__(self, host: Host, region: Region, outer: Mapping[Node, Tensor]) -> None:
        """`outer` has the values of what the region captures."""
        self._host, self._region, self._outer = host, region, list(outer.values())
        self._inputs = _named("argument", region.inputs) | _named("captured", list(outer))

    def record(self, operands: list[Tensor]) -> list[Tensor]:
        region = self._region
        if isinstance(region, Grad):
            body, keys = self._body(region.results)
            gradient = body.grad(["argument"], with_value=True)
            return _core.replay(gradient, operands + self._outer + keys)
        if isinstance(region, Vmap):
            return self._vmap(region, operands)
        if isinstance(region, Derivative):
            return self._derivative(region, operands)
        if isinstance(region, Checkpoint):
            return _core.checkpoint(self._body(region.results)[0], self._outer)
        if isinstance(region, Cond):
            return self._cond(region, operands[0])
        assert isinstance(region, Scan)
        return self._scan(region, operands)

    def _body(self, results: list[Node]) -> tuple[_core.Graph, list[Tensor]]:
        """Also gives a key, if the graph takes one."""
        region = self._region
        by = region if isinstance(region, Derivative) else None
        body = self._host.graph_of(self._inputs, _named("result", results), by)
        key_names = [name for name, _, _ in body.inputs() if name not in self._inputs]
        if key_names and isinstance(region, Slice):
            raise Unsupported("it would not repeat a random draw of its forward pass")
        if key_names and isinstance(region, Vmap) and region.randomness == "error":
            raise Unsupported(
                'it draws random numbers, so it needs randomness="different" or "same"'
            )
        keys = [self._host.new_key() for _ in key_names]
        return body.with_roles(dict.fromkeys(key_names, "key")), keys

    def _vmap(self, region: Vmap, operands: list[Tensor]) -> list[Tensor]:
        body, keys = self._body(region.results)
        mapped = body.vmap(
            region.size, {"argument": 0}, {}, region.chunk_size, region.randomness == "same"
        )
        return _core.replay(mapped, operands + self._outer + keys)

    def _derivative(self, region: Derivative, operands: list[Tensor]) -> list[Tensor]:
        if any(node.is_constant for node in region.inputs):
            raise Unsupported("it is by a tensor that an op which Plait lacks has made a constant")
        count = len(region.inputs)
        # The body adds such an input to the node, and adding -0 changes no float.
        primals = [
            ops.full(x.shape, -0.0, x.dtype) if node in region.interior else x
            for node, x in zip(region.inputs, operands, strict=False)
        ]
        body, _ = self._body(region.results)
        values, directions = primals + self._outer, operands[count:]
        if isinstance(region, Pullback):
            forward, backward = body.vjp(["argument"])
            residuals = _core.replay(forward, values)[len(region.results) :]
            return _core.replay(backward, residuals + directions)
        return _core.replay(body.jvp(["argument"]), values + directions)[len(region.results) :]

    def _cond(self, region: Cond, predicate: Tensor) -> list[Tensor]:
        half = len(region.results) // 2
        if_true, true_keys = self._body(region.results[:half])
        if_false, false_keys = self._body(region.results[half:])
        return _core.cond(
            predicate, if_true, self._outer + true_keys, if_false, self._outer + false_keys
        )

    def _scan(self, region: Scan, operands: list[Tensor]) -> list[Tensor]:
        step, keys = self._body(region.results)
        initial, sequences = operands[: region.num_carries], operands[region.num_carries :]
        keys = [ops.random_split(key, sequences[0].shape[0]) for key in keys]
        return _core.scan(step, initial, sequences, self._outer, keys)
