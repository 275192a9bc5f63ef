"""Attachment of label spans to recordings, and resolution of overlapping spans."""

import heapq
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from bouts.core.arrays import Bools, Ints
from bouts.core.durations import format_duration
from bouts.core.errors import InputError, make_unknown_name_error
from bouts.core.notes import truncate_notes
from bouts.core.remedies import format_read_option
from bouts.core.text import format_count, join_names, normalize_name
from bouts.data.labels import UNLABELLED, Labels
from bouts.data.recordings import EventRecording, Recording
from bouts.readers.assembly import NameRegistry
from bouts.readers.labels.alignment import align_to_recording
from bouts.readers.labels.interpretations import choose_interpretation, describe_open_rows
from bouts.readers.labels.matching import RecordingMatcher
from bouts.readers.labels.spans import MAX_ROW_NOTES, Spans
from bouts.readers.options import ReadOptions

# The last label of a change log lasts until the recording ends, if that takes at most this many
# times the log's longest span.
_MAX_OPEN_SPAN_RATIO = 2


class _AlignedSpan(NamedTuple):
    start_ns: int
    end_ns: int
    label: str
    tier: str


# A span's negated start and the span, so that the latest start, then the earliest end, is first.
_HeapEntry = tuple[int, _AlignedSpan]


def select_tiers(spans: Spans, options: ReadOptions) -> pl.DataFrame:
    """Return the rows of the tiers in `options.tier`, or all rows if that does not apply."""
    tiers = spans.rows["tier"].unique(maintain_order=True).to_list()
    if not options.tier or not any(tiers):
        return spans.rows
    if not set(options.tier) & set(tiers):
        raise make_unknown_name_error(
            f"tier in {spans.display_name} called", options.tier[0], tiers
        )
    return spans.rows.filter(pl.col("tier").is_in(options.tier))


def attach_labels(
    files: list[Spans], recordings: list[Recording], options: ReadOptions, vocabulary: NameRegistry
) -> tuple[list[Recording], list[str]]:
    """Replace the recordings' labels with the spans of `files`. Return them and the notes."""
    files = [choose_interpretation(spans, recordings) for spans in files]
    matcher = RecordingMatcher(recordings, files, options)
    spans_by_recording: dict[int, list[_AlignedSpan]] = defaultdict(list)
    subjects: dict[int, str] = {}
    mismatches = []
    notes = [note for spans in files for note in spans.notes]
    for label in _sort_spellings(files):
        vocabulary.normalize_label(label)
    for spans in files:
        rows = select_tiers(spans, options)
        open_count = int(rows["is_open"].sum())
        unused_count = len(rows) - open_count
        if mismatch := matcher.describe_mismatch(spans):
            mismatches.append(mismatch)
            continue
        for subject, group, recording_indices in matcher.match_rows(spans, rows):
            is_open = group["is_open"].to_numpy()
            labels = list(map(vocabulary.normalize_label, group["label"]))
            tiers = group["tier"].to_list()
            is_used = np.zeros(len(group), bool)
            for index in recording_indices:
                recording = recordings[index]
                aligned_ns, note = align_to_recording(group, spans, recording, options)
                aligned_ns = _close_open_spans(aligned_ns, is_open, recording)
                start_ns, end_ns = aligned_ns.clip(recording.start_ns, recording.end_ns)
                is_point_inside = (aligned_ns[0] == aligned_ns[1]) & (aligned_ns[0] == start_ns)
                used_rows = np.flatnonzero((start_ns < end_ns) | (is_point_inside & ~is_open))
                spans_by_recording[index] += [
                    _AlignedSpan(start_ns[i], end_ns[i], labels[i], tiers[i]) for i in used_rows
                ]
                is_used[used_rows] = True
                if note:
                    notes.append(note)
                if len(used_rows) and subject and not recording.has_subject:
                    subjects[index] = vocabulary.normalize_subject(subject)
            unused_count -= int((is_used & ~is_open).sum())
            open_count -= int((is_used & is_open).sum())
        if open_count:
            notes.append(describe_open_rows(spans, open_count))
        elif rows["is_open"].any():
            notes.append(f"{spans.display_name}: the last label lasts until the recording ends.")
        if unused_count:
            unused = format_count(unused_count, "span")
            notes.append(f"{spans.display_name}: {unused} in no recording.")
        if point_count := int(((rows["start"] == rows["end"]) & ~rows["is_open"]).sum()):
            points = format_count(point_count, "point")
            notes.append(f"{spans.display_name}: {points}, which only detectors use.")
    if not any(spans_by_recording.values()):
        if len(mismatches) == len(files):
            raise InputError(mismatches[0])
        raise _make_no_overlap_error(files[0], recordings[0])
    notes += truncate_notes(mismatches, MAX_ROW_NOTES)
    if any(recording.labels for recording in recordings):
        notes.append("The label file was used instead of the labels in the data.")
    labelled_recordings = [
        _replace_labels(recording, spans_by_recording[index], subjects.get(index))
        for index, recording in enumerate(recordings)
    ]
    return labelled_recordings, list(dict.fromkeys(notes))


