"""The contract of stages and features, checked for every one that is registered."""

import pickle
import warnings
from functools import cache
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from polars.testing import assert_frame_equal

import bouts
from bouts.features.registry import get_built_in_features
from bouts.pipeline.model_file import STAGES
from bouts.pipeline.pipeline import Pipeline, PipelineState
from bouts.windows.base import WindowTimes
from bouts.windows.events import EventChunk
from tests.sensors import simulate_falls_with_sensors, simulate_sensors

FOREST = {"classifier": "forest", "classifier.trees": 5}
SMOOTHED = {"smoothing.always": True}
CONDITIONED = {"calibrate": True, "moving_average": "100ms", "full_scale": 4}
FEATURE_SETTINGS = {"sensors": "all", "window": "6s", "step": "3s", "smoothing": "off"}


@cache
def simulate_gappy_sensors():
    samples = simulate_sensors(subjects=2, duration_s=70)
    jitter_s = np.random.default_rng(0).uniform(0, 0.005, len(samples))
    return samples.with_columns(pl.col("time") + jitter_s).filter(
        ~pl.col("time").is_between(40, 43)
    )


# Each case is the data, a recipe and its settings. Together they must cover every stage.
CASES = {
    "sensors": (simulate_gappy_sensors, "activity", SMOOTHED | {"sensors": "all"}),
    "conditioned": (simulate_gappy_sensors, "activity", CONDITIONED | {"sensors": "all"}),
    "detector": (simulate_gappy_sensors, "activity", {"events": "wave", "sensors": "all"}),
    "impacts": (
        lambda: simulate_falls_with_sensors(subjects=2, episodes=10),
        "falls",
        {"sensors": "all", "features": "outline,mean"},
    ),
    "habits": (lambda: bouts.simulate_home(days=3), "home", SMOOTHED),
    "casas": (lambda: bouts.simulate_home(days=3), "home-2021", {}),
    "counts": (bouts.simulate_outbreak, "outbreak-2015", {}),
}
CASES |= {
    f"feature {name}": (simulate_gappy_sensors, "activity", FEATURE_SETTINGS | {"features": name})
    for name in get_built_in_features()
}
STAGE_CASES = [name for name in CASES if not name.startswith("feature")]
pytestmark = pytest.mark.filterwarnings("ignore::bouts.InputWarning")


@cache
def train_case(name):
    """Return the model, its data, and the data's first recording as the pipeline takes it."""
    simulate, recipe, settings = CASES[name]
    data = bouts.read(simulate())
    with warnings.catch_warnings(action="ignore"):
        model = bouts.train(data, recipe, evaluate=False, settings=settings | FOREST)
    return model, data, model.pipeline.input.prepare_dataset(data)[0]


def split_input(pipeline, recording, seed):
    """Return the recording as the input stage's items, divided at random rows."""
    ((item, row_count),) = pipeline.input.read_items(recording)
    edges = [0, *np.unique(np.random.default_rng(seed).integers(1, row_count, 40)), row_count]
    if isinstance(item, EventChunk):
        return [item._replace(frame=item.frame[start:stop]) for start, stop in pairwise(edges)]
    return [bouts.Chunk(item.time_ns[a:b], item.values[a:b]) for a, b in pairwise(edges)]


def compute_features(pipeline, items):
    state = pipeline.create_window_state()
    batches = [*(batch for item in items for batch in state.push(item)), *state.close()]
    features = [pipeline.extractor.extract(b.samples, b.start_indices) for b in batches]
    return WindowTimes.concatenate([batch.times for batch in batches]), np.concatenate(features)


def decode_items(pipeline, items):
    state = PipelineState(pipeline)
    return [decision for item in items for decision in state.push(item)] + state.close()


def test_cases_cover_every_registered_stage():
    pipelines = (train_case(name)[0].pipeline for name in STAGE_CASES)
    assert {stage.NAME for pipeline in pipelines for stage in pipeline.stages} == set(STAGES)


