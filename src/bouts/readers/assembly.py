"""Assembling recordings from a reader's source: splitting, storing, sorting and resolving units.

Samples stay in memory up to a budget. Beyond it, a file with one recording is read again when
needed, and a file with several is partitioned into a temporary file, so that loading one
recording does not take a pass over all the others.
"""

import io
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
import polars as pl

from bouts.core.arrays import Ints
from bouts.core.errors import InputError
from bouts.core.notes import make_list_note, truncate_notes
from bouts.core.remedies import format_column_option
from bouts.core.text import join_names, normalize_label
from bouts.data.labels import UNLABELLED, Labels
from bouts.data.recordings import Chunk, EventRecording, FeatureTable, Recording, SignalRecording
from bouts.data.sensors import AXES
from bouts.readers.columns import SpellingUnifier
from bouts.readers.files import NotARecordingError
from bouts.readers.options import ReadOptions
from bouts.readers.ordering import check_order_repair, check_rate, check_single_signal, repair_order
from bouts.readers.source import Frames, Source, make_chunk
from bouts.readers.statistics import RecordingStatistics
from bouts.readers.tables.cells import MISSING_VALUES
from bouts.readers.units import DeclaredScale, resolve_sensors

MAX_RECORDINGS_PER_FILE = 100_000
MAX_LABELS = 60_000
MEMORY_BUDGET_BYTES = 200 << 20
_UNCOUNTED_RECORDING_COUNT = 1000  # a file with more has them counted before they are measured
_CHUNK_ROW_COUNT = 1 << 17


class RecordingKey(NamedTuple):
    """Identifies a recording within a file. A field is "" if no column gives it."""

    subject: str
    name: str


KeyedFrames = Iterator[tuple[RecordingKey, pl.DataFrame]]


class NameRegistry:
    """The subjects and labels of one dataset, so that all its files spell them the same way."""

    def __init__(self) -> None:
        self._subject_unifier, self._label_unifier = (
            SpellingUnifier(),
            SpellingUnifier(normalize_label),
        )
        self.labels = [UNLABELLED]
        self._code_by_label = {UNLABELLED: 0}

    def normalize_subject(self, text: str) -> str:
        return self._subject_unifier(text)

    def normalize_label(self, text: str | None) -> str:
        is_missing = text is None or text.strip() in MISSING_VALUES
        return UNLABELLED if is_missing else self._label_unifier(text or "")

    def encode_label(self, text: str | None) -> int:
        """Return the label's index in `labels`, adding the label if it is new."""
        label = self.normalize_label(text)
        if label not in self._code_by_label:
            if len(self.labels) > MAX_LABELS:
                raise InputError(
                    f"The label column has more than the limit of {MAX_LABELS:,} different "
                    f"values. Name the correct column with {format_column_option('label')}."
                )
            self._code_by_label[label] = len(self.labels)
            self.labels.append(label)
        return self._code_by_label[label]

    def get_notes(self) -> list[str]:
        """Return the notes on spellings that were replaced."""
        subject_notes = self._subject_unifier.get_notes("subject")
        return truncate_notes([*subject_notes, *self._label_unifier.get_notes("label")], 10)


def split_rows(frames: Frames, registry: NameRegistry) -> KeyedFrames:
    """Split rows by subject and recording, and encode labels as integers.

    A blank subject or recording is that of the previous row, as under a merged cell.
    """
    normalizers: dict[str, Callable[[str], str]] = {
        "subject": registry.normalize_subject,
        "recording": SpellingUnifier(),
    }
    previous_names = dict.fromkeys(normalizers, "")
    for frame in filter(len, frames):
        columns = frame.to_dict()
        if "label" in columns:
            starts, labels = _find_runs(columns["label"])
            codes = {label: registry.encode_label(label) for label in dict.fromkeys(labels)}
            run_codes = np.fromiter(map(codes.__getitem__, labels), np.uint16, len(labels))
            columns["label"] = pl.Series(run_codes.repeat(np.diff(starts, append=len(frame))))
        runs = {role: _find_runs(columns.pop(role)) for role in normalizers if role in columns}
        starts = np.unique(np.concatenate([[0], *(indices for indices, _ in runs.values())]))
        names = {role: np.full(len(starts), "", object) for role in normalizers}
        for role, (role_starts, texts) in runs.items():
            run_names = np.array([previous_names[role], *map(normalizers[role], texts)], object)
            filled_indices = np.where(run_names != "", np.arange(len(run_names)), 0)
            run_names = run_names[np.maximum.accumulate(filled_indices)]
            names[role] = run_names[role_starts.searchsorted(starts, "right")]
            previous_names[role] = names[role][-1]
        keys = list(zip(names["subject"], names["recording"], strict=True))
        yield from _group_runs(pl.DataFrame(columns), keys, starts)


