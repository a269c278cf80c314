"""The site files that a run makes and extends from its inputs of traffic."""

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from fedids.data.sources import Traffic
from fedids.detection.learning import Learner
from fedids.detection.pipeline import records_of
from fedids.errors import FedidsError
from fedids.files import File, write_atomically
from fedids.site import file
from fedids.site.database import reading
from fedids.site.habits import Habits
from fedids.site.suspects import Suspects
from fedids.tables.cells import labels_in, to_names
from fedids.tables.labels import is_benign_class, to_classes
from fedids.tables.schema import ATTACK, BENIGN, Schema
from fedids.text import listed
from fedids.traffic.exclude import Exclusions
from fedids.traffic.records import Records

log = logging.getLogger(__name__)

_LONGEST_NAME = 56
"""In letters, of up to four bytes each. A file's name has room for 255 bytes."""


@dataclass(frozen=True)
class RunSites:
    """The folder of a run's site files, and the files of another run to start from, by name."""

    path: Path
    memory: Mapping[str, Path]

    @classmethod
    def open(cls, run: Path, memory: File | None) -> "RunSites":
        """Fails if a file of either run is damaged or comes from a newer fedids."""
        others = [] if memory is None else file.site_files(Path(memory))
        if memory is not None and not others:
            raise FedidsError(f"{memory} holds no site files. Give --memory the folder of a run on traffic.")
        path = run / file.SITES_FOLDER
        names = {found: file.load(found).name for found in (*sorted(path.glob("*.db")), *others)}
        return cls(
            path, {_safe(names[other]) if other.name == file.SITE_FILE else other.stem: other for other in others}
        )

    @property
    def files(self) -> dict[str, Path]:
        """Those that the run begins with, by name."""
        return {**self.memory, **{path.stem: path for path in sorted(self.path.glob("*.db"))}}

    def learn(self, inputs: Mapping[str, Traffic], schema: Schema, exclude: File | None) -> dict[str, Habits]:
        """The habits of each input's site, once its file has learned that input."""
        for name, other in self.memory.items():
            if not (self.path / f"{name}.db").exists():
                _copy(other, self.path / f"{name}.db")
        names, known = file_names(inputs), {path.stem for path in self.path.glob("*.db")}
        if (new := sorted(set(names.values()) - known)) and (unused := sorted(known - set(names.values()))):
            log.warning(
                f"New site files are begun for {listed(new)}, and no input extends those of {listed(unused)}. "
                "A site is named after its file or folder."
            )
        return {
            site: learn_site(self.path / f"{name}.db", name, inputs[site], schema, exclude)
            for site, name in names.items()
        }


def learn_site(path: Path, name: str, traffic: Traffic, schema: Schema, exclude: File | None) -> Habits:
    """Make or extend a site file from all of an input but its incidents and the flows that count as attacks."""
    exclusions, is_new = None if exclude is None else Exclusions.load(Path(exclude)), not path.exists()

    def change(habits: Habits) -> Habits:
        habits = replace(habits, name=name) if is_new else habits
        learner = Learner(exclusions, suspects=Suspects.load(path, file.beside(path)))
        for records in _labelled_records(traffic, schema):
            habits = learner.add(habits, records)
        learner.suspects.log_left_out(f"The site file of {name}")
        return habits

    habits = file.update(path, change)
    if is_new and not habits.hours:  # an empty file would tell a sensor to learn whatever it sees next
        path.unlink()
        log.warning(
            f"Site {name} gets no site file, since no normal traffic of a local device was found. "
            f"If its networks are public ones, make {path} with `fedids learn --local`."
        )
    return habits


def file_names(sites: Collection[str]) -> dict[str, str]:
    """A name for each site's file. Those that would be alike, even only but for their case, get a hash."""
    names = {site: _safe(site) for site in sites}
    taken = Counter(name.casefold() for name in names.values())
    return {
        site: name if taken[name.casefold()] == 1 else f"{name}-{hashlib.sha256(ascii(site).encode()).hexdigest()[:8]}"
        for site, name in names.items()
    }


def _safe(name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", name)[-_LONGEST_NAME:].strip(".-") or "site"


def _labelled_records(traffic: Traffic, schema: Schema) -> Iterator[Records]:
    if isinstance(traffic, pl.DataFrame):
        return records_of(_labelled(traffic, schema))
    return (replace(records, flows=_labelled(records.flows, schema)) for records in traffic)


def _labelled(flows: pl.DataFrame, schema: Schema) -> pl.DataFrame:
    """Each flow as benign, an attack or neither, as the run has it. A run that ignores labels does so here too."""
    classes = to_classes(labels_in(flows, schema.label), schema)
    return flows.with_columns(label=to_names(classes, lambda name: BENIGN if is_benign_class(name, schema) else ATTACK))


def _copy(source: Path, target: Path) -> None:
    """Through SQLite, since a sensor may be writing to the source."""
    with reading(source) as database:
        content = database.serialize() if source.stat().st_size else b""
    write_atomically(target, content)
