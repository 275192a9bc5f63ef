"""The gyroscopes of the public wearable data sets."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bouts

AXES = ["x", "y", "z"]
GYRO = ["gyro_x", "gyro_y", "gyro_z"]
MOBIFALL = "#timestamp(ns),x,y,z({unit})\n\n@DATA\n"
MOBIACT = "timestamp,rel_time,acc_x,acc_y,acc_z,gyro_x,gyro_y,gyro_z,azimuth,pitch,roll,label\n"
ANGULAR_VELOCITY = np.radians([125, -62.5, 0])
GYRO_CSV = ",".join(map(str, ANGULAR_VELOCITY))

# The files of each data set. The first is the one to read.
FILES = {
    "HAPT": {
        "acc_exp01_user01.txt": "0 0 1\n" * 100,
        "gyro_exp01_user01.txt": (GYRO_CSV.replace(",", " ") + "\n") * 100,
    },
    "MobiFall": {
        "FOL_acc_2_1.txt": MOBIFALL.format(unit="m/s^2")
        + "".join(f"{n * 10**7}, 0, 0, 9.80665\n" for n in range(7000, 7100)),
        "FOL_gyro_2_1.txt": MOBIFALL.format(unit="rad/s")
        + "".join(f"{n * 7 * 10**6},{GYRO_CSV}\n" for n in range(9990, 10_200)),
    },
    "MobiAct": {
        "FOL_1_1_annotated.csv": MOBIACT
        + "".join(f"{n},{n / 100},0,0,9.80665,{GYRO_CSV},0,0,0,STD\n" for n in range(100))
    },
    "SisFall": {"F01_SA01_R01.txt": "0,0,256,2048,-1024,0,0,0,1024;\n" * 100},
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    "options",
    [{"sensors": "all"}, {"sensors": "gyro", "channels": AXES}, {"channels": AXES + GYRO}],
)
def test_requested_gyroscope_is_read_in_radians_per_second(write_file, name, options):
    paths = [write_file(file_name, content) for file_name, content in FILES[name].items()]
    (recording,) = bouts.read(paths[0], **options)
    assert_allclose(recording.samples(AXES + GYRO).values, [[0, 0, 1, *ANGULAR_VELOCITY]] * 100)


@pytest.mark.parametrize("name", ["HAPT", "MobiFall"])
def test_missing_gyroscope_file_is_an_error_only_for_explicit_channels(write_file, name):
    path = write_file(*next(iter(FILES[name].items())))
    assert list(bouts.read(path, sensors="all")[0].channels) == AXES
    with pytest.raises(bouts.InputError, match="gyro_x"):
        bouts.read(path, channels=AXES + GYRO)


@pytest.mark.parametrize(
    "name",
    [
        "mobifall/raw/sub2/FALLS/FOL/FOL_acc_2_1.txt",
        "sisfall/raw/SisFall_dataset/SA01/F01_SA01_R01.txt",
    ],
)
def test_real_fall_has_plausible_angular_velocity_and_unchanged_acceleration(
    shared_directory, name
):
    (default,) = bouts.read(shared_directory / "data" / name)
    (recording,) = bouts.read(shared_directory / "data" / name, sensors="all")
    assert list(default.channels) == AXES
    assert_array_equal(recording.samples(AXES).values, default.samples().values)
    assert 2 < np.nanmax(np.abs(recording.samples(GYRO).values)) < 35
