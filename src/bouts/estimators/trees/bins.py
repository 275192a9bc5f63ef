"""Quantises features to bytes, so that trees find splits from histograms instead of sorting."""

from typing import NamedTuple

import numpy as np

from bouts.core.arrays import Array, Floats
from bouts.core.jit import compile_inline, compile_kernel

BINS = 256
# Quantile edges alone would merge rare extreme values, such as the peak of a fall, so this fraction
# of the edges is spaced uniformly over the range.
_UNIFORM_EDGE_FRACTION = 5 / 32


class BinnedFeatures(NamedTuple):
    """`bins` has shape (features, rows). `bin_min` and `bin_max` are each bin's value range."""

    bins: Array
    bin_min: Floats
    bin_max: Floats


def bin_features(x: Floats, max_bins: int = BINS) -> BinnedFeatures:
    """Bin each column of `x`. This is lossless for up to `max_bins` distinct values."""
    row_count, feature_count = x.shape
    bins = np.empty((feature_count, row_count), np.uint8)
    bin_min, bin_max = np.full((2, feature_count, BINS), np.inf, np.float32)
    uniform_count = round(_UNIFORM_EDGE_FRACTION * max_bins)
    quantile_indices = np.linspace(0, row_count - 1, max_bins - uniform_count).astype(np.int64)
    for feature in range(feature_count):
        column = np.array(x[:, feature], np.float32)
        sorted_values = np.sort(column)
        upper_edges = sorted_values[np.append(sorted_values[1:] != sorted_values[:-1], True)]
        if len(upper_edges) > max_bins:
            uniform_edges = np.linspace(
                float(sorted_values[0]), float(sorted_values[-1]), uniform_count, endpoint=False
            )
            uniform_indices = (
                sorted_values.searchsorted(uniform_edges.astype(np.float32), "right") - 1
            )
            upper_edges = np.unique(sorted_values[np.append(quantile_indices, uniform_indices)])
        bin_max[feature, : len(upper_edges)] = upper_edges
        start_indices = np.append(0, sorted_values.searchsorted(upper_edges[:-1], "right"))
        bin_min[feature, : len(upper_edges)] = sorted_values[start_indices]
        _assign_bins(column, bin_min[feature], bins[feature])
    return BinnedFeatures(bins, bin_min, bin_max)


@compile_inline
def find_last_bin(ascending: Floats, value: float) -> np.int64:
    """Return the last index of `ascending` whose entry is at most `value`, without branches.

    `ascending` has BINS entries, and the first must not exceed `value`.
    """
    index = np.uint64(0)
    for step in (128, 64, 32, 16, 8, 4, 2, 1):
        index += np.uint64(step * (ascending[index + np.uint64(step)] <= value))
    return np.int64(index)


@compile_kernel
def _assign_bins(column: Floats, bin_min: Floats, bins: Array) -> None:
    for row in range(len(column)):
        bins[row] = find_last_bin(bin_min, column[row])


@compile_inline
def interpolate_threshold(low: float, high: float, fraction: float) -> float:
    """Return the float32 value at `fraction` of the half-open interval [low, high)."""
    threshold = np.float64(np.float32(low * (1 - fraction) + high * fraction))
    return threshold if low <= threshold < high else np.float64(low)
