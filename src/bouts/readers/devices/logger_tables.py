"""The reader of every logger that `logger_formats` describes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from bouts.core.clock import Clock
from bouts.core.errors import InputError
from bouts.core.remedies import format_read_option
from bouts.data.sensors import AXES
from bouts.readers.devices.logger_formats import LOGGER_FORMATS, LoggerFormat
from bouts.readers.devices.logger_times import (
    add_milliseconds,
    expand_held_values,
    parse_start_ns,
    parse_zone_name,
    unwrap_counter,
)
from bouts.readers.files import File
from bouts.readers.options import G_PER_UNIT, ReadOptions
from bouts.readers.raw_counts import choose_coding
from bouts.readers.source import TEXT_COLUMNS, Source, resolve_logger_clock
from bouts.readers.tables.cells import to_numbers
from bouts.readers.tables.delimited import open_delimited_table
from bouts.readers.tables.header import SEPARATORS, Layout, split_line
from bouts.readers.tables.kinds import open_table
from bouts.readers.tables.signals import create_signal_source
from bouts.readers.tables.table import ColumnKind, RawBatch, Table

_MAX_HEADER_LINE = 60
NUMBER = re.compile(r"[-+\u2212]?[\d.,]+([eE][-+]?\d+)?")
# The comment mark, and the word, that precede the column names of Gulf Coast's loggers.
_HEADER_PREFIX = re.compile(r'(?i)^[;"\s]*headers"?\s*[,;|\t]|^(?:"")?;(?=\s*time)')
_SIGNATURE_DELETIONS = str.maketrans("", "", ' \u00a0"_-.')
_TIMING_CHANNEL = "logger_timing"  # a counter, an index or milliseconds, until it gives the times


def read_logger_table(file: File, options: ReadOptions) -> Source | None:
    if file.head.startswith(b"PAR1"):
        table = open_table(file, options)
        return create_logger_source(table, options) if table else None
    for table, logger in iter_logger_tables(file, LOGGER_FORMATS):
        if source := _create_source(table, logger, options):
            source.is_export = bool(logger.export_name and re.match(logger.export_name, file.name))
            return source
    return None


def iter_logger_tables(
    file: File, loggers: Sequence[LoggerFormat]
) -> Iterator[tuple[Table, LoggerFormat]]:
    """Yield each of `loggers` whose signature and columns a text file has, with its table."""
    raw_text = "\n".join(["", *file.head_lines[:_MAX_HEADER_LINE], ""])
    compact_text = raw_text.lower().translate(_SIGNATURE_DELETIONS)
    for logger in loggers:
        text = raw_text if logger.column_count else compact_text
        if match := re.search(logger.signature, text):
            layout = _find_layout(file.head_lines, text.count("\n", 1, match.end()), logger)
            if layout:
                yield open_delimited_table(file, layout), logger


def create_logger_source(table: Table, options: ReadOptions) -> Source | None:
    """Return the source of a frame or a Parquet file that has a logger's columns."""
    header = ",".join(table.column_names).lower().translate(_SIGNATURE_DELETIONS)
    sources = (
        _create_source(table, logger, options)
        for logger in LOGGER_FORMATS
        if logger.data_marker is None  # only a text file can have that line
        and re.search(logger.signature, header)
        and _has_columns(table.column_names, logger)
    )
    return next(filter(None, sources), None)


def _make_key(heading: str) -> str:
    return re.sub(r"[^a-z\d]+", "", heading.lower())


def match_columns(names: Sequence[str], patterns: str) -> list[int]:
    """Return the indices of the `names` that match the first of `patterns` that any matches."""
    keys = list(map(_make_key, names))
    matches = (
        [index for index, key in enumerate(keys) if re.fullmatch(pattern, key)]
        for pattern in patterns.replace("_", "").split()
    )
    return next(filter(None, matches), [])


def assign_roles(table: Table, roles: Mapping[str, str], options: ReadOptions) -> ReadOptions:
    """Return `options` with the column of each of `roles` that the user has not named.

    A column such as `animal`, which the user has added, takes priority over a device's number.
    """
    columns = {}
    for role, patterns in roles.items():
        is_named = role in options.columns or (
            role in TEXT_COLUMNS and table.find_default_columns(role, options.columns)
        )
        matches = [] if is_named else match_columns(table.column_names, patterns)
        if (index := table.get_unique_match(matches, role)) is not None:
            columns[role] = table.column_names[index]
    return options.with_columns(**columns)


