import json
from datetime import UTC, date, datetime, timedelta
from itertools import cycle, pairwise
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bouts

DAY = pl.col("start").dt.day()


def make_bouts(edges, labels="ab"):
    rows = [(start, end, label) for (start, end), label in zip(pairwise(edges), cycle(labels))]
    return pl.DataFrame(rows, ["start", "end", "label"], orient="row").with_columns(
        subject=pl.lit("cow")
    )


@pytest.mark.parametrize(
    "zone", ["Europe/Paris", "America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu"]
)
@given(
    minutes=st.lists(st.integers(1, 3000), min_size=1, max_size=12),
    month_day=st.sampled_from([(3, 28), (4, 3), (9, 5), (10, 24)]),
)
def test_daily_totals_match_a_per_minute_count_across_clock_changes(zone, minutes, month_day):
    start_time, local_zone = datetime(2025, *month_day, tzinfo=UTC), ZoneInfo(zone)
    edges = [start_time + timedelta(minutes=int(offset)) for offset in np.cumsum([0, *minutes])]
    expected = {}
    for minute, bout_index in enumerate(np.arange(len(minutes)).repeat(minutes)):
        key = (
            (start_time + timedelta(minutes=minute)).astimezone(local_zone).date(),
            "ab"[bout_index % 2],
        )
        expected[key] = expected.get(key, 0) + 60
    table = bouts.summarize(make_bouts(edges), timezone=zone).table.filter(pl.col("duration_s") > 0)
    rows = table["day", "label", "duration_s"].rows()
    assert {(day, label): duration_s for day, label, duration_s in rows} == expected


def test_utc_offset_change_in_a_csv_gives_a_25_hour_day(write_file):
    text = (
        "subject,start,end,label\n"
        "a,2025-10-25T22:00:00+02:00,2025-10-26T06:00:00+01:00,lying\n"
        "a,2025-10-26T06:00:00+01:00,2025-10-27T00:30:00+01:00,feeding\n"
    )
    table = bouts.summarize(write_file("b.csv", text)).table.filter(label="lying")
    assert (table["observed_s"] / 3600).to_list() == [2, 25, 0.5]
    assert (table["duration_s"] / 3600).to_list() == [2, 7, 0]
    assert table["bouts", "mean_bout_s"].rows() == [(1, 9 * 3600), (0, None), (0, None)]


def test_overlaps_are_counted_once_and_gaps_are_not_counted():
    times = [datetime(2025, 1, 1, hour) for hour in range(12)]
    summary = bouts.summarize(
        pl.concat(
            [make_bouts(times[0:4], "a"), make_bouts(times[2:6], "a"), make_bouts(times[9:11], "a")]
        )
    )
    assert summary.table["duration_s", "observed_s", "bouts"].rows() == [(6 * 3600, 6 * 3600, 2)]
    assert "overlap for 60 min" in summary.notes[0]


def test_utc_note_names_the_timezone_keyword():
    summary = bouts.summarize(make_bouts([datetime(2025, 1, day, tzinfo=UTC) for day in (1, 2)]))
    assert 'bouts.summarize(..., timezone="Europe/Paris")' in summary.notes[0]


def test_bouts_without_dates_are_summed_over_recordings():
    rows = pl.concat(
        make_bouts([0.0, 10, 30]).with_columns(recording=pl.lit(name)) for name in "pq"
    )
    assert bouts.summarize(rows).table["day", "duration_s"].rows() == [(0, 20), (0, 40)]


def test_lame_cow_is_flagged_within_two_days_with_few_false_positives():
    detected_count = false_positive_count = 0
    for seed in range(20):
        flags = bouts.summarize(bouts.simulate_herd(15, 19, 17, seed)).flags
        true_flags = [
            flag
            for flag in flags
            if flag["subject"] == "simulated-1" and flag["day"] >= "2025-05-18"
        ]
        detected_count += any(
            flag["label"] == "feeding" and "down" in flag["reason"] for flag in true_flags
        )
        false_positive_count += len(flags) - len(true_flags)
    assert detected_count >= 19
    assert false_positive_count / (20 * 15 * 16) < 0.01


@pytest.mark.parametrize("missing_hours", [(0, 9), (5, 12), (14, 24), (3, 24), (0, 24)])
def test_summarize_does_not_flag_days_with_missing_hours(missing_hours):
    herd = bouts.simulate_herd(30, 12, None, seed=1)
    is_missing = (DAY == 11) & pl.col("start").dt.hour().is_between(*missing_hours, closed="left")
    is_affected = pl.col("subject").str.ends_with("3") | pl.col("subject").str.ends_with("7")
    summary = bouts.summarize(herd.filter(~(is_missing & is_affected)))
    flagged = {flag["subject"] for flag in summary.flags if flag["day"] >= "2025-05-11"}
    assert not [subject for subject in flagged if subject.endswith(("3", "7"))]


def test_change_of_the_entire_herd_gives_a_note_instead_of_flags():
    herd = bouts.simulate_herd(10, 21, 14)
    is_relabelled = (DAY == 9) & (pl.col("label") == "feeding") & (pl.col("start").dt.hour() > 12)
    summary = bouts.summarize(
        herd.with_columns(label=pl.when(is_relabelled).then(pl.lit("standing")).otherwise("label"))
    )
    assert len([flag for flag in summary.flags if flag["day"] == "2025-05-09"]) <= 1
    assert any("2025-05-09 the whole group's feeding was down" in note for note in summary.notes)


def test_later_days_do_not_change_earlier_flags():
    herd = bouts.simulate_herd(10, 21, 14)
    early_flags = bouts.summarize(herd.filter(DAY <= 17)).flags
    assert early_flags[:2] == bouts.summarize(herd).flags[:2] != []


def test_summarize_command_writes_outputs_and_rejects_invalid_input(
    run_command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    report = run_command("demo", "cattle", "-o", ".").out.splitlines()[-1].removeprefix("Report: ")
    assert "simulated-1 had" in (tmp_path / report).read_text()
    assert "The data is simulated" in (tmp_path / report).read_text()
    output = json.loads(
        run_command("summarize", "simulated-herd.csv", "-o", "d.parquet", "--json").out
    )
    assert {"subject", "day", "label", "reason"} < set(output["flags"][0])
    assert pl.read_parquet("d.parquet")["day"].min() == date(2025, 5, 1)
    assert "No day is valid" in run_command("summarize", "simulated-bouts.csv").out
    assert (
        "is an input"
        in run_command("summarize", "*-herd.csv", "-o", "simulated-herd.csv", status=2).err
    )
    assert "start" in run_command("summarize", "simulated-newcomer.parquet", status=2).err
