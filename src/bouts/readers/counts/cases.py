"""Parsing of a table of cases to one row per location and period."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from bouts.core.errors import InputError
from bouts.core.remedies import format_column_option
from bouts.core.text import format_count, join_names
from bouts.data.counts import WEEKDAYS, Period, fill_calendar, get_weekdays
from bouts.readers.columns import parse_heading, unify_spellings
from bouts.readers.counts.columns import CountColumns
from bouts.readers.counts.duplicates import KEY, has_duplicates, remove_duplicates, sum_strata
from bouts.readers.counts.headings import (
    CASE_KIND_KEY,
    CASES,
    COUNT_KEY,
    CUMULATIVE,
    OTHER_COUNTS,
    POPULATION_KEY,
    RATE,
)
from bouts.readers.counts.layouts import (
    Layout,
    detect_layout,
    select_case_indicators,
    unpivot_period_columns,
)
from bouts.readers.counts.periods import (
    RowDates,
    align_to_period_starts,
    has_dates,
    infer_period,
    parse_days,
    parse_row_dates,
)
from bouts.readers.counts.series import (
    aggregate_days,
    difference_cumulative_counts,
    mask_negative_counts,
    resolve_extra_weeks,
)
from bouts.readers.counts.side_tables import build_covariate_rows
from bouts.readers.options import ReadOptions
from bouts.readers.tables.cells import is_mostly_numeric
from bouts.readers.tables.table import MissingColumnError, Table

_MAX_LINE_LIST_CELLS = 50_000_000  # locations times days
_MIN_PERIOD_DATES = 5  # distinct dates that show that a line list is dated by week or month
_MIN_RATE_CORRELATION = 0.9


@dataclass(frozen=True, kw_only=True)
class CaseTable:
    """A parsed table of cases. `rows` has the columns location, day, cases, population and as_of.

    `end_weekday` is the weekday of the table's dates, if they are the last days of weeks.
    """

    display_name: str
    rows: pl.DataFrame
    period: Period
    end_weekday: int | None
    covariates: list[pl.DataFrame]
    notes: list[str]


def parse_case_table(table: Table, options: ReadOptions) -> CaseTable:
    """Parse a long table, a wide table with a column per location or period, or a line list."""
    table = unpivot_period_columns(table, options)
    columns = CountColumns(table, options, is_case_table=True)
    if (dates := parse_row_dates(columns)) is None:
        remedy = f"Name their column with {format_column_option('time')}."
        raise MissingColumnError(table, "has no dates", remedy)
    if not dates.days.count():
        raise MissingColumnError(table, "has no row with a date", "")
    locations = columns.parse_locations()
    rows = _build_rows(columns, dates, locations)
    layout = detect_layout(columns, rows, has_locations=locations is not None)
    if layout.kind == "line list":
        period = dates.period or _infer_line_list_period(dates)
    else:
        dates = dates._replace(days=_fill_merged_dates(rows))
        period = dates.period or infer_period(rows.with_columns(day=dates.days), table.display_name)
    # The forecast hubs' long tables date each week by the Saturday that ends it.
    default_weekday = None if layout.kind == "wide" else WEEKDAYS.index("saturday")
    days, end_weekday = align_to_period_starts(dates, period, columns, default_weekday)
    rows, requested_period = rows.with_columns(day=days), options.period
    covariates: list[pl.DataFrame] = []
    if layout.kind == "line list":
        rows = _count_line_list(rows, period, table)
        requested_period = requested_period or ("week" if period == "day" else None)
    else:
        rows, covariates = _parse_counts(rows, columns, layout, period)
    if requested_period and requested_period != period:
        rows = aggregate_days(rows, period, requested_period, columns)
        period = requested_period
    return CaseTable(
        display_name=table.display_name,
        rows=rows.select("location", "day", "cases", "population", "as_of"),
        period=period,
        end_weekday=end_weekday,
        covariates=covariates,
        notes=table.notes,
    )


def _build_rows(
    columns: CountColumns, dates: RowDates, locations: pl.Series | None
) -> pl.DataFrame:
    """Return the columns that every layout has, with a row for each row of the table."""
    default_location = pl.lit(columns.options.subject or columns.table.stem or "all")
    population_indices = columns.assign_population()
    return pl.DataFrame({"day": dates.days}).with_columns(
        row=pl.int_range(pl.len()),
        location=default_location if locations is None else unify_spellings(locations),
        population=columns.parse_population(population_indices[0])
        if population_indices
        else pl.lit(None, pl.Float64),
        is_extra_week=False if dates.is_extra_week is None else dates.is_extra_week,
        indicator=pl.lit(""),
        as_of=_parse_vintages(columns),
    )


def _parse_vintages(columns: CountColumns) -> pl.Series | pl.Expr:
    """Return a number that increases with each row's vintage, or null without vintages."""
    for index in columns.assign_role("as_of"):
        cells = columns.cells[index]
        if is_mostly_numeric(cells.values.head(200)):
            return columns.parse_floats(index)
        if has_dates(cells.values) or "as_of" in columns.options.columns:
            return parse_days(cells, columns.options).cast(pl.Float64)
        columns.unassigned.append(index)  # text such as "final"
    return pl.lit(None, pl.Float64)


