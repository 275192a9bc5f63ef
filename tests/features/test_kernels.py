"""Every feature against a NumPy or SciPy reference implementation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import signal, stats

import bouts
from bouts.features.registry import FAMILIES

RATE_HZ = 50


def compute_spectrum(window):
    frequencies_hz, power = signal.periodogram(window, RATE_HZ, scaling="spectrum")
    return frequencies_hz[1:], power[1:]


def compute_mobility(window):
    return np.sqrt(np.diff(window).var() / window.var()) * RATE_HZ


def compute_centroid(window):
    frequencies_hz, power = compute_spectrum(window)
    return np.average(frequencies_hz, weights=power)


def make_band_power_function(low_hz, high_hz):
    def compute_band_power(window):
        frequencies_hz, power = compute_spectrum(window)
        return power[(frequencies_hz > low_hz + 1e-9) & (frequencies_hz <= high_hz + 1e-9)].sum()

    return compute_band_power


REFERENCE_FEATURES = {
    "mean": np.mean,
    "var": np.var,
    "std": np.std,
    "skew": stats.skew,
    "kurtosis": stats.kurtosis,
    "rms": lambda window: np.sqrt(np.mean(window**2)),
    "min": np.min,
    "max": np.max,
    "range": np.ptp,
    "mean_abs": lambda window: np.abs(window).mean(),
    "peak_to_average": lambda window: np.abs(window).max() / np.abs(window).mean(),
    "mean_crossings": lambda window: np.diff(window > window.mean()).sum(),
    "mad": lambda window: np.abs(window - window.mean()).mean(),
    "jerk": lambda window: np.abs(np.diff(window)).mean() * RATE_HZ,
    "slope": lambda window: np.polyfit(np.arange(len(window)) / RATE_HZ, window, 1)[0],
    "median": np.median,
    "iqr": stats.iqr,
    **{f"p{p}": lambda window, p=p: np.percentile(window, p) for p in (10, 25, 75, 90)},
    "spectral_energy": np.var,
    "dominant_frequency": lambda window: compute_spectrum(window)[0][
        compute_spectrum(window)[1].argmax()
    ],
    "dominant_share": lambda window: compute_spectrum(window)[1].max() / window.var(),
    "spectral_centroid": compute_centroid,
    "spectral_spread": lambda window: (
        np.average(
            (compute_spectrum(window)[0] - compute_centroid(window)) ** 2,
            weights=compute_spectrum(window)[1],
        )
        ** 0.5
    ),
    "spectral_entropy": lambda window: (
        stats.entropy(compute_spectrum(window)[1]) / np.log(len(window) // 2)
    ),
    "0-1Hz_band_power": make_band_power_function(0, 1),
    "2.5-5Hz_band_power": make_band_power_function(2.5, 5),
    "over10Hz_band_power": make_band_power_function(10, 25),
    "hjorth_activity": np.var,
    "hjorth_mobility": compute_mobility,
    "hjorth_complexity": lambda window: (
        compute_mobility(np.diff(window)) / compute_mobility(window)
    ),
}


def extract_features(x, length, stride, features, **context):
    return bouts.window_features(
        x, RATE_HZ, f"{length * 20}ms", f"{stride * 20}ms", features, **context
    )


def make_noise(row_count, seed=0):
    return np.random.default_rng(seed).normal([0.2, 1, -0.4], [0.1, 0.5, 0.3], (row_count, 3))


@given(st.integers(4, 300), st.integers(1, 60), st.integers(1, 19))
def test_single_channel_features_match_the_reference(length, stride, window_count):
    x = make_noise(length + stride * (window_count - 1), length)
    table = extract_features(x, length, stride, ["time", "frequency", "hjorth"])
    assert len(table) == window_count
    for row in {0, window_count - 1}:
        for name, reference in REFERENCE_FEATURES.items():
            expected = reference(x[row * stride : row * stride + length, 1])
            assert_allclose(table[f"y_{name}"][row], expected, rtol=1e-7, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("length", [4, 5, 8, 9, 127, 128, 129, 1000, 4097])
def test_the_sorting_network_sorts_any_length(length):
    x = np.random.default_rng(length).integers(0, length, (9 * length, 1))
    table = extract_features(x, length, length, ["p10", "median", "p90"])
    expected = np.percentile(x.reshape(9, length), [10, 50, 90], axis=1).T
    assert_allclose(table.drop("start", "end").to_numpy(), expected, rtol=1e-12)


def test_multichannel_features_match_the_reference():
    window = make_noise(100)
    window[5:, 2] = -3 * window[:-5, 0]
    row = extract_features(window, 100, 100, ["time", "gravity"]).row(0, named=True)
    x, _, z = (window - window.mean(axis=0)).T
    lagged = np.correlate(x, z, "full")[99 - 12 : 99 + 13] / (100 * x.std() * z.std())
    up = window.mean(axis=0) / np.linalg.norm(window.mean(axis=0))
    expected = {
        "x_y_correlation": np.corrcoef(window[:, 0], window[:, 1])[0, 1],
        "x_z_cross_correlation": lagged[np.abs(lagged).argmax()],
        "sma": np.abs(window).sum(axis=1).mean(),
        "vector_magnitude": np.sqrt((window**2).sum(axis=1).mean()),
        "std_along_gravity": (window @ up).std(),
        "max_across_gravity": np.linalg.norm(np.cross(window, up), axis=1).max(),
        "y_tilt": up[1],
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-9)
    assert row["x_z_cross_correlation"] < -0.9


def test_context_features_match_the_reference():
    x = make_noise(1500)
    row = extract_features(x, 100, 50, ["context"], past="4s", delay="2s").row(10, named=True)
    window, before, after = x[500:600], x[400:450], x[650:700]
    up, up_before, up_after = (
        part.mean(0) / np.linalg.norm(part.mean(0)) for part in (window, before, after)
    )
    expected = {
        "x_-2.5s_shift": before[:, 0].mean() - window[:, 0].mean(),
        "+2.5s_motion": np.linalg.norm(after.std(axis=0)),
        "+2.5s_turn": np.linalg.norm(up_after - up),
        "z_-2.5s_tilt_change": (up_after - up_before)[2],
        "y_max_wide_surround": x[400:700, 1].max(),
        "y_std_recent_surround": x[300:600, 1].std(),
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-9)


def test_gravity_features_are_invariant_to_sensor_orientation():
    x, rotation = make_noise(600), stats.special_ortho_group.rvs(3, random_state=0)
    tables = [
        extract_features(samples, 100, 50, ["along_gravity", "across_gravity"])
        for samples in (x, x @ rotation)
    ]
    assert_allclose(*(table.to_numpy() for table in tables), atol=1e-10)


@pytest.mark.parametrize("level", [0.0, 0.1, 1e9 + 0.1])
@pytest.mark.parametrize("length", [5, 100, 350])
def test_a_constant_window_has_the_same_finite_columns(level, length):
    families = [name for name in FAMILIES if name != "impact" or length > 300]
    table = extract_features(np.full((length, 3), level), length, length, families)
    assert np.isfinite(table.to_numpy()).all()
    assert table.columns == extract_features(make_noise(length), length, length, families).columns
    assert table.select("x_std", "x_skew", "x_kurtosis", "x_spectral_energy").row(0) == (0, 0, 0, 0)


def test_a_window_alone_and_inside_a_batch_has_the_same_features():
    x, families = make_noise(100_000), ["time", "frequency", "hjorth", "gravity"]
    batch = extract_features(x, 100, 50, families).drop("start", "end")
    for row in (0, 13, 1337, len(batch) - 1):
        alone = extract_features(x[50 * row : 50 * row + 100], 100, 50, families).drop(
            "start", "end"
        )
        assert alone.row(0) == batch.row(row)
