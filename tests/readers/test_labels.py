"""Label formats, path patterns, and the attachment of spans to recordings."""

import json
from datetime import datetime

import polars as pl
import pytest

import bouts
from bouts.readers.paths import match_path


def make_signal(seconds=60, start=None, **names):
    time = pl.int_range(10 * seconds, eager=True) * 100
    frame = pl.DataFrame(
        {"time": time / 1000 if start is None else start + time.cast(pl.Duration("ms"))}
    )
    return frame.with_columns(
        x=0.0, y=0.0, z=1.0, **{role: pl.lit(name) for role, name in names.items()}
    )


def get_spans(recording):
    labels, origin_ns = recording.labels, recording.start_ns
    times = ((time_ns - origin_ns) / 1e9 for time_ns in (labels.start_ns, labels.end_ns))
    return list(zip(*times, labels.label, strict=True))


def make_eaf(tiers):
    slots = "".join(f'<TIME_SLOT TIME_SLOT_ID="t{s}" TIME_VALUE="{s}000"/>' for s in range(60))
    annotations = {
        tier: "".join(
            f'<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="{tier}{start}" '
            f'TIME_SLOT_REF1="t{start}" TIME_SLOT_REF2="t{end}">'
            f"<ANNOTATION_VALUE>{label}</ANNOTATION_VALUE>"
            "</ALIGNABLE_ANNOTATION></ANNOTATION>"
            for start, end, label in tier_spans
        )
        for tier, tier_spans in tiers.items()
    }
    body = "".join(f'<TIER TIER_ID="{tier}">{text}</TIER>' for tier, text in annotations.items())
    return f"<ANNOTATION_DOCUMENT><TIME_ORDER>{slots}</TIME_ORDER>{body}</ANNOTATION_DOCUMENT>"


EXPECTED = [(10, 20, "walk"), (25, 30, "sit")]
REGIONS = [
    {"start": start, "end": end, "timeserieslabels": [label]} for start, end, label in EXPECTED
]
RESULTS = [{"type": "timeserieslabels", "value": region} for region in REGIONS]
BORIS = "Observation id,Subject,Behavior,Behavior type,Time\n" + "".join(
    f"obs,No focal subject,{label},START,{start}\nobs,No focal subject,{label},STOP,{end}\n"
    for start, end, label in EXPECTED
)
FORMATS = {
    "table": "start,end,label\n10,20,walk\n25,30,sit\n",
    "spreadsheet": "Labels of day 1\n\nBehaviour;Onset (ms);Duration (s)\n"
    "walk;10000;10,0\n;;\nsit;25000;5\n",
    "video clock": "from,to,activity\n00:10,00:20.0,walk\n00:25,00:30,sit\n",
    "Audacity": "10.000000\t20.000000\twalk\n\\\t100.0\t900.0\n25,000000\t30,000000\tsit\n",
    "BORIS tabular": BORIS,
    "BORIS aggregated": "Subject\tBehavior\tBehavior type\tStart (s)\tStop (s)\n"
    "\twalk\tSTATE\t10\t20\n\tcough\tPOINT\t12\t12\n\tsit\tSTATE\t25\t30\n",
    "ELAN": make_eaf({"posture": EXPECTED}),
    "ELAN columns": "Begin Time - ss.msec\tEnd Time - ss.msec\tposture\n"
    "10.0\t20.0\twalk\n25.0\t30.0\tsit\n",
    "ELAN rows": "posture\t\t00:00:10.000\t10.0\t00:00:20.000\t20.0\twalk\n"
    "posture\t\t00:00:25.000\t25.0\t00:00:30.000\t30.0\tsit\n",
    "Label Studio": json.dumps(
        [{"data": {"csv": "/1/ab.csv"}, "annotations": [{"result": RESULTS}]}]
    ),
    "Label Studio, short": json.dumps([{"csv": "/1/ab.csv", "label": REGIONS}]),
}


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("start", [None, datetime(2024, 1, 31, 11, 15)])
def test_label_formats_give_same_spans_before_and_after_convert(write_file, name, start):
    path = write_file("labels.txt", FORMATS[name])
    bouts.convert(path, converted := path.with_name("spans.csv"))
    for labels in (path, converted):
        assert get_spans(bouts.read(make_signal(start=start), labels)[0]) == EXPECTED


