import json
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import bouts
from bouts.forecasting.forecasters import FORECASTERS, QUANTILE_GRID, create_forecaster
from bouts.forecasting.forecasts import make_forecast
from bouts.forecasting.levels import TERCILES, Levels
from bouts.forecasting.panel import build_panels, compute_row_quantiles
from bouts.forecasting.recipe import ForecastRecipe

TASK_COLUMNS = ("reference_date", "location", "horizon", "target")


@pytest.fixture(scope="module")
def counts():
    return bouts.simulate_outbreak(4, 200)


@given(origin=st.integers(3, 120), seed=st.integers(0, 99), has_population=st.booleans())
def test_forecast_ignores_data_after_its_origin(counts, origin, seed, has_population):
    counts = counts.filter(pl.col("time") <= counts["time"][origin + 6])
    if not has_population:
        counts = counts.drop("population")
    origin_date, rng = counts["time"][origin], np.random.default_rng(seed)
    is_future = pl.col("time") > origin_date
    noise = pl.Series(rng.choice([0, 1, 7.5, 1e5, np.nan], len(counts))).fill_nan(None)
    corrupted = counts.with_columns(
        pl.when(~is_future).then(name).otherwise(noise).alias(name) for name in counts.columns[2:]
    )
    expected = bouts.forecast(counts.filter(~is_future)).table
    backtest = bouts.forecast(corrupted, backtest_from=origin_date, jobs=1)
    assert_frame_equal(backtest.table.filter(reference_date=origin_date), expected)


