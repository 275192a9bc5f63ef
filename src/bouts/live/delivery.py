"""Sending stored alerts through Apprise, until each is delivered and no longer open."""

import asyncio
import hashlib
import logging
import sqlite3
from collections import Counter
from contextlib import suppress

import apprise

from bouts.core.durations import parse_duration_s
from bouts.core.errors import InputError
from bouts.core.remedies import format_argument
from bouts.live.alerts import SERVICE_KINDS, format_title
from bouts.live.engine import Engine, logger

_MAX_BACKOFF_S = 30
_MIN_POLL_INTERVAL_S, _MAX_POLL_INTERVAL_S = 0.05, 1
_ATTEMPTS_PER_ROUND = 3


class Destination:
    """One notification URL. It holds secrets, so logs and errors give only its `number`."""

    def __init__(self, url: str, number: int) -> None:
        for logger_name in ("apprise", "urllib3"):  # their messages quote URLs
            logging.getLogger(logger_name).setLevel(logging.CRITICAL + 1)
        self._client = apprise.Apprise()
        self._display_name = f"{format_argument('notify', 'URL')} number {number}"
        if not self._client.add(url):
            raise InputError(
                f"{self._display_name} is not a URL that Apprise supports, such as "
                "ntfys://host/topic or json://host/path."
            )
        self._digest = hashlib.sha256(url.encode()).hexdigest()[:16]
        self._failure_counts = Counter[int]()  # by alert id

    async def deliver_alerts(self, engine: Engine) -> None:
        """Deliver at least once: a crash between sending and recording repeats the alert."""
        has_changes, backoff_s = asyncio.Event(), 0.0
        engine.outbox.listeners.append(lambda _: has_changes.set())
        repeat_s = parse_duration_s(engine.settings.repeat)
        while True:
            has_changes.clear()
            try:
                due_alerts = engine.store.list_due_alerts(self._digest, repeat_s)
                # An alert that the receiver always rejects must not block the others.
                alert = min(due_alerts, key=self._count_failed_rounds, default=None)
                is_sent = alert is not None and await self._send_alert(alert, engine)
            except sqlite3.Error as error:
                engine.outbox.report_error(error)
                await asyncio.sleep(_MAX_BACKOFF_S)
                continue
            if alert is None:
                await asyncio.sleep(_MIN_POLL_INTERVAL_S)
                with suppress(TimeoutError):
                    await asyncio.wait_for(has_changes.wait(), _MAX_POLL_INTERVAL_S)
            elif is_sent:
                backoff_s = 0
            else:
                if not backoff_s:
                    logger.warning("%s fails; its alerts will be retried.", self._display_name)
                backoff_s = min(1.5 * backoff_s + 0.25, _MAX_BACKOFF_S)
                await asyncio.sleep(backoff_s)

    def _count_failed_rounds(self, alert: sqlite3.Row) -> int:
        return self._failure_counts[alert["id"]] // _ATTEMPTS_PER_ROUND

    async def _send_alert(self, alert: sqlite3.Row, engine: Engine) -> bool:
        is_detection = alert["kind"] not in SERVICE_KINDS
        is_sent = await asyncio.to_thread(
            self._client.notify,
            title=format_title(alert["kind"], is_reminder=bool(alert["delivered_at"])),
            body=f"{alert['message']} (Alert {alert['id']})",
            notify_type=apprise.NotifyType.FAILURE if is_detection else apprise.NotifyType.WARNING,
            body_format=apprise.NotifyFormat.TEXT,
        )
        engine.metrics.deliveries.labels("delivered" if is_sent else "failed").inc()
        if not is_sent:
            self._failure_counts[alert["id"]] += 1
            return False
        self._failure_counts.pop(alert["id"], None)
        engine.store.record_delivery(alert["id"], self._digest)
        return True