def _has_columns(names: Sequence[str], logger: LoggerFormat) -> bool:
    axes = [logger.roles[axis] for axis in AXES if axis in logger.roles]
    return all(match_columns(names, patterns) for patterns in (*axes, *logger.required))


def _find_layout(lines: list[str], line_index: int, logger: LoggerFormat) -> Layout | None:
    """Return the layout of a table whose header, or else whose first row, is at `line_index`."""
    for separator in SEPARATORS:
        names = split_line(_HEADER_PREFIX.sub("", lines[line_index]), separator)
        if logger.column_count and sum(map(bool, names)) == logger.column_count:
            return Layout(separator, None, line_index)
        if logger.column_count or len(names) < len(AXES) or not _has_columns(names, logger):
            continue
        is_marked = logger.data_marker is None
        for index in range(line_index + 1, len(lines)):
            cells = split_line(lines[index], separator)
            if is_marked and any(map(NUMBER.fullmatch, cells)):
                # Some loggers end each row, but not the header, with a separator.
                is_padded = not any(cells[len(names) :])
                return Layout(
                    separator, names + [""] * (len(cells) - len(names)) * is_padded, index
                )
            is_marked = is_marked or bool(re.fullmatch(logger.data_marker or "", lines[index]))
    return None


def _create_source(table: Table, logger: LoggerFormat, options: ReadOptions) -> Source | None:
    if logger.accepts and not logger.accepts(table):
        return None
    if logger.excluded_rows:
        table = _clear_rows(table, *logger.excluded_rows)
    options = assign_roles(table, logger.roles, options)
    coding = None
    if logger.codings:
        columns = [table.sample[table.find_explicit_columns(a, options.columns)[0]] for a in AXES]
        counts = np.column_stack([to_numbers(column).cast(float) for column in columns])
        coding = choose_coding(table.display_name, counts, logger.codings, options)
        if not (coding or table.has_header or logger.start):  # nothing else identifies the format
            return None
    if logger.default_label and _has_only_label(table, logger.default_label, options):
        options = options.with_columns(label="")
    source = _read_timed_rows(table, logger, options)
    source.notes.insert(0, f"The format is {logger.name}.")
    source.map_frames(partial(_normalize_rows, logger.sign, coding.zero_count if coding else 0))
    if coding:
        source.g_per_unit, source.has_gravity = 1 / coding.counts_per_g, True
        source.is_centred = True
        source.notes.append(coding.describe())
    elif logger.unit:
        source.g_per_unit = G_PER_UNIT[logger.unit]
    if logger.sign < 0:
        source.notes.append("Apple's signs were converted to Android's.")
    return source


def _read_timed_rows(table: Table, logger: LoggerFormat, options: ReadOptions) -> Source:
    """Return the rows of `table` on the logger's clock."""
    user_zone = options.timezone
    preamble = "\n".join(" ".join(row).strip() for row in table.preamble)

    def search(pattern: str | None) -> str:
        match = re.search(pattern, preamble) if pattern else None
        return match[1] if match else ""

    rate_hz = float(to_numbers(pl.Series([search(logger.rate)]))[0] or 0) or None
    zone = "UTC" if logger.is_utc else parse_zone_name(search(logger.zone))
    counter = None if "time" in options.columns else logger.counter
    timing = counter.column if counter else logger.millisecond_column or logger.index_column
    if timing_columns := match_columns(table.column_names, timing or ""):
        options = options.with_columns(**{_TIMING_CHANNEL: table.column_names[timing_columns[0]]})
        options = options.with_channels(options.channels and (*options.channels, _TIMING_CHANNEL))
    overrides = {
        "timezone": zone or user_zone,
        "time_unit": options.time_unit or logger.time_unit,
        "sample_rate_hz": rate_hz or options.sample_rate_hz or (counter and 1),
    }
    table = _rename_columns(table, logger.renames, options)
    source = create_signal_source(table, options.model_copy(update=overrides))
    source.nominal_rate_hz = rate_hz
    if counter:
        if not (counter.tick_ns or rate_hz or options.sample_rate_hz):
            raise InputError(
                f"{table.display_name} has packet numbers, but neither times nor a rate. Give "
                f"{format_read_option('sample_rate_hz', 100)}."
            )
        tick_ns = counter.tick_ns or 1e9 / (rate_hz or options.sample_rate_hz or 1)
        source.add_transform(partial(unwrap_counter, _TIMING_CHANNEL, tick_ns, counter.modulus))
        source.clock = Clock()
    elif timing_columns and logger.index_column:
        source.add_transform(partial(expand_held_values, _TIMING_CHANNEL, table.display_name))
    elif timing_columns:
        source.map_frames(partial(add_milliseconds, _TIMING_CHANNEL))
    if source.clock.dated and zone:
        source.clock = Clock.for_timestamps(user_zone or zone)
    elif logger.start and not source.clock.dated:
        start_ns = parse_start_ns(table.display_name, search(logger.start), options.date_order)
        _set_start(source, start_ns, zone, user_zone)
    return source


