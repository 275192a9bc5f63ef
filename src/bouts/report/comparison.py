"""The report of a comparison: heat maps, and the complete table."""

from typing import Any

from bouts.core.output import PathLike
from bouts.experiments.comparison import Comparison
from bouts.report.page import write_page

_MAX_HEAT_MAPS = 24
# The shades span at least this range of scores, so that a negligible difference looks negligible.
_MIN_SHADED_RANGE = 0.1


def write_comparison_report(path: PathLike, result: Comparison, data_notes: list[str]) -> None:
    """A heat map's axes are the two keys with the most values. The other keys give more maps."""
    value_counts = {key: len({row[key] for row in result.rows}) for key in result.keys}
    row_key, *other_keys = sorted(result.keys, key=lambda key: -value_counts[key])
    column_key = other_keys[0] if other_keys else None
    scores = [row["score"] for row in result.rows]
    max_score = max(scores)
    min_score = min(*scores, max_score - _MIN_SHADED_RANGE)
    heat_maps: dict[str, dict[str, dict[str, Any]]] = {}
    for row in result.rows:
        title = ", ".join(f"{key} {row[key]}" for key in other_keys[1:])
        shade = (row["score"] - min_score) / (max_score - min_score)
        cells = heat_maps.setdefault(title, {}).setdefault(row[row_key], {})
        cells[row[column_key] if column_key else result.metric] = row | {"shade": shade}
    write_page(
        path,
        "comparison.html",
        recipe_name=result.recipe,
        summary=result.format_summary(),
        split_method=result.method,
        metric=result.metric,
        terms=_list_terms(result),
        omitted_map_count=max(len(heat_maps) - _MAX_HEAT_MAPS, 0),
        keys=result.keys,
        row_key=row_key,
        column_key=column_key,
        heat_maps=dict(list(heat_maps.items())[:_MAX_HEAT_MAPS]),
        rows=sorted(result.rows, key=lambda row: -row["score"]),
        data_notes=[*data_notes, *result.notes],
    )


def _list_terms(result: Comparison) -> list[str]:
    """Return the keys of the definitions that the page needs."""
    terms = [result.metric.partition(":")[0], "accuracy", "mcc", "spread", "fold", "window"]
    if terms[0].endswith("f1"):
        terms += ["precision", "recall", "f1"]
    if "sensitivity" in result.rows[0]:
        terms += ["sensitivity", "false_alarms"]
    return [*terms, "honest"] if "honest_score" in result.rows[0] else terms
