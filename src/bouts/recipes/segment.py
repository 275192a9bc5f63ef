"""The schema of the recipes for unsupervised segmentation."""

from typing import Any, Literal

from pydantic import Field, field_validator

from bouts.core.errors import InputError, make_unknown_name_error
from bouts.core.settings import BaseRecipe, Duration, Names
from bouts.estimators.hmm.emissions import FAMILIES
from bouts.estimators.hmm.estimator import MAX_STATES


class SegmentRecipe(BaseRecipe):
    """The settings of `bouts.segment`. Those that are omitted are determined from the data."""

    PURPOSE = "finds states without labels"
    COMMAND = "segment"

    task: Literal["segment"] = "segment"
    channels: Names = Field(default=(), max_length=3000)
    relative_to: str | None = None
    rate_hz: float | None = Field(default=None, ge=1e-8, le=1e5)
    max_gap: Duration | None = None
    emission: str = "rotor"
    states: int | Literal["auto"] = "auto"
    max_states: int = Field(default=12, ge=1, le=MAX_STATES)
    starts: int = Field(default=8, ge=1, le=1000)
    rounds: int = Field(default=100, ge=1, le=10_000)

    @field_validator("states", mode="before")
    @classmethod
    def _parse_states(cls, value: Any) -> Any:
        text = str(value).strip().lower()
        if text != "auto" and not (text.isdecimal() and 1 <= int(text) <= MAX_STATES):
            raise InputError(f"It must be auto, or a number from 1 to {MAX_STATES}, not {value!r}.")
        return text

    @field_validator("emission")
    @classmethod
    def _validate_emission(cls, name: str) -> str:
        if name.lower() not in FAMILIES:
            raise make_unknown_name_error("emission", name, FAMILIES)
        return name.lower()
