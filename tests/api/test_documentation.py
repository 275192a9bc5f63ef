"""The docstrings, annotations and HTML representations of the public API."""

import inspect

import pytest

import bouts

PUBLIC_NAMES = [name for name in bouts.__all__ if callable(getattr(bouts, name))]
FUNCTION_NAMES = [name for name in PUBLIC_NAMES if inspect.isfunction(getattr(bouts, name))]


@pytest.mark.parametrize("name", PUBLIC_NAMES)
def test_public_object_has_an_example_and_documents_its_members(name):
    value = getattr(bouts, name)
    assert ">>> " in value.__doc__
    members = vars(value).items() if inspect.isclass(value) else ()
    undocumented = [
        member_name
        for member_name, member in members
        if not member_name.startswith("_")
        and (inspect.isfunction(member) or isinstance(member, property))
        and not inspect.getdoc(getattr(value, member_name))
    ]
    assert undocumented == []


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_public_function_documents_and_types_every_parameter(name):
    function = getattr(bouts, name)
    section = function.__doc__.partition("Parameters\n")[2]
    for parameter in inspect.signature(function).parameters.values():
        assert parameter.name in section
        if parameter.kind is not parameter.VAR_KEYWORD:
            assert str(parameter.annotation) not in ("typing.Any", str(parameter.empty))


def test_results_escape_labels_in_their_html(activity_samples):
    samples = activity_samples.with_columns(activity_samples["label"] + "<b>")
    settings = {"classifier": "tree", "features": "mean", "smoothing": "off"}
    model = bouts.train(samples, settings=settings)
    assert "walking&lt;b&gt;" in model._repr_html_()
    assert model.feature_importances["feature"][0] in model._repr_html_()
    vary = {"classifier.max_depth": "2,3"}
    results = [
        bouts.compare(samples, vary=vary, settings=settings),
        bouts.tune(samples, vary=vary, budget=2, settings=settings),
        bouts.segment(bouts.simulate_rotation(trials=1), states=2),
    ]
    for result in results:
        assert result.format_summary()[0][:12] in result._repr_html_()
        assert "<b>" not in result._repr_html_()
