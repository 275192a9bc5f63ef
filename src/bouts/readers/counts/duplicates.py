"""Rows of a count table that share a location and a period: vintages, strata and repeats.

The frames have the columns of `KEY`, `row` (the index in the table), `as_of` (null without
vintages), `cases` and `population`.
"""

import math
import re

import polars as pl

from bouts.core.errors import InputError
from bouts.core.remedies import format_column_option, format_read_option
from bouts.core.text import format_count, join_names
from bouts.readers.columns import parse_heading, unify_spellings
from bouts.readers.counts.columns import CountColumns
from bouts.readers.counts.headings import IDENTIFIER, LOCATION, STRATUM, TOTAL_KEYS
from bouts.readers.counts.periods import has_dates
from bouts.readers.tables.cells import strip_cells, to_text

KEY = ["location", "day", "indicator", "is_extra_week"]
_AGE_RANGE = re.compile(r"(\d+) ?(?:(?:-|to) ?(\d+)|\+)(?: ?(?:y|yrs?|years))?", re.IGNORECASE)
_MIN_TOTAL_PROOFS = 3  # periods in which one row must equal the sum of the others


def has_duplicates(rows: pl.DataFrame, key: list[str] = KEY) -> bool:
    return rows.select(key).n_unique() < len(rows)


def select_latest_vintage(rows: pl.DataFrame, key: list[str]) -> pl.DataFrame:
    """Keep the rows of each `key` that have its latest `as_of`."""
    if not rows["as_of"].count():
        return rows
    return rows.filter(pl.col("as_of").eq_missing(pl.max("as_of").over(key)))


def remove_duplicates(rows: pl.DataFrame, columns: CountColumns, is_wide: bool) -> pl.DataFrame:
    """Remove earlier vintages, repeats and subtotals, so the rows of one `KEY` can be summed.

    A column that distinguishes places within a location becomes part of the location.
    """
    table, sums_all = columns.table, columns.options.sum_rows
    original_columns, indices = (
        rows.columns,
        columns.unassigned + columns.find_keys(re.compile("id")),
    )
    rows = rows.with_columns(
        strip_cells(to_text(columns.cells[index].values)).gather(rows["row"]).alias(str(index))
        for index in indices
    )
    numeric_indices = columns.find_numeric_columns()
    strata = [index for index in indices if _is_stratum(index, columns, index in numeric_indices)]
    others = [index for index in columns.unassigned if index not in strata + numeric_indices]
    if not (is_wide or sums_all or "location" in columns.options.columns):
        rows = _refine_locations(rows, columns, strata, others)
    key = [*KEY, *map(str, strata)]
    if rows["as_of"].n_unique() > 1:
        rows = select_latest_vintage(rows, key)
        table.notes.append("Of several vintages of a count, the latest was read.")
    if not sums_all:
        row_count = len(rows)
        rows = rows.unique([*key, "cases", *map(str, indices)], keep="first", maintain_order=True)
        if repeat_count := row_count - len(rows):
            table.notes.append(
                f"{format_count(repeat_count, 'repeated row')} excluded. To add such rows "
                f"instead, give {format_read_option('sum_rows', True)}."
            )
        if has_duplicates(rows, key):
            raise _make_conflict_error(rows, key, columns, is_wide)
    strata = _find_varying(rows, KEY, strata + others if sums_all else strata)
    columns.assign(strata)
    for index in strata:
        rows = _remove_contained_strata(rows, str(index))
    rows = _remove_parts_of_unnamed_total(rows) if strata else rows
    if strata:
        names = join_names(columns.get_names(strata))
        table.notes.append(f"The counts were totalled over {names}.")
    return rows.select(original_columns)


def _is_stratum(index: int, columns: CountColumns, is_numeric: bool) -> bool:
    """Return True for sex, age group and the like, but not for a number such as `mean_age`."""
    key = columns.keys[index]
    return bool(STRATUM.fullmatch(key) if is_numeric else STRATUM.search(key))


def _find_varying(rows: pl.DataFrame, key: list[str], indices: list[int]) -> list[int]:
    """Return the columns among `indices` that have several values for some `key`."""
    group_count = rows.select(key).n_unique()
    return [index for index in indices if rows.select(*key, str(index)).n_unique() > group_count]


