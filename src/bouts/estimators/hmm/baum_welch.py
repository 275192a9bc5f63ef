"""Baum-Welch training over many sequences, with multiple initialisations.

Baum-Welch converges to a local optimum, and no single initialisation suits all data. The initial
paths are independent of the emission family, the origin and the unit.
"""

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from bouts.core.arrays import Bools, Floats, Ints
from bouts.estimators.hmm.chain import Chain, pad_to_lanes
from bouts.estimators.hmm.emissions import (
    Emissions,
    FeatureTransform,
    Observations,
    compute_weighted_moments,
)

MIN_PROBABILITY = 1e-9  # a probability of 0 could never increase again
# Initialisations are compared after a few iterations on slices of long data, to bound their cost.
_TRIAL_ITERATIONS = 4
_TRIAL_STEPS_PER_STATE = 1000
_TRIAL_SLICE_STEPS = 100
_MAX_REINITIALISATIONS = 3

_DISPLACEMENT_STEPS = 4  # enough for the direction of motion to exceed the noise


class TrainingLimits(NamedTuple):
    """Training stops after `max_iterations`, or at a log-likelihood change below `tolerance`."""

    max_iterations: int
    tolerance: float
    initialisation_count: int

    def has_converged(self, history: list[float]) -> bool:
        return len(history) > 1 and abs(history[-1] - history[-2]) < self.tolerance


class TrainingResult(NamedTuple):
    """`weights` is each state's step count; `history` the log-likelihood before each iteration."""

    chain: Chain
    emissions: Emissions
    weights: Floats
    history: tuple[float, ...] = ()


def fit_with_restarts(
    x: Floats,
    boundaries: Ints,
    transform: FeatureTransform,
    state_count: int,
    limits: TrainingLimits,
    seed: int | None,
) -> TrainingResult:
    """Select the best initialisation by successive elimination, then train it on all of `x`."""
    rng = np.random.default_rng(seed)
    observations = transform.apply(x, boundaries)
    trial_x, trial_boundaries = _subsample_sequences(
        x, boundaries, _TRIAL_STEPS_PER_STATE * state_count
    )
    trial_observations = (
        observations if trial_x is x else transform.apply(trial_x, trial_boundaries)
    )
    initial_paths = generate_initial_paths(
        (trial_x - transform.origin) / transform.scale, state_count, rng
    )
    candidates = [
        _initialise_from_path(trial_observations, path, transform, state_count)
        for path in islice(initial_paths, limits.initialisation_count if state_count > 1 else 1)
    ]
    trial_limits = limits._replace(max_iterations=_TRIAL_ITERATIONS)
    sort_key = partial(_get_rank, trial_observations)
    while len(candidates) > 1:
        candidates = sorted(
            (run_baum_welch(trial_observations, result, trial_limits) for result in candidates),
            key=sort_key,
        )
        candidates = candidates[: math.ceil(len(candidates) / 3)]
    # With many states, the best initialisation often splits one true state and merges two others.
    for _ in range(state_count - 2 if limits.initialisation_count > 1 else 0):
        candidate = run_baum_welch(
            trial_observations, _merge_and_split(trial_observations, candidates[0]), trial_limits
        )
        if sort_key(candidate) >= sort_key(candidates[0]):
            break
        candidates = [candidate]
    return run_baum_welch(observations, candidates[0], limits)


def run_baum_welch(
    observations: Observations, result: TrainingResult, limits: TrainingLimits
) -> TrainingResult:
    """Continue training from `result`, reinitialising states that become empty."""
    history: list[float] = []
    table, reinitialisation_count = None, 0
    for _ in range(limits.max_iterations):
        chain, emissions = result.chain, result.emissions
        table = emissions.compute_log_densities(observations, table)
        chain = _refit_chain(chain, table, observations.boundaries, history)
        result = _estimate_emissions(observations, table, chain, emissions.transform, emissions)
        if (
            find_empty_states(result).any()
            and reinitialisation_count < _MAX_REINITIALISATIONS
            and len(history) < limits.max_iterations
        ):
            result = _merge_and_split(observations, result)
            reinitialisation_count += 1
        elif limits.has_converged(history):
            break
    return result._replace(history=tuple(history))


