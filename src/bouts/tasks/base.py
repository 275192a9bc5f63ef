"""The interface of tasks, and the tables that a task outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol, Self

import numpy as np
import polars as pl

from bouts.core.arrays import Array, Bools, Floats, Ints
from bouts.core.clock import Clock
from bouts.core.errors import InputError
from bouts.core.remedies import format_column_option, format_read_argument
from bouts.core.text import join_names, normalize_label
from bouts.data.dataset import Dataset
from bouts.data.labels import NOT_WORN, UNKNOWN, UNLABELLED, Labels, list_output_labels
from bouts.data.recordings import Recording
from bouts.data.window_table import WindowTable
from bouts.scoring.items import ScoreItems, collect_windows
from bouts.scoring.splits import Split
from bouts.scoring.windows import Evaluation, OutOfFold
from bouts.stage import Stage, StageState
from bouts.tasks.label_mapping import LabelMapping
from bouts.tasks.postprocessing import FitContext, RowScores
from bouts.windows.base import NOT_WORN_COLUMN, UNKNOWN_COLUMN, WindowScores, mask_complete_windows

MAX_CLASSES = 1000


def choose_labels(
    classes: Sequence[str], probabilities: Floats, columns: Mapping[str, Array]
) -> tuple[Ints, Floats]:
    """Return each window's index in `list_output_labels(classes)`, and its confidence.

    `not_worn` overrides `unknown`, which overrides the most probable class. Neither names a
    behaviour, so their confidence is 0.
    """
    labels = probabilities.argmax(axis=1)
    confidence = probabilities[np.arange(len(labels)), labels]
    for column, name in ((UNKNOWN_COLUMN, UNKNOWN), (NOT_WORN_COLUMN, NOT_WORN)):
        if column in columns and (mask := columns[column]).any():
            labels[mask], confidence[mask] = list_output_labels(classes).index(name), 0
    return labels, confidence


class Decision(Protocol):
    """A decoded bout or detection. `label` indexes the pipeline's labels."""

    @property
    def start_ns(self) -> int: ...
    @property
    def end_ns(self) -> int: ...
    @property
    def label(self) -> int: ...
    @property
    def confidence(self) -> float: ...
    @property
    def decided_ns(self) -> int: ...


class TableFormatter(NamedTuple):
    """Formats the output rows of one recording."""

    subject: str
    recording: str
    clock: Clock
    classes: Sequence[str]

    def format_bouts(self, decisions: Sequence[Decision]) -> pl.DataFrame:
        """Return one row per decision."""
        rows = [(item.start_ns, item.end_ns, item.label, item.decided_ns) for item in decisions]
        start_ns, end_ns, labels, decided_ns = np.array(rows, np.int64).reshape(-1, 4).T
        confidence = np.array([decision.confidence for decision in decisions])
        return pl.DataFrame(self._make_columns(start_ns, end_ns, labels, confidence, decided_ns))

    def format_windows(self, scores: WindowScores, labels: Ints | None = None) -> pl.DataFrame:
        """Return one row per window. By default `choose_labels` gives the `labels`."""
        times, probabilities = scores.times, scores.probabilities
        if labels is None:
            labels, confidence = choose_labels(self.classes, probabilities, scores.columns)
        else:
            confidence = probabilities[np.arange(len(labels)), labels]
        columns = self._make_columns(
            times.start_ns, times.end_ns, labels, confidence, times.decided_ns
        )
        for name, values in zip(self.classes, probabilities.T.copy(), strict=True):
            columns.append(pl.Series(f"p_{name}", values))
        return pl.DataFrame(columns)

    def _make_columns(
        self, start_ns: Ints, end_ns: Ints, labels: Ints, confidence: Floats, decided_ns: Ints
    ) -> list[pl.Series]:
        names = list_output_labels(self.classes)
        return [
            pl.Series("subject", [self.subject] * len(labels), pl.String),
            pl.Series("recording", [self.recording] * len(labels), pl.String),
            self.clock.make_column("start", start_ns),
            self.clock.make_column("end", end_ns),
            pl.Series("label", [names[label] for label in labels.tolist()], pl.String),
            pl.Series("confidence", confidence),
            self.clock.make_column("decided_at", decided_ns),
        ]


class Decoder(StageState):
    """A task's state, which takes `WindowScores` and yields the decisions that they complete."""

    @property
    def current(self) -> Decision | None:
        """The decision that is not complete yet, if there is one."""
        return None

    @property
    def provisional(self) -> Sequence[Decision]:
        """The decisions that were not yielded yet, `current` included. They may be revised."""
        return ()


