"""Training and predicting with further accelerometers and gyroscopes."""

import warnings

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import bouts
from bouts.experiments.evaluation import prepare_training
from tests.sensors import GYRO, WRIST, simulate_falls_with_sensors, simulate_sensors

FAST = {"classifier.rounds": 20, "smoothing": "off"}
ALL_SENSORS = FAST | {"sensors": "all"}
IN_OTHER_UNITS = [pl.col(WRIST) * 9.80665, pl.col(GYRO) * (180 / np.pi)]


@pytest.fixture(scope="module")
def samples():
    return simulate_sensors()


@pytest.fixture(scope="module")
def new_samples():
    return simulate_sensors(subjects=1, duration_s=60, seed=1)


@pytest.fixture(scope="module")
def sensor_model(samples):
    return bouts.train(samples, settings=ALL_SENSORS)


def write_sensor_files(samples, directory, columns_by_placement):
    for (subject,), rows in samples.partition_by("subject", as_dict=True).items():
        for placement, columns in columns_by_placement.items():
            (path := directory / placement / f"{subject}.csv").parent.mkdir(exist_ok=True)
            axes = dict(zip("xyz", columns, strict=True))
            rows.select("subject", "label", pl.col("time") + 1.7e9, **axes).write_csv(path)


def test_training_reports_unused_sensors_and_all_sensors_score_higher(samples, sensor_model):
    with pytest.warns(bouts.InputWarning, match='Unused sensors: gyro, wrist.*"sensors": "all"'):
        primary_only = bouts.evaluate(samples, settings=FAST)
    assert primary_only.macro_f1 < 0.6 < 0.9 < sensor_model.scores.macro_f1
    assert sensor_model.recipe.sensors == ("gyro", "wrist")
    assert sensor_model.channels == ("x", "y", "z", *GYRO, *WRIST)


def test_listed_sensor_is_the_only_one_added(samples):
    with pytest.warns(bouts.InputWarning, match=r"Unused sensors: gyro\."):
        model = bouts.train(samples, evaluate=False, settings=FAST | {"sensors": "Wrist"})
    assert [sensor.name for sensor in model.sensors] == ["acceleration", "wrist"]


def test_unknown_sensor_is_rejected_with_the_choices(samples):
    with pytest.raises(bouts.InputError, match=r"no sensor 'wirst'.*Did you mean 'wrist'"):
        bouts.train(bouts.read(samples), settings={"sensors": "wirst"})
    with pytest.raises(bouts.InputError, match=r"no sensor 'wirst'.*Did you mean 'wrist'"):
        bouts.train(samples, settings={"sensors": "wirst"})


def test_further_sensor_has_the_features_that_it_would_have_as_the_primary(samples):
    features = bouts.extract_features(samples, settings={"sensors": "wrist"})
    as_primary = bouts.extract_features(
        samples.select("subject", "time", **dict(zip("xyz", WRIST, strict=True)))
    )
    for name in ("mean_along_gravity", "x_tilt", "-3.5s_turn", "-3.5s_motion", "magnitude_std"):
        assert_allclose(features[f"wrist_{name}"], as_primary[name], atol=1e-7)


def test_gyroscope_component_along_gravity_is_the_turn_rate(samples):
    tilted = samples.rename({"x": "z", "z": "x", "gyro_x": "gyro_z", "gyro_z": "gyro_x"})
    for data in (samples, tilted):
        features = bouts.extract_features(data, settings={"sensors": "gyro"})
        rates = dict(features.group_by("label").agg(pl.median("gyro_mean_along_gravity")).rows())
        assert rates == pytest.approx({"rest": 0, "spin": 1.5, "wave": 0}, abs=0.01)


