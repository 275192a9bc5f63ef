"""Backtests of `outbreak` on five real data sets, and the 2015 paper's experiments.

python -m benchmarks.outbreaks
"""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

import bouts
from benchmarks.common import SHARED_DIRECTORY, measure_command, print_table
from bouts.forecasting.backtest import BacktestScores

DATA = SHARED_DIRECTORY / "data"
HAITI = DATA / "cholera-haiti"
HAITI_SIDE_TABLES = {"covariates": HAITI / "rainfall.csv", "population": HAITI / "population.csv"}
EXPERIMENTS: dict[str, dict[str, Any]] = {
    "Window, at half overlap": {
        "vary": {"window": "7d,14d,22d,30d"},
        "settings": {"overlap": "50%"},
    },
    "Overlap": {"vary": {"overlap": "0d,7d,10d,13d"}},
    "Features": {"vary": {"features": "[mean,min,max,var,std],raw"}},
    "Dropped": {"drop": ["each", "volume+chlorine"]},
    "Lag": {"vary": {"covariate_lag": "0w,2w,4w,8w,12w"}},
    "Classifier": {
        "vary": {
            "classifier": "forest,tree:criterion=entropy,naive-bayes,random-tree,"
            "knn:neighbours=1,logistic,mlp,svm:kernel=linear"
        }
    },
}


def load_datasets() -> dict[str, bouts.Dataset]:
    dengue = pl.read_csv(DATA / "dengue-dengai/weekly.csv")
    return {
        "San Juan": bouts.read(dengue.filter(location="sj")),
        "Iquitos": bouts.read(dengue.filter(location="iq")),
        "Haiti": bouts.read(HAITI / "cases.csv", **HAITI_SIDE_TABLES),
        "Yemen": bouts.read(DATA / "cholera-yemen/weekly.csv"),
        "Vietnam, by month": bouts.read(DATA / "dengue-vietnam/vietnam_monthly.csv"),
    }


def score_backtest(data: bouts.Dataset, **settings: str) -> BacktestScores:
    """Score horizons 1 to 4 from the last 40 % of the periods, refitting every 26 weeks."""
    days = data[0].counts.days
    start_date = np.datetime64(int(days[int(0.6 * len(days))]), "D")
    return bouts.forecast(
        data, backtest_from=str(start_date), settings={"refit": "26w"} | settings
    ).scores


def run_backtests() -> Iterator[list[str]]:
    for name, data in load_datasets().items():
        scores = score_backtest(data)
        methods, climate = scores["methods"], scores["climate"]
        method_names = ("forecast", "without climate", "with last year's climate", "seasonal")
        yield [
            name,
            *(f"{methods[method]['relative_wis']:.3f}" for method in method_names),
            f"{score_backtest(data, refit='0d')['relative_wis']:.3f}",
            "yes" if climate["helps"] else "no",
            f"{100 * scores['coverage_90']:.0f}",
            " / ".join(
                f"{methods[method]['level_f1']:.2f}" for method in ("forecast", "persistence")
            ),
        ]


def run_experiments() -> Iterator[list[str]]:
    uvira = bouts.read(DATA / "cholera-uvira/Dataset.csv")
    for name, arguments in EXPERIMENTS.items():
        result = bouts.compare(uvira, "outbreak-2015", split="shuffled:4", **arguments)
        values = ", ".join(f"`{row[result.keys[0]]}`" for row in result.rows)
        scores = (
            ", ".join(f"{row[key]:.2f}" for row in result.rows) for key in ("score", "honest_score")
        )
        yield [name, values, *scores]
    scores = bouts.evaluate(
        bouts.read(HAITI / "cases.csv", **HAITI_SIDE_TABLES), "outbreak-2015", split="shuffled:4"
    )
    yield [
        "Haiti, the paper's levels",
        "rain",
        f"{scores.macro_f1:.2f}",
        f"{scores.honest['macro_f1']:.2f}",
    ]


def time_commands() -> Iterator[list[str]]:
    side_table_options = [f"--{name}={path}" for name, path in HAITI_SIDE_TABLES.items()]
    for name, command in {
        "One forecast for Vietnam's 57 provinces": [DATA / "dengue-vietnam/vietnam_monthly.csv"],
        "Haiti's backtest, refitted every week": [
            HAITI / "cases.csv",
            *side_table_options,
            "--backtest-from=2015-10-01",
        ],
    }.items():
        yield [name, f"{measure_command('forecast', *command)[0]:.1f}"]


if __name__ == "__main__":
    warnings.simplefilter("ignore", bouts.InputWarning)
    header = "Data | `outbreak` | Without climate | With last year's | Seasonal"
    header += " | Refitted every period | Climate helps"
    print_table(
        f"{header} | In the 90 % interval, % | F1 of levels, ours / persistence", run_backtests()
    )
    print_table("Experiment | Values | Shuffled, as published | Forward in time", run_experiments())
    print_table("Command | Seconds", time_commands())
