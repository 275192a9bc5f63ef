"""Window anchors for sensor events: one at each event, and one at each clock tick."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Annotated, NamedTuple, Self

import numpy as np
import polars as pl
from pydantic import Field, model_validator

from bouts.core.arrays import Ints
from bouts.core.clock import Clock
from bouts.core.durations import DAY_NS, SECOND_NS
from bouts.data.events import LAST_EVENT_NS, OTHER, TICK, TICK_OFFSET_NS, Events
from bouts.data.recordings import Recording
from bouts.preprocessing.outages import MAX_PERIODIC_SENSORS, OutageMonitor, mask_observed_events
from bouts.stage import StageState
from bouts.windows.base import Segment, Windower

MAX_GAP_NS = 60 * DAY_NS
MAX_TICKS_PER_GAP = 1_000_000
TICK_COLUMN = "is_tick"  # True for a window at a clock tick, False for one at an event
# The time since the last event that shows the resident's activity, and infinite before the first.
SILENCE_COLUMN = "silence_s"
PENDING_COLUMN = "is_pulse_pending"  # True while a single pulse may still prove to be stray
_MAX_BATCH_ROWS = 1 << 14


class EventChunk(NamedTuple):
    """Events in order of time, as the columns `time`, `sensor`, `room` and `value`."""

    frame: pl.DataFrame
    clock: Clock


class EventBatch(NamedTuple):
    """Events and ticks of one segment. `events.sensor` indexes the names and rooms in `sensors`."""

    events: Events
    sensors: Sequence[tuple[str, str]]
    clock: Clock
    segment: Segment


class EventWindower(Windower):
    """Adds a tick in the middle of each `stride_ns` on the clock, and divides events into segments.

    Time without events counts as observed until it has lasted `max_gap_ns`, or until
    `OutageMonitor` finds an outage by the periodic sensors' `timeouts_ns` or by the availability
    of `switches`.
    """

    NAME = "event_windower"
    INPUT = "events"
    OUTPUT = "event_windows"

    stride_ns: int | None = Field(default=None, ge=SECOND_NS)
    max_gap_ns: int = Field(ge=SECOND_NS, le=MAX_GAP_NS)
    timeouts_ns: dict[str, Annotated[int, Field(ge=SECOND_NS, le=MAX_GAP_NS)]] = Field(
        default_factory=dict, max_length=MAX_PERIODIC_SENSORS + 1
    )
    switches: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _limit_ticks(self) -> Self:
        if self.stride_ns and self.max_gap_ns > MAX_TICKS_PER_GAP * self.stride_ns:
            raise ValueError(f"max_gap_ns spans more than {MAX_TICKS_PER_GAP:,} ticks.")
        return self

    def create_state(self, recording: Recording | None = None) -> StageState:
        monitor = OutageMonitor(self.max_gap_ns, self.timeouts_ns, self.switches)
        return _EventState(self.stride_ns, monitor)


class _EventState(StageState):
    def __init__(self, stride_ns: int | None, monitor: OutageMonitor) -> None:
        self._stride_ns, self._monitor = stride_ns, monitor
        self._deadline_ns = monitor.deadline_ns
        self._segment_start_ns: int | None = None
        self._now_ns: int | None = None
        self._last_event_ns = self._ticked_until_ns = 0
        self._clock = Clock.for_timestamps()
        self._sensors: Sequence[tuple[str, str]] = ()

    def push(self, chunk: EventChunk, /) -> Iterator[EventBatch]:
        self._clock = chunk.clock
        events, self._sensors = Events.from_frame(chunk.frame)
        if self._now_ns is not None:
            late_count = int(events.time_ns.searchsorted(self._now_ns))
            events = events.select(slice(late_count, None))
            self.late_count += late_count
        time_ns = events.time_ns
        deadline_ns, _ = self._monitor.update(events, self._sensors)
        is_observed = mask_observed_events(events, deadline_ns)
        is_expired = time_ns[1:] >= deadline_ns[:-1]
        # A row that directly follows one within an outage has no segment to end.
        is_in_outage = time_ns >= deadline_ns
        gap_ends = np.flatnonzero(is_expired & ~is_in_outage[:-1]) + 1
        edges = np.union1d(gap_ends, [*range(0, len(time_ns), _MAX_BATCH_ROWS), len(time_ns)])
        for start, stop in pairwise(edges.astype(int)):
            if time_ns[start] >= self._deadline_ns:
                yield from self.advance(int(time_ns[start]))
            self._deadline_ns = int(deadline_ns[stop - 1])
            if len(rows := start + np.flatnonzero(is_observed[start:stop])):
                yield from self._push_observed(events.select(rows))

    def _push_observed(self, events: Events) -> Iterator[EventBatch]:
        first_ns, last_ns = int(events.time_ns[0]), int(events.time_ns[-1])
        if self._segment_start_ns is None:
            self._segment_start_ns = self._ticked_until_ns = first_ns
        self._last_event_ns = last_ns // 1000 * 1000
        return self._emit_batches(events, last_ns, False)

    def advance(self, time_ns: int) -> Iterator[EventBatch]:
        if self._segment_start_ns is not None and time_ns > self._ticked_until_ns:
            end_ns = self._deadline_ns
            yield from self._emit_batches(_NO_EVENTS, min(time_ns, end_ns), time_ns >= end_ns)

    def close(self) -> Iterator[EventBatch]:
        if self._segment_start_ns is not None:
            end_ns = max(self._last_event_ns + LAST_EVENT_NS, self._ticked_until_ns)
            yield from self._emit_batches(_NO_EVENTS, end_ns, True)

    def _emit_batches(self, events: Events, until_ns: int, is_last: bool) -> Iterator[EventBatch]:
        """Merge `events` with the ticks before `until_ns`; a tick follows events at its time."""
        start_ns, stride_ns = self._segment_start_ns, self._stride_ns
        assert start_ns is not None
        if stride_ns:
            phase_ns = stride_ns // 2 + TICK_OFFSET_NS
            first_ns = self._ticked_until_ns + (phase_ns - self._ticked_until_ns) % stride_ns
            if (tick_count := -((first_ns - until_ns) // stride_ns)) > 0:
                ticks = _make_ticks(first_ns + stride_ns * np.arange(tick_count))
                merged = Events._make(map(np.concatenate, zip(events, ticks, strict=True)))
                events = merged.select(np.argsort(merged.time_ns, kind="stable"))
        self._ticked_until_ns = self._now_ns = until_ns
        self._segment_start_ns = None if is_last else start_ns
        row_count = len(events.time_ns)
        for start in range(0, max(row_count, 1), _MAX_BATCH_ROWS):
            part = events.select(slice(start, start + _MAX_BATCH_ROWS))
            is_final_part = start + _MAX_BATCH_ROWS >= row_count
            reached_ns = until_ns if is_final_part else int(part.time_ns[-1])
            end_ns = reached_ns if is_last and is_final_part else None
            segment = Segment(start_ns, end_ns, reached_ns // 1000 * 1000)
            yield EventBatch(part, self._sensors, self._clock, segment)


def _make_ticks(time_ns: Ints) -> Events:
    count = len(time_ns)
    return Events(time_ns, np.full(count, TICK), np.full(count, OTHER), np.full(count, np.nan))


_NO_EVENTS = _make_ticks(np.empty(0, np.int64))