def _find_runs(column: pl.Series) -> tuple[Ints, list[str]]:
    """Return the start index and the text of each run. Names change rarely, so runs are few."""
    column = column.fill_null("") if column.has_nulls() else column
    starts = np.append(0, np.flatnonzero((column[1:] != column[:-1]).to_numpy()) + 1)
    return starts, [column[0]] if len(starts) == 1 else column.gather(starts).to_list()


def _group_runs(frame: pl.DataFrame, run_keys: list[tuple[str, str]], starts: Ints) -> KeyedFrames:
    """Yield the rows of each key, given the key and the start index of each run."""
    index_by_key = {key: index for index, key in enumerate(dict.fromkeys(run_keys))}
    lengths = np.diff(starts, append=len(frame))
    if len(index_by_key) < len(run_keys):  # the recordings are interleaved
        run_indices = np.fromiter(map(index_by_key.__getitem__, run_keys), np.int64, len(run_keys))
        row_indices = run_indices.repeat(lengths)
        frame = frame[np.argsort(row_indices, kind="stable")]
        lengths = np.bincount(row_indices)
    stops = lengths.cumsum().tolist()
    for key, stop, length in zip(index_by_key, stops, lengths.tolist(), strict=True):
        yield RecordingKey(*key), frame.slice(stop - length, length)


class MemoryBudget:
    """The memory that the files of one dataset may still use."""

    def __init__(self) -> None:
        self.remaining_bytes = MEMORY_BUDGET_BYTES


class _Spool:
    """Frames in an unnamed temporary file, which is removed however the process ends."""

    def __init__(self, parts: KeyedFrames) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  # closed with this object
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._extents: dict[RecordingKey, list[tuple[int, int]]] = defaultdict(list)
        for key, frame in parts:
            content = frame.write_ipc(None, compression="lz4").getvalue()
            self._extents[key].append((self._file.tell(), len(content)))
            try:
                self._file.write(content)
            except OSError as error:
                raise InputError(
                    f"Cannot store the samples in {tempfile.gettempdir()}: {error.strerror}. "
                    "Set TMPDIR to a directory with free space."
                ) from None

    def read_frames(self, key: RecordingKey) -> Frames:
        for offset, size in self._extents[key]:
            with self._lock:
                self._file.seek(offset)
                content = self._file.read(size)
            yield pl.read_ipc(io.BytesIO(content))


def assemble_samples(
    display_name: str,
    source: Source,
    options: ReadOptions,
    registry: NameRegistry,
    budget: MemoryBudget,
) -> list[Recording]:
    """Return the recordings in `source`. `subject` and `name` are "" if nothing gives them."""
    statistics_by_key, read_frames = _scan_source(display_name, source, registry, budget)
    if not statistics_by_key:
        raise NotARecordingError(
            display_name, "has no usable samples: no row has a time and a value"
        )
    if not any(statistics.has_values for statistics in statistics_by_key.values()):
        channels = join_names(next(iter(statistics_by_key.values())).channels)
        raise NotARecordingError(display_name, f"has no usable samples: {channels} have no values")
    repair_notes: dict[RecordingKey, list[str]] = {}
    readers: dict[RecordingKey, Callable[[], Frames]] = {}
    for key, statistics in list(statistics_by_key.items()):
        location = ", ".join(filter(None, [display_name, *key]))
        check_single_signal(location, statistics, options)
        readers[key] = partial(read_frames, key)
        if statistics.needs_order_repair:
            readers[key] = partial(_read_repaired, readers[key], statistics)
            has_many_ties = 20 * statistics.tie_count > statistics.row_count
            repaired = statistics_by_key[key] = RecordingStatistics(source.units, has_many_ties)
            for frame in readers[key]():
                repaired.add(frame)
            repair_notes[key] = check_order_repair(location, source.clock, statistics, repaired)
            check_single_signal(location, repaired, options)
        if not source.nominal_rate_hz:
            check_rate(location, statistics_by_key[key], options)

    recordings: list[Recording] = []
    declared = DeclaredScale(source.g_per_unit, source.has_gravity)
    all_sensors = resolve_sensors(list(statistics_by_key.values()), declared, options)
    for (key, statistics), sensors in zip(statistics_by_key.items(), all_sensors, strict=True):
        subject = key.subject or registry.normalize_subject(options.subject or source.subject or "")
        step_ns = statistics.step_ns
        end_ns = statistics.last_ns + step_ns
        labels = source.labels or statistics.build_labels(registry.labels, step_ns)
        if source.label and not labels:
            label = registry.normalize_label(source.label)
            labels = Labels.from_span(label, statistics.first_ns, end_ns)
        unit_notes = [conversion.note for _, conversion in sensors if conversion.note]
        metadata = Recording(
            subject=subject,
            has_subject=bool(subject),
            name=key.name or source.name or "",
            source=display_name,
            clock=source.clock,
            channels=sort_channels(statistics.channels),
            row_count=statistics.row_count,
            start_ns=statistics.first_ns,
            end_ns=end_ns,
            step_ns=step_ns,
            digest=statistics.digest,
            labels=labels,
            notes=tuple(dict.fromkeys([*source.notes, *repair_notes.get(key, ()), *unit_notes])),
        ).get_metadata()
        loader = partial(_load_chunks, readers[key])
        if source.kind == "features":
            recordings.append(FeatureTable(**metadata, loader=loader))
            continue
        recording = SignalRecording(
            **metadata,
            loader=loader,
            sensors=tuple(sensor for sensor, _ in sensors),
            conversions={sensor.name: conversion for sensor, conversion in sensors},
            unread_sensors=source.unread_sensors,
            nominal_rate_hz=source.nominal_rate_hz,
        )
        recordings.append(recording)
    return recordings


