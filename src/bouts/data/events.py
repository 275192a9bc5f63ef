"""Sensor events as arrays: each event's time, sensor index and state."""

from typing import NamedTuple

import numpy as np
import polars as pl

from bouts.core.arrays import Floats, Ints

OFF, ON, CLOSED, OPEN, OTHER, NUMBER, UNAVAILABLE, AVAILABLE = range(8)
TICK = -1  # the sensor index of a clock tick
LAST_EVENT_NS = 1000  # the duration of a recording after its last event
# Simultaneous events are stored 1 ns apart; a tick at the same time has this offset.
TICK_OFFSET_NS = 999
NO_DATA = ("", "unavailable", "unknown", "none", "null", "nan", "na", "n/a")
# These rows are no events, but show outages. A reader writes AVAILABLE_VALUE where a sensor
# returns from UNAVAILABLE_VALUE with an unchanged state.
UNAVAILABLE_VALUE, AVAILABLE_VALUE = "unavailable", "(available)"
AVAILABILITY_STATES = {UNAVAILABLE_VALUE: UNAVAILABLE, AVAILABLE_VALUE: AVAILABLE}
_MIN_GAUGE_NUMERIC_FRACTION = 0.1
STATES = {
    word: state
    for state, words in {
        OFF: "off false no clear absent not_home away idle standby paused 0 0.0",
        ON: "on true yes detected present home occupied motion playing 1 1.0",
        CLOSED: "close closed locked",
        OPEN: "open opened unlocked",
    }.items()
    for word in words.split()
}

_ALL_STATES = STATES | AVAILABILITY_STATES


def is_gauge(numeric_count: float, event_count: float) -> bool:
    """Return True for a sensor that reports numbers, and False for a switch."""
    return numeric_count > _MIN_GAUGE_NUMERIC_FRACTION * event_count


def is_informative_value(value: str) -> bool:
    """Return True for the value of an event, or of a change of availability."""
    return value.lower() not in NO_DATA or value.lower() == UNAVAILABLE_VALUE


class Events(NamedTuple):
    """Events in order of time. `sensor` is an index or TICK; `number` is NaN unless numeric."""

    time_ns: Ints
    sensor: Ints
    state: Ints
    number: Floats

    def select(self, rows: Ints | slice) -> "Events":
        """Return the events at `rows`."""
        return Events._make(column[rows] for column in self)

    @classmethod
    def from_frame(cls, frame: pl.DataFrame) -> tuple["Events", list[tuple[str, str]]]:
        """Encode columns time, sensor, room and value; also return each sensor's name and room."""
        sensor, first_sensor_rows = _factorize_texts(frame["sensor"])
        value, first_value_rows = _factorize_texts(frame["value"])
        words = frame["value"].gather(first_value_rows).str.to_lowercase()
        numbers = words.str.replace(",", ".").cast(pl.Float64, strict=False).to_numpy()
        numbers = np.where(np.abs(numbers) < 1e30, numbers, np.nan)
        states = np.array([_ALL_STATES.get(word, OTHER) for word in words], np.int64)
        states[(states == OTHER) & ~np.isnan(numbers)] = NUMBER
        events = cls(frame["time"].to_numpy(), sensor, states[value], numbers[value])
        return events, frame[first_sensor_rows].select("sensor", "room").rows()


def _factorize_texts(texts: pl.Series) -> tuple[Ints, Ints]:
    """Return each text's code, in order of first appearance, and each code's first row."""
    first_rows = texts.arg_unique()
    codes = texts.cast(pl.Enum(texts.gather(first_rows))).to_physical()
    return codes.to_numpy().astype(np.int64), first_rows.to_numpy()
