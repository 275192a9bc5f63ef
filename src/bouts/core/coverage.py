"""How much of each recording an operation analysed, and why it excluded the rest."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from bouts.core.durations import SECOND_NS, format_duration
from bouts.core.errors import InputError, warn
from bouts.core.notes import abridge_notes, make_list_note
from bouts.core.text import format_count, format_recording_name


class RecordingMetadata(Protocol):
    """The members of a recording that identify it and give its extent."""

    @property
    def subject(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def source(self) -> str: ...
    @property
    def start_ns(self) -> int: ...
    @property
    def end_ns(self) -> int: ...
    @property
    def default_max_gap_ns(self) -> int: ...


class RecordingCoverage(NamedTuple):
    """One recording's time. `short_ns` is that of segments which are too short to analyse."""

    subject: str
    recording: str
    analysed_ns: int = 0
    gap_ns: int = 0
    short_ns: int = 0
    excluded_ns: int = 0
    dropped_row_count: int = 0
    exclusion_reason: str | None = None

    @property
    def not_analysed_ns(self) -> int:
        """The time in gaps, in short segments or in an excluded recording."""
        return self.gap_ns + self.short_ns + self.excluded_ns


class Coverage:
    """The coverage of each recording of one operation."""

    def __init__(self) -> None:
        self._by_key: dict[tuple[str, str, str, int], RecordingCoverage] = {}

    @property
    def recordings(self) -> list[RecordingCoverage]:
        """The coverage of every recording, whether analysed or excluded."""
        return list(self._by_key.values())

    @property
    def exclusions(self) -> list[RecordingCoverage]:
        """The recordings that were not analysed at all."""
        return [item for item in self._by_key.values() if item.exclusion_reason]

    def add_recording(self, recording: RecordingMetadata, **values: Any) -> None:
        """Store fields of `RecordingCoverage`. Of several passes, the least complete is kept."""
        item = RecordingCoverage(recording.subject, recording.name, **values)
        previous = self._by_key.setdefault(_make_key(recording), item)
        if item.analysed_ns < previous.analysed_ns:
            self._by_key[_make_key(recording)] = item

    def add_coverage(self, other: "Coverage") -> None:
        """Store the recordings of `other`."""
        self._by_key |= other._by_key

    def get_recording(self, recording: RecordingMetadata) -> RecordingCoverage:
        """Return the coverage of a recording that was added."""
        return self._by_key[_make_key(recording)]

    def format_recording_count(self) -> str:
        """Return "3 recordings", or "2 of 3 recordings" if one was excluded."""
        total = format_count(len(self._by_key), "recording")
        excluded_count = len(self.exclusions)
        return f"{len(self._by_key) - excluded_count:,} of {total}" if excluded_count else total

    def format_notes(self) -> list[str]:
        """Return sentences on the recordings and the time that were not analysed, if any."""
        items, notes = self.recordings, []
        if self.exclusions:
            text = f"Only {self.format_recording_count()} could be analysed."
            reasons = (f"Excluded: {item.exclusion_reason}" for item in self.exclusions)
            notes.append(abridge_notes(text, [text, *reasons]))
        durations_ns = {
            "in excluded recordings": sum(item.excluded_ns for item in items),
            "in gaps without usable data": sum(item.gap_ns for item in items),
            "in segments too short to analyse": sum(item.short_ns for item in items),
        }
        if parts := [f"{format_duration(ns)} {cause}" for cause, ns in durations_ns.items() if ns]:
            total = format_duration(sum(item.analysed_ns + item.not_analysed_ns for item in items))
            omitted = format_duration(sum(durations_ns.values()))
            notes.append(f"{omitted} of {total} was not analysed: {', '.join(parts)}.")
        if affected := [item for item in items if item.dropped_row_count]:
            names = (format_recording_name(item.subject, item.recording) for item in affected)
            rows = format_count(sum(item.dropped_row_count for item in items), "row")
            notes.append(
                make_list_note(
                    f"Left out {rows} with missing or invalid values, in ", names, ".", 3
                )
            )
        return notes

    def to_dict(self) -> dict[str, Any]:
        """Return the totals and the excluded recordings, as JSON values."""
        items = self.recordings
        totals_s = {
            f"{name}_s": sum(getattr(item, f"{name}_ns") for item in items) / SECOND_NS
            for name in ("analysed", "gap", "short", "excluded")
        }
        excluded = [
            {"subject": item.subject, "recording": item.recording, "reason": item.exclusion_reason}
            for item in self.exclusions
        ]
        counts = {"recordings": len(items), "analysed_recordings": len(items) - len(excluded)}
        counts["dropped_rows"] = sum(item.dropped_row_count for item in items)
        return counts | totals_s | {"excluded": excluded}


_coverage: ContextVar[Coverage | None] = ContextVar("coverage", default=None)


def _make_key(recording: RecordingMetadata) -> tuple[str, str, str, int]:
    return recording.subject, recording.name, recording.source, recording.start_ns


@contextmanager
def track_coverage() -> Iterator[None]:
    """Collect a new `Coverage` in this context, and add it to the enclosing one on exit."""
    outer, inner = get_coverage(), Coverage()
    token = _coverage.set(inner)
    try:
        yield
    finally:
        _coverage.reset(token)
        outer.add_coverage(inner)


def get_coverage() -> Coverage:
    """Return the coverage of the innermost `track_coverage` context, or else an empty one."""
    return _coverage.get() or Coverage()


def record_segments(
    recording: RecordingMetadata,
    segments: Iterable[tuple[int, int, bool]],
    dropped_row_count: int = 0,
) -> None:
    """Record the `(start_ns, end_ns, is_analysed)` of each segment, in order of time."""
    totals_ns = {"analysed_ns": 0, "short_ns": 0, "gap_ns": 0}
    edges_ns: list[int] = []
    for start_ns, end_ns, is_analysed in segments:
        totals_ns["analysed_ns" if is_analysed else "short_ns"] += int(end_ns - start_ns)
        totals_ns["gap_ns"] += max(int(start_ns) - edges_ns[-1], 0) if edges_ns else 0
        edges_ns += [int(start_ns), int(end_ns)]
    if edges_ns:  # resampling moves the outer edges slightly, which is no gap
        margins_ns = (edges_ns[0] - recording.start_ns, recording.end_ns - edges_ns[-1])
        totals_ns["gap_ns"] += sum(
            int(ns) for ns in margins_ns if ns > recording.default_max_gap_ns
        )
    get_coverage().add_recording(recording, dropped_row_count=int(dropped_row_count), **totals_ns)


def record_exclusion(recording: RecordingMetadata, reason: str) -> None:
    """Record that no part of `recording` was analysed. `reason` is a sentence."""
    duration_ns = int(recording.end_ns - recording.start_ns)
    get_coverage().add_recording(recording, excluded_ns=duration_ns, exclusion_reason=reason)


def report_exclusions(problems: Sequence[tuple[RecordingMetadata, str]], usable_count: int) -> None:
    """Record and warn of each `(recording, reason)`, or raise InputError if none is usable."""
    if not problems:
        return
    first_reason = problems[0][1]
    if not usable_count:
        raise InputError(first_reason)
    for recording, reason in problems:
        record_exclusion(recording, reason)
    text = f"Excluded: {first_reason}"
    if problems[1:]:
        text += f" {format_count(len(problems) - 1, 'other recording')} gave no window either."
    warn(abridge_notes(text, (f"Excluded: {reason}" for _, reason in problems)))
