"""The search for a tree node's best split by Gini impurity.

A split's score is the sum over both sides of (sum of squared class weights / total weight), which
is highest where impurity is lowest. There are two searches, and neither sorts or branches on a
value:

- A large node builds a histogram of shape (bins, classes), and scores a threshold after each bin.
- A small node, or any node of an extra tree, puts eight features in SIMD lanes and scores one
  threshold for each in one pass over its rows. These thresholds are exact, not binned.
"""

from typing import Any, NamedTuple

import numpy as np

from bouts.core.arrays import Array, Floats, Ints
from bouts.core.jit import compile_inline, draw_uniform, shuffle_range
from bouts.core.simd import (
    LANES,
    allocate_aligned_zeros,
    broadcast,
    divide_lanes,
    gather,
    is_greater,
    load,
    maximum,
    minimum,
    reduce_sum,
    store,
)
from bouts.estimators.trees.bins import BINS, BinnedFeatures, interpolate_threshold

NO_SPLIT = 0.0
# Up to this row count, trying every row as the threshold is faster than using a histogram.
_MAX_SMALL_NODE_ROWS = 56


class TreeSettings(NamedTuple):
    """A node considers `candidate_count` features.

    A leaf needs at least `min_leaf` rows and a weight above `min_weight`.
    """

    candidate_count: int
    max_depth: int
    min_leaf: int
    is_extra_trees: bool
    min_weight: float = 0.0


class Node(NamedTuple):
    """A node's rows, sorted by class. The classes present are numbered from 0, as slots."""

    rows: Array
    row_weights: Floats
    row_slots: Array
    slot_stops: Ints
    slot_weights: Floats  # zero-padded to a multiple of LANES
    weight: float


class SplitBuffers(NamedTuple):
    feature_order: Ints  # the features drawn so far come first
    rng_state: Array
    values: Floats  # shape (rows, LANES)
    scores: Floats
    thresholds: Floats
    histogram: Floats  # weights of shape (bins, slots)
    bin_row_counts: Array
    bin_weights: Floats
    occupied_bins: Array
    left_weights: Floats

    @classmethod
    def allocate(
        cls, row_count: int, feature_count: int, slot_count: int, is_extra_trees: bool
    ) -> "SplitBuffers":
        return cls(
            feature_order=np.arange(feature_count),
            rng_state=np.zeros(1, np.uint64),
            values=allocate_aligned_zeros(
                LANES * (row_count if is_extra_trees else _MAX_SMALL_NODE_ROWS)
            ),
            scores=allocate_aligned_zeros(LANES),
            thresholds=allocate_aligned_zeros(LANES),
            histogram=allocate_aligned_zeros(BINS * slot_count),
            bin_row_counts=np.zeros(BINS, np.uint32),
            bin_weights=np.zeros(BINS),
            occupied_bins=np.zeros(BINS, np.uint8),
            left_weights=allocate_aligned_zeros(slot_count),
        )


@compile_inline
def uses_bins(row_count: int, settings: TreeSettings) -> bool:
    return row_count > _MAX_SMALL_NODE_ROWS and not settings.is_extra_trees


@compile_inline
def choose_split(
    x: Floats, binned: BinnedFeatures, node: Node, settings: TreeSettings, buffers: SplitBuffers
) -> tuple[float, int, float]:
    """Return the score, feature and threshold of the best split among random features."""
    feature_order = buffers.feature_order
    uses_lanes = not uses_bins(len(node.rows), settings)
    best_score, feature, threshold, drawn_count = NO_SPLIT, 0, 0.0, 0
    # After `candidate_count` features, continue until one of them can split the node.
    while drawn_count < len(feature_order) and (
        drawn_count < settings.candidate_count or best_score == NO_SPLIT
    ):
        batch_size = min(max(settings.candidate_count - drawn_count, 1), LANES)
        shuffle_range(feature_order, drawn_count, drawn_count + batch_size, buffers.rng_state)
        features = feature_order[drawn_count : drawn_count + batch_size]
        drawn_count += batch_size
        if uses_lanes:
            _search_lanes(x, features, node, settings, buffers)
        else:
            for lane in range(batch_size):
                buffers.scores[lane], buffers.thresholds[lane] = _search_bins(
                    binned, features[lane], node, settings, buffers
                )
        for lane in range(batch_size):
            is_better = buffers.scores[lane] > best_score
            best_score = buffers.scores[lane] if is_better else best_score
            feature = features[lane] if is_better else feature
            threshold = buffers.thresholds[lane] if is_better else threshold
    if uses_lanes and not settings.is_extra_trees:
        next_value = np.inf
        for row in node.rows:
            next_value = min(next_value, x[row, feature] if x[row, feature] > threshold else np.inf)
        threshold = interpolate_threshold(threshold, next_value, 0.5)
    return best_score, feature, threshold


