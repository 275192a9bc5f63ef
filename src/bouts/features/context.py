"""Features of the samples before and after a window, within the recipe's `context`.

Sitting and standing give similar signals at the waist, but the transitions into them differ. The
context is sampled in slices of half a window: contiguous near the window, and sparser further away.
"""

import math
from functools import cache

import numpy as np

from bouts.core.arrays import Floats, Ints
from bouts.core.geometry import compute_norms, normalize_vectors
from bouts.features.batch import Feature, FeatureBatch, Rows, make_blocks
from bouts.features.gravity import compute_gravity_direction
from bouts.features.time import (
    MAX,
    MEAN,
    MIN,
    MOMENTS,
    SKEW,
    STD,
    compute_block_moments,
    compute_moments,
)

_SURROUND_STATISTICS = [STD, SKEW, MIN, MAX]


@cache
def _plan_slices(
    length: int, lookback: int, lookahead: int, rate_hz: float
) -> tuple[Ints, list[str]]:
    """Return each slice's offset from the window's start, and its name.

    The name is the time from the window's centre to the slice's centre.
    """
    slice_length = length // 2
    offsets_before = [
        -slice_length * count for count in _make_geometric_counts(lookback // slice_length)
    ]
    # The last slice ends exactly where the lookahead does.
    offsets_after = [
        length + min(slice_length * count, lookahead) - slice_length
        for count in _make_geometric_counts(math.ceil(lookahead / slice_length))
    ]
    offsets = [*reversed(offsets_before), 0, length - slice_length, *offsets_after]
    names = [f"{(offset + (slice_length - length) / 2) / rate_hz:+.4g}s" for offset in offsets]
    return np.array(offsets), names


def _make_geometric_counts(max_count: int) -> list[int]:
    """Return 1, 2, 3, 4, 6, 8, 11, 14, ..., `max_count`, growing by about 25% per step."""
    counts = [0]
    while counts[-1] < max_count:
        counts.append(min(max_count, counts[-1] + 1 + counts[-1] // 4))
    return counts[1:]


def _compute_slice_moments(batch: FeatureBatch) -> tuple[list[str], Floats]:
    """Return the slices' names, and their moments as statistic by channel by slice by window."""
    offsets, names = _plan_slices(batch.length, batch.lookback, batch.lookahead, batch.rate_hz)
    start_indices = offsets[:, None] + batch.start_indices
    if len(batch.start_indices) > 64:  # consecutive windows have most slices in common
        unique_starts, inverse = np.unique(start_indices, return_inverse=True)
    else:
        unique_starts = start_indices.ravel()
        inverse = np.arange(start_indices.size)
    stats = compute_block_moments(make_blocks(batch.samples, unique_starts, batch.length // 2))
    return names, stats[: STD + 1].take(inverse.reshape(start_indices.shape), axis=2)


def _compute_shift(batch: FeatureBatch) -> Rows:
    """Return each slice's mean minus the window's mean."""
    names, stats = batch.compute_once(_compute_slice_moments)
    shifts = stats[MEAN] - batch.compute_once(compute_moments)[MEAN][:, None]
    row_names = [f"{channel}_{name}" for channel in batch.channels for name in names]
    return row_names, shifts.reshape(len(row_names), -1)


def _compute_motion(batch: FeatureBatch) -> Rows:
    """Return each slice's norm of standard deviations, over x, y and z or else all channels."""
    names, stats = batch.compute_once(_compute_slice_moments)
    return names, compute_norms(stats[STD].take(batch.axes, axis=0))


def _compute_slice_directions(batch: FeatureBatch) -> Floats:
    return normalize_vectors(
        batch.compute_once(_compute_slice_moments)[1][MEAN].take(batch.axes, axis=0)
    )


def _compute_turn(batch: FeatureBatch) -> Rows:
    """Return the chord length between gravity's direction in each slice and in the window."""
    change = (
        batch.compute_once(_compute_slice_directions)
        - batch.compute_once(compute_gravity_direction)[:, None]
    )
    return batch.compute_once(_compute_slice_moments)[0], compute_norms(change)


def _compute_tilt_change(batch: FeatureBatch) -> Rows:
    """Return the change in gravity's direction to the last slice from up to five earlier ones."""
    names = batch.compute_once(_compute_slice_moments)[0][-7:-2]
    directions = batch.compute_once(_compute_slice_directions)
    change = directions[:, -1:] - directions[:, -7:-2]
    row_names = [f"{axis}_{name}" for axis in "xyz" for name in names]
    return row_names, change.reshape(len(row_names), len(batch.start_indices))


def _compute_surround(batch: FeatureBatch) -> Rows:
    """Return statistics of the window extended on both sides, and extended backward only."""
    margin = min(batch.lookback, batch.lookahead)
    recent_lookback = min(batch.lookback, 3 * batch.length)
    row_names, values = [], []
    for name, lookback, lookahead in (("wide", margin, margin), ("recent", recent_lookback, 0)):
        blocks = make_blocks(
            batch.samples, batch.start_indices - lookback, lookback + batch.length + lookahead
        )
        values.append(compute_block_moments(blocks)[_SURROUND_STATISTICS])
        row_names += [
            f"{channel}_{MOMENTS[statistic]}_{name}"
            for statistic in _SURROUND_STATISTICS
            for channel in batch.channels
        ]
    return row_names, np.concatenate(values).reshape(len(row_names), -1)


FEATURES: dict[str, Feature] = {
    "shift": Feature(_compute_shift),
    "motion": Feature(_compute_motion, "vector", is_sign_invariant=True),
    "turn": Feature(_compute_turn, "accelerometer", is_sign_invariant=True),
    "tilt_change": Feature(_compute_tilt_change, "accelerometer"),
    "surround": Feature(_compute_surround),
}
