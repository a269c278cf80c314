"""What decoding commands costs beside decoding packets' headers, on synthetic Modbus polling: half of it requests."""

import struct
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from industrial import modbus, segment
from wire import pcap

from fedids.traffic.packets.decoder import Decoder
from fedids.traffic.protocols.commands import CommandDecoder
from fedids.traffic.readers.captures import CaptureParser

PLCS, BATCHES, BATCH_PACKETS, REPEATS = 50, 20, 50_000, 5


def polling(batch, per_segment):
    request, response = modbus(3, struct.pack(">HH", 0, 10)) * per_segment, modbus(3, b"\x14" * 21) * per_segment
    for number in range(batch * BATCH_PACKETS, (batch + 1) * BATCH_PACKETS):
        poll, back = divmod(number, 2)
        turn, plc = divmod(poll, PLCS)
        payload = response if back else request
        yield number / 1000, segment(turn * len(payload), payload, back=back, server=f"198.51.100.{plc}")


def cpu_seconds(batches):
    decoder, commands, costs, count = Decoder(), CommandDecoder(), [0.0, 0.0], 0
    for frames in batches:
        started = time.process_time()
        decoded = decoder.decode(frames)
        between = time.process_time()
        count += commands.decode(decoded).height
        costs = [costs[0] + between - started, costs[1] + time.process_time() - between]
    return costs, count


print("| Requests in a segment | Commands | Headers, CPU s | Commands, CPU s |\n|---|---|---|---|")
for per_segment in (1, 3):
    batches = [CaptureParser("polling").parse(pcap(polling(batch, per_segment)))[0] for batch in range(BATCHES)]
    costs, counts = zip(*(cpu_seconds(batches) for _ in range(REPEATS)), strict=True)
    headers, commands = map(min, zip(*costs, strict=True))
    print(f"| {per_segment} | {counts[0]:,} | {headers:.2f} | {commands:.2f} |")
