"""Features of a window around an impact, invariant to the sensor's orientation and range.

Acceleration is clipped to a norm of 2 g, the full scale of some phones, and then expressed in the
movement's frame: up before the impact, along the rotation, and sideways. Statistics are computed
for bins of 0.1 s, and aggregated over time spans. Times are relative to the impact.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from bouts.core.arrays import Floats
from bouts.core.errors import InputError
from bouts.core.geometry import compute_angles_deg, compute_norms, normalize_vectors
from bouts.core.jit import compile_inline, compile_kernel
from bouts.core.simd import LANES, broadcast, load, maximum, minimum, sqrt, store
from bouts.features.batch import Feature, FeatureBatch, Rows
from bouts.windows.impact_transforms import PRE_IMPACT_S

_FULL_SCALE_G = 2.0
_BIN_RATE_HZ = 10
Span = tuple[float, float]  # start and end, in seconds from the impact

_END = np.inf
_BEFORE_SPAN, _AFTER_SPAN, _REST_SPAN = (-2.5, -1.0), (1.5, _END), (2.0, _END)
_PHASE_EDGES_S = (-3, -2, -1, -0.5, -0.2, 0.2, 0.5, 1, 2, _END)
_PHASE_SPANS = list(pairwise(_PHASE_EDGES_S))
_WIDE_SPANS = [(-1, 1), (-0.5, 0.5), (-1.5, 0), (0, 1.5)]
_STEP_SPANS = [(index / 10, index / 10 + 0.2) for index in range(-16, 12, 2)]

# The indices of each bin's statistics: the means, then the extremes.
_NORM, _NORM_SQUARED, _JERK, _JERK_SQUARED, _X, _Y, _Z = range(7)
_MIN_NORM, _MAX_NORM, _MAX_JERK = range(7, 10)
_MEAN_COUNT = _Z + 1


@dataclass(frozen=True)
class _BinStatistics:
    """`values` is statistic by bin by window, and `prefix_sums` accumulates its means by bin."""

    values: Floats
    prefix_sums: Floats

    def get_bin_slice(self, span: Span) -> slice:
        bounds = (
            min((PRE_IMPACT_S + time_s) * _BIN_RATE_HZ, self.values.shape[1]) for time_s in span
        )
        return slice(*map(round, bounds))

    def get_values(self, statistic: int, span: Span) -> Floats:
        return self.values[statistic, self.get_bin_slice(span)]

    def compute_means(self, spans: Sequence[Span]) -> Floats:
        """Return the means as statistic by span by window."""
        slices = [self.get_bin_slice(span) for span in spans]
        starts, stops = np.array([(bins.start, bins.stop) for bins in slices]).T
        sums = self.prefix_sums[:, stops] - self.prefix_sums[:, starts]
        return sums / (stops - starts)[:, None]


def _compute_bin_statistics(batch: FeatureBatch) -> _BinStatistics:
    bin_length = int(batch.rate_hz) // _BIN_RATE_HZ
    bin_count = batch.length * _BIN_RATE_HZ // max(int(batch.rate_hz), 1)
    if batch.rate_hz % _BIN_RATE_HZ or bin_count < (PRE_IMPACT_S + 2.5) * _BIN_RATE_HZ:
        raise InputError(
            "Impact features need a rate_hz of 10, 20, 30... and a window of 5.5s or more, "
            f"but got rate_hz={batch.rate_hz:g} and {batch.length / batch.rate_hz:g}s."
        )
    values = np.empty((_MAX_JERK + 1, bin_count, len(batch.start_indices)))
    x, y, z = (batch.blocks[axis] for axis in batch.axes)
    _fill_bin_statistics(x, y, z, bin_length, float(batch.rate_hz), values)
    prefix_sums = np.zeros((_MEAN_COUNT, bin_count + 1, len(batch.start_indices)))
    for bin_index in range(bin_count):  # cumsum is slow along a middle axis
        np.add(
            prefix_sums[:, bin_index],
            values[:_MEAN_COUNT, bin_index],
            out=prefix_sums[:, bin_index + 1],
        )
    return _BinStatistics(values, prefix_sums)


@compile_inline
def _load_clipped(x: Floats, y: Floats, z: Floats, offset: int) -> tuple[Any, Any, Any, Any]:
    """Return the three components and the norm, with the norm limited to `_FULL_SCALE_G`."""
    ax, ay, az = load(x, offset), load(y, offset), load(z, offset)
    norm = sqrt(ax * ax + ay * ay + az * az)
    scale = _FULL_SCALE_G / maximum(norm, _FULL_SCALE_G)
    return ax * scale, ay * scale, az * scale, minimum(norm, _FULL_SCALE_G)


@compile_kernel
def _fill_bin_statistics(
    x: Floats, y: Floats, z: Floats, bin_length: int, rate_hz: float, out: Floats
) -> None:
    _, bin_count, window_count = out.shape
    for offset in range(0, window_count, LANES):
        px = py = pz = broadcast(0.0)  # the previous sample
        for bin_index in range(bin_count):
            norm_sum = norm_square_sum = jerk_sum = jerk_square_sum = broadcast(0.0)
            x_sum = y_sum = z_sum = max_norm = max_jerk = broadcast(0.0)
            min_norm = broadcast(_FULL_SCALE_G)
            for i in range(bin_index * bin_length, (bin_index + 1) * bin_length):
                ax, ay, az, norm = _load_clipped(x, y, z, offset * x.shape[1] + i * LANES)
                dx, dy, dz = ax - px, ay - py, az - pz
                jerk = sqrt(dx * dx + dy * dy + dz * dz) * (rate_hz if i else 0.0)
                px, py, pz = ax, ay, az
                norm_sum += norm
                norm_square_sum += norm * norm
                jerk_sum += jerk
                jerk_square_sum += jerk * jerk
                x_sum, y_sum, z_sum = x_sum + ax, y_sum + ay, z_sum + az
                min_norm = minimum(norm, min_norm)
                max_norm = maximum(norm, max_norm)
                max_jerk = maximum(jerk, max_jerk)
            sums = (norm_sum, norm_square_sum, jerk_sum, jerk_square_sum, x_sum, y_sum, z_sum)
            results = (*sums, min_norm, max_norm, max_jerk)
            for index in range(len(results)):
                value = results[index] / (bin_length if index < _MEAN_COUNT else 1)
                store(out, (index * bin_count + bin_index) * window_count + offset, value)


def _compute_std(means: Floats, statistic: int) -> Floats:
    """Return the standard deviation from the mean at `statistic` and the mean square after it.

    The lower bound masks rounding errors, which would depend on the sensor's orientation.
    """
    return np.sqrt(np.maximum(means[statistic + 1] - means[statistic] ** 2, 1e-8))


def _compute_postures(batch: FeatureBatch) -> Floats:
    """Return gravity's direction before and after the impact, as axis by 2 by window."""
    bins = batch.compute_once(_compute_bin_statistics)
    return normalize_vectors(bins.compute_means([_BEFORE_SPAN, _AFTER_SPAN])[_X:])


