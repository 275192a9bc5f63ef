from datetime import datetime

import numpy as np
import polars as pl
import pytest

import bouts
from bouts.data.sensors import AXES
from tests.falls import DETECTOR_NAMES, SMALL_FOREST, TIME, get_detector, make_episode, make_frame

UPRIGHT = [0.0, 1.0, 0.0]


def test_event_scores_equal_manually_computed_values():
    falls = [make_episode("fall", seed).select(AXES).to_numpy() for seed in range(3)]
    samples = make_frame(np.vstack([*falls, np.tile(UPRIGHT, (2400, 1))]))
    samples = samples.filter(~TIME.is_between(80, 90, "left"))
    labels = pl.DataFrame({"start": [7, 22, 60], "end": [10, 25, 66], "label": "fall"})
    events = bouts.evaluate(bouts.read(samples, labels), bouts.load("falls")).events
    # The third labelled fall has no impact, and the third simulated one has no label.
    assert (events["falls"], events["caught"], events["false_alarms"]) == (3, 2, 1)
    assert events["false_alarms_per_hour"] == pytest.approx(3600 / (96 - 10 - 12))
    assert events["false_alarms_per_day"] == pytest.approx(24 * events["false_alarms_per_hour"])
    assert events["sensitivity_interval"] == pytest.approx([0.0943, 0.9916], abs=1e-4)
    assert events["median_delay_s"] == pytest.approx(4.08)


@pytest.mark.parametrize("name", DETECTOR_NAMES)
def test_false_alarms_are_scored_without_labels_or_impacts(name, tmp_path):
    samples = make_frame(np.tile(UPRIGHT, (18_000, 1)))
    events = bouts.evaluate(samples, get_detector(name), report=tmp_path / "r.html").events
    assert (events["sensitivity"], events["false_alarms_per_hour"]) == (None, 0)
    assert events["false_alarms_per_hour_interval"] == pytest.approx([0, 36.89], abs=0.01)


@pytest.mark.parametrize("start", [None, datetime(2024, 1, 1)])
def test_a_forward_split_counts_only_the_tested_falls_and_hours(start):
    samples = bouts.simulate_falls(subjects=1, episodes=120)
    if start is not None:
        samples = samples.with_columns(time=start + pl.duration(milliseconds=(TIME * 1000).round()))
    events = bouts.evaluate(samples, "falls", split="time:0.5", settings=SMALL_FOREST).events
    assert events["hours"] == pytest.approx(120 * 16 / 2 / 3600, rel=0.2)
    assert events["caught"] + 1 >= events["falls"] == pytest.approx(10, abs=4)
