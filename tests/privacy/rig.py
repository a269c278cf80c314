"""A fleet in memory, whose messages a test can read, change or lose."""

import tempfile
from functools import cache
from pathlib import Path

import msgpack
import numpy as np

from fedids.privacy.collector import Collector
from fedids.privacy.keys import issue_keys
from fedids.privacy.layout import Abstain, Field, counts
from fedids.privacy.policy import Policy
from fedids.privacy.responder import Responder

MODES = ("masked", "paillier", "none")
STAGES = ("open", "share", "mask", "confirm", "unmask")
LAYOUT = {"update": Field((40,), 32, 20), "rows": counts(2)}


@cache
def issued(size):
    return issue_keys([f"s{number}" for number in range(size)], paillier=True, paillier_bits=256)


def parse(packed):
    return msgpack.unpackb(packed)


def rewrite(packed, **changes):
    return msgpack.packb(parse(packed) | changes)


class Rig:
    """`on_request` and `on_reply` take (stage, site, bytes), and return the bytes to deliver or None to lose them."""

    def __init__(self, size, *, minimum=1, layout=LAYOUT, values=None, **sharing):
        self.sharing = sharing
        self.roster, self.keys = issued(size)
        self.sites, self.layout, self.minimum = self.roster.sites, layout, minimum
        generator = np.random.default_rng(size)
        self.values = values or {
            site: {"update": generator.integers(-512, 512, 40) / 16, "rows": generator.integers(0, 1000, 2)}
            for site in self.sites
        }
        self.on_request = self.on_reply = lambda stage, site, packed: packed
        self.requests, self.replies, self.asked, self.responders = {}, {}, [], {}
        self._folder = tempfile.TemporaryDirectory()
        for site in self.sites:
            self.restart(site)

    def restart(self, site, **policy):
        policy = Policy(**{"modes": MODES, "min_contributors": self.minimum} | policy)
        self.responders[site] = Responder(
            self.keys[site], self.roster, policy, Path(self._folder.name, site), **self.sharing
        )

    def lose(self, stages):
        """Each of these sites is silent from the named stage on."""
        self.on_request = lambda stage, site, packed: (
            None if site in stages and STAGES.index(stage) >= STAGES.index(stages[site]) else packed
        )

    def change_requests(self, at, change, to=None):
        self.on_request = lambda stage, site, packed: (
            change(packed) if stage == at and site in (to or self.sites) else packed
        )

    def send(self, site, request):
        def contribute(opening):
            self.asked.append((site, opening.run, opening.step, opening.task))
            values = self.values[site]
            if isinstance(values, Exception):
                raise values
            return values if values in (Abstain.BEHIND, Abstain.DECLINED) else (self.layout, values)

        return self.responders[site].respond(request, contribute)

    def call(self, requests):
        replies = {}
        for site, request in sorted(requests.items()):
            stage = parse(request)["stage"]
            self.requests[stage, site] = request
            if (delivered := self.on_request(stage, site, request)) is not None:
                self.replies[stage, site] = self.send(site, delivered)
                if (reply := self.on_reply(stage, site, self.replies[stage, site])) is not None:
                    replies[site] = reply
        return replies

    def collect(self, mode="masked", *, step=0, run="run", sites=None, task=b"task"):
        self.requests, self.replies = {}, {}
        collector = Collector(mode, self.roster, run, self.minimum, **self.sharing)
        return collector.collect(self.call, step, self.layout, dict.fromkeys(sites or self.sites, task))

    def total(self, outcome):
        if outcome.sealed:
            assert outcome.total is None
            return self.responders[self.sites[0]].unseal(outcome.sealed, self.layout)
        return outcome.total

    def assert_sum(self, outcome, sites):
        """Check against exact integer arithmetic."""
        assert outcome.contributors == tuple(sorted(sites))
        assert outcome.left_out.keys().isdisjoint(sites)
        total = self.total(outcome)
        assert total.keys() == self.layout.keys()
        for name, field in self.layout.items():
            scale = 2**field.fraction_bits
            columns = zip(*(np.ravel(self.values[site][name]).tolist() for site in sites), strict=True)
            assert (total[name].shape, total[name].dtype) == (field.shape, np.float64)
            assert total[name].ravel().tolist() == [sum(round(v * scale) for v in column) / scale for column in columns]

    def without(self, *sites):
        return [site for site in self.sites if site not in sites]


def assert_no_total(outcome):
    assert (outcome.total, outcome.sealed, outcome.contributors) == (None, None, ())
