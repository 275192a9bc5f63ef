"""Time-domain features: moments, quantiles, waveform shape and correlations.

Variance, skew and excess kurtosis are the population forms, as in NumPy and SciPy. A ratio whose
divisor is 0, as in a constant window, is 0.
"""

from itertools import combinations
from typing import Any

import numpy as np

from bouts.core.arrays import Floats
from bouts.core.geometry import compute_norms
from bouts.core.jit import compile_inline, compile_kernel
from bouts.core.simd import (
    LANES,
    absolute,
    broadcast,
    divide_lanes,
    is_greater,
    load,
    maximum,
    minimum,
    sqrt,
    store,
)
from bouts.features.batch import (
    Feature,
    FeatureBatch,
    Rows,
    allocate_blocks,
    allocate_results,
    make_channel_features,
)

MOMENTS = ("mean", "var", "std", "skew", "kurtosis", "rms", "min", "max", "range")
MEAN, VAR, STD, SKEW, KURTOSIS, RMS, MIN, MAX, RANGE = range(len(MOMENTS))
_SHAPE_STATISTICS = ("mean_abs", "peak_to_average", "mean_crossings", "mad", "jerk", "slope")
_QUANTILES = {"p10": 0.1, "p25": 0.25, "median": 0.5, "p75": 0.75, "p90": 0.9}
_QUANTILE_LEVELS = np.array(list(_QUANTILES.values()))
_MAX_LAG_S = 0.25


def compute_block_moments(blocks: Floats) -> Floats:
    """Return the statistics `MOMENTS` by channels by windows."""
    results = allocate_results(len(MOMENTS), blocks)
    _fill_moments(blocks, results)
    return results


def compute_moments(batch: FeatureBatch) -> Floats:
    """Return the moments of the windows of `batch`; call it through `batch.compute_once`."""
    return compute_block_moments(batch.blocks)


@compile_inline
def store_statistics(results: Floats, offset: int, values: Any) -> None:
    """Store one vector per statistic at `offset`, a flat index into channels by windows."""
    for index in range(len(values)):
        store(results, index * results.shape[1] * results.shape[2] + offset, values[index])


@compile_kernel
def _fill_moments(blocks: Floats, results: Floats) -> None:
    length = blocks.shape[2]
    for offset in range(0, results[0].size, LANES):
        start, stop = offset * length, (offset + LANES) * length
        # Summing from the first sample makes a constant window's mean exact and its variance 0.
        origin = min_value = max_value = load(blocks, start)
        shifted_sum = broadcast(0.0)
        for i in range(start, stop, LANES):
            value = load(blocks, i)
            shifted_sum += value - origin
            min_value = minimum(value, min_value)
            max_value = maximum(value, max_value)
        mean = origin + shifted_sum / length
        m2 = m3 = m4 = broadcast(0.0)
        for i in range(start, stop, LANES):
            deviation = load(blocks, i) - mean
            square = deviation * deviation
            m2 += square
            m3 += square * deviation
            m4 += square * square
        var = m2 / length
        std, rms = sqrt(var), sqrt(var + mean * mean)
        skew, kurtosis = divide_lanes(m3, m2 * std), divide_lanes(m4 - 3 * m2 * var, m2 * var)
        store_statistics(
            results,
            offset,
            (mean, var, std, skew, kurtosis, rms, min_value, max_value, max_value - min_value),
        )


def _compute_shape_statistics(batch: FeatureBatch) -> Floats:
    results = allocate_results(len(_SHAPE_STATISTICS), batch.blocks)
    _fill_shape_statistics(
        batch.blocks, batch.compute_once(compute_moments)[MEAN], float(batch.rate_hz), results
    )
    return results


@compile_kernel
def _fill_shape_statistics(blocks: Floats, means: Floats, rate_hz: float, results: Floats) -> None:
    length = blocks.shape[2]
    for offset in range(0, means.size, LANES):
        mean, previous = load(means, offset), load(blocks, offset * length)
        abs_sum = peak = crossing_count = broadcast(0.0)
        deviation_sum = total_variation = slope_numerator = broadcast(0.0)
        for i in range(length):
            value = load(blocks, offset * length + i * LANES)
            abs_sum += absolute(value)
            peak = maximum(absolute(value), peak)
            crossing_count += absolute(is_greater(value, mean) - is_greater(previous, mean))
            deviation_sum += absolute(value - mean)
            total_variation += absolute(value - previous)
            slope_numerator += (value - mean) * (i - (length - 1) / 2)
            previous = value
        mean_abs, mad = abs_sum / length, deviation_sum / length
        jerk = total_variation * (rate_hz / (length - 1))
        slope = slope_numerator * (12 * rate_hz / length / (length * length - 1))
        store_statistics(
            results,
            offset,
            (mean_abs, divide_lanes(peak, mean_abs), crossing_count, mad, jerk, slope),
        )


def _get_raw_samples(batch: FeatureBatch) -> Rows:
    """Return every sample of the window as a feature."""
    names = [f"{channel}_{index}" for channel in batch.channels for index in range(batch.length)]
    return names, batch.blocks.swapaxes(1, 2).reshape(len(names), -1)


