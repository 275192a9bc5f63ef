"""Reading a table of samples as a source."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace

import polars as pl

from bouts.core.clock import Clock
from bouts.core.errors import InputError
from bouts.core.remedies import format_column_option, format_read_option, format_setting
from bouts.core.text import format_count, join_names
from bouts.data.sensors import ALL_SENSORS, AXES
from bouts.readers.columns import TABLE_SPECIFIC_ROLES, find_triples
from bouts.readers.options import ReadOptions
from bouts.readers.source import TEXT_COLUMNS, Frames, Source, make_uniform_times_ns
from bouts.readers.tables.cells import (
    Cells,
    is_mostly_numeric,
    join_columns,
    parse_numbers,
    to_text,
)
from bouts.readers.tables.channels import ChannelMap, find_channels
from bouts.readers.tables.numeric_times import RowKind
from bouts.readers.tables.table import ColumnKind, MissingColumnError, Table
from bouts.readers.tables.time_columns import (
    DATE_NAMES,
    infer_time_columns,
    is_date_only,
    is_increasing,
)
from bouts.readers.tables.times import TimeParser

_MIN_SAMPLE_ROW_COUNT = 6


class MissingChannelsError(MissingColumnError):
    """A table has times, but not the requested channels. It has the sensors `sensor_names`."""

    sensor_names: tuple[str, ...] = ()


def create_signal_source(table: Table, options: ReadOptions, is_gyroscope: bool = False) -> Source:
    """Return the samples of `table`. If `is_gyroscope`, x, y and z are angular velocity."""
    columns = SignalColumns(table, options, is_gyroscope)

    def read_frames() -> Frames:
        parser = columns.copy_for_new_pass()
        yield from map(parser.parse_batch, table.iter_batches(parser.kinds))
        if parser.untimed_row_count:
            rows = format_count(parser.untimed_row_count, "row")
            table.notes.append(f"{rows} with no time left out.")

    channels = columns.channels
    return Source(
        read_frames,
        columns.clock,
        g_per_unit=channels.scale.g_per_unit,
        has_gravity=channels.scale.has_gravity,
        units=channels.units,
        unread_sensors=channels.unread_sensors,
        notes=table.notes,
    )


class SignalColumns:
    """Assigns roles to a table's columns, and parses batches of cells into a source's frames."""

    def __init__(self, table: Table, options: ReadOptions, is_gyroscope: bool = False) -> None:
        self._options = options
        self._time_columns = time_columns = find_time_columns(table, options)
        text_columns = find_text_columns(table, options)
        self._text_columns = {role: indices for role, indices in text_columns.items() if indices}
        text_indices = [index for indices in text_columns.values() for index in indices]
        reserved = {*time_columns, *text_indices}
        self.channels = find_channels(table, reserved, options, is_gyroscope)
        terms = self.channels.terms
        _check_required_columns(table, bool(time_columns), self.channels, options)
        if not terms:
            raise MissingColumnError(
                table, "has no samples: no column of numbers beside its time", ""
            )
        axis_columns = {axis: list(terms.get(axis, ())) for axis in AXES}
        used = reserved | {index for indices in axis_columns.values() for index in indices}
        _check_not_interleaved(table, time_columns, text_columns, used)
        self._parser: TimeParser | None = None
        if time_columns:
            row_kind: RowKind = "motion" if find_triples(terms, self.channels.units) else "samples"
            key_indices = [*text_columns["subject"], *text_columns["recording"]]
            first_table = _sample_first_recording(table, key_indices, time_columns)
            self._parser = create_time_parser(first_table, time_columns, options, row_kind=row_kind)
        self._row_count = self.untimed_row_count = 0
        self.clock = self._parser.clock if self._parser else Clock()
        self.kinds: dict[int, ColumnKind] = {
            i: "number" for weights in terms.values() for i in weights
        }
        self.kinds |= dict.fromkeys(time_columns, "time" if len(time_columns) == 1 else "text")
        self.kinds |= dict.fromkeys(text_indices, "text")
        table.report_roles({"time": time_columns, **text_columns, **axis_columns})

    def copy_for_new_pass(self) -> "SignalColumns":
        """Return a copy in the initial state, since parsing depends on the previous rows."""
        columns = copy(self)
        columns._parser = self._parser and self._parser.clone()
        return columns

    def parse_batch(self, batch: dict[int, Cells]) -> pl.DataFrame:
        batch = _clear_repeated_headers(batch)
        terms = self.channels.terms
        strict_channels = self._options.channels or AXES
        columns = {
            name: _parse_channel(batch, weights, name in strict_channels)
            for name, weights in terms.items()
        }
        for role, indices in self._text_columns.items():
            columns[role] = to_text(join_columns([batch[index] for index in indices], "_").values)
        has_values = pl.any_horizontal(pl.selectors.by_name(terms).is_not_null())
        if self._parser is None:
            frame = pl.DataFrame(columns).filter(has_values)
            rate_hz = self._options.sample_rate_hz or 1
            time_ns = make_uniform_times_ns(self._row_count, len(frame), rate_hz)
            self._row_count += len(frame)
            return frame.with_columns(time=time_ns)
        columns["time"] = self._parser.parse(
            join_columns([batch[i] for i in self._time_columns], " ")
        )
        frame = pl.DataFrame(columns)
        if not columns["time"].has_nulls():
            return frame
        self.untimed_row_count += len(frame.filter(pl.col("time").is_null() & has_values))
        return frame.drop_nulls("time")


def _sample_first_recording(table: Table, key_indices: list[int], time_indices: list[int]) -> Table:
    """Return `table` with only one recording's sample times, whose steps give the sample rate."""
    keys = list(zip(*(table.sample[index].to_list() for index in key_indices), strict=True))
    rows = [row for row, key in enumerate(keys) if key == keys[0]]
    if not _MIN_SAMPLE_ROW_COUNT <= len(rows) < len(keys):
        return table
    sample = [
        values.gather(rows) if index in time_indices else values
        for index, values in enumerate(table.sample)
    ]
    return replace(table, sample=sample)


