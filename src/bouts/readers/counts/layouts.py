"""Detection of where a table has its cases: in one column, in a column per location, or in rows."""

import re
from typing import Literal, NamedTuple

import polars as pl

from bouts.core.errors import InputError
from bouts.core.remedies import format_column_option, format_read_option
from bouts.core.text import join_names, normalize_name
from bouts.readers.columns import parse_heading
from bouts.readers.counts.columns import MAX_ROWS, CountColumns
from bouts.readers.counts.headings import (
    CASE_KIND_KEY,
    CASES,
    COUNT_KEY,
    COUNT_ROLES,
    CUMULATIVE,
    OTHER_COUNTS,
    PERSON_ATTRIBUTE,
    PERSON_ID,
    SEX_KEY,
    STRATUM,
    TOTAL_KEYS,
    VALUE_KEY,
    names_cases,
)
from bouts.readers.counts.periods import MAX_REGULAR_STEP_RATIO, is_date
from bouts.readers.options import ReadOptions
from bouts.readers.tables.cells import to_text
from bouts.readers.tables.table import MissingColumnError, Table
from bouts.readers.tables.typed import open_frame_table

_MIN_PERIOD_COLUMNS = 3
_MIN_GRID_ROWS = 8


class Layout(NamedTuple):
    """The kind of a table, and the columns that hold its counts."""

    kind: Literal["long", "wide", "line list"]
    indices: list[int]


_LINE_LIST = Layout("line list", [])


