"""Event detection: one output row for each target event, such as a fall."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from pydantic import Field, model_validator

from bouts.core.arrays import Array, Floats, Ints, divide_or_zero
from bouts.core.errors import InputError
from bouts.core.remedies import format_command, format_setting
from bouts.core.text import join_names, match_name, normalize_name
from bouts.data.dataset import Dataset
from bouts.data.labels import UNLABELLED, Labels
from bouts.data.recordings import Recording
from bouts.data.window_table import WindowTable
from bouts.preprocessing.filters import MIN_TIME_NS
from bouts.scoring.detection import (
    THRESHOLDS,
    collect_target_events,
    find_target_indices,
    mask_new_detections,
    match_detections,
    score_detections,
)
from bouts.scoring.splits import Split, make_inner_folds
from bouts.scoring.windows import Evaluation, OutOfFold, score_windows
from bouts.tasks.base import (
    Decision,
    Decoder,
    TableFormatter,
    Task,
    make_no_labels_error,
)
from bouts.tasks.postprocessing import FitContext, RowScores
from bouts.windows.base import WindowScores
from bouts.windows.impacts import IMPACT_COLUMN, STAYED_DOWN_COLUMN

GENERIC_EVENT_NAME = "event"


class Detection(NamedTuple):
    """A detected event. `start_ns` is the window's anchor, and `label` the class of its kind."""

    start_ns: int
    end_ns: int
    label: int
    decided_ns: int
    confidence: float
    stayed_down: bool | None


def sum_target_probabilities(
    probabilities: Floats, classes: Sequence[str], targets: Sequence[str]
) -> tuple[Floats, Ints]:
    """Return each row's total probability of the classes `targets`, and their argmax."""
    is_target = np.isin(classes, targets)
    kinds = np.where(is_target, probabilities, -1).argmax(axis=1)
    return (probabilities * is_target).sum(axis=1), kinds


class DetectionDecoder(Decoder):
    """The first positive window gives a detection at once; those soon after it belong to it."""

    def __init__(self, classes: Sequence[str], targets: Sequence[str], threshold: float) -> None:
        self._classes, self._targets, self._threshold = classes, targets, threshold
        self._last_positive_ns = MIN_TIME_NS

    def push(self, scores: WindowScores, /) -> list[Detection]:
        totals, kinds = sum_target_probabilities(scores.probabilities, self._classes, self._targets)
        if not len(positive := np.flatnonzero(totals >= self._threshold)):
            return []
        times = scores.times
        rows = positive[mask_new_detections(times.anchor_ns[positive], self._last_positive_ns)]
        self._last_positive_ns = int(times.anchor_ns[positive[-1]])
        stayed_down = scores.columns.get(STAYED_DOWN_COLUMN, np.full(len(scores), -1))
        return [
            Detection(
                start_ns=int(times.anchor_ns[row]),
                end_ns=int(times.end_ns[row]),
                label=int(kinds[row]),
                decided_ns=int(times.decided_ns[row]),
                confidence=min(float(totals[row]), 1.0),
                stayed_down=None if stayed_down[row] < 0 else bool(stayed_down[row]),
            )
            for row in rows.tolist()
        ]


