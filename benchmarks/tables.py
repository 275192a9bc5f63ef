"""Feature tables for the classifier benchmarks."""

import numpy as np
from sklearn.datasets import make_classification

import bouts
from benchmarks.common import HAPT_PATH
from bouts.experiments.evaluation import prepare_training

# Training features, training labels, test features, test labels.
TrainTestSplit = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def make_simulated_split(train_count: int) -> TrainTestSplit:
    x, y = make_classification(
        train_count + 20_000,
        59,
        n_informative=30,
        n_classes=16,
        n_clusters_per_class=1,
        class_sep=1.5,
        random_state=0,
    )
    return (
        x[:train_count].astype(np.float32),
        y[:train_count],
        x[train_count:].astype(np.float32),
        y[train_count:],
    )


def load_hapt_split() -> TrainTestSplit:
    windows = prepare_training(bouts.read(HAPT_PATH), bouts.load_recipe("activity")).windows
    is_labelled, is_held_out = windows.label >= 0, windows.subject % 4 == 0
    train, test = is_labelled & ~is_held_out, is_labelled & is_held_out
    return (
        windows.features[train],
        windows.label[train],
        windows.features[test],
        windows.label[test],
    )
