import json
import resource
import ssl
import subprocess

import numpy as np
import polars as pl
import pytest

import bouts
from tests.live.harness import START_NS, TOKEN, Service, make_fall_pushes, make_pushes, wait_until


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    service = Service(tmp_path_factory.mktemp("live"), judge_after="1s").start()
    yield service
    assert service.stop() == 0
    assert "Traceback" not in service.log
    assert TOKEN not in service.log


def test_real_recordings_give_the_same_falls_as_predict(shared_directory, service):
    frame = pl.read_parquet(shared_directory / "data/mobifall/samples.parquet").filter(
        pl.col("subject").is_in(["sub2", "sub9"]), ~pl.col("activity").is_in(["STD", "WAL"])
    )
    expected = bouts.load("falls").predict(frame.drop("activity"))
    for (name,), recording in frame.partition_by("recording", as_dict=True).items():
        time_ns = START_NS + np.rint(recording["t"].to_numpy().astype(float) * 1e9).astype(np.int64)
        service.push(make_pushes(f"real {name}", time_ns, recording["x", "y", "z"].to_numpy()))

    def list_falls():
        alerts = service.get("alerts", kind="fall")
        return sorted(
            (alert["subject"].removeprefix("real "), alert["time"])
            for alert in alerts
            if alert["subject"].startswith("real ")
        )

    wait_until(lambda: len(list_falls()) >= len(expected))
    names, times = zip(*list_falls(), strict=True)
    expected = expected.sort("recording", "start")
    assert len(names) > 20
    assert list(names) == expected["recording"].to_list()
    np.testing.assert_allclose(np.array(times) - START_NS / 1e9, expected["start"], atol=1e-3)


@pytest.mark.parametrize(
    "order",
    [
        [*range(16), *range(16)],
        [*range(7), 8, 7, 10, 9, *range(11, 16)],
        [*range(7), *range(9, 16), 8, 7],
        range(15, -1, -1),
        range(10),
    ],
    ids=["repeated", "swapped", "late", "backwards", "truncated"],
)
def test_fall_raises_one_alert_in_any_message_order(service, order, request):
    messages = make_fall_pushes(name := request.node.name[-20:])
    service.push([messages[index] for index in order])
    wait_until(lambda: service.get("alerts", subject=name))
    service.push(messages)
    (alert,) = service.get("alerts", subject=name)
    assert (alert["kind"], alert["state"]) == ("fall", "open")
    assert alert["time"] == pytest.approx(START_NS / 1e9 + 8, abs=0.2)


def test_other_phone_sensors_are_not_stored(service):
    messages = make_fall_pushes("private")
    location = {
        "name": "location",
        "time": START_NS,
        "values": {"latitude": 51.4, "ssid": "Elm Road"},
    }
    messages[0]["payload"].append(location)
    service.push([{"payload": []}, {"deviceId": "nobody", "payload": [location]}, *messages])
    assert "nobody" not in [row["subject"] for row in service.get("subjects")]
    assert not any(
        b"Elm Road" in path.read_bytes() for path in (service.directory / "data").iterdir()
    )


def make_samples_body(**changes):
    return json.dumps({"subject": "bad", "time": [1.7e9], "x": [0], "y": [0], "z": [1]} | changes)


@pytest.mark.parametrize(
    ("route", "body", "status", "cause"),
    [
        ("samples", "{", 400, "not the JSON"),
        ("samples", b"\xff\xfe", 400, "not the JSON"),
        ("samples", make_samples_body(x=[0, 1]), 422, "as long as time"),
        ("samples", make_samples_body(x=["a"]), 422, "$.x[0]"),
        ("samples", make_samples_body(time=[1.7e12]), 422, "milliseconds"),
        ("samples", make_samples_body(subject=""), 422, "name"),
        (
            "samples",
            make_samples_body(time=list(range(30)), x=[0] * 30, y=[0] * 30, z=[9.8] * 30),
            422,
            "in g",
        ),
        ("samples", " " * (9 << 20), 413, "8 MB"),
        ("events", "{}", 409, "samples of x,y,z"),
        ("sensor-logger", '{"other": ' + "[" * 100_000, 400, "not the JSON"),
        ("sensor-logger", '{"payload": [{"name": "gravity"}]}', 422, "x, y and z"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_invalid_message_is_rejected_with_its_cause(service, route, body, status, cause):
    response = service.http.post(f"/v1/{route}", content=body)
    assert (response.status_code, cause in response.text) == (status, True), response.text
    assert "bad" not in [row["subject"] for row in service.get("subjects")]


def test_push_without_gravity_is_rejected(service):
    message = make_fall_pushes("weightless")[0]
    message["payload"] = message["payload"][::2]
    response = service.http.post("/v1/sensor-logger", json=message)
    assert (response.status_code, "Gravity" in response.text) == (499, True)


def test_data_routes_require_the_token(service):
    def get_status(path):
        return service.http.get(path, headers={"Authorization": ""}).status_code

    assert {get_status(path) for path in ("/v1/alerts", "/v1/bouts?token=x", "/metrics")} == {401}
    assert {get_status(path) for path in ("/", "/healthz", f"/v1/alerts?token={TOKEN}")} == {200}
    assert 'bouts_decision_seconds_bucket{le="0.25"}' in service.http.get("/metrics").text


def test_second_service_cannot_use_the_data_directory(service, run_command):
    output = run_command("serve", "falls", "--data-dir", service.directory / "data", status=2)
    assert "Another service" in output.err


def test_max_subjects_and_max_rate_are_enforced(start_service):
    service = start_service(max_subjects=2, max_rate=0.6)
    responses = [
        service.http.post("/v1/samples", content=make_samples_body(subject=name))
        for name in "abcaaab"
    ]
    assert [response.status_code for response in responses] == [200, 200, 429, 200, 200, 429, 200]
    service.http.delete("/v1/subjects?subject=a").raise_for_status()
    service.post("samples", json.loads(make_samples_body(subject="c")))


def test_full_disk_gives_507_and_the_service_recovers(start_service):
    service, messages = start_service(), make_fall_pushes("a")
    service.push(messages[:5])
    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (4096, -1))
    assert service.http.post("/v1/sensor-logger", json=messages[5]).status_code == 507
    assert service.http.get("/healthz").status_code == 503
    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (-1, -1))
    service.push(messages[5:])
    assert len(service.get("alerts")) == 1
    assert service.http.get("/healthz").status_code == 200


def test_tls_with_a_generated_token(start_service, tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True)
    ssl_context = ssl.create_default_context(cafile=certificate)
    service = start_service(
        "--tls-cert", certificate, "--tls-key", key, verify=ssl_context, token=""
    )
    token = (path := tmp_path / "data/token").read_text()
    assert service.get("alerts", token=token) == []
    assert path.stat().st_mode & 0o077 == 0
    assert token not in service.log
    assert f"{service.url}/v1/sensor-logger" in service.log
