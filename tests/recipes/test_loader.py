import pytest

import bouts
from bouts.recipes.files import read_built_in_recipes


@pytest.mark.parametrize("name", read_built_in_recipes())
def test_a_copy_of_a_built_in_recipe_with_bom_and_crlf_is_equal(write_file, name):
    copy = write_file("copy.toml", read_built_in_recipes()[name].replace("\n", "\r\n"), "utf-8-sig")
    assert bouts.load_recipe(copy) == bouts.load_recipe(name)
    assert bouts.load_recipe(name).name == name


def test_settings_are_parsed_from_command_line_strings():
    settings = {
        "classifier.trees": "7",
        "classifier": "forest",
        "features": "[mean, hjorth]",
        "magnitude": "false",
        "context.delay": "1s",
    }
    recipe = bouts.load_recipe("activity", settings)
    assert (recipe.classifier.trees, recipe.magnitude, recipe.context.past) == (7, False, "11s")
    assert recipe.to_resolved_dict()["features"][:2] == ["mean", "hjorth_activity"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"windw": "2s"}, "Did you mean 'window'"),
        ({"window": "2", "rate_hz": "fast"}, "rate_hz.*not a duration"),
        ({"window": "20ms"}, "at least"),
        ({"window": "30d"}, "over the limit"),
        ({"step": "0s"}, "step"),
        ({"max_gap": "1ms"}, "max_gap"),
        ({"context.delay": "-1s"}, "negative"),
        ({"context.future": "1s"}, "context.future"),
        ({"window.size": "1s"}, "no keys of its own"),
        ({"classifier": "forrest"}, "Did you mean 'forest'"),
        ({"classifier.trees": 5}, "no key 'trees'"),
        ({"features": "mean,nope"}, "no feature 'nope'"),
        ({"channels": "x,label"}, "cannot be called 'label'"),
        ({"format": 2}, "newer.*Upgrade"),
    ],
)
def test_load_recipe_rejects_an_invalid_setting(settings, message):
    with pytest.raises(bouts.InputError, match=message):
        bouts.load_recipe("activity", settings)


def test_load_recipe_reports_the_file_and_line_of_invalid_toml(write_file):
    with pytest.raises(bouts.InputError, match=r"mine\.toml is not valid TOML.*line 1"):
        bouts.load_recipe(write_file("mine.toml", "window = 2s"))
