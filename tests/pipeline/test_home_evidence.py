"""A home's labels under outages, long silences and stray pulses, on simulated events."""

from datetime import datetime, timedelta
from functools import cache

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bouts
from bouts.live.messages import Event
from bouts.live.sessions import EventSession, JournalEntry
from bouts.preprocessing.outages import estimate_timeouts_ns, find_outages
from tests.streaming import predict_by_stream, split_frame

TIME = pl.col("time")
IS_SWITCH = pl.col("sensor") != "temperature"
SETTINGS = {"classifier.rounds": 40}
NIGHT = datetime(2025, 3, 4, 1, 7)
MINUTE, HOUR = timedelta(minutes=1), timedelta(hours=1)


@cache
def train_model(has_thermometer=True, **settings):
    events = bouts.simulate_home(10).filter(IS_SWITCH | has_thermometer)
    return bouts.train(events, "home", evaluate=False, settings=SETTINGS | settings)


@pytest.fixture(scope="module")
def events():
    return bouts.simulate_home(4, seed=2).drop("label", "subject")


def add_rows(events, rows):
    added = pl.DataFrame(rows, events.schema, orient="row")
    return pl.concat([events, added]).sort("time", maintain_order=True)


def add_pulse(events, time, sensor):
    return add_rows(events, [(time, sensor, "on"), (time + timedelta(seconds=3), sensor, "off")])


def remove_interval(events, start, duration, condition=True):
    return events.filter(~(TIME.is_between(start, start + duration) & condition))


def make_unavailable(events, start, duration):
    """Return the events with every switch unavailable, while the thermometer still reports."""
    switches = events.filter(IS_SWITCH)["sensor"].unique(maintain_order=True)
    changes = ((start, "unavailable"), (start + duration, "off"))
    rows = [(time, sensor, value) for time, value in changes for sensor in switches]
    return add_rows(remove_interval(events, start, duration, IS_SWITCH), rows)


def to_history(events):
    return events.select(entity_id="sensor", state="value", last_changed="time")


def find_gaps(table):
    pairs = zip(table["end"][:-1], table["start"][1:], strict=True)
    return [(end, start) for end, start in pairs if end != start]


def get_bout_at(table, time):
    return table.filter(pl.col("start") <= time, pl.col("end") > time).row(0, named=True)


def test_silence_of_a_periodic_sensor_is_a_gap(events):
    table = train_model().predict(remove_interval(events, NIGHT, 40 * HOUR))
    ((start, end),) = find_gaps(table)
    assert NIGHT < start <= NIGHT + 75 * MINUTE
    assert NIGHT + 40 * HOUR <= end <= NIGHT + 41 * HOUR


def test_an_outage_is_a_gap_in_a_stream_that_only_advances(events):
    stream = train_model().stream()
    stream.push(events.filter(TIME < NIGHT))
    assert stream.advance(NIGHT + 2 * HOUR)["end"][-1] <= NIGHT + 75 * MINUTE
    assert stream.current is None


def test_a_thermometer_that_stops_alone_causes_at_most_one_gap(events):
    table = train_model().predict(events.filter(IS_SWITCH | (TIME < NIGHT)))
    assert all(start < NIGHT + 2 * HOUR for start, _ in find_gaps(table))


def test_an_outage_in_the_training_data_does_not_change_the_timeout(events):
    data = bouts.read(remove_interval(events, NIGHT, 40 * HOUR))
    assert estimate_timeouts_ns(list(data)) == {"temperature": 75 * 60 * 10**9}


def test_irregular_gauges_have_a_shorter_timeout_together(events):
    rng, start = np.random.default_rng(0), events["time"][0]
    rows = [
        (start + timedelta(seconds=int(offset_s)), f"gauge{index}", str(offset_s))
        for index in range(4)
        for offset_s in rng.integers(2, 4 * 86_400, 200)
    ]
    timeouts_ns = estimate_timeouts_ns(list(bouts.read(add_rows(events.filter(IS_SWITCH), rows))))
    assert 2 * timeouts_ns.pop("*") < min(timeouts_ns.values())
    assert sorted(timeouts_ns) == [f"gauge{index}" for index in range(4)]


@pytest.mark.parametrize("convert", [pl.DataFrame.clone, to_history])
def test_unavailable_switches_are_a_gap_although_a_gauge_reports(events, convert):
    table = train_model().predict(convert(make_unavailable(events, NIGHT, 10 * HOUR)))
    ((start, end),) = find_gaps(table)
    assert start == NIGHT + 5 * MINUTE
    assert NIGHT + 10 * HOUR <= end <= NIGHT + 11 * HOUR


def test_a_restart_of_the_hub_changes_no_bout(events):
    model, restarted = train_model(), make_unavailable(events, NIGHT, MINUTE)
    assert model.predict(to_history(restarted)).equals(model.predict(to_history(events)))


