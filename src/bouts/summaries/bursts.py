"""Scaling the bouts in periodic bursts to the time that the bursts sample."""

from dataclasses import replace

import numpy as np

from bouts.core.arrays import Ints, find_run_starts
from bouts.core.durations import UNIT_NS
from bouts.data.bursts import BurstSchedule, find_schedule
from bouts.summaries.days import Bouts

_MAX_PERIOD_NS = 2 * UNIT_NS["h"]
_NEIGHBOUR_COUNT = 5  # the intervals whose median is the period, which may change at night
_PERIOD_TOLERANCE = 0.1
# Bursts that movement triggers, like a detector's events, are no sample of the day.
_MIN_PERIODIC_FRACTION = 0.6


def scale_bursts(bouts: Bouts) -> tuple[Bouts, dict[str, BurstSchedule]]:
    """Stretch each burst over its period. Return the bouts, and each such subject's schedule.

    This is instantaneous sampling: a label's fraction of the bursts estimates its fraction of the
    time. A missed burst remains unobserved time.
    """
    start_ns, end_ns, schedules = bouts.start_ns.copy(), bouts.end_ns.copy(), {}
    is_scaled = np.zeros(len(start_ns), bool)
    first_rows = find_run_starts(bouts.subject) if len(start_ns) else start_ns
    for rows in map(slice, first_rows, [*first_rows[1:], None]):
        if schedule := _stretch_in_place(start_ns[rows], end_ns[rows]):
            schedules[bouts.subjects[bouts.subject[rows.start]]] = schedule
            is_scaled[rows] = True
    if not schedules:
        return bouts, {}
    # Successive bursts with one label become one bout.
    continues = is_scaled[1:] & (start_ns[1:] == end_ns[:-1])
    continues &= (np.diff(bouts.label) == 0) & (np.diff(bouts.subject) == 0)
    merged = replace(bouts, start_ns=start_ns).select_rows(np.append(True, ~continues))
    return replace(merged, end_ns=end_ns[np.append(~continues, True)]), schedules


def _stretch_in_place(start_ns: Ints, end_ns: Ints) -> BurstSchedule | None:
    """Stretch one subject's bouts and return their schedule, if they lie in periodic bursts."""
    is_first = np.append(True, start_ns[1:] != end_ns[:-1])
    first_ns, last_ns = start_ns[is_first], end_ns[np.append(is_first[1:], True)]
    schedule = find_schedule(first_ns, last_ns)
    if schedule is None or schedule.period_ns > _MAX_PERIOD_NS:
        return None
    from scipy.ndimage import median_filter

    intervals_ns = np.diff(first_ns)
    periods_ns = median_filter(intervals_ns, _NEIGHBOUR_COUNT, mode="mirror").clip(
        0, _MAX_PERIOD_NS
    )
    is_periodic = np.abs(intervals_ns - periods_ns) <= _PERIOD_TOLERANCE * periods_ns
    if is_periodic.mean() < _MIN_PERIODIC_FRACTION:
        return None
    spans_ns = np.where(is_periodic, intervals_ns, np.minimum(intervals_ns, periods_ns))
    durations_ns = np.maximum(last_ns - first_ns, 1)
    spans_ns = np.maximum(np.append(spans_ns, periods_ns[-1]), durations_ns)
    burst = is_first.cumsum() - 1
    for time_ns in (start_ns, end_ns):
        fractions = (time_ns - first_ns[burst]) / durations_ns[burst]
        time_ns[:] = first_ns[burst] + np.rint(fractions * spans_ns[burst]).astype(np.int64)
    return schedule
