"""Detection of days on which a subject's time budget departs from its baseline.

The baseline is the subject's recent unflagged days, restricted to the hours observed on the scored
day. In a group, the median change of the other subjects is subtracted first. The remaining change
in log duration is t-tested against the subject's day-to-day variance.

Time that is `not_worn` is unobserved. Time that is `unknown` may have been any behaviour, so only
the part of a change that a change in unknown time cannot explain is tested.
"""

from dataclasses import dataclass

import numpy as np

from bouts.core.arrays import Array, Bools, Floats, Ints, divide_or_zero
from bouts.summaries.days import HourlyTotals

LOOKBACK_DAYS = 42
MAX_BASELINE_DAYS = 14
MIN_BASELINE_DAYS = 5
MIN_BASELINE_DAYS_IN_GROUP = 3
MIN_GROUP_SIZE = 4
# A day with this much more unknown time than the subject's median day is excluded from baselines.
_MAX_BASELINE_UNKNOWN_EXCESS_S = 3600
# Added before the logarithm, because a duration of a few minutes can double on any day.
_LOG_OFFSET_S = 600
_MIN_LOG_STD = 0.04
# The maximum weight of the group's pooled variance, in degrees of freedom.
_MAX_POOLED_DOF = 10
# A flag requires both of these changes.
_MIN_RELATIVE_CHANGE = 0.15
_MIN_CHANGE_S = 1200
# z-score thresholds: for one day; and for each of two consecutive days, and their combination.
_SINGLE_DAY_Z = 3.5
_TWO_DAY_MIN_Z = 1.8
_TWO_DAY_COMBINED_Z = 3.7


@dataclass(frozen=True, kw_only=True)
class Departures:
    """Anomaly scores with shape (subjects, days, behaviours); NaN where a day was not scored.

    Attributes
    ----------
    baseline_s : numpy.ndarray
        The subject's baseline duration, for the hours that were observed.
    group_factor : numpy.ndarray
        The factor by which the other subjects departed from their baselines on that day.
    surprise : numpy.ndarray
        The signed z-score of the subject's change.
    is_flagged : numpy.ndarray
        Whether the change is both significant and large.
    baseline_day_count : numpy.ndarray
        Shape (subjects, days): the number of days in the baseline.
    """

    baseline_s: Floats
    group_factor: Floats
    surprise: Floats
    is_flagged: Bools
    baseline_day_count: Floats


def find_departures(totals: HourlyTotals, is_valid: Bools) -> Departures:
    """Score each valid day against earlier ones only, so that later data never changes a flag."""
    subject_count, day_count, _, label_count = totals.seconds.shape
    shape = subject_count, day_count, label_count
    departures = Departures(
        baseline_s=np.full(shape, np.nan),
        group_factor=np.full(shape, np.nan),
        surprise=np.full(shape, np.nan),
        is_flagged=np.zeros(shape, bool),
        baseline_day_count=np.zeros((subject_count, day_count)),
    )
    worn_s = np.concatenate([totals.seconds, totals.unknown_s[..., None]], axis=3)
    observed_s, daily_unknown_s = worn_s.sum(axis=3), totals.unknown_s.sum(axis=2)
    for day in range(1, day_count):
        lookback = slice(totals.days.searchsorted(totals.days[day] - LOOKBACK_DAYS), day)
        subjects = np.flatnonzero(is_valid[:, day] & is_valid[:, lookback].any(axis=1))
        if not subjects.size:
            continue
        is_baseline = _select_baseline_days(
            is_valid[subjects, lookback],
            np.asarray(departures.is_flagged[subjects, lookback].any(axis=2)),
            daily_unknown_s[subjects, lookback],
        )
        history_s = _match_observed_hours(
            worn_s[subjects, lookback], observed_s[subjects, day], is_baseline
        )
        baseline_unknown_s = history_s[..., -1].mean(axis=1, where=is_baseline)
        unknown_change_s = daily_unknown_s[subjects, day] - baseline_unknown_s
        group_factor = np.nan_to_num(departures.group_factor[subjects, lookback], nan=1)
        log_history = np.log(history_s[..., :-1] + _LOG_OFFSET_S) - np.log(group_factor)
        _score_day(departures, subjects, day, totals, log_history, is_baseline, unknown_change_s)
    return departures


def _select_baseline_days(is_valid: Bools, is_flagged: Array, unknown_s: Floats) -> Bools:
    """Return a (subjects, days) mask of the most recent valid days.

    Flagged days are excluded, so that an illness does not shift the baseline, and so are days with
    unusually much unknown time. If too few days remain, the change is treated as permanent and they
    are included.
    """
    median_unknown_s = np.nanmedian(np.where(is_valid, unknown_s, np.nan), axis=1, keepdims=True)
    is_classified = unknown_s <= median_unknown_s + _MAX_BASELINE_UNKNOWN_EXCESS_S
    is_typical = is_valid & ~is_flagged & is_classified
    has_too_few = is_typical.sum(axis=1, keepdims=True) < MIN_BASELINE_DAYS_IN_GROUP
    is_eligible = np.where(has_too_few, is_valid, is_typical)
    recency_rank = is_eligible[:, ::-1].cumsum(axis=1)[:, ::-1]
    return is_eligible & (recency_rank <= MAX_BASELINE_DAYS)


