"""Models that earlier versions wrote, from simulated data. Add to these; never rewrite them."""

import json
import zipfile
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import bouts
from bouts.cli.demo import DEMOS

STORED_DIRECTORY = Path(__file__).parent / "stored"
MODEL_PATHS = sorted(STORED_DIRECTORY.glob("*.bouts"))
CLASSIFIER_PATHS = [path for path in MODEL_PATHS if not path.name.startswith("rotation")]
pytestmark = pytest.mark.filterwarnings("ignore::bouts.InputWarning")


def get_data_path(model_path):
    """Return the input that the stored output of `model_path` was predicted from."""
    path = STORED_DIRECTORY / f"simulated-{model_path.name.split('-')[0]}.parquet"
    return path if path.exists() else STORED_DIRECTORY / "simulated.parquet"


@pytest.mark.parametrize("path", MODEL_PATHS, ids=lambda path: path.stem)
def test_a_stored_model_reproduces_its_stored_output(path):
    table = bouts.load(path).predict(get_data_path(path))
    expected = pl.read_csv(path.with_suffix(".csv"), schema=table.schema)
    assert_frame_equal(table, expected, abs_tol=1e-3)


@pytest.mark.parametrize("path", CLASSIFIER_PATHS, ids=lambda path: path.stem)
def test_a_stored_model_reproduces_its_stored_probabilities(path):
    table = bouts.load(path).predict(get_data_path(path), windows=True)
    expected = pl.read_parquet(path.with_suffix(".windows.parquet"))
    assert_frame_equal(table.head(len(expected)), expected, abs_tol=1e-6, rel_tol=0)


def test_a_format_1_model_warns_that_it_does_not_convert_further_sensors():
    path = STORED_DIRECTORY / "sensors-format1.bouts"  # trained with the wrist in m/s²
    with pytest.warns(bouts.InputWarning, match="does not store the units of the sensors gyro, wr"):
        bouts.load(path).predict(get_data_path(path))


@pytest.mark.parametrize("path", CLASSIFIER_PATHS, ids=lambda path: path.stem)
def test_a_stored_model_keeps_its_scores_and_training_metadata(path):
    model = bouts.load(path)
    with zipfile.ZipFile(path) as archive:
        metadata = json.loads(archive.read("bouts.json"))
    is_forward = path.name.startswith(("home", "outbreak"))
    assert model.scores.split == ("time" if is_forward else "subject")
    assert {key: model.scores[key] for key in metadata["scores"]} == metadata["scores"]
    assert model.scores.claim in str(model.scores)
    for key in ("classes", "feature_names", "class_windows", "trained_on", "importances"):
        assert list(getattr(model, key) or ()) == (metadata[key] or [])


@pytest.mark.parametrize("path", MODEL_PATHS, ids=lambda path: path.stem)
def test_a_stored_model_gives_the_same_output_after_saving_it_again(path, tmp_path):
    model, data_path = bouts.load(path), get_data_path(path)
    model.save(tmp_path / "m.bouts")
    assert bouts.load(tmp_path / "m.bouts").predict(data_path).equals(model.predict(data_path))


def test_every_recipe_that_makes_a_model_has_a_stored_model():
    assert {bouts.load(path).recipe.name for path in MODEL_PATHS} == set(DEMOS) - {"outbreak"}
