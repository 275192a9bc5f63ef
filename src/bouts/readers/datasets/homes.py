"""Public data sets of sensor events in homes: CASAS and van Kasteren's."""

import re
from collections.abc import Iterator

import polars as pl

from bouts.core.text import format_count, join_names
from bouts.readers.files import File
from bouts.readers.labels.span_table import parse_span_table
from bouts.readers.labels.spans import Spans
from bouts.readers.options import ReadOptions
from bouts.readers.sensor_events.event_table import fill_sensor_and_room, read_event_table
from bouts.readers.source import Source
from bouts.readers.tables.cells import Cells
from bouts.readers.tables.kinds import open_table
from bouts.readers.tables.times import TimeParser

_CASAS_DEFAULT_LABEL = "Other_Activity"
_CASAS_MAX_BYTES = 2 << 30
_SEPARATOR = r"[\s,;]+"
_FIELD = rf"(?:[^\s,;]+{_SEPARATOR})"
_CASAS_TIMESTAMP = (
    rf'^"?(?P<date>\d[\d./-]{{5,9}})"?[T\s,;]+"?(?P<clock>\d\d?:\d\d:\d\d(?:\.\d+)?)"?{_SEPARATOR}'
)
_CASAS_EVENT = re.compile(
    rf'{_CASAS_TIMESTAMP}(?P<names>{_FIELD}{{1,3}}?)"?(?:ON|OFF|OPEN|CLOSE)\b', re.IGNORECASE
)
_CASAS_MARKER = r'(?i)^(?P<label>.*?)[\s,;=]+"*(?P<marker>begin|end)$'
_KASTEREN_LEGEND_ENTRY = re.compile(r"(?m)^\s*\[? *(\d+)[]:]\s*'(.+)'")


def read_casas(file: File, options: ReadOptions) -> Source | None:
    """Read CASAS lines: date, time, one to three names, a value, and an optional annotation."""
    first_event = next(
        filter(None, (_CASAS_EVENT.match(line.strip()) for line in file.head_lines)), None
    )
    if first_event is None:
        return None
    table = open_table(file, options)
    if table and any(heading.role for heading in table.headings):
        return None
    pattern = _make_casas_pattern(re.split(_SEPARATOR, first_event["names"])[:-1])
    lines = pl.Series(file.read_text(_CASAS_MAX_BYTES).splitlines()).str.strip_chars()
    rows = lines.str.extract_groups(pattern).struct.unnest()
    timestamps = Cells(rows["date"] + " " + rows["clock"], file.display_name, "date and time", 1)
    sample = timestamps._replace(values=timestamps.values.drop_nulls()[:200])
    parser = TimeParser(sample, None, options, lambda: [timestamps])
    notes = []
    is_unparsed = rows["value"].is_null() & lines.str.contains(r"\w")
    if line_numbers := (is_unparsed.arg_true() + 1).to_list():
        line_count = format_count(len(line_numbers), "line")
        notes.append(f"{line_count} with no event left out: {join_names(line_numbers)}.")
    rows = rows.with_columns(time=parser.parse(timestamps)).drop("date", "clock").drop_nulls("time")
    labels = _expand_casas_markers(rows["label"], notes)
    events = fill_sensor_and_room(rows).with_columns(label=labels)

    def iter_frames() -> Iterator[pl.DataFrame]:
        yield events

    return Source(iter_frames, parser.clock, notes=notes, kind="events")


def _make_casas_pattern(names: list[str]) -> str:
    """Return the regex for lines that have fields like `names` between the time and the value."""
    if len(names) == 1:
        roles = ["sensor"]
    elif len(names) == 2:
        is_sensor_id = re.fullmatch(r"[A-Za-z]+\d+", names[0])
        roles = ["sensor", "room"] if is_sensor_id else ["room", "detail"]
    else:
        roles = ["sensor", "room", "detail"]
    fields = "".join(rf'"?(?P<{role}>[^\s,;"]+)"?(?:{_SEPARATOR}|$)' for role in (*roles, "value"))
    sensor_type = f"{_FIELD}?" if len(names) == 3 else ""  # UCI's files have it before the label
    return f"{_CASAS_TIMESTAMP}{fields}{sensor_type}(?P<label>.*)"


def _expand_casas_markers(annotations: pl.Series, notes: list[str]) -> pl.Series:
    """Convert "NAME begin" and "NAME end" markers to a label per row.

    The rows of both markers belong to the activity. Of nested activities, the one that began last
    applies. Unmatched markers are reported in `notes`.
    """
    annotations = annotations.str.strip_chars('" ,;\t').replace("", None)
    groups = annotations.str.extract_groups(_CASAS_MARKER).struct.unnest()
    markers = groups.with_row_index().drop_nulls()
    if not len(markers):
        return annotations
    begin_indices: dict[str, int] = {}
    spans, unmatched_labels = [], []
    for index, label, marker in markers.select("index", "label", "marker").rows():
        is_begin, is_open = marker.lower() == "begin", label in begin_indices
        if is_begin == is_open:  # a second begin, or an end without a begin
            unmatched_labels.append(label)
        if is_begin:
            begin_indices[label] = index
        elif is_open:
            spans.append((begin_indices.pop(label), index, label))
    unmatched_labels += begin_indices
    if unmatched_labels:
        marker_count = format_count(len(unmatched_labels), "unmatched marker")
        notes.append(f"{marker_count} left out: {join_names(unmatched_labels)}.")
    without_markers = annotations.scatter(markers["index"], None)
    labels = without_markers.fill_null(_CASAS_DEFAULT_LABEL).to_numpy().copy()
    for begin_index, end_index, label in sorted(spans):
        labels[begin_index : end_index + 1] = label
    for _, end_index, label in spans:
        labels[end_index] = label
    return pl.Series(labels, dtype=pl.String)


def read_kasteren(file: File, options: ReadOptions) -> Source | None:
    """Read van Kasteren's sensor file: a legend of IDs and names, then intervals."""
    names = _parse_kasteren_legend(file, "sensor")
    if not names or not (table := open_table(file, options)):
        return None
    source = read_event_table(table, options.with_columns(sensor="ID", subject=""))
    if source:
        sensor_name = pl.col("sensor").replace(names)
        source.add_transform(lambda frames: (frame.with_columns(sensor_name) for frame in frames))
    return source


def read_kasteren_labels(file: File, options: ReadOptions) -> Spans | None:
    """Read van Kasteren's activity file, which has the layout of the sensor file."""
    names = _parse_kasteren_legend(file, "activity")
    if not names or not (table := open_table(file, options)):
        return None
    spans = parse_span_table(table, options.with_columns(label="ID", subject=""))
    spans.rows = spans.rows.with_columns(pl.col("label").replace(names))
    return spans


def _parse_kasteren_legend(file: File, kind: str) -> dict[str, str]:
    if f"ID: {kind} id (see list below)" not in file.head_lines[:10]:
        return {}
    return dict(_KASTEREN_LEGEND_ENTRY.findall("\n".join(file.head_lines)))
