"""Windows of a fixed duration at a fixed stride, and their augmentation by rotation."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from pydantic import Field

from bouts.core.arrays import Bools, Floats, Ints, find_run_starts
from bouts.core.durations import format_duration
from bouts.core.geometry import compute_norms, normalize_vectors, rotate_points
from bouts.data.recordings import Recording
from bouts.data.sensors import group_by_device
from bouts.data.window_table import EDGE_COLUMN
from bouts.preprocessing.resampling import ResampledChunk, SampleGrid
from bouts.stage import StageState, WindowSpec
from bouts.windows.base import (
    AugmentedSamples,
    SampleWindower,
    Segment,
    WindowBatch,
    WindowTimes,
)

_WINDOW_LENGTHS_PER_ROTATION = 5


def pad_by_mirroring(samples: Floats, length: int, before: int = 0, after: int = 0) -> Floats:
    """Add `before` and `after` samples of context by mirroring the first and last `length`."""
    cycle = np.concatenate([np.arange(length), np.arange(length)[::-1]])
    head, tail = (cycle.take(np.arange(count), mode="wrap") for count in (before, after))
    return np.concatenate([samples[head[::-1]], samples, samples[-1 - tail]])


class SlidingWindower(SampleWindower):
    """Windows start at multiples of `stride` on the clock, so recordings on one clock agree.

    With `covers_edges`, every window whose centre lies in a segment is formed, and the segment is
    mirrored to fill it. A segment that contains no complete window of the grid gets a single one,
    if it lasts a window or, with `covers_edges`, half of one.

    Augmentation rotates each device about each axis by a normally distributed angle with
    the standard deviation `rotation_std_deg`, as if it had been worn askew.
    """

    NAME = "sliding_windower"

    lookback: int = Field(default=0, ge=0)
    lookahead: int = Field(default=0, ge=0)
    covers_edges: bool = False
    rotation_std_deg: float = Field(default=0, ge=0, le=180)

    @property
    def spec(self) -> WindowSpec:
        return WindowSpec(self.length, self.stride, self.lookback, self.lookahead)

    @property
    def lookback_ns(self) -> int:
        return self.layout.convert_to_ns(self.lookback)

    @property
    def lookahead_ns(self) -> int:
        return self.layout.convert_to_ns(self.lookahead)

    def create_state(self, recording: Recording | None = None) -> StageState:
        return _SlidingState(SampleGrid(self.layout.rate_hz), self.spec, self._max_overhang)

    def explain_no_windows(self, recording: Recording, max_segment_ns: int) -> str | None:
        required_ns = self.layout.convert_to_ns(self.length - self._max_overhang)
        return format_short_recording(recording, max_segment_ns, required_ns)

    @property
    def _max_overhang(self) -> int:
        """The number of a window's samples that may lie outside its segment."""
        return self.length // 2 if self.covers_edges else 0

    def augment(
        self, batch: WindowBatch, rows: Ints, is_target: Bools, seed: list[int]
    ) -> AugmentedSamples | None:
        """Rotate the sensors of each device together, and each device independently.

        Neighbouring windows share a rotation, and so their samples. It is seeded by their position
        on the clock, so that the chunking cannot change it.
        """
        if not (self.rotation_std_deg and self.layout.sensors):
            return None
        times, devices = batch.times, group_by_device(self.layout.sensors)
        groups = times.anchor_ns[rows] // (_WINDOW_LENGTHS_PER_ROTATION * self.window_ns)
        parts, start_indices, sample_count = [batch.samples[:0]], batch.start_indices[rows], 0
        for first, stop in pairwise([*find_run_starts(groups), len(rows)]):
            offset = start_indices[first] - self.lookback
            end = start_indices[stop - 1] + self.length + self.lookahead
            part = batch.samples[offset:end].copy()
            generator = np.random.default_rng([*seed, abs(groups[first])])
            for sensors in devices:
                vector = generator.normal(size=3)
                angle_rad = np.radians(self.rotation_std_deg) * compute_norms(vector)
                rotation = rotate_points(np.eye(3), normalize_vectors(vector), angle_rad)
                for axes in map(self.layout.get_axis_indices, sensors):
                    part[:, axes] = part[:, axes] @ rotation
            start_indices[first:stop] += sample_count - offset
            parts.append(part)
            sample_count += len(part)
        return AugmentedSamples(np.arange(len(rows)), np.concatenate(parts), start_indices)


def format_short_recording(recording: Recording, max_segment_ns: int, required_ns: int) -> str:
    """Return the message for a recording whose longest segment is shorter than `required_ns`."""
    return (
        f"{recording.display_name} is shorter than a window: its longest gap-free segment is "
        f"{format_duration(max_segment_ns)}, and a window needs {format_duration(required_ns)}."
    )