def _set_start(
    source: Source, start_ns: int | None, file_zone: str | None, user_zone: str | None
) -> None:
    if start_ns is None:
        source.notes.append("There is no start time, so times count from the first sample.")
        return
    source.clock, offset_ns = resolve_logger_clock(start_ns, file_zone, user_zone)
    shifted = pl.col("time") + (start_ns - offset_ns)
    source.map_frames(lambda frame: frame.with_columns(shifted))


def _rename_columns(table: Table, renames: Mapping[str, str], options: ReadOptions) -> Table:
    """Apply `renames` to the columns that `options` does not name."""
    requested = {*(options.channels or ()), *options.columns.values()}
    kept = {_make_key(part) for name in requested if name for part in (name, *name.split("+"))}

    def rename(name: str) -> str:
        key = _make_key(name)
        for pattern, replacement in renames.items():
            if key not in kept and (match := re.fullmatch(pattern.replace("_", ""), key)):
                return match.expand(replacement)
        return name

    return replace(table, column_names=list(map(rename, table.column_names)))


def _clear_rows(table: Table, column: str, pattern: str) -> Table:
    """Return `table` with empty rows where `column` matches `pattern`, which keeps row numbers."""
    index = match_columns(table.column_names, column)[0]

    def read_raw_batches(kinds: Mapping[int, ColumnKind]) -> Iterator[RawBatch]:
        for first_row, columns in table.read_raw_batches({**kinds, index: "text"}):
            rows = columns[index].cast(pl.String).str.contains(pattern).fill_null(False).arg_true()
            yield first_row, {i: columns[i].clone().scatter(rows, None) for i in kinds}

    return replace(table, read_raw_batches=read_raw_batches)


def _has_only_label(table: Table, label: str, options: ReadOptions) -> bool:
    indices = table.find_default_columns("label", options.columns)
    return bool(indices) and all(
        batch[indices[0]].values.cast(pl.String).str.strip_chars().str.contains(f"^{label}$").all()
        for batch in table.iter_batches({indices[0]: "text"})
    )


def _normalize_rows(sign: int, zero_count: float, frame: pl.DataFrame) -> pl.DataFrame:
    """Give x, y and z Android's signs and a zero at 0 g, and drop the rows of other sensors."""
    axes = [axis for axis in AXES if axis in frame]
    if axes and frame[axes[0]].has_nulls():
        frame = frame.filter(pl.any_horizontal(pl.col(axes).is_not_null()))
    if axes and (sign < 0 or zero_count):
        frame = frame.with_columns((pl.col(axes) - zero_count) * sign)
    return fill_blank_subjects(frame)


def fill_blank_subjects(frame: pl.DataFrame) -> pl.DataFrame:
    """Replace a blank subject by the device's name. It would otherwise be the previous row's."""
    if "subject" not in frame or "recording" not in frame:
        return frame
    return frame.with_columns(pl.coalesce(pl.col("subject").replace("", None), "recording"))
