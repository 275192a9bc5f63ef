"""The service's SQLite database: its schema, the encoding of payloads, and all of the SQL.

`_ns` times are Unix nanoseconds on the sender's clock, and `_at` times Unix seconds on the host's.
"""

import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl

from bouts.core.durations import SECOND_NS
from bouts.core.errors import InputError
from bouts.data.recordings import Chunk
from bouts.live.alerts import SERVICE_KINDS, Alert
from bouts.live.messages import Event, Payload
from bouts.scoring.detection import MERGE_NS

FILE_NAME = "bouts.sqlite"
EVENT_CHANNELS = "events"  # the column `channels` of a row of events
# A database of version n has had the first n scripts. Append to these; never change one.
_MIGRATIONS = (
    """
    CREATE TABLE subjects (
        name TEXT PRIMARY KEY, seen_at REAL NOT NULL DEFAULT 0,
        muted_until_at REAL NOT NULL DEFAULT 0
    );
    -- Recently accepted messages. `is_cut` marks a row whose predecessors were deleted.
    CREATE TABLE journal (
        id INTEGER PRIMARY KEY AUTOINCREMENT, subject TEXT NOT NULL, channels TEXT NOT NULL,
        received_at REAL NOT NULL, data BLOB NOT NULL, is_cut INTEGER NOT NULL DEFAULT 0
    );
    CREATE TABLE raw (
        subject TEXT NOT NULL, channels TEXT NOT NULL, received_at REAL NOT NULL, data BLOB NOT NULL
    );
    CREATE INDEX raw_by_age ON raw (received_at);
    CREATE TABLE bouts (
        subject TEXT NOT NULL, start_ns INTEGER NOT NULL, end_ns INTEGER NOT NULL,
        label TEXT NOT NULL, confidence REAL NOT NULL, stored_at REAL NOT NULL,
        PRIMARY KEY (subject, start_ns)
    ) WITHOUT ROWID;
    CREATE TABLE alerts (
        id INTEGER PRIMARY KEY AUTOINCREMENT, subject TEXT NOT NULL, kind TEXT NOT NULL,
        time_ns INTEGER NOT NULL, state TEXT NOT NULL, message TEXT NOT NULL,
        raised_at REAL NOT NULL, verdict TEXT, signal BLOB, UNIQUE (subject, kind, time_ns)
    );
    -- `destination` is a digest, so that no URL is stored.
    CREATE TABLE deliveries (
        alert INTEGER NOT NULL REFERENCES alerts ON DELETE CASCADE, destination TEXT NOT NULL,
        delivered_at REAL NOT NULL, PRIMARY KEY (alert, destination)
    );
    """,
)
SCHEMA_VERSION = len(_MIGRATIONS)

_PRAGMAS = ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON", "secure_delete = FAST")
_IS_DETECTION = f"(kind NOT IN {SERVICE_KINDS})"
_REMINDER_FACTOR = 12  # by which the reminder interval of other kinds exceeds that of detections
# An alert is due once per destination, unless it is closed and older than a day, and again while
# it is open. New alerts precede reminders, and detections precede the other kinds.
_SELECT_DUE_ALERTS = f"""
    SELECT id, subject, kind, message, delivered_at FROM alerts
    LEFT JOIN deliveries ON alert = id AND destination = :destination
    WHERE state != 'muted' AND CASE
        WHEN delivered_at IS NULL THEN state = 'open' OR raised_at > :now - 86400
        ELSE state = 'open'
            AND delivered_at + :repeat * iif({_IS_DETECTION}, 1, {_REMINDER_FACTOR}) <= :now
    END
    ORDER BY delivered_at IS NOT NULL, NOT {_IS_DETECTION}, id
"""


class BoutRecord(NamedTuple):
    """A row of the table `bouts`. It replaces any with the same subject and start."""

    subject: str
    start_ns: int
    end_ns: int
    label: str
    confidence: float


def encode_payload(payload: Payload) -> bytes:
    """Encode events as JSON, and samples as their times and then rows, in little-endian 64 bits."""
    if isinstance(payload, Chunk):
        return payload.time_ns.astype("<i8").tobytes() + payload.values.astype("<f8").tobytes()
    return msgspec.json.encode(payload)


def decode_stored_chunk(content: bytes, channel_count: int) -> Chunk:
    row_count = len(content) // (8 + 8 * channel_count)
    values = np.frombuffer(content, "<f8", offset=8 * row_count).reshape(row_count, channel_count)
    return Chunk(np.frombuffer(content, "<i8", row_count), values)


def decode_stored_events(content: bytes) -> list[Event]:
    return msgspec.json.decode(content, type=list[Event])


