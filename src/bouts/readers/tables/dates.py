"""Parsing of textual dates and times of day, and conversion of local times to UTC."""

import re
from collections.abc import Iterable
from datetime import date
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from bouts.core.clock import find_zone, get_fixed_offset_ns
from bouts.core.durations import DAY_NS, SECOND_NS, UNIT_NS
from bouts.core.remedies import format_read_option
from bouts.readers.tables.cells import Cells

EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
EXCEL_EPOCH_DAYS = 25_569  # a spreadsheet's serial number for 1970-01-01
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*")
# CST and IST are absent, since each means several zones.
_OFFSET_BY_ABBREVIATION = {
    abbreviation: offset
    for offset, abbreviations in {
        "UTC": "Z GMT WET", "+01:00": "BST CET WEST", "+02:00": "CEST EET SAST", "+03:00": "EEST",
        "+08:00": "AWST", "+09:00": "JST KST", "+10:00": "AEST", "+11:00": "AEDT",
        "+12:00": "NZST", "+13:00": "NZDT", "-04:00": "EDT", "-05:00": "EST CDT", "-06:00": "MDT",
        "-07:00": "MST PDT", "-08:00": "PST",
    }.items()
    for abbreviation in abbreviations.split()
}  # fmt: skip
_TRAILING_TIME = re.compile(r"[t ,_]+\d+:\d\d.*")  # in a date column that is joined to a time
_TIMESTAMP = (
    r"(?i)^(?P<date>.*?)"
    r"(?:(?:^|[t ,_]+)(?P<first>\d+):(?P<second>\d\d?)(?::(?P<third>\d\d?))?"
    r"(?:[.,:_](?P<fraction>\d+))?"
    r" ?(?P<meridiem>[ap])?(?:\.?m\.?)?"
    rf"(?: ?(?P<zone>utc|{'|'.join(_OFFSET_BY_ABBREVIATION)}|(?:utc|gmt)? ?[+-]\d\d?(?::?\d\d)?)"
    r"(?: ?[\[(][^\])]+[\])]| [a-z]{3,5})?)?)?$"  # the zone's name may follow its offset
)
# Larger than any reordering of rows, and smaller than any daylight saving shift.
_MIN_BACKWARD_SHIFT_NS = 20 * UNIT_NS["min"]


def split_timestamps(text: pl.Series) -> pl.DataFrame:
    """Split timestamps into the columns `date`, `zone` and `day_ns`.

    `date` and `zone` are text, and "" if absent. `day_ns` is the time of day, and null if invalid.
    Without a date, the hours may exceed 24, and 12:34.5 is minutes and seconds.
    """
    groups = text.str.replace_all("\u202f", " ").str.extract_groups(_TIMESTAMP).struct.unnest()
    first, second, third = (
        pl.col(name).cast(pl.Int64, strict=False) for name in ("first", "second", "third")
    )
    has_date = pl.col("date") != ""
    is_minutes = third.is_null() & ~has_date & pl.col("meridiem").is_null()
    is_pm = pl.col("meridiem").str.to_lowercase() == "p"
    hours = pl.when(is_pm.is_null()).then(first).otherwise(first % 12 + 12 * is_pm)
    seconds = (
        pl.when(is_minutes)
        .then(first * 60 + second)
        .otherwise(hours * 3600 + second * 60 + third.fill_null(0))
    )
    fraction_ns = pl.col("fraction").str.pad_end(9, "0").str.head(9).cast(pl.Int64, strict=False)
    is_valid = (
        (second < 60)
        & (third.fill_null(0) <= 60)
        & (first < pl.when(has_date).then(25).otherwise(10**6))
    )
    day_ns = (
        pl.when(pl.col("first").is_null() & has_date)
        .then(0)
        .when(is_valid)
        .then(seconds * SECOND_NS + fraction_ns.fill_null(0))
    )
    zone = pl.col("zone").fill_null("").str.to_uppercase().replace(_OFFSET_BY_ABBREVIATION)
    return groups.select("date", zone=zone, day_ns=day_ns)


def find_zone_name(timestamps: pl.Series) -> str | None:
    """Return the zone in a timestamp such as `2024-05-14 09:00:00+0100 [Europe/London]`."""
    name = timestamps.head(20).str.extract(r"\[(\w+/[\w/+-]+)\]").drop_nulls().first()
    try:
        return ZoneInfo(str(name)).key if name else None
    except (KeyError, ValueError, OSError):
        return None


def parse_date_candidates(text: str, order: str | None = None) -> dict[str, int]:
    """Return a date's midnight, in nanoseconds, for each order ("dmy", "mdy", "ymd") that is valid.

    If `order` is given, or the format has only one conventional order, all keys have that value.
    """
    text = _TRAILING_TIME.sub("", text.strip().lower())
    fields = re.findall(r"\d+|[a-z]{3,}", _WEEKDAY.sub("", text))
    if len(fields) == 1 and len(fields[0]) == 8:
        fields = [fields[0][:4], fields[0][4:6], fields[0][6:]]
    if len(fields) != 3:
        return {}
    is_month_name = [not field.isdigit() for field in fields]
    fixed_order: str | None = None
    if len(fields[0]) == 4 and not is_month_name[0]:
        fixed_order = "ymd"
    elif order and not any(is_month_name):
        fixed_order = order
    elif any(is_month_name) or "." in text:  # month.day.year is not a conventional format
        fixed_order = "mdy" if is_month_name[0] else "dmy"
    return {
        candidate_order: midnight_ns
        for candidate_order in ("dmy", "mdy", "ymd")
        if (midnight_ns := _compute_midnight_ns(fields, fixed_order or candidate_order)) is not None
    }


