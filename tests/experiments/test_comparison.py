import json
import subprocess
import sys

import polars as pl
import pytest
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GroupKFold, GroupShuffleSplit, KFold

import bouts
from bouts.api.selection import get_compare_read_options
from bouts.experiments import cache as cache_module
from bouts.experiments.cache import WindowCache, make_cache_key
from bouts.experiments.variants import SearchSpace
from tests.conftest import GENERAL_CLASSIFIERS
from tests.experiments.common import (
    FOREST_SETTINGS,
    SET_FOREST_FLAGS,
    simulate_informative_gyroscope,
    simulate_six_subjects,
    simulate_unrelated_labels,
)


@pytest.fixture(scope="module")
def dataset():
    return bouts.read(simulate_six_subjects())


def get_scores_by(key, comparison):
    return {row[key]: row["score"] for row in comparison.rows}


def test_rows_equal_evaluate_and_each_table_is_built_once(dataset, monkeypatch):
    built_steps, prepare_training = [], cache_module.prepare_training

    def record_step(data, recipe, *arguments):
        built_steps.append(recipe.step)
        return prepare_training(data, recipe, *arguments)

    monkeypatch.setattr(cache_module, "prepare_training", record_step)
    vary = {"classifier": "forest,svm:kernel=linear", "window": ["1s", "4s"], "overlap": "25%,0.5"}
    result = bouts.compare(dataset, vary=vary, settings=FOREST_SETTINGS)
    assert (len(result.table), built_steps) == (8, ["750ms", "500ms", "3s", "2s"])
    expected = bouts.evaluate(dataset, settings=FOREST_SETTINGS | {"window": "4s", "step": "2s"})
    assert result.rows[3]["macro_f1"] == result.rows[3]["score"] == expected.macro_f1
    assert result.expected <= max(result.table["score"])


@pytest.mark.parametrize(
    ("recipe", "settings", "is_same_table"),
    [
        ("activity", {"classifier": "svm", "smoothing": "off", "search.folds": 4}, True),
        ("activity", {"smoothing.delay": "90s"}, False),
        ("activity", {"sensors": "all"}, False),
        ("falls", {"alarm.threshold": 0.9, "alarm.budget_per_hour": 1}, True),
        ("falls", {"alarm.name": "tumble"}, False),
    ],
)
def test_cache_key_changes_only_with_the_window_table(recipe, settings, is_same_table):
    keys = {make_cache_key(bouts.load_recipe(recipe, changes)) for changes in ({}, settings)}
    assert (len(keys) == 1) == is_same_table


@pytest.mark.parametrize(
    "split", ["time", "time:0.6", "subject:3", GroupShuffleSplit(2, test_size=1)], ids=str
)
def test_every_window_size_gets_the_same_folds(activity_samples, split):
    cache, test_windows = WindowCache(bouts.read(activity_samples), split, 0, 1), []
    for window in ("1s", "31s"):
        entry = cache.get_entry(bouts.load_recipe("activity", FOREST_SETTINGS | {"window": window}))
        keys = entry.table.subject * 1000 + entry.table.anchor_ns / 1e9
        test_windows.append({fold.number: set(keys[fold.test]) for fold in entry.splits[0].folds})
    short_windows, long_windows = test_windows
    assert all(keys <= short_windows[number] for number, keys in long_windows.items())


def test_only_dropping_the_informative_channel_exceeds_the_spread():
    frame = simulate_unrelated_labels(5, 100)
    frame = frame.with_columns(hint=(frame["label"] == "a").cast(float) + frame["x"])
    settings = FOREST_SETTINGS | {"channels": "hint,y,z"}
    result = bouts.compare(frame, drop=["each", "y+z"], settings=settings, metric="recall:a+b")
    is_worse = {row["dropped"]: row["exceeds_spread"] for row in result.rows}
    assert list(is_worse) == ["nothing", "hint", "y", "z", "y+z"]
    assert (is_worse["hint"], is_worse["y+z"]) == (True, False)


@pytest.mark.parametrize("convert", [pl.DataFrame, bouts.read])
@pytest.mark.parametrize(("worse", "better"), [("none", "all"), ("wrist", "gyro")])
def test_varying_sensors_reads_all_of_them(convert, worse, better):
    data = convert(simulate_informative_gyroscope())
    result = bouts.compare(data, vary={"sensors": f"{worse},{better}"}, settings=FOREST_SETTINGS)
    scores = get_scores_by("sensors", result)
    assert scores[better] > 0.9 > 0.7 > scores[worse]
    assert not any("Unused" in note for note in result.notes)
    with pytest.warns(bouts.InputWarning, match="Unused sensors"):
        expected = bouts.evaluate(data, settings=FOREST_SETTINGS | {"sensors": worse})
    assert scores[worse] == expected.macro_f1


