"""Conversion between duration strings (`2s`, `14d`) and nanoseconds."""

import re
from decimal import Decimal

from bouts.core.errors import InputError

SECOND_NS = 1_000_000_000
DAY_NS = 86_400 * SECOND_NS
UNIT_NS = {
    "ns": 1,
    "us": 1_000,
    "ms": 1_000_000,
    "s": SECOND_NS,
    "min": 60 * SECOND_NS,
    "h": 3_600 * SECOND_NS,
    "d": DAY_NS,
    "w": 7 * DAY_NS,
}
_MAX_DURATION_NS = 36_500 * DAY_NS
_DURATION_PATTERN = re.compile(rf"([+-]?(?:\d+\.?\d*|\.\d+))\s*({'|'.join(UNIT_NS)})")


def parse_duration_ns(text: object) -> int:
    """Parse a number and a unit. A bare number is rejected: it could mean seconds or samples."""
    match = _DURATION_PATTERN.fullmatch(str(text).strip().lower())
    if match is None:
        raise InputError(
            f"{text!r} is not a duration. Write a number and a unit, such as 500ms, 2s or 10min."
        )
    duration_ns = round(Decimal(match[1]) * UNIT_NS[match[2]])
    if abs(duration_ns) > _MAX_DURATION_NS:
        raise InputError(f"The duration {text!r} exceeds the maximum of 100 years.")
    return duration_ns


def count_samples(duration: str, rate_hz: float) -> int:
    """Convert `duration` to the nearest integer number of samples at `rate_hz`."""
    return round(parse_duration_ns(duration) * rate_hz / SECOND_NS)


def parse_duration_s(duration: str) -> float:
    """Parse a number and a unit into seconds."""
    return parse_duration_ns(duration) / SECOND_NS


def format_duration(duration_ns: float) -> str:
    """Format for display, in the largest unit that gives a value of at least 2."""
    for unit in ("d", "h", "min"):
        if abs(duration_ns) >= 2 * UNIT_NS[unit]:
            value = duration_ns / UNIT_NS[unit]
            return f"{value:{'.3g' if abs(value) < 999 else ',.0f'}} {unit}"
    return f"{duration_ns / SECOND_NS:.3g} s"


def serialize_duration(duration_ns: int) -> str:
    """Format without loss, in the largest unit, up to days, that divides the duration."""
    units = (unit for unit in reversed(UNIT_NS) if unit != "w")
    unit = next(unit for unit in units if duration_ns % UNIT_NS[unit] == 0)
    return f"{duration_ns // UNIT_NS[unit]}{unit}"


def round_rate_hz(rate_hz: float) -> float:
    """Round a near-integer rate, which results from rounded timestamps: 0.008333 s is 120 Hz."""
    return float(round(rate_hz)) if abs(round(rate_hz) / rate_hz - 1) < 5e-4 else rate_hz
