"""What hiding the sums costs, in CPU time: one sum beside TenSEAL and python-paillier, and a round of training."""

import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import numpy as np
import phe
import tenseal
from measure import run_parts, show, site_round_s

from fedids import Recipe
from fedids.privacy.collector import Collector
from fedids.privacy.keys import issue_keys
from fedids.privacy.layout import Field
from fedids.privacy.policy import Policy
from fedids.privacy.responder import Responder

VALUES, SITES, SAMPLE, CKKS_SLOTS = 100_000, 10, 100, 4096
UPDATE = Field((VALUES,), bound=32, fraction_bits=20)

values = np.random.default_rng(0).integers(-(2**16), 2**16, VALUES).astype(np.float32) / 2**16
roster, keys = issue_keys([f"site-{number}" for number in range(SITES)], paillier=True)


@contextmanager
def timed(cost, name):
    start = time.process_time()
    yield
    cost[name] += time.process_time() - start


def ours(mode):
    """Each site does all its own work, as in a deployment."""
    cost, layout = Counter(), {"update": UPDATE}

    def call(requests):
        replies = {}
        for site, request in requests.items():
            with timed(cost, "sites"):
                replies[site] = responders[site].respond(request, lambda *_: (layout, {"update": values}))
            cost["bytes"] += len(replies[site]) / SITES
        return replies

    with tempfile.TemporaryDirectory() as folder:
        responders = {site: Responder(keys[site], roster, Policy(modes=(mode,)), Path(folder, site)) for site in keys}
        with timed(cost, "all"):
            outcome = Collector(mode, roster, "run", SITES).collect(call, 0, layout, dict.fromkeys(keys, b""))
    total = outcome.total
    if outcome.sealed:
        with timed(cost, "site"):
            total = responders["site-0"].unseal(outcome.sealed, layout)
    assert np.array_equal(total["update"], SITES * values)
    cost.update(site=cost["sites"] / SITES, coordinator=cost["all"] - cost["sites"])
    return cost


def ckks(context):
    cost = Counter()
    chunks = [values[start : start + CKKS_SLOTS].tolist() for start in range(0, VALUES, CKKS_SLOTS)]
    with timed(cost, "site"):
        sent = [tenseal.ckks_vector(context, chunk).serialize() for chunk in chunks]
    with timed(cost, "coordinator"):
        totals = []
        for chunk in sent:
            total = tenseal.ckks_vector_from(context, chunk)
            for _ in range(SITES - 1):
                total += tenseal.ckks_vector_from(context, chunk)
            totals.append(total.serialize())
    with timed(cost, "site"):
        opened = [tenseal.ckks_vector_from(context, total).decrypt() for total in totals]
    assert np.allclose(np.concatenate(opened), SITES * values, atol=1e-4)
    cost["bytes"] = sum(map(len, sent))
    return cost


def python_paillier():
    """Extrapolated from a sample: all the values would take over an hour."""
    assert phe.util.HAVE_GMP
    cost, key = Counter(), keys["site-0"].paillier
    public = phe.PaillierPublicKey(key.public.n)
    private = phe.PaillierPrivateKey(public, key.p, key.q)
    with timed(cost, "site"):
        sent = [public.encrypt(value, precision=2**-16) for value in values[:SAMPLE].tolist()]
    with timed(cost, "coordinator"):
        totals = [sum([number] * (SITES - 1), number) for number in sent]
    with timed(cost, "site"):
        opened = [private.decrypt(total) for total in totals]
    assert np.array_equal(opened, SITES * values[:SAMPLE])
    cost["bytes"] = SAMPLE * key.public.ciphertext_bytes
    return Counter({name: amount * VALUES / SAMPLE for name, amount in cost.items()})


def sums():
    """Every total is checked. The quick ones take turns, so that a busy spell slows all alike."""
    context = tenseal.context(tenseal.SCHEME_TYPE.CKKS, 8192, coeff_mod_bit_sizes=[60, 40, 40], n_threads=1)
    context.global_scale = 2**40
    roster.paillier.encrypt([0])  # builds a table, which a site does only once
    turns = [{"`none`": ours("none"), "`masked`": ours("masked"), "TenSEAL, CKKS": ckks(context)} for _ in range(9)]
    costs = {name: [turn[name] for turn in turns] for name in turns[0]}
    costs |= {"`paillier`": [ours("paillier")], "python-paillier": [python_paillier()]}

    def row(name):
        site, coordinator, sent = (
            median(own[part] for own in costs[name]) for part in ("site", "coordinator", "bytes")
        )
        return [name, f"{1000 * site:,.1f}", f"{1000 * coordinator:,.1f}", f"{sent / 1000:,.0f}"]

    show(["One sum", "Site, ms", "Coordinator, ms", "Sent, kB"], map(row, costs))


def rounds():
    """The default run on RT-IoT2022. Paillier takes so long that one round of it is timed."""
    every = Recipe.load("default").rounds
    turns = [{mode: site_round_s("rt-iot2022", every, privacy=mode) for mode in ("none", "masked")} for _ in range(2)]
    seconds = {mode: min(turn[mode] for turn in turns) for mode in turns[0]}
    seconds["paillier"] = site_round_s("rt-iot2022", 2, privacy="paillier")
    rows = ([f"`{mode}`", f"{1000 * own:,.0f}", f"{own / seconds['none']:.2f}"] for mode, own in seconds.items())
    show(["One round", "Site, ms", "Times `none`"], rows)


if __name__ == "__main__":
    run_parts(sums, rounds)
