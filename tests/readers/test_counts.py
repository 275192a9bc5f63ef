"""Tables of case counts, covariates and populations."""

from datetime import date

import numpy as np
import polars as pl
import pytest

import bouts

LONG_CSV = "location,time,cases\nA,2023-01-16,5\nA,2023-01-23,\nA,2023-02-06,1024\n"
LONG_CSV += "B,2023-01-16,0\nB,2023-01-23,7\n"
WEEKS = [date(2023, 1, 16), date(2023, 1, 23), date(2023, 1, 30), date(2023, 2, 6)]
EXPECTED = [
    *zip("AAAA", WEEKS, [5, None, None, 1024], strict=True),
    *zip("BB", WEEKS, [0, 7], strict=False),
]


def convert_counts(tmp_path, data, **options):
    bouts.convert(bouts.read(data, counts=True, **options), tmp_path / "t.parquet")
    return pl.read_parquet(tmp_path / "t.parquet")


@pytest.mark.parametrize(
    "text",
    [
        LONG_CSV,
        "Weekly report\n\n"
        + LONG_CSV.replace(",", ";").replace("1024", "1.024").replace("location", "District"),
        LONG_CSV.replace("1024", '"1,024"')
        .replace("2023-01-16", "16/01/2023")
        .replace("2023-01-23", "23/01/2023")
        .replace("2023-02-06", "06/02/2023"),
        ",time_period,disease_cases,location\n0,2023-W03,5,A\n1,2023W4,,A\n2,2023-W06,1024,A\n3,2023-W03,0,B\n4,2023-W04,7,B\n",
        "province,year,week,cases\nA,2023,3,5\nA,2023,6,1024\nB,2023,4,7\nB,2023,3,0\nb,2023,3,0\n",
        "date,A,B,Total\n2023-01-16,5,0,5\n2023-01-23,,7,7\n2023-02-06,1024,,1024\n",
        "location,week_ending,cases\nA,2023-01-22,5\nA,2023-02-12,1024\nB,2023-01-22,0\nB,2023-01-29,7\n",
    ],
)
def test_read_accepts_count_layouts_and_keeps_missing_counts_null(write_file, tmp_path, text):
    assert (
        convert_counts(tmp_path, write_file("c.csv", text))["location", "time", "cases"].rows()[:6]
        == EXPECTED
    )


@pytest.mark.parametrize(
    ("periods", "start_dates"),
    [
        (("2023-12", "2024-01"), (date(2023, 12, 1), date(2024, 1, 1))),
        (("202312", "202401"), (date(2023, 12, 1), date(2024, 1, 1))),
        (("2022-S52", "2023SunW2"), (date(2023, 1, 1), date(2023, 1, 8))),
        (("2023-01-02/2023-01-08", "2023-01-09/2023-01-15"), (date(2023, 1, 2), date(2023, 1, 9))),
    ],
)
def test_read_parses_chap_period_formats(write_file, tmp_path, periods, start_dates):
    text = "time_period,location,disease_cases\n" + "".join(f"{period},A,1\n" for period in periods)
    assert tuple(convert_counts(tmp_path, write_file("c.csv", text))["time"]) == start_dates


def test_line_list_is_counted_by_week_with_partial_weeks_null(write_file, tmp_path):
    days = ["01-15", "01-16", "01-16", "01-22", "01-30", "02-06"]
    text = "case_id,date_of_onset,district,age\n" + "".join(
        f"{n},2023-{d},A,30\n" for n, d in enumerate(days)
    )
    assert convert_counts(tmp_path, write_file("l.csv", text))["cases"].to_list() == [
        None,
        3,
        0,
        1,
        None,
    ]


