"""Accepting messages from any transport: decoding, rate limiting and the journal.

A message is acknowledged only once it is in the journal, and it stays there until its decisions
are stored. A crash therefore loses no acknowledged message.
"""

import asyncio
import sqlite3
import time
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple
from weakref import WeakKeyDictionary

from bouts.live.engine import Engine, Subject
from bouts.live.messages import Message, RequestError, decode_events
from bouts.live.samples import SampleDecoder
from bouts.live.sensor_logger import SensorLoggerDecoder, find_phone_sensors
from bouts.live.sessions import JournalEntry

_COMMIT_INTERVAL_S = 0.008  # messages that arrive within this share one commit
_MAX_PENDING_MESSAGES = 20_000
_BURST_S = 5


class MessageDecoder:
    """Decodes the formats that the model accepts, and rejects the others with status 409.

    Each method returns None for a body without samples or events.
    """

    def __init__(self, engine: Engine) -> None:
        pipeline, settings = engine.model.pipeline, engine.settings
        self._samples: SampleDecoder | None = None
        self._sensor_logger: SensorLoggerDecoder | None = None
        self._accepted_input = "events, at /v1/events"
        if not engine.takes_events:
            max_states = 2 * settings.max_subjects
            self._accepted_input = f"samples of {engine.channels_key}, at /v1/samples"
            self._samples = SampleDecoder(pipeline.channels, pipeline.sensors, max_states)
            if find_phone_sensors(pipeline):
                self._sensor_logger = SensorLoggerDecoder(pipeline, settings.platform, max_states)

    def decode_samples(self, body: bytes) -> Message | None:
        if not self._samples:
            raise self._make_conflict_error()
        return self._samples.decode(body)

    def decode_events(self, body: bytes) -> Message | None:
        if self._samples:
            raise self._make_conflict_error()
        return decode_events(body)

    def decode_sensor_logger(
        self, body: bytes, subject: str | None, platform: str | None = None
    ) -> Message | None:
        if not self._sensor_logger:
            raise self._make_conflict_error()
        return self._sensor_logger.decode(body, subject, platform)

    def _make_conflict_error(self) -> RequestError:
        return RequestError(409, f"This service's model takes {self._accepted_input}.")


class RateLimiter:
    """Enforces `max_subjects`, and `max_rate` with a token bucket for each subject."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._tokens: WeakKeyDictionary[Subject, float] = WeakKeyDictionary()

    def admit_message(self, name: str, now_s: float) -> None:
        """Count a message of the subject `name`; raise RequestError if it exceeds a limit."""
        engine = self._engine
        max_rate, max_subjects = engine.settings.max_rate, engine.settings.max_subjects
        if name not in engine.subjects and len(engine.subjects) >= max_subjects:
            raise RequestError(
                429,
                f"There are {max_subjects:,} subjects already. Remove one, or raise max_subjects.",
            )
        subject = engine.get_or_create_subject(name)
        capacity = max_rate * _BURST_S
        refill = max_rate * max(now_s - subject.last_message_s, 0)
        tokens = min(self._tokens.get(subject, capacity) + refill, capacity)
        subject.last_message_s = now_s
        self._tokens[subject] = tokens if tokens < 1 else tokens - 1
        if tokens < 1:
            raise RequestError(
                429,
                f"max_rate allows a subject {max_rate:g} messages per second. Send fewer, longer "
                "messages.",
            )


class _PendingMessage(NamedTuple):
    message: Message
    submitted_s: float
    future: "asyncio.Future[None]"


class Journal:
    """Commits messages in batches before the engine processes them, and replays them on start."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._rate_limiter = RateLimiter(engine)
        self._pending: list[_PendingMessage] = []
        self._last_commit_s = 0.0

    def submit(self, message: Message) -> "asyncio.Future[None]":
        """Return a future that completes once `message` is stored and processed.

        This method and the future can both raise RequestError.
        """
        now_s = time.monotonic()
        self._rate_limiter.admit_message(message.subject, now_s)
        if len(self._pending) >= _MAX_PENDING_MESSAGES:
            raise RequestError(503, "The service is overloaded. Retry the message.")
        loop = asyncio.get_running_loop()
        if not self._pending:
            delay_s = max(self._last_commit_s + _COMMIT_INTERVAL_S - now_s, 0)
            loop.call_later(delay_s, self._commit_pending)
        future = loop.create_future()
        self._pending.append(_PendingMessage(message, now_s, future))
        return future

    def recover(self) -> None:
        """Restore the subjects, and rebuild their sessions from the journal."""
        engine = self._engine
        for row in engine.store.list_subjects():
            subject = engine.get_or_create_subject(row["name"])
            subject.seen_at, subject.is_silent = row["seen_at"], bool(row["is_silent"])
        for name, rows in groupby(engine.store.list_journal_rows(), itemgetter("subject")):
            entries, truncated_row_ids = [], set()
            for row in rows:
                if row["channels"] != engine.channels_key:  # written for another model
                    engine.expired_row_ids.append(row["id"])
                    continue
                payload = engine.decode_payload(row["data"])
                entries.append(JournalEntry.from_payload(payload, row["id"], row["received_at"]))
                if row["is_cut"]:
                    truncated_row_ids.add(row["id"])
            if entries:
                engine.recover_subject(name, entries, truncated_row_ids)
        engine.outbox.flush()

    def _commit_pending(self) -> None:
        batch, self._pending = self._pending, []
        error = self._store_and_process([pending.message for pending in batch])
        self._last_commit_s = time.monotonic()
        for pending in batch:
            self._engine.metrics.decision_seconds.observe(self._last_commit_s - pending.submitted_s)
            if pending.future.done():  # the client has disconnected
                continue
            if error:
                pending.future.set_exception(error)
            else:
                pending.future.set_result(None)

    def _store_and_process(self, messages: list[Message]) -> RequestError | None:
        engine, now_at = self._engine, time.time()
        payloads = [(message.subject, message.payload) for message in messages]
        try:
            row_ids = engine.store.append_to_journal(payloads, engine.channels_key, now_at)
        except sqlite3.Error as error:
            engine.outbox.report_error(error)
            return RequestError(507, f"The message could not be stored ({error}). Retry it.")
        for message, row_id in zip(messages, row_ids, strict=True):
            entry = JournalEntry.from_payload(message.payload, row_id, now_at, message.sequence)
            engine.process_entry(message.subject, entry)
        engine.outbox.storage_error = None
        engine.outbox.flush()
        return None
