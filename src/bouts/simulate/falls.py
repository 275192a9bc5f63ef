"""Synthetic acceleration during falls, and during activities that resemble them."""

from typing import NamedTuple

import numpy as np
import polars as pl

from bouts.core.arrays import Floats

EPISODE_S = 16
_RATE_HZ = 50
_IMPACT_S = 8.0


class _Episode(NamedTuple):
    rotation_deg: float
    rotation_s: float  # the duration of the rotation, which ends at the impact
    min_magnitude_g: float
    impact_g: float
    ringing_g: float


EPISODES = {
    "fall": _Episode(88, 0.75, 0.42, 2.4, 0.9),
    "sitting down": _Episode(45, 1.3, 0.75, 0.9, 0.15),
    "lying down": _Episode(85, 2.2, 0.85, 0.7, 0.1),
    "jumping": _Episode(4, 0.5, 0.35, 2.2, 0.6),
    "stumbling": _Episode(12, 0.6, 0.6, 1.4, 0.6),
    "dropping the phone": _Episode(100, 0.5, 0.03, 5.0, 1.5),
}


def simulate_episode(name: str, rng: np.random.Generator) -> Floats:
    """Return (samples, 3) acceleration in g: walking or standing, an impact at 8 s, then rest."""
    episode = _Episode._make(EPISODES[name] * rng.lognormal(0, 0.13, len(_Episode._fields)))
    offset_s = np.arange(EPISODE_S * _RATE_HZ) / _RATE_HZ - _IMPACT_S
    progress = (offset_s / episode.rotation_s + 1).clip(0, 1)
    # The subject is upright again by the end of the episode.
    recovery_factor = ((_IMPACT_S - 0.3 - offset_s) / 2).clip(0, 1)
    pitch = np.radians(episode.rotation_deg) * progress**2 * recovery_factor
    is_falling = (progress > 0) & (progress < 1)
    free_fall_profile = 1 if name == "dropping the phone" else np.sin(np.pi * progress**2)
    magnitude_g = 1 - (1 - episode.min_magnitude_g) * is_falling * free_fall_profile
    magnitude_g += episode.impact_g * np.exp(-((offset_s / 0.06) ** 2))
    is_walking = offset_s < -1 - episode.rotation_s
    magnitude_g += rng.uniform(0, 0.4) * np.sin(11.5 * offset_s) * is_walking
    direction = np.column_stack([np.zeros_like(pitch), np.cos(pitch), np.sin(pitch)])
    acceleration = magnitude_g[:, None] * direction
    noise_g = 0.008 + episode.ringing_g * np.exp(-np.abs(offset_s) / 0.2) * (offset_s >= 0) / 2
    return acceleration + rng.normal(0, 1, acceleration.shape) * noise_g[:, None]


def simulate_falls(subjects: int = 8, episodes: int = 48, seed: int = 0) -> pl.DataFrame:
    """Simulate labelled acceleration at 50 Hz during falls and similar activities.

    Each episode lasts 16 s and has one impact. The 3 s around it are labelled fall, sitting down,
    lying down, jumping, stumbling or dropping the phone; other samples have a null label. Each
    subject's phone has a random orientation. The data is for demos and tests, not for validation.

    Parameters
    ----------
    subjects : int, default 8
        The number of subjects.
    episodes : int, default 48
        The number of episodes per subject. One in six is a fall.
    seed : int, default 0
        The random seed.

    Returns
    -------
    polars.DataFrame
        One row per sample, with columns `subject`, `time` (seconds), `x, y, z` (g) and `label`.

    Examples
    --------
    >>> import bouts
    >>> samples = bouts.simulate_falls(subjects=1, episodes=6)
    >>> len(samples), "fall" in samples["label"]
    (4800, True)
    """
    frames = []
    for index in range(subjects):
        rng = np.random.default_rng([seed, index])
        episode_names = rng.permutation(np.resize(list(EPISODES), episodes))
        acceleration = np.concatenate([simulate_episode(name, rng) for name in episode_names])
        orientation = np.linalg.qr(rng.normal(size=(3, 3))).Q
        x, y, z = (acceleration @ orientation).round(4).T
        time_s = np.arange(len(x)) / _RATE_HZ
        is_labelled = np.abs(time_s % EPISODE_S - _IMPACT_S) < 1.5
        labels = (
            pl.Series(episode_names)
            .gather(np.arange(len(x)) // (EPISODE_S * _RATE_HZ))
            .set(pl.Series(~is_labelled), None)
        )
        columns = {"subject": f"simulated-{index + 1}", "time": time_s, "x": x, "y": y, "z": z}
        frames.append(pl.DataFrame(columns | {"label": labels}))
    return pl.concat(frames)
