"""Captures to verdicts against nfstream's metering alone, memory in a flood, and one network from three sources.

    FEDIDS_DATA=... python benchmarks/flow_meter.py [sources] [speed] [memory]

Times are the least CPU time of several turns, threads and child processes included, with the two sides taking turns.
nfstream runs at its fastest: one meter, no dissection, no statistics. Memory is read from /proc, so this needs Linux.
"""

import gzip
import os
import resource
import struct
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from measure import command, run_parts, show
from nfstream import NFStreamer

import fedids
from fedids.traffic.packets.decoder import Decoder
from fedids.traffic.readers.captures import CaptureParser

DATA = Path(os.environ["FEDIDS_DATA"])
DEVICES = sorted((DATA / "iot-sentinel").glob("*.pcap.gz"))
HUE = {
    "pcap": DATA / "pcap-benign/philips-hue.pcap",
    "Zeek": DATA / "zeek/philips-hue.conn.log.gz",
    "EVE": DATA / "suricata/philips-hue.eve.json.gz",
}
PCAP_HEADER = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 262144, 1)
TURNS = 3
SCRATCH = tempfile.TemporaryDirectory()
CAPTURE = Path(SCRATCH.name) / "capture.pcap"


def end_to_end(captures):
    """Join Ethernet captures into one whose time only rises, and return its number of packets."""
    records, clock = [], 1_700_000_000.0
    for path in captures:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        [frames] = CaptureParser(path.name).parse(content)
        times = clock + np.diff(frames.time, prepend=frames.time[0]).clip(0, 600).cumsum()
        for time, at, captured, length in zip(times, frames.offset, frames.captured, frames.wire_length, strict=True):
            header = struct.pack("<IIII", int(time), int(time % 1 * 1e6), captured, length)
            records.append(header + content[at : at + captured])
        clock = times[-1] + 1
    CAPTURE.write_bytes(PCAP_HEADER + b"".join(records))
    return len(records)


def spoofed_flood(flows):
    """One SYN each from random sources, 50,000 a second."""
    ip = struct.pack(">BBHHHBBH4x4B", 0x45, 0, 40, 0, 0, 64, 6, 0, 192, 0, 2, 1)
    frame = bytes(12) + b"\x08\x00" + ip + struct.pack(">HHIIBBHHH", 0, 80, 0, 0, 0x50, 2, 512, 0, 0)
    records = np.tile(np.frombuffer(struct.pack("<8xII", len(frame), len(frame)) + frame, np.uint8), (flows, 1))
    seconds, microseconds = np.divmod(np.arange(flows) * 20, 10**6)
    records[:, :8] = np.column_stack([1_700_000_000 + seconds, microseconds]).astype("<u4").view(np.uint8)
    source_address_and_port = [42, 43, 44, 45, 50, 51]
    records[:, source_address_and_port] = np.random.default_rng(0).integers(4, 224, (flows, 6))
    CAPTURE.write_bytes(PCAP_HEADER + records.tobytes())


def cpu_seconds(work):
    def used():
        usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return sum(usage.ru_utime + usage.ru_stime for usage in usages)

    before = used()
    work()
    return used() - before


@cache
def trained():
    return fedids.train(DEVICES, Path(SCRATCH.name) / "run", privacy="none", workers=1)


def speed():
    attacks = [path for kind in ("nmap", "stopddos") for path in sorted((DATA / "pcap-attack").glob(f"{kind}*"))]
    detector, rows = trained().detector, []
    sides = (
        lambda: sum(verdicts.height for verdicts in detector.scan(CAPTURE, reasons=False)),
        lambda: sum(verdicts.height for verdicts in detector.scan(CAPTURE)),
        lambda: sum(1 for _ in NFStreamer(source=str(CAPTURE), n_dissections=0, n_meters=1)),
    )
    for name, captures in {"IoT devices": DEVICES * 6, "Hue": [HUE["pcap"]] * 50, "Attacks": attacks * 2}.items():
        packets = end_to_end(captures)
        ours, with_reasons, theirs = np.min([[cpu_seconds(side) for side in sides] for _ in range(TURNS)], axis=0)
        ratios = (f"{theirs / seconds:.1f}" for seconds in (ours, with_reasons))
        rows.append([name, *(f"{packets / seconds:,.0f}" for seconds in (1, ours, theirs)), *ratios])
    show(["Traffic", "Packets", "fedids, packets per CPU-second", "nfstream", "Ratio", "With reasons"], rows)


def memory():
    spoofed_flood(1_000_000)
    detect = "detect", trained().path, CAPTURE
    lines = {"flows": ("flows", CAPTURE), "detect": detect, "detect --format csv": (*detect, "--format", "csv")}
    show(["Command", "Peak MB"], [[name, f"{command(*line).megabytes:.0f}"] for name, line in lines.items()])


def sources():
    [frames] = CaptureParser("Hue").parse(HUE["pcap"].read_bytes())
    rows = []
    for name, path in HUE.items():
        flows = fedids.read(path).filter(pl.col("start") <= frames.time.max() + 1)
        packets, ip_bytes = (flows[f"src_{count}"] + flows[f"dst_{count}"] for count in ("packets", "ip_bytes"))
        counts = (~flows["continued"]).sum(), packets.sum(), packets.filter(flows["protocol"] == "tcp").sum()
        rows.append([name, *(f"{count:,}" for count in (*counts, ip_bytes.sum()))])
    show(["Source", "Connections", "Packets", "Of them TCP", "IP bytes"], rows)
    is_ip = np.array([frames.data[at + 12 : at + 14] in (b"\x08\x00", b"\x86\xdd") for at in frames.offset])
    padding = (frames.wire_length[is_ip] - 14 - Decoder().decode(frames).packets["ip_bytes"]).sum()
    print(f"The capture's IP packets carry {padding:,} bytes of Ethernet padding.\n")


if __name__ == "__main__":
    run_parts(sources, speed, memory)
