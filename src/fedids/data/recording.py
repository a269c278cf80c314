"""Traffic that was read once and is needed again."""

from collections.abc import Iterator

from fedids.storage.frames import Frames, FrameWriter
from fedids.storage.scratch import Scratch
from fedids.traffic.records import Records


class Recording:
    """Batches of records just as they came, since a pipe cannot be read twice."""

    def __init__(self, scratch: Scratch) -> None:
        self._writers = [FrameWriter(scratch) for _ in Records()]

    def add(self, records: Records) -> None:
        for writer, table in zip(self._writers, records, strict=True):
            writer.add(table)

    @property
    def flows(self) -> Frames:
        return self._writers[0].frames

    def __iter__(self) -> Iterator[Records]:
        return map(Records, *(writer.frames for writer in self._writers))
