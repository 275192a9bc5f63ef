"""Simulated case counts in the layouts that agencies and forecast hubs publish."""

import ast
import re
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import bouts

MONDAYS = [date(2024, 1, 1) + timedelta(weeks=index) for index in range(4)]
CASES = [20, 26, 22, 31]


def format_csv(header, rows):
    return "".join(f"{line}\n" for line in (header, *rows))


def format_weeks(header, *templates):
    """Return a row per week and template, with the fields `day`, `n` and `double`."""
    weeks = zip(MONDAYS, CASES, strict=True)
    rows = (row.format(day=day, n=n, double=2 * n) for day, n in weeks for row in templates)
    return format_csv(header, rows)


def get_cases(data):
    return {
        recording.name: [None if np.isnan(count) else count for count in recording.counts.cases]
        for recording in data
    }


def get_start_dates(data):
    return data[0].counts.days.astype("M8[D]").tolist()


def parse_remedies(message):
    """Return the keywords of each `bouts.read` call that `message` suggests."""
    calls = re.findall(r"bouts\.read\(\.\.\., (\w+)=(.*?)\)", message)
    return [{key: ast.literal_eval(value)} for key, value in calls]


@pytest.fixture
def read_text(write_file):
    return lambda text, **options: bouts.read(write_file("c.csv", text), **options)


@pytest.fixture
def read_with_remedies(read_text):
    """Require a rejection, and return the dataset that each suggested option gives."""

    def read(text, cause, column_name="NAME"):
        with pytest.raises(bouts.InputError, match=cause) as error:
            read_text(text, counts=True)
        remedies = parse_remedies(str(error.value).replace("NAME", column_name))
        return [read_text(text, counts=True, **options) for options in remedies]

    return read


@pytest.mark.parametrize(
    ("heading", "names", "period", "first_date"),
    [
        ("period", "January 2021|February 2021", "month", "2021-01-01"),
        ("period", "Juillet 2021|Août 2021", "month", "2021-07-01"),
        ("period", "Dec-20|Jan-21", "month", "2020-12-01"),
        ("month", "12/2020|1/2021", "month", "2020-12-01"),
        ("time", "2021-01-31|2021-02-28|2021-03-31", "month", "2021-01-01"),
        ("time", "2021-01-15|2021-02-15", "month", "2021-01-01"),
        ("year,month", "2020,Nov|,Dec|2021,Jan", "month", "2020-11-01"),
        ("year,month,day", "2020,12,31|2021,1,1", "day", "2020-12-31"),
        ("period", "2021Q4|2022Q1", "quarter", "2021-10-01"),
        ("period", "April - June 2021|July - September 2021", "quarter", "2021-04-01"),
        ("time", "2021-03-31|2021-06-30", "quarter", "2021-01-01"),
        ("period", "2005S2|2006S1", "half-year", "2005-07-01"),
        ("week", "201801|201802", "week", "2018-01-01"),
        ("period", "2018-12|2018-13|2018-14", "week", "2018-03-19"),
        ("epiweek", "202201|202202", "week", "2022-01-02"),
        ("epiweek", "201552|201553|201601", "week", "2015-12-21"),
        ("MMWR Year,MMWR Week", "2022,1|2022,2", "week", "2022-01-02"),
        ("year,week", "2022,W01|2022,W02", "week", "2022-01-03"),
        ("year,week", "2022,2022-01-03|2022,2022-01-10", "week", "2022-01-03"),
        ("year,week", "2020,52|2021,53|2021,1", "week", "2020-12-21"),
        ("year,week", "2019,52|2019,1|2020,2", "week", "2019-12-23"),
        ("period", "W1 2022Sun 2022|W2 2022Sun 2022", "week", "2022-01-02"),
        ("period", "Week 1 2022|Week 2 2022", "week", "2022-01-03"),
        ("period", "2023WedW1|2023WedW2", "week", "2023-01-04"),
        ("period", "2022-01-01/2022-01-07|2022-01-08/2022-01-14", "week", "2022-01-01"),
        ("time_period", "2022-S01|2022-S02|2022-S03", "week", "2022-01-09"),
        ("time_period", "2022-S01|2022-S02", "week", "2022-01-09"),
        ("time_period", "2015-S53|2016-S01", "week", "2016-01-03"),
        ("date", "2024-01-06|2024-01-13", "week", "2023-12-31"),
        ("time", "2024-01-06|2024-01-13", "week", "2024-01-06"),
        ("date", "2024-01-07|2024-01-14", "week", "2024-01-07"),
        ("target_end_date", "2024-01-07|2024-01-14", "week", "2024-01-01"),
        ("Date_reported", "2024-01-07|2024-01-14", "week", "2024-01-01"),
        ("WeekEndingDate", "2024-01-05|2024-01-12", "week", "2023-12-30"),
        ("Fecha", "2024-01-01|2024-01-08", "week", "2024-01-01"),
        ("date", "01/11/2022|01/12/2022|01/01/2023", "month", "2022-11-01"),
        ("date", "11/1/2022|12/1/2022|1/1/2023", "month", "2022-11-01"),
    ],
)
def test_period_spellings_give_consecutive_periods(read_text, heading, names, period, first_date):
    rows = [f"{name},A,{index}" for index, name in enumerate(names.split("|"))]
    data = read_text(format_csv(f"{heading},location,cases", rows))
    assert (data[0].counts.period, str(get_start_dates(data)[0])) == (period, first_date)
    assert get_cases(data) == {"A": list(range(len(rows)))}
    assert not data[0].counts.covariates


