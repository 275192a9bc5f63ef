import io
import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bouts
from bouts.features import registry
from tests.conftest import GENERAL_CLASSIFIERS, QUICK_SETTINGS
from tests.pipeline.test_stored import STORED_DIRECTORY

METADATA = "bouts.json"


def load_edited(path, directory, suffix, edit):
    """Load a copy of `path` after applying `edit` to the one member whose name ends in `suffix`.

    The member is omitted if `edit` returns None.
    """
    copy_path = directory / "edited.bouts"
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    (edited_name,) = (name for name in members if name.endswith(suffix))
    members[edited_name] = edit(members[edited_name])
    with zipfile.ZipFile(copy_path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            if content is not None:
                archive.writestr(name, content)
    return bouts.load(copy_path)


def edit_metadata(**changes):
    return METADATA, lambda content: json.dumps(json.loads(content) | changes)


def edit_stages(transform):
    """Return an edit that replaces the list `stages` with `transform(stages)`."""

    def edit(content):
        metadata = json.loads(content)
        return json.dumps(metadata | {"stages": transform(metadata["stages"])})

    return METADATA, edit


def edit_stage(stage_name, /, settings=(), **changes):
    """Return an edit of one stage's `settings`, or of its keys `name` and `version`."""

    def transform(stages):
        (stage,) = (stage for stage in stages if stage["name"] == stage_name)
        stage["settings"].update(settings)
        stage.update(changes)
        return stages

    return edit_stages(transform)


def remove_stage(name):
    return edit_stages(lambda stages: [stage for stage in stages if stage["name"] != name])


def edit_array(name, transform):
    def edit(content):
        np.save(buffer := io.BytesIO(), transform(np.load(io.BytesIO(content))))
        return buffer.getvalue()

    return f"/{name}.npy", edit


def edit_first_node(field, value):
    def transform(nodes):
        nodes[field][0] = value
        return nodes

    return edit_array("nodes", transform)


def inflate_shape(content):
    """Make an array's header claim far more elements than the member holds."""
    return content.replace(b",), }" + b" " * 9, b"000000000,), }")


@pytest.fixture(params=[1, 2], ids=["format1", "format2"])
def smoothed_model_path(request, model_path):
    """A boosted model with a smoother, in each model format."""
    return (
        STORED_DIRECTORY / "activity-smoothed-format1.bouts" if request.param == 1 else model_path
    )


@pytest.mark.parametrize("classifier", GENERAL_CLASSIFIERS)
def test_a_loaded_model_gives_the_same_output_and_the_same_file(
    activity_samples, held_out_samples, tmp_path, classifier
):
    model = bouts.train(activity_samples, evaluate=False, settings={"classifier": classifier})
    model.save(tmp_path / "a.bouts")
    loaded = bouts.load(tmp_path / "a.bouts")
    loaded.save(tmp_path / "b.bouts")
    expected = model.predict(held_out_samples, windows=True)
    assert loaded.predict(held_out_samples, windows=True).equals(expected)
    assert (tmp_path / "a.bouts").read_bytes() == (tmp_path / "b.bouts").read_bytes()


def test_arrays_are_stored_under_the_index_of_their_stage(model_path):
    with zipfile.ZipFile(model_path) as archive:
        metadata, members = json.loads(archive.read(METADATA)), archive.namelist()
    names = [stage["name"] for stage in metadata["stages"]]
    assert metadata["format"] == 2
    assert f"arrays/stages/{names.index('classifier')}/nodes.npy" in members
    assert f"arrays/stages/{names.index('hmm_smoother')}/priors.npy" in members


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (edit_metadata(format=3), "newer.*Upgrade"),
        (edit_metadata(classes=["a", "b"]), "damaged"),
        (edit_metadata(scores={"per_subject": 3}), "damaged"),
        (edit_metadata(feature_names=["a"], importances=None), "other columns"),
        (edit_first_node("child", 0), "damaged"),
        (edit_first_node("child", 2**31 - 1), "damaged"),
        (edit_first_node("child", -(2**31)), "damaged"),
        (edit_first_node("feature", 10_000), "damaged"),
        (edit_array("nodes", lambda _: np.array([print], object)), "damaged"),
        (edit_array("priors", lambda priors: priors[1:]), "damaged"),
        (edit_array("power", np.negative), "damaged"),
        (("/roots.npy", inflate_shape), "damaged"),
        (("/nodes.npy", lambda _: None), "damaged"),
        (("/transitions.npy", lambda _: None), "damaged"),
    ],
)
def test_load_rejects_invalid_metadata_and_arrays(smoothed_model_path, tmp_path, edit, message):
    with pytest.raises(bouts.InputError, match=message):
        load_edited(smoothed_model_path, tmp_path, *edit)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ((METADATA, lambda _: "[" * 100_000), "damaged"),
        ((METADATA, lambda _: " " * 70_000_000), "too large"),
        (("/votes.npy", lambda _: bytes(100_000_000)), "too large"),
    ],
)
def test_load_rejects_a_member_that_exceeds_a_limit(model_path, tmp_path, edit, message):
    with pytest.raises(bouts.InputError, match=message):
        load_edited(model_path, tmp_path, *edit)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (edit_metadata(format=1), "damaged"),
        (edit_metadata(stages=[]), "damaged"),
        (edit_metadata(stages="classifier"), "damaged"),
        (edit_stages(lambda stages: stages[::-1]), "need an accelerometer"),
        (edit_stages(lambda stages: stages * 2), "damaged"),
        (remove_stage("signal_input"), "need an accelerometer"),
        (remove_stage("resampler"), "damaged"),
        (remove_stage("sample_filter"), "damaged"),
        (remove_stage("state_classification"), "damaged"),
        (remove_stage("magnitude_channels"), "other columns"),
        (edit_stage("resampler", name="upsampler"), "'upsampler'.*Upgrade"),
        (edit_stage("resampler", version=2), "version 2 of the stage 'resampler'.*Upgrade"),
        (edit_stage("resampler", {"rate_hz": 0}), "damaged"),
        (edit_stage("resampler", {"order": 3}), "damaged"),
        (edit_stage("signal_input", {"channels": ["x"]}), "damaged"),
        (edit_stage("sliding_windower", {"lookback": 10**9}), "damaged"),
        (edit_stage("signal_features", {"versions": {"mean": 2}}), "version 2 .*'mean'.*Upgrade"),
        (edit_stage("hmm_smoother", {"lag": -1}), "damaged"),
    ],
)
def test_load_rejects_invalid_stages(model_path, tmp_path, edit, message):
    with pytest.raises(bouts.InputError, match=rf"edited\.bouts.*{message}"):
        load_edited(model_path, tmp_path, *edit)


