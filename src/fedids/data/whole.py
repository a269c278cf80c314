"""Reading a whole input into memory, for training."""

from pathlib import Path

import polars as pl

from fedids.data.inputs import read_batches
from fedids.tables.cells import to_text
from fedids.tables.reading import typed


def read_whole(path: Path) -> pl.DataFrame:
    """All of an input's rows. A folder of tables has the types that its rows would have in one file."""
    parts = list(read_batches(path))
    mixed = [name for name in parts[0].columns if len({part[name].dtype for part in parts}) > 1]
    whole = pl.concat(part.with_columns(to_text(part[name]) for name in mixed) for part in parts)
    return whole.with_columns(typed(whole[name], str(path)) for name in mixed)
