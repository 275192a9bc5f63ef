"""A slice of a table's column, and the conversion of its cells to numbers and text."""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from bouts.core.errors import InputError

# The markers that R, pandas, databases and spreadsheets write for a missing value.
MISSING_VALUES = [
    "", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "null", "NULL", "\\N",
]  # fmt: skip
_MISSING_NUMBERS = [*MISSING_VALUES, "na", "None", "-", "--", "?", "."]
_MISSING_NUMBER_SET = frozenset(_MISSING_NUMBERS)
_PADDING = " \t\0\u00a0'\""
_NUMBER = re.compile(r"[-+\u2212]?(\d{1,3}([\s.,']\d{3})+|\d*)([.,]\d*)?([eE][-+]?\d+)?")
TIME_OF_DAY = r"^\s*\d\d?:\d\d"
DATE = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d[- ][^\W\d]{3,}\.?[- ]\d\d|[^\W\d]{3} \d\d?,? \d{4}"
# An integer as it is written with a point or a comma as the thousands separator.
_GROUPED_INTEGER = re.compile(r"^[-+]?(\d{1,3}|[1-9]\d{0,2}([.,]\d{3})+)$")
_THREE_DIGITS = re.compile(r"[-+]?[1-9]\d\d")
# A number whose comma cannot be a thousands separator.
UNAMBIGUOUS_DECIMAL_COMMA = r"^[-+]?(0?,\d+|\d+,(\d\d?|\d{4,})|\d{4,},\d+|\d,\d+[eE][-+]?\d+)$"


class Cells(NamedTuple):
    """Consecutive cells of a column, with their table, heading and first row for messages."""

    values: pl.Series
    display_name: str
    heading: str
    first_row: int

    def reject_invalid(self, is_invalid: pl.Series, problem: str) -> None:
        """Raise InputError with the location and value of the first invalid cell, if any."""
        if is_invalid.any():
            index = is_invalid.arg_true()[0]
            raise InputError(
                f"{self.display_name}, row {self.first_row + index}, column {self.heading}: "
                f"{str(self.values[index])[:60]!r} {problem}"
            )


def strip_cells(values: pl.Series) -> pl.Series:
    """Return the cells as text without padding, and null for missing-value markers."""
    text = values.cast(pl.String).str.strip_chars(_PADDING)
    return text.set(text.is_in(_MISSING_NUMBERS), None)


def matches_mostly(values: pl.Series, pattern: str) -> bool:
    """Return whether more than half of the non-missing cells contain `pattern`."""
    if values.dtype != pl.String and values.dtype not in (pl.Date, pl.Datetime, pl.Time):
        return False
    cells = list_cells(values.head(20))
    return 2 * sum(bool(re.search(pattern, cell)) for cell in cells) > len(cells)


def may_have_grouped_integers(text: pl.Series) -> bool:
    """Return True if the first cells are integers such as 980, or else numbers such as 1.024."""
    if not all(map(_GROUPED_INTEGER.match, list_cells(text.head(8)))):
        return False
    cells = list_cells(text.head(200))
    return all(map(_GROUPED_INTEGER.match, cells)) and any(map(_THREE_DIGITS.fullmatch, cells))


def list_cells(values: pl.Series) -> list[str]:
    """Return the non-missing cells as text. For a few rows, this is faster than `strip_cells`."""
    stripped = (str(cell).strip(_PADDING) for cell in values.to_list() if cell is not None)
    return [cell for cell in stripped if cell not in _MISSING_NUMBER_SET]


