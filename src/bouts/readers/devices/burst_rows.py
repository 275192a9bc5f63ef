"""Tables with one burst in each row: Movebank's e-obs export, and AcceleRater's layout."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from bouts.core.arrays import Floats, Ints
from bouts.core.clock import Clock
from bouts.core.errors import InputError
from bouts.core.remedies import format_read_option
from bouts.core.text import format_count
from bouts.data.sensors import AXES
from bouts.readers.devices.logger_formats import MOVEBANK_BURSTS
from bouts.readers.devices.logger_tables import (
    NUMBER,
    assign_roles,
    fill_blank_subjects,
    iter_logger_tables,
    match_columns,
)
from bouts.readers.files import File
from bouts.readers.options import G_PER_UNIT, ReadOptions
from bouts.readers.raw_counts import Coding
from bouts.readers.source import Frames, Source
from bouts.readers.tables.cells import (
    Cells,
    is_mostly_numeric,
    join_columns,
    parse_numbers,
    to_numbers,
    to_text,
)
from bouts.readers.tables.delimited import open_delimited_table
from bouts.readers.tables.header import SEPARATORS, Layout, split_line
from bouts.readers.tables.kinds import open_table
from bouts.readers.tables.signals import create_time_parser, find_text_columns, find_time_columns
from bouts.readers.tables.table import ColumnKind, Table

_EOBS_ZERO_COUNT = 2048  # the middle of a 12-bit converter's range
_EOBS_COUNTS_PER_G = 512
_NOMINAL_SCALE_TOLERANCE = 0.08
_MAX_TITLE_LINES = 10
_MIN_COLUMN_COUNT = 8 * len(AXES)
# The fraction of a row's variance that the means of three axes must explain, since gravity does.
_MIN_EXPLAINED_VARIANCE = 0.2
_SAMPLE_HEADING = re.compile(r"(?i)(v|column|(acc[a-z]*)?\W?_?[xyz])?\W?_?\d+|[xyz]|\d+\W?_?[xyz]")

Batch = Mapping[int, Cells]


class _Bursts(NamedTuple):
    """The samples of a batch, and the row that each is from."""

    rows: Ints
    offsets_s: Floats
    samples: pl.DataFrame


def read_burst_rows(file: File, options: ReadOptions) -> Source | None:
    for movebank_table, _ in iter_logger_tables(file, [MOVEBANK_BURSTS]):
        return _read_sample_lists(movebank_table, options)
    table = open_table(file, options)
    # A title or an unusual label can make the first burst look like a header.
    is_named = table and table.has_header and _count_numbered_columns(table) >= _MIN_COLUMN_COUNT
    if not is_named and (layout := _find_headerless_layout(file.head_lines)):
        table = open_delimited_table(file, layout)
    return create_burst_source(table, options) if table else None


def _find_headerless_layout(lines: list[str]) -> Layout | None:
    """Return the layout from the first wide line, if that has numbers and not names."""
    for index, line in enumerate(lines[:_MAX_TITLE_LINES]):
        for separator in (mark for mark in SEPARATORS if line.count(mark) >= _MIN_COLUMN_COUNT - 1):
            cells = list(filter(None, split_line(line, separator)))
            if sum(bool(NUMBER.fullmatch(cell)) for cell in cells) >= _MIN_COLUMN_COUNT:
                return Layout(separator, None, index)
            if len(cells) >= _MIN_COLUMN_COUNT and separator != " ":  # a header of other names
                return None
    return None


def _count_numbered_columns(table: Table) -> int:
    return sum(bool(_SAMPLE_HEADING.fullmatch(name)) for name in table.column_names)


def create_burst_source(table: Table, options: ReadOptions) -> Source | None:
    """Return the samples of a table with one burst in each row, or None for any other table."""
    if any("accelerations" in name.lower() for name in table.column_names):
        return _read_sample_lists(table, options)
    is_wide = _count_numbered_columns(table) >= _MIN_COLUMN_COUNT
    return _read_sample_columns(table, options) if is_wide else None


def _create_source(
    table: Table,
    options: ReadOptions,
    kinds: Mapping[int, ColumnKind],
    create_splitter: Callable[[], Callable[[Batch], _Bursts]],
) -> Source:
    """Return a source that starts each burst at its row's time, or else makes it a recording."""
    time_columns = find_time_columns(table, options)
    text_columns = {role: c for role, c in find_text_columns(table, options).items() if c}
    parser = create_time_parser(table, time_columns, options) if time_columns else None
    texts = [*time_columns, *(index for indices in text_columns.values() for index in indices)]
    table.report_roles({"time": time_columns, **text_columns})

    def read_frames() -> Frames:
        split_rows, time_parser, burst_count = create_splitter(), parser and parser.clone(), 0
        for batch in table.iter_batches({**kinds, **dict.fromkeys(texts, "text")}):
            rows, offsets_s, samples = split_rows(batch)
            columns = {
                role: to_text(join_columns([batch[i] for i in indices], "_").values).gather(rows)
                for role, indices in text_columns.items()
            }
            columns["time"] = pl.Series(np.rint(offsets_s * 1e9).astype(np.int64))
            if time_parser:
                starts = join_columns([batch[index] for index in time_columns], " ")
                columns["time"] += time_parser.parse(starts).gather(rows)
            elif len(rows):
                numbers = pl.Series(np.cumsum(offsets_s == 0) + burst_count)
                burst_count = numbers[-1]
                prefix = columns.get("recording", table.stem or "burst")
                columns["recording"] = prefix + ("_" + numbers.cast(pl.String))
            frame = samples.with_columns(**columns).drop_nulls("time")
            yield fill_blank_subjects(frame) if time_parser else frame

    return Source(read_frames, parser.clock.to_tidy() if parser else Clock(), notes=table.notes)


