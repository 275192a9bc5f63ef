"""Models of sensor events, from events to bouts."""

import json
from contextlib import nullcontext
from datetime import timedelta

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

import bouts
from bouts.features import casas
from tests.features.casas_reference import extract_casas_features, make_random_events
from tests.streaming import predict_by_stream, split_frame

SETTINGS_BY_RECIPE = {
    "home": {"classifier.rounds": 30, "smoothing.always": True},
    "home-2021": {"classifier.trees": 20},
}
TIME = pl.col("time")


@pytest.fixture(scope="module")
def training_events():
    return bouts.simulate_home(10)


@pytest.fixture(scope="module")
def held_out_events():
    """Unlabelled events, some of them simultaneous, with a gap of three days."""
    events = bouts.simulate_home(2, seed=3).drop("label")
    shift = pl.duration(days=3 * (pl.int_range(pl.len()) > 700))
    return events.with_columns(TIME.dt.truncate("2s") + shift).unique(maintain_order=True)


@pytest.fixture(scope="module", params=SETTINGS_BY_RECIPE)
def any_model(request, training_events):
    recipe = request.param
    with pytest.warns(bouts.InputWarning) if recipe == "home-2021" else nullcontext():
        return bouts.train(
            training_events, recipe, evaluate=False, settings=SETTINGS_BY_RECIPE[recipe]
        )


@pytest.fixture(scope="module")
def home_model(training_events):
    return bouts.train(training_events, "home", evaluate=False, settings={"classifier.rounds": 60})


@given(split_indices=st.lists(st.integers(1, 1500), max_size=20))
def test_stream_equals_predict_for_any_chunking(any_model, held_out_events, split_indices):
    chunks = split_frame(held_out_events, split_indices)
    assert predict_by_stream(any_model, chunks).equals(any_model.predict(held_out_events))


def test_stream_equals_predict_with_advance_between_single_events(any_model, held_out_events):
    stream, events, tables = any_model.stream(), held_out_events[550:800], []
    for event in events.iter_rows(named=True):
        if tables:
            tables.append(stream.advance(event["time"] - timedelta(seconds=20)))
        tables.append(stream.push(event))
    assert pl.concat([*tables, stream.close()]).equals(any_model.predict(events))
    assert stream.late_samples == 0


def test_windows_depend_only_on_earlier_events(any_model, held_out_events, tmp_path):
    any_model.save(tmp_path / "m.bouts")
    loaded = bouts.load(tmp_path / "m.bouts")
    complete = loaded.predict(held_out_events, windows=True)
    truncated = loaded.predict(held_out_events[:400], windows=True)
    assert complete.head(len(truncated)).equals(truncated)
    assert (complete["decided_at"] == complete["end"]).all()


def test_bouts_are_contiguous_except_at_the_gap(any_model, held_out_events):
    table = any_model.predict(held_out_events)
    assert (table["end"] > table["start"]).all()
    assert (table["start"][1:] != table["end"][:-1]).sum() == 1


def test_advance_extends_the_current_bout_up_to_max_gap(home_model):
    events = bouts.simulate_home(4, seed=4)
    departure = events.filter(label="out", sensor="front_door")["time"][1]
    stream = home_model.stream()
    switch_events = events.filter(pl.col("sensor") != "temperature")
    stream.push(switch_events.filter(departure >= TIME).drop("label"))
    stream.advance(departure + timedelta(hours=1))
    assert (stream.current.label, stream.current.end) == ("out", departure + timedelta(hours=1))
    completed = stream.advance(departure + timedelta(days=9))
    assert completed["label"].to_list() == ["out", "unknown"]
    assert completed["end"][-1] == departure + timedelta(hours=48)
    assert stream.current is None


def test_unknown_sensors_and_frequent_readings_change_no_label(any_model, held_out_events):
    events = held_out_events.filter(pl.col("sensor") != "temperature").head(600)
    shifted = events.head(599).with_columns(TIME + pl.duration(microseconds=1))
    shifted = shifted.filter(events["time"][-1] > TIME)
    readings = {"cat_flap": "on", "temperature": "20.0", "fridge": "unavailable"}
    extra_events = [
        shifted.with_columns(sensor=pl.lit(sensor), value=pl.lit(value))
        for sensor, value in readings.items()
    ]
    with pytest.warns(bouts.InputWarning, match="cat_flap"):
        actual = any_model.predict(pl.concat([events, *extra_events]), windows=True)
    assert actual["end", "label"].equals(any_model.predict(events, windows=True)["end", "label"])


def test_a_stream_warns_once_of_each_unknown_sensor(home_model, held_out_events, recwarn):
    events = held_out_events.head(600).with_columns(pl.col("sensor").replace("fridge", "cooler"))
    predict_by_stream(home_model, events.iter_slices(50))
    assert ["cooler" in str(warning.message) for warning in recwarn] == [True]


