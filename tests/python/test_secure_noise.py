import numpy as np
import pytest

import plait
from plait import ops


def test_a_step_of_private_training(device):
    def noisy(total, key):
        return ops.add_secure_noise([total], 0.5, key)[0]

    total, key = np.full(40_001, 3, np.float32), plait.make_secure_key(seed=1)
    program = plait.capture(noisy, total, key).compile(device)
    noise = program(total, key) - 3
    assert abs(noise.mean()) < 0.01 and abs(noise.std() - 0.5) < 0.01
    assert (
        program(total, plait.make_secure_key()) != program(total, plait.make_secure_key())
    ).any()
    rows = plait.poisson_batch(100_000, 0.01, key)
    assert rows.dtype == np.int64 and 850 < len(set(rows)) < 1150


def test_bad_keys_are_errors():
    with pytest.raises(plait.Error, match="make_secure_key"):
        plait.poisson_batch(10, 0.5, plait.make_key(0))
    with pytest.raises(plait.Error, match="the seed must be"):
        plait.make_secure_key(-1)