def _make_span_rows(
    prefixes: Sequence[str], spans: Sequence[Span], values: Sequence[Floats]
) -> Rows:
    names = [
        f"{prefix}_{span[0]:+.2g}s_to_{span[1]:+.2g}s" for prefix in prefixes for span in spans
    ]
    return [name.replace("+infs", "end") for name in names], np.concatenate(values)


def _compute_outline(batch: FeatureBatch) -> dict[str, Floats]:
    """Return the basic physical quantities of a fall, which the rule-based detector uses."""
    bins = batch.compute_once(_compute_bin_statistics)
    postures = batch.compute_once(_compute_postures)
    impact_means, rest_means = bins.compute_means([(-0.7, 0.5), _REST_SPAN]).swapaxes(0, 1)
    spans = [(index / 10, index / 10 + 0.3) for index in range(-11, 9)]
    moving_means = bins.compute_means(spans)[_X:]
    return {
        "peak": bins.get_values(_MAX_NORM, (0, 0.1))[0],
        "turn": compute_angles_deg(postures[:, 0], postures[:, 1]),
        "fastest_turn": compute_angles_deg(moving_means[:, :-5], moving_means[:, 5:]).max(axis=0),
        "shake": _compute_std(impact_means, _NORM),
        "unrest": _compute_std(rest_means, _NORM),
    }


