"""Scoring the out-of-fold predictions of a window table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from bouts.core.arrays import Array, Bools, Floats, Ints, find_run_starts
from bouts.core.clock import Clock
from bouts.core.text import format_count, join_names
from bouts.data.labels import NOT_WORN, UNKNOWN
from bouts.data.window_table import EDGE_COLUMN, WindowTable
from bouts.scoring import metrics
from bouts.scoring.detection import DetectionOutcome
from bouts.scoring.items import ScoreItems, collect_labelled_time, collect_windows
from bouts.scoring.objectives import compute_class_auc
from bouts.scoring.scores import Scores
from bouts.scoring.splits import DEFAULT_FOLD_COUNT, Split

# Below either count, a class's scores mostly reflect which few examples were recorded.
_MIN_CLASS_WINDOWS, _MIN_CLASS_BOUTS = 20, 5


@dataclass(frozen=True, kw_only=True)
class OutOfFold:
    """The pooled predictions of all folds, one element per table row.

    `predicted` indexes the table's `labels`.
    In rows that no fold tested, `probabilities` are 0 and `baseline` is -1. Elsewhere `baseline`
    is the most frequent label in the fold's training rows, and `thresholds` a detector's.
    """

    probabilities: Floats
    predicted: Ints
    baseline: Ints
    thresholds: Floats

    @property
    def is_tested(self) -> Bools:
        """Whether a fold tested each row."""
        return self.baseline >= 0

    def get_confidence(self, rows: Ints) -> Floats:
        """Return the probability of the predicted class of `rows`, or 0 where there is none."""
        predicted, class_count = self.predicted[rows], self.probabilities.shape[1]
        return self.probabilities[rows, predicted % class_count] * (predicted < class_count)


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """Scores, with the data that a report draws."""

    scores: Scores
    split: Split
    table: WindowTable
    probabilities: Floats
    predicted: Ints
    outcome: DetectionOutcome | None = None
    importances: Floats | None = None


def score_windows(table: WindowTable, split: Split, result: OutOfFold) -> Scores:
    """Return the scores of the tested headline rows, each of which counts once."""
    windows = _select_tested(collect_windows(table), result)
    return _score_items(table, split, result, windows, windows)


def score_labelled_time(table: WindowTable, split: Split, result: OutOfFold) -> Scores:
    """Return the scores of the bouts table over the tested, labelled time."""
    windows = _select_tested(collect_windows(table), result)
    items = _select_tested(collect_labelled_time(table), result)
    predicted, total_s = items.get_predicted(result.predicted), float(items.weights.sum())
    shares = np.bincount(predicted, items.weights, len(items.labels)) / total_s
    is_named = predicted < len(table.classes)
    reliability = metrics.compute_reliability(
        _compute_bout_confidence(table, result)[items.rows][is_named],
        (predicted == items.truth)[is_named],
        items.weights[is_named],
    )
    argmax_labels = result.probabilities[windows.rows].argmax(axis=1)
    return replace(
        _score_items(table, split, result, items, windows),
        scored_s=total_s,
        unknown_share=float(shares[items.labels.index(UNKNOWN)]),
        not_worn_share=float(shares[items.labels.index(NOT_WORN)]),
        uncovered_share=float(shares[-1]),
        calibration_error=metrics.compute_calibration_error(reliability),
        reliability=reliability,
        by_window=summarize_labels(windows.truth, argmax_labels, table.classes),
    )


def summarize_labels(truth: Ints, predicted: Ints, labels: Sequence[str]) -> dict[str, Any] | None:
    """Return the headline metrics, the `count` and each true label's `f1`; None without items."""
    if not len(truth):
        return None
    confusion = metrics.compute_confusion_matrix(truth, predicted, len(labels))
    f1 = metrics.compute_class_rates(confusion)["f1"]
    f1_by_label = {labels[index]: float(f1[index]) for index in np.unique(truth)}
    return metrics.compute_headline_metrics(confusion) | {"count": len(truth), "f1": f1_by_label}


def _select_tested(items: ScoreItems, result: OutOfFold) -> ScoreItems:
    return items.select(result.is_tested[items.rows])


def _compute_bout_confidence(table: WindowTable, result: OutOfFold) -> Floats:
    """Return for each row the confidence of its bout: the mean over the bout's windows."""
    rows = np.arange(len(table))
    run_starts = find_run_starts(np.where(result.is_tested, result.predicted, -1))
    edges = np.union1d(table.find_segment_edges(rows), run_starts)
    lengths = np.diff(edges)
    return np.repeat(np.add.reduceat(result.get_confidence(rows), edges[:-1]) / lengths, lengths)


