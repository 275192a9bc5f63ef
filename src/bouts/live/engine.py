"""The engine, which routes messages to sessions and stores their decisions, on the event loop."""

import logging
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from bouts.core.clock import Clock
from bouts.core.durations import DAY_NS, SECOND_NS, parse_duration_s
from bouts.data.labels import NOT_WORN
from bouts.data.recordings import Chunk
from bouts.data.sensors import AXES
from bouts.live.alerts import Alert, get_event_name, make_detection_alert, make_silence_alert
from bouts.live.messages import Payload
from bouts.live.sessions import EventSession, JournalEntry, SampleSession, Session
from bouts.live.settings import LiveSettings
from bouts.live.store import (
    EVENT_CHANNELS,
    BoutRecord,
    Store,
    decode_stored_chunk,
    decode_stored_events,
    encode_payload,
)
from bouts.pipeline.model import Model
from bouts.tasks.base import Decision
from bouts.tasks.detection import Detection

logger = logging.getLogger("bouts")

_MAX_SESSIONS = 2  # per subject, so that an old or misdated message cannot end the current session
_SIGNAL_MARGIN_NS = 6 * SECOND_NS  # stored on each side of a detection
_MAX_BOUT_LOOKBACK_NS = 3 * DAY_NS
_LATENCY_BUCKETS_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5)


