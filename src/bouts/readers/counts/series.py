"""Repairs and conversions of counts: corrections, week 53, running totals and longer periods.

The frames have the columns `location`, `day`, `cases`, `population` and `as_of`.
"""

import polars as pl

from bouts.core.errors import InputError
from bouts.core.remedies import format_read_option
from bouts.core.text import format_count, join_names
from bouts.data.counts import (
    PERIOD_DAYS,
    WEEKDAYS,
    Period,
    add_periods,
    floor_to_period,
    floor_to_weekday,
)
from bouts.readers.counts.columns import CountColumns
from bouts.readers.tables.table import Table

# Counts are suspected to be cumulative if they rise this often, almost never fall, and rise by
# irregular amounts. The last condition exempts a smooth trend.
_MIN_RISE_COUNT = 25
_MAX_FALLS_PER_RISE = 0.02
_MIN_SLOWDOWNS_PER_RISE = 0.15


def mask_negative_counts(rows: pl.DataFrame, table: Table) -> pl.DataFrame:
    """Make negative counts missing: a correction of earlier periods hides this period's count."""
    cases = pl.col("cases")
    if not len(negative_rows := rows.filter(cases < 0)):
        return rows
    first_row = negative_rows.select("cases", "location", pl.col("day").cast(pl.Date)).row(0)
    example = "{:g} for {} on {}".format(*first_row)
    if negative_rows["cases"].n_unique() > 2 and 4 * len(negative_rows) > rows["cases"].count():
        raise InputError(
            f"{table.display_name} has {len(negative_rows):,} negative counts, such as {example}. "
            "That is too many to be corrections, so the column does not hold numbers of cases."
        )
    table.notes.append(
        f"{format_count(len(negative_rows), 'negative count')} taken as a correction and left "
        f"missing, starting with {example}."
    )
    return rows.with_columns(cases=pl.when(cases >= 0).then(cases))


def resolve_extra_weeks(rows: pl.DataFrame, columns: CountColumns) -> pl.DataFrame:
    """Merge or drop the rows that `is_extra_week` marks, which have the day of week 52.

    If they have under half of week 52's cases, they are the year's last days, and are merged.
    """
    if not rows["is_extra_week"].any():
        return rows
    is_extra, key = pl.col("is_extra_week"), ["location", "day"]
    extra_rows = rows.filter(is_extra).select(*key, extra_cases="cases")
    rows = rows.filter(~is_extra).join(extra_rows, on=key, how="left", maintain_order="left")
    years = join_names(extra_rows["day"].cast(pl.Date).dt.year().unique().sort())
    week_52_total = rows.filter(pl.col("extra_cases").is_not_null())["cases"].sum()
    action = columns.options.week_53
    if not action and 2 * float(extra_rows["extra_cases"].sum()) > float(week_52_total):
        raise InputError(
            f"{columns.table.display_name} has the cases of a full week in week 53 of {years}, "
            f"where the calendar has 52 weeks. Give {format_read_option('week_53', 'drop')} to "
            f"exclude them, or {format_read_option('week_53', 'merge')} to add them to week 52."
        )
    outcome = "excluded" if action == "drop" else "added to week 52"
    columns.table.notes.append(f"The calendar has no week 53 in {years}, so it was {outcome}.")
    if action == "drop":
        return rows
    return rows.with_columns(pl.col("cases") + pl.col("extra_cases").fill_null(0))


def difference_cumulative_counts(
    rows: pl.DataFrame, period: Period, is_named_cumulative: bool, columns: CountColumns
) -> pl.DataFrame:
    """Convert running totals to cases per period, if the option or the heading declares them.

    A period's cases are missing unless the previous period has a total. Raise InputError for
    undeclared counts that behave like running totals.
    """
    is_cumulative = columns.options.cumulative
    if is_cumulative is False:
        return rows
    rows = rows.sort("day", maintain_order=True)
    change = pl.col("cases").diff().over("location")
    if is_cumulative or is_named_cumulative:
        columns.table.notes.append("The counts are cumulative, so their increases were read.")
        is_consecutive = pl.col("day").diff().over("location") < 1.5 * PERIOD_DAYS[period]
        rows = rows.with_columns(cases=pl.when(is_consecutive).then(change))
        return mask_negative_counts(rows, columns.table)
    changes = rows.select("location", change=change)
    rise_count, fall_count = (
        int(mask.sum()) for mask in (changes["change"] > 0, changes["change"] < 0)
    )
    if rise_count >= _MIN_RISE_COUNT and fall_count <= _MAX_FALLS_PER_RISE * rise_count:
        is_slowdown = pl.col("change").diff().over("location") < -2
        if changes.select(is_slowdown.sum()).item() >= _MIN_SLOWDOWNS_PER_RISE * rise_count:
            raise InputError(
                f"{columns.table.display_name}: the counts rise {rise_count:,} times and fall "
                f"{fall_count:,} times, as running totals do. If they are, give "
                f"{format_read_option('cumulative', True)}, and otherwise "
                f"{format_read_option('cumulative', False)}."
            )
    return rows


def aggregate_days(
    rows: pl.DataFrame, period: Period, new_period: Period, columns: CountColumns
) -> pl.DataFrame:
    """Sum daily counts by month, or by week from the option `week_start` or Monday.

    A period with a missing day is null, since its sum would be too low.
    """
    if period != "day":
        raise InputError(
            f"{columns.table.display_name} counts by {period}. Only daily counts can be totalled "
            f"by {new_period}."
        )
    days = rows["day"].to_numpy()
    if new_period == "week":
        starts = floor_to_weekday(days, WEEKDAYS.index(columns.options.week_start or "monday"))
    else:
        starts = floor_to_period(days, new_period)
    return (
        rows.with_columns(day=starts, length=add_periods(starts, 1, new_period) - starts)
        .group_by("location", "day", maintain_order=True)
        .agg(
            pl.max("as_of"),
            cases=pl.when(pl.col("cases").count() == pl.first("length")).then(pl.sum("cases")),
            population=pl.mean("population"),
        )
    )
