"""The feature extraction stages for sensor events. Their features depend on all earlier events."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from bouts.core.arrays import Array, Floats, Ints
from bouts.core.clock import Clock
from bouts.core.durations import UNIT_NS
from bouts.core.settings import Zone
from bouts.core.text import clean_text, format_count, join_names, match_name, normalize_name
from bouts.data.events import TICK, Events
from bouts.data.recordings import Recording
from bouts.features import casas, habits
from bouts.features.base import FeatureExtractor
from bouts.features.pulses import PulseFilter
from bouts.stage import StageState
from bouts.windows.base import WindowBatch, WindowTimes
from bouts.windows.events import PENDING_COLUMN, SILENCE_COLUMN, TICK_COLUMN, EventBatch

# As the CASAS features were published, numeric readings count as events only in this location.
CASAS_NUMERIC_LOCATION = "Ignore"
_UNUSED = -2  # the index of a sensor whose events only show that the segment continues
_MAX_CACHED_SENSORS = 10_000


def find_room(sensor: str, rooms: Mapping[str, str], data_room: str = "") -> str:
    """Return the last match of `sensor` in `rooms`, or else `data_room`, or else `sensor`."""
    matches = [room for pattern, room in rooms.items() if match_name(sensor, pattern)]
    return clean_text(matches[-1]) if matches else data_room or sensor


class EventFeatures(FeatureExtractor):
    """The settings that both sets of event features have.

    The layout's channels are the sensors. `gauges` are those that report numbers, and the others
    are switches. `rooms` maps sensor name patterns to `locations`.
    """

    INPUT = "event_windows"

    gauges: tuple[str, ...] = ()
    rooms: dict[str, str] = Field(default_factory=dict)
    locations: tuple[str, ...] = ()
    timezone: Zone | None = None

    @property
    def switches(self) -> tuple[str, ...]:
        """The sensors that report states."""
        return tuple(name for name in self.layout.channels if name not in self.gauges)

    @property
    def min_event_count(self) -> int:
        """The number of events that the first window needs."""
        return 1

    @model_validator(mode="after")
    def _check_gauges(self) -> Self:
        if not set(self.gauges) <= set(self.layout.channels):
            raise ValueError("Every gauge must be one of the channels.")
        return self

    def explain_no_windows(self, recording: Recording, max_segment_ns: int) -> str | None:
        return (
            f"{recording.display_name} gives no window: it has "
            f"{format_count(recording.row_count, 'event')}, and one needs {self.min_event_count} "
            "from known sensors."
        )


class _FeatureRows(NamedTuple):
    """Each window's features, anchoring event, start, and further columns."""

    features: Floats
    anchors: Events
    start_ns: Ints
    columns: Mapping[str, Array]


class _EventFeatureState(StageState, ABC):
    """Maps sensor names to the indices that a kernel uses, and turns events into windows."""

    def __init__(self, stage: EventFeatures) -> None:
        self._stage = stage
        sensors = (*stage.switches, *stage.gauges)
        self._switch_count = len(stage.switches)
        self._sensor_indices = {normalize_name(name): i for i, name in enumerate(sensors)}
        self._location_indices = {normalize_name(name): i for i, name in enumerate(stage.locations)}
        self._index_cache: dict[tuple[str, str], int] = {}
        self._unknown_sensors: list[str] = []

    def push(self, batch: EventBatch, /) -> Iterable[WindowBatch]:
        # The appended element is the one that the index TICK selects.
        indices = np.array([*(self._get_index(*sensor) for sensor in batch.sensors), TICK])
        events = batch.events._replace(sensor=indices[batch.events.sensor])
        if (is_unused := events.sensor == _UNUSED).any():
            events = events.select(np.flatnonzero(~is_unused))
        zone = batch.clock.zone and (self._stage.timezone or batch.clock.zone)
        local_ns = Clock.for_timestamps(zone).to_local_ns(events.time_ns)
        features, events, start_ns, columns = self._extract(
            events, local_ns, batch.segment.start_ns
        )
        if batch.segment.end_ns is not None:
            self._reset()
        # Nanoseconds only keep simultaneous events in order, so output times omit them.
        start_ns, end_ns = start_ns // 1000 * 1000, events.time_ns // 1000 * 1000
        times = WindowTimes(
            start_ns=start_ns,
            end_ns=end_ns,
            anchor_ns=events.time_ns,
            label_start_ns=end_ns,
            label_end_ns=end_ns,
            context_start_ns=start_ns,
            decided_ns=end_ns,
        )
        windows = WindowBatch(
            times=times,
            segment=batch.segment,
            samples=features,
            start_indices=np.arange(len(features)),
            columns={TICK_COLUMN: events.sensor == TICK, **columns},
        )
        return (windows,)

    def get_warnings(self) -> Mapping[str, Iterable[str]]:
        return {"Sensors unknown to the model were ignored": self._unknown_sensors}

    def _get_index(self, sensor: str, room: str) -> int:
        if (index := self._index_cache.get((sensor, room))) is not None:
            return index
        sensor_index = self._sensor_indices.get(normalize_name(sensor), _UNUSED)
        index = self._find_index(sensor, room, sensor_index)
        if len(self._index_cache) < _MAX_CACHED_SENSORS:
            self._index_cache[sensor, room] = index
            if sensor_index == index == _UNUSED:
                self._unknown_sensors.append(sensor)
        return index

    @abstractmethod
    def _find_index(self, sensor: str, room: str, sensor_index: int) -> int:
        """Return the index under which the kernel sees the events of `sensor`, or _UNUSED."""

    @abstractmethod
    def _extract(self, events: Events, local_ns: Ints, segment_start_ns: int) -> _FeatureRows:
        """Return the windows that `events` anchor."""

    @abstractmethod
    def _reset(self) -> None:
        """Forget the segment that has ended."""


