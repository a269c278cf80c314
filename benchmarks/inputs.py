"""Large inputs for the timings, made by repeating small ones or from nothing. They are only ever read."""

import json
import struct
from pathlib import Path

import numpy as np
import polars as pl

from fedids.traffic.readers.captures import CaptureParser

START = 1_700_000_000
HEADER = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 262_144, 1)
READ, REPLY = struct.pack(">HHHBBHH", 0, 0, 6, 1, 3, 0, 10), struct.pack(">HHHBBB20x", 0, 0, 23, 1, 3, 20)
WRITE = struct.pack(">HHHBBHH", 0, 0, 6, 1, 6, 0, 10)
SYN, ACK, PUSH = 0x02, 0x10, 0x08
HMI, FIRST_PLC = 0x0A000002, 0x0A010001


def segments(times, ends, ports, flags, numbers=(0, 0), payload=b""):
    """Records of a capture, one for each time. Each of the other values is a pair, of one number or one for each."""
    frame = bytes(12) + b"\x08\x00" + struct.pack(">BxH4xBB10x", 0x45, 40 + len(payload), 64, 6)
    frame += struct.pack(">12xBBH4x", 0x50, flags, 8192) + payload
    rows = np.tile(np.frombuffer(struct.pack("<8xII", len(frame), len(frame)) + frame, np.uint8), (len(times), 1))
    seconds, microseconds = np.divmod(np.round(times * 1e6).astype(np.int64), 10**6)
    fields = {0: ("<u4", START + seconds), 4: ("<u4", microseconds), 34: (">u2", np.arange(len(times)) % 65536)}
    for place, size, pair in ((42, 4, ends), (50, 2, ports), (54, 4, numbers)):
        fields |= {place + size * side: (f">u{size}", pair[side]) for side in (0, 1)}
    fields |= {16: (">u2", 0x0200), 18: (">u4", ends[1]), 22: (">u2", 0x0200), 24: (">u4", ends[0])}
    for place, (kind, values) in fields.items():
        octets = np.broadcast_to(values, len(times)).astype(kind).view(np.uint8).reshape(len(times), -1)
        rows[:, place : place + octets.shape[1]] = octets
    return list(zip(times.tolist(), map(bytes, rows), strict=True))


def polling(packets, start_s=0, request=READ, plcs=12, every_s=0.1):
    """An HMI opens a connection to each PLC, and then sends each in turn a Modbus request, to read ten registers."""
    turn, plc = np.divmod(np.arange(packets // 2), plcs)
    times, ends, ports = start_s + 1 + (turn + plc / plcs) * every_s, (HMI, FIRST_PLC + plc), (40000 + plc, 502)
    asked, told = 1 + turn * len(READ), 1 + turn * len(REPLY)
    opened, own, own_ports = times[:plcs] - 1, (HMI, ends[1][:plcs]), (ports[0][:plcs], 502)
    return [
        *segments(opened, own, own_ports, SYN),
        *segments(opened + 0.001, own[::-1], own_ports[::-1], SYN | ACK, (0, 1)),
        *segments(opened + 0.002, own, own_ports, ACK, (1, 1)),
        *segments(times, ends, ports, PUSH | ACK, (asked, told), request),
        *segments(times + 0.002, ends[::-1], ports[::-1], PUSH | ACK, (told, asked + len(READ)), REPLY),
    ]


def saved(name, records):
    Path(name).write_bytes(HEADER + b"".join(record for _, record in sorted(records)))
    return name


def long_log(log, path, flows):
    """A Zeek log again and again, each copy a minute after the last, until it has so many flows."""
    rows = pl.read_csv(log, separator="\t", comment_prefix="#", has_header=False, infer_schema=False)
    header = "".join(line for line in log.read_text().splitlines(keepends=True)[:10] if line.startswith("#"))
    starts = rows.to_series().cast(pl.Float64)
    with path.open("wb") as file:
        file.write(header.encode())
        for copy in range(flows // rows.height):
            later = rows.with_columns(starts + copy * (starts.max() - starts.min() + 60))
            later.write_csv(file, separator="\t", include_header=False, quote_style="never")


def long_capture(captures, path):
    """Ethernet captures end to end, so that time only rises. Gaps are cut to ten minutes."""
    clock = float(START)
    with path.open("wb") as file:
        file.write(HEADER)
        for capture in captures:
            [frames] = CaptureParser(capture.name).parse(content := capture.read_bytes())
            times = clock + np.diff(frames.time, prepend=frames.time[0]).clip(0, 600).cumsum()
            for time, at, size, length in zip(times, frames.offset, frames.captured, frames.wire_length, strict=True):
                file.write(struct.pack("<IIII", int(time), int(time % 1 * 1e6), size, length) + content[at : at + size])
            clock = times[-1] + 1


def long_eve(events, path, copies):
    """A day's EVE log again and again, a day later each time."""
    day = json.loads(events.partition("\n")[0])["timestamp"][:10]
    path.write_text("".join(events.replace(day, str(np.datetime64(day) + copy)) for copy in range(copies)))
