"""The interface that all table formats share, and the lookup of columns by name and role."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Literal

import polars as pl

from bouts.core.errors import InputError
from bouts.core.remedies import format_column_option
from bouts.core.text import join_names
from bouts.readers.columns import (
    ROLES,
    TABLE_SPECIFIC_ROLES,
    Heading,
    can_share_column,
    parse_heading,
)
from bouts.readers.files import NotARecordingError
from bouts.readers.tables.cells import DATE, TIME_OF_DAY, Cells, list_cells, matches_mostly

FRAME_DISPLAY_NAME = "The frame"
ColumnKind = Literal["number", "time", "text"]
# The number of a batch's first row, as an editor shows it, and its values by column index.
RawBatch = tuple[int, dict[int, pl.Series]]


@dataclass
class Table:
    """A table that is read in batches. Columns are identified by index, since names may repeat.

    `sample` has the first rows of each column. `read_raw_batches` yields the requested columns,
    typed if the format's fast path could parse them and otherwise as text. `preamble` has the
    cells of the lines above the data.
    """

    display_name: str
    column_names: list[str]
    sample: list[pl.Series]
    read_raw_batches: Callable[[Mapping[int, ColumnKind]], Iterator[RawBatch]]
    has_header: bool = True
    preamble: list[list[str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def headings(self) -> list[Heading]:
        return [parse_heading(name) for name in self.column_names]

    @property
    def stem(self) -> str | None:
        """The file's name without its extension, or None for a frame."""
        return None if self.display_name == FRAME_DISPLAY_NAME else PurePath(self.display_name).stem

    @property
    def has_axes(self) -> bool:
        return sum(bool(heading.axis) for heading in self.headings) >= 3

    def has_columns(self, *keys: str) -> bool:
        return set(keys) <= {heading.key for heading in self.headings}

    def report_roles(self, roles: Mapping[str, list[int]]) -> None:
        """Add a note that lists each role whose column has a different name."""
        assignments = []
        for role, indices in roles.items():
            name = "+".join(self.column_names[index] for index in indices)
            if name not in ("", role):
                assignments.append(f"{role} = {name}")
        if assignments:
            self.notes.append(f"Columns: {', '.join(assignments)}.")

    def read_columns(self, indices: Iterable[int], max_rows: int) -> dict[int, Cells]:
        """Read entire columns into memory, for kinds of table that are small."""
        batches, row_count = [], 0
        for batch in self.iter_batches(dict.fromkeys(indices, "text")):
            batches.append(batch)
            row_count += len(next(iter(batch.values())).values)
            if row_count > max_rows:
                raise InputError(
                    f"{self.display_name} has more than the limit of {max_rows:,} rows."
                )
        if not batches:
            raise InputError(f"{self.display_name} has a header and no rows.")
        return {
            index: cells._replace(values=pl.concat([batch[index].values for batch in batches]))
            for index, cells in batches[0].items()
        }

    def iter_batches(self, kinds: Mapping[int, ColumnKind]) -> Iterator[dict[int, Cells]]:
        for first_row, columns in self.read_raw_batches(kinds):
            yield {
                index: Cells(values, self.display_name, self.column_names[index], first_row)
                for index, values in columns.items()
            }

    def find_column(self, name: str) -> int | None:
        """Return the index of `name`, matched exactly, else ignoring case, else ignoring units."""
        requested = parse_heading(name)
        matches = (
            [index for index, actual in enumerate(self.column_names) if actual == name]
            or [index for index, actual in enumerate(self.headings) if actual == requested]
            or [index for index, actual in enumerate(self.headings) if actual.key == requested.key]
        )
        return self.get_unique_match(matches, name)

    def get_unique_match(self, matches: list[int], role: str) -> int | None:
        """Return the only index in `matches`, or None if it is empty. Several are an error."""
        if len(matches) > 1:
            raise InputError(
                f"{self.display_name} has several columns that could be {role}: "
                f"{join_names(self.column_names[index] for index in matches)}. Choose one with "
                f"{format_column_option(role)}, or rename the others."
            )
        return matches[0] if matches else None

    def find_role_columns(
        self, role: str, columns: Mapping[str, str], is_optional: bool = False
    ) -> list[int]:
        """Return the explicit columns of `role`, or else its default column.

        An empty name in `columns` disables the role.
        """
        if columns.get(role) == "":
            return []
        explicit_indices = self.find_explicit_columns(role, columns, is_optional)
        return explicit_indices or self.find_default_columns(role, columns)

    def find_explicit_columns(
        self, role: str, columns: Mapping[str, str], is_optional: bool = False
    ) -> list[int]:
        """Return the column that the option `columns` gives for `role`, or several for "A+B"."""
        if not (value := columns.get(role)):
            return []
        names = [value] if value in self.column_names else value.split("+")
        indices = [index for name in names if (index := self.find_column(name.strip())) is not None]
        if len(indices) == len(names):
            return indices
        if is_optional:
            return []
        remedy = f"Correct {format_column_option(role, value)}."
        raise MissingColumnError(self, f"has no column {value!r}", remedy)

    def find_default_columns(self, role: str, columns: Mapping[str, str]) -> list[int]:
        """Return the column with the highest-priority default name of `role`, as a list.

        A column to which the option `columns` gives a conflicting role is excluded.
        """
        conflicts = (
            self.find_explicit_columns(other_role, columns, is_optional=True)
            for other_role in columns
            if not can_share_column(other_role, role)
        )
        excluded = {indices[0] for indices in conflicts if len(indices) == 1}
        keys = ["" if i in excluded else heading.key for i, heading in enumerate(self.headings)]
        for name in (ROLES | TABLE_SPECIFIC_ROLES)[role]:
            if name in keys and not (name == "id" and self._is_row_id(keys.index(name))):
                matches = [index for index, key in enumerate(keys) if key == name]
                exact_matches = [i for i in matches if self.column_names[i].casefold() == name]
                self.get_unique_match(exact_matches or matches, role)
                return exact_matches or matches
        return []

    def prepend_date_column(self, indices: list[int], *date_names: str) -> list[int]:
        """If `indices` is one column of times of day, prepend the first of `date_names` present."""
        candidates = (self.find_column(name) for name in date_names)
        date_index = next((index for index in candidates if index is not None), None)
        if date_index is None or len(indices) != 1 or date_index in indices:
            return indices
        if matches_mostly(self.sample[date_index], TIME_OF_DAY):  # it holds times, not dates
            return indices
        is_time_of_day = self.sample[indices[0]].cast(pl.String).str.contains(TIME_OF_DAY)
        is_joined = is_time_of_day.any() or _is_numeric_time_of_day(
            self.sample[date_index], self.sample[indices[0]]
        )
        return [date_index, *indices] if is_joined else indices

    def _is_row_id(self, index: int) -> bool:
        return self.sample[index].n_unique() * 4 > len(self.sample[index])


