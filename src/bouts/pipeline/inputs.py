"""The first stage of a pipeline, which takes recordings and streams of one type."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from bouts.core.clock import Clock
from bouts.core.coverage import report_exclusions
from bouts.core.durations import SECOND_NS
from bouts.core.errors import InputError, warn
from bouts.core.remedies import format_column_option, format_read_option
from bouts.core.text import join_names
from bouts.data.dataset import Dataset
from bouts.data.recordings import Chunk, EventRecording, FeatureTable, Recording, SignalRecording
from bouts.data.sensors import PRIMARY_SENSOR_NAME, Sensor, check_sensor
from bouts.readers.chunks import ChunkReader
from bouts.readers.columns import parse_heading
from bouts.readers.options import ReadOptions
from bouts.readers.sensor_events import EventReader
from bouts.stage import DataKind, Layout, Stage
from bouts.windows.events import EventChunk


class StreamReader(ABC):
    """Converts what is pushed into a `Stream` to the input stage's output."""

    _reader: ChunkReader | EventReader

    @property
    def clock(self) -> Clock:
        """The format of the pushed times."""
        return self._reader.clock

    @property
    def names(self) -> Mapping[str, str]:
        """The subject and the recording, if the pushed rows name them."""
        return self._reader.names

    @abstractmethod
    def read_items(self, data: Any) -> Iterator[Any]:
        """Yield the items that `data` completes."""

    @abstractmethod
    def flush_items(self) -> Iterator[Any]:
        """Yield the items that are still buffered."""

    def parse_time_ns(self, time: Any) -> int:
        """Convert one time in the format of the pushed times."""
        return self._reader.parse_time_ns(time)


class Input(Stage):
    """The interface of input stages."""

    INPUT = "recordings"
    OUTPUT: ClassVar[DataKind] = "samples"
    HAS_INDEPENDENT_SUBJECTS: ClassVar[bool] = True

    channels: tuple[str, ...] = Field(max_length=10_000)

    @property
    def output_layout(self) -> Layout:
        return replace(self.layout, channels=self.channels)

    def get_read_options(self) -> dict[str, Any]:
        """Return the options of `bouts.read` that a fitted model needs beyond its recipe's."""
        return {}

    def prepare_dataset(self, data: Dataset) -> Dataset:
        """Return `data` in the form that `read_items` takes. A second call changes nothing."""
        return data

    def read_items(self, recording: Recording) -> Iterator[tuple[Any, int]]:
        """Yield the recording in parts, each with its number of rows."""
        for chunk in recording.chunks(self.channels):
            yield chunk, len(chunk.time_ns)

    def create_reader(self, options: ReadOptions, window_ns: int) -> StreamReader:
        """Return the reader for a new stream, whose first window takes `window_ns`."""
        raise NotImplementedError


