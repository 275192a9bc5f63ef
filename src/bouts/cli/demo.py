"""bouts demo, and the demo of each recipe."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import bouts
from bouts.cli import options
from bouts.cli.forecast import print_forecast
from bouts.cli.implicit_outputs import claim_demo_files
from bouts.cli.printing import print_json, print_lines, print_paths, print_scores, print_table
from bouts.cli.summarize import print_summary
from bouts.core.errors import make_unknown_name_error
from bouts.core.progress import show_progress, track_progress

if TYPE_CHECKING:
    import polars as pl

    from bouts.data.dataset import Dataset

_DEFAULT_DIRECTORY = Path("bouts-demo")
_SIMULATION_NOTE = "The data is simulated, so its scores say nothing of real data."
_BACKTEST_FROM = "2023-01-02"
_ROTATION_TRIAL_COUNT = 20
_EMISSIONS = ("gaussian", "conformal-2014", "conformal", "rotor")


@dataclass(frozen=True, kw_only=True)
class DemoOptions:
    """The arguments of a demo. If `is_quiet`, it prints nothing to standard output."""

    recipe: str
    output_directory: Path
    seed: int
    jobs: int | None
    is_quiet: bool

    def make_paths(self, file_names: dict[str, str]) -> dict[str, Path]:
        """Return the output path for each of `file_names`, under the same key."""
        directory = self.output_directory
        paths = {key: directory / f"simulated-{name}" for key, name in file_names.items()}
        claim_demo_files(directory, paths.values())
        return paths


@dataclass(frozen=True)
class DemoResult:
    """A demo's JSON values, its files (one is `report`), and the commands that reproduce it."""

    values: dict[str, Any]
    paths: dict[str, Path]
    commands: list[str]


def demo(
    recipe: Annotated[
        str, Argument(metavar="[RECIPE]", help="The recipe to demonstrate.")
    ] = "activity",
    output: Annotated[
        Path, Option("-o", "--output", metavar="DIR", help="The output directory.")
    ] = _DEFAULT_DIRECTORY,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    as_json: options.Json = False,
) -> None:
    """Simulate data, then run a recipe's commands on it and write their reports, offline."""
    from bouts.core.settings import check_seed

    if recipe not in DEMOS:
        raise make_unknown_name_error("demo for the recipe", recipe, DEMOS)
    check_seed(seed)
    result = DEMOS[recipe](
        DemoOptions(recipe=recipe, output_directory=output, seed=seed, jobs=jobs, is_quiet=as_json)
    )
    if as_json:
        print_json(result.values, **result.paths)
        return
    commands = (f"  bouts {command}" for command in result.commands)
    print_lines("", _SIMULATION_NOTE, "To repeat the steps:", *commands, "")
    pages = {key: path for key, path in result.paths.items() if path.suffix == ".html"}
    report = pages.pop("report")
    print_paths(**pages, report=report.absolute())


def _write_frame(path: Path, frame: "pl.DataFrame") -> None:
    from bouts.core.output import write_table

    write_table(path, [frame])


def _write_and_read(path: Path, frame: "pl.DataFrame") -> "Dataset":
    """Write simulated data, and read it with a note that its reports will show."""
    _write_frame(path, frame)
    return replace(bouts.read(path), notes=(_SIMULATION_NOTE,))


def _train_and_predict(
    demo_options: DemoOptions, frame: "pl.DataFrame", is_held_out: "pl.Series", suffix: str = "csv"
) -> DemoResult:
    """Train on the rows of `frame` that are not held out, and predict the others."""
    recipe, jobs = demo_options.recipe, demo_options.jobs
    paths = demo_options.make_paths(
        {
            "training": f"training.{suffix}",
            "newcomer": f"newcomer.{suffix}",
            "model": "model.bouts",
            "bouts": "bouts.csv",
            "timeline": "timeline.html",
            "report": "report.html",
        }
    )
    training = _write_and_read(paths["training"], frame.filter(~is_held_out))
    unlabelled = frame.filter(is_held_out).drop("label", strict=False)
    held_out = _write_and_read(paths["newcomer"], unlabelled)
    model = bouts.train(training, recipe, seed=demo_options.seed, jobs=jobs, report=paths["report"])
    model.save(paths["model"])
    table = bouts.predict(model, held_out, jobs=jobs, report=paths["timeline"])
    _write_frame(paths["bouts"], table)
    assert model.scores is not None
    if not demo_options.is_quiet:
        print_scores(model.scores)
    commands = [
        f"train {paths['training']} --recipe {recipe} -o {paths['model']}",
        f"predict {paths['model']} {paths['newcomer']} -o {paths['bouts']}",
    ]
    return DemoResult(model.scores.to_dict(), paths, commands)


def _mask_last_subject(frame: "pl.DataFrame") -> "pl.Series":
    return frame["subject"] == frame["subject"][-1]


def _run_activity_demo(demo_options: DemoOptions) -> DemoResult:
    samples = bouts.simulate_activity(seed=demo_options.seed)
    return _train_and_predict(demo_options, samples, _mask_last_subject(samples))


def _run_falls_demo(demo_options: DemoOptions) -> DemoResult:
    samples = bouts.simulate_falls(seed=demo_options.seed)
    return _train_and_predict(demo_options, samples, _mask_last_subject(samples))


