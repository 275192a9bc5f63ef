"""Simulated recordings of a device that is put down, and of a sleeper."""

from functools import cache

import numpy as np
import polars as pl

import bouts

RATE_HZ = 10
FLAT, TILTED = (0.02, -0.03, 1.0), (0.6, 0.0, 0.8)
SETTINGS = {"classifier.rounds": 15, "rate_hz": RATE_HZ, "features": "mean,std,jerk"}


@cache
def get_wear_model():
    samples = bouts.simulate_activity(subjects=4, duration_s=240, rate_hz=RATE_HZ, seed=1)
    return bouts.train(samples, settings=SETTINGS, evaluate=False)


def simulate_worn(duration_s, seed=0):
    samples = bouts.simulate_activity(1, duration_s, RATE_HZ, seed=10 + seed)
    return samples.select("x", "y", "z").to_numpy() + simulate_shaking(duration_s)


def simulate_shaking(duration_s):
    """Return zeros, with a movement in the first and the last two seconds."""
    values = np.zeros((round(duration_s * RATE_HZ), 3))
    values[: 2 * RATE_HZ] = values[-2 * RATE_HZ :] = 0.2 * (-1) ** np.arange(2 * RATE_HZ)[:, None]
    return values


def simulate_still(duration_s, gravity=FLAT, breathing_g=0.0, seed=0):
    time_s = np.arange(round(duration_s * RATE_HZ)) / RATE_HZ
    noise = np.random.default_rng(seed).normal(gravity, 0.003, (len(time_s), 3))
    return noise + breathing_g * np.sin(2 * np.pi * 0.25 * time_s)[:, None]


def join_parts(*parts):
    values = np.concatenate(parts)
    frame = pl.DataFrame(values, ["x", "y", "z"], orient="row")
    return frame.insert_column(0, pl.Series("time", np.arange(len(values)) / RATE_HZ))


def sum_label_s(table, label):
    return table.filter(label=label).select((pl.col("end") - pl.col("start")).sum()).item()
