"""bouts forecast"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import bouts
from bouts.cli import options
from bouts.cli.printing import (
    format_cell,
    print_json,
    print_lines,
    print_paths,
    print_table,
    take_new_notes,
)
from bouts.core.file_guard import declare_outputs

if TYPE_CHECKING:
    from bouts.forecasting.forecasts import Forecast

_MAX_PRINTED_LOCATIONS = 15
# The format specification of each printed column.
_BACKTEST_FORMATS = {
    "relative_wis": ".3f",
    "wis": ".4g",
    "mae": ".4g",
    "coverage_90": ".0%",
    "level_f1": ".3f",
    "warning_periods": ".2f",
}
_FORECAST_FORMATS = {
    **dict.fromkeys(("last", "low", "median", "high"), ",.0f"),
    **dict.fromkeys(("p_top_level", "p_above_usual"), ".0%"),
}


def forecast(
    *,
    horizon: Annotated[int, Option(metavar="N", help="The number of periods to forecast.")] = 4,
    output: options.TableFile = None,
    recipe: options.RecipeName = "outbreak",
    backtest_from: Annotated[
        str | None,
        Option(
            metavar="DATE", help="Forecast from every period since DATE, and score the results."
        ),
    ] = None,
    inputs: Annotated[options.InputOptions, options.Without("labels")],
    run: Annotated[options.RunOptions, options.Without("split", "cluster")],
    report: options.Report = None,
    as_json: options.Json = False,
) -> None:
    """Forecast each location's cases and alert level, in hubverse format."""
    from bouts.api.forecasts import parse_epoch_day
    from bouts.core.output import TABLE_SUFFIXES, write_table
    from bouts.forecasting.recipe import ForecastRecipe
    from bouts.recipes.loader import read_recipe, require_schema

    declare_outputs((output, TABLE_SUFFIXES), (report, options.HTML_SUFFIXES))
    read_options, settings = inputs.parse_settings()
    loaded = require_schema(read_recipe(recipe, settings), ForecastRecipe)
    if backtest_from is not None:
        parse_epoch_day(backtest_from)  # an invalid date raises before any data is read
    run.validate()
    result = bouts.forecast(
        inputs.read_dataset(read_options | loaded.get_read_options()),
        horizon,
        loaded,
        backtest_from=backtest_from,
        seed=run.seed,
        jobs=run.jobs,
        report=report,
    )
    if output:
        write_table(output, [result.table])
    if as_json:
        print_json(result.to_dict())
        return
    print_forecast(result)
    print_lines(*take_new_notes(result.notes))
    print_paths(table=output, report=report)


def print_forecast(result: "Forecast") -> None:
    """Print the summary, then a backtest's scores or else the forecast at the maximum horizon."""
    print_lines(*result.format_summary(), "")
    if result.scores:
        methods = result.scores["methods"].items()
        rows = [[name, *_format_cells(scores, _BACKTEST_FORMATS)] for name, scores in methods]
        print_table([["method", *_BACKTEST_FORMATS], *rows])
    else:
        rows = [
            [row["location"], *_format_cells(row, _FORECAST_FORMATS)]
            for row in result.max_horizon_rows[:_MAX_PRINTED_LOCATIONS]
        ]
        print_lines("At the maximum horizon, by descending risk. Low to high is the 90% interval.")
        print_table([["location", *_FORECAST_FORMATS], *rows])
    print_lines("")


def _format_cells(values: Mapping[str, Any], formats: dict[str, str]) -> list[str]:
    return [format_cell(values.get(key), format_spec) for key, format_spec in formats.items()]
