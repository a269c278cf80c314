"""One false-alarm budget for two scores, met from histograms that sites can add up."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedids.detection.decision import Doubt

Histogram = NDArray[Any]

MOST_FALSE_ALARMS = 0.5

_EDGES = np.append(0, 2 ** np.arange(-7, 20, 1 / 64)).astype(np.float32)
"""A threshold is always one of these, so equal scores fall on the same side of it, however many there are."""
BINS = len(_EDGES)
NEVER = float(_EDGES[-1])
NEAREST = 1.0
"""Where benign rows are all alike, their distances are only rounding."""
LOWEST_MARGIN = -3.0
"""Further down, a classifier's threshold would take budget that the novelty score puts to better use."""
_ROWS_PER_ALARM = 5


def histogram(scores: NDArray[np.float32]) -> Histogram:
    """Counts [BINS] of the scores up to each edge and above the one before."""
    return np.bincount(np.searchsorted(_EDGES[:-1], scores), minlength=BINS)


def bins_above(scores: ArrayLike) -> NDArray[np.intp]:
    """The first bin, and then the first that lies above each score."""
    return np.append(0, np.searchsorted(_EDGES, scores, side="right"))


def threshold(benign: Histogram, rate: float, flagged: float = 0) -> float:
    """The lowest threshold from 0 up that a new benign row exceeds with a chance of at most `rate`.

    `flagged` more benign rows are alarms already, and are paid for first. If the rows are too few for the rate, or
    nothing is left of it, this is the threshold that none of them exceeds.
    """
    # A new row is as likely to take any rank among the rows counted, hence one rank fewer than the share suggests.
    allowed = math.floor(rate * (benign.sum() + flagged + 1)) - 1 - flagged
    above = benign.sum() - benign.cumsum()
    return float(_EDGES[np.argmax(above <= max(allowed, 0))])


def for_classifier(margins: Histogram, rate: float, lowest: float = 0) -> float:
    """The classifier keeps its own boundary, a margin of 0, unless that costs more than half of the budget.

    If the histogram is of the margins less `lowest`, the threshold may fall that far to use its half, but only on
    rows enough to vouch for it.
    """
    found = threshold(margins, rate / 2) + lowest
    return max(found, 0) if shortfall(int(margins.sum()), rate / 2) else found


def vote(margins: NDArray[np.float32], rate: float) -> Histogram:
    """One count, at the classifier's threshold that one site's benign rows call for."""
    return histogram(np.array([for_classifier(histogram(margins), rate)], np.float32))


def highest(votes: Histogram) -> float:
    """The threshold that keeps the classifier within its half of the budget at every site."""
    return threshold(votes, 0)


def tally(
    distances: NDArray[np.float32], margins: NDArray[np.float32], margin_threshold: float, doubt: Doubt | None = None
) -> dict[str, Histogram]:
    """What sets the novelty threshold: the benign rows that the classifier flags, and the distances of the others."""
    classified = margins > margin_threshold
    counts = {"distances": histogram(distances[~classified]), "classified": np.array([classified.sum()])}
    if doubt:
        counts["weighted"] = histogram(doubt.weighted(distances, margins, margin_threshold)[~classified])
    return counts


def for_novelty(distances: Histogram, classified: ArrayLike, rate: float) -> float:
    """Novelty takes what is left of the budget, given a `tally`.

    If there are too few rows for even one false alarm, it steps past the farthest as if the tail fell with the square.
    """
    flagged = float(np.sum(classified))
    alarms = min(rate * (float(distances.sum()) + flagged + 1), 1)
    return max(threshold(distances, rate, flagged) / math.sqrt(alarms), NEAREST)


def for_doubt(distances: Histogram, weighted: Histogram, classified: ArrayLike, rate: float) -> tuple[float, float]:
    """The thresholds on plain and on weighted distances, which take the place of `for_novelty`'s one.

    The first flags the farthest rows however sure the classifier is. It gets a tenth of the budget, or up to a quarter
    if one row is more than that.
    """
    rows = int(distances.sum()) + 1
    share = min(max(rate / 10, 1 / rows), rate / 4)
    return for_novelty(distances, 0, share), for_novelty(weighted, np.sum(classified) + round(share * rows), rate)


def exceeding(benign: Histogram, threshold: float) -> int:
    return int(benign[threshold < _EDGES].sum())


def shortfall(rows: int, rate: float, resolved: int = 0) -> str | None:
    """A warning, if so few benign rows cannot vouch for the rate. Noise hides fewer alarms than `resolved`."""
    needed = math.ceil(max(_ROWS_PER_ALARM, resolved) / rate)
    if rows >= needed:
        return None
    highest_rate = min(1, rate + (3 + resolved) / max(rows, 1))
    return (
        f"Only {rows:,} benign rows set the thresholds, and a false-alarm rate of {rate:g} takes "
        f"about {needed:,}. The true rate may be as high as {highest_rate:.1%}; add more traffic."
    )
