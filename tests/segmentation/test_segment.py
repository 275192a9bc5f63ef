import json
import zipfile
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import bouts
from bouts.core.model_archive import read_model_archive
from bouts.simulate.rotation import NOISE_STDS, STEPS_RAD

STORED_DIRECTORY = Path(__file__).parents[1] / "pipeline/stored"
XYZ = pl.col("x", "y", "z")
BVH = """HIERARCHY
ROOT Hips
{
  OFFSET 0 0 0
  CHANNELS 4 Xposition Yposition Zposition Zrotation
  JOINT Left Arm {
    OFFSET 2 0 0
    CHANNELS 2 Zrotation Xrotation
    End Site
    {
      OFFSET 0 1 0
    }
  }
}
MOTION
Frames: 2
Frame Time: 0.033333
0 0 0 0 0 0
1 1 1 90 90 90
"""


@pytest.fixture(scope="module")
def trial():
    return bouts.simulate_rotation(seed=3).drop("recording")


def get_first_radius(segmentation):
    return segmentation.summary["models"][0]["states"][0]["geometry"][0]["radius"]


def test_rotor_has_under_a_third_of_the_gaussian_error():
    errors = np.zeros(2)
    for seed, (noise, step_rad) in enumerate(product(NOISE_STDS, STEPS_RAD)):
        data = bouts.read(bouts.simulate_rotation(25, step_rad, noise, seed=seed))
        for index, emission in enumerate(("rotor", "gaussian")):
            result = bouts.segment(data, 2, emission=emission, per_recording=True)
            errors[index] += 1 - result.summary["alignment"]
    assert errors[0] < errors[1] / 3


@pytest.mark.parametrize("rotation_count", [1, 2, 3, 5])
def test_bic_selects_the_number_of_rotations(rotation_count):
    data = bouts.simulate_rotation(5, 0.15, rotations=rotation_count, steps=80)
    models = bouts.segment(data, "auto", per_recording=True).summary["models"]
    assert np.median([len(model["states"]) for model in models]) == rotation_count


def test_positions_are_not_converted_as_acceleration(trial):
    original, scaled = bouts.segment(trial, 2), bouts.segment(trial.with_columns(XYZ * 9.8), 2)
    assert_frame_equal(original.bouts, scaled.bouts)
    assert get_first_radius(scaled) == pytest.approx(9.8 * get_first_radius(original))
    assert not any("gravity" in note or "unit" in note for note in scaled.summary["notes"])


def test_named_joint_near_9_8_units_keeps_its_values(trial):
    joint = trial.select("time", (XYZ + pl.lit(5.6)).name.prefix("wrist_"))
    assert [sensor.name for sensor in bouts.read(joint)[0].sensors] == ["wrist"]
    result = bouts.segment(joint, 2)
    assert get_first_radius(result) == pytest.approx(get_first_radius(bouts.segment(trial, 2)))
    assert result.model.predict(joint, windows=True).equals(result.windows)


@pytest.mark.parametrize("convert", [str, bouts.read])
def test_files_named_after_joints_are_neither_joined_nor_dropped(tmp_path, convert):
    for seed, name in enumerate(("elbow", "wrist")):
        frame = bouts.simulate_rotation(seed=seed).select("time", XYZ * 9.8)
        frame.write_csv(tmp_path / f"{name}.csv")
    assert len(bouts.read(tmp_path)) == 1
    data = convert(tmp_path)
    result = bouts.segment(data, 2)
    assert sorted(recording.name for recording in result.data) == ["elbow", "wrist"]
    for recording in result.data:
        expected = pl.read_csv(recording.source).select(XYZ).to_numpy()
        np.testing.assert_allclose(recording.samples().values, expected, rtol=1e-6)
    assert not any("Joined" in note for note in result.summary["notes"])
    assert result.model.predict(data).equals(result.bouts)


def test_model_files_of_format_1_and_2_give_the_same_bouts(tmp_path):
    paths = [STORED_DIRECTORY / "rotation-format1.bouts", tmp_path / "m.bouts"]
    bouts.load(paths[0]).save(paths[1])
    assert [read_model_archive(path)[0]["format"] for path in paths] == [1, 2]
    samples = STORED_DIRECTORY / "simulated-rotation.parquet"
    assert_frame_equal(*(bouts.load(path).predict(samples) for path in paths))


def test_relative_to_subtracts_a_moving_joint(trial):
    shoulder = {f"Shoulder.{axis.upper()}": pl.col("time") * n for n, axis in enumerate("xyz")}
    wrist = {f"wrist_{axis}": pl.col("time") * "xyz".index(axis) + pl.col(axis) for axis in "zyx"}
    body = trial.select("time", frame=pl.int_range(pl.len()), **shoulder, **wrist)
    assert_frame_equal(
        bouts.segment(body, 2, relative_to="Shoulder").bouts, bouts.segment(trial, 2).bouts
    )
    with pytest.raises(bouts.InputError, match="Did you mean 'shoulder'"):
        bouts.segment(body, 2, relative_to="sholder")