def _check_required_columns(
    table: Table, has_times: bool, channels: ChannelMap, options: ReadOptions
) -> None:
    reasons, remedies = [], []
    if is_untimed := not (has_times or options.sample_rate_hz):
        reasons.append("has no time column")
        remedies.append(
            f"Name the time with {format_column_option('time')}, or give "
            f"{format_read_option('sample_rate_hz', 50)}."
        )
    if missing := options.find_missing_channels(channels.terms):
        reasons.append(f"lacks the channels {', '.join(missing)}")
        if set(missing) & set(AXES) and channels.unread_sensors:
            remedies.append(
                f"It has the sensors {join_names(channels.unread_sensors)}; use them with "
                f"{format_setting('sensors', ALL_SENSORS)}."
            )
        remedies.append(f"Map channels of other names with {format_column_option(missing[0])}.")
    if is_untimed:
        raise MissingColumnError(table, " and ".join(reasons), " ".join(remedies))
    if missing:
        error = MissingChannelsError(table, reasons[0], " ".join(remedies))
        error.sensor_names = channels.sensor_names
        raise error


def find_time_columns(table: Table, options: ReadOptions) -> list[int]:
    """Return the index of the time column, or those of the date and the time of day."""
    columns = options.columns
    if "time" in columns:
        return table.find_explicit_columns("time", columns)
    indices = table.find_default_columns("time", columns)
    if indices and table.headings[indices[0]].key == "t":
        values = table.sample[indices[0]]
        if is_mostly_numeric(values) and not is_increasing(values):  # it may be a temperature
            other_columns = columns | {"temperature": table.column_names[indices[0]]}
            indices = table.find_default_columns("time", other_columns) or indices
    has_no_times = not indices or is_date_only(table.sample[indices[0]])
    if has_no_times and not options.sample_rate_hz and _has_sensor_columns(table):
        indices = infer_time_columns(table) or indices
    date_names = [
        name
        for name, heading, values in zip(
            table.column_names, table.headings, table.sample, strict=True
        )
        if heading.key in DATE_NAMES[1:] and is_date_only(values)
    ]
    return table.prepend_date_column(indices, "date", *date_names)


