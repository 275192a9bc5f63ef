"""Settings and data for the tests of compare and tune."""

import numpy as np
import polars as pl

import bouts

FOREST_SETTINGS = {
    "classifier": "forest",
    "classifier.trees": 20,
    "features": "mean,std",
    "smoothing": "off",
    "tilt_deg": 0,
}
SET_FOREST_FLAGS = [f"--set={key}={value}" for key, value in FOREST_SETTINGS.items()]
BAGGING_RANGES = {
    "classifier.trees": "10..60",
    "classifier.bag_share": "0.2..1.0",
    "classifier.bagging": "subjects",
}


def simulate_six_subjects(duration_s=120):
    return bouts.simulate_activity(subjects=6, duration_s=duration_s, seed=2)


def simulate_unrelated_labels(subject_count, duration_s=900):
    """Return random 10 s labels on a slowly drifting signal, whose adjacent windows look alike."""
    rng, row_count = np.random.default_rng(0), 50 * duration_s
    rows, frames = np.arange(row_count), []
    for index in range(subject_count):
        knots = [rng.normal(0, 0.2, row_count // 500) for _ in "xyz"]
        drift = np.column_stack([np.interp(rows, rows[::500], values) for values in knots])
        x, y, z = (drift + rng.normal([0, 0, 1], 0.02, (row_count, 3))).T
        label = rng.choice(["a", "b"], row_count // 500).repeat(500)
        columns = {"time": rows / 50, "x": x, "y": y, "z": z, "label": label}
        frames.append(pl.DataFrame({"subject": f"s{index}", **columns}))
    return pl.concat(frames)


def simulate_informative_gyroscope():
    """Return x, y, z, a wrist accelerometer and a gyroscope; only the last depends on the label."""
    frame = simulate_unrelated_labels(3, 100)
    noise = np.random.default_rng(1).normal(0, 0.02, (6, len(frame)))
    is_turning = (frame["label"] == "a").to_numpy()
    return frame.with_columns(
        *(pl.Series(f"wrist_{axis} (g)", noise[i] + (axis == "x")) for i, axis in enumerate("xyz")),
        *(pl.Series(f"gyro_{a} (rad/s)", noise[3 + i] + is_turning) for i, a in enumerate("xyz")),
    )


def get_search_outcome(tuning):
    return tuning.to_dict()["history"], tuning.score, tuning.default_score
