"""The report of a prediction: a classifier's bouts, or a detector's detections."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from bouts.core.coverage import get_coverage
from bouts.core.durations import SECOND_NS, format_duration
from bouts.core.output import PathLike
from bouts.core.reserved_labels import NOT_WORN, UNKNOWN
from bouts.core.text import format_count
from bouts.data.dataset import Dataset
from bouts.data.labels import Labels
from bouts.data.recordings import EventRecording, Recording
from bouts.data.timelines import create_label_row, create_time_axis
from bouts.pipeline.model import Model
from bouts.plotting.style import ALERT_COLOR, assign_colors
from bouts.plotting.timelines import LabelRow
from bouts.report.days import render_recording_actograms
from bouts.report.excerpts import ExcerptRequest, build_gallery
from bouts.report.findings import (
    ATTENTION_SEVERITY,
    Finding,
    OverviewRow,
    add_label_outliers,
    format_attention,
    format_percent,
    group_by_subject,
    rank_rows,
)
from bouts.report.label_totals import LabelTotals
from bouts.report.page import render_timeline, select_drawn_indices, write_page
from bouts.scoring.detection import format_event_noun, summarize_detections
from bouts.scoring.judgement import assess_skill
from bouts.tasks.base import Decision
from bouts.tasks.detection import Detection

_POSTURE_CAPTIONS = {True: ", stayed down", False: ", got up", None: ""}
_ANALYSED_TIME, _NOT_ANALYSED_TIME = "analysed", "not analysed"
_MAX_BUFFERED_BOUTS = 4000  # about the memory of a `LabelRow`
# Exclusions rank first, and unknown time and detections before an equal fraction of other time.
_EXCLUSION_SEVERITY, _UNKNOWN_WEIGHT, _DETECTION_SEVERITY = 2.0, 1.9, 1.0


class PredictionReport(Protocol):
    """Pass `add_decisions` to `Model.predict_in_parts` as its callback, then call `write`."""

    def add_decisions(self, recording_index: int, decisions: Sequence[Decision]) -> None:
        """Record a recording's newly completed decisions."""

    def write(self, path: PathLike) -> None:
        """Write the page. The current operation must be the one that made the prediction."""


def create_prediction_report(
    model: Model, data: Dataset, totals: LabelTotals | None
) -> PredictionReport:
    """Return the report for a prepared dataset. `totals` is None for a detector."""
    return _BoutReport(model, data, totals) if totals else _DetectionReport(model, data)


def _create_overview_rows(data: Dataset) -> tuple[dict[int, OverviewRow], list[OverviewRow]]:
    """Return the rows of the analysed recordings by index, and those of the excluded ones."""
    coverage, rows = get_coverage(), {}
    for index, recording in enumerate(data):
        if not (item := coverage.get_recording(recording)).exclusion_reason:
            other_s = {_NOT_ANALYSED_TIME: item.not_analysed_ns / SECOND_NS}
            row = OverviewRow(
                subject=item.subject, name=item.recording, index=index, other_s=other_s
            )
            fraction = item.not_analysed_ns / max(item.not_analysed_ns + item.analysed_ns, 1)
            row.add_fraction_finding(fraction, "Not analysed for {} of its time, for lack of data.")
            rows[index] = row
    excluded_rows = [
        OverviewRow(
            subject=item.subject,
            name=item.recording,
            other_s={_NOT_ANALYSED_TIME: item.excluded_ns / SECOND_NS},
            findings=[Finding(_EXCLUSION_SEVERITY, f"Not analysed. {item.exclusion_reason}")],
        )
        for item in coverage.exclusions
    ]
    return rows, excluded_rows


def _make_page_values(model: Model, data: Dataset, rows: list[OverviewRow]) -> dict[str, Any]:
    return {
        "recipe": model.recipe,
        "is_untrained": not model.trained_on,
        "rows": rows,
        "skipped_file_count": len(data.skipped_files),
        "data_notes": data.collect_notes(),
    }


class _BoutBuffer:
    """One recording's bouts. Those of a long signal are reduced, so that memory is bounded."""

    def __init__(self, recording: Recording) -> None:
        self._row = LabelRow(create_time_axis(recording))
        self._is_reducible = not isinstance(recording, EventRecording)  # actograms need every bout
        self._parts: list[Labels] = []
        self._buffered_count = 0

    def add_spans(self, spans: Labels) -> None:
        self._parts.append(spans)
        self._buffered_count += len(spans)
        if self._is_reducible and self._buffered_count > _MAX_BUFFERED_BOUTS:
            self.flush_to_row()

    def get_spans(self) -> Labels:
        return Labels.concatenate([Labels(), *self._parts])

    def flush_to_row(self) -> LabelRow:
        spans, self._parts, self._buffered_count = self.get_spans(), [], 0
        self._row.add_spans(spans.start_ns, spans.end_ns, spans.label)
        return self._row


