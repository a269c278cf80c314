"""A party's rows as safetensors, so that a restart cannot change what a run learns from."""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy

from fedids.data.site_data import Part, SiteData
from fedids.features.rows import StoredRows
from fedids.files import write_atomically
from fedids.storage.arrays import Stored, batches, mapped
from fedids.storage.scratch import Scratch, writing_rows

_PARTS: dict[Part, str] = {"training": "fit", "validation": "held", "test": "test"}
_KINDS = {"labels": "I64", "numbers": "F32", "codes": "I16", "behaviours": "U8"}
_DTYPES = {"I64": "<i8", "F32": "<f4", "I16": "<i2", "U8": "u1"}


def pack_rows(data: SiteData) -> bytes:
    return b"".join(_content(data))


def unpack_rows(content: bytes) -> SiteData:
    return _site_data(safetensors.numpy.load(content), Scratch())


def save_rows(path: Path, data: SiteData) -> None:
    with writing_rows(path.parent):
        write_atomically(path, _content(data), secret=True)


def open_rows(path: Path, scratch: Scratch) -> SiteData:
    """The rows stay in the file. safetensors checks it, and would then read each array whole."""
    with safetensors.safe_open(path, "numpy"), path.open("rb") as file:
        header, start = json.loads(file.read(int.from_bytes(file.read(8), "little"))), file.tell()
    arrays = {
        name: mapped(path, start + entry["data_offsets"][0], np.dtype(_DTYPES[entry["dtype"]]), tuple(entry["shape"]))
        for name, entry in header.items()
        if name != "__metadata__"
    }
    return _site_data(arrays, scratch)


def _content(data: SiteData) -> Iterator[bytes]:
    """The file, a batch at a time. safetensors itself writes only arrays that are all in memory."""
    arrays: dict[str, Stored] = {
        f"{stored}.{name}": getattr(getattr(data, part), name)
        for name in ("labels", "numbers", "codes")
        for part, stored in _PARTS.items()
    }
    if data.behaviours is not None:
        arrays["behaviours"] = np.frombuffer(json.dumps(sorted(data.behaviours)).encode(), np.uint8)
    kinds, header, end = {name: _KINDS[name.rpartition(".")[2]] for name in arrays}, {}, 0
    for name, array in arrays.items():
        start, end = end, end + math.prod(array.shape) * np.dtype(_DTYPES[kinds[name]]).itemsize
        header[name] = {"dtype": kinds[name], "shape": array.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    yield len(text).to_bytes(8, "little") + text
    for name, array in arrays.items():
        yield from (batch.astype(_DTYPES[kinds[name]], copy=False).tobytes() for batch in batches(array))


def _site_data(arrays: Mapping[str, Stored], scratch: Scratch) -> SiteData:
    def rows(part: str) -> StoredRows:
        labels = np.concatenate([batch.astype(np.int16) for batch in batches(arrays[f"{part}.labels"])])
        return StoredRows(arrays[f"{part}.numbers"], arrays[f"{part}.codes"], labels)

    behaviours = frozenset(json.loads(arrays["behaviours"][:].tobytes())) if "behaviours" in arrays else None
    return SiteData(*map(rows, _PARTS.values()), behaviours=behaviours, scratch=scratch)
