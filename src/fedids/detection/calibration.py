"""Fitting a detector's baseline and thresholds to one site's own traffic, without learning an intruder."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.data.inputs import is_flows
from fedids.data.splits import Positions
from fedids.detection import thresholds
from fedids.detection.bursts import Bursts
from fedids.detection.decision import Rule
from fedids.detection.model import Model
from fedids.detection.novelty import Baseline, Matrix, measure_moments
from fedids.errors import FedidsError
from fedids.features.lasting import rows_to_learn
from fedids.privacy.layout import Arrays, added
from fedids.storage.arrays import Stored, batches, positions_of, spans
from fedids.storage.frames import Frames
from fedids.tables.schema import ATTACK, Schema
from fedids.threads import one_thread
from fedids.traffic.flows import as_sent

log = logging.getLogger(__name__)

Flagged = Literal["normal", "attack"]
"""The user's word on the rows that the current model flags."""

MOST_FLAGGED = 0.05
_STRETCHES = 5
FEWEST_ROWS = 50
_INHERITED_ROWS = 300
"""The current baseline counts as this many rows, so that a short capture does not wipe out what the fleet knows."""
_ALARMS_TO_TIGHTEN = 20
"""Rows that allow fewer false alarms than this have hardly shown their tail, and do not lower the threshold."""
_GROUPS_SHOWN, _GROUPS_KEPT = 10, 1000


def calibrate(model: Model, scored: Frames, features: Stored, flagged: Flagged | None, rate: float) -> Model:
    """`scored` holds the current model's verdict on each row of `features`; flows also keep their own columns."""
    are_flows = is_flows(scored.empty)
    suspects = np.concatenate([batch["verdict"] == ATTACK for batch in scored])
    if are_flows:
        bursts = Bursts.of(scored)
        suspects |= np.concatenate([bursts.hosts(flows).is_not_null() for flows in scored])
    _show(scored.filter(suspects), scored.height)
    if flagged is None and suspects.sum() > MOST_FLAGGED * scored.height:
        raise FedidsError(
            f"That is over {MOST_FLAGGED:.0%}, so nothing was calibrated: it may be an intruder. If the rows listed "
            "are normal here, add --flagged normal; if not, add --flagged attack or keep them out with --exclude."
        )
    left_out = suspects & (flagged != "normal")
    kept = positions_of(~left_out)
    if len(kept) < FEWEST_ROWS:
        raise FedidsError(
            f"Only {len(kept)} rows are left to learn from, and calibrating takes {FEWEST_ROWS}. Give more."
        )
    if warning := thresholds.shortfall(len(kept), rate):
        log.warning(warning)
    learned = _flows_to_learn(scored.filter(~left_out), kept) if are_flows else _shuffled(kept)

    rule = _refit(model, rate, features, learned, left_out)
    if left_out.any():
        still = sum(rule.decide(batch, model.logits(batch)).attack.sum() for batch in batches(features, left_out))
        log.info("They were left out, and the new model still flags %s of them.", f"{still:,}")
    return model.with_rule(rule)


def cross_validate(
    features: Stored, known: Sequence[Arrays], schema: Schema, rows: Positions | None = None
) -> tuple[Arrays, Matrix]:
    """The moments of all or some rows, added to those `known`, and each row's distance.

    One site's rows are too few to spare a part, so each stretch of them is scored by a baseline of the others.
    """
    stretches = np.array_split(np.arange(len(features)) if rows is None else rows, _STRETCHES)
    with one_thread:
        moments = [added(measure_moments(batch, schema) for batch in batches(features, part)) for part in stretches]
        total, distances = added([*moments, *known]), []
        for own, stretch in zip(moments, stretches, strict=True):
            others = Baseline.fit({name: total[name] - own[name] for name in own}, schema)
            distances += [others.distances(batch) for batch in batches(features, stretch)]
    return total, np.concatenate(distances)


