"""Watches the state that a function can read or change without a tensor.

That is autocast, the random generators, and PyTorch's modes and switches. PyTorch has no hook for
most of them, so Python's profiler reports the native calls of the function, under any alias.
"""

import contextlib
import random
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch

from plait._error import Error
from plait._torch import internals, known
from plait._torch.ir.nodes import Site
from plait._torch.tracing.call_sites import (
    is_dispatching,
    is_drawing_for_itself,
    is_importing,
    is_library,
)

_DEVICES = ("cpu", "cuda")
_ASKS_IF_ON = {"is_autocast_enabled", "is_autocast_cpu_enabled", internals.IS_ANY_AUTOCAST_ENABLED}
_ASKS_FOR_TYPE = {"get_autocast_dtype", "get_autocast_cpu_dtype", "get_autocast_gpu_dtype"}
# These ask only to skip a `torch.autocast` that would change nothing, so "yes" is always right.
_GUARDS = {"maybe_autocast": "transformers.utils.generic"}
_READS_GENERATOR = {"get_state", "get_offset", "initial_seed", "clone_state", "graphsafe_get_state"}
_PYTHONS_GENERATOR = random.random.__self__  # type: ignore[attr-defined]
_OUTSIDE = "Do that outside the function."


def _modes() -> dict[str, Any]:
    """What a function may change for a while, but must leave as it found it."""
    return {
        "the grad mode": torch.is_grad_enabled(),
        "inference mode": torch.is_inference_mode_enabled(),
        "autocast": [torch.is_autocast_enabled(device) for device in _DEVICES],
    }


def _numpy_state() -> Any:
    state = sys.modules["numpy"].random.get_state(legacy=False)
    return repr({key: getattr(x, "tobytes", lambda x=x: x)() for key, x in state["state"].items()})


