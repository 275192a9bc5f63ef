"""Wear time, valid days, and the subjects who need a look, on simulated bouts."""

import json
from datetime import date, datetime, timedelta

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bouts
from bouts.core.clock import Clock
from bouts.data.labels import NOT_WORN, UNKNOWN
from bouts.live.alerts import make_unassessed_alerts

DAY, HOUR = pl.col("start").dt.day(), pl.col("start").dt.hour()
IS_COW = pl.col("subject") == "simulated-3"
START = datetime(2025, 5, 1)


def make_bouts(*rows, subject="a"):
    """Build a table from `(start_h, end_h, label)` rows."""
    rows = [
        (subject, START + timedelta(hours=start), START + timedelta(hours=end), label)
        for start, end, label in rows
    ]
    return pl.DataFrame(rows, ["subject", "start", "end", "label"], orient="row")


def replace_labels(table, mask, label):
    return table.with_columns(label=pl.when(mask).then(pl.lit(label)).otherwise("label"))


def get_kinds(summary):
    return {item["subject"]: item["kind"] for item in summary.attention}


@pytest.fixture(scope="module")
def herd():
    herd = bouts.simulate_herd(8, 12, None, seed=1)
    assert not bouts.summarize(herd).attention
    return herd


def test_not_worn_time_is_stated_and_is_neither_behaviour_nor_wear(run_command, tmp_path):
    table = make_bouts((9, 9.25, "resting"), (9.25, 9.5, "walking"), (9.5, 11.5, NOT_WORN))
    rows = bouts.summarize(table).table
    assert rows["label", "share"].rows() == [("resting", 0.5), ("walking", 0.5)]
    assert rows["observed_s", "wear_s", "not_worn_s", "valid"].row(0) == (1800, 1800, 7200, False)
    table.write_csv(tmp_path / "b.csv")
    output = run_command("summarize", tmp_path / "b.csv").out
    assert "The bouts cover 30 min of wear time. Another 2 h was not worn" in output
    assert "per valid day" not in output


@pytest.mark.parametrize("name", ["Non-wear", "nonwear", "off body"])
def test_a_learned_non_wear_label_is_not_worn_time(name):
    rows = bouts.summarize(make_bouts((9, 10, "resting"), (10, 12, name))).table
    assert rows["label", "share", "not_worn_s"].rows() == [("resting", 1, 7200)]


def test_daily_means_use_valid_days_without_scaling(run_command, tmp_path):
    table = make_bouts(
        (0, 8, NOT_WORN),
        (8, 20, "sitting"),
        (20, 22, UNKNOWN),
        (32, 43, "sitting"),
        (43, 46, UNKNOWN),
    )
    summary = bouts.summarize(table)
    assert summary.wear_table["wear_s", "unknown_s", "valid"].rows() == [
        (14 * 3600, 2 * 3600, True),
        (14 * 3600, 3 * 3600, False),
    ]
    assert summary.label_table["label", "valid_day_s"].rows() == [
        ("sitting", 43200),
        (UNKNOWN, 7200),
    ]
    table.write_csv(tmp_path / "b.csv")
    output = run_command("summarize", tmp_path / "b.csv", "--min-wear", "10h", "--json").out
    assert [row["valid"] for row in json.loads(output)["wear"]] == [True, True]
    with pytest.raises(bouts.InputError, match="min_wear"):
        bouts.summarize(table, min_wear="25h")


@pytest.mark.parametrize("label", [NOT_WORN, UNKNOWN])
def test_table_without_any_behaviour_gives_a_summary_and_a_report(label, tmp_path):
    summary = bouts.summarize(make_bouts((0, 72, label)), report=tmp_path / "r.html")
    assert summary.format_summary().startswith("No day is valid")
    assert summary.wear_table[f"{label}_s"].to_list() == [86_400] * 3
    assert get_kinds(summary) == {"a": "no_valid_day"}
    assert "No day is valid" in summary._repr_html_()


@given(
    st.lists(
        st.tuples(st.integers(0, 15), st.integers(1, 8), st.sampled_from(["x", UNKNOWN, NOT_WORN])),
        min_size=1,
        max_size=6,
    )
)
def test_overlapping_time_goes_to_a_behaviour_and_then_to_unknown(spans):
    hour_labels = {}
    for label in (NOT_WORN, UNKNOWN, "x"):
        for start, length, _ in (span for span in spans if span[2] == label):
            hour_labels |= dict.fromkeys(range(start, start + length), label)
    table = make_bouts(*((start, start + length, label) for start, length, label in spans))
    wear_s, unknown_s, not_worn_s = (
        bouts.summarize(table).wear_table["wear_s", "unknown_s", "not_worn_s"].row(0)
    )
    expected = [3600 * [*hour_labels.values()].count(label) for label in ("x", UNKNOWN, NOT_WORN)]
    assert [wear_s - unknown_s, unknown_s, not_worn_s] == expected


