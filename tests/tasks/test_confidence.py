"""A confidence is the fraction of such labels that is right, and boundaries lie between centres."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bouts
from bouts.core.arrays import apply_softmax
from bouts.scoring.metrics import compute_calibration_error, compute_reliability
from bouts.tasks.confidence import ConfidenceScaling
from tests.conftest import GENERAL_CLASSIFIERS


@pytest.mark.parametrize("seed", range(3))
def test_scaling_equals_its_reference_and_keeps_the_order_of_classes(seed):
    rng = np.random.default_rng(seed)
    probabilities = apply_softmax(rng.normal(0, 3, (200, 5)))
    powers, fractions = rng.uniform(0.1, 4, 5), rng.uniform(0, 0.9, 5)
    best = probabilities.argmax(axis=1)[:, None]
    scaled = apply_softmax(powers[best] * np.log(probabilities + 1e-9))
    actual = ConfidenceScaling(powers, fractions).apply(probabilities)
    assert_allclose(actual, (1 - fractions[best]) * scaled + fractions[best] / 5)
    assert_array_equal(actual.argmax(axis=1), best[:, 0])


@pytest.mark.parametrize("sharpness", [0.3, 5])
def test_scaling_corrects_under_and_overconfidence(sharpness):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 1.5, (6000, 4))
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    probabilities = apply_softmax(sharpness * logits)

    def measure_error(values):
        is_correct = values.argmax(axis=1) == truth[2000:]
        return compute_calibration_error(
            compute_reliability(values.max(axis=1), is_correct, np.ones(len(values)))
        )

    scaling = ConfidenceScaling.fit(probabilities[:2000], truth[:2000])
    assert measure_error(scaling.apply(probabilities[2000:])) < 0.07
    assert measure_error(probabilities[2000:]) > 0.2


@pytest.mark.parametrize("classifier", [name for name in GENERAL_CLASSIFIERS if name != "cnn"])
def test_no_classifier_is_confident_about_random_labels(activity_samples, classifier):
    names = np.random.default_rng(0).choice(list("abc"), len(activity_samples) // 100)
    samples = activity_samples.with_columns(label=names.repeat(100))
    settings = {"classifier": classifier, "features": "mean,std", "smoothing": "off", "tilt_deg": 0}
    model = bouts.train(samples, settings=settings, evaluate=False)
    windows = model.predict(bouts.simulate_activity(1, 200, seed=9), windows=True)
    assert windows["confidence"].mean() == pytest.approx(1 / 3, abs=0.08)


def simulate_changes(subject_count, seed):
    """Two postures that alternate at random times, which are not on the windows' grid."""
    rng, time = np.random.default_rng(seed), np.arange(9000) / 50
    frames = []
    for subject in range(subject_count):
        is_lying = np.cumsum(rng.uniform(3, 6, 60)).searchsorted(time) % 2
        x, y, z = rng.normal([is_lying, 0 * time, 1 - is_lying], 0.05)
        label = np.array(["upright", "lying"])[is_lying]
        columns = {"time": time, "x": x, "y": y, "z": z, "label": label}
        frames.append(pl.DataFrame(columns).with_columns(subject=pl.lit(f"simulated-{subject}")))
    return pl.concat(frames)


def test_boundaries_are_closer_to_the_truth_than_midway_between_windows():
    settings = {
        "classifier": "logistic",
        "classifier.cost": 0.02,
        "features": "mean",
        "smoothing": "off",
    }
    model = bouts.train(simulate_changes(3, 0), settings=settings, evaluate=False)
    samples = simulate_changes(1, 1)
    expected_s = samples.filter(pl.col("label") != pl.col("label").shift())["time"].to_numpy()
    table = model.predict(samples)
    midway_error_s = np.abs(np.floor(expected_s) + 0.5 - expected_s).mean()
    assert np.abs(table["start"][1:].to_numpy() - expected_s).mean() < midway_error_s / 3
    assert table["start"][1:].equals(table["end"][:-1])
