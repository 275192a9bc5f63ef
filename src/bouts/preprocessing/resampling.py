"""Resampling onto an even grid, without aliasing and without closing gaps.

Where the source is faster than the grid, the piecewise-linear signal is convolved with a Kaiser-
windowed sinc. The integral is exact, so bursts and dropouts are weighted by their duration.
Elsewhere nothing can alias, and a cubic through four samples is used; samples that lie on the grid
are unchanged. In both cases a value depends only on its neighbours, never on the chunking.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from functools import cache
from itertools import pairwise
from typing import NamedTuple, Self, TypeVar

import numpy as np
from pydantic import Field, model_validator

from bouts.core.arrays import Floats, Ints
from bouts.core.durations import SECOND_NS, format_duration, serialize_duration
from bouts.core.jit import compile_inline, compile_kernel
from bouts.core.remedies import format_read_option
from bouts.data.recordings import Chunk, Recording
from bouts.stage import Layout, Stage, StageState

Tick = TypeVar("Tick", int, Ints)

MAX_GAP_TICKS = 100_000
_HALF_WIDTH_TICKS = 5
_CUTOFF = 0.45  # of the grid's rate; frequencies above 0.6 are attenuated by 40 dB or more
_TABLE_STEPS_PER_TICK = 512
# The filter's half width, plus the next sample of a slower source.
LOOKAHEAD_TICKS = _HALF_WIDTH_TICKS + 3
# A slow source can fill many ticks from few samples; this bounds the memory of one output chunk.
_MAX_CHUNK_TICKS = 1 << 17
# Fractions of `rate_hz` below which a recording gets a warning, and is excluded.
_WARNING_RATE_FRACTION, _MIN_RATE_FRACTION = 0.45, 0.15


class SampleGrid:
    """Tick k lies at k / rate_hz from the clock's zero, so recordings on one clock share the grid.

    The period is stored as a fraction: at 30 Hz a rounded period would drift from whole seconds.
    """

    def __init__(self, rate_hz: float) -> None:
        max_denominator = max(100_000, round(1 / rate_hz))
        period_ns = SECOND_NS / Fraction(rate_hz).limit_denominator(max_denominator)
        self._cycle_ns, self._cycle_ticks = period_ns.as_integer_ratio()
        self.period_ns = float(period_ns)

    def get_time_ns(self, tick: Tick) -> Tick:
        """Return the time of each tick."""
        if self._cycle_ticks == 1:
            return tick * self._cycle_ns
        # The period is applied in two parts, so that no product overflows 64 bits.
        period_ns, remainder_ns = divmod(self._cycle_ns, self._cycle_ticks)
        cycles, ticks = tick // self._cycle_ticks, tick % self._cycle_ticks
        offset_ns = ticks * period_ns + ticks * remainder_ns // self._cycle_ticks
        return cycles * self._cycle_ns + offset_ns

    def find_next_tick(self, time_ns: int) -> int:
        """Return the first tick at or after `time_ns`."""
        return -(-time_ns * self._cycle_ticks // self._cycle_ns)


class ResampledChunk(NamedTuple):
    """The next evenly spaced samples of a segment.

    `ready_ns` is the time of the last source sample that each value depends on. `segment_end_ns`
    is set only on the segment's last chunk.
    """

    first_tick: int
    values: Floats
    ready_ns: Ints
    segment_start_ns: int
    segment_end_ns: int | None


class Resampler(Stage):
    """Resamples to `rate_hz`. An interval of more than `max_gap_ns` ends the segment."""

    NAME = "resampler"
    INPUT = "samples"
    OUTPUT = "even_samples"

    rate_hz: float = Field(ge=1e-7, le=10_000)
    max_gap_ns: int = Field(gt=0)

    @model_validator(mode="after")
    def _limit_gap(self) -> Self:
        if round(self.max_gap_ns * self.rate_hz / SECOND_NS) > MAX_GAP_TICKS:
            raise ValueError(f"max_gap_ns spans more than {MAX_GAP_TICKS:,} samples.")
        return self

    @property
    def output_layout(self) -> Layout:
        return replace(self.layout, rate_hz=self.rate_hz)

    @property
    def lookback_ns(self) -> int:
        return self.output_layout.convert_to_ns(_HALF_WIDTH_TICKS)

    @property
    def lookahead_ns(self) -> int:
        return self.output_layout.convert_to_ns(LOOKAHEAD_TICKS)

    def create_state(self, recording: Recording | None = None) -> "ResamplerState":
        state = ResamplerState(SampleGrid(self.rate_hz), self.max_gap_ns)
        if recording and 0 < recording.rate_hz < _WARNING_RATE_FRACTION * self.rate_hz:
            warning = f"Far slower than {self.rate_hz:g} Hz, so fast movement is lost"
            state.warnings[warning] = [recording.name]
        return state

    def find_problem(self, recording: Recording) -> str | None:
        max_step_ns = min(self.max_gap_ns, SECOND_NS / (_MIN_RATE_FRACTION * self.rate_hz))
        if recording.step_ns <= max_step_ns:
            return None
        return (
            f"{recording.display_name} has a sample every {format_duration(recording.step_ns)}, "
            f"too slow for rate_hz={self.rate_hz:g} and "
            f"max_gap={serialize_duration(self.max_gap_ns)}. If its times are not seconds, give "
            f"their unit, as in {format_read_option('time_unit', 'ms')}. If it is that slow, train "
            "a model on such data, with a lower rate_hz and a longer max_gap."
        )

    def explain_no_windows(self, recording: Recording, max_segment_ns: int) -> str | None:
        if max_segment_ns:
            return None
        return (
            f"{recording.display_name} has no usable samples: every row is 0,0,0 or lacks a value."
        )


class ResamplerState(StageState):
    """The source samples that later ticks depend on. Input times must increase strictly."""

    def __init__(self, grid: SampleGrid, max_gap_ns: int) -> None:
        self._grid = grid
        self._max_gap_ns = max_gap_ns
        self._half_width_ns = round(_HALF_WIDTH_TICKS * grid.period_ns)
        # Times rounded to the millisecond must not cost a segment its first or last sample.
        self._tolerance_ns = round(grid.period_ns / 20)
        self._buffer: Chunk | None = None
        self._next_tick = self._segment_start_ns = 0
        self.warnings: dict[str, list[str]] = {}

    def push(self, chunk: Chunk, /) -> Iterator[ResampledChunk]:
        time_ns, values = chunk
        if not len(time_ns):
            return
        (gap_starts,) = (time_ns[1:] - time_ns[:-1] > self._max_gap_ns).nonzero()
        for start, stop in pairwise([0, *(row + 1 for row in gap_starts.tolist()), len(time_ns)]):
            yield from self.advance(int(time_ns[start]))
            yield from self._extend_segment(Chunk(time_ns[start:stop], values[start:stop]))

    def advance(self, time_ns: int) -> Iterator[ResampledChunk]:
        if self._buffer is not None and time_ns - int(self._buffer.time_ns[-1]) > self._max_gap_ns:
            yield from self.close()

    def close(self) -> Iterator[ResampledChunk]:
        buffer, self._buffer = self._buffer, None
        if buffer is not None:
            stop_tick = self._grid.find_next_tick(int(buffer.time_ns[-1]) + self._tolerance_ns + 1)
            yield from self._emit_chunks(buffer, stop_tick, self._grid.get_time_ns(stop_tick))

    def get_warnings(self) -> Mapping[str, Iterable[str]]:
        return self.warnings

    def _extend_segment(self, chunk: Chunk) -> Iterator[ResampledChunk]:
        grid = self._grid
        if self._buffer is None:
            self._segment_start_ns = int(chunk.time_ns[0])
            self._next_tick = grid.find_next_tick(self._segment_start_ns - self._tolerance_ns)
        else:
            chunk = Chunk(
                np.concatenate([self._buffer.time_ns, chunk.time_ns]),
                np.concatenate([self._buffer.values, chunk.values]),
            )
        time_ns = chunk.time_ns
        if len(time_ns) > 1:  # a tick needs two later samples, and one beyond the half width
            until_ns = min(int(time_ns[-1]) - self._half_width_ns, int(time_ns[-2]) - 1)
            if (stop_tick := grid.find_next_tick(until_ns + 1)) > self._next_tick:
                yield from self._emit_chunks(chunk, stop_tick, segment_end_ns=None)
        needed_from_ns = grid.get_time_ns(self._next_tick) - self._half_width_ns
        start = max(int(time_ns.searchsorted(needed_from_ns, "right")) - 2, 0)
        self._buffer = Chunk(time_ns[start:].copy(), chunk.values[start:].copy())

    def _emit_chunks(
        self, source: Chunk, stop_tick: int, segment_end_ns: int | None
    ) -> Iterator[ResampledChunk]:
        is_last = False
        while not is_last:
            first_tick = self._next_tick
            self._next_tick = min(stop_tick, first_tick + _MAX_CHUNK_TICKS)
            tick_ns = self._grid.get_time_ns(np.arange(first_tick, self._next_tick))
            values = np.empty((len(tick_ns), source.values.shape[1]))
            ready_ns = np.empty_like(tick_ns)
            _resample(*source, tick_ns, self._half_width_ns, _get_ramp_response(), values, ready_ns)
            is_last = self._next_tick == stop_tick
            end_ns = segment_end_ns if is_last else None
            yield ResampledChunk(first_tick, values, ready_ns, self._segment_start_ns, end_ns)


@cache
def _get_ramp_response() -> Floats:
    """Return the filter integrated twice over its width, in units of its half width."""
    step_count = 2 * _HALF_WIDTH_TICKS * _TABLE_STEPS_PER_TICK
    ticks = np.linspace(-_HALF_WIDTH_TICKS, _HALF_WIDTH_TICKS, step_count + 1)
    response = np.sinc(2 * _CUTOFF * ticks) * np.kaiser(len(ticks), 4.0)
    for _ in range(2):
        response = np.append(0, np.cumsum(response[1:] + response[:-1]))
        response /= response[-1]
    return response


@compile_kernel
def _resample(
    time_ns: Ints,
    values: Floats,
    tick_ns: Ints,
    half_width_ns: int,
    ramp: Floats,
    out: Floats,
    ready_ns: Ints,
) -> None:
    last = len(time_ns) - 1
    low = current = high = 0  # source indices: the filter's start, the tick, the filter's end
    for k in range(len(tick_ns)):
        now = tick_ns[k]
        while low < last and time_ns[low + 1] <= now - half_width_ns:
            low += 1
        while current < last and time_ns[current + 1] <= now:
            current += 1
        while high < last and time_ns[high] < now + half_width_ns:
            high += 1
        ready_ns[k] = time_ns[max(high, min(current + 2, last))]
        if (time_ns[high] - time_ns[low]) * _HALF_WIDTH_TICKS < 0.9 * half_width_ns * (high - low):
            for c in range(out.shape[1]):
                out[k, c] = values[low, c]
            before = _interpolate_ramp(ramp, (now - time_ns[low]) / half_width_ns)
            for i in range(low, high):
                after = _interpolate_ramp(ramp, (now - time_ns[i + 1]) / half_width_ns)
                weight = (before - after) * half_width_ns / (time_ns[i + 1] - time_ns[i])
                for c in range(out.shape[1]):
                    out[k, c] += weight * (values[i + 1, c] - values[i, c])
                before = after
        elif now <= time_ns[current] or current == last:
            for c in range(out.shape[1]):
                out[k, c] = values[current, c]
        else:  # a cubic Hermite spline between samples i1 and i2
            i0, i1, i2, i3 = max(current - 1, 0), current, current + 1, min(current + 2, last)
            step = time_ns[i2] - time_ns[i1]
            u = (now - time_ns[i1]) / step
            start_tangent = u * (1 - u) * (1 - u) * step / (time_ns[i2] - time_ns[i0])
            end_tangent = u * u * (u - 1) * step / (time_ns[i3] - time_ns[i1])
            for c in range(out.shape[1]):
                out[k, c] = (
                    values[i1, c]
                    + u * u * (3 - 2 * u) * (values[i2, c] - values[i1, c])
                    + start_tangent * (values[i2, c] - values[i0, c])
                    + end_tangent * (values[i3, c] - values[i1, c])
                )


@compile_inline
def _interpolate_ramp(ramp: Floats, offset: float) -> float:
    if abs(offset) >= 1:
        return max(offset, 0.0)
    position = (offset + 1) * (len(ramp) - 1) / 2
    index = min(int(position), len(ramp) - 2)
    return ramp[index] + (position - index) * (ramp[index + 1] - ramp[index])
