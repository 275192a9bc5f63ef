import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    StratifiedKFold,
    TimeSeriesSplit,
)

import bouts
from bouts.experiments.evaluation import prepare_training
from bouts.scoring.splits import make_split

TIME = pl.col("time")
QUICK_FOREST = {"classifier": "extra-trees", "classifier.trees": 10, "smoothing": "off"}
# Each has a lookback: the 11 s of context, or the moving average alone.
LOOKBACK_SETTINGS = {
    "context": {},
    "moving_average": {"moving_average": "2s", "context.past": "0s", "context.delay": "0s"},
}


def build_table(data, settings=None):
    return prepare_training(data, bouts.load_recipe("activity", settings)).table


def split_windows(source, split, settings=None, **read_options):
    """Return the window table of `source`, and its split."""
    data = bouts.read(source, **read_options)
    table = build_table(data, settings)
    return table, make_split(table, split, 0, data.read_column_spans)


def add_noise_to_windows(frame, table, rows):
    """Return `frame` with noise on the samples between the start and the end of each of `rows`."""
    masks = []
    for index, recording in enumerate(table.recordings):
        time_ns = recording.samples().time_ns
        recording_rows = rows[table.recording[rows] == index]
        started_count = table.start_ns[recording_rows].searchsorted(time_ns, "right")
        ended_count = table.end_ns[recording_rows].searchsorted(time_ns, "right")
        masks.append(started_count > ended_count)
    noise = np.random.default_rng(0).normal(0, 0.05, len(frame)) * np.concatenate(masks)
    return frame.with_columns(pl.col("x", "y", "z") + pl.Series(noise))


def get_feature_bits(table, rows):
    """Return the bit patterns of the features of `rows`, then of their augmented windows."""
    augmented = table.augmented.features[np.isin(table.augmented.source_rows, rows)]
    return np.concatenate([table.features[rows], augmented]).view(np.uint32)


def assert_no_shared_samples(frame, table, fold, settings=None):
    """Changing one side's samples must change all its features, and none of the other side's."""
    for changed_rows, other_rows in ((fold.test, fold.train), (fold.train, fold.test)):
        changed = build_table(
            bouts.read(add_noise_to_windows(frame, table, changed_rows)), settings
        )
        assert (changed.features[changed_rows] != table.features[changed_rows]).any(axis=1).all()
        assert_array_equal(
            get_feature_bits(changed, other_rows), get_feature_bits(table, other_rows)
        )


def test_the_default_split_tests_each_subject_once_without_training_on_it(activity_samples):
    table, split = split_windows(activity_samples, None)
    assert split.name == "subject"
    assert sorted(np.concatenate([fold.test for fold in split.folds])) == list(range(len(table)))
    for fold in split.folds:
        assert not set(table.subject[fold.train]) & set(table.subject[fold.test])


