"""The schemas of the recipes that learn from labels.

Field names are the keys that users write, and field order is part of a search journal's identity.
`bouts.pipeline.builder` maps them to stages.
"""

from typing import Any, Literal, Self

from pydantic import Field, SerializeAsAny, field_validator, model_validator

from bouts.core.durations import (
    DAY_NS,
    SECOND_NS,
    count_samples,
    parse_duration_ns,
    serialize_duration,
)
from bouts.core.errors import InputError
from bouts.core.remedies import format_column_option
from bouts.core.settings import BaseRecipe, Duration, Names, Settings, Zone
from bouts.data.sensors import AXES, PRIMARY_SENSOR_NAME, parse_channel_name
from bouts.estimators.base import Classifier
from bouts.estimators.registry import parse_classifier
from bouts.features.collar import CollarSettings
from bouts.features.registry import expand_families
from bouts.forecasting.levels import Levels
from bouts.preprocessing.filters import MAX_AVERAGE_LENGTH
from bouts.preprocessing.resampling import LOOKAHEAD_TICKS, MAX_GAP_TICKS
from bouts.readers.columns import ROLES
from bouts.stage import WindowSpec
from bouts.tasks.label_mapping import LabelMapping
from bouts.windows.base import MAX_WINDOW_VALUES
from bouts.windows.events import MAX_GAP_NS, MAX_TICKS_PER_GAP
from bouts.windows.impacts import MIN_WINDOW_S

# The keys that allow an output label of the same name. A fitted model can turn them off.
SWITCH_KEYS = {"unknown", "not_worn"}
# The keys that have no effect on the stages that make the window table.
LATER_STAGE_KEYS = {"name", "description", "classifier", "smoothing", "alarm", "search"}
LATER_STAGE_KEYS |= SWITCH_KEYS
# The keys that only say how to interpret labels, and so can change for a fitted model.
LABEL_KEYS = {"labels", "events"}


class ImpactSettings(Settings):
    """The `[impacts]` table: windows around impacts in place of sliding windows."""

    trigger_g: float = Field(default=1.5, gt=1, le=16)
    augment: bool = True
    kind_features: Names = ()


class AlarmSettings(Settings):
    """The `[alarm]` table: a detector's decision threshold, and the label of its detections."""

    threshold: float = Field(default=0.5, gt=0, le=1)
    budget_per_hour: float | None = Field(default=None, ge=0)
    name: str | None = Field(default=None, min_length=1, max_length=100)


class SearchSettings(Settings):
    """The `[search]` table. The defaults are Clerc and Kennedy's constriction form (2002)."""

    method: Literal["pso", "random"] = "pso"
    metric: str = "macro_f1"
    space: dict[str, str] = Field(default_factory=dict, max_length=50)
    particles: int = Field(default=7, ge=1, le=1000)
    rounds: int = Field(default=8, ge=1, le=10_000)
    inertia: float = Field(default=0.7298, ge=0, le=10)
    own_pull: float = Field(default=1.496, ge=0, le=10)
    swarm_pull: float = Field(default=1.496, ge=0, le=10)
    folds: int = Field(default=3, ge=2, le=100)


class SmoothingSettings(Settings):
    """The `[smoothing]` table."""

    delay: Duration = "0s"
    always: bool = False


class ContextSettings(Settings):
    """The `[context]` table: the lookback and the lookahead of a window's features."""

    past: Duration = "0s"
    delay: Duration = "0s"


class Recipe(BaseRecipe):
    """The validated settings of a pipeline that learns from labels.

    `bouts.load_recipe` returns one, and `model.recipe` has those of a trained model, with the
    values that training determined. Each key of the TOML file is an attribute.

    Examples
    --------
    >>> import bouts
    >>> recipe = bouts.load_recipe("activity", {"window": "4s"})
    >>> recipe.window, recipe.classifier.name
    ('4s', 'boosting')
    """

    PURPOSE = "learns from labels"
    COMMAND = "train"

    task: Literal["classify"] = "classify"
    channels: Names = ()
    smoothing: SmoothingSettings | None = None
    unknown: bool = True
    not_worn: bool = True
    labels: LabelMapping = LabelMapping()
    impacts: ImpactSettings | None = None
    events: Names = ()
    alarm: AlarmSettings = AlarmSettings()
    search: SearchSettings = SearchSettings()
    classifier: SerializeAsAny[Classifier]

    @model_validator(mode="before")
    @classmethod
    def _disable_detector_smoothing(cls, values: Any) -> Any:
        """Smoothing would erase a short event, and delay its detection."""
        is_detector = isinstance(values, dict) and values.get("events")
        return values | {"smoothing": None} if is_detector else values

    @field_validator("smoothing", mode="before")
    @classmethod
    def _parse_smoothing(cls, value: Any) -> Any:
        return None if str(value).lower() in ("off", "false", "none") else value

    @field_validator("classifier", mode="before")
    @classmethod
    def _parse_classifier(cls, value: Any) -> Any:
        return parse_classifier(value)

    def get_read_options(self) -> dict[str, Any]:
        """Return the options of `bouts.read` that select the data for this recipe."""
        return {"channels": self.channels or None}

    def format_windowing(self) -> str:
        """Return a sentence on how windows are formed, for reports."""
        raise NotImplementedError