@pytest.mark.parametrize("name", CASES)
def test_chunking_changes_no_feature_and_no_decision(name):
    model, _, recording = train_case(name)
    pipeline = model.pipeline
    complete = [item for item, _ in pipeline.input.read_items(recording)]
    before = pickle.dumps([item[:2] for item in complete if isinstance(item, bouts.Chunk)])
    expected_times, expected_features = compute_features(pipeline, complete)
    assert len(expected_features) and np.isfinite(expected_features).all()
    assert expected_features.shape[1] == len(model.feature_names)
    for seed in range(2):
        items = split_input(pipeline, recording, seed)
        times, features = compute_features(pipeline, items)
        assert_array_equal(features, expected_features)
        for field in WindowTimes.__slots__:
            assert_array_equal(getattr(times, field), getattr(expected_times, field))
    assert decode_items(pipeline, items) == decode_items(pipeline, complete)
    assert pickle.dumps([item[:2] for item in complete if isinstance(item, bouts.Chunk)]) == before


@pytest.mark.parametrize("name", CASES)
def test_saving_and_loading_changes_nothing(name, tmp_path):
    model, data, _ = train_case(name)
    model.save(first := tmp_path / "first.bouts")
    loaded = bouts.load(first)
    expected = model.predict(data, windows=True)
    assert_frame_equal(loaded.predict(data, windows=True), expected, check_exact=True)
    loaded.save(second := tmp_path / "second.bouts")
    assert second.read_bytes() == first.read_bytes()


@pytest.mark.parametrize("name", STAGE_CASES)
def test_pipeline_gives_the_same_decisions_after_pickling_and_in_predict(name):
    model, data, recording = train_case(name)
    items = split_input(model.pipeline, recording, 0)
    decisions = decode_items(pickle.loads(pickle.dumps(model.pipeline)), items)
    table = model.predict([data[0]])
    assert len(decisions) == len(table) > 0
    assert [decision.confidence for decision in decisions] == table["confidence"].to_list()


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name][1] == "activity"])
def test_features_read_nothing_beyond_the_declared_lookback_and_lookahead(name):
    model, _, recording = train_case(name)
    pipeline = model.pipeline
    ((chunk, _),) = pipeline.input.read_items(recording)
    times, expected = compute_features(pipeline, [chunk])
    row = int(times.start_ns.searchsorted(20 * 10**9))
    start_ns = times.start_ns[row] - sum(stage.lookback_ns for stage in pipeline.window_stages)
    end_ns = times.end_ns[row] + sum(stage.lookahead_ns for stage in pipeline.window_stages)
    # The sample before the lookback is needed to interpolate its start.
    is_outside = (chunk.time_ns < start_ns - 25 * 10**6) | (chunk.time_ns > end_ns)
    changed = bouts.Chunk(chunk.time_ns, np.where(is_outside[:, None], 0.5, chunk.values))
    _, actual = compute_features(pipeline, [changed])
    assert_array_equal(actual[row], expected[row])
    assert times.decided_ns[row] <= end_ns
    assert (actual != expected).any()


@pytest.mark.parametrize(
    "name", [name for name, feature in get_built_in_features().items() if feature.is_sign_invariant]
)
def test_sign_invariant_feature_is_unchanged_by_negating_the_axes(name):
    values = np.random.default_rng(0).normal(0.3, 0.5, (900, 3))
    original, negated = (
        bouts.window_features(x, 50, "6s", features=[name], past="2s", delay="1s").to_numpy()
        for x in (values, -values)
    )
    assert_allclose(negated, original, atol=1e-9)


def test_stages_in_an_impossible_order_are_rejected():
    stages = list(train_case("sensors")[0].pipeline.stages)
    stages[1], stages[3] = stages[3], stages[1]
    with pytest.raises(ValueError, match="wear_monitor takes samples, but resampler gives even"):
        Pipeline.from_stages(stages)
