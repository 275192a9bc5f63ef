"""bouts evaluate"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import bouts
from bouts.cli import options
from bouts.cli.printing import print_json, print_lines, print_paths, print_scores
from bouts.core.errors import InputError
from bouts.core.file_guard import declare_outputs

if TYPE_CHECKING:
    from bouts.pipeline.model import Model


def evaluate(
    *,
    recipe: Annotated[
        str | None,
        Option(metavar="R", help="A built-in recipe or a TOML file. By default activity."),
    ] = None,
    model: Annotated[
        Path | None,
        Option(metavar="M.bouts", help="Score this model file, or the built-in falls, instead."),
    ] = None,
    inputs: options.InputOptions,
    run: options.RunOptions,
    report: options.Report = None,
    as_json: options.Json = False,
) -> None:
    """Cross-validate a recipe, or score a model on new data."""
    from bouts.pipeline.builder import load_training_recipe

    if recipe and model:
        raise InputError("Give --recipe to cross-validate, or --model to score it, but not both.")
    declare_outputs((report, options.HTML_SUFFIXES))
    read_options, settings = inputs.parse_settings()
    loaded = (
        _load_scored_model(model, settings, run)
        if model
        else load_training_recipe(recipe or "activity", settings)
    )
    run.validate()
    dataset = inputs.read_dataset(read_options | loaded.get_read_options())
    scores = bouts.evaluate(dataset, loaded, report=report, **asdict(run))
    if as_json:
        print_json(scores)
        return
    print_scores(scores)
    if report:
        print_lines("")
        print_paths(report=report)


def _load_scored_model(path: Path, settings: dict[str, Any], run: options.RunOptions) -> "Model":
    """Load a model, and apply the settings that say how to interpret the labels of new data."""
    from bouts.api.models import prepare_model_scoring
    from bouts.recipes.schemas import LABEL_KEYS

    label_settings = {key: settings[key] for key in settings if key.partition(".")[0] in LABEL_KEYS}
    model_settings = {key: settings[key] for key in settings if key not in label_settings}
    model = options.load_model(path, model_settings)
    return prepare_model_scoring(model, run.split, label_settings, run.cluster)
