"""Compare `ForestClassifier` with scikit-learn and onnxruntime: 100 trees, one thread.

python -m benchmarks.forest
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from skl2onnx import to_onnx
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

import bouts
from benchmarks.common import measure_min_time_s, print_table
from benchmarks.tables import TrainTestSplit, load_hapt_split, make_simulated_split


def time_single_row(predict: Callable[[np.ndarray], object], x: np.ndarray) -> float:
    rows = [x[index : index + 1] for index in range(2000)]
    return measure_min_time_s(lambda: list(map(predict, rows))) / len(rows)


def build_onnx_predictor(forest: Any, x: np.ndarray) -> Callable[[np.ndarray], object]:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    graph = to_onnx(forest, x[:1], options={"zipmap": False}).SerializeToString()
    session = onnxruntime.InferenceSession(graph, settings)
    return lambda row: session.run(None, {"X": row})


def compare_forests(name: str, data: TrainTestSplit, is_extra_trees: bool = False) -> list[str]:
    x, y, test_x, test_y = data
    bouts_forest = bouts.ForestClassifier(splitter="random" if is_extra_trees else "best")
    sklearn_forest = ExtraTreesClassifier() if is_extra_trees else RandomForestClassifier()
    fit_s, accuracy = [], []
    for forest in (bouts_forest, sklearn_forest):  # accuracy varies, so use three seeds
        runs = [
            (
                measure_min_time_s(partial(forest.set_params(random_state=seed).fit, x, y), 1),
                forest.score(test_x, test_y),
            )
            for seed in range(3)
        ]
        fit_s.append(min(run[0] for run in runs))
        accuracy.append(np.mean([run[1] for run in runs]))
    batch_s = [
        measure_min_time_s(partial(forest.predict_proba, test_x))
        for forest in (bouts_forest, sklearn_forest)
    ]
    row_s = time_single_row(bouts_forest.predict_proba, test_x)
    # The ONNX converter takes many minutes and gigabytes on extra trees of this size.
    onnx_speedup = (
        ""
        if is_extra_trees
        else f"{time_single_row(build_onnx_predictor(sklearn_forest, x), test_x) / row_s:.1f}"
    )
    return [
        f"{name}, {x.shape[0]:,} by {x.shape[1]}",
        f"{fit_s[0]:.2f}",
        f"{fit_s[1] / fit_s[0]:.1f}",
        f"{accuracy[0]:.3f} / {accuracy[1]:.3f}",
        f"{batch_s[1] / batch_s[0]:.1f}",
        f"{row_s * 1e6:.1f}",
        onnx_speedup,
    ]


def generate_rows() -> Iterator[list[str]]:
    yield compare_forests("HAPT windows", load_hapt_split())
    yield compare_forests("Simulated", make_simulated_split(1000))
    yield compare_forests("Simulated", make_simulated_split(30_400))
    yield compare_forests(
        "Extra trees, simulated", make_simulated_split(30_400), is_extra_trees=True
    )


if __name__ == "__main__":
    header = "Data | Fit (s) | Times scikit-learn | Accuracy, ours / theirs | "
    print_table(
        header + "Batch, times scikit-learn | One row (µs) | Times onnxruntime", generate_rows()
    )