def _get_outline_rows(batch: FeatureBatch) -> Rows:
    outline = batch.compute_once(_compute_outline)
    return list(outline), np.stack(list(outline.values()))


def _compute_physics(batch: FeatureBatch) -> Rows:
    bins = batch.compute_once(_compute_bin_statistics)
    outline = batch.compute_once(_compute_outline)
    means = bins.compute_means([_BEFORE_SPAN, (-0.5, 0.5), (1, 2.5), (0.5, 1.5), _REST_SPAN])
    jerk_before, jerk_during, jerk_after = means[_JERK, :3]
    norms = bins.get_values(_NORM, (-1.5, 0.5))
    # The integral of the norm's difference from 1 g is the speed gained before, or lost after.
    gained = np.cumsum(1 - norms[14::-1], axis=0)
    lost = np.cumsum(norms[14:] - 1, axis=0)
    features = {
        "speed_gained": gained.max(axis=0),
        "speed_lost": lost.max(axis=0),
        "lightest": norms[5:17].min(axis=0),
        "swing": np.ptp(norms[7:], axis=0),
        "time_heavy": np.maximum(norms[10:] - 1.3, 0).sum(axis=0),
        "time_light": np.maximum(0.8 - norms[5:], 0).sum(axis=0),
        "jerk_over_earlier": jerk_during / (jerk_before + 0.5),
        "jerk_over_later": jerk_during / (jerk_after + 0.5),
        "early_turn": compute_angles_deg(means[_X:, 0], means[_X:, 3]),
        "turn_by_shake": outline["turn"] * outline["shake"],
        "fastest_turn_by_shake": outline["fastest_turn"] * outline["shake"],
        "fastest_turn_by_jerk": outline["fastest_turn"] * jerk_during,
        "wobble": np.sqrt(
            np.maximum(means[_NORM_SQUARED, 4] - compute_norms(means[_X:, 4]) ** 2, 1e-8)
        ),
    }
    return list(features), np.stack(list(features.values()))


def _compute_phases(batch: FeatureBatch) -> Rows:
    bins = batch.compute_once(_compute_bin_statistics)
    spans = [*_PHASE_SPANS, *_WIDE_SPANS]
    means = bins.compute_means(spans)
    values = [means[_NORM], _compute_std(means, _NORM), means[_JERK], _compute_std(means, _JERK)]
    for statistic, extreme in ((_MIN_NORM, np.min), (_MAX_NORM, np.max), (_MAX_JERK, np.max)):
        values.append(
            np.stack([extreme(bins.get_values(statistic, span), axis=0) for span in spans])
        )
    return _make_span_rows(
        ["mean", "std", "jerk", "jerk_std", "min", "max", "jerk_max"], spans, values
    )


def _compute_turning(batch: FeatureBatch) -> Rows:
    """Return the angles to the postures before and after, also as fractions of the rotation."""
    bins = batch.compute_once(_compute_bin_statistics)
    postures = batch.compute_once(_compute_postures)
    phase_means = bins.compute_means(_PHASE_SPANS)[_X:]
    step_means = bins.compute_means(_STEP_SPANS)[_X:]
    total_deg = batch.compute_once(_compute_outline)["turn"] + 10
    end_postures = (postures[:, :1], postures[:, 1:])
    row_groups = (
        _make_span_rows(
            ["from_before", "from_after"],
            _PHASE_SPANS,
            [compute_angles_deg(phase_means, posture) for posture in end_postures],
        ),
        _make_span_rows(
            ["done", "left"],
            _STEP_SPANS,
            [compute_angles_deg(step_means, posture) / total_deg for posture in end_postures],
        ),
        _make_span_rows(
            ["pace"], _STEP_SPANS[1:-1], [compute_angles_deg(step_means[:, :-2], step_means[:, 2:])]
        ),
    )
    row_names = [name for names, _ in row_groups for name in names]
    return row_names, np.concatenate([values for _, values in row_groups])


