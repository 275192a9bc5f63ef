"""bouts serve"""

import os
import socket
import sys
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

from typer import Argument, Option

import bouts
from bouts.cli import options
from bouts.cli.printing import print_lines
from bouts.core.errors import InputError, make_missing_extra_error

_DEFAULT_DATA_DIRECTORY = Path("bouts-data")
_WILDCARD_HOSTS = ("0.0.0.0", "::")
_LOOPBACK_HOSTS = ("127.0.0.1", "::1", "localhost")


def serve(
    model: Annotated[Path, Argument(metavar="MODEL", help="A .bouts file, or falls.")],
    host: Annotated[
        str, Option(metavar="ADDRESS", help="0.0.0.0 lets phones reach it.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535)] = 8765,
    data_dir: Annotated[
        Path, Option(metavar="DIR", help="Holds the database and the token.")
    ] = _DEFAULT_DATA_DIRECTORY,
    notify: Annotated[
        list[str] | None,
        Option(metavar="URL", envvar="BOUTS_NOTIFY", help="An Apprise URL; may be repeated."),
    ] = None,
    mqtt: Annotated[
        str | None, Option(metavar="URL", envvar="BOUTS_MQTT", help="mqtt://user:password@host")
    ] = None,
    tls_cert: Annotated[
        Path | None, Option(metavar="FILE", help="Serve HTTPS with this certificate.")
    ] = None,
    tls_key: Annotated[Path | None, Option(metavar="FILE", help="The certificate's key.")] = None,
    sets: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A service setting, such as repeat=2min."),
    ] = None,
) -> None:
    """Classify live data from phones, collars or a home, and send alerts."""
    try:
        from bouts.live.sensor_logger import find_phone_sensors
        from bouts.live.server import Endpoint, run_service
        from bouts.live.settings import LiveSettings
    except ModuleNotFoundError:
        raise make_missing_extra_error("bouts serve", "live") from None
    from bouts.recipes.schemas import SWITCH_KEYS

    assignments = options.parse_assignments(sets, "--set")
    switches = {key: assignments.pop(key) for key in SWITCH_KEYS & set(assignments)}
    settings = LiveSettings.parse(assignments, "--set")
    if not isinstance(loaded_model := bouts.load(model, switches), bouts.Model):
        raise InputError("A segmentation needs whole recordings, so it cannot be served.")
    phone_sensors = find_phone_sensors(loaded_model.pipeline)

    def print_instructions(bound_port: int, token: str) -> None:
        base_url = f"{'https' if tls_cert else 'http'}://{_format_host(host)}:{bound_port}"
        # Output that does not go to a terminal may be logged, so it must not hold the token.
        is_terminal = sys.stdout.isatty()
        token_text = quote(token) if is_terminal else "TOKEN"
        print_lines(f"Dashboard: {base_url}/#token={token_text}")
        if phone_sensors:
            has_gyroscope = len(phone_sensors) > 1
            names = "Accelerometer, Gyroscope" if has_gyroscope else "Accelerometer"
            print_lines(f"In Sensor Logger, turn on {names} and Gravity, and HTTP Push to:")
            for platform in ("android", "ios"):
                query = f"token={token_text}&platform={platform}&subject=NAME"
                print_lines(f"  {base_url}/v1/sensor-logger?{query}")
        if not is_terminal:
            location = "BOUTS_TOKEN" if os.environ.get("BOUTS_TOKEN") else data_dir / "token"
            print_lines(f"TOKEN is in {location}.")
        if host in _LOOPBACK_HOSTS:
            print_lines(
                "Only this machine can reach it. For a phone, start it with --host 0.0.0.0."
            )
        if not notify:
            print_lines("Alerts show only on the dashboard. For notifications, add --notify URL.")
        sys.stdout.flush()

    endpoint = Endpoint(host, port, tls_cert, tls_key)
    run_service(loaded_model, endpoint, data_dir, notify or (), mqtt, settings, print_instructions)


def _format_host(host: str) -> str:
    """Return the host of a URL that reaches a service which listens on `host`."""
    if host in _WILDCARD_HOSTS:
        return socket.gethostname()
    return f"[{host}]" if ":" in host else host
