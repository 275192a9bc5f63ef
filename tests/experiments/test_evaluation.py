import numpy as np
import polars as pl
import pytest
from sklearn.metrics import f1_score

import bouts
from tests.conftest import QUICK_SETTINGS


def simulate_random_labels(subject_count, duration_s=900):
    """Return a signal that drifts slowly, so that neighbouring windows are similar.

    Every 10 s get a random label, which is independent of the signal.
    """
    generator, row_count = np.random.default_rng(0), 50 * duration_s
    rows, knots = np.arange(row_count), np.arange(0, row_count, 500)

    def simulate_subject(index):
        drift = [np.interp(rows, knots, generator.normal(0, 0.2, len(knots))) for _ in "xyz"]
        x, y, z = (np.column_stack(drift) + generator.normal([0, 0, 1], 0.02, (row_count, 3))).T
        label = generator.choice(["a", "b"], len(knots)).repeat(500)
        columns = {"time": rows / 50, "x": x, "y": y, "z": z, "label": label}
        return pl.DataFrame(columns).with_columns(subject=pl.lit(index))

    return pl.concat(map(simulate_subject, range(subject_count)))


@pytest.mark.parametrize(("subject_count", "default_split"), [(1, "time"), (2, "subject")])
def test_random_labels_score_high_when_shuffled_and_near_chance_without_leakage(
    subject_count, default_split
):
    settings = {"step": "400ms", "classifier": "extra-trees", "classifier.trees": 30}
    samples = simulate_random_labels(subject_count)
    scores = bouts.evaluate(samples, split="shuffled", settings=settings)
    assert scores.accuracy > 0.85
    assert scores.honest["split"] == default_split
    assert scores.honest["accuracy"] == pytest.approx(0.5, abs=0.1)
    assert f"honest score is {scores.honest['macro_f1']:.3f}" in str(scores)


def test_the_summary_reports_a_score_at_chance_level():
    scores = bouts.evaluate(simulate_random_labels(3, 300), settings=QUICK_SETTINGS)
    assert str(scores).startswith("The model is no better than guessing")


def test_a_class_of_only_one_subject_is_reported_in_the_notes(activity_samples):
    is_rare = (pl.col("subject") == "simulated-2") & pl.col("time").is_between(50, 60)
    label = pl.when(is_rare).then(pl.lit("hop")).otherwise("label")
    scores = bouts.evaluate(activity_samples.with_columns(label=label), settings=QUICK_SETTINGS)
    assert scores.per_class["hop"]["too_rare"]
    assert (scores.per_class["hop"]["recall"], np.isfinite(scores.auc)) == (0, True)
    rare_note, missing_note = (note for note in scores.notes if "hop" in note)
    assert rare_note.startswith("Too rare to score")
    assert missing_note.startswith("Missing from a fold's training data")


def test_the_score_of_a_fitted_model_agrees_with_its_predictions(model, held_out_samples):
    windows = model.predict(held_out_samples, windows=True)
    truth = held_out_samples["label"].gather((windows["start"] * 50 + 50).round().cast(int))
    expected = f1_score(truth, windows["label"], labels=truth.unique(), average="macro")
    uppercase = held_out_samples.with_columns(pl.col("label").str.to_uppercase())
    scores = bouts.evaluate(uppercase, model)
    assert (scores.split, scores.by_window["macro_f1"]) == ("model", pytest.approx(expected))


def test_training_recordings_are_flagged_or_excluded_when_scoring_a_model(
    model, activity_samples, held_out_samples
):
    seen = bouts.evaluate(activity_samples, model)
    assert (seen.split, seen.honest["macro_f1"]) == ("training data", model.scores.macro_f1)
    mixed = bouts.evaluate([activity_samples, held_out_samples], model)
    assert (mixed.windows, mixed.macro_f1) == (89, bouts.evaluate(held_out_samples, model).macro_f1)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda frame: frame.drop("label"), "no labels"),
        (lambda frame: frame.with_columns(label=pl.lit("a")), "two labels"),
        (
            lambda frame: frame.head(500).with_columns(label=pl.col("time") > 5),
            "too little labelled data",
        ),
    ],
)
def test_evaluate_rejects_data_with_too_few_labels(held_out_samples, transform, message):
    with pytest.raises(bouts.InputError, match=message):
        bouts.evaluate(transform(held_out_samples), settings=QUICK_SETTINGS)


def test_macro_f1_of_the_activity_recipe_on_hapt(shared_directory):
    scores = bouts.evaluate(shared_directory / "data/hapt/samples.parquet")
    assert (scores.split, scores.windows) == ("subject", 12_531)
    assert scores.macro_f1 >= 0.91