def _compute_movement_frame(batch: FeatureBatch) -> tuple[Floats, Floats, Floats]:
    """Return the axes of the movement's frame: up, along the rotation, and sideways."""
    up, after = batch.compute_once(_compute_postures).swapaxes(0, 1)
    along = after - up * (after * up).sum(axis=0)
    along /= compute_norms(along) + 0.02  # without a rotation, this direction is undefined
    return up, along, np.cross(up, along, axis=0)


def _compute_path(batch: FeatureBatch) -> Rows:
    """Return the mean acceleration over time around the impact, in the movement's frame."""
    spans = [(index / 10, index / 10 + 0.2) for index in range(-12, 11)]
    means = batch.compute_once(_compute_bin_statistics).compute_means(spans)
    values = [
        (means[_X:] * axis[:, None]).sum(axis=0)
        for axis in batch.compute_once(_compute_movement_frame)
    ]
    values += [np.abs(values[2]), means[_NORM], means[_JERK]]
    return _make_span_rows(["up", "along", "side", "side_size", "size", "jerk"], spans, values)


def _compute_reach(batch: FeatureBatch) -> Rows:
    """Return the extremes on each axis of the movement's frame, which `path` averages out."""
    bins = batch.compute_once(_compute_bin_statistics)
    spans = [*_PHASE_SPANS[1:8], *_WIDE_SPANS, (-0.4, -0.1), (-0.1, 0.1), (0.1, 0.4)]
    x, y, z = (batch.blocks[axis] for axis in batch.axes)
    minima, maxima = np.empty((2, *bins.values.shape[1:]))
    bin_length = int(batch.rate_hz) // _BIN_RATE_HZ
    values = []
    for direction in batch.compute_once(_compute_movement_frame):
        _fill_extremes(x, y, z, np.ascontiguousarray(direction), bin_length, minima, maxima)
        values.append(np.stack([minima[bins.get_bin_slice(span)].min(axis=0) for span in spans]))
        values.append(np.stack([maxima[bins.get_bin_slice(span)].max(axis=0) for span in spans]))
    names = [
        f"{axis_name}_{extreme}"
        for axis_name in ("up", "along", "side")
        for extreme in ("min", "max")
    ]
    return _make_span_rows(names, spans, values)


@compile_kernel
def _fill_extremes(
    x: Floats,
    y: Floats,
    z: Floats,
    direction: Floats,
    bin_length: int,
    minima: Floats,
    maxima: Floats,
) -> None:
    bin_count, window_count = minima.shape
    for offset in range(0, window_count, LANES):
        ux = load(direction, offset)
        uy = load(direction, window_count + offset)
        uz = load(direction, 2 * window_count + offset)
        for bin_index in range(bin_count):
            min_value, max_value = broadcast(_FULL_SCALE_G), broadcast(-_FULL_SCALE_G)
            for i in range(bin_index * bin_length, (bin_index + 1) * bin_length):
                ax, ay, az, _ = _load_clipped(x, y, z, offset * x.shape[1] + i * LANES)
                projection = ax * ux + ay * uy + az * uz
                min_value = minimum(projection, min_value)
                max_value = maximum(projection, max_value)
            store(minima, bin_index * window_count + offset, min_value)
            store(maxima, bin_index * window_count + offset, max_value)


FEATURES: dict[str, Feature] = {
    "outline": Feature(_get_outline_rows, "accelerometer", is_sign_invariant=True),
    "physics": Feature(_compute_physics, "accelerometer", is_sign_invariant=True),
    "phases": Feature(_compute_phases, "accelerometer", is_sign_invariant=True),
    "turning": Feature(_compute_turning, "accelerometer", is_sign_invariant=True),
    "path": Feature(_compute_path, "accelerometer"),
    "reach": Feature(_compute_reach, "accelerometer"),
}
