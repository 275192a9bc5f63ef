"""Cross-validating a pipeline, and scoring a fitted model on new data."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bouts.core.arrays import Floats, Ints
from bouts.core.coverage import record_exclusion
from bouts.core.errors import warn
from bouts.core.parallel import allocate_threads, broadcast_value, map_tasks
from bouts.core.progress import track_progress
from bouts.core.settings import check_seed
from bouts.core.text import join_names
from bouts.data.dataset import Dataset
from bouts.data.window_table import WindowTable
from bouts.pipeline.builder import resolve_pipeline
from bouts.pipeline.model import Model
from bouts.pipeline.pipeline import Pipeline
from bouts.pipeline.replay import build_window_table
from bouts.recipes.schemas import Recipe
from bouts.scoring.splits import Fold, Split, SplitLike, make_split
from bouts.scoring.windows import Evaluation, OutOfFold
from bouts.tasks.smoothing import HmmSmoother

_HONEST_KEYS = ("split", "claim", "accuracy", "macro_f1", "mcc", "interval", "events")


class TrainingData(NamedTuple):
    """A prepared dataset, the recipe and unfitted pipeline resolved for it, and its windows."""

    data: Dataset
    recipe: Recipe
    pipeline: Pipeline
    table: WindowTable


class FoldResult(NamedTuple):
    """What a pipeline that was fitted on a fold's training rows gives for its test rows."""

    probabilities: Floats
    predicted: Ints
    boundary_shift_ns: Ints
    importances: Floats | None
    threshold: float
    is_smoothed: bool
    duration_s: float


def prepare_training(
    data: Dataset, recipe: Recipe, seed: int = 0, jobs: int | None = None
) -> TrainingData:
    """Resolve `recipe` for `data`, and build the labelled and augmented window table."""
    check_seed(seed)
    resolved, pipeline, notes = resolve_pipeline(recipe, data)
    data = pipeline.input.prepare_dataset(data)
    pipeline.task.check_labels(data)
    recipe.labels.warn_of_unused_names(data)
    for note in notes:
        warn(note)
    data = replace(data, notes=(*data.notes, *notes))
    table = build_window_table(pipeline, data, jobs, augmentation_seed=seed)
    table = pipeline.task.attach_labels(table)
    pipeline.task.check_classes(table.classes)
    pipeline.classifier.estimator.check_inputs(table.classes, table.feature_names)
    return TrainingData(data, resolved, pipeline, table)


def cross_validate(
    training: TrainingData, split: SplitLike, seed: int, jobs: int | None
) -> Evaluation:
    """Score the folds of `split`. If it leaks, the default split is scored beside it."""
    table, pipeline = training.table, training.pipeline
    folds = make_split(table, split, seed, training.data.read_column_spans)
    thread_counts = allocate_threads(jobs, len(folds.folds))
    handle = broadcast_value(table.without_samples())
    tasks = (
        (handle, fold, pipeline, seed, thread_count)
        for fold, thread_count in zip(folds.folds, thread_counts, strict=True)
    )
    results = []
    description = f"Scoring, split by {folds.name.partition(':')[0]}"
    with track_progress(description, len(folds.folds)) as report_progress:
        for result in map_tasks(run_fold, tasks, jobs, prefetch=4):
            results.append(result)
            report_progress(1)
    evaluation = pool_folds(table, folds, pipeline, results)
    if folds.is_leakage_free:
        return evaluation
    return _add_honest_scores(evaluation, cross_validate(training, None, seed, jobs).scores)


def run_fold(
    table: WindowTable, fold: Fold, pipeline: Pipeline, seed: int, threads: int
) -> FoldResult:
    """Fit and predict one fold. It needs only its arguments, so it can run on any worker."""
    start_s = time.perf_counter()
    fitted = pipeline.fit(table, fold.train, seed, threads)
    scores = fitted.predict_rows(table, fold.test, fold.context_rows)
    return FoldResult(
        probabilities=scores.probabilities,
        predicted=fitted.task.predict_labels(table.classes, scores),
        boundary_shift_ns=scores.boundary_shift_ns,
        importances=fitted.classifier.importances,
        threshold=fitted.task.decision_threshold,
        is_smoothed=any(isinstance(stage, HmmSmoother) for stage in fitted.postprocessors),
        duration_s=time.perf_counter() - start_s,
    )


