"""The choice between the interpretations of a label file's times, such as 03/04 or 9.05."""

from dataclasses import replace

import numpy as np
import polars as pl

from bouts.core.clock import Clock
from bouts.core.durations import DAY_NS, UNIT_NS
from bouts.core.errors import InputError
from bouts.core.text import format_count
from bouts.data.recordings import Recording
from bouts.readers.labels.spans import Spans


def choose_interpretation(spans: Spans, recordings: list[Recording]) -> Spans:
    """Return the only alternative that falls within `recordings`, or else the default."""
    dated_recordings = [recording for recording in recordings if recording.clock.dated]
    if _are_unix_times_local(spans, dated_recordings):
        note = (
            f"{spans.display_name}: the recordings' times were read as UTC, since no other offset "
            "puts all labels within them."
        )
        return replace(spans, clock=Clock.for_timestamps(), notes=[*spans.notes, note])
    matches = [
        alternative
        for alternative in spans.alternatives
        if any(_may_overlap(alternative, recording, spans) for recording in dated_recordings)
    ]
    is_undated = recordings and not dated_recordings and not spans.clock.dated
    if not (matches or spans.is_default or is_undated) and len(spans.alternatives) == 1:
        return spans.alternatives[0]
    if len(matches) > 1 or not (matches or spans.is_default or is_undated):
        raise InputError(spans.ambiguity)
    if not matches or not len(matches[0].rows):
        return spans
    (match,) = matches
    first_time = match.clock.format_time(match.rows["start"][0]) if match.clock.dated else None
    note = (
        f"{spans.display_name}: the first time was read as {first_time or 'a time of day'}, "
        "since the labels then fall within the recordings."
    )
    return replace(match, notes=[*match.notes, note])


def finalize_without_recording(spans: Spans) -> Spans:
    """Return the default interpretation, without the rows whose end is unknown."""
    spans = choose_interpretation(spans, [])
    if not (open_count := int(spans.rows["is_open"].sum())):
        return spans
    note = describe_open_rows(spans, open_count)
    return replace(spans, rows=spans.rows.filter(~pl.col("is_open")), notes=[*spans.notes, note])


def describe_open_rows(spans: Spans, open_count: int) -> str:
    return (
        f"{spans.display_name}: {format_count(open_count, 'label')} at the end of an observation "
        "left out, since no row gives the end. Add a row with the time and the label 'end'."
    )


def _are_unix_times_local(spans: Spans, recordings: list[Recording]) -> bool:
    """Return whether Unix times fit recordings without a zone at the UTC offset 0, and only so."""
    is_unix = spans.clock.dated and spans.clock.unit and spans.clock.zone == "UTC"
    if not (is_unix and len(spans.rows) and recordings) or any(r.clock.zone for r in recordings):
        return False
    ranges_ns = np.array(sorted((item.start_ns, item.end_ns) for item in recordings))
    latest_ends_ns = np.maximum.accumulate(ranges_ns[:, 1])
    start_ns, end_ns = spans.rows.select("start", "end").to_numpy().T

    def is_contained(offset_ns: int) -> bool:
        indices = ranges_ns[:, 0].searchsorted(start_ns + offset_ns, "right") - 1
        return bool(((indices >= 0) & (end_ns + offset_ns <= latest_ends_ns[indices])).all())

    offsets_ns = range(-12 * UNIT_NS["h"], 15 * UNIT_NS["h"], 30 * UNIT_NS["min"])
    return is_contained(0) and list(filter(is_contained, offsets_ns)) == [0]


def _may_overlap(alternative: Spans, recording: Recording, default: Spans) -> bool:
    start_ns, end_ns = recording.start_ns, recording.end_ns
    if not alternative.clock.zone:
        start_ns, end_ns = map(recording.clock.to_local_time_ns, (start_ns, end_ns))
    if not default.is_default and alternative.clock.dated:
        # The zone may still be unknown, and the other order of day and month is weeks away.
        start_ns, end_ns = start_ns - DAY_NS, end_ns + DAY_NS
    first_ns, last_ns = alternative.rows["start"], alternative.rows["end"]
    if not alternative.clock.dated:
        shift_ns = -((last_ns - start_ns) // DAY_NS) * DAY_NS
        first_ns, last_ns = first_ns + shift_ns, last_ns + shift_ns
    return ((first_ns <= end_ns) & (last_ns >= start_ns)).any()
