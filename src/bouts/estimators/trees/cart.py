"""A single decision tree, fitted by scikit-learn and converted to a `TreeEnsemble`."""

from collections.abc import Mapping
from math import log2
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from bouts.core.arrays import Array, Floats
from bouts.estimators.base import FitResult, LibraryClassifier, TrainingSet
from bouts.estimators.trees.ensemble import NODE, VOTE, TreeEnsemble


class DecisionTree(LibraryClassifier):
    """CART. `pruning` is the minimum impurity decrease for which a leaf is retained."""

    SEARCH_SPACE: ClassVar = {
        "criterion": "gini,entropy",
        "max_depth": "2..40",
        "min_leaf": "1..50:log",
    }

    criterion: Literal["gini", "entropy"] = "gini"
    max_depth: int | None = Field(default=None, ge=1, le=10_000)
    min_leaf: int = Field(default=1, ge=1, le=10**9)
    pruning: float = Field(default=0, ge=0)

    def get_candidate_count(self, feature_count: int) -> int:
        return feature_count

    def fit_single_threaded(self, training_set: TrainingSet, seed: int) -> FitResult:
        from sklearn.tree import DecisionTreeClassifier

        x, labels, weights = training_set.x, training_set.labels, training_set.weights
        class_count = training_set.class_count
        model = DecisionTreeClassifier(
            criterion=self.criterion,
            max_depth=self.max_depth,
            min_samples_leaf=self.min_leaf,
            max_features=self.get_candidate_count(x.shape[1]),
            ccp_alpha=self.pruning,
            random_state=seed,
        ).fit(x, labels, weights)
        trees = TreeEnsemble.concatenate(
            [_convert_tree(model.tree_)], x.shape[1], class_count, is_boosted=False
        )
        return FitResult(trees, model.feature_importances_)

    def load_predictor(
        self, arrays: Mapping[str, Array], feature_count: int, class_count: int
    ) -> TreeEnsemble:
        return TreeEnsemble.from_arrays(arrays, feature_count, class_count)


class RandomTree(DecisionTree):
    """Weka's random tree: each split is the best over log2(features) + 1 random features."""

    criterion: Literal["gini", "entropy"] = "entropy"

    def get_candidate_count(self, feature_count: int) -> int:
        return int(log2(feature_count)) + 1


def _convert_tree(tree: Any) -> tuple[Array, Array]:
    """Convert scikit-learn's depth-first tree to (nodes, votes) with adjacent siblings."""
    children = np.column_stack([tree.children_left, tree.children_right]).tolist()
    order = [0]
    for node in order:
        order += children[node] if children[node][0] >= 0 else []
    is_leaf = tree.children_left[order] < 0
    class_fractions = tree.value[order, 0] * is_leaf[:, None]
    vote_counts = (class_fractions > 0).sum(axis=1)
    rows, labels = class_fractions.nonzero()
    nodes, votes = np.empty(len(order), NODE), np.empty(len(rows), VOTE)
    nodes["feature"] = np.where(is_leaf, vote_counts, tree.feature[order])
    nodes["threshold"] = _round_down_to_float32(tree.threshold[order])
    nodes["child"] = np.where(
        is_leaf, ~(vote_counts.cumsum() - vote_counts), 2 * (~is_leaf).cumsum() - 1
    )
    votes["label"], votes["value"] = labels, class_fractions[rows, labels]
    return nodes, votes


def _round_down_to_float32(thresholds: Floats) -> Floats:
    """Round `thresholds` down to float32, which gives the same decisions on float32 features."""
    rounded = thresholds.astype(np.float32)
    return np.where(rounded > thresholds, np.nextafter(rounded, np.float32(-np.inf)), rounded)
