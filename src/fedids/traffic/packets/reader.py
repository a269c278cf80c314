"""From frames to records, for files and live capture alike."""

from collections import Counter
from dataclasses import replace

from fedids.traffic.packets.decoder import NOT_IP, Decoder, Packets
from fedids.traffic.packets.frames import Frames, joined
from fedids.traffic.packets.hosts import Hosts
from fedids.traffic.packets.meter import Meter
from fedids.traffic.packets.repeats import Duplicates
from fedids.traffic.protocols.commands import CommandDecoder
from fedids.traffic.records import Records


class PacketReader:
    """Reads one network's frames in order, across any number of files.

    `packets` counts the IP packets so far, `duplicates` among them, and `arp_messages` those read for claims.
    """

    def __init__(self, *, flows_only: bool = False) -> None:
        self.meter, self.packets, self.now = Meter(), 0, 0.0
        self.arp_messages = 0
        self._flows_only, self._decoder = flows_only, Decoder()
        self._duplicates, self._hosts = Duplicates(), Hosts()
        self.commands = CommandDecoder()
        self._unmetered: list[Packets] = []
        self._beside_flows: list[Records] = []

    @property
    def skipped(self) -> Counter[str]:
        """The frames that were not read, by cause."""
        return self._decoder.skipped - Counter({NOT_IP: self.arp_messages})

    @property
    def duplicates(self) -> int:
        return self._duplicates.count

    @property
    def without_flags(self) -> int:
        """The TCP packets that were cut off before their flags."""
        return self._decoder.without_flags

    def add(self, frames: Frames) -> None:
        with_copies = self._decoder.decode(frames)
        decoded = self._duplicates.drop(with_copies)
        self._unmetered.append(decoded.packets)
        if not self._flows_only:
            self.arp_messages += len(with_copies.arp)
            self._beside_flows.append(self._hosts.read(decoded, with_copies))
            self._beside_flows.append(Records(commands=self.commands.decode(decoded)))
        self.packets += len(with_copies.packets)
        self.now = float(decoded.packets["time"][-1]) if len(decoded.packets) else self.now

    def take(self, now: float | None = None) -> Records:
        """The records of the frames added, but for flows that are still open at `now`: by default, the last packet."""
        packets, self._unmetered = self._unmetered, []
        others, self._beside_flows = Records.concat(self._beside_flows), []
        if not packets:
            return others
        return replace(others, flows=self.meter.feed(joined(packets), self.now if now is None else now))

    def flush(self) -> Records:
        """All that is left, as at the end of a capture."""
        return Records.concat([self.take(), Records(self.meter.flush())])
