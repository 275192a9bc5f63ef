"""Validated settings: the base class of recipes, stages and reading options."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    model_validator,
)

from bouts.core.clock import parse_zone
from bouts.core.durations import parse_duration_ns
from bouts.core.errors import InputError, make_unknown_name_error

RECIPE_FORMAT = 1


def _validate_duration(value: object) -> object:
    parse_duration_ns(value)
    return value


def _validate_zone(name: str) -> str:
    parse_zone(name)
    return name


def split_list(value: object) -> object:
    """Split the text `a,b` or `[a,b]` into a list; return other values unchanged."""
    if not isinstance(value, str):
        return value
    parts = (part.strip().strip("\"'") for part in value.strip().strip("[]").split(","))
    return [part for part in parts if part]


def _remove_duplicates(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


Duration = Annotated[str, BeforeValidator(_validate_duration)]
Zone = Annotated[str, AfterValidator(_validate_zone)]
Names = Annotated[tuple[str, ...], BeforeValidator(split_list), AfterValidator(_remove_duplicates)]


def check_seed(seed: int) -> None:
    """Raise InputError unless `seed` is a non-negative 32-bit integer."""
    if not 0 <= seed < 2**31:
        raise InputError(f"The seed must be from 0 to {2**31 - 1}, not {seed}.")


class Settings(BaseModel):
    """Immutable settings that reject unknown keys."""

    # Validators are built on first use, so that importing a class that is not used costs little.
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @classmethod
    def parse(cls, values: dict[str, Any], source: str) -> Self:
        """Validate `values`, and report all problems in one InputError that names `source`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = [cls._format_problem(problem) for problem in error.errors()]
            raise InputError(f"{source}: {' '.join(problems)}") from None

    @classmethod
    def _format_problem(cls, problem: Any) -> str:
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            if len(problem["loc"]) > 1:
                return f"There is no key {key!r}."
            return str(make_unknown_name_error("key", key, cls.model_fields))
        if problem["type"] == "missing":
            return f"The key {key} is missing."
        if problem["type"] == "value_error":
            return f"{key}: {problem['ctx']['error']}".removeprefix(": ")
        return f"{key} = {problem['input']!r}: {problem['msg']}."


class BaseRecipe(Settings):
    """The keys of every recipe. `PURPOSE` follows "The recipe NAME", and `COMMAND` uses it."""

    PURPOSE: ClassVar[str]
    COMMAND: ClassVar[str]

    format: Literal[1] = 1
    name: str = "custom"
    description: str = ""

    @model_validator(mode="before")
    @classmethod
    def _reject_newer_format(cls, values: Any) -> Any:
        version = values.get("format") if isinstance(values, dict) else None
        if isinstance(version, int) and version > RECIPE_FORMAT:
            raise InputError(
                f"It has recipe format {version}, newer than the {RECIPE_FORMAT} that this release "
                "reads. Upgrade bouts."
            )
        return values

    def get_read_options(self) -> dict[str, Any]:
        """Return the options of `bouts.read` that select the data for this recipe."""
        return {}

    def to_resolved_dict(self) -> dict[str, Any]:
        """Return every setting explicitly, so that later changes of defaults have no effect."""
        return self.model_dump(mode="json")