def _flows_to_learn(kept: Frames, positions: Positions) -> Positions:
    parts, top = [], 0
    for flows in kept.in_even_batches():
        parts.append(positions[top + rows_to_learn(flows)])
        top += flows.height
    return np.concatenate(parts)


def _shuffled(positions: Positions) -> Positions:
    """A table may be sorted by kind, so its stretches are drawn at random. A long one is then read in order."""
    shuffled = np.random.default_rng(0).permutation(positions)
    for stretch in np.array_split(shuffled, _STRETCHES):
        if len(spans(len(stretch))) > 1:
            stretch.sort()
    return shuffled


def _refit(model: Model, rate: float, features: Stored, learned: Positions, left_out: NDArray[np.bool_]) -> Rule:
    """A row may be `learned` many times, which shows no more of the tail than once."""
    rule, schema = replace(model.rule, false_alarms=rate), model.schema
    inherited = [rule.baseline.as_moments(_INHERITED_ROWS)] if rule.baseline else []
    total, distances = cross_validate(features, inherited, schema, learned)

    margins = np.concatenate([rule.margins(model.logits(batch)) for batch in batches(features)])[learned]
    lowest = min(rule.margin_threshold, 0)
    needed = thresholds.for_classifier(thresholds.histogram(margins - lowest), rate, lowest)
    margin_threshold = max(rule.margin_threshold, needed)
    tally = thresholds.tally(distances, margins, margin_threshold, rule.doubt)
    # Some of the rows left out are the old false alarms. Were they free, each calibration would add a budget's worth.
    spent = tally["classified"] + min(left_out.sum(), rate / 2 * len(learned))
    may_tighten = rate * (1 + np.count_nonzero(np.diff(np.sort(learned)))) >= _ALARMS_TO_TIGHTEN
    threshold = thresholds.for_novelty(tally["distances"], spent, rate)
    if doubt := rule.doubt:
        threshold, found = thresholds.for_doubt(tally["distances"], tally["weighted"], spent, rate)
        doubt = replace(doubt, threshold=found if may_tighten else max(found, doubt.threshold))
    return replace(
        rule,
        baseline=Baseline.fit(total, schema),
        margin_threshold=margin_threshold,
        distance_threshold=threshold if may_tighten else max(threshold, rule.distance_threshold),
        doubt=doubt,
        calibrated=True,
    )


def _show(suspects: Frames, rows: int) -> None:
    """List the largest groups."""
    share = suspects.height / max(rows, 1)
    log.info("The current model flags %s of %s rows (%.1f%%).", f"{suspects.height:,}", f"{rows:,}", 100 * share)
    groups = _by_size(pl.concat(_by_size(_grouped(batch)).head(_GROUPS_KEPT) for batch in suspects.in_even_batches()))
    shown = groups.head(_GROUPS_SHOWN)
    for name, count, reasons in shown["group", "len", "reasons"].iter_rows():
        log.info("%9s  %s: %s", f"{count:,}", name, reasons or "a burst of failed flows")
    if others := suspects.height - shown["len"].sum():
        log.info("%9s  others; `fedids detect --format csv` lists them all", f"{others:,}")


def _grouped(suspects: pl.DataFrame) -> pl.DataFrame:
    """Flows go by their busier end and service, and a table's rows by their first reason."""
    if is_flows(suspects):
        suspects = as_sent(suspects)
        is_source = pl.len().over("src_ip") >= pl.len().over("dst_ip")
        host = pl.when(is_source).then("from " + pl.col("src_ip")).otherwise("to " + pl.col("dst_ip"))
        group = pl.concat_str(host, "protocol", "service", "class", separator=", ")
    else:
        group = pl.concat_str("class", "main_reason", separator=", by ")
    return suspects.select("score", "reasons", group=group, len=1)


def _by_size(groups: pl.DataFrame) -> pl.DataFrame:
    """Rows of the same group merged, with the reasons of the highest score."""
    merged = groups.group_by("group").agg(pl.sum("len"), pl.col("score", "reasons").get(pl.col("score").arg_max()))
    return merged.sort("len", "group", descending=[True, False])
