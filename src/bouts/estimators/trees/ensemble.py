"""Decision trees as arrays, and the predictor that forests, boosting and single trees share."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bouts.core.arrays import Array, Bools, Floats, Ints
from bouts.core.jit import allocate_stack, compile_inline, compile_kernel, prefetch

# A row goes to `child` if its feature is at most `threshold`, and otherwise to `child + 1`. In a
# leaf, `child` is negative: `~child` is the index of its first vote, and `feature` its vote count.
NODE = np.dtype([("feature", "<i4"), ("threshold", "<f4"), ("child", "<i4")])
VOTE = np.dtype([("label", "<i4"), ("value", "<f4")])

# The number of (row, tree) pairs traversed together, so that their memory reads overlap.
_MAX_TRAVERSALS = 512

_MIN_SWEEP_ROWS = 48
_MAX_SWEEP_NODES = 63  # per tree

_SWEEP_BATCH_ROWS = 256


class TreeEnsemble:
    """A row's score for a class is the sum of the votes in the leaves that it reaches.

    If `is_boosted`, the scores are logits; otherwise they are averaged over the trees.
    """

    def __init__(
        self,
        nodes: Array,
        votes: Array,
        roots: Ints,
        feature_count: int,
        class_count: int,
        is_boosted: bool,
    ) -> None:
        self.nodes, self.votes, self.roots = nodes, votes, roots
        self.feature_count = feature_count
        self.class_count = class_count
        self.is_boosted = is_boosted
        # Numba unboxes int32 arrays several times faster than record arrays, which matters for one
        # row.
        self._nodes = _flag_split_children(nodes).view(np.int32)
        self._votes = votes.view(np.int32)
        sizes = np.diff(roots, append=len(nodes))
        self._can_sweep = is_boosted and 0 < sizes.min() <= sizes.max() <= _MAX_SWEEP_NODES

    @classmethod
    def concatenate(
        cls,
        trees: Sequence[tuple[Array, Array]],
        feature_count: int,
        class_count: int,
        is_boosted: bool,
    ) -> "TreeEnsemble":
        """Build an ensemble from the (nodes, votes) of each tree."""
        sizes = np.array([[len(nodes), len(votes)] for nodes, votes in trees])
        node_offsets, vote_offsets = (np.cumsum(sizes, axis=0) - sizes).T.astype(np.int32)
        # np.concatenate would compare the fields of thousands of record arrays, which is slower.
        nodes = np.frombuffer(bytearray().join(array.tobytes() for array, _ in trees), NODE)
        votes = np.frombuffer(bytearray().join(array.tobytes() for _, array in trees), VOTE)
        shifts = node_offsets.repeat(sizes[:, 0]), -vote_offsets.repeat(sizes[:, 0])
        nodes["child"] += np.where(nodes["child"] >= 0, *shifts)
        return cls(nodes, votes, node_offsets.copy(), feature_count, class_count, is_boosted)

    def __reduce__(self) -> tuple[Any, ...]:
        arrays = (self.nodes.copy(), self.votes.copy(), self.roots.copy())
        return _unpickle_ensemble, (*arrays, self.feature_count, self.class_count, self.is_boosted)

    def to_arrays(self) -> dict[str, Array]:
        arrays = {"nodes": self.nodes, "votes": self.votes, "roots": self.roots}
        return arrays | {"boosted": np.array(self.is_boosted)}

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, Array], feature_count: int, class_count: int
    ) -> "TreeEnsemble":
        """Validate every index, since the kernel does not. Raises ValueError or KeyError."""
        nodes, votes, roots = arrays["nodes"], arrays["votes"], arrays["roots"]
        layouts = [(array.dtype, array.ndim) for array in (nodes, votes, roots)]
        if layouts != [(NODE, 1), (VOTE, 1), (np.dtype(np.int32), 1)] or not len(roots):
            raise ValueError("a tree array has the wrong dtype or shape")
        feature = nodes["feature"].astype(np.int64)
        child = nodes["child"].astype(np.int64)
        # Children must follow their parents, so that every traversal terminates.
        is_split = (
            (child > np.arange(len(nodes))) & (child + 1 < len(nodes)) & (feature < feature_count)
        )
        is_leaf = (child < 0) & (feature > 0) & (~child + feature <= len(votes))
        if not (
            ((is_split | is_leaf) & (feature >= 0)).all()
            and ((roots >= 0) & (roots < len(nodes))).all()
            and ((votes["label"] >= 0) & (votes["label"] < class_count)).all()
            and np.isfinite(votes["value"]).all()
        ):
            raise ValueError("a tree has an out-of-range index or a non-finite vote")
        return cls(nodes, votes, roots, feature_count, class_count, bool(arrays["boosted"]))

    def select_trees(self, is_selected: Bools) -> "TreeEnsemble":
        """Return an ensemble of the selected trees, which shares this one's arrays."""
        subset = object.__new__(TreeEnsemble)
        vars(subset).update(vars(self), roots=self.roots[is_selected])
        return subset

    def predict_probabilities(self, x: Floats) -> Floats:
        """Predict from C-contiguous float32 `x`. Raises ValueError if `x` is not finite."""
        row_count, feature_count = x.shape
        assert feature_count == self.feature_count
        if self._can_sweep and row_count >= _MIN_SWEEP_ROWS:
            scores = _compute_sweep_scores(x, self.nodes, self.votes, self.roots, self.class_count)
            roots = self.roots[:0]
        else:
            scores = np.zeros((row_count, self.class_count))
            roots = self.roots
        if not _predict_rows(x, self._nodes, self._votes, roots, self.is_boosted, scores):
            raise ValueError("The features contain NaN or infinity.")
        return scores


