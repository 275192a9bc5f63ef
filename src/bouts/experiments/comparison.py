"""Scoring every variant of a recipe on the same folds."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from bouts.core.arrays import Floats, Ints
from bouts.core.errors import InputError
from bouts.core.parallel import map_tasks
from bouts.core.progress import track_progress
from bouts.core.text import format_count
from bouts.data.dataset import Dataset
from bouts.experiments.cache import CacheEntry, WindowCache, make_cache_key
from bouts.experiments.evaluation import FoldResult, pool_folds, run_fold
from bouts.experiments.variants import Variant
from bouts.pipeline.pipeline import Pipeline
from bouts.scoring.judgement import MIN_ACCURACY, assess_skill
from bouts.scoring.metrics import HEADLINE_METRICS
from bouts.scoring.splits import DEFAULT_FOLD_COUNT, Split, SplitLike
from bouts.tasks.confidence import ConfidenceCalibrator

# The prefixes of the columns for the requested split, and for the default one if that leaks.
_COLUMN_PREFIXES = ("", "honest_")
_DETECTION_COLUMNS = ("sensitivity", "false_alarms_per_hour")


@dataclass(frozen=True, kw_only=True, repr=False)
class Comparison:
    """The result of `bouts.compare`: the scores of several settings on the same folds.

    Attributes
    ----------
    recipe : str
        The name of the recipe that was varied.
    keys : list of str
        The varied recipe keys, and "dropped" if channels or sensors were dropped.
    metric : str
        The metric that `score` holds, and that ranks the rows.
    split, claim, method : str
        The name of the split, what its scores apply to, and how its folds were made.
    rows : list of dict
        One per combination, with its value of each key as text, and with:

        - `score`, `accuracy`, `macro_f1`, `mcc`: pooled over the folds. A detector also has
          `sensitivity` and `false_alarms_per_hour`. If the split leaks, the same columns with the
          prefix `honest_` are from the default split.
        - `beats_guessing`: False if the predictions are no better than guessing.
        - `behind_best`, `spread`: the difference from the best score, and its standard deviation
          over the folds. `exceeds_spread` is True if the difference is the larger of the two.
        - `folds`: the score in each fold. A single fold is divided into five blocks.
        - `windows`, `feature_count`: the number of scored windows, and of features.
        - `seconds`, `feature_seconds`: the time for all folds on one core, and for the features.
    best : dict
        The value of each key in the row with the highest `score`.
    expected : float
        The best leakage-free score, less an estimate of the bias from selecting it.
    notes : list of str
        Warnings about the data.

    Examples
    --------
    >>> import bouts
    >>> data = bouts.simulate_activity(subjects=2, duration_s=120)
    >>> settings = {"classifier": "tree", "features": "mean,std"}
    >>> comparison = bouts.compare(data, drop="each", settings=settings)
    >>> comparison.table["dropped"].to_list()
    ['nothing', 'x', 'y', 'z']
    """

    recipe: str
    keys: list[str]
    metric: str
    split: str
    claim: str
    method: str
    rows: list[dict[str, Any]]
    best: dict[str, str]
    expected: float
    notes: list[str]

    @property
    def table(self) -> pl.DataFrame:
        """`rows` as a table, without `folds`."""
        return pl.DataFrame(self.rows, infer_schema_length=None).drop("folds")

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes, as values that JSON can hold."""
        return asdict(self)

    def format_summary(self) -> list[str]:
        """Return the judgement in plain words, then the best row's scores."""
        best_row = max(self.rows, key=lambda row: row["score"])
        best_values = ", ".join(f"{key} {value}" for key, value in self.best.items())
        tied_count = sum(not row["exceeds_spread"] for row in self.rows) - 1
        if not any(row.get("honest_beats_guessing", row["beats_guessing"]) for row in self.rows):
            judgement = "No setting is better than guessing, so their order means nothing."
        elif "honest_score" in best_row:
            judgement = "This split inflates the scores, so choose by the honest scores instead."
        elif len(self.rows) == 1:
            judgement = "Only one setting was scored, so there is nothing to compare it with."
        elif tied_count:
            others = format_count(tied_count, "other")
            judgement = f"No setting is clearly best: {others} cannot be told from {best_values}."
        else:
            judgement = f"One setting is clearly best: {best_values}."
        accuracy = best_row.get("honest_accuracy", best_row["accuracy"])
        if accuracy < MIN_ACCURACY:
            judgement += f" Even the best is wrong {1 - accuracy:.0%} of the time."
        lines = [
            judgement,
            f"The best of {len(self.rows)} is {best_values}: {self.metric} "
            f"{best_row['score']:.3f} {self.claim}.",
        ]
        if "honest_score" in best_row:
            lines.append(f"Its honest score is {best_row['honest_score']:.3f}.")
        if len(self.rows) > 1:
            lines.append(f"Allowing for having picked the best, expect {self.expected:.3f}.")
        return lines

    def __repr__(self) -> str:
        return "\n".join([*self.format_summary(), str(self.table)])

    def _repr_html_(self) -> str:
        from bouts.plotting.html import render_html

        return render_html("Comparison", self.format_summary(), {"Settings": self.table})


