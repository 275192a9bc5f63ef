"""Scores of a detector: target events detected, false alarms per observed hour, and delay."""

import re
from typing import Any, NamedTuple

import numpy as np

from bouts.core.arrays import Bools, Floats, Ints
from bouts.core.durations import SECOND_NS, UNIT_NS
from bouts.core.text import format_count
from bouts.data.labels import Labels
from bouts.data.window_table import WindowTable
from bouts.scoring import metrics

MERGE_NS = 5 * SECOND_NS  # positive windows that are this close form one detection
TOLERANCE_NS = 2 * SECOND_NS  # labels from video are seldom more accurate than this
THRESHOLDS = np.linspace(0.02, 0.98, 49).round(2)
DEFAULT_EVENT_NAME = "fall"
FALL_WORD = re.compile(r"(?<![a-zA-Z])(?i:fall)|Fall")  # in forward_fall or SideFall, not rainfall


def mask_new_detections(anchor_ns: Ints, previous_ns: int) -> Bools:
    """Return which of one recording's positive windows start a detection."""
    return np.diff(anchor_ns, prepend=previous_ns) > MERGE_NS


def find_target_indices(target_spans: Labels, time_ns: Ints) -> Ints:
    """Return the index of the target event within TOLERANCE_NS of each time, or -1."""
    exact = target_spans.find_span_indices(time_ns)
    widened = Labels(
        target_spans.start_ns - TOLERANCE_NS, target_spans.end_ns + TOLERANCE_NS, target_spans.label
    )
    return np.where(exact >= 0, exact, widened.find_span_indices(time_ns))


class TargetEvents(NamedTuple):
    """The true target events, one element each, and the time in which a detection is false.

    An event's time is known (`is_timed`) if one window holds it or its span is short.
    `index_by_window` is each window's event or -1. `background_h` is each recording's tested time
    outside the events.
    """

    recording: Ints
    time_ns: Ints
    kind: list[str]
    is_timed: Bools
    is_tested: Bools
    index_by_window: Ints
    background_h: Floats


