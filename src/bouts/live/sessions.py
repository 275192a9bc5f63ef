"""Sessions: the pipeline state for one contiguous period of a subject's data.

A session retains its recent messages. A message that is too late for the pipeline state causes a
rebuild from all of them, as does a restart of the service. The engine and the store deduplicate
the decisions that a rebuild repeats.
"""

from abc import ABC, abstractmethod
from bisect import insort
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import polars as pl

from bouts.core.clock import Clock
from bouts.core.durations import SECOND_NS, UNIT_NS
from bouts.data.labels import NOT_WORN
from bouts.data.recordings import Chunk
from bouts.live.messages import Event, Payload, SequenceNumber, sort_samples
from bouts.live.store import BoutRecord
from bouts.pipeline.pipeline import Pipeline, PipelineState
from bouts.preprocessing.wear import StillPeriod
from bouts.readers.merging import concatenate_chunks
from bouts.tasks.base import Decision
from bouts.tasks.decoding import DecodedBout
from bouts.tasks.detection import Detection
from bouts.windows.events import EventChunk

_REORDER_TIMEOUT_S = 3.0
_MAX_REORDER_ENTRIES = 60
_MIN_REBUILD_MARGIN_NS = 5 * SECOND_NS
_EVENT_DELAY_S = 3.0  # the allowance for events in transit

_get_first_ns = attrgetter("first_ns")


class JournalEntry(NamedTuple):
    """A message's payload and time range, with its row in the journal."""

    first_ns: int
    last_ns: int
    row_id: int
    received_at: float
    payload: Any
    sequence: SequenceNumber | None = None

    @classmethod
    def from_payload(
        cls,
        payload: Payload,
        row_id: int,
        received_at: float,
        sequence: SequenceNumber | None = None,
    ) -> Self:
        if isinstance(payload, Chunk):
            first_ns, last_ns = int(payload.time_ns[0]), int(payload.time_ns[-1])
        else:
            first_ns, last_ns = payload[0].time_ns, payload[-1].time_ns
        return cls(first_ns, last_ns, row_id, received_at, payload, sequence)