@pytest.mark.parametrize("video_start", ["11:15:00", "2024-01-31 11:15:00"])
def test_video_start_and_label_offset_shift_spans(write_file, video_start):
    data = make_signal(120, datetime(2024, 1, 31, 11, 14))
    (recording,) = bouts.read(
        data, write_file("a.csv", FORMATS["table"]), video_start=video_start, label_offset="3s"
    )
    boundaries_ns = [recording.labels.start_ns[0], recording.labels.end_ns[0]]
    assert [recording.clock.format_time(time_ns)[11:] for time_ns in boundaries_ns] == [
        "11:15:13",
        "11:15:23",
    ]


def test_local_label_times_use_recording_zone_unless_it_is_utc(write_file):
    data = make_signal(start=datetime(2024, 1, 31, 11, 15))
    paris, utc = (
        data.with_columns(pl.col("time").dt.replace_time_zone(z)) for z in ("Europe/Paris", "UTC")
    )
    for times in ("11:15:10,11:15:20", "2024-01-31 11:15:10,2024-01-31 11:15:20"):
        path = write_file("a.csv", f"start,end,label\n{times},walk\n")
        assert get_spans(bouts.read(paris, path)[0]) == EXPECTED[:1]
    with pytest.raises(bouts.InputError, match="timezone"):
        bouts.read(utc, path)


def test_label_unit_rows_uses_row_indices(write_file):
    assert get_spans(
        bouts.read(make_signal(), write_file("a.csv", FORMATS["table"]), label_unit="rows")[0]
    )[0] == (1, 2, "walk")


def test_boris_span_is_clipped_and_unmatched_start_is_reported(write_file):
    data = bouts.read(
        make_signal(28), write_file("a.csv", BORIS + "obs,No focal subject,lie,START,26\n")
    )
    assert get_spans(data[0]) == [(10, 20, "walk"), (25, 28, "sit")]
    assert "row 6: a START with no STOP" in data.notes[0]


def test_nested_span_is_kept_and_conflicting_spans_are_unlabelled():
    labels = pl.DataFrame(
        {"start": [0, 10, 40, 40], "end": [30, 20, 50, 50], "label": ["sit", "eat", "a", "b"]}
    )
    (recording,) = bouts.read(make_signal(), labels)
    assert get_spans(recording) == [(0, 10, "sit"), (10, 20, "eat"), (20, 30, "sit")]
    assert "overlap for 20 s" in recording.notes[-1]


def test_overlapping_tiers_require_tier_option(write_file):
    path = write_file("a.eaf", make_eaf({"posture": EXPECTED, "speech": [(12, 14, "hello")]}))
    with pytest.raises(bouts.InputError, match='tier="posture"'):
        bouts.read(make_signal(), path)
    assert get_spans(bouts.read(make_signal(), path, tier="posture")[0]) == EXPECTED


def test_spans_are_matched_by_subject_and_recording(write_file):
    data = pl.concat([make_signal(subject=s, recording=r) for s in ("01", "02") for r in "ab"])
    path = write_file(
        "a.csv", "subject,recording,start,end,label\n1,A,0,5,walk\n2,b,5,9,sit\n3,a,0,5,run\n"
    )
    dataset = bouts.read(data, path)
    assert list(map(get_spans, dataset)) == [[(0, 5, "walk")], [], [], [(5, 9, "sit")]]
    assert "1 span in no recording" in dataset.notes[0]


def test_label_files_are_matched_by_file_name(write_file, tmp_path):
    for name, label in (("monday", "walk"), ("tuesday", "sit")):
        write_file(f"{name}.csv", make_signal().write_csv())
        write_file(f"{name}_labels.txt", f"1.000000\t2.000000\t{label}\n")
    data = bouts.read(tmp_path, labels=tmp_path / "*_labels.txt")
    assert {recording.name: get_spans(recording)[0][2] for recording in data} == {
        "monday": "walk",
        "tuesday": "sit",
    }
    assert "holds labels" in str(data)