def test_covariates_are_joined_by_availability_date(write_file, tmp_path):
    weeks = pl.date_range(date(2023, 1, 16), date(2023, 4, 17), "1w", eager=True)
    days = pl.date_range(date(2023, 1, 16), date(2023, 4, 23), eager=True)
    covariate_paths = [
        write_file("rain.csv", pl.DataFrame({"date": days, "a": range(len(days))}).write_csv()),
        write_file("heat.csv", "time,heat\n2023-01,1\n2023-02,2\n2023-03,3\n"),
        write_file(
            "soi.txt",
            "ANOMALY\nYEAR   JAN   FEB   MAR\n2023   1.0  -2.1-999.9\n\nYEAR JAN FEB\n2023 9.0 9.0",
        ),
        write_file(
            "oni.txt", " SEAS  YR   TOTAL   ANOM\n  DJF 2023  26.0  -0.7\n  JFM 2023  26.5  -0.4"
        ),
    ]
    population_path = write_file("people.csv", "district,year,population\na,2022,100\na,2023,200\n")
    cases = pl.DataFrame({"location": "A", "time": weeks, "cases": 1})
    table = convert_counts(tmp_path, cases, covariates=covariate_paths, population=population_path)
    assert table["rain"].to_list() == list(range(3, 98, 7))
    assert table["heat"].to_list() == [None] * 2 + [1] * 4 + [2] * 4 + [3] * 4
    assert table["soi"].to_list() == [None] * 3 + [1] * 4 + [-2.1] * 7
    assert table["oni"].to_list() == [None] * 7 + [-0.7] * 5 + [-0.4] * 2
    assert table["population"].unique().to_list() == [200]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LONG_CSV + "A,2023-01-16,6\n", "different counts for 2023-01-16"),
        ("time,cases,population\n2023-01,1,-5\n2023-02,1,5\n", "row 2.*negative"),
        ("time,cases\n2023-01,-1\n2023-02,-2\n2023-03,-3\n", "too many to be corrections"),
        ("time,cases\n2023-01-02,1\n2023-01-30,2\n2023-02-27,2\n", "28 days apart"),
        ("time,cases\n2023-04-01,1\n2023-10-01,2\n2024-04-01,2\n", "183 days apart"),
        ("time,cases\n2023W1,1\n2023W2,1\n202303,2\n", "row 4.*not a valid week"),
        ("time,cases\nJan-01,1\nJan-02,1\nJan-03,2\nFeb-01,2\n", "row 2"),
        ("date,volume,ill\n2023-01-16,1.5,2\n2023-01-17,2.5,3\n", "cases.: .NAME.*are ill"),
        ("time,cases\n2023-01-16,1\n2023-01-30,2\n", "14 days apart"),
        ("time,cases\n01/02/2023,1\n01/03/2023,2\n", "date_order"),
        ("year,week,cases\n1993,52,1\n1993,53,2\n", "week 53 of 1993"),
        ("time,cases\n2023-W01,1\n2023-W54,2\n", "row 3.*not a valid week"),
    ],
)
def test_invalid_counts_error_has_cause(write_file, text, message):
    with pytest.raises(bouts.InputError, match=message):
        bouts.forecast(write_file("c.csv", text))


def test_read_parses_real_noaa_files(shared_directory):
    formats = shared_directory / "formats"
    covariate_paths = [formats / "noaa_indices", formats / "ghcn_daily/sitka_weather_2021_full.csv"]
    covariates = bouts.read(bouts.simulate_outbreak(1), covariates=covariate_paths)[
        0
    ].counts.covariates
    assert (len(covariates["soi"].values), len(covariates["oni"].values)) == (873, 884)
    assert (covariates["prcp"].values.sum(), np.median(covariates["tmax"].values)) == (
        pytest.approx(86.93),
        49,
    )
    assert str(covariates["oni"].known_day[0].astype("M8[D]")) == "1950-03-11"


@pytest.mark.parametrize(
    ("year", "start_date"), [(2015, date(2015, 12, 21)), (2014, date(2014, 12, 21))]
)
def test_week_53_selects_iso_or_sunday_calendar(tmp_path, write_file, year, start_date):
    text = f"year,week,cases\n{year},52,1\n{year},53,2\n{year + 1},1,3\n"
    table = convert_counts(tmp_path, write_file("c.csv", text))
    assert table["cases"].to_list() == [1, 2, 3]
    assert table["time"][0] == start_date
