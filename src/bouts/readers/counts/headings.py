"""The vocabulary of count tables, and their detection among other tables.

The patterns are matched against heading keys, which are in lower case with underscores.
"""

import re

import polars as pl

from bouts.readers.columns import TABLE_SPECIFIC_ROLES
from bouts.readers.counts.period_names import parse_period_name
from bouts.readers.options import ReadOptions
from bouts.readers.tables.table import Table


def _compile_words(words: str) -> re.Pattern[str]:
    """Return a pattern that finds any of the space-separated `words` between underscores."""
    return re.compile(f"(?:^|_)(?:{'|'.join(words.split())})(?=_|$)")


# The default names of the roles that are only looked up once a table is known to hold counts.
COUNT_ROLES = {
    role: names.split()
    for role, names in {
        "as_of": "as_of asof as_of_date issue issue_date vintage version release_date "
        "reference_date",
        "indicator": "data dataname data_element dataelement dx indicator variable measure target "
        "signal disease pathogen condition classification case_classification case_type",
    }.items()
}
# The indicator columns in which every name is a kind of case.
CASE_KIND_KEY = re.compile("disease|pathogen|condition|(case_)?classification|case_type")
# Columns of counts or other values whose names do not say what is counted.
COUNT_KEY = re.compile(r"(\w+_)?counts?|n|number|freq|frequency")
VALUE_KEY = re.compile(rf"{COUNT_KEY.pattern}|observation|(oracle_)?value")
POPULATION_KEY = re.compile(r"(total_)?pop(ulation|data)?_?(\d{4}|total|size)?")
TOTAL_KEYS = (
    "total", "totals", "grand_total", "sum", "all", "national", "overall", "both", "both_sexes",
    "all_ages", "all_sexes", "persons",
)  # fmt: skip

CASES = _compile_words(
    "cases cas casos case_?counts? confirmed suspected admissions hosp hospitali[sz]ations "
    "hospitali[sz]ed infections notifications inf_all dengue malaria cholera measles"
)
# Outcomes and activities that are counted beside the cases.
OTHER_COUNTS = _compile_words("deaths? died deces recovered tests tested")
CUMULATIVE = _compile_words("cum cumul[a-z]* acumulad[a-z]*")
RATE = _compile_words("rates? incidence per[0-9a-z]* prop[a-z]* pct smoothed average avg")
IDENTIFIER = re.compile(r"(^|_)(uid|id|code|fips|zip|postcode)$|^(period|org[a-z]*unit)(id|code)$")
# Columns that divide a location's cases into parts, which can be summed.
STRATUM = _compile_words(
    "sexe?o? gender age age(group|grp|cat|band) race ethnicity serotype subtype species site "
    "origin_source "
    "cat(egory)?_?opt(ion)?_?combo attr(ibute)?_?opt(ion)?_?combo"
)
LOCATION = _compile_words(" ".join(TABLE_SPECIFIC_ROLES["location"]))
PERSON_ID = re.compile(r"(case|patient|person|epid)_?(id|code)|id_?(case|patient)|epid_number")
# Numeric columns that describe one person.
PERSON_ATTRIBUTE = re.compile(
    r"(patient_)?(age|sex|gender|weight|wt|height|ht|bmi|temp|temperature|lat|latitude|lon|long"
    r"|longitude|phone|no|(case|patient|serial)_?(no|number))(_(in_)?(years?|yrs|months?|kg|cm|c))?"
)
# Columns that divide the cases, and so are not locations.
SEX_KEY = re.compile("(fe)?males?|(wo)?men")


def names_cases(key: str) -> bool:
    """Return True if `key` names a number of cases, and not of deaths, a rate or an identifier."""
    return bool(CASES.search(key)) and not any(
        pattern.search(key) for pattern in (OTHER_COUNTS, RATE, IDENTIFIER)
    )


def is_count_table(table: Table, options: ReadOptions) -> bool:
    """Return True if a table of unknown kind holds case counts.

    It does if it has a column of cases, or if its rows are calendar periods and its other headings
    are those of a count table.
    """
    if options.channels:
        return False
    if table.find_role_columns("cases", options.columns):
        return True
    roles = {heading.role for heading in table.headings}
    if table.has_axes or options.sample_rate_hz or roles & {"label", "subject", "end", "duration"}:
        return False
    keys = [heading.key for heading in table.headings]
    has_groups = any(key in TABLE_SPECIFIC_ROLES["location"] or STRATUM.search(key) for key in keys)
    if has_groups and sum(map(bool, map(parse_period_name, table.column_names))) > 2:
        return True
    time_indices = table.find_explicit_columns("time", options.columns, is_optional=True) or [
        index for index, heading in enumerate(table.headings) if heading.role == "time"
    ]
    has_periods = any(key in TABLE_SPECIFIC_ROLES["period"] for key in keys)
    if not (time_indices or has_periods) or not all(
        _has_only_dates(table.sample[index]) for index in time_indices
    ):
        return False
    has_values = any(map(VALUE_KEY.fullmatch, keys))
    return any(map(names_cases, keys)) or has_groups + has_values + has_periods >= 2


def _has_only_dates(sample: pl.Series) -> bool:
    """Return True if `sample` has dates or period names, with no time of day but midnight."""
    text = sample.cast(pl.String).str.replace(r"[T ]00:00[:0.]*Z?$", "")
    return not text.str.contains(r":|^\s*-?\d+([.,]\d*)?\s*$").any()
