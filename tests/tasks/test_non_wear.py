"""Unworn time is labelled `not_worn` alike by inspect, predict, streams and scores."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import bouts
from tests.streaming import predict_by_stream, split_frame
from tests.wear import (
    RATE_HZ,
    SETTINGS,
    TILTED,
    get_wear_model,
    join_parts,
    simulate_still,
    simulate_worn,
    sum_label_s,
)

TIME = pl.col("time")


def simulate_table_day(still_s=3900):
    return join_parts(simulate_worn(120), simulate_still(still_s), simulate_worn(120, seed=1))


def test_time_on_a_table_is_not_worn_in_bouts_windows_and_inspect():
    samples, model = simulate_table_day(), get_wear_model()
    ((start, end, confidence),) = (
        model.predict(samples).filter(label="not_worn").select("start", "end", "confidence").rows()
    )
    assert (start, end, confidence) == (pytest.approx(120, abs=1), pytest.approx(4020, abs=3), 0)
    windows = model.predict(samples, windows=True)
    is_inside = (windows["start"] + 1).is_between(start, end)
    assert ((windows["label"] == "not_worn") == is_inside).all()
    (record,) = bouts.inspect(samples)
    assert record["not_worn"] == [{"start": 120, "end": 4020, "duration_s": 3900}]


@pytest.mark.parametrize(
    ("still", "is_not_worn"),
    [
        ({"duration_s": 3500}, False),
        ({"duration_s": 4500, "gravity": TILTED}, False),
        ({"duration_s": 5500, "gravity": TILTED}, True),
        ({"duration_s": 7200, "breathing_g": 0.008}, False),
    ],
)
def test_only_stillness_that_no_sleeper_shows_is_not_worn(still, is_not_worn):
    samples = join_parts(simulate_worn(60), simulate_still(**still))
    assert ("not_worn" in get_wear_model().predict(samples)["label"]) == is_not_worn
    assert bool(bouts.inspect(samples)[0]["not_worn_s"]) == is_not_worn


def test_a_turn_during_a_dropout_ends_the_stillness():
    samples = join_parts(simulate_still(2400), simulate_still(2400, (0, 0, -1)))
    assert not bouts.inspect(samples.filter(~TIME.is_between(2395, 2410)))[0]["not_worn_s"]


@pytest.mark.parametrize("seed", range(3))
def test_a_stream_revises_its_bouts_to_those_of_predict(seed):
    rng, model = np.random.default_rng(seed), get_wear_model()
    samples = join_parts(
        simulate_worn(60, seed),
        simulate_still(300, TILTED),
        simulate_worn(30, seed),
        simulate_still(3700),
        simulate_worn(30, seed),
        simulate_still(200),
    )
    for start_s in rng.uniform(0, 4300, 6):  # dropouts, which do not end the stillness
        samples = samples.filter(~TIME.is_between(start_s, start_s + 5))
    expected = model.predict(samples)
    assert sum_label_s(expected, "not_worn") > 3650
    chunks = split_frame(samples, rng.integers(0, len(samples), 150))
    assert_frame_equal(predict_by_stream(model, chunks), expected, check_exact=True)


def test_the_current_bout_of_a_stream_becomes_not_worn_from_its_start():
    samples, stream = simulate_table_day(), get_wear_model().stream()
    returned = stream.push(samples.filter(TIME < 3600))
    assert stream.current.label != "not_worn"
    assert returned["end"].max() < 121
    stream.push(samples.filter(TIME.is_between(3600, 3800)))
    assert (stream.current.label, stream.current.start) == ("not_worn", pytest.approx(120, abs=1))


def test_a_stream_returns_a_still_bout_once_the_data_has_stopped():
    stream = get_wear_model().stream()
    assert stream.push(join_parts(simulate_still(100))).is_empty()
    assert stream.advance(200)["end"].to_list()[-1:] == [100]


def test_labelled_time_that_is_not_worn_counts_as_wrong():
    samples = simulate_table_day().with_columns(label=pl.when(TIME < 300).then(pl.lit("lying")))
    scores = bouts.evaluate(samples, get_wear_model())
    assert scores.not_worn_share == pytest.approx(180 / 300, abs=0.01)


@pytest.mark.parametrize(("name", "still_s"), [("Non-wear", 100), ("shelf", 3700)])
def test_a_model_that_learned_non_wear_keeps_its_own_label(name, still_s):
    worn = bouts.simulate_activity(2, 120, RATE_HZ).with_columns(recording="subject")
    shelf = join_parts(simulate_still(still_s)).with_columns(
        subject=pl.lit("simulated-1"), recording=pl.lit("shelf"), label=pl.lit(name)
    )
    model = bouts.train(pl.concat([worn, shelf], how="diagonal"), settings=SETTINGS, evaluate=False)
    assert sum_label_s(model.predict(simulate_table_day()), name) > 3800


def test_not_worn_can_be_turned_off_for_a_saved_model(tmp_path):
    get_wear_model().save(path := tmp_path / "m.bouts")
    table = bouts.load(path, {"not_worn": "off"}).predict(simulate_table_day())
    assert "not_worn" not in table["label"]


def test_untrained_and_released_models_label_non_wear(request):
    stored_path = request.path.parents[1] / "pipeline/stored/cattle-format1.bouts"
    samples = join_parts(simulate_still(4300))
    for model in (bouts.load(stored_path), bouts.load("cattle-2017")):
        assert model.predict(samples)["label"].to_list() == ["not_worn"]


def test_no_labelled_time_of_real_daily_life_is_not_worn(shared_directory):
    samples = pl.read_parquet(shared_directory / "data/sens-thigh/samples.parquet")
    intervals = [
        (record["recording"], item["start"], item["end"])
        for record in bouts.inspect(samples.drop("label", "condition"))
        for item in record["not_worn"]
    ]
    assert sum(end - start for _, start, end in intervals) > 10 * 3600
    for recording, start, end in intervals:
        inside = samples.filter(pl.col("t").is_between(start, end), recording=recording)
        assert inside["label"].is_null().all()