def test_augmentation_rotates_a_device_as_a_whole_and_devices_independently(samples):
    aligned = samples.with_columns(
        *(pl.col(axis).alias(f"{name} (rad/s)") for axis, name in zip("xyz", GYRO, strict=True)),
        *(pl.col(axis).alias(name) for axis, name in zip("xyz", WRIST, strict=True)),
    ).drop(GYRO)
    recipe = bouts.load_recipe("activity", {"sensors": "all", "features": "mean"})
    table = prepare_training(bouts.read(aligned), recipe).table
    means = dict(zip(table.feature_names, table.augmented.features.T, strict=True))
    assert means["x_mean"].std() > 0.1
    assert_allclose(means["gyro_x_mean"], means["x_mean"], atol=1e-6)
    assert abs(np.corrcoef(means["wrist_x_mean"], means["x_mean"])[0, 1]) < 0.5


@pytest.mark.parametrize("has_headings", [False, True])
def test_other_units_give_the_same_bouts_in_batch_and_stream(
    sensor_model, new_samples, has_headings
):
    expected = sensor_model.predict(new_samples)
    converted = new_samples.with_columns(IN_OTHER_UNITS)
    if has_headings:
        units = dict.fromkeys(WRIST, "m/s²") | dict.fromkeys(GYRO, "deg/s")
        converted = converted.rename({name: f"{name} ({unit})" for name, unit in units.items()})
    assert_frame_equal(sensor_model.predict(converted), expected, abs_tol=1e-6)
    stream = sensor_model.stream()
    tables = [*map(stream.push, converted.iter_slices(37)), stream.close()]
    assert_frame_equal(pl.concat(tables), expected, abs_tol=1e-6)


@pytest.mark.parametrize("channels", [[*WRIST, *GYRO], ["x", "y", "z", "wrist_y", "gyro_z"]])
def test_channels_listed_without_the_sensors_key_are_converted(samples, new_samples, channels):
    model = bouts.train(samples, evaluate=False, settings=FAST | {"channels": channels})
    expected = model.predict(new_samples)
    assert set(expected["label"]) == {"rest", "spin", "wave"}
    converted = new_samples.with_columns(IN_OTHER_UNITS)
    for data in (converted, bouts.read(converted)):
        assert_frame_equal(model.predict(data), expected, abs_tol=1e-6)


def test_all_sensors_needs_no_primary_accelerometer(samples, new_samples):
    model = bouts.train(samples.drop("x", "y", "z"), settings=ALL_SENSORS)
    assert model.scores.macro_f1 > 0.9
    assert "wrist_mean_along_gravity" in model.feature_names
    assert set(model.predict(new_samples)["label"]) == {"rest", "spin", "wave"}
    with pytest.raises(bouts.InputError, match='"sensors": "all"'):
        bouts.train(samples.drop("x", "y", "z"))
    with pytest.raises(bouts.InputError, match='"sensors": "all"'):
        bouts.train(bouts.read(samples.drop("x", "y", "z")))


def test_sensor_is_found_under_other_column_names(sensor_model, new_samples):
    names = {name: name.replace("wrist_", "wrist_acc_") for name in WRIST}
    renamed = new_samples.rename(names)
    for data in (renamed, bouts.read(renamed)):
        assert_frame_equal(sensor_model.predict(data), sensor_model.predict(new_samples))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.drop(WRIST), "lacks the channels wrist_x"),
        (lambda rows: rows.with_columns(pl.col(WRIST) * 256), "counts_per_g=256"),
        (lambda rows: rows.with_columns(pl.col("wrist_x") - 1), "gravity"),
    ],
)
def test_missing_or_unusable_sensor_is_rejected(sensor_model, new_samples, change, message):
    with pytest.raises(bouts.InputError, match=message):
        sensor_model.predict(change(new_samples))


def test_dropout_of_one_sensor_is_a_gap(sensor_model, new_samples):
    is_missing = pl.col("time").is_between(20, 30)
    table = sensor_model.predict(new_samples.with_columns(pl.when(~is_missing).then(pl.col(WRIST))))
    assert not len(table.filter(pl.col("start") < 29.9, pl.col("end") > 20.1))
    assert (table["end"] - table["start"]).sum() == pytest.approx(50, abs=0.1)


