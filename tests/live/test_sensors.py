"""Models with several sensors."""

import numpy as np
import polars as pl
import pytest

import bouts
from bouts.data.sensors import AXES, STANDARD_GRAVITY, find_named_sensors
from bouts.live.messages import RequestError
from bouts.live.samples import SampleDecoder
from bouts.live.sensor_logger import SensorLoggerDecoder
from bouts.readers.merging import concatenate_chunks
from tests.live.harness import (
    START_NS,
    TOKEN,
    assert_bouts_equal,
    encode_json,
    make_pushes,
    wait_until,
)

GYRO = ("gyro_x", "gyro_y", "gyro_z")
WRIST = ("wrist_x", "wrist_y", "wrist_z")
CHANNELS = (*AXES, *GYRO, *WRIST)
START_S = START_NS / 1e9
SETTINGS = {"sensors": "all", "classifier.rounds": 15}


def add_sensors(frame):
    """Add a gyroscope that follows the smoothed direction of x, y and z, and a rotated wrist."""
    smoothed = frame.select(pl.col(AXES).rolling_mean(9, center=True, min_samples=1)).to_numpy()
    direction = smoothed / np.linalg.norm(smoothed, axis=1, keepdims=True)
    gyro = np.cross(np.gradient(direction, 0.02, axis=0), direction)
    wrist = {name: pl.col(axis) for name, axis in zip(WRIST, "yzx", strict=True)}
    return frame.with_columns(*map(pl.Series, GYRO, gyro.T), **wrist)


def make_bodies(frame, row_count=50, **fields):
    """Return the bodies of `/v1/samples` for `frame`, with `row_count` rows each."""
    frame = frame.select(pl.col("time") + START_S, *CHANNELS)
    return [
        {"subject": "a"} | fields | part.to_dict(as_series=False)
        for part in frame.iter_slices(row_count)
    ]


def scale_channels(frame, channels, factor):
    return frame.with_columns(pl.col(channels) * factor)


