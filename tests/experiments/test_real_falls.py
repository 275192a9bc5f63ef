"""The bounds are slightly below the published results, which vary by a fall or two by seed."""

import polars as pl
import pytest

import bouts

SISFALL_SETTINGS, MOBIFALL_SETTINGS = {"events": "F0*,F1*"}, {"events": "FOL,FKL,BSC,SDL"}


@pytest.fixture(scope="module")
def sisfall(shared_directory):
    return bouts.read(shared_directory / "data/sisfall/*.parquet")


@pytest.fixture(scope="module")
def mobifall(shared_directory):
    return bouts.read(shared_directory / "data/mobifall/samples.parquet")


def test_the_untrained_detector_finds_falls_at_the_waist_and_in_a_pocket(sisfall, mobifall):
    cases = ((sisfall, SISFALL_SETTINGS, 1371), (mobifall, MOBIFALL_SETTINGS, 228))
    for data, settings, fall_count in cases:
        events = bouts.evaluate(data, bouts.load("falls"), settings=settings).events
        assert events["falls"] == fall_count
        assert events["sensitivity"] >= 0.95
        assert events["false_alarms_per_hour"] <= 8


def test_a_detector_generalizes_to_another_device_and_its_scores_agree_with_predict(
    shared_directory, sisfall, mobifall
):
    model = bouts.train(sisfall, "falls", evaluate=False, settings=SISFALL_SETTINGS)
    events = bouts.evaluate(mobifall, model, settings=MOBIFALL_SETTINGS).events
    assert events["sensitivity"] >= 0.96
    assert events["false_alarms_per_hour"] <= 6.5
    samples = pl.read_parquet(shared_directory / "data/mobifall/samples.parquet")
    at_25_hz = samples.filter((pl.col("t") * 25).floor().is_first_distinct().over("recording"))
    assert bouts.evaluate(at_25_hz, model, settings=MOBIFALL_SETTINGS).events["sensitivity"] >= 0.93
    recordings = model.predict(mobifall)["recording"]
    is_fall = recordings.str.contains("FOL|FKL|BSC|SDL")
    assert recordings.filter(is_fall).n_unique() == events["caught"]
    assert (~is_fall).sum() == events["false_alarms"]


def test_macro_f1_of_the_kinds_of_fall_on_mobifall(mobifall):
    events = bouts.evaluate(mobifall, "falls", settings=MOBIFALL_SETTINGS).events
    assert events["kinds"]["macro_f1"] >= 0.9
