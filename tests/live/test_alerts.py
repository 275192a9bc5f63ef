import sqlite3
import time
from contextlib import closing

import polars as pl

import bouts
from bouts.live.store import BoutRecord, Store
from tests.live.harness import START_NS, TOKEN, make_fall_pushes, wait_until


def test_alert_is_retried_after_a_crash_and_repeats_until_acknowledged(start_service, receiver):
    receiver.is_down = True
    service = start_service("--notify", receiver.url, repeat="0.5s")
    service.push(make_fall_pushes("a"))
    wait_until(lambda: "fails" in service.log)
    assert [alert["delivered"] for alert in service.get("alerts")] == [False]
    service.kill()
    service.start()
    receiver.is_down = False
    wait_until(lambda: len(receiver.bodies) >= 2)
    assert [body["title"] for body in receiver.bodies[:2]] == [
        "Possible fall",
        "Possible fall, still open",
    ]
    (alert,) = service.get("alerts")
    service.post(f"alerts/{alert['id']}/acknowledge")
    test_alert = service.post("alerts/test").json()
    wait_until(lambda: test_alert["id"] in receiver.alert_ids)
    time.sleep(1.5)
    assert receiver.alert_ids[-1] == test_alert["id"]
    assert not any(secret in service.log for secret in (TOKEN, "secret-path"))


def test_crash_between_impact_and_decision_loses_no_fall(start_service):
    service = start_service(judge_after="1s")
    continued, stopped = make_fall_pushes("continued"), make_fall_pushes("stopped")
    service.push(continued[:10] + stopped[:10])
    assert service.get("alerts") == []
    service.kill()
    service.start().push(continued[10:])
    wait_until(lambda: len(service.get("alerts")) == 2)
    service.kill()
    service.start()
    time.sleep(2)
    assert sorted(alert["subject"] for alert in service.get("alerts")) == ["continued", "stopped"]


def test_mute_survives_a_restart_and_silence_alerts_once(start_service, receiver):
    service = start_service("--notify", receiver.url, silent_after="1s")
    service.push(make_fall_pushes("muted")[:1])
    service.post("subjects/mute", subject="muted")
    assert service.stop() == 0
    service.start().push([*make_fall_pushes("muted"), make_fall_pushes("quiet")[0]])
    assert [alert["state"] for alert in service.get("alerts", kind="fall")] == ["muted"]
    wait_until(lambda: receiver.bodies)
    service.stop()
    service.start()
    time.sleep(2)
    assert {body["message"][:28] for body in receiver.bodies} == {"Nothing has come from quiet "}
    assert len(service.get("alerts", subject="quiet")) == 1
    service.push(make_fall_pushes("quiet")[1:2])
    assert service.get("alerts", subject="quiet")[0]["state"] == "resolved"


def test_departure_from_the_daily_pattern_raises_an_alert(start_service, model_path, tmp_path):
    herd = bouts.simulate_herd(days=19, lame_from_day=17)
    rows = herd.select("subject", pl.col("start", "end").dt.epoch("ns"), "label").rows()
    (tmp_path / "data").mkdir()
    with closing(Store(tmp_path / "data")) as store:
        store.save_results([], [BoutRecord(*row, confidence=1) for row in rows], [])
    service = start_service(model=model_path, timezone="UTC")
    now_s = max(row[2] for row in rows) / 1e9 + 60
    times = [now_s + index / 50 for index in range(500)]
    stationary = {"time": times, "x": [0] * 500, "y": [0] * 500, "z": [1] * 500}
    service.post("samples", {"subject": herd["subject"][0]} | stationary)
    alerts = wait_until(lambda: service.get("alerts", kind="pattern"))
    assert {alert["subject"] for alert in alerts} == {herd["subject"][0]}
    assert "feeding" in alerts[0]["message"]


def test_verdicts_train_a_model_and_are_exempt_from_retention(start_service, tmp_path):
    service = start_service(retention="1s")
    for index in range(7):
        service.push(make_fall_pushes(f"={index // 2}", START_NS + index * 10**11))
    verdicts = [{"verdict": verdict} for verdict in ("real", "false alarm") * 3]
    for alert, verdict in zip(service.get("alerts"), [*verdicts, {}], strict=True):
        service.post(f"alerts/{alert['id']}/acknowledge", **verdict)
    wait_until(lambda: len(service.get("alerts")) == 6)
    (path := tmp_path / "verdicts.csv").write_bytes(service.http.get("/v1/verdicts.csv").content)
    assert "\n=" not in path.read_text()
    assert bouts.train(path, "falls", evaluate=False).pipeline.task.row_name == "fall"
    with closing(sqlite3.connect(tmp_path / "data/bouts.sqlite")) as db:
        assert db.execute("SELECT count(*) FROM raw").fetchone() == (0,)
