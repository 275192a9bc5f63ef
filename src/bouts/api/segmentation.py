"""Finding states without labels."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from bouts.core.operation import run_as_operation, submit_report
from bouts.core.output import PathLike
from bouts.readers.dataset import DataSource, load_dataset

if TYPE_CHECKING:
    from bouts.recipes.loader import RecipeLike
    from bouts.segmentation.estimation import Segmentation


@run_as_operation
def segment(
    data: DataSource,
    states: int | str | None = None,
    recipe: "RecipeLike" = "rotation",
    *,
    emission: str | None = None,
    relative_to: str | None = None,
    per_recording: bool = False,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    jobs: int | None = None,
    report: PathLike | None = None,
) -> "Segmentation":
    """Divide unlabelled samples into the states of a hidden Markov model.

    Labels are never learned from. If the data has any, the states are scored against them.

    Parameters
    ----------
    data : Dataset, path or DataFrame
        Any input of `bouts.read`, or its result. No unit is inferred and no files are joined, so
        joint positions keep the values of their file.
    states : int or "auto", optional
        The number of states, up to 256; "auto" selects it by BIC. By default the recipe's.
    recipe : str, path or Recipe, default "rotation"
        "rotation", "rotation-2014", or a TOML file with `task = "segment"`.
    emission : {"rotor", "conformal", "conformal-2014", "gaussian", "diagonal"}, optional
        The emission family, as for `bouts.HMM`. By default the recipe's, or "gaussian" if the
        channels are not x, y and z of points.
    relative_to : str, optional
        The joint whose position is subtracted from the others.
    per_recording : bool, default False
        If True, fit one model to each recording, and otherwise one to all.
    settings : dict, optional
        Recipe keys to change, as in `{"channels": "elbow,wrist"}`.
    seed : int, default 0
        The same seed gives the same states with any number of threads.
    jobs : int, optional
        The thread count for `per_recording`. By default the CPU count, up to 8.
    report : path, optional
        An HTML file to write.

    Returns
    -------
    Segmentation

    Raises
    ------
    InputError
        If a joint or a channel is missing, a setting is invalid, or there are too few samples for
        `states` or too many to hold in memory.

    Examples
    --------
    >>> import bouts
    >>> result = bouts.segment(bouts.simulate_rotation(seed=3), states=2)
    >>> result.bouts["label"].to_list()
    ['state 1', 'state 2']
    """
    from bouts.recipes.loader import read_recipe, require_schema
    from bouts.recipes.segment import SegmentRecipe
    from bouts.segmentation.estimation import segment_dataset

    arguments = {"states": states, "emission": emission, "relative_to": relative_to}
    overrides = {key: value for key, value in arguments.items() if value is not None}
    settings = {**(settings or {}), **overrides}
    loaded = require_schema(read_recipe(recipe, settings), SegmentRecipe)
    result = segment_dataset(
        load_dataset(data),
        loaded,
        is_emission_explicit="emission" in settings,
        per_recording=per_recording,
        seed=seed,
        jobs=jobs,
    )
    if report:
        from bouts.report.segmentation import write_segmentation_report

        submit_report(lambda: write_segmentation_report(report, result))
    return result
