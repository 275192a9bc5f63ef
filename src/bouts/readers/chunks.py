"""Reading a stream one chunk at a time, with the same result as reading it at once."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from bouts.core.arrays import Bools, Floats
from bouts.core.clock import Clock
from bouts.core.durations import SECOND_NS
from bouts.core.errors import InputError
from bouts.core.text import clean_text, join_names
from bouts.data.recordings import Chunk
from bouts.data.sensors import Sensor, check_sensor
from bouts.readers.columns import Triple
from bouts.readers.gyroscopes import (
    EVIDENCE_COLUMN_COUNT,
    RAD_PER_UNIT,
    WINDOW_NS,
    find_reference_accelerometer,
    infer_angular_unit,
    measure_windows,
)
from bouts.readers.merging import concatenate_chunks
from bouts.readers.options import ReadOptions
from bouts.readers.source import make_chunk
from bouts.readers.statistics import GravityEstimator, estimate_mean_step_ns
from bouts.readers.tables.cells import Cells, to_text
from bouts.readers.tables.signals import SignalColumns
from bouts.readers.tables.table import Table
from bouts.readers.tables.times import TimeParser
from bouts.readers.tables.typed import is_frame, open_frame_table, to_polars
from bouts.readers.units import (
    DeclaredScale,
    ResolvedSensor,
    describe_gyroscope,
    resolve_accelerometer,
)

_DISPLAY_NAME = "The stream"
_INFERENCE_TIMEOUT_NS = 10 * SECOND_NS
_MAX_EVIDENCE_WINDOWS = 64


def _mask_measured(values: Floats) -> Bools:
    """Return True for each row that is neither incomplete nor all zeros."""
    return np.abs(values).sum(axis=1) > 0


class _GyroscopeInference:
    """Infers a gyroscope's unit from consecutive windows, which do not depend on the chunking.

    `unit` applies to the samples from `valid_from_ns` on. That is all samples if the unit was
    decided before the timeout; otherwise the earlier ones are assumed to be in rad/s.
    """

    def __init__(self, expected: Sensor, columns: list[int], reference_columns: list[int]) -> None:
        self.expected, self.columns = expected, columns
        self.unit: str | None = None
        self.valid_from_ns: int | None = None
        self.has_timed_out = False
        self._all_columns = [*columns, *reference_columns]
        self._pending = Chunk(np.empty(0, np.int64), np.empty((0, len(self._all_columns))))
        self._evidence: Floats = np.empty((0, EVIDENCE_COLUMN_COUNT))
        self._first_ns: int | None = None

    @property
    def is_blocking(self) -> bool:
        """Whether samples must still be buffered."""
        return self.unit is None and not self.has_timed_out

    def set_unit(self, unit: str, display_name: str) -> None:
        check_sensor(
            display_name, describe_gyroscope(self.expected, unit, True).sensor, self.expected
        )
        self.unit = unit

    def add(self, chunk: Chunk, is_last: bool, display_name: str) -> None:
        values = chunk.values[:, self._all_columns]
        rows = np.isfinite(values[:, :3]).all(axis=1)
        time_ns, values = concatenate_chunks(
            [self._pending, Chunk(chunk.time_ns[rows], values[rows])]
        )
        latest_ns = np.maximum.accumulate(time_ns)
        start = 0
        while start < len(time_ns):
            self._first_ns = int(time_ns[0]) if self._first_ns is None else self._first_ns
            window_index = (latest_ns[start] - self._first_ns) // WINDOW_NS
            end_ns = self._first_ns + int(window_index + 1) * WINDOW_NS
            stop = int(latest_ns.searchsorted(end_ns))
            if stop == len(time_ns) and not is_last:
                break
            window = values[start:stop].T[:, None]
            reference = window[3:] if len(window) > 3 else None
            evidence = measure_windows(time_ns[None, start:stop], window[:3], reference)
            self._evidence = np.concatenate([self._evidence, evidence])[-_MAX_EVIDENCE_WINDOWS:]
            is_due = stop == len(time_ns) or end_ns - self._first_ns >= _INFERENCE_TIMEOUT_NS
            if unit := infer_angular_unit(self._evidence, use_still_windows=is_due):
                self.set_unit(unit, display_name)
                self.valid_from_ns = end_ns if self.has_timed_out else None
                start = len(time_ns)
                break
            self.has_timed_out |= is_due
            start = stop
        self.has_timed_out |= is_last
        self._pending = Chunk(time_ns[start:], values[start:])

    def convert(self, chunk: Chunk) -> None:
        if (scale := RAD_PER_UNIT.get(self.unit or "", 1.0)) == 1:
            return
        if self.valid_from_ns is None:
            chunk.values[:, self.columns] *= scale
        else:
            rows = np.flatnonzero(chunk.time_ns >= self.valid_from_ns)
            chunk.values[rows[:, None], self.columns] *= scale


class UnitConverter:
    """Converts the sensors in a stream of chunks to g and rad/s, inferring undeclared units.

    Inference needs some signal, so samples are buffered: for an accelerometer until its samples
    span `inference_ns`, or up to 10 s if they do not yet match the model; for a gyroscope until
    its unit is decided, or up to 10 s. After that, rad/s is assumed until the unit is decided.

    Parameters
    ----------
    channels : sequence of str
        The columns of the chunks. Those of no sensor pass unconverted.
    sensors : sequence of Sensor
        The sensors that the model expects.
    inference_ns : int
    options : ReadOptions
        `unit`, `counts_per_g` and `gyro_unit` apply.
    scale : DeclaredScale, optional
        What the input declares about x, y and z.
    units : mapping, optional
        The declared unit of other channels.
    display_name : str, optional
        The name of the input in error messages.
    """

    def __init__(
        self,
        channels: Sequence[str],
        sensors: Sequence[Sensor],
        inference_ns: int,
        options: ReadOptions,
        scale: DeclaredScale | None = None,
        units: Mapping[str, str] | None = None,
        display_name: str = _DISPLAY_NAME,
    ) -> None:
        self._inference_ns, self._options = inference_ns, options
        self._declared_scale, self._units = scale or DeclaredScale(), units or {}
        self._display_name = display_name
        self._columns = {sensor: list(map(channels.index, sensor.channels)) for sensor in sensors}
        accelerometers = (sensor for sensor in sensors if sensor.is_accelerometer)
        self._unresolved = sorted(accelerometers, key=lambda sensor: not sensor.is_primary)
        self._primary: ResolvedSensor | None = None
        self._scales = np.ones(len(channels))
        self._buffered = Chunk(np.empty(0, np.int64), np.empty((0, len(channels))))
        self._gyroscopes = []
        for sensor in (sensor for sensor in sensors if not sensor.is_accelerometer):
            reference = find_reference_accelerometer(sensors, sensor)
            reference_columns = self._columns[reference] if reference else []
            gyroscope = _GyroscopeInference(sensor, self._columns[sensor], reference_columns)
            if unit := self._units.get(sensor.channels[0]) or options.gyro_unit:
                gyroscope.set_unit(unit, display_name)
            self._gyroscopes.append(gyroscope)

    def push(self, chunk: Chunk) -> Chunk | None:
        """Return the samples that can be converted now. `chunk.values` may be overwritten.

        Raises InputError if a sensor does not have the unit or the gravity that the model expects.
        """
        return self._convert(chunk, is_last=False)

    def flush(self) -> Chunk | None:
        """Decide from the buffered samples, and return them."""
        empty = Chunk(self._buffered.time_ns[:0], self._buffered.values[:0])
        return self._convert(empty, is_last=True)

    def _convert(self, chunk: Chunk, is_last: bool) -> Chunk | None:
        for gyroscope in self._gyroscopes:
            if gyroscope.unit is None:
                gyroscope.add(chunk, is_last, self._display_name)
        if len(self._buffered.time_ns):
            chunk = concatenate_chunks([self._buffered, chunk])
        self._unresolved = [
            sensor for sensor in self._unresolved if not self._resolve(sensor, chunk, is_last)
        ]
        blocking = [gyroscope.expected for gyroscope in self._gyroscopes if gyroscope.is_blocking]
        ready_count = len(chunk.time_ns)
        for sensor in (*self._unresolved, *blocking):
            # Zeros and missing values are the same in any unit, so leading ones need not wait.
            is_measured = _mask_measured(chunk.values[:, self._columns[sensor]])
            ready_count = min(ready_count, int(np.append(is_measured, True).argmax()))
        self._buffered = Chunk(chunk.time_ns[ready_count:], chunk.values[ready_count:])
        if not ready_count:
            return None
        ready = Chunk(chunk.time_ns[:ready_count], chunk.values[:ready_count])
        np.multiply(ready.values, self._scales, out=ready.values)
        for gyroscope in self._gyroscopes:
            gyroscope.convert(ready)
        return ready

    def _resolve(self, expected: Sensor, chunk: Chunk, is_last: bool) -> bool:
        """Set the scale of the accelerometer `expected` if `chunk` decides it; return whether."""
        columns = self._columns[expected]
        rows = np.flatnonzero(_mask_measured(chunk.values[:, columns]))
        time_ns, values = chunk.time_ns[rows], chunk.values[rows[:, None], columns]
        if not len(time_ns):
            return False
        span_ns = time_ns[-1] - time_ns[0]
        has_enough = span_ns >= self._inference_ns or is_last
        if not has_enough and chunk.time_ns[-1] - time_ns[0] < _INFERENCE_TIMEOUT_NS:
            return False
        estimator = GravityEstimator()
        estimator.add(list(values.T), estimate_mean_step_ns(np.diff(time_ns)))
        unit = self._units.get(expected.channels[0])
        triple = Triple(expected.name, "acceleration", expected.placement, expected.channels, unit)
        primaries = [self._primary] if self._primary else None
        (actual,) = resolve_accelerometer(
            triple, [estimator.level], self._declared_scale, self._options, primaries
        )
        is_match = (actual.sensor.unit, actual.sensor.has_gravity) == (
            expected.unit,
            expected.has_gravity,
        )
        if not is_match and not is_last:
            if chunk.time_ns[-1] - time_ns[0] < _INFERENCE_TIMEOUT_NS:
                return False  # vigorous movement at the start can hide gravity for a moment
            if not has_enough:  # a few samples before a long dropout, which count as missing
                chunk.values[rows[:, None], columns] = np.nan
                return False
        check_sensor(self._display_name, actual.sensor, expected)
        self._scales[columns] = actual.conversion.scale
        self._primary = actual if expected.is_primary else self._primary
        return True


class FrameReader:
    """The base of stream readers. The first frame determines the columns and the clock.

    `names` holds the subject and the recording, if the frames have columns for them.
    """

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._headings: list[str] = []
        self.clock = Clock()
        self.names: dict[str, str] = {}

    def parse_time_ns(self, time: Any) -> int:
        """Parse one time that has the format of the frames' times."""
        cells = Cells(pl.Series([time]), _DISPLAY_NAME, "time", 0)
        is_number = cells.values.dtype.is_numeric()
        unit = self.clock.unit if self._headings and is_number else None
        parser = TimeParser(cells, unit, self._options, lambda: [cells], is_sequence=False)
        expected, actual = ((clock.dated, bool(clock.zone)) for clock in (self.clock, parser.clock))
        if self._headings and actual != expected:
            raise InputError(f"Give {time!r} in the form of the chunks' times, zone included.")
        if (time_ns := parser.parse(cells)[0]) is None:
            raise InputError(f"{time!r} is not a time.")
        return int(time_ns)

    def _open_first_frame(self, frame: pl.DataFrame) -> Table:
        table = open_frame_table(frame, _DISPLAY_NAME)
        self._headings = table.column_names
        return table

    def _select_cells(self, frame: pl.DataFrame, indices: Iterable[int]) -> dict[int, Cells]:
        names = {index: self._headings[index] for index in indices}
        if missing := [name for name in names.values() if name not in frame]:
            raise InputError(
                f"This chunk lacks the columns {join_names(missing)} of the first one."
            )
        return {index: Cells(frame[name], _DISPLAY_NAME, name, 0) for index, name in names.items()}

    def _check_names(self, frame: pl.DataFrame) -> None:
        for role in {"subject", "recording"}.intersection(frame.columns):
            for name in filter(None, map(clean_text, to_text(frame[role]).drop_nulls().unique())):
                if self.names.setdefault(role, name) != name:
                    raise InputError(
                        f"This stream follows the {role} {self.names[role]!r}, but got rows of "
                        f"{name!r}. Open a stream for each."
                    )


