from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from bouts.data.recordings import Chunk
from bouts.preprocessing.resampling import Resampler, SampleGrid

RATE_HZ = 50


class ResampledSignal(NamedTuple):
    time_s: np.ndarray
    values: np.ndarray
    ready_ns: np.ndarray


def resample_in_chunks(time_s, values, split_indices=()):
    """Push the samples, divided at `split_indices`, and return the resampler's output chunks."""
    time_ns, values = np.rint(time_s * 1e9).astype(np.int64), values.reshape(len(time_s), -1)
    state = Resampler(rate_hz=RATE_HZ, max_gap_ns=500_000_000).create_state()
    indices = sorted(split_indices)
    chunks = map(Chunk, np.split(time_ns, indices), np.split(values, indices))
    return [*(output for chunk in chunks for output in state.push(chunk)), *state.close()]


def resample_signal(time_s, values, split_indices=()):
    chunks = resample_in_chunks(time_s, values, split_indices)
    ticks = np.concatenate([chunk.first_tick + np.arange(len(chunk.values)) for chunk in chunks])
    return ResampledSignal(
        time_s=ticks / RATE_HZ,
        values=np.concatenate([chunk.values for chunk in chunks]),
        ready_ns=np.concatenate([chunk.ready_ns for chunk in chunks]),
    )


def make_jittered_times_s(rate_hz, duration_s=10):
    intervals = np.random.default_rng(0).uniform(0.6, 1.4, int(duration_s * rate_hz))
    return np.cumsum(intervals) / rate_hz


def test_samples_on_the_grid_are_unchanged():
    values = np.random.default_rng(0).normal(size=(500, 3))
    assert_array_equal(resample_signal(np.arange(500) / RATE_HZ, values).values, values)


@pytest.mark.parametrize("rate_hz", [25, 47, 50, 59.4, 100, 500])
def test_a_low_frequency_is_preserved_at_any_jittered_rate(rate_hz):
    time_s = make_jittered_times_s(rate_hz)
    output = resample_signal(time_s, np.sin(4 * np.pi * time_s))
    assert_allclose(output.values[6:-6, 0], np.sin(4 * np.pi * output.time_s[6:-6]), atol=0.025)


@pytest.mark.parametrize("tone_hz", [30, 37, 49, 51, 90])
def test_a_tone_above_the_nyquist_frequency_does_not_alias(tone_hz):
    time_s = np.arange(2000) / 200
    output = resample_signal(time_s, np.sin(2 * np.pi * tone_hz * time_s))
    assert np.abs(output.values[6:-6]).max() < 0.01


def test_the_filter_equals_a_reference_convolution():
    time_s = make_jittered_times_s(130, duration_s=3)
    values = np.random.default_rng(1).normal(size=len(time_s))
    output = resample_signal(time_s, values)
    lags_s = np.linspace(-0.1, 0.1, 20_001)
    weights = np.sinc(45 * lags_s) * np.kaiser(len(lags_s), 4)
    expected = [
        np.average(np.interp(tick_s + lags_s, time_s, values), weights=weights)
        for tick_s in output.time_s
    ]
    assert_allclose(output.values[:, 0], expected, atol=2e-4)


def test_a_dropout_is_interpolated_and_a_gap_ends_the_segment():
    ticks = np.concatenate([np.arange(100), np.arange(120, 200), 30_240_000 + np.arange(100)])
    chunks = resample_in_chunks(ticks / RATE_HZ, np.ones(len(ticks)))
    segments_s = [
        (chunk.segment_start_ns / 1e9, chunk.segment_end_ns / 1e9)
        for chunk in chunks
        if chunk.segment_end_ns
    ]
    assert segments_s == [(0, 4), (604_800, 604_802)]
    assert sum(len(chunk.values) for chunk in chunks) == 300


@given(
    rate_hz=st.sampled_from([7, 30, 50, 200]),
    split_indices=st.lists(st.integers(0, 600), max_size=40),
    seed=st.integers(0, 99),
)
def test_the_output_does_not_depend_on_the_chunking(rate_hz, split_indices, seed):
    generator = np.random.default_rng(seed)
    intervals_s = generator.exponential(1 / rate_hz, 600) + 1e-6
    gaps_s = generator.random(600) < 0.01
    time_s, values = np.cumsum(intervals_s + gaps_s), generator.normal(size=(600, 2))
    actual = resample_signal(time_s, values, split_indices)
    np.testing.assert_equal(actual._asdict(), resample_signal(time_s, values)._asdict())


@pytest.mark.parametrize("rate_hz", [30, 12.5, 85.7, 1 / 11])
def test_the_grid_is_exact_for_unix_timestamps(rate_hz):
    grid, time_ns = SampleGrid(rate_hz), 1_700_000_060 * 10**9
    tick = grid.find_next_tick(time_ns)
    assert grid.get_time_ns(tick) == grid.get_time_ns(np.array([tick]))[0] == time_ns
