"""Variants of a table give the same recording as the canonical CSV, or an error with the cause."""

import gzip
import io
import re
import zipfile
from contextlib import nullcontext
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import bouts
from bouts.core.remedies import use_command_line_syntax
from bouts.readers import assembly, files
from bouts.readers.inputs import make_disk_file
from bouts.readers.tables import delimited

HEADER = ["subject", "time", "x", "y", "z", "label"]
ROWS = [
    [
        "Café",
        f"{n / 50:.2f}",
        f"{n / 1000:.3f}",
        "-0.125",
        "0.98",
        "walk" if n < 120 else "sit, still",
    ]
    for n in range(300)
]


def make_csv(rows=ROWS, header=HEADER, separator=",", end="\n", decimal=".", quote_all=False):
    def format_cell(value):
        value = value.replace(".", decimal)
        return (
            f'"{value}"'
            if quote_all or (separator.strip(" ") in value and separator != " ")
            else value
        )

    return "".join(separator.join(map(format_cell, row)) + end for row in [header, *rows])


def assert_reads_correctly(path, **options):
    (recording,) = bouts.read(path, **options)
    time_ns, values = recording.samples(["x", "y", "z"])
    assert_array_equal(time_ns, np.arange(300) * 20_000_000)
    assert_allclose(values, [[n / 1000, -0.125, 0.98] for n in range(300)], atol=1e-6)
    assert recording.subject == "Café"
    assert recording.labels.sum_durations_ns() == {"walk": 2.4e9, "sit, still": 3.6e9}
    return recording


def insert_line(line, index=100):
    lines = make_csv().splitlines(keepends=True)
    return "".join([*lines[:index], line, *lines[index:]])


CSV_VARIANTS = {
    "semicolons and decimal commas": make_csv(separator=";", decimal=","),
    "quoted decimal commas": make_csv(decimal=","),
    "tabs": make_csv(separator="\t"),
    "pipes": make_csv(separator="|"),
    "spaces after commas": make_csv(separator=", ", quote_all=True),
    "all quoted": make_csv(quote_all=True),
    "Windows line ends": make_csv(end="\r\n"),
    "old Mac line ends": make_csv(end="\r"),
    "no last line end": make_csv().rstrip(),
    "trailing separators": make_csv(end=",\n"),
    "trailing separators on rows only": ",".join(HEADER)
    + "\n"
    + make_csv(end=",\n").split("\n", 1)[1],
    "title": "Walk test, time and x y z\nExported:,2024-01-31\n\n" + make_csv(),
    "sep line": "sep=;\n" + make_csv(separator=";"),
    "blank rows": insert_line("\n,,,,,\n   \n") + ",,,,,\n\n",
    "comment": insert_line("# battery low\n"),
    "total": make_csv() + "Total,,44.85,-37.5,294,\n",
    "repeated header": insert_line(",".join(HEADER) + "\n"),
    "repeated row": insert_line(make_csv().splitlines(keepends=True)[99]),
    "units row": insert_line(",s,g,g,g,\n", index=1),
    "upper case": make_csv(header=[f" {name.upper()} " for name in HEADER]),
    "alternative names": make_csv(
        header=["Participant", "t", "acc_x", "accY", "Z-axis", "Activity"]
    ).replace("Z-axis", "Acc Z"),
    "columns reversed": make_csv([row[::-1] for row in ROWS], HEADER[::-1]),
    "newest first": make_csv(ROWS[::-1]),
    "sorted by label": make_csv(sorted(ROWS, key=lambda row: row[5])),
    "shuffled": make_csv([ROWS[n] for n in np.random.default_rng(0).permutation(300)]),
    "merged subject cells": make_csv([ROWS[0], *(["", *row[1:]] for row in ROWS[1:])]),
    "other spellings of names": make_csv()
    .replace("Café,1.", " CAFE\u0301 ,1.")
    .replace("walk\nCafé,2", "Walk\nCafé,2"),
    "typographic minus": make_csv().replace("-", "\u2212"),
    "units in names": make_csv(
        [
            [row[0], str(20 * n), *(repr(float(v) * 9.80665) for v in row[2:5]), row[5]]
            for n, row in enumerate(ROWS)
        ],
        ["subject", "Time (ms)", "x [m/s²]", "y_ms2", "Z (m/s^2)", "label"],
    ),
}


@pytest.mark.parametrize("block_bytes", [1 << 22, 700])
@pytest.mark.parametrize("name", CSV_VARIANTS)
def test_read_accepts_csv_variants(write_file, monkeypatch, name, block_bytes):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", block_bytes)
    assert_reads_correctly(write_file("a.csv", CSV_VARIANTS[name]))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_read_detects_encoding(write_file, encoding):
    assert_reads_correctly(write_file("a.txt", make_csv(separator="\t", end="\r\n"), encoding))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("word", ["m/s²", "°C", "µs", "Höhe", "ÉTÉ", "it\u2019s €", "é\0\0"])