def _refine_locations(
    rows: pl.DataFrame, columns: CountColumns, strata: list[int], candidates: list[int]
) -> pl.DataFrame:
    """Take the locations from a column that tells the rows of one location and period apart.

    If the table has locations, the column must be a level of geography too. It replaces them if it
    is finer, as a county is than a state, and is joined to them if its names recur among them.
    """
    key = [*KEY, "as_of", *map(str, strata)]
    candidates = [
        index
        for index in _find_varying(rows, key, candidates)
        if 2 * rows[str(index)].n_unique() <= len(rows)
        and not has_dates(rows[str(index)])
        and (not columns.location_indices or LOCATION.search(columns.keys[index]))
    ]
    if not candidates:
        return rows
    index = max(
        candidates,
        key=lambda i: (
            rows.select(*key, str(i)).n_unique(),
            not IDENTIFIER.search(columns.keys[i]),
        ),
    )
    is_finer = rows.select("location", str(index)).n_unique() == rows[str(index)].n_unique()
    columns.location_indices = [index] if is_finer else [*columns.location_indices, index]
    columns.assign([index])
    heading = "+".join(columns.get_names(columns.location_indices))
    columns.table.notes.append(f"The locations were taken from {heading}.")
    # An empty cell is a row for the coarser location, such as a country without provinces.
    parts = [pl.col(str(index)), pl.col("location")]
    names = (
        pl.coalesce(parts)
        if is_finer
        else pl.concat_str(parts[::-1], separator=" ", ignore_nulls=True)
    )
    return rows.with_columns(location=unify_spellings(rows.select(names).to_series()))


def _make_conflict_error(
    rows: pl.DataFrame, key: list[str], columns: CountColumns, is_wide: bool
) -> InputError:
    row = rows.filter(rows.select(key).is_duplicated()).with_columns(pl.col("day").cast(pl.Date))
    location, day = row.select("location", "day").row(0)
    message = (
        f"{columns.table.display_name}, {location}, has different counts for {day}. If the rows "
        f"are parts of one count, give {format_read_option('sum_rows', True)}."
    )
    separating_indices = [
        index
        for index in columns.unassigned
        if str(index) not in key
        and 2 * rows[str(index)].n_unique() <= len(rows)
        and not has_duplicates(rows, [*key, str(index)])
    ]
    for index in separating_indices[:1]:
        if has_dates(rows[str(index)]):
            option = format_column_option("as_of", *columns.get_names([index]))
            message += f" If they are revisions, give {option}."
        elif not is_wide:
            heading = "+".join(columns.get_names([*columns.location_indices, index]))
            message += f" To keep them apart, give {format_column_option('location', heading)}."
    return InputError(message)


def _remove_contained_strata(rows: pl.DataFrame, name: str) -> pl.DataFrame:
    """Remove the strata that another one of their period contains: "all", or a wider age range."""
    labels = rows[name].drop_nulls().unique().to_list()
    ranges = {
        label: (int(match[1]), float(match[2] or math.inf))
        for label in labels
        if (match := _AGE_RANGE.fullmatch(label))
    }
    stratum = pl.col(name)
    for label in sorted(labels):
        low, high = ranges.get(label, (0, -1))
        if parse_heading(label).key in TOTAL_KEYS or (low, high) == (0, math.inf):
            is_contained = stratum.ne_missing(label)
        elif contained := [
            other
            for other, bounds in ranges.items()
            if bounds != (low, high) and low <= bounds[0] and bounds[1] <= high
        ]:
            is_contained = stratum.is_in(contained).fill_null(False)
        else:
            continue
        rows = rows.filter(~(is_contained & (stratum == label).any().over(KEY)))
    return rows


def _remove_parts_of_unnamed_total(rows: pl.DataFrame) -> pl.DataFrame:
    """If in every period one row is the sum of two or more others, keep only that row."""
    cases = pl.col("cases")
    groups = rows.group_by(KEY).agg(
        is_total=2 * cases.max() == cases.sum(), is_proof=(cases > 0).sum() > 2
    )
    if groups["is_total"].all() and groups["is_proof"].sum() >= _MIN_TOTAL_PROOFS:
        return rows.filter(
            pl.int_range(pl.len()).over(KEY) == cases.arg_max().fill_null(0).over(KEY)
        )
    return rows


def sum_strata(rows: pl.DataFrame) -> pl.DataFrame:
    """Sum the cases of each `KEY`. An empty count makes the sum missing.

    Populations are summed too, unless each row repeats that of the complete location.
    """
    cases, population = pl.col("cases"), pl.col("population")
    is_stratified = rows.select((population.max() > population.min()).over(KEY).any()).item()
    return rows.group_by(KEY, maintain_order=True).agg(
        pl.max("as_of"),
        cases=pl.when(~cases.has_nulls()).then(cases.sum()),
        population=population.sum() if is_stratified else population.max(),
    )
