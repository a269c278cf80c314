"""A synthetic fleet for the demo and for tests: made-up Zeek logs, which show how fedids works and not how well.

All addresses come from the ranges that RFC 5737 sets aside for documentation.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.files import write_atomically
from fedids.tables.schema import BENIGN

Times = NDArray[np.float64]

_MIDNIGHT = 1_767_225_600  # 2026-01-01, UTC
_HOUR_S, _DAY_S = 3600, 86_400
_SITE_HOURS, _FRESH_HOURS = 6, 3
_GATEWAY, _BROKER, _HISTORIAN, _RECORDER = (f"192.0.2.{host}" for host in (1, 2, 3, 4))
_CLOUD, _TIME_SERVER = "198.51.100.10", "198.51.100.123"


@dataclass(frozen=True)
class PlantedAttack:
    """An attack in the fresh log. `host` is the attacker or, in a flood, the victim."""

    name: str
    host: str
    start: float
    end: float
    flows: int
    seen_in_training: bool


@dataclass(frozen=True)
class SyntheticFleet:
    """Each site's labelled log, a later log without labels, the same with labels, and the attacks in it.

    The later log is of another site, and `quiet` is that one's log of the day before, with no attack.
    """

    sites: tuple[Path, ...]
    fresh: Path
    fresh_labelled: Path
    attacks: tuple[PlantedAttack, ...]
    quiet: Path


@dataclass(frozen=True)
class _Talk:
    """A kind of connection, in Zeek's terms. Pairs are for the source and the destination."""

    proto: str
    port: int
    state: str
    history: str
    duration_s: float
    packets: tuple[int, int]
    packet_bytes: tuple[int, int]


_DNS = _Talk("udp", 53, "SF", "Dd", 0.02, (1, 1), (68, 110))
_NTP = _Talk("udp", 123, "SF", "Dd", 0.03, (1, 1), (76, 76))
_MQTT = _Talk("tcp", 1883, "SF", "ShADadFf", 0.3, (7, 5), (85, 56))
_MODBUS = _Talk("tcp", 502, "SF", "ShADadFf", 0.6, (14, 12), (60, 95))
_OPC_UA = _Talk("tcp", 4840, "SF", "ShADadFf", 4.0, (40, 36), (150, 320))
_VIDEO = _Talk("tcp", 554, "SF", "ShADadFf", 25.0, (900, 400), (1100, 52))
_HTTPS = _Talk("tcp", 443, "SF", "ShADadFf", 1.2, (14, 12), (190, 520))
_PROBE = _Talk("tcp", 0, "REJ", "Sr", 0.001, (1, 1), (44, 40))
_SYN = _Talk("tcp", 1883, "S0", "S", 0.0, (1, 0), (40, 0))
_SSH = _Talk("tcp", 22, "SF", "ShAdDaFf", 2.5, (13, 13), (140, 190))
_PING = _Talk("icmp", 0, "OTH", "-", 0.0, (1, 0), (28, 0))

# For each kind of device: its first address, and whom it talks to, how, and every how many seconds.
_DEVICES = {
    "sensor": (20, ((_BROKER, _MQTT, 90), (_GATEWAY, _DNS, 900), (_TIME_SERVER, _NTP, 1024))),
    "controller": (60, ((_HISTORIAN, _MODBUS, 60), (_TIME_SERVER, _NTP, 1024))),
    "camera": (100, ((_RECORDER, _VIDEO, 180), (_CLOUD, _HTTPS, 400), (_GATEWAY, _DNS, 400))),
    "robot": (140, ((_HISTORIAN, _OPC_UA, 75), (_CLOUD, _HTTPS, 600), (_GATEWAY, _DNS, 600))),
}
_SITES = {
    "assembly": ({"robot": 6, "controller": 5, "sensor": 2}, "port-scan"),
    "warehouse": ({"camera": 6, "sensor": 8, "robot": 2}, "syn-flood"),
    "waterworks": ({"controller": 7, "sensor": 5, "camera": 2}, "ssh-guessing"),
}
_FRESH_DEVICES = {"robot": 3, "controller": 3, "sensor": 4, "camera": 2}


def write_fleet(folder: Path, seed: int) -> SyntheticFleet:
    """Write three sites that each meet one kind of attack, and a later log with all three and a fourth."""
    random = np.random.default_rng(seed)
    sites = []
    for name, (devices, attack) in _SITES.items():
        # Three bouts, so that training, validation and test periods each hold one.
        bouts = [_attack(random, attack, _MIDNIGHT + share * _SITE_HOURS * _HOUR_S)[1] for share in (0.25, 0.7, 0.9)]
        log = pl.concat([_ordinary(random, devices, _MIDNIGHT, _SITE_HOURS), *bouts])
        sites.append(_write_log(folder / f"synthetic-{name}.conn.log", log))

    known = {attack for _, attack in _SITES.values()}
    parts, attacks = [_ordinary(random, _FRESH_DEVICES, _MIDNIGHT + _DAY_S, _FRESH_HOURS)], []
    for place, name in enumerate(_ATTACKS, 1):
        host, log = _attack(random, name, _MIDNIGHT + _DAY_S + place / (len(_ATTACKS) + 1) * _FRESH_HOURS * _HOUR_S)
        parts.append(log)
        attacks.append(PlantedAttack(name, host, log["ts"][0], log["ts"][-1], log.height, name in known))
    fresh = pl.concat(parts)
    return SyntheticFleet(
        tuple(sites),
        _write_log(folder / "synthetic-fresh.conn.log", fresh.drop("label")),
        _write_log(folder / "synthetic-fresh-labelled.conn.log", fresh),
        tuple(attacks),
        _write_log(
            folder / "synthetic-quiet.conn.log", _ordinary(random, _FRESH_DEVICES, _MIDNIGHT, _SITE_HOURS).drop("label")
        ),
    )