def _read_sample_lists(table: Table, options: ReadOptions) -> Source | None:
    """Read Movebank's bursts, in which one cell lists the samples of all axes in turn."""
    matches = [match_columns(table.column_names, pattern) for pattern in MOVEBANK_BURSTS.required]
    if not all(matches):
        return None
    indices = [match[0] for match in matches]
    roles = assign_roles(table, MOVEBANK_BURSTS.roles, options).model_copy(
        update={"timezone": "UTC"}
    )
    tag_columns = match_columns(table.column_names, "tag_local_identifier tag_id")
    tag_columns = tag_columns or find_text_columns(table, roles)["subject"]
    is_eobs = table.column_names[indices[0]].lower().startswith("eobs")

    def create_splitter() -> "_ListSplitter":
        return _ListSplitter(indices, tag_columns[:1], is_eobs, options, table.notes)

    kinds: dict[int, ColumnKind] = dict.fromkeys([*indices, *tag_columns], "text")
    source = _create_source(table, roles, kinds, create_splitter)
    source.clock = Clock.for_timestamps(options.timezone or "UTC")
    source.notes.insert(0, "The format is Movebank, with one burst in each row.")
    if is_eobs:
        source.g_per_unit, source.has_gravity, source.is_centred = 1.0, True, True
    return source