class _SubmittedVariant(NamedTuple):
    """A variant whose folds have been passed to `map_tasks`."""

    variant_index: int
    entry: CacheEntry
    pipeline: Pipeline


class _VariantScores(NamedTuple):
    """A variant's columns of the table, and for each split its score by fold number."""

    columns: dict[str, Any]
    fold_scores: list[dict[int, float]]


def compare_variants(
    data: Dataset,
    variants: Sequence[Variant],
    split: SplitLike,
    metric: str,
    seed: int,
    jobs: int | None,
) -> Comparison:
    """Cross-validate every variant. If `split` leaks, the default split is scored beside it."""
    cache = WindowCache(data, split, seed, jobs)
    results, folds = _score_variants(cache, variants, metric)
    rows = [
        variant.display_values | result.columns
        for variant, result in zip(variants, results, strict=True)
    ]
    best_index = int(np.argmax([row["score"] for row in rows]))
    fold_scores = _stack_fold_scores([result.fold_scores[0] for result in results])
    _add_difference_columns(rows, fold_scores, best_index)
    leakage_free_scores = np.array([row.get("honest_score", row["score"]) for row in rows])
    bias = _estimate_selection_bias(
        _stack_fold_scores([result.fold_scores[-1] for result in results]),
        int(leakage_free_scores.argmax()),
    )
    return Comparison(
        recipe=variants[0].recipe.name,
        keys=list(variants[0].display_values),
        metric=metric,
        split=folds.name,
        claim=folds.claim,
        method=folds.method,
        rows=rows,
        best=variants[best_index].display_values,
        expected=float(leakage_free_scores.max() - bias),
        notes=cache.collect_notes(),
    )


def _score_variants(
    cache: WindowCache, variants: Sequence[Variant], metric: str
) -> tuple[list[_VariantScores], Split]:
    """Return the scores of each variant, and the requested split."""
    # Variants with the same window table run consecutively, so that it is built only once.
    keys = [make_cache_key(variant.recipe) for variant in variants]
    order = sorted(range(len(variants)), key=lambda index: keys.index(keys[index]))
    submitted: deque[_SubmittedVariant] = deque()

    def generate_tasks() -> Iterator[tuple[Any, ...]]:
        for index in order:
            variant = variants[index]
            try:
                entry = cache.get_entry(variant.recipe)
                pipeline = entry.build_pipeline(variant.recipe)
            except InputError as error:
                values = ", ".join(f"{k}={value}" for k, value in variant.display_values.items())
                raise InputError(f"With {values}: {error}") from None
            if not metric.startswith("auc"):  # no other column depends on the probabilities
                pipeline = pipeline.select_postprocessors(
                    lambda stage: not isinstance(stage, ConfidenceCalibrator)
                )
            entry.make_objective(metric)  # rejects an unknown metric before any fold runs
            submitted.append(_SubmittedVariant(index, entry, pipeline))
            for split in entry.splits:
                for fold in split.folds:
                    yield entry.table_handle, fold, pipeline, cache.seed, 1

    scores: dict[int, _VariantScores] = {}
    results: list[FoldResult] = []
    description = f"Comparing {format_count(len(variants), 'setting')}"
    with track_progress(description, len(variants)) as report_progress:
        for result in map_tasks(run_fold, generate_tasks(), cache.jobs, prefetch=10):
            results.append(result)
            if len(results) == sum(len(split.folds) for split in submitted[0].entry.splits):
                completed = submitted.popleft()
                scores[completed.variant_index] = _summarize_folds(completed, results, metric)
                results = []
                report_progress(1)
    return [scores[index] for index in range(len(variants))], completed.entry.splits[0]


