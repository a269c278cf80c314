"""Changes beside habits: dropping those that have been learned, and showing those that were accepted as known."""

import polars as pl

from fedids.site.conversations import CONVERSATION
from fedids.site.database import Database, select
from fedids.site.habits import Habits
from fedids.site.networks import LOCAL, zones
from fedids.site.patterns import PATTERN_COLUMNS

_OF_FINDING = dict.fromkeys(("kind", "subject", "peer", "service", "operation"), pl.String()) | {"function": pl.Int32()}
_CHANGE = pl.Schema({"key": pl.String(), "time": pl.Float64()} | _OF_FINDING)
_ROWS = (
    "SELECT *, " + ", ".join(f"json_extract(finding, '$.{name}') AS {name}" for name in _OF_FINDING) + " FROM changes"
)
_CONVERSATIONS = pl.col("kind").is_in(["new-conversation", "internet"])


def drop_learned(database: Database, habits: Habits) -> None:
    """Take the changes that have become habits off the list of those that wait."""
    waiting = select(database, _CHANGE, f"({_ROWS} WHERE accepted IS NULL)")
    if waiting.is_empty():
        return
    waiting = _with_ends(waiting, habits).with_columns(protocol="service")
    command = ("client", "server", "protocol", "operation", "function")
    learned = (
        waiting.filter(pl.col("subject").is_in(list(habits.device_at)), kind="new-device"),
        waiting.filter(_CONVERSATIONS).join(habits["conversations"], CONVERSATION, "semi"),
        waiting.filter(kind="command").join(habits["commands"], command, "semi"),
    )
    database.executemany("DELETE FROM changes WHERE key = ?", pl.concat(learned).select("key").iter_rows())


def with_accepted(database: Database, habits: Habits) -> Habits:
    """With the devices and conversations of accepted changes and harmless incidents, to be shown.

    Detectors never go by these habits: a device that they took for known would be excused more than was accepted.
    """
    harmless = select(database, PATTERN_COLUMNS, "patterns WHERE is_harmless = 1 AND (is_new OR family = 'device')")
    is_talk = (pl.col("family") == "flow") & (pl.col("is_session") | ~pl.col("service").str.starts_with("tcp"))
    harmless = harmless.filter(pl.col("family") == "device").vstack(
        harmless.filter(is_talk, pl.col("destination") != "")
    )
    kind = pl.col("family").replace({"device": "new-device", "flow": "new-conversation"})
    peer = pl.col("destination").str.replace("/.*", "")
    accepted = select(database, _CHANGE, f"({_ROWS} WHERE accepted IS NOT NULL)")
    parts = accepted, harmless.select("service", kind=kind, subject="source", peer=peer, time="first")
    known = pl.concat(parts, how="diagonal").filter(pl.col("kind") != "silence")
    if known.is_empty():
        return habits
    known = _with_ends(known, habits).with_columns(first="time", last="time", answered=1, connections=0)
    arrivals = known.filter(~pl.col("subject").is_in(list(habits.device_at)), kind="new-device")
    return habits.extended(
        addresses=arrivals.with_columns(ip="subject", device="subject"),
        conversations=known.filter(_CONVERSATIONS),
        commands=known.filter(kind="command").with_columns(protocol="service"),
    )


def _with_ends(changes: pl.DataFrame, habits: Habits) -> pl.DataFrame:
    def end(addresses: pl.Series) -> pl.Series:
        zone = zones(addresses.replace("", "0.0.0.0"), habits.networks)
        return addresses.replace(habits.renamed).zip_with(zone == LOCAL, zone)

    return changes.with_columns(client=end(changes["subject"]), server=end(changes["peer"]))