def _sort_spellings(files: list[Spans]) -> list[str]:
    """Return the labels by descending count, and among equals the plainest spelling first."""
    counts = Counter(label for spans in files for label in spans.rows["label"].to_list())

    def get_rank(label: str) -> tuple[int, bool, bool]:
        return -counts[label], normalize_name(label) != label.casefold(), label.isupper()

    return sorted(counts, key=get_rank)


def _close_open_spans(times_ns: Ints, is_open: Bools, recording: Recording) -> Ints:
    """Extend each open span to the recording's end, if that is near and no span follows."""
    start_ns, end_ns = times_ns
    max_duration_ns = _MAX_OPEN_SPAN_RATIO * (end_ns - start_ns).max()
    last_start_ns = start_ns[start_ns < recording.end_ns].max(initial=recording.start_ns)
    is_last = is_open & (start_ns == last_start_ns)
    is_near_end = recording.end_ns - start_ns <= max_duration_ns
    return np.stack([start_ns, np.where(is_last & is_near_end, recording.end_ns, end_ns)])


def _make_no_overlap_error(spans: Spans, recording: Recording) -> InputError:
    if not len(rows := spans.rows):
        return InputError(f"{spans.display_name} holds no labelled span.")
    start_ns, end_ns = rows.select(pl.min("start"), pl.max("end")).row(0)
    span_names = "".join(
        f", {role} {join_names(names, 4)}"
        for role in ("subject", "recording")
        if (names := [name for name in rows[role].unique(maintain_order=True) if name])
    )
    return InputError(
        f"No label falls within a recording. {spans.display_name} covers "
        f"{_format_range(spans, start_ns, end_ns)}{span_names}; {recording.source} covers "
        f"{_format_range(recording, recording.start_ns, recording.end_ns)}, subject "
        f"{recording.subject}, recording {recording.name}. Make the names agree, or align the "
        "clocks with the option video_start, label_offset, label_unit or timezone, as in "
        f"{format_read_option('label_offset', '3s')}."
    )


def _format_range(source: Spans | Recording, start_ns: int, end_ns: int) -> str:
    return f"{source.clock.format_time(start_ns)} to {source.clock.format_time(end_ns)}"


def _replace_labels(
    recording: Recording, spans: list[_AlignedSpan], subject: str | None
) -> Recording:
    intervals = [span for span in spans if span.start_ns < span.end_ns]
    labels, overlap_ns = _resolve_overlaps(intervals, recording.display_name)
    instants = sorted({(s.start_ns, s.label) for s in spans if s.start_ns == s.end_ns})
    point_ns = np.array([time_ns for time_ns, _ in instants], np.int64)
    points = Labels(point_ns, point_ns + 1, np.array([label for _, label in instants], object))
    notes = recording.notes
    if overlap_ns:
        duration = format_duration(overlap_ns)
        notes = (*notes, f"Labels overlap for {duration}; the one that starts later applies there.")
    recording = replace(recording, labels=labels, points=points, notes=notes)
    if isinstance(recording, EventRecording):
        recording = replace(recording, has_event_labels=False)
    return replace(recording, subject=subject, has_subject=True) if subject else recording


def _resolve_overlaps(spans: list[_AlignedSpan], display_name: str) -> tuple[Labels, int]:
    """Return non-overlapping labels, and the nanoseconds for which the spans' labels conflict.

    The span with the latest start applies, so a short span inside a long one is preserved. Two
    labels with the same start and end leave that interval unlabelled.
    """
    pending = sorted(set(spans), reverse=True)
    heap: list[_HeapEntry] = []
    intervals, overlap_ns = [], 0
    boundaries_ns = sorted({time_ns for span in spans for time_ns in (span.start_ns, span.end_ns)})
    for start_ns, end_ns in pairwise(boundaries_ns):
        while pending and pending[-1].start_ns == start_ns:
            heapq.heappush(heap, (-start_ns, pending.pop()))
        if (top := _pop_active_span(heap, start_ns)) is None:
            continue
        second = _pop_active_span(heap, start_ns)
        label = top.label
        if second and second.label != label:
            if second.tier != top.tier:
                raise InputError(
                    f"{display_name}: the tiers {top.tier!r} and {second.tier!r} label the same "
                    f"time. Choose one, as in {format_read_option('tier', second.tier)}."
                )
            overlap_ns += end_ns - start_ns
            if (second.start_ns, second.end_ns) == (top.start_ns, top.end_ns):
                label = UNLABELLED
        for span in filter(None, (top, second)):
            heapq.heappush(heap, (-span.start_ns, span))
        intervals.append((start_ns, end_ns, label))
    if not intervals:
        return Labels(), 0
    starts_ns, ends_ns, names = zip(*intervals, strict=True)
    labels = Labels(np.array(starts_ns), np.array(ends_ns), np.array(names, object))
    return labels.merge_adjacent(), overlap_ns


def _pop_active_span(heap: list[_HeapEntry], time_ns: int) -> _AlignedSpan | None:
    """Pop spans until one ends after `time_ns`, and return that one."""
    while heap:
        _, span = heapq.heappop(heap)
        if span.end_ns > time_ns:
            return span
    return None
