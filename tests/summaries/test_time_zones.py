"""Days are cut at the data's own midnight, through `predict` and each kind of table."""

from datetime import date, datetime, timedelta

import polars as pl
import pytest

import bouts


def stamp_samples(samples, start, subject="a"):
    """Return a pandas frame of a minute of samples that starts at the ISO time `start`."""
    frame = samples.filter(pl.col("time") < 60).select("time", "x", "y", "z").to_pandas()
    start_time = datetime.fromisoformat(start)
    times = [start_time + timedelta(seconds=time_s) for time_s in frame["time"]]
    return frame.assign(time=times, subject=subject)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("offset", ["+05:30", "+05:45", "+09:30", "+10:30", "-03:30", "+07:00"])
def test_fixed_offset_survives_predict_and_summarize(
    model_path, held_out_samples, run_command, tmp_path, offset, suffix
):
    samples = stamp_samples(held_out_samples, f"2025-03-02T23:59:30{offset}")
    input_path, output_path = tmp_path / f"a.{suffix}", tmp_path / f"b.{suffix}"
    getattr(samples, f"to_{suffix}")(input_path, index=False)
    run_command("predict", model_path, input_path, "-o", output_path)
    if suffix == "csv":
        assert offset in output_path.read_text().splitlines()[1]
    for table in (output_path, bouts.predict(bouts.load(model_path), samples)):
        summary = bouts.summarize(table)
        assert summary.wear_table["day"].to_list() == [date(2025, 3, 2), date(2025, 3, 3)]
        assert summary.wear_table["wear_s"].to_list() == pytest.approx([30, 30], abs=3)
        assert not any("UTC" in note for note in summary.notes)


def test_winter_and_summer_recordings_keep_their_offsets_in_one_table(model, held_out_samples):
    starts = {"winter": "2025-01-10T00:10:00+01:00", "summer": "2025-07-10T00:10:00+02:00"}
    frames = [stamp_samples(held_out_samples, start, name) for name, start in starts.items()]
    days = bouts.summarize(bouts.predict(model, frames)).wear_table["day"]
    assert sorted(days) == [date(2025, 1, 10), date(2025, 7, 10)]


def test_each_table_has_its_own_days_and_a_zero_offset_gets_the_utc_note(write_file):
    paths = [
        write_file(
            f"{name}.csv",
            f"start,end,label\n2025-03-03T00:00:00{offset},2025-03-04T00:00:00{offset},lying\n",
        )
        for name, offset in (("a", "+05:30"), ("b", "-08:00"), ("c", "+00:00"))
    ]
    summary = bouts.summarize(paths)
    assert summary.wear_table["day", "wear_s"].rows() == [(date(2025, 3, 3), 86_400)] * 3
    assert not summary.attention
    assert bouts.summarize(paths[2]).notes[0].startswith("Days are in UTC")
