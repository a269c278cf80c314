"""Long messages travel in chunks, so that one on a slow line is not taken for silence."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from fedids.errors import FedidsError

CHUNK_BYTES = 1 << 18
LARGEST_BYTES = 1 << 30
LARGEST_FROM_SITE_BYTES = 1 << 28

Topic = Literal["ask", "answer", "beat"]


class Header(NamedTuple):
    """This is chunk `number` of so many `chunks`. An answer has the `request_id` of its request."""

    topic: Topic
    request_id: str
    number: int
    chunks: int


def split(topic: Topic, request_id: str, content: bytes, limit: int) -> Iterator[tuple[Header, bytes]]:
    if len(content) > limit:
        raise FedidsError(
            f"A message of {len(content) >> 20:,} MiB is past the limit of {limit >> 20:,} MiB. "
            "Use a smaller network, or fewer rows at the coordinator."
        )
    starts = range(0, len(content) or 1, CHUNK_BYTES)
    for number, start in enumerate(starts):
        yield Header(topic, request_id, number, len(starts)), content[start : start + CHUNK_BYTES]


@dataclass
class Reassembly:
    """One connection's unfinished message. There is never a second, and it never passes `limit` bytes."""

    limit: int
    _expected: Header | None = None
    _chunks: list[bytes] = field(default_factory=list)

    def add(self, header: Header, chunk: bytes) -> bytes | None:
        """The message, if this completes it. A chunk out of order discards what came before it."""
        if header != self._expected:
            self._expected, self._chunks = None, []
            if header.number or not 0 < header.chunks <= self.limit // CHUNK_BYTES:
                return None
        self._chunks.append(chunk[:CHUNK_BYTES])
        self._expected = header._replace(number=header.number + 1)
        if len(self._chunks) < header.chunks:
            return None
        chunks, self._chunks, self._expected = self._chunks, [], None
        return b"".join(chunks)