@pytest.mark.parametrize("line_index", [0, 301])
def test_few_non_ascii_characters_are_decoded(write_file, encoding, word, line_index):
    content = insert_line(f"{word}\n", line_index).replace("Café", "a")
    assert make_disk_file(write_file("a.csv", content, encoding)).read_text() == content


def test_encoding_option_overrides_detection(write_file):
    path = write_file("a.csv", make_csv().replace("Café", "Кафе"), "cp1251")
    assert "Windows-1252" in str(bouts.read(path))
    assert bouts.read(path, encoding="cp1251")[0].subject == "Кафе"


def test_read_opens_gzip_zip_and_workbook(write_file, tmp_path):
    assert (
        assert_reads_correctly(write_file("a.csv.gz", gzip.compress(make_csv().encode()))).name
        == "a"
    )
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        archive.writestr("export/data.csv", make_csv())
        archive.writestr("__MACOSX/export/._data.csv", b"\0\5")
    assert assert_reads_correctly(tmp_path / "b.zip").name == "b"
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    sheet = workbook.create_sheet("Data")
    for row in [
        ["A title"],
        [],
        HEADER,
        *([row[0], *map(float, row[1:5]), row[5]] for row in ROWS),
    ]:
        sheet.append(row)
    workbook.save(tmp_path / "c.xlsx")
    assert assert_reads_correctly(tmp_path / "c.xlsx").name == "c"


def test_read_rejects_sheet_over_cell_limit(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = workbook.active["XFD1048576"] = 1
    workbook.save(tmp_path / "a.xlsx")
    with pytest.raises(bouts.InputError, match="reaches cell XFD1048576"):
        bouts.read(tmp_path / "a.xlsx")


def test_read_accepts_frames_and_parquet(tmp_path):
    frame = pl.read_csv(io.StringIO(make_csv()))
    indexed = frame.to_pandas().astype({"label": "category"}).set_index("time")
    indexed.to_parquet(tmp_path / "a.parquet")
    duration_indexed = indexed.set_axis(pd.to_timedelta(np.arange(300) * 20, "ms"))
    for data in (
        frame,
        frame.lazy(),
        frame.cast(pl.String),
        indexed,
        duration_indexed,
        tmp_path / "a.parquet",
    ):
        assert_reads_correctly(data)


def test_read_rejects_invalid_utf8_in_parquet(write_file, tmp_path):
    pl.read_csv(io.StringIO(make_csv())).write_parquet(tmp_path / "a", compression="uncompressed")
    damaged = (tmp_path / "a").read_bytes().replace(b"still", b"sti\x9fl")
    with pytest.raises(bouts.InputError, match="damaged"):
        bouts.read(write_file("b.parquet", damaged))


def test_read_parses_decimal_commas_after_integer_rows(write_file):
    rows = [f"{n};0;0;0" for n in range(5000)] + [f"{n};0,5;-1,250;1" for n in range(5000, 5100)]
    values = (
        bouts.read(write_file("a.csv", "\n".join(["time;x;y;z", *rows])), unit="g")[0]
        .samples()
        .values
    )
    assert not values[:5000].any()
    assert np.unique(values[5000:], axis=0).tolist() == [[0.5, -1.25, 1]]


def test_headerless_table_has_numbered_columns(write_file):
    path = write_file("a.txt", "".join(f"  {n / 1000}   -0.125\t0.98 \n" for n in range(99)))
    with pytest.raises(bouts.InputError, match="no header, so its columns are 1, 2, 3"):
        bouts.read(path)
    (recording,) = bouts.read(path, columns={"x": "1", "y": "2", "z": "3"}, sample_rate_hz=25)
    assert recording.rate_hz == 25
    assert recording.samples().values[-1].tolist() == [0.098, -0.125, 0.98]


def test_columns_option_assigns_roles_and_is_reported(write_file):
    path = write_file(
        "a.csv", make_csv(header=["Wer", "Zeit", "a", "b", "c", "Was"], separator=";")
    )
    columns = dict(zip(HEADER, ["wer", "Zeit", "a", "b", "c", "Was"], strict=True))
    assert "time = Zeit, subject = Wer" in assert_reads_correctly(path, columns=columns).notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("time,x,y,z\n", "no usable samples"),
        (insert_line("Café,1.981,abc,0,1,walk\n"), "row 101, column x: 'abc' is not a number"),
        (insert_line("\n\nCafé,soon,0,0,1,walk\n"), "row 103, column time: 'soon'"),
        (insert_line("Café,1e30,0,0,1,walk\n"), "too large for a time"),
        (insert_line("Café,1,98,0,1,0,1,walk\n"), "row 101: it has 8 cells"),
        (insert_line('Café,1.981,0,0,1,"walk\n'), "row 101: a quote opens"),
        ('time,x,y,z\n0,0.5,5,7\n1,"1,024",5,7\n', "thousands separator"),
        ("time,x,x,y,z\n0,1,1,0,0\n", "several columns that could be x"),
        ("when,x,y,z\n0,1,0,0\n", "no time column. Its columns are when, x, y, z"),
        (make_csv(ROWS + ROWS[:200]), "covered twice.*recording.*NAME"),
        (
            make_csv([[tag, *row[1:]] for row in ROWS for tag in "12"], ["tag", *HEADER[1:]]),
            "differ in 'tag'",
        ),
        ("The columns are\ntime,x,y,z,label\nand 3 of them, x to z, are in g.\n", "no table"),
        (b"PAR1 but not really", "damaged or truncated"),
        (b"PK\x03\x04 but not really", "damaged or truncated"),
        (b"\xd0\xcf\x11\xe0 but not really", "workbook"),
    ],
)
def test_invalid_file_error_has_location_and_cause(write_file, content, message):
    with pytest.raises(bouts.InputError, match=f"a.csv.*{message}|{message}.*a.csv"):
        bouts.read(write_file("a.csv", content))


