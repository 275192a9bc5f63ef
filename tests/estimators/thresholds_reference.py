"""A brute-force two-threshold search and its input, for the tests and the benchmarks."""

import numpy as np

from bouts.estimators.thresholds import CRITERIA


def make_collar_features(row_count, seed=0):
    rng = np.random.default_rng(seed)
    y = np.append([0, 1, 2], rng.integers(3, size=row_count - 3))
    return rng.normal(np.array([[0.08, 0], [0.02, 0.1], [0.01, -0.1]])[y], [0.02, 0.1]), y


def compute_reference_scores(x, y, step_count, criterion):
    """Return the criterion at every pair of thresholds, from the thesis's definitions."""
    scores, truths = np.empty((step_count, step_count)), [y == label for label in range(3)]
    for i, a in enumerate(np.linspace(x[:, 0].min(), x[:, 0].max(), step_count)):
        is_feeding = x[:, 0] > a
        for j, b in enumerate(np.linspace(x[:, 1].min(), x[:, 1].max(), step_count)):
            is_standing, rates = ~is_feeding & (x[:, 1] > b), []
            for predicted, actual in zip(
                (is_feeding, is_standing, ~is_feeding & ~is_standing), truths, strict=True
            ):
                true_positives, predicted_count, actual_count = map(
                    np.count_nonzero, (predicted & actual, predicted, actual)
                )
                negatives = len(y) - actual_count
                rates.append(
                    [
                        true_positives / actual_count,
                        true_positives / max(predicted_count, 1),
                        1 - (predicted_count - true_positives) / negatives,
                    ]
                )
            means = np.mean(rates, axis=0)
            scores[i, j] = [*means, means.mean()][CRITERIA.index(criterion)]
    return scores
