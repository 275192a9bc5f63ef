"""Builds one classification tree of a forest, depth first."""

from typing import Any, NamedTuple

import numpy as np

from bouts.core.arrays import Array, Floats, Ints
from bouts.core.jit import compile_inline, compile_kernel
from bouts.core.simd import LANES, allocate_aligned_zeros, broadcast, round_up_to_lanes, store
from bouts.estimators.trees.bins import BinnedFeatures, find_last_bin
from bouts.estimators.trees.ensemble import NODE, VOTE
from bouts.estimators.trees.splits import (
    NO_SPLIT,
    Node,
    SplitBuffers,
    TreeSettings,
    choose_split,
    uses_bins,
)


class _Buffers(NamedTuple):
    nodes: Array
    votes: Array
    stack: Ints  # pending nodes: node index, start row, stop row, depth
    right_rows: Array
    row_weights: Floats
    row_slots: Array
    slot_stops: Ints
    slot_weights: Floats


class TreeBuilder:
    """Builds trees in sequence in the same buffers, so each thread needs its own instance."""

    def __init__(
        self,
        x: Floats,
        binned: BinnedFeatures,
        labels: Ints,
        class_count: int,
        settings: TreeSettings,
    ) -> None:
        row_count, slot_count = len(x), round_up_to_lanes(class_count)
        self._kernel_arguments = (x, binned, labels.astype(np.int32), settings)
        self._rows_by_class = np.argsort(labels, kind="stable").astype(np.uint32)
        self._split_buffers = SplitBuffers.allocate(
            row_count, x.shape[1], slot_count, settings.is_extra_trees
        )
        self._buffers = _Buffers(
            nodes=np.empty(2 * row_count, NODE),
            votes=np.empty(row_count, VOTE),
            stack=np.empty((row_count + 1, 4), np.int64),
            right_rows=np.empty(row_count, np.uint32),
            row_weights=np.empty(row_count),
            row_slots=np.empty(row_count, np.uint32),
            slot_stops=np.empty(class_count, np.int64),
            slot_weights=allocate_aligned_zeros(slot_count),
        )

    def build_tree(self, weights: Floats, seed: int) -> tuple[Array, Array, Floats]:
        """Return the nodes, votes and per-feature Gini gains for the rows of positive weight."""
        rows = self._rows_by_class.compress((weights > 0).take(self._rows_by_class))
        buffers = self._buffers
        split_buffers = self._split_buffers
        split_buffers.feature_order.sort()
        split_buffers.rng_state[0] = seed
        gains = np.zeros(len(split_buffers.feature_order))
        node_count, vote_count = _build_tree(
            *self._kernel_arguments, weights, rows, buffers, split_buffers, gains
        )
        return buffers.nodes[:node_count].copy(), buffers.votes[:vote_count].copy(), gains


@compile_kernel
def _build_tree(
    x: Floats,
    binned: BinnedFeatures,
    labels: Ints,
    settings: TreeSettings,
    weights: Floats,
    rows: Array,
    buffers: _Buffers,
    split_buffers: SplitBuffers,
    gains: Floats,
) -> tuple[int, int]:
    stack = buffers.stack
    stack[0, 0] = 0
    stack[0, 1] = 0
    stack[0, 2] = len(rows)
    stack[0, 3] = 0
    stack_size, node_count, vote_count = 1, 1, 0
    while stack_size:
        stack_size -= 1
        record = buffers.nodes[stack[stack_size, 0]]
        start = stack[stack_size, 1]
        stop = stack[stack_size, 2]
        depth, node_rows = stack[stack_size, 3], rows[start:stop]
        slot_count, weight, unsplit_score = _sum_class_weights(node_rows, labels, weights, buffers)
        score, feature, threshold = NO_SPLIT, 0, 0.0
        if (
            slot_count > 1
            and depth < settings.max_depth
            and len(node_rows) >= 2 * settings.min_leaf
        ):
            stops = buffers.slot_stops[:slot_count]
            sums = buffers.slot_weights[: -(-slot_count // LANES) * LANES]
            node = Node(node_rows, buffers.row_weights, buffers.row_slots, stops, sums, weight)
            score, feature, threshold = choose_split(x, binned, node, settings, split_buffers)
        if score == NO_SPLIT:
            record.feature, record.threshold, record.child = slot_count, 0, ~vote_count
            for slot in range(slot_count):
                vote = buffers.votes[vote_count + slot]
                vote.label = labels[node_rows[buffers.slot_stops[slot] - 1]]
                vote.value = buffers.slot_weights[slot] / weight
            vote_count += slot_count
            continue
        gains[feature] += max(score - unsplit_score, 0.0)
        record.feature, record.threshold, record.child = feature, threshold, node_count
        if uses_bins(len(node_rows), settings):  # bins have better memory locality than `x`
            last_bin = find_last_bin(binned.bin_max[feature], threshold)
            middle = start + _partition_rows(
                node_rows, binned.bins[feature], last_bin, buffers.right_rows
            )
        else:
            middle = start + _partition_rows(
                node_rows, x[:, feature], threshold, buffers.right_rows
            )
        for child, child_start, child_stop in (
            (node_count + 1, middle, stop),
            (node_count, start, middle),
        ):
            stack[stack_size, 0] = child
            stack[stack_size, 1] = child_start
            stack[stack_size, 2] = child_stop
            stack[stack_size, 3] = depth + 1
            stack_size += 1
        node_count += 2
    return node_count, vote_count


@compile_inline
def _sum_class_weights(
    rows: Array, labels: Ints, weights: Floats, buffers: _Buffers
) -> tuple[Any, float, float]:
    """Fill a node's class slots; return the slot count, the total weight and the unsplit score."""
    for lane in range(0, len(buffers.slot_weights), LANES):
        store(buffers.slot_weights, lane, broadcast(0.0))
    slot = np.uint64(0)
    label = labels[rows[0]]
    class_weight = 0.0
    for i in range(len(rows)):
        is_new_class = labels[rows[i]] != label
        slot += np.uint64(is_new_class)
        label = labels[rows[i]]
        class_weight = class_weight * (not is_new_class) + weights[rows[i]]
        buffers.row_slots[i], buffers.row_weights[i] = slot, weights[rows[i]]
        buffers.slot_stops[slot], buffers.slot_weights[slot] = i + 1, class_weight
    slot_count = np.int64(slot) + 1
    weight = 0.0
    square_sum = 0.0
    for index in range(slot_count):
        weight += buffers.slot_weights[index]
        square_sum += buffers.slot_weights[index] ** 2
    return slot_count, weight, square_sum / weight


@compile_inline
def _partition_rows(rows: Array, column: Array, threshold: Any, right_rows: Array) -> Any:
    """Stably move the rows at or below `threshold` to the front, and return their count."""
    left_count = right_count = np.uint64(0)
    for i in range(len(rows)):
        row = rows[i]
        goes_left = np.uint64(column[row] <= threshold)
        rows[left_count], right_rows[right_count] = row, row
        left_count += goes_left
        right_count += np.uint64(1) - goes_left
    for i in range(right_count):
        rows[left_count + np.uint64(i)] = right_rows[i]
    return np.int64(left_count)
