"""Simulated recordings with several sensors."""

import numpy as np
import polars as pl

import bouts

WRIST = ["wrist_x", "wrist_y", "wrist_z"]
GYRO = ["gyro_x", "gyro_y", "gyro_z"]


def simulate_sensors(subjects=3, duration_s=120, seed=0):
    """Return x, y, z, a gyroscope and a wrist accelerometer, labelled `rest`, `spin`, `wave`.

    Only the gyroscope shows `spin`, a rotation about the vertical, and only the wrist `wave`.
    """
    generator = np.random.default_rng(seed)
    time_s = np.arange(duration_s * 50) / 50
    frames = []
    for subject in range(subjects):
        labels = np.array(["rest", "spin", "wave"])[(time_s // 10 + subject).astype(int) % 3]
        values = generator.normal(0, 0.02, (len(time_s), 9))
        values[:, [2, 3]] += 1
        values[:, 4] += (labels == "wave") * 0.5 * np.sin(2 * np.pi * 2 * time_s)
        values[:, 8] += (labels == "spin") * 1.5
        frame = pl.DataFrame(values, ["x", "y", "z", *WRIST, *GYRO], orient="row")
        frames.append(frame.with_columns(subject=pl.lit(f"s{subject}"), time=time_s, label=labels))
    return pl.concat(frames)


def simulate_falls_with_sensors(**options):
    """Return `simulate_falls`, with a wrist that copies its permuted axes and a quiet gyroscope."""
    samples = bouts.simulate_falls(**options)
    noise = np.random.default_rng(0).normal(0, 0.02, (3, len(samples)))
    return samples.with_columns(
        *map(pl.Series, GYRO, noise), wrist_x=pl.col("y"), wrist_y=pl.col("z"), wrist_z=pl.col("x")
    )