def test_drop_takes_sensor_names():
    frame, settings = simulate_informative_gyroscope(), FOREST_SETTINGS | {"sensors": "all"}
    result = bouts.compare(frame, drop=["each", "acceleration+wrist"], settings=settings)
    scores = get_scores_by("dropped", result)
    assert list(scores) == ["nothing", "x", "y", "z", "gyro", "wrist", "acceleration+wrist"]
    assert [name for name, score in scores.items() if score < 0.9] == ["gyro"]
    with pytest.raises(bouts.InputError, match="Did you mean 'gyro'"):
        bouts.compare(frame, drop="giro", settings=settings)
    with pytest.raises(bouts.InputError, match="leaves no channel"):
        bouts.compare(frame, drop="acceleration+wrist+gyro", settings=settings)


def test_read_options_are_the_union_of_the_variants():
    vary = {"sensors": "none,gyro,wrist", "channels": "[x,y,z],[x,hint]"}
    options = get_compare_read_options("activity", vary, ["x"], FOREST_SETTINGS)
    assert options == {"channels": ("x", "y", "z", "hint"), "sensors": ("gyro", "wrist")}
    assert get_compare_read_options("home", None, "each") == {"channels": None}
    assert get_compare_read_options("outbreak-2015", None, "each")["counts"]


@pytest.mark.parametrize("split", ["shuffled", KFold(5, shuffle=True)], ids=str)
def test_leaking_split_is_scored_beside_the_default(split):
    result = bouts.compare(
        simulate_unrelated_labels(2),
        vary={"classifier": "knn,forest"},
        split=split,
        settings=FOREST_SETTINGS | {"step": "400ms"},
    )
    assert all(row["score"] > 0.8 > 0.62 > row["honest_score"] for row in result.rows)
    assert result.expected < 0.62


def test_group_splitter_gives_the_scores_of_evaluate(dataset):
    arguments = {"split": GroupKFold(3), "settings": FOREST_SETTINGS}
    (row,) = bouts.compare(dataset, vary={"classifier.trees": 20}, **arguments).rows
    assert row["score"] == bouts.evaluate(dataset, **arguments).macro_f1
    assert (len(row["folds"]), "honest_score" in row) == (3, False)


def test_scikit_learn_classifier_can_be_scored_but_not_saved(dataset, tmp_path):
    settings = {"classifier": RidgeClassifier(), "features": "mean,std"}
    model = bouts.train(dataset, settings=settings, report=tmp_path / "r.html")
    assert model.scores["macro_f1"] > 0.5
    with pytest.raises(bouts.InputError, match="only arrays"):
        model.save(tmp_path / "m.bouts")


def test_every_classifier_loads_and_predicts_without_its_library(
    dataset, held_out_samples, tmp_path
):
    held_out_samples.write_parquet(tmp_path / "new.parquet")
    for name in GENERAL_CLASSIFIERS:
        settings = {"classifier": name, "features": "mean,std"}
        model = bouts.train(dataset, evaluate=False, settings=settings)
        model.save(path := tmp_path / f"{name}.bouts")
        assert bouts.load(path).predict(held_out_samples).equals(model.predict(held_out_samples))
        SearchSpace(model.recipe, None)  # raises if the classifier's default ranges are invalid
    script = (
        "import bouts, glob, sys\n"
        "for path in glob.glob('*.bouts'): bouts.load(path).predict('new.parquet')\n"
        "sys.exit(bool({'sklearn', 'jax'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_compare_command_prints_and_rejects(run_command, activity_samples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    activity_samples.write_parquet("p.parquet")
    command = ["compare", "p.parquet", *SET_FOREST_FLAGS]
    vary = ["--vary", "features=[mean,std],hjorth", "--vary", "classifier=forest,tree"]
    printed = run_command(*command, *vary, "-o", "c.csv", "--report", "c.html")
    assert printed.out.splitlines()[1].startswith("The best of 4")
    assert len(json.loads(run_command(*command, "--drop", "x", "--json").out)["rows"]) == 2
    for options, message in (
        ("", "Specify what to compare, as in --vary classifier=forest,svm or --drop each"),
        ("--vary windw=1s", "Did you mean 'window'"),
        ("--vary overlap=75", "less than the window"),
        ("--drop w", "no channel 'w'"),
        ("--drop x --metric f1:flying", "no label 'flying'"),
    ):
        assert message in run_command("compare", "p.parquet", *options.split(), status=2).err


def test_compare_command_varies_sensors(run_command, tmp_path):
    simulate_informative_gyroscope().write_csv(path := tmp_path / "imu.csv")
    printed = run_command("compare", path, "--vary=sensors=none,all", *SET_FOREST_FLAGS, "--json")
    assert json.loads(printed.out)["best"] == {"sensors": "all"}


def test_a_row_has_the_scores_of_evaluate_by_time_and_by_window(activity_samples):
    settings = {"classifier": "tree", "features": "mean,std", "smoothing": "off"}
    row = bouts.compare(activity_samples, vary={"step": "2s,1s"}, settings=settings).rows[1]
    scores = bouts.evaluate(activity_samples, settings=settings)
    assert (row["score"], row["macro_f1"]) == pytest.approx((scores.macro_f1, scores.macro_f1))
    assert row["window_macro_f1"] == scores.by_window["macro_f1"] != scores.macro_f1
