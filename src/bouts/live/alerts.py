"""The kinds of alert, and their wording.

An alert is `open` until it is `acknowledged` or `muted`, or until its cause has `resolved` it.
"""

import time
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from bouts.core.clock import Clock
from bouts.core.durations import DAY_NS, SECOND_NS
from bouts.pipeline.pipeline import Pipeline
from bouts.summaries.attention import RECENT_DAY_COUNT, format_no_valid_day
from bouts.summaries.summary import Summary
from bouts.tasks.detection import GENERIC_EVENT_NAME, Detection, ImpactDetection

FALL_KIND = "fall"
# The kinds that the service raises itself. Any other kind is the event name of a detection.
SERVICE_KINDS = ("pattern", "unassessed", "silent", "test")
MAX_PATTERN_AGE_DAYS = 2  # an older departure raises no alert

_TITLES = {
    FALL_KIND: "Possible fall",
    "pattern": "Off the daily pattern",
    "unassessed": "The daily pattern cannot be assessed",
    "silent": "A sensor is silent",
    "test": "Test alert",
}
_STAYED_DOWN_TEXTS = {
    True: "They stayed down.",
    False: "They got up again.",
    None: "Then the signal stopped.",
}


class Alert(NamedTuple):
    """A new alert. `signal` is the encoded x, y and z around a detection."""

    subject: str
    kind: str
    time_ns: int
    message: str
    signal: bytes | None = None


def get_event_name(pipeline: Pipeline) -> str | None:
    """Return the name of what `pipeline` detects, or None if it is no detector."""
    task = pipeline.task
    if not (targets := task.get_target_classes(pipeline.classes)):
        return None
    if task.row_name == GENERIC_EVENT_NAME and len(targets) == 1 and targets[0] != FALL_KIND:
        return targets[0]
    return task.row_name


def format_title(kind: str, is_reminder: bool) -> str:
    """Return the title of a notification."""
    title = _TITLES.get(kind, f"Detected: {kind}")
    return f"{title}, still open" if is_reminder else title


def make_detection_alert(
    subject: str, detection: Detection, pipeline: Pipeline, clock: Clock, signal: bytes | None
) -> Alert:
    """Return the alert for `detection`. Its kind is the label that `predict` would give it."""
    task, local_time = pipeline.task, _format_local_time(detection.start_ns, clock)
    if task.row_name == FALL_KIND:
        message = f"{subject} may have fallen at {local_time}."
        if isinstance(task, ImpactDetection):
            message += f" {_STAYED_DOWN_TEXTS[detection.stayed_down]}"
        return Alert(subject, FALL_KIND, detection.start_ns, message, signal)
    has_name = task.row_name != GENERIC_EVENT_NAME
    name = task.row_name if has_name else pipeline.classes[detection.label]
    # The reserved kinds have their own titles and rules.
    kind = f"{name} event" if name in _TITLES else name
    message = f"Detected {name} for {subject} at {local_time}."
    return Alert(subject, kind, detection.start_ns, message, signal)


def make_silence_alert(subject: str, seen_at: float, clock: Clock) -> Alert:
    since_ns = round(seen_at) * SECOND_NS
    message = f"Nothing has come from {subject} since {_format_local_time(since_ns, clock)}."
    return Alert(subject, "silent", since_ns, message)


def make_test_alert() -> Alert:
    return Alert("", "test", time.time_ns(), "This is a test from bouts. Alerts reach you.")


def make_pattern_alerts(summary: Summary, today: int, clock: Clock) -> list[Alert]:
    """Return an alert for each subject and recent complete day that `summary` flags.

    `today` counts local days since 1970. The time of an alert is the local noon of its day.
    """
    reasons: dict[tuple[str, int], list[str]] = {}
    for flag in summary.flags:
        day = int(np.datetime64(flag["day"], "D").astype(int))
        if today - MAX_PATTERN_AGE_DAYS <= day < today:
            reasons.setdefault((flag["subject"], day), []).append(flag["reason"])
    return [
        Alert(subject, "pattern", _compute_noon_ns(day, clock), " ".join(day_reasons))
        for (subject, day), day_reasons in reasons.items()
    ]


def make_unassessed_alerts(summary: Summary, today: int, clock: Clock) -> list[Alert]:
    """Return an alert for each subject whose recent complete days have data, but are not valid.

    Its time is the local noon after the subject's last valid day, so a run of days has one alert.
    A subject who sends nothing gets a `silent` alert instead.
    """
    wear, alerts = summary.wear, []
    is_complete = wear.days < today
    is_recent = is_complete & (wear.days >= today - RECENT_DAY_COUNT)
    is_sending = wear.has_data[:, is_recent].sum(axis=1) == RECENT_DAY_COUNT
    for subject in np.flatnonzero(is_sending & ~wear.is_valid[:, is_recent].any(axis=1)).tolist():
        valid_days = wear.days[wear.is_valid[subject] & is_complete]
        day = int(valid_days[-1] + 1 if len(valid_days) else wear.days[wear.has_data[subject]][0])
        # Without a valid day, the first day moves with the start of the days that are read.
        if len(valid_days) or today - day <= RECENT_DAY_COUNT + MAX_PATTERN_AGE_DAYS:
            message = format_no_valid_day(summary, subject, today - 1)
            name = summary.bouts.subjects[subject]
            alerts.append(Alert(name, "unassessed", _compute_noon_ns(day, clock), message))
    return alerts


def _compute_noon_ns(day: int, clock: Clock) -> int:
    noon_ns = day * DAY_NS + DAY_NS // 2
    return noon_ns - (clock.to_local_time_ns(noon_ns) - noon_ns)


def _format_local_time(time_ns: int, clock: Clock) -> str:
    local_s = clock.to_local_time_ns(time_ns) // SECOND_NS
    return f"{datetime.fromtimestamp(local_s, UTC):%H:%M:%S on %Y-%m-%d}"
