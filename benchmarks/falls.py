"""Fall detectors on staged falls and everyday recordings.

python -m benchmarks.falls
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import bouts
from benchmarks.common import SHARED_DIRECTORY, measure_command, print_table

DATA = SHARED_DIRECTORY / "data"
XYZ = pl.col("x", "y", "z")
MOBIFALL_TARGETS = {"events": "FOL,FKL,BSC,SDL"}
SISFALL_TARGETS = {"events": "F0*,F1*"}  # WEDA-FALL has the same label codes


def format_row(detector: str, data_name: str, scores: bouts.Scores) -> list[str]:
    events: Any = scores.events
    sensitivity, delay_s = "", events["median_delay_s"]
    if events["sensitivity"] is not None:
        low, high = events["sensitivity_interval"]
        sensitivity = f"{100 * events['sensitivity']:.1f} ({100 * low:.1f} to {100 * high:.1f})"
    rate_per_hour = events["false_alarms_per_hour"]
    return [
        detector,
        data_name,
        sensitivity,
        f"{rate_per_hour:.2f} ({events['false_alarms']} in {events['hours']:.1f} h)",
        "" if delay_s is None else f"{delay_s:.1f}",
        f"{events['kinds']['macro_f1']:.3f}" if events["kinds"] else "",
    ]


def score_detectors() -> Iterator[list[str]]:
    sisfall, mobifall, weda = (
        bouts.read(DATA / name / "*.parquet") for name in ("sisfall", "mobifall", "weda-fall")
    )
    daily = bouts.read([DATA / name / "samples.parquet" for name in ("bangle-daily", "wrist-day")])
    rules = bouts.load("falls")
    yield format_row(
        "untrained", "SisFall", bouts.evaluate(sisfall, rules, settings=SISFALL_TARGETS)
    )
    yield format_row(
        "untrained", "MobiFall", bouts.evaluate(mobifall, rules, settings=MOBIFALL_TARGETS)
    )
    yield format_row(
        "untrained", "WEDA-FALL", bouts.evaluate(weda, rules, settings=SISFALL_TARGETS)
    )
    yield format_row("untrained", "everyday wrists", bouts.evaluate(daily, rules))
    for name, recipe, settings in (
        ("`falls`", "falls", {}),
        ("`falls`, budget of 1 an hour", "falls", {"alarm.budget_per_hour": 1}),
        (
            "`falls`, no augmentation, threshold 0.5",
            "falls",
            {"impacts.augment": False, "alarm.threshold": 0.5},
        ),
        ("`falls-2020`", "falls-2020", {}),
    ):
        for source, data, target, target_data, target_settings in (
            ("SisFall", sisfall, "MobiFall", mobifall, MOBIFALL_TARGETS),
            ("WEDA-FALL", weda, "everyday wrists", daily, SISFALL_TARGETS),
        ):
            model = bouts.train(data, recipe, settings=SISFALL_TARGETS | settings)
            yield format_row(name, f"{source}, by subject", model.scores)
            yield format_row(
                name,
                f"{source} to {target}",
                bouts.evaluate(target_data, model, settings=target_settings),
            )
        scores = bouts.evaluate(mobifall, recipe, settings=MOBIFALL_TARGETS | settings)
        yield format_row(name, "MobiFall, by subject", scores)
    falls_f1 = np.mean(
        [scores.per_class[kind]["f1"] for kind in MOBIFALL_TARGETS["events"].split(",")]
    )
    print(f"\nfalls-2020 on MobiFall by window: the four falls' mean F1 is {falls_f1:.3f}")


def score_degraded_recordings() -> Iterator[list[str]]:
    """Score MobiFall when it is downsampled, truncated or has dropouts."""
    samples = pl.read_parquet(DATA / "mobifall/samples.parquet")
    trained = bouts.train(
        DATA / "sisfall/*.parquet", "falls", evaluate=False, settings=SISFALL_TARGETS
    )
    time = pl.col("t")
    impact_time = time.get(pl.sum_horizontal(XYZ**2).arg_max()).over("recording")
    for name, frame in {
        "at 25 Hz": samples.filter((time * 25).floor().is_first_distinct().over("recording")),
        "at 12.5 Hz": samples.filter((time * 12.5).floor().is_first_distinct().over("recording")),
        "starting 1 s before the strongest impact": samples.filter(time > impact_time - 1),
        "ending 0.5 s after it": samples.filter(time < impact_time + 0.5),
        "with 2 s of every 6 missing": samples.filter(time % 6 < 4),
    }.items():
        for detector, model in (
            ("untrained", bouts.load("falls")),
            ("`falls` from SisFall", trained),
        ):
            yield format_row(
                detector, name, bouts.evaluate(frame, model, settings=MOBIFALL_TARGETS)
            )[:4]


def time_predictions(directory: Path) -> Iterator[list[str]]:
    trained = bouts.train(
        DATA / "sisfall/*.parquet", "falls", evaluate=False, settings=SISFALL_TARGETS
    )
    trained.save(directory / "m.bouts")
    scripted = pl.read_parquet(DATA / "sisfall/*.parquet").gather_every(4)
    for name, source in (
        ("SisFall's script", scripted),
        ("jogging", scripted.filter(activity="D03")),
    ):
        ticks = np.arange(86_400 * 50)
        source.select(XYZ)[ticks % len(source)].with_columns(time=ticks / 50).write_parquet(
            directory / "day.parquet"
        )
        arguments = (directory / "day.parquet", "-o", directory / "falls.csv")
        times_s = (
            min(measure_command("predict", model, *arguments)[0] for _ in range(3))
            for model in ("falls", directory / "m.bouts")
        )
        yield [name, *(f"{seconds:.1f}" for seconds in times_s)]


if __name__ == "__main__":
    header = "Detector | Data | Sensitivity, % (95 % interval) | False alarms per hour"
    print_table(f"{header} | Median delay (s) | Kind, macro F1", score_detectors())
    print_table(header.replace("Data", "MobiFall"), score_degraded_recordings())
    with tempfile.TemporaryDirectory() as temporary:
        print_table(
            "A day at 50 Hz of | `predict falls` (s) | With a trained model (s)",
            time_predictions(Path(temporary)),
        )
