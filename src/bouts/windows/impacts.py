"""Windows around impacts. Only norms and angles are used, so the sensor's orientation is free."""

from collections.abc import Iterator
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from bouts.core.arrays import Bools, Floats, Ints
from bouts.core.durations import SECOND_NS
from bouts.core.geometry import compute_angles_deg, compute_norms
from bouts.core.jit import compile_inline, compile_kernel
from bouts.data.recordings import Recording
from bouts.data.sensors import AXES
from bouts.preprocessing.resampling import ResampledChunk, SampleGrid
from bouts.stage import StageState
from bouts.windows.base import AugmentedSamples, SampleWindower, Segment, WindowBatch, WindowTimes
from bouts.windows.impact_transforms import (
    PRE_IMPACT_S,
    augment_impacts,
    pad_with_posture,
    slice_by_time,
)
from bouts.windows.sliding import format_short_recording

MIN_WINDOW_S = PRE_IMPACT_S + 2.5
IMPACT_COLUMN = "impact_g"  # the acceleration's norm at the impact
STAYED_DOWN_COLUMN = "stayed_down"  # 1 or 0, or -1 if the segment ends too soon to tell
_MIN_SETTLING_S, _MIN_DOWN_ANGLE_DEG = 2.0, 40.0
_MAX_BOUNCE_S = 2.5  # the longest time from free flight to an impact that is its landing
# Each kind of free flight: its duration in s, its maximum mean norm and its maximum std in g. A
# dropped phone is weightless or, if it spins, measures a constant force. A body does neither.
_FLIGHTS = np.array([[0.32, 0.3, np.inf], [0.22, 0.65, 0.05]])
_NORM_RESOLUTION_G = 1e-4  # norms are rounded, so that rounding errors cannot break ties


class ImpactWindower(SampleWindower):
    """An impact is a norm of x, y, z of at least `trigger_g` that is the maximum within `stride`.

    An impact after free flight is a dropped object, and gets no window. Where a segment's edge
    truncates a window, the nearest posture fills it.
    """

    NAME = "impact_windower"

    trigger_g: float = Field(gt=1, le=16)
    use_augmentation: bool = True

    @model_validator(mode="after")
    def _check_layout(self) -> Self:
        if self.layout.channels[:3] != AXES or self.length < MIN_WINDOW_S * self.layout.rate_hz:
            raise ValueError(f"Impact windows need x, y and z, and {MIN_WINDOW_S} s or more.")
        return self

    def create_state(self, recording: Recording | None = None) -> StageState:
        return _ImpactState(self)

    def explain_no_windows(self, recording: Recording, max_segment_ns: int) -> str | None:
        if max_segment_ns >= SECOND_NS:  # having no impact is a valid result
            return None
        return format_short_recording(recording, max_segment_ns, SECOND_NS)

    def augment(
        self, batch: WindowBatch, rows: Ints, is_target: Bools, seed: list[int]
    ) -> AugmentedSamples | None:
        if not self.use_augmentation:
            return None
        channel_count = len(self.layout.channels)
        windows = batch.samples.reshape(len(batch), self.length, channel_count)[rows]
        seeds = [[*seed, abs(start_ns)] for start_ns in batch.times.start_ns[rows].tolist()]
        source_rows, copies = augment_impacts(windows, is_target, self.layout, seeds)
        start_indices = np.arange(len(copies)) * self.length
        return AugmentedSamples(source_rows, copies.reshape(-1, channel_count), start_indices)