def fit_chain(
    log_densities: Floats, boundaries: Ints, chain: Chain, limits: TrainingLimits
) -> tuple[Chain, int]:
    """Train only the chain on fixed `log_densities`; return it and the iteration count."""
    history: list[float] = []
    while len(history) < limits.max_iterations and not limits.has_converged(history):
        chain = _refit_chain(chain, log_densities.copy(), boundaries, history)
    return chain, len(history)


def _refit_chain(chain: Chain, table: Floats, boundaries: Ints, history: list[float]) -> Chain:
    """Re-estimate the chain, leave the posteriors in `table`, and append to `history`."""
    history.append(chain.filter(table, boundaries))
    transition_counts = chain.smooth(table, boundaries)
    return estimate_chain(
        table[boundaries[:-1], : chain.state_count].sum(axis=0), transition_counts
    )


def estimate_chain(start_counts: Floats, transition_counts: Floats) -> Chain:
    """Normalise the counts to a chain, with probabilities floored at MIN_PROBABILITY."""
    rows = np.vstack([start_counts, transition_counts]) + 1e-300
    rows = np.maximum(rows / rows.sum(axis=1, keepdims=True), MIN_PROBABILITY)
    rows /= rows.sum(axis=1, keepdims=True)
    return Chain(rows[0], rows[1:])


def count_transitions(from_states: Ints, to_states: Ints, state_count: int) -> Floats:
    counts = np.bincount(from_states * state_count + to_states, minlength=state_count**2)
    return counts.reshape(state_count, state_count).astype(float)


def _get_rank(observations: Observations, result: TrainingResult) -> tuple[int, float]:
    """Return a sort key; lower is better.

    The log-likelihood is standardised and rounded, so that neither the data's unit nor rounding
    error decides between equal fits.
    """
    step_count = len(observations.features) - len(observations.masked_rows)
    log_scale = float(np.log(result.emissions.transform.scale).sum())
    log_likelihood = result.history[-1] + step_count * log_scale
    return int(find_empty_states(result).sum()), -round(log_likelihood, 4)


def _estimate_emissions(
    observations: Observations,
    table: Floats,
    chain: Chain,
    transform: FeatureTransform,
    previous: Emissions | None,
) -> TrainingResult:
    """Run the M-step for the emissions. An empty state keeps its `previous` density."""
    weights, moments = compute_weighted_moments(observations, table, chain.state_count)
    if previous and (is_empty := weights < 1e-3).any():
        for new_moment, old_moment in zip(moments, previous.moments, strict=True):
            new_moment[is_empty] = old_moment[is_empty]
    return TrainingResult(chain, Emissions.from_moments(transform, moments), weights)


def _initialise_from_path(
    observations: Observations, path: Ints, transform: FeatureTransform, state_count: int
) -> TrainingResult:
    # Every state gets a small weight at every step, so that none starts empty or too narrow.
    pseudo_weight = 0.1 / len(path)
    table = pad_to_lanes((path[:, None] == np.arange(state_count)) + pseudo_weight)
    is_transition = (path[:-1] >= 0) & (path[1:] >= 0)
    transition_counts = (
        count_transitions(path[:-1][is_transition], path[1:][is_transition], state_count)
        + 1 / state_count
    )
    return _estimate_emissions(
        observations,
        table,
        estimate_chain(np.ones(state_count), transition_counts),
        transform,
        None,
    )


def find_empty_states(result: TrainingResult) -> Bools:
    """Return True for each state with so few steps that it would fit its residuals exactly."""
    return result.weights < result.emissions.whitening.shape[-2] + 1.5


