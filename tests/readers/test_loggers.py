"""Binary loggers, on files written from the vendors' specifications."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import bouts
from bouts.readers.devices import axivity, gt3x
from tests import loggers

XYZ = loggers.simulate_counts(6000)
START_NS = loggers.START_S * 10**9
HOUR_NS = 3600 * 10**9
CONTENT = {
    "cwa": loggers.encode_cwa_header() + loggers.encode_cwa_blocks(XYZ),
    "bin": loggers.encode_geneactiv_bin(XYZ),
    "log": loggers.encode_gt3x_records(XYZ),
}


def write_logger_file(write_file, kind, content):
    """Write `content`; a .gt3x log goes into a valid zip, as after a device fault."""
    path = write_file(f"a.{kind}", content)
    return loggers.write_gt3x(path, [content]) if kind == "log" else path


@pytest.mark.parametrize(
    ("kind", "utc_offset_ns"), [("cwa", 0), ("bin", HOUR_NS), ("log", HOUR_NS)]
)
def test_logger_files_give_exact_values_and_times(write_file, monkeypatch, kind, utc_offset_ns):
    monkeypatch.setattr(axivity, "_BLOCKS_PER_READ", 7)
    monkeypatch.setattr(gt3x, "_BLOCK_BYTES", 1000)
    data = bouts.read(write_logger_file(write_file, kind, CONTENT[kind]))
    time_ns, values = data[0].samples()
    assert_array_equal(values, XYZ / 256)
    assert_allclose(time_ns - (START_NS - utc_offset_ns), np.arange(6000) * 1e7, atol=1e5)
    assert (data[0].notes, data[0].nominal_rate_hz) == ((), 100)
    assert "Wearer" not in f"{data} {bouts.inspect(data)}"


def test_cwa_uses_measured_rate_instead_of_nominal_rate(write_file):
    (record,) = bouts.inspect(
        write_file("a.cwa", loggers.encode_cwa_header() + loggers.encode_cwa_blocks(XYZ, 98.9))
    )
    assert (record["rate_hz"], record["nominal_rate_hz"]) == (pytest.approx(98.9, abs=0.01), 100)
    assert record["duration_s"] == pytest.approx(6000 / 98.9, abs=0.001)
    assert "set to 100 Hz, and ran at 98.90 Hz" in record["notes"][0]


def test_ax6_reads_gyroscope_in_rad_s(write_file):
    gyro = np.tile([16384, 0, -8192], (6000, 1))
    values = (
        bouts.read(
            write_file(
                "a.cwa", loggers.encode_cwa_header() + loggers.encode_cwa_blocks(XYZ, gyro=gyro)
            )
        )[0]
        .samples()
        .values
    )
    assert_array_equal(values[:, :3], XYZ / 256)
    assert_allclose(np.degrees(values[0, 3:]), [1000, 0, -500], rtol=1e-6)


@pytest.mark.parametrize("rate_hz", [30, 25])
def test_gt3x_reads_12_bit_records_of_even_and_odd_length(tmp_path, rate_hz):
    path = loggers.write_gt3x(
        tmp_path / "a.gt3x", [loggers.encode_gt3x_records(XYZ, rate_hz, is_packed=True)], rate_hz
    )
    assert_array_equal(bouts.read(path)[0].samples().values, XYZ / 256)


@pytest.mark.parametrize("kind", CONTENT)
def test_corruption_gives_a_gap_and_truncation_gives_a_note(write_file, kind):
    content = bytearray(CONTENT[kind])
    content[len(content) // 2 + 200] = ord("!")
    (record,) = bouts.inspect(write_logger_file(write_file, kind, bytes(content)))
    assert (len(record["gaps"]), record["duration_s"]) == (1, pytest.approx(60, abs=0.01))
    assert "damaged" in record["notes"][-1]
    (recording,) = bouts.read(
        write_logger_file(write_file, kind, CONTENT[kind][: len(content) // 2 + 200])
    )
    assert_array_equal(recording.samples().values, XYZ[: recording.row_count] / 256)
    assert (recording.row_count > 2700, "truncated" in recording.notes[-1]) == (True, True)


@pytest.mark.parametrize("kind", [*CONTENT, "gt3x"])
@given(
    st.lists(
        st.tuples(st.floats(0, 1), st.integers(0, 900), st.binary(max_size=9)),
        min_size=1,
        max_size=3,
    )
)
def test_any_corruption_gives_an_error_or_fewer_rows_in_bounded_memory(
    write_file, tmp_path, kind, corruptions
):
    content = (
        CONTENT.get(kind) or loggers.write_gt3x(tmp_path / "valid", [CONTENT["log"]]).read_bytes()
    )
    for fraction, length, patch in corruptions:
        offset = int(fraction**3 * len(content))  # biased towards the header
        content = content[:offset] + patch + content[offset + length :]
    tracemalloc.start()
    try:
        assert bouts.inspect(write_logger_file(write_file, kind, content))[0]["rows"] <= 6000
    except bouts.InputError as error:
        assert f"a.{kind}" in str(error)
        assert "Wearer" not in str(error)
    finally:
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak_bytes < 40e6