@pytest.mark.parametrize(
    ("heading", "names", "first_date"),
    [
        ("date", ("2024-01-06", "2024-01-13"), date(2024, 1, 6)),
        ("epiweek", ("202401", "202402"), date(2024, 1, 1)),
    ],
)
def test_week_start_in_note_selects_other_calendar(read_text, heading, names, first_date):
    text = format_csv(f"{heading},cases", (f"{name},1" for name in names))
    (options,) = parse_remedies(" ".join(read_text(text).notes))
    assert get_start_dates(read_text(text, **options))[0] == first_date


@pytest.mark.parametrize(
    ("last_date", "step", "end_dates"),
    [
        (date(2024, 5, 18), "1w", [date(2024, 5, 25), date(2024, 6, 1)]),
        (date(2023, 10, 31), "3mo", [date(2024, 3, 31), date(2024, 6, 30)]),
        (date(2023, 7, 31), "6mo", [date(2024, 6, 30), date(2024, 12, 31)]),
        (date(2024, 1, 31), "1mo", [date(2024, 2, 29), date(2024, 3, 31)]),
    ],
)
def test_forecast_targets_end_with_the_next_periods(last_date, step, end_dates):
    dates = pl.date_range(date(2000, 1, 1), last_date, step, eager=True)[-24:]
    dates = dates if step == "1w" else dates.dt.month_end()
    frame = pl.DataFrame({"date": dates, "location": "01", "value": CASES * 6})
    latest = bouts.forecast(frame, horizon=2, jobs=1).latest
    assert latest["target_end_date"].to_list() == end_dates
    assert latest["median"].is_between(15, 40).all()


def test_weekly_covariates_follow_week_ending_cases(read_text, write_file):
    rain_path = write_file("rain.csv", "date,rain\n2024-01-06,1.5\n2024-01-13,2.5\n")
    data = read_text("date,cases\n2024-01-06,3\n2024-01-13,4\n", covariates=rain_path)
    assert data[0].samples(["rain"]).values.ravel().tolist() == [1.5, 2.5]


def test_unordered_weeks_keep_their_years(read_text):
    data = read_text("year,week,cases\n2019,52,1\n2019,1,2\n2020,1,3\n2019,30,4\n")
    assert [count for count in get_cases(data)["c"] if count] == [2, 4, 1, 3]


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_titled_table_in_french_is_read(tmp_path, encoding):
    text = format_weeks("Année;Semaine;District;Cas", "2024;{day:%V};Léogâne;{n}")
    (tmp_path / "c.csv").write_text(f"Rapport;;;\nPeriod:;2024;;\n\n{text}", encoding)
    assert get_cases(bouts.read(tmp_path / "c.csv")) == {"Léogâne": CASES}


