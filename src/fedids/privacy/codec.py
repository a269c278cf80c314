"""Fixed point: arrays become unsigned integers in lanes wide enough that no total overflows."""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fedids.errors import FedidsError
from fedids.privacy.layout import Abstain, Arrays, Field, Layout
from fedids.privacy.policy import Mode

Vector = NDArray[np.uint8]
"""Every lane of a layout as little-endian words: the 64-bit ones, then the 32-bit ones."""

Words = NDArray[np.uint32 | np.uint64]


@dataclass(frozen=True)
class Lanes:
    """Where one field lies in a vector. A lane holds its scaled value plus `offset`, from 0 to `span`."""

    name: str
    field: Field
    offset: int
    span: int
    bits: int
    place: slice

    @cached_property
    def count(self) -> int:
        return math.prod(self.field.shape)

    def words(self, vector: Vector) -> Words:
        """A view, through which the vector can be written."""
        return vector[self.place].view(f"<u{_word_bytes(self.bits)}")


class Codec:
    """Turns the arrays of up to `sites` sites into vectors, and the sum of those back into arrays."""

    def __init__(self, layout: Layout, sites: int) -> None:
        check_layout(layout, sites)
        self._shapes = {name: field.shape for name, field in layout.items()}
        self.lanes: list[Lanes] = []
        self.size = self._wide_size = 0
        # Widest first, which keeps the 64-bit words together and aligned.
        for name, field in sorted(layout.items(), key=lambda item: (-_span(item[1]), item[0])):
            span = _span(field)
            bits = max(1, (sites * span).bit_length())
            place = slice(self.size, self.size + math.prod(field.shape) * _word_bytes(bits))
            self.lanes.append(Lanes(name, field, span - _limit(field), span, bits, place))
            self.size = place.stop
            if bits > 32:
                self._wide_size = self.size

    @cached_property
    def fingerprint(self) -> bytes:
        """Equal exactly when two codecs give their vectors the same meaning."""
        described = [
            (
                lanes.name,
                [*map(int, lanes.field.shape)],
                lanes.field.fraction_bits,
                lanes.offset,
                lanes.span,
                lanes.bits,
            )
            for lanes in self.lanes
        ]
        return hashlib.sha256(repr(described).encode()).digest()

    def zeros(self) -> Vector:
        return np.zeros(self.size, np.uint8)

    def encode(self, arrays: Arrays) -> Vector | Abstain:
        """Round to the nearest step, or say why not. Arrays that do not match the layout raise ValueError."""
        if {name: np.shape(array) for name, array in arrays.items()} != self._shapes:
            raise ValueError("the arrays' names or shapes differ from their layout")
        vector = self.zeros()
        for lanes in (lanes for lanes in self.lanes if lanes.count):
            field, values = lanes.field, np.asarray(arrays[lanes.name], np.float64).ravel()
            lowest, highest = values.min(), values.max()
            if not math.isfinite(lowest) or not math.isfinite(highest):
                return Abstain.NOT_FINITE
            if highest > field.bound or lowest < (-field.bound if field.signed else 0):
                return Abstain.OUT_OF_RANGE
            values = values * 2.0**field.fraction_bits
            # Processors turn floats into 32-bit integers several at a time, and into wider ones singly.
            steps = np.rint(values, out=values).astype(np.int32 if lanes.span < 2**31 else np.int64)
            words = lanes.words(vector)
            words[:] = steps
            words += lanes.offset
        return vector

    def words(self, vector: Vector | bytes | bytearray) -> tuple[Words, Words]:
        """Views of a vector's wide and narrow words. Vectors add word by word, each modulo its own size."""
        octets = np.frombuffer(vector, np.uint8, self.size)
        return octets[: self._wide_size].view("<u8"), octets[self._wide_size :].view("<u4")

    def sum(self, vectors: Iterable[bytes], source: "Codec") -> Vector:
        """Add up the vectors of a codec with the same layout, whose lanes may be narrower."""
        total = self.zeros()
        fields = [(own.words(total), sent) for own, sent in zip(self.lanes, source.lanes, strict=True) if sent.count]
        for vector in (np.frombuffer(vector, np.uint8) for vector in vectors):
            for words, lanes in fields:
                np.add(words, lanes.words(vector), out=words)
        return total

    def decode(self, vector: Vector, contributors: int) -> Arrays | None:
        """The float64 totals, or None if that many values within bounds cannot add up to this vector."""
        totals = {}
        for lanes in self.lanes:
            words = lanes.words(vector)
            if int(words.max(initial=0)) > contributors * lanes.span:
                return None
            steps = (words - np.uint64(contributors * lanes.offset)).view(np.int64)
            totals[lanes.name] = (steps * 2.0**-lanes.field.fraction_bits).reshape(lanes.field.shape)
        return totals


def codec_for(mode: Mode, fields: Iterable[tuple[str, Field]], sites: int) -> Codec:
    """The codec of the sites' vectors. Those in the clear are widened as they are added, and need no room to spare."""
    return Codec(dict(fields), 1 if mode == "none" else sites)


def check_layout(layout: Layout, sites: int) -> None:
    """Refuse a layout whose total over `sites` sites could pass 64 bits."""
    for name, field in layout.items():
        if sites * _limit(field) >= 2**63:
            raise FedidsError(
                f"The sum '{name}' could overflow with {sites:,} sites: "
                f"its bound and precision allow at most {(2**63 - 1) // _limit(field):,}. Use fewer sites."
            )


def _limit(field: Field) -> int:
    return math.ceil(math.ldexp(field.bound, field.fraction_bits))


def _span(field: Field) -> int:
    return _limit(field) * (2 if field.signed else 1)


def _word_bytes(bits: int) -> int:
    return 8 if bits > 32 else 4
