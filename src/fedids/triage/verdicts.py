"""A user's verdicts on incidents: giving one, taking it back, and what each comes to."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import polars as pl

from fedids.errors import FedidsError
from fedids.features.sets import FLOW_FEATURES, FlowFeatures
from fedids.site.conversations import service_name
from fedids.site.database import Database, reading, revise, select, writing
from fedids.site.patterns import OWNED_PATTERNS, PATTERN_COLUMNS
from fedids.site.rates import FAR_BEYOND
from fedids.site.tables import JUDGED_FLOW_COLUMNS
from fedids.tables.labels import flow_label
from fedids.tables.schema import ATTACK, BENIGN
from fedids.text import listed, some, stored_text
from fedids.triage.decisions import CONFIRMED, HARMLESS, covered
from fedids.triage.queue import Entry, Verdict, find, read_entry

LONGEST_NOTE, LONGEST_CLASS = 2000, 60

_TEACHES = {
    "spoofing": "MAC {detail} may use {destination}",
    "command": "{source} may send {destination} the command {detail}",
    "tunnel": "{source} may open a {detail} tunnel to {destination}",
    "arp-flood": "MAC {detail} may send up to {most:,.0f} ARP messages a minute",
    "rate": "{source} may have up to {most:,.0f} {detail} on {service} in ten minutes",
    "upload": "{source} may send up to {most:,.0f} bytes an hour, with {service} to {destination}",
    "beacon": "{source} may call {destination} regularly on {service}",
    "silence": "{source} may go silent",
    "arp": "MAC {detail} may ask for {destination} by ARP",
    "flow": "{source} may {use} {service} on {destination}",
}
"""The gravest come first and the most numerous last, since a long list is cut short where it is shown."""


@dataclass(frozen=True)
class Attack:
    """An incident that was confirmed. Its `flows` are a sample, labelled with its class; a forged ARP reply has none.

    They have their features, and the `verdict` and `score` that the model of the time gave them.
    """

    entry: Entry
    class_name: str
    flows: pl.DataFrame


def mark(
    path: Path, incident: str, verdict: Literal["attack", "harmless"], class_name: str | None = None, note: str = ""
) -> Entry:
    """Give a verdict, in place of any that the incident had. The start of its id will do."""
    if verdict not in ("attack", "harmless"):
        raise FedidsError(f"A verdict is 'attack' or 'harmless', and not {listed([str(verdict)])}.")
    class_name = stored_text(class_name or "", "A class", LONGEST_CLASS) or None
    if class_name and verdict == "harmless":
        raise FedidsError("Only an attack has a class. Leave it out, or mark the incident as an attack.")
    if class_name and (flow_label(class_name) in (None, BENIGN) or not class_name.isprintable()):
        raise FedidsError(f"{listed([class_name])} cannot be the class of an attack. Choose another name.")
    return _decide(path, incident, verdict, note, class_name)


def undo(path: Path, incident: str, note: str = "") -> Entry:
    """Make an incident unreviewed again, and take back all that its verdict taught."""
    return _decide(path, incident, "unreviewed", note, None)


def give(database: Database, incident: str, verdict: Verdict, note: str, class_name: str | None = None) -> None:
    database.execute("UPDATE incidents SET verdict = ? WHERE id = ?", (verdict, incident))
    database.execute("INSERT INTO verdicts VALUES (?, ?, ?, ?, ?)", (incident, verdict, time.time(), note, class_name))


def teaches(path: Path, incident: str) -> list[str]:
    """What the site learns if this incident is harmless, in sentences."""
    with reading(path) as database:
        patterns = select(database, PATTERN_COLUMNS, "patterns WHERE incident = ?", [find(database, incident)])
    sentences = []
    rank = pl.col("family").cast(pl.Enum(list(_TEACHES)))
    patterns = patterns.filter(pl.col("family") != "device").sort(rank, ~pl.col("is_session"), maintain_order=True)
    for row in patterns.iter_rows(named=True):
        words = row | {end: row[end] or "any host" for end in ("source", "destination")}
        words["service"] = service_name(row["service"]).replace("/*", " (any port)")
        words["use"] = "use" if row["is_session"] or not row["service"].startswith("tcp") else "probe"
        sentences.append(_TEACHES[row["family"]].format_map(words | {"most": FAR_BEYOND * row["amount"]}))
    return list(dict.fromkeys(sentences))


def conflict(path: Path, incident: str) -> str:
    """A sentence if harmless incidents share behaviour with this attack, or attacks with this other incident."""
    with reading(path) as database:
        incident = find(database, incident)
        is_attack = read_entry(database, incident).verdict == "attack"
        own = select(database, OWNED_PATTERNS, "patterns WHERE incident = ?", [incident])
        others = select(database, OWNED_PATTERNS, HARMLESS if is_attack else CONFIRMED)
    ids = covered(own, others)["excused_by"] if is_attack else covered(others, own)["incident"]
    if ids.is_empty():
        return ""
    return (
        f"Some of this was also done in {some(ids.unique().sort().to_list(), 3)}, marked "
        f"{'harmless' if is_attack else 'as an attack'}. A harmless verdict never silences that part."
    )


def confirmed_attacks(path: Path, features: FlowFeatures = FLOW_FEATURES) -> list[Attack]:
    """The earliest first."""
    with reading(path) as database:
        ids = database.execute("SELECT id FROM incidents WHERE verdict = 'attack' ORDER BY last, id").fetchall()
        entries = [read_entry(database, incident) for [incident] in ids]
        samples = [select(database, JUDGED_FLOW_COLUMNS, "incident_flows WHERE incident = ?", key) for key in ids]
    classes = [(entry.review and entry.review.class_name) or ATTACK for entry in entries]
    return [
        Attack(
            entry, name, features.of_counted(flows.sort("start", "src_ip", "dst_ip").with_columns(label=pl.lit(name)))
        )
        for entry, name, flows in zip(entries, classes, samples, strict=True)
    ]


def _decide(path: Path, incident: str, verdict: Verdict, note: str, class_name: str | None) -> Entry:
    note = stored_text(note, "A note", LONGEST_NOTE)
    with writing(path, "verdicts") as database:
        incident = find(database, incident)
        if database.execute(
            "SELECT 1 FROM verdicts WHERE verdict = 'harmless' AND incident = ?", [incident]
        ).fetchone():
            revise(database, "habits")  # What was learned since then is forgotten, or holds again.
        give(database, incident, verdict, note, class_name)
        database.execute("UPDATE patterns SET is_harmless = ? WHERE incident = ?", (verdict == "harmless", incident))
        return read_entry(database, incident)
