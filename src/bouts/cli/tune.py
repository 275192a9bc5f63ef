"""bouts tune"""

from dataclasses import asdict
from typing import Annotated

from typer import Option

import bouts
from bouts.cli import options
from bouts.cli.implicit_outputs import get_default_report
from bouts.cli.printing import print_json, print_lines, print_paths, print_scores
from bouts.core.durations import parse_duration_s
from bouts.core.file_guard import declare_outputs


def tune(
    *,
    output: options.ModelFile,
    recipe: options.RecipeName = "activity",
    vary: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=RANGE",
            help="10..1000, 0.01..1.0:log, 1s..6s or a,b,c. By default the recipe's ranges, or the "
            "classifier's.",
        ),
    ] = None,
    search: Annotated[
        str | None, Option(metavar="METHOD", help="pso (particle swarm optimization) or random.")
    ] = None,
    budget: Annotated[
        int | None, Option(metavar="N", help="The number of candidates to score.")
    ] = None,
    metric: options.Metric = None,
    time_limit: Annotated[
        str | None, Option(metavar="10min", help="The maximum duration of the search.")
    ] = None,
    nested: Annotated[
        bool,
        Option("--nested", help="Repeat the search for every fold, not for one held-out fold."),
    ] = False,
    inputs: options.InputOptions,
    run: options.RunOptions,
    report: options.Report = None,
    as_json: options.Json = False,
) -> None:
    """Search a recipe's settings, and write the best model. Run it again to resume."""
    from bouts.api.selection import get_tune_read_options
    from bouts.pipeline.builder import load_training_recipe

    report = report or get_default_report(output)
    journal = output.parent / f"{output.stem}.search.json"
    declare_outputs(
        (output, options.MODEL_SUFFIXES), (report, options.HTML_SUFFIXES), (journal, ())
    )
    read_options, settings = inputs.parse_settings()
    flags = {"search.method": search, "search.metric": metric}
    settings |= {key: value for key, value in flags.items() if value}
    loaded = load_training_recipe(recipe, settings)
    ranges = options.parse_assignments(vary, "--vary")
    read_options |= get_tune_read_options(loaded, ranges)
    if time_limit:
        parse_duration_s(time_limit)  # an invalid duration raises before any data is read
    run.validate()
    result = bouts.tune(
        inputs.read_dataset(read_options),
        loaded,
        ranges,
        budget=budget,
        time_limit=time_limit,
        nested=nested,
        journal=journal,
        report=report,
        **asdict(run),
    )
    result.model.save(output)
    if as_json:
        notes = [*result.evaluation.scores.notes, *result.notes]
        print_json(result.to_dict() | {"notes": notes}, model=output, report=report)
        return
    print_lines(*result.format_summary(), "")
    print_scores(result.evaluation.scores)
    print_lines("")
    print_paths(model=output, report=report)
