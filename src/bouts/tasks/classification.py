"""State classification: every observed time gets one label, and equal labels merge into bouts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field

from bouts.core.arrays import Bools, Ints
from bouts.core.durations import UNIT_NS
from bouts.core.errors import InputError
from bouts.core.remedies import format_command, format_setting
from bouts.core.text import join_names
from bouts.data.events import TICK_OFFSET_NS
from bouts.data.labels import Labels
from bouts.data.recordings import EventRecording, Recording
from bouts.data.window_table import WindowTable
from bouts.scoring.items import ScoreItems, collect_labelled_time
from bouts.scoring.splits import Split
from bouts.scoring.windows import Evaluation, OutOfFold, score_labelled_time, summarize_labels
from bouts.tasks.base import Task
from bouts.tasks.decoding import BoutDecoder
from bouts.tasks.postprocessing import RowScores
from bouts.windows.events import TICK_COLUMN

_MINUTE_NS = UNIT_NS["min"]


class StateClassification(Task):
    """Each window learns the label at its anchor; the bouts are scored over labelled time.

    Training extracts unlabelled windows only within `label_margin_ns` of a label, since a week of
    data may have an hour of labels. Smoothing and the reports need those near a label.
    """

    NAME = "state_classification"

    label_margin_ns: int = Field(ge=0)

    def create_state(self, recording: Recording | None = None) -> BoutDecoder:
        return BoutDecoder(self.layout.classes)

    def check_classes(self, classes: Sequence[str]) -> None:
        if len(classes) < 2:
            raise InputError(
                f"The only labels at the windows' centres are: {join_names(classes) or 'none'}. A "
                "model needs two labels or more, and does not learn from unlabelled time. Check "
                f"the labels with {format_command('inspect')}."
            )

    def mask_needed_windows(self, truth: Labels, anchor_ns: Ints) -> Bools:
        started_count = truth.start_ns.searchsorted(anchor_ns + self.label_margin_ns)
        ended_count = truth.end_ns.searchsorted(anchor_ns - self.label_margin_ns)
        return started_count > ended_count

    def collect_score_items(self, table: WindowTable) -> ScoreItems:
        return collect_labelled_time(table)

    def evaluate(self, table: WindowTable, split: Split, result: OutOfFold) -> Evaluation:
        scores = score_labelled_time(table, split, result)
        names = {name for labels in table.truth for name in labels.label}
        if untested := sorted(names - set(scores.per_class)):
            scores.notes.append(f"Never tested, so not in the score: {join_names(untested)}.")
        return Evaluation(
            scores=scores,
            split=split,
            table=table,
            probabilities=result.probabilities,
            predicted=result.predicted,
        )

    def evaluate_fitted(
        self, table: WindowTable, split: Split, scores: RowScores, baseline: int
    ) -> Evaluation:
        classes = self.layout.classes
        if not ((table.label >= 0) & (table.label < len(classes))).any():
            raise InputError(
                f"The windows' labels ({join_names(table.classes[len(classes) :])}) are none of "
                f"the model's ({join_names(classes)}). Rename them, as in "
                f"{format_setting('labels.rename.OLD', 'NEW')}."
            )
        return super().evaluate_fitted(table, split, scores, baseline)


class SensorEventClassification(StateClassification):
    """State classification of sensor events, which is also scored by event and by minute.

    Scores by event give busy activities more weight. The headline rows are the events if the
    labels came with them or there are no ticks, and otherwise the ticks.
    """

    NAME = "sensor_event_classification"

    def attach_labels(self, table: WindowTable, known_classes: Sequence[str] = ()) -> WindowTable:
        table = super().attach_labels(table, known_classes)
        if (is_tick := table.columns.get(TICK_COLUMN)) is None:  # a feature table
            return table
        has_event_labels = all(
            isinstance(recording, EventRecording) and recording.has_event_labels
            for recording in table.recordings
        )
        is_by_time = is_tick.any() and not has_event_labels
        return replace(table, is_headline=table.is_headline & (is_tick if is_by_time else ~is_tick))

    def evaluate(self, table: WindowTable, split: Split, result: OutOfFold) -> Evaluation:
        evaluation = super().evaluate(table, split, result)
        if (is_tick := table.columns.get(TICK_COLUMN)) is None:
            return evaluation
        rows = result.is_tested & (table.label >= 0) & ~is_tick
        by_event = summarize_labels(table.label[rows], result.predicted[rows], table.labels)
        scores = replace(
            evaluation.scores, by_event=by_event, by_time=_score_minutes(table, result)
        )
        return replace(evaluation, scores=scores)


def _score_minutes(table: WindowTable, result: OutOfFold) -> dict[str, Any] | None:
    """Score the prediction that is in force at the middle of each minute on the clock."""
    class_indices = {name: index for index, name in enumerate(table.labels)}
    is_tested, pairs = result.is_tested, []
    for index, (truth, observed) in enumerate(zip(table.truth, table.observed, strict=True)):
        recording_rows = table.get_rows(index)
        anchor_ns = table.anchor_ns[recording_rows]
        codes = (class_indices.setdefault(name, len(class_indices)) for name in truth.label)
        span_classes = np.fromiter(codes, np.int64, len(truth))
        for start_ns, end_ns in zip(observed.start_ns, observed.end_ns, strict=True):
            first_ns = start_ns + (_MINUTE_NS // 2 + TICK_OFFSET_NS - start_ns) % _MINUTE_NS
            middle_ns = np.arange(first_ns, end_ns, _MINUTE_NS)
            rows = anchor_ns.searchsorted(middle_ns, "right") - 1
            spans = truth.find_span_indices(middle_ns)
            is_scored = (rows >= anchor_ns.searchsorted(start_ns)) & (spans >= 0)
            is_scored[is_scored] = is_tested[recording_rows][rows[is_scored]]
            predicted = result.predicted[recording_rows][rows[is_scored]]
            pairs.append([span_classes[spans[is_scored]], predicted])
    true, predicted = np.concatenate(pairs, axis=1)
    return summarize_labels(true, predicted, list(class_indices))
