"""Simulated exports of ELAN, BORIS, Label Studio and Audacity."""

import json
from datetime import datetime
from itertools import combinations, product

import polars as pl
import pytest

import bouts
from bouts.readers.inputs import find_files
from bouts.readers.options import ReadOptions
from bouts.readers.recording_reader import read_label_file
from tests.readers.test_labels import get_spans, make_signal

EXPECTED = [(1, 5, "graze"), (5, 13, "lie")]
NOTATIONS = {
    "hh:mm:ss.ms": "00:00:{:02}.000",
    "ss.msec": "{}.0",
    "msec": "{}000",
    "PAL": "00:00:{:02}:00",
}
FIELDS = ("Begin Time", "End Time", "Duration")


@pytest.fixture
def read_export(write_file):
    """A function that returns the spans that an export gives the recording `cow1`."""

    def read(content, **options):
        data = write_file("cow1.csv", make_signal().write_csv())
        return get_spans(bouts.read(data, write_file("export.txt", content), **options)[0])

    return read


def make_elan_export(notations, fields, names, separator):
    """Return a row per annotation that starts with `names`, or a column per tier for None."""
    quote = '"{}"' if separator == "," else "{}"
    header = [f"{field} - {notation}" for field, notation in product(fields, notations)]
    rows = [map(quote.format, [*header, "posture"])] if names is None else []
    for start, end, label in EXPECTED:
        seconds = dict(zip(FIELDS, (start, end, end - start), strict=True))
        times = [
            NOTATIONS[name].format(seconds[field]) for field, name in product(fields, notations)
        ]
        rows.append([*map(quote.format, names or ()), *times, quote.format(label)])
    return "".join(separator.join(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("names", "separator"),
    [(None, ","), (("posture", "101"), "\t"), (("posture",), ","), ((), "\t")],
)
def test_elan_time_columns_give_same_spans(write_file, names, separator):
    choices = [*combinations(NOTATIONS, 1), tuple(NOTATIONS)]
    for notations, fields in product(choices, (FIELDS, FIELDS[:2], FIELDS[::2])):
        if names == () and len(notations) * len(fields) == 2:
            continue  # two times and a label are not particular to ELAN
        content = make_elan_export(notations, fields, names, separator)
        (file,) = find_files([write_file("a.txt", content)], ReadOptions())
        rows = read_label_file(file, ReadOptions()).rows
        assert rows.select(pl.col("start", "end") / 1e9, "label").rows() == EXPECTED, content
        assert set(rows["subject"]) == {"101" if "101" in (names or ()) else ""}


MEDIA_LINE = '"#file:///v/a.mp4 -- offset: 0, duration: 00:01:00.000 / 60.000 / 60000"\n\n'
HEADER = "Begin Time - ss.msec\tEnd Time - ss.msec\tposture\tFile\tFile Path\n"


@pytest.mark.parametrize(
    "content",
    [
        MEDIA_LINE + "t\t\t1.0\t5.0\tgraze\tHead down\nt\t\t5.0\t13.0\tlie\n",
        "t\t1.0\t5.0\tgraze\tcow1.eaf\nt\t5.0\t13.0\tlie\tcow1.eaf\nt\t20.0\t30.0\trun\tcow2.eaf\n",
        '"#cow1.eaf"\nt\t1.0\t5.0\tgraze\nt\t5.0\t13.0\tlie\n\n"#cow2.eaf"\nt\t20.0\t30.0\trun\n',
        HEADER + "1\t5\tgraze\t/v/cow1.eaf\n5\t13\tlie\t/v/cow1.eaf\n20\t30\trun\t/v/cow2.eaf\n",
        HEADER + "\ncow1.eaf\n1.0\t5.0\tgraze\n5.0\t13.0\tlie\n\ncow2.eaf\n20.0\t30.0\trun\n",
        "cow1\t\t1.0\t5.0\tgraze\ncow1\t\t5.0\t13.0\tlie\ncow2\t\t2.0\t30.0\trun\n",
        "t;;1;5,0;4;graze\nt;;5;13;8;lie\n",
    ],
)  # fmt: skip
def test_elan_export_labels_only_its_recording(read_export, content):
    assert read_export(content) == EXPECTED


def test_elan_second_time_requires_option_if_ambiguous(read_export):
    content = "posture\t\t1.0\t4.0\tgraze\n"
    with pytest.raises(bouts.InputError, match=r'"end": "4".*"duration": "4"'):
        read_export(content)
    assert read_export(content, columns={"end": "4"}) == [(1, 4, "graze")]
    assert read_export(content, columns={"duration": "4"}) == [(1, 5, "graze")]


def test_audacity_first_label_may_be_numeric_and_start_before_zero(read_export):
    assert read_export("-0.250000\t5.000000\t10001\n") == [(0, 5, "10001")]


def make_boris_export(events, observation_type="Media file", start_s=0):
    header = "Observation id,Observation date,Observation type,Subject,Behavior,Modifier #1,"
    rows = (
        f"a,2025-03-01 10:00:00,{observation_type},,{behavior},{modifier},{kind},{start_s + time}\n"
        for time, behavior, modifier, kind in events
    )
    return f"{header}Behavior type,Time\n{''.join(rows)}"


BORIS_EVENTS = [
    (1, "lie", "left", "START"),
    (10, "lie", "right", "START"),
    (11, "lie", "left", "STOP"),
    (30, "lie", "right", "STOP"),
    (30, "walk", "None", "START"),
    (40, "walk", "None", "STOP"),
]
BORIS_SPANS = [(1, 30, "lie"), (30, 40, "walk")]


def test_boris_modifiers_are_paired_and_optional(read_export, write_file):
    content = make_boris_export(BORIS_EVENTS)
    data = bouts.read(make_signal(), write_file("a.csv", content))
    assert get_spans(data[0]) == BORIS_SPANS
    assert '{"label": "Behavior+Modifier #1"}' in data.notes[0]
    assert read_export(content, columns={"label": "Behavior+Modifier #1"}) == [
        (1, 10, "lie/left"),
        (10, 30, "lie/right"),
        (30, 40, "walk"),
    ]


@pytest.mark.parametrize(("start_s", "offset_s"), [(36_000, 3600), (43_200, 10_800), (0, 0)])
def test_boris_live_observation_may_count_from_midnight(write_file, start_s, offset_s):
    times = pl.datetime_range(datetime(2025, 3, 1, 9), datetime(2025, 3, 1, 23), "1m", eager=True)
    data = pl.DataFrame({"time": times}).with_columns(x=0.0, y=0.0, z=1.0)
    path = write_file("a.csv", make_boris_export(BORIS_EVENTS, "Live observation", start_s))
    expected = [(start + offset_s, end + offset_s, label) for start, end, label in BORIS_SPANS]
    for timezone in (None, "Europe/Paris"):
        assert get_spans(bouts.read(data, path, timezone=timezone)[0]) == expected


def test_boris_project_gives_same_spans_as_export(read_export):
    events = [[time, "", behavior, modifier, ""] for time, behavior, modifier, _ in BORIS_EVENTS]
    types = {"lie": "State event", "walk": "State event", "moo": "Point event"}
    observation = {"type": "MEDIA", "date": "2025-03-01T10:00:00"}
    project = {
        "observations": {"a": observation | {"events": [*events, [45, "", "moo", "", ""]]}},
        "behaviors_conf": {code: {"code": code, "type": kind} for code, kind in types.items()},
    }
    assert read_export(json.dumps(project)) == BORIS_SPANS


def make_regions(spans, key="timeserieslabels", **fields):
    return [{"start": start, "end": end, **fields, key: [label]} for start, end, label in spans]


def make_label_studio_table(separator):
    annotations = [
        (1, "cow1", [(0, 9, "run")]),
        (1, "cow1", EXPECTED),
        (2, "cow2", [(20, 30, "run")]),
    ]
    rows = [
        {
            "annotator": "kim@example.org",
            "csv": f"/data/local-files/?d=herd/{name}.csv",
            "id": task_id,
            "label": json.dumps(make_regions(spans)),
        }
        for task_id, name, spans in annotations
    ]
    return pl.DataFrame(rows).write_csv(separator=separator)


def make_label_studio_json(regions):
    tasks = [
        {
            "annotations": [{"result": [{"value": region} for region in task_regions]}],
            "drafts": [7],
            "predictions": [12],
            "data": {"video": "/upload/GX01.mp4", "csv": f"/upload/0a1b2c3d-{name}.csv"},
        }
        for name, task_regions in (("cow1", regions), ("cow2", regions[:1]))
    ]
    return json.dumps(tasks)


@pytest.mark.parametrize(
    "content",
    [
        make_label_studio_table(","),
        make_label_studio_table("\t"),
        make_label_studio_json(make_regions(EXPECTED)),
        make_label_studio_json(make_regions(EXPECTED, "labels", channel=0)),
    ],
    ids=["CSV", "TSV", "JSON", "audio"],
)
def test_label_studio_exports_give_same_spans(read_export, content):
    assert read_export(content) == EXPECTED


def test_label_studio_row_indices_are_recognised(read_export):
    content = make_label_studio_json(make_regions([(10, 50, "graze"), (50, 500, "lie")]))
    assert read_export(content) == [(1, 5, "graze"), (5, 50, "lie")]
