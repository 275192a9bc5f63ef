"""Summaries of simulated bouts that lie in bursts."""

import numpy as np
import polars as pl
import pytest

import bouts

START_S = 1715644800  # midnight in UTC


def make_bouts(subject, start_s, duration_s, labels):
    start = pl.from_epoch(pl.Series(np.rint((START_S + start_s) * 1000).astype(int)), "ms")
    end = start + pl.Series(np.full(len(start), duration_s * 1000)).cast(pl.Duration("ms"))
    return pl.DataFrame({"subject": subject, "start": start, "end": end, "label": labels})


def get_hours(summary, subject):
    rows = summary.table.filter(subject=subject).select("label", pl.col("duration_s") / 3600)
    return dict(rows.rows())


def test_periodic_bursts_are_scaled_to_the_day_and_continuous_bouts_are_not():
    start_s = np.arange(288) * 300
    summary = bouts.summarize(
        pl.concat(
            [
                make_bouts("bird", start_s, 3, np.where(start_s < 8 * 3600, "fly", "rest")),
                make_bouts("bird", start_s + 3, 1, "rest"),
                make_bouts("cow", np.array([0]), 3600, "rest"),
            ]
        )
    )
    assert get_hours(summary, "bird") == {"fly": 6, "rest": 18}
    assert get_hours(summary, "cow") == {"fly": 0, "rest": 1}
    assert summary.wear_table["valid"].to_list() == [True, False]
    assert "bird has bursts of 4 s every 5 min" in summary.notes[0]


def test_each_burst_has_its_own_period_and_missed_bursts_are_unobserved():
    night_s, day_s = np.arange(0, 6 * 3600, 1800), np.arange(6 * 3600, 24 * 3600, 300)
    day_s = day_s[(day_s < 12 * 3600) | (day_s >= 15 * 3600)]
    frame = pl.concat([make_bouts("a", night_s, 4, "rest"), make_bouts("a", day_s, 4, "fly")])
    summary = bouts.summarize(frame)
    assert get_hours(summary, "a") == {"fly": 15, "rest": 6}
    assert summary.table["bouts"].to_list() == [2, 1]


def test_bursts_at_irregular_times_are_not_scaled():
    start_s = np.random.default_rng(0).integers(30, 900, 90).cumsum()
    summary = bouts.summarize(make_bouts("a", start_s, 4, "fly"))
    assert get_hours(summary, "a") == {"fly": pytest.approx(0.1)}
