import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.ndimage import maximum_filter1d
from scipy.spatial.transform import Rotation

import bouts
from bouts.preprocessing.filters import Conditioner
from bouts.preprocessing.resampling import ResampledChunk
from bouts.simulate.falls import simulate_episode
from bouts.stage import Layout
from bouts.windows.impacts import ImpactWindower

LAYOUT = Layout(channels=("x", "y", "z"), rate_hz=50)
WINDOW = simulate_episode("fall", np.random.default_rng(0))[250:600]


def extract_features(window):
    return bouts.window_features(window, 50, "7s", features=["impact", "hjorth_by_gravity"])


def test_impact_features_match_the_reference_definitions():
    norms = np.linalg.norm(WINDOW, axis=1)
    clipped, norms = WINDOW * np.minimum(1, 2 / norms)[:, None], np.minimum(norms, 2)
    jerk = 50 * np.linalg.norm(np.diff(clipped, axis=0), axis=1)
    up, after = (
        mean / np.linalg.norm(mean) for mean in (clipped[25:100].mean(0), clipped[225:].mean(0))
    )
    along = after - up * (after @ up)
    along /= np.linalg.norm(along) + 0.02
    vertical = WINDOW @ WINDOW.mean(0) / np.linalg.norm(WINDOW.mean(0))
    expected = {
        "turn_outline": np.degrees(np.arccos(up @ after)),
        "shake_outline": norms[115:175].std(),
        "unrest_outline": norms[250:].std(),
        "wobble_physics": np.linalg.norm(clipped[250:].std(axis=0)),
        "min_-1s_to_-0.5s_phases": norms[100:125].min(),
        "jerk_-0.5s_to_+0.5s_phases": jerk[124:174].mean(),
        "jerk_max_+2s_to_end_phases": jerk[249:].max(),
        "along_+0.1s_to_+0.3s_path": (clipped[155:165] @ along).mean(),
        "side_min_-1s_to_+1s_reach": (clipped[100:200] @ np.cross(up, along)).min(),
        "along_mobility_hjorth_by_gravity": 50 * np.diff(vertical).std() / vertical.std(),
    }
    assert extract_features(WINDOW).select(list(expected)).row(0, named=True) == pytest.approx(
        expected, rel=1e-6
    )


@given(st.integers(0, 999))
def test_impact_features_are_invariant_to_sensor_orientation(seed):
    assert_allclose(
        extract_features(Rotation.random(rng=seed).apply(WINDOW)),
        extract_features(WINDOW),
        atol=1e-6,
    )


@given(st.integers(0, 999))
def test_impacts_are_the_local_maxima_of_the_norm(seed):
    rng = np.random.default_rng(seed)
    xyz = rng.normal([0, 0, 1], 0.17, (3000, 3))
    norms = (
        np.linalg.norm(xyz, axis=1).round(4) - np.arange(3000) * 1e-9
    )  # the earliest sample wins a tie
    expected = np.flatnonzero(
        (norms > 1.49995) & (norms == maximum_filter1d(norms, 151, mode="constant"))
    )
    windower = ImpactWindower(layout=LAYOUT, length=350, stride=75, trigger_g=1.5)
    (batch,) = windower.create_state().push(ResampledChunk(0, xyz, np.arange(3000), 0, 1))
    assert_allclose(batch.samples[batch.start_indices + 150], xyz[expected])


def test_conditioner_applies_a_trailing_mean_then_scales_and_clips():
    state = Conditioner(layout=LAYOUT, average_length=3, full_scale=2).create_state()
    values = np.array([[0.0], [3], [0], [9]])
    outputs = [
        chunk.values
        for part in np.split(values, [1, 1])
        for chunk in state.push(ResampledChunk(0, part, np.zeros(len(part)), 0, None))
    ]
    assert np.concatenate(outputs).ravel().tolist() == [0, 0.5, 0.5, 1]