class EventDetection(Task):
    """Detects the events whose labels match `target_labels`. Each window learns its anchor's label.

    Unlabelled windows get `background_class`. A window is positive if the probabilities of the
    fitted `target_classes` add up to `threshold`. With `budget_per_hour`, fitting chooses the
    threshold. Output rows are labelled `event_name` or, if that is None, by their class.
    """

    NAME = "event_detection"

    target_labels: tuple[str, ...] = Field(min_length=1)
    event_name: str | None
    background_class: str
    threshold: float = Field(gt=0, le=1)
    budget_per_hour: float | None = Field(default=None, ge=0)
    target_classes: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _check_target_classes(self) -> Self:
        if not set(self.target_classes) <= set(self.layout.classes):
            raise ValueError("target_classes must be among the classes.")
        return self

    @property
    def row_name(self) -> str:
        return self.event_name or GENERIC_EVENT_NAME

    @property
    def decision_threshold(self) -> float:
        return self.threshold

    def create_state(self, recording: Recording | None = None) -> DetectionDecoder:
        return DetectionDecoder(self.layout.classes, self.target_classes, self.threshold)

    def get_target_classes(self, classes: Sequence[str]) -> tuple[str, ...]:
        return tuple(filter(self._is_target, classes))

    def get_target_spans(self, recording: Recording, truth: Labels) -> Labels:
        """Return the spans with a target label, and the labelled instants outside those."""
        spans, points = (
            labels.rename({n: UNLABELLED for n in set(labels.label) if not self._is_target(n)})
            for labels in (truth, self.labels.apply(recording.points))
        )
        is_outside = find_target_indices(spans, points.start_ns) < 0
        events = Labels.concatenate([spans, points.select(is_outside)])
        return events.select(np.argsort(events.start_ns))

    def check_labels(self, data: Dataset) -> None:
        spans = [labels for recording in data for labels in (recording.labels, recording.points)]
        if not any(spans):
            raise make_no_labels_error(data)
        names = sorted({name for labels in spans for name in self.labels.apply(labels).label})
        if not self.get_target_classes(names):
            raise InputError(
                f"None of the labels ({join_names(names, 40)}) marks a {self._noun}: the recipe's "
                f"events are {join_names(self.target_labels)}. List yours, as in "
                f"{format_setting('events', 'FOL,FKL')} or {format_setting('events', 'F*')}."
            )

    def check_classes(self, classes: Sequence[str]) -> None:
        if not 0 < len(targets := self.get_target_classes(classes)) < len(classes):
            position = f"outside the {self._noun}s" if targets else f"within a {self._noun}"
            raise InputError(
                f"No window lies {position}, and a detector must learn from both {self._noun}s "
                f"and everyday movement. Check the labels with {format_command('inspect')}, or "
                "add recordings."
            )

    def attach_labels(self, table: WindowTable, known_classes: Sequence[str] = ()) -> WindowTable:
        """A false alarm can occur anywhere, so every row is scored."""
        table = super().attach_labels(table, known_classes)
        return replace(table, is_scored=np.ones(len(table), bool))

    def fit(self, context: FitContext) -> Self:
        targets = self.get_target_classes(context.table.classes)
        threshold = self.threshold
        if self.budget_per_hour is not None:
            threshold = _fit_threshold(context, targets, self.budget_per_hour) or threshold
        return self.model_copy(update={"target_classes": targets, "threshold": threshold})

    def evaluate(self, table: WindowTable, split: Split, result: OutOfFold) -> Evaluation:
        targets = self.get_target_classes(table.classes)
        totals, kinds = sum_target_probabilities(result.probabilities, table.classes, targets)
        is_tested = result.is_tested
        events = collect_target_events(table, is_tested, split.is_forward)
        outcome = match_detections(table, events, totals, result.thresholds)
        by_event = score_detections(table, outcome, [table.classes[kind] for kind in kinds]) | {
            "threshold": float(np.median(result.thresholds[is_tested]))
            if is_tested.any()
            else None,
            "name": self.row_name,
        }
        return Evaluation(
            scores=replace(score_windows(table, split, result), events=by_event),
            split=split,
            table=table,
            probabilities=result.probabilities,
            predicted=result.predicted,
            outcome=outcome,
        )

    def evaluate_fitted(
        self, table: WindowTable, split: Split, scores: RowScores, baseline: int
    ) -> Evaluation:
        classes = self.layout.classes
        has_same_targets = set(self.get_target_classes(classes)) == set(self.target_classes)
        if has_same_targets and table.classes == classes:
            evaluation = super().evaluate_fitted(table, split, scores, baseline)
        else:
            evaluation = self._evaluate_binary(table, split, scores.probabilities)
        names = sorted({name for labels in table.truth for name in labels.label})
        if names and not any(table.target_spans):
            evaluation.scores.notes.append(
                f"No label was taken for a {self._noun}; if one is, list it with "
                f"{format_setting('events', 'NAME')}: {join_names(names)}."
            )
        return evaluation

    def format_decisions(
        self, formatter: TableFormatter, decisions: Sequence[Decision]
    ) -> pl.DataFrame:
        stayed_down = [item.stayed_down for item in decisions if isinstance(item, Detection)]
        name = self.event_name
        labels = {normalize_name(label) for label in (*self.target_classes, name) if label}
        has_kinds = len(labels) > 1
        return formatter.format_bouts(decisions).with_columns(
            label=pl.lit(name) if name else pl.col("label"),
            kind=pl.col("label") if has_kinds else pl.lit(None, pl.String),
            stayed_down=pl.Series(stayed_down, dtype=pl.Boolean),
        )

    @property
    def _noun(self) -> str:
        return "fall" if self.event_name == "fall" else "target event"

    def _is_target(self, label: str) -> bool:
        is_match = any(match_name(label, pattern) for pattern in self.target_labels)
        return is_match and label != self.background_class

    def _get_window_labels(self, table: WindowTable) -> Array:
        labels = super()._get_window_labels(table)
        labels[labels == UNLABELLED] = self.background_class
        return labels

    def _evaluate_binary(
        self, table: WindowTable, split: Split, probabilities: Floats
    ) -> Evaluation:
        """Score only event against background, for data whose labels are not the model's."""
        totals, _ = sum_target_probabilities(
            probabilities, self.layout.classes, self.target_classes
        )
        indices = np.array([*(int(not self._is_target(name)) for name in table.classes), -1])
        name = self.row_name
        table = replace(table, classes=(name, self.background_class), label=indices[table.label])
        binary = self.model_copy(update={"target_labels": (name,)})
        result = Task.evaluate_fitted(
            binary, table, split, RowScores(np.column_stack([totals, 1 - totals]), {}), 1
        )
        assert result.scores.events is not None
        result.scores.events["kinds"] = None  # the events keep their kinds only for the report
        return result


