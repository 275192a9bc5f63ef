"""bouts replay"""

import os
from typing import Annotated

from typer import Option

from bouts.cli import options
from bouts.cli.printing import print_json, print_lines
from bouts.core.text import format_count


def replay(
    data: options.Data,
    to: Annotated[
        str, Option(metavar="URL", help="The service. Its token is read from BOUTS_TOKEN.")
    ],
    speed: Annotated[
        float,
        Option(metavar="N", min=0, max=1e6, help="1 is real time, and 0 is unthrottled."),
    ] = 0,
    columns: options.Columns = None,
    sets: options.Assignments = None,
    as_json: options.Json = False,
) -> None:
    """Replay recordings into a running service."""
    from bouts.data.sensors import ALL_SENSORS
    from bouts.live.replay import ServiceClient, replay_recordings

    client = ServiceClient(to, os.environ.get("BOUTS_TOKEN"))
    read_options, _ = options.split_settings(sets, columns, has_recipe=False)
    dataset = options.read_data(data, None, {"sensors": ALL_SENSORS} | read_options)
    message_count = replay_recordings(dataset, client, speed)
    if as_json:
        print_json({"messages": message_count, "rows": dataset.row_count})
    else:
        row_text = format_count(dataset.row_count, "row")
        print_lines(f"Sent {row_text} in {format_count(message_count, 'message')}.")
