"""`HMM`, compared with path enumeration and with hmmlearn, and as a scikit-learn estimator."""

import pickle
import subprocess
import sys
from itertools import pairwise, product

import numpy as np
import pytest
from hmmlearn.hmm import GaussianHMM
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal, norm
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted

import bouts
from bouts.estimators.hmm.chain import pad_to_lanes
from bouts.estimators.hmm.emissions import (
    FAMILIES,
    Emissions,
    FeatureTransform,
    compute_weighted_moments,
)


def make_parameters(state_count, channel_count, seed, is_diagonal=False):
    rng = np.random.default_rng(seed)
    roots = rng.normal(size=(state_count, channel_count, channel_count))
    covars = roots @ roots.mT + 0.3 * np.eye(channel_count)
    return (
        rng.dirichlet(np.ones(state_count)),
        0.7 * np.eye(state_count) + 0.3 * rng.dirichlet(np.ones(state_count), state_count),
        rng.normal(50, 2, (state_count, channel_count)),
        covars.diagonal(0, 1, 2) if is_diagonal else covars,
    )


def simulate_arm(**settings):
    return bouts.simulate_rotation(**settings).select("x", "y", "z").to_numpy()


@given(
    state_count=st.integers(1, 3),
    step_count=st.integers(1, 5),
    lag=st.integers(0, 3),
    seed=st.integers(0, 999),
)
def test_inference_matches_path_enumeration(state_count, step_count, lag, seed):
    start, transitions, means, covars = parameters = make_parameters(state_count, 2, seed)
    model = bouts.HMM.from_parameters(*parameters)
    x = model.sample(step_count, seed)[0]
    density = np.array(
        [
            [
                multivariate_normal(mean, covariance).pdf(point)
                for mean, covariance in zip(means, covars, strict=True)
            ]
            for point in x
        ]
    )

    def enumerate_paths(stop):
        paths = np.array(list(product(range(state_count), repeat=stop)))
        joint = start[paths[:, 0]] * transitions[paths[:, :-1], paths[:, 1:]].prod(axis=1)
        joint = joint * density[np.arange(stop), paths].prod(axis=1)
        posteriors = [np.bincount(column, joint, state_count) / joint.sum() for column in paths.T]
        return paths, joint, np.array(posteriors)

    paths, joint, posteriors = enumerate_paths(step_count)
    assert model.score(x) == pytest.approx(np.log(joint.sum()))
    assert model.decode(x)[0] == pytest.approx(np.log(joint.max()))
    assert model.predict(x).tolist() == paths[joint.argmax()].tolist()
    np.testing.assert_allclose(model.predict_proba(x), posteriors, atol=1e-10)
    lagged = [enumerate_paths(min(t + lag + 1, step_count))[2][t] for t in range(step_count)]
    np.testing.assert_allclose(model.predict_proba(x, lag=lag), lagged, atol=1e-10)


@pytest.mark.parametrize("kind", ["full", "diag"])
@pytest.mark.parametrize("state_count", [2, 8, 11])
def test_gaussian_results_agree_with_hmmlearn(state_count, kind):
    parameters, lengths = (
        make_parameters(state_count, 3, state_count, kind == "diag"),
        [5000, 1, 2, 997],
    )
    model = bouts.HMM.from_parameters(*parameters, n_iter=4, tol=0)
    reference = GaussianHMM(
        state_count, kind, n_iter=4, tol=-np.inf, init_params="", covars_prior=0
    )
    reference.n_features = 3
    reference.startprob_, reference.transmat_, reference.means_, reference.covars_ = parameters
    x = model.sample(6000, 1)[0]
    assert model.score(x, lengths) == pytest.approx(reference.score(x, lengths), rel=1e-10)
    assert model.bic(x, lengths) == pytest.approx(reference.bic(x, lengths), rel=1e-10)
    assert (model.predict(x, lengths) == reference.predict(x, lengths)).all()
    expected = reference.predict_proba(x, lengths)
    np.testing.assert_allclose(model.predict_proba(x, lengths), expected, atol=1e-8)
    model.fit(x, lengths), reference.fit(x, lengths)
    assert (model.n_iter_, sorted(model.history_)) == (4, list(model.history_))
    for name in ("startprob_", "transmat_", "means_", "covars_"):
        np.testing.assert_allclose(getattr(model, name), getattr(reference, name), atol=1e-6)


