"""Durations and clocks."""

import numpy as np
import pytest

import bouts
from bouts.core.clock import Clock
from bouts.core.durations import format_duration, parse_duration_ns


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2s", 2e9),
        ("2.56 s", 2.56e9),
        ("500ms", 5e8),
        ("10min", 6e11),
        ("14d", 14 * 864e11),
        ("-3s", -3e9),
    ],
)
def test_parse_duration_converts_each_unit_to_nanoseconds(text, expected):
    assert parse_duration_ns(text) == expected


@pytest.mark.parametrize("text", ["2", 2, "2m", "s", "", "1e999s", "99999999w"])
def test_parse_duration_rejects_a_missing_unit_or_an_invalid_number(text):
    with pytest.raises(bouts.InputError, match="duration"):
        parse_duration_ns(text)


def test_clocks_with_and_without_a_time_zone_share_a_table_in_local_time():
    with_zone = Clock.for_timestamps("+05:30")
    common = Clock.find_common([with_zone, Clock.for_timestamps()])
    column = with_zone.for_table(common).make_column("time", np.array([0]))
    assert str(column[0]) == "1970-01-01 05:30:00"


def test_a_long_duration_is_formatted_without_an_exponent():
    assert format_duration(2480 * 86_400 * 10**9) == "2,480 d"
