"""Captures torch.utils.checkpoint, for Plait's own."""

from typing import Any

import torch

from plait._torch.capture.regions import call_region
from plait._torch.ir.nodes import Node, Special, in_order, next_serial_number
from plait._torch.ir.slices import Checkpoint, since
from plait._torch.ir.trees import tensors_in
from plait._torch.tracing.recorder import Recorder


class Recomputation:
    """The function runs in line, so that it may write into a batch norm or keep a tensor."""

    def __init__(self, recorder: Recorder) -> None:
        recorder.catch_up()
        self._recorder, self._start = recorder, next_serial_number()

    def _is_inside(self, node: Node) -> bool:
        is_new = node.serial_number > self._start
        return is_new and not node.is_constant and node.op is not Special.KEY

    def finish(self, result: Any) -> None:
        """The tensors in `result` get their values from a checkpoint of what has run since."""
        recorder = self._recorder
        variables = [
            variable
            for variable in dict.fromkeys(map(recorder.variable_of, tensors_in(result)))
            if self._is_inside(variable.read()) and variable.value.has_gradient
        ]
        region = Checkpoint(results=[variable.value for variable in variables])
        reached = in_order(region.results, operands=since(self._start, Node.operands))
        interior = list(filter(self._is_inside, reached))
        # A leaf must stay where autograd can find it. The values are the same either way.
        if not variables or not torch.is_grad_enabled() or any(x.is_leaf for x in interior):
            return
        region.enclose(interior)
        outputs = call_region(recorder, region, [], [x.type for x in region.results])
        for variable, output in zip(variables, outputs, strict=True):
            value = recorder.value_of(output)
            value.requires_grad = variable.value.requires_grad
            value.hides_readers, variable.value = variable.value.is_read, value
