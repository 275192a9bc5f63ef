"""Stages that drop invalid samples, calibrate, smooth and scale values, and derive magnitudes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field

from bouts.core.arrays import Array, Bools, Floats, Ints
from bouts.core.jit import compile_kernel
from bouts.data.recordings import Chunk, Recording
from bouts.data.sensors import Sensor
from bouts.preprocessing.calibration import (
    Calibration,
    compute_epochs,
    find_resting_points,
    fit_calibration,
)
from bouts.preprocessing.resampling import ResampledChunk
from bouts.stage import Layout, Stage, StageState

MIN_TIME_NS = int(np.iinfo(np.int64).min // 2)
MAX_AVERAGE_LENGTH = 100  # samples
# In g or rad/s. This exceeds any worn sensor's range, so such a value is a sentinel like -9999.
_MAX_SENSOR_VALUE = 500.0
_MAX_VALUE = 1e30  # its fourth power must fit in a float64


class SampleFilter(Stage):
    """Drops samples that are incomplete, out of range, filler, or not later than the previous one.

    A sleeping logger writes 0,0,0 as filler. No accelerometer with gravity measures exactly that,
    and it would look like free fall. Once `advance` has reported a gap of `max_gap_ns`, samples
    from before its time are late.
    """

    NAME = "sample_filter"
    INPUT = "samples"
    OUTPUT = "samples"

    max_gap_ns: int | None = Field(default=None, gt=0)

    def create_state(self, recording: Recording | None = None) -> "SampleFilterState":
        return SampleFilterState(self.layout.channels, self.layout.sensors, self.max_gap_ns)


class SampleFilterState(StageState):
    """The time of the latest valid sample, and the number of late ones."""

    def __init__(
        self, channels: Sequence[str], sensors: Sequence[Sensor] = (), max_gap_ns: int | None = None
    ) -> None:
        axes = [
            channels.index(c) for sensor in sensors if sensor.has_gravity for c in sensor.channels
        ]
        self._gravity_axes = np.array(axes, np.int64).reshape(-1, 3)
        bounded = {channel for sensor in sensors if sensor.unit for channel in sensor.channels}
        self._limits = np.array(
            [_MAX_SENSOR_VALUE if c in bounded else _MAX_VALUE for c in channels]
        )
        self._max_gap_ns = max_gap_ns
        self._latest_ns = MIN_TIME_NS
        self._is_segment_open = False

    def filter_chunk(self, chunk: Chunk) -> Chunk:
        """Return the valid samples of `chunk`, as C-contiguous int64 and float64 arrays."""
        time_ns = _convert_for_kernel(chunk.time_ns, np.int64)
        values = _convert_for_kernel(chunk.values, np.float64)
        if values.shape != (len(time_ns), len(self._limits)):  # the kernel does not check bounds
            raise ValueError(f"Expected {len(self._limits)} channels, got shape {values.shape}.")
        is_valid = np.empty(len(time_ns), np.bool_)
        self._latest_ns, late_count, valid_count = _mark_valid_samples(
            time_ns, values, self._gravity_axes, self._limits, self._latest_ns, is_valid
        )
        self.late_count += late_count
        self.invalid_count += len(time_ns) - valid_count - late_count
        self._is_segment_open |= valid_count > 0
        if valid_count == len(time_ns):
            return Chunk(time_ns, values)
        return Chunk(time_ns[is_valid], values[is_valid])

    def push(self, chunk: Chunk, /) -> Iterable[Chunk]:
        return (self.filter_chunk(chunk),)

    def advance(self, time_ns: int) -> Iterable[Chunk]:
        is_gap = self._max_gap_ns is not None and time_ns - self._latest_ns > self._max_gap_ns
        if is_gap and self._is_segment_open:
            self._latest_ns, self._is_segment_open = time_ns - 1, False
        return ()


def _convert_for_kernel(array: Array, dtype: type[np.number[Any]]) -> Array:
    """Return a contiguous, writeable array, since any other would compile the kernel again."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.writeable else array.copy()


@compile_kernel
def _mark_valid_samples(
    time_ns: Ints, values: Floats, axes: Ints, limits: Floats, latest_ns: int, is_valid: Bools
) -> tuple[int, int, int]:
    """Fill `is_valid`; return the latest valid time and the counts of late and valid samples."""
    late_count = valid_count = 0
    for i in range(len(time_ns)):
        is_measured = True
        for sensor in range(len(axes)):
            x, y, z = axes[sensor, 0], axes[sensor, 1], axes[sensor, 2]
            is_measured &= (values[i, x] != 0) | (values[i, y] != 0) | (values[i, z] != 0)
        for channel in range(values.shape[1]):
            is_measured &= abs(values[i, channel]) < limits[channel]
        is_valid[i] = is_measured and time_ns[i] > latest_ns
        if is_valid[i]:
            latest_ns = time_ns[i]
            valid_count += 1
        elif is_measured:
            late_count += 1
    return latest_ns, late_count, valid_count


