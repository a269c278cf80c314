import pytest
from privacy.rig import issued
from scipy.stats import hypergeom

from fedids.privacy.graph import Participants, sparse_parameters


def meets_the_bounds(sites, degree, threshold):
    exposed = hypergeom.sf(threshold - 1, sites - 1, sites // 20, degree)
    starved = hypergeom.cdf(threshold - 1, sites - 1, sites - 1 - sites // 3, degree)
    return sites * (exposed + (1 / 20 + 1 / 3) ** (degree / 2)) < 2**-40 and sites * starved < 2**-30


@pytest.mark.parametrize("sites", [101, 300, 1000, 8000])
def test_the_degree_is_the_least_that_meets_the_bounds(sites):
    degree, threshold = sparse_parameters(sites)
    assert meets_the_bounds(sites, degree, threshold)
    assert not any(meets_the_bounds(sites, degree - 2, other) for other in range(degree))


def test_neighbours_are_mutual_and_the_order_given_does_not_matter():
    roster, _ = issued(120)
    graph = Participants(b"", roster.sites, roster).graph
    assert graph.ring == Participants(b"", reversed(roster.sites), roster).graph.ring
    pairs = {(site, peer) for site in roster.sites for peer in graph.neighbours(site)}
    assert pairs == {(peer, site) for site, peer in pairs}
    assert len(pairs) == 120 * graph.degree


def test_a_ring_cut_in_two_places_is_not_unmasked():
    roster, _ = issued(300)
    participants = Participants(b"", roster.sites, roster)
    ring, reach = participants.graph.ring, participants.graph.degree // 2
    participants.drop(ring[:reach] + ring[150 : 150 + reach - 1])
    assert participants.suffices()
    participants.drop([ring[149]])
    assert len(participants.present) >= participants.graph.quorum
    assert not participants.suffices()
