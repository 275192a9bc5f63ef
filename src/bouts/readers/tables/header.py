"""Detection of a text table's separator and header, below any title lines.

The separator is the one that splits a line into known column names, with data of the same width
below it. General-purpose dialect sniffers are misled by titles and by decimal commas.
"""

import csv
import re
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

from bouts.readers.columns import KNOWN_NAMES, UNITS, normalize_unit, parse_heading

SEPARATORS = "\t;|, "  # a tie goes to the first, so `1,5;2,5` has two cells
MAX_PREAMBLE_LINES = 200
_MAX_NUMERIC_ROWS = 5  # the search for a header ends after this many in succession
_CONCLUSIVE_NAME_COUNT = 3  # a header with this many known names ends the search
_NUMERIC_CELL = re.compile(r"[-+\u2212]?[\d.,][\d.,:/ eETZ+-]*;?")
_TIME_OR_QUANTITY = re.compile(r"\d:\d\d|^[-+]?[\d.,]+ ?(m?g|m?s|m/s.+)$")


class Layout(NamedTuple):
    """A text table's format.

    `column_names` is None without a header. `first_data_line` counts from 0.
    """

    separator: str
    column_names: list[str] | None
    first_data_line: int


class _Rank(NamedTuple):
    """The sort key of a candidate layout.

    `structure_score` is 2 for a header above matching data, 1 for a header alone, 0 for numeric
    rows without a header, and -1 if their cells still contain spaces.
    """

    known_name_count: int
    structure_score: int


def split_line(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.split()
    if '"' not in line:
        return [cell.strip() for cell in line.split(separator)]
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def find_layout(lines: list[str], explicit_names: Collection[str] = ()) -> Layout | None:
    """Return the best layout, or None. `explicit_names` are the values of the option `columns`."""
    known_keys = KNOWN_NAMES | {
        parse_heading(part).key for name in explicit_names for part in (name, *name.split("+"))
    }
    best_layout, best_rank = None, _Rank(-1, 0)
    for separator in SEPARATORS:
        for rank, layout in _iter_candidates(lines, separator, known_keys):
            if rank > best_rank:
                best_layout, best_rank = layout, rank
        if best_rank.known_name_count >= _CONCLUSIVE_NAME_COUNT:
            break
    return best_layout


class _Row(NamedTuple):
    line_index: int
    cells: list[str]


def _iter_rows(lines: list[str], separator: str) -> Iterator[_Row]:
    for line_index, line in enumerate(lines[:MAX_PREAMBLE_LINES]):
        if separator in line and any(cells := split_line(line, separator)):
            yield _Row(line_index, cells)


def _iter_candidates(
    lines: list[str], separator: str, known_keys: set[str]
) -> Iterator[tuple[_Rank, Layout]]:
    rows = _iter_rows(lines, separator)
    next_row = next(rows, None)
    numeric_row_count = 0
    while next_row is not None and numeric_row_count < _MAX_NUMERIC_ROWS:
        row, next_row = next_row, next(rows, None)
        if _is_numeric_row(row.cells):
            numeric_row_count += 1
            if next_row is None or len(next_row.cells) == len(row.cells):
                is_unsplit = any(" " in cell and ":" not in cell for cell in row.cells)
                yield _Rank(0, -1 if is_unsplit else 0), Layout(separator, None, row.line_index)
            continue
        numeric_row_count = 0
        names, first_data_line = row.cells, row.line_index + 1
        known_count = _count_known_names(names, known_keys)
        if next_row is not None and known_count >= 2 and _is_units_row(next_row.cells):
            names = _append_units(names, next_row.cells)
            first_data_line = next_row.line_index + 1
            next_row = next(rows, None)
        has_data = any(
            _is_data_row(names, cells, separator, known_count)
            for cells in _split_first_rows(lines, first_data_line, separator)
        )
        is_header_only = (
            known_count >= 2
            and separator != " "
            and not any(line.strip() for line in lines[first_data_line:])
        )
        if has_data or is_header_only:
            rank = _Rank(known_count, 2 if has_data else 1)
            yield rank, Layout(separator, names, first_data_line)
            if known_count >= _CONCLUSIVE_NAME_COUNT:
                return


def _count_known_names(names: list[str], known_keys: set[str]) -> int:
    distinct_names = {
        (heading.key, heading.unit)
        for heading in map(parse_heading, names)
        if heading.role or heading.axis or heading.key in known_keys
    }
    return len(distinct_names)


def _split_first_rows(lines: list[str], first_line: int, separator: str) -> list[list[str]]:
    """Return up to three non-empty rows, since the first may be a comment or truncated."""
    rows = (split_line(line, separator) for line in lines[first_line : first_line + 20])
    return list(islice(filter(any, rows), 3))


def _is_data_row(names: list[str], cells: list[str], separator: str, known_count: int) -> bool:
    """Return whether `cells` could be data under `names`, and not prose that happens to split."""
    if separator == " ":
        return len(names) - 1 <= len(cells) <= len(names) + 1 and _is_numeric_row(cells)
    has_number = any(
        _NUMERIC_CELL.fullmatch(cell) or (known_count >= 2 and _TIME_OR_QUANTITY.search(cell))
        for cell in cells
    )
    # Under a conclusive header, rows may omit any number of empty cells at their end.
    is_conclusive = known_count >= _CONCLUSIVE_NAME_COUNT
    return has_number and (is_conclusive or len(cells) >= max(sum(map(bool, names)) - 2, 2))


def _is_numeric_row(cells: list[str]) -> bool:
    is_numeric = [bool(_NUMERIC_CELL.fullmatch(cell)) for cell in cells if cell]
    return len(is_numeric) > 1 and 2 * sum(is_numeric) > len(is_numeric)


def _is_units_row(cells: list[str]) -> bool:
    has_no_values = all(
        normalize_unit(cell) in UNITS or not re.search(r"\d", cell) for cell in cells
    )
    return has_no_values and sum(bool(parse_heading(cell).role) for cell in cells) < 2


def _append_units(names: list[str], unit_cells: list[str]) -> list[str]:
    units = {index: UNITS.get(normalize_unit(cell)) for index, cell in enumerate(unit_cells)}
    return [
        f"{name} ({units[index]})" if units.get(index) and not parse_heading(name).unit else name
        for index, name in enumerate(names)
    ]
