"""Data paths, timing and table output for the benchmarks."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

SHARED_DIRECTORY = Path(os.environ.get("BOUTS_SHARED", "../shared"))
HAPT_PATH = SHARED_DIRECTORY / "data/hapt/samples.parquet"


def measure_min_time_s(function: Callable[[], object], repeats: int = 5) -> float:
    """Return the minimum time of `repeats` calls, which excludes compilation and system noise."""
    times_s = []
    for _ in range(repeats):
        start_s = time.perf_counter()
        function()
        times_s.append(time.perf_counter() - start_s)
    return min(times_s)


def measure_command(*arguments: object, env: dict[str, str] | None = None) -> tuple[float, float]:
    """Run a bouts command, and return its wall time in seconds and its peak memory in MB."""
    # A process inherits its parent's peak RSS, so a small wrapper process measures the command.
    wrapper_code = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [
        sys.executable,
        "-c",
        wrapper_code,
        sys.executable,
        "-m",
        "bouts",
        *map(str, arguments),
    ]
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}))
    if process.returncode:
        sys.exit(process.stderr)
    seconds, kilobytes = map(float, process.stdout.split())
    return seconds, kilobytes / 1024


def print_table(header: str, rows: Iterable[Iterable[object]]) -> None:
    """Print a Markdown table. `header` is the column names, separated by " | "."""
    print(f"\n| {header} |\n|{'---|' * (header.count('|') + 1)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
