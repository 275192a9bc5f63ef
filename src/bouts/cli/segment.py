"""bouts segment"""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import bouts
from bouts.cli import options
from bouts.cli.printing import (
    format_cell,
    print_csv,
    print_json,
    print_lines,
    print_paths,
    print_table,
    print_to_stderr,
    take_new_notes,
)
from bouts.core.errors import InputError
from bouts.core.file_guard import declare_outputs
from bouts.core.text import format_count

_MAX_PRINTED_ROWS = 40
_MAX_PRINTED_COMPONENTS = 6


def segment(
    *,
    states: Annotated[
        str | None, Option(metavar="N", help="The state count, or auto to select it by BIC.")
    ] = None,
    output: options.TableFile = None,
    recipe: options.RecipeName = "rotation",
    emission: Annotated[
        str | None,
        Option(metavar="KIND", help="rotor, conformal, conformal-2014, gaussian or diagonal."),
    ] = None,
    relative_to: Annotated[
        str | None, Option(metavar="JOINT", help="The joint to use as the origin.")
    ] = None,
    per_recording: Annotated[
        bool, Option("--per-recording", help="Fit a separate model to each recording.")
    ] = False,
    save: Annotated[
        Path | None, Option(metavar="M.bouts", help="A model file to write, for bouts predict.")
    ] = None,
    windows: Annotated[
        bool, Option("--windows", help="Write one row per sample, with state probabilities.")
    ] = False,
    inputs: Annotated[options.InputOptions, options.Without("covariates", "population")],
    run: Annotated[options.RunOptions, options.Without("split", "cluster")],
    report: options.Report = None,
    as_json: options.Json = False,
) -> None:
    """Find states in unlabelled motion, and write one row per bout."""
    from bouts.core.output import TABLE_SUFFIXES, write_table
    from bouts.recipes.loader import read_recipe, require_schema
    from bouts.recipes.segment import SegmentRecipe

    declare_outputs(
        (output, TABLE_SUFFIXES), (report, options.HTML_SUFFIXES), (save, options.MODEL_SUFFIXES)
    )
    read_options, settings = inputs.parse_settings()
    flags = {"states": states, "emission": emission, "relative_to": relative_to}
    settings |= {key: value for key, value in flags.items() if value is not None}
    loaded = require_schema(read_recipe(recipe, settings), SegmentRecipe)
    run.validate()
    dataset = inputs.read_dataset(read_options, is_acceleration=False)
    if save and per_recording and len(dataset) > 1:
        raise InputError(
            "--save writes one model, and --per-recording fits several. Give only one."
        )
    result = bouts.segment(
        dataset,
        recipe=loaded,
        emission=settings.get("emission"),  # an explicit one disables the fallback to gaussian
        per_recording=per_recording,
        seed=run.seed,
        jobs=run.jobs,
        report=report,
    )
    print_to_stderr(*take_new_notes(result.data.notes))
    table = result.windows if windows else result.bouts
    if save:
        result.model.save(save)
    if output:
        write_table(output, [table])
    if as_json:
        rows = {} if output else {"windows" if windows else "bouts": table.to_dicts()}
        print_json(result.summary | rows, output=output, model=save, report=report)
    elif output:
        print_lines(*result.format_summary(), "")
        if len(models := result.summary["models"]) == 1:
            _print_states(models[0]["states"])
        print_lines(f"Wrote {format_count(len(table), 'row')} to {output}")
        print_paths(model=save, report=report)
    else:
        print_to_stderr(*result.format_summary())
        print_csv(iter([table]))


def _print_states(states: list[dict[str, Any]]) -> None:
    max_point_count = max(_MAX_PRINTED_ROWS // len(states), 1)
    rows = [
        [
            state["label"],
            geometry["point"],
            f"{state['seconds']:.1f}",
            str(state["bouts"]),
            _format_vector(geometry["centre"]),
            _format_vector(geometry["radius"]),
            _format_vector(geometry["axis"], "+.2f"),
            _format_vector(geometry["rad_per_s"]),
        ]
        for state in states
        for geometry in state["geometry"][:max_point_count]
    ]
    header = ["state", "point", "seconds", "bouts", "centre", "radius", "axis", "rad/s"]
    print_table([header, *rows], text_column_count=2)
    print_lines("")


def _format_vector(values: list[float] | float | None, format_spec: str = ".3g") -> str:
    if not isinstance(values, list):
        return format_cell(values, format_spec)
    return " ".join(format(value, format_spec) for value in values[:_MAX_PRINTED_COMPONENTS])