class Metrics:
    """The Prometheus metrics. No label identifies a subject."""

    def __init__(self, count_subjects: Callable[[], int]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        Gauge("bouts_subjects", "Known subjects", registry=registry).set_function(count_subjects)
        self.decision_seconds = Histogram(
            "bouts_decision_seconds",
            "Latency from a message to its stored decisions",
            buckets=_LATENCY_BUCKETS_S,
            registry=registry,
        )
        self.rejections = Counter(
            "bouts_refusals", "Rejected messages", ["status"], registry=registry
        )
        self.alerts = Counter("bouts_alerts", "Alerts raised", ["kind"], registry=registry)
        self.deliveries = Counter(
            "bouts_deliveries", "Delivery attempts", ["outcome"], registry=registry
        )


class Outbox:
    """Buffers alerts and bouts until a `flush` succeeds.

    `listeners` are called with the name of each subject whose alerts or state changed.
    `storage_error` is the last error of the database, and None while it is writable.
    """

    def __init__(self, store: Store, metrics: Metrics) -> None:
        self._store, self._metrics = store, metrics
        self.listeners: list[Callable[[str], None]] = []
        self.storage_error: str | None = None
        self._alerts: list[Alert] = []
        self._bouts: dict[tuple[str, int], BoutRecord] = {}
        self._cleared: list[tuple[str, int, int]] = []
        self._active_subjects: set[str] = set()

    def add_alert(self, alert: Alert) -> None:
        self._alerts.append(alert)

    def add_bout(self, bout: BoutRecord) -> None:
        self._bouts[bout.subject, bout.start_ns] = bout

    def clear_bouts(self, subject: str, start_ns: int, end_ns: int) -> None:
        """Remove [start_ns, end_ns) from a subject's bouts, of which none extends past `end_ns`."""
        self._cleared.append((subject, start_ns, end_ns))
        for key, bout in list(self._bouts.items()):
            if bout.subject == subject and bout.end_ns > start_ns and bout.start_ns < end_ns:
                del self._bouts[key]
                if bout.start_ns < start_ns:
                    self.add_bout(bout._replace(end_ns=start_ns))

    def mark_active(self, subject: str) -> None:
        """Record a subject's first message, or the first after a silence."""
        self._active_subjects.add(subject)

    def flush(self) -> bool:
        """Store everything that is buffered. Return False if the database failed."""
        if not (self._alerts or self._bouts or self._active_subjects):
            return True
        bouts = self._bouts.values()
        try:
            new_alerts = self._store.save_results(
                self._alerts, bouts, self._active_subjects, self._cleared
            )
        except sqlite3.Error as error:
            self.report_error(error)
            return False
        for alert in new_alerts:
            self._metrics.alerts.labels(alert.kind).inc()
        changed = self._active_subjects | {alert.subject for alert in new_alerts}
        changed |= {bout.subject for bout in bouts}
        self._alerts, self._bouts, self._active_subjects, self._cleared = [], {}, set(), []
        for subject in changed:
            self.notify_listeners(subject)
        return True

    def notify_listeners(self, subject: str) -> None:
        for listener in self.listeners:
            listener(subject)

    def report_error(self, error: sqlite3.Error) -> None:
        """Set `storage_error`, and log the first of consecutive errors."""
        if not self.storage_error:
            logger.error("The database cannot be written: %s", error)
        self.storage_error = str(error)


@dataclass(eq=False)
class Subject:
    """A subject's sessions, the most recently used last.

    `last_message_s` is monotonic, and is the service's start until a message arrives. `seen_at` is
    the Unix time of the last stored message, or 0.
    """

    name: str
    last_message_s: float
    seen_at: float = 0
    sessions: list[Session] = field(default_factory=list)
    is_silent: bool = False

    @property
    def current_bout(self) -> Decision | None:
        return self.sessions[-1].current_bout if self.sessions else None


class Engine:
    """Applies one model to all subjects.

    `event_name` is what the model detects, or None if it classifies. `channels_key` identifies the
    format of the stored payloads. `expired_row_ids` are journal rows that no session needs.
    """

    def __init__(self, model: Model, store: Store, settings: LiveSettings, clock: Clock) -> None:
        self.model, self.store, self.settings, self.clock = model, store, settings, clock
        self.takes_events = model.pipeline.input.OUTPUT == "events"
        self._session_type = EventSession if self.takes_events else SampleSession
        self.channels_key = EVENT_CHANNELS if self.takes_events else ",".join(model.channels)
        self.event_name = get_event_name(model.pipeline)
        self.subjects: dict[str, Subject] = {}
        self.metrics = Metrics(lambda: len(self.subjects))
        self.outbox = Outbox(store, self.metrics)
        self.expired_row_ids: list[int] = []
        silent_after = settings.silent_after or self._session_type.DEFAULT_SILENT_AFTER
        self._silence_timeout_s = parse_duration_s(silent_after)
        self._idle_timeout_s = parse_duration_s(settings.judge_after)

    def get_or_create_subject(self, name: str) -> Subject:
        if name not in self.subjects:
            self.subjects[name] = Subject(name, time.monotonic())
        return self.subjects[name]

    def delete_subject(self, name: str) -> None:
        self.store.delete_subject(name)
        del self.subjects[name]
        self.outbox.notify_listeners(name)

    def create_session(self) -> Session:
        return self._session_type(self.model.pipeline, self.clock, time.monotonic())

    def decode_payload(self, content: bytes) -> Payload:
        """Decode a stored payload whose column `channels` is `channels_key`."""
        if self.takes_events:
            return decode_stored_events(content)
        return decode_stored_chunk(content, len(self.model.channels))

    def process_entry(self, name: str, entry: JournalEntry) -> None:
        """Push `entry` into the subject's session for its time, and buffer the decisions."""
        subject = self.get_or_create_subject(name)
        if subject.is_silent or not subject.seen_at:
            self.outbox.mark_active(name)
        subject.seen_at, subject.is_silent = entry.received_at, False
        candidates = [session for session in subject.sessions if session.is_in_range(entry)]
        if candidates:
            subject.sessions.remove(session := candidates[-1])
            subject.sessions.append(session)
        else:
            session = self._open_session(subject, entry.first_ns, entry.last_ns)
        with self._discard_on_error(subject, session):
            if (decisions := session.push(entry, time.monotonic())) is None:
                self.expired_row_ids.append(entry.row_id)
            else:
                self._record_decisions(name, session, decisions)

    def recover_subject(
        self, name: str, entries: list[JournalEntry], truncated_row_ids: set[int]
    ) -> None:
        """Rebuild a session for each contiguous period among all of a subject's journal entries."""
        subject = self.get_or_create_subject(name)
        subject.seen_at = max(subject.seen_at, *(entry.received_at for entry in entries))
        retention_ns = self.create_session().retention_ns
        periods: list[list[JournalEntry]] = []
        latest_ns = 0
        for entry in sorted(entries, key=lambda entry: entry.first_ns):
            if not periods or entry.first_ns >= latest_ns + retention_ns:
                periods.append([])
            periods[-1].append(entry)
            latest_ns = max(latest_ns, entry.last_ns)
        for period in sorted(periods, key=lambda period: max(entry.row_id for entry in period)):
            session = self._open_session(subject, period[0].first_ns, period[-1].last_ns)
            with self._discard_on_error(subject, session):
                decisions = session.recover(period, period[0].row_id in truncated_row_ids)
                self._record_decisions(name, session, decisions)

    def tick(self) -> None:
        """Apply the timeouts of all sessions, and raise alerts for silent subjects."""
        now_s, now_at = time.monotonic(), time.time()
        for subject in self.subjects.values():
            for session in subject.sessions.copy():
                with self._discard_on_error(subject, session):
                    decisions = session.tick(now_s, now_at, self._idle_timeout_s)
                    self._record_decisions(subject.name, session, decisions)
                    expiry_s = self._idle_timeout_s + session.retention_ns / SECOND_NS
                    if now_s - session.last_message_s > expiry_s:
                        self._close_session(subject, session)
            has_timed_out = now_s - subject.last_message_s > self._silence_timeout_s
            if has_timed_out and subject.seen_at and not subject.is_silent:
                subject.is_silent = True
                self.outbox.add_alert(make_silence_alert(subject.name, subject.seen_at, self.clock))
        self.outbox.flush()

    def record_current_bouts(self, name: str | None = None) -> None:
        """Buffer the bouts in progress of the subject `name`, or of all subjects."""
        for subject in self.subjects.values():
            if name in (None, subject.name):
                for session in subject.sessions:
                    for bout in session.provisional_bouts:
                        self._record_bout(subject.name, session, bout)

    def _open_session(self, subject: Subject, first_ns: int, last_ns: int) -> Session:
        if len(subject.sessions) == _MAX_SESSIONS:
            self._close_session(subject, subject.sessions[0])
        subject.sessions.append(session := self.create_session())
        # The session may continue bouts that are already stored.
        session.last_stored_bout = self.store.get_last_bout(
            subject.name, first_ns - _MAX_BOUT_LOOKBACK_NS, last_ns + 2 * session.retention_ns
        )
        return session

    def _close_session(self, subject: Subject, session: Session) -> None:
        with self._discard_on_error(subject, session):
            self._record_decisions(subject.name, session, session.close())
        self._discard_session(subject, session)

    def _discard_session(self, subject: Subject, session: Session) -> None:
        if session in subject.sessions:
            subject.sessions.remove(session)
            self.expired_row_ids += [entry.row_id for entry in session.entries]

    @contextmanager
    def _discard_on_error(self, subject: Subject, session: Session) -> Iterator[None]:
        """One subject's data must not stop the service, either now or at every restart."""
        try:
            yield
        except Exception:
            logger.exception("A session failed and was discarded. The next message opens another.")
            self._discard_session(subject, session)

    def _record_decisions(self, name: str, session: Session, decisions: Iterable[Decision]) -> None:
        for decision in decisions:
            if isinstance(decision, Detection):
                signal = self._encode_signal(session, decision.start_ns)
                alert = make_detection_alert(
                    name, decision, self.model.pipeline, self.clock, signal
                )
                self.outbox.add_alert(alert)
            else:
                self._record_bout(name, session, decision)

    def _encode_signal(self, session: Session, time_ns: int) -> bytes | None:
        """Return x, y and z around `time_ns`, or None if the model lacks those channels."""
        channels = self.model.channels
        if not (isinstance(session, SampleSession) and set(AXES) <= set(channels)):
            return None
        chunk = session.get_samples(time_ns - _SIGNAL_MARGIN_NS, time_ns + _SIGNAL_MARGIN_NS)
        indices = [channels.index(axis) for axis in AXES]
        return encode_payload(Chunk(chunk.time_ns, chunk.values[:, indices]))

    def _record_bout(self, name: str, session: Session, bout: Decision) -> None:
        """Buffer the part of `bout` after the stored bouts, which only non-wear can replace."""
        label, previous = self.model.pipeline.labels[bout.label], session.last_stored_bout
        if label == NOT_WORN and previous and previous.label != NOT_WORN:
            start_ns = session.backdate_bout(bout).start_ns
            self.outbox.clear_bouts(name, start_ns, previous.end_ns)
            session.last_stored_bout = BoutRecord(
                name, start_ns, bout.end_ns, label, bout.confidence
            )
            self.outbox.add_bout(session.last_stored_bout)
            return
        if bout.end_ns <= session.stored_until_ns:
            return
        start_ns = max(bout.start_ns, session.stored_until_ns)
        if previous and (previous.end_ns, previous.label) == (start_ns, label):
            start_ns = previous.start_ns
        session.last_stored_bout = BoutRecord(name, start_ns, bout.end_ns, label, bout.confidence)
        self.outbox.add_bout(session.last_stored_bout)