class Calibrator(Stage):
    """Calibrates each accelerometer on a complete recording. A stream's samples are unchanged."""

    NAME = "calibrator"
    INPUT = "samples"
    OUTPUT = "samples"
    NEEDS_RECORDING = True

    def create_state(self, recording: Recording | None = None) -> StageState | None:
        if recording is None:
            return None
        state = _CalibratorState()
        for sensor in (sensor for sensor in self.layout.sensors if sensor.is_accelerometer):
            sample_filter = SampleFilterState(sensor.channels, [sensor])
            epochs = compute_epochs(
                map(sample_filter.filter_chunk, recording.chunks(sensor.channels))
            )
            if calibration := fit_calibration(find_resting_points(epochs)):
                state.calibrations.append((self.layout.get_axis_indices(sensor), calibration))
            else:
                suffix = "" if sensor.is_primary else f" ({sensor.name})"
                state.uncalibrated_names.append(recording.name + suffix)
        return state


class _CalibratorState(StageState):
    def __init__(self) -> None:
        self.calibrations: list[tuple[list[int], Calibration]] = []
        self.uncalibrated_names: list[str] = []

    def push(self, chunk: Chunk, /) -> Iterable[Chunk]:
        values = chunk.values.copy()
        for axes, calibration in self.calibrations:
            values[:, axes] = calibration.apply(values[:, axes])
        return (Chunk(chunk.time_ns, values),)

    def get_warnings(self) -> Mapping[str, Iterable[str]]:
        return {"Not calibrated, having rested in too few orientations": self.uncalibrated_names}


class Conditioner(Stage):
    """Applies a trailing moving average, then clips values to `full_scale` and divides by it."""

    NAME = "conditioner"
    INPUT = "even_samples"
    OUTPUT = "even_samples"

    average_length: int = Field(ge=1, le=MAX_AVERAGE_LENGTH)
    full_scale: float | None = Field(default=None, gt=0)

    @property
    def lookback_ns(self) -> int:
        return self.layout.convert_to_ns(self.average_length - 1)

    def create_state(self, recording: Recording | None = None) -> StageState:
        return _ConditionerState(self.average_length, self.full_scale)


class _ConditionerState(StageState):
    def __init__(self, average_length: int, full_scale: float | None) -> None:
        self._length, self._full_scale = average_length, full_scale
        self._history: Floats | None = None

    def push(self, chunk: ResampledChunk, /) -> Iterable[ResampledChunk]:
        values, row_count = chunk.values, len(chunk.values)
        if row_count:
            if self._history is None:
                self._history = values[:1].repeat(self._length - 1, axis=0)
            extended = np.concatenate([self._history, values])
            self._history = extended[row_count:].copy()
            shifted = [extended[offset : offset + row_count] for offset in range(self._length)]
            values = np.sum(shifted, axis=0) / self._length
        if chunk.segment_end_ns is not None:
            self._history = None
        if self._full_scale:
            values = (values / self._full_scale).clip(-1, 1)
        return (chunk._replace(values=values),)


class MagnitudeChannels(Stage):
    """Appends each sensor's vector norm as a channel: `magnitude`, `wrist_magnitude` and so on."""

    NAME = "magnitude_channels"
    INPUT = "even_samples"
    OUTPUT = "even_samples"

    @property
    def output_layout(self) -> Layout:
        names = (f"{sensor.prefix}magnitude" for sensor in self.layout.sensors)
        return replace(self.layout, channels=(*self.layout.channels, *names))

    def create_state(self, recording: Recording | None = None) -> StageState:
        return _MagnitudeState(list(map(self.layout.get_axis_indices, self.layout.sensors)))


class _MagnitudeState(StageState):
    def __init__(self, axes_by_sensor: list[list[int]]) -> None:
        self._axes_by_sensor = axes_by_sensor

    def push(self, chunk: ResampledChunk, /) -> Iterable[ResampledChunk]:
        columns = [chunk.values]
        for axes in self._axes_by_sensor:
            x, y, z = (chunk.values[:, axis] for axis in axes)
            columns.append(np.sqrt(x * x + y * y + z * z)[:, None])
        return (chunk._replace(values=np.concatenate(columns, axis=1)),)
