"""Statistics of a recording from one pass in bounded memory."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from bouts.core.arrays import Array, Floats, Ints, find_run_starts
from bouts.core.durations import SECOND_NS, UNIT_NS
from bouts.core.geometry import compute_norms
from bouts.data.labels import Labels
from bouts.data.sensors import AXES
from bouts.readers.columns import Triple, find_triples
from bouts.readers.gyroscopes import EVIDENCE_COLUMN_COUNT, sample_evidence

_MAX_SAMPLE_SIZE = 1 << 15
_DIGEST_ROW_COUNT = 1024
_GRAVITY_WINDOW_NS = 2 * SECOND_NS
_MAX_GRAVITY_WINDOW_ROWS, _GRAVITY_WINDOWS_PER_FRAME = 256, 16
_FIRST_ROW_COUNT = 256


class SystematicSample:
    """Every n-th row of a sequence, where n grows so that the sample's size is bounded."""

    def __init__(self) -> None:
        self._parts: list[Array] = []
        self._stride, self._count = 1, 0

    def add(self, values: Array) -> None:
        self._parts.append(values[:: self._stride].copy())
        self._count += len(self._parts[-1])
        while self._count > _MAX_SAMPLE_SIZE:
            # An even stride would select only one of two alternating values.
            self._parts = [self.values[::3].copy()]
            self._stride = 3 * self._stride
            self._count = len(self._parts[0])

    @property
    def values(self) -> Array:
        return np.concatenate(self._parts) if self._parts else np.empty(0)

    @property
    def median(self) -> float:
        values = self.values
        return float(np.median(values)) if len(values) else 0.0


class GravityLevel(NamedTuple):
    """The evidence of gravity in a triple's quietest windows.

    `magnitude` is the mean norm of the samples, in the file's unit. `steadiness` is the norm of
    their mean divided by `magnitude`: gravity remains in the mean, and movement cancels.
    """

    magnitude: float
    steadiness: float

    @property
    def is_steady(self) -> bool:
        return self.steadiness > 0.4


