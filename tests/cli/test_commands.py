import io
import json
import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import bouts

QUICK_FLAGS = ["--set", "classifier.rounds=20"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, activity_samples, held_out_samples):
    monkeypatch.chdir(tmp_path)
    activity_samples.write_parquet("people.parquet")
    held_out_samples.write_csv("new.csv")


def test_demo_prints_the_report_path_last(run_command):
    report = Path(run_command("demo", "-o", "demo").out.splitlines()[-1].removeprefix("Report: "))
    assert "simulated" in report.read_text()
    assert len(pl.read_csv("demo/simulated-bouts.csv")) > 10


def test_untrained_and_trained_fall_detectors_agree(run_command):
    assert "falls were caught" in run_command("demo", "falls", "-o", ".").out
    run_command("predict", "falls", "simulated-newcomer.csv", "-o", "falls.csv")
    assert pl.read_csv("falls.csv")["start"].equals(pl.read_csv("simulated-bouts.csv")["start"])
    events = json.loads(
        run_command("evaluate", "simulated-training.csv", "--model", "falls", "--json").out
    )["events"]
    assert {"sensitivity", "false_alarms_per_hour", "median_delay_s"} < set(events)
    assert (
        run_command("predict", "falls", "new.csv", "-o", "none.csv").out
        == "Wrote 0 falls to none.csv\n"
    )


def test_train_evaluate_and_predict(run_command, held_out_samples):
    output = run_command(
        "train", "people.parquet", "--recipe", "activity", "-o", "m.bouts", *QUICK_FLAGS
    )
    assert output.out.splitlines()[1].startswith("Macro F1 is")
    assert ("4 subjects" in output.err, Path("m.html").exists()) == (True, True)
    scores = json.loads(run_command("evaluate", "people.parquet", "--json", *QUICK_FLAGS).out)
    assert scores == bouts.load("m.bouts").scores
    assert {
        "split",
        "accuracy",
        "macro_f1",
        "mcc",
        "per_class",
        "per_subject",
        "confusion",
        "baseline",
    } < set(scores)
    assert (
        json.loads(run_command("evaluate", "new.csv", "--model", "m.bouts", "--json").out)["split"]
        == "model"
    )
    run_command("predict", "m.bouts", "new.csv", "-o", "out.parquet")
    table = pl.read_parquet("out.parquet")
    assert table.columns == [
        "subject",
        "recording",
        "start",
        "end",
        "label",
        "confidence",
        "decided_at",
    ]
    assert table.equals(bouts.load("m.bouts").predict("new.csv"))
    assert table.equals(pl.read_csv(io.StringIO(run_command("predict", "m.bouts", "new.csv").out)))
    windows = json.loads(run_command("predict", "m.bouts", "new.csv", "--windows", "--json").out)[
        "windows"
    ]
    assert sum(value for key, value in windows[0].items() if key.startswith("p_")) == pytest.approx(
        1
    )


def test_a_printed_recipe_can_be_edited_and_used(run_command):
    assert run_command("recipes").out.startswith("activity")
    Path("custom.toml").write_text(
        run_command("recipes", "activity").out.replace('window = "2s"', 'window = "3s"')
    )
    run_command(
        "train",
        "people.parquet",
        "--recipe",
        "custom.toml",
        "-o",
        "m.bouts",
        "--no-evaluate",
        *QUICK_FLAGS,
    )
    assert (bouts.load("m.bouts").recipe.window, Path("m.html").exists()) == ("3s", False)


def test_inspect_and_convert(run_command, held_out_samples):
    held_out_samples.rename({"time": "Zeit"}).with_columns(pl.col("x", "y", "z") * 1000).write_csv(
        "custom.csv", separator=";"
    )
    flags = ["--column", "time=Zeit", "--set", "unit=mg"]
    (record,) = json.loads(run_command("inspect", "custom.csv", *flags, "--json").out)["recordings"]
    assert (record["rows"], record["rate_hz"], record["duration_s"], record["gaps"]) == (
        4500,
        50,
        90,
        [],
    )
    assert "4,500 rows at 50 Hz" in run_command("inspect", "custom.csv", *flags).out
    run_command("convert", "custom.csv", *flags, "-o", "tidy.csv")
    assert (
        pl.read_csv("tidy.csv")
        .drop("subject", "recording")
        .with_columns(pl.col(float).round(6))
        .equals(held_out_samples)
    )


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train nowhere.csv -o m.bouts", "no file or directory nowhere.csv"),
        ("train people.parquet -o people.parquet", "must end in .bouts"),
        ("train people.parquet -o new.csv/m.bouts", "Cannot write"),
        ("train people.parquet -o m.bouts --recipe activty", "Did you mean 'activity'"),
        ("train people.parquet -o m.bouts --set window", "--set takes a name"),
        ("train people.parquet -o m.bouts --seed -1", "seed"),
        ("train people.parquet -o m.bouts --jobs 0", "jobs"),
        ("evaluate people.parquet --split column:fold", "no column 'fold'"),
        ("evaluate people.parquet --model MODEL --split time", "takes no split"),
        ("predict new.csv new.csv", "not a bouts model"),
        ("predict MODEL MODEL", "no table or format"),
        ("predict MODEL new.csv -o out.xlsx", "must end in .csv or .parquet"),
        ("predict MODEL new.csv -o new.csv", "would be overwritten"),
        ("predict MODEL . -o new.csv", "would be overwritten"),
        ("predict MODEL new.csv -o out.csv --set window=4s", "no setting"),
        ("predict MODEL new.csv -o out.csv --set time_unit=ms", "shorter than a window"),
        ("convert . -o people.parquet", "would be overwritten"),
        ("inspect new.csv --set timezone=Mars", "not a time zone"),
        ("demo nothing", "no demo"),
        ("predict MODEL new.csv --set sensors=all", "sensors are fixed"),
        ("predict MODEL new.csv --set channels=a,b,c", "channels are fixed"),
        ("evaluate new.csv --model MODEL --set sensors=all", "sensors are fixed"),
        ("inspect new.csv --set window=4s", "no setting for reading files"),
    ],
)
def test_invalid_input_exits_2_with_the_cause_and_changes_no_file(
    run_command, model_path, command, message
):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    output = run_command(*command.replace("MODEL", str(model_path)).split(), status=2)
    assert (message in output.err, output.out) == (True, ""), output.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train -o m.bouts --split sideways", "not a split"),
        ("train -o m.bouts --seed -1", "seed"),
        ("train -o m.bouts --jobs 0", "jobs"),
        ("train -o m.bouts --set windwo=4s", "Did you mean 'window'"),
        ("train -o m.bouts --set gyro_unit=rpm", "gyro_unit"),
        ("train -o m.bouts --no-evaluate --split time", "needs the evaluation"),
        ("evaluate --split sideways", "not a split"),
        ("evaluate --model MODEL --split time", "takes no split"),
        ("evaluate --model MODEL --set labels.nothing=1", "nothing"),
        ("predict MODEL --jobs 0", "jobs"),
        ("compare --vary windwo=1s,2s", "Did you mean 'window'"),
        ("compare --vary window=1s,2s --seed -1", "seed"),
        ("tune -o m.bouts --vary windwo=1s..2s", "Did you mean 'window'"),
        ("tune -o m.bouts --search guess", "search.method"),
        ("tune -o m.bouts --time-limit 10", "not a duration"),
        ("forecast --backtest-from soon", "soon"),
        ("segment --emission square", "emission"),
    ],
)
def test_options_are_validated_before_data_is_read(run_command, model_path, command, message):
    arguments = command.replace("MODEL", str(model_path)).split()
    stderr = run_command(*arguments, "missing.csv", status=2).err
    assert message in stderr
    assert "missing.csv" not in stderr


