"""The recipes that a comparison scores, and the space of those that a search may try."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from bouts.core.arrays import Floats
from bouts.core.durations import parse_duration_ns, serialize_duration
from bouts.core.errors import InputError, make_unknown_name_error
from bouts.core.remedies import format_argument
from bouts.data.dataset import Dataset
from bouts.data.sensors import Sensor
from bouts.pipeline.builder import load_training_recipe, resolve_pipeline
from bouts.recipes.schemas import Recipe

MAX_VARIANTS = 2000
_DROPPED_COLUMN, _NOTHING_DROPPED = "dropped", "nothing"
_DROP_EACH = ["each"]
_LIST_ITEM_PATTERN = re.compile(r"(?:\[[^\]]*\]|[^,])+")
_RANGE_PATTERN = re.compile(r"(?P<low>[^,]+?)\.\.(?P<high>[^,]+?)(?P<log>:log)?")
_PROBE_INTERVALS = 20

Candidate = dict[str, Any]  # a value for each varied recipe key
DropLike = str | Sequence[str | Sequence[str | Sequence[str]]]


class Variant(NamedTuple):
    """A recipe of a comparison. `display_values` has each varied key's value as text."""

    display_values: dict[str, str]
    recipe: Recipe


def parse_values(values: Any) -> list[Any]:
    """Return `values` as a list. In the text `a,b,[c,d]`, the brackets enclose one value."""
    if isinstance(values, str):
        return [part.strip() for part in _LIST_ITEM_PATTERN.findall(values)]
    return list(values) if isinstance(values, list | tuple | range) else [values]


def apply_candidate(recipe: Recipe, candidate: Mapping[str, Any]) -> Recipe:
    """Return `recipe` with new values. A classifier may carry settings: `svm:kernel=linear`."""
    settings = dict(candidate)
    if isinstance(classifier := settings.get("classifier"), str):
        settings["classifier"], *assignments = classifier.split(":")
        for assignment in assignments:
            key, _, value = assignment.partition("=")
            settings[f"classifier.{key}"] = value
    return load_training_recipe(recipe, settings)


def _merge_read_options(recipes: Sequence[Recipe]) -> dict[str, Any]:
    """Return the options of `bouts.read` that select the channels and sensors of all `recipes`."""
    all_options = [recipe.get_read_options() for recipe in recipes]
    channels = dict.fromkeys(name for recipe in recipes for name in recipe.channels)
    sensors = dict.fromkeys(name for options in all_options for name in options.get("sensors", ()))
    merged = all_options[0] | {"channels": tuple(channels) or None}
    return merged | {"sensors": tuple(sensors)} if sensors else merged