class Store:
    """A connection for one thread. A write is on the disk when its method returns."""

    def __init__(self, data_directory: Path) -> None:
        self.path = data_directory / FILE_NAME
        try:
            # The system releases this lock however the process ends, and it does not block readers.
            self._lock = sqlite3.connect(data_directory / "lock", timeout=0, isolation_level=None)
            self._lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError:
            raise InputError(
                f"Another service is using {data_directory}, or it cannot be written."
            ) from None
        try:
            self.path.touch(0o600)
            self._db = sqlite3.connect(self.path, timeout=1, isolation_level=None)
            self._migrate()
        except (sqlite3.Error, InputError) as error:
            self._lock.close()
            raise InputError(f"Cannot use {self.path}: {error}") from None
        self._db.row_factory = sqlite3.Row

    def close(self) -> None:
        self._db.close()
        self._lock.close()

    # The journal

    def append_to_journal(
        self, payloads: Iterable[tuple[str, Payload]], channels: str, received_at: float
    ) -> list[int]:
        """Insert each subject's payload in one transaction, and return the row ids."""
        rows = [
            (name, channels, received_at, encode_payload(payload)) for name, payload in payloads
        ]
        query = "INSERT INTO journal (subject, channels, received_at, data) VALUES (?, ?, ?, ?)"
        with self._begin_transaction() as db:
            return [db.execute(query, row).lastrowid or 0 for row in rows]

    def list_journal_rows(self) -> list[sqlite3.Row]:
        return self._fetch_all("SELECT * FROM journal ORDER BY subject, id")

    def trim_journal(
        self,
        expired_ids: Sequence[int],
        first_retained_ids: Sequence[int],
        seen_at_by_subject: Mapping[str, float],
        keep_raw_s: float,
    ) -> None:
        """Move the rows `expired_ids` to `raw` for `keep_raw_s`, and update the subjects' rows."""
        expired = [(row_id,) for row_id in expired_ids]
        with self._begin_transaction() as db:
            if keep_raw_s > 0:
                db.executemany(
                    "INSERT INTO raw SELECT subject, channels, received_at, data "
                    "FROM journal WHERE id = ?",
                    expired,
                )
            db.executemany("DELETE FROM journal WHERE id = ?", expired)
            db.executemany(
                "UPDATE journal SET is_cut = 1 WHERE id = ?",
                [(row_id,) for row_id in first_retained_ids],
            )
            db.executemany(
                "INSERT INTO subjects (name, seen_at) VALUES (?, ?) "
                "ON CONFLICT DO UPDATE SET seen_at = excluded.seen_at "
                "WHERE seen_at != excluded.seen_at",
                seen_at_by_subject.items(),
            )
            db.execute("DELETE FROM raw WHERE received_at < ?", (time.time() - keep_raw_s,))

    def list_raw_payloads(
        self, subject: str, channels: str, since_at: float, limit: int
    ) -> list[bytes]:
        query = (
            "SELECT data FROM raw WHERE subject = ? AND channels = ? AND received_at > ? "
            "ORDER BY received_at LIMIT ?"
        )
        return [row["data"] for row in self._fetch_all(query, subject, channels, since_at, limit)]

    # Subjects

    def list_subjects(self) -> list[sqlite3.Row]:
        """Return each subject's `name`, `seen_at`, `muted_until_at` and `is_silent`."""
        return self._fetch_all(
            "SELECT name, seen_at, muted_until_at, EXISTS (SELECT 1 FROM alerts "
            "WHERE subject = name AND kind = 'silent' AND raised_at > seen_at) AS is_silent "
            "FROM subjects"
        )

    def get_active_mutes(self) -> dict[str, float]:
        """Return the `muted_until_at` of each subject that is muted now."""
        query = "SELECT name, muted_until_at FROM subjects WHERE muted_until_at > ?"
        return {row["name"]: row["muted_until_at"] for row in self._fetch_all(query, time.time())}

    def mute_subject(
        self, subject: str, seen_at: float, until_at: float, *, mute_open_alerts: bool
    ) -> None:
        with self._begin_transaction() as db:
            db.execute(
                "INSERT INTO subjects VALUES (?, ?, ?) "
                "ON CONFLICT DO UPDATE SET muted_until_at = excluded.muted_until_at",
                (subject, seen_at, until_at),
            )
            if mute_open_alerts:
                db.execute(
                    "UPDATE alerts SET state = 'muted' WHERE subject = ? AND state = 'open'",
                    (subject,),
                )

    def delete_subject(self, subject: str) -> None:
        with self._begin_transaction() as db:
            for table in ("journal", "raw", "bouts", "alerts"):
                db.execute(f"DELETE FROM {table} WHERE subject = ?", (subject,))
            db.execute("DELETE FROM subjects WHERE name = ?", (subject,))

    # Bouts and alerts

    def save_results(
        self,
        alerts: Iterable[Alert],
        bouts: Iterable[BoutRecord],
        active_subjects: Iterable[str],
        cleared: Iterable[tuple[str, int, int]] = (),
    ) -> list[Alert]:
        """Store `alerts` and `bouts`, and resolve the silence alerts of `active_subjects`.

        First, each subject, start and end in `cleared` is removed from the stored bouts. Returns
        the alerts that are no duplicates.
        """
        now_at = time.time()
        with self._begin_transaction() as db:
            new_alerts = [alert for alert in alerts if self._insert_alert(alert, now_at)]
            for interval in cleared:
                db.execute(
                    "DELETE FROM bouts WHERE subject = ? AND start_ns >= ? AND start_ns < ?",
                    interval,
                )
                db.execute(
                    "UPDATE bouts SET end_ns = ?2 "
                    "WHERE subject = ?1 AND start_ns < ?2 AND end_ns > ?2",
                    interval[:2],
                )
            db.executemany(
                "INSERT OR REPLACE INTO bouts VALUES (?, ?, ?, ?, ?, ?)",
                [(*bout, now_at) for bout in bouts],
            )
            db.executemany(
                "UPDATE alerts SET state = 'resolved' "
                "WHERE subject = ? AND kind = 'silent' AND state = 'open'",
                [(subject,) for subject in active_subjects],
            )
        return new_alerts

    def delete_expired_results(self, oldest_at: float) -> None:
        """Delete older bouts, and older alerts that are neither open nor have a verdict."""
        with self._begin_transaction() as db:
            db.execute("DELETE FROM bouts WHERE stored_at < ?", (oldest_at,))
            db.execute(
                "DELETE FROM alerts WHERE raised_at < ? AND state != 'open' AND verdict IS NULL",
                (oldest_at,),
            )

    def get_last_bout(
        self, subject: str, min_start_ns: int, max_start_ns: int
    ) -> BoutRecord | None:
        """Return the bout that ends last, among the subject's that start in the range."""
        query = (
            "SELECT subject, start_ns, end_ns, label, confidence FROM bouts "
            "WHERE subject = ? AND start_ns BETWEEN ? AND ? ORDER BY end_ns DESC LIMIT 1"
        )
        rows = self._fetch_all(query, subject, min_start_ns, max_start_ns)
        return BoutRecord(*rows[0]) if rows else None

    def list_bouts(self, subject: str | None, since_ns: int, limit: int) -> list[dict[str, Any]]:
        """Return the latest `limit` bouts in order of time, with times in seconds."""
        condition = "? IS NULL" if subject is None else "subject = ?"
        query = (
            "SELECT subject, start_ns / 1e9 AS start, end_ns / 1e9 AS end, label, confidence "
            f"FROM bouts WHERE {condition} AND end_ns > ? ORDER BY start_ns DESC LIMIT ?"
        )
        return [dict(row) for row in reversed(self._fetch_all(query, subject, since_ns, limit))]

    def list_alerts(
        self,
        limit: int,
        *,
        alert_id: int | None = None,
        subject: str | None = None,
        kind: str | None = None,
        state: str | None = None,
    ) -> list[dict[str, Any]]:
        """Return the latest `limit` matching alerts, in the order in which they were raised."""
        candidates = {"id": alert_id, "subject": subject, "kind": kind, "state": state}
        filters = {column: value for column, value in candidates.items() if value is not None}
        condition = " AND ".join(f"{column} = ?" for column in filters) or "1"
        query = (
            "SELECT id, subject, kind, time_ns, state, message, raised_at, verdict, "
            "signal NOT NULL AS has_signal, "
            "EXISTS (SELECT 1 FROM deliveries WHERE alert = id) AS delivered "
            f"FROM alerts WHERE {condition} ORDER BY id DESC LIMIT ?"
        )
        alerts = [dict(row) for row in reversed(self._fetch_all(query, *filters.values(), limit))]
        for alert in alerts:
            alert |= {column: bool(alert[column]) for column in ("has_signal", "delivered")}
            alert["time"] = alert.pop("time_ns") / SECOND_NS
        return alerts

    def set_alert_state(self, alert_id: int, state: str, verdict: str | None) -> None:
        """Set the state, and the verdict unless that is None."""
        query = "UPDATE alerts SET state = ?, verdict = coalesce(?, verdict) WHERE id = ?"
        self._db.execute(query, (state, verdict, alert_id))

    def get_alert_signal(self, alert_id: int) -> bytes | None:
        signal: bytes | None = self._fetch_value("SELECT signal FROM alerts WHERE id = ?", alert_id)
        return signal

    def list_verdicts(self) -> list[sqlite3.Row]:
        """Return the alerts that have both a verdict and a signal."""
        return self._fetch_all(
            "SELECT id, subject, kind, verdict, signal FROM alerts "
            "WHERE verdict NOT NULL AND signal NOT NULL"
        )

    def has_open_detection(self, subject: str) -> bool:
        query = f"SELECT 1 FROM alerts WHERE subject = ? AND {_IS_DETECTION} AND state = 'open'"
        return bool(self._fetch_value(query, subject))

    def list_due_alerts(self, destination: str, repeat_s: float) -> list[sqlite3.Row]:
        """Return the alerts to send to the digest `destination`, in order of priority."""
        parameters = {"destination": destination, "repeat": repeat_s, "now": time.time()}
        return self._db.execute(_SELECT_DUE_ALERTS, parameters).fetchall()

    def record_delivery(self, alert_id: int, destination: str) -> None:
        """Record a delivery, unless the alert has been deleted in the meantime."""
        query = "INSERT OR REPLACE INTO deliveries SELECT id, ?, ? FROM alerts WHERE id = ?"
        self._db.execute(query, (destination, time.time(), alert_id))

    def _insert_alert(self, alert: Alert, now_at: float) -> bool:
        """Return False for a duplicate. A rebuild can repeat a detection, at a nearby time."""
        if alert.kind in SERVICE_KINDS:
            condition, parameters = "kind = ? AND time_ns = ?", [alert.kind, alert.time_ns]
        else:
            condition = f"{_IS_DETECTION} AND time_ns BETWEEN ? AND ?"
            parameters = [alert.time_ns - MERGE_NS, alert.time_ns + MERGE_NS]
        query = f"SELECT 1 FROM alerts WHERE subject = ? AND {condition}"
        if self._fetch_value(query, alert.subject, *parameters):
            return False
        query = "SELECT 1 FROM subjects WHERE name = ? AND muted_until_at > ?"
        state = "muted" if self._fetch_value(query, alert.subject, now_at) else "open"
        self._db.execute(
            "INSERT INTO alerts (subject, kind, time_ns, state, message, raised_at, signal) "
            "VALUES (:subject, :kind, :time_ns, :state, :message, :raised_at, :signal)",
            alert._asdict() | {"state": state, "raised_at": now_at},
        )
        return True

    def _migrate(self) -> None:
        version = self._fetch_value("PRAGMA user_version")
        if version > SCHEMA_VERSION:
            raise InputError(f"its schema {version} is newer than {SCHEMA_VERSION}. Upgrade bouts.")
        for pragma in _PRAGMAS:
            self._db.execute(f"PRAGMA {pragma}")
        for new_version, script in enumerate(_MIGRATIONS[version:], version + 1):
            self._db.executescript(f"BEGIN; {script} PRAGMA user_version = {new_version}; COMMIT;")

    @contextmanager
    def _begin_transaction(self) -> Iterator[sqlite3.Connection]:
        self._db.execute("BEGIN IMMEDIATE")
        try:
            yield self._db
            self._db.execute("COMMIT")
        finally:
            if self._db.in_transaction:
                self._db.execute("ROLLBACK")

    def _fetch_all(self, query: str, *parameters: Any) -> list[sqlite3.Row]:
        return self._db.execute(query, parameters).fetchall()

    def _fetch_value(self, query: str, *parameters: Any) -> Any:
        """Return the first column of the first row, or None if there is no row."""
        rows = self._fetch_all(query, *parameters)
        return rows[0][0] if rows else None


def read_bouts(path: Path, min_start_ns: int, max_start_ns: int) -> pl.DataFrame:
    """Read all subjects' bouts through a separate connection, so that any thread may call this."""
    query = "SELECT subject, label, start_ns, end_ns FROM bouts WHERE start_ns BETWEEN ? AND ?"
    schema = {"subject": pl.String, "label": pl.String, "start": pl.Int64, "end": pl.Int64}
    frames = [pl.DataFrame(schema=schema)]
    with closing(sqlite3.connect(path)) as db:
        cursor = db.execute(query, (min_start_ns, max_start_ns))
        while rows := cursor.fetchmany(10_000):
            frames.append(pl.DataFrame(rows, schema, orient="row"))
    return pl.concat(frames)