def _summarize_folds(
    variant: _SubmittedVariant, results: Sequence[FoldResult], metric: str
) -> _VariantScores:
    """Score `results`, which are those of all folds of the entry's splits, in order."""
    entry, table = variant.entry, variant.entry.table
    objective = entry.make_objective(metric)
    columns: dict[str, Any] = {}
    fold_scores, remaining = [], iter(results)
    for prefix, split in zip(_COLUMN_PREFIXES, entry.splits, strict=False):
        split_results = list(islice(remaining, len(split.folds)))
        evaluation = pool_folds(table, split, variant.pipeline, split_results)
        scores = evaluation.scores
        items = variant.pipeline.task.collect_score_items(evaluation.table)
        blocks, predicted = _get_test_blocks(split), evaluation.predicted
        pooled_score, *block_scores = (
            objective(items.select_rows(rows), predicted[rows], evaluation.probabilities[rows])
            for rows in (np.concatenate(list(blocks.values())), *blocks.values())
        )
        fold_scores.append(dict(zip(blocks, block_scores, strict=True)))
        columns[f"{prefix}score"] = float(np.nan_to_num(pooled_score))
        columns |= {prefix + name: getattr(scores, name) for name in HEADLINE_METRICS}
        by_window = scores.by_window or scores  # a detector's headline counts windows
        columns |= {f"{prefix}window_{name}": by_window[name] for name in HEADLINE_METRICS}
        columns[f"{prefix}beats_guessing"] = assess_skill(scores) != "none"
        if scores.events:
            columns |= {prefix + name: scores.events[name] for name in _DETECTION_COLUMNS}
        columns.setdefault("windows", scores.windows)
        columns.setdefault("seconds", sum(result.duration_s for result in split_results))
    columns["feature_count"] = len(table.feature_names)
    columns["feature_seconds"] = entry.extraction_duration_s
    return _VariantScores(columns, fold_scores)


def _get_test_blocks(split: Split) -> dict[int, Ints]:
    """Return each fold's test rows. A single fold is divided, so that a variance exists."""
    if len(split.folds) > 1:
        return {fold.number: fold.test for fold in split.folds}
    return dict(enumerate(np.array_split(split.folds[0].test, DEFAULT_FOLD_COUNT)))


def _stack_fold_scores(fold_scores: Sequence[dict[int, float]]) -> Floats:
    """Return a matrix of variants by the folds in which all of them have a score."""
    numbers = list(fold_scores[0])
    matrix = np.array([[scores.get(n, np.nan) for n in numbers] for scores in fold_scores])
    return matrix[:, ~np.isnan(matrix).any(axis=0)]


def _add_difference_columns(
    rows: Sequence[dict[str, Any]], fold_scores: Floats, best_index: int
) -> None:
    """Compare each row with the best in pairs of folds, which differ far more than variants do."""
    for row, scores in zip(rows, fold_scores, strict=True):
        difference = rows[best_index]["score"] - row["score"]
        std = float((fold_scores[best_index] - scores).std(ddof=1)) if len(scores) > 1 else None
        row.update(
            behind_best=difference,
            spread=std,
            folds=scores.tolist(),
            exceeds_spread=std is not None and difference > std,
        )


def _estimate_selection_bias(fold_scores: Floats, best_index: int) -> float:
    """Return the mean score that a fold loses with the variant that the other folds select."""
    fold_count = fold_scores.shape[1]
    if fold_count < 2:
        return 0.0
    selected = (fold_scores.sum(axis=1, keepdims=True) - fold_scores).argmax(axis=0)
    losses = fold_scores[best_index] - fold_scores[selected, np.arange(fold_count)]
    return max(float(losses.mean()), 0.0)
