"""Each emission family on the 2014 paper's experiment, and on a labelled clip of real motion.

python -m benchmarks.rotations
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
import polars as pl

import bouts
from benchmarks.common import SHARED_DIRECTORY, print_table
from bouts.simulate.rotation import NOISE_STDS, STEPS_RAD

EMISSIONS = ("gaussian", "conformal-2014", "conformal", "rotor")
TRIAL_COUNT = 100
SHOULDER_OFFSET = {"x": 3, "y": -1.5, "z": 2}


def compute_errors(frame: pl.DataFrame) -> list[float]:
    """Return 1 - alignment for each of `EMISSIONS`."""
    data = bouts.read(frame)
    results = (bouts.segment(data, 2, emission=name, per_recording=True) for name in EMISSIONS)
    return [1 - result.summary["alignment"] for result in results]


def score_simulated_trials() -> Iterator[list[str]]:
    original_errors, moved_errors = [], []
    move_to_mm = [(pl.col(axis) + offset) * 1000 for axis, offset in SHOULDER_OFFSET.items()]
    for seed, (noise, step_rad) in enumerate(product(NOISE_STDS, STEPS_RAD), 100):
        trials = bouts.simulate_rotation(TRIAL_COUNT, step_rad, noise, seed=seed)
        original_errors.append(compute_errors(trials))
        moved_errors.append(compute_errors(trials.with_columns(move_to_mm)))
        yield [f"noise {noise}, {step_rad} rad", *(f"{error:.3f}" for error in original_errors[-1])]
    means = {"Mean": original_errors, "Mean, shoulder moved and in millimetres": moved_errors}
    for name, errors in means.items():
        yield [name, *(f"{error:.4f}" for error in np.mean(errors, axis=0))]


def score_motion_capture() -> Iterator[list[str]]:
    arms = pl.read_parquet(SHARED_DIRECTORY / "data/mocap-arm/arms.parquet").filter(clip="86_01")
    data = bouts.read(arms, columns={"recording": "side", "label": "action"})
    for joints in ("wrist", "elbow,wrist"):
        cells = []
        for emission in EMISSIONS:
            summaries = [
                bouts.segment(
                    data,
                    4,
                    emission=emission,
                    relative_to="shoulder",
                    per_recording=True,
                    settings={"channels": joints},
                    seed=seed,
                ).summary
                for seed in range(5)
            ]
            scores = [summary["alignment"] for summary in summaries]
            cells.append(f"{np.mean(scores):.2f} ({min(scores):.2f} to {max(scores):.2f})")
        yield [joints, *cells, f"{summaries[0]['alignment_of_one_state']:.2f}"]


if __name__ == "__main__":
    names = " | ".join(f"`{name}`" for name in EMISSIONS)
    print_table(f"Error, 1 - alignment | {names}", score_simulated_trials())
    print_table(f"Alignment, from | {names} | One state", score_motion_capture())