def unpivot_period_columns(table: Table, options: ReadOptions) -> Table:
    """Convert a table with a column per period to a long one. Return any other table unchanged."""
    # A header that consists of dates looks like a row of numbers, and is then the first row.
    first_row = 0 if table.has_header else 1
    names = table.column_names
    if not table.has_header:
        names = [next(iter(to_text(column.head(1))), None) or "" for column in table.sample]
    period_indices = [
        index
        for index, name in enumerate(names)
        if index > 0 and re.search(r"\d\d", name) and is_date(name.strip())
    ]
    if len(period_indices) < _MIN_PERIOD_COLUMNS:
        return table
    cells = table.read_columns(range(len(names)), MAX_ROWS // len(period_indices))
    values = [to_text(cells[index].values[first_row:]) for index in range(len(names))]
    groups = {names[index]: values[index] for index in range(period_indices[0])}
    if len(groups) == 1 and not any(map(table.has_columns, COUNT_ROLES["indicator"])):
        groups = {options.columns.get("location") or "location": values[0]}
    frame = pl.concat(
        pl.DataFrame(groups).with_columns(period=pl.lit(names[index]), cases=values[index])
        for index in period_indices
    )
    long_table = open_frame_table(frame, table.display_name)
    long_table.notes += [*table.notes, "Each column was taken as a period."]
    return long_table


def detect_layout(columns: CountColumns, rows: pl.DataFrame, has_locations: bool) -> Layout:
    """Find the cases. `rows` has the columns location and day."""
    dated_rows = rows.select("location", "day").drop_nulls()
    has_repeats = dated_rows.n_unique() < len(dated_rows)
    if indices := columns.assign_role("cases"):
        is_one_per_row = has_repeats and all(_has_only_ones(columns, index) for index in indices)
        return _LINE_LIST if is_one_per_row and len(indices) == 1 else Layout("long", indices)
    keys = {index: columns.keys[index] for index in columns.find_numeric_columns()}
    may_be_line_list = has_repeats or has_locations or not keys
    is_declared_line_list = columns.options.columns.get("cases") == ""
    if is_declared_line_list and may_be_line_list:
        return _LINE_LIST
    if _has_person_rows(columns, keys):
        return _LINE_LIST
    if not is_declared_line_list and (index := _find_case_column(keys)) is not None:
        columns.assign([index])
        columns.table.report_roles({"cases": [index]})
        return Layout("long", [index])
    if all(map(PERSON_ATTRIBUTE.fullmatch, keys.values())) and not _is_grid(dated_rows):
        return _LINE_LIST
    count_indices = list(filter(columns.has_counts, keys))
    location_indices = [index for index, key in keys.items() if not STRATUM.fullmatch(key)]
    has_other_counts = any(
        pattern.fullmatch(key)
        for key in keys.values()
        for pattern in (CASES, OTHER_COUNTS, SEX_KEY)
    )
    has_location_columns = not has_locations and len(location_indices) > int(has_repeats)
    if has_location_columns and count_indices == list(keys) and not has_other_counts:
        columns.assign(location_indices)
        indices = [index for index in location_indices if keys[index] not in TOTAL_KEYS]
        return Layout("wide", indices or location_indices)
    remedy = f"Name it with {format_column_option('cases')}, or several to add as A+B."
    if count_indices:
        remedy += f" The integer columns are {join_names(columns.get_names(count_indices))}."
    if may_be_line_list:
        remedy += f" If each row is one case, give {format_column_option('cases', '')}."
    raise MissingColumnError(columns.table, "has no column of cases", remedy)


def _has_only_ones(columns: CountColumns, index: int) -> bool:
    return set(to_text(columns.cells[index].values.unique()).drop_nulls()) - {""} == {"1"}


def _has_person_rows(columns: CountColumns, numeric_keys: dict[int, str]) -> bool:
    """Return True if the rows identify people, or give an exact age with an ID or an onset.

    A column such as `count` or `new_cases` outweighs that, unless it is a flag of 0 or 1.
    """
    has_age = any(
        key.split("_")[0] == "age" and PERSON_ATTRIBUTE.fullmatch(key)
        for key in numeric_keys.values()
    )
    has_id_or_onset = any(key == "id" or "onset" in key for key in columns.keys)
    if not (columns.find_keys(PERSON_ID) or (has_age and has_id_or_onset)):
        return False
    return all(
        columns.parse_valid_numbers(index).is_in([0.0, 1.0]).all()
        for index, key in numeric_keys.items()
        if COUNT_KEY.fullmatch(key) or names_cases(key)
    )


def _find_case_column(numeric_keys: dict[int, str]) -> int | None:
    """Return the only column whose heading names cases, or else a value. New cases come first."""
    keys = {index: key for index, key in numeric_keys.items() if names_cases(key)} or {
        index: key
        for index, key in numeric_keys.items()
        if VALUE_KEY.fullmatch(key) and not OTHER_COUNTS.search(key)
    }
    indices = [index for index, key in keys.items() if not CUMULATIVE.search(key)] or list(keys)
    return indices[0] if len(indices) == 1 else None


def _is_grid(rows: pl.DataFrame) -> bool:
    """Return True if every location and day has the same number of rows, at a regular step."""
    row_counts = rows.group_by("location", "day").len()["len"]
    steps = rows["day"].unique().sort().diff().drop_nulls().to_numpy()
    return bool(
        len(row_counts) >= _MIN_GRID_ROWS
        and row_counts.n_unique() == 1
        and len(row_counts) == rows["location"].n_unique() * (len(steps) + 1)
        and len(steps)
        and steps.max() <= MAX_REGULAR_STEP_RATIO * steps.min()
    )


def select_case_indicators(names: list[str], key: str, columns: CountColumns) -> list[str]:
    """Return those `names` in a stacked table's column `key` whose values are the cases."""
    if requested := columns.options.indicator:
        by_key = {normalize_name(name): name for name in names}
        parts = [requested] if normalize_name(requested) in by_key else requested.split("+")
        selected = [by_key.get(normalize_name(part.strip()), "") for part in parts]
        if all(selected):
            return selected
        problem = f"has no indicator {requested!r}"
    else:
        selected = [name for name in names if names_cases(parse_heading(name).key)]
        if len(selected) == 1 and not CASE_KIND_KEY.fullmatch(key):
            return selected
        problem = "has several indicators"
    example = next(filter(None, selected), names[0])
    raise InputError(
        f"{columns.table.display_name} {problem}: it has {join_names(names, 20)}. Select the "
        f"cases with {format_read_option('indicator', example)}, or several to add as A+B."
    )
