"""The interface of feature extraction stages."""

from dataclasses import replace

import numpy as np

from bouts.core.arrays import Floats, Ints
from bouts.stage import Layout, Stage


class FeatureExtractor(Stage):
    """A stage that gives one feature vector per window.

    `extract` has no state, so it can run on any thread. An extractor whose features need state
    computes them in its `StageState`, and `extract` then only selects the rows.
    """

    OUTPUT = "features"

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The names of the columns that `extract` returns."""
        raise NotImplementedError

    @property
    def overlap_count(self) -> int:
        """In a table of these features, the number of earlier rows that share a row's input."""
        return 0

    @property
    def is_sign_invariant(self) -> bool:
        """Whether the decision is the same for acceleration with iOS's signs and Android's."""
        return False

    @property
    def output_layout(self) -> Layout:
        names = self.feature_names
        return replace(self.layout, feature_names=names, primary_feature_count=len(names))

    def extract(self, samples: Floats, start_indices: Ints) -> Floats:
        """Return windows by features in float32, from the fields of a `WindowBatch`."""
        rows = samples if len(start_indices) == len(samples) else samples[start_indices]
        return np.ascontiguousarray(rows, np.float32)


class PrecomputedFeatures(FeatureExtractor):
    """The extractor for a feature table, whose rows are the features `names`."""

    NAME = "precomputed_features"
    INPUT = "feature_rows"

    names: tuple[str, ...]

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self.names
