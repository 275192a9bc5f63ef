"""Builds one tree of a boosted model.

Each tree is grown best-first from a sample of the rows. After a few rounds, most rows have small
gradients and contribute little to a tree's sums. A row is therefore sampled with a probability
proportional to its gradient and weighted by the inverse of that probability, which keeps the sums
unbiased (Ibragimov and Gusev, 2019).

A row's gradient and Hessian are quantised and packed into one integer, a `pair`. One addition then
adds both, and a leaf's histogram is exactly its parent's minus its sibling's.
"""

from typing import Any, NamedTuple

import numpy as np

from bouts.core.arrays import Array, Floats, Ints
from bouts.core.jit import compile_inline, compile_kernel, draw_uniform, shuffle_range
from bouts.estimators.trees.bins import BinnedFeatures, interpolate_threshold
from bouts.estimators.trees.ensemble import NODE, VOTE

BIN_COUNT = 64
MAX_LEAVES = 256  # a row's leaf index is stored in one byte

_L2_PENALTY = 1.0  # on leaf values
_MAX_LEAF_VALUE = 1.0  # in logits; a rare class's Hessian is too small for a reliable step
_MIN_PROBABILITY = np.float32(1e-20)  # avoids subnormal numbers, which are slow
# The quanta in the sum of a sample's gradients. The sum of its Hessians then fits in 32 bits.
_TOTAL_QUANTA = 2.0**28
_GOLDEN_RATIO_STEP = np.uint32(0x9E3779B9)  # its multiples form a low-discrepancy sequence

_LEAF = np.dtype(
    [
        ("node", np.int64),
        ("start", np.int64),  # the leaf's range in the sample
        ("stop", np.int64),
        ("row_count", np.int64),  # including rows outside the sample
        ("histogram", np.int64),
        ("pair", np.int64),
        # The leaf's best split.
        ("candidate", np.int64),
        ("last_bin", np.int64),
        ("left_pair", np.int64),
        ("gain", np.float64),
    ]
)


class BoostedTreeSettings(NamedTuple):
    """A tree considers `candidate_count` features and up to about `sample_size` rows.

    Hessians are multiplied by `hessian_scale`, because all classes take their steps simultaneously.
    """

    candidate_count: int
    max_leaves: int
    min_leaf: int
    has_random_splits: bool
    learning_rate: float
    sample_size: int
    hessian_scale: float


class TrainingRows(NamedTuple):
    """`bins_by_row` has shape (rows, features), for histograms. The mean of `weights` is 1."""

    binned: BinnedFeatures
    bins_by_row: Array
    labels: Ints
    weights: Floats


class _Buffers(NamedTuple):
    rng_state: Array
    feature_order: Array  # the tree's candidate features come first
    gradients: Floats
    is_sampled: Array
    row_leaves: Array  # the leaf index of every row
    sampled: Ints  # the sampled rows grouped by leaf, their pairs, and a buffer for each
    histograms: Ints  # sums of pairs, by leaf, candidate and bin
    leaf_records: Array
    leaf_factors: Floats
    nodes: Array
    votes: Array


