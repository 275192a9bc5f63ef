"""Run the docs' code blocks on simulated files, and compare the output that the pages quote."""

import io
import re
import runpy
import shlex
import shutil
import zipfile
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import polars as pl
import pytest

import bouts
from bouts.estimators.registry import CLASSIFIERS
from bouts.features.registry import FAMILIES
from tests import loggers
from tests.live.harness import TOKEN, Receiver, Service

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
TUTORIAL = DOCS / "tutorial.md"
BOUT_COLUMNS = ["subject", "recording", "start", "end", "label", "confidence", "decided_at"]


class CodeBlock(NamedTuple):
    """A fenced block, and the output that a `text` block directly after it quotes."""

    language: str
    code: str
    quoted_output: str


def parse_code_blocks(page, *languages):
    pattern = r"```(\w*)\n(.*?)```\n(?:\n```text\n(.*?)```)?"
    blocks = map(CodeBlock._make, re.findall(pattern, page.read_text(), re.DOTALL))
    return [block for block in blocks if block.language in languages]


def split_commands(code):
    commands = (shlex.split(line, comments=True) for line in code.replace("\\\n", " ").splitlines())
    return list(filter(None, commands))


def parse_bouts_commands(page):
    """Return the arguments of each `bouts` command in the page's shell blocks."""
    commands = split_commands("".join(block.code for block in parse_code_blocks(page, "sh")))
    return [arguments for program, *arguments in commands if program == "bouts"]


def assert_output_contains(output, quoted_output):
    """Require the quoted lines in the output, in order. A line `...` stands for any lines."""
    position, output = 0, f"\n{output}"
    for excerpt in filter(None, quoted_output.split("...\n")):
        position = output.find(f"\n{excerpt}", position)
        assert position >= 0, f"The page quotes:\n{excerpt}\nbut the output is:{output}"


def assert_is_report(path):
    html = Path(path).read_text()
    assert html.rstrip().endswith("</html>")
    assert "<svg" in html or "<table" in html


def assert_command_results(arguments, stdout):
    """Check the files that a command names, or what it prints if it writes none."""
    command, values = arguments[0], dict(pairwise(arguments))
    if "--report" in values:
        assert_is_report(values["--report"])
    if command == "demo":
        reports = list(Path(values.get("-o", "bouts-demo")).glob("*.html"))
        assert reports
        for path in reports:
            assert_is_report(path)
    elif command in ("train", "tune"):
        scores = bouts.load(values["-o"]).scores
        assert scores.format_summary()[0] in stdout
        assert_is_report(Path(values["-o"]).with_suffix(".html"))
        if "logger.cwa" not in arguments:  # its labels are unrelated to its samples
            assert scores.macro_f1 > scores.baseline["macro_f1"]
    elif "--save" in values:
        assert isinstance(bouts.load(values["--save"]), bouts.Segmenter)
    elif command == "predict":
        table = pl.read_csv(values.get("-o") or io.StringIO(stdout))
        assert table.columns[: len(BOUT_COLUMNS)] == BOUT_COLUMNS
        # export.zip has everyday activities and no fall.
        assert table.is_empty() == (arguments[1] == "falls")
    elif "-o" in values:
        assert len(pl.read_csv(values["-o"])) > 1
    else:
        expected_patterns = {
            "inspect": r"4 recordings of 4 subjects",
            "evaluate": r"[1-9][\d.]*% of \d+ falls",
            "compare": r"(?s)(?=.*forest)(?=.*svm)(?=.*mlp)",
            "summarize": r"sleeping +[6-9]\.\d",
            "forecast": r"persistence",
            "replay": r"[1-9][\d,]* (samples|rows|messages)",
        }
        assert re.search(expected_patterns[command], stdout), stdout


def write_activity_files(directory, samples):
    """Write `recordings/`, their `labels.csv`, and the last subject's samples as `export.zip`."""
    (directory / "recordings").mkdir()
    for (subject,), subject_samples in samples.partition_by("subject", as_dict=True).items():
        subject_samples.write_csv(directory / f"recordings/{subject}.csv")
    spans = samples.group_by("subject", "label", pl.col("label").rle_id().alias("bout"))
    spans = spans.agg(start=pl.min("time"), end=pl.max("time")).drop("bout").drop_nulls()
    spans.write_csv(directory / "labels.csv")
    with zipfile.ZipFile(directory / "export.zip", "w") as archive:
        archive.writestr("export.csv", subject_samples.drop("label").write_csv())


