"""HTML fragments for `_repr_html_`. This module does not import Matplotlib."""

from collections.abc import Iterable, Mapping
from html import escape
from math import floor, log10

import polars as pl

MAX_LINES = 20
MAX_ROWS = 20
MAX_COLUMNS = 16
_MAX_CELL_LENGTH = 200


def render_html(
    title: str, lines: Iterable[str] = (), tables: Mapping[str, pl.DataFrame] | None = None
) -> str:
    """Render a result for a notebook. All text is escaped, and the notebook's theme applies.

    Parameters
    ----------
    title : str
        The heading.
    lines : iterable of str
        One paragraph each. Those after the first 20 are only counted.
    tables : dict of str to polars.DataFrame, optional
        The tables by caption. Each is truncated to 20 rows and 16 columns, and omitted if empty.

    Returns
    -------
    str
        A `div` element.

    Examples
    --------
    >>> import polars as pl
    >>> html = render_html("a < b", ["A line."], {"Rows": pl.DataFrame({"n": range(25)})})
    >>> "a &lt; b" in html, "5 more rows" in html
    (True, True)
    """
    paragraphs = list(lines)
    if len(paragraphs) > MAX_LINES:
        paragraphs[MAX_LINES:] = [f"… and {len(paragraphs) - MAX_LINES:,} more."]
    elements = [
        f"<p><strong>{_escape_text(title)}</strong></p>",
        *(f'<p style="margin: 0.2em 0">{_escape_text(line)}</p>' for line in paragraphs),
        *(_render_table(name, table) for name, table in (tables or {}).items() if len(table)),
    ]
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(elements)}</div>'


def _render_table(caption: str, table: pl.DataFrame) -> str:
    visible = table[:MAX_ROWS, :MAX_COLUMNS]
    alignments = ["right" if dtype.is_numeric() else "left" for dtype in visible.dtypes]
    decimal_counts = list(map(_count_decimals, visible.get_columns()))

    def render_row(tag: str, values: Iterable[object]) -> str:
        texts = map(_format_cell, values, decimal_counts)
        cells = (
            f'<{tag} style="text-align: {alignment}">{_escape_text(text)}</{tag}>'
            for text, alignment in zip(texts, alignments, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    omitted = {"row": table.height - visible.height, "column": table.width - visible.width}
    footer = " and ".join(
        f"{count:,} more {noun}{'s' * (count > 1)}" for noun, count in omitted.items() if count
    )
    return (
        '<div style="overflow-x: auto"><table style="margin: 0.8em 0 0.2em">'
        f'<caption style="caption-side: top; text-align: left">{_escape_text(caption)}</caption>'
        f"<thead>{render_row('th', visible.columns)}</thead>"
        f"<tbody>{''.join(render_row('td', row) for row in visible.iter_rows())}</tbody>"
        f"</table></div>{f'<p><small>… and {footer}.</small></p>' if footer else ''}"
    )


def _count_decimals(column: pl.Series) -> int:
    """Return the decimals that give a float column's largest value about three digits."""
    if not column.dtype.is_float():
        return 0
    magnitudes = column.filter(column.is_finite()).abs().to_list()
    maximum = max(magnitudes, default=0)
    if maximum > 1 and all(value.is_integer() for value in magnitudes):
        return 0
    return 3 if maximum == 1 else min(max(2 - floor(log10(maximum or 0.1)), 0), 8)


def _format_cell(value: object, decimal_count: int) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.{decimal_count}f}"
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    return text if len(text) <= _MAX_CELL_LENGTH else f"{text[: _MAX_CELL_LENGTH - 1]}…"


def _escape_text(text: str) -> str:
    """Escape HTML. A dollar sign gets its own element, so that MathJax cannot pair it."""
    return escape(text).replace("$", "<span>$</span>")
