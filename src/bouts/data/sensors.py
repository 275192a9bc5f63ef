"""Three-axis sensors: their quantity, unit, placement and channel names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

from bouts.core.errors import InputError
from bouts.core.remedies import format_read_option

Quantity = Literal["acceleration", "angular_velocity"]

AXES = ("x", "y", "z")
STANDARD_GRAVITY = 9.80665  # m/s² per g
PRIMARY_SENSOR_NAME = "acceleration"
ALL_SENSORS = "all"

_QUANTITY_WORDS: dict[Quantity, str] = {
    "angular_velocity": "gyroscope|gyro|gyr|rotation_?rate|angular_?(?:velocity|rate)",
    "acceleration": "accelerometer|acceleration|accel|accl|acc",
}
# A channel with one of these words measures something that is no sensor of either quantity.
_OTHER_QUANTITY = re.compile(
    r"(?:^|_)(?:mag|magn|magnet\w*|compass|gravity|grav|orientation|euler|angle|attitude|quat\w*"
    r"|rotation|rot|pos|position|vel|velocity|force|gaze|dv|dq|delta|bias"
    r"|m|cm|mm|px|ut|μt|gauss|deg|rad)(?:_|$)"
)
_UNIT_SUFFIXES = {
    "g": "g",
    "mg": "mg|milli_?g",
    "m/s2": "m[_/]?s(?:ec)?[_^-]?2|mps2|m[_/]s[_/]s",
    "rad/s": "rad(?:ians?)?[_/ ]?(?:per[_ ])?s(?:ec|econd)?(?:[_-]1)?",
    "deg/s": "dps|(?:deg(?:rees?)?|°|o/)[_/ ]?(?:per[_ ])?s(?:ec|econd)?(?:[_-]1)?",
    "counts": "counts?|lsb",
}
_UNIT_PATTERNS = {
    unit: re.compile(f"(.+?)_(?:in_)?(?:{spellings})") for unit, spellings in _UNIT_SUFFIXES.items()
}
ANGULAR_UNITS = ("rad/s", "deg/s")
_AXIS_AT_END = re.compile(r"(?P<stem>.+?)_?(?:axis_)?(?P<axis>[xyz])(?:_axis)?")
_AXIS_AT_START = re.compile(r"(?P<axis>[xyz])_(?:axis_)?(?P<stem>.+)")


@dataclass(frozen=True, kw_only=True)
class Sensor:
    """An accelerometer or a gyroscope of a recording.

    Attributes
    ----------
    name : str
        The name that the recipe key `sensors` takes, such as "gyro", "wrist" or "wrist_gyro".
        The primary accelerometer, whose channels are x, y and z, is called "acceleration".
    quantity : {"acceleration", "angular_velocity"}
        What the sensor measures.
    unit : {"g", "rad/s"} or None
        The unit of the samples. None means that it is unknown and the values are unconverted.
    placement : str or None
        Where the sensor is worn, if the data says so.
    channels : tuple of str
        The names of its x, y and z channels.
    has_gravity : bool
        Whether the values include gravity. It is False for a gyroscope.

    Examples
    --------
    >>> import bouts
    >>> recording = bouts.read(bouts.simulate_activity(subjects=1, duration_s=30))[0]
    >>> [(sensor.name, sensor.unit, sensor.channels) for sensor in recording.sensors]
    [('acceleration', 'g', ('x', 'y', 'z'))]
    """

    name: str = PRIMARY_SENSOR_NAME
    quantity: Quantity = "acceleration"
    unit: Literal["g", "rad/s"] | None = "g"
    placement: str | None = None
    channels: tuple[str, str, str] = AXES
    has_gravity: bool = True

    @property
    def is_primary(self) -> bool:
        """Whether this is the accelerometer whose channels are x, y and z."""
        return self.channels == AXES

    @property
    def is_accelerometer(self) -> bool:
        """Whether the quantity is acceleration."""
        return self.quantity == "acceleration"

    @property
    def prefix(self) -> str:
        """The prefix of the channels and features derived from this sensor."""
        return "" if self.is_primary else f"{self.name}_"


class UnitConversion(NamedTuple):
    """The factor from a sensor's values in the file to its unit.

    `is_inferred` is True if neither the file nor an option gave the unit. `note` is the entry of
    `Recording.notes` that reports the inference, if there is one.
    """

    scale: float
    is_inferred: bool = False
    note: str | None = None


class ChannelName(NamedTuple):
    """The parts of a channel name. `quantity` is None if no word or unit gives it."""

    placement: str | None
    quantity: Quantity | None
    axis: str

    @property
    def sensor_name(self) -> str:
        if self.quantity == "angular_velocity":
            return f"{self.placement}_gyro" if self.placement else "gyro"
        return self.placement or PRIMARY_SENSOR_NAME


def split_unit_suffix(channel: str) -> tuple[str, str | None]:
    """Split `wrist_x_mg` into `wrist_x` and "mg". The unit is None if the name ends in none."""
    for unit, pattern in _UNIT_PATTERNS.items():
        if match := pattern.fullmatch(channel):
            return match[1], unit
    return channel, None


@lru_cache(maxsize=4096)
def parse_channel_name(channel: str) -> ChannelName | None:
    """Split a name such as `wrist_gyro_x`; return None if it cannot be a sensor's axis."""
    channel, unit = split_unit_suffix(channel)
    unit_quantity: Quantity | None = None
    if unit and unit != "counts":
        unit_quantity = "angular_velocity" if unit in ANGULAR_UNITS else "acceleration"
    if channel in AXES:
        return ChannelName(None, unit_quantity, channel)
    for pattern in (_AXIS_AT_END, _AXIS_AT_START):
        if not (match := pattern.fullmatch(channel)):
            continue
        stem, axis = match["stem"], match["axis"]
        for quantity, words in _QUANTITY_WORDS.items():
            remainder, count = re.subn(rf"(?<![a-z])(?:{words})(?![a-z])", "", stem)
            if count:
                placement = re.sub("_+", "_", remainder).strip("_")
                if placement.isdigit():  # acc2_x and gyro2_x belong to a second device
                    placement = f"acc{placement}"
                return ChannelName(placement or None, quantity, axis)
        if not _OTHER_QUANTITY.search(stem) and axis in channel.split("_"):
            return ChannelName(stem, unit_quantity, axis)
    return None


