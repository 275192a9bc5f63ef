"""Padding and augmenting windows around impacts.

Arrays are windows by samples by channels, and the first three channels are x, y and z.
"""

import numpy as np

from bouts.core.arrays import Bools, Floats, Ints
from bouts.core.geometry import compute_angles_deg, normalize_vectors, rotate_points
from bouts.data.sensors import group_by_device
from bouts.stage import Layout

PRE_IMPACT_S = 3.0  # the part of a window that precedes its impact
_POSTURE_S = 0.5  # the duration at a segment's edge that gives the posture for padding
_IMPACT_S = 0.1  # after an impact, the direction of acceleration is no posture for this long
_MIN_MOVING_STD_G, _MAX_STILL_STD_G = 0.04, 0.1
_DRAWS_PER_COPY = 3
_ATTENUATED_FRACTION, _TRUNCATED_FRACTION = 0.4, 0.25


def slice_by_time(windows: Floats, rate_hz: float, from_s: float, to_s: float = np.inf) -> Floats:
    """Return the samples between two times, in seconds from the impact."""
    start, stop = (min((PRE_IMPACT_S + s) * rate_hz, windows.shape[1]) for s in (from_s, to_s))
    return windows[:, round(start) : round(stop)]


def pad_with_posture(window: Floats, start: int, stop: int, layout: Layout) -> None:
    """Overwrite one window before `start` and from `stop` with the nearest posture at rest."""
    impact, size, impact_size = (
        round(duration_s * layout.rate_hz) for duration_s in (PRE_IMPACT_S, _POSTURE_S, _IMPACT_S)
    )
    if start > 0:
        end = max(min(start + size, impact - 2 * size), start + 2 * impact_size)
        window[:start] = _compute_posture(window[start : min(end, stop)], layout)
    if stop < len(window):
        begin = max(min(max(stop - size, impact + impact_size), stop - 2 * impact_size), start)
        window[stop:] = _compute_posture(window[begin:stop], layout)


def _compute_posture(samples: Floats, layout: Layout) -> Floats:
    """Return a sample at rest: 1 g in each accelerometer's mean direction, and no rotation."""
    mean, posture = samples.mean(axis=0), np.zeros(samples.shape[1])
    for axes in _get_gravity_axes(layout):
        posture[axes] = normalize_vectors(mean[axes])
    return posture


def _get_gravity_axes(layout: Layout) -> list[list[int]]:
    return [layout.get_axis_indices(sensor) for sensor in layout.sensors if sensor.has_gravity]


def augment_impacts(
    windows: Floats, is_target: Bools, layout: Layout, seeds: list[list[int]]
) -> tuple[Ints, Floats]:
    """Return the source row of each transformed copy, and the copies.

    Each window has its own seed, so that the chunking cannot change its copies.
    """
    std_before, std_after = (
        np.linalg.norm(slice_by_time(windows[..., :3], layout.rate_hz, *span), axis=2).std(axis=1)
        for span in ((-2, -0.8), (2,))
    )
    comes_to_rest = ~is_target & (std_after < _MAX_STILL_STD_G)
    transforms = (
        (_add_rotation, comes_to_rest, 1),
        # Movement followed by rest is rarer and harder to classify, so it gets a second copy.
        (_add_rotation, comes_to_rest & (std_before > _MIN_MOVING_STD_G), 1),
        (_attenuate_impacts, is_target, _ATTENUATED_FRACTION),
        (_truncate_windows, np.ones_like(is_target), _TRUNCATED_FRACTION),
    )
    shape = (len(transforms), 1 + _DRAWS_PER_COPY)
    all_draws = np.array([np.random.default_rng(seed).random(shape) for seed in seeds])
    source_rows, copies = [], []
    for (transform, is_eligible, fraction), draws in zip(
        transforms, all_draws.reshape(-1, *shape).swapaxes(0, 1), strict=True
    ):
        source_rows.append(rows := np.flatnonzero(is_eligible & (draws[:, 0] < fraction)))
        copies.append(transform(windows[rows], layout, draws[rows, 1:]))
    order = np.argsort(np.concatenate(source_rows), kind="stable")
    return np.concatenate(source_rows)[order], np.concatenate(copies)[order]


def _scale_draws(draws: Floats, low: list[float], high: list[float]) -> Floats:
    return low + draws[:, : len(low)] * np.subtract(high, low)


def _attenuate_impacts(windows: Floats, layout: Layout, draws: Floats) -> Floats:
    """Move each norm towards 1 g, since young volunteers fall harder than a person who slumps."""
    gain = _scale_draws(draws, [0.3], [1])[..., None]
    for axes in _get_gravity_axes(layout):
        xyz = windows.take(axes, axis=2)
        norms = np.maximum(np.linalg.norm(xyz, axis=2, keepdims=True), 1e-6)
        windows[..., axes] = xyz / norms * (1 + (norms - 1) * gain)
    return windows


def _add_rotation(windows: Floats, layout: Layout, draws: Floats) -> Floats:
    """Add a change of posture to the primary device.

    A waist stays upright on sitting down, but a trouser pocket rotates as far as in a fall. With
    such a rotation on everyday impacts, the classifier must use how the change came about.
    """
    before, after = (
        slice_by_time(windows[..., :3], layout.rate_hz, *span).mean(axis=1).T
        for span in ((-2.5, -1), (1.5,))
    )
    total_deg, duration_s, end_s = _scale_draws(draws, [50, 0.6, 0], [110, 1.8, 0.4]).T
    added_rad = np.radians(np.maximum(total_deg - compute_angles_deg(before, after), 0))
    time_s = np.arange(windows.shape[1]) / layout.rate_hz - PRE_IMPACT_S
    progress = ((time_s - end_s[:, None]) / duration_s[:, None] + 1).clip(0, 1)
    angle_rad = (added_rad[:, None] * progress * progress * (3 - 2 * progress))[..., None]
    axis = normalize_vectors(np.cross(before, after, axis=0)).T[:, None]
    for sensor in group_by_device(layout.sensors)[0]:
        axes = layout.get_axis_indices(sensor)
        windows[..., axes] = rotate_points(windows.take(axes, axis=2), axis, angle_rad)
        if not sensor.is_accelerometer:  # the device turns opposite to gravity in its own frame
            windows[..., axes] -= axis * np.gradient(angle_rad, axis=1) * layout.rate_hz
    return windows


def _truncate_windows(windows: Floats, layout: Layout, draws: Floats) -> Floats:
    """Simulate a segment's edge near the impact, so that padding is not learned as lying still."""
    offsets = (_scale_draws(draws, [-2.5, 0.3], [-0.7, 2.5]) * layout.rate_hz).astype(int)
    edges = round(PRE_IMPACT_S * layout.rate_hz) + offsets
    for window, (start, stop), is_at_start in zip(windows, edges, draws[:, 2] < 0.5, strict=True):
        if is_at_start:
            pad_with_posture(window, start, len(window), layout)
        else:
            pad_with_posture(window, 0, stop, layout)
    return windows
