"""Recognizing the pages that bouts wrote, and the model that a page is the report of."""

import html
import re
from pathlib import Path

from bouts.core.file_guard import PathLike, get_declared_outputs
from bouts.core.version import __version__

_MODEL_SUFFIX = ".bouts"
_MODEL_META_NAME = "bouts-model"
_META_ELEMENT = re.compile(r'<meta name="([\w-]+)" content="([^"]*)">')
_MAX_PAGE_BYTES = 64 << 20
# Pages of earlier releases have no `generator` element, so their text identifies them.
_LEGACY_FOOTER = "<footer>Made with bouts "
_LEGACY_EVALUATION_HEADING = "<h2>How the data was split</h2>"


def get_model_report_path(model_path: Path) -> Path:
    """Return the default path of a model's report."""
    return model_path.parent / f"{model_path.stem}.html"


def make_page_metadata(path: PathLike) -> dict[str, str]:
    """Return the content of each `meta` element that identifies the page at `path`."""
    metadata = {"generator": f"bouts {__version__}"}
    for output in get_declared_outputs():
        is_model = output.suffix.lower() == _MODEL_SUFFIX
        if is_model and get_model_report_path(output).resolve() == Path(path).resolve():
            metadata[_MODEL_META_NAME] = _get_printable_name(output)
    return metadata


def is_model_report(path: Path, model_path: Path) -> bool:
    """Return True if `path` was written together with a model at `model_path`."""
    text = _read_page(path)
    if _is_legacy_text(text):
        return _LEGACY_EVALUATION_HEADING in text and model_path.is_file()
    return _parse_metadata(text).get(_MODEL_META_NAME) == _get_printable_name(model_path)


def is_legacy_page(path: Path) -> bool:
    """Return True if `path` is a page of a release that wrote no metadata."""
    return _is_legacy_text(_read_page(path))


def _get_printable_name(path: Path) -> str:
    return path.name.encode(errors="replace").decode()


def _is_legacy_text(text: str) -> bool:
    return _LEGACY_FOOTER in text and "generator" not in _parse_metadata(text)


def _parse_metadata(text: str) -> dict[str, str]:
    elements = _META_ELEMENT.findall(text.partition("</head>")[0])
    return {name: html.unescape(content) for name, content in elements}


def _read_page(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return file.read(_MAX_PAGE_BYTES).decode(errors="replace")
    except OSError:
        return ""
