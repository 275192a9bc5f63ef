"""Bursts: short segments of one duration, which a logger records at intervals to save power."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bouts.core.arrays import Ints
from bouts.core.durations import SECOND_NS
from bouts.data.recordings import Recording, SignalRecording

MAX_BURST_NS = 60 * SECOND_NS
_MIN_BURST_COUNT = 5
_MIN_CLIP_COUNT = 10
# At least this fraction of the segments must last the median duration, within the tolerance.
_MIN_REGULAR_FRACTION, _DURATION_TOLERANCE = 0.8, 0.1
_MAX_DUTY_CYCLE = 0.6


class BurstSchedule(NamedTuple):
    """The median duration of a burst, and the median time between the starts of two."""

    duration_ns: int
    period_ns: int


def _find_regular_duration_ns(durations_ns: Ints, min_count: int) -> int | None:
    if len(durations_ns) < min_count:
        return None
    median_ns = int(np.median(durations_ns))
    is_regular = np.abs(durations_ns - median_ns) <= _DURATION_TOLERANCE * median_ns
    is_burst = 0 < median_ns <= MAX_BURST_NS and is_regular.mean() >= _MIN_REGULAR_FRACTION
    return median_ns if is_burst else None


def find_schedule(start_ns: Ints, end_ns: Ints) -> BurstSchedule | None:
    """Return the schedule of segments that are in order of time, or None unless they are bursts."""
    if not (duration_ns := _find_regular_duration_ns(end_ns - start_ns, _MIN_BURST_COUNT)):
        return None
    period_ns = int(np.median(np.diff(start_ns)))
    is_sparse = duration_ns <= _MAX_DUTY_CYCLE * period_ns
    return BurstSchedule(duration_ns, period_ns) if is_sparse else None


def measure_schedule(recording: Recording) -> BurstSchedule | None:
    """Return the schedule of a recording's first chunk, or None if the recording is continuous."""
    observed_ns = recording.row_count * recording.step_ns
    # The last burst has no gap after it, which raises the observed fraction.
    is_dense = observed_ns > (_MAX_DUTY_CYCLE + 0.1) * (recording.end_ns - recording.start_ns)
    if is_dense or not isinstance(recording, SignalRecording):
        return None
    time_ns = next(recording.chunks(recording.channels[:1])).time_ns
    last_rows = np.flatnonzero(np.diff(time_ns) > recording.default_max_gap_ns)
    end_ns = time_ns[np.append(last_rows, -1)] + recording.step_ns
    return find_schedule(time_ns[np.append(0, last_rows + 1)], end_ns)


def find_clip_duration_ns(recordings: Sequence[Recording]) -> int | None:
    """Return the duration of recordings that are each one burst, or None for any others."""
    durations_ns = np.array([item.end_ns - item.start_ns for item in recordings])
    return _find_regular_duration_ns(durations_ns, _MIN_CLIP_COUNT)


def measure_burst_duration_ns(recordings: Sequence[Recording]) -> int | None:
    """Return the median duration of a burst, or None unless most `recordings` are of bursts."""
    if duration_ns := find_clip_duration_ns(recordings):
        return duration_ns
    durations_ns = [item.duration_ns for item in map(measure_schedule, recordings) if item]
    return int(np.median(durations_ns)) if 2 * len(durations_ns) > len(recordings) else None
