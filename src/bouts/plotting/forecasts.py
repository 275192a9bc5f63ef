"""Fan charts of quantile forecasts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bouts.core.arrays import Array, Floats, Ints
from bouts.plotting import style

FAN_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


@dataclass(frozen=True, kw_only=True)
class Fan:
    """Forecasts for `days` since 1970-01-01. `quantiles` has a column for each of FAN_QUANTILES."""

    days: Ints
    quantiles: Floats


@dataclass(frozen=True, kw_only=True)
class FanChart:
    """One location's reported cases and its forecasts.

    `latest` starts with the count at the last origin, and `usual_max` has an element for each of
    its later days. `earlier` holds a backtest's forecasts at the maximum horizon.
    """

    location: str
    period: str
    days: Ints
    cases: Floats
    latest: Fan
    earlier: Fan
    usual_max: Floats


def plot_fan_charts(charts: Sequence[FanChart], footnote: str = "") -> Figure:
    """Return a figure of `charts` in up to two columns, with one legend."""
    column_count = min(len(charts), 2)
    row_count = -(-len(charts) // column_count)
    handles: dict[str, Artist] = {}
    with style.use_style():
        figure = style.create_figure(11, 4 if len(charts) == 1 else 0.5 + 2.6 * row_count)
        for number, chart in enumerate(charts, 1):
            axes = figure.add_subplot(row_count, column_count, number)
            handles |= draw_fan_chart(axes, chart)
            axes.set_title(style.truncate_text(chart.location, 50))
        style.add_legend(figure, handles, loc="outside upper left", ncols=len(handles))
        if footnote:
            figure.supxlabel(footnote, x=0.01, ha="left", size=9, color=style.MUTED_COLOR)
    return figure


def draw_fan_chart(axes: Axes, chart: FanChart) -> dict[str, Artist]:
    """Draw `chart`, and return the legend's handles by label."""
    (reported,) = axes.plot(
        _convert_days(chart.days),
        chart.cases,
        ".-",
        color=style.TEXT_COLOR,
        linewidth=0.7,
        markersize=2.5,
        zorder=3,
    )
    handles: dict[str, Artist] = {"reported": reported}
    if len(chart.earlier.days):
        earlier = _draw_fan(axes, chart.earlier, style.MUTED_COLOR)
        handles["earlier forecasts, maximum horizon"] = earlier
    handles["median, 50% and 90% intervals"] = _draw_fan(axes, chart.latest, style.ACCENT_COLOR)
    if not np.isnan(chart.usual_max).all():
        days = _convert_days(chart.latest.days[1:])
        (limits,) = axes.plot(days, chart.usual_max, "_", color=style.ALERT_COLOR, markersize=6)
        handles["upper limit of the usual range"] = limits
    style.set_date_ticks(axes, 7)
    axes.set(ylim=(0, None), ylabel=f"cases per {chart.period}")
    axes.grid(axis="y")
    return handles


def _draw_fan(axes: Axes, fan: Fan, color: str) -> Artist:
    """Draw both intervals and the median, and return the median's line."""
    days = _convert_days(fan.days)
    low_90, low_50, median, high_50, high_90 = fan.quantiles.T
    for low, high in ((low_90, high_90), (low_50, high_50)):
        axes.fill_between(days, low, high, color=color, alpha=0.22, linewidth=0)
    return axes.plot(days, median, color=color, linewidth=1.2)[0]


def _convert_days(days: Ints) -> Array:
    return days.astype("M8[D]")
