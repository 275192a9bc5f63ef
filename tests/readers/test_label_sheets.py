"""Label sheets as observers write them, on simulated recordings."""

from datetime import date, datetime, time, timedelta

import openpyxl
import polars as pl
import pytest

import bouts
from bouts.tasks.label_mapping import LabelMapping

MORNING, EVENING = datetime(2024, 5, 14, 9), datetime(2024, 5, 14, 22)
EXPECTED = [("14 09:01", "14 09:03", "graze"), ("14 09:03", "14 09:06", "lie")]
NIGHT = [
    ("14 23:30", "14 23:50", "graze"),
    ("14 23:50", "15 00:10", "lie"),
    ("15 00:10", "15 00:30", "walk"),
]


def make_recording(start=MORNING, hours=50, **names):
    times = pl.datetime_range(
        start, start + timedelta(hours=hours), "1m", closed="left", eager=True
    )
    constants = {role: pl.lit(name) for role, name in names.items()}
    return pl.DataFrame({"time": times}).with_columns(x=0.0, y=0.0, z=1.0, **constants)


def get_spans(recording):
    """Return each span's start and end as the day of the month and the local time."""
    labels = recording.labels
    times = (
        [recording.clock.format_time(time_ns)[8:16] for time_ns in times_ns]
        for times_ns in (labels.start_ns, labels.end_ns)
    )
    return list(zip(*times, labels.label, strict=True))


@pytest.fixture
def read_sheet(write_file):
    """A function that returns the spans that a sheet, with `|` between rows, gives a recording."""

    def read(content, data=None, name="sheet.csv", **options):
        path = write_file(name, content.replace("|", "\n") + "\n")
        return get_spans(bouts.read(make_recording() if data is None else data, path, **options)[0])

    return read


@pytest.mark.parametrize(
    "content",
    [
        "Date,Start,End,Behaviour|14/05/2024,9:01,9:03,graze|,9:03,9:06,lie",
        'Date,Start,End,Behaviour|45426,9:01,9:03,graze|"""",9:03,9:06,lie',
        "Date,Start,End,Behaviour|14 May 2024,,,|,9h01,9h03,graze|,9.03.00,9.06 am,lie",
        "Obs date,timeStart,timeEnd,Label name|2024-05-14 00:00,9:01,9:03,graze|,9:03,9:06,lie",
        "Date,Start,End,Behaviour|2024-05-14,9.01,9.03,graze|2024-05-14,9.03,9.06,lie",
        "Date;Start;End;Behaviour|14.05.2024;9,01;9,03;graze|;9,03;9,06;lie",
        "Date,Start,End,Behaviour|2024-05-14,0901,0903,graze|,0903,0906,lie",
        "Date,Start,End,Behaviour|2024-05-14,32460,32580,graze|,32580,32760,lie",
        "Date,Start,End,Label|45426,0.375694444,0.377083333,graze|,0.377083333,0.379166667,lie",
        "Date,Start,Duration,Behaviour|2024-05-14,9:01,2,graze|,9:03,3,lie",
        "Date,Start,Duration,Behaviour|2024-05-14,9:01,0:02,graze|,9:03,0:03,lie",
        "Date: 14 May 2024||Start,End,Behaviour|9:01,9:03,graze|9:03,9:06,lie",
        "Date: 14 May 2024||Start,Duration (s),Behaviour|9:01,120,graze|9:03,180,lie",
        "Date,Start,End,Label|2024-05-14,9:01,9:03,graze|Date,Start,End,Label|,9:03,9:06,lie",
        "Giorno,Start,End,Label|14.05.2024,9:01,9:03,graze|,9:03,9:06,lie",
        "Year,Month,Day,Start,End,Label|2024,5,14,9:01,9:03,graze|,,,9:03,9:06,lie",
        "Start,End,Label|2024-05-14 09:01,09:03,graze|09:03,09:06,lie",
        "Date,Start,End,Label|2024-05-14,9.01,9:03,graze|,9:03,9.06,lie",
        "Start (min),End (s),Label|1,180,graze|3,360,lie",
        "Date,Time,Behaviour|2024-05-14,9:01,graze|,9:03,lie|,9:06,End of observation",
        "Date,Time,Behaviour|2024-05-14,9:06,|,9:03,lie|,9:01,graze",
        "Date,Start,End,Behaviour|2024-05-14,9:01,,graze|,9:03,,lie|,9:06,,stop",
        "Date,Time,Behaviour|2024-05-14,9:01,graze|,9:02,|,9:03,lie|,9:04,|,9:05,|,9:06,end",
        "Date,Time,Label,Event|2024-05-14,9:01,graze,Start|,9:03,graze,Stop|,9:03,lie,Start|,9:06,lie,Stop",
        "Date,Time,Label|2024-05-14,9:01,graze start|,9:03,graze end|,9:03,lie start|,9:06,lie end",
        "Date,Start,End,Behaviour|2024-05-14,9:01,9:02,graze|,9:02,9:03,|,9:03,9:06,lie",
        "Date,Start,End,Label|2024-05-14,9:01,9:02,GRAZE.|2024-05-14,9:02,9:03,graze|,9:03,9:06,lie",
    ],
)  # fmt: skip
def test_sheet_layouts_give_same_spans(read_sheet, content):
    assert read_sheet(content) == EXPECTED


