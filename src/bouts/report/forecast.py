"""The report of a forecast: locations by risk, fan charts, and skill by horizon."""

from markupsafe import Markup

from bouts.core.output import PathLike
from bouts.forecasting.backtest import MAIN_METHOD, NO_CLIMATE_METHOD, BacktestScores
from bouts.forecasting.forecasts import Forecast, build_fan_chart
from bouts.plotting import style
from bouts.plotting.forecasts import draw_fan_chart
from bouts.report.page import render_svg, write_page

_MAX_FAN_CHARTS = 12
_MAX_TABLE_ROWS = 500
_PLOTTED_METHODS = (MAIN_METHOD, NO_CLIMATE_METHOD, "persistence", "seasonal")


def write_forecast_report(path: PathLike, result: Forecast, data_notes: list[str]) -> None:
    """Write the page. The locations with the highest risk get a fan chart."""
    rows = result.max_horizon_rows
    locations = [row["location"] for row in rows[:_MAX_FAN_CHARTS]]
    with style.use_style():
        write_page(
            path,
            "forecast.html",
            result=result,
            rows=rows[:_MAX_TABLE_ROWS],
            fan_svgs={location: _render_fan_chart(result, location) for location in locations},
            skill_svg=_render_skill(result.scores, result.period) if result.scores else None,
            data_notes=[*data_notes, *result.notes],
        )


def _render_fan_chart(result: Forecast, location: str) -> Markup:
    axes = style.create_axes(5.4, 2.7)
    draw_fan_chart(axes, build_fan_chart(result, location))
    return render_svg(axes, f"Cases and forecast in {location}")


def _render_skill(scores: BacktestScores, period: str) -> Markup:
    axes = style.create_axes(5.4, 3.4)
    methods = [name for name in _PLOTTED_METHODS if name in scores["methods"]]
    for name, color in style.assign_colors(methods).items():
        by_horizon = scores["methods"][name]["by_horizon"]
        values = [horizon_scores["wis"] for horizon_scores in by_horizon.values()]
        zorder = 4 if name == MAIN_METHOD else 3
        axes.plot(list(by_horizon), values, "o-", color=color, label=name, zorder=zorder)
    axes.set(ylim=(0, None), xlabel=f"horizon ({period}s)", ylabel="weighted interval score")
    axes.locator_params(axis="x", integer=True)
    axes.legend(ncols=2, **style.LEGEND_ABOVE)
    axes.grid()
    return render_svg(axes, "Each method's score by horizon")
