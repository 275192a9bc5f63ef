"""Cattle: the threshold search, both recipes on real collars, flags, and a day of 100 cows.

python -m benchmarks.cattle
"""

import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import bouts
from benchmarks.common import SHARED_DIRECTORY, measure_command, measure_min_time_s, print_table
from bouts.estimators.thresholds import CRITERIA
from tests.estimators.thresholds_reference import compute_reference_scores, make_collar_features

COW_SPLIT = "subject:7"
THREE_LABELS = {"labels.keep": "grazing,lying,standing"}
NO_CONTEXT = {"context.past": "0s", "context.delay": "0s"}


def time_threshold_search() -> Iterator[list[str]]:
    x, y = make_collar_features(20_000)
    reference_s = measure_min_time_s(partial(compute_reference_scores, x, y, 300, "mean"), 1)
    for steps in (300, 1000):
        fit_s = measure_min_time_s(partial(bouts.DualThresholdClassifier("mean", steps).fit, x, y))
        speedup = f"{reference_s / fit_s:,.0f}" if steps == 300 else ""
        yield [f"{steps}²", f"{1000 * fit_s:.1f}", speedup]


def score_threshold_methods(data: bouts.Dataset) -> Iterator[list[str]]:
    joint = [f"two-thresholds:criterion={name}" for name in CRITERIA]
    vary = {"classifier": [*joint, "two-thresholds:method=roc"], "window": "5s,15s,30s"}
    rows = bouts.compare(data, "cattle-2017", vary, split=COW_SPLIT).rows
    for index, name in enumerate([*(f"joint, by {name}" for name in CRITERIA), "sequential"]):
        yield [name, *(f"{row['window_macro_f1']:.3f}" for row in rows[3 * index : 3 * index + 3])]


def score_recipes(data: bouts.Dataset) -> Iterator[list[str]]:
    baseline = NO_CONTEXT | {"features": "time,frequency", "classifier": "forest"}
    for name, settings in (
        ("`cattle`, single 5 s windows", NO_CONTEXT),
        ("`cattle`, with its 30 s of context", {}),
        ("A random forest on features of each axis", baseline),
    ):
        scores = bouts.evaluate(data, "cattle", split=COW_SPLIT, settings=THREE_LABELS | settings)
        interval = "{:.2f} to {:.2f}".format(*scores.interval["macro_f1"])
        f1 = (f"{class_scores['f1']:.2f}" for class_scores in scores.per_class.values())
        yield [name, f"{scores.macro_f1:.3f}", interval, *f1]


def score_lying_time() -> Iterator[list[str]]:
    merged = {"labels.rename.lying r*": "lying", "labels.rename.standing r*": "standing"}
    for name, settings in (("unchanged", {}), ("ruminating merged into its posture", merged)):
        for split in ("time:0.7", "time"):
            path = SHARED_DIRECTORY / "data/cattle-heifer-day/day.csv"
            scores = bouts.evaluate(path, "cattle", split=split, settings=settings)
            is_lying = np.isin(scores.confusion["labels"], ["lying", "lying ruminating"])
            matrix = np.array(scores.confusion["matrix"])
            lying_fractions = (matrix.sum(axis=axis) @ is_lying / matrix.sum() for axis in (1, 0))
            yield [name, f"`{split}`", *(f"{100 * fraction:.1f}" for fraction in lying_fractions)]


def score_flags() -> Iterator[list[str]]:
    for cow_count in (1, 5, 30):
        herd_count, detected_count, false_flag_count, cow_day_count = 200, 0, 0, 0.0
        for seed in range(herd_count):
            table = bouts.summarize(bouts.simulate_herd(cow_count, 19, 17, seed)).table
            is_lame = (pl.col("subject") == "simulated-1") & (pl.col("day").dt.day() > 17)
            detected_count += table.filter(is_lame, label="feeding")["flagged"].any()
            healthy_rows = table.filter(~is_lame, pl.col("surprise").is_not_null())
            false_flag_count += healthy_rows["flagged"].sum()
            cow_day_count += len(healthy_rows) / 3  # a cow-day has one row per label
        yield [
            str(cow_count),
            f"{100 * detected_count / herd_count:.1f}",
            f"{100 * false_flag_count / cow_day_count:.2f}",
        ]


def time_herd_commands(data: bouts.Dataset, directory: Path) -> Iterator[list[str]]:
    model_path = directory / "m.bouts"
    bouts.train(data, "cattle", evaluate=False, settings=THREE_LABELS).save(model_path)
    for suffix in ("parquet", "csv"):
        (input_directory := directory / suffix).mkdir()
        day = bouts.simulate_collars(1, 86_400).drop("subject", "label")
        for cow in range(100):
            samples = day.with_columns(pl.col("x", "y", "z").shift(cow, fill_value=0.5))
            getattr(samples, f"write_{suffix}")(input_directory / f"cow{cow}.{suffix}")
        costs = [
            measure_command("predict", model_path, input_directory, "-o", directory / "bouts.csv"),
            measure_command(
                "summarize", directory / "bouts.csv", "--report", directory / "herd.html"
            ),
        ]
        times_s, peaks_mb = zip(*costs, strict=True)
        yield [suffix, f"{sum(times_s):.0f}", f"{max(peaks_mb):.0f}"]


if __name__ == "__main__":
    warnings.simplefilter("ignore", bouts.InputWarning)
    wasp = bouts.read(SHARED_DIRECTORY / "data/cattle-wasp/imu.parquet")
    print_table("Pairs | Milliseconds | Times a NumPy loop", time_threshold_search())
    print_table("Thresholds | 5 s | 15 s | 30 s", score_threshold_methods(wasp))
    print_table(
        "Method | Macro F1 | 95 % interval | Grazing | Lying | Standing", score_recipes(wasp)
    )
    print_table("Labels | Split | Lying, % | Predicted, %", score_lying_time())
    print_table("Cows | Flagged within two days, % | False flags in 100 cow-days", score_flags())
    with tempfile.TemporaryDirectory() as temporary:
        print_table(
            "100 cows' files | Seconds | Peak MB", time_herd_commands(wasp, Path(temporary))
        )