@pytest.mark.parametrize(
    "content",
    [
        "Start,Duration (s),Label|09:01,120,graze|09:03,180,lie",
        "Start,Duration (min),Label|09:01,2,graze|09:03,3,lie",
        "Start,End,Label|9:01,9:03:00,graze|9:03:00,9:06,lie",
        "Start,End,Label|9.01,9.03,graze|9.03,9.06,lie",
        "Time,Label|9:01 AM,graze|9:03 AM,lie|9:06 AM,end",
    ],
)
def test_times_of_day_need_no_date_within_one_day(read_sheet, content):
    assert read_sheet(content, make_recording(hours=2)) == EXPECTED


@pytest.mark.parametrize("times", ["60,5;1.200;a|1.200;2.400;b", "60.5;1,200;a|1,200;2,400;b"])
def test_decimal_mark_in_one_time_identifies_thousands_separators(read_sheet, times):
    expected = [("14 09:01", "14 09:20", "a"), ("14 09:20", "14 09:40", "b")]
    assert read_sheet(f"start;end;label|{times}") == expected


def test_typed_dates_and_times_are_combined():
    labels = pl.DataFrame(
        {
            "date": [date(2024, 5, 14), None],
            "start": [time(9, 1), time(9, 3)],
            "end": [time(9, 3), time(9, 6)],
            "label": ["graze", "lie"],
        }
    )
    for frame in (labels, labels.with_columns(pl.col("date").cast(pl.Datetime))):
        assert get_spans(bouts.read(make_recording(), frame)[0]) == EXPECTED


@pytest.mark.parametrize(
    "content",
    [
        "Date,Start,End,Label|14/05/2024,23:30,23:50,graze|,23:50,00:10,lie|,00:10,00:30,walk",
        "Date,Start,End,Label|14/5/24,23:30,23:50,graze|14/5/24,23:50,0:10,lie|14/5/24,0:10,0:30,walk",
        "Date,Start,End,Label|14/5/24,23:30,23:50,graze|14/5/24,23:50,0:10,lie|15/5/24,0:10,0:30,walk",
        "Date,Time,Label|2024-05-14,23:30,graze|,23:50,lie|,00:10,walk|,00:30,end",
        "Date,Start,End,Label|2024-05-14,23.30,23.50,graze|,23.50,0.10,lie|,0.10,0.30,walk",
        "Start,End,Label|23:30,23:50,graze|23:50,00:10,lie|00:10,00:30,walk",
        "Time,Label|23:30:00,graze|23:50:00,lie|00:10:00,walk|00:30:00,end",
    ],
)  # fmt: skip
def test_times_continue_past_midnight(read_sheet, content):
    assert read_sheet(content, make_recording(EVENING, 5), timezone="Europe/Paris") == NIGHT


def test_unsorted_rows_keep_their_written_date(read_sheet):
    content = "Date,Start,End,Label|2024-05-15,22:00,22:30,lie|2024-05-15,06:00,06:30,walk"
    assert read_sheet(content) == [
        ("15 06:00", "15 06:30", "walk"),
        ("15 22:00", "15 22:30", "lie"),
    ]


def test_each_subject_passes_midnight_separately(write_file):
    rows = "{},23:50,23:55,lie\n,,00:05,00:10,walk\n"
    content = "Cow,Date,Start,End,Label\n" + rows.format("a,2024-05-14") + rows.format("b,")
    data = pl.concat([make_recording(subject=name) for name in "ab"])
    expected = [("14 23:50", "14 23:55", "lie"), ("15 00:05", "15 00:10", "walk")]
    assert list(map(get_spans, bouts.read(data, write_file("a.csv", content)))) == [expected] * 2


def test_blank_label_is_unlabelled_in_sheet_without_other_blanks(read_sheet):
    content = "start,end,label|60,180,graze|180,240,|240,360,lie"
    assert read_sheet(content) == [EXPECTED[0], ("14 09:04", "14 09:06", "lie")]


def test_joined_label_omits_blank_part(read_sheet):
    content = "start,end,label,pace|60,180,graze,slow|180,360,lie,"
    spans = read_sheet(content, columns={"label": "label+pace"})
    assert [label for *_, label in spans] == ["graze_slow", "lie"]


