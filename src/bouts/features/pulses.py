"""Stray pulses: a sensor in another room than the resident's turns on once, and nothing follows.

A pet or a draught causes such a pulse, and so does the start of an activity. A pulse is therefore
pending until a second one confirms it, and is removed from the features if none does. Some moves
usually show as a single pulse, such as from the bathroom to bed, and need no confirmation.
"""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bouts.core.arrays import Bools, Floats, Ints
from bouts.core.durations import SECOND_NS
from bouts.core.jit import compile_kernel
from bouts.data.events import CLOSED, OFF, TICK, Events
from bouts.features.habits import HabitFeatures

# How the pending pulse ends before a row. At its timeout it is accepted if it is still on, or if
# the resident's room was active just before it and has been silent since, as after a real move.
_UNRESOLVED, _CONFIRMED, _ACCEPTED, _STRAY = range(4)

_MIN_STAY_NS = 60 * SECOND_NS  # until then the resident is still moving between rooms
_MAX_TRANSIT_NS = 60 * SECOND_NS  # from the last pulse in one room to the first in the next
_CONFIRMATION_TIMEOUT_NS = 180 * SECOND_NS  # motion sensors stay on for up to two minutes
# The count and the fraction of single pulses from which a move needs no confirmation.
_MIN_SINGLE_COUNT, _MIN_SINGLE_FRACTION = 2, 0.2
# A switch such as a front door needs none from any room, if most of its pulses are single and
# follow at least this many different rooms.
_MIN_ORIGIN_COUNT = 4

# Indices of the state of `_PulseTracker`.
_ROOM, _ENTRY_TIME, _ACTIVE_TIME, _STRAY_ROOM = range(4)
_PENDING_SENSOR, _PENDING_TIME, _PENDING_IS_ON = range(4, 7)


class _PulseRows(NamedTuple):
    """Arrays with one element per row."""

    outcome: Ints
    origin_room: Ints  # the resident's room if the row starts a pending pulse, and otherwise -1
    is_in_pulse: Bools  # the row is an event of the pending pulse
    is_pending: Bools  # a pulse is pending after the row


class _PulseTracker:
    """Finds the pending pulses of one segment.

    `rooms` has each switch's room index, and `needs_confirmation` is origin rooms by switches.
    """

    def __init__(self, rooms: Ints, needs_confirmation: Bools) -> None:
        self._rooms, self._needs_confirmation = rooms, needs_confirmation
        self._state = np.array([-1, 0, 0, -1, -1, 0, 0], np.int64)

    def update(self, events: Events) -> _PulseRows:
        """Process events and ticks. A sensor index outside the switches only advances the time."""
        count = len(events.time_ns)
        rows = _PulseRows(
            np.full(count, _UNRESOLVED), np.full(count, -1), *np.zeros((2, count), bool)
        )
        _track_pulses(
            events.time_ns // 1000 * 1000,
            events.sensor,
            events.state,
            self._rooms,
            self._needs_confirmation,
            self._state,
            rows,
        )
        return rows


@compile_kernel
def _track_pulses(
    time_ns: Ints,
    sensors: Ints,
    sensor_states: Ints,
    rooms: Ints,
    needs_confirmation: Bools,
    state: Ints,
    out: _PulseRows,
) -> None:
    for row in range(len(time_ns)):
        now_ns, sensor, pending = time_ns[row], sensors[row], state[_PENDING_SENSOR]
        if pending >= 0 and now_ns - state[_PENDING_TIME] >= _CONFIRMATION_TIMEOUT_NS:
            transit_ns = state[_PENDING_TIME] - state[_ACTIVE_TIME]
            is_accepted = state[_PENDING_IS_ON] != 0 or 0 <= transit_ns <= _MAX_TRANSIT_NS
            out.outcome[row] = _ACCEPTED if is_accepted else _STRAY
            state[_ROOM if is_accepted else _STRAY_ROOM] = rooms[pending]
            state[_PENDING_SENSOR] = pending = -1
        is_switch = 0 <= sensor < len(rooms)
        if is_switch and (sensor_states[row] == OFF or sensor_states[row] == CLOSED):
            if sensor == pending:
                out.is_in_pulse[row], state[_PENDING_IS_ON] = True, False
        elif is_switch and rooms[sensor] == state[_ROOM]:
            state[_STRAY_ROOM], state[_ACTIVE_TIME] = -1, now_ns
        elif is_switch:
            if (
                pending < 0
                and state[_ROOM] >= 0
                and needs_confirmation[state[_ROOM], sensor]
                and now_ns - state[_ENTRY_TIME] >= _MIN_STAY_NS
                and rooms[sensor] != state[_STRAY_ROOM]  # a repeated pulse shows that it was a move
            ):
                out.origin_room[row], out.is_in_pulse[row] = state[_ROOM], True
                state[_PENDING_SENSOR], state[_PENDING_TIME] = sensor, now_ns
                state[_PENDING_IS_ON] = True
            else:
                if pending >= 0:
                    out.outcome[row], state[_PENDING_SENSOR] = _CONFIRMED, -1
                state[_ROOM], state[_ENTRY_TIME], state[_STRAY_ROOM] = rooms[sensor], now_ns, -1
        out.is_pending[row] = state[_PENDING_SENSOR] >= 0