class Task(Stage):
    """The last stage. It labels training windows, decodes probabilities and scores the result."""

    INPUT = "probabilities"
    OUTPUT = "decisions"

    labels: LabelMapping = LabelMapping()

    @property
    def row_name(self) -> str:
        """The noun for a row of the output table."""
        return "bout"

    @property
    def decision_threshold(self) -> float:
        """The score from which a window is a detection; 1 for a task without detections."""
        return 1.0

    def create_state(self, recording: Recording | None = None) -> Decoder:
        raise NotImplementedError

    def get_target_classes(self, classes: Sequence[str]) -> tuple[str, ...]:
        """Return those of `classes` that are target events."""
        return ()

    def get_truth(self, recording: Recording, known_classes: Sequence[str] = ()) -> Labels:
        """Return a recording's label spans after mapping, spelled as in `known_classes`."""
        spellings = {normalize_label(name): name for name in known_classes}
        labels = self.labels.apply(recording.labels)
        names = set(labels.label)
        return labels.rename({name: spellings.get(normalize_label(name), name) for name in names})

    def get_target_spans(self, recording: Recording, truth: Labels) -> Labels:
        """Return a recording's target events."""
        return Labels()

    def check_labels(self, data: Dataset) -> None:
        """Raise InputError if the labels of `data` cannot be trained on."""
        if not any(recording.labels for recording in data):
            raise make_no_labels_error(data)

    def check_classes(self, classes: Sequence[str]) -> None:
        """Raise InputError if the `classes` of the training windows are not enough."""
        raise NotImplementedError

    def mask_needed_windows(self, truth: Labels, anchor_ns: Ints) -> Bools:
        """Return which windows training and scoring need."""
        return np.ones(len(anchor_ns), bool)

    def attach_labels(self, table: WindowTable, known_classes: Sequence[str] = ()) -> WindowTable:
        """Return `table` with its labels. Its classes start with `known_classes`."""
        truth = tuple(self.get_truth(recording, known_classes) for recording in table.recordings)
        table = replace(table, truth=truth)
        table = replace(
            table, target_spans=tuple(map(self.get_target_spans, table.recordings, truth))
        )
        names = self._get_window_labels(table)
        classes = (*known_classes, *sorted(set(names) - {UNLABELLED, *known_classes}))
        if len(classes) > MAX_CLASSES:
            raise InputError(
                f"There are {len(classes):,} different labels, over the limit of {MAX_CLASSES:,}. "
                f"Name the right column with {format_column_option('label')}."
            )
        indices = {name: index for index, name in enumerate(classes)} | {UNLABELLED: -1}
        label = np.fromiter(map(indices.__getitem__, names), np.int64, len(names))
        is_headline = (label >= 0) & mask_complete_windows(table.columns, len(table))
        if not is_headline.any():  # every segment is shorter than a window
            is_headline = label >= 0
        return replace(
            table, classes=classes, label=label, is_scored=label >= 0, is_headline=is_headline
        )

    def fit(self, context: FitContext) -> Self:
        """Return the stage fitted to the training rows."""
        return self

    def predict_labels(self, classes: Sequence[str], scores: RowScores) -> Ints:
        """Return each window's index in `list_output_labels(classes)`."""
        return choose_labels(classes, *scores)[0]

    def collect_score_items(self, table: WindowTable) -> ScoreItems:
        """Return what the headline metrics count."""
        return collect_windows(table)

    def evaluate(self, table: WindowTable, split: Split, result: OutOfFold) -> Evaluation:
        """Score out-of-fold predictions."""
        raise NotImplementedError

    def evaluate_fitted(
        self, table: WindowTable, split: Split, scores: RowScores, baseline: int
    ) -> Evaluation:
        """Score this fitted task on new data, whose classes start with the pipeline's.

        `scores` are for the pipeline's classes, and `baseline` is its most frequent one.
        """
        padding = len(table.classes) - scores.probabilities.shape[1]
        scores = scores._replace(probabilities=np.pad(scores.probabilities, ((0, 0), (0, padding))))
        result = OutOfFold(
            probabilities=scores.probabilities,
            predicted=self.predict_labels(table.classes, scores),
            baseline=np.full(len(table), baseline),
            thresholds=np.full(len(table), self.decision_threshold),
        )
        evaluation = self.evaluate(table.shift_boundaries(scores.boundary_shift_ns), split, result)
        if padding:
            names = join_names(table.classes[-padding:])
            evaluation.scores.notes.append(
                f"Not among the model's labels, so always missed: {names}."
            )
        return evaluation

    def format_decisions(
        self, formatter: TableFormatter, decisions: Sequence[Decision]
    ) -> pl.DataFrame:
        """Return the output table of one recording's `decisions`."""
        return formatter.format_bouts(decisions)

    def _get_window_labels(self, table: WindowTable) -> Array:
        """Return each row's label name, or UNLABELLED."""
        anchors = table.split_by_recording(table.anchor_ns)
        return np.concatenate(list(map(Labels.get_labels_at, table.truth, anchors)))


def make_no_labels_error(data: Dataset) -> InputError:
    """Return the error for a dataset without labels."""
    sources = join_names(dict.fromkeys(recording.source for recording in data), 3)
    return InputError(
        f"There are no labels in {sources}. Name the label column with "
        f"{format_column_option('label')}, or give a label file with "
        f"{format_read_argument('labels')}."
    )