@pytest.mark.parametrize("emission", ["gaussian", "rotor"])
@given(split_indices=st.lists(st.integers(1, 99), max_size=30), lag=st.integers(0, 6))
def test_stream_matches_lagged_posteriors(emission, split_indices, lag):
    x = simulate_arm(noise=0.05)
    model = bouts.HMM(2, emission, n_init=2, random_state=0).fit(x)
    stream, boundaries = model.stream(lag), sorted({0, 100, *split_indices})
    chunks = [
        stream.push(x[start] if stop == start + 1 else x[start:stop])
        for start, stop in pairwise(boundaries)
    ]
    assert np.cumsum([len(chunk) for chunk in chunks]).tolist() == [
        max(boundary - lag, 0) for boundary in boundaries[1:]
    ]
    actual = np.concatenate([*chunks, stream.close()])
    np.testing.assert_allclose(actual, model.predict_proba(x, lag=lag), atol=1e-9)


@pytest.mark.parametrize("state_count", [1, 3, 6])
def test_fit_recovers_model_and_state_count(state_count):
    start, transitions, means, covars = make_parameters(state_count, 3, 5)
    truth = bouts.HMM.from_parameters(start, transitions, 5 * means, covars)
    x, path = truth.sample(4000, 0)
    global_state = np.random.get_state()[1].copy()  # noqa: NPY002
    model = bouts.HMM("auto", random_state=0).fit(x)
    assert (len(model.means_), min(model.bics_, key=model.bics_.get)) == (state_count, state_count)
    assert model.score(x) > truth.score(x)
    assert bouts.alignment(path, model.predict(x)) > 0.98
    assert (np.random.get_state()[1] == global_state).all()  # noqa: NPY002
    assert (bouts.HMM("auto", random_state=0).fit(x).means_ == model.means_).all()


def test_conformal_2014_density_matches_paper():
    x, weights = simulate_arm(noise=0.05) + 0.4, np.random.default_rng(0).random(100)
    terms = np.column_stack([np.ones(100), np.square(x).sum(axis=1)])
    root_weights = np.sqrt(weights)[:, None]
    residuals = x - terms @ np.linalg.lstsq(root_weights * terms, root_weights * x)[0]
    variances, spheres = np.linalg.eigh((weights * residuals.T) @ residuals / weights.sum())
    expected = norm.logpdf(residuals @ spheres, scale=np.sqrt(variances)).sum(axis=1)
    transform = FeatureTransform.fit(x, FAMILIES["conformal-2014"])
    observations = transform.apply(x, np.array([0, 100]))
    emissions = Emissions.from_moments(
        transform, compute_weighted_moments(observations, pad_to_lanes(weights[:, None]), 1)[1]
    )
    np.testing.assert_allclose(
        emissions.compute_log_densities(observations)[:, 0], expected, rtol=1e-8
    )


@pytest.mark.parametrize("emission", ["gaussian", "conformal", "rotor"])
@given(
    seed=st.integers(0, 999),
    scale=st.sampled_from([1e-3, 9.8, 1e3]),
    noise=st.sampled_from([0.01, 0.05]),
)
def test_path_is_invariant_to_origin_and_unit(emission, seed, scale, noise):
    x = simulate_arm(seed=seed, noise=noise)
    paths = [
        bouts.HMM(2, emission, random_state=0).fit(points).predict(points)
        for points in (x, (x + np.array([30, -2, 7])) * scale)
    ]
    assert bouts.alignment(*paths) == 1


