"""A stream between two steps in one process."""

import pickle
from queue import Queue
from typing import Any

from streamdag.columnar import pickling
from streamdag.columnar.batch import Batch
from streamdag.runtime.frames import Frame


class FrameQueue:
    """Both ends of an in-memory stream. It never breaks, because a step that fails exits the process."""

    def __init__(self, max_frame_count: int = 0) -> None:
        """Create a queue of at most `max_frame_count` frames. With 0, it is unbounded and `send` never blocks."""
        self._frames = Queue[Batch | bytes](max_frame_count)

    def send(self, frame: Frame) -> None:
        if isinstance(frame, Batch):
            self._frames.put(Batch(dict(frame.columns), len(frame), frame.source, frame.lines, frame.row_ids))
        else:
            self._frames.put(pickling.dumps(frame))  # a copy, because each step modifies its descriptor in place

    def receive(self, *, skip_rows: bool = False) -> Any:
        frame = self._frames.get()
        return frame if isinstance(frame, Batch) else pickle.loads(frame)
