import polars as pl
import pytest

import bouts
from bouts.plotting.html import render_html

SCRIPT = "<script>alert(1)</script>"
ESCAPED_SCRIPT = "&lt;script&gt;alert(1)&lt;/script&gt;"


def create_dataset():
    samples = bouts.simulate_activity(2, 120)
    return bouts.read(samples.with_columns(pl.col("label").replace({"walking": SCRIPT})))


def create_scores():
    return bouts.evaluate(create_dataset(), settings={"classifier.rounds": 5})


def create_forecast():
    return bouts.forecast(bouts.simulate_outbreak(1, 30).with_columns(location=pl.lit(SCRIPT)))


def create_summary():
    herd = bouts.simulate_herd(cows=6, days=12, lame_from_day=10)
    return bouts.summarize(herd.with_columns(pl.col("label").replace({"feeding": SCRIPT})))


@pytest.mark.parametrize("create", [create_dataset, create_scores, create_forecast, create_summary])
def test_ipython_shows_escaped_html_and_the_text_repr(create):
    formatters = pytest.importorskip("IPython.core.formatters")
    result = create()
    representations, _ = formatters.DisplayFormatter().format(result)
    assert set(representations) == {"text/plain", "text/html"}
    assert representations["text/plain"] == repr(result)
    assert ESCAPED_SCRIPT in representations["text/html"]
    assert "<script" not in representations["text/html"]


def test_render_html_escapes_every_text():
    html = render_html(SCRIPT, [SCRIPT, "$a$"], {SCRIPT: pl.DataFrame({SCRIPT: [SCRIPT]})})
    assert html.count(ESCAPED_SCRIPT) == 5
    assert "$a$" not in html


def test_render_html_truncates_lines_rows_columns_and_cells():
    table = pl.DataFrame({f"c{index}": ["x" * 1000] * 1020 for index in range(17)})
    html = render_html("Title", ["line"] * 50, {"Table": table, "Empty": table.clear()})
    assert (html.count(">line<"), html.count("<td"), html.count("<table")) == (20, 20 * 16, 1)
    assert "30 more" in html
    assert "1,000 more rows and 1 more column." in html
    assert "x" * 201 not in html