@pytest.mark.parametrize("emission", ["conformal-2014", "conformal", "rotor"])
def test_geometry_recovers_circle(emission):
    angles, axis, centre = -0.1 * np.arange(40)[:, None], np.array([2, 1, 2]) / 3, [5, -1, 2]
    start_direction = np.array([1, 0, -1]) / np.sqrt(2)
    x = centre + 0.4 * (
        np.cos(angles) * start_direction + np.sin(angles) * np.cross(axis, start_direction)
    )
    ((geometry,),) = bouts.HMM(1, emission).fit(x).geometry_
    assert (geometry["centre"], geometry["radius"]) == (pytest.approx(centre), pytest.approx(0.4))
    assert abs(axis @ geometry["axis"]) == pytest.approx(1)
    if emission == "rotor":
        assert (geometry["axis"], geometry["step_rad"]) == (
            pytest.approx(-axis),
            pytest.approx(0.1),
        )


def test_rotor_separates_and_samples_opposite_rotations():
    forward_arc = simulate_arm(rotations=1, steps=30, noise=0)
    x = np.tile(np.vstack([forward_arc[:-1], forward_arc[:0:-1]]), (4, 1))
    x += np.random.default_rng(0).normal(0, 0.003, x.shape)
    model = bouts.HMM(2, "rotor", random_state=0).fit(x)
    assert bouts.alignment(np.arange(-1, len(x) - 1) // 29 % 2, model.predict(x)) > 0.9
    samples, path = model.sample(200, 0)
    assert (model.predict(samples) == path).mean() > 0.9


@pytest.mark.parametrize("emission", FAMILIES)
@pytest.mark.parametrize(
    "x",
    [
        np.ones((60, 3)),
        np.arange(180.0).reshape(60, 3),
        simulate_arm(noise=0),
        np.eye(3)[np.arange(60) // 30],
    ],
    ids=["constant", "straight", "noiseless", "two points"],
)
def test_degenerate_data_and_extra_states_give_finite_results(emission, x):
    model = bouts.HMM(4, emission, random_state=0).fit(x)
    with_outlier = np.vstack([x, [[1e6, 0, 0]], x])
    np.testing.assert_allclose(model.predict_proba(with_outlier).sum(axis=1), 1)
    assert np.isfinite([model.score(with_outlier), model.decode(with_outlier)[0]]).all()
    assert len(model.geometry_) == 4


def test_empty_state_is_reported_or_reinitialised():
    x = np.random.default_rng(0).normal(np.repeat([0, 8], 200))
    parameters = [0.5, 0.5], np.eye(2), [[4], [1e4]], [[1], [1]]
    assert bouts.HMM.from_parameters(*parameters, n_iter=1).fit(x).empty_states_.tolist() == [1]
    reinitialised = bouts.HMM.from_parameters(*parameters).fit(x)
    assert sorted(reinitialised.means_[:, 0]) == pytest.approx([0, 8], abs=0.2)


def test_probabilities_emission_smooths_classifier_output():
    rng, truth = np.random.default_rng(0), np.arange(3000) // 50 % 3
    scores = np.exp(1.5 * rng.normal(1.5 * np.eye(3)[truth]))
    probabilities = scores / scores.sum(axis=1, keepdims=True)
    model = bouts.HMM(3, "probabilities").fit(probabilities)
    assert (
        (model.predict(probabilities) == truth).mean()
        > 0.97
        > 0.8
        > (probabilities.argmax(1) == truth).mean()
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: bouts.HMM(0).fit(x), "n_states"),
        (lambda x: bouts.HMM("auto", max_states=0).fit(x), "max_states"),
        (lambda x: bouts.HMM(2, "roter").fit(x), "Did you mean 'rotor'"),
        (lambda x: bouts.HMM().set_params(n_state=3), "Did you mean 'n_states'"),
        (lambda x: bouts.HMM(warm_start=True).fit(x).set_params(n_states=3).fit(x), "warm_start"),
        (
            lambda x: bouts.HMM(warm_start=True).fit(x).set_params(emission="diagonal").fit(x),
            "warm_start",
        ),
        (lambda x: bouts.HMM.from_parameters([1], [[1]], n_iter=0), "n_iter"),
        (lambda x: bouts.HMM().predict(x), "not fitted"),
        (lambda x: bouts.HMM().fit(x, [10, 20]), "add up"),
        (lambda x: bouts.HMM().fit(x * np.nan), "Row 0"),
        (lambda x: bouts.HMM(40).fit(x), "each needs 4"),
        (lambda x: bouts.HMM().fit(x).score(x[:, :2]), "2 columns"),
        (lambda x: bouts.HMM(2, "rotor").fit(x[:, :2]), "x, y and z"),
        (lambda x: bouts.HMM(2, "conformal").fit(x).sample(3), "cannot be sampled"),
        (lambda x: bouts.HMM.from_parameters([1, 1], np.eye(2)), "add up to 1"),
    ],
)
def test_invalid_input_raises_input_error(call, message):
    with pytest.raises(bouts.InputError, match=message):
        call(simulate_arm())


