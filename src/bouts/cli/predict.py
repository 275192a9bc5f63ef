"""bouts predict"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import bouts
from bouts.cli import options
from bouts.cli.printing import print_csv, print_json, print_lines, print_to_stderr, take_new_notes
from bouts.core.coverage import get_coverage
from bouts.core.file_guard import declare_outputs
from bouts.core.operation import flush_reports
from bouts.core.text import format_count

if TYPE_CHECKING:
    from bouts.pipeline.model import Model
    from bouts.segmentation.segmenter import Segmenter


def predict(
    *,
    model: Annotated[
        Path,
        Argument(
            metavar="MODEL", help="A .bouts file, or falls or cattle-2017, which need no training."
        ),
    ],
    output: options.TableFile = None,
    windows: Annotated[
        bool, Option("--windows", help="Write one row per window, with class probabilities.")
    ] = False,
    inputs: options.InputOptions,
    seed: options.Ignored = 0,
    run: Annotated[options.RunOptions, options.Without("split", "seed")],
    report: options.Report = None,
    as_json: options.Json = False,
) -> None:
    """Apply a model, and write one row per bout. Without -o, print the rows as CSV."""
    from bouts.api.prediction import Prediction
    from bouts.core.output import TABLE_SUFFIXES, write_table
    from bouts.core.parallel import use_cluster

    declare_outputs((output, TABLE_SUFFIXES), (report, options.HTML_SUFFIXES))
    read_options, settings = inputs.parse_settings()
    loaded = options.load_model(model, settings)
    run.validate()
    dataset = inputs.read_dataset(
        read_options | loaded.get_read_options(),
        is_acceleration=isinstance(loaded, bouts.Model),
    )
    prediction = Prediction(loaded, dataset, report)
    parts = prediction.iter_parts(windows, run.jobs)
    row_name, json_key = _get_row_names(loaded, windows)
    summary: dict[str, Any] = {}
    with use_cluster(run.cluster):
        if output:
            summary["rows"] = write_table(output, parts)
        elif as_json:
            summary[json_key] = [row for part in parts for row in part.to_dicts()]
        else:
            print_csv(parts)
    coverage, totals = get_coverage(), prediction.totals
    if as_json:
        summary |= {"coverage": coverage.to_dict(), "time": totals and totals.to_dict()}
        print_json(summary, output=output, report=report)
        return
    print_summary = print_lines if output else print_to_stderr  # the table may be on stdout
    if output:
        print_summary(f"Wrote {format_count(summary['rows'], row_name)} to {output}")
    print_summary(*(totals.format_summary() if totals else ()))
    print_summary(*take_new_notes(coverage.format_notes()))
    if report:
        flush_reports()
        print_summary(f"Report: {report}")


def _get_row_names(model: "Model | Segmenter", windows: bool) -> tuple[str, str]:
    """Return the noun for an output row, and the JSON key, which is `falls` for any detector."""
    from bouts.tasks.detection import EventDetection

    if windows:
        return "window", "windows"
    if not isinstance(model, bouts.Model):
        return "bout", "bouts"
    task = model.pipeline.task
    return task.row_name, "falls" if isinstance(task, EventDetection) else "bouts"
