"""The settings of the service."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from bouts.core.durations import parse_duration_s
from bouts.core.errors import InputError
from bouts.core.settings import Duration, Settings, Zone
from bouts.summaries.wear import DEFAULT_MIN_WEAR, check_min_wear


def _require_positive(duration: str) -> str:
    if parse_duration_s(duration) <= 0:
        raise InputError("The duration must be above 0.")
    return duration


PositiveDuration = Annotated[Duration, AfterValidator(_require_positive)]
Topic = Annotated[str, Field(pattern=r"^[^#+\x00]{1,200}$")]


class LiveSettings(Settings):
    """The keys of `bouts serve --set`.

    `repeat` is the interval between reminders of an open detection. A subject without messages gets
    an alert after `silent_after`, and their open segment is closed after `judge_after`. `retention`
    applies to bouts and closed alerts, and `keep_raw` to messages. `max_rate` is a subject's
    messages per second. `home` is the subject of sensor events from MQTT. `min_wear` makes a day
    valid, as in `bouts.summarize`.
    """

    timezone: Zone | None = None
    platform: Literal["android", "ios"] | None = None
    repeat: PositiveDuration = "5min"
    silent_after: PositiveDuration | None = None
    judge_after: PositiveDuration = "10s"
    min_wear: Annotated[Duration, AfterValidator(check_min_wear)] = DEFAULT_MIN_WEAR
    retention: PositiveDuration = "90d"
    keep_raw: Duration = "0s"
    max_subjects: int = Field(default=2000, ge=1)
    max_rate: float = Field(default=1000, gt=0)
    home: str = "home"
    sensor_logger_topic: Topic = "sensor-logger"
    zigbee_topic: Topic = "zigbee2mqtt"
    statestream_topic: Topic = "ha"
    discovery_topic: Topic = "homeassistant"
