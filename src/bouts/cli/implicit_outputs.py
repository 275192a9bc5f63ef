"""Outputs that the user did not name, which may replace only an earlier version of themselves."""

from collections.abc import Iterable
from pathlib import Path

from bouts.core.errors import InputError

_DEMO_MANIFEST_NAME = ".bouts-demo"
_DEMO_REPORT_NAME = "simulated-report.html"


def get_default_report(model_path: Path) -> Path:
    """Return M.html for M.bouts; raise InputError if it exists and is not that model's report."""
    from bouts.core.page_identity import get_model_report_path, is_model_report

    path = get_model_report_path(model_path)
    if path.is_file() and not is_model_report(path, model_path):
        raise InputError(
            f"{path} is not an earlier report of {model_path.name}, and would be overwritten. Move "
            "it, or name the report with --report."
        )
    return path


def claim_demo_files(directory: Path, paths: Iterable[Path]) -> None:
    """Add `paths` to the directory's manifest; raise InputError for one that no demo wrote."""
    from bouts.core.output import open_atomic
    from bouts.core.page_identity import is_legacy_page

    manifest_path = directory / _DEMO_MANIFEST_NAME
    has_manifest = manifest_path.is_file()
    names = set(manifest_path.read_text(errors="replace").splitlines() if has_manifest else ())
    if not has_manifest and is_legacy_page(directory / _DEMO_REPORT_NAME):
        names = {path.name for path in directory.glob("simulated-*")}
    for path in paths:
        if path.exists() and path.name not in names:
            raise InputError(
                f"{path} is not from an earlier demo, and would be overwritten. Move it, or choose "
                "another directory with -o."
            )
        names.add(path.name)
    with open_atomic(manifest_path) as file:
        file.write("".join(f"{name}\n" for name in sorted(names)).encode(errors="replace"))
