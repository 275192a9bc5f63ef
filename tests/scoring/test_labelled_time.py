"""The headline scores equal those of the bouts table, sample by sample."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import f1_score, matthews_corrcoef

import bouts
from tests.conftest import QUICK_SETTINGS
from tests.sample_scores import compute_calibration_error, join_bouts

TIME = pl.col("time")
pytestmark = pytest.mark.filterwarnings("ignore::bouts.InputWarning")


def damage_samples(samples, seed):
    """Add gaps, so that segments of all lengths occur, with unlabelled time and a rare label."""
    rng = np.random.default_rng(seed)
    block = (np.arange(len(samples)) // rng.integers(20, 40)).astype(int)
    is_kept = (rng.random(block.max() + 1) > 0.25)[block]
    label = (
        pl.when(TIME.is_between(20.12, 20.4, "left"))
        .then(pl.lit("blink"))
        .when(~TIME.is_between(30, 41.3, "left"))
        .then("label")
    )
    return samples.with_columns(label=label).filter(pl.lit(is_kept) | TIME.is_between(19, 22))


@pytest.mark.parametrize("seed", range(4))
def test_scores_of_a_model_equal_those_of_its_bouts_by_sample(model, held_out_samples, seed):
    samples = damage_samples(held_out_samples, seed)
    scores = bouts.evaluate(samples, model)
    joined = join_bouts(samples, model.predict(samples))
    truth, predicted = joined["label"], joined["predicted"]
    assert scores.scored_s == pytest.approx(len(joined) / 50, rel=0.02)
    assert scores.accuracy == pytest.approx((truth == predicted).mean(), abs=0.01)
    expected_f1 = f1_score(truth, predicted, labels=truth.unique(), average="macro")
    assert scores.macro_f1 == pytest.approx(expected_f1, abs=0.01)
    assert scores.mcc == pytest.approx(matthews_corrcoef(truth, predicted), abs=0.01)
    assert scores.uncovered_share == pytest.approx((predicted == "no_bout").mean(), abs=0.005)
    assert scores.unknown_share == pytest.approx((predicted == "unknown").mean(), abs=0.01)
    assert scores.calibration_error == pytest.approx(compute_calibration_error(joined), abs=0.01)
    assert scores.per_class["blink"]["recall"] == 0


def test_each_subjects_accuracy_equals_that_of_their_bouts_by_sample(model):
    samples = bouts.simulate_activity(subjects=3, duration_s=90, seed=8)
    scores, joined = bouts.evaluate(samples, model), join_bouts(samples, model.predict(samples))
    is_correct = pl.col("label") == pl.col("predicted")
    expected = dict(joined.group_by("subject").agg(is_correct.mean()).rows())
    actual = {name: values["accuracy"] for name, values in scores.per_subject.items()}
    assert actual == pytest.approx(expected, abs=0.002)


def test_a_recording_that_is_too_short_for_a_window_counts_as_missed(activity_samples):
    is_clip = pl.col("subject").is_in(activity_samples["subject"][-1:].to_list()) & (TIME < 0.8)
    name = pl.when(is_clip).then(pl.lit("clip")).otherwise("subject")
    samples = activity_samples.with_columns(recording=name)
    scores = bouts.evaluate(samples, settings=QUICK_SETTINGS)
    assert scores.uncovered_share * scores.scored_s == pytest.approx(0.8)
    assert scores.confusion["labels"][-1] == "no_bout"


def simulate_trials(subject_count, seed):
    """Trials of 6 s of walking, between 0.8 s of sitting at either end."""
    rng, time = np.random.default_rng(seed), np.arange(380) / 50
    is_seated = (time < 0.8) | (time >= 6.8)
    return pl.concat(
        pl.DataFrame(
            {
                "subject": f"simulated-{trial // 6}",
                "recording": f"trial-{trial}",
                "time": time,
                "x": rng.normal(np.where(is_seated, 0.9, 0), 0.02),
                "y": rng.normal(0, 0.02, len(time)),
                "z": rng.normal(np.where(is_seated, 0.4, 1 + 0.3 * np.sin(12 * time)), 0.02),
                "label": np.where(is_seated, "seated", "walking"),
            }
        )
        for trial in range(6 * subject_count)
    )


def test_a_label_that_occurs_only_at_the_edges_is_learned_and_scored():
    samples = simulate_trials(4, 0)
    model = bouts.train(samples, settings=QUICK_SETTINGS)
    assert model.scores.per_class["seated"]["share"] == pytest.approx(1.6 / 7.6)
    assert model.scores.per_class["seated"]["f1"] > 0.7
    labels = model.predict(simulate_trials(1, 1))["label"].to_list()
    assert labels == ["seated", "walking", "seated"] * 6


def test_edges_off_scores_the_edges_without_learning_them(activity_samples):
    edge_label = pl.when(TIME < 0.9).then(pl.lit("start")).otherwise("label")
    samples = activity_samples.with_columns(label=edge_label)
    model = bouts.train(samples, settings=QUICK_SETTINGS | {"edges": "off"})
    assert "start" not in model.classes
    assert model.scores.per_class["start"]["f1"] == 0
    assert model.scores.macro_f1 < model.scores.by_window["macro_f1"] - 0.1