def test_last_change_lasts_only_until_nearby_end_of_recording(read_sheet, write_file):
    content = "Date,Time,Label|2024-05-14,9:01,graze|,9:03,lie"
    assert read_sheet(content, make_recording(hours=0.1)) == EXPECTED
    data = bouts.read(make_recording(), write_file("a.csv", content.replace("|", "\n")))
    assert get_spans(data[0]) == EXPECTED[:1]
    assert "1 label at the end of an observation left out" in data.notes[0]


def test_change_does_not_last_until_next_days_observation(read_sheet):
    content = "Date,Time,Label|14/5/24,9:01,graze|,9:03,lie|,9:06,a|15/5/24,9:00,lie|,9:02,end"
    assert read_sheet(content) == [*EXPECTED, ("15 09:00", "15 09:02", "lie")]


def test_times_with_one_label_are_points(write_file):
    path = write_file("a.csv", "time,label\n09:01:00,fall\n09:03:00,fall\n")
    (recording,) = bouts.read(make_recording(hours=1), path)
    assert list((recording.points.start_ns - recording.start_ns) / 1e9) == [60, 180]
    assert not get_spans(recording)


def test_labelled_signal_without_axes_is_not_change_log(write_file):
    path = write_file("a.csv", "time,angle,label\n0,5,a\n1,6,a\n2,7,b\n3,8,b\n")
    assert bouts.read(path)[0].channels == ("angle",)


@pytest.mark.parametrize("month, day", [(3, 4), (4, 3)])
def test_recording_decides_order_of_day_and_month(read_sheet, month, day):
    data = make_recording(datetime(2024, month, day, 9))
    spans = read_sheet("Date,Start,End,Label|03/04/2024,9:01,9:03,graze", data)
    assert spans == [(f"0{day} 09:01", f"0{day} 09:03", "graze")]


def test_date_order_is_required_without_recording(write_file, tmp_path):
    path = write_file("a.csv", "Date,Start,End,Label\n03/04/2024,9:01,9:03,graze\n")
    with pytest.raises(bouts.InputError, match='date_order="mdy"'):
        bouts.convert(path, tmp_path / "b.csv")
    bouts.convert(path, tmp_path / "b.csv", date_order="mdy")
    assert "2024-03-04T09:01" in (tmp_path / "b.csv").read_text()


def test_file_name_gives_date(read_sheet):
    content = "Start,End,Label|9:01,9:03,graze|9:03,9:06,lie"
    assert read_sheet(content, name="observed_2024-05-14.csv") == EXPECTED


def test_unix_times_need_zone_unless_only_utc_fits(read_sheet):
    start_ms = 1_715_677_260_000
    content = f"label,start_unix_ms,end_unix_ms|graze,{start_ms},{start_ms + 120_000}"
    assert read_sheet(content, make_recording(hours=0.2)) == EXPECTED[:1]
    with pytest.raises(bouts.InputError, match='timezone="UTC"'):
        read_sheet(content)
    assert read_sheet(content, timezone="UTC") == EXPECTED[:1]


QUARTERS = "Date,Start,End,Label|2024-05-14,9.25,9.5,lie"
OTHER_COLUMN = "start,Bis,label|60,180,graze|300,420,lie|900,960,end"


@pytest.mark.parametrize(
    ("content", "remedy", "options", "expected"),
    [
        (QUARTERS, 'label_unit="clock"', {"label_unit": "clock"}, ("14 09:25", "14 09:50")),
        (QUARTERS, 'label_unit="h"', {"label_unit": "h"}, ("14 09:15", "14 09:30")),
        (QUARTERS, 'label_unit="s"', {"label_unit": "s"}, ("14 09:00", "14 09:00")),
        (OTHER_COLUMN, '"end": "Bis"', {"columns": {"end": "Bis"}}, ("14 09:01", "14 09:03")),
        (
            OTHER_COLUMN,
            '"duration": "Bis"',
            {"columns": {"duration": "Bis"}},
            ("14 09:01", "14 09:04"),
        ),
        (OTHER_COLUMN, '"end": ""', {"columns": {"end": ""}}, ("14 09:01", "14 09:05")),
        (
            "Start (samples),End,Label|1,3,a",
            '"rows"',
            {"label_unit": "rows"},
            ("14 09:01", "14 09:03"),
        ),
        (
            "start,end,label|0,60000,a|60000,179000000,b",
            '"ms"',
            {"label_unit": "ms"},
            ("14 09:00", "14 09:01"),
        ),
        (
            "Start,End,Label|9:01 am,9:03 am,graze",
            'video_start="2024-05-14".*label_unit="clock"',
            {"video_start": "2024-05-14", "label_unit": "clock"},
            ("14 09:01", "14 09:03"),
        ),
    ],
)
def test_ambiguous_sheet_is_rejected_with_working_remedy(
    read_sheet, content, remedy, options, expected
):
    with pytest.raises(bouts.InputError, match=remedy):
        read_sheet(content)
    assert read_sheet(content, **options)[0][:2] == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Date,Start,End,Label|,9:01,9:03,a|2024-05-14,9:03,9:06,b", "row 2.*has no date"),
        ("Date,Start,End,Label|14-May,9:01,9:03,a", "row 2.*has no year"),
        ("Date: 20 May 2024||Start,End,Label|9:01,9:03,a", "No label falls.*2024-05-20"),
        ("Datum,Start,End,Label|20.05.2024,9:01,9:03,a", "No label falls.*2024-05-20"),
        ("Cow: 2||Start,End,Label|60,180,a", "No label falls.*subject 2"),
        ("Date,Time,Label|2024-05-14,12:30,a|,12:50,b|,1:10,a", "row 4.*1:10 PM"),
        ("Date,Start,End,Label|2024-05-14,12:50,1:10,a", "row 2.*before the span's start"),
    ],
)
def test_invalid_sheet_error_has_row(read_sheet, content, message):
    with pytest.raises(bouts.InputError, match=message):
        read_sheet(content, make_recording(hours=5, subject="1"))


