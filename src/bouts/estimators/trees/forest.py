"""Random forests (Breiman, 2001) and extra trees, with bagging by row or by group."""

import threading
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field

from bouts.core.arrays import Array, Floats, Ints, divide_or_zero, find_run_starts
from bouts.core.parallel import map_in_order
from bouts.estimators.base import Classifier, FitResult, TrainingSet
from bouts.estimators.trees.bins import bin_features
from bouts.estimators.trees.builder import TreeBuilder
from bouts.estimators.trees.ensemble import TreeEnsemble
from bouts.estimators.trees.splits import TreeSettings


class ForestSettings(NamedTuple):
    """The settings of a forest.

    `bag_fraction` is the fraction of rows or groups that each tree draws with replacement. With
    None, each tree uses all of them.
    """

    tree_count: int
    tree_settings: TreeSettings
    bag_fraction: float | None


class ForestResult(NamedTuple):
    """A fitted forest.

    `out_of_bag_probabilities` come from the trees that were not fitted on a row's group, and are 0
    where there is no such tree.
    """

    trees: TreeEnsemble
    importances: Floats
    out_of_bag_probabilities: Floats | None


class _BaggedTree(NamedTuple):
    nodes: Array
    votes: Array
    gains: Floats  # by feature
    draw_counts: Ints  # by group


class BinnedTrainingSet:
    """A training set that is binned once, for any number of forests."""

    def __init__(self, training_set: TrainingSet, is_extra_trees: bool) -> None:
        x = np.require(training_set.x, np.float32, ["C", "W"])
        self.training_set = training_set._replace(x=x)
        self._group_count = int(training_set.groups.max()) + 1
        self._binned = bin_features(x[:1] if is_extra_trees else x)  # extra trees use no bins

    def create_builder(self, tree_settings: TreeSettings) -> TreeBuilder:
        x, labels = self.training_set.x, self.training_set.labels
        return TreeBuilder(x, self._binned, labels, self.training_set.class_count, tree_settings)

    def build_tree(
        self, builder: TreeBuilder, bag_fraction: float | None, seed: int, index: int
    ) -> _BaggedTree:
        """Build tree number `index`.

        Each tree has its own seed, so a forest is a prefix of a larger one at any thread count.
        """
        rng = np.random.default_rng([seed, index])
        groups, weights = self.training_set.groups, self.training_set.weights
        draw_counts, bag_weights = _draw_bag(rng, groups, self._group_count, weights, bag_fraction)
        nodes, votes, gains = builder.build_tree(bag_weights, seed=int(rng.integers(2**63)))
        return _BaggedTree(nodes, votes, gains, draw_counts)

    def sum_out_of_bag_votes(self, settings: ForestSettings, seed: int, first_tree: int) -> Floats:
        """Build the trees from `first_tree` on, and sum each row's out-of-bag votes by class.

        This is fastest if the rows of each group are contiguous.
        """
        x, groups = self.training_set.x, self.training_set.groups
        class_count = self.training_set.class_count
        builder = self.create_builder(settings.tree_settings)
        trees = [
            self.build_tree(builder, settings.bag_fraction, seed, index)
            for index in range(first_tree, settings.tree_count)
        ]
        ensemble = TreeEnsemble.concatenate(
            [(tree.nodes, tree.votes) for tree in trees], x.shape[1], class_count, is_boosted=False
        )
        is_out_of_bag = np.array([tree.draw_counts == 0 for tree in trees]).T
        votes = np.zeros((len(x), class_count), np.float32)
        for start, stop in pairwise([*find_run_starts(groups), len(x)]):
            subset = ensemble.select_trees(is_out_of_bag[groups[start]])
            if len(subset.roots):
                votes[start:stop] = len(subset.roots) * subset.predict_probabilities(x[start:stop])
        return votes