def find_named_sensors(channels: Sequence[str]) -> tuple[Sensor, ...]:
    """Return the sensors that the names of `channels` suggest, in their standard units."""
    axes_by_sensor: dict[tuple[str | None, bool], dict[str, str]] = {}
    for channel in channels:
        if (name := parse_channel_name(channel)) is not None:
            key = (name.placement, name.quantity == "angular_velocity")
            axes_by_sensor.setdefault(key, {}).setdefault(name.axis, channel)
    sensors = []
    for (placement, is_gyroscope), axes in axes_by_sensor.items():
        if len(axes) == len(AXES):
            quantity: Quantity = "angular_velocity" if is_gyroscope else "acceleration"
            sensor = Sensor(
                name=ChannelName(placement, quantity, "x").sensor_name,
                quantity=quantity,
                unit="rad/s" if is_gyroscope else "g",
                placement=placement,
                channels=(axes["x"], axes["y"], axes["z"]),
                has_gravity=not is_gyroscope,
            )
            sensors.append(sensor)
    return tuple(sensors)


def group_by_device(sensors: Sequence[Sensor]) -> list[list[Sensor]]:
    """Group the sensors that share a placement, and so a coordinate frame; the primary's first."""
    devices: dict[str | None, list[Sensor]] = {}
    for sensor in sorted(sensors, key=lambda sensor: not sensor.is_primary):
        is_on_primary = sensor.is_primary or sensor.name == "gyro"
        devices.setdefault(None if is_on_primary else sensor.placement, []).append(sensor)
    return list(devices.values())


def check_sensor(display_name: str, actual: Sensor, expected: Sensor) -> None:
    """Raise InputError unless `actual` has the unit and the gravity of `expected`."""
    if (actual.unit, actual.has_gravity) == (expected.unit, expected.has_gravity):
        return
    channels = "{}, {} and {}".format(*actual.channels)
    if not actual.is_accelerometer:
        raise InputError(
            f"{display_name}: {channels} are in neither rad/s nor deg/s, or the model was trained "
            f"on values of an unknown unit. Give the unit with "
            f"{format_read_option('gyro_unit', 'deg/s')}, or convert raw counts first."
        )
    if expected.has_gravity and not actual.has_gravity:
        raise InputError(
            f"{display_name}: {channels} hold acceleration without gravity, but the model or the "
            "other recordings include gravity. Record or export total acceleration ('with g')."
        )
    unit_option = f"{format_read_option('unit', 'mg')} (g, mg or m/s2)"
    if expected.unit and not actual.unit:
        raise InputError(
            f"{display_name}: {channels} are in neither g nor m/s², or not in the unit that is "
            f"given for them. Give the scale of raw counts with "
            f"{format_read_option('counts_per_g', 256)}, or the unit with {unit_option}."
        )
    training_data = "without gravity" if actual.has_gravity else "of an unknown unit"
    raise InputError(
        f"{display_name}: {channels} do not match a model that was trained on acceleration "
        f"{training_data}. Train again on data like this, and give its unit with {unit_option}."
    )
