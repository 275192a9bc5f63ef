"""How each command's time and memory scale with the input size.

python -m benchmarks.growth
"""

import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import polars as pl

import bouts
from benchmarks.common import measure_command, measure_min_time_s, print_table

SCALES = (1, 5, 50)
SIMULATORS: dict[str, Callable[[int], pl.DataFrame]] = {
    "people": lambda scale: bouts.simulate_activity(4, 120 * scale, seed=11),
    "falls": lambda scale: bouts.simulate_falls(4, 12 * scale, seed=11),
    "home": lambda scale: bouts.simulate_home(4 * scale, seed=11),
    "herd": lambda scale: bouts.simulate_herd(10 * scale, seed=11),
    "counts": lambda scale: bouts.simulate_outbreak(4 * scale, seed=11),
    "arm": lambda scale: bouts.simulate_rotation(steps=2000 * scale, seed=11),
}


def list_cases(directory: Path) -> list[tuple[str, str, Callable[[Path], object]]]:
    """Return each case's input name, its command without the input, and the equivalent call."""
    model_path, table_path = directory / "m.bouts", directory / "out.parquet"
    windows, recipe = {"window": "1s,2s"}, "falls-2020"
    return [
        ("people", "inspect", bouts.inspect),
        ("people", f"convert -o {table_path}", partial(bouts.convert, output=table_path)),
        ("people", "evaluate", bouts.evaluate),
        ("people", f"train -o {model_path}", bouts.train),
        ("people", f"predict {model_path}", lambda path: bouts.load(model_path).predict(path)),
        ("falls", "predict falls", bouts.load("falls").predict),
        (
            "falls",
            f"compare --recipe {recipe} --vary window=1s,2s",
            partial(bouts.compare, recipe=recipe, vary=windows),
        ),
        (
            "falls",
            f"tune --recipe {recipe} --budget 7 -o {model_path}",
            partial(bouts.tune, recipe=recipe, budget=7),
        ),
        (
            "home",
            f"train --recipe home --no-evaluate -o {model_path}",
            partial(bouts.train, recipe="home", evaluate=False),
        ),
        ("home", f"predict {model_path}", lambda path: bouts.load(model_path).predict(path)),
        ("herd", "summarize", bouts.summarize),
        ("counts", "forecast", bouts.forecast),
        ("arm", "segment --states 2", partial(bouts.segment, states=2)),
    ]


def time_commands(directory: Path) -> Iterator[list[str]]:
    row_counts = {}
    for name, simulate in SIMULATORS.items():
        for scale in SCALES:
            (frame := simulate(scale)).write_csv(directory / f"{name}{scale}.csv")
            row_counts[name, scale] = len(frame)
    for index, (name, command, function) in enumerate(list_cases(directory)):
        arguments, paths = command.split(), [directory / f"{name}{scale}.csv" for scale in SCALES]
        cold_s, _ = measure_command(
            *arguments, paths[0], env={"NUMBA_CACHE_DIR": f"{directory}/{index}"}
        )
        function(paths[0])
        cells = [
            "{:.1f} s, {:.0f} MB, {:.2f} s".format(
                *measure_command(*arguments, path), measure_min_time_s(partial(function, path), 1)
            )
            for path in paths
        ]
        qualifier = ", fitting only" if "--no-evaluate" in arguments else ""
        yield [
            f"`{arguments[0]}`{qualifier}, {name}",
            f"{row_counts[name, SCALES[1]]:,}",
            f"{cold_s:.1f}",
            *cells,
        ]


if __name__ == "__main__":
    warnings.simplefilter("ignore", bouts.InputWarning)
    with tempfile.TemporaryDirectory() as temporary:
        header = "Command | Typical rows | Cold (s) | Small | Typical | Ten times that"
        print_table(header, time_commands(Path(temporary)))
