"""The built-in classifiers, by the names that recipes use."""

from typing import Any

from bouts.core.errors import make_unknown_name_error
from bouts.estimators.base import Classifier, SklearnClassifier
from bouts.estimators.linear import Logistic, NaiveBayes
from bouts.estimators.neighbours import NearestNeighbours
from bouts.estimators.neural import ConvolutionalNetwork, MultilayerPerceptron
from bouts.estimators.svm import SupportVectorMachine
from bouts.estimators.thresholds import TwoThresholds
from bouts.estimators.trees.boosting import Boosting
from bouts.estimators.trees.cart import DecisionTree, RandomTree
from bouts.estimators.trees.forest import Bagging, ExtraTrees, RandomForest

CLASSIFIERS: dict[str, type[Classifier]] = {
    "bagging": Bagging,
    "boosting": Boosting,
    "cnn": ConvolutionalNetwork,
    "extra-trees": ExtraTrees,
    "forest": RandomForest,
    "knn": NearestNeighbours,
    "logistic": Logistic,
    "mlp": MultilayerPerceptron,
    "naive-bayes": NaiveBayes,
    "random-tree": RandomTree,
    "svm": SupportVectorMachine,
    "tree": DecisionTree,
    "two-thresholds": TwoThresholds,
}


def parse_classifier(value: Any) -> Classifier:
    """Return the classifier for a name, a table of settings or a scikit-learn estimator."""
    if isinstance(value, Classifier):
        return value
    if hasattr(value, "get_params"):
        return SklearnClassifier(estimator=value)
    table = value if isinstance(value, dict) else {"name": value}
    if hasattr(table.get("estimator"), "get_params"):
        return SklearnClassifier.parse(table, "scikit-learn")
    if (name := str(table.get("name"))) not in CLASSIFIERS:
        raise make_unknown_name_error("classifier", name, CLASSIFIERS)
    return CLASSIFIERS[name].parse(table, name)
