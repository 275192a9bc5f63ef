from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bouts
from bouts.features import casas
from tests.falls import TIME, get_detector, get_held_out_falls
from tests.features.casas_reference import compute_reference_features, make_random_events

KEY_COLUMNS = ["subject", "recording", "start", "end"]


def get_feature_matrix(table):
    return table.drop(*KEY_COLUMNS, "label").to_numpy()


def assert_features_reproduce_windows(model, data):
    """The model's classifier must map the extracted features to the probabilities of `predict`."""
    model = replace(model, pipeline=replace(model.pipeline, postprocessors=()))
    table, windows = bouts.extract_features(data, model), model.predict(data, windows=True)
    assert table.columns == [*KEY_COLUMNS, "label", *model.feature_names]
    assert len(table) > 0
    assert table[KEY_COLUMNS].equals(windows[KEY_COLUMNS])
    probabilities = model.pipeline.classifier.predict(
        np.ascontiguousarray(get_feature_matrix(table))
    )
    assert_array_equal(probabilities, windows.select(pl.col("^p_.*$")).to_numpy())


def test_each_window_has_float32_features_and_the_label_at_its_centre(held_out_samples):
    table = bouts.extract_features(held_out_samples)
    assert table["start"].to_list() == list(range(89))
    assert table["label"].equals(held_out_samples["label"][50:4451:50])
    assert set(table.drop(*KEY_COLUMNS, "label").dtypes) == {pl.Float32}


def test_unlabelled_data_gives_the_same_features_and_null_labels(held_out_samples):
    labelled = bouts.extract_features(held_out_samples)
    unlabelled = bouts.extract_features(held_out_samples.drop("label"))
    assert unlabelled.equals(labelled.with_columns(label=pl.lit(None, pl.String)))


def test_windows_far_from_any_label_are_included(activity_samples):
    samples = activity_samples.with_columns(label=pl.when(TIME < 10).then("label"))
    table = bouts.extract_features(samples, settings={"features": "mean"})
    assert (len(table), table["label"].count()) == (4 * 239, 4 * 9)


def test_labels_are_mapped_by_the_recipe(activity_samples):
    settings = {"features": "mean", "labels.rename.lying": "still", "labels.ignore": "stairs"}
    labels = bouts.extract_features(activity_samples, settings=settings)["label"]
    assert set(labels) == {None, "running", "sitting", "standing", "still", "walking"}


@pytest.mark.parametrize("features", [["time"], ["frequency", "hjorth"], ["gravity"]])
def test_evenly_spaced_samples_give_the_values_of_window_features(held_out_samples, features):
    settings = {"features": features, "magnitude": False}
    actual = bouts.extract_features(held_out_samples, settings=settings)
    xyz = held_out_samples.select("x", "y", "z")
    expected = bouts.window_features(xyz, 50, "2s", "1s", features)
    names = actual.drop(*KEY_COLUMNS, "label").columns
    assert actual[names].equals(expected[names].cast(pl.Float32))


def test_a_model_gives_the_features_of_its_recipe(model, held_out_samples):
    assert bouts.extract_features(held_out_samples, model).equals(
        bouts.extract_features(held_out_samples, "activity", jobs=1)
    )


def test_a_model_gives_the_input_of_its_classifier(activity_samples, held_out_samples):
    settings = {"window": "3s", "smoothing": "off", "classifier.rounds": 10}
    model = bouts.train(activity_samples, evaluate=False, settings=settings)
    assert_features_reproduce_windows(
        model, held_out_samples.with_columns(pl.col("x", "y", "z") * 9.81)
    )


def test_a_model_takes_no_settings(model, held_out_samples):
    with pytest.raises(bouts.InputError, match="settings are fixed, but got window"):
        bouts.extract_features(held_out_samples, model, settings={"window": "4s"})


def test_a_home_gives_one_row_per_event_and_tick():
    events, settings = bouts.simulate_home(2), {"classifier.rounds": 5, "smoothing": "off"}
    model = bouts.train(events, "home", evaluate=False, settings=settings)
    assert_features_reproduce_windows(model, events)
    table = bouts.extract_features(events, "home")
    assert table.equals(bouts.extract_features(events, model))
    assert set(table["label"].drop_nulls()) == set(model.classes)


def test_unlabelled_events_give_the_casas_features():
    events = make_random_events(200, 0)
    table = bouts.extract_features(events, "home-2021")
    assert table.columns[5:] == list(casas.get_feature_names(casas.LOCATIONS))
    expected = compute_reference_features(events.rows())
    assert_allclose(get_feature_matrix(table), expected, rtol=1e-6, atol=1e-5)


def test_a_detector_gives_one_row_per_impact():
    samples = get_held_out_falls()
    assert_features_reproduce_windows(get_detector("trained"), samples)
    table = bouts.extract_features(samples, "falls")
    assert set(table["label"].drop_nulls()) == {"fall", "no fall"}
    assert len(table.filter(label="fall")) == 3
    assert bouts.extract_features(samples.drop("label"), "falls")["label"].is_null().all()


def test_a_detector_gives_an_empty_table_for_data_without_impacts():
    table = bouts.extract_features(get_held_out_falls().head(200), "falls")
    assert table.is_empty()
    assert table.schema == bouts.extract_features(get_held_out_falls(), "falls").schema
