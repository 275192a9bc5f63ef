"""The HTTP interface. All handlers are coroutines, since the store belongs to the loop's thread."""

import hmac
import io
import sqlite3
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from importlib.resources import files
from typing import Annotated, Any, Literal
from urllib.parse import parse_qs

import polars as pl
from fastapi import APIRouter, FastAPI, Path, Query, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from bouts.core.clock import Clock
from bouts.core.durations import SECOND_NS
from bouts.core.output import write_csv
from bouts.core.version import __version__
from bouts.data.recordings import Chunk
from bouts.data.sensors import AXES
from bouts.live.alerts import FALL_KIND, make_test_alert
from bouts.live.engine import Engine, Subject
from bouts.live.ingestion import Journal, MessageDecoder
from bouts.live.messages import MAX_BODY_BYTES, MAX_TIME_S, Message, Payload, RequestError
from bouts.live.sensor_logger import APP_MESSAGE_STATUS
from bouts.live.store import SCHEMA_VERSION, decode_stored_chunk

Handler = Callable[[Request], Awaitable[Response]]
JsonObject = dict[str, Any]
AlertId = Annotated[int, Path(ge=0, lt=2**63)]
Limit = Annotated[int, Query(ge=1, le=100_000)]
UnixSeconds = Annotated[float, Query(ge=0, le=MAX_TIME_S)]

_STATIC_MEDIA_TYPES = {
    "/": "text/html",
    "/dashboard.js": "text/javascript",
    "/dashboard.css": "text/css",
}
_STATIC_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
# The dashboard's files hold no data. It requests that with the token.
_PUBLIC_PATHS = (*_STATIC_MEDIA_TYPES, "/healthz")
_MAX_RAW_MESSAGES = 4000


