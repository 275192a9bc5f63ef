"""The contract that every registered classifier must meet."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model, naive_bayes, neighbors, neural_network, svm, tree
from sklearn.datasets import make_classification
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from bouts.estimators.base import TrainingSet
from bouts.estimators.registry import parse_classifier
from tests.conftest import GENERAL_CLASSIFIERS


def make_training_set(class_count, row_count=600):
    x, y = make_classification(
        row_count, 12, n_informative=6, n_classes=class_count, class_sep=2, random_state=0
    )
    return TrainingSet(
        np.ascontiguousarray(x, np.float32),
        y,
        np.ones(row_count),
        np.arange(row_count) % 5,
        class_count,
    )


CLASSIFIER_SETTINGS = [
    *({"name": name} for name in GENERAL_CLASSIFIERS),
    {"name": "svm", "kernel": "linear"},
    *({"name": "naive-bayes", "kind": kind} for kind in ("multinomial", "bernoulli")),
]
parametrize_classifiers = pytest.mark.parametrize(
    "settings", CLASSIFIER_SETTINGS, ids=lambda settings: "-".join(settings.values())
)


@parametrize_classifiers
@pytest.mark.parametrize(("class_count", "row_count"), [(2, 12), (4, 600)])
def test_classifier_meets_contract(settings, class_count, row_count):
    training_set, classifier, progress = (
        make_training_set(class_count, row_count),
        parse_classifier(settings),
        [],
    )
    original_x = training_set.x.copy()
    predictor, importances = classifier.fit(
        training_set, seed=1, thread_count=1, report_progress=progress.append
    )
    probabilities = predictor.predict_probabilities(training_set.x)
    assert (probabilities.argmax(axis=1) == training_set.labels).mean() > (
        0.6 if "kind" in settings else 0.75
    )
    assert_allclose(
        [
            *probabilities.sum(axis=1),
            1 if importances is None else importances.sum(),
            sum(progress),
        ],
        1,
    )
    refitted = classifier.fit(
        training_set, seed=1, thread_count=2, report_progress=progress.append
    ).predictor
    restored = classifier.load_predictor(predictor.to_arrays(), 12, class_count)
    assert_array_equal(refitted.predict_probabilities(training_set.x), probabilities)
    assert_array_equal(restored.predict_probabilities(training_set.x), probabilities)
    assert_array_equal(training_set.x, original_x)
    assert predictor.predict_probabilities(training_set.x[:0]).shape == (0, class_count)


@parametrize_classifiers
def test_constant_features_give_finite_probabilities(settings):
    training_set = make_training_set(3)._replace(x=np.ones((600, 12), np.float32))
    predictor = parse_classifier(settings).fit(training_set, 0, 1, lambda _: None).predictor
    assert_allclose(
        predictor.predict_probabilities(np.vstack([training_set.x, 1e30 * training_set.x])).sum(
            axis=1
        ),
        1,
    )


@parametrize_classifiers
def test_load_predictor_rejects_truncated_arrays(settings):
    classifier = parse_classifier(settings)
    arrays = classifier.fit(make_training_set(3, 60), 0, 1, lambda _: None).predictor.to_arrays()
    for name in set(arrays) - {"boosted", "front", "roots"}:
        with pytest.raises((ValueError, KeyError)):
            classifier.load_predictor(
                arrays | {name: arrays[name][: len(arrays[name]) // 2]}, 12, 3
            )


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
@pytest.mark.parametrize("class_count", [2, 5])
@pytest.mark.parametrize(
    ("settings", "reference"),
    [
        ({"name": "knn"}, neighbors.KNeighborsClassifier()),
        ({"name": "logistic"}, linear_model.LogisticRegression()),
        ({"name": "svm"}, svm.SVC(gamma="auto", break_ties=True)),
        ({"name": "svm", "kernel": "linear"}, svm.LinearSVC(dual=False, tol=1e-3)),
        ({"name": "naive-bayes"}, naive_bayes.GaussianNB()),
        ({"name": "naive-bayes", "kind": "bernoulli"}, naive_bayes.BernoulliNB()),
        ({"name": "naive-bayes", "kind": "multinomial"}, naive_bayes.MultinomialNB()),
        (
            {"name": "tree", "min_leaf": 4},
            tree.DecisionTreeClassifier(min_samples_leaf=4, random_state=0),
        ),
        (
            {"name": "random-tree"},
            tree.DecisionTreeClassifier(criterion="entropy", max_features=4, random_state=0),
        ),
        (
            {"name": "mlp", "epochs": 100},
            neural_network.MLPClassifier(
                (64, 32), alpha=0.01, max_iter=100, n_iter_no_change=100, random_state=0
            ),
        ),
    ],
    ids=str,
)
def test_loaded_predictor_matches_sklearn(settings, reference, class_count):
    training_set, classifier = make_training_set(class_count), parse_classifier(settings)
    arrays = classifier.fit(training_set, 0, 1, lambda _: None).predictor.to_arrays()
    test_x = np.random.default_rng(0).normal(training_set.x, 1).astype(np.float32)
    actual = classifier.load_predictor(arrays, 12, class_count).predict_probabilities(test_x)
    scaler = MinMaxScaler(clip=True) if settings.get("kind") == "multinomial" else StandardScaler()
    model = make_pipeline(*([] if "tree" in settings["name"] else [scaler]), reference)
    model.fit(training_set.x.astype(float), training_set.labels)
    if hasattr(model, "predict_proba"):
        atol = 0.15 if settings["name"] == "mlp" else 1e-4  # bouts trains in float32
        assert_allclose(actual, model.predict_proba(test_x.astype(float)), atol=atol)
    else:
        assert_array_equal(actual.argmax(axis=1), model.predict(test_x.astype(float)))