def write_fall_clips(directory):
    """Write `clips/`, labelled by their file names, and `other/`, labelled by a column."""
    episodes = bouts.simulate_falls(6, 12).with_columns(trial=(pl.col("time") // 16).cast(int))
    for (subject, trial), clip in episodes.partition_by("subject", "trial", as_dict=True).items():
        label = ("FOL", "FKL")[trial % 2] if "fall" in clip["label"] else "ADL"
        subject_number = int(subject[-1])
        clip = clip.drop("subject", "trial", "label")
        if subject_number < 5:
            clip_directory = directory / "clips"
        else:
            clip_directory, clip = directory / "other", clip.with_columns(label=pl.lit(label))
        clip_directory.mkdir(exist_ok=True)
        clip.write_csv(clip_directory / f"{label}_{subject_number}_{trial}.csv")


def write_home_assistant_history(path, events):
    """Write `events` as a history export, with their labels as the states of a dropdown helper."""
    label_changes = events.filter(pl.col("label").ne_missing(pl.col("label").shift()))
    states = label_changes.select("time", sensor=pl.lit("input_select.activity"), value="label")
    rows = pl.concat([events.select("time", "sensor", "value"), states.drop_nulls()])
    timestamps = pl.col("time").dt.strftime("%FT%T%.3fZ")
    rows.select(entity_id="sensor", state="value", last_changed=timestamps).write_csv(path)


def write_logger_files(directory):
    """Write `logger.cwa`, which starts at 11:15, and its labels `boris.csv`."""
    blocks = loggers.encode_cwa_blocks(loggers.simulate_counts(24_000), first_block=33_760)
    (directory / "logger.cwa").write_bytes(loggers.encode_cwa_header() + blocks)
    spans = [f"{('sit', 'walk')[n % 2]},{10 * n},{10 * n + 10}\n" for n in range(24)]
    (directory / "boris.csv").write_text("".join(["Behavior,Start (s),Stop (s)\n", *spans]))


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory, activity_samples):
    """A directory with the input files that the reference pages name."""
    directory = tmp_path_factory.mktemp("docs")
    write_activity_files(directory, activity_samples)
    write_fall_clips(directory)
    write_home_assistant_history(directory / "history.csv", bouts.simulate_home(8))
    write_home_assistant_history(directory / "later.csv", bouts.simulate_home(3, seed=1))
    write_logger_files(directory)
    return directory


@pytest.fixture
def working_directory(input_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(input_directory, tmp_path, dirs_exist_ok=True))
    return tmp_path


def test_tutorial_runs_and_prints_the_quoted_output(run_command, tmp_path, monkeypatch, capsys):
    def run_shell_command(program, *arguments):
        if program == "bouts":
            return run_command(*arguments).out
        if program == "head":
            _, line_count, path = arguments
            return "".join(Path(path).read_text().splitlines(keepends=True)[: int(line_count)])
        if program == "cd":
            monkeypatch.chdir(*arguments)
        else:
            assert program == "python"
            runpy.run_path(str(ROOT.joinpath(*arguments)), run_name="__main__")
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    namespace = {}
    for block in parse_code_blocks(TUTORIAL, "sh", "python"):
        if block.language == "sh":
            output = "".join(run_shell_command(*words) for words in split_commands(block.code))
        else:
            exec(block.code, namespace)
            output = capsys.readouterr().out
        assert_output_contains(output, block.quoted_output)

    for name in ("inspect", "first", "aligned", "gyro", "eli", "python"):
        assert_is_report(f"{name}.html")
    report_text = Path("aligned.html").read_text()
    for section in ("How the data was split", "Confusion matrix", "Scores by subject", "Timelines"):
        assert f"| {section} |" in TUTORIAL.read_text()
        assert f"<h2>{section}</h2>" in report_text
    for path in ("ana.png", "eli.png"):
        assert Path(path).read_bytes().startswith(b"\x89PNG")

    offset, aligned, gyro = (bouts.load(f"{n}.bouts").scores for n in ("first", "aligned", "gyro"))
    assert aligned.macro_f1 > offset.macro_f1 + 0.25
    assert gyro.per_class["turning"]["f1"] > aligned.per_class["turning"]["f1"] + 0.25
    assert namespace["model"].scores == gyro
    assert namespace["table"]["label"].equals(pl.read_csv("eli.csv")["label"])


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page != TUTORIAL and parse_bouts_commands(page)],
    ids=lambda page: page.name,
)
def test_page_commands_produce_results(page, working_directory, run_command, monkeypatch, request):
    monkeypatch.setenv("BOUTS_TOKEN", TOKEN)
    if page.name == "rotations.md":
        source = request.getfixturevalue("shared_directory") / "data/mocap-arm/raw/05_14.bvh"
        for name in ("walk.bvh", "another.bvh"):
            shutil.copy(source, name)
    receiver = Receiver()
    request.addfinalizer(receiver.server.shutdown)
    # Each option that takes another machine's address gets one on the loopback interface.
    local_values = {"--host": "127.0.0.1", "--notify": receiver.url}
    for arguments in parse_bouts_commands(page):
        if "--cluster" in arguments:
            from distributed import LocalCluster

            cluster = LocalCluster(
                1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
            )
            request.addfinalizer(cluster.close)
            local_values["--cluster"] = cluster.scheduler_address
        pairs = zip(["", *arguments], arguments, strict=False)
        arguments = [local_values.get(previous, argument) for previous, argument in pairs]
        if arguments[0] == "serve":
            service = Service(working_directory, *arguments[2:], model=arguments[1]).start()
            request.addfinalizer(service.kill)
            local_values["--to"] = service.url
        else:
            assert_command_results(arguments, run_command(*arguments).out)


@pytest.mark.parametrize(
    "path", ["README.md", "docs/python.md", "docs/scores.md", "docs/cattle.md"]
)
def test_page_python_blocks_print_the_quoted_output(path, working_directory, capsys):
    blocks, namespace = parse_code_blocks(ROOT / path, "python"), {}
    assert blocks
    for block in blocks:
        exec(block.code, namespace)
        assert_output_contains(capsys.readouterr().out, block.quoted_output)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_have_a_target(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_architecture_extensions_need_only_a_registry_entry(
    activity_samples, tmp_path, monkeypatch
):
    namespace = {}
    for block in parse_code_blocks(DOCS / "architecture.md", "python"):
        exec(block.code, namespace)
    monkeypatch.setitem(FAMILIES, "swing", namespace["FEATURES"])
    monkeypatch.setitem(CLASSIFIERS, "ridge", namespace["Ridge"])
    settings = {"features": "swing,mean,std", "classifier": "ridge"}
    model = bouts.train(activity_samples, settings=settings)
    assert model.feature_names[0] == "x_net_change"
    assert model.scores.accuracy > 2 * model.scores.baseline["accuracy"]
    model.save(path := tmp_path / "m.bouts")
    assert bouts.load(path).predict(activity_samples).equals(model.predict(activity_samples))
