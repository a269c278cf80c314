"""Noticing a table that is written otherwise than the training rows were: in other units, or with other spellings."""

import logging
from collections import Counter

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.detection.decision import Rule
from fedids.detection.novelty import Matrix
from fedids.features.encoder import signed_log
from fedids.features.rows import Rows
from fedids.features.sets import feature_set
from fedids.tables.infer import MAX_VALUES
from fedids.text import listed

log = logging.getLogger(__name__)

_SAMPLE_ROWS, _FEWEST_ROWS = 256, 20
_FAR, _TIMES = 2, 50
"""A number is in another scale if it is so many of training's standard deviations off, and by such a factor."""


class Mismatch:
    """Counts, in a sample of each batch of one table, the cells that are unlike training's. Flows have none."""

    def __init__(self, rule: Rule) -> None:
        self._rule, self._rows, self._odd = rule, 0, Counter[tuple[str, str]]()

    def add(self, frame: pl.DataFrame) -> None:
        encoder, schema = self._rule.encoder, self._rule.encoder.schema
        if feature_set(schema).is_traffic:
            return
        frame = frame[np.arange(0, frame.height, frame.height // _SAMPLE_ROWS + 1)]  # `gather_every` is far slower
        rows, usual = Rows.from_frame(frame, schema), np.abs(encoder.decode(np.zeros_like(encoder.center)))
        sizes, self._rows = np.abs(rows.numbers, dtype=float), self._rows + frame.height
        # Zero is zero in any unit, and a flag has no unit.
        is_far = self._is_far(encoder.encode(rows))[:, : len(usual)] & (sizes != 0) & (sizes != 1)
        for how, is_off in (("larger", sizes > _TIMES * usual), ("smaller", sizes < usual / _TIMES)):
            counts = (is_far & is_off).sum(axis=0).tolist()
            self._odd.update({(how, column.name): count for column, count in zip(schema.numbers, counts, strict=True)})
        for column, codes in zip(schema.categories, rows.codes.T, strict=True):
            if len(column.values) < MAX_VALUES:  # or else many were "other" in training too
                is_new = (codes == len(column.values)) & frame[column.name].is_not_null().to_numpy()
                self._odd["unknown", column.name] += int(is_new.sum())

    def warn(self, source: str) -> None:
        for how in ("unknown", "larger", "smaller") if self._rows >= _FEWEST_ROWS else ():
            if names := [name for (kind, name), count in self._odd.items() if kind == how and 2 * count > self._rows]:
                problem = (
                    "were never seen in training. Check their spelling and the file's encoding"
                    if how == "unknown"
                    else f"are over {_TIMES} times {how} than in training. Unless they are attacks, check the unit"
                )
                log.warning("%s: most values of %s %s.", source, listed(names), problem)

    def _is_far(self, features: Matrix) -> NDArray[np.bool_]:
        """From all training rows, and from the benign ones: where most were floods, ordinary rows are far from all."""
        is_far, baseline = np.abs(features) > _FAR, self._rule.baseline
        if baseline and (2 * is_far.sum(axis=0) > len(features)).any():
            spread = np.linalg.norm(np.linalg.pinv(baseline.whitening.reshape(len(baseline.mean), -1)), axis=0)
            is_far &= np.abs((signed_log(features) if baseline.squashed else features) - baseline.mean) > _FAR * spread
        return is_far
