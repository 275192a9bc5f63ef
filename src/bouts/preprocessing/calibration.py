"""Gravity auto-calibration (van Hees et al., 2014), from the epochs in which a sensor was still.

`inspect` uses this module, so it must not import any kernel.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bouts.core.arrays import Bools, Floats, Ints, find_run_starts
from bouts.core.durations import SECOND_NS, UNIT_NS
from bouts.data.recordings import Chunk

EPOCH_NS = 10 * SECOND_NS
MAX_STILL_STD_G = 0.013  # just above a sensor's noise (van Hees et al., 2014)
MIN_EPOCH_SAMPLES = 10
MIN_NOT_WORN_NS = UNIT_NS["h"]  # of stillness; no shorter period counts as unworn


class Epochs(NamedTuple):
    """The epochs that have samples. `indices` count from time 0 of the clock."""

    indices: Ints
    sample_counts: Floats
    mean_g: Floats
    variance: Floats

    @property
    def is_still(self) -> Bools:
        """Whether each epoch has enough samples, and varies no more than a sensor's noise."""
        has_low_variance = (self.variance < MAX_STILL_STD_G**2).all(axis=1)
        return has_low_variance & (self.sample_counts >= MIN_EPOCH_SAMPLES)


def compute_epochs(chunks: Iterable[Chunk]) -> Epochs:
    """Compute the epochs from chunks of valid x, y and z samples."""
    index_parts: list[Ints] = [np.empty(0, np.int64)]
    sum_parts = [np.empty((0, 7))]  # the count, then the sums of the values and of their squares
    for time_ns, values in chunks:
        if len(time_ns):
            indices = time_ns // EPOCH_NS
            starts = find_run_starts(indices)
            moments = [np.add.reduceat(power, starts) for power in (values, values * values)]
            index_parts.append(indices[starts])
            sum_parts.append(np.column_stack([np.diff(starts, append=len(indices)), *moments]))
    indices = np.concatenate(index_parts)
    starts = find_run_starts(indices)  # an epoch can span two chunks
    sums = np.add.reduceat(np.concatenate(sum_parts), starts)
    mean, mean_square = sums[:, 1:4] / sums[:, :1], sums[:, 4:] / sums[:, :1]
    return Epochs(indices[starts], sums[:, 0], mean, mean_square - mean * mean)


_MIN_COVERAGE_G = 0.3  # each axis must have reached this value in both directions
_MAX_DEVIATION_G = 0.3  # from 1 g; beyond it, the sensor was stuck or in a vehicle
_MAX_CORRECTION = 0.25
_IDENTITY = (0.0, 0.0, 0.0, 1.0, 1.0, 1.0)  # offsets, then gains


class Calibration(NamedTuple):
    """The true acceleration is `offset_g + gain * measured`."""

    offset_g: Floats
    gain: Floats

    def apply(self, xyz: Floats) -> Floats:
        """Return calibrated samples."""
        return self.offset_g + self.gain * xyz


def find_resting_points(epochs: Epochs) -> Floats:
    """Return the mean acceleration of each still epoch whose norm is near 1 g."""
    points = epochs.mean_g[epochs.is_still]
    return points[np.abs(np.linalg.norm(points, axis=1) - 1) < _MAX_DEVIATION_G]


def compute_error_g(points: Floats) -> float | None:
    """Return the mean deviation of the resting points' norm from 1 g."""
    return float(np.abs(np.linalg.norm(points, axis=1) - 1).mean()) if len(points) else None


def fit_calibration(points: Floats) -> Calibration | None:
    """Fit offsets and gains; return None if the orientations of `points` do not determine them."""
    if not len(points) or (points.min(axis=0) > -_MIN_COVERAGE_G).any():
        return None
    if (points.max(axis=0) < _MIN_COVERAGE_G).any():
        return None
    # One point per orientation; otherwise a night on a bedside table would dominate the fit.
    cells = np.unique(np.rint(points / 0.1), axis=0, return_inverse=True)[1].ravel()
    points = np.column_stack([np.bincount(cells, axis) for axis in points.T])
    points /= np.bincount(cells)[:, None]
    parameters = np.array(_IDENTITY)
    for _ in range(20):  # Gauss-Newton iterations, with Huber weights against outliers
        corrected = parameters[:3] + parameters[3:] * points
        norm = np.linalg.norm(corrected, axis=1, keepdims=True)
        weight = np.sqrt(0.01 / np.maximum(np.abs(norm - 1), 0.01))
        jacobian = np.hstack([corrected, corrected * points]) / norm
        step, _, rank, _ = np.linalg.lstsq(jacobian * weight, (1 - norm) * weight, rcond=0.02)
        parameters += step.ravel()
        if rank < len(parameters) or np.abs(parameters - _IDENTITY).max() > _MAX_CORRECTION:
            return None
    return Calibration(parameters[:3], parameters[3:])
