"""Causal features of a home's sensor event history, for any set of sensors.

A switch is a sensor with on and off states, and a gauge is one that reports numbers. A burst is a
sequence of one switch's events with no interval over 90 s.
"""

from collections.abc import Sequence
from copy import copy
from typing import NamedTuple, Self

import numpy as np

from bouts.core.arrays import Floats, Ints
from bouts.core.durations import DAY_NS, UNIT_NS
from bouts.core.jit import compile_inline, compile_kernel
from bouts.data.events import CLOSED, OFF, Events

# Time constants of the moving averages of each switch's on state.
_TIME_CONSTANTS = {
    "15s": 15.0, "1min": 60.0, "4min": 240.0, "15min": 900.0, "1h": 3600.0, "4h": 14_400.0,
}  # fmt: skip
_TIME_CONSTANTS_S = np.array(list(_TIME_CONSTANTS.values()))
# Per-event decay factors of the moving averages of each switch's fraction of the events.
_EVENT_DECAYS = np.array([0.7, 0.93, 0.99])
_GAUGE_TIME_CONSTANT_S = 10_800.0
_BURST_SIZES = np.array([4.0, 16.0, 48.0, 128.0])
_BURST_GAP_S = 90.0
_SILENCE_THRESHOLDS_S = np.array([600.0, 7200.0])
_MAX_AGE_S = 86_400.0
_NEVER_S = -1e6

_GLOBAL_FEATURES = (
    "hour",
    "hour_from_noon",
    "silence_s",
    "event_sensor",
    "last_was_on",
    "since_10min_silence",
    "since_2h_silence",
)
_TRACK_FEATURES = ("now", "before", "before_that", "stay_s", "last_stay_s", "stay_events")
_BURST_FEATURES = (
    "events",
    "age",
    "before_events",
    "before_age",
    *(f"since_{size:.0f}_events" for size in _BURST_SIZES),
)
_SWITCH_FEATURES = (
    "on",
    "age",
    *(f"on_{name}" for name in _TIME_CONSTANTS),
    "of_3_events",
    "of_15_events",
    "of_100_events",
)
_GLOBAL_WIDTH = len(_GLOBAL_FEATURES)
_TRACK_WIDTH = len(_TRACK_FEATURES)
_BURST_WIDTH = len(_BURST_FEATURES)
_SWITCH_WIDTH = len(_SWITCH_FEATURES)

# Column indices of the arrays in _State. A final plural name is the first of several columns.
_UPDATE_TIME, _LAST_EVENT_TIME, _LAST_WAS_ON, _LAST_SENSOR, _SILENCE_END_TIMES = range(5)
_IS_ON, _EVENT_TIME, _ON_FRACTIONS = range(3)
_EVENT_FRACTIONS = _ON_FRACTIONS + len(_TIME_CONSTANTS)
_CURRENT, _PREVIOUS, _SECOND_PREVIOUS, _ENTRY_TIME, _PREVIOUS_STAY_S, _STAY_EVENTS = range(6)
_BURST_SIZE, _BURST_START, _PREVIOUS_BURST_SIZE, _PREVIOUS_BURST_END, _LARGE_BURST_ENDS = range(5)
_GAUGE_VALUE, _GAUGE_MEAN = range(2)


def get_feature_names(switches: Sequence[str], gauges: Sequence[str]) -> tuple[str, ...]:
    """Return the column names of `HabitFeatures.extract`."""
    return (
        *_GLOBAL_FEATURES,
        *(f"{kind}_{name}" for kind in ("sensor", "room") for name in _TRACK_FEATURES),
        *(f"burst_{name}" for name in _BURST_FEATURES),
        *(f"{sensor} {name}" for sensor in switches for name in _SWITCH_FEATURES),
        *(f"{sensor} above_usual" for sensor in gauges),
    )


class _State(NamedTuple):
    """Where a feature is an age, the state has a time, in seconds since the segment's start."""

    home: Floats  # the last update, the last switch event, and the end of each length of silence
    switches: Floats  # one row per switch, in the order of _SWITCH_FEATURES
    tracks: Floats  # the resident's position by sensor and by room, as in _TRACK_FEATURES
    bursts: Floats  # one row per switch, in the order of _BURST_FEATURES
    gauges: Floats  # one row per gauge: its last value and its moving average


