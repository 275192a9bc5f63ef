import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

import bouts
from bouts.api.selection import get_tune_read_options
from bouts.estimators.base import TrainingSet
from bouts.estimators.trees.forest import BinnedTrainingSet, RandomForest, fit_forest
from bouts.experiments import scorers
from bouts.experiments.cache import WindowCache
from bouts.experiments.search import generate_random_points, generate_swarm_points
from bouts.experiments.variants import SearchSpace
from bouts.recipes.schemas import SearchSettings
from tests.experiments.common import (
    BAGGING_RANGES,
    FOREST_SETTINGS,
    SET_FOREST_FLAGS,
    get_search_outcome,
    simulate_informative_gyroscope,
    simulate_six_subjects,
    simulate_unrelated_labels,
)

# Release 0.1.0 wrote this when the search of `resume_released_search` was interrupted. Never
# rewrite it.
RELEASED_JOURNAL = Path(__file__).parent / "stored/release-0.1.0.search.json"


@pytest.fixture(scope="module")
def dataset():
    return bouts.read(simulate_six_subjects())


@given(point=st.lists(st.floats(0, 1), min_size=4, max_size=4))
def test_candidates_have_the_bounds_and_types_of_their_ranges(point):
    ranges = {"classifier.leaves": "3..9", "classifier.learning_rate": "0.001234..0.5:log"}
    ranges |= {"window": "1s..6s", "features": "[mean,std],hjorth"}
    space = SearchSpace(bouts.load_recipe("activity"), ranges)
    recipe = space.build_recipe(space.get_candidate(np.array(point)))
    assert recipe.classifier.leaves in range(3, 10)
    assert 0.001234 <= recipe.classifier.learning_rate <= 0.5
    assert 50 <= recipe.window_spec.length <= 300
    assert recipe.features in (("mean", "std"), ("hjorth",))


def maximize_paraboloid(generate_points, settings):
    """Return the best score of 60 rounds, and check that all points stay in the unit cube."""
    optimizer = generate_points(4, settings, np.random.default_rng(0))
    points, best_score = next(optimizer), -np.inf
    for _ in range(60):
        assert 0 <= points.min() <= points.max() <= 1
        scores = -np.square(points - 0.3).sum(axis=1)
        points, best_score = optimizer.send(scores), max(best_score, scores.max())
    return best_score


def test_swarm_has_a_hundredth_of_the_error_of_random_search():
    swarm_score = maximize_paraboloid(generate_swarm_points, SearchSettings())
    assert swarm_score > maximize_paraboloid(generate_random_points, SearchSettings()) / 100


def test_swarm_with_divergent_inertia_stays_in_bounds():
    assert np.isfinite(maximize_paraboloid(generate_swarm_points, SearchSettings(inertia=2)))


def test_votes_in_blocks_equal_out_of_bag_votes_of_the_complete_forest():
    x = np.random.default_rng(0).normal(size=(400, 5)).astype(np.float32)
    training_set = TrainingSet(x, (x[:, 0] > x[:, 1]) * 1, np.ones(400), np.arange(400) // 50, 2)
    forest = RandomForest(name="forest", trees=30, bag_share=0.5, min_leaf=3)
    settings = forest.get_forest_settings(*x.shape)
    binned = BinnedTrainingSet(training_set, is_extra_trees=False)
    votes = sum(
        binned.sum_out_of_bag_votes(settings._replace(tree_count=start + 10), 7, start)
        for start in (0, 10, 20)
    )
    expected = fit_forest(training_set, settings, 7, 1, score_out_of_bag=True)
    np.testing.assert_allclose(
        votes / votes.sum(axis=1, keepdims=True), expected.out_of_bag_probabilities, atol=1e-6
    )


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, scorers.OutOfBagScorer),
        ({"events": "walk*"}, scorers.OutOfBagScorer),
        ({"events": "walk*", "alarm.budget_per_hour": 1}, scorers.CrossValidationScorer),
        ({"smoothing": {}}, scorers.CrossValidationScorer),
        ({"tilt_deg": 10}, scorers.CrossValidationScorer),
    ],
)
def test_out_of_bag_scorer_is_used_only_if_no_other_stage_is_fitted(dataset, settings, expected):
    space = SearchSpace(bouts.load_recipe("activity", FOREST_SETTINGS | settings), BAGGING_RANGES)
    assert type(scorers.create_scorer(WindowCache(dataset, None, 0, 1), space, None)) is expected


@pytest.mark.parametrize(
    "vary", [BAGGING_RANGES, {"classifier.min_leaf": "1..30", "window": "1s,3s"}]
)
def test_search_is_independent_of_threads_and_interruptions(dataset, vary, tmp_path, monkeypatch):
    journal = tmp_path / "j.json"
    arguments = {"settings": FOREST_SETTINGS, "budget": 20, "seed": 3, "journal": journal}
    global_state = np.random.get_state()[1].copy()  # noqa: NPY002
    complete = bouts.tune(dataset, vary=vary, jobs=1, **arguments)
    assert (np.random.get_state()[1] == global_state).all()  # noqa: NPY002
    assert ("trees" in complete.history.scoring_method) == (vary is BAGGING_RANGES)
    truncated = bouts.tune(dataset, vary=vary, time_limit="1ns", **arguments)
    assert truncated.history.is_truncated
    assert len(truncated.history.scores) < 7
    monkeypatch.setattr(scorers, "_MAX_VOTE_BYTES", 1)
    resumed = bouts.tune(dataset, vary=vary, jobs=2, **arguments)
    assert get_search_outcome(resumed) == get_search_outcome(complete)
    assert "resumed from 1 " in str(resumed)
    assert not journal.exists()


