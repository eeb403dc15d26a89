"""The privacy that steps of DP-SGD have spent, by dp-accounting's loss distributions."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from plait._error import Error

try:
    import dp_accounting
except ImportError as error:
    raise Error("private training needs dp-accounting: pip install 'plait[private]'.") from error

# Under this the distribution is too wide to hold, and the epsilon means nothing.
_LEAST_NOISE = 0.25
_MOST_NOISE = 1e4


class Run(NamedTuple):
    """Steps with one noise multiplier, on Poisson batches of one rate."""

    noise_multiplier: float
    rate: float
    steps: int


def _epsilon(runs: Sequence[Run], delta: float) -> float:
    if any(run.noise_multiplier < _LEAST_NOISE for run in runs):
        return math.inf
    # The grid is fine beside one step's loss. It rounds up, so an epsilon is never too small.
    loss = min((run.rate / run.noise_multiplier for run in runs), default=1)
    interval = min(max(loss / 20, 1e-4), 2e-3)
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=interval)
    for noise, rate, steps in runs:
        gaussian = dp_accounting.GaussianDpEvent(noise)
        accountant.compose(dp_accounting.PoissonSampledDpEvent(rate, gaussian), steps)
    return float(accountant.get_epsilon(delta))


class Accountant:
    """Neighbouring data sets differ by one example that is added or removed."""

    __module__ = "plait.private"

    def __init__(self, delta: float, runs: Iterable[Iterable[Any]] = ()) -> None:
        if not 0 < delta < 1:
            raise Error(f"delta must be between 0 and 1, but is {delta}.")
        self.delta = delta
        self.runs = [Run(*run) for run in runs]

    @property
    def steps(self) -> int:
        return sum(run.steps for run in self.runs)

    def record(self, noise_multiplier: float, rate: float, steps: int = 1) -> None:
        if self.runs and self.runs[-1][:2] == (noise_multiplier, rate):
            steps += self.runs.pop().steps
        self.runs.append(Run(noise_multiplier, rate, steps))

    def epsilon(self) -> float:
        return _epsilon(self.runs, self.delta)

    def noise_multiplier_for(self, epsilon: float, rate: float, steps: int) -> float:
        """About the least with which `steps` more leave the whole at `epsilon` or under."""
        if not (0 < epsilon < math.inf and 0 < rate <= 1 and steps > 0):
            raise Error(f"no noise gives epsilon {epsilon} in {steps} steps at the rate {rate}.")

        def excess(noise: float) -> float:
            return _epsilon([*self.runs, Run(noise, rate, steps)], self.delta) - epsilon

        # A resumed run goes on as it was.
        if self.runs and -0.01 * epsilon <= excess(self.runs[-1].noise_multiplier) <= 0:
            return self.runs[-1].noise_multiplier
        if excess(_MOST_NOISE) > 0:
            spent = self.epsilon()
            raise Error(f"epsilon {epsilon} is out of reach: {spent:.3g} is spent already.")
        # From above, since little noise takes longest to account for.
        high, low = _MOST_NOISE, 4.0
        while (over := excess(low)) <= 0:
            if low == _LEAST_NOISE:
                return low
            high, low = low, max(low / 1.5, _LEAST_NOISE)
        while high > 1.001 * low and not -0.002 * epsilon <= over <= 0:
            middle = math.sqrt(low * high)
            over = excess(middle)
            low, high = (middle, high) if over > 0 else (low, middle)
        return high
