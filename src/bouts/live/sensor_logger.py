"""Decoding the push messages of the app Sensor Logger.

Only acceleration, gravity and the gyroscope are decoded; location, sound and network data are not.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

import msgspec
import numpy as np

from bouts.core.arrays import Floats, Ints
from bouts.core.durations import SECOND_NS
from bouts.data.recordings import Chunk
from bouts.data.sensors import STANDARD_GRAVITY, Sensor
from bouts.live.messages import (
    Message,
    RequestError,
    SequenceNumber,
    SubjectStates,
    decode_json,
    sort_samples,
    validate_chunk,
    validate_name,
)
from bouts.pipeline.pipeline import Pipeline
from bouts.readers.merging import DEFAULT_MAX_GAP_NS, SensorMerger, concatenate_chunks

APP_MESSAGE_STATUS = 499  # the app displays the body of a response with this status
_TOTAL, _LINEAR, _GRAVITY, _GYROSCOPE = "totalacceleration", "accelerometer", "gravity", "gyroscope"
_MAX_LAG_NS = 2 * SECOND_NS  # by which gravity or the gyroscope may trail the accelerometer
_MAX_GAPS_NS = {_GRAVITY: 2 * SECOND_NS, _GYROSCOPE: DEFAULT_MAX_GAP_NS}
_MAX_REORDERING_NS = 60 * SECOND_NS  # a message that is older than this means a clock change
_MIN_COVERAGE, _MIN_COVERAGE_ROWS = 0.1, 10


class _Vector(msgspec.Struct, gc=False):
    x: float | None = None
    y: float | None = None
    z: float | None = None


class _Reading(msgspec.Struct, gc=False):
    name: str = ""
    time: Annotated[int, msgspec.Meta(ge=0, le=4 * 10**18)] | float = 0
    values: _Vector | str | float | list[object] | None = None
    accuracy: object = None


class _PushBody(msgspec.Struct, rename="camel"):
    payload: list[_Reading]
    message_id: int | None = None
    session_id: str = ""
    device_id: str = ""


_PUSH_DECODER = msgspec.json.Decoder(_PushBody)


def find_phone_sensors(pipeline: Pipeline) -> list[Sensor]:
    """Return the pipeline's accelerometer and gyroscope, or none if it has other channels too."""
    sensors = [sensor for sensor in pipeline.sensors if sensor.is_primary]
    if sensors:
        sensors += [sensor for sensor in pipeline.sensors if sensor.name == "gyro"]
    channels = {channel for sensor in sensors if sensor.unit for channel in sensor.channels}
    return sensors if channels == set(pipeline.channels) else []