class Session(ABC):
    """The interface of sessions. Arguments named `now_s` are monotonic seconds.

    Attributes
    ----------
    retention_ns : int
        How much data before `latest_ns` is retained for a rebuild.
    last_message_s : float
        The monotonic time of the last message, so that downtime of the service does not count.
    is_truncated : bool
        Whether entries before `entries` have been deleted.
    last_stored_bout : BoutRecord or None
        The subject's last stored bout in this period, which the next decision may extend.
    """

    MIN_RETENTION_NS: ClassVar[int]
    DEFAULT_SILENT_AFTER: ClassVar[str]

    def __init__(self, pipeline: Pipeline, clock: Clock, now_s: float) -> None:
        self._pipeline, self._clock = pipeline, clock
        self._state = PipelineState(pipeline)
        context_ns = pipeline.lookback_ns + pipeline.windower.window_ns + pipeline.lookahead_ns
        self.retention_ns = max(
            self.MIN_RETENTION_NS, 2 * context_ns, pipeline.max_gap_ns + context_ns
        )
        layout = pipeline.task.layout
        self._stride_ns = layout.convert_to_ns(layout.window.stride) if pipeline.rate_hz else 0
        self.last_message_s = now_s
        self.entries: list[JournalEntry] = []
        self.latest_ns = 0
        self.is_truncated = False
        self.last_stored_bout: BoutRecord | None = None

    @property
    def stored_until_ns(self) -> int:
        """The end of the stored bouts, or 0 if there are none."""
        return self.last_stored_bout.end_ns if self.last_stored_bout else 0

    @property
    def current_bout(self) -> Decision | None:
        """The bout in progress, if there is one."""
        return self._state.current and self.backdate_bout(self._state.current)

    @property
    def provisional_bouts(self) -> Sequence[Decision]:
        """The bouts that were not returned yet. Non-wear may still replace them.

        The open one ends at its last window's centre, since its boundary may lie anywhere after it.
        """
        bouts = list(self._state.provisional)
        if isinstance(current := self._state.current, DecodedBout):
            bouts[-1] = current._replace(end_ns=current.end_ns - self._stride_ns // 2)
        return bouts

    def backdate_bout(self, bout: Decision) -> Decision:
        """Extend a `not_worn` bout over the stillness before a rebuild or an idle timeout."""
        period = self._state.wear and self._state.wear.period
        if not (period and period.is_long and isinstance(bout, DecodedBout)):
            return bout
        # The bout starts up to a stride before its first window's centre.
        is_late = period.since_ns < bout.start_ns - self._stride_ns
        if is_late and self._pipeline.labels[bout.label] == NOT_WORN:
            return bout._replace(start_ns=period.since_ns - self._stride_ns)
        return bout

    def is_in_range(self, entry: JournalEntry) -> bool:
        """Return True if `entry` is within `retention_ns` of this session's latest data."""
        return (
            entry.last_ns > self.latest_ns - self.retention_ns
            and entry.first_ns < self.latest_ns + self.retention_ns
        )

    def recover(self, entries: list[JournalEntry], is_truncated: bool) -> list[Decision]:
        """Rebuild the state from `entries`, which are in order of time."""
        self.entries, self.is_truncated = entries, is_truncated
        self.latest_ns = max(entry.last_ns for entry in entries)
        return self._rebuild()

    def count_expired_entries(self) -> int:
        """Return the number of leading entries that a rebuild no longer needs."""
        oldest_ns = self._get_processed_until_ns() - self.retention_ns
        indices = (index for index, entry in enumerate(self.entries) if entry.last_ns >= oldest_ns)
        return next(indices, 0)

    @abstractmethod
    def push(self, entry: JournalEntry, now_s: float) -> list[Decision] | None:
        """Return the decisions that `entry` completes, or None if it is a duplicate."""

    @abstractmethod
    def tick(self, now_s: float, now_at: float, idle_timeout_s: float) -> list[Decision]:
        """Return the decisions that follow from elapsed time. `now_at` is in Unix seconds."""

    def close(self) -> list[Decision]:
        """End the current segment, and return its remaining decisions."""
        return self._state.close()

    def warm_up(self) -> None:
        """Process synthetic data, so that the kernels compile before the first real message."""
        self.push(JournalEntry.from_payload(self._make_warm_up_payload(), 0, 0), 0)
        self.close()

    def _retain_entry(self, entry: JournalEntry, now_s: float) -> None:
        insort(self.entries, entry, key=_get_first_ns)
        self.latest_ns = max(self.latest_ns, entry.last_ns)
        self.last_message_s = now_s

    def _get_processed_until_ns(self) -> int:
        return self.latest_ns

    @abstractmethod
    def _rebuild(self) -> list[Decision]:
        """Replace the pipeline state with one that has processed the retained entries."""

    @abstractmethod
    def _make_warm_up_payload(self) -> Payload: ...


class SampleSession(Session):
    """A session of samples. An entry after a dropout waits briefly for the missing message."""

    MIN_RETENTION_NS = 60 * SECOND_NS
    DEFAULT_SILENT_AFTER = "5min"

    def __init__(self, pipeline: Pipeline, clock: Clock, now_s: float) -> None:
        super().__init__(pipeline, clock, now_s)
        self._max_gap_ns = pipeline.max_gap_ns
        self._reorder_buffer: list[JournalEntry] = []
        self._buffered_since_s = 0.0
        self._pushed_until_ns = 0
        self._sequence: SequenceNumber | None = None
        self._is_segment_open = False

    def push(self, entry: JournalEntry, now_s: float) -> list[Decision] | None:
        if entry.first_ns <= self.latest_ns and self._is_duplicate(entry):
            return None
        is_first = not self.entries
        self._retain_entry(entry, now_s)
        if is_first:
            return self._process_entry(entry)
        interval_ns = entry.first_ns - self._pushed_until_ns
        reopens_segment = not self._is_segment_open and interval_ns <= self._max_gap_ns
        if interval_ns <= 0 or reopens_segment:
            return self._rebuild()
        if not self._reorder_buffer:
            self._buffered_since_s = now_s
        insort(self._reorder_buffer, entry, key=_get_first_ns)
        return self._drain_buffer(force=len(self._reorder_buffer) > _MAX_REORDER_ENTRIES)

    def tick(self, now_s: float, now_at: float, idle_timeout_s: float) -> list[Decision]:
        if self._is_segment_open and now_s - self.last_message_s > idle_timeout_s:
            return self.close()
        has_timed_out = now_s - self._buffered_since_s > _REORDER_TIMEOUT_S
        return self._drain_buffer(force=True) if has_timed_out else []

    def close(self) -> list[Decision]:
        decisions = self._drain_buffer(force=True)
        self._is_segment_open = False
        return decisions + super().close()

    def get_samples(self, start_ns: int, end_ns: int) -> Chunk:
        """Return the retained samples in [start_ns, end_ns), sorted and deduplicated."""
        chunk = sort_samples(*concatenate_chunks(self._find_chunks(start_ns, end_ns)))
        rows = slice(*chunk.time_ns.searchsorted([start_ns, end_ns]))
        return Chunk(chunk.time_ns[rows], chunk.values[rows])

    def _find_chunks(self, first_ns: int, last_ns: int) -> list[Chunk]:
        return [
            entry.payload
            for entry in self.entries
            if entry.last_ns >= first_ns and entry.first_ns <= last_ns
        ]

    def _is_duplicate(self, entry: JournalEntry) -> bool:
        if not (chunks := self._find_chunks(entry.first_ns, entry.last_ns)):
            return False
        known_ns = np.concatenate([chunk.time_ns for chunk in chunks])
        return bool(np.isin(entry.payload.time_ns, known_ns).all())

    def _drain_buffer(self, *, force: bool) -> list[Decision]:
        """Process the buffered entries up to the first dropout or, with `force`, all of them."""
        decisions = []
        while self._reorder_buffer and (force or self._is_next(self._reorder_buffer[0])):
            decisions += self._process_entry(self._reorder_buffer.pop(0))
        return decisions

    def _is_next(self, entry: JournalEntry) -> bool:
        """Return True if no message is missing before `entry`, by its number or by its times."""
        previous = self._sequence
        if previous and entry.sequence == (previous.recording_id, previous.number + 1):
            return True
        step_count = len(entry.payload.time_ns) - 1
        if step_count:
            step_ns = (entry.last_ns - entry.first_ns) / step_count
        else:
            step_ns = SECOND_NS / self._pipeline.rate_hz
        return entry.first_ns - self._pushed_until_ns < 2.5 * step_ns or not self._is_segment_open

    def _process_entry(self, entry: JournalEntry) -> list[Decision]:
        self._pushed_until_ns = max(self._pushed_until_ns, entry.last_ns)
        self._sequence = entry.sequence
        self._is_segment_open = True
        return self._state.push(entry.payload)

    def _get_processed_until_ns(self) -> int:
        return min(self.latest_ns, self._pushed_until_ns)

    def _replace_state(self) -> None:
        """Start a new state, which continues a still period that began before the journal."""
        first_ns, stored = self.entries[0].first_ns, self.last_stored_bout
        period = self._state.wear and self._state.wear.period
        if not period and stored and stored.label == NOT_WORN and stored.end_ns >= first_ns:
            period = StillPeriod(stored.start_ns, is_long=True)  # the service was restarted
        self._state = PipelineState(self._pipeline)
        if self._state.wear and period and period.since_ns < first_ns:
            self._state.wear.resume(period)

    def _rebuild(self) -> list[Decision]:
        self._replace_state()
        buffered_ids = {entry.row_id for entry in self._reorder_buffer}
        unbuffered = (entry for entry in self.entries if entry.row_id not in buffered_ids)
        last_entry = max(unbuffered, key=attrgetter("last_ns"))
        samples = self.get_samples(0, last_entry.last_ns + 1)
        decisions = self._process_entry(last_entry._replace(payload=samples))
        # A detection at the start of truncated data was decided earlier, with its full context.
        valid_from_ns = self.entries[0].first_ns
        if self.is_truncated:
            layout = self._pipeline.extractor.layout
            first_anchor_ns = layout.convert_to_ns(layout.window.length // 2 + layout.window.stride)
            valid_from_ns += max(_MIN_REBUILD_MARGIN_NS, first_anchor_ns)
        valid_decisions = [
            decision
            for decision in decisions
            if not isinstance(decision, Detection) or decision.start_ns >= valid_from_ns
        ]
        return valid_decisions + self._drain_buffer(force=False)

    def _make_warm_up_payload(self) -> Chunk:
        pipeline = self._pipeline
        window = pipeline.extractor.layout.window
        row_count = 2 * (window.span + window.stride)
        values = np.random.default_rng(0).normal(0.6, 0.02, (row_count, len(pipeline.channels)))
        values[row_count // 2] *= 20  # an impact
        time_ns = (np.arange(row_count) * (SECOND_NS / pipeline.rate_hz)).astype(np.int64) + 1
        return Chunk(time_ns, values)


class EventSession(Session):
    """A session of sensor events."""

    MIN_RETENTION_NS = 50 * UNIT_NS["h"]  # features look back a day, and a weekend is no gap
    DEFAULT_SILENT_AFTER = "12h"

    def __init__(self, pipeline: Pipeline, clock: Clock, now_s: float) -> None:
        super().__init__(pipeline, clock, now_s)
        self._advanced_until_ns = 0

    def push(self, entry: JournalEntry, now_s: float) -> list[Decision] | None:
        is_overlapping = entry.first_ns <= self.latest_ns
        if is_overlapping and self._is_duplicate(entry):
            return None
        is_late = is_overlapping or entry.first_ns < self._advanced_until_ns
        self._retain_entry(entry, now_s)
        return self._rebuild() if is_late else self._process_events(entry.payload)

    def tick(self, now_s: float, now_at: float, idle_timeout_s: float) -> list[Decision]:
        """Advance the sender's clock by the time that has elapsed since its last message."""
        elapsed_s = now_at - self.entries[-1].received_at - _EVENT_DELAY_S
        if (time_ns := self.latest_ns + int(elapsed_s) * SECOND_NS) <= self._advanced_until_ns:
            return []
        self._advanced_until_ns = time_ns
        return self._state.advance(time_ns)

    def _is_duplicate(self, entry: JournalEntry) -> bool:
        candidates = (other for other in self.entries if other.last_ns >= entry.first_ns)
        return {event for other in candidates for event in other.payload}.issuperset(entry.payload)

    def _process_events(self, events: list[Event]) -> list[Decision]:
        self._advanced_until_ns = events[-1].time_ns
        rows = [tuple(event) for event in dict.fromkeys(events)]
        frame = pl.DataFrame(rows, ["time", "sensor", "value"], orient="row")
        return self._state.push(EventChunk(frame.with_columns(room=pl.lit("")), self._clock))

    def _rebuild(self) -> list[Decision]:
        self._state = PipelineState(self._pipeline)
        events = (event for entry in self.entries for event in entry.payload)
        return self._process_events(sorted(events, key=attrgetter("time_ns")))

    def _make_warm_up_payload(self) -> list[Event]:
        sensor = next(iter(self._pipeline.channels), "sensor")
        return [Event(second * SECOND_NS, sensor, "on") for second in range(1, 100)]
