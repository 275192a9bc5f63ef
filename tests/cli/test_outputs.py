"""Which files a command may replace, the order of its outputs, and failed writes."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import bouts
from bouts.report import evaluation, forecast, prediction

QUICK_FLAGS = "--set classifier=tree --set features=mean --set smoothing=off --jobs 1"
QUICK_SETTINGS = {"classifier": "tree", "features": "mean", "smoothing": "off"}
LEGACY_REPORT = (
    "<head></head><h2>How the data was split</h2><footer>Made with bouts 0.1.0.</footer>"
)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, write_file, model_path):
    monkeypatch.chdir(tmp_path)
    samples = bouts.simulate_activity(subjects=2, duration_s=90)
    samples.write_parquet("people.parquet")
    for (subject,), rows in samples.partition_by("subject", as_dict=True).items():
        write_file(f"recordings/{subject}.csv", rows.drop("subject", "label").write_csv())
        write_file(f"labels/{subject}.csv", "start,end,label\n0,40,sitting\n40,90,walking\n")
    counts = bouts.simulate_outbreak(2, 60)
    write_file("cases.csv", counts.select("location", "time", "cases").write_csv())
    write_file("weather/rain.csv", counts.select("location", "time", "rain").write_csv())
    write_file("population.csv", counts.select("location", "population").unique().write_csv())
    rows = "".join(f"{1_700_000_000 * 10**9 + n * 10**7},{n / 100},{{z}},0,0\n" for n in range(300))
    for name, z in (("Accelerometer", 0.1), ("Gravity", 9.8), ("Gyroscope", 0.2)):
        write_file(f"export/{name}.csv", "time,seconds_elapsed,z,y,x\n" + rows.format(z=z))
    write_file("export/Metadata.csv", "version,platform,standardisation\n3,android,false\n")
    write_file("m.bouts", model_path.read_bytes())
    write_file("recipe.html", (Path(bouts.__file__).parent / "recipes/activity.toml").read_text())
    Path("soft.csv").symlink_to("labels/simulated-1.csv")
    Path("hard.csv").hardlink_to("labels/simulated-1.csv")
    Path("model.html").hardlink_to("m.bouts")
    Path("data.html").symlink_to("people.parquet")
    Path("page.html").symlink_to("out.csv")


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict m.bouts recordings --labels labels/*.csv -o labels/simulated-1.csv", "an input"),
        ("predict m.bouts recordings --labels labels -o soft.csv", "an input"),
        ("predict m.bouts recordings --labels labels -o hard.csv", "an input"),
        ("predict m.bouts recordings --report model.html", "an input"),
        ("predict m.bouts recordings -o out.csv --report page.html", "one file"),
        ("convert recordings --labels labels -o labels/simulated-2.csv", "an input"),
        ("convert labels -o labels/simulated-2.csv", "an input"),
        ("convert cases.csv --covariates weather/rain.csv -o weather/rain.csv", "an input"),
        ("convert cases.csv --population population.csv -o population.csv", "an input"),
        ("convert export -o export/Gravity.csv", "an input"),
        ("convert export -o export/Gyroscope.csv", "an input"),
        ("convert export/Accelerometer.csv -o export/Gravity.csv", "an input"),
        ("forecast cases.csv --covariates weather -o weather/rain.csv", "an input"),
        ("inspect *.parquet --report data.html", "an input"),
        ("evaluate people.parquet --recipe recipe.html --report recipe.html", "an input"),
        ("evaluate people.parquet --model m.bouts --report model.html", "an input"),
        ("compare recordings --labels labels --vary window=2s,4s -o hard.csv", "an input"),
        ("segment recordings -o recordings/simulated-2.csv", "an input"),
        ("segment recordings --save m.bouts --report model.html", "one file"),
        ("summarize labels -o soft.csv", "an input"),
        ("train people.parquet -o recipe.bouts", "not an earlier report"),
        ("tune people.parquet -o recipe.bouts", "not an earlier report"),
    ],
)
def test_a_conflicting_output_is_rejected_before_any_computation(run_command, command, message):
    before = read_all_files()
    stderr = run_command(*command.split(), status=2).err
    assert message in stderr
    assert set(stderr.splitlines()[:-1]) <= {"Reading..."}
    assert read_all_files() == before


def test_python_functions_do_not_replace_the_files_of_a_dataset():
    before, data = read_all_files(), bouts.read("recordings", "labels")
    calls = [
        lambda: bouts.convert(data, "hard.csv"),
        lambda: bouts.convert("recordings", "soft.csv", "labels"),
        lambda: bouts.inspect(data, report="labels/simulated-2.csv"),
        lambda: bouts.train(list(data), report="recordings/simulated-1.csv"),
        lambda: bouts.predict("m.bouts", data, report="m.bouts"),
        lambda: bouts.summarize("labels", report="hard.csv"),
    ]
    for call in calls:
        with pytest.raises(bouts.InputError, match="is an input"):
            call()
    with pytest.raises(bouts.InputError, match="one file"):
        bouts.tune(data, journal="a.html", report="a.html")
    assert read_all_files() == before


def test_outputs_in_the_data_directory_can_be_written_again(run_command):
    command = "predict m.bouts recordings -o recordings/bouts.csv --report recordings/r.html"
    run_command(*command.split())
    expected = pl.read_csv("recordings/bouts.csv")
    assert "Skipped bouts.csv" in run_command(*command.split()).err
    assert pl.read_csv("recordings/bouts.csv").equals(expected)


def test_the_default_report_replaces_only_that_of_the_same_model(run_command):
    def train(name, status=0):
        run_command(*f"train people.parquet -o {name} {QUICK_FLAGS}".split(), status=status)

    train("a&b.bouts")
    Path("a&b.bouts").unlink()
    train("a&b.bouts")
    Path("a&b.html").rename("m.html")
    train("m.bouts", status=2)
    Path("old.html").write_text(LEGACY_REPORT)
    train("old.bouts", status=2)
    Path("m.bouts").rename("old.bouts")
    train("old.bouts")
    assert Path("old.html").read_text() != LEGACY_REPORT


def test_demo_replaces_only_the_files_of_an_earlier_demo(run_command, write_file):
    path = write_file("demo/simulated-counts.csv", "the user's")
    assert "not from an earlier demo" in run_command("demo", "outbreak", "-o", "demo", status=2).err
    assert path.read_text() == "the user's"
    path.unlink()
    for _ in range(2):
        run_command("demo", "outbreak", "-o", "demo", "--jobs", 1)


def raise_disk_full(*_, **__):
    raise OSError(errno.ENOSPC, "Cannot write the page: No space left on device.")


@pytest.mark.parametrize(
    ("command", "output"),
    [
        (f"train people.parquet {QUICK_FLAGS}", "new.bouts"),
        (
            f"tune people.parquet --vary window=2s,4s --budget 2 --split time {QUICK_FLAGS}",
            "t.bouts",
        ),
        ("predict m.bouts recordings --report r.html", "bouts.csv"),
        ("forecast cases.csv --report r.html", "forecast.csv"),
    ],
)
def test_a_failed_report_keeps_the_model_or_table(run_command, monkeypatch, command, output):
    for module in (evaluation, forecast, prediction):
        monkeypatch.setattr(module, "write_page", raise_disk_full)
    result = run_command(*command.split(), "-o", output, "--json", status=2)
    assert (result.out, "Error: Cannot write the page" in result.err) == ("", True)
    assert f"Saved before the error: {output}\n" in result.err
    assert bouts.load(output).classes if output.endswith(".bouts") else len(pl.read_csv(output))


def test_train_returns_the_model_if_its_report_fails(monkeypatch):
    monkeypatch.setattr(evaluation, "write_page", raise_disk_full)
    with pytest.warns(bouts.InputWarning, match="no report.*No space left"):
        assert bouts.train("people.parquet", settings=QUICK_SETTINGS, report="r.html").scores


def test_a_write_error_names_the_file():
    code = (
        "import resource, bouts.cli; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)); "
        "bouts.cli.main(['convert', 'people.parquet', '-o', 'tidy.csv'])"
    )
    before = read_all_files()
    process = subprocess.run([sys.executable, "-B", "-c", code], capture_output=True, check=False)
    assert process.stderr.endswith(b"Error: Cannot write tidy.csv: File too large.\n")
    assert (process.returncode, read_all_files()) == (2, before)


@pytest.mark.parametrize(
    ("name", "status"), [("SIGHUP", 128 + signal.SIGHUP), ("SIGKILL", -signal.SIGKILL)]
)
def test_a_signal_during_a_write_leaves_no_partial_file(name, status):
    if name == "SIGKILL" and not hasattr(os, "O_TMPFILE"):
        pytest.skip("needs unnamed temporary files")
    code = (
        "import os, signal, bouts.cli; signal.signal(signal.SIGHUP, signal.SIG_DFL); "
        f"os.fsync = lambda _: signal.raise_signal(signal.{name}); "
        "bouts.cli.main(['convert', 'people.parquet', '-o', 'cases.csv'])"
    )
    before = read_all_files()
    process = subprocess.run([sys.executable, "-B", "-c", code], capture_output=True, check=False)
    assert (process.returncode, read_all_files()) == (status, before)