@pytest.mark.parametrize("heading", ["id", "Goat no.", "Who"])
def test_subject_column_is_found_under_other_headings(read_sheet, heading):
    content = f"{heading},start,end,label|a1,60,180,graze|,180,360,lie|b2,0,600,walk"
    assert read_sheet(content, make_recording(subject="a1")) == EXPECTED


@pytest.mark.parametrize("names", [("cow8", "cow7"), ("bella", "daisy"), ("cow8_am", "cow7_am")])
@pytest.mark.parametrize("has_subject_column", [False, True])
def test_other_subjects_file_is_not_applied(write_file, tmp_path, names, has_subject_column):
    subject = names[0].removesuffix("_am")
    data = write_file(f"{subject}.csv", make_recording(hours=1).write_csv())
    for name, times in zip(names, ("9:01,9:03,graze", "9:03,9:06,lie"), strict=True):
        heading = "cow" if has_subject_column else "observer"
        cell = name.removesuffix("_am") if has_subject_column else "Kim"
        content = f"{heading},date,start,end,label\n{cell},2024-05-14,{times}\n"
        write_file(f"labels/{name}_labels.csv", content)
    dataset = bouts.read(data, tmp_path / "labels")
    assert get_spans(dataset[0]) == EXPECTED[:1]
    assert f"{names[1]}_labels.csv" in dataset.notes[0]


def test_worksheets_are_matched_by_name(tmp_path):
    workbook = openpyxl.Workbook()
    for name, row in (("bella", [60, 180, "graze"]), ("daisy", [180, 360, "lie"])):
        sheet = workbook.create_sheet(name)
        sheet.append(["start", "end", "label"])
        sheet.append(row)
    workbook.save(path := tmp_path / "herd.xlsx")
    assert get_spans(bouts.read(make_recording(subject="bella"), path)[0]) == EXPECTED[:1]


def test_small_numbers_beside_dates_are_seconds_for_undated_recording(write_file):
    data = pl.DataFrame({"time": pl.int_range(50, eager=True) / 10, "x": 0.0, "y": 0.0, "z": 1.0})
    path = write_file("a.csv", "date,start,end,label\n2024-05-14,1.5,2.1,fall\n")
    assert list(bouts.read(data, path)[0].labels.end_ns) == [2_100_000_000]


def test_only_label_file_is_rejected_if_numbered_as_other_subject(read_sheet, write_file):
    data = write_file("cow8.csv", make_recording(hours=1).write_csv())
    content = "start,end,label|60,180,graze"
    with pytest.raises(bouts.InputError, match="named after 'cow7'"):
        read_sheet(content, data, "cow7_labels.csv")
    for name in ("cow_08_labels.csv", "video7.csv"):
        assert read_sheet(content, data, name) == EXPECTED[:1]


def test_letter_codes_keep_their_case_and_words_do_not():
    labels = pl.Series("label", ["S", "s", "Walk", "walk", "walk", "walk"])
    dataset = bouts.read(make_recording(hours=0.1).with_columns(labels))
    assert list(dataset[0].labels.label) == ["S", "s", "Walk"]
    assert "The labels 'S' and 's' were kept apart." in dataset.notes
    for rename, expected in (({"s": "sit", "WALK": "go"}, "S sit go"), ({"s": "S"}, "S Walk")):
        mapped = LabelMapping(rename=rename).apply(dataset[0].labels)
        assert list(dict.fromkeys(mapped.label)) == expected.split()