def format_week_53(count):
    return format_csv("year,week,cases", ["2016,52,20", f"2016,53,{count}", "2017,1,30"])


@pytest.mark.parametrize(("count", "expected"), [("", 20), (0, 20), (4, 24)])
def test_partial_week_53_is_added_to_week_52(read_text, count, expected):
    assert get_cases(read_text(format_week_53(count))) == {"c": [expected, 30]}


def test_full_week_53_in_year_of_52_weeks_requires_option(read_with_remedies):
    datasets = read_with_remedies(format_week_53(21), "week 53 of 2016")
    assert list(map(get_cases, datasets)) == [{"c": [20, 30]}, {"c": [41, 30]}]


@pytest.mark.parametrize(
    "text",
    [
        format_weeks("Period,Organisation unit,Value", "{day},A,{n}"),
        format_weeks("Data,Period,Organisation unit,Value", "Malaria,{day},A,{n}"),
        format_weeks("date,district,weekly_hospitalised_cases,rainsum", "{day},A,{n},1.5"),
        format_weeks("date,district,Malaria confirmed,Malaria deaths", "{day},A,{n},1"),
        format_weeks("date,location,total_cases,new_cases", "{day},A,999,{n}"),
        format_weeks("case_id,date,district,count", "{day},{day},A,{n}"),
        format_weeks("date,district,version,cases", "{day},A,final,{n}"),
        format_weeks("year,month,fecha,district,cases", "2024,1,{day},A,{n}"),
        format_weeks("week,start_date,end_date,district,cases", "{day:%V},{day},2025-01-01,A,{n}"),
        format_weeks("date,location,sex,cases", "{day},A,F,{n}", "{day},A,M,0"),
        format_weeks("date,location,age,count", "{day},A,1,{n}", "{day},A,2,0"),
        format_weeks("date,location,sex,cases", "{day},A,F,9", "{day},A,M,9", "{day},A,All,{n}"),
        format_weeks("date,location,age,n", "{day},A,0-4,9", "{day},A,0-17,{n}", "{day},A,18+,0"),
        format_weeks("date,sex,A,Total", "{day},F,{n},{n}", "{day},M,0,0"),
        format_weeks(
            "dataelement,period,orgunit,catoptcombo,value,lastupdated",
            "f7n9,{day},A,bRow,{n},2024-03-01",
            "f7n9,{day},A,Prlt,0,2024-03-02",
        ),
        format_weeks(
            "as_of,target,target_end_date,location,observation",
            "2024-03-06,wk inc flu hosp,{day},A,{n}",
            "2024-03-06,wk inc flu prop ed visits,{day},A,0.01",
            "2024-02-28,wk inc flu hosp,{day},A,1",
        ),
        format_csv("Organisation unit,2024W1,2024W2,2024W3,2024W4,Total", ["A,20,26,22,31,99"]),
        format_csv("district,202401,202402,202403,202404", ["A,20,26,22,31"]),
        format_csv("Zone,1/20/24,1/21/24,1/22/24,1/23/24", ["A,20,26,22,31"]),
    ],
)
def test_column_of_counts_is_found_and_not_tallied(read_text, text):
    assert get_cases(read_text(text, counts=True)) == {"A": CASES}


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("Period,Organisation unit,Value", "{day},A,{n}"),
        ("target_end_date,location,observation", "{day},A,{n}"),
        ("date,location,value", "{day},A,{n}"),
        ("year,district,week,weekly_hospitalised_cases", "2024,A,{day:%V},{n}"),
    ],
)
def test_count_table_is_detected_without_options(read_text, header, row):
    assert get_cases(read_text(format_weeks(header, row))) == {"A": CASES}


def test_columns_of_periods_are_detected_without_options(read_text):
    text = "Organisation unit,January 2021,February 2021,March 2021\nA,1,2,3\nB,4,5,6\n"
    assert get_cases(read_text(text)) == {"A": [1, 2, 3], "B": [4, 5, 6]}


