"""The readers, in the order in which they are tried. Each returns None for other formats."""

from collections.abc import Callable

from bouts.readers.datasets import homes, wearables
from bouts.readers.devices import (
    actigraph,
    axivity,
    burst_rows,
    bvh,
    geneactiv,
    logger_tables,
    metamotion,
    microcontrollers,
    physics_apps,
    sensor_logger,
)
from bouts.readers.files import File
from bouts.readers.labels import audacity, boris, elan, elan_text, label_studio, span_table
from bouts.readers.labels.spans import Spans
from bouts.readers.options import ReadOptions
from bouts.readers.source import Source

# A file that none of these recognizes is read as a generic table.
SIGNAL_READERS: tuple[Callable[[File, ReadOptions], Source | None], ...] = (
    axivity.read_axivity,
    actigraph.read_gt3x,
    geneactiv.read_geneactiv,
    actigraph.read_actigraph_csv,
    bvh.read_bvh,
    wearables.read_mobifall,
    wearables.read_sisfall,
    wearables.read_hapt,
    homes.read_casas,
    homes.read_kasteren,
    wearables.read_mobiact,
    sensor_logger.read_sensor_logger,
    physics_apps.read_phyphox,
    physics_apps.read_physics_toolbox,
    metamotion.read_metamotion,
    microcontrollers.read_serial_log,
    microcontrollers.read_edge_impulse,
    burst_rows.read_burst_rows,
    logger_tables.read_logger_table,
)

LABEL_READERS: tuple[Callable[[File, ReadOptions], Spans | None], ...] = (
    elan.read_elan,
    label_studio.read_label_studio,
    audacity.read_audacity,
    elan_text.read_elan_text,
    boris.read_boris,
    homes.read_kasteren_labels,
    span_table.read_span_table,
)
