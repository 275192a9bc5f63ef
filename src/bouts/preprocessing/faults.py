"""Sensor faults: an axis that is stuck at one value, or stays beyond what a wearer can cause.

`inspect` uses this module, so it must not import any kernel.
"""

from typing import NamedTuple

import numpy as np

from bouts.core.arrays import find_run_starts
from bouts.data.sensors import AXES
from bouts.preprocessing.calibration import EPOCH_NS, MIN_EPOCH_SAMPLES, Epochs

# An axis is stuck if it is constant while another one has at least this standard deviation.
MIN_MOVING_STD_G = 0.1
MAX_MEAN_G = 1.8  # of one axis over an epoch; a bird that circles in a thermal stays below it
_MAX_CONSTANT_VARIANCE = 1e-10  # the rounding error of a constant's variance, in g²


class Fault(NamedTuple):
    """An interval in which an axis is `stuck` or `out of range`, with its mean value."""

    start_ns: int
    end_ns: int
    axis: str
    kind: str
    mean_g: float


def find_faults(epochs: Epochs) -> list[Fault]:
    """Return the runs of consecutive epochs in which an axis is faulty, in order of time."""
    is_moving = (epochs.variance > MIN_MOVING_STD_G**2).any(axis=1)
    has_samples = epochs.sample_counts >= MIN_EPOCH_SAMPLES
    faults = []
    for index, axis in enumerate(AXES):
        mean_g = epochs.mean_g[:, index]
        is_out_of_range = np.abs(mean_g) > MAX_MEAN_G
        is_stuck = is_moving & (epochs.variance[:, index] < _MAX_CONSTANT_VARIANCE)
        for kind, mask in (
            ("out of range", is_out_of_range),
            ("stuck", is_stuck & ~is_out_of_range),
        ):
            rows = np.flatnonzero(mask & has_samples)
            starts = find_run_starts(epochs.indices[rows] - np.arange(len(rows)))
            for run in np.split(rows, starts)[1:]:
                first, last = epochs.indices[run[[0, -1]]].tolist()
                mean = float(mean_g[run].mean())
                faults.append(Fault(first * EPOCH_NS, (last + 1) * EPOCH_NS, axis, kind, mean))
    return sorted(faults)
