"""A rule-based fall detector that needs no training."""

import numpy as np

from bouts.core.arrays import Array, Floats
from bouts.core.errors import InputError

# (threshold, margin) for each column of the `outline` feature, in order. A value one margin beyond
# its threshold has a logit of 1. The margin is negative where a fall stays below the threshold.
RULES = {
    "peak": (1.9, 0.04),  # g
    "turn": (50.0, 8.0),  # degrees
    "fastest_turn": (50.0, 8.0),  # degrees in half a second
    "shake": (0.26, 0.03),  # g
    "unrest": (0.15, -0.04),  # g
}


class FallRules:
    """Detects a fall if every rule holds. The lowest rule score is used as the logit."""

    def predict_probabilities(self, x: Floats) -> Floats:
        thresholds, margins = np.array(list(RULES.values())).T
        min_score = ((x - thresholds) / margins).min(axis=1)
        fall_probability = (1 + np.tanh(min_score / 2)) / 2
        return np.column_stack([fall_probability, 1 - fall_probability])

    def to_arrays(self) -> dict[str, Array]:
        raise InputError("The rule-based detector has no model file. Load it as 'falls'.")