def _score_items(
    table: WindowTable, split: Split, result: OutOfFold, items: ScoreItems, windows: ScoreItems
) -> Scores:
    """Score `items`. `windows` gives the counts of windows, and the table of predictions."""
    subject = table.subject_of_recording[items.recording]
    window_counts = np.bincount(table.subject[windows.rows], minlength=len(table.subjects))
    confusion = items.compute_confusion(result.predicted)
    by_subject = {
        index: items.select(subject == index).compute_confusion(result.predicted)
        for index in np.unique(subject).tolist()
    }
    groups = list(by_subject.values())
    if len(groups) < 2:
        earlier = np.cumsum(items.weights) - items.weights
        blocks = earlier * DEFAULT_FOLD_COUNT // items.weights.sum()
        groups = [
            items.select(blocks == block).compute_confusion(result.predicted)
            for block in np.unique(blocks)
        ]
    baseline = replace(items, is_covered=np.ones(len(items), bool))
    per_class = _score_classes(table, result, items, subject, confusion)
    aucs = [values["auc"] for values in per_class.values() if values["auc"] is not None]
    return Scores(
        split=split.name,
        claim=split.claim,
        windows=len(windows),
        accuracy=metrics.compute_accuracy(confusion),
        macro_f1=metrics.compute_macro_f1(confusion),
        mcc=metrics.compute_mcc(confusion),
        auc=float(np.mean(aucs)) if aucs else None,
        interval=metrics.estimate_intervals(groups),
        baseline=metrics.compute_headline_metrics(baseline.compute_confusion(result.baseline)),
        per_class=per_class,
        per_subject={
            table.subjects[index]: metrics.compute_headline_metrics(matrix)
            | {"windows": int(window_counts[index])}
            for index, matrix in by_subject.items()
        },
        confusion=_tabulate_confusion(confusion, items.labels, len(table.classes)),
        folds=[
            {
                "held_out": fold.held_out,
                "train_windows": len(fold.train),
                "test_windows": int(table.is_headline[fold.test].sum()),
                "purged_windows": fold.purged_count,
            }
            for fold in split.folds
        ],
        is_honest=split.is_leakage_free,
        notes=_report_rare_classes(per_class),
        predictions=_tabulate_predictions(table, split, result, windows.rows),
    )


def _tabulate_confusion(
    confusion: Array, labels: Sequence[str], class_count: int
) -> dict[str, Any]:
    """Return `labels` and `matrix`, with only those labels after the classes that occur."""
    is_listed = (np.arange(len(labels)) < class_count) | (confusion + confusion.T).any(axis=0)
    indices = np.flatnonzero(is_listed)
    matrix = confusion[np.ix_(indices, indices)]
    return {"labels": [labels[index] for index in indices.tolist()], "matrix": matrix.tolist()}


def tabulate_windows(table: WindowTable, rows: Ints) -> pl.DataFrame:
    """Return the columns `subject, recording, start, end` of the ascending `rows`."""
    recording = table.recording[rows]
    start_times_ns = [item.start_ns for item in table.recordings]
    common = Clock.find_common((item.clock for item in table.recordings), start_times_ns)
    clocks = [item.clock.for_table(common) for item in table.recordings]
    changes = [i for i in range(1, len(clocks)) if clocks[i] != clocks[i - 1]]
    times = pl.concat(
        pl.DataFrame(
            [
                clocks[first].make_column("start", table.start_ns[part]),
                clocks[first].make_column("end", table.end_ns[part]),
            ]
        )
        for first, part in zip(
            [0, *changes], np.split(rows, recording.searchsorted(changes)), strict=True
        )
    )
    return times.select(
        pl.Series("subject", [item.subject for item in table.recordings]).gather(recording),
        pl.Series("recording", [item.name for item in table.recordings]).gather(recording),
        pl.all(),
    )


def _tabulate_predictions(
    table: WindowTable, split: Split, result: OutOfFold, rows: Ints
) -> pl.DataFrame:
    fold_indices = np.zeros(len(table), np.int64)
    for index, fold in enumerate(split.folds):
        fold_indices[fold.test] = index
    labels, predicted = pl.Series(table.labels, dtype=pl.String), result.predicted[rows]
    return tabulate_windows(table, rows).with_columns(
        pl.Series("fold", fold_indices[rows]),
        labels.gather(table.label[rows]).alias("true_label"),
        labels.gather(predicted).alias("predicted_label"),
        pl.Series("confidence", result.get_confidence(rows)),
        *(
            pl.Series(f"p_{name}", result.probabilities[rows, i])
            for i, name in enumerate(table.classes)
        ),
    )


def _score_classes(
    table: WindowTable, result: OutOfFold, items: ScoreItems, subject: Ints, confusion: Array
) -> dict[str, dict[str, Any]]:
    rates, total = metrics.compute_class_rates(confusion), confusion.sum()
    # Windows at a segment's edges count here, since a class may have no others.
    tested_labels = table.label[
        result.is_tested & (table.is_headline | table.columns.get(EDGE_COLUMN, False))
    ]
    window_counts = np.bincount(tested_labels[tested_labels >= 0], minlength=len(items.labels))
    per_class = {}
    for index in np.unique(items.truth).tolist():
        is_class = items.truth == index
        window_count = int(window_counts[index])
        bout_count = len(np.unique(items.spans[is_class]))
        subject_count = len(np.unique(subject[is_class]))
        is_from_one_subject = subject_count == 1 and subject.min() != subject.max()
        is_rare = window_count < _MIN_CLASS_WINDOWS or bout_count < _MIN_CLASS_BOUTS
        per_class[items.labels[index]] = {
            **{name: float(values[index]) for name, values in rates.items()},
            "auc": compute_class_auc(items, result.probabilities, index),
            "share": float(confusion[index].sum() / total),
            "predicted_share": float(confusion[:, index].sum() / total),
            "windows": window_count,
            "bouts": bout_count,
            "subjects": subject_count,
            "too_rare": bool(is_rare or is_from_one_subject),
        }
    return per_class


def _report_rare_classes(per_class: dict[str, dict[str, Any]]) -> list[str]:
    rare = [
        f"{name} ({format_count(counts['windows'], 'window')} in "
        f"{format_count(counts['bouts'], 'bout')} of {format_count(counts['subjects'], 'subject')})"
        for name, counts in per_class.items()
        if counts["too_rare"]
    ]
    return [f"Too rare to score reliably: {join_names(rare)}."] if rare else []
