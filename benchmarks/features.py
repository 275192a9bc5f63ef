"""`window_features` compared with other libraries, on one thread: 4 channels, 50% overlap.

python -m benchmarks.features
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from scipy import stats
from skdh import features as skdh_features
from skdh.utility import get_windowed_view, moving_kurtosis
from tsflex.features import FeatureCollection, FuncWrapper, MultipleFeatureDescriptors

import bouts
from benchmarks.common import measure_min_time_s, print_table

RATE_HZ = 50
FEATURE_SETS = {"A": ["mean", "std", "skew", "kurtosis", "rms"]}
FEATURE_SETS["B"] = [*FEATURE_SETS["A"], "range", "iqr"]
REFERENCE_FEATURES: dict[str, Callable[..., Any]] = {
    "mean": np.mean,
    "std": np.std,
    "skew": stats.skew,
    "kurtosis": stats.kurtosis,
    "rms": lambda windows, axis: np.sqrt(np.mean(windows * windows, axis=axis)),
    "range": np.ptp,
    "iqr": stats.iqr,
}


def run_bouts(x: np.ndarray, length: int, names: list[str]) -> object:
    return bouts.window_features(x, RATE_HZ, f"{length * 1000 // RATE_HZ}ms", features=names)


def run_numpy(x: np.ndarray, length: int, names: list[str]) -> object:
    windows = np.ascontiguousarray(sliding_window_view(x, length, axis=0)[:: length // 2])
    return [REFERENCE_FEATURES[name](windows, axis=-1) for name in names]


def run_tsflex(x: np.ndarray, length: int, names: list[str]) -> object:
    functions = [
        FuncWrapper(REFERENCE_FEATURES[name], output_names=name, vectorized=True, axis=-1)
        for name in names
    ]
    descriptors = MultipleFeatureDescriptors(functions, list("abcd"), length, length // 2)
    return FeatureCollection(descriptors).calculate(pd.DataFrame(x, columns=list("abcd")), n_jobs=0)


def run_skdh_bank(x: np.ndarray, length: int, names: list[str]) -> object:
    class_names = {"mean": "Mean", "std": "StdDev", "skew": "Skewness", "kurtosis": "Kurtosis"}
    class_names |= {"rms": "RMS", "range": "Range", "iqr": "IQR"}
    bank = skdh_features.Bank()
    bank.add([getattr(skdh_features, class_names[name])() for name in names])
    return bank.compute(get_windowed_view(x, length, length // 2), fs=RATE_HZ, axis=1)


def run_skdh_moving(x: np.ndarray, length: int, names: list[str]) -> object:
    """Compute set A only: the four moments, and RMS from them. Channel-major input is fastest."""
    *_, std, mean = moving_kurtosis(np.ascontiguousarray(x.T), length, length // 2, axis=1)
    return np.hypot(std, mean)


def time_libraries() -> Iterator[list[object]]:
    baselines = [run_tsflex, run_skdh_bank, run_skdh_moving, run_numpy]
    for sample_count, length in (
        (1_000_000, 20),
        (1_000_000, 100),
        (1_000_000, 1000),
        (15_000, 100),
    ):
        x = np.random.default_rng(length).normal(size=(sample_count, 4))
        thousand_windows = (2 * sample_count // length - 1) / 1000
        for name, names in FEATURE_SETS.items():
            bouts_s = measure_min_time_s(partial(run_bouts, x, length, names), 15)
            ratios = (
                "" if baseline is run_skdh_moving and name == "B"
                else f"{measure_min_time_s(partial(baseline, x, length, names), 3) / bouts_s:.1f}"
                for baseline in baselines
            )  # fmt: skip
            yield [name, f"{sample_count:,}", length, f"{thousand_windows / bouts_s:,.0f}", *ratios]


if __name__ == "__main__":
    header = "Set | Samples | Window length | Thousand windows/s | Times tsflex | "
    print_table(
        header + "Times skdh `Bank` | Times skdh `moving_kurtosis` | Times NumPy", time_libraries()
    )