def _fill_merged_dates(rows: pl.DataFrame) -> pl.Series:
    """Return the days. If each is written once for several locations, the blanks repeat it."""
    days = rows["day"]
    if 3 * days.null_count() < len(days) or days.drop_nulls().is_duplicated().any():
        return days
    filled_rows = rows.with_columns(days.forward_fill())
    return days if has_duplicates(filled_rows) else filled_rows["day"]


def _parse_counts(
    rows: pl.DataFrame, columns: CountColumns, layout: Layout, period: Period
) -> tuple[pl.DataFrame, list[pl.DataFrame]]:
    """Return one row per location and period, and the covariate rows."""
    table, names = columns.table, columns.get_names(layout.indices)
    counts = list(map(columns.parse_counts, layout.indices))
    if layout.kind == "wide":
        table.notes.append(f"Each column was taken as a location: {join_names(names)}.")
        rows = pl.concat(
            rows.with_columns(location=pl.lit(name), cases=values)
            for name, values in zip(unify_spellings(pl.Series(names)), counts, strict=True)
        )
    else:
        rows = rows.with_columns(cases=sum(counts))
    if undated_count := len(rows.filter(pl.col("day").is_null(), pl.col("cases").is_not_null())):
        table.notes.append(f"{format_count(undated_count, 'count')} with no date left out.")
    rows = rows.drop_nulls("day")
    is_stratified = has_duplicates(rows)
    indicator_indices = []
    if is_stratified or columns.options.indicator:
        if indicator_indices := columns.assign_role("indicator"):
            indicators = unify_spellings(columns.parse_names(indicator_indices))
            stacked_rows = rows.with_columns(indicator=indicators.gather(rows["row"]))
            is_stacked = stacked_rows.select(KEY).n_unique() > rows.select(KEY).n_unique()
            rows = stacked_rows if is_stacked or columns.options.indicator else rows
        rows = remove_duplicates(rows, columns, is_wide=layout.kind == "wide")
    covariates: list[pl.DataFrame] = []
    if columns.options.indicator or rows["indicator"].n_unique() > 1:
        if not indicator_indices:
            remedy = f"Name it with {format_column_option('indicator')}."
            raise MissingColumnError(table, "has no column of indicators", remedy)
        rows, covariates = _unstack_indicators(
            rows, columns, columns.keys[indicator_indices[0]], period
        )
    if layout.kind == "long":
        covariates += _parse_covariates(rows.filter(~pl.col("is_extra_week")), columns, period)
    rows = mask_negative_counts(rows, table)
    rows = resolve_extra_weeks(sum_strata(rows) if is_stratified else rows, columns)
    is_cumulative = all(CUMULATIVE.search(columns.keys[index]) for index in layout.indices)
    return difference_cumulative_counts(rows, period, is_cumulative, columns), covariates


