"""Reading the recordings of several files and frames, and reporting the skipped files."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from bouts.core.errors import InputError
from bouts.core.notes import make_list_note
from bouts.core.progress import track_progress
from bouts.core.remedies import format_read_argument
from bouts.core.text import format_count, join_names
from bouts.data.dataset import Dataset
from bouts.data.recordings import Recording
from bouts.data.sensors import PRIMARY_SENSOR_NAME
from bouts.readers.assembly import MemoryBudget, NameRegistry, assemble_samples, find_copies
from bouts.readers.columns import parse_heading
from bouts.readers.devices.burst_rows import create_burst_source
from bouts.readers.devices.logger_tables import create_logger_source
from bouts.readers.files import OTHER_SENSOR_REASON, File, NotARecordingError
from bouts.readers.inputs import find_files
from bouts.readers.labels.spans import Spans
from bouts.readers.options import ReadOptions, is_gyroscope_name
from bouts.readers.paths import (
    PathParts,
    assign_names,
    has_sensor_field,
    has_sensor_words,
    match_path,
    match_sensor_field,
)
from bouts.readers.raw_counts import centre_counts
from bouts.readers.registry import LABEL_READERS, SIGNAL_READERS
from bouts.readers.sensor_events import assemble_events
from bouts.readers.sensor_files import FileEntry, join_files
from bouts.readers.source import Source
from bouts.readers.tables.kinds import SensorTablesDetected, create_table_source, read_table
from bouts.readers.tables.signals import MissingChannelsError
from bouts.readers.tables.typed import is_frame, open_frame_table
from bouts.readers.units import borrow_units

_EXPORT_METADATA = re.compile(r"Metadata|Annotation|device\.csv|time\.csv")


class LabelFileError(NotARecordingError):
    """A label file was given as data."""

    def __init__(self, display_name: str) -> None:
        remedy = f"Give it with {format_read_argument('labels')}."
        super().__init__(display_name, "holds labels, not a signal", remedy)


def find_input_files(items: list[Any], options: ReadOptions) -> Iterator[File]:
    """Call `find_files` for those of `items` that are not frames."""
    return find_files((item for item in items if not is_frame(item)), options)


def read_label_file(file: File, options: ReadOptions) -> Spans | None:
    """Return the spans of `file`, or None if it has no known label format."""
    return next(filter(None, (read(file, options) for read in LABEL_READERS)), None)


def _is_label_file(file: File, options: ReadOptions) -> bool:
    try:
        return read_label_file(file, options) is not None
    except InputError:  # only a reader that recognizes the format raises
        return True


class RecordingReader:
    """Reads the recordings of one dataset, and collects the reasons for skipping files."""

    def __init__(
        self, options: ReadOptions, registry: NameRegistry, label_paths: Collection[PathParts]
    ) -> None:
        self._options, self._registry = options, registry
        self._label_paths = label_paths  # these files were read as labels, so they were used
        self._budget = MemoryBudget()
        self._entries: list[FileEntry] = []
        self._skipped: dict[PathParts, NotARecordingError] = {}
        # Files without the requested channels, whose error applies unless a join uses them.
        self._deferred: list[tuple[File, NotARecordingError, list[FileEntry]]] = []

    def read(self, items: list[Any]) -> Dataset:
        """Return the recordings in `items`, with the notes on them."""
        for number, frame in enumerate(filter(is_frame, items), 1):
            table = open_frame_table(frame)
            source = (
                create_burst_source(table, self._options)
                or create_logger_source(table, self._options)
                or create_table_source(table, self._options)
            )
            path = (f"data{number if len(items) > 1 else ''}",)
            recordings = self._assemble(table.display_name, source, self._options)
            self._entries += [FileEntry(path, recording=recording) for recording in recordings]
        with track_progress("Reading", None) as advance:
            for file in find_input_files(items, self._options):
                try:
                    self._add_file(file)
                except NotARecordingError as error:
                    self._skip_file(file, error)
                    file.is_skipped = error.reason != OTHER_SENSOR_REASON
                file.clear_cache()
                advance(1)
        recordings, notes = self._join_entries()
        if not recordings:
            raise _make_no_recordings_error(items, list(self._skipped.values()))
        skipped = self._group_skipped_files()
        notes += [
            make_list_note("Skipped ", skipped[key].values(), f": {key}.", 6) for key in skipped
        ]
        skipped_files = tuple(
            name
            for names in skipped.values()
            for path, name in names.items()
            if path not in self._label_paths
        )
        return Dataset(tuple(recordings), tuple(notes), skipped_files=skipped_files)

    def _skip_file(self, file: File, error: NotARecordingError) -> None:
        if file.is_explicit:
            raise error
        self._skipped[file.parts] = error.with_traceback(None)

    def _add_file(self, file: File) -> None:
        options = self._options
        sensor_field = match_sensor_field(options.pattern, [file.parts, file.container])
        may_be_joined = has_sensor_field(options.pattern) or has_sensor_words(file.parts)
        requests_others = bool(options.requested_sensors - {PRIMARY_SENSOR_NAME})
        if may_be_joined and options.requests_any_gyroscope and not options.requests_sensor("gyro"):
            options = options.with_sensors("gyro")  # in wrist.csv, that is the sensor wrist_gyro
        try:
            entries = self._read_file(file, options)
        except SensorTablesDetected as detected:
            for sensor_file in detected.files:
                self._add_file(sensor_file)
            return
        except MissingChannelsError as error:
            names = error.sensor_names
            if not names:
                raise
            is_unrequested = (
                all(map(is_gyroscope_name, names)) and not options.requests_any_gyroscope
            )
            if requests_others and not is_unrequested:
                entries = self._read_file(file, options.with_channels(None))
            else:
                entries = [
                    FileEntry(file.parts, file.container, sensor_field, skipped_sensors=names)
                ]
            self._deferred.append((file, error.with_traceback(None), entries))
        self._entries += entries

    def _read_file(self, file: File, options: ReadOptions) -> list[FileEntry]:
        source = next(filter(None, (read(file, options) for read in SIGNAL_READERS)), None)
        if source is None and _is_label_file(file, options):
            raise LabelFileError(file.display_name)
        source = source or read_table(file, options)
        path = file.parts[:-1] if source.is_export and not file.is_explicit else file.parts
        if options.pattern and not _has_only_sensor_field(options.pattern):
            fields = match_path(options.pattern, file.display_name, [path, file.container])
            source.subject = fields.get("subject", source.subject)
            source.label = fields.get("label", source.label)
        recordings = self._assemble(file.display_name, source, options)
        sensor_field = match_sensor_field(options.pattern, [path, file.container])
        notes = file.get_notes()
        entries = [
            FileEntry(
                path,
                file.container,
                sensor_field,
                replace(recording, notes=(*recording.notes, *notes)),
            )
            for recording in recordings
        ]
        missing = options.find_missing_channels(recordings[0].channels)
        if source.kind == "samples" and missing and not file.is_explicit:
            error = NotARecordingError(
                file.display_name, f"lacks the channels {join_names(missing)}"
            )
            self._deferred.append((file, error, entries))
        return entries

    def _assemble(self, display_name: str, source: Source, options: ReadOptions) -> list[Recording]:
        if source.kind == "events":
            return assemble_events(display_name, source, options, self._registry)
        centre_counts(display_name, source, options)
        return assemble_samples(display_name, source, options, self._registry, self._budget)

    def _join_entries(self) -> tuple[list[Recording], list[str]]:
        """Name the recordings, remove copies, join sensors, and apply the deferred errors."""
        paths_by_container = defaultdict(set)
        for entry in (entry for entry in self._entries if entry.container and entry.recording):
            paths_by_container[entry.container].add(entry.path)
        # An archive or workbook with one file of recordings represents that file.
        entries = [
            replace(entry, path=entry.container)
            if len(paths_by_container[entry.container]) == 1
            else entry
            for entry in self._entries
        ]
        current = dict(zip(self._entries, entries, strict=True))
        unnamed = {entry: entry.recording for entry in entries if entry.recording}
        named = (
            assign_names([(entry.path, item) for entry, item in unnamed.items()]) if unnamed else []
        )
        named = borrow_units(named)
        copies, notes = find_copies(named)
        recordings = {
            entry: recording
            for entry, recording in zip(unnamed, named, strict=True)
            if recording not in copies
        }
        skipped = [entry for entry in entries if not entry.recording]
        result = join_files(recordings, skipped, self._options)
        unused: set[FileEntry] = set()
        for file, error, file_entries in self._deferred:
            if result.used_entries.isdisjoint(current[entry] for entry in file_entries):
                self._skip_file(file, error)
                unused.update(file_entries)
        self._deferred = [item for item in self._deferred if unused.isdisjoint(item[2])]
        if any(entry.recording for entry in unused):  # they must not affect the others' names
            self._entries = [entry for entry in self._entries if entry not in unused]
            return self._join_entries()
        joined = list(result.recordings.values())
        if result.used_entries:  # the files together must have the channels that each one lacked
            channels = {name for recording in joined for name in recording.channels}
            if missing := self._options.find_missing_channels(channels):
                joined[0].require_channels(missing)
        return joined, notes + result.notes

    def _group_skipped_files(self) -> dict[str, dict[PathParts, str]]:
        """Return the names of the skipped files to report, by reason and path."""
        read_paths = {entry.path for entry in self._entries if entry.recording}
        read_names = {path[-1] for path in read_paths}
        names_by_reason: dict[str, dict[PathParts, str]] = defaultdict(dict)
        for path, error in self._skipped.items():
            # An export's metadata and other sensors are part of it, and are not reported.
            is_in_export = not read_paths.isdisjoint((path[:-1], path[:-2]))
            is_part = error.reason == OTHER_SENSOR_REASON or (
                is_in_export and _EXPORT_METADATA.match(path[-1])
            )
            if is_part:
                continue
            # Directories distinguish a skipped file from a read file of the same name.
            name = "/".join(path[-3:]) if path[-1] in read_names else path[-1]
            names_by_reason[error.reason][path] = name
        return names_by_reason


def _has_only_sensor_field(pattern: str) -> bool:
    roles = {parse_heading(name).role for name in re.findall(r"\{(\w*)\+?\}", pattern)}
    return has_sensor_field(pattern) and roles.isdisjoint(("subject", "label"))


def _make_no_recordings_error(items: list[Any], errors: list[NotARecordingError]) -> InputError:
    if errors and all(isinstance(error, LabelFileError) for error in errors):
        return errors[0]
    errors_by_message: dict[str, list[NotARecordingError]] = defaultdict(list)
    for error in errors:
        errors_by_message[str(error).removeprefix(error.display_name)].append(error)
    # Files that only lack channels are the most informative, and then the most frequent reasons.
    groups = sorted(
        errors_by_message.values(), key=lambda group: ("lacks" not in group[0].reason, -len(group))
    )
    reasons = ""
    for first, *others in groups[:3]:
        reasons += f"\n  {first}"
        if others:
            reasons += f" The same applies to {format_count(len(others), 'other file')}."
    return InputError(
        f"No recordings were found in {join_names(items) or 'an empty list'}.{reasons}"
    )
