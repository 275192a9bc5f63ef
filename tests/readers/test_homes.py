"""Sensor events from event tables, CASAS files and Home Assistant."""

import polars as pl
import pytest

import bouts

EVENTS_CSV = """time,sensor,value,label
2024-03-14 08:00:00,hall,ON,up
2024-03-14 08:00:05,door,open,up
2024-03-14 08:00:05,hall,OFF,out
2024-03-14 09:00:00,door,unavailable,out
2024-03-14 10:00:00,heat,21.5,out
"""
HISTORY_CSV = """entity_id,state,last_changed,current_temperature
climate.flat,heat,2025-01-01T00:00:00.000Z,20
binary_sensor.hall,off,2025-01-01T00:00:00.000Z
binary_sensor.hall,on,2025-01-01T07:00:00.000Z
binary_sensor.hall,unavailable,2025-01-01T07:10:00.000Z
binary_sensor.hall,on,2025-01-01T07:11:00.000Z
binary_sensor.hall,off,2025-01-01T09:00:00.000Z
input_select.doing,Sleep,2025-01-01T00:00:00.000Z
input_select.doing,unknown,2025-01-01T06:00:00.000Z
input_select.doing,Cook,2025-01-01T06:30:00.000Z
"""


def convert_to_rows(data, tmp_path, *columns):
    bouts.convert(data, tmp_path / "out.parquet")
    return pl.read_parquet(tmp_path / "out.parquet").select(*columns).rows()


@pytest.mark.parametrize(
    "transform",
    [
        str,
        lambda text: "My flat\n\n" + text.replace(",", ";").replace("\n", "\r\n\r\n"),
        lambda text: text.replace(
            "time,sensor,value,label", "Date,Time,Entity ID,State,Activity"
        ).replace("2024-03-14 ", "14/03/2024,"),
        lambda text: text.replace(",hall,OFF", ",Hall ,OFF"),
    ],
)
def test_read_accepts_event_table_variants(write_file, tmp_path, transform):
    assert convert_to_rows(
        write_file("e.csv", transform(EVENTS_CSV)), tmp_path, "sensor", "value", "label"
    ) == [
        ("hall", "ON", "up"),
        ("door", "open", "up"),
        ("hall", "OFF", "out"),
        ("heat", "21.5", "out"),
    ]


def test_interval_gives_on_and_off_events(write_file, tmp_path):
    path = write_file("i.csv", "start,end,sensor\n0,10,fridge\n5,6,tap\n")
    expected = [(0, "fridge", "on"), (5, "tap", "on"), (6, "tap", "off"), (10, "fridge", "off")]
    assert convert_to_rows(path, tmp_path, "time", "sensor", "value") == expected


@pytest.mark.parametrize(
    "format_line",
    [
        lambda n, name, marker: f"2010-11-04\t00:00:0{n}.5\tM003\tON\t{name} {marker}".strip(),
        lambda n, name, marker: (
            f"2010-11-04,00:00:0{n}.5,Hall,ON" + f',{name}="{marker}"' * bool(name)
        ),
    ],
)
def test_casas_markers_can_be_nested(write_file, tmp_path, format_line):
    annotations = [
        "",
        "Sleep begin",
        "",
        "Toilet begin",
        "",
        "Toilet end",
        "",
        "Sleep end",
        "",
        "Eat end",
    ]
    text = "\n".join(
        format_line(n, *(annotation.split() or ("", "")))
        for n, annotation in enumerate(annotations)
    )
    data = bouts.read(write_file("casas.txt", text))
    expected = [
        "Other_Activity",
        "Sleep",
        "Sleep",
        *["Toilet"] * 3,
        "Sleep",
        "Sleep",
        *["Other_Activity"] * 2,
    ]
    assert [label for (label,) in convert_to_rows(data, tmp_path, "label")] == expected
    assert "1 unmatched marker left out: Eat" in repr(data)


def test_read_parses_uci_casas_lines(write_file, tmp_path):
    text = "2012-07-20 10:38:54.5 M001 Kitchen Sink ON Control4-Motion Cook\n"
    text += "2012-07-20 10:38:55 T101 Ignore Heat 21 Control4-Temperature Other_Activity\n"
    rows = convert_to_rows(
        write_file("hh.ann.txt", text), tmp_path, "sensor", "room", "value", "label"
    )
    assert rows == [("M001", "Kitchen", "ON", "Cook"), ("T101", "Ignore", "21", "Other_Activity")]


def test_home_assistant_history_gives_state_changes_and_labels(write_file, tmp_path):
    data = bouts.read(write_file("history.csv", HISTORY_CSV), labels="input_select.doing")
    rows = convert_to_rows(data, tmp_path, pl.col("time").dt.hour(), "value", "label")
    assert rows == [(0, "heat", "Sleep"), (7, "on", "Cook"), (9, "off", "Cook")]
    assert data[0].labels.sum_durations_ns()["Sleep"] == 6 * 3600 * 10**9
    with pytest.raises(bouts.InputError, match=r"Did you mean 'input_select\.doing'"):
        bouts.read(write_file("history.csv", HISTORY_CSV), label_sensor="input_select.done")


@pytest.mark.parametrize(("name", "raw"), [("casas-hh103", "hh103"), ("casas-aruba", "aruba")])
def test_real_casas_text_matches_parquet_copy(shared_directory, tmp_path, name, raw):
    directory, columns = shared_directory / "data" / name, ("time", "sensor", "value", "label")
    text = convert_to_rows(directory / f"raw/{raw}_first3000.txt", tmp_path, *columns)
    assert text[:2800] == convert_to_rows(directory / "events.parquet", tmp_path, *columns)[:2800]


def test_sensor_column_named_id_is_not_a_subject(write_file):
    rows = "".join(f"2024-01-01 08:{m:02}:00,{'ab'[m % 2]},on\n" for m in range(40))
    data = bouts.read(write_file("flat.csv", f"time,id,state\n{rows}"), columns={"sensor": "id"})
    assert [recording.subject for recording in data] == ["flat"]
