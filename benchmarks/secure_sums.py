"""What one sum of 100,000 values among 10 sites costs a site, beside TenSEAL's CKKS and python-paillier.

    python benchmarks/secure_sums.py

Times are CPU time. Every total is checked.
"""

import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import numpy as np
import phe
import tenseal

from fedids.privacy.collector import Collector
from fedids.privacy.keys import issue_keys
from fedids.privacy.layout import Field
from fedids.privacy.policy import Policy
from fedids.privacy.responder import Responder

VALUES, SITES, SAMPLE, CKKS_SLOTS = 100_000, 10, 100, 4096
UPDATE = Field((VALUES,), bound=32, fraction_bits=20)
LANES_24 = Field((VALUES,), bound=8, fraction_bits=16)

values = np.random.default_rng(0).integers(-(2**16), 2**16, VALUES).astype(np.float32) / 2**16
roster, keys = issue_keys([f"site-{number}" for number in range(SITES)], paillier=True)


@contextmanager
def timed(cost: Counter, name: str) -> Iterator[None]:
    start = time.process_time()
    yield
    cost[name] += time.process_time() - start


def ours(mode: str, field: Field) -> Counter:
    cost, layout = Counter(), {"update": field}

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


def ckks(context: tenseal.Context) -> Counter:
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


def python_paillier() -> Counter:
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


def compare(contenders: dict, repeats: int) -> dict[str, float]:
    """Take turns, so that a busy spell slows all alike. Print each one's costs and return a site's seconds."""
    rounds = [{name: measure() for name, measure in contenders.items()} for _ in range(repeats)]
    seconds = {}
    for name in contenders:
        seconds[name], coordinator, size = (
            median(costs[name][part] for costs in rounds) for part in ("site", "coordinator", "bytes")
        )
        print(f"{name:32}{seconds[name]:12.4f}{coordinator:16.4f}{size:14,.0f}{size / values.nbytes:11.2f}")
    return seconds


def main() -> None:
    context = tenseal.context(tenseal.SCHEME_TYPE.CKKS, 8192, coeff_mod_bit_sizes=[60, 40, 40], n_threads=1)
    context.global_scale = 2**40
    setup = Counter()
    with timed(setup, "table"):
        roster.paillier.encrypt([0])

    print(f"{'':32}{'site, s':>12}{'coordinator, s':>16}{'bytes sent':>14}{'/ float32':>11}")
    quick = {
        "none": lambda: ours("none", UPDATE),
        "masked": lambda: ours("masked", UPDATE),
        "CKKS": lambda: ckks(context),
    }
    seconds = compare(quick, repeats=9)
    slow = {
        "paillier, 24-bit lanes": lambda: ours("paillier", LANES_24),
        "python-paillier, extrapolated": python_paillier,
    }
    seconds |= compare(slow, repeats=1)

    packed, plain = (seconds[name] for name in slow)
    print(f"\nmasked costs a site 1/{seconds['CKKS'] / seconds['masked']:.1f} of CKKS")
    print(f"paillier is {plain / packed:.0f} times as fast as python-paillier", end=" ")
    print(f"({plain / (packed + setup['table']):.0f} with the {setup['table']:.2f} s table that a process builds once)")


if __name__ == "__main__":
    main()
