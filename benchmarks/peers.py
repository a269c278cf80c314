"""The five goals for speed, each in one run beside its peer: python benchmarks/peers.py [GOAL...]

A GOAL is pfl-10, pfl-1000, nfstream, suricata, suricata-5, pandas or pandas-trees. The sides take turns, and the least
time counts.
"""

import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from cache import trained
from inputs import WRITE, long_capture, polling, saved
from measure import DATA, chosen, command, in_scratch, show, timed
from recorded import devices_model
from runs import LIGHTGBM_OPTIONS, training_rows

import fedids
from fedids.data.known import KNOWN

HOUR_OF_POLLING, DAY_S = 864_000, 86_400


def in_turns(ours, theirs):
    return zip(*[(ours(), theirs()) for _ in range(3)], strict=True)


def calls_in_turns(*sides):
    return in_turns(*(lambda side=side: timed(side)[1] for side in sides))


def training(sites):
    multiprocessing.current_process().name = "MainProcess"  # pfl sets itself up only in a process of this name
    from beside_pfl import race  # pfl does not install on Python 3.13

    return race(sites)


@in_scratch()
def scans_and_floods():
    """nfstream only meters, and runs at its fastest: one meter, no dissection, no statistics."""
    from nfstream import NFStreamer

    attacks = [path for kind in ("nmap", "stopddos") for path in sorted(DATA.glob(f"pcap-attack/{kind}*"))]
    long_capture(attacks * 2, capture := Path("attacks.pcap").absolute())
    detector = fedids.Detector.load(devices_model())
    return calls_in_turns(
        lambda: sum(verdicts.height for verdicts in detector.scan(capture)),
        lambda: sum(1 for _ in NFStreamer(source=str(capture), n_dissections=0, n_meters=1)),
    )


@in_scratch()
def modbus(packets):
    """Whole commands, start-up included. Suricata reads the file with its Modbus parser on and no rules."""
    run = trained("plant", lambda: {"plant": saved("plant.pcap", polling(HOUR_OF_POLLING))}, label="none")
    fedids.learn("plant.db", saved("plant.pcap", polling(HOUR_OF_POLLING)))
    detect = partial(command, "detect", run, "--site", "plant.db")
    settings = ("app-layer.protocols.modbus.enabled=yes", "stream.reassembly.depth=0", "unix-command.enabled=no")
    options = ["-S", os.devnull, "-k", "none", "-l", ".", "--runmode", "single", *(f"--set={own}" for own in settings)]
    capture = saved("later.pcap", polling(packets, DAY_S))
    costs = in_turns(lambda: detect(capture), lambda: command("-r", capture, *options, program="suricata"))

    parsed = json.loads(Path("eve.json").read_text().splitlines()[-1])["stats"]["app_layer"]["tx"]["modbus"]
    assert parsed >= packets // 2, f"Suricata parsed only {parsed} requests."
    assert not fedids.list_incidents("plant.db"), "Polling raised an incident."
    detect(saved("writes.pcap", polling(100, 2 * DAY_S, WRITE)))
    assert fedids.list_incidents("plant.db"), "fedids did not judge the commands."
    return costs


@in_scratch()
def table(recipe):
    """RT-IoT2022 as CSV, with the models loaded. LightGBM only classifies; fedids also scores novelty, with reasons."""
    import lightgbm
    import pandas as pd

    known, frame = KNOWN["rt-iot2022"], training_rows("rt-iot2022")[0]
    whole = [column.name for column in frame if column.dtype == pl.Float64 and not (column % 1).sum()]
    frame.cast(dict.fromkeys(whole, pl.Int64)).write_csv("rows.csv")
    read = partial(pd.read_csv, "rows.csv", usecols=known.features, dtype=dict.fromkeys(known.categories, "category"))
    peer = lightgbm.LGBMClassifier(**LIGHTGBM_OPTIONS).fit(read(), frame[known.label].to_numpy())
    detector = fedids.Detector.load(trained(f"table-{recipe}", lambda: "rt-iot2022", recipe=recipe))
    return calls_in_turns(lambda: pl.concat(detector.scan("rows.csv")), lambda: peer.predict(read()))


# The row's title, the race, its cores, and the goal.
GOALS = {
    "pfl-10": ("10 sites, one core: pfl", partial(training, 10), 1, 4),
    "pfl-1000": ("1,000 sites: pfl", partial(training, 1000), 2, 4),
    "nfstream": ("Scans and floods: nfstream", scans_and_floods, 2, 10),
    "suricata": ("Modbus, 1 million packets: Suricata", partial(modbus, 1_000_000), 2, 2),
    "suricata-5": ("Modbus, 5 million packets: Suricata", partial(modbus, 5_000_000), 2, 2),
    "pandas": ("Table: pandas, LightGBM", partial(table, "default"), 2, 8),
    "pandas-trees": ("Table, by `trees`: pandas, LightGBM", partial(table, "trees"), 2, 4),
}


def row(title, race, cores, goal):
    """The race has a fresh process, which inherits the cores from this one, and so sizes its threads by them."""
    every = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(every)[:cores])
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        sides = list(pool.submit(race).result())
    os.sched_setaffinity(0, every)
    cells = []
    for ours, theirs in np.transpose([np.min([(own.wall_s, own.cpu_s) for own in side], axis=0) for side in sides]):
        cells += [f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.1f}"]
    return [title, *cells, goal]


if __name__ == "__main__":
    header = ["Beside", "fedids, s", "Peer, s", "Ratio", "fedids, CPU s", "Peer, CPU s", "Ratio", "Goal"]
    show(header, (row(*goal) for goal in chosen(GOALS).values()))
