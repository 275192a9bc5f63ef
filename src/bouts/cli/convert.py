"""bouts convert"""

from pathlib import Path
from typing import Annotated

from typer import Option

import bouts
from bouts.cli import options
from bouts.cli.printing import print_json, print_lines
from bouts.core.file_guard import declare_outputs
from bouts.core.text import format_count


def convert(
    *,
    output: Annotated[
        Path, Option("-o", "--output", metavar="FILE", help="A .csv or .parquet file to write.")
    ],
    inputs: options.InputOptions,
    as_json: options.Json = False,
) -> None:
    """Write recordings, or label files, as one tidy table: in g, at the original timestamps."""
    from bouts.core.output import TABLE_SUFFIXES
    from bouts.readers.recording_reader import LabelFileError

    declare_outputs((output, TABLE_SUFFIXES))
    read_options, _ = inputs.parse_settings(has_recipe=False)
    try:
        dataset = inputs.read_dataset(read_options)
    except LabelFileError:
        row_count = bouts.convert(inputs.data, output, inputs.labels or None, **read_options)
    else:
        row_count = bouts.convert(dataset, output)
    if as_json:
        print_json({"rows": row_count}, output=output)
    else:
        print_lines(f"Wrote {format_count(row_count, 'row')} to {output}")
