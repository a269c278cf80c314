"""From traffic to incidents with a site file: speed beside Suricata, and memory at scale. All of it is synthetic.

    python benchmarks/site_speed.py [modbus] [zeek] [memory]

`modbus` needs `suricata` on the path, and runs it offline on a file, with its Modbus parser on and no rules.
"""

import json
import logging
import os
import struct
import tempfile
from pathlib import Path

import numpy as np
from measure import command, cost_of, long_log, run_parts, show

import fedids
from fedids.data.synthetic import write_fleet

PACKETS, TURNS, START = 1_000_000, 3, 1_700_000_000
HEADER = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1)
READ, REPLY = struct.pack(">HHHBBHH", 0, 0, 6, 1, 3, 0, 10), struct.pack(">HHHBBB20x", 0, 0, 23, 1, 3, 20)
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


def polling(packets, plcs, every_s, start_s):
    """An HMI opens a connection to each PLC, and then reads ten registers from each in turn."""
    turn, plc = np.divmod(np.arange(packets // 2), plcs)
    times, ends, ports = start_s + 1 + (turn + plc / plcs) * every_s, (HMI, FIRST_PLC + plc), (40000 + plc, 502)
    asked, told = 1 + turn * len(READ), 1 + turn * len(REPLY)
    opened, own, own_ports = times[:plcs] - 1, (HMI, ends[1][:plcs]), (ports[0][:plcs], 502)
    return [
        *segments(opened, own, own_ports, SYN),
        *segments(opened + 0.001, own[::-1], own_ports[::-1], SYN | ACK, (0, 1)),
        *segments(opened + 0.002, own, own_ports, ACK, (1, 1)),
        *segments(times, ends, ports, PUSH | ACK, (asked, told), READ),
        *segments(times + 0.002, ends[::-1], ports[::-1], PUSH | ACK, (told, asked + len(READ)), REPLY),
    ]


def saved(name, records):
    Path(name).write_bytes(HEADER + b"".join(record for _, record in sorted(records)))
    return name


def plant(plcs, every_s):
    """A run that has learned an hour or more of the plant's polling."""
    learned = saved("plant.pcap", polling(int(2 * plcs * 3600 / every_s), plcs, every_s, 0))
    fedids.train({"plant": learned}, "run", label="none", overwrite=True, workers=1)
    fedids.learn("plant.db", learned)
    return "detect", "run", "--site", "plant.db"


def suricata(capture):
    settings = ("app-layer.protocols.modbus.enabled=yes", "stream.reassembly.depth=0", "unix-command.enabled=no")
    line = ["suricata", "-r", capture, "-S", os.devnull, "-k", "none", "-l", ".", "--runmode", "single"]
    return cost_of([*line, *(word for setting in settings for word in ("--set", setting))])


def modbus():
    detect = plant(12, 0.1)
    small, large = (saved(f"{size}.pcap", polling(size, 12, 0.1, 86_400)) for size in (100, PACKETS))
    sides = {"fedids, to incidents": lambda capture: command(*detect, capture), "Suricata": suricata}
    turns = [[[side(capture).cpu_s for capture in (small, large)] for side in sides.values()] for _ in range(TURNS)]
    parsed = json.loads(Path("eve.json").read_text().splitlines()[-1])["stats"]["app_layer"]["tx"]["modbus"]
    print(f"Suricata parsed {parsed:,} Modbus transactions.\n")
    show(
        ["", "Start-up, CPU s", "Whole command, CPU s", "Packets per CPU-second", "Without start-up"],
        (
            [name, f"{start:.2f}", f"{whole:.2f}", f"{PACKETS / whole:,.0f}", f"{PACKETS / (whole - start):,.0f}"]
            for name, (start, whole) in zip(sides, np.min(turns, axis=0), strict=True)
        ),
    )


def zeek():
    fleet = write_fleet(Path("fleet"), seed=0)
    long_log(fleet.fresh, Path("large.log"), 1_000_000)
    fedids.train(list(fleet.sites), "flow-run", rounds=10, workers=1).detector.save("model.onnx")
    fedids.learn("fresh.db", fleet.fresh_labelled)
    lines = {"the model alone": (), "with a site file": ("--site", "fresh.db")}
    costs = {name: command("detect", "model.onnx", "large.log", *more) for name, more in lines.items()}
    show(
        ["A million Zeek flows", "Time and memory", "CPU s"],
        ([name, cost, f"{cost.cpu_s:.1f}"] for name, cost in costs.items()),
    )


def memory():
    def rows():
        detect = plant(5000, 60)
        yield "5,000 devices", saved("later.pcap", polling(PACKETS, 5000, 60, 86_400)), detect
        forged = 0x0A100000 + np.random.default_rng(0).permutation(2**20)[:PACKETS], FIRST_PLC
        flood = segments(86_500 + np.arange(PACKETS) / 20_000, forged, (40000, 502), SYN)
        yield "and a million forged addresses", saved("flood.pcap", polling(50_000, 5000, 60, 86_400) + flood), detect

    show(
        ["Traffic", "`detect`", "`learn`", "The site file after that"],
        (
            [
                name,
                command(*detect, capture),
                command("learn", "plant.db", capture),
                f"{Path('plant.db').stat().st_size / 1e6:.1f} MB",
            ]
            for name, capture, detect in rows()
        ),
    )


if __name__ == "__main__":
    logging.getLogger("fedids").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        run_parts(modbus, zeek, memory)
