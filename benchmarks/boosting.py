"""Compare the classifier `boosting` with LightGBM at the same settings, on one thread.

python -m benchmarks.boosting
"""

import warnings
from collections.abc import Iterator

import lightgbm
import numpy as np

import bouts
from benchmarks.common import SHARED_DIRECTORY, measure_min_time_s, print_table
from benchmarks.tables import TrainTestSplit, load_hapt_split, make_simulated_split
from bouts.estimators.base import TrainingSet
from bouts.estimators.trees.boosting import Boosting
from bouts.experiments.evaluation import prepare_training


def load_aruba_split() -> TrainTestSplit:
    events = bouts.read(SHARED_DIRECTORY / "data/casas-aruba/events.parquet")
    windows = prepare_training(events, bouts.load_recipe("home")).windows
    x, y = windows.features[windows.label >= 0], windows.label[windows.label >= 0]
    split_index = round(0.7 * len(y))
    return x[:split_index], y[:split_index], x[split_index:], y[split_index:]


def compare_boosting(name: str, data: TrainTestSplit, boosting: Boosting) -> list[str]:
    x, y, test_x, test_y = data
    classes, labels = np.unique(y, return_inverse=True)
    training_set = TrainingSet(x, labels, np.ones(len(y)), labels, len(classes))
    reference = lightgbm.LGBMClassifier(
        n_estimators=boosting.rounds,
        learning_rate=boosting.learning_rate,
        num_leaves=boosting.leaves,
        min_child_samples=boosting.min_leaf,
        colsample_bytree=boosting.feature_share,
        extra_trees=boosting.random_splits,
        reg_lambda=1,
        max_bin=63,
        n_jobs=1,
        verbose=-1,
    )
    trees = boosting.fit(training_set, 0, 1, lambda fraction: None).predictor
    fit_s = measure_min_time_s(lambda: boosting.fit(training_set, 0, 1, lambda fraction: None), 2)
    reference_fit_s = measure_min_time_s(lambda: reference.fit(x, y), 1)
    predict_s = measure_min_time_s(lambda: trees.predict_probabilities(test_x))
    accuracy = np.mean(classes[trees.predict_probabilities(test_x).argmax(axis=1)] == test_y)
    return [
        f"{name}, {x.shape[0]:,} by {x.shape[1]}",
        f"{fit_s:.2f}",
        f"{reference_fit_s / fit_s:.1f}",
        f"{accuracy:.3f} / {reference.score(test_x, test_y):.3f}",
        f"{measure_min_time_s(lambda: reference.predict_proba(test_x), 1) / predict_s:.0f}",
    ]


def generate_rows() -> Iterator[list[str]]:
    default, home = (bouts.load_recipe(name).classifier for name in ("activity", "home"))
    yield compare_boosting("HAPT windows", load_hapt_split(), default)
    yield compare_boosting("Aruba, as `home` sets it", load_aruba_split(), home)
    for row_count in (1000, 30_400, 300_000):
        yield compare_boosting("Simulated", make_simulated_split(row_count), default)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    header = "Data | Fit (s) | Times LightGBM | Accuracy, ours / theirs | Batch, times LightGBM"
    print_table(header, generate_rows())
