"""The service replaces stored bouts once a device turns out to be unworn."""

import polars as pl
import pytest

from tests.live.harness import START_NS, wait_until
from tests.wear import get_wear_model, join_parts, simulate_still, simulate_worn

START_S = START_NS / 1e9


def send_samples(service, samples, start_s, end_s):
    selected = samples.filter(pl.col("time").is_between(start_s, end_s, "left"))
    for part in selected.with_columns(pl.col("time") + START_S).iter_slices(500):
        service.post("samples", part.to_dict(as_series=False) | {"subject": "a"})


def test_stored_bouts_become_not_worn_despite_a_late_message_and_a_crash(start_service, tmp_path):
    samples = join_parts(simulate_worn(60), simulate_still(4200), simulate_worn(60, seed=1))
    get_wear_model().save(path := tmp_path / "m.bouts")
    service = start_service(model=path, judge_after="2s")
    send_samples(service, samples, 0, 2000)
    send_samples(service, samples, 2005, 2050)
    wait_until(lambda: service.get("bouts")[-1]["end"] > START_S + 2040)
    send_samples(service, samples, 2000, 2005)  # rebuilds the state from the last minutes
    assert "not_worn" not in [bout["label"] for bout in service.get("bouts")]
    send_samples(service, samples, 2050, 3900)
    (subject,) = service.get("subjects")
    assert (subject["label"], subject["since"]) == ("not_worn", pytest.approx(START_S + 60, abs=1))
    wait_until(lambda: service.get("bouts")[-1]["label"] == "not_worn")
    service.kill()
    send_samples(service.start(), samples, 3900, 4320)
    wait_until(lambda: service.get("bouts")[-1]["end"] > START_S + 4319.5)
    expected = get_wear_model().predict(samples)
    actual = service.get("bouts")
    assert [bout["label"] for bout in actual] == expected["label"].to_list()
    assert [bout["start"] - START_S for bout in actual] == pytest.approx(
        expected["start"].to_list(), abs=1
    )
    assert [bout["end"] for bout in actual[:-1]] == [bout["start"] for bout in actual[1:]]
