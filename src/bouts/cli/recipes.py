"""bouts recipes"""

from typing import Annotated

from typer import Argument

import bouts
from bouts.cli import options
from bouts.cli.printing import print_plain_json, print_table


def recipes(
    name: Annotated[
        str | None, Argument(metavar="[NAME]", help="The recipe to print as TOML.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """List the built-in recipes, or print one to copy and edit."""
    import tomllib

    from bouts.recipes.files import read_built_in_recipes, read_recipe_text

    if name and as_json:
        print_plain_json(bouts.load_recipe(name).to_resolved_dict())
    elif name:
        print(read_recipe_text(name), end="")
    else:
        descriptions = {
            key: tomllib.loads(text)["description"] for key, text in read_built_in_recipes().items()
        }
        if as_json:
            print_plain_json({"recipes": descriptions})
        else:
            print_table(list(descriptions.items()), text_column_count=2)
