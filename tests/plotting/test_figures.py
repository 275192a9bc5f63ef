import io
import sys
import tracemalloc
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from subprocess import run

import matplotlib
import numpy as np
import polars as pl
import pytest
from matplotlib.colors import to_hex
from matplotlib.dates import num2date
from matplotlib.text import Text

import bouts
from bouts.data.labels import Labels

HOSTILE_LABELS = {"walking": r"$\frac$", "sitting": "_hidden", "lying": "<b>a & b"}


def get_texts(figure):
    """Render `figure`, and return all its texts."""
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    return {text.get_text() for text in figure.findobj(Text) if text.get_visible()}


def get_titles(figure):
    return [title for axes in figure.axes if (title := axes.get_title(loc="left"))]


def get_drawn_spans(figure):
    """Return (row, start, end, label) for each coloured span of the last axes."""
    legend = figure.legends[0]
    labels = {
        to_hex(patch.get_facecolor()): text.get_text()
        for patch, text in zip(legend.legend_handles, legend.get_texts(), strict=True)
    }
    return [
        (row, round(box.x0, 1), round(box.x1, 1), labels[to_hex(color)])
        for row, collection in enumerate(figure.axes[-1].collections)
        for path, color in zip(collection.get_paths(), collection.get_facecolors(), strict=True)
        if color[3] and (box := path.get_extents())
    ]


@pytest.fixture(scope="module")
def dataset(activity_samples):
    return bouts.read(activity_samples.with_columns(pl.col("label").replace(HOSTILE_LABELS)))


@pytest.fixture(scope="module")
def forecast():
    names = {f"simulated-{n}": name for n, name in enumerate(HOSTILE_LABELS.values(), 1)}
    counts = bouts.simulate_outbreak(3, 60).with_columns(pl.col("location").replace(names))
    return bouts.forecast(counts, horizon=2)


@pytest.fixture(scope="module")
def plot_functions(dataset, forecast):
    model = bouts.train(dataset, settings={"classifier.rounds": 5})
    table = model.predict(dataset)
    return {
        "dataset": dataset.plot,
        "scores": model.scores.plot,
        "forecast": forecast.plot,
        "bouts": lambda: bouts.plot_bouts(table),
    }


@pytest.mark.parametrize("name", ["dataset", "scores", "forecast", "bouts"])
def test_plot_shows_names_literally_and_restores_rc_params(plot_functions, name):
    with matplotlib.rc_context({"font.size": 20, "axes.facecolor": "black"}):
        expected = dict(matplotlib.rcParams.copy())
        texts = get_texts(plot_functions[name]())
        assert dict(matplotlib.rcParams.copy()) == expected
    assert texts >= set(HOSTILE_LABELS.values())


@pytest.mark.parametrize("setup", ["", "shell.enable_matplotlib('inline')"])
def test_ipython_displays_a_figure_exactly_once(setup):
    pytest.importorskip("IPython")
    script = f"""
import sys
from IPython.core.interactiveshell import InteractiveShell
shell, images = InteractiveShell.instance(), []
shell.enable_gui = lambda gui=None: None
shell.displayhook.write_format_data = lambda data, metadata=None: images.append("image/png" in data)
shell.display_pub.publish = lambda data, **options: images.append("image/png" in data)
{setup}
shell.run_cell("import bouts; bouts.plot_bouts(bouts.simulate_herd(cows=1, days=1))").raise_error()
assert images == [True], images
assert ("matplotlib.pyplot" in sys.modules) == {bool(setup)}
"""
    result = run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_dataset_plot_gives_each_unit_its_own_axes(held_out_samples):
    rates = {f"gyro_{axis}": pl.col(axis).diff().fill_null(0) for axis in "xyz"}
    samples = held_out_samples.with_columns(**rates, pressure=1000 + pl.col("x"))
    data = bouts.read(samples, sensors="all", channels=["x", "y", "z", *rates, "pressure"])
    expected = ["acceleration (g)", "gyro: angular velocity (rad/s)", "pressure"]
    assert get_titles(data.plot()) == expected
    assert get_titles(data.plot(channels="gyro_y")) == expected[1:2]