class _ListSplitter:
    """Splits lists of samples, and converts the counts of each e-obs tag to g."""

    def __init__(
        self,
        indices: Sequence[int],
        tag_columns: Sequence[int],
        is_eobs: bool,
        options: ReadOptions,
        notes: list[str],
    ) -> None:
        self._indices, self._tag_columns, self._is_eobs = indices, tag_columns, is_eobs
        self._options, self._notes = options, notes
        self._axes = ""
        self._codings: dict[str, Coding] = {}

    def __call__(self, batch: Batch) -> _Bursts:
        values, axes, rates = (batch[index] for index in self._indices)
        lists = values.values.cast(pl.String).str.extract_all(r"\S+")
        axis_names = axes.values.cast(pl.String).str.strip_chars().str.to_lowercase().fill_null("")
        lengths = lists.list.len().fill_null(0).cast(pl.Int64)
        has_samples = lengths > 0
        axes.reject_invalid(
            has_samples & ~axis_names.is_in(["xyz", "xy", "xz", "yz", *AXES]),
            "is not a list of axes, such as XYZ.",
        )
        rates_hz = parse_numbers(rates).cast(pl.Float64)
        rates.reject_invalid(
            has_samples & ~rates_hz.is_between(0.01, 1e5).fill_null(False), "is not a rate in Hz."
        )
        self._axes = self._axes or max(axis_names.filter(has_samples), key=len, default="")
        axis_count = max(len(self._axes), 1)
        is_complete = has_samples & (axis_names == self._axes) & (lengths % axis_count == 0)
        if excluded_count := int((has_samples & ~is_complete).sum()):
            self._notes.append(
                f"{format_count(excluded_count, 'burst')} from row {values.first_row} on had other "
                f"axes than {self._axes.upper()}, or an incomplete sample, and were left out."
            )
        burst_rows = is_complete.arg_true().to_numpy()
        counts = lengths.to_numpy()[burst_rows] // axis_count
        rows = burst_rows.repeat(counts)
        cells = lists.filter(is_complete).explode() if len(rows) else pl.Series(dtype=pl.String)
        samples = to_numbers(cells).cast(pl.Float64).to_numpy(writable=True).reshape(-1, axis_count)
        is_invalid = np.isin(np.arange(len(lists)), rows[np.isnan(samples).any(axis=1)])
        values.reject_invalid(pl.Series(is_invalid), "is not a list of numbers.")
        if self._is_eobs:
            self._convert_counts(batch, rows, samples)
        offsets_s = np.arange(len(rows)) - (counts.cumsum() - counts).repeat(counts)
        frame = pl.DataFrame(samples, list(self._axes or "x"), orient="row")
        return _Bursts(rows, offsets_s / rates_hz.to_numpy()[rows], frame)

    def _convert_counts(self, batch: Batch, rows: Ints, samples: Floats) -> None:
        columns = [to_text(batch[index].values).fill_null("") for index in self._tag_columns]
        tags = columns[0].gather(rows) if columns else pl.repeat("", len(rows), eager=True)
        for tag in tags.unique(maintain_order=True):
            is_tag = (tags == tag).to_numpy()
            if tag not in self._codings:
                display_name = batch[self._indices[0]].display_name
                self._codings[tag] = self._find_coding(display_name, rows[is_tag], samples[is_tag])
            zero_count, counts_per_g = self._codings[tag]
            samples[is_tag] = (samples[is_tag] - zero_count) / counts_per_g

    def _find_coding(self, display_name: str, rows: Ints, counts: Floats) -> Coding:
        """Return a tag's coding from the options, or else from gravity in its first bursts."""
        zero_count, counts_per_g = self._options.zero_count, self._options.counts_per_g
        zero_count = _EOBS_ZERO_COUNT if zero_count is None else zero_count
        if counts_per_g is None:
            means = pl.DataFrame(counts, orient="row").group_by(pl.Series("row", rows)).mean()
            counts_per_g = Coding(zero_count, 1).measure_gravity_g(means.drop("row").to_numpy())
            if counts.shape[1] < len(AXES) or not 200 < counts_per_g < 1500:
                raise InputError(
                    f"{display_name}: gravity does not show the scale of its bursts on the axes "
                    f"{self._axes.upper()}. Give the tag's scale, as in "
                    f"{format_read_option('counts_per_g', _EOBS_COUNTS_PER_G)}."
                )
            is_nominal = abs(counts_per_g / _EOBS_COUNTS_PER_G - 1) < _NOMINAL_SCALE_TOLERANCE
            counts_per_g = _EOBS_COUNTS_PER_G if is_nominal else round(counts_per_g)
        coding = Coding(zero_count, counts_per_g)
        self._notes.append(coding.describe())
        return coding