class _ImpactState(StageState):
    """The samples of the current segment that later impacts need."""

    def __init__(self, stage: ImpactWindower) -> None:
        self._stage, self._rate_hz = stage, stage.layout.rate_hz
        self._grid = SampleGrid(self._rate_hz)
        self._impact_index = round(PRE_IMPACT_S * self._rate_hz)
        self._buffer: ResampledChunk | None = None
        self._next_tick = 0

    def push(self, chunk: ResampledChunk, /) -> Iterator[WindowBatch]:
        if (buffer := self._buffer) is None:
            self._next_tick = chunk.first_tick
        else:
            chunk = ResampledChunk(
                first_tick=buffer.first_tick,
                values=np.concatenate([buffer.values, chunk.values]),
                ready_ns=np.concatenate([buffer.ready_ns, chunk.ready_ns]),
                segment_start_ns=chunk.segment_start_ns,
                segment_end_ns=chunk.segment_end_ns,
            )
        stage, row_count = self._stage, len(chunk.values)
        is_last = chunk.segment_end_ns is not None
        start = self._next_tick - chunk.first_tick
        complete_stop = max(row_count - (stage.length - self._impact_index) + 1, start)
        stop = row_count if is_last else complete_stop
        impacts, norms = np.empty(stop - start, np.int64), np.empty(row_count)
        impact_count = _find_impacts(
            chunk.values, start, stage.trigger_g, stage.stride, self._rate_hz, norms, impacts
        )
        if impact_count or is_last:
            yield self._make_batch(chunk, impacts[:impact_count], norms)
        self._next_tick = chunk.first_tick + stop
        drop_count = max(stop - self._impact_index, 0)
        self._buffer = (
            None
            if is_last
            else chunk._replace(
                first_tick=chunk.first_tick + drop_count,
                values=chunk.values[drop_count:].copy(),
                ready_ns=chunk.ready_ns[drop_count:].copy(),
            )
        )

    def _make_batch(self, chunk: ResampledChunk, impacts: Ints, norms: Floats) -> WindowBatch:
        length, row_count = self._stage.length, len(chunk.values)
        starts = impacts - self._impact_index
        indices = starts[:, None] + np.arange(length)
        windows = chunk.values.take(indices, axis=0, mode="clip")
        for row in np.flatnonzero((starts < 0) | (starts + length > row_count)):
            start = int(starts[row])
            stop = min(row_count - start, length)
            pad_with_posture(windows[row], max(-start, 0), stop, self._stage.layout)
        # A stumble may trigger the window; the anchor is the strongest impact from then on.
        peaks = impacts + norms.take(indices[:, self._impact_index :], mode="clip").argmax(axis=1)
        ticks = chunk.first_tick + np.stack([starts, starts + length, peaks]).clip(0, row_count)
        start_ns, end_ns, anchor_ns = self._grid.get_time_ns(ticks)
        times = WindowTimes(
            start_ns=start_ns,
            end_ns=end_ns,
            anchor_ns=anchor_ns,
            label_start_ns=start_ns,
            label_end_ns=end_ns,
            context_start_ns=start_ns,
            decided_ns=chunk.ready_ns.take(indices[:, -1], mode="clip"),
        )
        xyz = windows[..., :3]
        return WindowBatch(
            times=times,
            segment=Segment(chunk.segment_start_ns, chunk.segment_end_ns),
            samples=windows.reshape(-1, chunk.values.shape[1]),
            start_indices=np.arange(len(impacts)) * length,
            columns={
                IMPACT_COLUMN: compute_norms(xyz[:, self._impact_index].T),
                STAYED_DOWN_COLUMN: _detect_staying_down(xyz, times, self._rate_hz),
            },
        )


def _detect_staying_down(xyz: Floats, times: WindowTimes, rate_hz: float) -> Ints:
    """Return whether each window's last second is far from the posture before the impact."""
    before = slice_by_time(xyz, rate_hz, -PRE_IMPACT_S, -1).mean(axis=1)
    after = xyz[:, -round(rate_hz) :].mean(axis=1)
    is_down = compute_angles_deg(before.T, after.T) >= _MIN_DOWN_ANGLE_DEG
    return np.where(times.end_ns - times.anchor_ns < _MIN_SETTLING_S * SECOND_NS, -1, is_down)


@compile_kernel
def _find_impacts(
    xyz: Floats,
    start: int,
    trigger_g: float,
    min_distance: int,
    rate_hz: float,
    norms: Floats,
    impacts: Ints,
) -> int:
    """Search `len(impacts)` rows from `start`; fill `norms` and `impacts`, and return the count."""
    for row in range(len(xyz)):
        norm = np.sqrt(xyz[row, 0] ** 2 + xyz[row, 1] ** 2 + xyz[row, 2] ** 2)
        norms[row] = np.rint(norm / _NORM_RESOLUTION_G) * _NORM_RESOLUTION_G
    impact_count = 0
    for row in range(start, start + len(impacts)):
        is_impact, offset = norms[row] >= trigger_g, 1
        while is_impact and offset <= min_distance:
            is_impact = row < offset or norms[row - offset] < norms[row]
            is_impact &= row + offset >= len(xyz) or norms[row + offset] <= norms[row]
            offset += 1
        earliest = max(row - round(_MAX_BOUNCE_S * rate_hz), 0)
        if is_impact and not _has_free_flight(xyz[earliest:row], norms[earliest:row], rate_hz):
            impacts[impact_count] = row
            impact_count += 1
    return impact_count


@compile_inline
def _has_free_flight(xyz: Floats, norms: Floats, rate_hz: float) -> bool:
    for kind in range(len(_FLIGHTS)):
        size = max(round(_FLIGHTS[kind, 0] * rate_hz), 3)
        for start in range(len(xyz) - size + 1):
            mean_norm = variance = 0.0
            for row in range(start, start + size):
                mean_norm += norms[row] / size
            if mean_norm >= _FLIGHTS[kind, 1]:
                continue
            for axis in range(3):
                total = squares = 0.0
                for row in range(start, start + size):
                    total, squares = total + xyz[row, axis], squares + xyz[row, axis] ** 2
                variance += squares / size - (total / size) ** 2
            if variance < _FLIGHTS[kind, 2] ** 2:
                return True
    return False
