"""Synthetic cattle data: collar acceleration, and the bouts of a herd."""

from datetime import datetime

import numpy as np
import polars as pl

from bouts.core.arrays import Floats, Ints
from bouts.core.durations import DAY_NS
from bouts.core.geometry import normalize_vectors, rotate_points

_LABELS = ("feeding", "standing", "lying")
_MISSING = -1
# One row per label: head pitch in degrees, slow sway in degrees, and jaw vibration in g.
_MOTION_PARAMETERS = np.array([[-35, 7, 0.16], [8, 2.0, 0.02], [-5, 0.5, 0.025]])
_START_DATE = datetime(2025, 5, 1)
_RATE_HZ = 10
_SLOTS_PER_DAY = 288


def simulate_collars(cows: int = 6, duration_s: float = 14_400, seed: int = 0) -> pl.DataFrame:
    """Simulate labelled acceleration from cattle collars at 10 Hz.

    The labels are feeding, standing and lying. Each collar has a random rotation around the neck.
    The data is for demos and tests, not for validation.

    Parameters
    ----------
    cows : int, default 6
        The number of subjects.
    duration_s : float, default 14400
        The duration of each subject's recording, in seconds.
    seed : int, default 0
        The random seed.

    Returns
    -------
    polars.DataFrame
        One row per sample, with columns `subject`, `time` (datetime), `x, y, z` (g) and `label`.

    Examples
    --------
    >>> import bouts
    >>> bouts.simulate_collars(cows=2, duration_s=60).shape
    (1200, 6)
    """
    return pl.concat(
        _simulate_collar(np.random.default_rng([seed, index]), round(_RATE_HZ * duration_s)).select(
            pl.lit(f"simulated-{index + 1}").alias("subject"), pl.all()
        )
        for index in range(cows)
    )


def _simulate_collar(rng: np.random.Generator, sample_count: int) -> pl.DataFrame:
    time_s = np.arange(sample_count) / _RATE_HZ
    bout_ends_s = np.cumsum(rng.uniform(600, 1800, sample_count // (600 * _RATE_HZ) + 1))
    bout_labels = np.cumsum(rng.integers(1, 3, len(bout_ends_s))) % len(_LABELS)
    label = bout_labels[bout_ends_s.searchsorted(time_s)]
    parameters = _MOTION_PARAMETERS * rng.normal(1, 0.15, _MOTION_PARAMETERS.shape)
    pitch_deg, sway_deg, vibration_g = parameters[label].T

    def sample_smooth_noise(period_s: float) -> Floats:
        knots_s = np.arange(0, time_s[-1] + 2 * period_s, period_s)
        return np.interp(time_s, knots_s, rng.normal(size=len(knots_s)))

    sway = sway_deg * np.exp(0.5 * sample_smooth_noise(20))
    pitch = np.radians(pitch_deg + sway * sample_smooth_noise(1.5))
    roll = np.radians(sway * sample_smooth_noise(2))
    acceleration = np.column_stack([roll, np.sin(pitch), np.cos(pitch)])
    chewing_g = vibration_g * np.sin(2.3 * np.pi * time_s)
    acceleration[:, 2] += 0.004 * sway * sample_smooth_noise(0.7) + chewing_g
    acceleration += rng.normal(size=acceleration.shape) * (0.004 + 0.3 * vibration_g[:, None])
    neck_axis = normalize_vectors(rng.normal([0, 1, 0], 0.08))
    x, y, z = rotate_points(acceleration, neck_axis, rng.normal(0, 0.5)).round(3).T
    time = np.datetime64(_START_DATE, "ms") + np.arange(sample_count) * (1000 // _RATE_HZ)
    return pl.DataFrame(
        {"time": time, "x": x, "y": y, "z": z, "label": pl.Series(_LABELS).gather(label)}
    )


def simulate_herd(
    cows: int = 12, days: int = 21, lame_from_day: int | None = 17, seed: int = 0
) -> pl.DataFrame:
    """Simulate the feeding, standing and lying bouts of a herd, as input for `bouts.summarize`.

    Each cow has its own time budget, which varies by 5 to 8% from day to day. The second cow has a
    gap of a day and a half. On one day in ten, the entire herd feeds 20% less, as in hot weather.
    The data is for demos and tests, not for validation.

    Parameters
    ----------
    cows : int, default 12
        The number of subjects.
    days : int, default 21
        The number of days, starting on 2025-05-01.
    lame_from_day : int or None, default 17
        The zero-based day from which the first cow feeds a third less. None disables this.
    seed : int, default 0
        The random seed.

    Returns
    -------
    polars.DataFrame
        One row per bout, with columns `subject`, `start`, `end` and `label`.

    Examples
    --------
    >>> import bouts
    >>> bouts.simulate_herd(cows=3, days=4).columns
    ['subject', 'start', 'end', 'label']
    """
    rng = np.random.default_rng(seed)
    hour = np.arange(_SLOTS_PER_DAY) * 24 / _SLOTS_PER_DAY
    # Shape (cows, days, 2): the number of slots spent feeding and lying.
    budgets = rng.normal([6, 11], [0.8, 1], (cows, 1, 2)) * _SLOTS_PER_DAY / 24
    budgets = budgets * rng.normal(1, rng.uniform(0.05, 0.08, (cows, 1, 1)), (cows, days, 2))
    budgets[:, rng.random(days) < 0.1, 0] *= 0.8
    if lame_from_day is not None:
        budgets[0, lame_from_day:, 0] *= 2 / 3

    def rank_slots(propensity: Floats) -> Ints:
        noise = rng.normal(size=(cows, days, _SLOTS_PER_DAY // 6)).repeat(6, axis=2)
        return (-(propensity + noise + rng.normal(0, 0.05, noise.shape))).argsort().argsort()

    # Each day's budget is allocated to the slots with the highest propensity.
    is_feeding = rank_slots(1.5 * np.cos((hour - 7) * np.pi / 5.5) * (hour > 4)) < budgets[..., :1]
    is_lying = rank_slots(np.cos((hour - 2) * np.pi / 12) - 100 * is_feeding) < budgets[..., 1:]
    label = np.where(is_feeding, 0, 1 + is_lying).reshape(cows, -1)
    slot_count = label.shape[1]
    gap_start = slot_count // 2
    label[1:2, gap_start : gap_start + 3 * _SLOTS_PER_DAY // 2] = _MISSING
    cow, start_slot = np.nonzero(np.diff(label, prepend=_MISSING - 1))
    is_last_bout = np.diff(cow, append=cows) > 0
    stop_slot = np.where(is_last_bout, slot_count, np.roll(start_slot, -1))
    slot_duration = np.timedelta64(DAY_NS // _SLOTS_PER_DAY, "ns")
    start_time = np.datetime64(_START_DATE, "ns")
    columns = {
        "subject": cow + 1,
        "start": start_time + start_slot * slot_duration,
        "end": start_time + stop_slot * slot_duration,
        "label": label[cow, start_slot],
    }
    return (
        pl.DataFrame(columns)
        .filter(pl.col("label") != _MISSING)
        .with_columns(
            subject=pl.format("simulated-{}", "subject"),
            label=pl.col("label").replace_strict(dict(enumerate(_LABELS))),
        )
    )
