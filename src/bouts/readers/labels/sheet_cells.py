"""The cells of a label sheet by role, with blank cells and ditto marks filled in."""

from typing import NamedTuple

import polars as pl

from bouts.core.errors import InputError
from bouts.core.text import format_count
from bouts.readers.labels.change_log import parse_row_types, split_row_types
from bouts.readers.labels.day_times import (
    normalize_dates,
    normalize_times,
    split_dates,
)
from bouts.readers.labels.parsing import TimeColumns, parse_spans
from bouts.readers.labels.sheet_columns import (
    Roles,
    get_time_unit,
    list_other_columns,
)
from bouts.readers.labels.spans import MAX_SPANS, NAME_COLUMNS
from bouts.readers.options import ReadOptions
from bouts.readers.tables.cells import (
    TIME_OF_DAY,
    Cells,
    join_columns,
    matches_mostly,
    strip_cells,
    to_text,
)
from bouts.readers.tables.table import Table

_DITTO_MARK = r"(?i)^(-?[\"\u201c\u201d\u2033\u3003]-?|''|ditto|idem|same|(same )?as above)$"


class Sheet(NamedTuple):
    """A table's cells. `row_types` is START, STOP or POINT if the sheet has a row for each."""

    times: TimeColumns
    names: pl.DataFrame
    row_types: pl.Series | None
    other_columns: pl.DataFrame
    notes: list[str]


def load_sheet(table: Table, roles: Roles) -> Sheet:
    # Other columns may give the subject, the date of times of day, or the type of each row.
    is_complete = {"subject", "end"} <= roles.keys() and not matches_mostly(
        table.sample[roles["start"][0]], TIME_OF_DAY
    )
    other_indices = [
        index
        for index in ([] if is_complete else list_other_columns(table, roles))
        if table.sample[index].dtype == pl.String or table.sample[index].dtype.is_integer()
    ]
    indices = {*other_indices, *(index for indices in roles.values() for index in indices)}
    columns = _clear_repeated_headers(table.read_columns(indices, MAX_SPANS), roles["start"][0])

    def join_times(role: str) -> Cells | None:
        return join_columns([columns[i] for i in roles[role]], " ") if role in roles else None

    start, end, end_date = map(join_times, ("start", "end", "end_date"))
    date = None
    if "date" in roles:  # one column, or the year, the month and the day
        date_columns = [columns[index] for index in roles["date"]]
        date = date_columns[0]._replace(values=_join_names(date_columns, "date"))
    assert start is not None
    if end and strip_cells(end.values).is_null().all() and len(end.values) > 1:
        end = None
    duration = None if end else join_times("duration")
    times = TimeColumns(
        normalize_times(start),
        end and normalize_times(end),
        duration,
        get_time_unit(start.heading),
        duration and get_time_unit(duration.heading),
        date and normalize_dates(date),
        end_date and normalize_dates(end_date),
        end and get_time_unit(end.heading),
    )
    times = _separate_dates(times)
    names = pl.DataFrame(
        {
            role: _join_names([columns[i] for i in roles[role]], role)
            for role in NAME_COLUMNS
            if role in roles
        }
    )
    other_columns = pl.DataFrame(
        {table.column_names[index]: _read_text(columns[index]) for index in other_indices}
    )
    row_types = None
    if not (end or duration):
        labels, row_types = split_row_types(names["label"])
        names = names.with_columns(label=labels)
        candidates = [*map(parse_row_types, other_columns), row_types]
        row_types = next((types for types in candidates if types is not None), None)
    names, notes = _fill_blank_names(names, times)
    return Sheet(times, names, row_types, other_columns, notes)


