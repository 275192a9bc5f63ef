"""The Markov chain of hidden states: filtering, smoothing and Viterbi decoding (Rabiner, 1989).

Each pass rewrites one table of shape (steps, states) in place, from log densities to filtered and
then smoothed probabilities. Its rows are padded to a multiple of LANES by repeating the last state.
`boundaries` holds the first row of each sequence, followed by the row count.
"""

from collections.abc import Mapping

import numpy as np

from bouts.core.arrays import Array, Floats, Ints
from bouts.core.jit import compile_inline, compile_kernel
from bouts.core.simd import (
    LANES,
    allocate_aligned,
    allocate_aligned_zeros,
    broadcast,
    load,
    maximum,
    reduce_max,
    reduce_sum,
    round_up_to_lanes,
    store,
)

# The minimum ratio of a state's density to the highest density of the step, so that probabilities
# stay finite when only an unreachable state explains a step.
_MIN_DENSITY_RATIO = 1e-300
_MIN_LOG_DENSITY_RATIO = float(np.log(_MIN_DENSITY_RATIO))
_BLOCK_CELLS = 1 << 15  # a block stays in the CPU cache between passes

MAX_LAG_STEPS = 1000


def allocate_table(step_count: int, state_count: int) -> Floats:
    width = round_up_to_lanes(state_count)
    return allocate_aligned(step_count * width).reshape(step_count, width)


def pad_to_lanes(values: Floats) -> Floats:
    """Copy `values` of shape (steps, states) into an aligned, padded table."""
    table = allocate_table(*values.shape)
    table[:, : values.shape[1]], table[:, values.shape[1] :] = values, values[:, -1:]
    return table