def _compute_midnight_ns(fields: list[str], order: str) -> int | None:
    day, month, year = (fields[order.index(letter)] for letter in "dmy")
    try:
        full_year = int(year)
        if len(year) == 2:
            full_year += 2000 if full_year < 70 else 1900
        month_number = int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1
        days = date(full_year, month_number, int(day)).toordinal() - EPOCH_ORDINAL
    except (ValueError, OverflowError):
        return None
    return days * DAY_NS if 1800 <= full_year <= 2200 else None


def infer_date_order(batches: Iterable[pl.DataFrame]) -> str | tuple[str, ...]:
    """Return "dmy" or "mdy" if the dates prove it, and otherwise the ambiguous dates.

    `batches` are results of `split_timestamps`. Proof is a day after the 12th, or adjacent rows
    that cross midnight.
    """
    ambiguous_dates: dict[str, None] = {}
    previous_candidates: dict[str, int] = {}
    previous_day_ns = 0
    for batch in batches:
        boundary_rows = batch.drop_nulls().filter(_is_run_boundary(pl.col("date")))
        for date_text, day_ns in boundary_rows.select("date", "day_ns").iter_rows():
            candidates = parse_date_candidates(date_text)
            candidates.pop("ymd", None)
            if not candidates:
                continue
            if len(candidates) == 1:
                return next(iter(candidates))
            if candidates["dmy"] != candidates["mdy"]:
                ambiguous_dates[date_text] = None
            if previous_candidates and 0 < day_ns + DAY_NS - previous_day_ns < UNIT_NS["h"]:
                consistent_orders = [
                    order
                    for order, midnight_ns in candidates.items()
                    if midnight_ns - previous_candidates[order] == DAY_NS
                ]
                if len(consistent_orders) == 1:
                    return consistent_orders[0]
            previous_candidates, previous_day_ns = candidates, day_ns
    return tuple(ambiguous_dates) or "dmy"


def _is_run_boundary(column: pl.Expr) -> pl.Expr:
    """Return True for the first and the last row of each run of equal values."""
    return column.ne_missing(column.shift(1)) | column.ne_missing(column.shift(-1))


class LocalTimeConverter:
    """Converts local times in `zone` to UTC, across daylight saving transitions.

    If `is_sequence`, the rows are chronological, and a backward step marks the start of the second
    occurrence of a repeated hour. Otherwise a time in that hour is an error.
    """

    def __init__(self, zone: str, is_sequence: bool) -> None:
        self._zone, self._is_sequence = zone, is_sequence
        self._last_ns: int | None = None
        self._is_second_occurrence = False

    def to_utc(self, local_ns: pl.Series, cells: Cells) -> pl.Series:
        if (offset_ns := get_fixed_offset_ns(self._zone)) is not None:
            return local_ns - offset_ns
        local = local_ns.cast(pl.Datetime("ns")).dt
        earliest_ns, latest_ns = (
            local.replace_time_zone(self._zone, ambiguous=choice, non_existent="null").to_physical()
            for choice in ("earliest", "latest")
        )
        cells.reject_invalid(
            earliest_ns.is_null() & local_ns.is_not_null(),
            f"does not exist in {self._zone}, where the clocks went forward. If the device ignored "
            f"that, give its fixed offset, as in {format_read_option('timezone', '+01:00')}.",
        )
        if not self._is_sequence:
            cells.reject_invalid(
                earliest_ns != latest_ns,
                f"occurs twice in {self._zone}. Write it with its UTC offset.",
            )
        filled_ns = local_ns.fill_null(strategy="forward").fill_null(self._last_ns or 0).to_numpy()
        steps_ns = np.diff(filled_ns, prepend=self._last_ns or filled_ns[0])
        is_unambiguous = (earliest_ns == latest_ns).fill_null(False).to_numpy()
        # A backward step sets the state, an unambiguous time clears it, and other rows keep it.
        state = np.where(is_unambiguous, 0, np.where(steps_ns < -_MIN_BACKWARD_SHIFT_NS, 1, np.nan))
        filled_state = pl.Series(state).fill_nan(None).fill_null(strategy="forward")
        is_second_occurrence = filled_state.fill_null(int(self._is_second_occurrence)) == 1
        self._last_ns = int(filled_ns[-1])
        self._is_second_occurrence = is_second_occurrence[-1]
        return latest_ns.zip_with(is_second_occurrence, earliest_ns)


def infer_zone_from_offsets(timestamps: pl.Series, time_ns: pl.Series) -> str | None:
    """If the UTC offset of textual `timestamps` changes, return a zone with the same offsets."""
    offsets = timestamps.str.extract(r":\d\d(?:\.\d+)? ?(Z|[+-]\d\d:?\d\d)\s*$")
    offsets = offsets.replace("Z", "+00:00")
    if offsets.drop_nulls().n_unique() < 2:
        return None
    rows = pl.DataFrame({"offset": offsets, "time": time_ns}).drop_nulls().sort("time")
    boundary_rows = rows.filter(_is_run_boundary(pl.col("offset"))).head(200)
    return find_zone(tuple(boundary_rows.select("time", "offset").rows()))