def sort_channels(channels: Sequence[str]) -> tuple[str, ...]:
    """Return x, y and z first, then the other channels in alphabetical order."""
    return tuple(sorted(channels, key=lambda name: (name not in AXES, name)))


def _scan_source(
    display_name: str, source: Source, registry: NameRegistry, budget: MemoryBudget
) -> tuple[dict[RecordingKey, RecordingStatistics], Callable[[RecordingKey], Frames]]:
    """Return the statistics of each recording, and a function that reads its frames again."""

    def read_parts() -> KeyedFrames:
        return split_rows(source.frames(), registry)

    statistics: dict[RecordingKey, RecordingStatistics] = defaultdict(
        lambda: RecordingStatistics(source.units)
    )
    cached: dict[RecordingKey, list[pl.DataFrame]] = defaultdict(list)
    size_bytes = 0.0
    for key, frame in read_parts():
        if key not in statistics and len(statistics) == _UNCOUNTED_RECORDING_COUNT:
            _check_recording_count(display_name, source)
        statistics[key].add(frame)
        size_bytes += frame.estimated_size()
        if size_bytes <= budget.remaining_bytes:
            cached[key].append(frame)
        else:
            cached.clear()
    if cached:
        budget.remaining_bytes -= int(size_bytes)
        return statistics, lambda key: iter(cached[key])
    if len(statistics) <= 1:
        return statistics, lambda key: (frame for _, frame in read_parts())
    return statistics, _Spool(read_parts()).read_frames


def _check_recording_count(display_name: str, source: Source) -> None:
    keys: set[tuple[str, ...]] = set()
    for frame in source.frames():
        keys.update(frame.select(pl.col("^(subject|recording)$")).unique().iter_rows())
        if len(keys) > MAX_RECORDINGS_PER_FILE:
            raise InputError(
                f"{display_name} has more than the limit of {MAX_RECORDINGS_PER_FILE:,} "
                "recordings. Check which columns name them, and set those with "
                f"{format_column_option('subject')} or {format_column_option('recording')}."
            )


def _read_repaired(read_frames: Callable[[], Frames], statistics: RecordingStatistics) -> Frames:
    return repair_order(read_frames(), statistics)


def _load_chunks(read_frames: Callable[[], Frames], channels: Sequence[str]) -> Iterator[Chunk]:
    for frame in read_frames():
        yield from (make_chunk(part, channels) for part in frame.iter_slices(_CHUNK_ROW_COUNT))


def find_copies(recordings: Sequence[Recording]) -> tuple[set[Recording], list[str]]:
    """Return the duplicates, such as the export of a logger's file, and a note on them."""
    originals: dict[tuple[str, str, int], list[Recording]] = defaultdict(list)
    copies = set()
    # Of two copies, the one with labels is kept, or else the one with a time zone.
    for recording in sorted(recordings, key=lambda item: (not item.labels, not item.clock.zone)):
        candidates = originals[recording.subject, recording.name, recording.row_count]
        if any(_is_copy(recording, candidate) for candidate in candidates):
            copies.add(recording)
        else:
            candidates.append(recording)
    files = sorted({PurePath(recording.source).name for recording in copies})
    note = make_list_note("Skipped copies of other recordings in ", files, ".", 6)
    return copies, [note] if copies else []


def _is_copy(first: Recording, second: Recording) -> bool:
    """Compare apart from rounding and from the time zone, which an export may have dropped."""
    if isinstance(first, EventRecording) or isinstance(second, EventRecording):
        return first.digest == second.digest
    if first.clock == second.clock and abs(first.start_ns - second.start_ns) > first.step_ns:
        return False
    if not (channels := [name for name in first.channels if name in second.channels]):
        return False
    first_values = next(first.chunks(channels)).values
    second_values = next(second.chunks(channels)).values
    count = min(len(first_values), len(second_values), 1000)
    return np.allclose(first_values[:count], second_values[:count], atol=0.002, equal_nan=True)