class Chain:
    """`start` holds the initial probabilities, and `transitions[i, j]` is P(j | i)."""

    def __init__(self, start: Floats, transitions: Floats) -> None:
        self.start = start
        self.transitions = transitions
        self.state_count = len(start)
        width = round_up_to_lanes(self.state_count)
        # The start probabilities are stored as the transitions from one extra state.
        self._outgoing = allocate_aligned_zeros((self.state_count + 1) * width).reshape(-1, width)
        self._outgoing[:-1, : self.state_count] = transitions
        self._outgoing[-1, : self.state_count] = start
        self._incoming = allocate_aligned_zeros(self.state_count * width).reshape(-1, width)
        self._incoming[:, : self.state_count] = transitions.T

    @classmethod
    def parse(cls, start: Array, transitions: Array) -> "Chain":
        """Return a validated chain. Raises ValueError on invalid shapes or probabilities."""
        start, transitions = np.array(start, float), np.array(transitions, float)
        if start.ndim != 1 or transitions.shape != 2 * start.shape:
            raise ValueError("the transitions must have the shape (states, states)")
        rows = np.vstack([start, transitions])
        if not ((rows >= 0).all() and np.allclose(rows.sum(axis=1), 1)):
            raise ValueError("the start and each row of the transitions must add up to 1")
        return cls(start, transitions)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "Chain":
        return cls.parse(arrays["start"], arrays["transitions"])

    def to_arrays(self) -> dict[str, Array]:
        return {"start": self.start, "transitions": self.transitions}

    def filter(self, table: Floats, boundaries: Ints, start_row: int = 0) -> float:
        """Convert log densities from `start_row` on to filtered probabilities, in place.

        Returns the log-likelihood of those rows.
        """
        block_rows = max(_BLOCK_CELLS // table.shape[1], 1)
        log_likelihood = 0.0
        for row in range(start_row, len(table), block_rows):
            block = table[row : row + block_rows]
            log_likelihood += _subtract_row_maxima(block)
            np.exp(block, out=block)
            likelihoods = self.filter_likelihoods(table, boundaries, row, row + len(block))
            log_likelihood += np.log(likelihoods).sum()
        return float(log_likelihood)

    def filter_likelihoods(
        self, table: Floats, boundaries: Ints, start_row: int, stop_row: int
    ) -> Floats:
        """Convert the likelihoods in `table[start_row:stop_row]` to filtered probabilities.

        Returns the likelihood of each row given the rows before it.
        """
        normalizers = np.empty(stop_row - start_row)
        _run_forward(
            table,
            boundaries[boundaries.searchsorted(start_row) :],
            start_row,
            self._outgoing,
            normalizers,
        )
        return normalizers

    def smooth(self, table: Floats, boundaries: Ints) -> Floats:
        """Smooth the filtered probabilities in place; return the expected transition counts."""
        transition_sums = allocate_aligned_zeros(self._incoming.size).reshape(self._incoming.shape)
        _run_backward(
            table,
            boundaries,
            self._outgoing,
            self._incoming,
            allocate_aligned(table.shape[1]),
            transition_sums,
        )
        return transition_sums[:, : self.state_count] * self.transitions

    def smooth_lagged(self, table: Floats, boundaries: Ints, lag: int, stop_row: int) -> Floats:
        """Return fixed-lag smoothed probabilities for the filtered rows before `stop_row`.

        Each row is conditioned on up to `lag` later steps of its sequence.
        """
        smoothed = allocate_table(stop_row, self.state_count)
        _run_lagged_backward(
            table,
            boundaries,
            lag,
            self._outgoing,
            self._incoming,
            allocate_aligned(table.shape[1]),
            smoothed,
        )
        return smoothed[:, : self.state_count]

    def find_best_path(self, table: Floats, boundaries: Ints) -> tuple[float, Ints]:
        """Return the Viterbi path's log probability and states. Overwrites the log densities."""
        path = np.empty(len(table), np.int64)
        with np.errstate(divide="ignore"):
            return _run_viterbi(table, boundaries, np.log(self._outgoing), path), path

    def sample(self, step_count: int, rng: np.random.Generator) -> Ints:
        path = np.empty(step_count, np.int64)
        _sample_path(
            self._outgoing[:, : self.state_count].cumsum(axis=1), rng.random(step_count), path
        )
        return path


@compile_kernel
def _subtract_row_maxima(table: Floats) -> float:
    """Subtract each row's maximum from it, and return the sum of the maxima."""
    width, maxima_sum = table.shape[1], 0.0
    for offset in range(0, table.size, width):
        lane_maxima = load(table, offset)
        for index in range(offset + LANES, offset + width, LANES):
            lane_maxima = maximum(load(table, index), lane_maxima)
        row_max = reduce_max(lane_maxima)
        for index in range(offset, offset + width, LANES):
            store(table, index, maximum(load(table, index) - row_max, _MIN_LOG_DENSITY_RATIO))
        maxima_sum += row_max
    return maxima_sum


@compile_inline
def _multiply_row(
    flat_rows: Floats, offset: int, matrix: Floats, state_count: int, lane: int
) -> Floats:
    """Return LANES columns, from `lane`, of the row at `flat_rows[offset]` times `matrix`."""
    product = broadcast(0.0)
    for state in range(state_count):
        product += flat_rows[np.uint64(offset + state)] * load(
            matrix, state * matrix.shape[1] + lane
        )
    return product


@compile_kernel
def _run_forward(
    table: Floats, boundaries: Ints, start_row: int, outgoing: Floats, normalizers: Floats
) -> None:
    """Run the scaled forward pass. `boundaries` starts at or after `start_row`."""
    flat_table = table.reshape(-1)
    width = table.shape[1]
    state_count = len(outgoing) - 1
    sequence = 0
    for row in range(start_row, start_row + len(normalizers)):
        is_sequence_start = row == boundaries[sequence]
        offset = row * width
        lane_sums = broadcast(0.0)
        sequence += is_sequence_start
        for lane in range(0, width, LANES):
            if is_sequence_start:
                predicted = load(outgoing, state_count * width + lane)
            else:
                predicted = _multiply_row(flat_table, offset - width, outgoing, state_count, lane)
            joint = predicted * load(table, offset + lane)
            store(table, offset + lane, joint)
            lane_sums += joint
        normalizers[row - start_row] = normalizer = reduce_sum(lane_sums)
        for lane in range(0, width, LANES):
            store(table, offset + lane, load(table, offset + lane) / normalizer)


@compile_inline
def _compute_posterior_ratios(
    flat_table: Floats,
    offset: int,
    flat_smoothed: Floats,
    next_offset: int,
    outgoing: Floats,
    ratios: Floats,
) -> None:
    """Write the next step's smoothed probabilities divided by its predicted probabilities.

    A backward pass over these ratios needs no densities, and cannot overflow as Rabiner's beta can.
    """
    for lane in range(0, len(ratios), LANES):
        predicted = _multiply_row(flat_table, offset, outgoing, len(outgoing) - 1, lane)
        store(
            ratios,
            lane,
            load(flat_smoothed, next_offset + lane) / maximum(predicted, _MIN_DENSITY_RATIO),
        )


@compile_kernel
def _run_backward(
    table: Floats,
    boundaries: Ints,
    outgoing: Floats,
    incoming: Floats,
    ratios: Floats,
    transition_sums: Floats,
) -> None:
    flat_table = table.reshape(-1)
    state_count, width = incoming.shape
    for sequence in range(len(boundaries) - 1):
        for row in range(boundaries[sequence + 1] - 2, boundaries[sequence] - 1, -1):
            offset = row * width
            _compute_posterior_ratios(
                flat_table, offset, flat_table, offset + width, outgoing, ratios
            )
            for lane in range(0, width, LANES):
                lane_ratios = load(ratios, lane)
                for state in range(state_count):
                    index = state * width + lane
                    store(
                        transition_sums,
                        index,
                        load(transition_sums, index)
                        + flat_table[np.uint64(offset + state)] * lane_ratios,
                    )
            for lane in range(0, width, LANES):
                correction = _multiply_row(ratios, 0, incoming, state_count, lane)
                store(table, offset + lane, load(table, offset + lane) * correction)


@compile_kernel
def _run_lagged_backward(
    table: Floats,
    boundaries: Ints,
    lag: int,
    outgoing: Floats,
    incoming: Floats,
    ratios: Floats,
    smoothed: Floats,
) -> None:
    flat_table = table.reshape(-1)
    flat_smoothed = smoothed.reshape(-1)
    state_count, width = incoming.shape
    for sequence in range(len(boundaries) - 1):
        for row in range(boundaries[sequence], min(boundaries[sequence + 1], len(smoothed))):
            last_row = min(row + lag, boundaries[sequence + 1] - 1)
            result_offset = row * width
            for lane in range(0, width, LANES):
                store(smoothed, result_offset + lane, load(table, last_row * width + lane))
            for offset in range((last_row - 1) * width, result_offset - 1, -width):
                _compute_posterior_ratios(
                    flat_table, offset, flat_smoothed, result_offset, outgoing, ratios
                )
                for lane in range(0, width, LANES):
                    correction = _multiply_row(ratios, 0, incoming, state_count, lane)
                    store(smoothed, result_offset + lane, load(table, offset + lane) * correction)


@compile_kernel
def _run_viterbi(table: Floats, boundaries: Ints, log_outgoing: Floats, path: Ints) -> float:
    """Write the Viterbi path. Recomputing its backpointers is cheaper than storing all."""
    flat_table = table.reshape(-1)
    width = table.shape[1]
    state_count = len(log_outgoing) - 1
    log_probability = 0.0
    for sequence in range(len(boundaries) - 1):
        start_row, last_row = boundaries[sequence], boundaries[sequence + 1] - 1
        for row in range(start_row, last_row + 1):
            for lane in range(0, width, LANES):
                best = (
                    load(log_outgoing, state_count * width + lane)
                    if row == start_row
                    else broadcast(-np.inf)
                )
                for state in range(0 if row == start_row else state_count):
                    previous_score = flat_table[np.uint64((row - 1) * width + state)]
                    best = maximum(previous_score + load(log_outgoing, state * width + lane), best)
                store(table, row * width + lane, best + load(table, row * width + lane))
        next_state = 0
        for row in range(last_row, start_row - 1, -1):
            best_score, best_state = -np.inf, 0
            for state in range(state_count):
                score = flat_table[np.uint64(row * width + state)]
                score += (
                    0.0
                    if row == last_row
                    else log_outgoing[np.uint64(state), np.uint64(next_state)]
                )
                best_score, best_state = (
                    (score, state) if score > best_score else (best_score, best_state)
                )
            path[row] = next_state = best_state
            log_probability += best_score if row == last_row else 0.0
    return log_probability


@compile_kernel
def _sample_path(cumulative: Floats, uniform_draws: Floats, path: Ints) -> None:
    state = len(cumulative) - 1
    for step in range(len(path)):
        row, state = cumulative[state], 0
        while uniform_draws[step] * row[-1] >= row[state]:
            state += 1
        path[step] = state


class LaggedDecoder:
    """Streaming fixed-lag smoothing. A `lag` of 0 is the forward filter.

    The output is bit-identical for any chunking of the input.
    """

    def __init__(self, chain: Chain, lag: int) -> None:
        self._chain, self._lag = chain, lag
        # The filtered rows that await later steps, preceded by the last emitted row if
        # `_emitted_count` is 1.
        self._buffered: Floats = np.empty((0, chain.state_count))
        self._emitted_count = 0

    def push(self, likelihoods: Floats, is_last: bool = False) -> Floats:
        """Add positive `likelihoods` of shape (steps, states); return the newly final rows.

        `is_last` flushes the remaining rows, and the next step starts a new sequence.
        """
        table = pad_to_lanes(np.concatenate([self._buffered, likelihoods]))
        self._chain.filter_likelihoods(
            table, np.array([0, len(table)]), len(self._buffered), len(table)
        )
        start_row = self._emitted_count
        stop_row = len(table) if is_last else max(len(table) - self._lag, start_row)
        smoothed = self._chain.smooth_lagged(
            table, np.array([start_row, len(table)]), self._lag, stop_row
        )
        self._emitted_count = int(stop_row > 0 and not is_last)
        self._buffered = table[stop_row - self._emitted_count :, : self._chain.state_count].copy()
        return smoothed[start_row:]
