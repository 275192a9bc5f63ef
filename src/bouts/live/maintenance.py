"""Periodic tasks: timeouts, trimming the database, and checking daily patterns."""

import asyncio
import math
import sqlite3
import time
from itertools import count
from pathlib import Path

import polars as pl

from bouts.core.clock import Clock
from bouts.core.durations import DAY_NS, parse_duration_s
from bouts.live.alerts import (
    MAX_PATTERN_AGE_DAYS,
    Alert,
    make_pattern_alerts,
    make_unassessed_alerts,
)
from bouts.live.engine import Engine, logger
from bouts.live.store import read_bouts
from bouts.summaries.days import Bouts
from bouts.summaries.departures import LOOKBACK_DAYS
from bouts.summaries.summary import Summary

_TICK_INTERVAL_S = 0.5
_TICKS_PER_TRIM = 4
_MAX_EXPIRY_INTERVAL_S = 600
_PATTERN_INTERVAL_S = 10


async def run_ticks(engine: Engine) -> None:
    """Tick the engine, trim the journal and apply `retention`, until cancelled."""
    retention_s = parse_duration_s(engine.settings.retention)
    last_expiry_s = -math.inf
    for tick_count in count(1):
        await asyncio.sleep(_TICK_INTERVAL_S)
        engine.tick()
        if tick_count % _TICKS_PER_TRIM:
            continue
        trim_journal(engine)
        if time.monotonic() - last_expiry_s > min(_MAX_EXPIRY_INTERVAL_S, retention_s):
            last_expiry_s = time.monotonic()
            try:
                engine.store.delete_expired_results(time.time() - retention_s)
            except sqlite3.Error as error:
                engine.outbox.report_error(error)


def trim_journal(engine: Engine) -> None:
    """Delete the journal rows that no session needs, but only once their decisions are stored."""
    engine.record_current_bouts()
    if not engine.outbox.flush():
        return
    expired_counts = {
        session: expired_count
        for subject in engine.subjects.values()
        for session in subject.sessions
        if (expired_count := session.count_expired_entries())
    }
    expired_ids, first_retained_ids = engine.expired_row_ids.copy(), []
    for session, expired_count in expired_counts.items():
        expired_ids += [entry.row_id for entry in session.entries[:expired_count]]
        first_retained_ids.append(session.entries[expired_count].row_id)
    seen_at_by_subject = {name: subject.seen_at for name, subject in engine.subjects.items()}
    keep_raw_s = parse_duration_s(engine.settings.keep_raw)
    try:
        engine.store.trim_journal(expired_ids, first_retained_ids, seen_at_by_subject, keep_raw_s)
    except sqlite3.Error as error:
        engine.outbox.report_error(error)
        return
    engine.expired_row_ids.clear()
    for session, expired_count in expired_counts.items():
        del session.entries[:expired_count]
        session.is_truncated = True


async def run_pattern_checks(engine: Engine) -> None:
    """Check the daily patterns each time the subjects' data passes a midnight, until cancelled."""
    checked_day = None
    while True:
        await asyncio.sleep(_PATTERN_INTERVAL_S)
        today = _get_current_day(engine)
        if today is None or today == checked_day:
            continue
        checked_day = today
        try:
            alerts = await asyncio.to_thread(
                _check_patterns, engine.store.path, engine.clock, today, engine.settings.min_wear
            )
        except (sqlite3.Error, ValueError) as error:
            logger.error("The daily patterns could not be checked: %s", error)
            continue
        for alert in alerts:
            engine.outbox.add_alert(alert)
        engine.outbox.flush()


def _get_current_day(engine: Engine) -> int | None:
    """Return the local day that 75 % of the subjects have reached, since they are compared."""
    subjects = (subject for subject in engine.subjects.values() if subject.sessions)
    times_ns = sorted(subject.sessions[-1].stored_until_ns for subject in subjects)
    if not times_ns or not (quartile_ns := times_ns[len(times_ns) // 4]):
        return None
    return engine.clock.to_local_time_ns(quartile_ns) // DAY_NS


def _check_patterns(database_path: Path, clock: Clock, today: int, min_wear: str) -> list[Alert]:
    first_day = today - LOOKBACK_DAYS - MAX_PATTERN_AGE_DAYS
    frame = read_bouts(database_path, first_day * DAY_NS, (today + 1) * DAY_NS)
    if frame.is_empty():
        return []
    bouts = Bouts.from_frame(frame.with_columns(recording=pl.lit("")), clock)
    summary = Summary.from_bouts(bouts, min_wear)
    return make_pattern_alerts(summary, today, clock) + make_unassessed_alerts(
        summary, today, clock
    )
