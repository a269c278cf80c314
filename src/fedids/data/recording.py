"""Traffic that was read once and is needed again."""

import weakref
from collections.abc import Iterator
from io import BytesIO
from tempfile import TemporaryFile

import polars as pl

from fedids.traffic.records import Records


class Recording:
    """Batches of records in a nameless temporary file: a pipe cannot be read twice, and commands can fill memory."""

    def __init__(self) -> None:
        self._file = TemporaryFile()  # noqa: SIM115
        self._sizes: list[list[int]] = []
        weakref.finalize(self, self._file.close)

    def add(self, records: Records) -> None:
        self._sizes.append([self._file.write(_packed(table)) for table in records])

    def __len__(self) -> int:
        return len(self._sizes)

    def __iter__(self) -> Iterator[Records]:
        self._file.seek(0)
        for sizes in self._sizes:
            yield Records(*(pl.read_ipc(self._file.read(size)) for size in sizes))


def _packed(table: pl.DataFrame) -> bytes:
    content = BytesIO()
    table.write_ipc(content, compression="lz4")
    return content.getvalue()