class BoostedTreeBuilder:
    """Builds one class's trees in sequence. `gains` accumulates the gain of each feature."""

    def __init__(
        self, rows: TrainingRows, label: int, settings: BoostedTreeSettings, seed: int
    ) -> None:
        row_count, feature_count = rows.bins_by_row.shape
        self._kernel_arguments = (rows, label, settings)
        self.gains = np.zeros(feature_count)
        self._buffers = _Buffers(
            rng_state=np.random.default_rng([seed, label]).integers(2**63, size=1, dtype=np.uint64),
            feature_order=np.arange(feature_count, dtype=np.uint32),
            gradients=np.empty(row_count, np.float32),
            is_sampled=np.empty(row_count, np.uint8),
            row_leaves=np.empty(row_count, np.uint8),
            sampled=np.empty((4, row_count + 1), np.int64),
            histograms=np.empty(
                (settings.max_leaves, settings.candidate_count * BIN_COUNT), np.int64
            ),
            leaf_records=np.empty(settings.max_leaves, _LEAF),
            leaf_factors=np.empty(settings.max_leaves, np.float32),
            nodes=np.empty(2 * settings.max_leaves, NODE),
            votes=np.empty(settings.max_leaves, VOTE),
        )

    def build_tree(self, exp_logits: Floats, normalizers: Floats) -> tuple[Array, Array]:
        """Return the next tree's nodes and votes, and update `exp_logits` in place.

        On entry, `exp_logits / normalizers` is each row's probability of the class. On return,
        `exp_logits` is that probability times the exponential of the row's leaf value.
        """
        buffers = self._buffers
        leaf_count = _build_tree(
            *self._kernel_arguments, exp_logits, normalizers, buffers, self.gains
        )
        return buffers.nodes[: 2 * leaf_count - 1].copy(), buffers.votes[:leaf_count].copy()


@compile_kernel
def _build_tree(
    rows: TrainingRows,
    label: int,
    settings: BoostedTreeSettings,
    exp_logits: Floats,
    normalizers: Floats,
    buffers: _Buffers,
    gains: Floats,
) -> int:
    feature_order = buffers.feature_order
    leaf_records = buffers.leaf_records
    row_leaves = buffers.row_leaves
    shuffle_range(feature_order, 0, settings.candidate_count, buffers.rng_state)
    for row in range(len(row_leaves)):
        row_leaves[row] = 0
    root = leaf_records[0]
    root.node = root.start = root.histogram = 0
    root.row_count = len(row_leaves)
    root.stop, root.pair, quantum = _sample_rows(
        rows, label, settings, exp_logits, normalizers, buffers
    )
    _fill_histogram(rows.bins_by_row, root, settings, buffers)
    _find_split(root, quantum, settings, buffers)
    leaf_count = 1
    while leaf_count < settings.max_leaves:
        best = 0
        for index in range(leaf_count):
            best = index if leaf_records[index].gain > leaf_records[best].gain else best
        if leaf_records[best].gain <= 0:
            break
        gains[feature_order[leaf_records[best].candidate]] += leaf_records[best].gain
        _split_leaf(rows.binned, best, leaf_count, buffers)
        leaf_count += 1
        if leaf_count < settings.max_leaves:
            _fill_child_histograms(rows.bins_by_row, best, leaf_count - 1, settings, buffers)
            for index in (best, leaf_count - 1):
                _find_split(leaf_records[index], quantum, settings, buffers)
    for index in range(leaf_count):
        gradient, hessian = _unpack_pair(leaf_records[index].pair, quantum)
        step = -settings.learning_rate * gradient / (hessian + _L2_PENALTY)
        vote, node = buffers.votes[index], buffers.nodes[leaf_records[index].node]
        vote.label = label
        vote.value = min(max(step, -_MAX_LEAF_VALUE), _MAX_LEAF_VALUE)
        node.feature, node.threshold, node.child = 1, 0, ~index
        buffers.leaf_factors[index] = np.exp(vote.value)
    for row in range(len(exp_logits)):
        exp_logits[row] *= buffers.leaf_factors[row_leaves[row]]
    return leaf_count


