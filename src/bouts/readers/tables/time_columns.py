"""Finding a table's time column from its values, where the headings do not decide it."""

import re

import polars as pl

from bouts.readers.tables.cells import (
    DATE,
    TIME_OF_DAY,
    is_mostly_numeric,
    matches_mostly,
    to_numbers,
)
from bouts.readers.tables.table import Table

_TIME_WORD = re.compile(
    r"time|stamp|elapsed|uptime|millis|micros|zeit|temps|tiempo|tempo|tijd|czas|время|时间|時間"
)
_TIMESTAMP = rf"(?:{DATE}).*\d:\d\d"
# The words for a recording's own date, as opposed to another date such as that of a birth.
DATE_NAMES = ("date", "day", "datum", "fecha", "jour", "data", "utc_date", "local_date", "date_utc")


def infer_time_columns(table: Table) -> list[int]:
    """Return the only column of timestamps, or else of times of day, or else of numeric times.

    Raises InputError if several columns are equally suitable.
    """
    indices = [index for index, heading in enumerate(table.headings) if not heading.role]
    varying = [index for index in indices if table.sample[index].n_unique() > 1]
    matches = (
        [index for index in varying if matches_mostly(table.sample[index], _TIMESTAMP)]
        or [index for index in varying if matches_mostly(table.sample[index], TIME_OF_DAY)]
        or [
            index
            for index in varying
            if _TIME_WORD.search(table.headings[index].key) and is_increasing(table.sample[index])
        ]
    )
    table.get_unique_match(matches, "time")
    return matches


def is_date_only(values: pl.Series) -> bool:
    return matches_mostly(values, DATE) and not matches_mostly(values, _TIMESTAMP)


def is_increasing(values: pl.Series) -> bool:
    """Return True for numbers that rarely decrease, unlike those of a measurement."""
    if not is_mostly_numeric(values):
        return False
    steps = to_numbers(values).drop_nulls().cast(pl.Float64).diff()
    return bool((steps > 0).sum() > 4 * (steps < 0).sum())
