"""Compare `bouts.HMM` with hmmlearn's `scaling` mode, on one thread and simulated data.

python -m benchmarks.hmm
"""

import logging
from collections.abc import Iterator

import numpy as np
from hmmlearn.hmm import GaussianHMM
from threadpoolctl import threadpool_limits

import bouts
from benchmarks.common import measure_min_time_s, print_table

ITERATIONS = 10


def compare_models(
    state_count: int, channel_count: int, sequence_count: int, step_count: int, covariance_type: str
) -> list[str]:
    rng = np.random.default_rng(state_count)
    start = np.full(state_count, 1 / state_count)
    transitions = 0.95 * np.eye(state_count) + 0.05 * start
    means = rng.normal(0, 3, (state_count, channel_count))
    covars = (
        np.ones(means.shape)
        if covariance_type == "diag"
        else np.tile(np.eye(channel_count), (state_count, 1, 1))
    )
    truth = bouts.HMM.from_parameters(start, transitions, means, covars)
    x, lengths = truth.sample(sequence_count * step_count, 0)[0], [step_count] * sequence_count

    def build_reference(init_params: str = "") -> GaussianHMM:
        model = GaussianHMM(
            state_count, covariance_type, n_iter=ITERATIONS, tol=-np.inf, random_state=0
        )
        model.set_params(implementation="scaling", init_params=init_params)
        if not init_params:
            model.n_features, model.startprob_, model.transmat_ = channel_count, start, transitions
            model.means_, model.covars_ = means, covars
        return model

    def build_initialised() -> bouts.HMM:
        return bouts.HMM.from_parameters(
            start, transitions, means, covars, n_iter=ITERATIONS, tol=0
        )

    def build_unfitted(n_init: int) -> bouts.HMM:
        return bouts.HMM(
            state_count, truth.emission, n_iter=ITERATIONS, tol=0, n_init=n_init, random_state=0
        )

    cells = [
        f"{state_count}",
        f"{channel_count}, {covariance_type}",
        f"{sequence_count:,} of {step_count:,}",
    ]
    repeats = 1 if len(x) > 10**5 else 5
    for run_bouts, run_reference in (
        (
            lambda: build_unfitted(8).fit(x, lengths),
            lambda: build_reference("stmc").fit(x, lengths),
        ),
        (
            lambda: build_unfitted(1).fit(x, lengths),
            lambda: build_reference("stmc").fit(x, lengths),
        ),
        (lambda: build_initialised().fit(x, lengths), lambda: build_reference().fit(x, lengths)),
        (
            lambda: truth.predict_proba(x, lengths),
            lambda: build_reference().predict_proba(x, lengths),
        ),
        (lambda: truth.predict(x, lengths), lambda: build_reference().predict(x, lengths)),
    ):
        seconds = measure_min_time_s(run_bouts, 3)
        milliseconds = float(f"{1000 * seconds:.3g}")
        cells.append(
            f"{measure_min_time_s(run_reference, repeats) / seconds:.1f} ({milliseconds:g} ms)"
        )
    return cells


def generate_rows() -> Iterator[list[str]]:
    for state_count in (4, 8, 16):
        yield compare_models(state_count, 3, 1, 10**6, "full")
    yield compare_models(8, 3, 5_000, 20, "full")
    yield compare_models(3, 2, 1, 1_000, "full")
    yield compare_models(5, 1, 1, 100_000, "diag")
    yield compare_models(6, 30, 10, 10_000, "diag")
    yield compare_models(6, 30, 10, 10_000, "full")


if __name__ == "__main__":
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    with threadpool_limits(1):
        header = "States | Channels | Sequences of steps | Whole fit | With one start"
        print_table(f"{header} | From given parameters | Posteriors | Viterbi", generate_rows())