def _compute_quantiles(batch: FeatureBatch) -> Floats:
    results = allocate_results(len(_QUANTILE_LEVELS) + 1, batch.blocks)
    _fill_quantiles(
        batch.blocks, _QUANTILE_LEVELS, allocate_blocks(1, LANES, batch.length), results
    )
    np.subtract(results[3], results[1], out=results[-1])  # the interquartile range
    return results


@compile_kernel
def _fill_quantiles(blocks: Floats, levels: Floats, buffer: Floats, results: Floats) -> None:
    length, result_stride = blocks.shape[2], results[0].size
    for offset in range(0, result_stride, LANES):
        for i in range(0, length * LANES, LANES):
            store(buffer, i, load(blocks, offset * length + i))
        _sort_lanes(buffer, length)
        for index in range(len(levels)):
            rank = levels[index] * (length - 1)
            lower, upper = load(buffer, int(rank) * LANES), load(buffer, (int(rank) + 1) * LANES)
            store(
                results,
                index * result_stride + offset,
                lower + (upper - lower) * (rank - int(rank)),
            )


@compile_inline
def _sort_lanes(buffer: Floats, length: int) -> None:
    """Sort each lane of `buffer` with Batcher's merge exchange (Knuth, Algorithm 5.2.2M).

    The algorithm never branches on a value, so it sorts all lanes at once. The names p, q and r
    are Knuth's.
    """
    stop, max_distance = length * LANES, LANES
    while 2 * max_distance < stop:
        max_distance *= 2
    p = max_distance
    while p >= LANES:
        q, r, distance = max_distance, 0, p
        while True:
            i, pair_index = r, 0
            while i + distance < stop:
                a, b = load(buffer, i), load(buffer, i + distance)
                store(buffer, i, minimum(a, b))
                store(buffer, i + distance, maximum(a, b))
                pair_index += LANES
                i = pair_index + (pair_index & -p) + r  # the next index whose bit p equals r
            if q == p:
                break
            distance, q, r = q - p, q // 2, p
        p //= 2


def _compute_correlations(batch: FeatureBatch, max_lag: int) -> Rows:
    """Return each channel pair's correlation of maximum magnitude, over lags up to `max_lag`."""
    pairs = list(combinations(range(len(batch.channels)), 2))
    results = np.empty((len(pairs), len(batch.start_indices)))
    blocks = batch.blocks
    stats = batch.compute_once(compute_moments)
    for row, (a, b) in enumerate(pairs):
        scale = stats[STD, a] * stats[STD, b] * batch.length
        _fill_correlations(
            blocks[a], blocks[b], stats[MEAN, a], stats[MEAN, b], scale, max_lag, results[row]
        )
    return [f"{batch.channels[a]}_{batch.channels[b]}" for a, b in pairs], results


@compile_kernel
def _fill_correlations(
    a: Floats, b: Floats, a_means: Floats, b_means: Floats, scale: Floats, max_lag: int, out: Floats
) -> None:
    length = a.shape[1]
    for offset in range(0, len(out), LANES):
        a_mean = load(a_means, offset)
        b_mean = load(b_means, offset)
        extreme = broadcast(0.0)
        for lag in range(0, (max_lag + 1) * LANES, LANES):
            leading = trailing = broadcast(0.0)
            for i in range(offset * length, (offset + LANES) * length - lag, LANES):
                leading += (load(a, i) - a_mean) * (load(b, i + lag) - b_mean)
                trailing += (load(b, i) - b_mean) * (load(a, i + lag) - a_mean)
            for product in (leading, trailing):
                is_larger = is_greater(absolute(product), absolute(extreme))
                extreme = is_larger * product + (1 - is_larger) * extreme
        store(out, offset, divide_lanes(extreme, load(scale, offset)))


def _compute_cross_correlations(batch: FeatureBatch) -> Rows:
    return _compute_correlations(batch, min(round(_MAX_LAG_S * batch.rate_hz), batch.length // 2))


def _compute_signal_magnitude_area(batch: FeatureBatch) -> Rows:
    return [""], batch.compute_once(_compute_shape_statistics)[0, batch.axes].sum(
        axis=0, keepdims=True
    )


def _compute_vector_magnitude(batch: FeatureBatch) -> Rows:
    """Return the root mean square of the vector's norm."""
    rms = batch.compute_once(compute_moments)[RMS, batch.axes]
    return [""], compute_norms(rms)[None]


FEATURES: dict[str, Feature] = {
    **make_channel_features(MOMENTS, compute_moments, ("var", "std", "kurtosis", "rms", "range")),
    **make_channel_features(
        _SHAPE_STATISTICS, _compute_shape_statistics, ("mean_abs", "peak_to_average", "mad", "jerk")
    ),
    **make_channel_features([*_QUANTILES, "iqr"], _compute_quantiles, ("iqr",)),
    "correlation": Feature(lambda batch: _compute_correlations(batch, max_lag=0)),
    "cross_correlation": Feature(_compute_cross_correlations),
    "sma": Feature(_compute_signal_magnitude_area, "vector", is_sign_invariant=True),
    "vector_magnitude": Feature(_compute_vector_magnitude, "vector", is_sign_invariant=True),
}
RAW = Feature(_get_raw_samples)