def test_not_worn_time_gives_the_same_scores_as_missing_time():
    herd = bouts.simulate_herd(8, 12, 10)
    mask = DAY.is_in([4, 11]) & HOUR.is_between(2, 8)
    actual = bouts.summarize(replace_labels(herd, mask, NOT_WORN))
    expected = bouts.summarize(herd.filter(~mask))
    assert actual.flags == expected.flags != []
    assert actual.table.drop("not_worn_s").equals(expected.table.drop("not_worn_s"))


@pytest.mark.parametrize("days", [[11, 12], list(range(1, 11))])
def test_behaviour_that_becomes_or_ceases_to_be_unknown_is_no_departure(herd, days):
    mask = IS_COW & DAY.is_in(days) & (pl.col("label") == "lying") & (HOUR < 12)
    summary = bouts.summarize(replace_labels(herd, mask, UNKNOWN))
    assert not [flag for flag in summary.flags if flag["subject"] == "simulated-3"]
    assert get_kinds(summary) == ({"simulated-3": "unknown"} if 12 in days else {})
    control_flags = bouts.summarize(replace_labels(herd, mask, "other")).flags
    assert "simulated-3" in {flag["subject"] for flag in control_flags}


def test_routine_unknown_time_and_one_unknown_day_do_not_hide_a_departure():
    herd = bouts.simulate_herd(10, 14, 12)
    is_unknown = (pl.int_range(pl.len()) % 50 == 0) | ((DAY == 8) & (HOUR < 9))
    assert (
        get_kinds(bouts.summarize(replace_labels(herd, is_unknown, UNKNOWN)))["simulated-1"]
        == "flagged"
    )


def test_dead_collar_needs_a_look_and_its_missing_days_are_listed(herd, tmp_path):
    summary = bouts.summarize(herd.filter(~(IS_COW & (DAY > 8))), report=tmp_path / "r.html")
    assert get_kinds(summary) == {"simulated-3": "stopped"}
    assert summary.wear_table.filter(IS_COW)["valid"].to_list() == [True] * 8 + [False] * 4
    page = (tmp_path / "r.html").read_text()
    assert "1 of 8 subjects needs a look as of 2025-05-12." in page
    assert "2025-05-09 to 2025-05-12 (simulated-3)" in page


def test_collar_that_fell_off_needs_a_look_and_raises_one_alert(herd):
    summary = bouts.summarize(replace_labels(herd, IS_COW & (DAY > 8), NOT_WORN))
    assert get_kinds(summary) == {"simulated-3": "no_valid_day"}
    assert not [flag for flag in summary.flags if flag["subject"] == "simulated-3"]
    epoch_day = (date(2025, 5, 1) - date(1970, 1, 1)).days - 1
    alerts = [
        make_unassessed_alerts(summary, epoch_day + day, Clock.for_timestamps("UTC"))
        for day in (10, 11, 12)
    ]
    assert [len(day_alerts) for day_alerts in alerts] == [0, 1, 1]
    assert alerts[1][0][:3] == alerts[2][0][:3]
    assert "simulated-3 has no valid day after 2025-05-08" in alerts[1][0].message


def test_earlier_deployment_does_not_need_a_look():
    tables = [
        make_bouts((0, 72, "x"), subject="early"),
        make_bouts((240, 312, "x"), subject="late"),
    ]
    summary = bouts.summarize(tables)
    assert not summary.attention
    assert summary.notes[-1].endswith("began: early.")


def test_days_without_a_baseline_are_stated():
    rows = []
    for day, sleep_h in enumerate([8, 8, 8, 8, 23, 8, 8]):
        rows += [
            (24 * day, 24 * day + sleep_h, "sleeping"),
            (24 * day + sleep_h, 24 * day + 24, "up"),
        ]
    summary = bouts.summarize(make_bouts(*rows))
    assert "only 2 of 7 days could be assessed" in summary.format_summary()
    assert "2025-05-01 to 2025-05-05" in summary.notes[0]
