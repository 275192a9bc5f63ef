import html
import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import bouts
from tests.conftest import QUICK_SETTINGS

SCRIPT = "</text></svg><script>document.title='ran'</script>"
HOSTILE_LABELS = {
    "walking": SCRIPT,
    "sitting": "=1+1",
    "lying": r"$\frac$ 寝る",
    "running": "_{{7*7}}",
}


@pytest.fixture(scope="module")
def page_directory(activity_samples, tmp_path_factory):
    page_directory = tmp_path_factory.mktemp("pages")
    samples = activity_samples.with_columns(
        pl.col("label").replace(HOSTILE_LABELS), subject="<b>$" + pl.col("subject") + "$"
    )
    data = bouts.read(samples)
    model = bouts.train(data, settings=QUICK_SETTINGS, report=page_directory / "evaluation.html")
    bouts.inspect(data, report=page_directory / "inspection.html")
    bouts.predict(model, data, report=page_directory / "prediction.html")
    fall_samples = bouts.simulate_falls(3, 24).with_columns(subject="<b>$" + pl.col("subject"))
    # The relabelled jumps become missed events, and falls of the unlisted kind false alarms.
    kinds = np.resize(list(HOSTILE_LABELS.values()), len(fall_samples) // 800).repeat(800)
    is_fall = pl.col("label").is_in(["fall", "jumping"])
    fall_samples = fall_samples.with_columns(label=pl.when(is_fall).then(pl.Series(kinds)))
    rules, settings = bouts.load("falls"), {"events": list(HOSTILE_LABELS.values())[:3]}
    bouts.evaluate(fall_samples, rules, settings=settings, report=page_directory / "detection.html")
    detector = bouts.train(fall_samples, "falls", settings={"events": "*", "classifier.trees": 30})
    bouts.predict(detector, fall_samples, report=page_directory / "falls.html")
    arms = bouts.simulate_rotation(2, rotations=4).with_columns(
        pl.col("label").replace(
            {f"rotation {n}": name for n, name in enumerate(HOSTILE_LABELS.values(), 1)}
        ),
        subject=pl.lit("<b>$simulated-"),
    )
    bouts.segment(arms, per_recording=True, report=page_directory / "segmentation.html")
    herd = bouts.simulate_herd().with_columns(
        pl.col("label").replace({"feeding": SCRIPT}), subject="<b>$" + pl.col("subject")
    )
    extra_bouts = herd.head(3).with_columns(
        subject=pl.lit("b"), label=pl.Series(list(HOSTILE_LABELS.values())[1:])
    )
    bouts.summarize([herd, extra_bouts], report=page_directory / "herd.html")
    locations = {
        f"simulated-{n}": name
        for n, name in enumerate([*HOSTILE_LABELS.values(), "<b>$simulated-"], 1)
    }
    counts = bouts.simulate_outbreak(5, 130).with_columns(pl.col("location").replace(locations))
    bouts.forecast(counts, backtest_from="2021-03-01", report=page_directory / "forecast.html")
    renames = dict(
        zip(("sleeping", "out", "cooking", "eating"), HOSTILE_LABELS.values(), strict=True)
    )
    home = bouts.simulate_home(6).with_columns(
        pl.col("label").replace(renames), recording=pl.lit("<b>$simulated-")
    )
    bouts.evaluate(
        home, "home", settings={"classifier.rounds": 5}, report=page_directory / "home.html"
    )
    return page_directory


@pytest.mark.parametrize(
    ("name", "min_figure_count"),
    [
        ("evaluation", 6),
        ("prediction", 4),
        ("inspection", 4),
        ("detection", 8),
        ("falls", 20),
        ("segmentation", 6),
        ("herd", 13),
        ("forecast", 6),
        ("home", 5),
    ],
)
@pytest.mark.parametrize("width", [390, 1280])
def test_page_is_self_contained_fits_the_viewport_and_escapes_names(
    browser, page_directory, name, min_figure_count, width
):
    page, requests, errors = browser.new_page(viewport={"width": width, "height": 800}), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.goto((page_directory / f"{name}.html").as_uri())
    assert (
        len([url for url in requests if not url.startswith("data:")]),
        errors,
        page.locator("script").count(),
    ) == (1, [], 0)
    assert page.locator("svg, img").count() >= min_figure_count
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    text = page.inner_text("body")
    assert all(label in text for label in [*HOSTILE_LABELS.values(), "<b>$simulated-"])


def test_evaluation_starts_with_the_headline_and_the_leakage_free_score(activity_samples, tmp_path):
    scores = bouts.evaluate(
        activity_samples, split="shuffled", settings=QUICK_SETTINGS, report=tmp_path / "r.html"
    )
    text = (tmp_path / "r.html").read_text()
    expected_order = [
        f"Macro F1 is {scores.macro_f1:.3f}",
        f"honest score is {scores.honest['macro_f1']:.3f}",
    ]
    expected_order += [
        "Scores by subject",
        "Confusion matrix",
        "How the data was split",
        "ROC curves",
        "Important features",
        "Timelines",
    ]
    assert sorted(expected_order, key=text.index) == expected_order


def test_page_size_is_bounded_for_a_long_recording(model, tmp_path):
    for minutes in (10, 300):
        bouts.predict(
            model, bouts.simulate_activity(1, 60 * minutes), report=tmp_path / f"{minutes}.html"
        )
    assert (tmp_path / "300.html").stat().st_size < 600_000


def read_text(path):
    """Return the text of a page, without its style sheet and its tags."""
    return html.unescape(re.sub(r"(?s)<style.*?</style>|<[^>]*>", "", path.read_text()))


@pytest.fixture(scope="module")
def gyroscope_samples(activity_samples):
    rates = {f"gyro_{axis}": 3 * pl.col(axis).diff().fill_null(0) for axis in "xyz"}
    return activity_samples.with_columns(**rates)


def test_fall_reports_name_falls_and_carry_the_warning(page_directory):
    assert "Missed falls" in read_text(page_directory / "detection.html")
    for name in ("detection", "falls"):
        assert "not a medical device" in read_text(page_directory / f"{name}.html")


@pytest.mark.parametrize(
    ("settings", "noun"), [({}, "event"), ({"alarm.name": "climb"}, "'climb' event")]
)
def test_other_detectors_are_not_reported_as_falls(gyroscope_samples, tmp_path, settings, noun):
    settings = settings | {"events": "stairs", "sensors": "all", "classifier.rounds": 10}
    model = bouts.train(gyroscope_samples, settings=settings, report=tmp_path / "scores.html")
    bouts.predict(model, gyroscope_samples, report=tmp_path / "rows.html")
    evaluation, prediction = read_text(tmp_path / "scores.html"), read_text(tmp_path / "rows.html")
    assert f"Missed {noun}s" in evaluation
    assert f"Each {noun}" in prediction
    assert not re.search(r"(?i)\bfalls?\b|medical", evaluation + prediction)
    assert "acceleration (g) from -1.5 to 4; gyro: angular velocity (rad/s) from" in prediction


def test_detection_report_works_without_the_channels_x_y_z(activity_samples, tmp_path):
    samples = activity_samples.rename({axis: f"wrist_{axis}" for axis in "xyz"})
    settings = {"events": "stairs", "sensors": "all", "classifier.rounds": 10}
    model = bouts.train(samples, settings=settings, evaluate=False)
    bouts.predict(model, samples, report=tmp_path / "r.html")
    assert "acceleration (g) from -1.5 to 4." in read_text(tmp_path / "r.html")


def test_threshold_section_is_drawn_only_for_the_two_threshold_classifier(tmp_path):
    collars, path = bouts.simulate_collars(2), tmp_path / "r.html"
    bouts.evaluate(collars, bouts.load("cattle-2017"), report=path)
    assert "The two thresholds" in read_text(path)
    settings = {"window": "1min", "classifier": "tree"}
    bouts.evaluate(collars, "cattle-2017", settings=settings, report=path)
    assert "The two thresholds" not in read_text(path)


def test_inspection_lists_read_and_unread_sensors(gyroscope_samples, tmp_path):
    path = tmp_path / "r.html"
    bouts.inspect(bouts.read(gyroscope_samples, sensors="all"), report=path)
    assert "gyro (rad/s)" in read_text(path)
    data = bouts.read(gyroscope_samples)
    recordings = tuple(replace(recording, unread_sensors=("ankle",)) for recording in data)
    bouts.inspect(bouts.Dataset(recordings), report=path)
    assert "ankle (not read)" in read_text(path)
