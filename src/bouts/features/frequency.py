"""Features of a window's power spectrum: the untapered DFT without its DC term."""

import numpy as np

from bouts.core.arrays import Array, Floats, Ints
from bouts.core.jit import compile_kernel
from bouts.core.simd import LANES, broadcast, divide_lanes, is_greater, load, maximum, sqrt, store
from bouts.features.batch import (
    Feature,
    FeatureBatch,
    Rows,
    allocate_results,
    make_channel_features,
)
from bouts.features.time import MEAN, compute_moments, store_statistics

_SPECTRAL_STATISTICS = (
    "spectral_energy",
    "dominant_frequency",
    "dominant_share",
    "spectral_centroid",
    "spectral_spread",
)
# The low bands hold posture changes, the middle ones gait, and the high ones impacts and tremor.
_BAND_EDGES_HZ = (0, 1, 2.5, 5, 10)
_BANDS = ("0-1Hz", "1-2.5Hz", "2.5-5Hz", "5-10Hz", "over10Hz")


def _compute_power_spectrum(batch: FeatureBatch) -> Floats:
    """Return the one-sided power spectrum, scaled so that its bins sum to the variance."""
    means = batch.compute_once(compute_moments)[MEAN].reshape(len(batch.channels), -1, 1, LANES)
    spectrum = np.fft.rfft(batch.blocks - means, axis=2)
    power = np.empty((*spectrum.shape[:2], spectrum.shape[2] - 1, LANES))
    _fill_power_spectrum(
        spectrum.reshape(-1, spectrum.shape[2] * LANES), batch.length, power.reshape(-1)
    )
    return power


@compile_kernel
def _fill_power_spectrum(spectra: Array, length: int, power: Floats) -> None:
    row_size = spectra.shape[1] - LANES
    for row in range(len(spectra)):
        terms, out = spectra[row, LANES:], power[row * row_size : (row + 1) * row_size]
        for i in range(row_size):
            out[i] = (terms[i].real ** 2 + terms[i].imag ** 2) * (2 / length**2)
        if length % 2 == 0:  # the Nyquist bin has no negative-frequency counterpart
            for i in range(row_size - LANES, row_size):
                out[i] /= 2


def _compute_spectral_statistics(batch: FeatureBatch) -> Floats:
    power = batch.compute_once(_compute_power_spectrum)
    results = allocate_results(len(_SPECTRAL_STATISTICS), power)
    _fill_spectral_statistics(power, batch.rate_hz / batch.length, results)
    return results


@compile_kernel
def _fill_spectral_statistics(power: Floats, bin_hz: float, results: Floats) -> None:
    bin_count = power.shape[2]
    for offset in range(0, results[0].size, LANES):
        energy = peak = peak_hz = first_moment = second_moment = broadcast(0.0)
        for k in range(bin_count):
            value = load(power, offset * bin_count + k * LANES)
            frequency_hz = (k + 1) * bin_hz
            peak_hz = maximum(is_greater(value, peak) * frequency_hz, peak_hz)
            peak = maximum(value, peak)
            energy += value
            first_moment += value * frequency_hz
            second_moment += value * (frequency_hz * frequency_hz)
        centroid = divide_lanes(first_moment, energy)
        bandwidth = sqrt(maximum(divide_lanes(second_moment, energy) - centroid * centroid, 0.0))
        store_statistics(
            results, offset, (energy, peak_hz, divide_lanes(peak, energy), centroid, bandwidth)
        )


def _compute_spectral_entropy(batch: FeatureBatch) -> Rows:
    """Return the normalized spectrum's Shannon entropy, from 0 (one tone) to 1 (white noise)."""
    power = batch.compute_once(_compute_power_spectrum)
    epsilon = np.finfo(float).tiny
    energy = batch.compute_once(_compute_spectral_statistics)[0].reshape(len(power), -1, 1, LANES)
    probabilities = power / (energy + epsilon)
    entropy = -np.einsum("cbkw,cbkw->cbw", probabilities, np.log(probabilities + epsilon))
    return batch.channels, entropy.reshape(len(power), -1) / np.log(power.shape[2])


def _compute_band_power(batch: FeatureBatch) -> Rows:
    """Return the power in each frequency band, which includes its upper edge."""
    power = batch.compute_once(_compute_power_spectrum)
    bin_count = power.shape[2]
    edges = [
        min(int(frequency_hz * batch.length / batch.rate_hz + 1e-9), bin_count)
        for frequency_hz in _BAND_EDGES_HZ
    ]
    results = allocate_results(len(_BANDS), power)
    _fill_band_power(power, np.array([*edges, bin_count]), results)
    names = [f"{channel}_{band}" for band in _BANDS for channel in batch.channels]
    return names, results.reshape(len(names), -1)


@compile_kernel
def _fill_band_power(power: Floats, edges: Ints, results: Floats) -> None:
    result_stride = results[0].size
    for offset in range(0, result_stride, LANES):
        for band in range(len(results)):
            energy = broadcast(0.0)
            for k in range(edges[band], edges[band + 1]):
                energy += load(power, offset * power.shape[2] + k * LANES)
            store(results, band * result_stride + offset, energy)


FEATURES: dict[str, Feature] = {
    **make_channel_features(
        _SPECTRAL_STATISTICS,
        _compute_spectral_statistics,
        sign_invariant_names=_SPECTRAL_STATISTICS,
        min_samples=4,
    ),
    "spectral_entropy": Feature(_compute_spectral_entropy, min_samples=4, is_sign_invariant=True),
    "band_power": Feature(_compute_band_power, min_samples=4, is_sign_invariant=True),
}
