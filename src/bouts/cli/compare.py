"""bouts compare"""

from dataclasses import asdict
from typing import Annotated, Any

from typer import Option

import bouts
from bouts.cli import options
from bouts.cli.printing import (
    format_cell,
    print_json,
    print_lines,
    print_paths,
    print_table,
    take_new_notes,
)
from bouts.core.file_guard import declare_outputs


def compare(
    *,
    recipe: options.RecipeName = "activity",
    vary: Annotated[
        list[str] | None,
        Option(metavar="KEY=A,B", help="Values of a recipe key, or of overlap. A list is [a,b]."),
    ] = None,
    drop: Annotated[
        list[str] | None,
        Option(
            metavar="CHANNELS", help="Channels to exclude in turn: x, a group such as x+y, or each."
        ),
    ] = None,
    metric: options.Metric = None,
    output: options.TableFile = None,
    inputs: options.InputOptions,
    run: options.RunOptions,
    report: options.Report = None,
    as_json: options.Json = False,
) -> None:
    """Score every combination of the varied settings on the same folds."""
    from bouts.api.selection import get_compare_read_options
    from bouts.core.output import TABLE_SUFFIXES, write_table
    from bouts.pipeline.builder import load_training_recipe

    declare_outputs((output, TABLE_SUFFIXES), (report, options.HTML_SUFFIXES))
    read_options, settings = inputs.parse_settings()
    loaded = load_training_recipe(recipe, settings)
    values = options.parse_assignments(vary, "--vary")
    read_options |= get_compare_read_options(loaded, values, drop=drop or ())
    run.validate()
    dataset = inputs.read_dataset(read_options)
    result = bouts.compare(
        dataset, loaded, values, drop=drop or (), metric=metric, report=report, **asdict(run)
    )
    if output:
        write_table(output, [result.table])
    if as_json:
        print_json(result.to_dict())
        return
    print_lines(*result.format_summary(), "")
    _print_variants(result.rows, result.keys, result.metric)
    print_lines("", *take_new_notes(result.notes))
    print_paths(table=output, report=report)


def _print_variants(rows: list[dict[str, Any]], varied_keys: list[str], metric: str) -> None:
    headings = {
        "score": metric,
        "honest_score": "leakage-free",
        **{name: name for name in ("accuracy", "mcc") if name != metric},
        "sensitivity": "sensitivity",
        "false_alarms_per_hour": "false/h",
        "spread": "spread",
    }
    headings = {key: heading for key, heading in headings.items() if key in rows[0]}
    cells = [
        [
            *(row[key] for key in varied_keys),
            *(format_cell(row.get(key), ".3f") for key in headings),
            "worse" if row["exceeds_spread"] else "close" if row["behind_best"] else "best",
            f"{row['seconds']:.1f}",
        ]
        for row in rows
    ]
    print_table([[*varied_keys, *headings.values(), "", "seconds"], *cells], len(varied_keys))
