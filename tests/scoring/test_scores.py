import copy
import json
import pickle

import polars as pl
import pytest
from sklearn.metrics import accuracy_score, f1_score

import bouts
from tests.conftest import QUICK_SETTINGS
from tests.falls import get_detector


@pytest.fixture(scope="module")
def scores(activity_samples):
    return bouts.evaluate(activity_samples, settings=QUICK_SETTINGS, jobs=1)


def assert_predictions_reproduce_scores(scores):
    truth, predicted = scores.predictions["true_label"], scores.predictions["predicted_label"]
    probabilities = scores.predictions.select("^p_.*$")
    nearest = pl.Series([name[2:] for name in probabilities.columns])
    nearest = nearest.gather(probabilities.to_numpy().argmax(axis=1))
    predicted = nearest.zip_with(predicted == "unknown", predicted)
    assert len(truth) == scores.windows
    expected = scores.by_window or scores
    assert accuracy_score(truth, predicted) == pytest.approx(expected["accuracy"])
    macro_f1 = f1_score(truth, predicted, labels=truth.unique(), average="macro")
    assert macro_f1 == pytest.approx(expected["macro_f1"])


def test_scores_have_a_baseline_an_interval_and_every_window(scores):
    assert scores.macro_f1 > 0.7 > 0.2 > scores.baseline["macro_f1"]
    low, high = scores.interval["macro_f1"]
    assert low < scores.macro_f1 < high
    assert sum(map(sum, scores.confusion["matrix"])) == pytest.approx(4 * 240)
    assert (scores.scored_s, scores.windows) == (pytest.approx(4 * 240), 4 * 239)
    assert len(scores.per_subject) == 4


def test_model_scores_equal_those_of_evaluate_with_any_thread_count(model, scores):
    assert isinstance(model.scores, bouts.Scores)
    assert model.scores == scores
    assert model.scores.predictions.equals(scores.predictions)


def test_scores_work_as_a_dict(model):
    scores = model.scores
    assert scores["macro_f1"] == scores.get("macro_f1") == scores.macro_f1
    assert scores.get("predictions", "absent") == "absent"
    assert json.loads(json.dumps(scores, allow_nan=False)) == scores == scores.to_dict()
    assert type(scores.to_dict()) is dict


def test_to_dict_returns_a_deep_copy(scores):
    scores.to_dict()["per_class"].clear()
    assert scores.per_class


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_scores_can_be_copied_and_pickled(model, clone):
    cloned = clone(model.scores)
    assert isinstance(cloned, bouts.Scores)
    assert (cloned, cloned.macro_f1) == (model.scores, model.scores["macro_f1"])
    assert str(cloned) == str(model.scores)
    assert cloned.predictions.equals(model.scores.predictions)


def test_a_loaded_model_has_the_scores_without_predictions(model, model_path):
    loaded = bouts.load(model_path).scores
    assert isinstance(loaded, bouts.Scores)
    assert (loaded, loaded.macro_f1) == (model.scores, model.scores["macro_f1"])
    assert (str(loaded), loaded.predictions) == (str(model.scores), None)
    assert json.dumps(loaded) == json.dumps(model.scores)


def test_predictions_reproduce_the_scores_with_scikit_learn(scores):
    assert_predictions_reproduce_scores(scores)
    for (subject,), rows in scores.predictions.group_by("subject"):
        assert len(rows) == scores.per_subject[subject]["windows"]
        assert [scores.folds[index]["held_out"] for index in rows["fold"].unique()] == [subject]


def test_predictions_have_the_true_label_and_probabilities_of_each_window(
    scores, model, activity_samples
):
    predictions = scores.predictions
    probability_names = [f"p_{label}" for label in model.classes]
    assert predictions.columns == [
        *("subject", "recording", "start", "end", "fold"),
        *("true_label", "predicted_label", "confidence", *probability_names),
    ]
    probabilities = predictions.select(probability_names)
    assert probabilities.sum_horizontal().to_numpy() == pytest.approx(1)
    is_named = predictions["predicted_label"] != "unknown"
    assert predictions["confidence"].equals(probabilities.max_horizontal() * is_named)
    at_centres = predictions.with_columns(time=pl.col("start") + 1).join(
        activity_samples, on=["subject", "time"]
    )
    assert (at_centres["true_label"] == at_centres["label"]).sum() == scores.windows


def test_predictions_of_a_detector_reproduce_its_scores():
    assert_predictions_reproduce_scores(get_detector("trained").scores)


def test_predictions_of_a_forward_split_reproduce_its_scores():
    events, settings = bouts.simulate_home(3), {"classifier.rounds": 5}
    scores = bouts.evaluate(events, "home", split="time:0.7", settings=settings)
    assert_predictions_reproduce_scores(scores)
    assert scores.predictions["end"].min() > events["time"].median()


def test_predictions_of_a_fitted_model_equal_its_windows(model, held_out_samples):
    scores = bouts.evaluate(held_out_samples, model)
    assert_predictions_reproduce_scores(scores)
    windows = model.predict(held_out_samples, windows=True).drop("decided_at")
    assert scores.predictions.rename({"predicted_label": "label"})[windows.columns].equals(windows)
