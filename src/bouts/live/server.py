"""Starting the service, and shutting it down cleanly."""

import asyncio
import gc
import logging
import os
import secrets
import signal
import socket
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import uvicorn
from starlette.types import ASGIApp
from tzlocal import get_localzone_name

from bouts.core.clock import Clock
from bouts.core.errors import InputError
from bouts.core.output import open_atomic
from bouts.core.remedies import format_argument, format_command
from bouts.live.delivery import Destination
from bouts.live.engine import Engine
from bouts.live.ingestion import Journal, MessageDecoder
from bouts.live.maintenance import run_pattern_checks, run_ticks, trim_journal
from bouts.live.mqtt import MqttBridge, parse_broker_url
from bouts.live.routes import TokenMiddleware, create_app
from bouts.live.settings import LiveSettings
from bouts.live.store import Store
from bouts.pipeline.model import Model

_BACKLOG = 4096


class Endpoint(NamedTuple):
    """The address to listen on, and the files for TLS."""

    host: str
    port: int
    tls_cert: Path | None = None
    tls_key: Path | None = None


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Unlike uvicorn, do not raise the signal again, which would skip the final flush."""
        previous_handlers = {
            number: signal.signal(number, self.handle_exit)
            for number in (signal.SIGINT, signal.SIGTERM)
        }
        try:
            yield
        finally:
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)


def run_service(
    model: Model,
    endpoint: Endpoint,
    data_directory: Path,
    notify_urls: Sequence[str],
    mqtt_url: str | None,
    settings: LiveSettings,
    on_ready: Callable[[int, str], None],
) -> None:
    """Serve until SIGINT or SIGTERM. `on_ready` is called with the port and the token."""
    needs_recording = any(stage.NEEDS_RECORDING for stage in model.pipeline.stages)
    if needs_recording or model.get_read_options().get("counts"):
        raise InputError(
            "This model needs whole recordings, for case counts or calibration. Use "
            f"{format_command('predict')}."
        )
    unique_urls = dict.fromkeys(notify_urls)
    destinations = [Destination(url, number) for number, url in enumerate(unique_urls, 1)]
    broker = parse_broker_url(mqtt_url) if mqtt_url else None
    data_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with closing(Store(data_directory)) as store:
        engine = Engine(model, store, settings, _create_clock(model, settings))
        token = _load_or_create_token(data_directory)
        journal, decoder = Journal(engine), MessageDecoder(engine)
        bridge = MqttBridge(broker, engine, journal, decoder) if broker else None
        app = create_app(engine, journal, decoder, lambda: bridge.is_connected if bridge else None)
        config = _create_config(TokenMiddleware(app, token), endpoint)
        engine.create_session().warm_up()
        journal.recover()
        address = (endpoint.host, endpoint.port)
        family = socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET
        with socket.create_server(address, family=family, backlog=_BACKLOG) as listener:
            gc.freeze()  # collecting the objects of the imports would pause every session
            on_ready(listener.getsockname()[1], token)
            coroutines = [run_ticks(engine)]
            coroutines += [destination.deliver_alerts(engine) for destination in destinations]
            if bridge:
                coroutines.append(bridge.run())
            if not engine.event_name:
                coroutines.append(run_pattern_checks(engine))
            with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
                runner.run(_serve_with_tasks(_Server(config), listener, coroutines))
        trim_journal(engine)


async def _serve_with_tasks(
    server: _Server, listener: socket.socket, coroutines: Sequence[Coroutine[Any, Any, None]]
) -> None:
    """A failed background task ends the service, which is safer than serving without alerts."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(coroutine) for coroutine in coroutines]
        await server.serve([listener])
        for task in tasks:
            task.cancel()


def _create_clock(model: Model, settings: LiveSettings) -> Clock:
    model_zone = getattr(model.pipeline.extractor, "timezone", None)
    return Clock.for_timestamps(settings.timezone or model_zone or get_localzone_name() or "UTC")


def _create_config(app: ASGIApp, endpoint: Endpoint) -> uvicorn.Config:
    if endpoint.tls_key and not endpoint.tls_cert:
        raise InputError(
            f"{format_argument('tls_key', 'FILE')} needs {format_argument('tls_cert', 'FILE')}."
        )
    logging.basicConfig(format="%(levelname)s: %(message)s")
    config = uvicorn.Config(
        app,
        access_log=False,  # a URL may hold the token
        log_config=None,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        backlog=_BACKLOG,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=5,
        ssl_certfile=endpoint.tls_cert,
        ssl_keyfile=endpoint.tls_key,
    )
    try:
        config.load()
    except OSError as error:
        raise InputError(f"The certificate or its key cannot be used: {error}") from None
    return config


def _load_or_create_token(data_directory: Path) -> str:
    if token := os.environ.get("BOUTS_TOKEN", "").strip():
        return token
    if not (path := data_directory / "token").exists():
        with open_atomic(path, is_private=True) as file:
            file.write(secrets.token_urlsafe(18).encode())
    if not (token := path.read_text().strip()):
        raise InputError(f"{path} is empty. Delete it, and a new token will be generated.")
    return token