def test_dataset_plot_selects_recordings_by_index_name_or_subject(dataset):
    names = ["a", "b", "c", "d"]
    dataset = bouts.Dataset(tuple(replace(dataset[i], name=name) for i, name in enumerate(names)))
    assert dataset.plot("simulated-2").texts[0].get_text() == "b (subject simulated-2)"
    for selection, expected in [(None, names), (-1, names[-1:]), ([names[2], 0], names[2::-2])]:
        titles = [text.get_text().split()[0] for text in dataset.plot(selection).texts]
        assert titles == expected
    many = bouts.Dataset(dataset.recordings * 3)
    assert many.plot().texts[-1].get_text().startswith("Showing 6 of 12 recordings")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recording": 4}, "no recording 4"),
        ({"recording": "nobody"}, "no recording 'nobody'"),
        ({"recording": []}, "empty list"),
        ({"channels": "w"}, "lacks the channels w"),
        ({"start": "1h"}, "select no part"),
        ({"start": "soon"}, "start='soon' is not"),
        ({"end": "2024-05-01"}, "has no dates"),
    ],
)
def test_dataset_plot_rejects_invalid_arguments(dataset, options, message):
    with pytest.raises(bouts.InputError, match=message):
        dataset.plot(**options)


@pytest.mark.parametrize(
    "start",
    [
        30,
        "30s",
        timedelta(seconds=30),
        "2024-05-01 10:00:30",
        datetime(2024, 5, 1, 8, 0, 30, 0, UTC),
    ],
)
def test_dataset_plot_limits_the_interval_in_local_time(held_out_samples, start):
    origin = pl.datetime(2024, 5, 1, 10, time_zone="Europe/Paris")
    times = origin + pl.duration(milliseconds=20 * pl.int_range(pl.len()))
    figure = bouts.read(held_out_samples.with_columns(time=times)).plot(start=start, end="1min")
    limits = [f"{num2date(x + 1e-8):%H:%M:%S}" for x in figure.axes[0].get_xlim()]
    assert limits == ["10:00:30", "10:01:00"]


def test_dataset_plot_keeps_a_spike_and_a_gap_in_bounded_memory(dataset):
    chunk_size, chunk_count, step_ns = 20_000, 200, dataset[0].step_ns

    def load_chunks(channels):
        for index in [*range(50), *range(60, chunk_count)]:
            values = np.ones((chunk_size, len(channels)))
            values[7] = 9 if index == 123 else 1
            yield bouts.Chunk((index * chunk_size + np.arange(chunk_size)) * step_ns, values)

    end_ns = chunk_size * chunk_count * step_ns
    recording = replace(dataset[0], loader=load_chunks, start_ns=0, end_ns=end_ns, labels=Labels())
    dataset.plot(0)  # imports are not measured
    tracemalloc.start()
    figure = bouts.Dataset((recording,)).plot()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    paths = figure.axes[0].collections[0].get_paths()
    assert peak_bytes < 10e6  # the samples take 128 MB
    assert [path.get_extents().y1 for path in paths] == [1, 9]


def test_dataset_plot_marks_an_isolated_sample(dataset):
    figure = dataset.plot(0, start=1, end=1.01)
    assert [len(line.get_xdata()) for line in figure.axes[0].lines] == [1, 1, 1]


def test_dataset_plot_shows_events_for_a_home_and_cases_for_counts():
    home = bouts.read(bouts.simulate_home(2))
    assert home.plot().axes[0].patches[0].get_data().values.sum() == home.row_count
    sensor = home[0].channels[0]
    counts = home.plot(channels=sensor).axes[0].patches[0].get_data().values
    assert counts.sum() == (home[0].events["sensor"] == sensor).sum()
    outbreak = bouts.read(bouts.simulate_outbreak(2, 30))
    assert get_titles(outbreak.plot()) == ["cases", "cases"]
    assert get_titles(outbreak.plot(0, channels=["cases", "rain"])) == ["cases", "rain"]


