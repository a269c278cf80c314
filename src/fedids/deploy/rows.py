"""A party's parted rows as bytes, so that a restart cannot change what a run learns from."""

from dataclasses import fields

import safetensors.numpy

from fedids.data.site_data import Part, SiteData
from fedids.features.rows import Rows
from fedids.federation.checkpoint import pack_state

_ARRAYS = [array.name for array in fields(Rows)]
_STORED_PARTS: dict[Part, str] = {"training": "fit", "validation": "held", "test": "test"}


def pack_rows(data: SiteData) -> bytes:
    parts = {stored: getattr(data, part) for part, stored in _STORED_PARTS.items()}
    return pack_state({f"{part}.{name}": getattr(rows, name) for part, rows in parts.items() for name in _ARRAYS})


def unpack_rows(content: bytes) -> SiteData:
    arrays = safetensors.numpy.load(content)
    return SiteData(*(Rows(*(arrays[f"{part}.{name}"] for name in _ARRAYS)) for part in _STORED_PARTS.values()))