def _flag_split_children(nodes: Array) -> Array:
    """Return `nodes` with two low bits in each split's feature that flag non-leaf children.

    A traversal then need not wait for the child to load from memory.
    """
    flagged = nodes.copy()
    is_split = nodes["child"] >= 0
    left, right = (is_split.take(nodes["child"] + side, mode="clip") for side in (0, 1))
    flagged["feature"] = np.where(
        is_split, 4 * nodes["feature"] + 2 * right + left, nodes["feature"]
    )
    return flagged


def _unpickle_ensemble(nodes: Array, votes: Array, roots: Ints, *arguments: Any) -> TreeEnsemble:
    """Copy the arrays, because read-only memory maps would trigger another compilation."""
    return TreeEnsemble(np.array(nodes), np.array(votes), np.array(roots), *arguments)


@compile_kernel
def _predict_rows(
    x: Floats, nodes: Ints, votes: Ints, roots: Ints, is_boosted: bool, scores: Floats
) -> bool:
    """Add the votes of the trees at `roots` to `scores`, and convert those to probabilities.

    Returns whether `x` is finite. Validation and buffer allocation are in the kernel because in
    Python they would take longer than predicting one row.
    """
    is_finite, flat_x = True, x.reshape(-1)
    for index in range(len(flat_x)):
        is_finite &= abs(flat_x[index]) < np.inf
    buffers = (
        allocate_stack(_MAX_TRAVERSALS),
        allocate_stack(_MAX_TRAVERSALS),
        allocate_stack(_MAX_TRAVERSALS),
    )
    # A batch of rows stays in the CPU cache while the trees are applied, a few at a time.
    for start in range(0, len(x), _MAX_TRAVERSALS):
        stop = min(start + _MAX_TRAVERSALS, len(x))
        trees_per_batch = _MAX_TRAVERSALS // (stop - start)
        for tree in range(0, len(roots), trees_per_batch):
            batch_roots = roots[tree : tree + trees_per_batch]
            _add_votes(x[start:stop], nodes, votes, batch_roots, buffers, scores[start:stop])
    for row in range(len(scores)):
        max_score, total = -np.inf, 0.0
        for label in range(scores.shape[1]):
            max_score = max(max_score, scores[row, label])
        for label in range(scores.shape[1]):
            scores[row, label] = (
                np.exp(scores[row, label] - max_score) if is_boosted else scores[row, label]
            )
            total += scores[row, label]
        scale = 1 / total
        for label in range(scores.shape[1]):
            scores[row, label] *= scale
    return is_finite