class TokenMiddleware:
    """Rejects requests without the token, except those for _PUBLIC_PATHS."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] in _PUBLIC_PATHS or self._has_token(scope):
            await self._app(scope, receive, send)
            return
        body = {"detail": "Give the token, as Authorization: Bearer TOKEN or as ?token=TOKEN."}
        await JSONResponse(body, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)

    def _has_token(self, scope: Scope) -> bool:
        for name, value in scope["headers"]:
            if name == b"authorization" and value[:7].lower() == b"bearer ":
                return hmac.compare_digest(value[7:].strip(), self._token)
        tokens = parse_qs(scope["query_string"].decode("latin-1")).get("token", [])
        return bool(tokens) and hmac.compare_digest(tokens[0].encode(), self._token)


def create_app(
    engine: Engine,
    journal: Journal,
    decoder: MessageDecoder,
    get_mqtt_status: Callable[[], bool | None],
) -> FastAPI:
    """Return the app. `get_mqtt_status` tells whether the broker is connected, if there is one."""
    app = FastAPI(title="bouts", version=__version__, docs_url=None, redoc_url=None)

    def add_ingestion_route(path: str, decode: Callable[[bytes, Request], Message | None]) -> None:
        async def ingest_message(request: Request) -> Response:
            if message := decode(await _read_body(request), request):
                await journal.submit(message)
            return Response(b'{"ok":true}', media_type="application/json")

        # A Starlette route, since FastAPI's validation is too slow for thousands per second.
        app.add_route(path, ingest_message, ["POST"])

    def decode_sensor_logger(body: bytes, request: Request) -> Message | None:
        query = request.query_params
        return decoder.decode_sensor_logger(body, query.get("subject"), query.get("platform"))

    add_ingestion_route("/v1/sensor-logger", decode_sensor_logger)
    add_ingestion_route("/v1/samples", lambda body, _: decoder.decode_samples(body))
    add_ingestion_route("/v1/events", lambda body, _: decoder.decode_events(body))
    app.include_router(_create_alert_router(engine))
    app.include_router(_create_subject_router(engine))
    for path, media_type in _STATIC_MEDIA_TYPES.items():
        app.add_route(path, _create_static_handler(path[1:] or "index.html", media_type))

    @app.get("/healthz")
    async def get_health() -> Response:
        is_healthy = not engine.outbox.storage_error
        body = {
            "status": "ok" if is_healthy else "cannot store",
            "mqtt": get_mqtt_status(),
            "version": __version__,
            "schema": SCHEMA_VERSION,
        }
        return JSONResponse(body, 200 if is_healthy else 503)

    @app.get("/metrics")
    async def get_metrics() -> Response:
        return Response(generate_latest(engine.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.exception_handler(RequestError)
    async def handle_request_error(_: Request, error: RequestError) -> Response:
        engine.metrics.rejections.labels(error.status).inc()
        if error.status == APP_MESSAGE_STATUS:
            return PlainTextResponse(str(error), error.status)
        headers = {"Retry-After": "1"} if error.status in (429, 503) else None
        return JSONResponse({"detail": str(error)}, error.status, headers)

    @app.exception_handler(sqlite3.Error)
    async def handle_database_error(_: Request, error: sqlite3.Error) -> Response:
        engine.outbox.report_error(error)
        return JSONResponse({"detail": f"The database failed: {error}."}, 507)

    return app


def _create_alert_router(engine: Engine) -> APIRouter:
    router, store, outbox = APIRouter(prefix="/v1"), engine.store, engine.outbox

    def require_alert(alert_id: int) -> JsonObject:
        if not (alerts := store.list_alerts(1, alert_id=alert_id)):
            raise RequestError(404, f"There is no alert {alert_id}.")
        return alerts[0]

    def update_alert(alert_id: int, state: str, verdict: str | None = None) -> JsonObject:
        store.set_alert_state(alert_id, state, verdict)
        alert = require_alert(alert_id)
        outbox.notify_listeners(alert["subject"])
        return alert

    @router.get("/alerts")
    async def list_alerts(
        subject: str | None = None,
        kind: str | None = None,
        state: str | None = None,
        limit: Limit = 10_000,
    ) -> list[JsonObject]:
        return store.list_alerts(limit, subject=subject, kind=kind, state=state)

    @router.post("/alerts/test")
    async def raise_test_alert() -> JsonObject:
        outbox.add_alert(make_test_alert())
        if not outbox.flush():
            raise RequestError(507, f"The alert could not be stored ({outbox.storage_error}).")
        return store.list_alerts(1, kind="test")[0]

    @router.post("/alerts/{alert_id}/acknowledge")
    async def acknowledge_alert(
        alert_id: AlertId, verdict: Literal["real", "false alarm"] | None = None
    ) -> JsonObject:
        return update_alert(alert_id, "acknowledged", verdict)

    @router.post("/alerts/{alert_id}/mute")
    async def mute_alert(alert_id: AlertId) -> JsonObject:
        return update_alert(alert_id, "muted")

    @router.get("/alerts/{alert_id}/signal")
    async def get_signal(alert_id: AlertId) -> dict[str, list[float | None]]:
        require_alert(alert_id)
        if (signal := store.get_alert_signal(alert_id)) is None:
            raise RequestError(404, "This alert has no signal.")
        return _convert_signal(signal).to_dict(as_series=False)

    @router.get("/verdicts.csv")
    async def export_verdicts() -> Response:
        """Return the signal of each detection that has a verdict, labelled for training."""
        return _make_csv_response(
            _convert_signal(row["signal"]).select(
                pl.lit(row["subject"]).alias("subject"),
                pl.lit(f"alert-{row['id']}").alias("recording"),
                pl.all(),
                label=pl.lit(row["kind"] if row["verdict"] == "real" else row["verdict"]),
            )
            for row in store.list_verdicts()
        )

    return router


def _create_subject_router(engine: Engine) -> APIRouter:
    router, store, model = APIRouter(prefix="/v1"), engine.store, engine.model

    def require_subject(name: str) -> Subject:
        if name not in engine.subjects:
            raise RequestError(404, "There is no such subject.")
        return engine.subjects[name]

    @router.get("/raw.csv")
    async def export_raw(subject: str, since: UnixSeconds = 0) -> Response:
        """Return the messages that `keep_raw` has retained and that arrived after `since`."""
        contents = store.list_raw_payloads(subject, engine.channels_key, since, _MAX_RAW_MESSAGES)
        return _make_csv_response(
            _convert_payload(payload, model.channels).select(
                pl.lit(subject).alias("subject"), pl.all()
            )
            for payload in map(engine.decode_payload, contents)
        )

    @router.get("/bouts")
    async def list_bouts(
        subject: str | None = None, since: UnixSeconds = 0, limit: Limit = 10_000
    ) -> list[JsonObject]:
        """Return the latest bouts in order of time. A subject's last may be in progress."""
        engine.record_current_bouts(subject)
        engine.outbox.flush()
        return store.list_bouts(subject, round(since * SECOND_NS), limit)

    @router.get("/subjects")
    async def list_subjects() -> list[JsonObject]:
        mutes, rows = store.get_active_mutes(), []
        for name, subject in sorted(engine.subjects.items()):
            bout = subject.current_bout
            rows.append(
                {
                    "subject": name,
                    "seen_at": subject.seen_at,
                    "is_silent": subject.is_silent,
                    "muted_until": mutes.get(name),
                    "label": model.pipeline.labels[bout.label] if bout else None,
                    "since": bout.start_ns / SECOND_NS if bout else None,
                }
            )
        return rows

    @router.post("/subjects/mute")
    async def mute_subject(
        subject: str, minutes: Annotated[float, Query(ge=0, le=10**6)] = 60
    ) -> JsonObject:
        """Mute the open alerts, and store new ones without sending them. 0 minutes unmutes."""
        seen_at, until_at = require_subject(subject).seen_at, time.time() + 60 * minutes
        store.mute_subject(subject, seen_at, until_at, mute_open_alerts=minutes > 0)
        engine.outbox.notify_listeners(subject)
        return {"subject": subject, "muted_until": until_at}

    @router.delete("/subjects", status_code=204)
    async def delete_subject(subject: str) -> None:
        """Delete the subject and all of their stored data."""
        engine.delete_subject(require_subject(subject).name)

    @router.get("/model")
    async def get_model() -> JsonObject:
        return {
            "recipe": model.recipe.name,
            "labels": model.classes,
            "detects_falls": engine.event_name == FALL_KIND,
            "event_name": engine.event_name,
            "channels": model.channels,
            "sensor_units": {sensor.name: sensor.unit for sensor in model.sensors},
        }

    return router


