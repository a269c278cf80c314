"""Records from a Linux interface: the kernel fills a ring with frames, which are read as those of a file are."""

import ctypes
import logging
import mmap
import select
import socket
import struct
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from threading import Event

import numpy as np

from fedids.errors import FedidsError
from fedids.traffic.order import EventOrder
from fedids.traffic.packets.decoder import HARMLESS
from fedids.traffic.packets.frames import Frames, runs
from fedids.traffic.packets.links import ETHERNET, RAW_IP
from fedids.traffic.packets.reader import PacketReader
from fedids.traffic.records import Records

ANY = "any"

# From linux/if_packet.h and its neighbours; see packet(7).
_SOL_PACKET, _ADD_MEMBERSHIP, _RX_RING, _STATISTICS, _VERSION = 263, 1, 5, 6, 10
_TPACKET_V3, _PROMISCUOUS, _ATTACH_FILTER, _BPF_RETURN, _ALL_PROTOCOLS, _OUTGOING = 2, 1, 26, 6, 3, 4
_ETHERNET_DEVICE, _LOOPBACK_DEVICE, _IP_TYPES = 1, 772, (0x0800, 0x86DD)
_BLOCK_STATUS_AT, _BLOCK_HEADER, _WORD = 8, struct.Struct("12x3I"), struct.Struct("I")
_FRAME_HEADER = np.dtype(
    {
        "names": ["seconds", "nanoseconds", "captured", "length", "link", "network", "ether_type", "device", "way"],
        "formats": ["u4", "u4", "u4", "u4", "u2", "u2", ">u2", "u2", "u1"],
        "offsets": [4, 8, 12, 16, 24, 26, 50, 56, 58],
    }
)

_SNAP_BYTES = 9216
"""A whole jumbo frame. Only what the kernel merged from several segments is longer."""
_BLOCK_BYTES, _BLOCKS = 1 << 17, 512
_HANDOVER_S = 0.1
"""The kernel hands over a block after this long, full or not."""
_TICK_S = 0.5
_log = logging.getLogger(__name__)


