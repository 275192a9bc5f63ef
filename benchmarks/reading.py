"""Time to read CSV, compared with PyArrow, and to read a week of each binary logger format.

python -m benchmarks.reading
"""

import tempfile
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.csv

import bouts
from benchmarks.common import measure_command, measure_min_time_s, print_table
from tests import loggers


def measure_csv(directory: Path) -> Iterator[list[str]]:
    for row_count in (50_000, 5_000_000):
        x, y, z = (np.random.default_rng(0).normal([0, 0, 1], 0.2, (row_count, 3))).round(4).T
        row_indices = np.arange(row_count)
        timestamps = pl.Series(1_700_000_000_000 + 20 * row_indices).cast(pl.Datetime("ms"))
        names = {
            "subject": pl.Series(row_indices * 20 // row_count).cast(pl.String),
            "label": pl.Series(["walking", "sitting", "lying"]).gather(row_indices // 1000 % 3),
        }
        for name, columns in {
            "ISO times": {"time": timestamps},
            "ISO times, subject and label": {"time": timestamps, **names},
            "seconds": {"time": row_indices / 50},
        }.items():
            pl.DataFrame(columns | {"x": x, "y": y, "z": z}).write_csv(
                path := directory / "table.csv"
            )
            bouts_s, pyarrow_s = (
                measure_min_time_s(partial(read, path), 7)
                for read in (bouts.read, pyarrow.csv.read_csv)
            )
            yield [
                f"{row_count:,} rows, {name}",
                f"{bouts_s:.3f}",
                f"{pyarrow_s:.3f}",
                f"{bouts_s / pyarrow_s:.2f}",
            ]


def measure_logger_formats(directory: Path) -> Iterator[list[str]]:
    hour_counts, hours = loggers.simulate_counts(360_000), range(7 * 24)
    with (cwa := directory / "week.cwa").open("wb") as file:
        file.write(loggers.encode_cwa_header())
        file.writelines(
            loggers.encode_cwa_blocks(hour_counts, 99.2, first_block=3000 * n) for n in hours
        )
    records = (loggers.encode_gt3x_records(hour_counts, first_second=3600 * n) for n in hours)
    gt3x = loggers.write_gt3x(directory / "week.gt3x", records, compression=zipfile.ZIP_DEFLATED)
    for path in (cwa, gt3x):
        seconds, megabytes = measure_command("inspect", path)
        read_s = measure_min_time_s(partial(bouts.read, path), 1)
        yield [path.suffix, f"{read_s:.1f}", f"{seconds:.1f}", f"{megabytes:.0f}"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory_name:
        header = "CSV | `bouts.read` (s) | PyArrow (s) | Times PyArrow's"
        print_table(header, measure_csv(Path(directory_name)))
        header = "A simulated week at 100 Hz | `bouts.read` (s) | `bouts inspect` (s) | Its peak MB"
        print_table(header, measure_logger_formats(Path(directory_name)))