def fit_forest(
    training_set: TrainingSet,
    settings: ForestSettings,
    seed: int,
    thread_count: int,
    score_out_of_bag: bool = False,
    report_progress: Callable[[float], None] = lambda fraction: None,
) -> ForestResult:
    """Fit a forest, bagging by `training_set.groups`."""
    binned = BinnedTrainingSet(training_set, settings.tree_settings.is_extra_trees)
    thread_state = threading.local()
    x, class_count = binned.training_set.x, training_set.class_count
    feature_count = x.shape[1]

    def build_tree(index: int) -> tuple[_BaggedTree, tuple[Ints, Floats] | None]:
        if not hasattr(thread_state, "builder"):
            thread_state.builder = binned.create_builder(settings.tree_settings)
        tree = binned.build_tree(thread_state.builder, settings.bag_fraction, seed, index)
        report_progress(1 / settings.tree_count)
        if not score_out_of_bag:
            return tree, None
        rows = np.flatnonzero(tree.draw_counts[training_set.groups] == 0)
        roots = np.zeros(1, np.int32)
        predictor = TreeEnsemble(
            tree.nodes, tree.votes, roots, feature_count, class_count, is_boosted=False
        )
        return tree, (rows, predictor.predict_probabilities(x[rows]))

    trees, importances = [], np.zeros(feature_count)
    vote_sums = np.zeros((len(x), class_count)) if score_out_of_bag else None
    for tree, out_of_bag in map_in_order(build_tree, range(settings.tree_count), thread_count):
        trees.append((tree.nodes, tree.votes))
        importances += divide_or_zero(tree.gains, tree.gains.sum())
        if vote_sums is not None and out_of_bag is not None:
            rows, probabilities = out_of_bag
            vote_sums[rows] += probabilities
    return ForestResult(
        TreeEnsemble.concatenate(trees, feature_count, class_count, is_boosted=False),
        divide_or_zero(importances, importances.sum()),
        None
        if vote_sums is None
        else divide_or_zero(vote_sums, vote_sums.sum(axis=1, keepdims=True)),
    )


def get_bag_size(bag_fraction: float, group_count: int) -> int:
    return max(round(bag_fraction * group_count), 1)


def _draw_bag(
    rng: np.random.Generator,
    groups: Ints,
    group_count: int,
    weights: Floats,
    bag_fraction: float | None,
) -> tuple[Ints, Floats]:
    """Return how often each group was drawn, and each row's weight in the bag."""
    while bag_fraction is not None:
        drawn_groups = rng.integers(group_count, size=get_bag_size(bag_fraction, group_count))
        draw_counts = np.bincount(drawn_groups, minlength=group_count)
        if (bag_weights := weights * draw_counts[groups]).any():  # redraw if every weight is 0
            return draw_counts, bag_weights
    return np.ones(group_count, np.int64), np.array(weights, np.float64)


class RandomForest(Classifier):
    """A random forest. `features_per_split` defaults to the square root of the feature count."""

    SEARCH_SPACE: ClassVar = {
        "trees": "50..500",
        "features_per_split": "2..40:log",
        "min_leaf": "1..8:log",
        "bagging": "subjects",
    }

    trees: int = Field(default=200, ge=1, le=10_000)
    features_per_split: int | None = Field(default=None, ge=1)
    max_depth: int | None = Field(default=None, ge=1, le=10_000)
    min_leaf: int = Field(default=1, ge=1, le=10**9)
    bagging: Literal["rows", "subjects", "none"] = "rows"
    bag_share: float = Field(default=1.0, gt=0, le=1)

    def get_candidate_count(self, feature_count: int) -> int:
        return int(np.sqrt(feature_count))

    def get_forest_settings(self, row_count: int, feature_count: int) -> ForestSettings:
        candidate_count = min(
            self.features_per_split or self.get_candidate_count(feature_count), feature_count
        )
        tree_settings = TreeSettings(
            candidate_count, self.max_depth or row_count, self.min_leaf, type(self) is ExtraTrees
        )
        return ForestSettings(
            self.trees, tree_settings, None if self.bagging == "none" else self.bag_share
        )

    def fit(
        self,
        training_set: TrainingSet,
        seed: int,
        thread_count: int,
        report_progress: Callable[[float], None],
    ) -> FitResult:
        row_count = len(training_set.x)
        settings = self.get_forest_settings(*training_set.x.shape)
        groups = np.unique(training_set.groups, return_inverse=True)[1]
        if self.bagging != "subjects" or not groups.any():
            groups = np.arange(row_count)
        forest = fit_forest(
            training_set._replace(groups=groups),
            settings,
            seed,
            thread_count,
            report_progress=report_progress,
        )
        return FitResult(forest.trees, forest.importances)

    def load_predictor(
        self, arrays: Mapping[str, Array], feature_count: int, class_count: int
    ) -> TreeEnsemble:
        return TreeEnsemble.from_arrays(arrays, feature_count, class_count)


class ExtraTrees(RandomForest):
    bagging: Literal["rows", "subjects", "none"] = "none"


class Bagging(RandomForest):
    """Breiman's bagged trees, in which each split considers every feature."""

    SEARCH_SPACE: ClassVar = {"trees": "10..200", "bag_share": "0.1..1.0", "min_leaf": "1..16:log"}

    trees: int = Field(default=50, ge=1, le=10_000)

    def get_candidate_count(self, feature_count: int) -> int:
        return feature_count