def test_stored_settings_cannot_replace_fitted_parameters(
    model, model_path, held_out_samples, tmp_path
):
    edit = edit_stage("classifier", {"predictor": "tree", "class_indices": [99]})
    loaded = load_edited(model_path, tmp_path, *edit)
    assert loaded.predict(held_out_samples).equals(model.predict(held_out_samples))


@pytest.mark.parametrize(
    "changes",
    [
        {"format": 2},
        {"alarm": None},
        {"alarm": {"kinds": ["trip"], "threshold": 0.5}},
        {"alarm": {"kinds": ["fall"], "threshold": "high"}},
        {"acceleration": {"in_g": True}},
    ],
)
def test_load_rejects_invalid_keys_of_format_1(tmp_path, changes):
    with pytest.raises(bouts.InputError, match="damaged"):
        load_edited(STORED_DIRECTORY / "falls-format1.bouts", tmp_path, *edit_metadata(**changes))


@given(position=st.floats(0, 1, exclude_max=True), is_truncated=st.booleans())
def test_a_corrupt_byte_or_truncation_is_rejected_or_has_no_effect(
    smoothed_model_path, held_out_samples, write_file, position, is_truncated
):
    content = bytearray(smoothed_model_path.read_bytes())
    offset = int(position * len(content))
    content[offset] ^= 0x55
    try:
        loaded = bouts.load(
            write_file("m.bouts", bytes(content[: offset if is_truncated else None]))
        )
    except bouts.InputError as error:
        assert "m.bouts" in str(error)
    else:
        expected = bouts.load(smoothed_model_path).predict(held_out_samples)
        assert loaded.predict(held_out_samples).equals(expected)


def test_a_user_feature_is_stored_by_name(activity_samples, held_out_samples, tmp_path):
    bouts.feature("swing")(lambda windows, rate_hz: np.ptp(windows, axis=1))
    settings = QUICK_SETTINGS | {"features": ["mean", "swing"]}
    model = bouts.train(activity_samples, evaluate=False, settings=settings)
    model.save(path := tmp_path / "m.bouts")
    assert bouts.load(path).predict(held_out_samples).equals(model.predict(held_out_samples))
    del registry._user_features["swing"]
    with pytest.raises(bouts.InputError, match="not registered here: swing"):
        bouts.load(path)


def test_predict_does_not_import_scikit_learn_or_matplotlib(model_path):
    code = f"import bouts, sys; model = bouts.load({str(model_path)!r});"
    code += "model.predict(bouts.simulate_activity(1, 9));"
    code += "print({'sklearn', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
