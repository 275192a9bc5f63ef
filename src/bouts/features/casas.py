"""The features of UCI's CASAS data sets (Cook, Crandall and Thomas), over windows of sensor events.

There are 14 features plus 2 per room, so 36 for the 11 CASAS locations. They reproduce the
published files, in which `numDistinctSensors` is always 0.
"""

from collections.abc import Sequence

import numpy as np

from bouts.core.arrays import Bools, Floats, Ints
from bouts.core.durations import DAY_NS, SECOND_NS
from bouts.core.jit import compile_inline, compile_kernel
from bouts.data.events import ON, Events

LOCATIONS = (
    "Bathroom", "Bedroom", "Chair", "DiningRoom", "Hall", "Ignore", "Kitchen", "LivingRoom",
    "Office", "OutsideDoor", "WorkArea",
)  # fmt: skip
_WINDOW_FEATURES = (
    "lastSensorEventHours", "lastSensorEventSeconds", "lastSensorDayOfWeek", "windowDuration",
    "timeSinceLastSensorEvent", "prevDominantSensor1", "prevDominantSensor2", "lastSensorID",
    "lastSensorLocation", "lastMotionLocation", "complexity", "activityChange", "areaTransitions",
    "numDistinctSensors",
)  # fmt: skip
_ROOM_FEATURES_OFFSET = len(_WINDOW_FEATURES)
_DAY_S = 86_400
_NEVER_NS = -(1 << 62)


def get_feature_names(rooms: Sequence[str]) -> tuple[str, ...]:
    """Return the column names of `CasasFeatures.extract`."""
    room_features = (f"sensor{kind}-{room}" for kind in ("Count", "ElTime") for room in rooms)
    return (*_WINDOW_FEATURES, *room_features)


class CasasFeatures:
    """A stateful extractor for `rooms` rooms and windows of `window` events.

    The `sensor` of each input event must be a room index.
    """

    def __init__(self, rooms: int, window: int) -> None:
        self._room_count = rooms
        self._window_length = window
        self._has_motion_sensor = np.zeros(rooms, bool)
        # The number of windows so far, then the dominant rooms of the last three blocks of windows.
        self._dominant_state = np.zeros(4, np.int64)
        # A room's entropy term, indexed by its event count. A single event contributes nothing.
        fractions = np.arange(window + 1) / window
        log_fractions = np.log2(fractions, where=fractions > 1 / window, out=np.zeros(window + 1))
        self._entropy_terms = -fractions * log_fractions
        self.reset()

    def reset(self) -> None:
        """Start a new segment. The motion rooms and the dominant rooms persist."""
        self._last_event_ns = np.full(self._room_count, _NEVER_NS)
        self._buffer: Ints = np.empty((4, 0), np.int64)

    def extract(self, events: Events, local_ns: Ints) -> tuple[Floats, Ints]:
        """Return the features and the start time of each window that one of `events` completes."""
        new_columns = [events.time_ns, local_ns, events.sensor, events.state]
        columns = np.ascontiguousarray(np.concatenate([self._buffer, new_columns], axis=1))
        time_ns, local_ns, rooms, states = columns
        window_count = max(len(time_ns) - self._window_length + 1, 0)
        feature_count = _ROOM_FEATURES_OFFSET + 2 * self._room_count
        features = np.empty((window_count, feature_count), np.float32)
        room_counts, room_ages = np.empty((2, self._room_count), np.int64)
        _extract_features(
            time_ns,
            local_ns,
            rooms,
            states,
            self._buffer.shape[1],
            self._entropy_terms,
            self._last_event_ns,
            self._has_motion_sensor,
            self._dominant_state,
            room_counts,
            room_ages,
            features,
        )
        self._buffer = columns[:, window_count:].copy()
        return features, time_ns[:window_count]


@compile_inline
def _compute_elapsed_s(local_ns: Ints, start: int, end: int) -> int:
    """Subtract integer seconds of the day, as published, so the result is less than a day."""
    return (local_ns[end] // SECOND_NS - local_ns[start] // SECOND_NS) % _DAY_S


@compile_kernel
def _extract_features(
    time_ns: Ints,
    local_ns: Ints,
    rooms: Ints,
    states: Ints,
    buffered_count: int,
    entropy_terms: Floats,
    last_event_ns: Ints,
    has_motion_sensor: Bools,
    dominant_state: Ints,
    room_counts: Ints,
    room_ages: Ints,
    out: Floats,
) -> None:
    """Write one row of `out` per window. `room_counts` and `room_ages` are scratch space."""
    window_length, room_count = len(entropy_terms) - 1, len(room_counts)
    for last in range(buffered_count, len(time_ns)):
        last_event_ns[rooms[last]] = time_ns[last]
        has_motion_sensor[rooms[last]] |= states[last] == ON
        first = last - window_length + 1
        if first < 0:
            continue
        for room in range(room_count):
            room_counts[room] = room_ages[room] = 0
        last_motion_room, previous_room, transition_count = -1, -1, 0
        for event in range(first, last + 1):
            event_room = np.uint64(rooms[event])
            room_counts[event_room] += 1
            room_ages[event_room] += last - event
            motion_room = rooms[event] if has_motion_sensor[event_room] else -1
            transition_count += (
                (motion_room != previous_room) & (motion_room >= 0) & (previous_room >= 0)
            )
            last_motion_room = motion_room if motion_room >= 0 else last_motion_room
            previous_room = motion_room
        row, dominant_room, entropy = out[first], 0, 0.0
        for room in range(room_count):
            is_dominant = room_counts[room] > room_counts[dominant_room]
            dominant_room = room if is_dominant else dominant_room
            entropy += entropy_terms[room_counts[room]]
            row[_ROOM_FEATURES_OFFSET + room] = room_counts[room] + 0.01 * room_ages[room]
            idle_s = (time_ns[last] - last_event_ns[room]) // 1000 * 1e-6
            row[_ROOM_FEATURES_OFFSET + room_count + room] = min(idle_s, _DAY_S)
        if dominant_state[0] % window_length == 0:
            dominant_state[3] = dominant_state[2]
            dominant_state[2] = dominant_state[1]
            dominant_state[1] = dominant_room
        dominant_state[0] += 1
        second_of_day = local_ns[last] // SECOND_NS % _DAY_S
        duration_s = _compute_elapsed_s(local_ns, first, last)
        first_half_s = _compute_elapsed_s(local_ns, first, first + window_length // 2)
        # In the order of _WINDOW_FEATURES.
        row[0] = second_of_day // 3600
        row[1] = second_of_day
        row[2] = (local_ns[last] // DAY_NS + 3) % 7  # Monday is 0; 1970-01-01 was a Thursday
        row[3] = duration_s
        row[4] = _compute_elapsed_s(local_ns, last - 1, last)
        row[5] = dominant_state[2]
        row[6] = dominant_state[3]
        row[7] = row[8] = rooms[last]
        row[9] = last_motion_room
        row[10] = entropy
        row[11] = first_half_s / duration_s if duration_s else 0
        row[12] = transition_count
        row[13] = 0