def _has_sensor_columns(table: Table) -> bool:
    """Return True if the headings name a motion sensor's axes, or the sensors of events."""
    keys = [heading.key for heading in table.headings]
    is_event_table = not set(keys).isdisjoint(TABLE_SPECIFIC_ROLES["sensor"])
    return table.has_axes or is_event_table or bool(find_triples(keys, {}))


def find_text_columns(table: Table, options: ReadOptions) -> dict[str, list[int]]:
    """Return the column indices of the subject, the recording and the label."""
    indices = {
        role: table.find_role_columns(role, options.columns, role in options.label_file_roles)
        for role in TEXT_COLUMNS
    }
    if options.label_column_override:
        indices["label"] = table.find_explicit_columns(
            "label", {"label": options.label_column_override}
        )
    return indices


def create_time_parser(
    table: Table,
    columns: list[int],
    options: ReadOptions,
    is_sequence: bool = True,
    row_kind: RowKind = "events",
) -> TimeParser:
    """Return a parser for the times in `columns`, configured from the table's first rows."""

    def read_column() -> Iterator[Cells]:
        for batch in table.iter_batches(dict.fromkeys(columns, "text")):
            yield join_columns([batch[index] for index in columns], " ")

    first_row = len(table.preamble) + 1
    sample = [
        Cells(table.sample[i], table.display_name, table.column_names[i], first_row)
        for i in columns
    ]
    parser = TimeParser(
        join_columns(sample, " "),
        table.headings[columns[0]].unit,
        options,
        read_column,
        is_sequence,
        row_kind,
    )
    table.notes += filter(None, [parser.note])
    return parser


def _parse_channel(
    batch: dict[int, Cells], weights: dict[int, float], is_strict: bool
) -> pl.Series:
    terms = []
    for index, weight in weights.items():
        numbers = parse_numbers(batch[index], is_strict)
        numbers = numbers if numbers.dtype in (pl.Float32, pl.Float64) else numbers.cast(pl.Float64)
        terms.append(numbers if weight == 1 else numbers * weight)
    return sum(terms[1:], terms[0])


def _clear_repeated_headers(batch: dict[int, Cells]) -> dict[int, Cells]:
    """Set to null the header rows that concatenated files leave among the data."""
    if any(cells.values.dtype != pl.String for cells in batch.values()):
        return batch
    matches = [cells.values.str.strip_chars(" \ufeff") == cells.heading for cells in batch.values()]
    is_header = pl.select(pl.all_horizontal(map(pl.lit, matches))).to_series()
    return {
        index: cells._replace(values=cells.values.set(is_header, None))
        for index, cells in batch.items()
    }


def _check_not_interleaved(
    table: Table, time_columns: list[int], text_columns: dict[str, list[int]], used: set[int]
) -> None:
    """Raise InputError if rows that share a time are sensors that an unused column identifies."""
    key_columns = {*time_columns, *text_columns["subject"], *text_columns["recording"]}
    keys = list(zip(*(table.sample[index].to_physical() for index in key_columns), strict=True))
    if not time_columns or len(set(keys)) > 0.75 * len(keys):
        return
    for index, column in enumerate(table.sample):
        if index in used or not 1 < column.n_unique() <= len(keys) // 2:
            continue
        distinct_count = len(set(zip(keys, column, strict=True)))
        # A numeric column is an identifier only if a few values distinguish all the rows.
        is_numeric_id = distinct_count == len(keys) and column.n_unique() <= 8
        if (is_numeric_id or not is_mostly_numeric(column)) and distinct_count >= 1.5 * len(
            set(keys)
        ):
            name = table.column_names[index]
            raise InputError(
                f"{table.display_name} has several rows at each time, which differ in {name!r}. "
                f"Keep one sensor's rows, or give {format_column_option('subject', name)} or "
                f"{format_column_option('recording', name)}."
            )