def test_truncated_file_returns_complete_rows(write_file):
    compressed = gzip.compress(make_csv().encode())
    uncompressed = make_csv([row[:5] for row in ROWS[:150]], HEADER[:5]).encode()
    for content in (uncompressed[:-2], uncompressed[:-9], compressed[: len(compressed) // 2]):
        (recording,) = bouts.read(write_file("a.csv", content))
        assert 50 < recording.row_count < 200
        assert recording.samples().values[-1].tolist() == [
            (recording.row_count - 1) / 1000,
            -0.125,
            0.98,
        ]
        assert "truncated" in recording.notes[-1]


def test_raw_counts_need_a_scale_and_unordered_rows_are_sorted(write_file):
    times = [1_700_000_000 + n / 50 for n in [0, 1, 3, 2, *range(4, 99)]]
    path = write_file("a.csv", "time,x,y,z\n" + "".join(f"{time},34,-5,54\n" for time in times))
    (record,) = bouts.inspect(path)
    assert (record["start"], record["rate_hz"], record["unit"]) == (
        "2023-11-14T22:13:20+00:00",
        50,
        "unknown",
    )
    assert "Time steps back 1 time; the rows were sorted." in record["notes"]
    with pytest.raises(bouts.InputError, match="counts_per_g"):
        bouts.convert(path, path.with_name("out.csv"))
    assert bouts.read(path, counts_per_g=64)[0].samples().values[0].tolist() == [
        34 / 64,
        -5 / 64,
        54 / 64,
    ]


@pytest.mark.parametrize(
    ("names", "values", "has_gravity", "unit", "z"),
    [
        ("x,y,z", "0,0,9.80665", True, "g", 1),
        ("x,y,z", "0,0,1000", True, None, 1000),
        ("x (mg),y (mg),z (mg)", "0,0,1000", True, "g", 1),
        ("x (g),y (g),z (g)", "0,0,9.8", True, None, 9.8),
        ("x (g),y (g),z (g)", "0,0,0.02", False, "g", 0.02),
        ("userAcceleration.x,userAcceleration.y,userAcceleration.z", "0,0,1", False, None, 1),
        (
            "lin_acc_x,lin_acc_y,lin_acc_z,gravity_x,gravity_y,gravity_z",
            "0,0,0.1,0,0,1",
            True,
            "g",
            1.1,
        ),
    ],
)
def test_read_infers_unit_and_gravity(write_file, names, values, has_gravity, unit, z):
    (recording,) = bouts.read(write_file("a.csv", f"time,{names}\n0,{values}\n0.02,{values}\n"))
    sensor = recording.primary_sensor
    assert (sensor.has_gravity, sensor.unit) == (has_gravity, unit)
    assert recording.samples().values[0, 2] == pytest.approx(z)


def test_rounded_timestamps_are_interpolated(write_file):
    timestamps = [datetime(2024, 1, 31) + timedelta(seconds=n // 20) for n in range(13, 207)]
    (recording,) = bouts.read(
        write_file("a.csv", "time,x,y,z\n" + "".join(f"{time},0,0,1\n" for time in timestamps))
    )
    assert_array_equal(recording.samples().time_ns % 10**11, np.arange(13, 207) * 50_000_000)


@pytest.mark.parametrize("order", ["subject", "time"])
@pytest.mark.parametrize("subject_count", [1, 3])
def test_data_over_memory_budget_gives_same_samples(tmp_path, monkeypatch, subject_count, order):
    frame = bouts.simulate_activity(subject_count, 20).sort(order, maintain_order=True)
    frame.write_csv(tmp_path / "a.csv")
    monkeypatch.setattr(assembly, "MEMORY_BUDGET_BYTES", 10_000)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 5000)
    data = bouts.read(tmp_path / "a.csv")
    assert len(data) == subject_count
    for recording in data:
        assert_array_equal(
            recording.samples().values,
            frame.filter(subject=recording.subject).select("x", "y", "z"),
        )


def test_read_rejects_excessive_compression_ratio(write_file, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_RATIO_CHECK_MIN_BYTES", 1 << 20)
    content = b"time,x,y,z\n" + b"0,0,0,1\n" * 1_000_000
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", content)
    for path in (tmp_path / "a.zip", write_file("a.csv.gz", gzip.compress(content))):
        with pytest.raises(bouts.InputError, match="decompresses to more than the limit"):
            bouts.read(path)


@given(
    st.sampled_from(list(CSV_VARIANTS)),
    st.integers(0, 400),
    st.integers(0, 30),
    st.text(',;"\n\r -.:e0x\0é', max_size=6),
)
def test_random_edit_is_read_or_raises_input_error(write_file, name, offset, length, replacement):
    content = CSV_VARIANTS[name][:offset] + replacement + CSV_VARIANTS[name][offset + length :]
    try:
        row_count = sum(record["rows"] for record in bouts.inspect(write_file("a.csv", content)))
    except bouts.InputError as error:
        assert "a.csv" in str(error)
    else:
        assert 290 <= row_count <= 303


def test_empty_column_name_disables_role(write_file):
    path = write_file("a.csv", make_csv([[*row, row[1]] for row in ROWS], [*HEADER, "segment"]))
    assert len(bouts.read(path)) == 300
    assert_reads_correctly(path, columns={"recording": ""})


@pytest.mark.parametrize(
    ("name", "role", "subjects", "recordings", "labels"),
    [
        ("id", "label", "a", "a", "12"),
        ("Segment", "label", "a", "a", "12"),
        ("id", "temperature", "a", "a", ""),
        ("T", "temperature", "a", "a", ""),
        ("class", "subject", "12", "a", ""),
        ("user", "recording", "12", "12", ""),
        ("activity", "recording", "a", "12", "12"),
    ],
)
def test_explicit_column_is_not_inferred_for_conflicting_role(
    write_file, name, role, subjects, recordings, labels
):
    rows = [[str(index / 50), "0", "0", "1", str(1 + index // 150)] for index in range(300)]
    path = write_file("a.csv", make_csv(rows, ["timestamp", "x", "y", "z", name]))
    data = bouts.read(path, columns={role: name})
    assert {recording.subject for recording in data} == set(subjects)
    assert {recording.name for recording in data} == set(recordings)
    assert {label for recording in data for label in recording.labels.label} == set(labels)
    assert data[-1].end_ns == pytest.approx(6e9, rel=0.01)


@pytest.mark.skipif(
    not Path("/proc/self/fd").is_dir(), reason="needs /proc to count open file descriptors"
)
def test_archives_are_read_in_natural_order_and_closed(tmp_path, monkeypatch):
    monkeypatch.setattr(assembly, "MEMORY_BUDGET_BYTES", 0)
    for day in range(40):
        with zipfile.ZipFile(tmp_path / f"day{day}.zip", "w") as archive:
            archive.writestr("data.csv", make_csv())
    initial_descriptor_count = len(list(Path("/proc/self/fd").iterdir()))
    data = bouts.read(tmp_path)
    assert len(list(Path("/proc/self/fd").iterdir())) < initial_descriptor_count + 10
    assert [(recording.name, len(recording.samples().values)) for recording in data] == [
        (f"day{n}", 300) for n in range(40)
    ]


@pytest.mark.parametrize(
    ("encoding", "remedy"),
    [("ascii", 'bouts.read(..., encoding="cp1252")'), ("utf-8", "--set encoding=cp1252")],
)
def test_encoding_error_gives_remedy_in_callers_syntax(write_file, encoding, remedy):
    file = make_disk_file(write_file("a.csv", make_csv(), "cp1252"), encoding=encoding)
    syntax = use_command_line_syntax() if remedy.startswith("--") else nullcontext()
    with syntax, pytest.raises(bouts.InputError, match=re.escape(remedy)):
        file.read_text()
