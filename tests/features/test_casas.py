import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import bouts
from tests.features.casas_reference import (
    compute_reference_features,
    extract_casas_features,
    make_random_events,
)


@given(count=st.integers(45, 400), seed=st.integers(0, 9999))
def test_casas_features_match_the_reference_implementation(count, seed):
    events = make_random_events(count, seed)
    actual = extract_casas_features(bouts.read(events))
    expected = compute_reference_features(events.rows())
    assert actual.shape[1] == 36
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-5)