def _match_observed_hours(history_s: Floats, observed_s: Floats, is_baseline: Bools) -> Floats:
    """Return each earlier day's totals, weighting its hours by the scored day's `observed_s`.

    Missing time is imputed from the same hour of the baseline days or, failing that, all hours.
    """
    covered_s = history_s.sum(axis=3, keepdims=True)
    hourly_s = (history_s * is_baseline[:, :, None, None]).sum(axis=1)
    daily_s = hourly_s.sum(axis=1, keepdims=True)
    hourly_s = hourly_s + divide_or_zero(daily_s, daily_s.sum(axis=2, keepdims=True)) * 1e-3
    imputed_fractions = divide_or_zero(hourly_s, hourly_s.sum(axis=2, keepdims=True))[:, None]
    missing_s = (3600 - covered_s).clip(0)
    fractions = (history_s + imputed_fractions * missing_s) / np.maximum(covered_s, 3600)
    return np.einsum("sdhl,sh->sdl", fractions, observed_s)


def _score_day(
    departures: Departures,
    subjects: Ints,
    day: int,
    totals: HourlyTotals,
    log_history: Floats,
    is_baseline: Bools,
    unknown_change_s: Floats,
) -> None:
    """Fill in one day of `departures`. `log_history` has the group's factor already removed."""
    from scipy.special import ndtri, stdtr

    day_count = is_baseline.sum(axis=1, keepdims=True)
    weights = is_baseline[..., None]
    log_baseline = (log_history * weights).sum(axis=1) / day_count
    sum_of_squares = (np.square(log_history - log_baseline[:, None]) * weights).sum(axis=1)
    classified_s = totals.seconds[subjects, day].sum(axis=1)
    # The range of each behaviour's duration, had the day had the baseline's unknown time.
    min_s = (classified_s + np.minimum(unknown_change_s, 0)[:, None]).clip(0)
    max_s = classified_s + np.maximum(unknown_change_s, 0)[:, None]
    min_change, max_change = (np.log(s + _LOG_OFFSET_S) - log_baseline for s in (min_s, max_s))
    has_group = len(subjects) >= MIN_GROUP_SIZE
    group_change = np.zeros(classified_s.shape)
    if has_group:
        group_change = _compute_leave_one_out_median(np.clip(0, min_change, max_change))
    change = np.clip(group_change, min_change, max_change)

    # A variance from few days is unreliable, so it is shrunk towards the group's pooled variance.
    dof = day_count - 1
    pooled_dof = min(dof.sum() - dof.max(), _MAX_POOLED_DOF) if has_group else 0
    pooled_variance = sum_of_squares.sum(axis=0) / max(dof.sum(), 1)
    variance = divide_or_zero(sum_of_squares + pooled_dof * pooled_variance, dof + pooled_dof)
    variance = np.maximum(variance, _MIN_LOG_STD**2)
    t_statistic = (change - group_change) / np.sqrt(variance * (1 + 1 / day_count))
    tail_probability = stdtr(np.maximum(dof + pooled_dof, 1), -np.abs(t_statistic)).clip(1e-300)
    is_scored = day_count >= (MIN_BASELINE_DAYS_IN_GROUP if has_group else MIN_BASELINE_DAYS)
    z_score = np.where(is_scored, -np.sign(t_statistic) * ndtri(tail_probability), np.nan)

    expected_s = np.exp(log_baseline + group_change) - _LOG_OFFSET_S
    min_change_s = np.maximum(_MIN_RELATIVE_CHANGE * expected_s, _MIN_CHANGE_S)
    is_large = np.abs(np.clip(expected_s, min_s, max_s) - expected_s) >= min_change_s
    is_consecutive = totals.days[day] - totals.days[day - 1] == 1
    absolute_z = np.abs(z_score)
    # Positive if the previous day departed in the same direction.
    previous_z = departures.surprise[subjects, day - 1] * np.sign(z_score) * is_consecutive
    is_sustained = (np.minimum(absolute_z, previous_z) >= _TWO_DAY_MIN_Z) & (
        absolute_z + previous_z >= _TWO_DAY_COMBINED_Z * np.sqrt(2)
    )
    baseline_s = (np.exp(log_baseline) - _LOG_OFFSET_S).clip(0)

    departures.baseline_s[subjects, day] = np.where(is_scored, baseline_s, np.nan)
    departures.group_factor[subjects, day] = np.exp(group_change)
    departures.surprise[subjects, day] = z_score
    departures.is_flagged[subjects, day] = is_large & ((absolute_z >= _SINGLE_DAY_Z) | is_sustained)
    departures.baseline_day_count[subjects, day] = day_count[:, 0]


def _compute_leave_one_out_median(values: Floats) -> Floats:
    """Return, for each row, the column medians of all the other rows."""
    sorted_values = np.sort(values, axis=0)
    ranks = values.argsort(axis=0).argsort(axis=0)
    lower, upper = (
        np.where(ranks <= index, sorted_values[index + 1], sorted_values[index])
        for index in ((len(values) - 2) // 2, (len(values) - 1) // 2)
    )
    return (lower + upper) / 2
