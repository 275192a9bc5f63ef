"""Reading files and frames into a dataset."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import polars as pl

from bouts.core.coverage import record_exclusion
from bouts.core.errors import InputError, warn
from bouts.core.file_guard import guard_files, register_inputs
from bouts.core.notes import make_list_note
from bouts.core.text import join_names
from bouts.data.dataset import Dataset
from bouts.data.labels import Labels
from bouts.data.recordings import EventRecording, FeatureTable, Recording, SignalRecording
from bouts.readers.assembly import NameRegistry
from bouts.readers.counts.assembly import read_counts
from bouts.readers.files import File
from bouts.readers.inputs import list_inputs
from bouts.readers.joins import copy_labels_to_parts
from bouts.readers.labels import span_table
from bouts.readers.labels.attachment import attach_labels
from bouts.readers.labels.interpretations import finalize_without_recording
from bouts.readers.labels.spans import Spans
from bouts.readers.options import ReadOptions
from bouts.readers.paths import (
    is_pattern,
)
from bouts.readers.recording_reader import RecordingReader, find_input_files, read_label_file
from bouts.readers.sensor_files import describe_unjoined_overlaps
from bouts.readers.tables.kinds import CountTableDetected
from bouts.readers.tables.typed import is_frame, open_frame_table

if TYPE_CHECKING:
    import pandas as pd  # type: ignore[import-untyped, unused-ignore]
    import pyarrow as pa

# A path, directory or glob; or a table in memory.
InputItem: TypeAlias = Union[
    str, os.PathLike[str], pl.DataFrame, pl.LazyFrame, "pd.DataFrame", "pa.Table", dict[str, Any]
]
# The input of `bouts.read`.
ReadInput: TypeAlias = InputItem | Sequence[InputItem]
# The input of every function that takes data.
DataSource: TypeAlias = Dataset | Recording | Sequence[Recording] | ReadInput


def load_dataset(data: DataSource, read_options: Mapping[str, Any] | None = None) -> Dataset:
    """Return `data` as a dataset that has the channels and sensors of `read_options`.

    A `Dataset` is read again if it has requested sensors that were not read. Its recordings with
    none of the channels, such as gyroscope files, are excluded with a warning.
    """
    options = ReadOptions(**read_options or {})
    items: Sequence[Any] = data if isinstance(data, list | tuple) else [data]
    if items and all(isinstance(item, Recording) for item in items):
        data = Dataset(tuple(items))
    if not isinstance(data, Dataset):
        return read_dataset(data, None, options)
    register_inputs(data.files or {recording.source for recording in data})
    if options.counts:
        return data.origin.read_counts() if data.origin else data
    data = _read_requested_sensors(data, options)
    excluded = {recording for recording in data if not _is_applicable(recording, options)}
    if not 0 < len(excluded) < len(data):
        return data
    names = []
    for recording in filter(excluded.__contains__, data):
        channels = join_names(recording.channels)
        record_exclusion(recording, f"{recording.display_name} has other channels: {channels}.")
        names.append(recording.name)
    warn(make_list_note("Excluded recordings that have other channels: ", names, "."))
    return replace(data, recordings=tuple(item for item in data if item not in excluded))


def _read_requested_sensors(data: Dataset, options: ReadOptions) -> Dataset:
    signals = (recording for recording in data if isinstance(recording, SignalRecording))
    unread = {name for recording in signals for name in recording.unread_sensors}
    names = sorted(filter(options.requests_sensor, unread))
    if not names or data.origin is None:
        return data
    complete = data.origin.read_sensors(names)
    matches = _match_recordings(data.recordings, complete)
    recordings = tuple(
        replace(new, subject=old.subject, name=old.name, labels=old.labels, points=old.points)
        if new
        else old
        for old, new in zip(data, matches, strict=True)
    )
    return replace(complete, recordings=recordings)


def _match_recordings(recordings: Sequence[Recording], reread: Dataset) -> list[Recording | None]:
    """Return the counterpart of each of `recordings` in the same inputs read with other options.

    A label file can change the subject, a join the name, and other channels the digest.
    """
    key_functions = (
        lambda item: (item.source, item.start_ns, item.name, item.digest),
        lambda item: (item.source, item.start_ns, item.digest),
        lambda item: (item.source, item.start_ns, item.name, item.subject),
    )
    matches: list[Recording | None] = [None] * len(recordings)
    for get_key in key_functions:
        by_key = {get_key(recording): recording for recording in reread}
        for index, recording in enumerate(recordings):
            matches[index] = matches[index] or by_key.get(get_key(recording))
    return matches


def _is_applicable(recording: Recording, options: ReadOptions) -> bool:
    if not options.channels or isinstance(recording, FeatureTable | EventRecording):
        return True
    if isinstance(recording, SignalRecording) and (recording.parts or options.sensors):
        return bool(recording.sensors) or not set(options.channels).isdisjoint(recording.channels)
    return not set(options.channels).isdisjoint(recording.channels)


def read_dataset(data: ReadInput, labels: ReadInput | None, options: ReadOptions) -> Dataset:
    """Read `data`, and attach `labels`: label files, frames, a path pattern or an entity ID."""
    with guard_files() as input_paths:
        dataset = _read_inputs(data, labels, options)
    return replace(dataset, files=tuple(input_paths))


def _read_inputs(data: ReadInput, labels: ReadInput | None, options: ReadOptions) -> Dataset:
    items = list_inputs(data)
    label_items = [] if labels is None else list_inputs(labels)
    has_side_tables = options.covariates is not None or options.population is not None
    if options.counts or options.period or has_side_tables:
        if label_items:
            raise InputError("Case counts take no labels: their levels come from the counts.")
        return read_counts(items, options)
    for pattern in filter(is_pattern, label_items):
        options = options.model_copy(update={"pattern": pattern})
    for entity_id in filter(_is_entity_id, label_items):
        options = options.model_copy(update={"label_sensor": entity_id})
    label_items = [item for item in label_items if not (is_pattern(item) or _is_entity_id(item))]
    label_files, found_files = _read_label_inputs(label_items, options) if label_items else ([], [])
    if roles := tuple(role for spans in label_files for role in spans.explicit_roles):
        options = options.model_copy(update={"label_file_roles": roles})
    registry = NameRegistry()
    label_paths = {file.parts for file in found_files if not file.is_skipped}
    try:
        dataset = RecordingReader(options, registry, label_paths).read(items)
    except CountTableDetected:
        return read_counts(items, options)
    recordings, notes = list(dataset.recordings), list(dataset.notes)
    if label_files:
        recordings, label_notes = attach_labels(label_files, recordings, options, registry)
        recordings = list(map(copy_labels_to_parts, recordings))
        sources = {recording.source for recording in dataset}  # one directory may hold both
        other_files = [file for file in found_files if file.display_name not in sources]
        notes += [*label_notes, *_describe_skipped_label_files(other_files)]
    if message := describe_unjoined_overlaps(recordings):
        warn(message)
        notes.append(message)
    origin = _Origin(items, label_items, options)
    notes += registry.get_notes()
    return replace(dataset, recordings=tuple(recordings), notes=tuple(notes), origin=origin)


@dataclass(frozen=True)
class _Origin:
    """The `DatasetOrigin` of `read_dataset`."""

    items: list[InputItem]
    label_items: list[InputItem]
    options: ReadOptions

    def read_column_spans(self, name: str, recordings: Sequence[Recording]) -> list[Labels]:
        options = self.options.model_copy(update={"label_column_override": name})
        matches = _match_recordings(recordings, read_dataset(self.items, None, options))
        return [match.labels if match else Labels() for match in matches]

    def read_counts(self) -> Dataset:
        return read_counts(self.items, self.options)

    def read_sensors(self, names: Sequence[str]) -> Dataset:
        return read_dataset(self.items, self.label_items, self.options.with_sensors(*names))


def _is_entity_id(item: object) -> bool:
    """Return True for the ID of a Home Assistant dropdown, as opposed to a file."""
    return isinstance(item, str) and item.startswith("input_select.") and not os.path.exists(item)  # noqa: PTH110


def read_spans(labels: ReadInput, options: ReadOptions) -> list[Spans]:
    """Read the spans of each label file or frame in `labels`, and warn of skipped files."""
    results, found_files = _read_label_inputs(list_inputs(labels), options)
    for note in _describe_skipped_label_files(found_files):
        warn(note)
    return list(map(finalize_without_recording, results))


def _describe_skipped_label_files(files: Sequence[File]) -> list[str]:
    names = [file.display_name for file in files if file.is_skipped]
    return [make_list_note("Skipped ", names, ": holds no labels or bouts.", 6)] if names else []


def _read_label_inputs(items: list[Any], options: ReadOptions) -> tuple[list[Spans], list[File]]:
    """Return the spans in `items`, and every file that was found, whether read or skipped."""
    found_files = []
    results = [
        span_table.parse_span_table(open_frame_table(item), options)
        for item in filter(is_frame, items)
    ]
    for file in find_input_files(items, options):
        spans = read_label_file(file, options)
        if spans is None and file.is_explicit:
            spans = span_table.require_span_table(file, options)
        if spans:
            spans.notes += [f"{file.display_name}: {note}" for note in file.get_notes()]
            results.append(spans)
        file.is_skipped = spans is None
        file.clear_cache()
        found_files.append(file)
    if not results:
        raise InputError(
            f"No labels were found in {join_names(items)}. The formats are a table of start, end "
            "and label, and the exports of BORIS, ELAN, Audacity and Label Studio."
        )
    return results, found_files
