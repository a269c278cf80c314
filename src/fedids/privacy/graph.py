"""Who masks with whom: everyone with everyone, or in a large fleet the ring of Bell et al. (2020)."""

import operator
from collections.abc import Iterable
from fractions import Fraction
from functools import cache
from itertools import accumulate, filterfalse, pairwise
from math import comb

from fedids.privacy.keys import Roster
from fedids.privacy.policy import Compute
from fedids.privacy.signatures import digest

LARGEST_COMPLETE = 100
COLLUDING = Fraction(1, 20)
VANISHING = Fraction(1, 3)
LEAK_CHANCE = Fraction(1, 2**40)
FAILURE_CHANCE = Fraction(1, 2**30)


class Graph:
    """The starters of one sum on a ring, each a neighbour of the `degree` nearest."""

    def __init__(self, ring: tuple[str, ...]) -> None:
        self.ring = ring
        self.places = {site: place for place, site in enumerate(ring)}
        self.quorum = 2 * len(ring) // 3 + 1
        self.complete = len(ring) <= LARGEST_COMPLETE
        self.degree, self.threshold = (len(ring) - 1, self.quorum) if self.complete else sparse_parameters(len(ring))

    def holders(self, site: str) -> tuple[str, ...]:
        """The site and its neighbours, in the order of its shares."""
        if self.complete:
            return self.ring
        first = self.places[site] - self.degree // 2
        return tuple(self.ring[place % len(self.ring)] for place in range(first, first + self.degree + 1))

    def neighbours(self, site: str) -> list[str]:
        return [holder for holder in self.holders(site) if holder != site]


class Participants:
    """Who started a sum and who has left it since. Two parties have the same `view` only if they agree on both."""

    def __init__(
        self, sum_id: bytes, starters: Iterable[str], roster: Roster, compute: Compute = operator.call
    ) -> None:
        # Signing keys give a random order, which the certificate authority drew and the coordinator cannot choose.
        self.graph = compute(Graph, tuple(sorted(starters, key=roster.signing.__getitem__)))
        self.absent: set[str] = set()
        self.present = self.graph.ring
        self.view = digest(sum_id, self.graph.ring)

    def drop(self, sites: Iterable[str]) -> None:
        self.absent.update(sites)
        self.present = tuple(filterfalse(self.absent.__contains__, self.present))
        self.view = digest(self.view, sorted(self.absent))

    def suffices(self) -> bool:
        """Whether a quorum remains, and their masks connect them all, so that only their whole total opens."""
        graph = self.graph
        if len(self.present) < graph.quorum:
            return False
        if graph.complete or not self.absent:
            return True
        places = [graph.places[site] for site in self.present]
        steps = pairwise([*places, places[0] + len(graph.ring)])
        return sum(after - before > graph.degree // 2 for before, after in steps) <= 1


@cache
def sparse_parameters(sites: int) -> tuple[int, int]:
    """The least even degree that meets both chances, and the highest threshold for it.

    A sum fails if some site keeps fewer neighbours than the threshold. It leaks if some site has that many colluding
    neighbours, or if half a neighbourhood in a row colludes or vanishes, which could cut the ring.
    """
    others = sites - 1
    colluding, staying = int(COLLUDING * sites), others - int(VANISHING * sites)
    degree = 0
    while True:
        degree += 2
        draws = comb(others, degree)
        at_most = accumulate(_ways(others, staying, degree))
        threshold = sum(Fraction(ways, draws) * sites < FAILURE_CHANCE for ways in at_most)
        exposed = Fraction(sum(_ways(others, colluding, degree)[threshold:]), draws)
        if (exposed + (COLLUDING + VANISHING) ** (degree // 2)) * sites < LEAK_CHANCE:
            return degree, threshold


def _ways(population: int, marked: int, drawn: int) -> list[int]:
    """The ways to draw 0, 1, 2... marked members: the hypergeometric distribution, in whole numbers."""
    return [comb(marked, hits) * comb(population - marked, drawn - hits) for hits in range(drawn + 1)]
