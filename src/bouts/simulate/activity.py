"""Synthetic acceleration from a phone worn at the waist."""

from typing import NamedTuple

import numpy as np
import polars as pl

from bouts.core.arrays import Floats


class _Activity(NamedTuple):
    pitch_deg: float  # of the trunk, from upright
    cadence_hz: float
    amplitude_g: float  # of the vertical oscillation
    harmonic_ratio: float  # the relative amplitude of the second harmonic, from heel strikes
    successors: tuple[str, ...]  # sampled uniformly, so a repeated name is more probable


_ACTIVITIES = {
    "standing": _Activity(0, 0, 0, 0, ("walking", "sitting", "sitting", "running")),
    "sitting": _Activity(24, 0, 0, 0, ("standing", "lying", "lying")),
    "lying": _Activity(82, 0, 0, 0, ("sitting", "standing")),
    "walking": _Activity(3, 1.8, 0.24, 0.35, ("standing", "stairs", "stairs", "running")),
    "stairs": _Activity(-6, 1.55, 0.3, 0.6, ("walking", "standing")),
    "running": _Activity(-5, 2.7, 0.8, 0.3, ("walking", "standing")),
}


def simulate_activity(
    subjects: int = 8, duration_s: float = 360, rate_hz: float = 50, seed: int = 0
) -> pl.DataFrame:
    """Simulate labelled acceleration from a phone worn at the waist.

    The labels are standing, sitting, lying, walking, stairs and running. Subjects differ in
    cadence, amplitude and phone orientation. The data is for demos and tests, not for validation.

    Parameters
    ----------
    subjects : int, default 8
        The number of subjects.
    duration_s : float, default 360
        The duration of each subject's recording, in seconds.
    rate_hz : float, default 50
        The sample rate.
    seed : int, default 0
        The random seed.

    Returns
    -------
    polars.DataFrame
        One row per sample, with columns `subject`, `time` (seconds), `x, y, z` (g) and `label`.

    Examples
    --------
    >>> import bouts
    >>> bouts.simulate_activity(subjects=2, duration_s=10).shape
    (1000, 6)
    """
    return pl.concat(
        _simulate_subject(np.random.default_rng([seed, index]), duration_s, rate_hz).select(
            pl.lit(f"simulated-{index + 1}").alias("subject"), pl.all()
        )
        for index in range(subjects)
    )


def _simulate_subject(rng: np.random.Generator, duration_s: float, rate_hz: float) -> pl.DataFrame:
    time_s = np.arange(round(duration_s * rate_hz)) / rate_hz
    bout_ends_s = np.cumsum(rng.uniform(6, 20, int(duration_s / 6) + 1))
    bout_count = len(bout_ends_s)
    bout_labels = ["standing"]
    while len(bout_labels) < bout_count:
        bout_labels.append(str(rng.choice(_ACTIVITIES[bout_labels[-1]].successors)))
    activities = [_ACTIVITIES[label] for label in bout_labels]
    parameters = np.array(
        [(a.pitch_deg, a.cadence_hz, a.amplitude_g, a.harmonic_ratio) for a in activities], float
    )
    parameters[:, 0] += rng.normal(0, 4, bout_count)
    subject_factors = rng.normal(1, [0.07, 0.15, 0.15])
    parameters[:, 1:] *= subject_factors * rng.normal(1, 0.05, (bout_count, 3))
    # The parameters are interpolated over 1.5 s at each transition.
    knots_s = np.column_stack([np.append(0, bout_ends_s[:-1]) + 0.75, bout_ends_s - 0.75]).ravel()
    pitch_deg, cadence_hz, amplitude_g, harmonic_ratio = (
        np.interp(time_s, knots_s, values.repeat(2)) for values in parameters.T
    )
    phase = 2 * np.pi * np.cumsum(cadence_hz) / rate_hz
    pitch = np.radians(pitch_deg)
    vertical = 1 + amplitude_g * (np.sin(phase) + harmonic_ratio * np.sin(2 * phase + 1))
    forward = 0.5 * amplitude_g * np.cos(phase)
    lateral = 0.3 * amplitude_g * np.sin(phase / 2)
    cos, sin = np.cos(pitch), np.sin(pitch)
    acceleration = np.column_stack(
        [lateral, vertical * cos - forward * sin, vertical * sin + forward * cos]
    )
    acceleration += rng.normal(0, 1, acceleration.shape) * (0.008 + 0.15 * amplitude_g[:, None])
    x, y, z = (acceleration @ _sample_small_rotation(rng)).round(4).T
    labels = pl.Series(bout_labels).gather(bout_ends_s.searchsorted(time_s, "right"))
    return pl.DataFrame({"time": time_s, "x": x, "y": y, "z": z, "label": labels})


def _sample_small_rotation(rng: np.random.Generator) -> Floats:
    """Return a rotation matrix of about 8 degrees around each axis, by the Cayley transform."""
    skew = np.cross(np.eye(3), rng.normal(0, 0.07, 3))
    return np.linalg.solve(np.eye(3) - skew, np.eye(3) + skew)
