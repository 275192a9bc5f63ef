"""The service must give the same bouts as `predict`."""

import io
import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import bouts
from tests.live.harness import START_NS, TOKEN, assert_bouts_equal, make_pushes, wait_until

STORED_MODELS = Path(__file__).parents[1] / "pipeline/stored"


def test_bouts_match_predict_on_both_platforms_and_after_a_crash(
    start_service, model, model_path, held_out_samples
):
    service, expected = (
        start_service(model=model_path, judge_after="2s"),
        model.predict(held_out_samples),
    )
    time_ns = START_NS + np.rint(held_out_samples["time"].to_numpy() * 1e9).astype(np.int64)
    android, ios = (
        make_pushes(name, time_ns, held_out_samples["x", "y", "z"], sign)
        for name, sign in [("a", 1), ("i", -1)]
    )
    assert service.http.post("/v1/sensor-logger", json=ios[0]).status_code == 499
    service.push(ios, platform="ios")
    service.push(android[:40], platform="android")
    service.kill()
    service.start().push(android[40:], platform="android")
    assert service.get("subjects")[0]["label"] in model.classes
    for name in "ai":
        end_s = time_ns[-1] / 1e9 - 0.1
        wait_until(
            lambda name=name, end_s=end_s: service.get("bouts", subject=name)[-1]["end"] > end_s
        )
        assert_bouts_equal(service.get("bouts", subject=name), expected, START_NS / 1e9)


def test_replayed_home_matches_predict(start_service, run_command, tmp_path, monkeypatch):
    events = bouts.simulate_home(days=8)
    events = events.with_columns(pl.col("time").dt.replace_time_zone("UTC"))
    (model := bouts.train(events, "home", evaluate=False)).save(tmp_path / "home.bouts")
    day = bouts.simulate_home(days=2, seed=3).drop("label")
    day.with_columns(pl.col("time").dt.replace_time_zone("UTC")).write_csv(tmp_path / "day.csv")
    service = start_service(model=tmp_path / "home.bouts", timezone="UTC")
    monkeypatch.setenv("BOUTS_TOKEN", TOKEN)
    assert "Sent" in run_command("replay", tmp_path / "day.csv", "--to", service.url).out
    expected = model.predict(tmp_path / "day.csv")[:-1]
    expected = expected.with_columns(pl.col("start").dt.epoch("us") / 1e6)
    assert len(expected) > 10
    assert_bouts_equal(service.get("bouts")[: len(expected)], expected)
    service.kill()
    assert service.start().get("subjects")[0]["label"] in model.classes
    assert_bouts_equal(service.get("bouts")[: len(expected)], expected)


def test_replay_shifts_undated_recordings_to_the_present(start_service, run_command, tmp_path):
    (frame := bouts.simulate_falls(subjects=2, episodes=12)).write_csv(path := tmp_path / "f.csv")
    service = start_service(keep_raw="1h")
    assert (
        "token" in run_command("replay", path, "--to", f"{service.url}?token=wrong", status=2).err
    )
    run_command("replay", path, "--to", f"{service.url}?token={TOKEN}")
    alerts = service.get("alerts")
    assert len(alerts) == len(bouts.load("falls").predict(frame)) > 2
    assert all(0 < time.time() - alert["time"] < 300 for alert in alerts)
    wait_until(lambda: service.http.get("/v1/raw.csv?subject=simulated-1").is_success)
    raw = pl.read_csv(io.BytesIO(service.http.get("/v1/raw.csv?subject=simulated-1").content))
    np.testing.assert_allclose(raw["x"], frame["x"][: len(raw)], atol=1e-6)


@pytest.mark.parametrize("name", ["cattle", "cattle-2017", "falls", "falls-2020", "home-2021"])
def test_stored_model_is_served(name, start_service, run_command):
    path = STORED_MODELS / f"{name}-format1.bouts"
    data = STORED_MODELS / f"simulated-{name.split('-')[0]}.parquet"
    data = data if data.exists() else STORED_MODELS / "simulated.parquet"
    service, expected = start_service(model=path, judge_after="1s"), bouts.load(path).predict(data)
    run_command("replay", data, "--to", f"{service.url}?token={TOKEN}")
    route = "alerts" if name.startswith("falls") else "bouts"
    wait_until(lambda: len(service.get(route)) >= len(expected))
    actual = sorted(service.get(route), key=lambda row: row["subject"])
    assert [row.get("label", "fall") for row in actual] == expected["label"].to_list()


@pytest.mark.parametrize("name", ["outbreak-2015", "rotation"])
def test_model_that_needs_whole_recordings_is_rejected(name, run_command, tmp_path):
    output = run_command(
        "serve", STORED_MODELS / f"{name}-format1.bouts", "--data-dir", tmp_path, status=2
    )
    assert "whole recordings" in output.err
