"""Input that is unlike the training data is labelled `unknown`."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from polars.testing import assert_frame_equal
from scipy.stats import norm

import bouts
from bouts.estimators.mixture import Mixture, Projection
from tests.conftest import QUICK_SETTINGS
from tests.streaming import predict_by_stream, split_frame
from tests.wear import sum_label_s

TIME, XYZ = pl.col("time"), pl.col("x", "y", "z")
pytestmark = pytest.mark.filterwarnings("ignore::bouts.InputWarning")


def measure_unknown_fraction(model, samples):
    table = model.predict(samples)
    return sum_label_s(table, "unknown") / (table["end"] - table["start"]).sum()


def move_device(samples):
    """Exchange all axes, as at another placement."""
    return samples.with_columns(x="y", y=-pl.col("z"), z=-pl.col("x"))


def test_new_subjects_are_known(model):
    assert measure_unknown_fraction(model, bouts.simulate_activity(6, 200, seed=5)) <= 0.02


@pytest.mark.parametrize(
    "transform",
    [
        move_device,
        lambda samples: samples.with_columns(XYZ * 1.5),
        lambda samples: samples.with_columns(y=2.8 + pl.col("y") / 100),
    ],
    ids=["placement", "unit", "out of range"],
)
def test_unfamiliar_input_is_unknown(model, held_out_samples, transform):
    data = bouts.read(transform(held_out_samples), unit="g")
    assert measure_unknown_fraction(model, data) >= 0.85


def test_a_stuck_axis_is_unknown_while_the_others_move(model):
    samples = bouts.simulate_activity(1, 600, seed=3).filter(label="walking")
    stuck = samples.with_columns(x=pl.lit(0.01), time=pl.int_range(pl.len()) / 50)
    assert measure_unknown_fraction(model, stuck) >= 0.85
    (record,) = bouts.inspect(stuck)
    assert {(fault["axis"], fault["kind"]) for fault in record["faults"]} == {("x", "stuck")}


def test_an_axis_that_was_constant_in_training_is_no_fault(activity_samples, held_out_samples):
    flat = {"x": pl.lit(0.0)}
    model = bouts.train(
        activity_samples.with_columns(**flat), settings=QUICK_SETTINGS, evaluate=False
    )
    assert measure_unknown_fraction(model, held_out_samples.with_columns(**flat)) <= 0.02


def test_a_withheld_behaviour_is_unknown_and_counts_as_wrong(activity_samples):
    settings = QUICK_SETTINGS | {"labels.ignore": "running"}
    model = bouts.train(activity_samples, settings=settings, evaluate=False)
    samples = bouts.simulate_activity(3, 300, seed=5)
    samples = samples.with_columns(pl.col("label").replace("running", "new"))
    scores = bouts.evaluate(samples, model)
    labels, matrix = scores.confusion["labels"], np.array(scores.confusion["matrix"])
    new_s = matrix[labels.index("new")]
    assert new_s[labels.index("unknown")] > 0.5 * new_s.sum()
    assert scores.unknown_share == pytest.approx(matrix[:, labels.index("unknown")].sum() / 900)
    assert scores.accuracy <= 1 - scores.unknown_share


def test_a_stream_gives_the_same_unknown_bouts(model, held_out_samples):
    is_moved = TIME.is_between(30, 55)
    samples = pl.concat(
        [held_out_samples.filter(~is_moved), move_device(held_out_samples.filter(is_moved))]
    ).sort("time")
    expected = model.predict(samples)
    ((start, end),) = expected.filter(label="unknown").select("start", "end").rows()
    assert (start, end) == (pytest.approx(33, abs=4), pytest.approx(60, abs=7))
    chunks = split_frame(samples, np.random.default_rng(0).integers(0, len(samples), 60))
    assert_frame_equal(predict_by_stream(model, chunks), expected, check_exact=True)


def test_unknown_off_gives_the_nearest_label_with_the_same_probabilities(
    model, model_path, held_out_samples, run_command, tmp_path
):
    move_device(held_out_samples).write_csv(path := tmp_path / "moved.csv")
    assert "unknown" in run_command("predict", model_path, path).out
    assert "unknown" not in run_command("predict", model_path, path, "--set", "unknown=off").out
    marked = model.predict(path, windows=True)
    nearest = bouts.load(model_path, {"unknown": False}).predict(path, windows=True)
    assert marked.select("^p_.*$").equals(nearest.select("^p_.*$"))
    assert marked.filter(label="unknown")["confidence"].unique().to_list() == [0]
    assert bouts.evaluate(path, model, settings={"unknown": "off"}).unknown_share == 0


def test_unknown_cannot_be_turned_on_after_training(activity_samples, tmp_path):
    settings = QUICK_SETTINGS | {"unknown": "off"}
    bouts.train(activity_samples, settings=settings, evaluate=False).save(tmp_path / "m.bouts")
    with pytest.raises(bouts.InputError, match="trained without unknown"):
        bouts.load(tmp_path / "m.bouts", {"unknown": True})


def test_unknown_never_replaces_a_fall(activity_samples, held_out_samples):
    samples = activity_samples.with_columns(pl.col("label").replace("running", "fall"))
    model = bouts.train(samples, settings=QUICK_SETTINGS, evaluate=False)
    violent = bouts.read(held_out_samples.with_columns(XYZ * 3 - 2 * XYZ.mean()), unit="g")
    windows = model.predict(violent, windows=True)
    is_fall = windows["p_fall"] == windows.select("^p_.*$").max_horizontal()
    assert is_fall.any() and "unknown" in windows["label"]
    assert (windows.filter(is_fall)["label"] == "fall").all()


@pytest.mark.parametrize("seed", range(3))
def test_mixture_kernels_equal_their_reference(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(rng.integers(0, 3, (300, 1)), 1, (300, 7)) ** np.array([1, 2, 1, 2, 1, 1, 2])
    projection = Projection.fit(x).select(np.array([0, 1, 3, 5]))
    values = np.where(x.min(axis=0) >= 0, np.sqrt(np.abs(x)), x)[:, [0, 1, 3, 5]]
    points = projection.apply(x)
    assert_allclose(points, (values - values.mean(axis=0)) / values.std(axis=0), atol=1e-5)
    means, variances = mixture = Mixture.fit(points, seed)
    likelihoods = norm.logpdf(points[:, :, None], means, np.sqrt(variances)).sum(axis=1)
    components, distances = mixture.match(points)
    assert_array_equal(components, likelihoods.argmax(axis=1))
    squares = np.square(points - means.T[components]) / variances.T[components]
    assert_allclose(distances, squares.mean(axis=1), rtol=1e-4)


def test_a_real_thigh_model_knows_new_thighs_but_not_wrists_or_jogging(shared_directory):
    samples = pl.read_parquet(shared_directory / "data/selfback/samples.parquet")
    is_test = pl.col("subject").is_in(sorted(samples["subject"].unique())[1::3])
    thigh = samples.drop("^wrist_.$")
    settings = {"classifier.rounds": 5, "labels.ignore": "jogging", "smoothing": "off"}
    model = bouts.train(thigh.filter(~is_test), settings=settings, evaluate=False)
    wrist = samples.filter(is_test).select("recording", "t", x="wrist_x", y="wrist_y", z="wrist_z")
    is_jogging = pl.col("label") == "jogging"
    assert measure_unknown_fraction(model, thigh.filter(is_test, ~is_jogging)) <= 0.02
    assert measure_unknown_fraction(model, thigh.filter(is_test, is_jogging)) >= 0.5
    assert measure_unknown_fraction(model, wrist.drop_nulls()) >= 0.85