def resume_released_search(journal, **settings):
    """Tune on samples that are exact binary fractions, and so the same on every platform."""
    rows = np.arange(4 * 3000)
    is_walking = rows // 500 % 2
    columns = {
        axis: (rows * rows * factor % 251 - 125) / 256 + is_walking * (rows % 7) / 256 + gravity
        for axis, factor, gravity in (("x", 3, 0), ("y", 5, 0), ("z", 7, 1))
    }
    label = np.array(["rest", "walk"])[is_walking]
    frame = pl.DataFrame(
        {"subject": (rows // 3000).astype(str), "time": rows % 3000 / 50, "label": label, **columns}
    )
    shutil.copy(RELEASED_JOURNAL, journal)
    return bouts.tune(
        frame,
        vary={"classifier.min_leaf": "1..30", "window": "1s,3s"},
        budget=14,
        seed=3,
        settings=FOREST_SETTINGS | {"magnitude": False} | settings,
        journal=journal,
    )


def test_journal_of_release_resumes_with_all_its_candidates(tmp_path):
    stored = json.loads(RELEASED_JOURNAL.read_text())["scores"]
    result = resume_released_search(tmp_path / "j.json")
    assert f"It resumed from {len(stored)} scored candidates." in result.notes
    pairs = zip(result.history.candidates, result.history.scores, strict=True)
    assert stored.items() < {f"0 {candidate!r}": score for candidate, score in pairs}.items()


@pytest.mark.parametrize("settings", [{"sensors": "all"}, {"alarm.name": "step"}])
def test_journal_is_ignored_if_a_newer_recipe_key_is_set(tmp_path, settings):
    assert "resumed" not in str(resume_released_search(tmp_path / "j.json", **settings))


def test_search_does_not_depend_on_labels_of_held_out_subjects():
    frame = simulate_six_subjects()
    is_held_out = frame["subject"].is_in(["simulated-1", "simulated-6"])
    corrupted = frame.with_columns(
        label=frame["label"].reverse().zip_with(is_held_out, frame["label"])
    )
    first, second = (
        bouts.tune(data, vary=BAGGING_RANGES, budget=14, settings=FOREST_SETTINGS)
        for data in (frame, corrupted)
    )
    assert first.history == second.history
    assert first.score > 0.6 > second.score


@pytest.mark.parametrize("nested", [False, True])
def test_tuning_on_unrelated_labels_reports_chance(nested):
    result = bouts.tune(
        simulate_unrelated_labels(10, 300),
        vary=BAGGING_RANGES,
        budget=35,
        metric="accuracy",
        nested=nested,
        settings=FOREST_SETTINGS,
    )
    assert result.score == pytest.approx(0.5, abs=0.1)
    assert len(result.model.scores["per_subject"]) == (10 if nested else 2)


def test_detector_is_scored_only_on_the_held_out_subjects_falls():
    frame = bouts.simulate_falls(5, 12)
    result = bouts.tune(frame, "falls", {"classifier.trees": "5..20"}, budget=2)
    expected = bouts.evaluate(frame.filter(subject=frame["subject"][0]), bouts.load("falls")).events
    actual = result.model.scores["events"]
    assert (actual["falls"], actual["hours"]) == (expected["falls"], expected["hours"])


def test_tune_takes_splitters_that_do_not_leak(dataset, tmp_path):
    arguments = {"vary": BAGGING_RANGES, "budget": 3, "settings": FOREST_SETTINGS}
    arguments["journal"] = tmp_path / "j.json"
    bouts.tune(dataset, split=GroupKFold(3, shuffle=True), time_limit="1ns", **arguments)
    grouped = bouts.tune(dataset, split=GroupKFold(3, shuffle=True), **arguments)
    assert (len(grouped.model.scores["per_subject"]), "resumed" in str(grouped)) == (2, True)
    forward = bouts.tune(dataset[0], split=TimeSeriesSplit(2), **arguments)
    assert [fold["held_out"] for fold in forward.model.scores["folds"]] == ["fold 2"]
    with pytest.raises(bouts.InputError, match="tune the leak"):
        bouts.tune(dataset, split=KFold(3, shuffle=True), **arguments)


def test_tune_selects_among_sensors():
    vary = {"sensors": "none,gyro"}
    assert get_tune_read_options("activity", vary)["sensors"] == ("gyro",)
    result = bouts.tune(simulate_informative_gyroscope(), vary=vary, settings=FOREST_SETTINGS)
    assert result.model.recipe.sensors == ("gyro",)
    assert result.score > 0.9 > result.default_score


def test_tune_command_writes_and_rejects(run_command, activity_samples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    activity_samples.write_parquet("p.parquet")
    command = ["tune", "p.parquet", "-o", "m.bouts"]
    tuned = json.loads(run_command(*command, *SET_FOREST_FLAGS, "--budget", 3, "--json").out)
    assert bouts.load("m.bouts").recipe.classifier.trees == tuned["best"]["classifier.trees"]
    assert "Convergence" in (tmp_path / "m.html").read_text()
    for options, message in (
        ("--vary classifier.leaves=1..9", "leaves"),
        ("--vary classifier.leaves=9..3", "must rise"),
        ("--split shuffled", "tune the leak"),
        ("--nested --vary window=1s,2s", "Nested"),
        ("--search grid", "pso"),
    ):
        assert message in run_command(*command, *options.split(), status=2).err
