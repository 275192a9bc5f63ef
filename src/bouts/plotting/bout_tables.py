"""Timelines of a table of bouts or detections."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import polars as pl

from bouts.core.clock import Clock
from bouts.core.durations import SECOND_NS, UNIT_NS
from bouts.core.errors import InputError
from bouts.core.text import join_names, make_natural_key

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from bouts.plotting.timelines import Timeline

_REQUIRED_COLUMNS = ("start", "end", "label")
_DETECTION_COLUMN = "stayed_down"
_MAX_SHARED_AXIS_RECORDINGS = 40
_MAX_SEPARATE_AXIS_RECORDINGS = 10
# Recordings share a time axis if it is at most this many times as long as the longest of them.
_MAX_SHARED_AXIS_RATIO = 3
# The magnitude of a present-day Unix time in each unit is over its limit, and under the previous.
_UNIX_TIME_LIMITS = {"ns": 1e17, "us": 1e14, "ms": 1e11, "s": 5e8}


def plot_bouts(
    table: "pl.DataFrame | pd.DataFrame",
    recording: str | Sequence[str] | None = None,
    *,
    unit: str | None = None,
) -> "Figure":
    """Plot a table of bouts as one timeline per recording, with detections as markers.

    Where several bouts fall within one pixel column, it shows the label that lasts longest.

    Parameters
    ----------
    table : polars.DataFrame or pandas.DataFrame
        A result of `bouts.predict`, or any table with the columns `start`, `end` and `label`, and
        optionally `subject` and `recording`. A detector's rows are coloured by `kind`, if any.
    recording : str or sequence of str, optional
        The names of the recordings or subjects to plot. By default the first 40 if they cover
        about the same time, and otherwise the first 10.
    unit : {"s", "ms", "us", "ns", "min", "h", "d"}, optional
        The unit of numeric times. By default Unix times are recognized by their magnitude and
        shown in UTC, and other numbers are seconds.

    Returns
    -------
    matplotlib.figure.Figure
        It is displayed as the result of a notebook cell, and `savefig` writes it to a file.

    Raises
    ------
    InputError
        If a column is missing or holds no times, or a recording is not in the table.

    Examples
    --------
    >>> import bouts
    >>> figure = bouts.plot_bouts(bouts.simulate_herd(cows=3, days=2))
    >>> [text.get_text() for text in figure.legends[0].get_texts()]
    ['feeding', 'lying', 'standing']
    """
    from bouts.plotting import style
    from bouts.plotting.timelines import plot_timelines

    frame, clock = _normalize_table(table, unit)
    colors = style.assign_colors(sorted(frame["label"].unique(), key=make_natural_key))
    if frame.is_empty():
        with style.use_style():
            figure = style.create_figure(11, 0.6)
            figure.text(0.5, 0.5, "The table has no bouts or detections.", ha="center", va="center")
        return figure
    if recording is not None:
        frame = _select_recordings(frame, [recording] if isinstance(recording, str) else recording)
    parts = frame.partition_by("subject", "recording", maintain_order=True)
    visible = parts if recording is not None else parts[:_MAX_SHARED_AXIS_RECORDINGS]
    max_duration_ns = max(map(_measure_duration_ns, visible))
    is_shared = _measure_duration_ns(pl.concat(visible)) <= _MAX_SHARED_AXIS_RATIO * max_duration_ns
    # A detector's table does not tell how long each recording is, so its durations mean nothing.
    is_shared |= frame["is_instant"].all() and not clock.dated
    if not is_shared and recording is None:
        visible = visible[:_MAX_SEPARATE_AXIS_RECORDINGS]
    named_parts = dict(zip(_name_recordings(visible), visible, strict=True))
    if is_shared:
        timelines = [_build_timeline(named_parts, clock)]
    else:
        timelines = [_build_timeline({"": part}, clock, name) for name, part in named_parts.items()]
    footnote = ""
    if len(visible) < len(parts):
        footnote = (
            f"The first {len(visible)} of {len(parts):,} recordings. Select others with the "
            "parameter recording."
        )
    return plot_timelines(timelines, colors, footnote=footnote)


def _normalize_table(
    table: "pl.DataFrame | pd.DataFrame", unit: str | None
) -> tuple[pl.DataFrame, Clock]:
    """Return the columns `subject, recording, label, start, end, is_instant`, with times in ns."""
    if not hasattr(table, "columns"):
        raise InputError(
            f"plot_bouts takes a Polars or pandas DataFrame, not {type(table).__name__}."
        )
    if missing := [name for name in _REQUIRED_COLUMNS if name not in table.columns]:
        raise InputError(
            f"The table lacks the columns {join_names(missing)}; it has "
            f"{join_names(table.columns) or 'none'}. Pass a result of bouts.predict."
        )
    if unit is not None and unit not in UNIT_NS:
        raise InputError(f"unit must be one of {join_names(UNIT_NS)}; got {unit!r}.")
    is_detector = _DETECTION_COLUMN in table.columns
    optional = ("subject", "recording", "kind") if is_detector else ("subject", "recording")
    selected = table[[name for name in (*_REQUIRED_COLUMNS, *optional) if name in table.columns]]
    frame = selected if isinstance(selected, pl.DataFrame) else pl.from_pandas(selected)

    def select_text(name: str) -> pl.Expr:
        return (pl.col(name) if name in frame.columns else pl.lit(None)).cast(pl.String)

    if frame.is_empty():
        return frame, Clock()
    start_ns, clock = _convert_times(frame["start"], unit)
    end_ns, _ = _convert_times(frame["end"], clock.unit)
    frame = frame.with_columns(start=start_ns, end=end_ns.fill_null(start_ns)).select(
        "start",
        "end",
        subject=select_text("subject").fill_null(""),
        recording=select_text("recording").fill_null(""),
        label=pl.coalesce(select_text("kind"), select_text("label")),
        is_instant=(pl.col("end") == pl.col("start")) | is_detector,
    )
    frame = frame.drop_nulls()
    if reversed_count := (frame["end"] < frame["start"]).sum():
        raise InputError(f"The column end is before start in {reversed_count:,} of the rows.")
    return frame, clock


def _convert_times(times: pl.Series, unit: str | None) -> tuple[pl.Series, Clock]:
    """Return `times` in nanoseconds, and their clock."""
    if times.dtype == pl.String:  # as in a CSV file that was read without parsing dates
        with suppress(pl.exceptions.PolarsError):
            times = times.str.to_datetime()
    if times.dtype == pl.Date:
        times = times.cast(pl.Datetime("ns"))
    if isinstance(times.dtype, pl.Datetime):
        return times.dt.epoch("ns"), Clock.for_timestamps(times.dtype.time_zone)
    if times.dtype == pl.Duration:
        return times.dt.total_nanoseconds(), Clock()
    if not times.dtype.is_numeric():
        raise InputError(f"The column {times.name} must hold numbers or timestamps.")
    numbers = times.cast(pl.Float64).fill_nan(None)
    magnitude = numbers.to_frame().select(pl.all().abs().median()).item() or 0
    unit = unit or next((u for u, limit in _UNIX_TIME_LIMITS.items() if magnitude > limit), "s")
    is_dated = magnitude * UNIT_NS[unit] > _UNIX_TIME_LIMITS["s"] * SECOND_NS
    time_ns = (numbers * UNIT_NS[unit]).cast(pl.Int64, strict=False)
    return time_ns, Clock(unit, is_dated, "UTC" if is_dated else None)


def _select_recordings(frame: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    known = {*frame["recording"].unique(), *frame["subject"].unique()} - {""}
    if not names or not known.issuperset(names):
        unknown = join_names(repr(name) for name in names if name not in known)
        raise InputError(
            f"The table has no recording or subject {unknown or 'in an empty list'}; it has "
            f"{join_names(sorted(known, key=make_natural_key)) or 'no names'}."
        )
    return frame.filter(pl.col("recording").is_in(names) | pl.col("subject").is_in(names))


def _name_recordings(parts: Sequence[pl.DataFrame]) -> list[str]:
    """Return the names of the recordings or the subjects, whichever are distinct, or both."""
    keys = [(part["subject"][0], part["recording"][0]) for part in parts]
    for names in ([recording or subject for subject, recording in keys], [key[0] for key in keys]):
        if len(set(names)) == len(names):
            return names
    return [f"{subject}: {recording}" for subject, recording in keys]


def _get_extent_ns(frame: pl.DataFrame) -> tuple[int, int]:
    return frame.select(pl.min("start"), pl.max("end")).row(0)


def _measure_duration_ns(frame: pl.DataFrame) -> int:
    start_ns, end_ns = _get_extent_ns(frame)
    return end_ns - start_ns


def _build_timeline(parts: dict[str, pl.DataFrame], clock: Clock, title: str = "") -> "Timeline":
    from bouts.plotting.timelines import LabelRow, TimeAxis, Timeline

    frame = pl.concat(parts.values())
    start_ns, end_ns = _get_extent_ns(frame)
    margin_ns = max((end_ns - start_ns) // 50, SECOND_NS) if frame["is_instant"].any() else 0
    axis = TimeAxis(clock, start_ns - margin_ns, end_ns + margin_ns)
    rows = {}
    for name, part in parts.items():
        spans, instants = part.filter(~pl.col("is_instant")), part.filter("is_instant")
        rows[name] = row = LabelRow(axis)
        row.add_spans(*(spans[column].to_numpy() for column in _REQUIRED_COLUMNS))
        row.add_markers(instants["start"].to_numpy(), instants["label"].to_numpy())
    return Timeline(axis=axis, title=title, rows=rows)
