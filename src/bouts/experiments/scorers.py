"""Scoring a search's candidates within the training rows of one outer fold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from bouts.core.arrays import Floats, Ints, divide_or_zero
from bouts.core.errors import InputError
from bouts.core.parallel import broadcast_value, map_tasks
from bouts.estimators.base import TrainingSet
from bouts.estimators.trees.forest import (
    BinnedTrainingSet,
    ForestSettings,
    RandomForest,
    get_bag_size,
)
from bouts.experiments.cache import CacheEntry, WindowCache
from bouts.experiments.evaluation import run_fold
from bouts.experiments.variants import Candidate, SearchSpace
from bouts.pipeline.classifiers import ClassifierStage
from bouts.pipeline.pipeline import Pipeline
from bouts.recipes.schemas import Recipe
from bouts.scoring.items import ScoreItems, collect_windows
from bouts.scoring.splits import get_subject_groups, make_inner_folds
from bouts.tasks.detection import EventDetection
from bouts.windows.events import TICK_COLUMN

_TREES_PER_BLOCK = 10
_MIN_OUT_OF_BAG_SUBJECTS = 4
_MAX_VOTE_BYTES = 512 << 20


def get_search_rows(entry: CacheEntry, outer_fold: int | None) -> Ints:
    """Return the training rows of the fold numbered `outer_fold`; for None, all labelled rows."""
    if outer_fold is None:
        return np.flatnonzero(entry.table.label >= 0)
    matches = (fold.train for fold in entry.splits[0].folds if fold.number == outer_fold)
    return next(matches, np.empty(0, np.int64))


def _build_ranking_pipeline(entry: CacheEntry, recipe: Recipe) -> Pipeline:
    """Return the pipeline of `recipe` without the stages that change no window's class."""
    pipeline = entry.build_pipeline(recipe)
    return pipeline.select_postprocessors(lambda stage: stage.CHANGES_CLASS)


class Scorer:
    """The interface of scorers. `METHOD` ends the sentence "It was scored by".

    With `is_by_window`, a score counts windows whatever the task's headline counts.
    """

    METHOD: ClassVar[str]

    def __init__(
        self,
        cache: WindowCache,
        space: SearchSpace,
        outer_fold: int | None,
        is_by_window: bool = False,
    ) -> None:
        self._cache, self._space, self._outer_fold = cache, space, outer_fold
        self._is_by_window = is_by_window
        self._metric = space.recipe.search.metric

    def round_candidate(self, candidate: Candidate) -> Candidate:
        """Return the nearest candidate that this scorer can score."""
        return candidate

    def score_candidates(self, candidates: Sequence[Candidate]) -> Iterator[float]:
        """Yield the score of each candidate as soon as it is known."""
        raise NotImplementedError

    def _get_items(self, entry: CacheEntry, rows: Ints) -> ScoreItems:
        items = collect_windows(entry.table) if self._is_by_window else entry.score_items
        return items.select_rows(rows)


def create_scorer(
    cache: WindowCache, space: SearchSpace, outer_fold: int | None, is_by_window: bool = False
) -> Scorer:
    """Return the fastest scorer that is valid for all of `space`."""
    is_out_of_bag = _can_score_out_of_bag(cache, space, outer_fold)
    scorer_class = OutOfBagScorer if is_out_of_bag else CrossValidationScorer
    return scorer_class(cache, space, outer_fold, is_by_window)


class CrossValidationScorer(Scorer):
    """Scores any pipeline by inner folds."""

    METHOD = "cross-validation"

    def score_candidates(self, candidates: Sequence[Candidate]) -> Iterator[float]:
        runs = []
        for recipe in map(self._space.build_recipe, candidates):
            entry = self._cache.get_entry(recipe)
            rows = get_search_rows(entry, self._outer_fold)
            folds = make_inner_folds(entry.table, rows, recipe.search.folds)
            if not folds:
                raise InputError("There is too little labelled data to search within. Record more.")
            runs.append((entry, _build_ranking_pipeline(entry, recipe), folds))
        tasks = (
            (entry.table_handle, fold, pipeline, self._cache.seed, 1)
            for entry, pipeline, folds in runs
            for fold in folds
        )
        all_results = map_tasks(run_fold, tasks, self._cache.jobs, prefetch=4)
        for entry, _, folds in runs:
            results = [next(all_results) for _ in folds]
            rows = np.concatenate([fold.test for fold in folds])
            yield entry.make_objective(self._metric)(
                self._get_items(entry, rows),
                np.concatenate([result.predicted for result in results]),
                np.concatenate([result.probabilities for result in results]),
            )


@dataclass(eq=False)
class _PartialForest:
    """A forest's score after each block of trees, and its summed votes after the last."""

    scores: list[float] = field(default_factory=list)
    votes: Floats | None = None


