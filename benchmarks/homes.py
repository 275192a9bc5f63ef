"""Both home recipes on three real homes, stray pulses, the 2021 paper's table, and speed.

python -m benchmarks.homes
"""

import warnings
from collections.abc import Iterator
from datetime import timedelta

import numpy as np
import polars as pl

import bouts
from benchmarks.common import SHARED_DIRECTORY, measure_min_time_s, print_table
from tests.features.casas_reference import (
    compute_reference_features,
    extract_casas_features,
    make_random_events,
)

DATA = SHARED_DIRECTORY / "data"
# The 2021 paper's accuracy and MCC for the home csh103.
PUBLISHED_SCORES = {
    "knn": "0.86 / 0.82",
    "tree": "0.81 / 0.75",
    "svm": "0.89 / 0.86",
    "naive-bayes": "0.72 / 0.63",
    "bagging": "0.79 / 0.73",
    "forest": "0.89 / 0.85",
    "extra-trees": "0.91 / 0.88",
    "boosting": "0.89 / 0.86",
    "mlp": "0.90 / 0.86",
    "cnn": "0.89 / 0.86",
}


def score_classifiers(data: bouts.Dataset) -> Iterator[list[str]]:
    for row in bouts.compare(
        data, "home-2021", {"classifier": list(PUBLISHED_SCORES)}, split="time:0.7"
    ).rows:
        measured = f"{row['window_accuracy']:.3f} / {row['window_mcc']:.3f}"
        yield [f"`{row['classifier']}`", measured, PUBLISHED_SCORES[row["classifier"]]]


def read_kasteren() -> bouts.Dataset:
    directory = DATA / "home-kasteren"
    return bouts.read(directory / "A_sensors.csv", labels=directory / "A_activities.csv")


def count_changed_minutes(model: bouts.Model, data: bouts.Dataset) -> Iterator[int]:
    """Add one pulse of a random switch at a random time, and count the ticks that change."""
    events = data[0].events.select(pl.col("time").cast(pl.Datetime("ns")), "sensor", "value")
    rng, hour = np.random.default_rng(0), timedelta(hours=1)
    for time in pl.Series(
        rng.integers(data[0].start_ns, data[0].end_ns, 150), dtype=pl.Datetime("ns")
    ):
        sensor = str(rng.choice(model.recipe.switches))
        context = events.filter(pl.col("time").is_between(time - 12 * hour, time + 4 * hour))
        if len(context) < 10 or not context["time"][0] < time < context["time"][-1]:
            continue
        rows = [(time, sensor, "on"), (time + timedelta(seconds=3), sensor, "off")]
        pulse = pl.DataFrame(rows, context.schema, orient="row")
        without_pulse, with_pulse = (
            model.predict(frame.sort("time", maintain_order=True), windows=True, jobs=1)
            .filter(pl.col("end").dt.second() == 30)
            .unique("end")
            for frame in (context, pl.concat([context, pulse]))
        )
        ticks = without_pulse.join(with_pulse, on="end")
        yield int((ticks["label"] != ticks["label_right"]).sum())


def score_stray_pulses(hh103: bouts.Dataset) -> Iterator[list[str]]:
    for name, data in (("hh103", hh103), ("Kasteren", read_kasteren())):
        for setting in ("on", "off"):
            settings = {"stray_pulses": setting}
            model = bouts.train(data, "home", evaluate=False, settings=settings, jobs=1)
            minutes = np.fromiter(count_changed_minutes(model, data), int)
            yield [name, setting, f"{minutes.mean():.1f}", f"{(minutes > 10).mean():.0%}"]


def score_recipes(hh103: bouts.Dataset) -> Iterator[list[str]]:
    for name, data, min_fraction in (
        ("hh103, labels over 2 %", hh103, 0.02),
        ("hh103, all 30 labels", hh103, 0),
        ("Kasteren", read_kasteren(), 0),
        ("Aruba, all 12 labels", bouts.read(DATA / "casas-aruba/events.parquet"), 0),
    ):
        for recipe in ("home", "home-2021"):
            scores = bouts.evaluate(
                data, recipe, split="time:0.7", settings={"least_share": min_fraction}
            )
            weightings = (scores.by_event, scores.by_time)
            cells = (
                f"{metrics[key]:.3f}"
                for metrics in weightings
                for key in ("accuracy", "mcc", "macro_f1")
            )
            yield [name, f"`{recipe}`", *cells]


def time_features() -> Iterator[list[str]]:
    events = make_random_events(1_000_000, 0)
    data, subset = bouts.read(events), events.head(50_000).rows()
    subset_s = measure_min_time_s(lambda: compute_reference_features(subset), 1)
    reference_s = subset_s * len(events) / len(subset)
    kernel_s = measure_min_time_s(lambda: extract_casas_features(data), 3)
    yield [
        f"{kernel_s:.2f}",
        f"{reference_s / kernel_s:.0f}",
        f"{measure_min_time_s(lambda: bouts.read(events), 1):.2f}",
    ]


if __name__ == "__main__":
    warnings.simplefilter("ignore", bouts.InputWarning)
    print_table(
        "A million events (s) | Times a Python loop | Reading the frame (s)", time_features()
    )
    events = bouts.read(DATA / "casas-hh103/events.parquet")
    header = "Home | Recipe | By event: accuracy | MCC | Macro F1"
    print_table(f"{header} | By time: accuracy | MCC | Macro F1", score_recipes(events))
    header = "Home | `stray_pulses` | Mean minutes changed by a pulse | Over 10 minutes"
    print_table(header, score_stray_pulses(events))
    print_table(
        "Classifier | Accuracy / MCC, split in time | The paper's", score_classifiers(events)
    )
