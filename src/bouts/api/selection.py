"""Comparing and tuning settings."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from bouts.api.models import write_report
from bouts.core.durations import parse_duration_s
from bouts.core.operation import run_as_operation, submit_report
from bouts.core.output import PathLike
from bouts.core.parallel import use_cluster
from bouts.readers.dataset import DataSource, load_dataset

if TYPE_CHECKING:
    from bouts.experiments.comparison import Comparison
    from bouts.experiments.tuning import Tuning
    from bouts.experiments.variants import DropLike
    from bouts.recipes.loader import RecipeLike
    from bouts.scoring.splits import SplitLike


@run_as_operation
def compare(
    data: DataSource,
    recipe: "RecipeLike" = "activity",
    vary: Mapping[str, Any] | None = None,
    *,
    drop: "DropLike" = (),
    metric: str | None = None,
    split: "SplitLike" = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    jobs: int | None = None,
    cluster: str | None = None,
    report: PathLike | None = None,
) -> "Comparison":
    """Cross-validate every combination of some settings on the same folds.

    Parameters
    ----------
    data : Dataset, path or DataFrame
        Labelled recordings: any input of `bouts.read`, or its result.
    recipe : str, path or Recipe, default "activity"
        The recipe to vary.
    vary : dict, optional
        The values of each recipe key, as a list or as comma-separated text:
        `{"window": ["1s", "2s"], "sensors": "none,all"}`. A classifier may carry settings, as in
        "svm:kernel=linear".
    drop : str or list of str, optional
        Channels or sensors to omit in turn: "x", "gyro", a group such as "x+y", or "each" for
        every channel and every further sensor.
    metric : str, optional
        The metric that ranks the combinations, such as "mcc" or "f1:FOL+FKL". By default the
        recipe's `search.metric`.
    split : str or scikit-learn splitter, optional
        The folds, as for `bouts.evaluate`. If a split leaks, the default one is scored too, in
        the columns `honest_score` and so on.
    settings : dict, optional
        Recipe keys to change in all combinations.
    seed : int, default 0
        The same seed gives the same scores with any number of threads or workers. It also seeds
        a splitter whose `random_state` is None.
    jobs : int, optional
        The thread count. By default the CPU count, up to 8.
    cluster : str, optional
        The address of a Dask scheduler to run the folds on.
    report : path, optional
        An HTML file to write.

    Returns
    -------
    Comparison

    Raises
    ------
    InputError
        If there is nothing to compare, there are over 2,000 combinations, or one is invalid.

    Examples
    --------
    >>> import bouts
    >>> data = bouts.simulate_activity(subjects=2, duration_s=120)
    >>> settings = {"classifier": "tree", "features": "mean,std"}
    >>> comparison = bouts.compare(data, vary={"window": ["2s", "4s"]}, settings=settings)
    >>> comparison.table.columns[:3]
    ['window', 'score', 'accuracy']
    """
    from bouts.experiments.comparison import compare_variants
    from bouts.experiments.variants import VariantGrid
    from bouts.pipeline.builder import load_training_recipe
    from bouts.scoring.splits import check_split

    check_split(split)
    grid = VariantGrid(load_training_recipe(recipe, settings), vary, drop)
    metric = metric or grid.recipe.search.metric
    with use_cluster(cluster):
        dataset = load_dataset(data, grid.get_read_options())
        result = compare_variants(dataset, grid.create_variants(dataset), split, metric, seed, jobs)
    if report:
        from bouts.report.comparison import write_comparison_report

        submit_report(lambda: write_comparison_report(report, result, dataset.collect_notes()))
    return result


def get_compare_read_options(
    recipe: "RecipeLike",
    vary: Mapping[str, Any] | None = None,
    drop: "DropLike" = (),
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Return the options of `bouts.read` that select the data for all variants of `compare`."""
    from bouts.experiments.variants import VariantGrid
    from bouts.pipeline.builder import load_training_recipe

    return VariantGrid(load_training_recipe(recipe, settings), vary, drop).get_read_options()