class OutOfBagScorer(Scorer):
    """Scores forests that bag subjects: a subject is predicted by the trees that never drew it.

    Candidates that differ only in their tree count, or in a bag fraction that draws the same
    number of subjects, share one forest, which grows in blocks of trees.
    """

    METHOD = "the trees that never saw a subject"

    def __init__(
        self,
        cache: WindowCache,
        space: SearchSpace,
        outer_fold: int | None,
        is_by_window: bool = False,
    ) -> None:
        super().__init__(cache, space, outer_fold, is_by_window)
        recipe = space.build_recipe(space.get_candidate(np.zeros(len(space))))
        entry = cache.get_entry(recipe)
        table = entry.table
        rows = get_search_rows(entry, outer_fold)
        rows = rows[np.argsort(get_subject_groups(table, rows), kind="stable")]
        groups = get_subject_groups(table, rows)
        class_count = len(table.classes)
        self._labels = table.label[rows]
        weights = entry.build_pipeline(recipe).classifier.get_weights(table, rows)
        training_set = TrainingSet(table.features[rows], self._labels, weights, groups, class_count)
        self._binned_handle = broadcast_value(BinnedTrainingSet(training_set, is_extra_trees=False))
        self._feature_shape = training_set.x.shape
        self._subject_count = int(groups.max()) + 1
        self._objective = entry.make_objective(self._metric)
        self._items = self._get_items(entry, rows)
        vote_bytes = np.float32().itemsize * len(rows) * class_count
        self._max_vote_arrays = max(_MAX_VOTE_BYTES // vote_bytes, 1)
        self._forests: dict[tuple[Any, ...], _PartialForest] = {}  # least recently used first

    def round_candidate(self, candidate: Candidate) -> Candidate:
        tree_count = self._get_forest_settings(candidate).tree_count
        return candidate | {"classifier.trees": tree_count + -tree_count % _TREES_PER_BLOCK}

    def score_candidates(self, candidates: Sequence[Candidate]) -> Iterator[float]:
        requests: list[tuple[_PartialForest, int]] = []
        blocks: list[tuple[_PartialForest, ForestSettings]] = []
        planned_counts: dict[_PartialForest, int] = {}
        for settings in map(self._get_forest_settings, candidates):
            forest = self._get_forest(settings)
            block_count = settings.tree_count // _TREES_PER_BLOCK
            requests.append((forest, block_count))
            if block_count <= planned_counts.get(forest, len(forest.scores)):
                continue
            if forest.votes is None and forest not in planned_counts:
                forest.scores.clear()  # its votes were evicted, so it must grow from the start
            for index in range(planned_counts.get(forest, len(forest.scores)), block_count):
                blocks.append(
                    (forest, settings._replace(tree_count=(index + 1) * _TREES_PER_BLOCK))
                )
            planned_counts[forest] = block_count
        tasks = (
            (self._binned_handle, block, self._cache.seed, block.tree_count - _TREES_PER_BLOCK)
            for _, block in blocks
        )
        all_votes = map_tasks(BinnedTrainingSet.sum_out_of_bag_votes, tasks, self._cache.jobs, 4)
        results = zip(blocks, all_votes, strict=True)
        for requested, block_count in requests:
            while len(requested.scores) < block_count:
                (forest, _), votes = next(results)
                forest.votes = votes if forest.votes is None else forest.votes + votes
                forest.scores.append(self._score_votes(forest.votes))
            yield requested.scores[block_count - 1]
        self._evict_votes()

    def _get_forest_settings(self, candidate: Candidate) -> ForestSettings:
        classifier = self._space.build_recipe(candidate).classifier
        assert isinstance(classifier, RandomForest)
        return classifier.get_forest_settings(*self._feature_shape)

    def _get_forest(self, settings: ForestSettings) -> _PartialForest:
        bag_size = get_bag_size(settings.bag_fraction or 1, self._subject_count)
        key = (settings.tree_settings, bag_size)
        forest = self._forests.pop(key, None) or _PartialForest()
        self._forests[key] = forest
        return forest

    def _evict_votes(self) -> None:
        with_votes = [forest for forest in self._forests.values() if forest.votes is not None]
        for forest in with_votes[: -self._max_vote_arrays]:
            forest.votes = None

    def _score_votes(self, votes: Floats) -> float:
        """Rows without a vote count as errors, so that a larger bag cannot gain by hiding rows."""
        class_count = votes.shape[1]
        totals = votes @ np.ones(class_count, np.float32)
        predicted = np.where(totals > 0, votes.argmax(axis=1), (self._labels + 1) % class_count)
        return self._objective(self._items, predicted, divide_or_zero(votes, totals[:, None]))


def _can_score_out_of_bag(cache: WindowCache, space: SearchSpace, outer_fold: int | None) -> bool:
    forest_keys = set(RandomForest.model_fields) - {"name", "class_weight"}
    if not all(key.removeprefix("classifier.") in forest_keys for key in space.ranges):
        return False
    corners = [space.get_candidate(np.full(len(space), position)) for position in (0.0, 1.0)]
    recipes = list(map(space.build_recipe, corners))
    entry = cache.get_entry(recipes[0])
    table = entry.table
    subject_count = len(set(get_subject_groups(table, get_search_rows(entry, outer_fold))))
    return (
        all(_fits_only_subject_forest(_build_ranking_pipeline(entry, recipe)) for recipe in recipes)
        and all(int(c.get("classifier.trees", 0)) % _TREES_PER_BLOCK == 0 for c in corners)
        and "," not in str(space.ranges.get("classifier.bagging"))
        and table.augmented is None
        and TICK_COLUMN not in table.columns  # the headline of sensor events omits labelled rows
        and subject_count >= _MIN_OUT_OF_BAG_SUBJECTS
    )


def _fits_only_subject_forest(pipeline: Pipeline) -> bool:
    """Return True if the only fitted stage is a forest that bags subjects.

    Out-of-bag votes bypass `Pipeline.fit`, so they would not reflect any other fitted stage.
    """
    task, forest = pipeline.task, pipeline.classifier.estimator
    fits_threshold = isinstance(task, EventDetection) and task.budget_per_hour is not None
    return (
        type(pipeline.classifier) is ClassifierStage
        and not pipeline.postprocessors
        and not fits_threshold
        and isinstance(forest, RandomForest)
        and forest.bagging == "subjects"
    )
