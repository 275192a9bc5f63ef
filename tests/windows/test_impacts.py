"""Which impacts get a window, and what happens to one that a segment's edge truncates."""

from dataclasses import replace

import numpy as np
import pytest

from bouts.data.sensors import AXES
from tests.falls import DETECTOR_NAMES, TIME, get_detector, make_episode, make_frame


@pytest.fixture(scope="module", params=DETECTOR_NAMES)
def detector(request):
    return get_detector(request.param)


@pytest.mark.parametrize(
    ("is_recorded", "expected_stayed_down"),
    [(TIME > 7, True), (TIME < 8.6, None), (~TIME.is_between(8.6, 14), None)],
)
def test_an_impact_near_a_segment_edge_is_classified(detector, is_recorded, expected_stayed_down):
    table = detector.predict(make_episode("fall").filter(is_recorded))
    assert table.select("start", "stayed_down").rows() == [
        (pytest.approx(8, abs=0.11), expected_stayed_down)
    ]


def test_advance_classifies_an_impact_after_which_no_samples_arrive(detector):
    stream = detector.stream()
    assert stream.push(make_episode("fall").filter(TIME.is_between(6, 8.6))).is_empty()
    assert (len(stream.advance(18.6)), stream.current, len(stream.close())) == (1, None, 0)


def test_stayed_down_is_false_if_the_subject_gets_up():
    model = get_detector("trained")
    task = model.pipeline.task.model_copy(update={"threshold": 0.01})
    sensitive = replace(model, pipeline=replace(model.pipeline, task=task))
    xyz = make_episode("fall").select(AXES).to_numpy()
    short_fall = make_frame(np.vstack([xyz[:520], xyz[700:]]))
    assert sensitive.predict(short_fall)["stayed_down"].to_list() == [False]


@pytest.mark.parametrize(("flight_s", "centripetal_g"), [(0.34, 0.0), (0.45, 0.5)])
def test_an_impact_after_free_flight_gets_no_window(detector, flight_s, centripetal_g):
    phases = [([0, 1, 0], 6), ([centripetal_g, 0, 0], flight_s), ([3, 0, 4], 0.04), ([0, 0, 1], 6)]
    xyz = np.vstack([np.tile(value, (round(50 * duration_s), 1)) for value, duration_s in phases])
    noisy = xyz + np.random.default_rng(0).normal(0, 0.015, xyz.shape)
    assert detector.predict(make_frame(noisy), windows=True).is_empty()


@pytest.mark.parametrize("filler", [0.0, np.nan])
def test_a_gap_between_two_postures_is_not_a_fall(detector, filler):
    upright, lying = np.tile([0.0, 1, 0], (500, 1)), np.tile([0.0, 0, 1], (500, 1))
    frame = make_frame(np.vstack([upright, np.full((3000, 3), filler), lying, upright]))
    assert detector.predict(frame.with_columns(TIME + 604_800 * (TIME >= 80))).is_empty()
