import numpy as np
import pytest

import bouts


@pytest.mark.parametrize("context", ["0s", "1s"])
def test_collar_features_equal_their_definitions(context):
    xyz = np.random.default_rng(0).normal([0.2, -0.4, 0.9], 0.1, (400, 3))
    table = bouts.window_features(xyz, 10, "10s", "10s", ["collar"], past=context, delay=context)
    window = xyz[100:200]
    start, stop = (100, 200) if context == "0s" else (90, 210)
    static = np.array(
        [xyz[max(row - 10, start) : min(row + 11, stop)].mean(axis=0) for row in range(100, 200)]
    )
    dynamic = window - static
    static_x, static_y, static_z = static.mean(axis=0)
    vertical = window @ window.mean(axis=0) / np.linalg.norm(window.mean(axis=0))
    moving_means = np.convolve(vertical, np.ones(10) / 10, "valid")
    lagged_differences = moving_means[10:] - moving_means[:-10]
    block_means = window.reshape(5, 20, 3).mean(axis=1)
    expected = {
        "x_static": static_x,
        "z_dba": np.abs(dynamic[:, 2]).mean(),
        "odba": np.abs(dynamic).sum(axis=1).mean(),
        "vedba": np.linalg.norm(dynamic, axis=1).mean(),
        "scay": static_y,
        "pitch": np.degrees(np.arctan2(static_y, np.hypot(static_x, static_z))),
        "roll": np.degrees(np.arctan2(static_x, static_z)),
        "over_10_bobbing": np.log10(np.square(lagged_differences).mean() + 1e-7) / 2,
        "net_wander": np.log10(np.square(block_means[-1] - block_means[0]).sum() + 1e-7) / 2,
    }
    assert table.select(list(expected)).row(1, named=True) == pytest.approx(expected)
