"""Run the scripts in `examples/`. The tutorial's test runs `make_phone_exports.py`."""

import re
import runpy
from pathlib import Path

import numpy as np

import bouts

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_every_example_has_a_test():
    names = {path.stem for path in EXAMPLES.glob("*.py")}
    assert names == {"custom_feature", "make_phone_exports", "streaming"}


def test_custom_feature_is_registered_and_scored(capsys):
    runpy.run_path(str(EXAMPLES / "custom_feature.py"))
    scores = dict(re.findall(r"(.+): macro F1 ([\d.]+)", capsys.readouterr().out))
    assert list(scores) == ["mean", "mean + max_jerk"]
    assert all(float(macro_f1) > 0.5 for macro_f1 in scores.values())
    # Each channel has one step of 1 between samples, at 50 Hz.
    table = bouts.window_features(np.eye(100, 3), 50, features=["max_jerk"])
    assert table.drop("start", "end").rows() == [(50, 50, 50)]


def test_streaming_prints_the_bouts_that_predict_returns(capsys):
    model = runpy.run_path(str(EXAMPLES / "streaming.py"))["model"]
    output = capsys.readouterr().out
    expected = model.predict(bouts.simulate_activity(subjects=1, duration_s=60, seed=1))
    printed = re.findall(r"([\d.]+) to +([\d.]+) s  (\w+)", output)
    actual = [(float(start), float(end), label) for start, end, label in printed]
    assert len(actual) >= 2
    assert actual == expected.select("start", "end", "label").rows()[: len(actual)]
    # The remaining bouts end at the gap.
    assert output.endswith(f"{expected['label'][len(actual) :].to_list()}\n")