class HabitExtractor(EventFeatures):
    """The features `habits`: each sensor's recent activity, at several time scales.

    Stray pulses are removed, unless `single_pulse_moves` is None. It lists for a switch the
    locations from which a move to it needs no confirmation.
    """

    NAME = "habit_features"

    single_pulse_moves: dict[str, tuple[str, ...]] | None = None

    @property
    def feature_names(self) -> tuple[str, ...]:
        return habits.get_feature_names(self.switches, self.gauges)

    @property
    def lookback_ns(self) -> int:
        """The longest time constant of the exponential averages, which have no finite lookback."""
        return 4 * UNIT_NS["h"]

    def create_state(self, recording: Recording | None = None) -> StageState:
        return _HabitState(self)

    def find_problem(self, recording: Recording) -> str | None:
        sensors = self.layout.channels
        if set(map(normalize_name, recording.channels)) & set(map(normalize_name, sensors)):
            return None
        return (
            f"{recording.display_name} has none of the model's sensors ({join_names(sensors)}); it "
            f"has {join_names(recording.channels)}. A model is valid for the home that it learned."
        )


class _HabitState(_EventFeatureState):
    def __init__(self, stage: HabitExtractor) -> None:
        super().__init__(stage)
        rooms = (normalize_name(find_room(name, stage.rooms)) for name in stage.switches)
        self._rooms = np.array([self._location_indices.get(room, 0) for room in rooms], np.int64)
        moves = stage.single_pulse_moves
        shape = (max(len(stage.locations), 1), self._switch_count)
        self._needs_confirmation = np.full(shape, moves is not None)
        for index, switch in enumerate(stage.switches):
            for origin in (moves or {}).get(switch, ()):
                if (room := self._location_indices.get(normalize_name(origin))) is not None:
                    self._needs_confirmation[room, index] = False
        self._reset()

    def _find_index(self, sensor: str, room: str, sensor_index: int) -> int:
        return sensor_index

    def _extract(self, events: Events, local_ns: Ints, segment_start_ns: int) -> _FeatureRows:
        features, is_pending = self._features.extract(events, local_ns, segment_start_ns)
        anchors = events.select(np.flatnonzero(events.sensor < self._switch_count))
        start_ns = np.maximum(anchors.time_ns - self._stage.lookback_ns, segment_start_ns)
        columns = {SILENCE_COLUMN: habits.get_silence_s(features), PENDING_COLUMN: is_pending}
        return _FeatureRows(features, anchors, start_ns, columns)

    def _reset(self) -> None:
        gauge_count = len(self._stage.gauges)
        self._features = PulseFilter(self._rooms, gauge_count, self._needs_confirmation)


class CasasExtractor(EventFeatures):
    """The features `casas`, of the last `event_count` events by location."""

    NAME = "casas_features"

    event_count: int = Field(ge=2, le=10_000)

    @property
    def feature_names(self) -> tuple[str, ...]:
        return casas.get_feature_names(self.locations)

    @property
    def min_event_count(self) -> int:
        return self.event_count

    @property
    def overlap_count(self) -> int:
        return self.event_count - 1

    def create_state(self, recording: Recording | None = None) -> StageState:
        return _CasasState(self)


class _CasasState(_EventFeatureState):
    def __init__(self, stage: CasasExtractor) -> None:
        super().__init__(stage)
        self._features = casas.CasasFeatures(len(stage.locations), stage.event_count)

    def _find_index(self, sensor: str, room: str, sensor_index: int) -> int:
        location = find_room(sensor, self._stage.rooms, room)
        if sensor_index >= self._switch_count and location != CASAS_NUMERIC_LOCATION:
            return _UNUSED
        return self._location_indices.get(normalize_name(location), _UNUSED)

    def _extract(self, events: Events, local_ns: Ints, segment_start_ns: int) -> _FeatureRows:
        if (is_tick := events.sensor == TICK).any():  # the kernel indexes locations by sensor
            events, local_ns = events.select(np.flatnonzero(~is_tick)), local_ns[~is_tick]
        features, start_ns = self._features.extract(events, local_ns)
        anchors = events.select(slice(len(local_ns) - len(features), None))
        return _FeatureRows(features, anchors, start_ns, {})

    def _reset(self) -> None:
        self._features.reset()
