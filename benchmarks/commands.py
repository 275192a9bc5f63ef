"""End-to-end command times: start-up, the demo, training, and predicting a long recording.

python -m benchmarks.commands [WEEKS]
"""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from pyarrow.parquet import ParquetWriter

import bouts
from benchmarks.common import HAPT_PATH, measure_command, measure_min_time_s, print_table

WEEK_ROWS = 7 * 86_400 * 50


def write_long_recording(path: Path, row_count: int) -> Path:
    """Write `row_count` rows by concatenating the HAPT recordings repeatedly."""
    source = pl.read_parquet(HAPT_PATH, columns=["x", "y", "z"])

    def make_frame(start: int) -> pl.DataFrame:
        ticks = np.arange(start, min(start + len(source), row_count))
        time = pl.Series(1_700_000_000_000 + 20 * ticks).cast(pl.Datetime("ms"))
        return source.head(len(ticks)).with_columns(time=time, subject=pl.lit("a"))

    with ParquetWriter(path, make_frame(0).to_arrow().schema) as writer:
        for start in range(0, row_count, len(source)):
            writer.write_table(make_frame(start).to_arrow())
    return path


def time_commands(directory: Path, max_weeks: int) -> Iterator[tuple[str, float, float]]:
    model_path, output_path = directory / "m.bouts", directory / "bouts.parquet"
    cache_environment = {
        "NUMBA_CACHE_DIR": str(directory / "cache"),
        "MPLCONFIGDIR": str(directory / "fonts"),
    }
    yield "`--help`", *min(measure_command("--help") for _ in range(5))
    yield "`demo`, cold cache", *measure_command("demo", "-o", directory, env=cache_environment)
    yield "`demo`, warm cache", *measure_command("demo", "-o", directory, env=cache_environment)
    yield (
        "`train` on HAPT",
        *measure_command("train", HAPT_PATH, "--recipe", "activity", "-o", model_path),
    )
    short_path = directory / "simulated-newcomer.csv"
    runs = (measure_command("predict", model_path, short_path, "-o", output_path) for _ in range(3))
    yield "`predict`, 6 minutes of CSV", *min(runs)
    for week_count in sorted({1, max_weeks}):
        path = write_long_recording(directory / "long.parquet", week_count * WEEK_ROWS)
        name = f"`predict`, {week_count * WEEK_ROWS / 1e6:.0f} million rows of Parquet"
        yield name, *measure_command("predict", model_path, path, "-o", output_path)
        if week_count == 1:
            report = directory / "week.html"
            yield (
                "the same with `--report`",
                *measure_command(
                    "predict", model_path, path, "-o", output_path, "--report", report
                ),
            )
            yield "`inspect` of the same", *measure_command("inspect", path)


def push_chunks(model: bouts.Model, chunks: Sequence[bouts.Chunk | pl.DataFrame]) -> None:
    stream = model.stream()
    for chunk in chunks:
        stream.push(chunk)


def time_pushes(model: bouts.Model) -> Iterator[tuple[str, str]]:
    frame = bouts.simulate_activity(1, 600)
    samples = bouts.read(frame)[0].samples()
    slices = [slice(start, start + 50) for start in range(0, len(frame), 50)]
    for name, chunks in {
        "`Chunk`": [bouts.Chunk(samples.time_ns[part], samples.values[part]) for part in slices],
        "Polars frame": [frame[part] for part in slices],
    }.items():
        time_s = measure_min_time_s(partial(push_chunks, model, chunks))
        yield name, f"{time_s / len(chunks) * 1e6:.0f}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        rows = time_commands(Path(temporary), int(sys.argv[1]) if sys.argv[1:] else 10)
        print_table(
            "Command | Seconds | Peak MB",
            ((name, f"{time_s:.2f}", f"{peak_mb:.0f}") for name, time_s, peak_mb in rows),
        )
        print_table(
            "One second pushed to a stream | µs", time_pushes(bouts.load(f"{temporary}/m.bouts"))
        )
