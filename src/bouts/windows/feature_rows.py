"""Windows from a table of precomputed features, one per row."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
from pydantic import Field

from bouts.data.recordings import Chunk, Recording
from bouts.stage import StageState
from bouts.windows.base import Segment, WindowBatch, Windower, WindowTimes


class FeatureTableWindower(Windower):
    """A row lasts until the next. Its features share input with `overlap_count` earlier rows."""

    NAME = "feature_table_windower"
    INPUT = "samples"
    OUTPUT = "feature_rows"
    NEEDS_RECORDING = True

    overlap_count: int = Field(default=0, ge=0)

    def create_state(self, recording: Recording | None = None) -> StageState:
        assert recording is not None
        return _FeatureTableState(recording.step_ns or 1, self.overlap_count)

    def explain_no_windows(self, recording: Recording, max_segment_ns: int) -> str | None:
        return f"{recording.display_name} has no row with a number in every column."


class _FeatureTableState(StageState):
    def __init__(self, step_ns: int, overlap_count: int) -> None:
        self._step_ns, self._overlap_count = step_ns, overlap_count
        self._chunks: list[Chunk] = []

    def push(self, chunk: Chunk, /) -> Iterable[WindowBatch]:
        if len(chunk.time_ns):
            self._chunks.append(chunk)
        return ()

    def close(self) -> Iterator[WindowBatch]:
        if not self._chunks:
            return
        time_ns, features = map(np.concatenate, zip(*self._chunks, strict=True))
        self._chunks = []
        gap_ends = np.flatnonzero(np.diff(time_ns) > 1.5 * self._step_ns) + 1
        for start, stop in pairwise([0, *gap_ends, len(time_ns)]):
            start_ns = time_ns[start:stop]
            end_ns = np.append(start_ns[1:], start_ns[-1] + self._step_ns)
            times = WindowTimes(
                start_ns=start_ns,
                end_ns=end_ns,
                anchor_ns=start_ns + (end_ns - start_ns) // 2,
                label_start_ns=start_ns,
                label_end_ns=end_ns,
                # The added nanosecond keeps rows that only touch from counting as overlapping.
                context_start_ns=start_ns - self._overlap_count * self._step_ns + 1,
                decided_ns=end_ns,
            )
            yield WindowBatch(
                times=times,
                segment=Segment(int(start_ns[0]), int(end_ns[-1])),
                samples=features[start:stop],
                start_indices=np.arange(stop - start),
            )
