"""The result type of label readers."""

import re
from dataclasses import dataclass, field
from pathlib import PurePath

import polars as pl

from bouts.core.clock import Clock

MAX_SPANS = 5_000_000
MAX_ROW_NOTES = 10  # per kind of problem in a file
NAME_COLUMNS = ("subject", "recording", "label", "tier")
_LABEL_FILE_AFFIX = re.compile(r"(?i)[ _.-]*(labels?|annotations?|boris|elan|spans)[ _.-]*")


@dataclass
class Spans:
    """The label spans of one file.

    Attributes
    ----------
    display_name : str
        The file's name in messages.
    rows : polars.DataFrame
        `start` and `end` in nanoseconds on `clock`, and NAME_COLUMNS, with "" for a missing value.
        `day_start` and `day_end` are the same cells read as times of day, so 11:15 is 11:15:00
        there and 00:11:15 in `start`. `row` is the row's index in the table. `is_open` marks the
        last row of a change log, whose `end` is unknown and equals its `start`.
    clock : Clock
        The clock of the times.
    has_unit : bool
        False for numbers without a unit, which are seconds until they are aligned to a recording.
    is_time_of_day : bool
        Whether the times have a format such as 11:15:03.
    is_wall_clock : bool
        Whether they are known to be times of day, and not elapsed times.
    may_be_rows : bool
        Whether the format gives row indices if the data has no time column.
    is_from_tool : bool
        Whether the recording names come from an annotation tool.
    explicit_roles : tuple of str
        The roles of the option `columns` whose column is in this file.
    other_columns : polars.DataFrame
        The table's columns without a role, by `row`. One may name the recordings' subjects.
    alternatives : list of Spans
        Other interpretations of the times, between which the recordings' times decide.
    ambiguity : str
        The error message if they do not decide.
    is_default : bool
        Whether this interpretation applies if no alternative falls within a recording.
    notes : list of str
        Messages for `Dataset.notes`.
    """

    display_name: str
    rows: pl.DataFrame
    clock: Clock
    has_unit: bool = True
    is_time_of_day: bool = False
    is_wall_clock: bool = False
    may_be_rows: bool = False
    is_from_tool: bool = True
    explicit_roles: tuple[str, ...] = ()
    other_columns: pl.DataFrame = field(default_factory=pl.DataFrame)
    alternatives: list["Spans"] = field(default_factory=list)
    ambiguity: str = ""
    is_default: bool = True
    notes: list[str] = field(default_factory=list)

    @property
    def sheet_name(self) -> str:
        """The name of the worksheet, or "" for any other file."""
        return self.display_name.partition(", sheet ")[2]

    @property
    def stem(self) -> str:
        """The file's name without its extension and without affixes such as "_labels"."""
        file_name = self.display_name.partition(", sheet ")[0]
        return _LABEL_FILE_AFFIX.sub("", PurePath(file_name).stem)