def _unstack_indicators(
    rows: pl.DataFrame, columns: CountColumns, key: str, period: Period
) -> tuple[pl.DataFrame, list[pl.DataFrame]]:
    """Split a stacked table into the rows of the cases, and covariate rows for other indicators."""
    names = rows["indicator"].unique(maintain_order=True).to_list()
    selected = select_case_indicators(names, key, columns)
    columns.table.notes.append(f"The cases are those of {join_names(selected)}.")
    case_rows = rows.filter(pl.col("indicator").is_in(selected)).with_columns(indicator=pl.lit(""))
    covariates = []
    for name in names:
        other_key = parse_heading(name).key
        is_cases = CASE_KIND_KEY.fullmatch(key) or CASES.search(other_key) or name in selected
        if is_cases or RATE.search(other_key):
            continue
        other_rows = sum_strata(rows.filter(~pl.col("is_extra_week"), indicator=name))
        if POPULATION_KEY.fullmatch(other_key):
            population = other_rows.select("location", "day", population="cases")
            case_rows = case_rows.update(population, on=["location", "day"])
        else:
            covariates += build_covariate_rows(other_rows, {other_key: other_rows["cases"]}, period)
    return case_rows, covariates


def _parse_covariates(
    rows: pl.DataFrame, columns: CountColumns, period: Period
) -> list[pl.DataFrame]:
    """Return covariate rows for the other numeric columns, except those computed from the cases."""
    values_by_key, derived_indices = {}, []
    for index in columns.find_numeric_columns():
        if (values := columns.parse_covariate(index)) is None:
            continue
        key, values = columns.keys[index], values.gather(rows["row"])
        if _is_derived_from_cases(key, values, rows):
            derived_indices.append(index)
        else:
            # The key omits a unit, so it may be that of another column.
            is_repeated = key in values_by_key
            values_by_key[f"{key}_{index + 1}" if is_repeated else key] = values
    if derived_indices:
        names = join_names(columns.get_names(derived_indices))
        columns.table.notes.append(f"Not used as covariates, being totals or rates: {names}.")
    return build_covariate_rows(rows, values_by_key, period)


def _is_derived_from_cases(key: str, values: pl.Series, rows: pl.DataFrame) -> bool:
    """Return True for a running total, or for a rate that follows each location's cases."""
    if CUMULATIVE.search(key) and (
        CASES.search(key) or OTHER_COUNTS.search(key) or COUNT_KEY.fullmatch(key)
    ):
        return True
    if not (RATE.search(key) or key.startswith("total_")):
        return False
    pairs = rows.select("location", "day", "cases", value=values).drop_nulls().sort("day")
    correlations = pairs.group_by("location").agg(
        rate=pl.corr("cases", "value"), total=pl.corr(pl.col("cases").cum_sum(), "value")
    )
    name = "total" if key.startswith("total_") else "rate"
    return bool((correlations[name].fill_nan(None).to_numpy() > _MIN_RATE_CORRELATION).mean() > 0.5)


def _infer_line_list_period(dates: RowDates) -> Period:
    """Return "week" or "month" if the cases are dated by those, and otherwise "day"."""
    days = dates.days.drop_nulls().unique()
    if len(days) >= _MIN_PERIOD_DATES:
        if np.ptp(get_weekdays(days.to_numpy())) == 0:
            return "week"
        if (days.cast(pl.Date).dt.day() == 1).all():
            return "month"
    return "day"


def _count_line_list(rows: pl.DataFrame, period: Period, table: Table) -> pl.DataFrame:
    """Count the rows per location and period. A period without rows has zero cases."""
    cases = rows.drop_nulls("day")
    undated_count = len(rows) - len(cases)
    undated = f", less {undated_count:,} with no date" if undated_count else ""
    table.notes.append(
        f"Each row was taken as one case: {format_count(len(rows), 'case')}{undated}."
    )
    days = fill_calendar(cases["day"].unique().sort().to_numpy(), period)
    locations = cases.group_by("location", maintain_order=True).agg(pl.max("population", "as_of"))
    if len(days) * len(locations) > _MAX_LINE_LIST_CELLS:
        raise InputError(
            f"The cases span more than the limit of {_MAX_LINE_LIST_CELLS:,} locations times "
            "days. Check for a wrong date."
        )
    grid = locations.join(pl.DataFrame({"day": days}), how="cross")
    counts = cases.group_by("location", "day").agg(cases=pl.len().cast(pl.Float64))
    rows = grid.join(counts, on=["location", "day"], how="left", maintain_order="left")
    return rows.with_columns(pl.col("cases").fill_null(0))
