"""The format of a recording's times, so that output can use the format of the input."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import polars as pl

from bouts.core.arrays import Ints
from bouts.core.durations import SECOND_NS, UNIT_NS
from bouts.core.errors import InputError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_OFFSET = re.compile(r"(?:UTC|GMT)? ?([+-])(\d\d?)(?::?(\d\d))?(?::00)?")
# Polars takes only named zones, and `Etc/GMT` has only integer hours. These are the regions that
# use the other offsets, keyed by minutes east of UTC. Each has a constant offset if any region has.
_ZONES_BY_OFFSET_MIN = {
    -570: "Pacific/Marquesas",
    -210: "America/St_Johns",
    -150: "America/St_Johns",
    210: "Asia/Tehran",
    270: "Asia/Kabul",
    330: "Asia/Kolkata",
    345: "Asia/Kathmandu",
    390: "Asia/Yangon",
    525: "Australia/Eucla",
    570: "Australia/Darwin",
    630: "Australia/Adelaide",
    765: "Pacific/Chatham",
    825: "Pacific/Chatham",
}


def parse_zone(zone: str) -> tzinfo:
    """Parse a name such as Europe/Paris, or an offset such as +01:00."""
    try:
        if match := _OFFSET.fullmatch(zone.strip()):
            offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
            return timezone(-offset if match[1] == "-" else offset)
        return ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        raise InputError(
            f"{zone!r} is not a time zone. Give a name such as Europe/Paris, or an offset such "
            "as +01:00."
        ) from None


def get_fixed_offset_ns(zone: str) -> int | None:
    """Return the UTC offset of `zone`, or None if it changes during the year."""
    offset = parse_zone(zone).utcoffset(None)
    return None if offset is None else offset // timedelta(microseconds=1) * 1000


def get_table_zone(zone: str) -> str:
    """Return the name that Polars takes for `zone`. An offset that no region uses becomes UTC."""
    offset_ns = get_fixed_offset_ns(zone)
    if offset_ns is None:
        return zone
    hours, remainder_ns = divmod(offset_ns, UNIT_NS["h"])
    if hours and not remainder_ns and -12 <= hours <= 14:
        return f"Etc/GMT{-hours:+d}"
    return _ZONES_BY_OFFSET_MIN.get(offset_ns // UNIT_NS["min"], "UTC")


@lru_cache(maxsize=16)
def find_zone(observations: tuple[tuple[int, str], ...]) -> str | None:
    """Return a named zone that has the UTC offset of each `(time_ns, zone)` at that time."""
    offsets = [(time_ns, _get_offset(time_ns, zone)) for time_ns, zone in observations]
    names = sorted(available_timezones(), key=lambda name: (not name.startswith("Europe"), name))
    for name in dict.fromkeys([*(zone for _, zone in observations if "/" in zone), *names]):
        if all(_get_offset(time_ns, name) == offset for time_ns, offset in offsets):
            return name
    return None


def _get_offset(time_ns: int, zone: str) -> timedelta | None:
    time = _EPOCH + timedelta(seconds=int(time_ns) // SECOND_NS)
    return time.astimezone(parse_zone(zone)).utcoffset()


@dataclass(frozen=True)
class Clock:
    """The format of times that are stored as integer nanoseconds.

    Times count from 1970 if `dated`, and otherwise from any origin. `unit` is the unit of numeric
    times, and None for timestamps; `is_integer` is True if the numbers were integers. Dated times
    are stored in UTC if they have a `zone`, and otherwise as local wall-clock time.
    """

    unit: str | None = "s"
    dated: bool = False
    zone: str | None = None
    is_integer: bool = False
    shows_zone: bool = True

    @classmethod
    def for_timestamps(cls, zone: str | None = None) -> "Clock":
        """Return the clock of timestamps in `zone`."""
        return cls(unit=None, dated=True, zone=zone)

    @classmethod
    def find_common(cls, clocks: Iterable["Clock"], start_times_ns: Sequence[int] = ()) -> "Clock":
        """Return the clock of a table that holds recordings on all of `clocks`.

        Different zones give UTC, unless one zone has each recording's offset at its time in
        `start_times_ns`, as for +01:00 in winter and +02:00 in summer.
        """
        clocks = list(clocks)
        distinct = set(clocks)
        if len(distinct) == 1:
            return distinct.pop()
        if not all(clock.dated for clock in distinct) or all(clock.unit for clock in distinct):
            return cls()
        zones = [clock.zone for clock in clocks if clock.zone]
        if len(zones) < len(clocks):
            return cls.for_timestamps()
        if len(set(map(get_table_zone, zones))) == 1:
            return cls.for_timestamps(zones[0])
        observations = tuple(zip(start_times_ns, zones, strict=False))
        return cls.for_timestamps((find_zone(observations) if observations else None) or "UTC")

    def for_table(self, common: "Clock") -> "Clock":
        """Return the clock for these times in a table on `common`: local time if it has no zone."""
        is_local = common.unit is None and not common.zone and self.zone
        return Clock(None, True, self.zone, shows_zone=False) if is_local else common

    def to_tidy(self) -> "Clock":
        """Return the format that can be read without options: seconds or timestamps."""
        if self.unit in (None, "s"):
            return self
        return Clock.for_timestamps(self.zone) if self.dated else Clock()

    def make_column(self, name: str, time_ns: Ints) -> pl.Series:
        """Return `time_ns` as a column in this format."""
        if not self.shows_zone:
            return Clock.for_timestamps().make_column(name, self.to_local_ns(time_ns))
        if self.unit is None:
            stamps = pl.Series(name, time_ns, pl.Int64).cast(pl.Datetime("ns"))
            return stamps.cast(pl.Datetime("ns", self.zone and get_table_zone(self.zone)))
        unit_ns = UNIT_NS[self.unit]
        if self.is_integer and self.unit != "s":
            return pl.Series(name, (time_ns + unit_ns // 2) // unit_ns, pl.Int64)
        if not self.dated:
            return pl.Series(name, time_ns / unit_ns)
        units, remainder_ns = np.divmod(time_ns, unit_ns)  # a float64 cannot hold a date in ns
        return pl.Series(name, units + remainder_ns / unit_ns)

    def to_local_ns(self, time_ns: Ints) -> Ints:
        """Convert times to the wall-clock time of `zone`."""
        offset_ns = get_fixed_offset_ns(self.zone) if self.zone else 0
        if offset_ns is not None:
            return time_ns + offset_ns
        stamps = Clock.for_timestamps(self.zone).make_column("", time_ns)
        return stamps.dt.replace_time_zone(None).to_physical().to_numpy()

    def to_local_time_ns(self, time_ns: int) -> int:
        """Convert one time to the wall-clock time of `zone`."""
        return int(self.to_local_ns(np.array([time_ns]))[0])

    def to_json_values(self, times_ns: list[int]) -> list[float] | list[str]:
        """Return ISO 8601 strings if the times are dated, and otherwise seconds."""
        if not self.dated:
            return [time_ns / UNIT_NS["s"] for time_ns in times_ns]
        zone = parse_zone(self.zone) if self.zone else None
        times = (_EPOCH + timedelta(microseconds=time_ns // 1000) for time_ns in times_ns)
        return [(t.astimezone(zone) if zone else t.replace(tzinfo=None)).isoformat() for t in times]

    def format_time(self, time_ns: int) -> str:
        """Format a time for a message, to the millisecond."""
        (time,) = self.to_json_values([int(time_ns) // 10**6 * 10**6])
        if not isinstance(time, str):
            return f"{time} s"
        return re.sub(r"(\.\d{3})000", r"\1", time).replace("T", " ")
