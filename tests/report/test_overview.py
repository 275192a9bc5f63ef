"""The rows, the order and the headlines of the prediction and inspection reports."""

import json
import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import bouts
from bouts.core.reserved_labels import NOT_WORN, UNKNOWN
from bouts.pipeline import model as model_module
from bouts.preprocessing.wear import NOT_STILL, STILL_SINCE_COLUMN
from bouts.report import page as page_module
from bouts.report import prediction
from bouts.windows.base import NOT_WORN_COLUMN, UNKNOWN_COLUMN
from tests.report.test_pages import read_text

RECORDING_COUNT = 40


@pytest.fixture(autouse=True)
def two_timelines(monkeypatch):
    monkeypatch.setattr(page_module, "MAX_TIMELINES", 2)


@pytest.fixture(scope="module")
def group_samples(activity_samples):
    """Copies of one recording, each with its own noise. The last subject lies throughout."""
    template = activity_samples.partition_by("subject")[0]
    lying = template.filter(label="lying")
    lying = lying[np.arange(len(template)) % len(lying)].with_columns(template["time"])
    generator = np.random.default_rng(0)
    return pl.concat(
        (lying if number == RECORDING_COUNT else template).with_columns(
            pl.col("x") + generator.normal(0, 0.002, len(template)), subject=pl.lit(f"p{number}")
        )
        for number in range(1, RECORDING_COUNT + 1)
    )


def get_headline(path):
    return re.search(r'class="headline">(.*?)</p>', path.read_text())[1]


@pytest.mark.parametrize("command", ["predict", "inspect"])
def test_every_recording_has_a_row_and_the_outlier_is_drawn_first(
    browser, model, group_samples, tmp_path, command
):
    arguments = (model, group_samples) if command == "predict" else (group_samples,)
    getattr(bouts, command)(*arguments, report=(path := tmp_path / "r.html"), jobs=1)
    page = browser.new_page(viewport={"width": 390, "height": 800})
    page.goto(path.as_uri())
    page.locator("summary").first.click()
    names = [text.split()[-1] for text in page.locator(".overview tbody th").all_inner_texts()]
    assert sorted(names) == sorted(group_samples["subject"].unique())
    assert names[0] == page.locator("h3[id]").first.inner_text().split()[-1] == "p40"
    assert "Unlike the others: lying is" in page.locator(".overview .notice").inner_text()
    assert "1 of 40 recordings needs a look." in page.inner_text(".headline")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_subjects_with_several_recordings_get_a_row_too(activity_samples, tmp_path):
    samples = activity_samples.with_columns(recording=(pl.col("time") // 120).cast(int))
    bouts.inspect(samples, report=(path := tmp_path / "r.html"))
    subjects = read_text(path).partition("Each subject")[2].partition("Each recording")[0]
    assert all(name in subjects for name in samples["subject"].unique())


def test_inspect_prints_the_unusual_recordings_of_many(run_command, group_samples, tmp_path):
    is_dropped = (pl.col("subject") == "p39") & pl.col("time").is_between(20, 140)
    group_samples.filter(~is_dropped).write_parquet(path := tmp_path / "group.parquet")
    stdout = run_command("inspect", path, "--jobs", 1).out
    assert "2 of 40 recordings need a look." in stdout
    assert re.search(r"p39: Gaps are 50% of its time", stdout)


@pytest.fixture
def marked_windows(monkeypatch):
    """Mark each recording's first 60 s as not worn, and its time from 120 s as unknown."""
    score_batch = model_module._score_batch

    def score_and_mark(*arguments):
        index, scores = score_batch(*arguments)
        time_s = scores.times.anchor_ns / 1e9
        columns = {NOT_WORN_COLUMN: time_s < 60, UNKNOWN_COLUMN: time_s >= 120}
        columns[STILL_SINCE_COLUMN] = np.where(time_s < 60, 0, NOT_STILL)
        return index, scores.add_columns(columns)

    monkeypatch.setattr(model_module, "_score_batch", score_and_mark)


def test_unknown_and_not_worn_are_stated_apart_from_behaviours(
    run_command, model, activity_samples, marked_windows, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    unsmoothed = replace(model, pipeline=replace(model.pipeline, postprocessors=()))
    monkeypatch.setattr(bouts, "load", lambda *_: unsmoothed)
    activity_samples.write_parquet("people.parquet")
    command = ["predict", "m.bouts", "people.parquet", "-o", "b.csv", "--jobs", 1]
    values = json.loads(run_command(*command, "--json", "--report", "r.html").out)
    time = values["time"]
    assert not {UNKNOWN, NOT_WORN} & set(time["behaviours_s"])
    totals_s = [sum(time["behaviours_s"].values()), time["not_worn_s"], time["unknown_s"]]
    assert totals_s == pytest.approx([240, 240, 480], abs=4)
    assert time["recordings"][0]["unknown_s"] == pytest.approx(120, abs=1)
    assert any("Much of 4 recordings is unlike" in note for note in values["notes"])
    assert get_headline(tmp_path / "r.html").startswith("Do not rely on these labels: 67%")
    assert re.search(
        r"No behaviour: unknown .*\(50%\), not_worn .*\(25%\)", run_command(*command).out
    )


def test_a_model_that_only_guesses_says_so_in_the_headline(model, held_out_samples, tmp_path):
    guessing = replace(model, scores=replace(model.scores, mcc=0.02))
    bouts.predict(guessing, held_out_samples, report=(path := tmp_path / "r.html"))
    assert "did not beat guessing" in get_headline(path)


def test_an_excluded_recording_is_not_one_without_falls(tmp_path):
    usable, slow = bouts.simulate_falls(2, 8).partition_by("subject")
    with pytest.warns(bouts.InputWarning, match="too slow"):
        bouts.predict("falls", [usable, slow.gather_every(10)], report=tmp_path / "r.html")
    assert "1 of 2 recordings" in get_headline(tmp_path / "r.html")
    first_row = (tmp_path / "r.html").read_text().partition("<tbody>")[2].partition("</tr>")[0]
    assert ("Not analysed." in first_row, "detected" in first_row) == (True, False)


def test_reducing_the_buffered_bouts_does_not_change_the_page(
    model, held_out_samples, tmp_path, monkeypatch
):
    bouts.predict(model, held_out_samples, report=tmp_path / "buffered.html")
    monkeypatch.setattr(prediction, "_MAX_BUFFERED_BOUTS", 0)
    bouts.predict(model, held_out_samples, report=tmp_path / "reduced.html")
    assert (tmp_path / "reduced.html").read_text() == (tmp_path / "buffered.html").read_text()
