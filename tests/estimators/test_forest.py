"""`ForestClassifier`, compared with reference implementations and with scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_classification
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

from bouts import ForestClassifier, InputError

X, Y = make_classification(
    6000, 20, n_informative=12, n_classes=10, n_clusters_per_class=1, random_state=0
)


@pytest.mark.parametrize("splitter", ["best", "random"])
def test_forest_passes_sklearn_estimator_checks(splitter):
    results = check_estimator(ForestClassifier(20, splitter=splitter), on_fail=None, on_skip=None)
    assert [result["check_name"] for result in results if result["status"] == "failed"] == []


@given(st.integers(5, 400), st.integers(2, 20), st.integers(1, 4), st.integers(0, 999))
def test_split_impurity_matches_sklearn(row_count, class_count, min_leaf, seed):
    rng = np.random.default_rng(seed)
    x, y = (
        rng.integers(0, 200, (row_count, 11)).astype(float),
        rng.integers(0, class_count, row_count),
    )
    parameters = {"max_depth": 1, "max_features": None, "min_samples_leaf": min_leaf}
    parameters |= {"class_weight": {label: 1 + label % 3 for label in y}}
    trees = ForestClassifier(1, bootstrap=False, **parameters), DecisionTreeClassifier(**parameters)
    actual, expected = (
        np.average((tree.fit(x, y).predict_proba(x) ** 2).sum(1), weights=1 + y % 3)
        for tree in trees
    )
    assert actual == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("splitter", "reference_class"),
    [("best", RandomForestClassifier), ("random", ExtraTreesClassifier)],
)
def test_accuracy_matches_scikit_learn(splitter, reference_class):
    forests = ForestClassifier(splitter=splitter, random_state=0), reference_class(random_state=0)
    actual, expected = (
        forest.fit(X[:3000], Y[:3000]).score(X[3000:], Y[3000:]) for forest in forests
    )
    assert actual == pytest.approx(expected, abs=0.015)
    assert_allclose(*(forest.feature_importances_ for forest in forests), atol=0.008)


def test_predict_proba_matches_reference_traversal():
    forest = ForestClassifier(7, min_samples_leaf=3, random_state=0).fit(X, Y)
    trees, rows = forest.trees_, X[:600].astype(np.float32)
    expected = np.zeros((len(rows), 10))
    for index, row in enumerate(rows):
        for root in trees.roots:
            feature, threshold, child = trees.nodes[root]
            while child >= 0:
                feature, threshold, child = trees.nodes[child + (row[feature] > threshold)]
            for label, value in trees.votes[~child : ~child + feature]:
                expected[index, label] += value / 7
    assert_allclose(forest.predict_proba(rows), expected, atol=1e-6)
    assert_array_equal(forest.predict_proba(rows[599:]), forest.predict_proba(rows)[599:])


@pytest.mark.parametrize("splitter", ["best", "random"])
def test_splits_separate_extreme_and_adjacent_floats(splitter):
    one = np.float32(1)
    x = np.array([-1e36, -1e-40, 0, one, np.nextafter(one, 2), 1e36], np.float32).repeat(30)[
        :, None
    ]
    y = np.arange(6).repeat(30)
    assert ForestClassifier(3, splitter=splitter, random_state=0).fit(x, y).score(x, y) == 1


def test_fit_is_independent_of_thread_count_and_global_rng():
    global_state = np.random.get_state()[1].copy()  # noqa: NPY002
    serial, parallel = (
        ForestClassifier(12, n_jobs=job_count, random_state=3).fit(X, Y) for job_count in (1, 2)
    )
    ForestClassifier(2).fit(X, Y)
    assert_array_equal(serial.predict_proba(X), parallel.predict_proba(X))
    assert_array_equal(global_state, np.random.get_state()[1])  # noqa: NPY002


def test_bagging_by_group_gives_leakage_free_oob_score():
    rng = np.random.default_rng(0)
    groups = np.arange(60).repeat(40)
    y = (np.arange(60) % 3)[groups]
    x = rng.normal(size=(60, 8))[groups] + rng.normal(0, 0.2, (2400, 8)) + 0.35 * y[:, None]
    cross_validated_score = cross_val_score(
        ForestClassifier(random_state=0), x, y, groups=groups, cv=GroupKFold(10)
    ).mean()
    assert (
        ForestClassifier(oob_score=True, random_state=0).fit(x, y).oob_score_
        > cross_validated_score + 0.3
    )
    assert ForestClassifier(random_state=0).fit(x, y, groups).oob_score_ == pytest.approx(
        cross_validated_score, abs=0.08
    )


def test_class_weights_favour_a_rare_class():
    x, y = make_classification(4000, weights=[0.95], class_sep=0.5, random_state=0)
    forests = (
        ForestClassifier(min_samples_leaf=20, class_weight=class_weight, random_state=0)
        for class_weight in (None, "balanced")
    )
    unweighted_recall, balanced_recall = (
        forest.fit(x[:2000], y[:2000]).predict(x[2000:])[y[2000:] == 1].mean() for forest in forests
    )
    assert balanced_recall > unweighted_recall + 0.2


@pytest.mark.parametrize(
    "parameters",
    [
        {"n_estimators": 0},
        {"max_features": "half"},
        {"max_samples": 1.5},
        {"max_depth": -1},
        {"splitter": "worst"},
        {"oob_score": True, "bootstrap": False},
    ],
)
def test_invalid_parameter_is_reported_by_name(parameters):
    with pytest.raises(InputError, match=next(iter(parameters))):
        ForestClassifier(**parameters).fit(X[:50], Y[:50])
