"""Run benchmarks one at a time, and write their tables into docs/results.md.

python -m benchmarks [NAME...]
"""

import re
import subprocess
import sys
from pathlib import Path

RESULTS_PATH = Path(__file__).parents[1] / "docs/results.md"
TABLE_PATTERN = re.compile(r"(?:^\|.*\n)+", re.MULTILINE)
COMMAND_PATTERN = re.compile(r"^`python -m benchmarks\.(\w+)`$", re.MULTILINE)


def replace_tables(page: str, name: str, output: str) -> str:
    """Return `page` with the tables after the command of `name` replaced by those in `output`."""
    sections, tables = COMMAND_PATTERN.split(page), TABLE_PATTERN.findall(output)
    section_index = 2 * sections[1::2].index(name) + 2
    if len(tables) != (expected_count := len(TABLE_PATTERN.findall(sections[section_index]))):
        sys.exit(
            f"{name} printed {len(tables)} tables, but the page has {expected_count}:\n{output}"
        )
    sections[section_index] = TABLE_PATTERN.sub(lambda _: tables.pop(0), sections[section_index])
    sections[1::2] = [f"`python -m benchmarks.{module}`" for module in sections[1::2]]
    return "".join(sections)


if __name__ == "__main__":
    for name in sys.argv[1:] or COMMAND_PATTERN.findall(RESULTS_PATH.read_text()):
        print(name, flush=True)
        command = [sys.executable, "-m", f"benchmarks.{name}"]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        RESULTS_PATH.write_text(replace_tables(RESULTS_PATH.read_text(), name, output))