@compile_inline
def _sample_rows(
    rows: TrainingRows,
    label: int,
    settings: BoostedTreeSettings,
    exp_logits: Floats,
    normalizers: Floats,
    buffers: _Buffers,
) -> tuple[int, int, float]:
    """Sample the rows; return their count, the sum of their pairs, and the quantum."""
    gradients, is_sampled = buffers.gradients, buffers.is_sampled
    labels = rows.labels
    weights = rows.weights
    target = np.int32(label)
    # Summed as integers, rounded up, because a float sum would not be vectorised.
    gradient_sum = np.int64(len(exp_logits))
    for row in range(len(exp_logits)):
        exp_logits[row] = max(exp_logits[row] / normalizers[row], _MIN_PROBABILITY)
        gradients[row] = (exp_logits[row] - np.float32(labels[row] == target)) * weights[row]
        gradient_sum += np.int64(abs(gradients[row]) * np.float32(2**24))
    # A row whose gradient magnitude reaches this is always sampled.
    inclusion_threshold = np.float32(gradient_sum / 2**24 / settings.sample_size)
    random_offset = np.uint32(draw_uniform(buffers.rng_state) * 2**32)
    draw_scale = inclusion_threshold / np.float32(2**32)
    for row in range(len(exp_logits)):
        draw = np.float32(np.uint32(random_offset + np.uint32(row) * _GOLDEN_RATIO_STEP))
        is_sampled[row] = abs(gradients[row]) > draw * draw_scale
    sampled, pairs = buffers.sampled[0], buffers.sampled[1]
    sampled_count = 0
    for row in range(len(exp_logits)):
        sampled[np.uint64(sampled_count)] = row
        sampled_count += is_sampled[row]
    quantum = inclusion_threshold * (settings.sample_size + sampled_count) / _TOTAL_QUANTA
    pair_sum = 0
    for index in range(sampled_count):
        sampled_row = np.uint64(sampled[index])
        magnitude_quanta = max(abs(gradients[sampled_row]), inclusion_threshold) / quantum
        # The Hessian is p (1 - p), and one of those factors is the gradient's magnitude.
        complement = (
            exp_logits[sampled_row]
            if labels[sampled_row] == target
            else 1 - exp_logits[sampled_row]
        )
        gradient = np.int64(np.copysign(magnitude_quanta, gradients[sampled_row]))
        pairs[index] = (gradient << 32) + np.int64(
            magnitude_quanta * complement * settings.hessian_scale + 0.5
        )
        pair_sum += pairs[index]
    return sampled_count, pair_sum, np.float64(quantum)


@compile_inline
def _unpack_pair(pair: int, quantum: float) -> tuple[float, float]:
    return (pair >> 32) * quantum, (pair & 0xFFFFFFFF) * quantum


@compile_kernel
def _fill_histogram(
    bins_by_row: Array, leaf: Any, settings: BoostedTreeSettings, buffers: _Buffers
) -> None:
    """Fill a leaf's histogram. Indices are unsigned to avoid Numba's negative-index check."""
    histogram = buffers.histograms[leaf.histogram]
    features = buffers.feature_order[: settings.candidate_count]
    for slot in range(len(histogram)):
        histogram[slot] = 0
    for index in range(leaf.start, leaf.stop):
        bins, pair = bins_by_row[buffers.sampled[0, index]], buffers.sampled[1, index]
        for candidate in range(len(features)):
            histogram[np.uint64(candidate * BIN_COUNT) + bins[features[candidate]]] += pair


@compile_inline
def _fill_child_histograms(
    bins_by_row: Array, left: int, right: int, settings: BoostedTreeSettings, buffers: _Buffers
) -> None:
    """Fill the smaller child's histogram, and subtract it from the parent's for the larger."""
    left_leaf, right_leaf = buffers.leaf_records[left], buffers.leaf_records[right]
    small, large = (
        (left_leaf, right_leaf)
        if left_leaf.stop - left_leaf.start < right_leaf.stop - right_leaf.start
        else (right_leaf, left_leaf)
    )
    large.histogram, small.histogram = left_leaf.histogram, right
    _fill_histogram(bins_by_row, small, settings, buffers)
    small_histogram = buffers.histograms[small.histogram]
    large_histogram = buffers.histograms[large.histogram]
    for index in range(len(large_histogram)):
        large_histogram[index] -= small_histogram[index]


@compile_inline
def _score_pair(pair: int, quantum: float) -> float:
    gradient, hessian = _unpack_pair(pair, quantum)
    return gradient * gradient / (hessian + _L2_PENALTY)