@pytest.mark.parametrize("lookback", LOOKBACK_SETTINGS)
@pytest.mark.parametrize("name", ["time", "time:0.7", "column:minute"])
@pytest.mark.parametrize(("origin_s", "rate_hz"), [(0, 50), (1_700_000_000, 100)])
def test_training_and_test_features_share_no_samples(lookback, name, origin_s, rate_hz):
    """At 100 Hz the resampler's filter reads neighbouring samples too."""
    frame = bouts.simulate_activity(2, 180, rate_hz, seed=1)
    frame = frame.with_columns(minute=TIME // 60, time=TIME + origin_s)
    settings = LOOKBACK_SETTINGS[lookback]
    table, split = split_windows(frame, name, settings)
    for fold in split.folds:
        assert_no_shared_samples(frame, table, fold, settings)


@pytest.mark.parametrize(
    ("name", "fold_count"), [("time", 5), ("time:0.7", 1), ("column:minute", 4)]
)
@pytest.mark.parametrize("origin_s", [0, 1_700_000_000])
def test_purging_drops_only_the_windows_next_to_the_test_rows(
    activity_samples, name, fold_count, origin_s
):
    frame = activity_samples.with_columns(minute=TIME // 60, time=TIME + origin_s)
    table, split = split_windows(frame, name)
    assert (len(split.folds), split.is_forward) == (fold_count, name.startswith("time"))
    for fold in split.folds:
        assert 0 < fold.purged_count <= 4 * 2 * 16  # subjects, edges, and windows per edge
        if split.is_forward:
            assert table.end_ns[fold.train].max() < table.start_ns[fold.test].min()


@pytest.mark.parametrize("column", ["minute", "trial"])
def test_splitting_by_a_column_keeps_the_other_column_roles(held_out_samples, column):
    frame = held_out_samples.rename({"label": "segment"})
    frame = frame.with_columns((TIME // 30).cast(int).alias(column))
    _, split = split_windows(frame, f"column:{column}", columns={"label": "segment"})
    assert len(split.folds) == 3


def test_splitting_by_a_column_accepts_roles_that_only_the_label_file_has(
    held_out_samples, write_file
):
    labels = write_file("labels.csv", "start,end,who,what\n0,45,ann,walking\n45,90,ann,lying\n")
    frame = held_out_samples.drop("label").with_columns(third=TIME // 30)
    columns = {"subject": "who", "label": "what"}
    _, split = split_windows(frame, "column:third", labels=labels, columns=columns)
    assert len(split.folds) == 3


def test_one_subject_is_split_forward_in_time(held_out_samples):
    _, split = split_windows(held_out_samples, None)
    assert split.name == "time"
    with pytest.raises(bouts.InputError, match="two subjects"):
        split_windows(held_out_samples, "subject")


@pytest.mark.parametrize("split_like", [None, LeaveOneGroupOut()], ids=str)
def test_a_copy_under_another_subject_name_is_held_out_with_its_original(
    activity_samples, split_like
):
    original = activity_samples.filter(subject="simulated-1")
    copy = original.with_columns(pl.col("x", "y", "z") * 9.81, subject=pl.lit("twin"))
    _, split = split_windows(pl.concat([activity_samples, copy]), split_like)
    assert split.folds[0].held_out == "simulated-1, twin"


def test_files_without_subjects_are_split_by_recording(activity_samples, tmp_path):
    for (name,), subject_rows in activity_samples.group_by("subject"):
        subject_rows.drop("subject").write_parquet(tmp_path / f"{name}.parquet")
    _, split = split_windows(tmp_path, None)
    assert (split.name, len(split.folds)) == ("recording", 4)
    assert "says nothing about the next person" in split.method
    assert split_windows(tmp_path, GroupKFold(2))[1].claim == split.claim


@pytest.mark.parametrize(
    "split", ["random", "time:1.5", "time:0", "subject:1", "column:", 5, [([0], [1])], object()]
)
def test_an_invalid_split_raises_an_error_that_lists_the_valid_ones(activity_samples, split):
    with pytest.raises(bouts.InputError, match=r"time:0\.7"):
        bouts.evaluate(activity_samples, split=split)


def test_a_splitter_class_is_rejected_in_place_of_an_instance(activity_samples):
    with pytest.raises(bouts.InputError, match="is not a split"):
        bouts.evaluate(activity_samples, split=GroupKFold)


def test_a_splitter_that_cannot_divide_the_data_raises_input_error(activity_samples):
    with pytest.raises(bouts.InputError, match=r"GroupKFold.*cannot divide this data"):
        bouts.evaluate(activity_samples, split=GroupKFold(5))


@pytest.mark.parametrize(
    ("splitter", "fold_count"), [(GroupKFold(2), 2), (LeaveOneGroupOut(), 4)], ids=str
)
def test_a_group_splitter_is_leakage_free(activity_samples, splitter, fold_count):
    table, split = split_windows(activity_samples, splitter)
    assert sorted(np.concatenate([fold.test for fold in split.folds])) == list(range(len(table)))
    for fold in split.folds:
        assert not set(table.subject[fold.train]) & set(table.subject[fold.test])
    scores = bouts.evaluate(activity_samples, split=splitter, settings=QUICK_FOREST)
    assert (scores.split, len(scores.folds)) == (type(splitter).__name__, fold_count)
    assert (scores.is_honest, scores.honest) == (True, None)
    assert scores.claim == "on subjects that the model never saw"


def test_leave_one_group_out_equals_the_split_by_subject(activity_samples):
    actual, expected = (
        bouts.evaluate(activity_samples, split=split, settings=QUICK_FOREST)
        for split in (LeaveOneGroupOut(), "subject")
    )
    assert actual.predictions.equals(expected.predictions)


@pytest.mark.parametrize(
    "splitter", [KFold(3, shuffle=True, random_state=0), StratifiedKFold(3)], ids=str
)
def test_a_splitter_that_shares_subjects_is_flagged_and_scored_beside_the_default(
    activity_samples, splitter
):
    scores = bouts.evaluate(activity_samples, split=splitter, settings=QUICK_FOREST)
    default = bouts.evaluate(activity_samples, settings=QUICK_FOREST)
    assert (scores.is_honest, len(scores.folds), scores.windows) == (False, 3, default.windows)
    assert (scores.honest["split"], scores.honest["macro_f1"]) == ("subject", default.macro_f1)
    assert "inflates" in scores.claim
    assert f"honest score is {default.macro_f1:.3f}" in str(scores)


def test_time_series_split_of_one_subject_is_forward_and_purged(activity_samples):
    frame, splitter = activity_samples.filter(subject="simulated-1"), TimeSeriesSplit(3)
    table, split = split_windows(frame, splitter)
    assert (split.is_forward, len(split.folds)) == (True, 3)
    for fold in split.folds:
        assert table.end_ns[fold.train].max() < table.start_ns[fold.test].min()
        assert_no_shared_samples(frame, table, fold)
    scores = bouts.evaluate(frame, split=splitter, settings=QUICK_FOREST)
    assert (scores.is_honest, scores.claim) == (True, "on later time of the same subjects")
    assert all(fold["purged_windows"] > 0 for fold in scores.folds)