def test_sensors_in_separate_files_are_matched_by_placement(samples, new_samples, tmp_path):
    (training := tmp_path / "training").mkdir()
    write_sensor_files(samples, training, {"thigh": "xyz", "wrist": WRIST})
    model = bouts.train(training, settings=ALL_SENSORS)
    assert [sensor.placement for sensor in model.sensors] == ["thigh", "wrist"]
    assert model.scores.per_class["wave"]["f1"] > 0.9
    tables = []
    for name, extra in (("same", {}), ("with_waist", {"waist": ["y", "z", "x"]})):
        (directory := tmp_path / name).mkdir()
        write_sensor_files(new_samples, directory, {"thigh": "xyz", "wrist": WRIST} | extra)
        tables.append(model.predict(directory, windows=True))
    assert_frame_equal(*tables)
    (other := tmp_path / "other").mkdir()
    write_sensor_files(new_samples, other, {"chest": "xyz", "wrist": WRIST})
    with pytest.raises(bouts.InputError, match="lacks the sensor thigh"):
        model.predict(other)


def test_model_without_a_placement_predicts_each_sensor_file(model, new_samples, tmp_path):
    write_sensor_files(new_samples, tmp_path, {"thigh": "xyz", "wrist": WRIST})
    assert set(model.predict(tmp_path)["recording"]) == {"thigh/s0", "wrist/s0"}


def test_fall_detector_uses_further_accelerometers_and_reports_an_unusable_gyroscope():
    samples = simulate_falls_with_sensors(subjects=3, episodes=12)
    with pytest.warns(bouts.InputWarning, match="gyro was not used: no feature"):
        model = bouts.train(samples, "falls", settings={"sensors": "all", "classifier.trees": 30})
    assert model.recipe.sensors == ("wrist",)
    assert "wrist_turn_outline" in model.feature_names
    assert model.scores.events["sensitivity"] > 0.8


def test_signal_whose_channels_are_named_like_features_can_be_trained_on(activity_samples):
    renamed = activity_samples.rename({"x": "vedba", "y": "scay"}).drop("z")
    settings = FAST | {"channels": "vedba,scay"}
    expected = bouts.evaluate(activity_samples.drop("z").rename({"x": "a", "y": "b"}),
                              settings=FAST | {"channels": "a,b"})  # fmt: skip
    for data in (renamed, bouts.read(renamed)):
        assert bouts.evaluate(data, settings=settings).macro_f1 == expected.macro_f1


@pytest.mark.parametrize(
    ("name", "prefix", "factor"), [("spsw", "gyro", 180 / np.pi), ("selfback", "wrist", 9.80665)]
)
def test_real_sensors_raise_the_score_in_any_unit(shared_directory, name, prefix, factor):
    samples = pl.read_parquet(shared_directory / "data" / name / "samples.parquet")
    settings = {"smoothing": "off", "tilt_deg": 0, "classifier.rounds": 60}
    with warnings.catch_warnings(action="ignore", category=bouts.InputWarning):
        primary_only = bouts.evaluate(samples, settings=settings)
        model = bouts.train(samples, settings=settings | {"sensors": "all"})
        expected = model.predict(samples)
        actual = model.predict(samples.with_columns(pl.col(f"^{prefix}_.$") * factor))
    assert model.scores.macro_f1 > primary_only.macro_f1 + 0.01
    assert_frame_equal(actual.drop("confidence"), expected.drop("confidence"))


def test_raw_counts_of_a_further_sensor_work_with_the_suggested_option(sensor_model, new_samples):
    counts = new_samples.with_columns(pl.col("x", "y", "z", *WRIST) * 256)
    actual = sensor_model.predict(bouts.read(counts, counts_per_g=256))
    assert_frame_equal(actual, sensor_model.predict(new_samples), abs_tol=1e-6)
