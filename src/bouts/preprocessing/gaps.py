"""Finding the intervals in which a recording, or one of its channels, has no values."""

from typing import NamedTuple

import numpy as np

from bouts.core.arrays import Bools, Floats, Ints
from bouts.data.recordings import Recording

_NO_SAMPLES = "no samples"


class Gap(NamedTuple):
    start_ns: int
    end_ns: int
    cause: str

    @property
    def duration_ns(self) -> int:
        return self.end_ns - self.start_ns


class GapFinder:
    """Finds the intervals without rows, and those whose rows are filler or incomplete."""

    def __init__(self, recording: Recording) -> None:
        self._step_ns, self._last_ns = recording.step_ns, recording.start_ns
        self._max_gap_ns = recording.default_max_gap_ns
        self._invalid_since_ns: int | None = None
        self._gaps: list[Gap] = []

    def add(self, time_ns: Ints, is_usable: Bools) -> None:
        before_ns = np.append(self._last_ns, time_ns[:-1])
        is_after_gap = time_ns - before_ns > self._max_gap_ns
        is_change = np.diff(is_usable, prepend=self._invalid_since_ns is None)
        for row in np.flatnonzero(is_after_gap | is_change):
            end_ns = int(before_ns[row]) + self._step_ns
            self._close_invalid_run(end_ns)
            if is_after_gap[row]:
                self._gaps.append(Gap(end_ns, int(time_ns[row]), _NO_SAMPLES))
            self._invalid_since_ns = None if is_usable[row] else int(time_ns[row])
        self._last_ns = int(time_ns[-1])

    def _close_invalid_run(self, end_ns: int) -> None:
        since_ns = self._invalid_since_ns
        if since_ns is not None and end_ns + self._step_ns - since_ns > self._max_gap_ns:
            self._gaps.append(Gap(since_ns, end_ns, "zeros or missing values"))

    def finish(self) -> list[Gap]:
        self._close_invalid_run(self._last_ns + self._step_ns)
        return self._gaps


class ChannelGapFinder:
    """Finds the intervals in which single channels lack values, while the rows are usable."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._finders: dict[int, GapFinder] = {}

    def add(self, time_ns: Ints, values: Floats, is_usable: Bools) -> None:
        """Process the next rows, whose `values` have all channels of the recording."""
        is_missing = ~np.isfinite(values)
        if is_missing.any():
            is_missing &= is_usable[:, None]
            for index in np.flatnonzero(is_missing.any(axis=0)).tolist():
                self._finders.setdefault(index, GapFinder(self._recording))
        for index, finder in self._finders.items():
            finder.add(time_ns, ~is_missing[:, index])

    def finish(self) -> dict[str, list[Gap]]:
        """Return the gaps of each channel that has any."""
        gaps = {
            self._recording.channels[index]: [g for g in finder.finish() if g.cause != _NO_SAMPLES]
            for index, finder in sorted(self._finders.items())
        }
        return {channel: items for channel, items in gaps.items() if items}
