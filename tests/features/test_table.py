import numpy as np
import pandas as pd
import pytest

import bouts


def test_incomplete_windows_are_excluded():
    assert len(bouts.window_features(np.arange(600), 60, "2s", features=["mean"])) == 9
    table = bouts.window_features(np.arange(10), 1, "2s", "2s", ["mean", "iqr"])
    assert table["ch0_mean"].to_list() == [0.5, 2.5, 4.5, 6.5, 8.5]
    assert table.select("start", "end").row(-1) == (8, 10)


def test_features_do_not_depend_on_dtype_or_memory_layout():
    x = np.random.default_rng(0).integers(-99, 99, (500, 2))
    expected = bouts.window_features(x.astype(float), 50, channels=["a", "b"])
    read_only = x.astype(float)
    read_only.flags.writeable = False
    for variant in (x, np.asfortranarray(x, np.float32), x.tolist(), read_only):
        assert bouts.window_features(variant, 50, channels=["a", "b"]).equals(expected)
    assert bouts.window_features(pd.DataFrame(x, columns=["a", "b"]), 50).equals(expected)


def test_nan_affects_only_the_windows_that_contain_it():
    x = np.ones((300, 2))
    x[120, 0] = np.nan
    table = bouts.window_features(x, 50, features=["max", "median"])
    assert table["ch0_median"].is_nan().to_list() == [False, True, True, False, False]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": np.ones((3, 500))}, "fewer than the 100"),
        ({"x": np.ones((500, 3, 2))}, "samples by channels"),
        ({"x": ["a"] * 500}, "must be numbers"),
        ({"window": "40ms", "features": ["hjorth"]}, "at least 4"),
        ({"window": 100}, "not a duration"),
        ({"step": "1ms"}, "step"),
        ({"rate_hz": 0}, "rate_hz"),
        ({"features": []}, "at least one feature"),
        ({"features": ["kurtosys"]}, "Did you mean 'kurtosis'"),
        ({"x": np.ones((500, 2)), "features": ["gravity"]}, "x, y and z"),
        ({"channels": ["a", "a", "b"]}, "different names"),
    ],
)
def test_invalid_arguments_raise_an_error_with_the_cause(arguments, message):
    with pytest.raises(bouts.InputError, match=message):
        bouts.window_features(**({"x": np.ones((500, 3)), "rate_hz": 50} | arguments))


def test_registered_features_are_computed():
    bouts.feature("last")(lambda windows, rate_hz: windows[:, -1])
    bouts.feature("seconds")(lambda windows, rate_hz: [len(window) / rate_hz for window in windows])
    table = bouts.window_features(np.arange(450).reshape(-1, 3), 50, features=["last", "seconds"])
    assert table.select("z_last", "seconds").rows() == [(299, 2), (449, 2)]


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda window, _: 1.0, "shape"), (lambda window, _: window[:, 0] * np.nan, "NaN")],
)
def test_invalid_feature_output_raises_an_error_with_the_feature_name(function, message):
    bouts.feature("faulty")(function)
    with pytest.raises(bouts.InputError, match=f"'faulty'.*{message}"):
        bouts.window_features(np.ones((200, 3)), 50, features=["faulty"])


def test_a_built_in_feature_cannot_be_replaced():
    with pytest.raises(bouts.InputError, match="built-in"):
        bouts.feature("mean")
