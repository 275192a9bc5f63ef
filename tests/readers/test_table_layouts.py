"""Ragged rows, padding, footers and spellings of numbers in text tables of simulated data."""

import io
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bouts
from bouts.readers.inputs import make_disk_file
from bouts.readers.options import ReadOptions
from bouts.readers.tables.kinds import require_table


@pytest.fixture
def read_rows(write_file):
    def read_rows(content):
        table = require_table(make_disk_file(write_file("a.txt", content)), ReadOptions())
        columns = table.read_columns(range(len(table.column_names)), 10_000).values()
        rows = zip(*(cells.values for cells in columns), strict=True)
        return table, [tuple(cell.strip() for cell in row) for row in rows]

    return read_rows


@pytest.mark.parametrize("climate_index", [0, 5, 300])
def test_rows_may_omit_empty_cells_at_their_end(write_file, climate_index):
    rows = [
        f"binary_sensor.door,{n % 2},2024-05-14T09:{n // 60:02}:{n % 60:02}Z" for n in range(300)
    ]
    rows.insert(climate_index, "climate.hall,heat,2024-05-14T10:00:00Z,19.5,idle,,,20")
    header = "entity_id,state,last_changed,current_temperature,hvac_action,high,low,temperature"
    (recording,) = bouts.read(write_file("a.csv", "\n".join([header, *rows])))
    assert (recording.row_count, recording.channels) == (
        301,
        ("binary_sensor.door", "climate.hall"),
    )


@pytest.mark.parametrize("ending", ["", ",,,"])
def test_error_names_channels_without_values(write_file, ending):
    content = "Timestamp,X,Y,Z\n" + "".join(f"{n / 50}{ending}\n" for n in range(50))
    with pytest.raises(bouts.InputError, match="x, y, z have no values"):
        bouts.read(write_file("a.csv", content))


def test_runs_of_tabs_that_align_cells_are_one_separator(read_rows):
    table, rows = read_rows(
        "Start time  \tEnd time  \tActivity\t\r\n------\t------\t------\r\n"
        "2020-01-01 02:00:00\t\t2020-01-01 10:00:00\t\tSleeping\t\t\r\n"
        "2020-01-01 10:05:00\t2020-01-01 10:09:00\t\tToileting\t\r\n"
    )
    assert table.column_names == ["Start time", "End time", "Activity"]
    assert [row[1:] for row in rows] == [
        ("2020-01-01 10:00:00", "Sleeping"),
        ("2020-01-01 10:09:00", "Toileting"),
    ]


def test_empty_cells_between_tabs_are_kept(read_rows):
    _, rows = read_rows("time\tx\ty\tz\n0\t\t2\t3\n1\t1\t\t3\n")
    assert rows == [("0", "", "2", "3"), ("1", "1", "", "3")]


@pytest.mark.parametrize(
    ("header", "row_format"),
    [
        ("# time x y z", "{time} 0 0.1 1"),
        (";Headers, time,Ax,Ay,Az", "{time},0,0.1,1"),
        ('"time","x","y","z"', '"{number}",{time},0,0.1,1'),
        ("time,x,y,z", "{time} s,0 mg,100 mg,1000 mg"),
        ("time (s),x (g),y (g),z (g)\ns,g,g,g", "{time},0,0.1,1"),
    ],
)
def test_header_is_aligned_with_rows_and_units(write_file, header, row_format):
    rows = [row_format.format(number=n + 1, time=n / 50) for n in range(50)]
    (recording,) = bouts.read(write_file("a.csv", "\n".join([header, *rows, ""])))
    assert recording.rate_hz == 50
    assert_allclose(recording.samples(["x", "y", "z"]).values, [[0, 0.1, 1]] * 50)


@pytest.mark.parametrize("negative", ["-{}", "({})", "{}-"])
@pytest.mark.parametrize("separator", [",", ".", "\u00a0", "'"])
def test_integers_may_have_thousands_separators(write_file, separator, negative):
    z_mg = [990] * 250 + [1010] * 50
    rows = [f"{20 * n:,};0;{negative.format(25)};{z:,}" for n, z in enumerate(z_mg)]
    content = "\n".join(["time (ms);x (mg);y (mg);z (mg)", *rows, ""]).replace(",", separator)
    (recording,) = bouts.read(write_file("a.csv", content))
    assert recording.end_ns == 6 * 10**9
    assert_allclose(recording.samples().values, [[0, -0.025, z / 1000] for z in z_mg])


@pytest.mark.parametrize("period", ["2024-01-07", "2024-W01", "2024"])
@pytest.mark.parametrize("name", ["Mean Chey", "Sum Valley", "Total Oil Camp"])
def test_name_that_begins_like_a_footer_is_data(read_rows, name, period):
    lines = [f"{location},{period},5\n" for location in ["Alpha"] * 250 + [name] * 3]
    table, rows = read_rows("".join(["location,date,cases\n", *lines, "Total,,1265\nMean,,5\n"]))
    assert (len(rows), rows[-1][0]) == (253, name)
    assert table.notes == ["A footer of 2 rows below the table was left out: 'Total', 'Mean'."]


@pytest.mark.parametrize("ending", ["", "\n"])
def test_quoted_line_break_in_last_row_is_no_footer(read_rows, ending):
    table, rows = read_rows('time,x,y,z,label\n0,0,0,1,sit\n1,0,0,1,"lie\ndown"' + ending)
    assert ([row[-1] for row in rows], table.notes) == (["sit", "lie\ndown"], [])


def test_error_names_the_limit_on_title_lines(write_file):
    path = write_file("a.csv", "A remark\n" * 600 + "time,x,y,z\n0,0,0,1\n")
    with pytest.raises(bouts.InputError, match="within the first 200 lines"):
        bouts.read(path)


def test_error_names_a_zip_within_a_zip(tmp_path):
    inner = io.BytesIO()
    with zipfile.ZipFile(inner, "w") as archive:
        archive.writestr("a.csv", "time,x,y,z\n0,0,0,1\n")
    with zipfile.ZipFile(tmp_path / "outer.zip", "w") as archive:
        archive.writestr("inner.zip", inner.getvalue())
    with pytest.raises(bouts.InputError, match="zip within a zip"):
        bouts.read(tmp_path / "outer.zip")


def test_utf16_without_byte_order_mark_requires_encoding(write_file):
    path = write_file("a.csv", "time,x,y,z\n0,0,0,1\n1,0,0,1\n", "utf-16-le")
    with pytest.raises(bouts.InputError, match='encoding="utf-16-le"'):
        bouts.read(path)
    assert np.array_equal(bouts.read(path, encoding="utf-16-le")[0].samples().values[0], [0, 0, 1])
