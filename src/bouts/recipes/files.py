"""Finding a recipe's TOML text. This module imports no kernels, so listing recipes is fast."""

from importlib.resources import files
from pathlib import Path

from bouts.core.errors import make_unknown_name_error
from bouts.core.file_guard import register_inputs
from bouts.core.output import PathLike
from bouts.readers.inputs import make_disk_file

_MAX_RECIPE_BYTES = 1 << 20


def read_built_in_recipes() -> dict[str, str]:
    """Return each built-in recipe's TOML by name."""
    entries = sorted(files("bouts.recipes").iterdir(), key=lambda entry: entry.name)
    return {Path(e.name).stem: e.read_text("utf-8") for e in entries if e.name.endswith(".toml")}


def read_recipe_text(name: PathLike) -> str:
    """Return the TOML of a built-in recipe, or of the file `name`."""
    texts, path = read_built_in_recipes(), Path(name)
    if isinstance(name, str) and name in texts:
        return texts[name]
    if not path.is_file():
        raise make_unknown_name_error("recipe or file", str(name), texts)
    register_inputs([path])
    return make_disk_file(path).read_text(_MAX_RECIPE_BYTES)