@given(
    cases=st.lists(st.sampled_from([0, 0, 1, 3, 40, 10**6, None]), min_size=4, max_size=40).filter(
        lambda cases: sum(count is not None for count in cases) > 2
    ),
    step=st.sampled_from(["1d", "1w", "1mo"]),
)
def test_short_series_give_valid_quantiles_and_probabilities(cases, step):
    time = pl.date_range(date(2020, 1, 1), date(2024, 1, 1), step, eager=True)[: len(cases)]
    table = bouts.forecast(pl.DataFrame({"time": time, "cases": cases}), 6).table
    value, quantiles = pl.col("value"), table.filter(target="cases")
    is_valid = (value >= 0) & value.is_finite() & (value.diff().over("horizon") >= 0)
    assert quantiles.select(is_valid.all()).item()
    assert len(quantiles) == 6 * 23
    totals = table.filter(output_type="pmf").group_by(TASK_COLUMNS).agg(value.sum())["value"]
    np.testing.assert_allclose(totals, 1, rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", FORECASTERS)
def test_forecaster_returns_sorted_unrounded_quantiles_without_lookahead(counts, name):
    origin = 150

    def predict_quantiles(frame):
        (panel,) = build_panels(bouts.read(frame), ["rain"])
        return create_forecaster(name, panel, ForecastRecipe()).predict_quantiles(origin, 2)

    quantiles = predict_quantiles(counts)
    assert quantiles.shape == (4, len(QUANTILE_GRID))
    assert (np.diff(quantiles, prepend=0) >= 0).all()
    assert (quantiles % 1 > 0).any()
    history = counts.filter(pl.col("time") <= counts["time"][origin])
    np.testing.assert_allclose(predict_quantiles(history), quantiles)


def test_any_registered_forecaster_can_be_backtested(counts):
    from_day = (date(2022, 9, 1) - date(1970, 1, 1)).days
    result = make_forecast(bouts.read(counts), ForecastRecipe(), 2, from_day, 0, 1, "persistence")
    assert result.scores["relative_wis"] == 1
    assert not result.scores["climate"]["helps"]
    assert (result.table.filter(target="cases")["value"] % 1 == 0).all()


@pytest.mark.parametrize(
    ("levels", "expected", "note_count"),
    [
        (Levels(), Levels(per=0, quantiles=TERCILES), 1),
        (Levels(per=0), Levels(per=0), 0),
        (Levels(quantiles=[0.9]), Levels(per=0, quantiles=[0.9]), 0),
        (Levels(names="a,b,c"), Levels(per=0, quantiles=TERCILES, names="a,b,c"), 1),
        (Levels(cuts=[5], names="a,b"), Levels(cuts=[5], per=0, quantiles=TERCILES), 1),
    ],
)
def test_incidence_levels_become_terciles_without_population(levels, expected, note_count):
    assert levels.resolve_population(has_population=True) == (levels, [])
    actual, notes = levels.resolve_population(has_population=False)
    assert (actual, len(notes)) == (expected, note_count)


def test_table_has_hubverse_columns_and_calendar_dates():
    months = pl.date_range(date(2020, 1, 1), date(2023, 12, 1), "1mo", eager=True)
    frame = pl.DataFrame({"time": months, "cases": 50, "population": 10**6})
    table = bouts.forecast(frame, 2).table
    assert ",".join(table.columns) == (
        "reference_date,target,horizon,location,target_end_date,output_type,output_type_id,value"
    )
    rows = table.filter(horizon=2)
    assert rows["reference_date", "target_end_date"].unique().rows() == [
        (date(2023, 12, 1), date(2024, 2, 29))
    ]
    predicted = dict(rows["output_type_id", "value"].rows())
    assert predicted["0.5"] == 50
    assert predicted["low"] > 0.95


def test_missing_row_equals_null_count(counts):
    is_missing = pl.col("time") == counts["time"][195]
    nulled = counts.with_columns(pl.when(~is_missing).then(pl.col("cases", "rain")).name.keep())
    actual = bouts.forecast(counts.filter(~is_missing)).table
    assert_frame_equal(actual, bouts.forecast(nulled).table)


def test_reporting_delay_moves_the_origin_back(counts):
    delayed = bouts.forecast(counts, 2, settings={"reporting_delay": "2w"}).table
    truncated = counts.filter(pl.col("time") <= counts["time"][-1] - timedelta(weeks=2))
    assert_frame_equal(delayed, bouts.forecast(truncated, 4).table)


def test_backtest_scores_match_the_forecast_table(counts):
    result = bouts.forecast(counts, backtest_from="2022-01-01")
    end_date = pl.col("time") + pl.duration(days=6)
    outcomes = counts.select("location", "cases", target_end_date=end_date)
    table = (
        result.table.filter(target="cases")
        .pivot("output_type_id", values="value")
        .join(outcomes, on=["location", "target_end_date"])
    )
    observed = table["cases"]
    total = (observed - table["0.5"]).abs() / 2
    for alpha, lower_name, upper_name in ((0.1, "0.05", "0.95"), (0.5, "0.25", "0.75")):
        lower, upper = table[lower_name], table[upper_name]
        total += (
            alpha / 2 * (upper - lower) + (lower - observed).clip(0) + (observed - upper).clip(0)
        )
    scores = result.scores
    assert scores["wis"] == pytest.approx(total.mean() / 2.5)
    assert scores["coverage_90"] == observed.is_between(table["0.05"], table["0.95"]).mean()
    assert 0.85 < scores["coverage_90"] < 0.96
    assert scores["relative_wis"] < 0.9 < scores["methods"]["seasonal"]["relative_wis"]


@pytest.mark.parametrize("is_informative", [True, False])
def test_climate_helps_only_if_the_covariate_is_informative(is_informative):
    counts = bouts.simulate_outbreak(8)
    if not is_informative:
        counts = counts.with_columns(rain=counts["rain"].shuffle(seed=0))
    result = bouts.forecast(counts, backtest_from="2022-01-01", settings={"refit": "8w"})
    assert result.scores["climate"]["helps"] == is_informative


def test_row_quantiles_match_numpy():
    values = np.random.default_rng(0).choice([1, 2, 5, 9, np.nan], (20, 15))
    probabilities = np.array([0, 0.3, 1])
    expected = np.nanquantile(values, probabilities, axis=1).T
    np.testing.assert_allclose(compute_row_quantiles(values, probabilities), expected)


def test_outbreak_2015_predicts_incidence_levels_from_lagged_covariates(tmp_path):
    days = pl.date_range(date(2020, 1, 2), date(2023, 1, 1), eager=True)
    rain = np.random.default_rng(0).choice([0, 1, 9], len(days) // 7 + 1).repeat(7)[: len(days)]
    frame = pl.DataFrame(
        {"time": days, "rain": rain + 0.5, "cases": np.roll(rain, 21), "population": 10**6}
    )
    settings = {"window": "7d", "step": "7d"}
    result = bouts.compare(frame, "outbreak-2015", {"covariate_lag": "0w,3w"}, settings=settings)
    assert result.split == "time"
    assert result.rows[0]["score"] < 0.5
    assert result.rows[1]["score"] == 1
    model = bouts.train(frame, "outbreak-2015", settings=settings | {"covariate_lag": "3w"})
    model.save(tmp_path / "model.bouts")
    predicted = bouts.load(tmp_path / "model.bouts").predict(frame, windows=True)
    expected = np.array(["none", "low", "high"])[rain[::7].clip(max=2)]
    assert predicted["label"].to_list() == expected[: len(predicted)].tolist()
    assert predicted["end"].max().date() > date(2023, 1, 15)


def test_outbreak_demos_print_scores(run_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "Climate helps" in run_command("demo", "outbreak").out
    assert "Macro F1" in run_command("demo", "outbreak-2015").out


@pytest.fixture
def wide_tables(counts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    counts.pivot("location", index="time", values="cases").write_csv("cases.csv")
    counts.pivot("location", index="time", values="rain").write_csv("rain.csv")
    counts["location", "population"].unique().write_csv("population.csv")


@pytest.mark.usefixtures("wide_tables")
def test_forecast_command_joins_covariate_and_population_files(run_command, counts):
    options = ("--covariates", "rain.csv", "--population", "population.csv")
    output = json.loads(
        run_command("forecast", "cases.csv", *options, "-o", "f.parquet", "--json").out
    )
    assert output["covariates"] == ["rain"]
    assert_frame_equal(pl.read_parquet("f.parquet"), bouts.forecast(counts).table)
    assert len(bouts.forecast(bouts.read("cases.csv")).latest) == 16
    assert "simulated-1" in run_command("inspect", "cases.csv", *options).out


@pytest.mark.usefixtures("wide_tables")
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("forecast cases.csv --covariates rain.csv -o rain.csv", "is an input"),
        ("forecast cases.csv --horizon 0", "horizon must be"),
        ("forecast cases.csv --backtest-from 2030-01-01", "nothing to forecast from"),
        ("forecast cases.csv --recipe outbreak-2015", "bouts train"),
        ("evaluate cases.csv --recipe outbreak-2015", "--covariates"),
        ("evaluate cases.csv --recipe outbreak", "bouts forecast"),
    ],
)
def test_commands_reject_invalid_arguments(run_command, command, message):
    assert message in run_command(*command.split(), status=2).err


def test_dengue_backtest_beats_persistence_and_is_calibrated(shared_directory):
    dengue = pl.read_csv(shared_directory / "data/dengue-dengai/weekly.csv")
    san_juan = dengue.filter(location="sj").sort("time")
    start_date = san_juan["time"][561]
    scores = bouts.forecast(san_juan, backtest_from=start_date, settings={"refit": "26w"}).scores
    assert scores["relative_wis"] <= 0.8
    assert 0.85 <= scores["coverage_90"] <= 0.95


def test_shuffled_split_inflates_the_cholera_score(shared_directory):
    path = shared_directory / "data/cholera-uvira/Dataset.csv"
    with pytest.warns(bouts.InputWarning) as warnings:
        scores = bouts.evaluate(path, "outbreak-2015", split="shuffled:4")
    assert "chol_highcov, chol_lowcov" in str(warnings[0].message)
    assert scores.macro_f1 > 0.85
    assert scores.honest["macro_f1"] < 0.4
