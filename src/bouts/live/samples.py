"""Decoding `POST /v1/samples`, with the conversion and validation of each sensor's unit."""

from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from bouts.core.arrays import Floats
from bouts.core.durations import SECOND_NS
from bouts.data.recordings import Chunk
from bouts.data.sensors import Sensor
from bouts.live.messages import (
    Message,
    RequestError,
    SubjectStates,
    convert_times_to_ns,
    decode_json,
    validate_chunk,
    validate_name,
)
from bouts.readers.gyroscopes import (
    RAD_PER_UNIT,
    find_reference_accelerometer,
    infer_angular_unit,
    sample_evidence,
)
from bouts.readers.merging import concatenate_chunks
from bouts.readers.options import G_PER_UNIT
from bouts.readers.units import format_axes

_UNIT_FIELDS = {
    "unit": Literal["g", "mg", "m/s2"] | None,
    "gyro_unit": Literal["rad/s", "deg/s"] | None,
}
_MIN_VALIDATED_ROWS = 25
# No impact or free fall lasts for most of this time, so magnitudes beyond the limits mean a unit.
_SUSTAINED_NS = 9 * SECOND_NS // 10
_MIN_SUSTAINED_G, _MAX_SUSTAINED_G = 0.25, 5
# Short messages are joined into windows of this duration, which a gyroscope's tilt ratio needs.
_WINDOW_NS = 3 * SECOND_NS // 2
_MAX_WINDOW_ROWS = 2000
_MAX_VOTES = 8
_MIN_VOTES_AGAINST_STATED_UNIT = 3


class _Units(NamedTuple):
    """The units that a message states. None means the default: g, and rad/s."""

    acceleration: str | None = None
    gyro: str | None = None


class _SensorColumns(NamedTuple):
    """A sensor's column indices, and for a gyroscope those of its device's accelerometer."""

    sensor: Sensor
    indices: list[int]
    reference_indices: list[int] | None


class SampleDecoder:
    """Decodes bodies with a list for each of `channels`, and converts `sensors` to g and rad/s."""

    def __init__(self, channels: Sequence[str], sensors: Sequence[Sensor], max_states: int) -> None:
        names = {f"channel{index}": name for index, name in enumerate(channels)}
        fields: list[Any] = [("subject", str | int), ("time", list[float])]
        fields += [(field, list[float | None]) for field in names]
        fields += [(key, hint, None) for key, hint in _UNIT_FIELDS.items() if key not in channels]
        self._decoder = msgspec.json.Decoder(msgspec.defstruct("Samples", fields, rename=names))
        self._channel_fields = list(names)
        self._unconverted_sensors = [sensor for sensor in sensors if not sensor.unit]

        def find_indices(sensor: Sensor) -> list[int]:
            return [channels.index(channel) for channel in sensor.channels]

        self._columns = []
        for sensor in (sensor for sensor in sensors if sensor.unit):
            reference = find_reference_accelerometer(sensors, sensor)
            reference_indices = find_indices(reference) if reference else None
            self._columns.append(_SensorColumns(sensor, find_indices(sensor), reference_indices))
        self._validators = SubjectStates(partial(_UnitValidator, self._columns), max_states)

    def decode(self, body: bytes) -> Message | None:
        """Return None for a body without samples."""
        fields = decode_json(self._decoder, body)
        subject = validate_name(fields.subject)
        columns = [getattr(fields, field) for field in self._channel_fields]
        time_ns = convert_times_to_ns(fields.time, columns)
        if not len(time_ns):
            return None
        chunk = validate_chunk(time_ns, np.array(columns, float).T.copy())
        units = _Units(getattr(fields, "unit", None), getattr(fields, "gyro_unit", None))
        if any(units):
            self._convert_in_place(chunk.values, units)
        if self._columns:
            self._validators.get_or_create(subject).validate(chunk, units)
        return Message(subject, chunk)

    def _convert_in_place(self, values: Floats, units: _Units) -> None:
        for sensor in self._unconverted_sensors:
            if units.acceleration if sensor.is_accelerometer else units.gyro:
                raise RequestError(
                    422,
                    f"The model was trained on {format_axes(sensor.channels)} in an unknown unit. "
                    "Send them in the unit of its training data, and state no unit.",
                )
        for columns in self._columns:
            if columns.sensor.is_accelerometer:
                values[:, columns.indices] *= G_PER_UNIT[units.acceleration or "g"]
            else:
                values[:, columns.indices] *= RAD_PER_UNIT[units.gyro or "rad/s"]