def test_equal_strata_and_their_populations_are_summed(read_text):
    text = format_weeks("date,sex,cases,population", "{day},F,{n},1000", "{day},M,{n},900")
    data = read_text(text.replace("M,26", "M,"))
    assert get_cases(data) == {"c": [40, None, 44, 62]}
    assert set(data[0].counts.population) == {1900}


def test_unnamed_total_stratum_is_not_counted_twice(read_text):
    text = format_weeks("date,sexe,cases", "{day},F,{n}", "{day},H,{n}", "{day},Tous,{double}")
    assert get_cases(read_text(text)) == {"c": [2 * count for count in CASES]}


@pytest.mark.parametrize(
    ("header", "first", "second", "names"),
    [
        ("Zone de santé", "A", "B", ["A", "B"]),
        ("state,county", "S,A", "S,B", ["A", "B"]),
        ("province,district", "P,A", "Q,A", ["P", "Q"]),
    ],
)
def test_column_that_distinguishes_districts_gives_locations(
    read_text, header, first, second, names
):
    rows = (f"{{day}},{first},{{n}}", f"{{day}},{second},{{n}}")
    cases = get_cases(read_text(format_weeks(f"date,{header},cases", *rows)))
    assert list(cases.values()) == [CASES, CASES]
    assert all(expected in name for expected, name in zip(names, cases, strict=True))


def test_unknown_distinguishing_column_requires_option(read_with_remedies):
    text = format_weeks("date,district,source,cases", "{day},A,lab,{n}", "{day},A,ward,{n}")
    assert list(map(get_cases, read_with_remedies(text, "different counts for 2024-01-01"))) == [
        {"A": [2 * count for count in CASES]},
        {"A lab": CASES, "A ward": CASES},
    ]


def test_repeated_rows_are_read_once_unless_summed(read_text):
    text = format_weeks("date,cases", "{day},{n}", "{day},{n}")
    data = read_text(text)
    (options,) = parse_remedies(" ".join(data.notes))
    assert get_cases(data) == {"c": CASES}
    assert get_cases(read_text(text, **options)) == {"c": [2 * count for count in CASES]}


def test_stacked_indicators_give_cases_covariates_and_population(read_text):
    rows = ("Dengue cases,{day},{n}", "Rainfall,{day},1.5", "Population,{day},5000")
    (recording,) = read_text(format_weeks("Data,Period,Value", *rows))
    assert recording.samples().values.tolist() == [[count, 1.5] for count in CASES]
    assert set(recording.counts.population) == {5000}


def test_several_diseases_require_indicator(read_with_remedies, read_text):
    text = format_weeks("date,disease,cases", "{day},Cholera,{n}", "{day},Typhoid,{n}")
    assert list(map(get_cases, read_with_remedies(text, "Cholera, Typhoid"))) == [{"c": CASES}]
    assert get_cases(read_text(text, indicator="cholera+typhoid"))["c"][0] == 40


def test_latest_vintage_is_read_across_files(write_file):
    header = "as_of,date,location,value\n"
    paths = [
        write_file("new.csv", header + "2024-01-24,2024-01-13,A,9\n2024-01-24,2024-01-20,A,4\n"),
        write_file("old.csv", header + "2024-01-17,2024-01-06,A,5\n2024-01-17,2024-01-13,A,6\n"),
    ]
    assert get_cases(bouts.read(paths)) == {"A": [5, 9, 4]}


def test_negative_correction_is_missing_and_reported(read_text):
    text = format_weeks("Date_reported,Country,New_cases,Cumulative_cases", "{day},A,{n},99")
    data = read_text(text.replace(",26,", ',"-1,200",'))
    assert get_cases(data) == {"A": [20, None, 22, 31]}
    assert any("-1200 for A" in note for note in data.notes)
    assert not data[0].counts.covariates


def test_cumulative_heading_gives_increases(read_text):
    text = format_weeks("date,location,Cumulative_cases", "{day},A,{n}")
    assert get_cases(read_text(text)) == {"A": [None, 6, None, 9]}


