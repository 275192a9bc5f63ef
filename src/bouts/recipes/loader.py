"""Loading recipes by name or path, with changed settings."""

import tomllib
from collections.abc import Mapping
from typing import Any, TypeVar

from bouts.core.errors import InputError, make_unknown_name_error
from bouts.core.output import PathLike
from bouts.core.remedies import format_command
from bouts.core.settings import BaseRecipe
from bouts.forecasting.recipe import ForecastRecipe
from bouts.recipes.files import read_recipe_text
from bouts.recipes.schemas import CountRecipe, EventRecipe, SignalRecipe
from bouts.recipes.segment import SegmentRecipe

RecipeLike = PathLike | BaseRecipe
RecipeType = TypeVar("RecipeType", bound=BaseRecipe)

_CLASSIFIER_NAME_KEYS = ("classifier", "classifier.name")
# By the keys `task` and `input`. An unknown input is left for the task's default schema to reject.
_SCHEMAS: dict[str, dict[str | None, type[BaseRecipe]]] = {
    "classify": {None: SignalRecipe, "events": EventRecipe, "counts": CountRecipe},
    "segment": {None: SegmentRecipe},
    "forecast": {None: ForecastRecipe},
}


def read_recipe(recipe: RecipeLike, settings: Mapping[str, Any] | None = None) -> BaseRecipe:
    """Return a built-in recipe, a TOML file or a recipe, with dotted `settings` applied."""
    if isinstance(recipe, BaseRecipe):
        values, source = recipe.model_dump(), f"Recipe {recipe.name}"
    else:
        source = f"Recipe {recipe}"
        try:
            values = tomllib.loads(read_recipe_text(recipe))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"{source} is not valid TOML: {error}.") from None
    # The classifier's name is set first, since changing it drops the previous one's settings.
    for key in sorted(settings or {}, key=lambda key: key not in _CLASSIFIER_NAME_KEYS):
        _apply_setting(values, key, (settings or {})[key])
    return parse_recipe(values, source)


def parse_recipe(values: dict[str, Any], source: str) -> BaseRecipe:
    """Validate `values` by the schema that their `task` and `input` select."""
    if (task := str(values.get("task", "classify"))) not in _SCHEMAS:
        raise InputError(f"{source}: {make_unknown_name_error('task', task, _SCHEMAS)}")
    schemas = _SCHEMAS[task]
    return schemas.get(str(values.get("input")), schemas[None]).parse(values, source)


def require_schema(recipe: BaseRecipe, schema: type[RecipeType]) -> RecipeType:
    """Return `recipe`, or raise InputError if it is for another task than `schema`."""
    if not isinstance(recipe, schema):
        raise InputError(
            f"The recipe {recipe.name} {recipe.PURPOSE}: use it with "
            f"{format_command(recipe.COMMAND)}."
        )
    return recipe


def _apply_setting(values: dict[str, Any], key: str, value: Any) -> None:
    if isinstance(values.get("classifier"), str):
        values["classifier"] = {"name": values["classifier"]}
    if key in _CLASSIFIER_NAME_KEYS and isinstance(value, str):
        previous = values.get("classifier")
        previous = previous if isinstance(previous, dict) else {}
        if previous.get("name") != value:  # class weights belong to the recipe, and stay
            previous = {name: item for name, item in previous.items() if name == "class_weight"}
        values["classifier"] = previous | {"name": value}
        return
    if key == "step":
        values.pop("overlap", None)
    # Sensor and label names may contain periods.
    *table_names, name = key.split(".", 1 if key.startswith("rooms.") else 2)
    table = values
    for table_name in table_names:
        if table.get(table_name) is None:
            table[table_name] = {}
        table = table[table_name]
        if not isinstance(table, dict):
            raise InputError(f"Cannot set {key}: {table_name} has no keys of its own.")
    table[name] = value
