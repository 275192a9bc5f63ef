"""The window tables of several recipes on one dataset, each built once and with the same folds."""

import copy
import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from bouts.core.errors import collect_warnings
from bouts.core.parallel import broadcast_value
from bouts.core.progress import show_progress
from bouts.data.dataset import Dataset
from bouts.data.window_table import WindowTable
from bouts.experiments.evaluation import TrainingData, prepare_training
from bouts.pipeline.builder import build_pipeline, specify_stages
from bouts.pipeline.pipeline import Pipeline
from bouts.recipes.schemas import LATER_STAGE_KEYS, Recipe
from bouts.scoring.items import ScoreItems
from bouts.scoring.objectives import Objective, make_objective
from bouts.scoring.splits import Split, SplitLike, make_split

_MAX_CACHE_BYTES = 1 << 30
# The task's settings that derive from LATER_STAGE_KEYS and still affect the table: the smoother's
# delay can widen the label margin, and `alarm.name` names the background class.
_TASK_TABLE_SETTINGS = ("label_margin_ns", "background_class")
_UNUSED_SENSORS_PREFIX = "Unused sensors"


def make_cache_key(recipe: Recipe) -> str:
    """Return a key that is equal for recipes with the same window table."""
    _, task_settings = specify_stages(recipe)[-1]
    table_settings = [task_settings.get(name) for name in _TASK_TABLE_SETTINGS]
    return f"{table_settings} {recipe.model_dump_json(exclude=LATER_STAGE_KEYS)}"


@dataclass(frozen=True, kw_only=True)
class CacheEntry:
    """A window table and its folds, for all recipes with one cache key.

    `table_handle` stands for the table in the arguments of `map_tasks`. `splits` has the requested
    split, followed by the default one if that leaks.
    """

    training: TrainingData
    table_handle: WindowTable
    splits: list[Split]
    extraction_duration_s: float

    @property
    def table(self) -> WindowTable:
        return self.training.table

    @cached_property
    def score_items(self) -> ScoreItems:
        """What the headline metrics count."""
        return self.training.pipeline.task.collect_score_items(self.table)

    def resolve_recipe(self, recipe: Recipe) -> Recipe:
        """Return `recipe` with the values that the training data determined."""
        later_settings = {key: getattr(recipe, key) for key in LATER_STAGE_KEYS}
        return self.training.recipe.model_copy(update=later_settings)

    def build_pipeline(self, recipe: Recipe) -> Pipeline:
        """Return the unfitted pipeline of `recipe`, whose window stages are those of the table."""
        pipeline = build_pipeline(self.resolve_recipe(recipe), self.training.pipeline.sensors)
        pipeline.classifier.estimator.check_inputs(self.table.classes, self.table.feature_names)
        return pipeline

    def make_objective(self, metric: str) -> Objective:
        """Return the function that computes `metric`; raise InputError if there is none."""
        classes = self.table.classes
        targets = self.training.pipeline.task.get_target_classes(classes)
        return make_objective(metric, classes, targets)


class WindowCache:
    """An LRU cache of window tables. The first table determines the folds of all.

    The latest entry is retained even if it alone exceeds the size limit.
    """

    def __init__(self, data: Dataset, split: SplitLike, seed: int, jobs: int | None) -> None:
        self.seed, self.jobs = seed, jobs
        self._data = data
        self._requested_splits = [split]
        self._reference_table: WindowTable | None = None
        self._entries: dict[str, CacheEntry] = {}
        self._warnings_by_key: dict[str, dict[str, None]] = {}

    def get_entry(self, recipe: Recipe) -> CacheEntry:
        """Return the entry for `recipe`, and build it if it is not cached."""
        key = make_cache_key(recipe)
        entry = self._entries.pop(key, None) or self._build_entry(key, recipe)
        self._entries[key] = entry
        total_bytes = sum(cached.table.features.nbytes for cached in self._entries.values())
        while len(self._entries) > 1 and total_bytes > _MAX_CACHE_BYTES:
            total_bytes -= self._entries.pop(next(iter(self._entries))).table.features.nbytes
        return entry

    def collect_notes(self) -> list[str]:
        """Return each warning once, except those about sensors that only some recipes omit."""
        groups = self._warnings_by_key.values()
        notes = dict.fromkeys(note for group in groups for note in group)
        return [
            note
            for note in notes
            if not note.startswith(_UNUSED_SENSORS_PREFIX) or all(note in group for group in groups)
        ]

    def _build_entry(self, key: str, recipe: Recipe) -> CacheEntry:
        start_s = time.perf_counter()
        # Warnings are collected, since every recipe would repeat them.
        with collect_warnings(self._warnings_by_key.setdefault(key, {})), show_progress(False):
            training = prepare_training(self._data, recipe, self.seed, self.jobs)
        duration_s = time.perf_counter() - start_s
        table = training.table
        splits = [self._make_split(table, split) for split in self._requested_splits]
        if self._reference_table is None:
            self._reference_table = table
            if not splits[0].is_leakage_free:
                self._requested_splits.append(None)
                splits.append(self._make_split(table, None))
        return CacheEntry(
            training=training,
            table_handle=broadcast_value(table.without_samples()),
            splits=splits,
            extraction_duration_s=duration_s,
        )

    def _make_split(self, table: WindowTable, split: SplitLike) -> Split:
        read_column = self._data.read_column_spans
        split = _copy_with_seed(split, self.seed)
        return make_split(table, split, self.seed, read_column, self._reference_table)


def _copy_with_seed(split: SplitLike, seed: int) -> SplitLike:
    """Return a copy of `split` that draws the same folds as every other copy.

    A random splitter would otherwise give each table other folds, and a search would train on the
    subjects that are held out from it.
    """
    result: Any = copy.deepcopy(split)
    if getattr(result, "random_state", seed) is None:
        result.random_state = seed
    return result
