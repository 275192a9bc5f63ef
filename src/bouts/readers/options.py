"""The options that supply what an input file does not declare."""

import codecs
from collections.abc import Collection
from typing import Any, Literal

from pydantic import Field, field_validator

from bouts.core.errors import InputError
from bouts.core.settings import Duration, Names, Settings, Zone
from bouts.data.counts import Weekday
from bouts.data.sensors import ALL_SENSORS, STANDARD_GRAVITY
from bouts.readers.columns import UNITS, find_triples, get_sensor_axis, normalize_unit

G_PER_UNIT = {"g": 1.0, "mg": 0.001, "m/s2": 1 / STANDARD_GRAVITY}


def is_gyroscope_name(sensor_name: str) -> bool:
    return sensor_name == "gyro" or sensor_name.endswith("_gyro")


class ReadOptions(Settings):
    """The keywords of `bouts.read`. They describe particular files, so no model stores them."""

    columns: dict[str, str] = Field(default_factory=dict)
    channels: Names | None = None
    sensors: Names = ()
    unit: Literal["g", "mg", "m/s2"] | None = None
    counts_per_g: float | None = Field(default=None, gt=0)
    zero_count: float | None = Field(default=None, allow_inf_nan=False)
    gyro_unit: Literal["rad/s", "deg/s"] | None = None
    time_unit: Literal["s", "ms", "us", "ns", "min", "h", "d"] | None = None
    sample_rate_hz: float | None = Field(default=None, ge=1e-4, le=1e5)
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    timezone: Zone | None = None
    encoding: str | None = None
    sheet: str | None = None
    platform: Literal["android", "ios"] | None = None
    subject: str | None = None
    pattern: str | None = None
    video_start: str | None = None
    label_offset: Duration = "0s"
    label_unit: Literal["s", "ms", "us", "ns", "min", "h", "rows", "clock"] | None = None
    tier: Names | None = None
    label_sensor: str | None = None
    counts: bool = False
    period: Literal["day", "week", "month"] | None = None
    week_start: Weekday | None = None
    week_53: Literal["merge", "drop"] | None = None
    indicator: str | None = None
    sum_rows: bool = False
    cumulative: bool | None = None
    covariates: Any = None
    population: Any = None
    # Internal: the roles whose column is in a label file, and is thus optional in a signal.
    label_file_roles: Names = ()
    # Internal: a split's column, which is read as the label without changing any other role.
    label_column_override: str | None = None

    @field_validator(
        "unit", "gyro_unit", "time_unit", "label_unit", "date_order", "platform", mode="before"
    )
    @classmethod
    def _normalize_choice(cls, value: object) -> object:
        return UNITS.get(normalize_unit(value), value.lower()) if isinstance(value, str) else value

    @field_validator("encoding")
    @classmethod
    def _normalize_encoding(cls, name: str | None) -> str | None:
        if not name:
            return name
        try:
            "".encode(name)  # raises LookupError for a codec that is not for text, such as hex
            return codecs.lookup(name).name
        except LookupError:
            raise InputError(f"{name!r} is not a text encoding, such as cp1251.") from None

    @property
    def g_per_unit(self) -> float | None:
        return 1 / self.counts_per_g if self.counts_per_g else G_PER_UNIT.get(self.unit or "")

    @property
    def requested_sensors(self) -> set[str]:
        """The names in `sensors`, and those of the sensors that have an axis in `channels`."""
        axes = filter(None, map(get_sensor_axis, self.channels or ()))
        return {*self.sensors, *(name for name, _ in axes)}

    @property
    def requests_any_gyroscope(self) -> bool:
        """Whether a gyroscope at any placement is requested."""
        return any(
            name == ALL_SENSORS or is_gyroscope_name(name) for name in self.requested_sensors
        )

    def requests_sensor(self, name: str) -> bool:
        """Return True if `sensors` or `channels` asks for the sensor `name`."""
        return not self.requested_sensors.isdisjoint((name, ALL_SENSORS))

    def find_missing_channels(self, available: Collection[str]) -> list[str]:
        """Return the required channels that are not `available`.

        With `sensors`, any complete sensor is enough, so the axes of sensors are optional.
        """
        missing = [name for name in self.channels or () if name not in available]
        if missing and self.sensors and find_triples(available, {}):
            return [name for name in missing if not get_sensor_axis(name)]
        return missing

    def with_channels(self, channels: tuple[str, ...] | None) -> "ReadOptions":
        return self.model_copy(update={"channels": channels})

    def with_sensors(self, *names: str) -> "ReadOptions":
        """Return a copy that also requests the sensors `names`."""
        return self.model_copy(update={"sensors": tuple(dict.fromkeys((*self.sensors, *names)))})

    def with_columns(self, **columns: str) -> "ReadOptions":
        """Return a copy with a format's column roles, which the user's `columns` override."""
        return self.model_copy(update={"columns": columns | self.columns})