class VariantGrid:
    """Every combination of the values in `vary`, each also without every group in `drop`.

    A group is a list of channel or sensor names, or those names joined by `+`. The group `each`
    stands for every channel, and every further sensor, alone.
    """

    def __init__(self, recipe: Recipe, vary: Mapping[str, Any] | None, drop: DropLike) -> None:
        self.recipe = recipe
        self._values = {key: parse_values(values) for key, values in (vary or {}).items()}
        self._groups = [
            group.split("+") if isinstance(group, str) else list(group)
            for groups in ([drop] if isinstance(drop, str) else drop)
            for group in parse_values(groups)
        ]
        if not (self._values or self._groups) or not all(self._values.values()):
            example = format_argument("vary", {"classifier": "forest,svm"})
            raise InputError(
                f"Specify what to compare, as in {example} or {format_argument('drop', 'each')}."
            )
        _check_variant_count(math.prod(map(len, self._values.values())) * (len(self._groups) + 1))
        self._combinations = self._combine_values(recipe)

    def get_read_options(self) -> dict[str, Any]:
        """Return the options of `bouts.read` that select the data for all variants."""
        return _merge_read_options([variant.recipe for variant in self._combinations])

    def create_variants(self, data: Dataset) -> list[Variant]:
        """Return all variants. Only `data` determines which channels and sensors there are."""
        if not self._groups:
            return self._combinations
        combinations = self._combinations
        if not self.recipe.channels:
            channels = resolve_pipeline(self.recipe, data).recipe.channels
            combinations = self._combine_values(
                self.recipe.model_copy(update={"channels": channels})
            )
        inputs = [_RecipeInputs(variant.recipe, data) for variant in combinations]
        groups = [recipe_inputs.expand_groups(self._groups) for recipe_inputs in inputs]
        _check_variant_count(len(combinations) + sum(map(len, groups)))
        variants = []
        for variant, recipe_inputs, recipe_groups in zip(combinations, inputs, groups, strict=True):
            values = variant.display_values
            variants.append(Variant(values | {_DROPPED_COLUMN: _NOTHING_DROPPED}, variant.recipe))
            variants += [
                Variant(
                    values | {_DROPPED_COLUMN: "+".join(group)}, recipe_inputs.drop_group(group)
                )
                for group in recipe_groups
            ]
        return variants

    def _combine_values(self, recipe: Recipe) -> list[Variant]:
        variants = []
        for values in product(*self._values.values()):
            candidate = dict(zip(self._values, values, strict=True))
            display_values = {key: _format_value(value) for key, value in candidate.items()}
            variants.append(Variant(display_values, apply_candidate(recipe, candidate)))
        return variants


class _RecipeInputs:
    """The channels and sensors that a recipe uses of a dataset."""

    def __init__(self, recipe: Recipe, data: Dataset) -> None:
        resolution = resolve_pipeline(recipe, data)
        self._recipe = recipe
        self._sensors = resolution.pipeline.sensors
        self._channels = resolution.recipe.channels if self._sensors else recipe.channels

    def expand_groups(self, groups: list[list[str]]) -> list[list[str]]:
        """Return `groups` with `each` replaced by the groups that it stands for."""
        if _DROP_EACH not in groups:
            return groups
        further = [s.name for s in self._sensors if not set(s.channels) <= set(self._channels)]
        singles = [[name] for name in (*self._channels, *further)]
        return singles + [group for group in groups if group != _DROP_EACH]

    def drop_group(self, names: Sequence[str]) -> Recipe:
        """Return the recipe without the channels and sensors `names`."""
        dropped = {channel for name in names for channel in self._find_channels(name)}
        channels = [name for name in self._channels if name not in dropped]
        sensors = [s for s in self._sensors if not s.is_primary and dropped.isdisjoint(s.channels)]
        if not channels and not sensors:
            raise InputError(f"Dropping {'+'.join(names)} leaves no channel.")
        settings = {"channels": channels or list(sensors[0].channels)}
        if self._sensors:
            settings["sensors"] = [sensor.name for sensor in sensors]
        return load_training_recipe(self._recipe, settings)

    def _find_channels(self, name: str) -> Sequence[str]:
        if name in self._channels:
            return [name]
        for sensor in self._sensors:
            if name in _get_sensor_names(sensor):
                return sensor.channels
        further = [sensor.name for sensor in self._sensors if not sensor.is_primary]
        if not further:
            raise make_unknown_name_error("channel", name, self._channels)
        names = [*self._channels, *(sensor.name for sensor in self._sensors)]
        raise make_unknown_name_error("channel or sensor", name, names)


def _get_sensor_names(sensor: Sensor) -> tuple[str | None, ...]:
    """The primary accelerometer can also be named by its placement."""
    return (sensor.name, sensor.placement) if sensor.is_primary else (sensor.name,)


def _check_variant_count(count: int) -> None:
    if count > MAX_VARIANTS:
        raise InputError(
            f"vary and drop give {count:,} combinations, over the limit of {MAX_VARIANTS:,}."
        )


def _format_value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(str, value))}]"
    return " ".join(str(value).split())


