"""The `activity` recipe on UCI HAPT, compared with TSFEL and a random forest on the same windows.

A second table shows the effect of further sensors, and of giving them in another unit.

python -m benchmarks.activity
"""

import math
import warnings
from collections.abc import Iterator

import numpy as np
import polars as pl
import tsfel
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import accuracy_score, f1_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import bouts
from benchmarks.common import HAPT_PATH, SHARED_DIRECTORY, print_table
from bouts.data.sensors import STANDARD_GRAVITY

BOUT_KEYS = ["subject", "recording", "start", "end", "label"]


def score_baseline(samples: pl.DataFrame) -> list[str]:
    windows, labels, folds = [], [], []
    for recording in samples.partition_by("recording"):
        xyz = recording.select("x", "y", "z").to_numpy()
        for start in range(0, len(xyz) - 99, 50):
            if (label := recording["label"][start + 50]) is not None:
                windows.append(xyz[start : start + 100])
                labels.append(label)
                folds.append(recording["fold"][0])
    with warnings.catch_warnings(action="ignore"):
        settings = tsfel.get_features_by_domain()
        x = tsfel.time_series_features_extractor(settings, windows, fs=50, verbose=0, n_jobs=-1)
    forest = RandomForestClassifier(n_jobs=-1, random_state=0)
    predicted = cross_val_predict(forest, np.nan_to_num(x), labels, cv=PredefinedSplit(folds))
    return [
        "TSFEL and a random forest",
        f"{len(labels):,}",
        f"{f1_score(labels, predicted, average='macro'):.3f}",
        f"{accuracy_score(labels, predicted):.3f}",
        "",
        "",
    ]


def score_methods() -> Iterator[list[str]]:
    fold = pl.col("subject").str.tail(2).cast(int) % 5
    samples = pl.read_parquet(HAPT_PATH).with_columns(fold=fold)
    data = bouts.read(samples)
    for name, split, settings in (
        ("`activity`", "column:fold", {}),
        ("with the default folds", None, {}),
        ("with `smoothing.delay=0s`, 1 s in total", "column:fold", {"smoothing.delay": "0s"}),
        ("with `smoothing=off`", "column:fold", {"smoothing": "off"}),
        ("with `tilt_deg=0`", "column:fold", {"tilt_deg": 0}),
        ("with `classifier=extra-trees`", "column:fold", {"classifier": "extra-trees"}),
        ("with `classifier=forest`", "column:fold", {"classifier": "forest"}),
        ("with `--split shuffled`, which leaks", "shuffled", {}),
    ):
        scores = bouts.evaluate(data, "activity", split=split, settings=settings)
        yield [
            name,
            f"{scores.windows:,}",
            f"{scores.by_window['macro_f1']:.3f}",
            f"{scores.by_window['accuracy']:.3f}",
            f"{scores.macro_f1:.3f}",
            "{:.2f} to {:.2f}".format(*scores.interval["macro_f1"]),
        ]
    yield score_baseline(samples)


def score_further_sensor(samples: pl.DataFrame, sensor: str, unit_scale: float) -> list[str]:
    """Return the macro F1 without and with `sensor`, and the count of bouts that its unit changes.

    The columns of `sensor` are multiplied by `unit_scale`. Their headings declare no unit, so
    reading must infer it.
    """
    primary_scores = bouts.evaluate(samples.select(pl.exclude(f"^{sensor}_.$")), "activity")
    model = bouts.train(samples, "activity", settings={"sensors": "all"})
    expected = model.predict(samples)
    actual = model.predict(samples.with_columns(pl.col(f"^{sensor}_.$") * unit_scale))
    changed_count = len(expected.join(actual, on=BOUT_KEYS, how="anti"))
    return [
        f"{primary_scores.macro_f1:.3f}",
        f"{model.scores.macro_f1:.3f}",
        f"{changed_count:,} of {len(expected):,}",
    ]


def score_further_sensors() -> Iterator[list[str]]:
    for name, sensor, description, unit_scale in (
        ("selfback", "wrist", "SelfBACK; the wrist, in g or m/s²", STANDARD_GRAVITY),
        ("spsw", "gyro", "SP-SW-HAR; the gyroscope, in rad/s or deg/s", math.degrees(1)),
    ):
        samples = pl.read_parquet(SHARED_DIRECTORY / "data" / name / "samples.parquet")
        yield [description, *score_further_sensor(samples, sensor, unit_scale)]


if __name__ == "__main__":
    print_table(
        "Method | Windows | Macro F1 | Accuracy | Printed macro F1 | Its 95 % interval",
        score_methods(),
    )
    header = "Data and further sensor | Macro F1, x, y, z alone | With `sensors=all`"
    print_table(f"{header} | Bouts that differ in the other unit", score_further_sensors())
