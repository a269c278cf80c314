"""Validation rows for NSL-KDD. KDDTest+ holds kinds of attack that training lacks, so each seed withholds some too."""

import polars as pl

import fedids
from fedids.data.fetch import locate
from fedids.data.known import KNOWN

WITHHELD = [
    ["smurf", "back", "satan", "guess_passwd"],
    ["teardrop", "pod", "ipsweep", "warezmaster"],
    ["land", "nmap", "portsweep", "warezclient"],
]
KNOWN_ROWS, ROWS_PER_WITHHELD_KIND = 6903, 300


def validation_split(seed):
    """KDDTrain+ as rows to train on, other rows of the same kinds, and rows of the withheld kinds."""
    rows = fedids.read(locate(KNOWN["nsl-kdd"])[0]).sample(fraction=1, shuffle=True, seed=seed)
    withheld = pl.col("label").is_in(WITHHELD[seed % len(WITHHELD)])
    new = rows.filter(withheld & (pl.int_range(pl.len()).over("label") < ROWS_PER_WITHHELD_KIND))
    return rows.filter(~withheld)[KNOWN_ROWS:], rows.filter(~withheld)[:KNOWN_ROWS], new
