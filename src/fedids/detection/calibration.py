"""Fitting a detector's baseline and thresholds to one site's own traffic, without learning an intruder."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.data.inputs import is_flows
from fedids.detection import thresholds
from fedids.detection.bursts import burst_hosts
from fedids.detection.decision import Rule
from fedids.detection.model import Model
from fedids.detection.novelty import Baseline, Matrix, measure_moments
from fedids.errors import FedidsError
from fedids.features.lasting import rows_to_learn
from fedids.privacy.layout import Arrays
from fedids.tables.schema import ATTACK, Schema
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
_GROUPS_SHOWN = 10


def calibrate(model: Model, scored: pl.DataFrame, features: Matrix, flagged: Flagged | None, rate: float) -> Model:
    """`scored` holds the current model's verdict on each row of `features`; flows also keep their own columns."""
    suspects = scored["verdict"] == ATTACK
    if is_flows(scored):
        suspects |= burst_hosts(scored).is_not_null()
    _show(scored.filter(suspects), scored.height)
    if flagged is None and suspects.sum() > MOST_FLAGGED * scored.height:
        raise FedidsError(
            f"That is over {MOST_FLAGGED:.0%}, so nothing was calibrated: it may be an intruder. If the rows listed "
            "are normal here, add --flagged normal; if not, add --flagged attack or keep them out with --exclude."
        )
    left_out = suspects.to_numpy() & (flagged != "normal")
    kept = np.flatnonzero(~left_out)
    if len(kept) < FEWEST_ROWS:
        raise FedidsError(
            f"Only {len(kept)} rows are left to learn from, and calibrating takes {FEWEST_ROWS}. Give more."
        )
    if warning := thresholds.shortfall(len(kept), rate):
        log.warning(warning)
    # A table may be sorted by kind, while flows are in order of time.
    learned = kept[rows_to_learn(scored[kept])] if is_flows(scored) else np.random.default_rng(0).permutation(kept)

    logits = model.logits(features)
    rule = _refit(replace(model.rule, false_alarms=rate), features, logits, learned, left_out)
    if left_out.any():
        still = rule.decide(features[left_out], logits[left_out]).attack
        log.info("They were left out, and the new model still flags %s of them.", f"{still.sum():,}")
    return model.with_rule(rule)


def cross_validate(
    features: Matrix, known: Sequence[Arrays], schema: Schema, rows: NDArray[np.intp] | None = None
) -> tuple[Arrays, Matrix]:
    """The moments of all or some rows, added to those `known`, and each row's distance.

    One site's rows are too few to spare a part, so each stretch of them is scored by a baseline of the others.
    """
    stretches = np.array_split(np.arange(len(features)) if rows is None else rows, _STRETCHES)
    moments = [measure_moments(features[stretch], schema) for stretch in stretches]
    total = {name: np.sum([own[name] for own in (*moments, *known)], axis=0) for name in moments[0]}
    others = (Baseline.fit({name: total[name] - own[name] for name in own}, schema) for own in moments)
    return total, np.concatenate(
        [other.distances(features[part]) for other, part in zip(others, stretches, strict=True)]
    )


def _refit(
    rule: Rule, features: Matrix, logits: Matrix, learned: NDArray[np.intp], left_out: NDArray[np.bool_]
) -> Rule:
    """A row may be `learned` many times, which shows no more of the tail than once."""
    schema, rate = rule.encoder.schema, rule.false_alarms
    inherited = [rule.baseline.as_moments(_INHERITED_ROWS)] if rule.baseline else []
    total, distances = cross_validate(features, inherited, schema, learned)

    margins, lowest = rule.margins(logits[learned]), min(rule.margin_threshold, 0)
    needed = thresholds.for_classifier(thresholds.histogram(margins - lowest), rate, lowest)
    margin_threshold = max(rule.margin_threshold, needed)
    tally = thresholds.tally(distances, margins > margin_threshold)
    # Some of the rows left out are the old false alarms. Were they free, each calibration would add a budget's worth.
    spent = tally["classified"] + min(left_out.sum(), rate / 2 * len(learned))
    distance_threshold = thresholds.for_novelty(tally["distances"], spent, rate)
    if rate * len(np.unique(learned)) < _ALARMS_TO_TIGHTEN:
        distance_threshold = max(distance_threshold, rule.distance_threshold)
    return replace(
        rule,
        baseline=Baseline.fit(total, schema),
        margin_threshold=margin_threshold,
        distance_threshold=distance_threshold,
        calibrated=True,
    )


def _show(suspects: pl.DataFrame, rows: int) -> None:
    """List the largest groups: flows by their busier end and service, and a table's rows by their first reason."""
    share = suspects.height / max(rows, 1)
    log.info("The current model flags %s of %s rows (%.1f%%).", f"{suspects.height:,}", f"{rows:,}", 100 * share)
    if is_flows(suspects):
        suspects = as_sent(suspects)
        is_source = pl.len().over("src_ip") >= pl.len().over("dst_ip")
        host = pl.when(is_source).then("from " + pl.col("src_ip")).otherwise("to " + pl.col("dst_ip"))
        group = pl.concat_str(host, "protocol", "service", "class", separator=", ")
    else:
        group = pl.concat_str("class", "main_reason", separator=", by ")
    groups = suspects.group_by(group=group).agg(pl.len(), pl.col("reasons").get(pl.col("score").arg_max()))
    groups = groups.sort("len", "group", descending=[True, False])
    for name, count, reasons in groups.head(_GROUPS_SHOWN).iter_rows():
        log.info("%9s  %s: %s", f"{count:,}", name, reasons or "a burst of failed flows")
    if others := groups["len"][_GROUPS_SHOWN:].sum():
        log.info("%9s  others; `fedids detect --format csv` lists them all", f"{others:,}")
