"""bouts train"""

from dataclasses import asdict
from typing import Annotated

from typer import Option

import bouts
from bouts.cli import options
from bouts.cli.implicit_outputs import get_default_report
from bouts.cli.printing import print_json, print_lines, print_paths, print_scores
from bouts.core.file_guard import declare_outputs


def train(
    *,
    output: options.ModelFile,
    recipe: options.RecipeName = "activity",
    evaluate: Annotated[bool, Option(help="Cross-validate first, and write M.html.")] = True,
    inputs: options.InputOptions,
    run: options.RunOptions,
    report: options.Report = None,
    as_json: options.Json = False,
) -> None:
    """Evaluate a recipe, fit it on all the data, and write the model and its report."""
    from bouts.api.models import check_evaluation_options
    from bouts.pipeline.builder import load_training_recipe

    report = report or (get_default_report(output) if evaluate else None)
    declare_outputs((output, options.MODEL_SUFFIXES), (report, options.HTML_SUFFIXES))
    read_options, settings = inputs.parse_settings()
    check_evaluation_options(evaluate, run.split, report)
    loaded = load_training_recipe(recipe, settings)
    run.validate()
    dataset = inputs.read_dataset(read_options | loaded.get_read_options())
    model = bouts.train(dataset, loaded, evaluate=evaluate, report=report, **asdict(run))
    model.save(output)
    if as_json:
        print_json(model.scores or {}, model=output, report=report)
        return
    if model.scores:
        print_scores(model.scores)
        print_lines("")
    print_paths(model=output, report=report)