def test_scores_of_a_loaded_model_plot_the_stored_values(model_path):
    scores = bouts.load(model_path).scores
    matrix_axes, f1_axes = scores.plot().axes
    percentages = [
        100 * cell / sum(row) for row in scores.confusion["matrix"] for cell in row if cell
    ]
    drawn = [float(text.get_text().strip("<%")) for text in matrix_axes.texts]
    assert drawn == pytest.approx(percentages, abs=1)
    expected = [values["f1"] for values in scores.per_class.values()]
    assert [bar.get_width() for bar in f1_axes.patches] == expected


def test_detector_scores_plot_the_trade_off_or_only_false_alarms():
    samples, detector = bouts.simulate_falls(1, 24), bouts.load("falls")
    assert "falls detected (%)" in get_texts(bouts.evaluate(samples, detector).plot())
    assert "decision threshold" in get_texts(bouts.evaluate(samples.drop("label"), detector).plot())


def test_forecast_plot_draws_the_latest_medians(forecast):
    (axes,) = forecast.plot("_hidden").axes
    expected = forecast.latest.filter(location="_hidden")["median"].to_list()
    assert axes.lines[1].get_ydata()[1:].tolist() == expected
    with pytest.raises(bouts.InputError, match="no forecast for location='nowhere'"):
        forecast.plot("nowhere")


BOUTS = pl.DataFrame(
    {
        "recording": ["a", "a", "b"],
        "start": [0.0, 30.0, 10.0],
        "end": [20.0, 60.0, 40.0],
        "label": ["sit", "walk", "walk"],
    }
)


@pytest.mark.parametrize("table", [BOUTS, BOUTS.to_pandas()], ids=["polars", "pandas"])
def test_plot_bouts_draws_one_row_per_recording(table):
    expected = [(0, 0, 20, "sit"), (0, 30, 60, "walk"), (1, 10, 40, "walk")]
    assert get_drawn_spans(bouts.plot_bouts(table)) == expected
    assert get_drawn_spans(bouts.plot_bouts(table, "b")) == [(0, 10, 40, "walk")]


def test_plot_bouts_gives_distant_recordings_their_own_axes():
    offset = pl.when(recording="b").then(86_400).otherwise(0)
    assert len(bouts.plot_bouts(BOUTS.with_columns(pl.col("start", "end") + offset)).axes) == 2


@pytest.mark.parametrize(
    "convert",
    [
        lambda seconds: seconds,
        lambda seconds: (1000 * seconds).cast(pl.Int64),
        lambda seconds: pl.from_epoch(seconds.cast(pl.Int64)),
        lambda seconds: pl.from_epoch(seconds.cast(pl.Int64)).dt.to_string(),
    ],
    ids=["unix_s", "unix_ms", "timestamps", "text"],
)
def test_plot_bouts_shows_dates(convert):
    table = BOUTS.with_columns(
        **{name: convert(pl.col(name) + 1_714_550_400) for name in ("start", "end")}
    )
    assert bouts.plot_bouts(table).axes[0].get_xlabel().startswith("from 2024-05-01 08:00")


def test_plot_bouts_marks_detections():
    table = bouts.predict("falls", bouts.simulate_falls(1, 24))
    (axes,) = bouts.plot_bouts(table).axes
    assert axes.lines[-1].get_xdata() == pytest.approx(table["start"].to_numpy(), abs=0.3)
    assert not axes.collections
    assert "The table has no bouts or detections." in get_texts(bouts.plot_bouts(table.clear()))


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("bouts.csv", {}, "takes a Polars or pandas DataFrame"),
        (BOUTS.drop("end"), {}, "lacks the columns end"),
        (BOUTS.with_columns(start=pl.lit("soon")), {}, "must hold numbers or timestamps"),
        (BOUTS.with_columns(end=-1.0), {}, "end is before start"),
        (BOUTS, {"recording": "c"}, "no recording or subject 'c'"),
        (BOUTS, {"unit": "years"}, "unit must be one of"),
    ],
)
def test_plot_bouts_rejects_invalid_input(table, options, message):
    with pytest.raises(bouts.InputError, match=message):
        bouts.plot_bouts(table, **options)
