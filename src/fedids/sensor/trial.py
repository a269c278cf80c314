"""Trying a new model against the one in use, on a site's recent traffic and on the attacks that it confirmed."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from fedids.data.inputs import is_flows
from fedids.detection.model import Model
from fedids.detection.pipeline import Batch, featurise, score
from fedids.errors import FedidsError
from fedids.features.sets import flow_features
from fedids.features.windows import Windows
from fedids.sensor.analysis import Analysis, Knowledge
from fedids.site import file
from fedids.site.suspects import Suspects
from fedids.tables.cells import labels_in
from fedids.tables.conform import conform
from fedids.tables.labels import is_benign_class, to_classes
from fedids.tables.schema import ATTACK, Schema
from fedids.text import listed, percent
from fedids.traffic.flows import FLOW_COLUMNS, due_ms
from fedids.traffic.records import Records
from fedids.triage import queue
from fedids.triage.verdicts import Attack, confirmed_attacks

RECENT_ROWS = 100_000
_NOISIER_BUDGETS, _FEWEST_ALARMS = 2, 10
"""Clearly noisier is more alarms by so many times the old budget, and by at least so many."""
_CAUGHT, _LOST = 0.2, 0.25
"""A model catches an attack if it flags this share of it. Another misses it if it flags under that part of those."""
_FEWEST_LABELLED = 10
_MOST_MISSES = 5


def objections(old: Model, new: Model, rows: pl.DataFrame, site: Path) -> list[str]:
    """Why the new model should not take the old one's place, in sentences. `rows` are flows in order, or a table.

    Each model judges as a sensor would, with the site file's own baseline. One that cannot read the rows sets no bar.
    """
    rows = rows.tail(RECENT_ROWS) if is_flows(rows) else rows.sample(min(RECENT_ROWS, rows.height), seed=0)
    has_file = is_flows(rows) and site.exists()
    habits = file.load(site) if has_file else None
    before, after = Knowledge(old, habits), Knowledge(new, habits)
    try:
        was = _judged(before, featurise(rows, old.schema, Windows(), "The site's data"))
    except FedidsError:
        return []
    now = _judged(after, featurise(rows, new.schema, Windows(), "The site's data"))
    labelled = _attack_labels(rows, old.schema if old.schema.label else new.schema)
    verdicts = pl.DataFrame({"old": was["is_flagged"], "new": now["is_flagged"], "as": now["class"], "label": labelled})
    is_normal = labelled.is_null() & (Suspects.load(site).keep(rows) if has_file else True)

    misses = [*(_missed_incidents(before, after, site) if has_file else ()), *_missed_labels(verdicts)]
    more = [f"It misses {len(misses) - _MOST_MISSES:,} more."] if len(misses) > _MOST_MISSES else []
    noun = "recent flows" if is_flows(rows) else "rows"
    return [*_noise(verdicts.filter(is_normal), old.rule.false_alarms, noun), *misses[:_MOST_MISSES], *more]


def _noise(normal: pl.DataFrame, budget: float, noun: str) -> Iterator[str]:
    """The budget is the old model's, since whoever makes the new one sets its budget too."""
    old, new, rows = int(normal["old"].sum()), int(normal["new"].sum()), normal.height
    if new - old > max(_NOISIER_BUDGETS * budget * rows, _FEWEST_ALARMS):
        commonest = normal.filter("new", old=False)["as"].mode().sort()[:1]
        yield (
            f"The new model flags {percent(new / rows)} of {rows:,} {noun} that are not known as attacks, and the old "
            f"one {percent(old / rows)}. It mostly calls them {listed(commonest)}."
        )


def _missed_labels(verdicts: pl.DataFrame) -> Iterator[str]:
    counted = verdicts.drop_nulls("label").group_by("label").agg(pl.sum("old", "new"), pl.len())
    for name, old, new, rows in counted.filter(pl.col("len") >= _FEWEST_LABELLED).sort("label").iter_rows():
        if _is_missed(old, new, rows):
            yield f"Of {rows:,} rows labelled {listed([name])}, the new model flags {new:,} and the old one {old:,}."


def _missed_incidents(before: Knowledge, after: Knowledge, site: Path) -> Iterator[str]:
    """A model can also lose an attack by making its behaviour common, which only the site's detectors show."""
    excuses_more = after.model.rule.common.keys() - before.model.rule.common.keys()
    olds, news = (
        {attack.entry.incident.id: attack for attack in confirmed_attacks(site, flow_features(known.model.schema))}
        for known in (before, after)
    )
    for name in (name for name in reversed(news) if name in olds):  # a verdict may be given meanwhile
        attack, rows = news[name], news[name].flows.height
        old, new = _flagged(before, olds[name]), _flagged(after, attack)
        said = f"The new model misses incident {name} ({attack.entry.incident.title}), which was confirmed as an attack"
        if _is_missed(old, new, rows):
            yield f"{said}: it flags {new:,} of {rows:,} of its flows, and the old one {old:,}."
        elif excuses_more and _alerts(before, attack, site) and not _alerts(after, attack, site):
            yield f"{said}: it takes that behaviour for common in the fleet."


def _is_missed(old: int, new: int, rows: int) -> bool:
    return old >= _CAUGHT * rows and new < _LOST * old


def _flagged(knowledge: Knowledge, attack: Attack) -> int:
    """Its flows keep the counts that they had among the traffic of their time."""
    rows = conform(attack.flows.drop("label"), knowledge.model.schema, "The incident")
    return int(_judged(knowledge, Batch(rows, pl.DataFrame()))["is_flagged"].sum())


def _alerts(knowledge: Knowledge, attack: Attack, site: Path) -> bool:
    flows = attack.flows.select(FLOW_COLUMNS.names()).sort(due_ms())
    analysis, records = Analysis(), Records(flows, queue.commands(site, attack.entry.incident.id))
    return bool(records.height and (analysis.add(records, knowledge).incidents or analysis.flush().incidents))


def _judged(knowledge: Knowledge, batch: Batch) -> pl.DataFrame:
    scored = score(knowledge.model, Batch(batch.rows, pl.DataFrame()), knowledge.rule, reasons=False)
    return scored.select("class", is_flagged=pl.col("verdict") == ATTACK)


def _attack_labels(rows: pl.DataFrame, schema: Schema) -> pl.Series:
    """Each row's label if that is an attack's, and else null."""
    classes = to_classes(labels_in(rows, schema.label), schema).cast(pl.String)
    benign = [name for name in classes.drop_nulls().unique() if is_benign_class(name, schema)]
    return classes.replace(dict.fromkeys(benign))