@compile_inline
def _search_lanes(
    x: Floats, features: Ints, node: Node, settings: TreeSettings, buffers: SplitBuffers
) -> None:
    last = len(features) - 1
    columns = (
        features[0], features[min(1, last)], features[min(2, last)], features[min(3, last)],
        features[min(4, last)], features[min(5, last)], features[min(6, last)], features[last],
    )  # fmt: skip
    lane_min, lane_max = broadcast(np.inf), broadcast(-np.inf)
    for i in range(len(node.rows)):
        value = gather(x, columns, np.int64(node.rows[i]) * x.shape[1])
        store(buffers.values, i * LANES, value)
        lane_min = minimum(value, lane_min)
        lane_max = maximum(value, lane_max)
    # One threshold, drawn uniformly from the feature's range (Geurts et al., 2006).
    if settings.is_extra_trees:
        store(buffers.thresholds, 0, lane_min)
        store(buffers.scores, 0, lane_max)
        for lane in range(len(features)):
            fraction = draw_uniform(buffers.rng_state)
            buffers.thresholds[lane] = interpolate_threshold(
                buffers.thresholds[lane], buffers.scores[lane], fraction
            )
        score = _score_thresholds(load(buffers.thresholds, 0), node, buffers.values, settings)
        store(buffers.scores, 0, score)
        return
    best_score = thresholds = broadcast(NO_SPLIT)
    for i in range(len(node.rows)):
        value = load(buffers.values, i * LANES)
        score = _score_thresholds(value, node, buffers.values, settings)
        is_better = is_greater(score, best_score)
        best_score = maximum(score, best_score)
        thresholds = is_better * value + (1 - is_better) * thresholds
    store(buffers.scores, 0, best_score)
    store(buffers.thresholds, 0, thresholds)


@compile_inline
def _score_thresholds(thresholds: Any, node: Node, values: Floats, settings: TreeSettings) -> Any:
    right_weight = left_squares = right_squares = broadcast(0.0)
    start = 0
    for slot in range(len(node.slot_stops)):
        right = broadcast(0.0)
        for i in range(start, node.slot_stops[slot]):
            right += (
                is_greater(load(values, i * LANES), thresholds) * node.row_weights[np.uint64(i)]
            )
        start = node.slot_stops[slot]
        left = node.slot_weights[slot] - right
        right_weight += right
        left_squares += left * left
        right_squares += right * right
    left_weight = node.weight - right_weight
    score = divide_lanes(
        left_squares * right_weight + right_squares * left_weight, left_weight * right_weight
    )
    score *= is_greater(minimum(left_weight, right_weight), settings.min_weight)
    if settings.min_leaf > 1:
        right_rows = broadcast(0.0)
        for i in range(len(node.rows)):
            right_rows += is_greater(load(values, i * LANES), thresholds)
        score *= is_greater(minimum(right_rows, len(node.rows) - right_rows), settings.min_leaf - 1)
    return score


@compile_inline
def _search_bins(
    binned: BinnedFeatures, feature: int, node: Node, settings: TreeSettings, buffers: SplitBuffers
) -> tuple[float, float]:
    """Return the best score and threshold of `feature`, and leave the histograms zeroed.

    Indices are unsigned to avoid Numba's check for negative indices.
    """
    column, histogram, left_weights = binned.bins[feature], buffers.histogram, buffers.left_weights
    bin_weights, occupied_bins = buffers.bin_weights, buffers.occupied_bins
    width, zero = len(node.slot_weights), broadcast(0.0)
    for i in range(len(node.rows)):
        bin_index = np.uint64(column[node.rows[i]])
        histogram[bin_index * np.uint64(width) + node.row_slots[i]] += node.row_weights[i]
        bin_weights[bin_index] += node.row_weights[i]
    occupied_count = np.uint64(0)
    for candidate_bin in range(BINS):
        occupied_bins[occupied_count] = candidate_bin
        occupied_count += np.uint64(bin_weights[candidate_bin] > 0)
    start, stop = 0, np.int64(occupied_count) - 1
    if settings.min_leaf > 1:
        start, stop = _find_valid_split_range(
            column, node.rows, occupied_bins[:occupied_count], settings.min_leaf, buffers
        )
    for lane in range(LANES, width, LANES):
        store(left_weights, lane, zero)
    # The first LANES classes stay in a register; most nodes have no more.
    register_left = zero
    register_total = load(node.slot_weights, 0)
    best_score, best_index, left_weight = NO_SPLIT, 0, 0.0
    for index in range(np.int64(occupied_count)):
        bin_index = occupied_bins[index]
        left_weight, bin_weights[bin_index] = left_weight + bin_weights[bin_index], 0
        right_weight, offset = node.weight - left_weight, np.int64(bin_index) * width
        register_left += load(histogram, offset)
        store(histogram, offset, zero)
        lane_right = register_total - register_left
        left_squares, right_squares = register_left * register_left, lane_right * lane_right
        for lane in range(LANES, width, LANES):
            lane_left = load(left_weights, lane) + load(histogram, offset + lane)
            store(histogram, offset + lane, zero)
            store(left_weights, lane, lane_left)
            lane_right = load(node.slot_weights, lane) - lane_left
            left_squares += lane_left * lane_left
            right_squares += lane_right * lane_right
        numerator = reduce_sum(left_squares * right_weight + right_squares * left_weight)
        is_allowed = (start <= index < stop) & (
            min(left_weight, right_weight) > settings.min_weight
        )
        score = numerator / (left_weight * right_weight) if is_allowed else NO_SPLIT
        best_score, best_index = (score, index) if score > best_score else (best_score, best_index)
    low, high = occupied_bins[best_index], occupied_bins[min(best_index + 1, BINS - 1)]
    return best_score, interpolate_threshold(
        binned.bin_max[feature, low], binned.bin_min[feature, high], 0.5
    )


@compile_inline
def _find_valid_split_range(
    column: Array, rows: Array, occupied_bins: Array, min_leaf: int, buffers: SplitBuffers
) -> tuple[int, Any]:
    """Return the index range of `occupied_bins` whose splits leave `min_leaf` rows per side."""
    for row in rows:
        buffers.bin_row_counts[column[row]] += 1
    start = stop = left_rows = 0
    for bin_index in occupied_bins:
        left_rows = left_rows + buffers.bin_row_counts[bin_index]
        buffers.bin_row_counts[bin_index] = 0
        start += left_rows < min_leaf
        stop += len(rows) - left_rows >= min_leaf
    return start, stop
