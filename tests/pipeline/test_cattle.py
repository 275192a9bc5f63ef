"""Models of cattle collars, from samples to bouts."""

import json

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.spatial.transform import Rotation

import bouts
from tests.streaming import predict_by_stream

NO_CONTEXT = {"context.past": "0s", "context.delay": "0s"}


@pytest.fixture(scope="module")
def collar_samples():
    return bouts.simulate_collars(3, 7200)


@pytest.fixture(scope="module")
def three_behaviours():
    """Ten minutes each of feeding, standing and lying, by the published thresholds."""
    x = np.repeat([0.1, 0, 0], 6000) * (-1) ** np.arange(18_000)
    y = np.repeat([0.0, 0.05, 0.0], 6000)
    return pl.DataFrame({"time": np.arange(18_000) / 10, "x": x, "y": y, "z": 1.0})


def test_bouts_are_invariant_to_collar_orientation_and_chunking(collar_samples):
    model = bouts.train(collar_samples, "cattle", evaluate=False)
    samples = bouts.simulate_collars(1, 1800, seed=5)
    x, y, z = Rotation.from_rotvec([2, -1, 0.5]).apply(samples.select("x", "y", "z").to_numpy()).T
    expected = model.predict(samples)
    assert_frame_equal(model.predict(samples.with_columns(x=-x, y=y, z=z)), expected, abs_tol=1e-4)
    chunks = samples.with_columns(recording=pl.lit("data")).iter_slices(77)
    assert_frame_equal(predict_by_stream(model, chunks), expected)


def test_the_published_thresholds_need_no_training(three_behaviours):
    table = bouts.load("cattle-2017").predict(three_behaviours)
    assert table["label"].to_list() == ["feeding", "standing", "lying"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (["collar.sign=-1"], ["feeding", "lying"]),
        (["collar.axis=z"], ["feeding", "standing"]),
        (["window=5min", "classifier.criterion=sensitivity"], ["feeding", "standing"]),
        (["window=1min", "classifier.thresholds=0.2,0.02"], ["lying", "standing", "lying"]),
    ],
)
def test_the_predict_command_applies_settings_to_the_untrained_model(
    three_behaviours, run_command, write_file, settings, expected
):
    path = write_file("cow.csv", three_behaviours.write_csv())
    options = [f"--set={setting}" for setting in settings]
    output = run_command("predict", "cattle-2017", path, "--json", *options)
    assert [bout["label"] for bout in json.loads(output.out)["bouts"]] == expected


def test_the_predict_command_rejects_a_window_without_published_thresholds(
    three_behaviours, run_command, write_file
):
    path = write_file("cow.csv", three_behaviours.write_csv())
    output = run_command("predict", "cattle-2017", path, "--set=window=1min", status=2)
    assert "has thresholds for" in output.err


def test_a_table_of_vedba_and_scay_is_equivalent_to_its_samples(collar_samples, write_file):
    samples = collar_samples.filter(subject="simulated-1")
    xyz = samples.select("x", "y", "z")
    table = bouts.window_features(xyz, 10, "1min", "1min", ["vedba", "scay"]).select(
        time=samples["time"][::600],
        VeDBA="vedba",
        SCAY="scay",
        behaviour=samples["label"][300::600],
    )
    from_samples, from_table = (
        bouts.train(data, "cattle-2017", evaluate=False, settings=NO_CONTEXT | {"window": "1min"})
        for data in (samples, table)
    )
    np.testing.assert_array_equal(
        from_samples.pipeline.classifier.predictor.thresholds,
        from_table.pipeline.classifier.predictor.thresholds,
    )
    columns = ("start", "end", "label")
    expected = from_table.predict(samples).select(columns)
    assert from_samples.predict(table).select(columns).equals(expected)
    without_times = bouts.read(write_file("t.csv", table.drop("time").write_csv(separator=";")))
    assert bouts.evaluate(without_times, "cattle-2017", split="time:0.7").windows == 36
    with pytest.raises(bouts.InputError, match="holds features"):
        bouts.train(table, "cattle")


def test_user_labels_are_renamed_to_the_three_behaviours(collar_samples, tmp_path):
    names = {"feeding": "Grazing", "lying": "rest"}
    samples = collar_samples.with_columns(pl.col("label").replace(names))
    with pytest.raises(bouts.InputError, match=r"labels\.rename"), pytest.warns(match="rest"):
        bouts.evaluate(samples, "cattle-2017")
    settings = {"labels.rename.rest": "lying", "window": "1min"}
    scores = bouts.evaluate(samples, "cattle-2017", settings=settings, report=tmp_path / "r.html")
    assert list(scores.per_class) == ["feeding", "lying", "standing"]
    assert scores.macro_f1 > 0.7
    assert (tmp_path / "r.html").read_text().count("best pair") == 4


@pytest.mark.filterwarnings("ignore::bouts.InputWarning")
def test_macro_f1_on_real_collars_without_context(shared_directory):
    settings = NO_CONTEXT | {"labels.keep": "grazing,lying,standing"}
    path = shared_directory / "data/cattle-wasp/imu.parquet"
    assert bouts.evaluate(path, "cattle", split="subject:7", settings=settings).macro_f1 >= 0.76


def test_the_window_is_lengthened_for_a_real_collar_with_an_11_s_period(shared_directory):
    path = shared_directory / "data/cattle-heifer-day/day.csv"
    settings = {"labels.rename.lying r*": "lying"}
    with pytest.warns(bouts.InputWarning, match="window is 55s"):
        scores = bouts.evaluate(path, "cattle", split="time:0.7", settings=settings)
    lying = scores.per_class["lying"]
    assert lying["predicted_share"] == pytest.approx(lying["share"], abs=0.05)