class _UnitValidator:
    """Rejects one subject's messages while their converted values contradict their units.

    One message can be too short or too still to show its unit. Short messages are therefore joined
    into windows, and a result stands until later samples or another stated unit replace it.
    """

    def __init__(self, columns: Sequence[_SensorColumns]) -> None:
        self._accelerometers = [entry for entry in columns if entry.sensor.is_accelerometer]
        self._gyroscopes = [entry for entry in columns if not entry.sensor.is_accelerometer]
        self._units = _Units()
        self._partial_window: Chunk | None = None
        self._acceleration_error: str | None = None
        self._votes: dict[str, deque[str]] = {}  # the latest inferred units of each gyroscope

    def validate(self, chunk: Chunk, units: _Units) -> None:
        if units != self._units:
            self._units, self._votes = units, {}
            self._partial_window = self._acceleration_error = None
        is_long = len(chunk.time_ns) >= _MIN_VALIDATED_ROWS
        window = self._extend_window(chunk) if self._gyroscopes or not is_long else None
        if samples := chunk if is_long else window:
            self._acceleration_error = self._find_acceleration_error(samples)
        if self._acceleration_error:
            raise RequestError(422, self._acceleration_error)
        for columns in self._gyroscopes:
            votes = self._votes.setdefault(columns.sensor.name, deque(maxlen=_MAX_VOTES))
            if samples:
                self._add_votes(votes, columns, window or samples)
            self._check_votes(votes, columns.sensor)

    def _extend_window(self, chunk: Chunk) -> Chunk | None:
        """Append `chunk` to the partial window, and return the window if that completes it."""
        previous = self._partial_window
        if previous and previous.time_ns[-1] < chunk.time_ns[0]:
            chunk = concatenate_chunks([previous, chunk])
        row_count = len(chunk.time_ns)
        has_duration = _get_span_ns(chunk) >= _WINDOW_NS or row_count >= _MAX_WINDOW_ROWS
        is_complete = has_duration and row_count >= _MIN_VALIDATED_ROWS
        self._partial_window = None if is_complete else chunk
        return chunk if is_complete else None

    def _find_acceleration_error(self, chunk: Chunk) -> str | None:
        unit = self._units.acceleration or "g"
        is_sustained = _get_span_ns(chunk) >= _SUSTAINED_NS
        for columns in self._accelerometers:
            axes = chunk.values[:, columns.indices]
            squares = np.einsum("ij,ij->i", axes, axes)
            valid_count = np.count_nonzero(squares > 0)  # excludes NaN, and the filler 0, 0, 0
            if 2 * valid_count < _MIN_VALIDATED_ROWS:
                continue
            min_count = valid_count // 2 + 1 if is_sustained else valid_count
            if np.count_nonzero(squares > _MAX_SUSTAINED_G**2) >= min_count:
                problem = f"over {_MAX_SUSTAINED_G} g, so they look like m/s², mg or counts"
            elif (
                unit != "g"
                and is_sustained
                and columns.sensor.has_gravity
                and valid_count - np.count_nonzero(squares > _MIN_SUSTAINED_G**2) >= min_count
            ):
                problem = f"under {_MIN_SUSTAINED_G} g, so they have another unit or lack gravity"
            else:
                continue
            return (
                f"{format_axes(columns.sensor.channels)} must be in {unit}, but their magnitude is "
                f'{problem}. Set "unit" to g, mg or m/s2; it applies to all accelerometers.'
            )
        return None

    def _add_votes(self, votes: deque[str], columns: _SensorColumns, chunk: Chunk) -> None:
        """Infer the unit of the values as they were sent, and add a vote for each window."""
        if self._units.gyro == "deg/s" and votes.count("deg/s") == _MAX_VOTES:
            # It is confirmed. Movement with little rotation, as in a car, would resemble rad/s.
            return
        gyro = chunk.values[:, columns.indices] / RAD_PER_UNIT[self._units.gyro or "rad/s"]
        reference = columns.reference_indices
        acceleration = chunk.values[:, reference].T if reference else None
        step_ns = max(int(np.median(np.diff(chunk.time_ns))), 1)
        # Rounding restores integers, which are evidence of raw counts.
        evidence = sample_evidence(chunk.time_ns, gyro.round(9).T, acceleration, step_ns)
        if unit := infer_angular_unit(evidence):
            votes.extend([unit] * len(evidence))

    def _check_votes(self, votes: deque[str], sensor: Sensor) -> None:
        expected = self._units.gyro or "rad/s"
        contrary = [unit for unit in votes if unit != expected]
        min_count = _MIN_VOTES_AGAINST_STATED_UNIT if self._units.gyro else 1
        if len(contrary) >= min_count and 3 * len(contrary) > 2 * len(votes):
            raise RequestError(
                422,
                f"{format_axes(sensor.channels)} must be in {expected}, but their values look like "
                f'{contrary[-1]}. Set "gyro_unit" to rad/s or deg/s; it applies to all gyroscopes.',
            )


def _get_span_ns(chunk: Chunk) -> int:
    return int(chunk.time_ns[-1] - chunk.time_ns[0])