class Interface:
    """Capture on one interface, or on all for "any". Nothing is sent."""

    def __init__(self, name: str) -> None:
        if sys.platform != "linux":
            raise FedidsError("Live capture needs Linux. Capture with tcpdump or Zeek, and give fedids the file.")
        self.name, self.is_idle, self.backlog_until = name, True, -np.inf
        self._index = _index_of(name)
        self._reader = PacketReader()
        self._counts: Counter[str] = Counter()
        self._next_block = 0
        self._has_noted_copies = self._has_noted_unseen = False

    def place(self) -> None:
        """Packets cannot be read again."""

    def flush(self) -> Records:
        """The last batch has left nothing behind."""
        return Records()

    def counts(self) -> Counter[str]:
        """Totals since the start."""
        reader = self._reader
        unreadable = sum(count for cause, count in reader.skipped.items() if cause not in HARMLESS)
        return self._counts + Counter(packets=reader.packets, evictions=reader.meter.evictions, unreadable=unreadable)

    def batches(self, stop: Event) -> Iterator[Records]:
        """The records that fall due, twice a second even if there are none. After `stop`, all that are still open."""
        order = EventOrder()
        with ExitStack() as stack:
            tap, ring = self._open(stack)
            yield Records()
            stopped_at, now = np.inf, 0.0
            while now < stopped_at:
                if stop.is_set():
                    stopped_at = min(stopped_at, time.time())
                blocks, is_drained = self._collect(tap, ring)
                self._read(blocks)
                # With a backlog the wall clock would end flows whose packets still wait in the ring.
                now = time.time() - 2 * _HANDOVER_S if is_drained else max(self._reader.now, now)
                self._counts["drops"] += struct.unpack("3I", tap.getsockopt(_SOL_PACKET, _STATISTICS, 12))[1]
                yield order.push(self._reader.take(now), now)
                if not blocks and _indexes().get(self.name) != self._index:
                    break
        yield Records.concat([order.push(self._reader.flush()), order.flush()])
        if not stop.is_set():
            raise FedidsError(f"The interface {self.name} was removed. Start again once it is back.")

    def _read(self, blocks: list[bytes]) -> None:
        self._reader.add(_frames(blocks))
        if self._reader.duplicates and not self._has_noted_copies:
            self._has_noted_copies = True
            _log.info(f"{self.name} delivers some packets more than once, as mirrors and routers do. Each counts once.")
        if not self._has_noted_unseen and (unseen := self._reader.commands.note()):
            self._has_noted_unseen = True
            _log.info(f"{self.name}: {unseen}")

    def _open(self, stack: ExitStack) -> tuple[socket.socket, mmap.mmap]:
        try:
            # With protocol 0, nothing arrives before the socket is bound to its interface.
            protocol = socket.htons(_ALL_PROTOCOLS) if self.name == ANY else 0
            tap = stack.enter_context(socket.socket(socket.AF_PACKET, socket.SOCK_RAW, protocol))
        except PermissionError as error:
            raise FedidsError(
                f"Capturing on {self.name} needs the capability CAP_NET_RAW. "
                "Run as root, or as a service with AmbientCapabilities=CAP_NET_RAW."
            ) from error
        snap = ctypes.create_string_buffer(struct.pack("HBBI", _BPF_RETURN, 0, 0, _SNAP_BYTES))
        tap.setsockopt(socket.SOL_SOCKET, _ATTACH_FILTER, struct.pack("HP", 1, ctypes.addressof(snap)))
        tap.setsockopt(_SOL_PACKET, _VERSION, _TPACKET_V3)
        shape = (_BLOCK_BYTES, _BLOCKS) * 2
        tap.setsockopt(_SOL_PACKET, _RX_RING, struct.pack("7I", *shape, int(_HANDOVER_S * 1000), 0, 0))
        if self.name != ANY:
            tap.bind((self.name, _ALL_PROTOCOLS))
            tap.setsockopt(_SOL_PACKET, _ADD_MEMBERSHIP, struct.pack("iHH8x", self._index, _PROMISCUOUS, 0))
        return tap, stack.enter_context(mmap.mmap(tap.fileno(), _BLOCK_BYTES * _BLOCKS))

    def _collect(self, tap: socket.socket, ring: mmap.mmap) -> tuple[list[bytes], bool]:
        """Copy out blocks for one tick or until there are many, and say whether the ring is empty."""
        blocks: list[bytes] = []
        deadline = time.monotonic() + _TICK_S
        while len(blocks) < _BLOCKS // 4:
            at = self._next_block * _BLOCK_BYTES
            if _WORD.unpack_from(ring, at + _BLOCK_STATUS_AT)[0] & 1:
                blocks.append(ring[at : at + _BLOCK_HEADER.unpack_from(ring, at)[2]])
                _WORD.pack_into(ring, at + _BLOCK_STATUS_AT, 0)
                self._next_block = (self._next_block + 1) % _BLOCKS
            elif (left_s := deadline - time.monotonic()) > 0:
                # A link that went down leaves an error, which would end every wait at once until it is read.
                tap.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
                select.select([tap], [], [], left_s)
            else:
                return blocks, True
        return blocks, False


def _indexes() -> dict[str, int]:
    return {name: index for index, name in socket.if_nameindex()} | {ANY: 0}


def _index_of(name: str) -> int:
    if name not in (indexes := _indexes()):
        raise FedidsError(f"There is no interface {name}. Choose among {', '.join(indexes)}.")
    return indexes[name]


def _frames(blocks: list[bytes]) -> Frames:
    """The frames in blocks of the ring, where each frame's header says how far off the next one is."""
    data, starts, base = b"".join(blocks) + bytes(_FRAME_HEADER.itemsize), [], 0
    words = memoryview(data)[: len(data) // 4 * 4].cast("I")
    for block in blocks:
        count, first, _ = _BLOCK_HEADER.unpack_from(block)
        at = base + first
        for _ in range(count):
            starts.append(at)
            at += words[at >> 2]
        base += len(block)
    places = np.array(starts, np.int64)
    header = runs(data, places, _FRAME_HEADER.itemsize).view(_FRAME_HEADER)[:, 0]
    is_ethernet = np.isin(header["device"], (_ETHERNET_DEVICE, _LOOPBACK_DEVICE))
    # Loopback shows each packet twice, as it leaves and as it arrives.
    is_copy = (header["device"] == _LOOPBACK_DEVICE) & (header["way"] == _OUTGOING)
    keep = ~is_copy & (is_ethernet | np.isin(header["ether_type"], _IP_TYPES))
    header, places, is_ethernet = header[keep], places[keep], is_ethernet[keep]
    skipped = np.where(is_ethernet, 0, header["network"].astype(np.int64) - header["link"])
    return Frames(
        data,
        offset=places + header["link"] + skipped,
        captured=header["captured"] - skipped,
        wire_length=header["length"] - skipped,
        link_type=np.where(is_ethernet, ETHERNET, RAW_IP),
        time=header["seconds"] + header["nanoseconds"] / 1e9,
    )
