"""Parsing of tables of covariates and populations, and of NOAA's climate indices.

Covariate rows have the columns `location` (null for all locations), `name`, `known_day` and
`value`. A value is known before the start of its `known_day`.
"""

import re
from collections.abc import Collection
from pathlib import PurePath

import numpy as np
import polars as pl

from bouts.core.errors import InputError
from bouts.core.remedies import format_column_option
from bouts.core.text import normalize_name
from bouts.data.counts import Period, add_periods
from bouts.readers.columns import parse_heading
from bouts.readers.counts.columns import CountColumns
from bouts.readers.counts.periods import align_to_period_starts, infer_period, parse_row_dates
from bouts.readers.files import File
from bouts.readers.options import ReadOptions
from bouts.readers.tables.table import MissingColumnError, Table

_STATION_METADATA_KEYS = ("latitude", "longitude", "elevation")
_SEASONS = ("DJF", "JFM", "FMA", "MAM", "AMJ", "MJJ", "JJA", "JAS", "ASO", "SON", "OND", "NDJ")
_PUBLICATION_DELAY_DAYS = 10  # from the end of a month until its climate index is available
_DECIMAL = re.compile(r"-?\d*\.?\d+")


def build_covariate_rows(
    rows: pl.DataFrame, values_by_name: dict[str, pl.Series], period: Period
) -> list[pl.DataFrame]:
    """Return covariate rows for values that align with `rows`, known when their periods end."""
    known_days = pl.Series(add_periods(rows["day"].fill_null(0).to_numpy(), 1, period))
    known_days = known_days.set(rows["day"].is_null(), None)
    return [
        rows.select("location", name=pl.lit(name), known_day=known_days, value=values).drop_nulls(
            ["known_day", "value"]
        )
        for name, values in values_by_name.items()
    ]


def read_climate_index(file: File) -> pl.DataFrame | None:
    """Return covariate rows for NOAA's ONI, or for a table of years by months such as its SOI.

    If the file has two tables, the first is used. Return None for any other format.
    """
    header = " ".join(file.head_lines[:20]).upper()
    is_oni = bool(re.search(r"SEAS\W+YR\b", header))
    if not (is_oni or re.search(r"YEAR\W+JAN\W+FEB", header)):
        return None
    values_by_month: dict[int, float] = {}  # months count from January 1970
    for line in file.read_text(16 << 20).upper().splitlines():
        line = line.replace(",", ".") if ";" in line or "\t" in line else line
        if match := re.match(rf"\W*({'|'.join(_SEASONS)})\W+(\d{{4}})\b(.*\d)", line):
            season, year, numbers = match.groups()
            # A season's year is that of its middle month, and it includes the following month.
            last_month = (int(year) - 1970) * 12 + _SEASONS.index(season) + 1
            values_by_month[last_month] = float(_DECIMAL.findall(numbers)[-1])
        elif match := re.match(r"\W*(\d{4})(?=[\s,;\"-])(.*)", line):
            year, numbers = match.groups()
            for month, number in enumerate(_DECIMAL.findall(numbers)[:12]):
                values_by_month.setdefault((int(year) - 1970) * 12 + month, float(number))
    # NOAA writes -99.9 or -999.9 for a missing value.
    values = {month: value for month, value in values_by_month.items() if value > -99}
    if not values:
        raise InputError(f"{file.display_name} has the header of a climate index, and no values.")
    end_days = add_periods(np.zeros(1, int), np.array(list(values)) + 1, "month")
    name = "oni" if is_oni else parse_heading(PurePath(file.name).stem).key
    rows = pl.DataFrame(
        {"known_day": end_days + _PUBLICATION_DELAY_DAYS, "value": list(values.values())}
    )
    return rows.select(
        location=pl.lit(None, pl.String), name=pl.lit(name), known_day="known_day", value="value"
    )


def parse_covariate_table(
    table: Table, options: ReadOptions, location_keys: Collection[str], end_weekday: int | None
) -> pl.DataFrame:
    """Return covariate rows for a long table, with or without locations, or for a wide one.

    A wide table has a column per location of one covariate, which is named after the file.
    `location_keys` are the normalized locations of the cases. A GHCN weather station whose name
    is not among them applies to all locations, and several are averaged later. Weekly dates on
    `end_weekday` end their weeks, as those of the cases do.
    """
    columns = CountColumns(table, options, is_case_table=False)
    if (dates := parse_row_dates(columns)) is None:
        remedy = "A table of covariates needs a time column."
        raise MissingColumnError(table, "has no dates", remedy)
    locations = columns.parse_locations()
    if is_ghcn := table.has_columns("station", "date"):
        station_index = table.find_column("name") or table.find_column("station") or 0
        stations = columns.cells[station_index].values.cast(pl.String)
        is_location = {
            name: normalize_name(name or "") in location_keys for name in stations.unique()
        }
        locations = stations.set(~stations.replace_strict(is_location), None)
    rows = pl.DataFrame({"day": dates.days}).with_columns(
        location=pl.lit(None, pl.String) if locations is None else locations
    )
    period = "day" if is_ghcn else dates.period or infer_period(rows, table.display_name)
    days, _ = align_to_period_starts(dates, period, columns, end_weekday)
    if dates.is_extra_week is not None:
        days = days.set(dates.is_extra_week, None)
    rows = rows.with_columns(day=days)
    keys = {index: table.headings[index].key for index in columns.find_numeric_columns()}
    names = {
        index: table.column_names[index].strip()
        for index, key in keys.items()
        if key not in _STATION_METADATA_KEYS and not key.endswith("attributes")
    }
    values = {index: columns.parse_floats(index) for index in names}
    if locations is None and any(normalize_name(name) in location_keys for name in names.values()):
        covariate_name = parse_heading(table.stem or "covariate").key
        frames = [
            frame
            for index, name in names.items()
            for frame in build_covariate_rows(
                rows.with_columns(location=pl.lit(name)), {covariate_name: values[index]}, period
            )
        ]
    else:
        frames = build_covariate_rows(rows, {keys[i]: values[i] for i in names}, period)
    if not frames:
        raise MissingColumnError(table, "has no column of numbers beside its time", "")
    return pl.concat(frames)


def parse_population_table(table: Table, options: ReadOptions) -> pl.DataFrame:
    """Return the columns population, location, and the day from which the population applies."""
    columns = CountColumns(table, options, is_case_table=False)
    days = dates.days if (dates := parse_row_dates(columns)) else None
    locations = columns.parse_locations()
    population_indices = columns.assign_population()
    if days is None and (year_index := table.find_column("year")) is not None:
        years = pl.lit(columns.parse_floats(year_index).cast(pl.Int32))
        days = pl.select(pl.date(years, 1, 1).cast(pl.Int64)).to_series()
    population_indices = population_indices or columns.find_numeric_columns()
    if len(population_indices) != 1:
        remedy = f"Name it with {format_column_option('population')}."
        raise MissingColumnError(table, "has no column of populations", remedy)
    other_indices = [index for index in columns.unassigned if index not in population_indices]
    if locations is None and len(other_indices) == 1:
        locations = columns.cells[other_indices[0]].values.cast(pl.String).str.strip_chars()
    return (
        pl.DataFrame({"population": columns.parse_population(population_indices[0])})
        .with_columns(
            location=pl.lit(None, pl.String) if locations is None else locations,
            day=pl.lit(0, pl.Int64) if days is None else days,
        )
        .drop_nulls(["population", "day"])
    )
