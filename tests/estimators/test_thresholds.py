"""The two-threshold tree, compared with a brute-force search and with scikit-learn's ROC curve."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_curve
from sklearn.utils.estimator_checks import check_estimator

import bouts
from bouts.estimators.base import TrainingSet
from bouts.estimators.thresholds import CRITERIA, TwoThresholds
from tests.estimators.thresholds_reference import compute_reference_scores, make_collar_features

NAMES = np.array(["feeding", "standing", "lying"])


@given(
    row_count=st.integers(3, 80),
    step_count=st.integers(2, 12),
    seed=st.integers(0, 999),
    criterion=st.sampled_from(CRITERIA),
    decimals=st.sampled_from([1, 2, 9]),
)
def test_joint_search_matches_brute_force(row_count, step_count, seed, criterion, decimals):
    x, y = make_collar_features(row_count, seed)
    x = x.round(decimals)
    model = bouts.DualThresholdClassifier(criterion, step_count).fit(x, NAMES[y])
    expected = compute_reference_scores(x, y, step_count, criterion)
    np.testing.assert_allclose(model.scores_, expected, atol=1e-12)
    a, b = np.unravel_index(expected.round(10).argmax(), expected.shape)
    assert model.thresholds_ == (model.grid_[0][a], model.grid_[1][b])


def test_roc_method_selects_corner_of_each_curve():
    x, y = make_collar_features(3000)
    thresholds = (
        bouts.DualThresholdClassifier(n_thresholds=5000, method="roc").fit(x, y).thresholds_
    )
    for threshold, truth, score in (
        (thresholds[0], y == 0, x[:, 0]),
        (thresholds[1], y[y > 0] == 1, x[y > 0, 1]),
    ):
        fpr, tpr, candidates = roc_curve(truth, score)
        assert threshold == pytest.approx(
            candidates[np.hypot(fpr, 1 - tpr).argmin()], abs=score.std() / 20
        )


def test_roles_are_assigned_by_name_parameter_or_feature_means():
    x, y = make_collar_features(900)
    custom_labels = np.array(["graze", "up", "down"])[y]
    assert bouts.DualThresholdClassifier().fit(x, custom_labels).roles_.tolist() == [
        "graze",
        "up",
        "down",
    ]
    assert bouts.DualThresholdClassifier().fit(-x, NAMES[y]).roles_.tolist() == NAMES.tolist()
    fixed = bouts.DualThresholdClassifier(roles=[2, 0, 1], thresholds=(0.5, 0)).fit(x, y)
    assert fixed.predict([[0.6, -1], [0.5, 0.1], [0.5, 0]]).tolist() == [2, 0, 1]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_tree_passes_sklearn_estimator_checks():
    results = check_estimator(bouts.DualThresholdClassifier(n_thresholds=20), on_fail=None)
    assert [result["check_name"] for result in results if result["status"] == "failed"] == []


@pytest.mark.parametrize(
    ("class_names", "expected"),
    [
        (("feeding", "lying"), ["feeding", "lying", "lying"]),
        (("standing", "feeding"), ["feeding", "standing", "standing"]),
        (("lying", "standing"), ["standing", "standing", "lying"]),
    ],
)
def test_leaf_of_missing_behaviour_predicts_nearest_behaviour(class_names, expected):
    x, y = make_collar_features(30)
    training_set = TrainingSet(x, y % 2, np.ones(30), y, 2, class_names)
    tree = TwoThresholds(name="two-thresholds").fit(training_set, 0, 1, lambda _: None).predictor
    assert [class_names[label] for label in tree.labels] == expected