class GravityEstimator:
    """Accumulates the `GravityLevel` of one triple."""

    def __init__(self) -> None:
        self._norms_of_means, self._mean_norms = SystematicSample(), SystematicSample()

    def add(self, columns: Sequence[Floats], step_ns: int) -> None:
        row_count = len(columns[0])
        length = max(min(_GRAVITY_WINDOW_NS // step_ns, _MAX_GRAVITY_WINDOW_ROWS, row_count), 1)
        starts = np.arange(0, row_count - length + 1, length)
        stride = math.ceil(len(starts) / _GRAVITY_WINDOWS_PER_FRAME)
        rows = starts[::stride, None] + np.arange(length)
        windows = np.stack([column[rows] for column in columns], dtype=float)
        with np.errstate(over="ignore", invalid="ignore"):
            norms = compute_norms(windows)
        is_valid = (norms > 0) & (norms < 1e100)
        counts = is_valid.sum(axis=1)
        has_samples = counts > 0
        vector_sums = np.where(is_valid, windows, 0).sum(axis=2)[:, has_samples]
        norm_sums = np.where(is_valid, norms, 0).sum(axis=1)[has_samples]
        self._norms_of_means.add(compute_norms(vector_sums / counts[has_samples]))
        self._mean_norms.add(norm_sums / counts[has_samples])

    @property
    def level(self) -> GravityLevel:
        """The medians over the quietest third of the windows, where gravity is clearest."""
        mean_norms = self._mean_norms.values
        quiet = np.argsort(mean_norms)[: len(mean_norms) // 3 + 1]
        if not len(quiet):
            return GravityLevel(0.0, 0.0)
        steadiness = self._norms_of_means.values[quiet] / mean_norms[quiet]
        return GravityLevel(float(np.median(mean_norms[quiet])), float(np.median(steadiness)))


def estimate_mean_step_ns(steps_ns: Ints) -> int:
    """Return the mean of the first steps without gaps. Bursts of samples would bias a median."""
    steps_ns = np.sort(np.abs(steps_ns[:256]))
    if not len(steps_ns):
        return SECOND_NS
    return max(int(steps_ns[: len(steps_ns) - len(steps_ns) // 20].mean()), 1)


def _equals_previous(column: pl.Expr) -> pl.Expr:
    return column.eq_missing(column.shift())


class _Increases(NamedTuple):
    """Where a channel's value exceeds the previous one."""

    last_value: float = np.nan
    total: int = 0
    index_checksum: int = 0


class RecordingStatistics:
    """The extent, rate, row order, sensor evidence, labels and digest of one recording.

    `max_lateness_ns` is the largest amount by which a row's time precedes an earlier row's.
    `segments` are the intervals in which times increase without a gap, or None if there are too
    many. `units` are the declared units of the channels. `first_values` has the first rows of the
    first triple. If `has_uneven_steps`, the rate is the mean one, and not the median.
    """

    def __init__(self, units: Mapping[str, str], has_uneven_steps: bool = False) -> None:
        self.first_values: Floats = np.empty((0, len(AXES)))
        self.has_values = False
        self._has_uneven_steps = has_uneven_steps
        self._duplicate_count = self._repeat_count = 0
        self.row_count = self.backward_step_count = self.tie_count = self.max_lateness_ns = 0
        self.first_ns = self.last_ns = self._previous_ns = 0
        self.channels: tuple[str, ...] = ()
        self.triples: list[Triple] = []
        self.segments: list[list[int]] | None = []
        self.rows_per_time = SystematicSample()  # only from frames with ties or backward steps
        self.gravity: dict[str, GravityEstimator] = {}  # by sensor name
        self._rotation: dict[str, SystematicSample] = {}
        self._units = units
        self._steps_ns = SystematicSample()
        self._label_runs: list[tuple[Ints, Ints, Ints]] = []
        self._increases: dict[str, _Increases] = {}

    def add(self, frame: pl.DataFrame) -> None:
        """Add the next rows. The column `label`, if present, holds integer codes."""
        time_ns = frame["time"].to_numpy()
        if not self.row_count:
            self.first_ns = self.last_ns = self._previous_ns = int(time_ns[0])
            self._set_channels([name for name in frame.columns if name not in ("time", "label")])
        steps_ns = np.diff(time_ns, prepend=self._previous_ns)[0 if self.row_count else 1 :]
        is_increasing = len(steps_ns) == 0 or steps_ns.min() > 0
        if not is_increasing or time_ns[0] < self.last_ns:
            self.backward_step_count += int(np.count_nonzero(steps_ns < 0))
            self.tie_count += int(np.count_nonzero(steps_ns == 0))
            self._count_repeats(frame)
            self.rows_per_time.add(np.diff(find_run_starts(time_ns)))
            latest_ns = np.maximum.accumulate(np.maximum(time_ns, self.last_ns))
            self.max_lateness_ns = max(self.max_lateness_ns, int((latest_ns - time_ns).max()))
        self._steps_ns.add(steps_ns if is_increasing else np.abs(steps_ns[steps_ns != 0]))
        step_ns = estimate_mean_step_ns(steps_ns)
        self._add_segments(time_ns, steps_ns, step_ns)
        self._add_values(frame, time_ns, step_ns)
        if "label" in frame:
            codes = frame["label"].to_numpy()
            starts = find_run_starts(codes)
            last_rows = np.append(starts[1:], len(codes)) - 1
            self._label_runs.append((codes[starts], time_ns[starts], time_ns[last_rows]))
        self.row_count += len(time_ns)
        self._previous_ns = int(time_ns[-1])
        self.first_ns = min(self.first_ns, int(time_ns[0] if is_increasing else time_ns.min()))
        self.last_ns = max(self.last_ns, int(time_ns[-1] if is_increasing else time_ns.max()))

    def _count_repeats(self, frame: pl.DataFrame) -> None:
        """Count the rows with the previous row's values, at the same time and at another."""
        is_repeat = pl.all_horizontal(pl.exclude("label", "time").pipe(_equals_previous))
        is_tie = _equals_previous(pl.col("time"))
        duplicate_count, repeat_count = frame.select(
            duplicates=(is_repeat & is_tie).sum(), repeats=(is_repeat & ~is_tie).sum()
        ).row(0)
        self._duplicate_count += duplicate_count
        self._repeat_count += repeat_count

    def _set_channels(self, channels: list[str]) -> None:
        self.channels = tuple(channels)
        self.triples = find_triples(channels, self._units)
        for triple in self.triples:
            if triple.quantity == "acceleration":
                self.gravity[triple.name] = GravityEstimator()
            elif not triple.unit:
                self._rotation[triple.name] = SystematicSample()
        digest_channels = AXES if set(AXES) <= set(channels) else sorted(channels)
        self._increases = dict.fromkeys(digest_channels, _Increases())

    def _add_segments(self, time_ns: Ints, steps_ns: Ints, step_ns: int) -> None:
        if self.segments is None:
            return
        is_break = (steps_ns < 0) | (steps_ns > max(10 * step_ns, SECOND_NS))
        starts = np.flatnonzero(is_break) + (len(time_ns) - len(steps_ns))
        if not self.segments:
            self.segments.append([int(time_ns[0])] * 2)
        if not len(starts) or starts[0]:
            self.segments[-1][1] = int(time_ns[starts[0] - 1 if len(starts) else -1])
        last_rows = np.append(starts[1:], len(time_ns))[: len(starts)] - 1
        self.segments += np.column_stack([time_ns[starts], time_ns[last_rows]]).tolist()
        if len(self.segments) > _MAX_SAMPLE_SIZE:
            self.segments = None

    def _add_values(self, frame: pl.DataFrame, time_ns: Ints, step_ns: int) -> None:
        names = {*self._increases, *(name for triple in self.triples for name in triple.channels)}
        columns = {name: frame[name].to_numpy() for name in names}
        self.has_values = self.has_values or any(frame[name].count() for name in self.channels)
        if self.triples and (missing_count := _FIRST_ROW_COUNT - len(self.first_values)):
            first_rows = [columns[name][:missing_count] for name in self.triples[0].channels]
            self.first_values = np.concatenate([self.first_values, np.column_stack(first_rows)])
        for triple in self.triples:
            axes = [columns[name] for name in triple.channels]
            if triple.name in self.gravity:
                self.gravity[triple.name].add(axes, step_ns)
            elif triple.name in self._rotation:
                partner = self.find_accelerometer(triple.placement)
                acceleration = [columns[name] for name in partner.channels] if partner else None
                evidence = sample_evidence(time_ns, axes, acceleration, step_ns)
                self._rotation[triple.name].add(evidence)
        for name, previous in self._increases.items():
            values = columns[name]
            is_increase = np.append(values[0] > previous.last_value, values[1:] > values[:-1])
            remaining_count = max(_DIGEST_ROW_COUNT - self.row_count, 0)
            indices = np.flatnonzero(is_increase[:remaining_count]) + self.row_count
            self._increases[name] = _Increases(
                values[-1],
                previous.total + int(np.count_nonzero(is_increase)),
                previous.index_checksum + int((indices**3).sum()),
            )

    def find_accelerometer(self, placement: str | None) -> Triple | None:
        accelerometers = (triple for triple in self.triples if triple.quantity == "acceleration")
        return next((triple for triple in accelerometers if triple.placement == placement), None)

    def get_rotation_evidence(self, sensor_name: str) -> Floats:
        return self._rotation[sensor_name].values.reshape(-1, EVIDENCE_COLUMN_COUNT)

    @property
    def digest(self) -> str:
        """A fingerprint that identifies copies of a recording, so that they cannot leak.

        A copy may have another name, clock, unit or number of decimals, so neither times nor
        values are hashed. The hash covers the row count and, for each channel, the number of rows
        at which the value increases and the sum of the cubed indices of those among the first
        1,024 rows. These survive any positive scale, any offset and most rounding, but not
        resampling or trimming. The channels are x, y and z if present, so that reading other
        channels does not change the digest. Model files store digests, so the formula is fixed.
        """
        counts = [(channel.total, channel.index_checksum) for channel in self._increases.values()]
        return hashlib.sha256(repr([self.row_count, *counts]).encode()).hexdigest()[:20]

    @property
    def step_ns(self) -> int:
        """The median time between samples."""
        steps_ns, median_ns = self._steps_ns.values, self._steps_ns.median
        if self._has_uneven_steps and self.segments and self.row_count > len(self.segments):
            duration_ns = sum(last_ns - first_ns for first_ns, last_ns in self.segments)
            mean_ns = duration_ns / (self.row_count - len(self.segments))
            if abs(mean_ns - median_ns) > 0.01 * median_ns:
                # Rounded times give the duration only to about a row at each end.
                integer_rate_ns = SECOND_NS / max(round(SECOND_NS / mean_ns), 1)
                tolerance = min(2 / self.row_count, 0.01)
                is_integer_rate = math.isclose(mean_ns, integer_rate_ns, rel_tol=tolerance)
                return round(integer_rate_ns if is_integer_rate else mean_ns)
        millisecond_ns = UNIT_NS["ms"]
        typical_ns = steps_ns[np.abs(steps_ns - median_ns) <= millisecond_ns]
        # Times rounded to milliseconds make 30 Hz a mix of 33 and 34 ms, which needs the mean.
        is_rounded = (
            median_ns > millisecond_ns
            and len(typical_ns) > 0.99 * len(steps_ns)
            and not (typical_ns % millisecond_ns).any()
        )
        return round(typical_ns.mean() if is_rounded else median_ns)

    @property
    def needs_order_repair(self) -> bool:
        return bool(self.backward_step_count or self.tie_count)

    @property
    def has_coarse_clock(self) -> bool:
        """Whether the clock's resolution is lower than the sample rate, as with integer seconds."""
        # Rows were written twice if the values change with the time, and only with it.
        has_duplicates = (
            self._duplicate_count > 0.9 * self.tie_count
            and 2 * self._repeat_count < self.row_count - self.tie_count - 1
        )
        return 4 * self.tie_count > self.row_count and self.step_ns > 0 and not has_duplicates

    def build_labels(self, names: list[str], step_ns: int) -> Labels:
        """Return spans in which a sample's label lasts until the next, or one step before a gap."""
        if not self._label_runs:
            return Labels()
        codes, start_ns, last_ns = map(np.concatenate, zip(*self._label_runs, strict=True))
        next_ns = np.append(start_ns[1:], last_ns[-1] + step_ns)
        is_gap = next_ns - last_ns > max(10 * step_ns, SECOND_NS)
        end_ns = np.where(is_gap, last_ns + step_ns, next_ns)
        labels = np.array([names[code] for code in codes], object)
        return Labels(start_ns, end_ns, labels).merge_adjacent()
