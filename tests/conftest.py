import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import bouts
from bouts.cli import main
from bouts.estimators.registry import CLASSIFIERS

# The first example of a test may compile kernels, so none has a deadline.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("BOUTS_EXAMPLES", 40)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

GENERAL_CLASSIFIERS = [name for name in CLASSIFIERS if name != "two-thresholds"]
QUICK_SETTINGS = {"classifier.rounds": 25, "smoothing.always": True}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI everything is installed, so a skip would hide a failure."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session")
def shared_directory():
    directory = Path(os.environ.get("BOUTS_SHARED", Path(__file__).parents[2] / "shared")).resolve()
    if not (directory / "data").is_dir():
        pytest.skip("needs the real recordings: set BOUTS_SHARED to their directory")
    return directory


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on the PATH")
    arguments = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=arguments)


@pytest.fixture(scope="session")
def activity_samples():
    return bouts.simulate_activity(subjects=4, duration_s=240, seed=1)


@pytest.fixture(scope="session")
def held_out_samples():
    return bouts.simulate_activity(subjects=1, duration_s=90, seed=7).drop("subject")


@pytest.fixture(scope="session")
def model(activity_samples):
    return bouts.train(activity_samples, settings=QUICK_SETTINGS)


@pytest.fixture(scope="session")
def model_path(model, tmp_path_factory):
    model.save(path := tmp_path_factory.mktemp("model") / "m.bouts")
    return path


@pytest.fixture
def write_file(tmp_path):
    """Write text or bytes to a file of that name, and return its path."""

    def write_file(name, content, encoding="utf-8"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return write_file


@pytest.fixture
def run_command(capsys):
    """Run a command, check its exit status, and return what it output."""

    def run_command(*arguments, status=0):
        with pytest.raises(SystemExit) as exit_info:
            main(list(map(str, arguments)))
        output = capsys.readouterr()
        assert exit_info.value.code == status, output.err
        return output

    return run_command