def _merge_and_split(observations: Observations, result: TrainingResult) -> TrainingResult:
    """Apply a split-and-merge step (after Ueda et al., 2000).

    An empty state, or else the state most similar to another, is merged into its nearest state and
    receives half the steps of the most dispersed state.
    """
    chain, emissions, weights = result.chain, result.emissions, result.weights
    table = emissions.compute_log_densities(observations)
    log_densities = table[:, : chain.state_count]
    likelihoods = np.exp(log_densities - log_densities.max(axis=1, keepdims=True))
    overlap = likelihoods.T @ likelihoods + 1e-300
    similarity = overlap / np.sqrt(overlap.diagonal()) / np.sqrt(overlap.diagonal())[:, None]
    np.fill_diagonal(similarity, -1)
    merged_state = (
        weights.argmin() if find_empty_states(result).any() else similarity.max(axis=1).argmax()
    )
    dispersion = np.log(weights + 1e-300) - emissions.log_peak
    dispersion[merged_state] = -np.inf
    split_state = dispersion.argmax()
    path = chain.find_best_path(table, observations.boundaries)[1]
    major_axis = np.linalg.eigh(emissions.moments.covariance[split_state, 0])[1][:, -1]
    deviations = observations.features[:, 0] - emissions.moments.mean[split_state, 0]
    is_reassigned = (path == split_state) & (deviations @ major_axis > 0)
    path[path == merged_state] = similarity[merged_state].argmax()
    path[is_reassigned] = merged_state
    return _initialise_from_path(observations, path, emissions.transform, chain.state_count)


def _subsample_sequences(x: Floats, boundaries: Ints, target_steps: int) -> tuple[Floats, Ints]:
    """Return evenly spaced slices of `x` with about `target_steps` rows, and their boundaries."""
    if len(x) <= 2 * target_steps:
        return x, boundaries
    start_rows = np.linspace(
        0, len(x) - _TRIAL_SLICE_STEPS, target_steps // _TRIAL_SLICE_STEPS
    ).astype(int)
    rows = (start_rows[:, None] + np.arange(_TRIAL_SLICE_STEPS)).ravel()
    is_sequence_start = (np.diff(rows, prepend=-2) != 1) | (
        boundaries[boundaries.searchsorted(rows)] == rows
    )
    return x[rows], np.append(np.flatnonzero(is_sequence_start), len(rows))


def generate_initial_paths(
    points: Floats, state_count: int, rng: np.random.Generator
) -> Iterator[Ints]:
    """Yield initial state paths for `points` indefinitely. An unassigned step has state -1."""
    steps = np.arange(len(points))
    displacement = points[np.minimum(steps + _DISPLACEMENT_STEPS // 2, steps[-1])]
    displacement = displacement - points[np.maximum(steps - _DISPLACEMENT_STEPS // 2, 0)]
    yield _initialise_by_clustering(points, state_count, rng)
    yield steps * state_count // len(steps)
    while True:
        yield _initialise_by_partition(len(steps), state_count, rng)
        yield _initialise_by_intervals(len(steps), state_count, rng)
        yield _initialise_by_clustering(displacement, state_count, rng)
        yield _initialise_by_clustering(points, state_count, rng)


def _initialise_by_partition(step_count: int, state_count: int, rng: np.random.Generator) -> Ints:
    """Split time at random, which suits states that each occur once."""
    ends = np.cumsum(rng.uniform(0.2, 1, state_count))
    return ends.searchsorted(np.arange(step_count) * ends[-1] / step_count, "right")


def _initialise_by_intervals(step_count: int, state_count: int, rng: np.random.Generator) -> Ints:
    """Assign one short random interval to each state, which suits long, recurring states."""
    max_length = max(step_count // (2 * state_count), 1)
    length = round(np.exp(rng.uniform(np.log(min(20, max_length)), np.log(max_length))))
    path = np.full(step_count, -1)
    for state, slot in enumerate(rng.choice(step_count // length, state_count, replace=False)):
        path[slot * length : (slot + 1) * length] = state
    return path


def _initialise_by_clustering(points: Floats, state_count: int, rng: np.random.Generator) -> Ints:
    """Cluster by greedy k-means++ (Arthur and Vassilvitskii, 2007), for short-lived states."""
    points = points - points.mean(axis=0)
    squared_norms = np.square(points).sum(axis=1)
    path = np.zeros(len(points), np.int64)
    min_distances = squared_norms + 1e3 * squared_norms.max() + 1
    for state in range(state_count):
        cumulative_weights = np.cumsum(min_distances.clip(0))
        candidates = cumulative_weights.searchsorted(
            rng.random(8 if state else 1) * cumulative_weights[-1]
        )
        distances = (
            squared_norms[candidates, None] - 2 * points[candidates] @ points.T + squared_norms
        )
        best_distances = distances[np.minimum(distances, min_distances).sum(axis=1).argmin()]
        path[best_distances < min_distances] = state
        min_distances = np.minimum(best_distances, min_distances)
    return path