def _read_sample_columns(table: Table, options: ReadOptions) -> Source | None:
    """Read AcceleRater's layout: x, y and z of each sample in turn, and then the label."""
    if {*options.columns} & {*AXES} or {*(options.channels or ())} - {*AXES}:
        return None
    options = _assign_last_label(table, options)
    reserved = _find_role_columns(table, options)
    indices = [
        index
        for index, column in enumerate(table.sample)
        if index not in reserved and is_mostly_numeric(column)
    ]
    is_numbered = all(_SAMPLE_HEADING.fullmatch(table.column_names[index]) for index in indices)
    if not is_numbered or len(indices) % len(AXES) or len(indices) < _MIN_COLUMN_COUNT:
        return None
    values = np.column_stack([to_numbers(table.sample[i]).cast(pl.Float64) for i in indices])
    values = values[np.isfinite(values).all(axis=1) & (values.std(axis=1) > 0)]
    positions = np.arange(len(indices))
    # The columns of each sample, if the order is x, y, z, x, y, z or if it is x, x, y, y, z, z.
    orders = [positions.reshape(-1, len(AXES)), positions.reshape(len(AXES), -1).T]
    order = max(orders, key=lambda order: _measure_explained_variance(values, order))
    if _measure_explained_variance(values, order) < _MIN_EXPLAINED_VARIANCE:
        return None
    magnitude = Coding(options.zero_count or 0, 1).measure_gravity_g(values[:, order].mean(axis=1))
    scales = [options.g_per_unit] if options.g_per_unit else [G_PER_UNIT["g"], G_PER_UNIT["m/s2"]]
    g_per_unit = next((scale for scale in scales if 0.7 < magnitude * scale < 1.3), None)
    is_counts = not table.has_header and (values == values.round()).all()
    if not (g_per_unit or is_counts or options.g_per_unit):
        return None
    if _are_joint_positions(table, options, values[:, order]):
        return None
    if not (rate_hz := options.sample_rate_hz):
        raise InputError(
            f"{table.display_name} has one burst of {len(order)} samples in each row, and no "
            f"sample rate. Give it, as in {format_read_option('sample_rate_hz', 10)}."
        )

    def split_rows(batch: Batch) -> _Bursts:
        cells = np.column_stack([parse_numbers(batch[i]).cast(pl.Float64) for i in indices])
        samples = cells[:, order]
        is_present = ~np.isnan(samples).all(axis=2)
        is_present[:, 0] = is_present.any(axis=1)  # a burst is counted by its first sample
        rows, sample_indices = np.nonzero(is_present)
        frame = pl.DataFrame(samples[is_present], list(AXES), orient="row")
        return _Bursts(rows, sample_indices / rate_hz, frame)

    source = _create_source(table, options, dict.fromkeys(indices, "number"), lambda: split_rows)
    source.g_per_unit, source.has_gravity = g_per_unit, True if g_per_unit else None
    source.notes.append(
        f"Each row was read as a burst of {len(order)} samples, in the order "
        f"{'x, y, z, x, y, z' if order is orders[0] else 'x, x, y, y, z, z'}."
    )
    return source


def _assign_last_label(table: Table, options: ReadOptions) -> ReadOptions:
    """Make a column at either end the label, if it is text or is left over from the triples."""
    if "label" in options.columns or table.find_default_columns("label", options.columns):
        return options
    reserved = _find_role_columns(table, options)
    used = [
        index
        for index, column in enumerate(table.sample)
        if index not in reserved and column.cast(pl.String).str.len_bytes().sum()
    ]
    ends = [
        index for index in (*used[-1:], *used[:1]) if not is_mostly_numeric(table.sample[index])
    ]
    if not ends and len(used) % len(AXES) == 1:
        codes = to_numbers(table.sample[used[-1]])
        is_code = codes.dtype.is_integer() and 2 * codes.n_unique() <= len(codes)
        ends = used[-1:] if is_code else []
    return options.with_columns(label=table.column_names[ends[0]]) if ends else options


def _find_role_columns(table: Table, options: ReadOptions) -> set[int]:
    return {*find_time_columns(table, options)}.union(*find_text_columns(table, options).values())


def _are_joint_positions(table: Table, options: ReadOptions, samples: Floats) -> bool:
    """Return True if the rows of `samples`, of shape (rows, triples, 3), are frames of a skeleton.

    Frames have times but no rate within a row, or else no label and nearly the same pose.
    """
    if find_time_columns(table, options):
        return not options.sample_rate_hz
    poses = samples - samples.mean(axis=1, keepdims=True)
    is_steady = len(poses) > 1 and np.diff(poses, axis=0).var() < 0.1 * poses.var()
    return is_steady and not find_text_columns(table, options)["label"]


def _measure_explained_variance(values: Floats, order: Ints) -> float:
    """Return the mean fraction of a row's variance that lies between the means of its axes."""
    if not len(values):
        return 0.0
    return float(np.mean(values[:, order].mean(axis=1).var(axis=1) / values.var(axis=1)))