def test_undeclared_running_totals_require_option(read_with_remedies, read_text):
    new_cases = np.random.default_rng(0).poisson(30, 40)
    days = np.datetime64("2024-01-01") + np.arange(40)
    text = format_csv("date,cases", map("{},{}".format, days, new_cases.cumsum()))
    assert [get_cases(data)["c"][1:] for data in read_with_remedies(text, "running totals")] == [
        new_cases[1:].tolist(),
        new_cases.cumsum()[1:].tolist(),
    ]
    growth = (10 * 1.1 ** np.arange(40)).round().tolist()
    text = format_csv("date,cases", map("{},{}".format, days, growth))
    assert get_cases(read_text(text)) == {"c": growth}


def test_rates_and_categories_are_not_covariates(read_text):
    header = "date,cases,weekly_rate,site,rain_rate,heat"
    text = format_weeks(header, "{day},{n},0.{double},111,{day:%d},{day:%d} °C")
    data = read_text(text.replace("111,22", "111_online,22"))
    assert data[0].channels == ("cases", "heat", "rain_rate")
    assert all(any(name in note for note in data.notes) for name in ("weekly_rate", "site"))


def test_dates_in_merged_cells_repeat(read_text):
    text = format_weeks("date,district,cases", "{day},A,{n}", ",B,{n}")
    assert get_cases(read_text(text)) == {"A": CASES, "B": CASES}


def test_unexplained_numbers_are_not_evidence_of_line_list(read_with_remedies):
    text = format_weeks("date,district,ill", "{day},A,{n}", "{day},B,{n}")
    as_counts, as_list = read_with_remedies(text, "no column of cases", "ill")
    assert get_cases(as_counts) == {"A": CASES, "B": CASES}
    assert sum(filter(None, get_cases(as_list)["A"])) >= 3


def test_complete_grid_without_numbers_is_not_line_list(read_text):
    text = format_weeks("date,district,level", "{day},A,low", "{day},B,high")
    with pytest.raises(bouts.InputError, match="no column of cases"):
        read_text(text, counts=True)


@pytest.mark.parametrize("header", ["patient_id,month,value", "age,month,weight"])
def test_line_list_by_month_is_counted_by_month(read_text, header):
    data = read_text(format_csv(header, ["1,2024-01,7", "2,2024-01,8", "3,2024-03,9"]), counts=True)
    assert (data[0].counts.period, get_cases(data)) == ("month", {"c": [2, 0, 1]})


@pytest.mark.parametrize(
    ("header", "values"), [("cases", "1"), ("age,days_ill", "30,4"), ("age,confirmed", "30,0")]
)
def test_line_list_may_have_other_numbers(read_text, header, values):
    days = enumerate([1, 1, 3, 7])
    text = format_csv(f"id,date,{header}", (f"{n},2024-01-0{day},{values}" for n, day in days))
    assert get_cases(read_text(text, counts=True)) == {"c": [4]}


@pytest.mark.parametrize(("first", "second"), [("age_0_4", "age_5_plus"), ("male", "female")])
def test_strata_in_columns_must_be_named(read_with_remedies, first, second):
    text = format_weeks(f"date,district,{first},{second}", "{day},A,{n},0")
    datasets = read_with_remedies(text, "no column of cases", f"{first}+{second}")
    assert get_cases(datasets[0]) == {"A": CASES}


def test_second_date_column_may_be_parts_or_revisions(read_with_remedies):
    text = format_weeks("date,report_date,cases", "{day},2024-05-08,{n}", "{day},2024-05-01,1")
    assert list(map(get_cases, read_with_remedies(text, "different counts"))) == [
        {"c": [count + 1 for count in CASES]},
        {"c": CASES},
    ]


def test_suppressed_counts_are_missing(read_text):
    text = format_weeks("date,district,count", "{day},A,<5").replace("08,A,<5", "08,A,7")
    assert get_cases(read_text(text)) == {"A": [None, 7, None, None]}


def test_locations_with_different_periods_are_rejected(read_text):
    days = np.datetime64("2024-01-01") + np.arange(70)
    rows = [*(f"{day},A,1" for day in days), *(f"{day},B,7" for day in days[::7])]
    with pytest.raises(bouts.InputError, match="longer period for B"):
        read_text(format_csv("date,location,cases", rows))