class SensorLoggerDecoder:
    """Decodes pushes to the channels of a pipeline for which `find_phone_sensors` finds sensors.

    iOS and Android give acceleration opposite signs, so the platform is required unless the
    pipeline's features are sign invariant. The gyroscope's signs are the same on both.
    """

    def __init__(self, pipeline: Pipeline, default_platform: str | None, max_states: int) -> None:
        sensors = find_phone_sensors(pipeline)
        self._has_gravity = sensors[0].has_gravity
        self._gyroscope_names = [_GYROSCOPE] if len(sensors) > 1 else []
        channels = [channel for sensor in sensors for channel in sensor.channels]
        self._column_order = [channels.index(channel) for channel in pipeline.channels]
        self._requires_platform = not pipeline.extractor.is_sign_invariant
        self._default_platform = default_platform
        self._phones = SubjectStates(_PhoneState, max_states)

    def decode(
        self, body: bytes, subject: str | None = None, platform: str | None = None
    ) -> Message | None:
        """Return None if the push completes no sample, as with the app's test message."""
        push = decode_json(_PUSH_DECODER, body)
        readings: dict[str, list[_Reading]] = {
            name: [] for name in (_TOTAL, _LINEAR, _GRAVITY, *self._gyroscope_names)
        }
        for reading in push.payload:
            if (sensor_readings := readings.get(reading.name)) is not None:
                sensor_readings.append(reading)
        chunks = {name: _convert_readings(group) for name, group in readings.items() if group}
        is_total = self._has_gravity and _TOTAL in chunks
        acceleration = chunks.get(_TOTAL if is_total else _LINEAR)
        secondaries = {name: chunks[name] for name in _MAX_GAPS_NS if name in chunks}
        if not (acceleration or secondaries):
            return None
        subject = validate_name(subject or push.device_id, "subject or deviceId")
        phone = self._phones.get_or_create(subject)
        if not acceleration:
            phone.add_readings(secondaries)
            return None
        adds_gravity = self._has_gravity and not is_total
        names = [_GRAVITY, *self._gyroscope_names] if adds_gravity else self._gyroscope_names
        time_ns, columns = phone.merge(acceleration, secondaries, names)
        is_android = _TOTAL in chunks or readings[_LINEAR][0].accuracy is not None
        sign = self._get_sign(platform or ("android" if is_android else self._default_platform))
        if not len(time_ns):
            return None
        values = columns[0] + columns[1] if adds_gravity else columns[0]
        values = values * (sign / STANDARD_GRAVITY)
        if self._gyroscope_names:
            values = np.hstack([values, columns[-1]])
        sequence = None
        if push.message_id is not None:
            sequence = SequenceNumber(push.session_id[:100], push.message_id)
        return Message(subject, Chunk(time_ns, values.take(self._column_order, axis=1)), sequence)

    def _get_sign(self, platform: str | None) -> int:
        if platform not in ("ios", "android") and (platform or self._requires_platform):
            raise RequestError(
                APP_MESSAGE_STATUS,
                "iPhones and Android have opposite signs. Add &platform=ios to the URL, or "
                "&platform=android, which is also for an iPhone set to standardise.",
            )
        return -1 if platform == "ios" else 1


@dataclass
class _PhoneState:
    """Merges a phone's gravity and gyroscope onto its accelerometer's times, across messages.

    Each sensor has its own times, and a message can end between them. Accelerometer samples after
    the last reading of another sensor are `pending` until the next message.
    """

    history: dict[str, Chunk] = field(default_factory=dict)  # each secondary's recent readings
    pending: Chunk | None = None
    pending_names: Sequence[str] = ()  # the secondaries that `pending` is to be merged with
    latest_ns: int = 0

    def add_readings(self, secondaries: Mapping[str, Chunk]) -> None:
        """Store the readings of a message that has no acceleration."""
        self._store_history(self._join_history(secondaries))

    def merge(
        self, primary: Chunk, secondaries: Mapping[str, Chunk], names: Sequence[str]
    ) -> tuple[Ints, list[Floats]]:
        """Return the times that are complete, and the values of `primary` and each of `names`."""
        end_ns = int(primary.time_ns[-1])
        # A late or repeated message must not displace the state that the next new one needs.
        is_late = 0 < self.latest_ns - end_ns < _MAX_REORDERING_NS
        pending = self.pending if names == self.pending_names and not is_late else None
        if pending and primary.time_ns[0] - pending.time_ns[-1] > DEFAULT_MAX_GAP_NS:
            pending = None  # the message that would complete it is missing
        is_aligned = all(
            name in secondaries and np.array_equal(secondaries[name].time_ns, primary.time_ns)
            for name in names
        )
        if is_aligned and not pending:
            time_ns = primary.time_ns
            columns = [primary.values, *(secondaries[name].values for name in names)]
        else:
            secondaries = self._join_history(secondaries)
            for name in names:
                _require_readings(name, secondaries.get(name), primary.time_ns)
            if pending:
                primary = sort_samples(*concatenate_chunks([pending, primary]))
            complete_ns = min(secondaries[name].time_ns[-1] for name in names)
            pending = _slice_chunk(primary, max(complete_ns + 1, end_ns - _MAX_LAG_NS), end_ns)
            complete = _slice_chunk(primary, 0, complete_ns)
            time_ns, columns = _interpolate_secondaries(complete, secondaries, names)
        if not is_late:
            self.pending = pending if pending and len(pending.time_ns) else None
            self.pending_names, self.latest_ns = names, end_ns
            self._store_history(secondaries)
        return time_ns, columns

    def _join_history(self, secondaries: Mapping[str, Chunk]) -> dict[str, Chunk]:
        joined = self.history | dict(secondaries)
        for name, chunk in secondaries.items():
            if name in self.history:
                previous = _slice_chunk(self.history[name], 0, chunk.time_ns[-1] + _MAX_LAG_NS)
                joined[name] = sort_samples(*concatenate_chunks([previous, chunk]))
        return joined

    def _store_history(self, secondaries: Mapping[str, Chunk]) -> None:
        for name, chunk in secondaries.items():
            end_ns = int(chunk.time_ns[-1])
            if chunk.time_ns[0] < (start_ns := end_ns - 2 * _MAX_LAG_NS):
                chunk = _slice_chunk(chunk, start_ns, end_ns)
            self.history[name] = chunk