def _ordinary(random: np.random.Generator, devices: dict[str, int], start: float, hours: int) -> pl.DataFrame:
    parts = []
    for kind, count in devices.items():
        first_host, habits = _DEVICES[kind]
        for device in (f"192.0.2.{first_host + number}" for number in range(count)):
            for peer, talk, every_s in habits:
                beats = np.arange(random.uniform(0, every_s), hours * _HOUR_S, every_s)
                times = start + beats + random.uniform(0, every_s / 10, len(beats))
                is_polled = talk is _MODBUS
                parts.append(_connections(random, talk, times, *((peer, device) if is_polled else (device, peer))))
    return pl.concat(parts).with_columns(label=pl.lit(BENIGN))


def _attack(random: np.random.Generator, name: str, start: float) -> tuple[str, pl.DataFrame]:
    flows, gap_s, plant = _ATTACKS[name]
    host, log = plant(random, start + random.exponential(gap_s, flows).cumsum())
    return host, log.with_columns(label=pl.lit(name))


def _port_scan(random: np.random.Generator, times: Times) -> tuple[str, pl.DataFrame]:
    scanner, ports = "192.0.2.201", random.permutation(1024)[: len(times)] + 1
    return scanner, _connections(random, _PROBE, times, scanner, _HISTORIAN).with_columns(pl.Series("id.resp_p", ports))


def _syn_flood(random: np.random.Generator, times: Times) -> tuple[str, pl.DataFrame]:
    spoofed = [f"203.0.113.{host}" for host in random.integers(1, 255, len(times))]
    return _BROKER, _connections(random, _SYN, times, spoofed, _BROKER)


def _ssh_guessing(random: np.random.Generator, times: Times) -> tuple[str, pl.DataFrame]:
    guesser = "192.0.2.202"
    return guesser, _connections(random, _SSH, times, guesser, _GATEWAY)


def _ping_sweep(random: np.random.Generator, times: Times) -> tuple[str, pl.DataFrame]:
    sweeper, targets = "192.0.2.203", [f"192.0.2.{host + 1}" for host in range(len(times))]
    return sweeper, _connections(random, _PING, times, sweeper, targets)


# For each attack: its flows, the mean gap between them in seconds, and what plants it.
_ATTACKS: dict[str, tuple[int, float, Callable[[np.random.Generator, Times], tuple[str, pl.DataFrame]]]] = {
    "port-scan": (250, 0.05, _port_scan),
    "syn-flood": (400, 0.02, _syn_flood),
    "ssh-guessing": (100, 3.0, _ssh_guessing),
    "ping-sweep": (120, 0.1, _ping_sweep),
}


def _connections(
    random: np.random.Generator, talk: _Talk, times: Times, src: str | Sequence[str], dst: str | Sequence[str]
) -> pl.DataFrame:
    count = len(times)
    length = random.lognormal(0, 0.25, count)
    columns = {
        "ts": times,
        "id.orig_h": src,
        "id.orig_p": np.full(count, 8) if talk.proto == "icmp" else random.integers(32768, 61000, count),
        "id.resp_h": dst,
        "id.resp_p": np.full(count, talk.port),
        "proto": talk.proto,
        "duration": talk.duration_s * length * random.lognormal(0, 0.2, count),
        "conn_state": talk.state,
        "history": talk.history,
    }
    for side, packets, size in zip(("orig", "resp"), talk.packets, talk.packet_bytes, strict=True):
        varies = packets > 1
        columns[f"{side}_pkts"] = sent = np.ceil(packets * length**varies).astype(np.int64)
        columns[f"{side}_ip_bytes"] = (sent * size * random.lognormal(0, 0.08 * varies, count)).astype(np.int64)
    return pl.DataFrame(columns)


def _write_log(path: Path, log: pl.DataFrame) -> Path:
    fields = "\t".join(log.columns)
    header = f"#separator \\x09\n#path\tconn\n#note\tSynthetic traffic, made up by fedids\n#fields\t{fields}\n"
    in_closing_order = log.sort(pl.col("ts") + pl.col("duration"))
    rows = in_closing_order.write_csv(separator="\t", include_header=False, float_precision=6)
    write_atomically(path, (header + rows).encode())
    return path