def _convert_overlap_to_step(window: Any, overlap: Any) -> str:
    """Return the stride for an `overlap` such as 0.5, 50% or a duration."""
    window_ns = parse_duration_ns(window)
    text = str(overlap).strip()
    try:
        overlap_ns = window_ns * float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        overlap_ns = parse_duration_ns(text)
    if not 0 <= overlap_ns < window_ns:
        raise InputError(
            f"The overlap {text} must be less than the window, {window}. Write a fraction such as "
            "50% or 0.5, or a duration."
        )
    return serialize_duration(round(window_ns - overlap_ns))


class SignalRecipe(Recipe):
    """A recipe for sampled signals."""

    channels: Names = Field(default=AXES, min_length=1, max_length=256)
    sensors: Names = Field(default=(), max_length=64)
    rate_hz: float = Field(ge=1e-7, le=10_000)
    max_gap: Duration = "500ms"
    calibrate: bool = False
    moving_average: Duration = "0s"
    full_scale: float | None = Field(default=None, gt=0)
    window: Duration
    step: Duration
    overlap: str | None = None
    edges: bool = True
    fewest_samples: int = Field(default=0, ge=0, le=1000)
    magnitude: bool = False
    features: Names = Field(min_length=1)
    tilt_deg: float = Field(default=0, ge=0, le=180)
    context: ContextSettings = ContextSettings()
    collar: CollarSettings = CollarSettings()

    @model_validator(mode="before")
    @classmethod
    def _apply_overlap(cls, values: Any) -> Any:
        if not isinstance(values, dict) or values.get("overlap") is None:
            return values
        return values | {"step": _convert_overlap_to_step(values.get("window"), values["overlap"])}

    @field_validator("sensors")
    @classmethod
    def _normalize_sensors(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        keys = ("_".join(name.lower().split()) for name in names)
        return tuple(key for key in dict.fromkeys(keys) if key != "none")

    @model_validator(mode="after")
    def _check_windows(self) -> Self:
        spec, period = self.window_spec, f"{1 / self.rate_hz:g}s"
        if reserved := [name for name in self.channels if name in (*ROLES, "magnitude")]:
            raise InputError(
                f"A channel cannot be called {reserved[0]!r}. Rename it, as in "
                f"{format_column_option('NAME', reserved[0])}."
            )
        if not 1 <= spec.stride <= MAX_WINDOW_VALUES:
            raise InputError(f"step must be from one sample ({period}) to {MAX_WINDOW_VALUES:,}.")
        delays = (self.context.past, self.context.delay, self.smoothing and self.smoothing.delay)
        if any(parse_duration_ns(delay) < 0 for delay in delays if delay):
            raise InputError("context.past, context.delay and smoothing.delay cannot be negative.")
        if not 2 <= count_samples(self.max_gap, self.rate_hz) <= MAX_GAP_TICKS:
            raise InputError(f"max_gap must span 2 to {MAX_GAP_TICKS:,} samples of {period}.")
        if spec.length < 2:
            raise InputError(f"The window must hold at least 2 samples of {period}.")
        if spec.span * len(self.channels) > MAX_WINDOW_VALUES:
            raise InputError(
                f"A window with its context is over the limit of {MAX_WINDOW_VALUES:,} values. "
                "Shorten it, or lower rate_hz."
            )
        if not 0 <= count_samples(self.moving_average, self.rate_hz) <= MAX_AVERAGE_LENGTH:
            raise InputError(f"moving_average must span 0 to {MAX_AVERAGE_LENGTH} samples.")
        return self

    @model_validator(mode="after")
    def _check_impacts(self) -> Self:
        if self.impacts is None:
            return self
        length, stride, lookback, lookahead = self.window_spec
        has_other_keys = self.magnitude or self.full_scale or lookback or lookahead
        if self.channels != AXES or has_other_keys or not self.events:
            raise InputError(
                "Windows around impacts need events and the channels x, y, z in g, with no "
                "magnitude, full_scale or context."
            )
        if length < MIN_WINDOW_S * self.rate_hz or not 0.2 <= stride / self.rate_hz <= 2.5:
            raise InputError("Around impacts, window must be 5.5s or more, and step 200ms to 2.5s.")
        return self

    @property
    def covers_edges(self) -> bool:
        """Whether windows are mirrored at a segment's edges. A mirrored event would occur twice."""
        return self.edges and not self.events

    @property
    def window_spec(self) -> WindowSpec:
        """The window and its context in samples."""
        durations = (self.window, self.step, self.context.past, self.context.delay)
        length, stride, lookback, delay = (count_samples(text, self.rate_hz) for text in durations)
        # `context.delay` is the total lookahead, which includes the resampler's.
        return WindowSpec(length, stride, lookback, lookahead=max(delay - LOOKAHEAD_TICKS, 0))

    def get_read_options(self) -> dict[str, Any]:
        # A channel's unit is inferred from its complete sensor, so that is read too.
        names = [name.sensor_name for name in map(parse_channel_name, self.channels) if name]
        sensors = dict.fromkeys([*self.sensors, *(n for n in names if n != PRIMARY_SENSOR_NAME)])
        return {"channels": self.channels, "sensors": tuple(sensors)}

    def format_windowing(self) -> str:
        if self.impacts:
            return (
                f"A {self.window} window is formed around each impact of {self.impacts.trigger_g} "
                "g or more, and classified at its end."
            )
        return (
            f"Windows last {self.window} and start every {self.step}; each takes the label at its "
            f"centre, and is decided {self.context.delay} after its end."
        )

    def to_resolved_dict(self) -> dict[str, Any]:
        """Return every setting explicitly, with feature families expanded, since they may grow."""
        values = super().to_resolved_dict()
        values["features"] = expand_families(self.features)
        if self.impacts:
            values["impacts"]["kind_features"] = expand_families(self.impacts.kind_features)
        return values


class CountRecipe(SignalRecipe):
    """A recipe that classifies alert levels from windows of daily covariates.

    A window's level is that of its own cases, and its covariates are from `covariate_lag` earlier.
    Training determines the covariates, and any thresholds that are given as quantiles.
    """

    input: Literal["counts"] = "counts"
    channels: Names = Field(default=(), max_length=256)
    rate_hz: float = Field(default=1 / 86_400, ge=1 / 86_400, le=1 / 86_400)
    max_gap: Duration = "14d"
    edges: Literal[False] = False  # a window's level is that of the cases in all of it
    covariate_lag: Duration = "0d"
    levels: Levels = Levels()

    @field_validator("covariate_lag")
    @classmethod
    def _check_lag(cls, lag: str) -> str:
        if round(parse_duration_ns(lag) / DAY_NS) < 0:
            raise InputError("It cannot be negative.")
        return lag

    def get_read_options(self) -> dict[str, Any]:
        return {"counts": True}

    def format_windowing(self) -> str:
        thresholds = " and ".join(f"{threshold:.4g}" for threshold in self.levels.cuts)
        unit = f" for every {self.levels.per:,.0f} people" if self.levels.per else ""
        return (
            f"Windows last {self.window} and start every {self.step}. Their covariates are from "
            f"{self.covariate_lag} earlier, and their levels change at {thresholds} cases a "
            f"month{unit}."
        )


class EventRecipe(Recipe):
    """A recipe for sensor events. Training determines the sensors and their rooms."""

    input: Literal["events"] = "events"
    features: Literal["habits", "casas"] = "habits"
    window: int = Field(default=30, ge=2, le=10_000)
    step: Duration | None = None
    max_gap: Duration = "48h"
    timezone: Zone | None = None
    least_share: float = Field(default=0, ge=0, lt=0.5)
    gauges: Names = ()
    rooms: dict[str, str] = Field(default_factory=dict)
    locations: Names = ()
    outages: bool = True
    timeouts: dict[str, Duration] = Field(default_factory=dict)
    switches: Names = ()
    stray_pulses: bool = True
    single_pulse_moves: dict[str, Names] | None = None

    @model_validator(mode="after")
    def _check_windows(self) -> Self:
        if self.events or self.impacts:
            raise InputError("Fall detectors need acceleration, not a home's events.")
        if self.smoothing and parse_duration_ns(self.smoothing.delay):
            raise InputError("Events are classified as they come, so smoothing.delay must be 0s.")
        if self.step and self.features == "casas":
            raise InputError("The features casas count events, so they take no step.")
        max_gap_ns = parse_duration_ns(self.max_gap)
        min_stride_ns = max(SECOND_NS, max_gap_ns / MAX_TICKS_PER_GAP)
        is_too_dense = self.step and parse_duration_ns(self.step) < min_stride_ns
        if is_too_dense or not SECOND_NS <= max_gap_ns <= MAX_GAP_NS:
            raise InputError(
                "max_gap must be 1s to 60d, and step 1s and a millionth of it or more."
            )
        return self

    def format_windowing(self) -> str:
        if self.features == "casas":
            return f"Each event ends a window of {self.window} events, and gives it its label."
        ticks = f", and every {self.step} between them" if self.step else ""
        return f"The home is classified at each event{ticks}, from the past alone."