@run_as_operation
def tune(
    data: DataSource,
    recipe: "RecipeLike" = "activity",
    vary: Mapping[str, Any] | None = None,
    *,
    search: str | None = None,
    budget: int | None = None,
    metric: str | None = None,
    time_limit: str | None = None,
    nested: bool = False,
    journal: PathLike | None = None,
    split: "SplitLike" = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    jobs: int | None = None,
    cluster: str | None = None,
    report: PathLike | None = None,
) -> "Tuning":
    """Search a recipe's settings, score the best on held-out data, and fit it on all the data.

    Parameters
    ----------
    data : Dataset, path or DataFrame
        Labelled recordings: any input of `bouts.read`, or its result.
    recipe : str, path or Recipe, default "activity"
        The recipe to tune.
    vary : dict, optional
        The range of each recipe key: "10..1000" for integers, "0.1..1.0" for real numbers or
        "1s..6s" for durations, each optionally with ":log"; or a list of choices. By default the
        recipe's `search.space`, or else the classifier's own ranges.
    search : {"pso", "random"}, optional
        Particle swarm optimization or random search. By default the recipe's `search.method`.
    budget : int, optional
        The number of candidates, up to 100,000. By default `search.particles * search.rounds`.
    metric : str, optional
        The metric to maximize. By default the recipe's `search.metric`.
    time_limit : str, optional
        A duration such as "10min", after which searching stops. Scoring and fitting follow it.
    nested : bool, default False
        If True, hold out every fold in turn, each from its own search. Otherwise hold out one.
    journal : path, optional
        A JSON file for the scores so far. An interrupted search resumes from it, and a complete
        one deletes it.
    split : str or scikit-learn splitter, optional
        The folds, as for `bouts.evaluate`. The split must not leak.
    settings : dict, optional
        Recipe keys to change in all candidates.
    seed : int, default 0
        The same seed gives the same search with any number of threads or workers. It also seeds
        a splitter whose `random_state` is None.
    jobs : int, optional
        The thread count. By default the CPU count, up to 8.
    cluster : str, optional
        The address of a Dask scheduler to score the candidates on.
    report : path, optional
        An HTML file to write the held-out evaluation and the convergence to.

    Returns
    -------
    Tuning

    Raises
    ------
    InputError
        If a range is invalid, the split leaks, or `nested` is combined with a key that changes
        the windows.

    Examples
    --------
    >>> import bouts
    >>> data = bouts.simulate_activity(subjects=3, duration_s=120)
    >>> settings = {"classifier": "forest", "features": "mean,std"}
    >>> tuning = bouts.tune(data, vary={"classifier.trees": "5..20"}, budget=3, settings=settings)
    >>> list(tuning.best), 0 <= tuning.score <= 1
    (['classifier.trees'], True)
    """
    from bouts.experiments.search import SearchJournal
    from bouts.experiments.tuning import TuningPlan, tune_recipe
    from bouts.experiments.variants import SearchSpace
    from bouts.pipeline.builder import load_training_recipe

    arguments = {"search.method": search, "search.metric": metric}
    overrides = {key: value for key, value in arguments.items() if value}
    loaded = load_training_recipe(recipe, {**(settings or {}), **overrides})
    plan = TuningPlan(
        space=SearchSpace(loaded, vary),
        budget=loaded.search.particles * loaded.search.rounds if budget is None else budget,
        timeout_s=parse_duration_s(time_limit) if time_limit else math.inf,
        is_nested=nested,
        split=split,
        journal_path=journal,
    )
    SearchJournal(journal, digest="")  # raises for another kind of file, before any data is read
    with use_cluster(cluster):
        dataset = load_dataset(data, plan.space.get_read_options())
        result = tune_recipe(dataset, plan, seed, jobs)
    dataset = replace(dataset, notes=(*dataset.notes, *result.notes))
    write_report(
        report,
        result.evaluation,
        result.model.recipe,
        result.model.pipeline,
        dataset,
        result,
        is_optional=True,
    )
    return result


def get_tune_read_options(
    recipe: "RecipeLike",
    vary: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Return the options of `bouts.read` that select the data for all candidates of `tune`."""
    from bouts.experiments.variants import SearchSpace
    from bouts.pipeline.builder import load_training_recipe

    return SearchSpace(load_training_recipe(recipe, settings), vary).get_read_options()
