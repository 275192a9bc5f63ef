"""The kernel that tracks stillness, against the vectorized epochs of `inspect`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from bouts import Chunk
from bouts.preprocessing.calibration import EPOCH_NS, compute_epochs
from bouts.preprocessing.wear import NOT_STILL, STILL_SINCE_COLUMN, WearState


@pytest.mark.parametrize("seed", range(5))
def test_still_periods_are_the_runs_of_still_epochs(seed):
    rng, epoch_count = np.random.default_rng(seed), 200
    samples_per_epoch = int(rng.choice([20, 125, 500]))
    std_g = rng.choice([0.002, 0.011, 0.015, 0.3], epoch_count, p=[0.6, 0.2, 0.1, 0.1])
    values = rng.normal([0, 0, 1], std_g.repeat(samples_per_epoch)[:, None])
    time_ns = np.arange(len(values)) * (EPOCH_NS // samples_per_epoch)
    state = WearState()
    for rows in np.split(np.arange(len(values)), np.sort(rng.integers(0, len(values), 50))):
        state.push(Chunk(time_ns[rows], values[rows]))
    # An epoch is decided at the first sample of the next one.
    start_ns = np.arange(epoch_count - 1) * EPOCH_NS
    actual_ns = state.compute_columns(start_ns, start_ns + EPOCH_NS)[STILL_SINCE_COLUMN]
    is_still = compute_epochs([Chunk(time_ns, values)]).is_still[:-1]
    since_ns = np.maximum.accumulate(np.where(is_still, 0, start_ns + EPOCH_NS))
    assert_array_equal(actual_ns, np.where(is_still, since_ns, NOT_STILL))