async def _read_body(request: Request) -> bytes:
    body = bytearray()
    declared_length = int(request.headers.get("content-length", 0))
    try:
        if declared_length <= MAX_BODY_BYTES:
            async for part in request.stream():
                body += part
                if len(body) > MAX_BODY_BYTES:
                    break
    except ClientDisconnect:
        raise RequestError(400, "The body is truncated.") from None
    if max(declared_length, len(body)) > MAX_BODY_BYTES:
        raise RequestError(413, f"A body may have {MAX_BODY_BYTES >> 20} MB. Split the message.")
    return bytes(body)


def _create_static_handler(file_name: str, media_type: str) -> Handler:
    content = (files("bouts.live") / "dashboard" / file_name).read_bytes()

    async def get_file(_: Request) -> Response:
        return Response(content, headers=_STATIC_HEADERS, media_type=media_type)

    return get_file


def _convert_signal(content: bytes) -> pl.DataFrame:
    return _convert_payload(decode_stored_chunk(content, len(AXES)), AXES)


def _convert_payload(payload: Payload, channels: Sequence[str]) -> pl.DataFrame:
    """Return `payload` as a table whose first column is `time`, in Unix seconds."""
    clock = Clock("s", dated=True)
    if isinstance(payload, Chunk):
        values = pl.DataFrame(payload.values, list(channels), orient="row").fill_nan(None)
        return values.select(clock.make_column("time", payload.time_ns), pl.all())
    frame = pl.DataFrame(list(map(tuple, payload)), ["time", "sensor", "value"], orient="row")
    return frame.with_columns(clock.make_column("time", frame["time"].to_numpy()))


def _make_csv_response(frames: Iterable[pl.DataFrame]) -> Response:
    if not (parts := list(frames)):
        raise RequestError(404, "There is nothing to export yet.")
    write_csv(buffer := io.BytesIO(), iter([pl.concat(parts)]))
    return Response(buffer.getvalue(), media_type="text/csv")