class _BoutReport:
    def __init__(self, model: Model, data: Dataset, totals: LabelTotals) -> None:
        self._model, self._data, self._totals = model, data, totals
        self._label_names = np.array(model.pipeline.labels, object)
        self._skill = assess_skill(scores) if (scores := model.honest_scores) else None
        self._buffers = list(map(_BoutBuffer, data))

    def add_decisions(self, recording_index: int, decisions: Sequence[Decision]) -> None:
        spans = Labels(
            np.array([bout.start_ns for bout in decisions], np.int64),
            np.array([bout.end_ns for bout in decisions], np.int64),
            self._label_names[[bout.label for bout in decisions]],
        )
        self._buffers[recording_index].add_spans(spans)

    def write(self, path: PathLike) -> None:
        model, data, rows = self._model, self._data, self._rank_recordings()
        task = model.pipeline.task
        truths = {i: task.get_truth(data[i], model.classes) for i in select_drawn_indices(rows)}
        true_labels = {label for truth in truths.values() for label in truth.label}
        colors = assign_colors([*model.pipeline.labels, *sorted(true_labels)])
        timelines, actograms = {}, {}
        for index, truth in truths.items():
            recording, buffer = data[index], self._buffers[index]
            if isinstance(recording, EventRecording) and (spans := buffer.get_spans()):
                actograms[index] = render_recording_actograms(recording, truth, spans, colors)
            axis = create_time_axis(recording)
            label_rows = {"truth": create_label_row(axis, truth)} if truth else {}
            label_rows["predicted"] = buffer.flush_to_row()
            timelines[index] = render_timeline(recording, model.channels, label_rows, colors)
        behaviours_s, reserved_s = self._totals.get_durations_s()
        not_analysed_s = sum(row.other_s[_NOT_ANALYSED_TIME] for row in rows)
        write_page(
            path,
            "prediction.html",
            **_make_page_values(model, data, rows),
            headline=self._format_headline(rows),
            unknown_warning=self._totals.format_unknown_warning(),
            scores=model.honest_scores,
            skill=self._skill,
            subject_rows=group_by_subject(rows),
            bout_counts=self._totals.bout_counts,
            behaviours_s=behaviours_s,
            other_s=reserved_s | {_NOT_ANALYSED_TIME: not_analysed_s},
            colors=colors,
            actograms=actograms,
            timelines=timelines,
        )

    def _rank_recordings(self) -> list[OverviewRow]:
        rows, excluded_rows = _create_overview_rows(self._data)
        for index, row in rows.items():
            row.labels_s, reserved_s = self._totals.get_durations_s(index)
            row.other_s = {**reserved_s, **row.other_s}
            row.add_fraction_finding(
                self._totals.get_unknown_fraction(index),
                "Unlike the model's training data for {} of its worn time.",
                _UNKNOWN_WEIGHT,
            )
            if not_worn_s := reserved_s[NOT_WORN]:
                row.add_fraction_finding(
                    not_worn_s / row.duration_s, "Not worn for {} of its time."
                )
        add_label_outliers(list(rows.values()))
        return rank_rows([*rows.values(), *excluded_rows])

    def _format_headline(self, rows: Sequence[OverviewRow]) -> str:
        if (fraction := self._totals.get_unknown_fraction()) >= ATTENTION_SEVERITY:
            return (
                f"Do not rely on these labels: {format_percent(fraction)} of the worn time is "
                f"unlike the model's training data, and is labelled {UNKNOWN}."
            )
        if self._skill == "none":
            return (
                "Do not rely on these labels: in its evaluation, the model did not beat guessing."
            )
        labelled_s = sum(sum(row.labels_s.values()) for row in rows)
        total_s = sum(row.duration_s for row in rows)
        labelled, total = (format_duration(time_s * SECOND_NS) for time_s in (labelled_s, total_s))
        extent = total if labelled == total else f"{labelled} of {total}"
        recordings = get_coverage().format_recording_count()
        headline = f"Behaviours were predicted for {extent}, in {recordings}."
        return f"{headline} {format_attention(rows)}".strip()


class _DetectionReport:
    def __init__(self, model: Model, data: Dataset) -> None:
        self._model, self._data = model, data
        self._requests: list[list[ExcerptRequest]] = [[] for _ in data]

    def add_decisions(self, recording_index: int, decisions: Sequence[Decision]) -> None:
        recording, labels = self._data[recording_index], self._model.pipeline.labels
        for detection in decisions:
            assert isinstance(detection, Detection)
            posture = _POSTURE_CAPTIONS[detection.stayed_down]
            caption = f"{labels[detection.label]}{posture}; score {detection.confidence:.2f}"
            request = ExcerptRequest(recording, detection.start_ns, caption)
            self._requests[recording_index].append(request)

    def write(self, path: PathLike) -> None:
        model, scores = self._model, self._model.honest_scores
        event_name = model.pipeline.task.row_name
        noun = format_event_noun(event_name)
        rows = self._rank_recordings(noun)
        timelines = {}
        for index in select_drawn_indices(rows):
            recording = self._data[index]
            time_ns = np.array([request.time_ns for request in self._requests[index]], np.int64)
            markers = LabelRow(create_time_axis(recording))
            markers.add_markers(time_ns, np.full(len(time_ns), event_name, object))
            timelines[index] = render_timeline(
                recording, model.channels, {"detections": markers}, {event_name: ALERT_COLOR}
            )
        indices = (row.index for row in rows if row.index is not None)
        requests = [request for index in indices for request in self._requests[index]]
        write_page(
            path,
            "detections.html",
            **_make_page_values(model, self._data, rows),
            noun=noun,
            recording_text=get_coverage().format_recording_count(),
            training_result=scores and summarize_detections(scores["events"], scores["claim"])[0],
            gallery=build_gallery(requests, model.pipeline),
            timelines=timelines,
        )

    def _rank_recordings(self, noun: str) -> list[OverviewRow]:
        rows, excluded_rows = _create_overview_rows(self._data)
        coverage = get_coverage()
        for index, row in rows.items():
            analysed_s = coverage.get_recording(self._data[index]).analysed_ns / SECOND_NS
            row.other_s = {_ANALYSED_TIME: analysed_s, **row.other_s}
            row.tiebreaker = count = len(self._requests[index])
            severity = _DETECTION_SEVERITY if count else 0
            row.findings.append(Finding(severity, f"{format_count(count, noun)} detected."))
        return rank_rows([*rows.values(), *excluded_rows])
