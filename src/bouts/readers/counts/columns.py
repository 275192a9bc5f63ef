"""The columns of a table of counts, covariates or populations: roles, locations and numbers."""

import re
from collections.abc import Collection

import polars as pl

from bouts.core.text import clean_text, format_count
from bouts.readers.counts.headings import COUNT_ROLES, IDENTIFIER, POPULATION_KEY
from bouts.readers.options import ReadOptions
from bouts.readers.tables.cells import (
    is_mostly_numeric,
    join_columns,
    parse_numbers,
    strip_cells,
    to_numbers,
    to_text,
)
from bouts.readers.tables.table import Table

MAX_ROWS = 20_000_000
_SAMPLE_ROWS = 500
_NON_DATA_KEYS = ("day", "index", "id", "lag", "horizon", "")
_GROUPED_INTEGER = r"^-?[1-9]\d{0,2}([,.'\s]\d{3})+$"
_SUPPRESSED_COUNT = r"^\s*([<≤]=? ?\d+|\*+)\s*$"
_NUMBER_WITH_UNIT = r"^(-?\d[\d.,\s]*?)\s*([\pL%°][\pL/]*)$"


class CountColumns:
    """An entire table in memory. `unassigned` has the indices of the columns without a role."""

    def __init__(self, table: Table, options: ReadOptions, is_case_table: bool) -> None:
        self.table, self.options, self._is_case_table = table, options, is_case_table
        self.cells = table.read_columns(range(len(table.column_names)), MAX_ROWS)
        self.keys = [heading.key for heading in table.headings]
        self.unassigned = [
            index
            for index, key in enumerate(self.keys)
            if key not in _NON_DATA_KEYS
            and not key.startswith("unnamed")
            and not self.cells[index].values.dtype.is_nested()
        ]
        self.location_indices: list[int] = []

    def assign(self, indices: Collection[int]) -> None:
        """Remove `indices` from `unassigned`."""
        self.unassigned = [index for index in self.unassigned if index not in indices]

    def assign_role(self, role: str) -> list[int]:
        """Return the columns of `role`, and remove them from `unassigned`.

        Only the table of cases must have a column that the option `columns` names.
        """
        if role in COUNT_ROLES and role not in self.options.columns:
            by_key = {self.keys[index]: index for index in self.unassigned}
            indices = [by_key[key] for key in COUNT_ROLES[role] if key in by_key][:1]
        elif role in COUNT_ROLES:
            indices = self.table.find_explicit_columns(role, self.options.columns)
        else:
            indices = self.table.find_role_columns(
                role, self.options.columns, is_optional=not self._is_case_table
            )
        self.assign(indices)
        return indices

    def find_keys(self, pattern: re.Pattern[str]) -> list[int]:
        """Return the columns whose entire key matches `pattern`."""
        return [index for index, key in enumerate(self.keys) if pattern.fullmatch(key)]

    def get_names(self, indices: Collection[int]) -> list[str]:
        return [self.table.column_names[index].strip() for index in indices]

    def parse_locations(self) -> pl.Series | None:
        """Return each row's location, or None if no column has any."""
        self.location_indices = self.assign_role("location")
        names = self.parse_names(self.location_indices) if self.location_indices else None
        return names if names is not None and (names != "").any() else None

    def parse_names(self, indices: list[int]) -> pl.Series:
        """Join columns as text. A blank, as under a merged cell, repeats the row above."""
        cells = join_columns([self.cells[index] for index in indices], " ")
        text = to_text(cells.values).fill_null("")
        names = text.replace({raw: clean_text(raw) for raw in text.unique()})
        return names.replace("", None).forward_fill().fill_null("")

    def find_numeric_columns(self) -> list[int]:
        """Return the unassigned columns that hold numbers. A unit in every cell is removed."""
        return [
            index
            for index in self.unassigned
            if not IDENTIFIER.search(self.keys[index]) and self._is_numeric(index)
        ]

    def _is_numeric(self, index: int) -> bool:
        values = self.cells[index].values
        if values.dtype != pl.String:
            return values.dtype.is_numeric() and values.count() > 0
        sample = values.filter(values != "").head(_SAMPLE_ROWS)
        if is_mostly_numeric(sample):
            return True
        sample = strip_cells(sample.str.replace(_SUPPRESSED_COUNT, "0")).drop_nulls()
        units = sample.str.extract(_NUMBER_WITH_UNIT, 2)
        if units.count() and units.n_unique() == 1:
            numbers = strip_cells(values).str.replace(_NUMBER_WITH_UNIT, "$1")
            self.cells[index] = self.cells[index]._replace(values=numbers)
            return True
        return 2 * to_numbers(_remove_grouping(sample)).count() > len(sample)

    def parse_floats(self, index: int, is_strict: bool = True) -> pl.Series:
        """Return a column as floats, with null for a value that is not finite."""
        numbers = parse_numbers(self.cells[index], is_strict).cast(pl.Float64)
        return numbers.set(~numbers.is_finite().fill_null(False), None)

    def parse_covariate(self, index: int) -> pl.Series | None:
        """Return a column as floats, with null for text; or None if it holds categories.

        It does if text is at least a quarter of its distinct values, as in 111, 999 and "online".
        """
        numbers, cells = self.parse_floats(index, is_strict=False), self.cells[index]
        if cells.values.dtype != pl.String or not numbers.has_nulls():
            return numbers
        texts = strip_cells(cells.values.filter(numbers.is_null())).drop_nulls()
        if not len(texts):
            return numbers
        if 3 * texts.n_unique() >= numbers.drop_nulls().n_unique():
            self.table.notes.append(
                f"The column {cells.heading} is not a covariate, since it has text such as "
                f"{texts[0][:60]!r}."
            )
            return None
        self.table.notes.append(
            f"The column {cells.heading} has text such as {texts[0][:60]!r} in "
            f"{format_count(len(texts), 'cell')}, which was taken as missing."
        )
        return numbers

    def parse_counts(self, index: int) -> pl.Series:
        """Return a column of numbers of people, in which "1,024" and "1.024" mean 1024.

        A suppressed count, such as "<5", is null.
        """
        cells = self.cells[index]
        if cells.values.dtype == pl.String:
            is_suppressed = cells.values.str.contains(_SUPPRESSED_COUNT).fill_null(False)
            if is_suppressed.any():
                self.table.notes.append(
                    f"Suppressed counts in {cells.heading}, such as "
                    f"{cells.values.filter(is_suppressed)[0]!r}, were taken as missing."
                )
            text = _remove_grouping(strip_cells(cells.values).set(is_suppressed, None))
            cells = self.cells[index] = cells._replace(values=text)
        counts = self.parse_floats(index)
        cells.reject_invalid(counts > 1e12, "is too large for a count. Correct it.")
        return counts

    def assign_population(self) -> list[int]:
        """Return the column of populations, also under a name such as `population_2020`."""
        indices = self.assign_role("population")
        if not indices and "population" not in self.options.columns:
            indices = self.find_keys(POPULATION_KEY)
            indices = indices if len(indices) == 1 and indices[0] in self.unassigned else []
            self.assign(indices)
        return indices

    def parse_population(self, index: int) -> pl.Series:
        """Return a column of populations, none of which may be negative."""
        population = self.parse_counts(index)
        self.cells[index].reject_invalid(
            population < 0, "is negative. Correct it, or empty the cell if it is not known."
        )
        return population

    def parse_valid_numbers(self, index: int) -> pl.Series:
        """Return the finite numbers in a column, ignoring its other cells."""
        values = self.cells[index].values
        if values.dtype == pl.String:
            values = _remove_grouping(strip_cells(values))
        numbers = to_numbers(values).cast(pl.Float64)
        return numbers.filter(numbers.is_finite())

    def has_counts(self, index: int) -> bool:
        """Return True if a column has integers, of which only a few corrections are negative."""
        numbers = self.parse_valid_numbers(index)
        return bool((numbers % 1 == 0).all()) and 10 * (numbers < 0).sum() <= len(numbers)


def _remove_grouping(text: pl.Series) -> pl.Series:
    """Remove thousands separators from integers, unless other cells have fractions."""
    is_grouped = text.str.contains(_GROUPED_INTEGER)
    if not is_grouped.any() or text.filter(~is_grouped).str.contains(r"[.,]\d*[1-9]").any():
        return text
    return text.str.replace_all(r"[^-\d]", "").zip_with(is_grouped, text)
