"""The experiment of Nguyễn, Phạm and Tachibana (2014): a wrist rotating about a shoulder."""

import numpy as np
import polars as pl

from bouts.core.geometry import normalize_vectors, rotate_points

STEPS_RAD = (0.05, 0.1, 0.2)
NOISE_STDS = (0.01, 0.05)


def simulate_rotation(
    trials: int = 1,
    step_rad: float = 0.1,
    noise: float = 0.01,
    rotations: int = 2,
    steps: int = 50,
    seed: int = 0,
) -> pl.DataFrame:
    """Simulate labelled positions of a wrist that rotates about the shoulder.

    The arm has unit length and starts in a random direction. It rotates about a sequence of random
    axes through the origin, by one step per second.

    Parameters
    ----------
    trials : int, default 1
        The number of recordings.
    step_rad : float, default 0.1
        The angle of each step, in radians.
    noise : float, default 0.01
        The standard deviation of the Gaussian noise on each coordinate.
    rotations : int, default 2
        The number of rotations per trial.
    steps : int, default 50
        The number of steps per rotation.
    seed : int, default 0
        The random seed.

    Returns
    -------
    polars.DataFrame
        One row per step, with columns `recording`, `time` (seconds), `x, y, z` and `label`.

    Examples
    --------
    >>> import bouts
    >>> bouts.simulate_rotation(steps=2)["label"].to_list()
    ['rotation 1', 'rotation 1', 'rotation 2', 'rotation 2']
    """
    rng = np.random.default_rng(seed)
    point, *axes = (
        normalize_vectors(vectors).T[:, None]
        for vectors in rng.normal(size=(rotations + 1, 3, trials))
    )
    angles = step_rad * np.arange(1, steps + 1)[:, None]
    arcs = []
    for axis in axes:
        arcs.append(rotate_points(point, axis, angles))
        point = arcs[-1][:, -1:]
    x, y, z = rng.normal(np.concatenate(arcs, axis=1), noise).reshape(-1, 3).T
    trial, time = np.divmod(np.arange(len(x)), rotations * steps)
    return pl.DataFrame(
        {"recording": trial + 1, "time": time, "x": x, "y": y, "z": z}
    ).with_columns(
        recording=pl.format("simulated-{}", "recording"),
        label=pl.format("rotation {}", pl.col("time") // steps + 1),
    )
