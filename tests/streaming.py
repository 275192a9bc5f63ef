"""Helpers for comparing a stream's output with that of `Model.predict`."""

from itertools import pairwise

import polars as pl


def predict_by_stream(model, chunks):
    """Push `chunks` into a new stream, close it, and return all its bouts."""
    stream = model.stream()
    return pl.concat([*map(stream.push, chunks), stream.close()])


def split_frame(frame, split_indices):
    """Divide `frame` at `split_indices`. A repeated index gives an empty chunk."""
    edges = [0, *sorted(split_indices), len(frame)]
    return [frame[start:stop] for start, stop in pairwise(edges)]