@compile_kernel
def _find_split(
    leaf: Any, quantum: float, settings: BoostedTreeSettings, buffers: _Buffers
) -> None:
    """Record the leaf's best split. Each side needs the Hessian of `min_leaf` average rows."""
    leaf.gain = 0
    if leaf.row_count < 2 * settings.min_leaf:
        return
    total_pair, best_score = leaf.pair, _score_pair(leaf.pair, quantum)
    min_hessian = max(
        (total_pair & 0xFFFFFFFF) * settings.min_leaf // leaf.row_count, np.int64(1e-3 / quantum), 1
    )
    for candidate in range(settings.candidate_count):
        histogram = buffers.histograms[
            leaf.histogram, candidate * BIN_COUNT : (candidate + 1) * BIN_COUNT
        ]
        start_bin, stop_bin, left_pair = 0, BIN_COUNT - 1, 0
        if settings.has_random_splits:
            low, high = 0, BIN_COUNT - 1
            while low < high and histogram[low] == 0:
                low += 1
            while high > low and histogram[high] == 0:
                high -= 1
            start_bin = low + int(draw_uniform(buffers.rng_state) * (high - low))
            stop_bin = start_bin + 1
            for bin_index in range(start_bin):
                left_pair += histogram[np.uint64(bin_index)]
        for bin_index in range(start_bin, stop_bin):
            left_pair += histogram[np.uint64(bin_index)]
            if min(left_pair & 0xFFFFFFFF, (total_pair - left_pair) & 0xFFFFFFFF) >= min_hessian:
                score = _score_pair(left_pair, quantum) + _score_pair(
                    total_pair - left_pair, quantum
                )
                if score > best_score:
                    best_score = score
                    leaf.candidate = candidate
                    leaf.last_bin = bin_index
                    leaf.left_pair = left_pair
    leaf.gain = best_score - _score_pair(total_pair, quantum)


@compile_inline
def _split_leaf(binned: BinnedFeatures, index: int, leaf_count: int, buffers: _Buffers) -> None:
    """Replace leaf `index` by its left child, and append its right child at `leaf_count`."""
    left, right = buffers.leaf_records[index], buffers.leaf_records[leaf_count]
    feature = buffers.feature_order[left.candidate]
    last_bin = np.uint8(left.last_bin)
    column = binned.bins[feature]
    row_leaves = buffers.row_leaves
    node = buffers.nodes[left.node]
    low, high = binned.bin_max[feature, last_bin], binned.bin_min[feature, last_bin + 1]
    node.feature = feature
    node.threshold = interpolate_threshold(low, high, 0.5)
    node.child = 2 * leaf_count - 1
    left_index = np.uint8(index)
    right_index = np.uint8(leaf_count)
    moved_count = np.uint32(0)
    for row in range(len(column)):
        is_moved = (row_leaves[row] == left_index) & (column[row] > last_bin)
        row_leaves[row] = right_index if is_moved else row_leaves[row]
        moved_count = np.uint32(moved_count + np.uint32(is_moved))
    sampled, pairs = buffers.sampled[0], buffers.sampled[1]
    right_rows, right_pairs = buffers.sampled[2], buffers.sampled[3]
    left_stop, right_count = np.uint64(left.start), np.uint64(0)
    for position in range(left.start, left.stop):
        row, pair = sampled[np.uint64(position)], pairs[np.uint64(position)]
        sampled[left_stop] = row
        pairs[left_stop] = pair
        right_rows[right_count] = row
        right_pairs[right_count] = pair
        goes_right = np.uint64(column[np.uint64(row)] > last_bin)
        left_stop, right_count = left_stop + np.uint64(1) - goes_right, right_count + goes_right
    for offset in range(right_count):
        sampled[left_stop + offset] = right_rows[offset]
        pairs[left_stop + offset] = right_pairs[offset]
    right.node = 2 * leaf_count
    right.start = left_stop
    right.stop = left.stop
    right.row_count = moved_count
    right.pair = left.pair - left.left_pair
    left.node = 2 * leaf_count - 1
    left.stop = left_stop
    left.row_count = left.row_count - moved_count
    left.pair = left.left_pair