@compile_inline
def _add_votes(
    x: Floats, nodes: Ints, votes: Ints, roots: Ints, buffers: Any, scores: Floats
) -> None:
    """Advance all traversals one level at a time, without branches, until each reaches a leaf.

    Indices are unsigned to avoid Numba's check for negative indices.
    """
    thresholds = nodes.view(np.float32)
    values = votes.view(np.float32)
    flat_x = x.reshape(-1)
    current_nodes, row_offsets, active = buffers
    one, two, three = np.uint64(1), np.uint64(2), np.uint64(3)
    active_count = np.uint64(0)
    for tree in range(len(roots)):
        for row in range(len(x)):
            traversal = np.uint64(tree * len(x) + row)
            current_nodes[traversal] = roots[tree]
            row_offsets[traversal] = row * x.shape[1]
            active[active_count] = traversal
            active_count += np.uint64(nodes[3 * roots[tree] + 2] >= 0)
    while active_count:
        remaining_count = np.uint64(0)
        for index in range(active_count):
            traversal = active[index]
            node = three * current_nodes[traversal]
            flagged = np.uint32(nodes[node])
            value = flat_x[row_offsets[traversal] + (flagged >> two)]
            side = np.uint64(value > thresholds[node + one])
            child = np.uint32(nodes[node + two]) + side
            prefetch(nodes, three * child)
            current_nodes[traversal], active[remaining_count] = child, traversal
            remaining_count += flagged >> side & one
        active_count = remaining_count
    for tree in range(len(roots)):
        for row in range(len(x)):
            node = three * current_nodes[np.uint64(tree * len(x) + row)]
            vote = two * np.uint32(~nodes[node + two])
            for _ in range(nodes[node]):
                scores[np.uint64(row), np.uint32(votes[vote])] += values[vote + one]
                vote += two


def _compute_sweep_scores(
    x: Floats, nodes: Array, votes: Array, roots: Ints, class_count: int
) -> Floats:
    """Return the scores of small boosted trees, evaluating each split on a batch of rows.

    This makes more comparisons than traversal does, but they are all vectorised. Each tree's nodes
    must be contiguous, and all its leaves must vote for one class.
    """
    node_votes = votes[np.where(nodes["child"] < 0, ~nodes["child"], 0)]
    stops = np.append(roots[1:], np.int32(len(nodes)))
    trees = np.column_stack([roots, stops, node_votes["label"][stops - 1]])
    values = node_votes["value"].astype(float)
    scores = np.empty((len(x), class_count))
    for start in range(0, len(x), _SWEEP_BATCH_ROWS):
        columns = np.ascontiguousarray(x[start : start + _SWEEP_BATCH_ROWS].T)
        row_count = columns.shape[1]
        sums = np.zeros((class_count, row_count))
        _sweep_trees(columns, nodes, values, trees, np.empty(row_count, np.uint32), sums)
        scores[start : start + row_count] = sums.T
    return scores


@compile_kernel
def _sweep_trees(
    columns: Floats, nodes: Array, values: Floats, trees: Ints, current_nodes: Array, sums: Floats
) -> None:
    for root, stop, label in trees:
        for row in range(len(current_nodes)):
            current_nodes[row] = root
        for node in range(root, stop):
            if nodes[node].child >= 0:
                column, threshold = columns[nodes[node].feature], nodes[node].threshold
                parent, left = np.uint32(node), np.uint32(nodes[node].child)
                for row in range(len(current_nodes)):
                    child = np.uint32(left + np.uint32(column[row] > threshold))
                    current_nodes[row] = (
                        child if current_nodes[row] == parent else current_nodes[row]
                    )
        class_sums = sums[label]
        for row in range(len(current_nodes)):
            class_sums[row] += values[current_nodes[row]]
