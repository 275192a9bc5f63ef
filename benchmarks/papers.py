"""For each paper: its method, a standard tool and the bouts recipe, on the same data and split.

python -m benchmarks.papers
"""

import logging
import warnings
from itertools import product

import numpy as np
from hmmlearn.hmm import GaussianHMM
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier

import bouts
from benchmarks import cattle, falls, outbreaks
from benchmarks.common import SHARED_DIRECTORY, print_table
from bouts.simulate.rotation import NOISE_STDS, STEPS_RAD

DATA = SHARED_DIRECTORY / "data"
BASELINE_FOREST = {"features": "time,frequency", "classifier": RandomForestClassifier()}


def score_falls() -> list[list[str]]:
    sisfall, mobifall = (bouts.read(DATA / name / "*.parquet") for name in ("sisfall", "mobifall"))
    kind_cells, alarm_cells = [], []
    for recipe, settings in (("falls-2020", {}), ("falls-2020", BASELINE_FOREST), ("falls", {})):
        events = bouts.evaluate(mobifall, recipe, settings=falls.MOBIFALL_TARGETS | settings).events
        kind_cells.append(f"{events['kinds']['macro_f1']:.3f}")
        model = bouts.train(
            sisfall, recipe, evaluate=False, settings=falls.SISFALL_TARGETS | settings
        )
        events = bouts.evaluate(mobifall, model, settings=falls.MOBIFALL_TARGETS).events
        alarm_cells.append(f"{events['sensitivity']:.1%}, {events['false_alarms_per_hour']:.1f}")
    return [
        ["Falls", "Macro F1 of a fall's kind; MobiFall, by subject", *kind_cells],
        [
            "Falls",
            "Sensitivity, and false alarms per hour; trained on SisFall, tested on MobiFall",
            *alarm_cells,
        ],
    ]


def score_cattle() -> list[str]:
    data = bouts.read(DATA / "cattle-wasp/imu.parquet")
    single_window = cattle.THREE_LABELS | cattle.NO_CONTEXT
    scores = (
        bouts.evaluate(data, recipe, split=cattle.COW_SPLIT, settings=settings).by_window[
            "macro_f1"
        ]
        for recipe, settings in (
            ("cattle-2017", {"window": "5s"}),
            ("cattle", single_window | BASELINE_FOREST),
            ("cattle", single_window),
        )
    )
    return ["Cattle", "Macro F1 by 5 s window; WASP, by cow", *(f"{score:.3f}" for score in scores)]


def score_homes() -> list[str]:
    data = bouts.read(DATA / "casas-hh103/events.parquet")
    scores = (
        bouts.evaluate(data, recipe, split="time:0.7", settings=settings).by_event["accuracy"]
        for recipe, settings in (
            ("home-2021", {}),
            ("home-2021", {"classifier": LGBMClassifier(verbose=-1)}),
            ("home", {"least_share": 0.02}),
        )
    )
    return [
        "Homes",
        "Accuracy by event; hh103, on the last 30 %",
        *(f"{score:.3f}" for score in scores),
    ]


def score_outbreaks() -> list[str]:
    data = bouts.read(outbreaks.HAITI / "cases.csv", **outbreaks.HAITI_SIDE_TABLES)
    methods = outbreaks.score_backtest(data)["methods"]
    scores = [bouts.evaluate(data, "outbreak-2015").macro_f1]
    scores += [methods[name]["level_f1"] for name in ("persistence", "forecast")]
    measure = "Macro F1 of the paper's levels; Haiti, forward in time"
    return ["Outbreaks", measure, *(f"{score:.3f}" for score in scores)]


def score_rotations() -> list[str]:
    alignments = []
    for seed, (noise, step_rad) in enumerate(product(NOISE_STDS, STEPS_RAD), 100):
        data = bouts.read(bouts.simulate_rotation(100, step_rad, noise, seed=seed))
        published, current = (
            bouts.segment(data, 2, recipe, per_recording=True).summary["alignment"]
            for recipe in ("rotation-2014", "rotation")
        )
        alignments.append([published, np.mean(list(map(score_hmmlearn, data))), current])
    errors = 1 - np.mean(alignments, axis=0)
    measure = "Error, 1 - alignment; the paper's simulated arm"
    return ["Rotations", measure, *(f"{error:.3f}" for error in errors)]


def score_hmmlearn(trial: bouts.Recording) -> float:
    samples = trial.samples()
    time_ns, points = samples.time_ns, samples.values
    states = GaussianHMM(2, "full", n_iter=100, random_state=0).fit(points).predict(points)
    return bouts.alignment(trial.labels.find_span_indices(time_ns), states)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    rows = [*score_falls(), score_cattle(), score_homes(), score_outbreaks(), score_rotations()]
    print_table(
        "Field | Measure, data and split | The paper's method | Standard tool | bouts", rows
    )