def make_gyro_pushes(time_ns, xyz_g, gyro_ns, gyro, sign=1, lag_ns=0):
    """Return pushes whose gyroscope readings have their own times, and arrive `lag_ns` late."""
    pushes = make_pushes("a", time_ns, xyz_g, sign)
    for reading_ns, values in zip(gyro_ns.tolist(), gyro.tolist(), strict=True):
        index = min(max((reading_ns + lag_ns - time_ns[0]) // 10**9, 0), len(pushes) - 1)
        vector = dict(zip(AXES, values, strict=True))
        pushes[index]["payload"].append({"name": "gyroscope", "time": reading_ns, "values": vector})
    return pushes


def get_times_ns(frame):
    return START_NS + np.rint(frame["time"].to_numpy() * 1e9).astype(np.int64)


@pytest.fixture(scope="module")
def samples(held_out_samples):
    return add_sensors(held_out_samples).drop("label")


@pytest.fixture(scope="module")
def wrist_model(activity_samples):
    return bouts.train(add_sensors(activity_samples), settings=SETTINGS, evaluate=False)


@pytest.fixture(scope="module")
def gyro_model(activity_samples):
    return bouts.train(add_sensors(activity_samples).drop(WRIST), settings=SETTINGS, evaluate=False)


@pytest.fixture
def sample_decoder():
    return SampleDecoder(CHANNELS, find_named_sensors(CHANNELS), max_states=10)


def test_any_stated_units_give_the_bouts_of_predict(
    start_service, run_command, wrist_model, samples, tmp_path
):
    assert set(wrist_model.channels) == set(CHANNELS)
    wrist_model.save(model_path := tmp_path / "m.bouts")
    service, expected = start_service(model=model_path), wrist_model.predict(samples)
    converted = scale_channels(samples, GYRO, 180 / np.pi)
    converted = scale_channels(converted, WRIST, STANDARD_GRAVITY)
    metric = scale_channels(converted, AXES, STANDARD_GRAVITY)
    bodies = make_bodies(samples, subject="default")
    bodies += make_bodies(metric, subject="metric", unit="m/s2", gyro_unit="deg/s")
    for body in bodies[:-50]:
        service.post("samples", body)
    assert service.get("bouts")  # stores the bouts in progress, which recovery must extend
    service.kill()  # the journal must restore all channels
    service.start()
    for body in bodies[-50:]:
        service.post("samples", body)
    headings = {name: f"{name} (deg/s)" for name in GYRO} | {n: f"{n} (m/s2)" for n in WRIST}
    dated = converted.with_columns(pl.col("time") + START_S, subject=pl.lit("replayed"))
    dated.rename(headings).write_csv(path := tmp_path / "replayed.csv")
    run_command("replay", path, "--to", f"{service.url}?token={TOKEN}")
    for subject in ("default", "metric", "replayed"):
        end_s = START_S + expected["end"][-1] - 0.1
        wait_until(
            lambda s=subject, end_s=end_s: service.get("bouts", subject=s)[-1]["end"] > end_s
        )
        assert_bouts_equal(service.get("bouts", subject=subject), expected, START_S)


@pytest.mark.parametrize("row_count", [1, 50, 5000])
@pytest.mark.parametrize(
    ("channels", "factor", "fields", "cause"),
    [
        (WRIST, STANDARD_GRAVITY, {}, "wrist_x, wrist_y and wrist_z must be in g"),
        (AXES, STANDARD_GRAVITY, {"unit": "m/s2"}, "wrist_x, wrist_y and wrist_z must be in m/s2"),
        (AXES, 1000, {"unit": "m/s2"}, "^x, y and z must be in m/s2"),
        (GYRO, 180 / np.pi, {}, "must be in rad/s, but their values look like deg/s"),
        (GYRO, 180 / np.pi, {"gyro_unit": "rad/s"}, "look like deg/s"),
        (GYRO, 1, {"gyro_unit": "deg/s"}, "look like rad/s"),
        (GYRO, 1, {"gyro_unit": "rpm"}, "gyro_unit"),
    ],
)
def test_wrong_unit_is_rejected(
    sample_decoder, samples, channels, factor, fields, cause, row_count
):
    def decode_all():
        for body in make_bodies(scale_channels(samples, channels, factor), row_count, **fields):
            sample_decoder.decode(encode_json(body))

    with pytest.raises(RequestError, match=cause):
        decode_all()
    for body in make_bodies(samples, row_count, unit="g", gyro_unit="rad/s"):
        assert sample_decoder.decode(encode_json(body))


def test_wrong_unit_stays_rejected_in_short_messages(sample_decoder, samples):
    bodies = make_bodies(scale_channels(samples[:500], WRIST, STANDARD_GRAVITY), 5)
    for body in bodies[:15]:
        sample_decoder.decode(encode_json(body))
    for body in bodies[15:]:
        with pytest.raises(RequestError):
            sample_decoder.decode(encode_json(body))


@pytest.mark.parametrize(("gyro_unit", "factor"), [(None, 1), ("deg/s", 180 / np.pi)])
def test_falls_in_correct_units_are_accepted(sample_decoder, gyro_unit, factor):
    frame = scale_channels(add_sensors(bouts.simulate_falls(subjects=1, episodes=12)), GYRO, factor)
    for body in make_bodies(frame, gyro_unit=gyro_unit):
        assert sample_decoder.decode(encode_json(body))


@pytest.mark.parametrize(("platform", "sign"), [("android", 1), ("ios", -1)])
@pytest.mark.parametrize("lag_ns", [0, 700_000_000])
def test_gyroscope_is_interpolated_across_pushes(gyro_model, samples, platform, sign, lag_ns):
    time_ns, xyz_g = get_times_ns(samples[:500]), samples[:500][AXES].to_numpy()
    gyro_ns = START_NS - 7_000_000 + np.arange(340) * 30_000_000
    gyro = np.random.default_rng(0).normal(size=(len(gyro_ns), 3))
    pushes = make_gyro_pushes(time_ns, xyz_g, gyro_ns, gyro, sign, lag_ns)
    decoder = SensorLoggerDecoder(gyro_model.pipeline, platform, 1)
    chunks = []
    for index, push in enumerate(pushes):
        chunks.append(decoder.decode(encode_json(push)).payload)
        decoder.decode(encode_json(pushes[max(index - 1, 0)]))  # a repeat must not lose samples
    actual = concatenate_chunks(chunks)
    np.testing.assert_array_equal(actual.time_ns, time_ns)
    columns = [np.interp(time_ns - START_NS, gyro_ns - START_NS, axis) for axis in gyro.T]
    np.testing.assert_allclose(actual.values, np.column_stack([xyz_g, *columns]), atol=1e-9)


def test_gravity_is_interpolated_across_pushes(model):
    time_ns = START_NS + np.arange(200) * 20_000_000
    pushes = make_pushes("a", time_ns, np.zeros((200, 3)))
    for push in pushes:
        for reading in push["payload"][1::2]:
            reading["time"] -= 5_000_000
            reading["values"]["z"] = (reading["time"] - START_NS) / 1e9 * STANDARD_GRAVITY
    decoder = SensorLoggerDecoder(model.pipeline, "android", 1)
    actual = concatenate_chunks(decoder.decode(encode_json(push)).payload for push in pushes)
    np.testing.assert_array_equal(actual.time_ns, time_ns[:-1])
    np.testing.assert_allclose(actual.values[:, 2], np.arange(199) * 0.02, atol=1e-9)


@pytest.mark.parametrize(
    ("gyro_rows", "cause"),
    [
        (slice(0), "Turn on Gyroscope"),
        (slice(50), "Turn on Gyroscope"),
        (slice(None, None, 50), "more than 0.5 s apart"),
    ],
    ids=["absent", "stopped", "slow"],
)
def test_missing_gyroscope_is_reported_to_the_app(gyro_model, samples, gyro_rows, cause):
    time_ns, xyz_g = get_times_ns(samples), samples[AXES].to_numpy()
    pushes = make_gyro_pushes(time_ns, xyz_g, time_ns[gyro_rows], xyz_g[gyro_rows])
    decoder = SensorLoggerDecoder(gyro_model.pipeline, "android", 1)
    with pytest.raises(RequestError, match=cause) as error:
        list(map(decoder.decode, map(encode_json, pushes[:5])))
    assert error.value.status == 499


def test_fall_with_a_gyroscope_alerts_with_its_xyz_signal(start_service, tmp_path):
    data = add_sensors(bouts.simulate_falls(subjects=2, episodes=18)).drop(WRIST)
    settings = {"sensors": "all", "features": "outline,physics,time"}
    model = bouts.train(data, "falls", settings=settings, evaluate=False)
    assert model.channels == (*AXES, *GYRO)
    model.save(model_path := tmp_path / "m.bouts")
    frame = data.filter(subject=data["subject"][0])
    time_ns, xyz_g = get_times_ns(frame), frame[AXES].to_numpy()
    service, expected = start_service(model=model_path), model.predict(frame)
    assert "Gyroscope" in service.log
    pushes = make_gyro_pushes(time_ns, xyz_g, time_ns - 1000, frame[GYRO].to_numpy())
    service.push(pushes, platform="android")
    alerts = service.get("alerts", kind="fall")
    assert len(alerts) == len(expected) > 0
    signal = pl.DataFrame(service.get(f"alerts/{alerts[0]['id']}/signal"))
    assert signal.columns == ["time", *AXES]
    first_row = round((signal["time"][0] - START_S) * 50)
    np.testing.assert_allclose(signal[AXES], xyz_g[first_row:][: len(signal)], atol=1e-9)
