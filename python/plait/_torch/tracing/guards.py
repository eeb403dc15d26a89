"""Finds the branches on a tensor's value that only raise. They become assertions of the run."""

import dis
import itertools
import sys
from types import FrameType

_LEAVES_BLOCK = ("JUMP", "RETURN", "YIELD", "FOR_ITER", "RERAISE", "SEND")
_PASSES_ON = ("__torch_function__", "UnknownNumber.__bool__")
# Nothing but a check of arguments asks for a tensor's truth there.
_VALIDATOR = "torch.distributions.distribution"
# There the answer False only ends a check early, which has then failed.
_CONSTRAINTS = "torch.distributions.constraints"


def _is_validating(frame: FrameType) -> bool:
    while frame.f_back and frame.f_globals.get("__name__") == _CONSTRAINTS:
        frame = frame.f_back
    return frame.f_globals.get("__name__") == _VALIDATOR


def guard_of_caller() -> tuple[bool, str] | None:
    """For code that asks for a tensor's truth: the answer that does not raise, and a message."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_qualname.endswith(_PASSES_ON):
        frame = frame.f_back
    if frame is None:
        return None
    if _is_validating(frame):
        return True, "a parameter or a value is outside of what its distribution allows"
    code = [x for x in dis.get_instructions(frame.f_code) if x.opname != "EXTENDED_ARG"]
    rest = [x for x in code if x.offset >= frame.f_lasti and x.opname != "TO_BOOL"]
    jump = rest[0]
    if not (jump.opname.startswith("POP_JUMP") and jump.opname.endswith(("TRUE", "FALSE"))):
        return None
    jumps_if = jump.opname.endswith("TRUE")
    target = [x for x in code if x.offset >= jump.argval]
    for answer, branch in ((jumps_if, rest[1:]), (not jumps_if, target)):
        if (message := _raised_by(branch)) is not None:
            return answer, message
    return None


def _raised_by(branch: list[dis.Instruction]) -> str | None:
    """The fixed parts of the message, if the branch goes straight to a `raise`."""
    straight = itertools.takewhile(lambda x: not any(s in x.opname for s in _LEAVES_BLOCK), branch)
    texts: list[str] = []
    for instruction in straight:
        if instruction.opname == "RAISE_VARARGS":
            return "...".join(texts) or "a check of a tensor's value fails"
        if instruction.opname == "LOAD_CONST" and isinstance(instruction.argval, str):
            texts.append(instruction.argval)
    return None