def _slice_chunk(chunk: Chunk, first_ns: int, last_ns: int) -> Chunk:
    """Return a copy of the samples from `first_ns` to `last_ns`, inclusive."""
    rows = slice(*chunk.time_ns.searchsorted([first_ns, last_ns + 1]))
    return Chunk(chunk.time_ns[rows].copy(), chunk.values[rows].copy())


def _require_readings(name: str, readings: Chunk | None, time_ns: Ints) -> None:
    """Raise RequestError unless the sensor `name` has readings within _MAX_LAG_NS of `time_ns`."""
    if readings:
        distance_ns = max(time_ns[0] - readings.time_ns[-1], readings.time_ns[0] - time_ns[-1])
        if distance_ns <= _MAX_LAG_NS:
            return
    raise RequestError(
        APP_MESSAGE_STATUS,
        f"The model needs {name} readings, and none are being sent. Turn on {name.title()} as well "
        "as Accelerometer.",
    )


def _interpolate_secondaries(
    primary: Chunk, secondaries: Mapping[str, Chunk], names: Sequence[str]
) -> tuple[Ints, list[Floats]]:
    """Return the times of `primary` that all of `names` cover, and each sensor's values at them."""
    merger = SensorMerger(3, [3] * len(names), [_MAX_GAPS_NS[name] for name in names])
    for index, name in enumerate(names):
        merger.push_secondary(index, secondaries[name])
    time_ns, values = concatenate_chunks([merger.push(primary), merger.flush()])
    columns = np.hsplit(values, 1 + len(names))
    is_covered = np.ones(len(time_ns), bool)
    for name, sensor_values in zip(names, columns[1:], strict=True):
        has_value = ~np.isnan(sensor_values.sum(axis=1))
        is_expected = time_ns > secondaries[name].time_ns[0]
        if (
            is_expected.sum() >= _MIN_COVERAGE_ROWS
            and has_value[is_expected].mean() < _MIN_COVERAGE
        ):
            raise RequestError(
                APP_MESSAGE_STATUS,
                f"The {name} readings are more than {_MAX_GAPS_NS[name] / SECOND_NS:g} s apart. "
                f"Set {name.title()} to the sampling rate of Accelerometer.",
            )
        is_covered &= has_value
    return time_ns[is_covered], [sensor_values[is_covered] for sensor_values in columns]


def _convert_readings(readings: Sequence[_Reading]) -> Chunk:
    vectors: list[Any] = [reading.values for reading in readings]
    try:
        values = np.array([(vector.x, vector.y, vector.z) for vector in vectors], np.float64)
        time_ns = np.array([reading.time for reading in readings], np.int64)
    except (AttributeError, OverflowError):
        raise RequestError(
            422, f"Each {readings[0].name} reading needs a time, and values x, y and z."
        ) from None
    chunk = validate_chunk(time_ns, values)
    if not 10**17 < chunk.time_ns[0] < 4 * 10**18:
        raise RequestError(422, "time must be Unix nanoseconds.")
    return chunk
