"""Simulated falls and detectors that several test modules share. Each is computed once."""

from functools import cache

import numpy as np
import polars as pl

import bouts
from bouts.data.sensors import AXES
from bouts.simulate.falls import simulate_episode

SMALL_FOREST = {"classifier.trees": 60}
DETECTOR_NAMES = ["untrained", "trained"]
TIME = pl.col("time")


def make_frame(xyz):
    """Return the samples `xyz` as a frame at 50 Hz."""
    return pl.DataFrame(xyz, AXES, orient="row").with_columns(time=np.arange(len(xyz)) / 50)


def make_episode(name, seed=0):
    """Return 16 s of the movement `name`. A fall's impact is at 8 s."""
    return make_frame(simulate_episode(name, np.random.default_rng(seed)))


@cache
def get_training_falls():
    """Return five subjects with six falls each."""
    return bouts.simulate_falls(subjects=5, episodes=36)


@cache
def get_held_out_falls():
    """Return one further subject with three falls."""
    return bouts.simulate_falls(subjects=1, episodes=18, seed=5)


@cache
def get_detector(name):
    """Return the rule-based detector, or one that is trained on `get_training_falls()`."""
    if name == "untrained":
        return bouts.load("falls")
    return bouts.train(get_training_falls(), "falls", settings=SMALL_FOREST)