class ChunkReader(FrameReader):
    """Parses frames into chunks of `channels`, with the model's `sensors` in g and rad/s.

    Samples are buffered while `UnitConverter` infers units. `inference_ns` should be shorter than
    a window, so that an accelerometer's inference delays no output.
    """

    def __init__(
        self,
        channels: Sequence[str],
        sensors: Sequence[Sensor],
        inference_ns: int,
        options: ReadOptions,
    ) -> None:
        self._channels, self._sensors = tuple(channels), tuple(sensors)
        self._inference_ns = inference_ns
        super().__init__(options.model_copy(update={"channels": self._channels, "sensors": ()}))
        self._columns: SignalColumns | None = None
        self._converter: UnitConverter | None = None

    def read(self, data: Any) -> Chunk | None:
        """Parse a frame, a dict or an array, and return the samples that are ready, if any."""
        frame = self._convert_to_frame(data)
        if not len(frame):
            return None
        if self._columns is None or self._converter is None:
            self._columns = SignalColumns(self._open_first_frame(frame), self._options)
            self.clock = self._columns.clock
            self._converter = UnitConverter(
                self._channels,
                self._sensors,
                self._inference_ns,
                self._options,
                self._columns.channels.scale,
                self._columns.channels.units,
            )
        parsed = self._columns.parse_batch(self._select_cells(frame, self._columns.kinds))
        self._check_names(parsed)
        return self._converter.push(make_chunk(parsed, self._channels))

    def flush(self) -> Chunk | None:
        """Return the samples that are still buffered, if any."""
        return self._converter.flush() if self._converter else None

    def _convert_to_frame(self, data: Any) -> pl.DataFrame:
        names = ["time", *self._channels]
        if isinstance(data, np.ndarray) and data.shape[1:] == (len(names),):
            return pl.DataFrame(data, schema=names, orient="row")
        if not is_frame(data):
            raise InputError(
                f"A chunk is a frame, a dict or an array with columns {join_names(names)}."
            )
        return to_polars(data)
