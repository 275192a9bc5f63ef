"""Whether the printed score, the confidence, `unknown` and `not_worn` hold on new subjects.

python -m benchmarks.confidence
"""

import warnings
from collections.abc import Iterator
from functools import cache

import numpy as np
import polars as pl
from sklearn.metrics import f1_score

import bouts
from benchmarks.common import SHARED_DIRECTORY, print_table
from tests.sample_scores import compute_calibration_error, join_bouts

NAMES = {
    "hapt": "HAPT, waist",
    "harth": "HARTH, back",
    "selfback": "SelfBACK, thigh",
    "spsw": "SP-SW-HAR, pocket",
    "seals": "Seals",
}
WRIST = "SelfBACK, wrist"
TABLE_S = 3 * 3600


@cache
def read_samples(name: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the training and the test subjects. Every third one, from the second, is a test."""
    samples = pl.read_parquet(SHARED_DIRECTORY / "data" / name / "samples.parquet")
    samples = samples.with_columns(pl.col("label").replace("Other", None))
    is_test = pl.col("subject").is_in(sorted(samples["subject"].unique())[1::3])
    return samples.filter(~is_test), samples.filter(is_test)


def select_axes(samples: pl.DataFrame, prefix: str = "") -> pl.DataFrame:
    axes = {axis: prefix + axis for axis in "xyz"}
    return samples.select("subject", "recording", "t", "label", **axes).drop_nulls("x")


@cache
def train_model(name: str, ignored_label: str = "") -> bouts.Model:
    settings = {"labels.ignore": ignored_label} if ignored_label else {}
    return bouts.train(select_axes(read_samples(name)[0]), evaluate=False, settings=settings)


def measure_fraction(table: pl.DataFrame, label: str) -> float:
    durations_s = table["end"] - table["start"]
    return float(durations_s.filter(table["label"] == label).sum() / durations_s.sum())


def score_new_subjects() -> Iterator[list[str]]:
    for name, description in NAMES.items():
        model, samples = train_model(name), select_axes(read_samples(name)[1])
        scores, table = bouts.evaluate(samples, model), model.predict(samples)
        joined = join_bouts(samples, table, "t")
        truth = joined["label"]
        by_sample = f1_score(truth, joined["predicted"], labels=truth.unique(), average="macro")
        yield [
            description,
            f"{scores.macro_f1:.3f}",
            f"{by_sample:.3f}",
            f"{compute_calibration_error(joined):.3f}",
            f"{100 * scores.unknown_share:.1f}",
            f"{100 * measure_fraction(table, 'unknown'):.1f}",
        ]


def score_other_placements() -> Iterator[list[str]]:
    inputs = {text: select_axes(read_samples(name)[1]) for name, text in NAMES.items()}
    inputs[WRIST] = select_axes(read_samples("selfback")[1], "wrist_")
    datasets = {text: bouts.read(samples) for text, samples in inputs.items()}
    for name, description in NAMES.items():
        percentages = {
            text: 100 * measure_fraction(train_model(name).predict(data), "unknown")
            for text, data in datasets.items()
            if text != description
        }
        cells = (f"{percentages[text]:.0f}" if text in percentages else "" for text in datasets)
        yield [description, *cells, f"{np.mean(list(percentages.values())):.0f}"]


def score_faults_and_non_wear() -> Iterator[list[str]]:
    model, thigh = train_model("selfback"), select_axes(read_samples("selfback")[1])
    jogging = thigh.filter(label="jogging")
    walking = thigh.filter(pl.col("label").str.starts_with("walk"))
    stuck = walking.with_columns(pl.col("y").first().over("recording"))
    for description, table in {
        "Jogging, withheld from training": train_model("selfback", "jogging").predict(jogging),
        "Walking with the axis y stuck": model.predict(bouts.read(stuck, unit="g")),
    }.items():
        yield [description, "`unknown`", f"{100 * measure_fraction(table, 'unknown'):.1f}"]
    worn = thigh.filter(subject=thigh["subject"][0]).select("x", "y", "z").to_numpy()
    still = np.random.default_rng(0).normal([0.02, -0.03, 1], 0.004, (50 * TABLE_S, 3))
    day = pl.DataFrame(np.concatenate([worn, still, worn]), ["x", "y", "z"], orient="row")
    day = day.with_columns(t=pl.int_range(pl.len()) / 50)
    table = model.predict(day)
    fraction = measure_fraction(table, "not_worn") * len(day) / len(still)
    yield [
        "3 simulated hours on a table, between worn parts",
        "`not_worn`",
        f"{100 * fraction:.1f}",
    ]
    daily = pl.read_parquet(SHARED_DIRECTORY / "data/sens-thigh/samples.parquet")
    table = model.predict(select_axes(daily))
    percentage = 100 * (join_bouts(daily, table, "t")["predicted"] == "not_worn").mean()
    yield ["The labelled time of SENS, thigh", "`not_worn`", f"{percentage:.1f}"]


if __name__ == "__main__":
    warnings.simplefilter("ignore", bouts.InputWarning)
    print_table(
        "Data | Printed macro F1 | By sample | Calibration error | `unknown`, % of labelled time"
        " | % of all time",
        score_new_subjects(),
    )
    columns = (text.rpartition(", ")[2].capitalize() for text in (*NAMES.values(), WRIST))
    print_table(f"Model | {' | '.join(columns)} | Mean", score_other_placements())
    print_table("Input | Label | % of its time", score_faults_and_non_wear())
