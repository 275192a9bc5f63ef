import numpy as np
import pytest

from bouts.data.labels import Labels


@pytest.fixture
def labels():
    return Labels(np.array([0, 10, 30]), np.array([10, 20, 40]), np.array(["a", "b", "a"], object))


def test_a_span_includes_its_start_and_excludes_its_end(labels):
    time_ns = np.array([-1, 0, 9, 10, 20, 39, 40])
    assert labels.get_labels_at(time_ns).tolist() == ["", "a", "a", "b", "", "a", ""]


def test_rename_merges_adjacent_spans_with_the_same_label(labels):
    merged = labels.rename({"b": "a"})
    assert (merged.start_ns.tolist(), merged.end_ns.tolist()) == ([0, 30], [20, 40])
