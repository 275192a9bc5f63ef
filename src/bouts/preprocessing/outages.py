"""Outages: the intervals in which a home's sensors could not report.

Silence alone is no outage, since a resident may be asleep or away. It is one when it lasts beyond
a timeout, which is short while a periodic sensor is due or while many switches are unavailable.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from bouts.core.arrays import Bools, Ints
from bouts.core.durations import DAY_NS, UNIT_NS
from bouts.core.jit import compile_kernel
from bouts.core.text import normalize_name
from bouts.data.events import AVAILABLE, NUMBER, UNAVAILABLE, Events, is_gauge
from bouts.data.recordings import EventRecording

MAX_PERIODIC_SENSORS = 100
ALL_SENSORS = "*"  # the key of the timeout that applies while every periodic sensor reports
_MINUTE_NS = UNIT_NS["min"]
_UNAVAILABLE_TIMEOUT_NS = 5 * _MINUTE_NS  # longer than a restart of Home Assistant
# A report this soon after a switch's event may be triggered by it, such as a light level.
_TRIGGER_DELAY_NS = 10 * UNIT_NS["s"]
_MIN_TIMEOUT_NS = 15 * _MINUTE_NS
_MAX_TIMEOUT_NS = DAY_NS
_MIN_INTERVAL_COUNT = 20
_TIMEOUT_PERIODS = 5  # so that four lost reports in sequence are no outage
_LONG_INTERVAL_FACTOR = 2.5
_DAYS_PER_TOLERATED_OUTAGE = 4
_NEVER_NS = np.iinfo(np.int64).max

# Indices of the scalars in the state of `OutageMonitor`.
_SILENCE_DEADLINE, _UNAVAILABLE_DEADLINE, _UNAVAILABLE_COUNT, _SWITCH_TIME = range(4)


LONG_SILENCE = "unusually long silence"  # the cause that may also be a real absence


class Outage(NamedTuple):
    """An interval without observation."""

    start_ns: int
    end_ns: int
    cause: str


def estimate_timeouts_ns(recordings: Sequence[EventRecording]) -> dict[str, int]:
    """Return, for each periodic sensor, the time without a report that shows an outage.

    A gauge is periodic if it reports throughout the day, even if only on a change of its value.
    A switch is periodic only if its intervals are regular. Several sensors together are silent
    for less time than each alone, which gives the timeout of ALL_SENSORS.
    """
    intervals: dict[str, list[Ints]] = {}
    numeric_counts: dict[str, int] = {}
    for recording in recordings:
        events, sensors = Events.from_frame(recording.events)
        order = np.argsort(events.sensor, kind="stable")
        groups = np.split(order, np.bincount(events.sensor).cumsum()[:-1])
        for (name, _), rows in zip(sensors, groups, strict=True):
            intervals.setdefault(name, []).append(np.diff(events.time_ns[rows]))
            numeric_count = np.count_nonzero(events.state[rows] == NUMBER)
            numeric_counts[name] = numeric_counts.get(name, 0) + int(numeric_count)
    timeouts_ns = {}
    for name, parts in intervals.items():
        if len(interval_ns := np.concatenate(parts)) < _MIN_INTERVAL_COUNT:
            continue
        timeout_ns, is_regular = _estimate_timeout_ns(interval_ns)
        is_periodic = is_regular or is_gauge(numeric_counts[name], len(interval_ns))
        if is_periodic and timeout_ns <= _MAX_TIMEOUT_NS:
            timeouts_ns[name] = timeout_ns
    names = sorted(timeouts_ns, key=lambda name: (timeouts_ns[name], name))[:MAX_PERIODIC_SENSORS]
    timeouts_ns = {name: timeouts_ns[name] for name in names}
    if len(names) > 1:
        reports = (item.events.filter(pl.col("sensor").is_in(names)) for item in recordings)
        interval_ns = np.concatenate([np.diff(frame["time"].to_numpy()) for frame in reports])
        timeouts_ns[ALL_SENSORS], _ = _estimate_timeout_ns(interval_ns)
    return timeouts_ns


def _estimate_timeout_ns(interval_ns: Ints) -> tuple[int, bool]:
    """Return the timeout in whole minutes, and whether the intervals are regular."""
    periods_ns = _TIMEOUT_PERIODS * float(np.median(interval_ns))
    long_ns = _LONG_INTERVAL_FACTOR * _find_long_interval_ns(interval_ns)
    timeout_ns = min(max(periods_ns, long_ns, _MIN_TIMEOUT_NS), 2 * _MAX_TIMEOUT_NS)
    return round(timeout_ns / _MINUTE_NS) * _MINUTE_NS, long_ns <= periods_ns


def _find_long_interval_ns(interval_ns: Ints) -> int:
    """Return the maximum interval, apart from the few that may be outages themselves."""
    day_count = int(np.minimum(interval_ns, DAY_NS).sum()) // DAY_NS
    outage_count = min(1 + day_count // _DAYS_PER_TOLERATED_OUTAGE, len(interval_ns) // 10)
    return int(np.sort(interval_ns)[-1 - outage_count])


class OutageMonitor:
    """Computes, row by row, the time at which an outage starts unless another event arrives.

    A periodic sensor's timeout applies from its first report that no switch triggered, and only
    while it reports within the timeout, so a thermometer with an empty battery causes one outage at
    most. While at least half of `switches` are unavailable, only a switch's event postpones it.
    """

    def __init__(
        self, max_gap_ns: int, timeouts_ns: Mapping[str, int], switches: Sequence[str]
    ) -> None:
        self._max_gap_ns = max_gap_ns
        self._joint_timeout_ns = timeouts_ns.get(ALL_SENSORS, max_gap_ns)
        names = [name for name in timeouts_ns if name != ALL_SENSORS]
        self._periodic_indices = {normalize_name(name): i for i, name in enumerate(names)}
        self._switch_indices = {normalize_name(name): i for i, name in enumerate(switches)}
        self._timeouts_ns = np.array([timeouts_ns[name] for name in names], np.int64)
        self._expiries_ns = np.full(len(names), -_NEVER_NS)
        self._is_unavailable = np.zeros(len(switches), bool)
        self._scalars = np.array([-_NEVER_NS, _NEVER_NS, 0, -_NEVER_NS])

    @property
    def deadline_ns(self) -> int:
        """The deadline after the last row."""
        return int(min(self._scalars[_SILENCE_DEADLINE], self._scalars[_UNAVAILABLE_DEADLINE]))

    def update(self, events: Events, sensors: Sequence[tuple[str, str]]) -> tuple[Ints, Bools]:
        """Return the deadline after each row, and whether unavailable switches determine it."""
        names = [normalize_name(name) for name, _ in sensors]
        periodic_indices, switch_indices = (
            np.array([indices.get(name, -1) for name in names], np.int64)[events.sensor]
            for indices in (self._periodic_indices, self._switch_indices)
        )
        deadlines_ns = np.empty((2, len(events.time_ns)), np.int64)
        _compute_deadlines(
            events.time_ns // 1000 * 1000,
            events.state,
            periodic_indices,
            switch_indices,
            self._max_gap_ns,
            self._joint_timeout_ns,
            self._timeouts_ns,
            self._expiries_ns,
            self._is_unavailable,
            self._scalars,
            deadlines_ns,
        )
        silence_ns, unavailable_ns = deadlines_ns
        return np.minimum(silence_ns, unavailable_ns), unavailable_ns < silence_ns


@compile_kernel
def _compute_deadlines(
    time_ns: Ints,
    states: Ints,
    periodic_indices: Ints,
    switch_indices: Ints,
    max_gap_ns: int,
    joint_timeout_ns: int,
    timeouts_ns: Ints,
    expiries_ns: Ints,
    is_unavailable: Bools,
    scalars: Ints,
    out: Ints,
) -> None:
    for row in range(len(time_ns)):
        now_ns, periodic, switch = time_ns[row], periodic_indices[row], switch_indices[row]
        is_event = states[row] != UNAVAILABLE and states[row] != AVAILABLE
        if periodic >= 0:
            is_spontaneous = now_ns - _TRIGGER_DELAY_NS > scalars[_SWITCH_TIME]
            if states[row] == UNAVAILABLE:
                expiries_ns[periodic] = now_ns
            elif is_event and (is_spontaneous or now_ns < expiries_ns[periodic]):
                expiries_ns[periodic] = now_ns + timeouts_ns[periodic]
        if is_event:
            timeout_ns, reporting_count = max_gap_ns, 0
            for index in range(len(timeouts_ns)):
                if now_ns < expiries_ns[index]:
                    timeout_ns = min(timeout_ns, timeouts_ns[index])
                    reporting_count += 1
            if reporting_count == len(timeouts_ns):
                timeout_ns = min(timeout_ns, joint_timeout_ns)
            scalars[_SILENCE_DEADLINE] = now_ns + timeout_ns
        if switch >= 0:
            scalars[_SWITCH_TIME] = now_ns
            if is_unavailable[switch] != (states[row] == UNAVAILABLE):
                is_unavailable[switch] = not is_unavailable[switch]
                scalars[_UNAVAILABLE_COUNT] += 1 if is_unavailable[switch] else -1
            if 2 * scalars[_UNAVAILABLE_COUNT] < len(is_unavailable):
                scalars[_UNAVAILABLE_DEADLINE] = _NEVER_NS
            elif is_event or scalars[_UNAVAILABLE_DEADLINE] == _NEVER_NS:
                scalars[_UNAVAILABLE_DEADLINE] = now_ns + _UNAVAILABLE_TIMEOUT_NS
        out[0, row] = scalars[_SILENCE_DEADLINE]
        out[1, row] = scalars[_UNAVAILABLE_DEADLINE]


def mask_observed_events(events: Events, deadline_ns: Ints) -> Bools:
    """Return True for the rows that are events, and do not lie within an outage."""
    is_event = (events.state != UNAVAILABLE) & (events.state != AVAILABLE)
    return is_event & (events.time_ns < deadline_ns)


def find_outages(recording: EventRecording) -> list[Outage]:
    """Return the outages of `recording` in order, each from the last event before it to the next.

    The recording's own intervals give the timeouts. This also reports a silence of over a day that
    is far longer than the recording's others, although a model takes that as observed time.
    """
    events, sensors = Events.from_frame(recording.merge_availability())
    numeric_counts = np.bincount(events.sensor, events.state == NUMBER)
    counts = zip(sensors, numeric_counts, np.bincount(events.sensor), strict=True)
    switches = [name for (name, _), numeric, total in counts if not is_gauge(numeric, total)]
    max_gap_ns = recording.default_max_gap_ns
    if len(interval_ns := np.diff(recording.events["time"].to_numpy())) >= _MIN_INTERVAL_COUNT:
        long_ns = round(_LONG_INTERVAL_FACTOR * _find_long_interval_ns(interval_ns))
        max_gap_ns = min(max(long_ns, _MAX_TIMEOUT_NS), max_gap_ns)
    monitor = OutageMonitor(max_gap_ns, estimate_timeouts_ns([recording]), switches)
    deadline_ns, is_unavailable = monitor.update(events, sensors)
    time_ns = events.time_ns // 1000 * 1000
    event_rows = np.flatnonzero(mask_observed_events(events, deadline_ns))
    expired_rows = np.flatnonzero(time_ns[1:] >= deadline_ns[:-1])
    positions, first_indices = np.unique(
        event_rows.searchsorted(expired_rows, "right"), return_index=True
    )
    edges_ns = [recording.start_ns, *time_ns[event_rows].tolist(), recording.end_ns // 1000 * 1000]
    outages = []
    for position, row in zip(positions, expired_rows[first_indices], strict=True):
        start_ns, end_ns = edges_ns[position], edges_ns[position + 1]
        if is_unavailable[row]:
            cause = "sensors unavailable"
        elif deadline_ns[row] - start_ns < max_gap_ns:
            cause = "periodic sensors silent"
        elif end_ns - start_ns < recording.default_max_gap_ns:
            cause = LONG_SILENCE
        else:
            cause = "no events"
        if end_ns - start_ns >= _UNAVAILABLE_TIMEOUT_NS:
            outages.append(Outage(start_ns, end_ns, cause))
    return outages
