import numpy as np
import polars as pl
import pytest

import bouts
from tests.falls import get_held_out_falls


def test_every_public_name_can_be_imported():
    names = [name for name in bouts.__all__ if name != "__version__"]
    assert [getattr(bouts, name).__name__ for name in names] == names
    assert isinstance(bouts.__version__, str)


def test_predict_takes_the_name_of_an_untrained_model():
    samples = get_held_out_falls()
    table = bouts.predict("falls", samples)
    assert table["label"].to_list() == ["fall"] * 3
    assert table.equals(bouts.load("falls").predict(samples))


@pytest.mark.parametrize("convert_path", [str, lambda path: path], ids=["str", "Path"])
def test_predict_takes_the_path_of_a_model_file(model, model_path, held_out_samples, convert_path):
    table = bouts.predict(convert_path(model_path), held_out_samples, windows=True)
    assert table.equals(model.predict(held_out_samples, windows=True))


def test_predict_rejects_the_name_of_a_recipe_that_needs_training(held_out_samples):
    with pytest.raises(bouts.InputError, match=r"no model file activity.*bouts\.train"):
        bouts.predict("activity", held_out_samples)


def test_feature_importances_are_sorted_fractions_and_are_saved(model, model_path):
    table = model.feature_importances
    assert table.columns == ["feature", "importance"]
    assert sorted(table["feature"]) == sorted(model.feature_names)
    assert table["importance"].is_sorted(descending=True)
    assert table["importance"].min() >= 0
    assert table["importance"].sum() == pytest.approx(1)
    assert bouts.load(model_path).feature_importances.equals(table)


def test_the_only_informative_feature_has_the_highest_importance():
    generator, label = np.random.default_rng(0), np.arange(10_000) // 500 % 2
    first, second, third = generator.normal(size=(3, len(label)))
    columns = {"time": np.arange(len(label)) / 50, "a": first, "b": second + label, "c": third}
    settings = {"channels": "a,b,c", "features": "mean", "classifier.rounds": 10}
    model = bouts.train(pl.DataFrame(columns | {"label": label}), evaluate=False, settings=settings)
    feature, importance = model.feature_importances.row(0)
    assert (feature, importance) == ("b_mean", pytest.approx(1, abs=0.1))


def test_feature_importances_is_none_for_a_classifier_without_them():
    assert bouts.load("falls").feature_importances is None