class ImpactDetection(EventDetection):
    """Event detection on windows around impacts.

    An event's strongest impact is learned as the event, so a label may cover a complete clip. Its
    other impacts may or may not be part of it, and are not learned. All others are background.
    """

    NAME = "impact_detection"

    def predict_labels(self, classes: Sequence[str], scores: RowScores) -> Ints:
        targets = self.get_target_classes(classes)
        totals, kinds = sum_target_probabilities(scores.probabilities, classes, targets)
        return np.where(totals >= self.threshold, kinds, classes.index(self.background_class))

    def _get_window_labels(self, table: WindowTable) -> Array:
        labels = np.full(len(table), self.background_class, object)
        for index, spans in enumerate(table.target_spans):
            rows = table.get_rows(index)
            events = find_target_indices(spans, table.anchor_ns[rows])
            labels[rows][events >= 0] = UNLABELLED
            for event in np.unique(events[events >= 0]):
                strongest = np.where(events == event, table.columns[IMPACT_COLUMN][rows], -1)
                labels[rows][strongest.argmax()] = spans.label[event]
        return labels


def _fit_threshold(context: FitContext, targets: Sequence[str], budget: float) -> float | None:
    """Return the lowest threshold that keeps held-out rows within `budget` false alarms an hour."""
    table = context.table
    totals, is_predicted = np.zeros(len(table)), np.zeros(len(table), bool)
    for fold in make_inner_folds(table, context.rows):
        probabilities = context.predict_held_out(table, fold.train, fold.test)
        totals[fold.test] = sum_target_probabilities(probabilities, table.classes, targets)[0]
        is_predicted[fold.test] = True
    if not is_predicted.any():
        return None
    events = collect_target_events(table, np.ones(len(table), bool))
    # A subject's hours count in proportion to the labelled windows that were predicted.
    predicted_counts, labelled_counts = (
        np.bincount(table.subject, mask, len(table.subjects))
        for mask in (is_predicted, table.label >= 0)
    )
    fractions = divide_or_zero(predicted_counts, labelled_counts)[table.subject_of_recording]
    max_count = budget * (events.background_h * fractions).sum()
    counts = [len(match_detections(table, events, totals, t).false_rows) for t in THRESHOLDS]
    # Detections merge at low thresholds, so a low count there does not mean a good threshold.
    is_within_budget = np.maximum.accumulate(counts[::-1])[::-1] <= max_count
    return float(THRESHOLDS[is_within_budget.argmax() if is_within_budget.any() else -1])