class SignalInput(Input):
    """Takes `channels`, among which are those of `sensors`, in the units that these have.

    Without `converts_all_units`, channels other than x, y and z keep the values of the file, as
    they did for models of format 1.
    """

    NAME = "signal_input"

    sensors: tuple[Sensor, ...] = ()
    converts_all_units: bool = True

    @model_validator(mode="after")
    def _check_sensors(self) -> Self:
        channels = {channel for sensor in self.sensors for channel in sensor.channels}
        names = {sensor.name for sensor in self.sensors}
        if not channels <= set(self.channels) or len(names) < len(self.sensors):
            raise ValueError("The sensors must have different names, and their channels be listed.")
        return self

    @property
    def output_layout(self) -> Layout:
        return replace(self.layout, channels=self.channels, sensors=self.sensors)

    def get_read_options(self) -> dict[str, Any]:
        # In other files, the sensor at a placement may not be the primary one.
        names = [_get_placed_name(sensor) for sensor in self.sensors]
        names += [sensor.name for sensor in self.sensors]
        return {"sensors": tuple(n for n in dict.fromkeys(names) if n != PRIMARY_SENSOR_NAME)}

    def prepare_dataset(self, data: Dataset) -> Dataset:
        """Map each recording's sensors to the model's; exclude those that lack one."""
        recordings: list[Recording] = []
        problems = []
        for recording in (part for item in data for part in self._split_recording(item)):
            if isinstance(recording, FeatureTable):
                if not set(self.channels) <= set(recording.channels):
                    recordings.append(recording)
                    continue
                recording = SignalRecording(**recording.get_metadata(), loader=recording.loader)
            if not isinstance(recording, SignalRecording):
                recording.require_channels(self.channels)
                recordings.append(recording)
                continue
            try:
                recording = self._map_sensors(recording)
            except InputError as error:
                problems.append((recording, str(error)))
                continue
            actual_sensors = {sensor.name: sensor for sensor in recording.sensors}
            for sensor in self.sensors:
                check_sensor(
                    recording.display_name, actual_sensors.get(sensor.name, sensor), sensor
                )
            recordings.append(recording)
        report_exclusions(problems, len(recordings))
        if not self.converts_all_units:
            recordings = self._remove_conversions(recordings)
        return replace(data, recordings=tuple(recordings))

    def create_reader(self, options: ReadOptions, window_ns: int) -> StreamReader:
        inference_ns = min(window_ns // 2, SECOND_NS)
        return _SampleReader(ChunkReader(self.channels, self.sensors, inference_ns, options), self)

    def _split_recording(self, recording: Recording) -> Sequence[Recording]:
        """A model of one accelerometer at no known placement applies to each joined file."""
        is_general = [(s.is_primary, s.placement) for s in self.sensors] == [(True, None)]
        if not (is_general and isinstance(recording, SignalRecording)):
            return [recording]
        parts = [part for part in recording.parts if part.primary_sensor]
        is_single = len(parts) <= (recording.primary_sensor is not None)
        return [recording] if is_single else parts

    def _map_sensors(self, recording: SignalRecording) -> SignalRecording:
        """Return the recording under the model's sensor names; raise InputError if it lacks one."""
        pairs = [(sensor, _find_sensor(recording, sensor)) for sensor in self.sensors]
        sources = {
            channel: source
            for expected, actual in pairs
            if actual and actual.channels != expected.channels
            for channel, source in zip(expected.channels, actual.channels, strict=True)
        }
        recording.require_channels([sources.get(channel, channel) for channel in self.channels])
        if not sources:
            return recording
        return SignalRecording(
            **recording.get_metadata(channels=self.channels),
            loader=partial(_load_renamed_channels, recording, sources),
            sensors=tuple(
                replace(expected, unit=actual.unit, has_gravity=actual.has_gravity)
                for expected, actual in pairs
                if actual
            ),
        )

    def _remove_conversions(self, recordings: Sequence[Recording]) -> list[Recording]:
        results, names = [], set()
        for recording in recordings:
            if isinstance(recording, SignalRecording):
                for sensor in recording.sensors:
                    conversion = recording.conversions.get(sensor.name)
                    is_used = not sensor.is_primary and set(sensor.channels) & set(self.channels)
                    if is_used and conversion and conversion.scale != 1:
                        names.add(sensor.name)
                recording = recording.keep_sensors([PRIMARY_SENSOR_NAME])
            results.append(recording)
        if names:
            warn(
                f"This model does not store the units of the sensors {join_names(sorted(names))}, "
                "so their values, which are not in g or rad/s, were not converted. They must be in "
                "the units of its training data. Train it again to have them converted."
            )
        return results


def _get_placed_name(sensor: Sensor) -> str:
    """Return the name that `sensor` would have if it were not on the primary device."""
    if not sensor.placement:
        return sensor.name
    return sensor.placement if sensor.is_accelerometer else f"{sensor.placement}_gyro"


def _find_sensor(recording: SignalRecording, expected: Sensor) -> Sensor | None:
    """Return the sensor at the expected placement, or else of the expected name.

    None means that the recording has x, y and z, but no description of them.
    """
    candidates = [sensor for sensor in recording.sensors if sensor.quantity == expected.quantity]
    for sensor in candidates:
        if expected.placement and sensor.placement == expected.placement:
            return sensor
    for sensor in candidates:
        is_named = sensor.name == expected.name or sensor.channels == expected.channels
        if is_named and not (sensor.placement and expected.placement):
            return sensor
    if expected.is_primary and not recording.primary_sensor:
        return None
    recording.require_channels(expected.channels)
    names = join_names(map(_get_placed_name, recording.sensors)) or "none"
    raise InputError(
        f"{recording.display_name} lacks the sensor {_get_placed_name(expected)}; it has {names}. "
        f"If {join_names(expected.channels)} are that sensor, their values must include gravity, "
        f"and raw counts need {format_read_option('counts_per_g', 256)}."
    )


def _load_renamed_channels(
    recording: Recording, sources: Mapping[str, str], channels: Sequence[str]
) -> Iterator[Chunk]:
    return recording.chunks([sources.get(channel, channel) for channel in channels])


class _SampleReader(StreamReader):
    _reader: ChunkReader

    def __init__(self, reader: ChunkReader, stage: SignalInput) -> None:
        self._reader, self._channels = reader, stage.channels

    def read_items(self, data: Any) -> Iterator[Chunk]:
        if chunk := self._validate(data) if isinstance(data, Chunk) else self._reader.read(data):
            yield chunk

    def flush_items(self) -> Iterator[Chunk]:
        if chunk := self._reader.flush():
            yield chunk

    def _validate(self, chunk: Chunk) -> Chunk:
        time_ns, values = np.asarray(chunk.time_ns), np.asarray(chunk.values)
        shape = (*time_ns.shape, len(self._channels))
        if time_ns.dtype.kind != "i" or shape != values.shape or values.ndim != 2:
            raise InputError(
                f"A Chunk is integer nanoseconds, and samples by {join_names(self._channels)}."
            )
        return Chunk(time_ns, values)


class EventInput(Input):
    """Takes sensor events. `channels` are the sensors that the model knows."""

    NAME = "event_input"
    OUTPUT = "events"

    def prepare_dataset(self, data: Dataset) -> Dataset:
        for recording in data:
            if not isinstance(recording, FeatureTable):
                require_events(recording)
        return data

    def read_items(self, recording: Recording) -> Iterator[tuple[EventChunk, int]]:
        frame = require_events(recording).merge_availability()
        yield EventChunk(frame, recording.clock), recording.row_count

    def create_reader(self, options: ReadOptions, window_ns: int) -> StreamReader:
        return _EventReader(EventReader(options))


def require_events(recording: Recording) -> EventRecording:
    """Return `recording`, or raise InputError if it holds no sensor events."""
    if not isinstance(recording, EventRecording):
        raise InputError(
            f"{recording.display_name} holds samples of {join_names(recording.channels)}, and this "
            "recipe needs events: a time, a sensor and a value. Name their columns, as in "
            f"{format_column_option('sensor')}."
        )
    return recording


class _EventReader(StreamReader):
    _reader: EventReader

    def __init__(self, reader: EventReader) -> None:
        self._reader = reader

    def read_items(self, data: Any) -> Iterator[EventChunk]:
        if (events := self._reader.read(data)) is not None and len(events):
            yield EventChunk(events, self._reader.clock)

    def flush_items(self) -> Iterator[EventChunk]:
        return iter(())


class FeatureTableInput(Input):
    """Takes tables of precomputed features. `channels` are the features' names."""

    NAME = "feature_table_input"

    def read_items(self, recording: Recording) -> Iterator[tuple[Chunk, int]]:
        keys = {name: parse_heading(name).key for name in self.channels}
        if missing := [name for name, key in keys.items() if key not in recording.channels]:
            raise InputError(
                f"{recording.display_name} holds features, not samples, and lacks "
                f"{join_names(missing)}. Use the recipe that they are for, or give the raw "
                "recording."
            )
        for chunk in recording.chunks(list(keys.values())):
            yield chunk, len(chunk.time_ns)