def to_numbers(values: pl.Series) -> pl.Series:
    """Convert cells to numbers, with null for a cell that is not one.

    If all numbers are integers, so is the dtype, which preserves every digit.
    """
    if values.dtype.is_float() or values.dtype.is_integer():
        return values
    if values.dtype in (pl.Boolean, pl.Null) or values.dtype.is_decimal():
        return values.cast(pl.Float64)
    may_be_grouped = values.dtype == pl.String and may_have_grouped_integers(values)
    for dtype in (pl.Int64, pl.Float64) if values.dtype == pl.String and not may_be_grouped else ():
        numbers = values.cast(dtype, strict=False)  # the fast path, for cells without padding
        if not numbers.has_nulls() and not np.isnan(numbers.to_numpy()).any():
            return numbers
    text = strip_cells(values)
    if may_be_grouped and text.str.contains(_GROUPED_INTEGER.pattern).all():
        text = text.str.replace_all("[.,]", "")
    for dtype in (pl.Int64, pl.Float64):
        numbers = text.cast(dtype, strict=False)
        if numbers.null_count() == text.null_count():
            return numbers
    cell = pl.first()
    normalized = cell.str.normalize("NFKC").str.replace("\u2212", "-", literal=True)
    # Accounting formats write -5 as (5) or 5-.
    normalized = normalized.str.replace(r"^(?:\(([\d., ]+)\)|([\d., ]+)-)$", "-${1}${2}")
    # Several commas are thousands separators. With a comma and a point, the last is the decimal.
    ungrouped = (
        pl.when(cell.str.contains(r"^[-+]?\d{1,3}((,\d{3})+\.\d+|(,\d{3}){2,})$"))
        .then(cell.str.replace_all(",", "", literal=True))
        .when(cell.str.contains(r"^[-+]?\d{1,3}([. ]\d{3})+,\d+$"))
        .then(cell.str.replace_all(r"[. ]", ""))
        .when(cell.str.contains(r"^[-+]?\d{1,3}([ ']\d{3})+(\.\d+)?$"))
        .then(cell.str.replace_all(r"[ ']", ""))
        .when(cell.str.contains(r"^[-+]?[1-9]\d{0,2}(\.\d{3}){2,}$"))
        .then(cell.str.replace_all(".", "", literal=True))
        .otherwise(cell)
    )
    number = ungrouped.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return text.to_frame().select(normalized).select(number).to_series()


def is_mostly_numeric(values: pl.Series) -> bool:
    """Return whether more than half of the non-missing cells are numbers."""
    if values.dtype != pl.String:
        return values.dtype.is_numeric()
    cells = list_cells(values)
    return 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > len(cells)


def parse_numbers(cells: Cells, is_strict: bool = True) -> pl.Series:
    """Convert cells to numbers. A non-numeric cell is an error if `is_strict`, and else null."""
    numbers = to_numbers(cells.values)
    if cells.values.dtype.is_numeric() or numbers.dtype.is_integer():
        return numbers
    text = strip_cells(cells.values)
    if is_strict:
        cells.reject_invalid(
            numbers.is_null() & text.is_not_null(),
            "is not a number. Correct it, or empty the cell.",
        )
    # In a column with 980 or 0.5, "1,024" may be 1024. With 0,98 or 1, it is 1.024.
    may_be_thousands = text.str.contains(r"^[-+]?[1-9]\d{0,2},\d{3}$")
    if (
        may_be_thousands.any()
        and not text.str.contains(UNAMBIGUOUS_DECIMAL_COMMA).any()
        and text.str.contains(r"^[-+]?(\d{3}|\d*\.\d+)$").any()
    ):
        cells.reject_invalid(
            may_be_thousands,
            "could have a decimal comma or a thousands separator. Save the numbers without "
            "thousands separators.",
        )
    return numbers


def to_text(values: pl.Series) -> pl.Series:
    """Convert subjects or labels to text. A spreadsheet's 1.0 becomes "1"."""
    if values.dtype.is_float():
        return values.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return values if values.dtype == pl.String else values.cast(pl.String)


def join_columns(columns: list[Cells], separator: str) -> Cells:
    """Concatenate several columns row by row as text. A single column is returned unchanged."""
    if len(columns) == 1:
        return columns[0]
    texts = [to_text(cells.values).str.strip_chars().replace("", None) for cells in columns]
    values = pl.select(pl.concat_str([pl.lit(text) for text in texts], separator=separator))
    heading = "+".join(cells.heading for cells in columns)
    return columns[0]._replace(values=values.to_series(), heading=heading)
