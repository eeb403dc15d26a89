"""The steps of DP-SGD, as an iterator that sets a model's gradients."""

import functools
import math
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from tqdm.auto import tqdm

from plait import ops
from plait._accounting import Accountant
from plait._arrays import TensorType, make_key, make_secure_key, poisson_batch
from plait._capture import capture, example_type
from plait._communicator import Communicator
from plait._error import Error
from plait._program import Program
from plait._torch import internals
from plait._torch.importer import from_torch
from plait._torch.private.examples import Batch, Examples, map_tensors, tensors_of
from plait._torch.private.mixing import refuse_mixing

_BOUND_SLACK = 1.001  # what `clipped_grad` guarantees
_KEPT_PROGRAMS = 8
_ACCOUNTING_SHARE = 0.04  # of the time, for the progress bar


class Step(NamedTuple):
    """The losses and the norms are this rank's. They have no noise, so keep them private."""

    number: int  # from 1
    losses: torch.Tensor
    norms: torch.Tensor


class PrivateTraining:
    """Each turn of a loop over it gives the model's parameters a private `grad`.

    `loss(model, *batch)` is the ordinary loss of a batch, which it calls on batches of one. An item
    of `dataset` is a tuple of its arguments, or its only one. `batch_size` is the mean size over
    all ranks, and `physical_batch_size` how many examples run at once. Give one of `epsilon` and
    `noise_multiplier`, and one of `epochs` and `steps`. Other keywords go to `Graph.compile`. A
    `seed` is for tests: whoever knows it can subtract the noise.
    """

    __module__ = "plait.private"

    def __init__(
        self,
        loss: Callable[..., torch.Tensor],
        model: torch.nn.Module,
        dataset: Any,
        *,
        batch_size: int,
        delta: float,
        epsilon: float | None = None,
        noise_multiplier: float | None = None,
        epochs: float | None = None,
        steps: int | None = None,
        max_norm: float = 1.0,
        physical_batch_size: int = 64,
        autocast: object = None,
        collate_fn: Callable[..., Any] | None = None,
        communicator: Communicator | None = None,
        progress: bool = True,
        seed: int | None = None,
        **compile_options: Any,
    ) -> None:
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        _require(bool(trained), "no parameter of the model requires a gradient")
        self._device = trained[0].device
        self._examples = Examples(dataset, collate_fn, self._device)
        size = len(self._examples)
        _require(0 < batch_size <= size, f"batch_size must be from 1 to {size}, not {batch_size}")
        _require(physical_batch_size > 0, "physical_batch_size must be positive")
        _require(0 < max_norm < math.inf, f"max_norm must be positive and finite, not {max_norm}")
        _require((epochs is None) != (steps is None), "give either epochs or steps")
        _require(
            (epsilon is None) != (noise_multiplier is None),
            "give either epsilon or noise_multiplier",
        )
        _require(0 <= (noise_multiplier or 0) < math.inf, "noise_multiplier must be 0 or more")
        _require(epsilon is None or 0 < epsilon < math.inf, "epsilon must be positive and finite")
        self.steps = math.ceil((epochs or 0) * size / batch_size) if steps is None else steps
        _require(self.steps > 0, "epochs or steps must be positive")
        self.rate = batch_size / size
        self.accountant = Accountant(delta)
        self._target, self._given_noise = epsilon, noise_multiplier
        self._noise = noise_multiplier
        self._loss, self._model, self._batch_size, self._max_norm = (
            loss,
            model,
            batch_size,
            max_norm,
        )
        self._job, self._seed, self._autocast = communicator, seed, autocast
        self._rank, self._ranks = (
            (communicator.rank, communicator.ranks) if communicator else (0, 1)
        )
        self._physical = min(physical_batch_size, math.ceil(batch_size / self._ranks))
        self._progress = progress and self._rank == 0
        self._options = compile_options
        self._has_finished = False
        self._layers = list(model.modules())
        self._programs: dict[tuple[Any, ...], Program] = {}
        refuse_mixing(loss, model, self._examples)
        outputs = self._clipping(self._examples.batch([0] * self._physical)).outputs
        self._types = {
            name.removeprefix("grad.model."): type_
            for name, type_ in outputs.items()
            if name.startswith("grad.model.")
        }
        self._parameters = list(map(model.get_parameter, self._types))

    @property
    def noise_multiplier(self) -> float:
        """For a target epsilon, the one with which the steps that are left reach it."""
        if self._noise is None:
            left = self.steps - self.accountant.steps
            self._noise = (
                self.accountant.noise_multiplier_for(self._target or 0, self.rate, left)
                if left > 0
                else self.accountant.runs[-1].noise_multiplier
            )
        return self._noise

    @property
    def epsilon(self) -> float:
        """What the steps so far have spent."""
        return self.accountant.epsilon()

    def state_dict(self) -> dict[str, Any]:
        """Plain numbers. Save it whenever you save the model."""
        return {"runs": [list(run) for run in self.accountant.runs]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The steps that it took count towards `steps`, and their privacy towards `epsilon`."""
        _require(
            self.accountant.steps == 0, "loading a state now would forget steps that were taken"
        )
        self.accountant = Accountant(self.accountant.delta, state["runs"])
        self._noise = self._given_noise

    def __len__(self) -> int:
        return max(self.steps - self.accountant.steps, 0)

    def __iter__(self) -> Iterator[Step]:
        _require(not self._has_finished, "all steps are taken. One loop runs through all epochs")
        if self._ranks > 1:
            self._start_alike()
        taken, due = self.accountant.steps, 0.0
        with tqdm(total=self.steps, initial=taken, disable=not self._progress) as bar:
            while len(self) > 0:
                step = self._step()
                if self._progress and (time.monotonic() >= due or len(self) == 0):
                    start = time.monotonic()
                    bar.set_postfix_str(f"ε={self.epsilon:.2f} at step {step.number}", False)
                    due = start + (time.monotonic() - start) / _ACCOUNTING_SHARE
                bar.update()
                yield step
        self._has_finished = True

    def _step(self) -> Step:
        number, noise = self.accountant.steps + 1, self.noise_multiplier
        key = make_secure_key(self._seed_for(number))
        if self._ranks > 1:
            key = self._shared_key(key[None])
        rows = poisson_batch(len(self._examples), self.rate, key)[
            self._rank :: self._ranks
        ].tolist()
        totals, losses, norms = self._clipped_sum(rows, number)
        deviation = noise * self._max_norm * _BOUND_SLACK
        noisy = self._noisy_mean([total[None] for total in totals], deviation, key)
        self.accountant.record(noise, self.rate)
        gradients = [noisy] if isinstance(noisy, torch.Tensor) else noisy
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient.to(parameter.dtype)
        return Step(number, losses, norms)

    def _clipped_sum(self, rows: Sequence[int], number: int) -> tuple[Any, Any, Any]:
        """An empty batch runs too, as padding alone."""
        totals: list[torch.Tensor] = []
        losses, norms, size = [], [], self._physical
        for start in range(0, max(len(rows), 1), size):
            part = list(rows[start : start + size])
            batch = self._examples.batch(part + (part or [0])[:1] * (size - len(part)))
            program = self._clipping(batch)
            extra = {"weights": (torch.arange(size, device=self._device) < len(part)).float()}
            if "random_key" in program.inputs:
                seed = self._seed_for(number, self._rank, start)
                extra["random_key"] = make_key(secrets.randbits(64) if seed is None else seed)
            outputs = program(self._model, batch, **extra)
            own = list(map(outputs["grad.model"].get, self._types))
            if totals:
                internals.add_to_each(totals, own)
            totals = totals or own
            losses.append(outputs["out"][: len(part)])
            norms.append(outputs["grad_norm"][: len(part)])
        program.synchronize()
        return totals, torch.cat(losses), torch.cat(norms)

    def _clipping(self, batch: Batch) -> Program:
        """For batches of these shapes, and the modes that the layers are in now."""
        modes = tuple(module.training for module in self._layers)
        kind = (modes, *((x.dtype, x.shape) for x in tensors_of(batch)))
        program = self._programs.pop(kind, None) or self._compile(batch)
        if len(self._programs) == _KEPT_PROGRAMS:
            del self._programs[next(iter(self._programs))]
        self._programs[kind] = program
        return program

    def _compile(self, batch: Batch) -> Program:
        def loss(model: torch.nn.Module, example: Batch) -> torch.Tensor:
            return self._loss(model, *map_tensors(lambda x: x[None], example)).squeeze()

        graph = from_torch(loss, self._model, map_tensors(lambda x: x[0], batch))
        graph = graph if self._autocast is None else graph.autocast(self._autocast)
        graph = graph.clipped_grad(self._physical, self._max_norm, weights="weights")
        for name in graph.outputs:
            written = name.removeprefix("updated.")
            _require(written == name, f"the loss writes into '{written}', which gets no noise")
        options: dict[str, Any] = {"defer_errors": True, **self._options}
        return graph.compile(self._device, **options)

    def _seed_for(self, *place: int) -> int | None:
        if self._seed is None:
            return None
        return int(
            np.random.SeedSequence([self._seed, len(place), *place]).generate_state(1, np.uint64)[0]
        )

    def _for_all_ranks(self, fn: Callable[..., Any], own: Any, *whole: Any) -> Program:
        """`fn`'s argument `own` has a row for each rank."""
        graph = capture(fn, own, *whole)
        if self._ranks == 1:
            return graph.compile(self._device)
        return graph.data_parallel(self._ranks, "own").compile(self._device, communicator=self._job)

    def _by_rank(self, type_: TensorType | None) -> TensorType:
        assert type_ is not None
        return TensorType(type_.dtype, (self._ranks, *type_.shape))

    @functools.cached_property
    def _noisy_mean(self) -> Program:
        def noisy_mean(own: Any, deviation: Any, key: Any) -> list[Any]:
            noisy = ops.add_secure_noise([ops.sum(total, 0) for total in own], deviation, key)
            return [total / self._batch_size for total in noisy]

        totals = [self._by_rank(type_) for type_ in self._types.values()]
        return self._for_all_ranks(noisy_mean, totals, TensorType("f64", ()), make_secure_key())

    @functools.cached_property
    def _shared_key(self) -> Program:
        """That of rank 0, so that all draw one batch and add one noise."""
        return self._for_all_ranks(
            lambda own: ops.select(own, 0, 0), self._by_rank(TensorType("u32", (8,)))
        )

    def _start_alike(self) -> None:
        """Gives all ranks the trained parameters of rank 0."""
        parameters = [parameter.detach() for parameter in self._parameters]
        total = self._for_all_ranks(
            lambda own: [ops.sum(x, 0) for x in own],
            [self._by_rank(example_type(x)) for x in parameters],
        )
        first = total([(x if self._rank == 0 else torch.zeros_like(x))[None] for x in parameters])
        for parameter, value in zip(
            parameters, [first] if len(parameters) == 1 else first, strict=True
        ):
            parameter.copy_(value)


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise Error(f"PrivateTraining: {otherwise}.")
