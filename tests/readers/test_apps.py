"""App exports, for the cases that no available real file covers."""

import zipfile

import pytest

import bouts


def make_sensor_csv(z, row_count=50, first_row=0):
    lines = (
        f"{1_700_000_000_000_000_001 + n * 10**7},{n / 100},{z},0,0\n"
        for n in range(first_row, row_count)
    )
    return "time,seconds_elapsed,z,y,x\n" + "".join(lines)


@pytest.mark.parametrize(("standardised", "sign"), [("false", -1), ("true", 1)])
def test_sensor_logger_converts_iphone_signs_unless_standardised(tmp_path, standardised, sign):
    with zipfile.ZipFile(path := tmp_path / "walk_p1.zip", "w") as archive:
        archive.writestr("Accelerometer.csv", make_sensor_csv(sign * 0.980665))
        archive.writestr("Gravity.csv", make_sensor_csv(sign * 9.80665))
        archive.writestr("Gyroscope.csv", make_sensor_csv(0.5, first_row=10))
        archive.writestr("Annotation.csv", "")
        archive.writestr("Location.csv", "time,seconds_elapsed,latitude\n1,0,51.5\n")
        archive.writestr("Metadata.csv", f"platform,standardisation\nios,{standardised}\n")
    data = bouts.read(path, channels=["x", "y", "z", "gyro_z"], pattern="{label}_{subject}.zip")
    assert data[0].samples(["z", "gyro_z"]).values[-1] == pytest.approx([1.1, 0.5])
    assert (data[0].name, data[0].subject, data.notes) == ("walk_p1", "p1", ())
    assert [recording.start_ns for recording in bouts.read(path)] == [1_700_000_000_000_000_001]


def test_sensor_logger_without_metadata_requires_platform(write_file, tmp_path):
    assert not bouts.read(write_file("Accelerometer.csv", make_sensor_csv(0.1)))[
        0
    ].primary_sensor.has_gravity
    write_file("Gravity.csv", make_sensor_csv(-9.8))
    with pytest.raises(bouts.InputError, match='platform="ios"'):
        bouts.read(tmp_path)
    assert bouts.read(tmp_path, platform="iOS")[0].samples().values[0, 2] > 0.9


def test_phyphox_pause_is_a_gap(write_file, tmp_path):
    rows = "".join(f"{n / 10:.3E};0;0;9,81E0\n".replace(".", ",") for n in range(40))
    write_file(
        "Raw Data.csv",
        '"Time (s)";' + ";".join(f'"Acceleration {axis} (m/s^2)"' for axis in "xyz") + "\n" + rows,
    )
    events = [("START", 0, 0), ("PAUSE", 2, 2), ("START", 2, 62), ("PAUSE", 4, 64)]
    lines = (
        f'"{event}";{experiment_s},0E0;{1_700_000_000 + wall_s},0;"text UTC+02:00"\n'
        for event, experiment_s, wall_s in events
    )
    write_file(
        "meta/time.csv",
        '"event";"experiment time";"system time";"system time text"\n' + "".join(lines),
    )
    (record,) = bouts.inspect(tmp_path)
    assert (record["start"], record["gaps"][0]["duration_s"]) == ("2023-11-15T00:13:20+02:00", 60)


def test_movella_counter_overflow_is_unwrapped(write_file):
    rows = "".join(
        f"{n}, {(2**32 - 50_000 + n * 10_000) % 2**32}, 0, 0, 9.8, 180, 0, 0\n" for n in range(10)
    )
    header = "sep=,\nStartTime:,2024-07-01_10:00:00_250 CEST\n\n"
    header += "PacketCounter,SampleTimeFine,Acc_X,Acc_Y,Acc_Z,Gyr_X,Gyr_Y,Gyr_Z\n"
    data = bouts.read(write_file("a.csv", header + rows))
    (record,) = bouts.inspect(data)
    assert (record["start"], record["duration_s"]) == ("2024-07-01T10:00:00.250000+02:00", 0.1)
    assert data[0].samples(["gyro_x"]).values[0, 0] == pytest.approx(3.14159, abs=1e-4)


@pytest.mark.parametrize(
    "body",
    [
        "".join(f'"0,{n:03}","0","1"\n' for n in range(1, 61)),
        "Timestamp,Accelerometer X,Accelerometer Y,Accelerometer Z\n"
        + "".join(f"03/04/2019 08:00:{n / 30:06.3f},0.{n + 1:03},0,1\n" for n in range(60)),
    ],
)
def test_actigraph_csv_reads_other_locales(write_file, body):
    header = [
        "--- Data File Created By ActiGraph date format dd/MM/yyyy at 30 Hz ---",
        "Serial Number: 1",
    ]
    header += [
        "Start Time 08:00:00",
        "Start Date 03/04/2019",
        "Epoch Period (hh:mm:ss) 00:00:00",
        *"-----",
    ]
    data = bouts.read(write_file("a.csv", "\n".join([*header, body])), timezone="Europe/Paris")
    (record,) = bouts.inspect(data)
    assert (record["start"], record["rows"]) == ("2019-04-03T08:00:00+02:00", 60)
    assert (record["rate_hz"], data[0].samples().values[-1, 0]) == (
        pytest.approx(30, abs=0.01),
        0.06,
    )


def test_mobiact_reads_subject_rate_and_labels(write_file):
    header = "timestamp,rel_time,acc_x,acc_y,acc_z,gyro_x,gyro_y,gyro_z,azimuth,pitch,roll,label\n"
    rows = (
        f"{1_913_880_437_000 + n * 5_000_000},{n / 200},0,9.80665,0,0,0,0,1,2,3,{label}\n"
        for n, label in enumerate(["STD"] * 300 + ["FOL"] * 100)
    )
    (record,) = bouts.inspect(write_file("FOL_12_3_annotated.csv", header + "".join(rows)))
    assert (record["subject"], record["recording"], record["rate_hz"]) == ("sub12", "FOL_12_3", 200)
    assert (record["median_magnitude_g"], record["labels"]) == (1, {"STD": 1.5, "FOL": 0.5})