def test_other_channels_get_gaussian_states_and_no_bout_spans_a_gap():
    time = np.append(np.arange(200), np.arange(300, 500))
    level = np.random.default_rng(0).normal(np.arange(400) // 50 % 2 * 20)
    frame = pl.DataFrame({"time": time * 3600, "row": np.arange(400), "pressure": level})
    result = bouts.segment(frame)
    assert (result.summary["emission"], result.summary["channels"]) == ("gaussian", ["pressure"])
    assert (result.bouts["start"] / 3600).to_list() == time[::50].tolist()
    assert (result.bouts["end"] - result.bouts["start"]).unique().to_list() == [50 * 3600]
    assert result.bouts["label"].to_list() == ["state 1", "state 2"] * 4
    with pytest.raises(bouts.InputError, match="x, y and z"):
        bouts.segment(frame, 2, emission="rotor")


def test_saved_model_applies_at_another_rate_and_start_state(trial, tmp_path):
    result = bouts.segment(trial, 2)
    result.model.save(tmp_path / "m.bouts")
    model = bouts.load(tmp_path / "m.bouts")
    assert model.predict(trial).equals(result.bouts)
    assert model.predict(trial, windows=True).equals(result.windows)
    assert model.predict(trial.tail(30))["label"].to_list() == ["state 2"]
    faster = bouts.simulate_rotation(step_rad=0.025, steps=200, seed=3, noise=0.005)
    table = model.predict(faster.with_columns(time=(pl.col("time") - 3) / 4).drop("label"))
    assert table["start"].to_list() == pytest.approx([0, 50], abs=2)


def test_model_with_mismatched_arrays_is_rejected(trial, tmp_path):
    bouts.segment(trial, 2).model.save(tmp_path / "m.bouts")
    with zipfile.ZipFile(tmp_path / "m.bouts") as archive:
        for name in archive.namelist()[1:]:
            with zipfile.ZipFile(tmp_path / "bad.bouts", "w") as corrupted:
                for member in archive.namelist():
                    other = "arrays/start.npy" if "mean" in name else "arrays/mean.npy"
                    corrupted.writestr(member, archive.read(other if member == name else member))
            with pytest.raises(bouts.InputError, match="damaged"):
                bouts.load(tmp_path / "bad.bouts")


def test_segment_command_saves_a_model_and_rejects_invalid_options(
    run_command, trial, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    trial.write_csv("arm.csv")
    options = ("--states", 2, "--save", "m.bouts", "--report", "r.html", "--json")
    printed = json.loads(run_command("segment", "arm.csv", "-o", "a.csv", *options).out)
    assert printed["alignment"] > 0.95
    run_command("predict", "m.bouts", "arm.csv", "-o", "b.csv", "--report", "p.html")
    assert pl.read_csv("a.csv").equals(pl.read_csv("b.csv"))
    assert "alignment with the labels" in (tmp_path / "p.html").read_text()
    for command, message in (
        ("train arm.csv --recipe rotation -o n.bouts", "bouts segment"),
        ("segment arm.csv --recipe activity", "bouts train"),
        ("evaluate arm.csv --model m.bouts", "without labels"),
        ("segment arm.csv --states 0", "auto, or a number"),
        ("segment arm.csv --states 50", "arm.csv: 50 states"),
        ("segment arm.csv --relative-to hip", "has no joints"),
    ):
        assert message in run_command(*command.split(), status=2).err
    assert "rotor" in run_command("demo", "rotation").out


@pytest.mark.parametrize("transform", [str, str.lower, lambda text: text.replace("\n", "\r\n\r\n")])
def test_bvh_gives_positions_by_forward_kinematics(write_file, transform):
    (recording,) = bouts.read(write_file("a.bvh", transform(BVH)))
    time_ns, values = recording.samples([f"left_arm_end_{axis}" for axis in "xyz"])
    assert time_ns.tolist() == [0, 33_333_333]
    np.testing.assert_allclose(values, [[2, 1, 0], [1, 3, 2]], atol=1e-12)


def test_damaged_bvh_error_names_the_file(write_file):
    for stop in range(16, len(BVH) - 20, 7):
        with pytest.raises(bouts.InputError, match=r"a\.bvh"):
            bouts.read(write_file("a.bvh", BVH[:stop]))
    for old, new in (("Xrotation", "W"), ("  }\n}", "}"), ("1 1 1", "1 x 1"), ("2 0 0", "2 0")):
        with pytest.raises(bouts.InputError, match="not valid BVH"):
            bouts.read(write_file("a.bvh", BVH.replace(old, new)))
    assert "1 of the 2 frames" in repr(bouts.read(write_file("a.bvh", BVH[:-7])))


def test_real_bvh_matches_the_reference_positions(shared_directory):
    directory = shared_directory / "data/mocap-arm"
    (recording,) = bouts.read(directory / "raw/05_14.bvh")
    expected = pl.read_parquet(directory / "arms.parquet").filter(clip="05_14", side="right")
    values = recording.samples([f"rhand_{axis}" for axis in "xyz"]).values[10:] / 100
    np.testing.assert_allclose(values, expected.select("^wrist_.*$").to_numpy(), atol=1e-4)
