"""Collar features: static and dynamic acceleration, and head movement at several time scales.

Static acceleration is a centred running mean, truncated where the context ends. Dynamic body
acceleration (DBA) is the residual. Each feature is a mean over the window.
"""

from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import field_validator

from bouts.core.arrays import Floats
from bouts.core.durations import count_samples
from bouts.core.errors import InputError
from bouts.core.geometry import compute_norms
from bouts.core.settings import Duration, Settings
from bouts.data.sensors import AXES
from bouts.features.batch import Feature, FeatureBatch, Rows, make_blocks, pad_to_lanes
from bouts.features.gravity import compute_gravity_components

_SCALE_DIVISORS = (
    50,
    25,
    10,
    5,
    2.5,
)  # each time scale is the window length divided by one of these
_SUBWINDOW_COUNT = 5  # the number of subwindows that `wander` compares
_VARIANCE_EPSILON = 1e-7  # g², below any sensor's noise floor


class CollarSettings(Settings):
    """A recipe's `[collar]` table: the axis along the neck, and the running mean's width."""

    axis: Literal["x", "y", "z"] = "y"
    sign: int = 1
    static: Duration = "2s"

    @field_validator("sign")
    @classmethod
    def _validate_sign(cls, sign: int) -> int:
        if sign not in (1, -1):
            raise InputError("It must be 1 or -1.")
        return sign


def _decompose_acceleration(batch: FeatureBatch) -> tuple[Floats, Floats]:
    """Return the static and the dynamic acceleration, as blocks."""
    half_width = max(count_samples(batch.settings[CollarSettings].static, batch.rate_hz) // 2, 1)
    lookback, lookahead = min(half_width, batch.lookback), min(half_width, batch.lookahead)
    extended = make_blocks(
        batch.samples, batch.start_indices - lookback, lookback + batch.length + lookahead
    )
    extended = extended[list(batch.axes)]
    centres = np.arange(lookback, lookback + batch.length)
    starts = np.maximum(centres - half_width, 0)
    stops = np.minimum(centres + half_width + 1, extended.shape[2])
    sums = _compute_prefix_sums(extended)
    static = (sums[:, :, stops] - sums[:, :, starts]) / (stops - starts)[:, None]
    return static, extended[:, :, lookback : lookback + batch.length] - static


def _compute_prefix_sums(blocks: Floats) -> Floats:
    sums = np.zeros((*blocks.shape[:-2], blocks.shape[-2] + 1, blocks.shape[-1]))
    np.cumsum(blocks, axis=-2, out=sums[..., 1:, :])
    return sums


def _compute_window_means(blocks: Floats) -> Floats:
    """Return the mean over each window's samples, as rows by windows."""
    return blocks.mean(axis=-2).reshape(-1, blocks.shape[-3] * blocks.shape[-1])


def _compute_static(batch: FeatureBatch) -> Rows:
    return AXES, _compute_window_means(batch.compute_once(_decompose_acceleration)[0])


def _compute_dba(batch: FeatureBatch) -> Rows:
    return AXES, _compute_window_means(np.abs(batch.compute_once(_decompose_acceleration)[1]))


def _compute_odba(batch: FeatureBatch) -> Rows:
    """Return the sum of the absolute values, which the thesis misprints as |sum|."""
    return [""], _compute_dba(batch)[1].sum(axis=0, keepdims=True)


def _compute_vedba(batch: FeatureBatch) -> Rows:
    _, dynamic = batch.compute_once(_decompose_acceleration)
    return [""], _compute_window_means(compute_norms(dynamic))


def _compute_posture(batch: FeatureBatch) -> Floats:
    """Return the static acceleration along the neck, then on the next two axes, cyclically."""
    settings = batch.settings[CollarSettings]
    posture = np.roll(_compute_static(batch)[1], -AXES.index(settings.axis), axis=0)
    posture[0] *= settings.sign
    return posture


def _compute_scay(batch: FeatureBatch) -> Rows:
    return [""], batch.compute_once(_compute_posture)[:1]


def _compute_pitch(batch: FeatureBatch) -> Rows:
    posture = batch.compute_once(_compute_posture)
    return [""], np.degrees(np.arctan2(posture[:1], compute_norms(posture[1:])))


def _compute_roll(batch: FeatureBatch) -> Rows:
    posture = batch.compute_once(_compute_posture)
    return [""], np.degrees(np.arctan2(posture[2:], posture[1:2]))


def _compute_head_movement(batch: FeatureBatch) -> Floats:
    """Return the rows of `bobbing`, then those of `wander`.

    Each is the logarithm of a deviation, averaged over the window and every complete window in
    its context.
    """
    window_offsets = np.arange(
        -(batch.lookback // batch.length), batch.lookahead // batch.length + 1
    )
    start_indices = batch.start_indices + batch.length * window_offsets[:, None]
    unique_starts, inverse = np.unique(start_indices, return_inverse=True)
    context_batch = replace(batch, start_indices=pad_to_lanes(unique_starts))
    sums = _compute_prefix_sums(context_batch.compute_once(compute_gravity_components)[0])
    variances = []
    for width in (max(round(batch.length / divisor), 1) for divisor in _SCALE_DIVISORS):
        differences = sums[:, 2 * width :] - 2 * sums[:, width:-width] + sums[:, : -2 * width]
        variances.append(_compute_window_means(np.square(differences)) / width**2)
    subwindow_length = batch.length // _SUBWINDOW_COUNT
    axes = context_batch.blocks[list(batch.axes)]
    subwindow_means = (
        axes[:, :, : _SUBWINDOW_COUNT * subwindow_length]
        .reshape(*axes.shape[:2], _SUBWINDOW_COUNT, subwindow_length, -1)
        .mean(axis=3)
    )
    variances.append(subwindow_means.var(axis=2).sum(axis=0).reshape(1, -1))
    variances.append(
        np.square(subwindow_means[:, :, -1] - subwindow_means[:, :, 0]).sum(axis=0).reshape(1, -1)
    )
    log_deviations = np.log10(np.concatenate(variances) + _VARIANCE_EPSILON) / 2
    return log_deviations[:, inverse.reshape(start_indices.shape)].mean(axis=1)


def _compute_bobbing(batch: FeatureBatch) -> Rows:
    """Return a statistic like the Allan deviation of vertical acceleration, at each time scale.

    Chewing shows at the short scales, and a standing cow's head movement also at the long ones.
    """
    names = [f"over_{divisor:g}" for divisor in _SCALE_DIVISORS]
    return names, batch.compute_once(_compute_head_movement)[: len(names)]


def _compute_wander(batch: FeatureBatch) -> Rows:
    """Return the deviation of the subwindows' means, and the distance from first to last."""
    return ["spread", "net"], batch.compute_once(_compute_head_movement)[len(_SCALE_DIVISORS) :]


FEATURES: dict[str, Feature] = {
    "static": Feature(_compute_static, "accelerometer"),
    "dba": Feature(_compute_dba, "accelerometer", is_sign_invariant=True),
    "odba": Feature(_compute_odba, "accelerometer", is_sign_invariant=True),
    "vedba": Feature(_compute_vedba, "accelerometer", is_sign_invariant=True),
    "scay": Feature(_compute_scay, "accelerometer"),
    "pitch": Feature(_compute_pitch, "accelerometer"),
    "roll": Feature(_compute_roll, "accelerometer"),
    "bobbing": Feature(_compute_bobbing, "accelerometer", min_samples=5, is_sign_invariant=True),
    "wander": Feature(_compute_wander, "accelerometer", min_samples=5, is_sign_invariant=True),
}