def _separate_dates(times: TimeColumns) -> TimeColumns:
    """Move dates to the date columns if only some cells have one, and rewrite 9.05 beside 9:10."""
    columns = times.boundaries
    if any(cells.values.dtype != pl.String for cells in columns):
        return times
    if not any(cells.values.str.contains(TIME_OF_DAY).any() for cells in columns):
        return times
    dates, columns = map(list, zip(*map(split_dates, columns), strict=True))
    if dates[0].values.count():
        end_date = dates[-1] if times.end and dates[-1].values.count() else None
        times = times.with_boundaries(columns)._replace(date=dates[0], end_date=end_date)
    if not times.date:
        return times
    return times.with_boundaries(
        [
            cells._replace(values=cells.values.str.replace(r"^\s*(\d\d?)[.,](\d\d)\s*$", "$1:$2"))
            for cells in times.boundaries
        ]
    )


def _clear_repeated_headers(columns: dict[int, Cells], start_index: int) -> dict[int, Cells]:
    start = columns[start_index]
    if start.values.dtype != pl.String or start.heading not in start.values:
        return columns
    rows = (start.values == start.heading).arg_true()
    return {
        i: cells._replace(values=cells.values.scatter(rows, None)) for i, cells in columns.items()
    }


def _read_text(cells: Cells) -> pl.Series:
    """Return the cells as text, with null for a blank cell and the previous text for a ditto."""
    text = to_text(cells.values).str.strip_chars().replace("", None)
    values = text.drop_nulls().unique()
    marks = values.filter(values.str.contains(_DITTO_MARK))
    if not len(marks):
        return text
    is_ditto = text.is_in(marks.implode()).fill_null(False)
    return text.set(is_ditto, None).forward_fill().zip_with(is_ditto, text)


def _join_names(columns: list[Cells], role: str) -> pl.Series:
    """Join the columns of a role. A label omits its blank parts, which other names repeat."""
    texts = [_read_text(cells) for cells in columns]
    if len(texts) == 1:
        return texts[0]
    parts = [pl.lit(text if role == "label" else text.forward_fill()) for text in texts]
    joined = pl.select(
        pl.concat_str(parts, separator="-" if role == "date" else "_", ignore_nulls=True)
    )
    return joined.to_series().replace("", None)


def _fill_blank_names(names: pl.DataFrame, times: TimeColumns) -> tuple[pl.DataFrame, list[str]]:
    """Repeat the previous subject and recording in blank cells, as under a merged cell.

    A blank label is unlabelled, unless the sheet is evidently written in that way throughout.
    """
    has_time = strip_cells(times.start.values).is_not_null()
    labels, notes = names["label"], []
    is_blank = labels.is_null() & has_time & labels.forward_fill().is_not_null()
    if is_blank.any() and _do_blank_labels_repeat(names, times, has_time):
        labels = labels.forward_fill().zip_with(is_blank, labels)
        blanks = format_count(int(is_blank.sum()), "blank label")
        notes.append(f"{times.start.display_name}: the row above was repeated for {blanks}.")
    return names.select(pl.exclude("label", "tier").forward_fill(), pl.col("^tier$"), labels), notes


def _do_blank_labels_repeat(names: pl.DataFrame, times: TimeColumns, has_time: pl.Series) -> bool:
    """Return True if a label is written only where it changes.

    A sheet of spans must also leave repeated subjects or dates blank. A sheet without ends must
    have evenly spaced rows, since any other row exists because something changed.
    """
    labels = names["label"].filter(has_time)
    columns = [
        *names.drop("label", "tier", strict=False),
        *([times.date.values] if times.date else []),
    ]
    columns = [values.filter(has_time) for values in columns]
    is_repeated = labels == labels.forward_fill().shift()
    for values in columns:
        is_repeated &= values.forward_fill().eq_missing(values.forward_fill().shift())
    if is_repeated.any():
        return False
    if times.end or times.duration:
        return any(values.has_nulls() and values.count() for values in columns)
    try:
        rows = parse_spans(times._replace(date=None), _make_row_labels(names), ReadOptions()).rows
    except InputError:  # parsing with the user's options reports it
        return False
    steps_ns = rows["start"].diff().drop_nulls()
    return len(steps_ns) > 2 and (steps_ns == steps_ns.mode()[0]).sum() >= 0.8 * len(steps_ns)


def _make_row_labels(names: pl.DataFrame) -> pl.DataFrame:
    return names.select(label=pl.repeat("row", pl.len()))