def _run_cattle_demo(demo_options: DemoOptions) -> DemoResult:
    """Train on simulated collars, then summarize three weeks of a simulated herd's bouts."""
    from bouts.report.herd import write_herd_report

    samples = bouts.simulate_collars(seed=demo_options.seed)
    result = _train_and_predict(demo_options, samples, _mask_last_subject(samples), "parquet")
    paths = result.paths | {"scores": result.paths["report"]}
    paths |= demo_options.make_paths(
        {"report": "herd.html", "herd": "herd.csv", "days": "days.csv"}
    )
    _write_frame(paths["herd"], bouts.simulate_herd(seed=demo_options.seed))
    summary = bouts.summarize(paths["herd"])
    write_herd_report(paths["report"], replace(summary, input_notes=(_SIMULATION_NOTE,)))
    _write_frame(paths["days"], summary.table)
    if not demo_options.is_quiet:
        print_lines("", "In three weeks of a herd's simulated bouts, one cow becomes lame.")
        print_summary(summary)
    command = f"summarize {paths['herd']} -o {paths['days']} --report {paths['report']}"
    return DemoResult(result.values | {"flags": summary.flags}, paths, [*result.commands, command])


def _run_home_demo(demo_options: DemoOptions) -> DemoResult:
    """Train on a simulated home's first 14 days, and predict the rest."""
    events = bouts.simulate_home(seed=demo_options.seed)
    split_time = events["time"].head(1).dt.offset_by("14d")
    result = _train_and_predict(demo_options, events, events["time"] >= split_time)
    return replace(result, commands=[*result.commands, f"summarize {result.paths['bouts']}"])


def _run_alert_level_demo(demo_options: DemoOptions) -> DemoResult:
    """Train the 2015 paper's classifier on simulated counts before 2024, and predict the rest."""
    counts = bouts.simulate_outbreak(seed=demo_options.seed)
    return _train_and_predict(demo_options, counts, counts["time"].dt.year() >= 2024)


def _run_forecast_demo(demo_options: DemoOptions) -> DemoResult:
    """Forecast simulated districts, and backtest the forecast."""
    paths = demo_options.make_paths(
        {"counts": "counts.csv", "forecast": "forecast.csv", "report": "report.html"}
    )
    data = _write_and_read(paths["counts"], bouts.simulate_outbreak(seed=demo_options.seed))
    _write_frame(paths["forecast"], bouts.forecast(data).table)
    backtest = bouts.forecast(
        data, backtest_from=_BACKTEST_FROM, jobs=demo_options.jobs, report=paths["report"]
    )
    if not demo_options.is_quiet:
        print_forecast(backtest)
    commands = [
        f"forecast {paths['counts']} --horizon 4 -o {paths['forecast']}",
        f"forecast {paths['counts']} --backtest-from {_BACKTEST_FROM} --report {paths['report']}",
    ]
    return DemoResult(backtest.to_dict(), paths, commands)


def _run_rotation_demo(demo_options: DemoOptions) -> DemoResult:
    """Run a short form of the 2014 paper's experiment, then segment four trials with a report."""
    recipe = demo_options.recipe
    rows = _measure_alignments(demo_options.seed)
    paths = demo_options.make_paths(
        {"trials": "trials.csv", "bouts": "bouts.csv", "report": "report.html"}
    )
    data = _write_and_read(paths["trials"], bouts.simulate_rotation(4, seed=demo_options.seed))
    segmentation = bouts.segment(data, 2, recipe, per_recording=True, report=paths["report"])
    _write_frame(paths["bouts"], segmentation.bouts)
    if not demo_options.is_quiet:
        heading = f"Mean alignment with the true rotations over {_ROTATION_TRIAL_COUNT} trials"
        print_lines(f"{heading}; 1 is perfect.", "")
        cells = [
            [format(value, ".3f" if key in _EMISSIONS else "g") for key, value in row.items()]
            for row in rows
        ]
        print_table([["noise", "rad/step", *_EMISSIONS], *cells], text_column_count=2)
    command = f"segment {paths['trials']} --recipe {recipe} --states 2 --per-recording"
    return DemoResult({"alignment": rows}, paths, [f"{command} -o {paths['bouts']}"])


def _measure_alignments(seed: int) -> list[dict[str, float]]:
    """Return each emission's mean alignment, for each noise level and rotation step."""
    from bouts.simulate.rotation import NOISE_STDS, STEPS_RAD

    rows = []
    conditions = list(product(NOISE_STDS, STEPS_RAD))
    with track_progress("Repeating the paper's experiment", len(conditions)) as report_progress:
        for trial_seed, (noise, step_rad) in enumerate(conditions, seed):
            trials = bouts.simulate_rotation(
                _ROTATION_TRIAL_COUNT, step_rad, noise, seed=trial_seed
            )
            row: dict[str, float] = {"noise": noise, "step_rad": step_rad}
            with show_progress(False):
                data = bouts.read(trials)
                for emission in _EMISSIONS:
                    segmentation = bouts.segment(data, 2, emission=emission, per_recording=True)
                    row[emission] = segmentation.summary["alignment"]
            rows.append(row)
            report_progress(1)
    return rows


DEMOS: dict[str, Callable[[DemoOptions], DemoResult]] = {
    "activity": _run_activity_demo,
    "cattle": _run_cattle_demo,
    "cattle-2017": _run_cattle_demo,
    "falls": _run_falls_demo,
    "falls-2020": _run_falls_demo,
    "home": _run_home_demo,
    "home-2021": _run_home_demo,
    "outbreak": _run_forecast_demo,
    "outbreak-2015": _run_alert_level_demo,
    "rotation": _run_rotation_demo,
    "rotation-2014": _run_rotation_demo,
}