class _SlidingState(StageState):
    """The samples of the current segment that later windows need."""

    def __init__(self, grid: SampleGrid, spec: WindowSpec, max_overhang: int) -> None:
        self._grid = grid
        self._max_overhang = max_overhang
        self._spec = spec
        self._samples: Floats | None = None
        self._ready_ns: Ints = np.empty(0, np.int64)
        self._segment_tick = self._first_tick = self._next_tick = 0
        self._has_window = False
        # Ticks from a window's start: three starts and three ends, whose midpoints are its anchor
        # and its label's edges; then the start of its context.
        length, stride = spec.length, spec.stride
        offsets = [0, 0, stride, length, length - stride, length, -spec.lookback]
        self._edge_offsets = np.array(offsets)[:, None]

    def push(self, chunk: ResampledChunk, /) -> Iterator[WindowBatch]:
        length, stride, lookback, lookahead = self._spec
        samples = self._append_chunk(chunk)
        stop_tick = self._first_tick + len(samples)
        is_last = chunk.segment_end_ns is not None
        ticks = self._find_start_ticks(stop_tick, is_last=is_last)
        mirrored_count = min(length, stop_tick - self._segment_tick)
        if len(ticks) and not self._has_window:
            before = lookback + self._max_overhang
            samples = pad_by_mirroring(samples, mirrored_count, before=before)
            self._ready_ns = np.append(np.zeros(before, np.int64), self._ready_ns)
            self._first_tick -= before
            self._has_window = True
        if len(ticks) and is_last:
            samples = pad_by_mirroring(
                samples, mirrored_count, after=lookahead + self._max_overhang
            )
        if len(ticks) or is_last:
            yield self._make_batch(samples, ticks, stop_tick, chunk)
        self._next_tick += len(ticks) * stride
        # One complete window always stays buffered, for mirroring at the segment's end.
        needed_tick = min(self._next_tick - lookback, stop_tick - length)
        drop_count = needed_tick - self._first_tick if self._has_window else 0
        self._samples = None if is_last else samples[drop_count:].copy()
        self._ready_ns = self._ready_ns[drop_count:].copy()
        self._first_tick += drop_count

    def _find_start_ticks(self, stop_tick: int, *, is_last: bool) -> Ints:
        """Return the start of each further window that the samples before `stop_tick` complete."""
        length, stride, _, lookahead = self._spec
        sample_count, overhang = stop_tick - self._segment_tick, self._max_overhang
        last_tick = stop_tick - length + (overhang if is_last else -lookahead)
        ticks = np.arange(self._next_tick, last_tick + 1, stride)
        if stop_tick >= self._get_first_complete_stop_tick():
            return ticks
        if not is_last or sample_count < length - overhang:
            return ticks[:0]
        return np.array([self._segment_tick - max(length - sample_count, 0) // 2])

    def _get_first_complete_stop_tick(self) -> int:
        """Return the end of the first window on the grid that lies within the segment."""
        return self._segment_tick + -self._segment_tick % self._spec.stride + self._spec.length

    def _append_chunk(self, chunk: ResampledChunk) -> Floats:
        if self._samples is not None:
            self._ready_ns = np.concatenate([self._ready_ns, chunk.ready_ns])
            return np.concatenate([self._samples, chunk.values])
        self._segment_tick = self._first_tick = chunk.first_tick
        self._ready_ns = chunk.ready_ns
        self._has_window = False
        min_tick = chunk.first_tick - self._max_overhang
        self._next_tick = min_tick + -min_tick % self._spec.stride
        return chunk.values

    def _make_batch(
        self, samples: Floats, ticks: Ints, stop_tick: int, chunk: ResampledChunk
    ) -> WindowBatch:
        length, _, _, lookahead = self._spec
        start_indices = ticks - self._first_tick
        edges_ns = self._grid.get_time_ns(ticks + self._edge_offsets)
        # A label applies to one stride around the window's centre, which may lie between ticks.
        anchor_ns, label_start_ns, label_end_ns = edges_ns[:3] + (edges_ns[3:6] - edges_ns[:3]) // 2
        last_indices = start_indices + (length + lookahead - 1)
        is_edge = (ticks < self._segment_tick) | (ticks + length > stop_tick)
        if is_edge.any():
            anchor_ns = anchor_ns.clip(
                chunk.segment_start_ns, self._grid.get_time_ns(stop_tick) - 1
            )
            min_index = self._get_first_complete_stop_tick() - 1 - self._first_tick
            last_indices = np.maximum(last_indices, min_index)
            # A window that is centred on the edge would be symmetric, so features such as its slope
            # would be mere rounding errors. It reads from one sample further inside.
            start_indices += ticks == self._segment_tick - self._max_overhang
            start_indices -= ticks == stop_tick - length + self._max_overhang
        times = WindowTimes(
            start_ns=edges_ns[0],
            end_ns=edges_ns[3],
            anchor_ns=anchor_ns,
            label_start_ns=label_start_ns,
            label_end_ns=label_end_ns,
            context_start_ns=edges_ns[6],
            decided_ns=self._ready_ns.take(last_indices, mode="clip"),
        )
        segment = Segment(chunk.segment_start_ns, chunk.segment_end_ns)
        return WindowBatch(
            times=times,
            segment=segment,
            samples=samples,
            start_indices=start_indices,
            columns={EDGE_COLUMN: is_edge},
        )
