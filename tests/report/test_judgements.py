"""The plain-language judgements of reports and printed summaries, on simulated data."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import bouts
from bouts.scoring.judgement import compute_chance_scores, grade_label
from bouts.scoring.metrics import compute_headline_metrics
from tests.conftest import QUICK_SETTINGS

TREE_SETTINGS = {"classifier": "tree", "features": "mean,std"}


def randomize_labels(samples, labels, block_size):
    """Give each block of samples one of `labels` at random."""
    blocks = np.random.default_rng(0).choice(labels, len(samples) // block_size + 1)
    return samples.with_columns(label=pl.Series(blocks.repeat(block_size)[: len(samples)]))


@pytest.fixture(scope="module")
def random_samples(activity_samples):
    return randomize_labels(activity_samples, list("abcdef"), 200)


@pytest.fixture(scope="module")
def activity_scores(activity_samples):
    return bouts.evaluate(activity_samples, settings=QUICK_SETTINGS)


def test_comparison_on_random_labels_names_no_winner(random_samples, tmp_path):
    path, vary = tmp_path / "r.html", {"window": "2s,4s"}
    result = bouts.compare(random_samples, vary=vary, settings=TREE_SETTINGS, report=path)
    assert result.format_summary()[0].startswith("No setting is better than guessing")
    assert path.read_text().count("<dt>Macro F1</dt>") == 1
    tuning = bouts.tune(random_samples, vary=vary, budget=2, settings=TREE_SETTINGS)
    assert tuning.format_summary()[0] == "Even tuned, the model is no better than guessing."


def test_comparison_of_equal_settings_names_no_winner(activity_samples):
    result = bouts.compare(activity_samples, vary={"max_gap": "2s,3s"}, settings=TREE_SETTINGS)
    assert result.format_summary()[0].startswith("No setting is clearly best")


def test_segmentation_judges_each_recording_and_draws_the_worst_first(tmp_path):
    trials, path = bouts.simulate_rotation(10, seed=3), tmp_path / "r.html"
    names = trials["recording"].unique(maintain_order=True)
    is_last = pl.col("recording") == names[-1]
    trials = pl.concat(
        [trials.filter(~is_last), randomize_labels(trials.filter(is_last), ["a", "b"], 1)]
    )
    result = bouts.segment(trials, 2, per_recording=True, report=path)
    assert result.format_summary()[0].endswith("but poorly in 1 of 10 recordings.")
    page = path.read_text()
    listed_names = re.findall(r"<tr><th>(simulated-\d+)", page)
    assert (listed_names[0], sorted(listed_names)) == (names[-1], sorted(names))
    assert f"Timeline of {names[-1]}" in page
    unlabelled = bouts.segment(trials.drop("label"), 2)
    assert "nothing shows that the states are behaviours" in unlabelled.format_summary()[0]


def test_random_labels_score_at_the_stated_chance_level(random_samples, tmp_path):
    scores = bouts.evaluate(random_samples, settings=TREE_SETTINGS, report=tmp_path / "r.html")
    assert scores.macro_f1 == pytest.approx(1 / 6, abs=0.06)
    assert "guessing gives 0.167" in str(scores)
    page = (tmp_path / "r.html").read_text()
    assert '"headline">The model is no better than guessing' in page
    assert f"{scores.baseline['macro_f1']:.3f}" not in str(scores)
    assert ">reliable<" not in page


def test_no_constant_guess_beats_the_chance_level():
    generator = np.random.default_rng(0)
    shares = generator.dirichlet(np.ones(4))
    chance = compute_chance_scores({index: {"share": share} for index, share in enumerate(shares)})
    guesses = [shares, *np.eye(4), *generator.dirichlet(np.ones(4), 200)]
    results = [compute_headline_metrics(np.outer(shares, guess)) for guess in guesses]
    for metric, expected in chance.items():
        assert max(result[metric] for result in results) == pytest.approx(expected)


def test_frequent_label_is_not_reliable_for_being_always_predicted():
    values = {"precision": 0.9, "recall": 1, "f1": 0.947, "too_rare": False}
    assert grade_label(values, 0.9) != "reliable"
    assert grade_label(values, 0.2) == "reliable"


def test_report_names_the_failing_subject_and_lists_every_subject(tmp_path):
    samples, path = bouts.simulate_activity(6, 240), tmp_path / "r.html"
    is_mislabelled = pl.col("subject") == "simulated-4"
    samples = pl.concat(
        [
            samples.filter(~is_mislabelled),
            samples.filter(is_mislabelled).with_columns(pl.col("label").reverse()),
        ]
    )
    scores = bouts.evaluate(samples, settings=QUICK_SETTINGS, report=path)
    assert scores.format_summary()[0].endswith("It fails on 1 of 6 subjects.")
    assert "The model fails on simulated-4 (" in str(scores)
    page = path.read_text()
    names = re.findall(r'<th><span class="label">(simulated-\d+)', page)
    assert (names[0], len(names)) == ("simulated-4", 6)
    for term in ("Precision", "Recall", "MCC", "Unknown", "Calibration error"):
        assert page.count(f"<dt>{term}</dt>") == 1


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"unknown_share": 0.9}, "The model does not apply to this data: 90%"),
        ({"is_honest": False}, "This test flatters the model"),
        ({"is_honest": False, "honest": {"mcc": 0, "macro_f1": 0.2, "claim": ""}}, "no better"),
        ({"interval": {"mcc": [-0.1, 1], "macro_f1": [0, 1]}}, "too little data"),
        ({"split": "time", "interval": None}, "It was not tested on a new subject."),
    ],
)
def test_headline_does_not_reassure_beyond_the_test(activity_scores, changes, expected):
    assert expected in replace(activity_scores, **changes).format_summary()[0]


@pytest.mark.parametrize(
    ("accuracy", "expected"), [(0.89, "at face value"), (0.7, "too high"), (0.99, "too low")]
)
def test_summary_judges_the_confidence(activity_scores, accuracy, expected):
    reliability = [{"share": 1, "confidence": 0.9, "accuracy": accuracy}]
    scores = replace(
        activity_scores, reliability=reliability, calibration_error=abs(0.9 - accuracy)
    )
    assert expected in str(scores)


def test_detector_without_false_alarms_states_the_tested_time_and_each_subject(tmp_path):
    samples, path = bouts.simulate_falls(3, 24), tmp_path / "r.html"
    scores = bouts.evaluate(samples, bouts.load("falls"), report=path)
    rows = re.findall(r"<th>simulated-\d</th><td>(\d+)</td><td[^>]*>(\d+)</td>", path.read_text())
    counts = np.array(rows, int)
    assert len(rows) == 3
    assert (counts[:, 0].sum(), counts.sum()) == (scores.events["caught"], scores.events["falls"])
    events = scores.events | {"false_alarms": 0, "false_alarms_per_hour": 0, "hours": 1.5}
    summary = str(replace(scores, events=events | {"false_alarms_per_hour_interval": [0, 2.5]}))
    assert "no false alarm in 1.5 h" in summary
    assert "0 to 60 a day" in summary


@pytest.mark.parametrize("name", ["activity-smoothed", "cattle", "home", "outbreak-2015"])
def test_scores_of_a_released_model_are_summarized_and_plotted(name):
    path = Path(__file__).parents[1] / f"pipeline/stored/{name}-format1.bouts"
    scores = bouts.load(path).scores
    assert scores.format_summary()[1].startswith(f"Macro F1 is {scores.macro_f1:.3f}")
    assert "judgement" in scores._repr_html_()
    assert len(scores.plot().axes[1].patches) == len(scores.per_class)
