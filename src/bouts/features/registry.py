"""Features by name: the built-in families, and those that users register."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from bouts.core.arrays import Floats
from bouts.core.errors import InputError, make_unknown_name_error
from bouts.features import collar, context, frequency, gravity, hjorth, impact, time
from bouts.features.batch import Feature, FeatureBatch, Rows

FAMILIES: dict[str, dict[str, Feature]] = {
    "time": time.FEATURES,
    "frequency": frequency.FEATURES,
    "hjorth": hjorth.FEATURES,
    "gravity": gravity.FEATURES,
    "context": context.FEATURES,
    "impact": impact.FEATURES,
    "collar": collar.FEATURES,
}
_UNGROUPED_FEATURES = {"raw": time.RAW, "hjorth_by_gravity": hjorth.BY_GRAVITY}
_user_features: dict[str, Feature] = {}

UserFunction = Callable[[Floats, float], ArrayLike]


class UnknownFeatureError(InputError):
    """A feature name that is neither built in nor registered."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


def feature(name: str) -> Callable[[UserFunction], UserFunction]:
    """Register a function as a feature, for recipes and `window_features`.

    The function takes an array of shape (windows, samples, channels) and the sample rate in Hz.
    It returns one finite number, or one row of them, per window, computed from that window alone.
    It may be called from several threads. A model stores only `name`, so the function must be
    registered again before the model is loaded.

    Parameters
    ----------
    name : str
        The name to list in `features`. It cannot be a built-in name or contain a colon.

    Returns
    -------
    callable
        A decorator that returns the function unchanged.

    Examples
    --------
    >>> import numpy as np
    >>> import bouts
    >>> @bouts.feature("peak_to_peak")
    ... def compute_peak_to_peak(windows, rate_hz):
    ...     return np.ptp(windows, axis=1)
    >>> bouts.window_features(np.eye(100, 3), 50, features=["peak_to_peak"]).columns
    ['start', 'end', 'x_peak_to_peak', 'y_peak_to_peak', 'z_peak_to_peak']
    """
    if name in get_built_in_features() or name in FAMILIES or ":" in name:
        raise InputError(f"{name!r} is a built-in feature, or has a colon. Choose another name.")

    def register(function: UserFunction) -> UserFunction:
        _user_features[name] = Feature(partial(_call_user_function, name, function))
        return function

    return register


def _call_user_function(name: str, function: UserFunction, batch: FeatureBatch) -> Rows:
    windows = batch.samples[batch.start_indices[:, None] + np.arange(batch.length)]
    values = np.asarray(function(windows, batch.rate_hz), dtype=np.float64)
    if values.ndim not in (1, 2) or len(values) != len(windows):
        raise InputError(
            f"The feature {name!r} returned the shape {values.shape} for {len(windows)} windows. "
            "It must return one number, or one row, for each window."
        )
    if not np.isfinite(values).all():
        raise InputError(f"The feature {name!r} returned NaN or infinity. Return finite numbers.")
    if values.ndim == 1:
        return [""], values[None]
    is_by_channel = values.shape[1] == len(batch.channels)
    return batch.channels if is_by_channel else list(map(str, range(values.shape[1]))), values.T


def get_built_in_features() -> dict[str, Feature]:
    """Return every built-in feature by name."""
    members = {name: member for family in FAMILIES.values() for name, member in family.items()}
    return members | _UNGROUPED_FEATURES


def get_base_name(name: str) -> str:
    """Return `mean` for `mean:x+y`, which selects the rows x and y of that feature."""
    return name.partition(":")[0]


def expand_families(names: Sequence[str]) -> list[str]:
    """Replace each family name by its members, and remove duplicates."""
    return list(dict.fromkeys(member for name in names for member in FAMILIES.get(name, [name])))


def get_features(names: Sequence[str]) -> dict[str, Feature]:
    """Return the features of `names`, with families expanded; raise UnknownFeatureError."""
    known = get_built_in_features() | _user_features
    features = {}
    for name in expand_families(names):
        if (member := known.get(get_base_name(name))) is None:
            error = make_unknown_name_error("feature", name, [*FAMILIES, *known])
            raise UnknownFeatureError(str(error), name)
        features[name] = member
    return features
