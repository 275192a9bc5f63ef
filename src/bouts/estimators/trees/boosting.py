"""Gradient-boosted trees for the softmax loss, fitted by Newton steps (Friedman et al., 2000)."""

from collections.abc import Callable, Mapping
from typing import ClassVar

import numpy as np
from pydantic import Field

from bouts.core.arrays import Array, divide_or_zero
from bouts.core.parallel import map_in_order
from bouts.estimators.base import Classifier, FitResult, TrainingSet
from bouts.estimators.trees.bins import bin_features
from bouts.estimators.trees.boosted_tree import (
    BIN_COUNT,
    MAX_LEAVES,
    BoostedTreeBuilder,
    BoostedTreeSettings,
    TrainingRows,
)
from bouts.estimators.trees.ensemble import TreeEnsemble

_MIN_PARALLEL_ROWS = 10_000


class Boosting(Classifier):
    """Gradient boosting. Each round adds one tree per class.

    `random_splits` draws thresholds as extra trees do, which keeps the trees from overfitting one
    subject's exact values. A tree is fitted on up to about `sample` rows, drawn in proportion to
    their gradients.
    """

    SEARCH_SPACE: ClassVar = {
        "learning_rate": "0.03..0.3:log",
        "leaves": "4..32:log",
        "min_leaf": "5..100:log",
        "feature_share": "0.05..0.8:log",
    }

    rounds: int = Field(default=200, ge=1, le=10_000)
    learning_rate: float = Field(default=0.12, gt=0, le=1)
    leaves: int = Field(default=8, ge=2, le=MAX_LEAVES)
    min_leaf: int = Field(default=20, ge=1, le=10**9)
    feature_share: float = Field(default=0.2, gt=0, le=1)
    random_splits: bool = True
    sample: int = Field(default=20_000, ge=10, le=10**9)

    def fit(
        self,
        training_set: TrainingSet,
        seed: int,
        thread_count: int,
        report_progress: Callable[[float], None],
    ) -> FitResult:
        x, labels, weights = training_set.x, training_set.labels, training_set.weights
        class_count = training_set.class_count
        binned = bin_features(x, BIN_COUNT)
        bins_by_row = np.ascontiguousarray(binned.bins.T)
        rows = TrainingRows(
            binned, bins_by_row, labels.astype(np.int32), weights.astype(np.float32)
        )
        settings = self._get_tree_settings(training_set)
        builders = [BoostedTreeBuilder(rows, label, settings, seed) for label in range(class_count)]
        priors = np.bincount(labels, weights) / weights.sum()
        exp_logits = np.repeat(priors.astype(np.float32)[:, None], len(x), axis=1)
        normalizers = np.empty(len(x), np.float32)

        def build_tree(label: int) -> tuple[Array, Array]:
            return builders[label].build_tree(exp_logits[label], normalizers)

        thread_count = thread_count if len(x) >= _MIN_PARALLEL_ROWS else 1
        trees: list[tuple[Array, Array]] = []
        for _ in range(self.rounds):
            exp_logits.sum(axis=0, out=normalizers)
            trees += map_in_order(
                build_tree, range(class_count), thread_count, prefetch=class_count
            )
            report_progress(1 / self.rounds)
        for (_, votes), prior in zip(trees, priors, strict=False):
            votes["value"] += np.log(prior)
        gains = np.sum([builder.gains for builder in builders], axis=0)
        return FitResult(
            TreeEnsemble.concatenate(trees, x.shape[1], class_count, is_boosted=True),
            divide_or_zero(gains, gains.sum()),
        )

    def _get_tree_settings(self, training_set: TrainingSet) -> BoostedTreeSettings:
        row_count, feature_count = training_set.x.shape
        return BoostedTreeSettings(
            candidate_count=max(round(self.feature_share * feature_count), min(2, feature_count)),
            max_leaves=self.leaves,
            # Lowered so that a very small training set can still be split.
            min_leaf=min(self.min_leaf, max(row_count // (4 * training_set.class_count), 1)),
            has_random_splits=self.random_splits,
            learning_rate=self.learning_rate,
            sample_size=self.sample,
            hessian_scale=training_set.class_count / (training_set.class_count - 1),
        )

    def load_predictor(
        self, arrays: Mapping[str, Array], feature_count: int, class_count: int
    ) -> TreeEnsemble:
        return TreeEnsemble.from_arrays(arrays, feature_count, class_count)