def pool_folds(
    table: WindowTable, split: Split, pipeline: Pipeline, results: Sequence[FoldResult]
) -> Evaluation:
    """Score the predictions of all folds together."""
    pooled = OutOfFold(
        probabilities=np.zeros((len(table), len(table.classes))),
        predicted=np.zeros(len(table), np.int64),
        baseline=np.full(len(table), -1),
        thresholds=np.ones(len(table)),
    )
    unlearned, shift_ns = set[int](), np.zeros(len(table), np.int64)
    for fold, result in zip(split.folds, results, strict=True):
        train_labels = table.label[fold.train]
        pooled.probabilities[fold.test] = result.probabilities
        pooled.predicted[fold.test] = result.predicted
        shift_ns[fold.test] = result.boundary_shift_ns
        pooled.thresholds[fold.test] = result.threshold
        pooled.baseline[fold.test] = np.bincount(
            train_labels, table.is_headline[fold.train]
        ).argmax()
        unlearned |= set(np.setdiff1d(table.label[fold.test], train_labels)) - {-1}
    evaluation = pipeline.task.evaluate(table.shift_boundaries(shift_ns), split, pooled)
    if unlearned:
        names = join_names(table.classes[index] for index in sorted(unlearned))
        evaluation.scores.notes.append(
            f"Missing from a fold's training data, so always missed there: {names}."
        )
    for summary, result in zip(evaluation.scores.folds, results, strict=True):
        summary["smoothed"] = result.is_smoothed
    importances = [result.importances for result in results if result.importances is not None]
    return replace(evaluation, importances=np.mean(importances, axis=0) if importances else None)


def score_model(model: Model, data: Dataset, jobs: int | None) -> Evaluation:
    """Score `model` on `data`, without its training recordings unless there are no others."""
    pipeline, digests = model.pipeline, set(model.trained_on)
    data = pipeline.input.prepare_dataset(data)
    seen_names = [recording.name for recording in data if recording.digest in digests]
    unseen = tuple(recording for recording in data if recording.digest not in digests)
    is_new = not seen_names or any(recording.labels for recording in unseen)
    if is_new:
        for recording in (item for item in data if item.digest in digests):
            record_exclusion(recording, f"The model was trained on {recording.display_name}.")
        data = replace(data, recordings=unseen)
    if not model.recipe.events:  # a detector's false alarms can be counted without labels
        pipeline.task.check_labels(data)
    table = pipeline.task.attach_labels(build_window_table(pipeline, data, jobs), model.classes)
    rows = np.arange(len(table))
    evaluation = pipeline.task.evaluate_fitted(
        table,
        _make_single_fold_split(rows, is_new),
        pipeline.predict_rows(table, rows),
        baseline=int(np.argmax(model.class_windows)),
    )
    if not is_new and model.honest_scores:
        evaluation = _add_honest_scores(evaluation, model.honest_scores)
    if is_new:
        known = [
            name for name in table.subjects if model.scores and name in model.scores.per_subject
        ]
        notes = {
            "Excluded, since the model was trained on them": seen_names,
            "Subjects of these names were in training too, and may score high": known,
        }
        evaluation.scores.notes.extend(
            f"{note}: {join_names(names)}." for note, names in notes.items() if names
        )
    return replace(
        evaluation, importances=np.array(model.importances) if model.importances else None
    )


def _make_single_fold_split(rows: Ints, is_new: bool) -> Split:
    folds = [Fold("all of this data", np.empty(0, int), rows)]
    if is_new:
        method = "The model was applied as it is, and nothing was fitted to this data."
        return Split("model", "on recordings that the model never saw", method, folds)
    method = "The model was fitted on this very data, so this score will not hold on new data."
    claim = "on its own training data, which inflates it"
    return Split("training data", claim, method, folds, is_leakage_free=False)


def _add_honest_scores(evaluation: Evaluation, scores: Mapping[str, Any]) -> Evaluation:
    honest = {key: scores.get(key) for key in _HONEST_KEYS}
    return replace(evaluation, scores=replace(evaluation.scores, honest=honest))