def test_constructor_only_stores_parameters():
    model = bouts.HMM(0, "unknown", tol=1.0)
    assert vars(model) == model.get_params()
    assert repr(model) == "HMM(n_states=0, emission='unknown', tol=1.0)"


def test_clone_copies_parameters_but_not_fitted_state():
    x = simulate_arm()
    model = bouts.HMM(2, "rotor", n_init=2, random_state=0).fit(x)
    cloned = clone(model)
    check_is_fitted(model)
    with pytest.raises(NotFittedError):
        check_is_fitted(cloned)
    assert cloned.get_params() == model.get_params()
    assert cloned.fit(x).score(x) == model.score(x)


def test_refit_after_set_params_discards_previous_fit():
    x = simulate_arm()
    model = bouts.HMM("auto", max_states=2, random_state=0).fit(x)
    model.set_params(n_states=3, emission="diagonal").fit(x)
    assert not hasattr(model, "bics_")
    assert model.score(x) == bouts.HMM(3, "diagonal", random_state=0).fit(x).score(x)


@pytest.mark.parametrize("emission", [*FAMILIES, "probabilities"])
def test_pickled_model_predicts_identically_and_can_warm_start(emission):
    x = np.abs(simulate_arm())
    model = bouts.HMM(3, emission, n_init=2, warm_start=True, random_state=0).fit(x)
    restored = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(restored.predict_proba(x), model.predict_proba(x))
    assert restored.fit(x).score(x) == model.fit(x).score(x)


def test_grid_search_selects_state_count_in_a_pipeline():
    start, transitions, means, covars = make_parameters(3, 3, 5)
    x, path = bouts.HMM.from_parameters(start, transitions, 5 * means, covars).sample(900, 0)
    pipeline = make_pipeline(StandardScaler(), bouts.HMM(random_state=0))
    search = GridSearchCV(pipeline, {"hmm__n_states": [1, 2, 3]}, cv=3, error_score="raise").fit(x)
    assert search.best_params_ == {"hmm__n_states": 3}
    assert bouts.alignment(path, search.predict(x)) > 0.98


def test_hmm_and_classifier_registry_do_not_import_sklearn():
    code = (
        "import sys, bouts, bouts.estimators.registry;"
        "repr(bouts.HMM().set_params(n_init=1).fit(range(20)));"
        "sys.exit('sklearn' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=30))
def test_alignment_matches_published_formula(pairs):
    truth, predicted = np.array(pairs).T
    y, z = (np.equal.outer(labels, labels) * 1.0 for labels in (truth, predicted))
    expected = (y * z).sum() / np.linalg.norm(y) / np.linalg.norm(z)
    assert bouts.alignment(truth, predicted) == pytest.approx(expected)
