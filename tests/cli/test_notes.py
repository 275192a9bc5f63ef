"""What was skipped or not analysed reaches the JSON output, the report and the counts."""

import json
from pathlib import Path

import polars as pl
import pytest

import bouts

QUICK_FLAGS = "--set classifier=tree --set features=mean --set smoothing=off --jobs 1"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, write_file):
    """Four usable recordings, one of them with a gap; 3 at 2 Hz; and 9 files of text."""
    monkeypatch.chdir(tmp_path)
    first, *others = bouts.simulate_activity(subjects=4, duration_s=90).partition_by("subject")
    write_file("data/gap.csv", first.filter(~pl.col("time").is_between(30, 40, "left")).write_csv())
    for index, rows in enumerate(others):
        write_file(f"data/complete{index}.csv", rows.write_csv())
    for index in range(3):
        rows = first[index::25].with_columns(subject=pl.lit(f"slow{index}"))
        write_file(f"data/slow{index}.csv", rows.write_csv())
    for index in range(9):
        write_file(f"data/readme{index}.txt", "Simulated data.\n")


@pytest.mark.parametrize(
    "command",
    [
        "predict MODEL",
        "predict falls",
        "evaluate --model MODEL",
        f"evaluate {QUICK_FLAGS}",
        f"train -o m.bouts {QUICK_FLAGS}",
        f"compare --vary window=2s,4s {QUICK_FLAGS}",
        f"tune -o m.bouts --vary window=2s,4s --budget 2 {QUICK_FLAGS}",
    ],
)
def test_every_omission_is_in_the_json_and_the_report(run_command, model_path, command):
    arguments = command.replace("MODEL", str(model_path)).split()
    values = json.loads(run_command(*arguments, "data", "--json", "--report", "r.html").out)
    names = [*(f"slow{n}.csv" for n in range(3)), *(f"readme{n}.txt" for n in range(9))]
    for text in (" ".join(values["notes"]), Path("r.html").read_text()):
        expected = [*names, "4 of 7 recordings", "10 s in gaps"]
        assert [phrase for phrase in expected if phrase not in text] == []
    coverage = values["coverage"]
    assert (coverage["recordings"], coverage["analysed_recordings"]) == (7, 4)
    assert (coverage["analysed_s"], coverage["gap_s"]) == pytest.approx((350, 10), abs=0.2)
    assert [item["recording"] for item in coverage["excluded"]] == ["slow0", "slow1", "slow2"]


@pytest.mark.parametrize("command", ["inspect", "convert -o tidy.csv", "segment --states 2"])
def test_every_skipped_file_is_in_the_json(run_command, command):
    notes = json.loads(run_command(*command.split(), "data", "--json").out)["notes"]
    assert any("readme0.txt" in note and "readme8.txt" in note for note in notes)


def test_the_terminal_gets_abridged_notes_and_the_counts(run_command):
    output = run_command("predict", "falls", "data")
    assert "readme5.txt and 3 more" in output.err
    assert "4 of 7 recordings" in output.err


def test_skipped_label_files_and_rows_are_reported(run_command, write_file):
    write_file("bouts/a.csv", "start,end,label\n0,3600,lying\n4000,,walking\n")
    write_file("bouts/damaged.csv", "nothing")
    values = json.loads(run_command("summarize", "bouts", "--json", "--report", "r.html").out)
    for text in (" ".join(values["notes"]), Path("r.html").read_text()):
        assert ("damaged.csv" in text, "no end" in text) == (True, True)
    assert "damaged.csv" in repr(bouts.read("data/gap.csv", "bouts"))


def test_a_segment_that_is_too_short_is_stated(run_command):
    samples = pl.read_csv("data/complete0.csv")
    samples.filter((pl.col("time") < 60) | (pl.col("time") >= 89.5)).write_csv("short.csv")
    coverage = json.loads(run_command("predict", "falls", "short.csv", "--json").out)["coverage"]
    durations_s = [coverage[key] for key in ("analysed_s", "gap_s", "short_s")]
    assert durations_s == pytest.approx([60, 29.5, 0.5], abs=0.05)


def test_rows_with_missing_values_are_counted(run_command):
    is_missing = pl.int_range(pl.len()) % 450 == 7
    samples = pl.read_csv("data/complete0.csv").with_columns(x=pl.when(~is_missing).then("x"))
    samples.write_csv("missing.csv")
    values = json.loads(run_command("predict", "falls", "missing.csv", "--json").out)
    assert (values["coverage"]["dropped_rows"], values["coverage"]["gap_s"]) == (10, 0)
    assert any("Left out 10 rows" in note for note in values["notes"])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("date,location,cases\n2024-01-01,a,1\n2024-01-08,a,2\n,a,3\n", "1 count with no date"),
        ("date,location,cases\n2024-01-01,a,1\n2024-01-08,a,2\n2024-01-01,b,\n", "no counts: b"),
        ("time,sensor,value\n1,door,on\n,door,off\n9,door,on\n", "1 event with no time"),
        ("subject,time,sensor,value\na,1,door,on\na,2,door,off\nb,3,door,\n", "no events: b"),
        ("start,end,label\n0,1,a\n,,b\n", "1 row with no time"),
        ("start,end,label\n0,1,a\n" + "2,,b\n" * 30, "row 32"),
    ],
)
def test_rows_that_reading_drops_are_reported(run_command, write_file, content, expected):
    path = write_file("rows.csv", content)
    notes = json.loads(run_command("convert", path, "-o", "tidy.csv", "--json").out)["notes"]
    assert expected in " ".join(notes)


def test_training_recordings_count_as_excluded_from_an_evaluation(
    run_command, model_path, activity_samples
):
    activity_samples.write_parquet("training.parquet")
    arguments = ["training.parquet", "data/gap.csv", "--model", model_path, "--json"]
    notes = json.loads(run_command("evaluate", *arguments).out)["notes"]
    assert "Only 1 of 5 recordings could be analysed." in notes
