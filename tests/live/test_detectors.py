"""Detectors other than the built-in one."""

import io

import polars as pl
import pytest

import bouts
from bouts.core.clock import Clock
from bouts.live.alerts import get_event_name, make_detection_alert
from bouts.live.messages import RequestError
from bouts.live.sensor_logger import SensorLoggerDecoder
from bouts.tasks.detection import Detection
from tests.live.harness import START_NS, TOKEN, encode_json, make_fall_pushes, wait_until


@pytest.fixture(scope="module")
def stairs_model(activity_samples):
    settings = {"events": "stairs", "classifier.rounds": 20}
    return bouts.train(activity_samples, settings=settings, evaluate=False)


def test_platform_is_required_only_if_the_features_depend_on_signs():
    body = encode_json(make_fall_pushes("a")[0])
    assert SensorLoggerDecoder(bouts.load("falls").pipeline, None, 1).decode(body)
    data = bouts.simulate_falls(subjects=2, episodes=12)
    model = bouts.train(data, "falls", settings={"features": "time,gravity"}, evaluate=False)
    decoder = SensorLoggerDecoder(model.pipeline, None, 1)
    with pytest.raises(RequestError, match="platform=ios"):
        decoder.decode(body)
    assert decoder.decode(body, platform="android")


def test_other_detector_alerts_with_its_own_event_name(
    start_service, receiver, run_command, stairs_model, activity_samples, tmp_path
):
    stairs_model.save(model_path := tmp_path / "stairs.bouts")
    activity_samples.write_parquet(data_path := tmp_path / "data.parquet")
    expected = stairs_model.predict(data_path)
    service = start_service("--notify", receiver.url, model=model_path, judge_after="1s")
    run_command("replay", data_path, "--to", f"{service.url}?token={TOKEN}")
    wait_until(lambda: len(service.get("alerts", kind="stairs")) >= len(expected))
    service.kill()
    alerts = service.start().get("alerts")
    assert len(alerts) == len(expected) > 1
    assert all(alert["message"].startswith("Detected stairs for simulated-") for alert in alerts)
    assert wait_until(lambda: receiver.bodies)[0]["title"] == "Detected: stairs"
    assert "fall" not in str([alerts, receiver.bodies]).lower()
    metadata = service.get("model")
    assert (metadata["detects_falls"], metadata["event_name"]) == (False, "stairs")
    service.post(f"alerts/{alerts[0]['id']}/acknowledge", verdict="real")
    verdicts = pl.read_csv(io.BytesIO(service.http.get("/v1/verdicts.csv").content))
    assert set(verdicts["label"]) == {"stairs"}


def test_event_name_does_not_become_a_reserved_kind(activity_samples):
    settings = {"events": "stairs", "alarm.name": "silent", "classifier.rounds": 2}
    pipeline = bouts.train(activity_samples, settings=settings, evaluate=False).pipeline
    detection = Detection(START_NS, START_NS, 0, START_NS, 1.0, None)
    alert = make_detection_alert("a", detection, pipeline, Clock.for_timestamps("UTC"), None)
    assert (get_event_name(pipeline), alert.kind) == ("silent", "silent event")
