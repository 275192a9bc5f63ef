"""Label files without an end column: a row at each change, or at each start and each stop."""

import polars as pl

from bouts.core.durations import DAY_NS
from bouts.core.text import normalize_name
from bouts.readers.labels.day_times import HOUR_NS
from bouts.readers.tables.cells import Cells

_GROUP_COLUMNS = ("subject", "recording", "tier")
_SESSION_MARKER = (
    r"(?i)^\W*(?:(?:observation|obs|session|recording|video|trial)[ _])?"
    r"(?:start|begin|end(?:ed)?|stop(?:ped)?|finish(?:ed)?|done)"
    r"(?:[ _](?:of[ _])?(?:observation|obs|session|recording|video|trial|day))?\W*$"
)
_ROW_TYPES = {
    spelling: row_type
    for row_type, spellings in {
        "START": "start started begin onset",
        "STOP": "stop stopped end ended finish offset",
        "POINT": "point",
    }.items()
    for spelling in spellings.split()
}
_ROW_TYPE_AFFIX = r"(?i)^(start|begin|stop|end)[ _:-]+|[ _:-]+(start|begin|stop|end)$"
_BREAK_RATIO = 10


def close_changes(rows: pl.DataFrame, start: Cells) -> pl.DataFrame:
    """End each row at the next row of its subject, recording and tier.

    The last row of an observation gets `is_open`, and ends at its start. If no row changes the
    label, the rows are points. `rows` has one row for each cell of `start`.
    """
    rows = rows.with_columns(pl.col("label").str.replace(_SESSION_MARKER, ""))
    timed_rows = rows.drop_nulls("start")
    if timed_rows["label"].n_unique() < 2:
        return rows.with_columns(end="start", day_end="day_start")
    _reject_twelve_hour_times(rows, start)
    next_times = {
        end: pl.col(name).shift(-1).over(_GROUP_COLUMNS, order_by=(name, "row"))
        for name, end in (("start", "end"), ("day_start", "day_end"))
    }
    rows = rows.with_columns(**next_times)
    duration_ns = pl.col("end") - pl.col("start")
    is_open = duration_ns.is_null()
    labelled_durations_ns = rows.filter(pl.col("label") != "").select(duration_ns).to_series()
    if (break_ns := _find_min_break_ns(labelled_durations_ns)) is not None:
        is_open |= duration_ns >= break_ns
    # Of two rows with one time, the second is a correction.
    rows = rows.with_columns(
        pl.when(duration_ns == 0).then(pl.lit("")).otherwise("label").alias("label")
    )
    return rows.with_columns(is_open=is_open).with_columns(
        end=pl.when("is_open").then("start").otherwise("end"),
        day_end=pl.when("is_open").then("day_start").otherwise("day_end"),
    )


def _find_min_break_ns(durations_ns: pl.Series) -> int | None:
    """Return the shortest interval that is a break between observations, and not a behaviour."""
    durations_ns = durations_ns.filter(durations_ns > 0).sort()
    if not len(durations_ns):
        return None
    median_ns = durations_ns[(len(durations_ns) - 1) // 2]
    is_outlier = (durations_ns > HOUR_NS) & (durations_ns > _BREAK_RATIO * durations_ns.shift())
    is_overnight = durations_ns > max(DAY_NS // 2, _BREAK_RATIO * median_ns)
    breaks_ns = durations_ns.filter((is_outlier & (durations_ns > median_ns)) | is_overnight)
    return breaks_ns[0] if len(breaks_ns) else None


def _reject_twelve_hour_times(rows: pl.DataFrame, start: Cells) -> None:
    """Raise for 12:50 followed by 1:10, which sorting would put in the wrong order."""
    time_ns = pl.col("day_start")
    step_ns = (time_ns - time_ns.forward_fill().shift()).over(_GROUP_COLUMNS)
    is_clock_like = (time_ns % DAY_NS // HOUR_NS).is_between(1, 12).all() & (step_ns > 0).any()
    is_wrapped = step_ns.is_between(-12 * HOUR_NS, -9 * HOUR_NS) & is_clock_like
    start.reject_invalid(
        rows.select(is_wrapped).to_series(),
        "is before the previous row. Write afternoon times as 13:10 or 1:10 PM.",
    )


def parse_row_types(text: pl.Series) -> pl.Series | None:
    """Return START, STOP or POINT for each cell, or None if the column has other values."""
    row_types = {
        value: _ROW_TYPES.get(normalize_name(value.strip())) for value in text.drop_nulls().unique()
    }
    if None in row_types.values() or not {"START", "STOP"} <= set(row_types.values()):
        return None
    return text.replace(row_types)


def split_row_types(labels: pl.Series) -> tuple[pl.Series, pl.Series | None]:
    """Split labels such as "walk start" and "walk stop" into labels and row types."""
    affixes = labels.str.extract_groups(_ROW_TYPE_AFFIX).struct.unnest()
    affix = affixes.select(pl.coalesce(pl.all())).to_series()
    row_types = parse_row_types(affix)
    if row_types is None or 2 * affix.count() <= labels.count():
        return labels, None
    return labels.str.replace(_ROW_TYPE_AFFIX, ""), row_types.fill_null("POINT")


def pair_rows(
    row_types: pl.Series, keys: pl.DataFrame, qualifiers: pl.Series | None = None
) -> pl.Series:
    """Return the index of the row that ends each row: its STOP, itself for a POINT, or null.

    A STOP ends the last START with the same `keys`, and preferably with the same `qualifiers`.
    """
    end_indices: list[int | None] = [None] * len(row_types)
    start_indices: dict[tuple[str, ...], dict[str, int]] = {}
    texts = [""] * len(keys) if qualifiers is None else qualifiers.to_list()
    for index, (row_type, key) in enumerate(zip(row_types, keys.iter_rows(), strict=True)):
        started = start_indices.setdefault(key, {})
        if row_type == "START":
            started[texts[index]] = index
        elif row_type == "POINT":
            end_indices[index] = index
        elif row_type == "STOP" and started:
            qualifier = texts[index] if texts[index] in started else next(iter(started))
            end_indices[started.pop(qualifier)] = index
    return pl.Series(end_indices, dtype=pl.UInt32)