class Surroundings:
    def __init__(self, may_get_autocast: bool, pretends_autocast: bool = False) -> None:
        """With `pretends_autocast`, code that asks is told that autocast is on."""
        self.autocast_question: Site | None = (
            None  # where the function first asked whether it is on
        )
        self.autocast_dependence: Site | None = None  # where it did what no answer can stand for
        self._may_get_autocast = may_get_autocast
        self._pretends_autocast = pretends_autocast
        self._is_pretending = False
        self._seeded: list[Any] = []  # by the function, so that each call would draw the same

    @contextlib.contextmanager
    def watched(
        self, fail: Callable[[str], Error], is_autocast_decided: Callable[[], bool]
    ) -> Iterator[None]:
        failures: list[Error] = []

        def noted(message: str) -> Error:
            failures.append(fail(message))
            return failures[-1]

        self._fail, self._is_autocast_decided = noted, is_autocast_decided
        self._dispatch_state = internals.dispatch_state()
        self._accepted = [*internals.dispatch_modes(), internals.saved_tensor_hook()]
        before, numpy_state = _modes(), _numpy_state()
        try:
            with _profiling(self._on_event):
                yield
            after = _modes()
        finally:
            for device, is_on in zip(_DEVICES, before["autocast"], strict=True):
                torch.set_autocast_enabled(device, is_on)
        if failures:  # The function has caught it, and Python has dropped the profiler.
            raise failures[0]
        if changed := [name for name in before if before[name] != after[name]]:
            raise fail(f"the function changes {changed[0]}, and does not change it back.")
        if _numpy_state() != numpy_state:
            raise fail(
                "the function uses NumPy's random state, and the graph would repeat those draws.\n"
                "Draw with PyTorch, or pass the numbers as an argument."
            )

    def check_modes(self) -> None:
        """Before each op: nothing may stand between it and what the trace records."""
        hook = internals.saved_tensor_hook()
        if hook not in self._accepted and hook and not known.keeps_gradients(hook):
            raise self._fail("saved_tensors_hooks cannot be captured.\nUse an autograd.Function.")
        modes = internals.dispatch_modes()
        for mode in modes:
            if mode not in self._accepted and not known.keeps_gradients(mode):
                raise self._fail(f"the dispatch mode {type(mode).__name__} cannot be captured.")
        is_explained = modes or torch.is_inference_mode_enabled()
        is_rerouted = not is_explained and internals.dispatch_state() != self._dispatch_state
        if is_rerouted and not is_dispatching(sys._getframe()):
            raise self._fail("a guard that changes PyTorch's dispatch keys cannot be captured.")

    def _on_event(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call":
            owner = getattr(function, "__self__", None)
            if isinstance(owner, random.Random | torch.Generator):
                self._on_generator(frame, owner, function.__name__)
            elif _is_native_to_pytorch(function, owner):
                self._on_pytorch(frame, function.__name__)
        elif self._is_pretending:  # the question has been answered
            self._pretend(False)
        elif event == "call" and _is_guard(frame) and frame.f_locals.get("device_type") == "meta":
            frame.f_locals["device_type"] = "cpu"  # It would not even ask.

    def _on_generator(self, frame: FrameType, generator: Any, method: str) -> None:
        if method in _READS_GENERATOR or method == "getstate" or is_importing(frame):
            return
        if isinstance(generator, random.Random):
            is_seeded = method == "seed" and frame.f_locals.get("a") is not None
            if is_seeded and generator is not _PYTHONS_GENERATOR:
                self._seeded.append(generator)
            if generator in self._seeded or is_drawing_for_itself(frame):
                return
            raise self._fail(
                "the function uses Python's random state, and the graph would repeat that draw.\n"
                "Draw with PyTorch, or pass the number as an argument."
            )
        if generator is torch.default_generator or generator in torch.cuda.default_generators:
            raise self._fail(
                "setting the random state, as manual_seed, set_rng_state and fork_rng do, cannot "
                f"be captured.\n{_OUTSIDE} A graph's draws follow its key."
            )

    def _on_pytorch(self, frame: FrameType, name: str) -> None:
        if "autocast" in name:
            self._on_autocast(frame, name)
        elif name == internals.ENTER_DUAL_LEVEL:
            raise self._fail("forward-mode AD by dual tensors cannot be captured.\nUse func.jvp.")
        elif known.is_unknown_switch(name) and not (is_importing(frame) or is_dispatching(frame)):
            caller = frame.f_code.co_qualname.removesuffix(".__enter__").removesuffix(".__init__")
            called = f"{caller} ({name})" if is_library(frame.f_code.co_filename) else name
            raise self._fail(f"PyTorch's switch {called} cannot be captured.\n{_OUTSIDE}")

    def _on_autocast(self, frame: FrameType, name: str) -> None:
        code = frame.f_code
        # PyTorch itself asks in order to choose a kernel or to restore a mode, except here.
        casts_inputs = code.co_name == "decorate_fwd" and frame.f_locals.get("cast_inputs")
        if is_library(code.co_filename) and not (casts_inputs and name in _ASKS_IF_ON):
            return
        if not self._may_get_autocast or self._is_autocast_decided():
            return
        where = Site(code.co_filename, frame.f_lineno)
        if name in _ASKS_IF_ON:
            is_guard = _is_guard(frame)
            if not is_guard:
                self.autocast_question = self.autocast_question or where
            if is_guard or self._pretends_autocast:
                self._pretend(True)
        elif name in _ASKS_FOR_TYPE or name.startswith("set_"):
            self.autocast_dependence = self.autocast_dependence or where

    def _pretend(self, is_on: bool) -> None:
        self._is_pretending = is_on
        for device in _DEVICES:
            torch.set_autocast_enabled(device, is_on)


def _is_guard(frame: FrameType) -> bool:
    module = _GUARDS.get(frame.f_code.co_name)
    return module is not None and frame.f_globals.get("__name__") == module


def _is_native_to_pytorch(function: Any, owner: Any) -> bool:
    """A tensor's methods are left to the interceptor."""
    module = getattr(function, "__module__", None) or ""
    return module.startswith("torch") and not isinstance(owner, torch.Tensor)


@contextlib.contextmanager
def _profiling(on_event: Any) -> Iterator[None]:
    previous: Any = sys.getprofile()
    sys.setprofile(on_event)
    try:
        yield
    finally:
        sys.setprofile(previous if callable(previous) else None)
        if not callable(previous) and hasattr(previous, "enable"):  # cProfile
            previous.enable()


class Unwatched:
    """A block of the importer's own, which would run at half its speed under the profiler."""

    def __enter__(self) -> None:
        self._watcher = sys.getprofile()
        self._is_ours = isinstance(getattr(self._watcher, "__self__", None), Surroundings)
        if self._is_ours:
            sys.setprofile(None)

    def __exit__(self, *_: object) -> None:
        if self._is_ours:
            sys.setprofile(self._watcher)