def collect_target_events(
    table: WindowTable, is_tested: Bools, is_forward: bool = False
) -> TargetEvents:
    """List the events from their spans, so that an event without a window counts as missed."""
    tested_from_ns = _find_tested_from_ns(table, is_tested, is_forward)
    index_by_window = np.full(len(table), -1)
    background_ns = np.zeros(len(table.recordings))
    kinds: list[str] = []
    recordings, times_ns, is_timed = [], [], []
    for index, (spans, observed) in enumerate(zip(table.target_spans, table.observed, strict=True)):
        rows = table.get_rows(index)
        span_indices = find_target_indices(spans, table.anchor_ns[rows])
        index_by_window[rows] = np.where(span_indices >= 0, span_indices + len(kinds), -1)
        starts_ns = np.maximum(observed.start_ns, tested_from_ns[index])
        ends_ns = np.maximum(observed.end_ns, tested_from_ns[index])
        background_ns[index] = (ends_ns - starts_ns).sum()
        for number, (start, end) in enumerate(zip(spans.start_ns, spans.end_ns, strict=True)):
            background_ns[index] -= (ends_ns.clip(start, end) - starts_ns.clip(start, end)).sum()
            anchors_ns = table.anchor_ns[rows][(span_indices == number) & (table.label[rows] >= 0)]
            recordings.append(index)
            times_ns.append(anchors_ns[0] if len(anchors_ns) == 1 else (start + end) // 2)
            kinds.append(spans.label[number])
            is_timed.append(len(anchors_ns) == 1 or end - start <= 2 * TOLERANCE_NS)
    recording, time_ns = np.array(recordings, int), np.array(times_ns, np.int64)
    return TargetEvents(
        recording=recording,
        time_ns=time_ns,
        kind=kinds,
        is_timed=np.array(is_timed, bool),
        is_tested=time_ns >= tested_from_ns[recording],
        index_by_window=index_by_window,
        background_h=background_ns / UNIT_NS["h"],
    )


def _find_tested_from_ns(table: WindowTable, is_tested: Bools, is_forward: bool) -> Ints:
    """Return the time from which each recording counts as tested.

    In a forward split, the windows that were only trained on precede all others. Otherwise a
    recording is tested if its windows are or, if it has none, if its subject's are.
    """
    from_ns = np.array([recording.start_ns for recording in table.recordings]) - SECOND_NS
    never_ns = np.array([recording.end_ns for recording in table.recordings]) + SECOND_NS
    untested = np.flatnonzero(~is_tested)
    if len(untested) and not is_forward:
        tested_subjects = np.setdiff1d(table.subject, table.subject[untested])
        is_included = np.isin(table.subject_of_recording, tested_subjects)
        is_included[table.recording[is_tested]] = True
        return np.where(is_included, from_ns, never_ns)
    if len(untested) and all(recording.clock.dated for recording in table.recordings):
        return np.maximum(from_ns, table.anchor_ns[untested].max() + 1)
    last_untested_rows = dict(zip(table.subject[untested], untested, strict=True))
    for index, subject in enumerate(table.subject_of_recording):
        row = last_untested_rows.get(subject)
        if row is not None and index <= table.recording[row]:
            is_earlier = index < table.recording[row]
            from_ns[index] = never_ns[index] if is_earlier else table.anchor_ns[row] + 1
    return from_ns


class DetectionOutcome(NamedTuple):
    """Detections matched with target events.

    `scores` is each row's probability of a target event. `hit_rows` is the row that detected each
    event, or -1, and `false_rows` are the rows of the other detections.
    """

    targets: TargetEvents
    scores: Floats
    hit_rows: Ints
    false_rows: Ints

    @property
    def missed_indices(self) -> Ints:
        """The tested events without a detection."""
        return np.flatnonzero(self.targets.is_tested & (self.hit_rows < 0))

    def compute_rates(self) -> dict[str, float | None]:
        """Return the sensitivity and the false alarms per hour."""
        event_count = int(self.targets.is_tested.sum())
        hours = float(self.targets.background_h.sum())
        return {
            "sensitivity": 1 - len(self.missed_indices) / event_count if event_count else None,
            "false_alarms_per_hour": len(self.false_rows) / hours if hours > 1e-4 else None,
        }


def match_detections(
    table: WindowTable, targets: TargetEvents, scores: Floats, threshold: Floats | float
) -> DetectionOutcome:
    """Merge the rows at or above `threshold` into detections, and match them with `targets`."""
    rows = np.flatnonzero(scores >= threshold)
    is_first = np.diff(table.recording[rows], prepend=-1) != 0
    rows = rows[is_first | mask_new_detections(table.anchor_ns[rows], 0)]
    event_indices = targets.index_by_window[rows]
    hit_rows = np.full(len(targets.kind), -1)
    detected, first_positions = np.unique(event_indices, return_index=True)
    hit_rows[detected[detected >= 0]] = rows[first_positions[detected >= 0]]
    return DetectionOutcome(targets, scores, hit_rows, rows[event_indices < 0])


def score_detections(
    table: WindowTable, outcome: DetectionOutcome, predicted_kinds: list[str] | None
) -> dict[str, Any]:
    """Return the scores by event. `predicted_kinds` is each row's kind, if kinds are scored."""
    targets, hit_rows = outcome.targets, outcome.hit_rows
    is_hit = targets.is_tested & (hit_rows >= 0)
    rates = outcome.compute_rates()
    event_counts, hit_counts, false_counts, hours = (
        np.bincount(table.subject_of_recording[recordings], weights, len(table.subjects))
        for recordings, weights in (
            (targets.recording, targets.is_tested),
            (targets.recording, is_hit),
            (table.recording[outcome.false_rows], None),
            (slice(None), targets.background_h),
        )
    )
    is_timed = is_hit & targets.is_timed
    delays_s = (table.decided_ns[hit_rows[is_timed]] - targets.time_ns[is_timed]) / SECOND_NS
    percentiles_s = np.percentile(delays_s, [2.5, 50, 97.5]) if len(delays_s) else None
    hourly = rates["false_alarms_per_hour"]
    return rates | {
        "falls": int(event_counts.sum()),
        "caught": int(hit_counts.sum()),
        "sensitivity_interval": metrics.estimate_rate_interval(hit_counts, event_counts, True),
        "false_alarms": len(outcome.false_rows),
        "hours": float(hours.sum()),
        "false_alarms_per_hour_interval": (
            None if hourly is None else metrics.estimate_rate_interval(false_counts, hours, False)
        ),
        "false_alarms_per_day": None if hourly is None else 24 * hourly,
        "median_delay_s": None if percentiles_s is None else float(percentiles_s[1]),
        "delay_range_s": None if percentiles_s is None else percentiles_s[::2].tolist(),
        "kinds": None if predicted_kinds is None else _score_kinds(outcome, predicted_kinds),
        "trade_off": [
            {"threshold": threshold}
            | match_detections(table, targets, outcome.scores, threshold).compute_rates()
            for threshold in THRESHOLDS.tolist()
        ],
    }


def _score_kinds(outcome: DetectionOutcome, predicted_kinds: list[str]) -> dict[str, Any] | None:
    """Return F1 by kind of event. A missed event counts as one of the wrong kind."""
    indices = np.flatnonzero(outcome.targets.is_tested)
    true = [outcome.targets.kind[index] for index in indices]
    if len(set(true)) < 2:
        return None
    predicted = [predicted_kinds[row] if row >= 0 else "" for row in outcome.hit_rows[indices]]
    names, codes = np.unique(true + predicted, return_inverse=True)
    confusion = metrics.compute_confusion_matrix(codes[: len(true)], codes[len(true) :], len(names))
    f1 = zip(names.tolist(), metrics.compute_class_rates(confusion)["f1"].tolist(), strict=True)
    return {
        "macro_f1": metrics.compute_macro_f1(confusion),
        "f1": {kind: value for kind, value in f1 if kind in true},
    }


def format_event_noun(name: str) -> str:
    """Return the singular noun for target events called `name`. Its plural ends in s."""
    return name if name in (DEFAULT_EVENT_NAME, "event") else f"{name!r} event"


def summarize_detections(events: dict[str, Any], claim: str) -> list[str]:
    """Return the headline of the scores by event, then the details, as sentences."""
    name = events.get("name", DEFAULT_EVENT_NAME)
    noun = format_event_noun(name)
    headline, details = [f"There were no {noun}s to catch"], []
    if events["falls"]:
        count = format_count(events["falls"], noun)
        headline = [f"{events['sensitivity']:.1%} of {count} were caught"]
        low, high = events["sensitivity_interval"]
        details.append(f"The 95% interval of {noun}s caught is {low:.1%} to {high:.1%}.")
    if (hourly := events["false_alarms_per_hour"]) is not None:
        hours = f"{events['hours']:.3g} h"
        rate = f"{hourly:.{2 if hourly < 1 else 1}f} false alarms an hour"
        headline.append(f"with {rate}" if hourly else f"with no false alarm in {hours}")
        low, high = events["false_alarms_per_hour_interval"]
        details.append(
            f"{format_count(events['false_alarms'], 'false alarm')} came in {hours} without "
            f"{noun}s. Expect {low:.2f} to {high:.2f} an hour, or {24 * low:.0f} to "
            f"{24 * high:.0f} a day of such activity."
        )
    if (delay_s := events["median_delay_s"]) is not None:
        origin = "impact" if name == DEFAULT_EVENT_NAME else "event"
        details.append(f"The median delay from {origin} to alarm is {delay_s:.1f} s.")
    if kinds := events["kinds"]:
        details.append(f"The kind of {noun} is classified with macro F1 {kinds['macro_f1']:.3f}.")
    return [", ".join([*headline, claim]) + ".", *details]