class PulseFilter:
    """`HabitFeatures` of one segment, from which a stray pulse is removed at its timeout.

    While a pulse is pending, a second state runs with ticks instead of the pulse's events.
    """

    def __init__(self, rooms: Ints, gauge_count: int, needs_confirmation: Bools) -> None:
        self._tracker = _PulseTracker(rooms, needs_confirmation)
        self._switch_count = len(rooms)
        self._features = HabitFeatures(rooms, gauge_count)
        self._without_pulse: HabitFeatures | None = None

    def extract(self, events: Events, local_ns: Ints, since_ns: int) -> tuple[Floats, Bools]:
        """Return the rows of `HabitFeatures.extract`, and whether a pulse is pending in each."""
        pulses = self._tracker.update(events)
        is_start = pulses.origin_room >= 0
        filtered = events._replace(sensor=np.where(pulses.is_in_pulse, TICK, events.sensor))
        change_rows = np.flatnonzero(is_start | (pulses.outcome != _UNRESOLVED)).tolist()
        parts = []
        for index, (start, stop) in enumerate(pairwise([0, *change_rows, len(local_ns)])):
            if index:
                if self._without_pulse and pulses.outcome[start] == _STRAY:
                    self._features = self._without_pulse
                self._without_pulse = self._features.copy() if is_start[start] else None
            rows = slice(start, stop)
            # The second state is not needed if this call also has the pulse's confirmation.
            if self._without_pulse and (stop == len(local_ns) or pulses.outcome[stop] == _STRAY):
                self._without_pulse.extract(filtered.select(rows), local_ns[rows], since_ns)
            parts.append(self._features.extract(events.select(rows), local_ns[rows], since_ns))
        features = np.concatenate(parts) if change_rows else parts[0]
        return features, pulses.is_pending[events.sensor < self._switch_count]


def mask_single_pulse_moves(recordings: Iterable[Events], rooms: Ints, room_count: int) -> Bools:
    """Return origin rooms by switches: True for the moves that often show as a single pulse."""
    shape = (room_count, len(rooms))
    counts = np.zeros((*shape, _STRAY + 1), np.int64)
    for events in recordings:
        pulses = _PulseTracker(rooms, np.ones(shape, bool)).update(events)
        outcomes = pulses.outcome[pulses.outcome != _UNRESOLVED]
        rows = np.flatnonzero(pulses.origin_room >= 0)[: len(outcomes)]
        np.add.at(counts, (pulses.origin_room[rows], events.sensor[rows], outcomes), 1)
    totals = counts.sum(axis=-1)
    singles = totals - counts[..., _CONFIRMED]
    is_frequent = singles >= np.maximum(_MIN_SINGLE_COUNT, _MIN_SINGLE_FRACTION * totals)
    is_mostly_single = 2 * singles.sum(axis=0) >= totals.sum(axis=0)
    has_many_origins = np.count_nonzero(singles, axis=0) >= _MIN_ORIGIN_COUNT
    return is_frequent | (is_mostly_single & has_many_origins)