@pytest.mark.parametrize(
    ("data", "content", "message"),
    [
        (make_signal(), "start,end,label\n20,10,a\n", "row 2, column end: '10' is before"),
        (
            make_signal(),
            "start,end,label\n100,200,a\n",
            "No label falls within.*100.0 s to 200.0 s.*label_offset",
        ),
        (make_signal(), "start,end,label\n2024-01-31 10:00,2024-01-31 11:00,a\n", "gives dates"),
        (make_signal(), "start,end,what\n1,2,a\n", "no column for label"),
        (
            make_signal(),
            "subject,start,end,label\na,1,2,x\nb,1,2,y\n",
            'several subjects.*subject="a"',
        ),
        ([make_signal(subject="a"), make_signal(subject="b")], FORMATS["table"], "could label"),
        (make_signal(), FORMATS["ELAN"][:-30], "damaged or truncated"),
        (make_signal(), '<!DOCTYPE a [<!ENTITY b "c">]>' + FORMATS["ELAN"], "entities"),
        (make_signal(), FORMATS["Label Studio"][:-9], "not a complete Label Studio export"),
    ],
)
def test_invalid_labels_error_has_cause(write_file, data, content, message):
    with pytest.raises(bouts.InputError, match=message):
        bouts.read(data, write_file("labels.txt", content))


def test_pattern_extracts_labels_and_subjects(write_file, tmp_path):
    for name in ("p1/walk_1.csv", "p2/walk_1.csv", "p2/stairs_up_2.csv"):
        write_file(name, make_signal().write_csv())
    with pytest.raises(bouts.InputError, match=r"in two ways.*\{label\+\}"):
        bouts.read(tmp_path, labels="{subject}/{label}_{trial}.csv")
    data = bouts.read(tmp_path, pattern="{subject}/{label+}_{trial}.csv")
    assert [(recording.subject, recording.name, *get_spans(recording)) for recording in data] == [
        ("p1", "p1/walk_1", (0, 60, "walk")),
        ("p2", "stairs_up_2", (0, 60, "stairs_up")),
        ("p2", "p2/walk_1", (0, 60, "walk")),
    ]


def test_columns_option_applies_to_signal_and_label_tables():
    labels = pl.DataFrame({"Tier Nr": ["a", "b"], "start": 0, "end": 5, "Was": ["walk", "sit"]})
    data = pl.concat([make_signal(**{"Tier Nr": name}) for name in "ab"])
    dataset = bouts.read(data, labels, columns={"subject": "Tier Nr", "label": "Was"})
    assert [(recording.subject, get_spans(recording)[0][2]) for recording in dataset] == [
        ("a", "walk"),
        ("b", "sit"),
    ]


def test_ambiguous_times_of_day_require_label_unit_or_video_start(write_file):
    def make_recording(hours):
        return make_signal(hours * 36, datetime(2024, 1, 31, 8)).with_columns(
            time=datetime(2024, 1, 31, 8) + pl.duration(seconds=10 * pl.int_range(pl.len()))
        )

    for times, elapsed_s in (("09:00,09:30", (540, 570)), ("09:00:00,09:30:00", (32_400, 34_200))):
        path = write_file("a.csv", f"start,end,label\n{times},graze\n")
        with pytest.raises(bouts.InputError, match=r'label_unit="clock".*video_start="0"'):
            bouts.read(make_recording(20), path)
        assert get_spans(bouts.read(make_recording(20), path, label_unit="clock")[0]) == [
            (3600, 5400, "graze")
        ]
        assert get_spans(bouts.read(make_recording(20), path, video_start="0")[0]) == [
            (*elapsed_s, "graze")
        ]
        with pytest.raises(bouts.InputError, match="more than once"):
            bouts.read(make_recording(30), path, label_unit="clock")


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("{subject}/{trial}_{sensor}.csv", {"subject": "p1", "sensor": "wrist"}),
        ("*_{Sensor}", {"sensor": "wrist"}),
    ],
)
def test_match_path_returns_sensor_field(pattern, expected):
    assert match_path(pattern, "1_wrist.csv", [("data", "p1", "1_wrist.csv")]) == expected
