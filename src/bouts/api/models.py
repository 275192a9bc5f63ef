"""Evaluating, training, loading and applying models."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from bouts.core.errors import InputError, warn
from bouts.core.operation import run_as_operation, submit_report
from bouts.core.output import PathLike
from bouts.core.parallel import use_cluster
from bouts.core.progress import track_progress
from bouts.core.remedies import format_argument, format_command
from bouts.core.text import join_names
from bouts.data.dataset import Dataset
from bouts.readers.dataset import DataSource, load_dataset

if TYPE_CHECKING:
    from bouts.core.settings import BaseRecipe
    from bouts.experiments.tuning import Tuning
    from bouts.pipeline.model import Model
    from bouts.pipeline.pipeline import Pipeline
    from bouts.recipes.loader import RecipeLike
    from bouts.recipes.schemas import Recipe
    from bouts.scoring.scores import Scores
    from bouts.scoring.splits import SplitLike
    from bouts.scoring.windows import Evaluation
    from bouts.segmentation.segmenter import Segmenter


def load_recipe(recipe: "RecipeLike", settings: Mapping[str, Any] | None = None) -> "BaseRecipe":
    """Load and validate a recipe.

    Parameters
    ----------
    recipe : str, path or Recipe
        A built-in recipe's name, a TOML file, or a recipe to copy.
    settings : dict, optional
        Keys to change. A key within a table is dotted, as in "context.past".

    Returns
    -------
    Recipe

    Raises
    ------
    InputError
        If a key is unknown or a value is invalid.

    Examples
    --------
    >>> import bouts
    >>> bouts.load_recipe("activity", {"context.past": "5s"}).context.past
    '5s'
    """
    from bouts.pipeline.builder import load_any_recipe

    return load_any_recipe(recipe, settings)


@run_as_operation
def evaluate(
    data: DataSource,
    recipe: "RecipeLike | Model | Segmenter" = "activity",
    *,
    split: "SplitLike" = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    jobs: int | None = None,
    cluster: str | None = None,
    report: PathLike | None = None,
) -> "Scores":
    """Cross-validate a recipe, or score a fitted model on new data.

    Parameters
    ----------
    data : Dataset, path or DataFrame
        Labelled recordings: any input of `bouts.read`, or its result.
    recipe : str, path, Recipe or Model, default "activity"
        The recipe to cross-validate. A `Model` is scored as it is, without the recordings that it
        was trained on.
    split : str or scikit-learn splitter, optional
        "subject", "subject:N", "time", "time:0.7", "burst", "column:NAME" or "shuffled". The
        default is by subject or, for one subject, forward in time or by undated burst. A
        splitter such as `GroupKFold(3)` gets the labelled windows, with their subjects as groups.
        If a split leaks, the default one is scored too, as `Scores.honest`.
    settings : dict, optional
        Recipe keys to change, as in `{"window": "4s", "sensors": "all"}`. The value of
        "classifier" may be any scikit-learn classifier.
    seed : int, default 0
        The same seed gives the same result with any number of threads.
    jobs : int, optional
        The thread count. By default the CPU count, up to 8.
    cluster : str, optional
        The address of a Dask scheduler to run the folds on.
    report : path, optional
        An HTML file to write.

    Returns
    -------
    Scores

    Raises
    ------
    InputError
        If the data has too few labels or lacks a channel, or a setting is invalid.

    Examples
    --------
    >>> import bouts
    >>> from sklearn.model_selection import GroupKFold
    >>> data = bouts.simulate_activity(subjects=3, duration_s=120)
    >>> scores = bouts.evaluate(data, split=GroupKFold(3), settings={"classifier.rounds": 20})
    >>> len(scores.folds), scores.claim
    (3, 'on subjects that the model never saw')
    """
    from bouts.experiments.evaluation import cross_validate, prepare_training, score_model
    from bouts.pipeline.builder import load_training_recipe
    from bouts.pipeline.model import Model
    from bouts.scoring.splits import check_split
    from bouts.segmentation.segmenter import Segmenter

    if isinstance(recipe, Model | Segmenter):
        model = prepare_model_scoring(recipe, split, settings or {}, cluster)
        dataset = load_dataset(data, model.get_read_options())
        evaluation = score_model(model, dataset, jobs)
        write_report(report, evaluation, model.recipe, model.pipeline, dataset)
        return evaluation.scores
    check_split(split)
    loaded = load_training_recipe(recipe, settings)
    with use_cluster(cluster):
        training = prepare_training(
            load_dataset(data, loaded.get_read_options()), loaded, seed, jobs
        )
        evaluation = cross_validate(training, split, seed, jobs)
    write_report(report, evaluation, training.recipe, training.pipeline, training.data)
    return evaluation.scores


def prepare_model_scoring(
    model: "Model | Segmenter", split: "SplitLike", settings: Mapping[str, Any], cluster: str | None
) -> "Model":
    """Check the arguments for scoring a fitted model, and return it with the label `settings`."""
    from bouts.pipeline.builder import load_training_recipe
    from bouts.pipeline.model import Model, apply_switches, replace_label_settings
    from bouts.recipes.schemas import LABEL_KEYS, SWITCH_KEYS

    if not isinstance(model, Model):
        raise InputError(
            "This model's states were found without labels. To see how they agree with labels, "
            f"use {format_command('predict')} with {format_argument('report', 'FILE.html')}."
        )
    if split is not None or any(
        key.partition(".")[0] not in LABEL_KEYS | SWITCH_KEYS for key in settings
    ):
        raise InputError(
            "A fitted model is scored as it is, on all the data: it takes no split, and no "
            "settings but events, labels.rename, labels.ignore, unknown and not_worn."
        )
    if cluster:
        raise InputError("A fitted model is scored on this machine. Leave out the cluster.")
    if switches := {key: settings[key] for key in SWITCH_KEYS & set(settings)}:
        model = apply_switches(model, switches)
    if settings:
        model = replace_label_settings(model, load_training_recipe(model.recipe, settings))
    return model


def check_evaluation_options(evaluate: bool, split: "SplitLike", report: PathLike | None) -> None:
    """Raise InputError for a `split` or `report` without the cross-validation that uses it."""
    if not evaluate and (split is not None or report):
        raise InputError("A split or a report needs the evaluation, which was turned off.")


@run_as_operation
def train(
    data: DataSource,
    recipe: "RecipeLike" = "activity",
    *,
    evaluate: bool = True,
    split: "SplitLike" = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    jobs: int | None = None,
    cluster: str | None = None,
    report: PathLike | None = None,
) -> "Model":
    """Cross-validate a recipe, then fit it on all the data.

    Parameters
    ----------
    data : Dataset, path or DataFrame
        Labelled recordings: any input of `bouts.read`, or its result.
    recipe : str, path or Recipe, default "activity"
        A built-in recipe's name, such as "falls", "cattle" or "home", or a TOML file.
    evaluate : bool, default True
        If False, skip the cross-validation; `model.scores` is then None.
    split : str or scikit-learn splitter, optional
        The folds, as for `bouts.evaluate`. The default is by subject, or forward in time for one.
    settings : dict, optional
        Recipe keys to change, as in `{"window": "4s", "sensors": "all"}`.
    seed : int, default 0
        The same seed gives the same model with any number of threads.
    jobs : int, optional
        The thread count. By default the CPU count, up to 8.
    cluster : str, optional
        The address of a Dask scheduler to run the folds on.
    report : path, optional
        An HTML file to write the evaluation to.

    Returns
    -------
    Model
        The fitted model, with the cross-validation in `scores`.

    Raises
    ------
    InputError
        If the data has too few labels or lacks a channel, or a setting is invalid.

    Warns
    -----
    InputWarning
        If recordings were excluded, the data has sensors that were not used, or writing the
        report failed.

    Examples
    --------
    >>> import bouts
    >>> data = bouts.simulate_activity(subjects=2, duration_s=120)
    >>> model = bouts.train(data, "activity", settings={"classifier.rounds": 20})
    >>> model.scores.split
    'subject'
    """
    from bouts.experiments.evaluation import cross_validate, prepare_training
    from bouts.pipeline.builder import load_training_recipe
    from bouts.pipeline.model import fit_model
    from bouts.scoring.splits import check_split

    check_evaluation_options(evaluate, split, report)
    check_split(split)
    loaded = load_training_recipe(recipe, settings)
    with use_cluster(cluster):
        training = prepare_training(
            load_dataset(data, loaded.get_read_options()), loaded, seed, jobs
        )
        evaluation = cross_validate(training, split, seed, jobs) if evaluate else None
    model = fit_model(training.recipe, training.pipeline, training.table, seed, jobs)
    if evaluation is None:
        return model
    write_report(
        report, evaluation, training.recipe, training.pipeline, training.data, is_optional=True
    )
    return replace(model, scores=evaluation.scores)


def extract_features(
    data: DataSource,
    recipe: "RecipeLike | Model" = "activity",
    *,
    settings: Mapping[str, Any] | None = None,
    jobs: int | None = None,
) -> pl.DataFrame:
    """Compute the features that a recipe's classifier gets, for every window.

    Windows overlap, so split the rows by subject to validate a classifier of your own.

    Parameters
    ----------
    data : Dataset, path or DataFrame
        Any input of `bouts.read`, or its result. It needs no labels.
    recipe : str, path, Recipe or Model, default "activity"
        The recipe, or a model whose features are to be computed.
    settings : dict, optional
        Recipe keys to change, as in `{"features": "time"}`. A model takes none.
    jobs : int, optional
        The thread count. By default the CPU count, up to 8.

    Returns
    -------
    polars.DataFrame
        One row per window: `subject, recording, start, end, label`, then one float32 column per
        feature. `label` is the one that training would give the window, or null.

    Examples
    --------
    >>> import bouts
    >>> data = bouts.simulate_activity(subjects=1, duration_s=30)
    >>> table = bouts.extract_features(data, settings={"features": "mean", "magnitude": False})
    >>> table.columns
    ['subject', 'recording', 'start', 'end', 'label', 'x_mean', 'y_mean', 'z_mean']
    """
    from bouts.pipeline.builder import load_training_recipe, resolve_pipeline
    from bouts.pipeline.model import Model
    from bouts.pipeline.replay import build_window_table
    from bouts.scoring.windows import tabulate_windows
    from bouts.windows.base import mask_complete_windows

    if isinstance(recipe, Model):
        if settings:
            raise InputError(f"A model's settings are fixed, but got {join_names(settings)}.")
        dataset, pipeline = load_dataset(data, recipe.get_read_options()), recipe.pipeline
    else:
        loaded = load_training_recipe(recipe, settings)
        dataset = load_dataset(data, loaded.get_read_options())
        _, pipeline, notes = resolve_pipeline(loaded, dataset)
        for note in notes:
            warn(note)
    dataset = pipeline.input.prepare_dataset(dataset)
    table = build_window_table(pipeline, dataset, jobs, is_complete=True)
    if any(recording.labels or recording.points for recording in dataset):
        table = pipeline.task.attach_labels(table)
    names = pl.Series("label", [*table.classes, None], pl.String)
    windows = tabulate_windows(table, np.arange(len(table))).with_columns(names.gather(table.label))
    features = pl.from_numpy(table.features, list(table.feature_names), orient="row")
    return windows.hstack(features).filter(mask_complete_windows(table.columns, len(table)))


def load(path: PathLike, settings: Mapping[str, Any] | None = None) -> "Model | Segmenter":
    """Open a `.bouts` file, which is data and runs no code, or a model that needs no training.

    Parameters
    ----------
    path : str or path
        A model file, or the name "falls" or "cattle-2017".
    settings : dict, optional
        Recipe keys to change. A model takes `unknown` and `not_worn`, which False turns off.
        Only "cattle-2017" takes others.

    Returns
    -------
    Model or Segmenter
        A `Segmenter` if `bouts.segment` made the file.

    Raises
    ------
    InputError
        If the file is damaged, is from a newer release, or uses an unregistered feature.

    Examples
    --------
    >>> import bouts
    >>> bouts.load("falls").classes
    ('fall', 'no fall')
    """
    from bouts.core.model_archive import read_model_archive
    from bouts.pipeline.model import apply_switches, restore_model
    from bouts.pipeline.untrained import UNTRAINED_MODELS
    from bouts.recipes.schemas import SWITCH_KEYS

    if str(path) in UNTRAINED_MODELS:
        return UNTRAINED_MODELS[str(path)](settings or {})
    if fixed_keys := [key for key in settings or () if key not in SWITCH_KEYS]:
        raise InputError(
            f"There is no setting for reading files called {join_names(fixed_keys)}, and a trained "
            "model's own are fixed, apart from unknown and not_worn."
        )
    metadata, arrays = read_model_archive(path)
    if metadata["recipe"].get("task") == "segment":
        from bouts.segmentation.segmenter import restore_segmenter

        return restore_segmenter(path, metadata, arrays)
    model = restore_model(path, metadata, arrays)
    return apply_switches(model, settings) if settings else model


def write_report(
    path: PathLike | None,
    evaluation: "Evaluation",
    recipe: "Recipe",
    pipeline: "Pipeline",
    data: Dataset,
    tuning: "Tuning | None" = None,
    *,
    is_optional: bool = False,
) -> None:
    """Write the evaluation report, if there is a `path`, through `submit_report`."""

    def draw_report(path: PathLike) -> None:
        from bouts.report.evaluation import write_evaluation_report

        with track_progress("Drawing the report", None):
            write_evaluation_report(
                path, evaluation, recipe, pipeline, data.collect_notes(), tuning
            )

    if path:
        submit_report(lambda: draw_report(path), is_optional)
