"""Real exports, compared with their reference values."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bouts

# The file, its row count, rate, start and median magnitude in g, and whether it has gravity.
SIGNALS = [
    ("phyphox/android_comma_with_g.zip", 1991, 198.59, "2023-03-27T17:52:46.584", 0.9966, True),
    ("phyphox/ios_tab_without_g.zip", 950, 100.28, "2025-07-23T19:56:37.619", 1.6994, False),
    ("phyphox/ios_comma_without_g", 3006, 100.02, "2024-03-17T19:47:06.980", 0.0737, False),
    ("phyphox/ios_semicolon/Accelerometer.csv", 3560, 100.78, "0.00103", 1.0053, True),
    ("phyphox/ios_semicolon/Linear Accelerometer.csv", 312, 100.8, "2025-06-19", 0.1313, False),
    ("phyphox/ios_semicolon/Gyroscope.csv", 312, 100.8, "2025-06-19", None, None),
    ("phyphox/tab_with_g_at_rest.csv", 3000, 499.67, "0.0", 1.0053, True),
    ("phyphox/*.xls", 484, 48.42, "2026-07-27T11:48:21.106", None, None),
    ("sensor_logger/android", 2000, 59.36, "2024-02-11T10:02:01.345109-05", 0.9851, True),
    ("sensor_logger/android/Accelerometer.csv", 2000, 100, "2024-02-11T10:02:01.334", 0.9995, True),
    ("sensor_logger/android/Gyroscope.csv", 2000, 59.36, "2024-02-11T10:02:01.331", None, None),
    ("sensor_logger/ios", 2000, 99.79, "2022-11-07T21:41:08.065", 0.9763, True),
    ("sensor_logger/ios/AccelerometerUncalibrated.csv", 2000, 99.79, "2022-11-07", 0.9765, True),
    ("physics_toolbox/multi_comma.csv", 647, None, "0.07692", 1.0221, True),
    ("physics_toolbox/multi_semicolon_decimal_comma.csv", 469, None, "0.07", 1.0047, True),
    ("actigraph/link_100hz.gt3x", 33_000, 100, "2019-09-17T18:40:00-04:00", 1.0308, True),
    ("actigraph/raw_90hz.csv", 10_800, 90, "2019-02-14T08:58:00", 0.9735, True),
    ("geneactiv/right_wrist.csv", 4000, 100, "2011-10-09T10:25:02.500000+01", 1.2693, True),
    ("geneactiv/demo_100hz.bin", 31_200, 100, "2012-05-23T16:47:50+01", 1.0366, True),
    ("geneactiv/cut_short_85hz.bin", 5031, 85.7, "2013-05-30T10:12:54.500000+01", 1.0072, True),
    ("axivity/ax3.cwa", 17_400, 98.86, "2019-02-26T10:55:05.9", 0.9575, True),
    ("metamotion/A-bench*Accelerometer*", 156, 12.5, "2019-01-14T14:27:01.400000+01", 0.9699, True),
    ("metamotion/A-bench*Gyroscope*", 320, 25, "2019-01-14T14:27:00.993000+01", None, None),
    ("metamotion/A-dead*", 358, 12.5, "2019-01-11T17:24:24.873000+01", 1.0415, True),
    ("movella_dot/plain_header.csv", 2243, 60, "2024-12-10T14:33:40.194000+01", 0.0252, False),
    ("movella_dot/padded_header.csv", 1916, 60, "2024-12-09T11:37:39.631000+01", 0.0656, False),
]
# The file, its span count, and the first span's start, end and label.
LABELS = [
    ("boris/tabular.csv", 4, (3.3, 7.75, "s")),
    ("boris/tabular.tsv", 4, (3.3, 7.75, "s")),
    ("boris/aggregated.tsv", 18, (1.8, 8.125, "s")),
    ("elan/example.eaf", 9, (0.49, 1.59, "I")),
    ("audacity/canary.txt", 61, (0, 0.769818168, "SIL")),
    ("audacity/spinetail_with_frequencies.txt", 18, (0.101385, 0.36752, "SP")),
    ("label_studio/small_numbers.json", 2, (4, 23, "Run")),
    (
        "label_studio/epoch_ms.json",
        2,
        ("2020-10-14T20:42:25.233000+00:00", "2020-10-14T20:46:15.312000+00:00", "Voice"),
    ),
]


@pytest.mark.parametrize(
    ("name", "row_count", "rate_hz", "start", "magnitude_g", "has_gravity"), SIGNALS
)
def test_signal_files_match_reference_values(
    shared_directory, name, row_count, rate_hz, start, magnitude_g, has_gravity
):
    (record,) = bouts.inspect(shared_directory / "formats" / name)
    assert (record["rows"], record["has_gravity"]) == (row_count, has_gravity)
    assert str(record["start"]).startswith(start)
    assert record["median_magnitude_g"] == pytest.approx(magnitude_g, abs=0.001)
    assert rate_hz is None or record["rate_hz"] == pytest.approx(rate_hz, abs=0.05)


@pytest.mark.parametrize(("name", "row_count", "first_span"), LABELS)
def test_label_files_match_reference_values(
    shared_directory, tmp_path, name, row_count, first_span
):
    assert bouts.convert(shared_directory / "formats" / name, tmp_path / "spans.csv") == row_count
    assert pl.read_csv(tmp_path / "spans.csv").select("start", "end", "label").row(0) == first_span


def test_gt3x_matches_its_csv_export(shared_directory):
    directory = shared_directory / "formats/actigraph"
    binary, text = (
        bouts.read(directory / f"link_100hz.{extension}", timezone="-04:00")[0]
        for extension in ("gt3x", "csv.gz")
    )
    assert_array_equal(binary.samples().time_ns, text.samples().time_ns)
    assert_allclose(binary.samples().values, text.samples().values, atol=0.00051)
    assert max(gap["duration_s"] for gap in bouts.inspect(text)[0]["gaps"]) == 1126
    assert [recording.name for recording in bouts.read(directory)] == ["link_100hz", "raw_90hz"]
    with pytest.raises(bouts.InputError, match="activity counts"):
        bouts.read(directory / "counts_not_raw.csv")


def test_signs_and_sums_match_reference_values(shared_directory):
    def read_values(name):
        return bouts.read(shared_directory / "formats" / name)[0].samples().values

    assert np.median(read_values("sensor_logger/ios")[:, 2]) == pytest.approx(0.959, abs=0.001)
    assert np.abs(read_values("axivity/ax3.cwa")).sum() == 25160.171875
    assert read_values("geneactiv/demo_100hz.bin")[0] == pytest.approx(
        [0.0235, -0.8873, -0.1008], abs=1e-4
    )


@pytest.mark.parametrize("name", ["hapt", "mobifall", "weda-fall", "bangle-daily"])
def test_dataset_directory_has_gravity_in_every_recording(shared_directory, name):
    data = bouts.read(shared_directory / "data" / name, channels=["x", "y", "z"])
    sensors = {recording.primary_sensor for recording in data if "raw" not in recording.source}
    assert {(sensor.unit, sensor.has_gravity) for sensor in sensors} == {("g", True)}


@pytest.mark.parametrize("name", ["hapt", "mobifall", "sisfall"])
def test_public_sets_as_downloaded_match_their_tidy_copies(shared_directory, name):
    raw = bouts.read(shared_directory / "data" / name / "raw")
    rows = pl.scan_parquet(shared_directory / "data" / name / "*.parquet").filter(
        pl.col("recording").is_in([recording.name for recording in raw])
    )
    tidy = {(recording.subject, recording.name): recording for recording in bouts.read(rows)}
    assert len(raw) == len(tidy) >= 3
    for recording in raw:
        actual, expected = (
            recording.samples(),
            tidy[recording.subject, recording.name].samples(["x", "y", "z"]),
        )
        assert_allclose(actual.time_ns, expected.time_ns, atol=1000)
        assert_allclose(actual.values, expected.values, atol=1e-5)
        labels = tidy[recording.subject, recording.name].labels
        assert_array_equal(
            recording.labels.get_labels_at(actual.time_ns), labels.get_labels_at(expected.time_ns)
        )


@pytest.mark.parametrize("name", [row[0] for row in SIGNALS if row[-1] is False])
def test_data_without_gravity_is_rejected_even_after_converting(shared_directory, tmp_path, name):
    bouts.convert(shared_directory / "formats" / name, tmp_path / "tidy.csv")
    for path in (shared_directory / "formats" / name, tmp_path / "tidy.csv"):
        with pytest.raises(bouts.InputError, match="without gravity"):
            bouts.load("falls").predict(path)


def test_kasteren_files_match_their_tidy_copies(shared_directory):
    directory = shared_directory / "data/home-kasteren"
    raw = bouts.read(
        directory / "raw/kasterenSenseData.txt", directory / "raw/kasterenActData.txt"
    )[0]
    tidy = bouts.read(directory / "A_sensors.csv", directory / "A_activities.csv")[0]
    assert raw.events.equals(tidy.events)
    assert raw.labels.sum_durations_ns() == tidy.labels.sum_durations_ns()
