"""Boosting, compared with a reference implementation and with scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss

from bouts.core.arrays import apply_softmax
from bouts.estimators.base import TrainingSet
from bouts.estimators.trees.boosting import Boosting


def make_training_set(row_count, class_count, seed=0):
    x, y = make_classification(
        row_count, 12, n_informative=8, n_classes=class_count, random_state=seed
    )
    return TrainingSet(np.ascontiguousarray(x, np.float32), y, np.ones(row_count), y, class_count)


def fit_boosting(training_set, thread_count=1, **settings):
    return (
        Boosting(name="boosting", **settings)
        .fit(training_set, 0, thread_count, lambda _: None)
        .predictor
    )


def fit_reference_tree(x, gradients, hessians, max_leaves, min_leaf):
    """Return each row's Newton step from an exhaustively searched tree."""

    def score_leaf(rows):
        return gradients[rows].sum() ** 2 / (hessians[rows].sum() + 1)

    def generate_splits(rows):
        min_hessian = hessians[rows].mean() * min_leaf
        for column in x.T:
            for value in np.unique(column[rows])[:-1]:
                sides = rows[column[rows] <= value], rows[column[rows] > value]
                if min(hessians[side].sum() for side in sides) >= min_hessian:
                    yield sum(map(score_leaf, sides)) - score_leaf(rows), sides

    leaf_rows = [np.arange(len(x))]
    while len(leaf_rows) < max_leaves:
        options = [
            (*split, index)
            for index, rows in enumerate(leaf_rows)
            for split in generate_splits(rows)
        ]
        _, sides, index = max(options, key=lambda option: option[0])
        leaf_rows[index : index + 1] = sides
    steps = np.zeros(len(x))
    for rows in leaf_rows:
        steps[rows] = -gradients[rows].sum() / (hessians[rows].sum() + 1)
    return steps


@pytest.mark.parametrize(("class_count", "seed"), [(2, 0), (3, 1), (5, 2)])
def test_boosting_without_sampling_matches_reference(class_count, seed):
    training_set = make_training_set(400, class_count, seed)
    weights = np.random.default_rng(seed).uniform(0.5, 1.5, 400)
    training_set = training_set._replace(x=training_set.x.round(), weights=weights)
    logits = np.tile(np.log(np.bincount(training_set.labels, weights) / weights.sum()), (400, 1))
    for _ in range(4):
        for label, probability in enumerate(apply_softmax(logits).T):
            gradients = weights * (probability - (training_set.labels == label))
            hessians = weights * probability * (1 - probability) * class_count / (class_count - 1)
            logits[:, label] += 0.2 * fit_reference_tree(training_set.x, gradients, hessians, 5, 10)
    exact_settings = {"feature_share": 1, "random_splits": False, "sample": 10**9}
    trees = fit_boosting(
        training_set, rounds=4, learning_rate=0.2, leaves=5, min_leaf=10, **exact_settings
    )
    assert_allclose(trees.predict_probabilities(training_set.x), apply_softmax(logits), atol=1e-4)


def test_row_sampling_matches_sklearn_log_loss():
    all_rows = make_training_set(30_000, 4)
    x, y = all_rows.x, all_rows.labels
    training_set = TrainingSet(x[:20_000], y[:20_000], np.ones(20_000), y[:20_000], 4)
    reference = HistGradientBoostingClassifier(max_iter=60, max_leaf_nodes=8, early_stopping=False)
    reference_loss = log_loss(
        y[20_000:], reference.fit(training_set.x, training_set.labels).predict_proba(x[20_000:])
    )
    settings = {"rounds": 60, "learning_rate": 0.13, "feature_share": 1, "random_splits": False}
    probabilities = fit_boosting(training_set, sample=2000, **settings).predict_probabilities(
        x[20_000:]
    )
    assert log_loss(y[20_000:], probabilities) < 1.03 * reference_loss
    assert_array_equal(
        fit_boosting(training_set, 3, sample=2000, **settings).predict_probabilities(x[20_000:]),
        probabilities,
    )


def test_batch_prediction_equals_single_row_prediction():
    trees = fit_boosting(make_training_set(600, 5), rounds=30)
    on_thresholds = np.random.default_rng(0).choice(trees.nodes["threshold"], (300, 12))
    for x in (on_thresholds, np.nextafter(on_thresholds, np.float32(9))):
        expected = np.concatenate([trees.predict_probabilities(row[None]) for row in x])
        assert_array_equal(trees.predict_probabilities(x), expected)


@pytest.mark.parametrize("leaves", [2, 256])
def test_boosting_is_stable_after_convergence(leaves):
    training_set = make_training_set(500, 3)
    training_set.x[:, 0] = training_set.labels
    training_set.weights[:5] = 1e4
    trees = fit_boosting(training_set, rounds=1500, learning_rate=1, leaves=leaves, min_leaf=1)
    assert (
        trees.predict_probabilities(training_set.x)[np.arange(500), training_set.labels].min()
        > 0.99
    )
