"""ELAN's .eaf documents."""

from xml.etree import ElementTree

import polars as pl

from bouts.core.durations import UNIT_NS
from bouts.core.errors import InputError
from bouts.core.text import format_count
from bouts.readers.files import File
from bouts.readers.labels.parsing import RawSpan, parse_raw_spans
from bouts.readers.labels.spans import Spans
from bouts.readers.options import ReadOptions

_MAX_REFERENCE_DEPTH = 100  # references form chains, which may be cyclic in a damaged file


def read_elan(file: File, options: ReadOptions) -> Spans | None:
    if not any("<ANNOTATION_DOCUMENT" in line for line in file.head_lines[:10]):
        return None
    text = file.read_text()
    if "<!ENTITY" in text:  # ELAN writes none, and they can expand without bound
        raise InputError(f"{file.display_name} declares XML entities, which an ELAN file does not.")
    try:
        document = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise InputError(f"{file.display_name} is damaged or truncated: {error}.") from None
    slot_times = {
        slot.get("TIME_SLOT_ID"): slot.get("TIME_VALUE") for slot in document.iter("TIME_SLOT")
    }
    annotations = [
        (tier, annotation)
        for tier in document.iter("TIER")
        for annotation in tier.iterfind("ANNOTATION/*")
    ]
    by_id = {annotation.get("ANNOTATION_ID"): annotation for _, annotation in annotations}
    raw_spans = []
    for tier, annotation in annotations:
        if (target := _resolve_references(annotation, by_id)) is None:
            continue
        start, end = (slot_times.get(target.get(f"TIME_SLOT_REF{number}")) for number in (1, 2))
        if start and end:
            label = annotation.findtext("ANNOTATION_VALUE", "")
            subject, tier_name = tier.get("PARTICIPANT", ""), tier.get("TIER_ID", "")
            raw_spans.append(RawSpan(start, end, label, subject, tier=tier_name))
    spans = parse_raw_spans(file.display_name, raw_spans, "ms", options)

    # Annotation times are relative to TIME_ORIGIN, an offset into the media file.
    media = document.find("HEADER/MEDIA_DESCRIPTOR")
    origin_ms = "" if media is None else media.get("TIME_ORIGIN", "")
    if origin_ms.isdecimal() and len(origin_ms) < 12:
        origin_ns = int(origin_ms) * UNIT_NS["ms"]
        spans.rows = spans.rows.with_columns(pl.col("^(day_)?(start|end)$") + origin_ns)
    if untimed_count := len(annotations) - len(raw_spans):
        untimed = format_count(untimed_count, "annotation")
        spans.notes.append(f"{file.display_name}: {untimed} with no time left out.")
    return spans


def _resolve_references(
    annotation: ElementTree.Element, by_id: dict[str | None, ElementTree.Element]
) -> ElementTree.Element | None:
    """Follow ANNOTATION_REF to the annotation that has the time slots."""
    target: ElementTree.Element | None = annotation
    for _ in range(_MAX_REFERENCE_DEPTH):
        if target is None or "ANNOTATION_REF" not in target.attrib:
            break
        target = by_id.get(target.get("ANNOTATION_REF"))
    return target