@pytest.fixture
def gyroscope_path(activity_samples):
    """Recordings with a gyroscope in deg/s, whose headings declare no unit."""
    gyroscope = {f"gyro_{axis}": 100 * pl.col(axis).diff().fill_null(0) for axis in "xyz"}
    activity_samples.with_columns(**gyroscope).write_parquet("imu.parquet")
    return "imu.parquet"


def test_sensors_is_a_reading_option_for_inspect_and_convert(run_command, gyroscope_path):
    axes = ["--set", "channels=x,y,z"]
    assert "Unread sensors: gyro" in run_command("inspect", gyroscope_path, *axes).out
    flags = [*axes, "--set", "sensors=all", "--set", "gyro_unit=deg/s"]
    stdout = run_command("inspect", gyroscope_path, *flags).out
    assert "Sensor gyro: angular velocity in rad/s (gyro_x, gyro_y, gyro_z)" in stdout
    assert "Unread sensors" not in stdout
    run_command("convert", gyroscope_path, *flags, "-o", "tidy.parquet")
    converted = pl.read_parquet("tidy.parquet").select("^gyro_x.*$").to_series()
    expected = pl.read_parquet(gyroscope_path)["gyro_x"].radians()
    assert converted.max() == pytest.approx(expected.max(), rel=1e-5)


def test_sensors_is_a_recipe_key_that_the_model_keeps(run_command, gyroscope_path):
    unit = ["--set", "gyro_unit=deg/s"]
    flags = ["--set", "sensors=all", *unit, *QUICK_FLAGS]
    run_command("train", gyroscope_path, "-o", "m.bouts", "--no-evaluate", *flags)
    assert any(name.startswith("gyro_") for name in bouts.load("m.bouts").feature_names)
    output = run_command("predict", "m.bouts", gyroscope_path, *unit, "--json")
    assert json.loads(output.out)["bouts"]
    assert "gyro" in run_command("predict", "m.bouts", "new.csv", status=2).err


@pytest.mark.parametrize(
    "command",
    [
        "train -o m.bouts",
        "evaluate",
        "compare --vary window=2s,4s",
        "tune -o m.bouts --vary classifier.rounds=5..10 --budget 2",
    ],
)
def test_the_note_on_unused_sensors_is_printed_once(run_command, gyroscope_path, command):
    output = run_command(*command.split(), gyroscope_path, "--set=features=mean", *QUICK_FLAGS)
    assert (output.out + output.err).count("--set sensors=all") == 1


def test_predict_names_detections_but_keeps_the_json_key(run_command):
    flags = ["--set", "events=walking", "--set", "alarm.name=walk", "--set", "smoothing=off"]
    run_command("train", "people.parquet", "-o", "m.bouts", "--no-evaluate", *flags, *QUICK_FLAGS)
    rows = json.loads(run_command("predict", "m.bouts", "new.csv", "--json").out)["falls"]
    stdout = run_command("predict", "m.bouts", "new.csv", "-o", "walks.csv").out
    assert stdout.startswith(f"Wrote {len(rows)} walk")


def test_control_characters_in_file_names_are_escaped(run_command, held_out_samples):
    held_out_samples.write_csv("\x1b]0;x\x07.csv")
    assert "\x1b" not in "".join(run_command("inspect", "*x*.csv"))


def test_help_imports_no_heavy_library():
    code = "import sys, bouts.cli; print({'numpy', 'polars', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_kernels_run_without_a_cache_directory():
    code = "import bouts; print(bouts.window_features([2, 3], 1, '2s', '2s', ['mean'])[0, -1])"
    environment = os.environ | {"NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True, env=environment) == "2.5\n"
    )