def _is_numeric_time_of_day(dates: pl.Series, times: pl.Series) -> bool:
    """Return True for fractions of a day beside day numbers, and for HHMMSS beside dates."""
    cells = list_cells(times)
    if all(re.fullmatch(r"0([.,]\d+)?", cell) for cell in cells):
        return all(re.fullmatch(r"[3-7]\d{4}", cell) for cell in list_cells(dates))
    if not all(re.fullmatch(r"([01]\d|2[0-3])([0-5]\d){2}([.,]\d+)?", cell) for cell in cells):
        return False
    # Seconds and milliseconds have no leading zero, and soon reach 60 in their last two digits.
    is_clock = cells[0][0] == "0" or len({cell[4:6] for cell in cells}) > 30
    return is_clock and matches_mostly(dates, DATE)


class MissingColumnError(NotARecordingError):
    """A table lacks a required column. The message lists the columns that it has."""

    def __init__(self, table: Table, reason: str, remedy: str) -> None:
        # Two cells without a role are probably a logger's `Name,value` metadata and not a header,
        # so the message must not repeat them.
        if not table.has_header:
            remedy = f"It has no header, so its columns are 1, 2, 3... {remedy}"
        elif len(table.column_names) > 2 or any(heading.role for heading in table.headings):
            remedy = f"Its columns are {join_names(table.column_names, 30)}. {remedy}"
        super().__init__(table.display_name, reason, remedy)