def test_a_recording_with_no_known_sensor_is_excluded_if_others_remain(home_model, held_out_events):
    other_home = held_out_events.with_columns(sensor="other_" + pl.col("sensor"))
    with pytest.raises(bouts.InputError, match="none of the model's sensors"):
        home_model.predict(other_home)
    with pytest.warns(bouts.InputWarning, match="data2 has none of the model's sensors"):
        table = home_model.predict([held_out_events, other_home])
    assert set(table["recording"]) == {"data1"}


def test_rooms_and_least_share_select_features_and_classes(training_events, home_model):
    settings = {
        "rooms.*": "rest",
        "rooms.bath*": "Wet",
        "rooms.shower_door": "Wet",
        "least_share": 0.04,
        "classifier.trees": 5,
    }
    with pytest.warns(bouts.InputWarning, match="under 4% .*medicine"):
        model = bouts.train(training_events, "home-2021", evaluate=False, settings=settings)
    assert model.feature_names[14:16] == ("sensorCount-Wet", "sensorCount-rest")
    assert ("medicine" in model.classes, "medicine" in home_model.classes) == (False, True)


def test_a_model_uses_the_time_zone_of_its_training_data(training_events):
    in_tokyo = training_events.with_columns(TIME.dt.replace_time_zone("Asia/Tokyo"))
    model = bouts.train(in_tokyo, "home", evaluate=False, settings={"classifier.rounds": 20})
    in_utc = in_tokyo.with_columns(TIME.dt.convert_time_zone("UTC"))
    assert model.predict(in_utc)["label"].equals(model.predict(training_events)["label"])


def test_scores_by_event_and_by_time_agree_with_the_predictions(home_model):
    events = bouts.simulate_home(3, seed=9)
    scores, windows = bouts.evaluate(events, home_model), home_model.predict(events, windows=True)
    events = events.with_columns(end=TIME.cast(pl.Datetime("ns")))
    at_events = events.filter(pl.col("sensor") != "temperature").join(windows, on="end")
    accuracy = (at_events["label"] == at_events["label_right"]).mean()
    assert scores.by_event["accuracy"] == pytest.approx(accuracy, abs=0.002)
    assert scores.accuracy == pytest.approx(scores.by_time["accuracy"], abs=0.005)
    ticks = windows.filter(pl.col("end").dt.second() == 30, pl.col("end").dt.nanosecond() == 0)
    truth = events["label"].gather(events["end"].search_sorted(ticks["end"], "right") - 1)
    macro_f1 = f1_score(truth, ticks["label"], average="macro")
    assert scores.by_time["macro_f1"] == pytest.approx(macro_f1, abs=0.002)


def test_a_uci_feature_table_trains_a_model_that_takes_events(write_file):
    events = make_random_events(900, 0)
    features = extract_casas_features(bouts.read(events))
    table = pl.DataFrame(features, casas.get_feature_names(casas.LOCATIONS), orient="row")
    table = table.with_columns(activity=(pl.col("lastSensorID") > 4).cast(pl.String))
    path = write_file("hh.ann.features.csv", table.write_csv())
    model = bouts.train(path, "home-2021", split="time:0.7")
    assert model.scores.accuracy > 0.97
    # A window of 30 events shares events with the 29 windows before it.
    assert model.scores.folds[0]["purged_windows"] == 29
    assert model.predict(events, windows=True)["label"].equals(table["activity"], check_names=False)


def test_summarize_inspect_and_compare_take_the_files_of_the_home_demo(
    run_command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert "By time" in run_command("demo", "home", "-o", ".").out
    assert "Scores against length" in (tmp_path / "simulated-report.html").read_text()
    assert "sleeping" in run_command("summarize", "simulated-bouts.csv").out
    output = run_command("inspect", "simulated-newcomer.csv", "--json", "--report", "i.html")
    (recording,) = json.loads(output.out)["recordings"]
    assert "fridge" in recording["channels"]
    options = ("--recipe", "home", "--set", "classifier.rounds=3", "--split", "time:0.7")
    output = run_command("compare", "simulated-training.csv", "--drop", "fridge", *options)
    assert "fridge" in output.out


def test_evaluate_rejects_a_recipe_for_another_type_of_recording(
    run_command, activity_samples, write_file
):
    samples_path = write_file("samples.csv", activity_samples.head(999).write_csv())
    events_path = write_file("events.csv", bouts.simulate_home(2).write_csv())
    assert "needs events" in run_command("evaluate", samples_path, "--recipe", "home", status=2).err
    assert "--recipe home" in run_command("evaluate", events_path, status=2).err
