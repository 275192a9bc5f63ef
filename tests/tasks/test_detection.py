"""How a detector labels training windows, fits its threshold, and names its output rows."""

import numpy as np
import polars as pl
import pytest

import bouts
from bouts.data.sensors import AXES
from bouts.experiments.evaluation import score_model
from bouts.pipeline.model import replace_label_settings
from tests.falls import SMALL_FOREST, TIME, get_detector, get_held_out_falls, get_training_falls
from tests.streaming import predict_by_stream

QUICK_BOOSTING = {"classifier.rounds": 25}


def make_clips(samples):
    """Make each episode a recording with one label, and divide the falls into two kinds."""
    label = pl.col("label").drop_nulls().first()
    max_squared_norm = pl.sum_horizontal(pl.col(AXES) ** 2).max()
    kind = pl.when(max_squared_norm > 13).then(pl.lit("F-hard")).otherwise(pl.lit("F-soft"))
    clip_label = pl.when(label != "fall").then(label).otherwise(kind)
    clips = samples.with_columns(recording=(TIME // 16).cast(int))
    return clips.with_columns(label=clip_label.over("subject", "recording"))


def test_labels_on_complete_clips_train_a_detector_with_kinds(tmp_path):
    samples, settings = get_held_out_falls(), SMALL_FOREST | {"events": "f-*"}
    model = bouts.train(make_clips(get_training_falls()), "falls", settings=settings)
    assert model.classes == ("F-hard", "F-soft", "no fall")
    assert (model.scores.events["sensitivity"], model.scores.events["false_alarms"]) == (1, 0)
    assert set(model.scores.events["kinds"]["f1"]) == {"F-hard", "F-soft"}
    model.save(tmp_path / "m.bouts")
    table = bouts.load(tmp_path / "m.bouts").predict(samples)
    assert table.equals(model.predict(samples))
    assert table["label"].to_list() == ["fall"] * 3
    assert set(table["kind"]) <= {"F-hard", "F-soft"}
    events = bouts.evaluate(samples, model, settings={"events": "fall"}).events
    assert (events["caught"], events["kinds"]) == (3, None)


def test_kinds_that_the_model_lacks_are_not_scored_but_keep_their_names():
    """The report names each missed fall by its label."""
    model = bouts.load("falls")
    model = replace_label_settings(model, bouts.load_recipe(model.recipe, {"events": "f-*"}))
    evaluation = score_model(model, bouts.read(make_clips(get_training_falls())), jobs=None)
    assert (evaluation.scores.events["falls"], evaluation.scores.events["kinds"]) == (30, None)
    assert set(evaluation.outcome.targets.kind) == {"F-hard", "F-soft"}


def test_falls_can_be_labelled_as_instants():
    samples = get_training_falls()
    impacts = samples.filter(TIME % 16 == 8, label="fall")
    points = impacts.select("subject", "label", start=TIME + 0.3, end=TIME + 0.3)
    model = bouts.train(bouts.read(samples.drop("label"), points), "falls", settings=SMALL_FOREST)
    assert model.scores.events["caught"] == get_detector("trained").scores.events["caught"] == 30


def test_a_false_alarm_budget_sets_the_threshold_inside_the_fold():
    # Some falls are unlabelled, so that detecting the others costs false alarms.
    samples = get_training_falls().with_columns(label=pl.when(TIME // 16 % 3 > 0).then("label"))
    strict, lenient = (
        bouts.train(samples, "falls", settings=SMALL_FOREST | {"alarm.budget_per_hour": budget})
        for budget in (2, 30)
    )
    assert strict.pipeline.task.threshold > lenient.pipeline.task.threshold
    assert strict.scores.events["false_alarms_per_hour"] < 6
    assert 6 < lenient.scores.events["false_alarms_per_hour"] <= 30


def test_random_labels_give_an_auc_near_chance():
    is_fall = np.random.default_rng(0).random(5 * 36).repeat(800) < 0.3
    labels = np.where(is_fall, "fall", "other")
    samples = get_training_falls().with_columns(recording=TIME // 16, label=labels)
    assert bouts.evaluate(samples, "falls", settings=SMALL_FOREST).auc < 0.75


def test_a_detector_of_another_event_never_mentions_falls(activity_samples, tmp_path):
    model = bouts.train(activity_samples, settings=QUICK_BOOSTING | {"events": "stairs"})
    samples = activity_samples.filter(subject="simulated-1")
    table = model.predict(samples)
    assert set(table["label"]) == {"stairs"}
    assert table["stayed_down"].is_null().all()
    assert model.scores.events["sensitivity"] > 0.5
    assert "fall" not in f"{model.classes} {model.scores}"
    model.save(tmp_path / "m.bouts")
    assert bouts.load(tmp_path / "m.bouts").predict(samples).equals(table)
    assert predict_by_stream(model, samples.iter_slices(999))["label"].equals(table["label"])


@pytest.mark.parametrize(
    ("settings", "expected_labels", "expected_kinds"),
    [
        ({"events": "stairs,running"}, {"stairs", "running"}, {"stairs", "running"}),
        ({"events": "stairs", "alarm.name": "climb"}, {"climb"}, {"stairs"}),
        ({"events": "stairs", "alarm.name": "Stairs"}, {"Stairs"}, {None}),
        ({"events": "stairs,running", "alarm.name": "effort"}, {"effort"}, {"stairs", "running"}),
    ],
)
def test_detections_are_labelled_by_alarm_name_or_else_by_class(
    activity_samples, settings, expected_labels, expected_kinds
):
    model = bouts.train(activity_samples, evaluate=False, settings=QUICK_BOOSTING | settings)
    table = model.predict(activity_samples)
    assert (set(table["label"]), set(table["kind"])) == (expected_labels, expected_kinds)
