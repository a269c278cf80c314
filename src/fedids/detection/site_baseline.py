"""A site's own novelty baseline. There it takes the place of the fleet's, so that no fleet is too large for it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from pydantic import TypeAdapter

from fedids.detection import thresholds
from fedids.detection.calibration import FEWEST_ROWS, cross_validate
from fedids.detection.decision import Rule
from fedids.detection.model import Model
from fedids.detection.novelty import Baseline
from fedids.features.encoder import Encoder, FeatureSettings
from fedids.features.lasting import rows_to_learn
from fedids.features.profile import Profile
from fedids.features.rows import Rows
from fedids.features.sets import FLOW_FEATURES
from fedids.tables.conform import conform


@dataclass(frozen=True)
class SiteBaseline:
    """Sums over all the flows learned, so that more can be added: their `moments`, and a histogram of `distances`."""

    encoder: Encoder
    moments: dict[str, list[float]]
    distances: list[int]

    @classmethod
    def unpack(cls, text: str) -> "SiteBaseline | None":
        return _JSON.validate_json(text) if text else None

    def pack(self) -> str:
        return _JSON.dump_json(self).decode()

    @classmethod
    def learned(cls, before: "SiteBaseline | None", flows: pl.DataFrame) -> Self:
        """With more flows, which have the latest features. A baseline of an earlier version of those starts anew."""
        schema = FLOW_FEATURES.schema
        rows = Rows.from_frame(conform(flows[rows_to_learn(flows)].drop("label"), schema, "The flows"), schema)
        if before is None or before.encoder.schema.columns != schema.columns:
            profile = Profile(schema, FeatureSettings())
            before = cls(profile.encoder(profile.measure(rows)), {}, [0] * thresholds.BINS)
        known = [{name: np.array(sums) for name, sums in before.moments.items()}] if before.moments else []
        moments, distances = cross_validate(before.encoder.encode(rows), known, schema)
        histogram = thresholds.histogram(distances) + before.distances
        return cls(before.encoder, {name: sums.tolist() for name, sums in moments.items()}, histogram.tolist())

    def rule_for(self, model: Model) -> Rule:
        """The model's rule with this baseline in place of the fleet's. A classifier keeps its half of the budget.

        The rule stays as it is if it has no baseline, was calibrated or reads other features, or if the site has
        learned too few flows.
        """
        rule, schema = model.rule, model.schema
        is_alike = schema.columns == self.encoder.schema.columns
        if not rule.baseline or rule.calibrated or not is_alike or sum(self.distances) < FEWEST_ROWS:
            return rule
        rate = rule.false_alarms / 2 if model.session else rule.false_alarms
        return replace(
            rule,
            encoder=replace(self.encoder, schema=schema),
            baseline=Baseline.fit({name: np.array(sums) for name, sums in self.moments.items()}, schema),
            distance_threshold=thresholds.for_novelty(np.array(self.distances), 0, rate),
        )


_JSON = TypeAdapter(SiteBaseline)