class HabitFeatures:
    """The stateful extractor of one segment. `rooms` has each switch's room index.

    Sensor indices list the switches first. A gauge event updates only that gauge's value, so that
    frequent readings do not dominate the event statistics.
    """

    def __init__(self, rooms: Ints, gauge_count: int) -> None:
        self._rooms = rooms
        self._gauge_count = gauge_count
        home = np.zeros(_SILENCE_END_TIMES + len(_SILENCE_THRESHOLDS_S))
        home[_LAST_SENSOR] = -1
        home[_SILENCE_END_TIMES:] = _NEVER_S
        switches = np.zeros((len(self._rooms), _SWITCH_WIDTH))
        switches[:, _EVENT_TIME] = _NEVER_S
        tracks = np.zeros((2, _TRACK_WIDTH))
        tracks[:, [_CURRENT, _PREVIOUS, _SECOND_PREVIOUS]] = -1
        bursts = np.full((len(self._rooms), _BURST_WIDTH), _NEVER_S)
        bursts[:, [_BURST_SIZE, _PREVIOUS_BURST_SIZE]] = 0
        gauges = np.full((self._gauge_count, 2), np.nan)
        self._state = _State(home, switches, tracks, bursts, gauges)

    def copy(self) -> Self:
        """Return an extractor with an independent copy of the state."""
        duplicate = copy(self)
        duplicate._state = _State._make(array.copy() for array in self._state)
        return duplicate

    def extract(self, events: Events, local_ns: Ints, since_ns: int) -> Floats:
        """Return one row per tick and per switch event. `since_ns` is the segment's start."""
        switch_count = len(self._rooms)
        row_count = np.count_nonzero(events.sensor < switch_count)
        fixed_width = _GLOBAL_WIDTH + 2 * _TRACK_WIDTH + _BURST_WIDTH
        feature_count = fixed_width + switch_count * _SWITCH_WIDTH + self._gauge_count
        features = np.empty((row_count, feature_count), np.float32)
        time_s = (events.time_ns // 1000 - since_ns // 1000) * 1e-6
        hours = local_ns % DAY_NS // 1000 * (1000 / UNIT_NS["h"])
        _extract_features(
            time_s,
            hours,
            events.sensor,
            events.state,
            events.number,
            self._rooms,
            self._state,
            features,
        )
        return features


def get_silence_s(features: Floats) -> Floats:
    """Return each row's time since the last switch event; infinite until a switch turns on."""
    is_event = features[:, _GLOBAL_FEATURES.index("event_sensor")] >= 0
    silence_s = np.where(is_event, 0, features[:, _GLOBAL_FEATURES.index("silence_s")])
    return np.where(features[:, _GLOBAL_WIDTH + _CURRENT] < 0, np.inf, silence_s)


@compile_kernel
def _extract_features(
    time_s: Floats,
    hours: Floats,
    sensors: Ints,
    sensor_states: Ints,
    values: Floats,
    rooms: Ints,
    state: _State,
    out: Floats,
) -> None:
    home, row_index = state.home, 0
    for event in range(len(time_s)):
        now_s, sensor = time_s[event], sensors[event]
        _decay_averages(state, now_s - home[_UPDATE_TIME])
        home[_UPDATE_TIME] = now_s
        silence_s = now_s - home[_LAST_EVENT_TIME]
        if sensor >= len(rooms):
            gauge = state.gauges[sensor - len(rooms)]
            if not np.isnan(values[event]):
                gauge[_GAUGE_VALUE] = values[event]
            if np.isnan(gauge[_GAUGE_MEAN]):
                gauge[_GAUGE_MEAN] = gauge[_GAUGE_VALUE]
            continue
        if sensor >= 0:
            is_on = sensor_states[event] != OFF and sensor_states[event] != CLOSED
            _record_switch_event(state, now_s, sensor, is_on, silence_s)
            _update_track(state.tracks[0], now_s, sensor, is_on)
            _update_track(state.tracks[1], now_s, rooms[sensor], is_on)
        # In the order of _GLOBAL_FEATURES.
        row = out[row_index]
        row[0] = hours[event]
        row[1] = (hours[event] + 12) % 24
        row[2] = silence_s
        row[3] = sensor
        row[4] = home[_LAST_WAS_ON]
        row[5] = _compute_age_s(now_s, home[_SILENCE_END_TIMES])
        row[6] = _compute_age_s(now_s, home[_SILENCE_END_TIMES + 1])
        _write_state_features(state, now_s, row[_GLOBAL_WIDTH:])
        row_index += 1


@compile_inline
def _compute_age_s(now_s: float, time_s: float) -> float:
    return min(now_s - time_s, _MAX_AGE_S)


@compile_inline
def _decay_averages(state: _State, elapsed_s: float) -> None:
    """Advance the time-weighted moving averages by `elapsed_s`."""
    switches = state.switches
    for index in range(len(_TIME_CONSTANTS_S)):
        column = _ON_FRACTIONS + index
        decay = np.exp(-elapsed_s / _TIME_CONSTANTS_S[index])
        for sensor in range(len(switches)):
            average = switches[sensor, column] * decay + switches[sensor, _IS_ON] * (1 - decay)
            switches[sensor, column] = average if average > 1e-9 else 0.0
    for gauge in state.gauges:
        deviation = gauge[_GAUGE_VALUE] - gauge[_GAUGE_MEAN]
        gauge[_GAUGE_MEAN] += deviation * (1 - np.exp(-elapsed_s / _GAUGE_TIME_CONSTANT_S))


@compile_inline
def _record_switch_event(
    state: _State, now_s: float, sensor: int, is_on: bool, silence_s: float
) -> None:
    home, switches, burst = state.home, state.switches, state.bursts[sensor]
    for index in range(len(_SILENCE_THRESHOLDS_S)):
        if silence_s > _SILENCE_THRESHOLDS_S[index]:
            home[_SILENCE_END_TIMES + index] = now_s
    previous_event_s = switches[sensor, _EVENT_TIME]
    if now_s - previous_event_s > _BURST_GAP_S:
        for index in range(len(_BURST_SIZES)):
            if burst[_BURST_SIZE] >= _BURST_SIZES[index]:
                burst[_LARGE_BURST_ENDS + index] = previous_event_s
        burst[_PREVIOUS_BURST_SIZE] = burst[_BURST_SIZE]
        burst[_PREVIOUS_BURST_END] = previous_event_s
        burst[_BURST_SIZE] = 0
        burst[_BURST_START] = now_s
    burst[_BURST_SIZE] += 1
    home[_LAST_EVENT_TIME] = now_s
    home[_LAST_WAS_ON] = is_on
    home[_LAST_SENSOR] = sensor
    switches[sensor, _IS_ON] = is_on
    switches[sensor, _EVENT_TIME] = now_s
    for index in range(len(_EVENT_DECAYS)):
        column, decay = _EVENT_FRACTIONS + index, _EVENT_DECAYS[index]
        for switch in range(len(switches)):
            average = switches[switch, column] * decay + (switch == sensor) * (1 - decay)
            switches[switch, column] = average if average > 1e-9 else 0.0


@compile_inline
def _update_track(track: Floats, now_s: float, position: int, is_on: bool) -> None:
    """Move the resident to `position` on an on event. An off event means only that motion ended."""
    if is_on and position != track[_CURRENT]:
        track[_SECOND_PREVIOUS] = track[_PREVIOUS]
        track[_PREVIOUS] = track[_CURRENT]
        track[_CURRENT] = position
        track[_PREVIOUS_STAY_S] = now_s - track[_ENTRY_TIME]
        track[_ENTRY_TIME] = now_s
        track[_STAY_EVENTS] = 0
    track[_STAY_EVENTS] += 1


@compile_inline
def _write_state_features(state: _State, now_s: float, out: Floats) -> None:
    """Write the track, burst, switch and gauge features, converting times to ages."""
    offset = 0
    for track in state.tracks:
        for column in range(_TRACK_WIDTH):
            out[offset + column] = now_s - track[column] if column == _ENTRY_TIME else track[column]
        offset += _TRACK_WIDTH
    last_sensor = int(state.home[_LAST_SENSOR])
    for column in range(_BURST_WIDTH):
        value = state.bursts[last_sensor, column] if last_sensor >= 0 else 0.0
        is_count = (column == _BURST_SIZE) | (column == _PREVIOUS_BURST_SIZE)
        out[offset + column] = value if is_count else _compute_age_s(now_s, value)
    offset += _BURST_WIDTH
    for switch in state.switches:
        for column in range(_SWITCH_WIDTH):
            out[offset + column] = switch[column]
        out[offset + _EVENT_TIME] = _compute_age_s(now_s, switch[_EVENT_TIME])
        offset += _SWITCH_WIDTH
    for gauge in state.gauges:
        value = gauge[_GAUGE_VALUE]
        out[offset] = 0.0 if np.isnan(value) else value - gauge[_GAUGE_MEAN]
        offset += 1