class SearchSpace:
    """Maps the points of a unit cube to candidates, with one dimension per varied key.

    `10..1000` is a range of integers, `0.1..1.0` of real numbers and `1s..6s` of durations. `:log`
    after a range gives it a logarithmic scale. `a,b,c` are choices.
    """

    def __init__(self, recipe: Recipe, vary: Mapping[str, Any] | None) -> None:
        self.recipe = recipe
        self.ranges = dict(vary or _get_default_ranges(recipe))
        if not self.ranges:
            example = format_argument("vary", {"classifier.trees": "10..1000"})
            raise InputError(f"Specify what to search, as in {example}.")
        self._axes = {key: _parse_axis(key, values) for key, values in self.ranges.items()}
        centre = {key: axis(0.5) for key, axis in self._axes.items()}
        # Probing each axis reports an invalid key or value before any work is done. The bounds
        # come first, so that an error names one of them.
        positions = [0.0, 1.0, *(step / _PROBE_INTERVALS for step in range(1, _PROBE_INTERVALS))]
        self._probe_recipes: list[Recipe] = []
        for key, axis in self._axes.items():
            distinct = {repr(value): value for value in map(axis, positions)}
            self._probe_recipes += [
                self.build_recipe(centre | {key: value}) for value in distinct.values()
            ]

    def __len__(self) -> int:
        return len(self._axes)

    def get_read_options(self) -> dict[str, Any]:
        """Return the options of `bouts.read` that select the data for the recipe and candidates."""
        return _merge_read_options([self.recipe, *self._probe_recipes])

    def get_candidate(self, point: Floats) -> Candidate:
        """Return the values at `point`, whose coordinates are from 0 to 1."""
        pairs = zip(self._axes.items(), point.tolist(), strict=True)
        return {key: axis(position) for (key, axis), position in pairs}

    def build_recipe(self, candidate: Candidate) -> Recipe:
        """Return the recipe with the values of `candidate`."""
        return apply_candidate(self.recipe, candidate)


def _get_default_ranges(recipe: Recipe) -> Mapping[str, str]:
    """Return `search.space`, unless that is for another classifier; else the classifier's own."""
    classifier, ranges = recipe.classifier, recipe.search.space
    classifier_keys = {f"classifier.{name}" for name in type(classifier).model_fields}
    if ranges and all(key in classifier_keys for key in ranges if key.startswith("classifier.")):
        return ranges
    return {f"classifier.{name}": text for name, text in classifier.SEARCH_SPACE.items()}


def _parse_axis(key: str, values: Any) -> Callable[[float], Any]:
    """Return the function from a position between 0 and 1 to a value of `key`."""
    if isinstance(values, str) and (match := _RANGE_PATTERN.fullmatch(values.strip())):
        return _parse_range(key, match)
    if not (choices := parse_values(values)):
        raise InputError(f"{key} has no values to try.")
    return lambda position: choices[min(int(position * len(choices)), len(choices) - 1)]


def _parse_range(key: str, match: re.Match[str]) -> Callable[[float], Any]:
    bounds = (match["low"].strip(), match["high"].strip())
    is_log = bool(match["log"])
    is_integer = all(re.fullmatch(r"[+-]?\d+", bound) for bound in bounds)
    is_duration = False
    try:
        low, high = map(float, bounds)
    except ValueError:
        low, high = map(parse_duration_ns, bounds)
        is_duration = True
    if not (low <= high and math.isfinite(high - low)) or (is_log and low <= 0):
        raise InputError(f"The range {match[0]} of {key} must rise, and with :log be above 0.")
    # Integers are rounded down, so this gives `high` an interval like every other value's.
    upper = high + 1 if is_integer else high

    def get_value(position: float) -> int | float | str:
        exact = low * (upper / low) ** position if is_log else low + (upper - low) * position
        rounded = math.floor(exact) if is_integer else float(f"{exact:.3g}")
        value = min(max(rounded, low), high)
        if is_duration:
            return serialize_duration(round(value))
        return int(value) if is_integer else value

    return get_value
