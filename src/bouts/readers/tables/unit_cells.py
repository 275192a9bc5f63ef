"""Tables whose cells have a unit after each number, such as `0.98 g`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import polars as pl

from bouts.readers.columns import UNITS, normalize_unit
from bouts.readers.tables.table import ColumnKind, RawBatch, Table

_NUMBER_WITH_UNIT = re.compile(r"[-+]?\d[\d.,]*\s*([^\d\s.,:/+-]\S*)")


def move_units_to_headings(table: Table) -> Table:
    """Return `table` with the unit in the heading of each time or axis whose cells have one."""
    suffixes = {
        index: suffix
        for index, heading in enumerate(table.headings)
        if (heading.axis or heading.role == "time")
        and (suffix := _find_unit_suffix(table.sample[index]))
        and heading.unit in (None, UNITS[normalize_unit(suffix)])
    }
    if not suffixes:
        return table

    def strip_unit(index: int, values: pl.Series) -> pl.Series:
        if index not in suffixes:
            return values
        return values.str.strip_chars().str.strip_suffix(suffixes[index]).str.strip_chars()

    def read_raw_batches(kinds: Mapping[int, ColumnKind]) -> Iterator[RawBatch]:
        text_kinds: dict[int, ColumnKind] = {index: "text" for index in kinds if index in suffixes}
        for first_row, columns in table.read_raw_batches({**kinds, **text_kinds}):
            yield first_row, {index: strip_unit(index, values) for index, values in columns.items()}

    names = [
        f"{name} ({suffixes[index]})" if index in suffixes and not heading.unit else name
        for index, (name, heading) in enumerate(
            zip(table.column_names, table.headings, strict=True)
        )
    ]
    sample = [strip_unit(index, values) for index, values in enumerate(table.sample)]
    return replace(table, column_names=names, sample=sample, read_raw_batches=read_raw_batches)


def _find_unit_suffix(values: pl.Series) -> str | None:
    """Return the unit after the first number. A cell with another unit is rejected when read."""
    is_text = values.dtype == pl.String and len(values)
    match = _NUMBER_WITH_UNIT.fullmatch(values[0] or "") if is_text else None
    return match[1] if match and normalize_unit(match[1]) in UNITS else None
