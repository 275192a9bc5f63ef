"""Interpolating other sensors, such as an export's gyroscope, onto the primary sensor's times."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from bouts.core.arrays import Floats, Ints
from bouts.core.durations import SECOND_NS
from bouts.data.recordings import Chunk
from bouts.data.sensors import AXES
from bouts.readers.source import GYRO_CHANNELS, Frames, Source, make_chunk

DEFAULT_MAX_GAP_NS = SECOND_NS // 2
_HISTORY_NS = 10 * SECOND_NS  # kept for primary samples that arrive out of order
_MIN_TIME_NS, _MAX_TIME_NS = -(1 << 62), 1 << 62


class _SecondaryBuffer:
    """The recent samples of one secondary input."""

    def __init__(self, channel_count: int, max_gap_ns: int) -> None:
        self.max_gap_ns = max_gap_ns
        self.time_ns: Ints = np.empty(0, np.int64)
        self.values: Floats = np.empty((0, channel_count))
        # No later sample can change the interpolated values up to this time.
        self.complete_until_ns = _MIN_TIME_NS

    def append(self, chunk: Chunk) -> None:
        time_ns = np.concatenate([self.time_ns, chunk.time_ns])
        values = np.concatenate([self.values, chunk.values])
        if (np.diff(time_ns) < 0).any():
            order = np.argsort(time_ns, kind="stable")
            time_ns, values = time_ns[order], values[order]
        self.time_ns, self.values = time_ns, values
        if len(time_ns):
            # A channel's last missing values may yet be bridged by a sample within max_gap_ns.
            gap_start_ns = time_ns[-1] - self.max_gap_ns
            start = time_ns.searchsorted(gap_start_ns)
            valid_ns = np.where(np.isnan(values[start:]), gap_start_ns, time_ns[start:, None])
            self.complete_until_ns = max(self.complete_until_ns, int(valid_ns.max(axis=0).min()))

    def discard_before(self, time_ns: int) -> None:
        start = self.time_ns.searchsorted(time_ns - self.max_gap_ns)
        self.time_ns, self.values = self.time_ns[start:], self.values[start:]

    def interpolate(self, time_ns: Ints) -> Floats:
        is_valid = ~np.isnan(self.values)
        if is_valid.all():
            return _interpolate_columns(time_ns, self.time_ns, self.values, self.max_gap_ns)
        columns = [
            _interpolate_columns(time_ns, self.time_ns[rows], column[rows, None], self.max_gap_ns)
            for column, rows in zip(self.values.T, is_valid.T, strict=True)
        ]
        return np.hstack(columns)


def _interpolate_columns(time_ns: Ints, known_ns: Ints, values: Floats, max_gap_ns: int) -> Floats:
    """Interpolate linearly, with NaN outside `known_ns` and in its gaps."""
    if not len(known_ns) or not len(time_ns):
        return np.full((len(time_ns), values.shape[1]), np.nan)
    before = known_ns.searchsorted(time_ns, "right") - 1
    after = known_ns.searchsorted(time_ns)
    is_covered = (before >= 0) & (after < len(known_ns))
    is_covered &= known_ns.take(after, mode="clip") - known_ns[before] <= max_gap_ns
    # Offsets from a nearby origin are exact as floats; times since 1970 are not.
    offsets, known_offsets = time_ns - time_ns[0], known_ns - time_ns[0]
    result = np.column_stack([np.interp(offsets, known_offsets, column) for column in values.T])
    result[~is_covered] = np.nan
    return result


class SensorMerger:
    """Appends the channels of secondary inputs to the samples of a primary input.

    Secondary values are interpolated linearly, and are NaN where the input has a gap. A primary
    sample is buffered until every secondary input has reached its time, so the output does not
    depend on how the inputs are chunked or interleaved. Each method returns the samples that it
    completed, which may be none.

    Parameters
    ----------
    primary_channel_count : int
    channel_counts : sequence of int
        The number of channels of each secondary input.
    max_gaps_ns : sequence of int, optional
        The longest interval that is interpolated in each secondary input; 0.5 s by default.
    max_wait_ns : int, optional
        How far one input may lag behind another before it counts as missing. This bounds the
        latency and the memory of a live stream. By default there is no limit.
    """

    def __init__(
        self,
        primary_channel_count: int,
        channel_counts: Sequence[int],
        max_gaps_ns: Sequence[int] | None = None,
        max_wait_ns: int | None = None,
    ) -> None:
        max_gaps_ns = max_gaps_ns or [DEFAULT_MAX_GAP_NS] * len(channel_counts)
        self._buffers = list(map(_SecondaryBuffer, channel_counts, max_gaps_ns))
        self._max_wait_ns = max_wait_ns
        self._pending = Chunk(np.empty(0, np.int64), np.empty((0, primary_channel_count)))
        self._latest_ns = _MIN_TIME_NS

    @property
    def blocking_input(self) -> int | None:
        """The index of the secondary input that buffered samples are waiting for, if any."""
        if not len(self._pending.time_ns):
            return None
        return int(np.argmin([buffer.complete_until_ns for buffer in self._buffers]))

    def push(self, chunk: Chunk) -> Chunk:
        """Add samples of the primary input."""
        if len(chunk.time_ns):
            self._latest_ns = max(self._latest_ns, int(chunk.time_ns.max()))
            self._pending = concatenate_chunks([self._pending, chunk])
        return self._release()

    def push_secondary(self, index: int, chunk: Chunk) -> Chunk:
        """Add samples of the secondary input `index`."""
        self._buffers[index].append(chunk)
        return self._release()

    def close_secondary(self, index: int) -> Chunk:
        """Declare that the secondary input `index` has no more samples."""
        self._buffers[index].complete_until_ns = _MAX_TIME_NS
        return self._release()

    def flush(self) -> Chunk:
        """Return all buffered samples, with NaN for the secondary values that have not arrived."""
        return self._release(_MAX_TIME_NS)

    def _release(self, min_until_ns: int = _MIN_TIME_NS) -> Chunk:
        complete_ns = min((item.complete_until_ns for item in self._buffers), default=_MAX_TIME_NS)
        until_ns = max(complete_ns, min_until_ns)
        if self._max_wait_ns is not None:
            until_ns = max(until_ns, self._latest_ns - self._max_wait_ns)
        time_ns, values = self._pending
        count = np.maximum.accumulate(time_ns).searchsorted(until_ns, "right")
        columns = [buffer.interpolate(time_ns[:count]) for buffer in self._buffers]
        self._pending = Chunk(time_ns[count:], values[count:])
        oldest_ns = int(time_ns[count:].min(initial=self._latest_ns))
        for buffer in self._buffers:
            needed_from_ns = oldest_ns
            if self._max_wait_ns is not None and len(buffer.time_ns) and count == len(time_ns):
                needed_from_ns = max(oldest_ns, int(buffer.time_ns[-1]) - self._max_wait_ns)
            buffer.discard_before(needed_from_ns - _HISTORY_NS)
        return Chunk(time_ns[:count], np.hstack([values[:count], *columns]))

    def merge_chunk(self, chunk: Chunk, secondaries: Sequence[Iterator[Chunk]]) -> Chunk:
        """Return all of `chunk` merged, reading only as much of `secondaries` as that takes."""
        merged = [self.push(chunk)]
        while (index := self.blocking_input) is not None:
            if (secondary := next(secondaries[index], None)) is None:
                merged.append(self.close_secondary(index))
            else:
                merged.append(self.push_secondary(index, secondary))
        return concatenate_chunks(merged)


def concatenate_chunks(chunks: Iterable[Chunk]) -> Chunk:
    times_ns, values = zip(*chunks, strict=True)
    return Chunk(np.concatenate(times_ns), np.concatenate(values))


def add_gyroscope(source: Source, gyroscope: Source, channels: Sequence[str]) -> None:
    """Add the `channels` of `gyroscope`, which are in rad/s, to `source` as GYRO_CHANNELS."""
    add_channels(source, gyroscope, channels, GYRO_CHANNELS)
    source.declare_gyro_unit("rad/s")


def add_gravity(source: Source, gravity: Source) -> None:
    """Add x, y and z of `gravity` to those of `source`."""
    names = [f"gravity_{axis}" for axis in AXES]
    add_channels(source, gravity, AXES, names)
    sums = [pl.col(axis) + pl.col(name) for axis, name in zip(AXES, names, strict=True)]
    source.map_frames(lambda frame: frame.with_columns(sums).drop(names))
    source.has_gravity = True
    source.notes.append("Gravity was added back from the export's gravity file.")


def add_channels(
    source: Source, other: Source, channels: Sequence[str], names: Sequence[str]
) -> None:
    """Interpolate the `channels` of `other` onto the times of `source`, as the columns `names`."""

    def merge_frames(frames: Frames) -> Frames:
        merger = SensorMerger(0, [len(channels)])
        secondary = (make_chunk(frame, channels) for frame in other.frames())
        for frame in filter(len, frames):
            times = Chunk(frame["time"].to_numpy(), np.empty((len(frame), 0)))
            values = merger.merge_chunk(times, [secondary]).values
            yield frame.with_columns(map(pl.Series, names, np.ascontiguousarray(values.T)))

    source.add_transform(merge_frames)
