"""Register a custom feature, and measure its effect on held-out subjects."""

import numpy as np

import bouts


@bouts.feature("max_jerk")
def compute_max_jerk(windows: np.ndarray, rate_hz: float) -> np.ndarray:
    """Return one row per window, from an array of windows by samples by channels."""
    return np.abs(np.diff(windows, axis=1)).max(axis=1) * rate_hz


data = bouts.read(bouts.simulate_activity(subjects=5, duration_s=200))
for features in (["mean"], ["mean", "max_jerk"]):
    scores = bouts.evaluate(data, "activity", settings={"features": features})
    print(f"{' + '.join(features)}: macro F1 {scores.macro_f1:.2f} on simulated data")