def test_find_outages_gives_each_interval_and_its_cause(events):
    def list_outages(frame):
        outages = find_outages(bouts.read(frame)[0])
        return [(round((end - start) / 3.6e12), cause) for start, end, cause in outages]

    without_events = remove_interval(events, NIGHT, 40 * HOUR)
    assert list_outages(events) == []
    assert list_outages(without_events) == [(40, "periodic sensors silent")]
    assert list_outages(make_unavailable(events, NIGHT, 10 * HOUR)) == [(10, "sensors unavailable")]
    ((_, cause),) = list_outages(without_events.filter(IS_SWITCH))
    assert cause == "unusually long silence"


def test_time_before_the_first_switch_event_is_unknown(events):
    events = events.filter(~IS_SWITCH | (datetime(2025, 3, 3, 2) < TIME))
    first_bout = train_model().predict(events).row(0, named=True)
    assert (first_bout["label"], first_bout["start"]) == ("unknown", events["time"][0])
    assert first_bout["end"] == events.filter(IS_SWITCH)["time"][0]


def test_a_label_becomes_unknown_beyond_the_silence_that_training_showed(events):
    evening = datetime(2025, 3, 4, 20, 30)
    silent = remove_interval(events.filter(IS_SWITCH), evening, 30 * HOUR)
    table = train_model(has_thermometer=False).predict(silent)
    assert get_bout_at(table, evening)["label"] == "relaxing"
    assert {get_bout_at(table, evening + n * HOUR)["label"] for n in range(2, 30)} == {"unknown"}
    nearest = train_model(has_thermometer=False, unknown="off").predict(silent)
    assert "unknown" not in nearest["label"]


def test_ordinary_days_are_rarely_unknown(events):
    windows = train_model().predict(events.filter(IS_SWITCH), windows=True)
    assert (windows["label"] == "unknown").mean() < 0.01


@pytest.mark.parametrize("sensor", ["kitchen_motion", "living_room_motion", "hall_motion"])
def test_a_stray_pulse_is_uncertain_and_changes_the_label_for_minutes(events, sensor):
    model = train_model()
    expected = model.predict(events, windows=True)
    actual = model.predict(add_pulse(events, NIGHT, sensor), windows=True)
    is_pending = pl.col("end").is_between(NIGHT, NIGHT + 3 * MINUTE)
    assert actual.filter(is_pending)["confidence"].max() < 0.75
    assert actual.filter(~is_pending)["label"].equals(expected.filter(~is_pending)["label"])


def test_a_second_pulse_confirms_a_move(events):
    moved = add_pulse(add_pulse(events, NIGHT, "kitchen_motion"), NIGHT + MINUTE, "kitchen_motion")
    filtered, unfiltered = (
        bouts.extract_features(moved, "home", settings={"stray_pulses": value}).filter(
            pl.col("end").is_between(NIGHT, NIGHT + 10 * MINUTE)
        )["kitchen_motion age"]
        for value in (True, False)
    )
    assert filtered.equals(unfiltered) and filtered.max() < 600


def test_a_move_that_usually_has_one_pulse_needs_no_confirmation():
    moves = train_model().recipe.single_pulse_moves
    assert "bathroom_motion" in moves["bedroom_motion"]
    assert "kitchen_motion" not in moves


@given(split_indices=st.lists(st.integers(1, 2000), max_size=20))
def test_stream_equals_predict_with_outages_and_stray_pulses(events, split_indices):
    events = add_pulse(events, NIGHT, "fridge")
    events = make_unavailable(events, NIGHT + 3 * HOUR, 5 * HOUR)
    events = remove_interval(events, NIGHT + 20 * HOUR, 30 * HOUR)
    chunks = split_frame(events, split_indices)
    assert predict_by_stream(train_model(), chunks).equals(train_model().predict(events))


def test_stream_equals_predict_row_by_row_with_advance(events):
    events = make_unavailable(add_pulse(events, NIGHT, "fridge"), NIGHT + HOUR, 2 * HOUR)
    events = events.filter(TIME.is_between(NIGHT - 3 * HOUR, NIGHT + 5 * HOUR))
    stream, tables = train_model().stream(), []
    for event in events.iter_rows(named=True):
        if tables:
            tables.append(stream.advance(event["time"] - timedelta(seconds=1)))
        tables.append(stream.push(event))
    assert pl.concat([*tables, stream.close()]).equals(train_model().predict(events))


def test_a_session_that_recovers_from_its_journal_has_the_same_gap(events):
    events = make_unavailable(add_pulse(events, NIGHT, "fridge"), NIGHT + HOUR, 5 * HOUR)
    events = events.filter(TIME < NIGHT + 12 * HOUR)
    rows = events.with_columns(TIME.dt.epoch("ns")).rows()
    entries = [JournalEntry.from_payload([Event(*row)], index, 0) for index, row in enumerate(rows)]
    model = train_model()
    session = EventSession(model.pipeline, bouts.read(events).clock, 0)
    decisions = session.recover(entries, is_truncated=False) + session.close()
    expected = model.predict(events)
    assert len(find_gaps(expected)) == 1
    assert [decision.end_ns for decision in decisions] == expected["end"].dt.epoch("ns").to_list()
