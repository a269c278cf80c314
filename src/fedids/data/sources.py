"""What a user points a run at, read into tables."""

import hashlib
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.data.class_files import ClassFiles, class_names
from fedids.data.fetch import locate
from fedids.data.inputs import is_flows, read_stored, tables_in
from fedids.data.known import KNOWN
from fedids.data.recording import Recording
from fedids.data.site_data import split_off
from fedids.errors import FedidsError
from fedids.features.rows import Rows, StoredRows
from fedids.features.sets import FlowFeatures, check_kind, flow_features
from fedids.features.windows import Windows
from fedids.files import File
from fedids.options import InputOptions
from fedids.progress import Progress
from fedids.storage.frames import Frames, ranks_of
from fedids.storage.scratch import Scratch
from fedids.tables.cells import key, labels_in
from fedids.tables.conform import conform
from fedids.tables.frames import as_polars
from fedids.tables.samples import sample_of
from fedids.tables.schema import Schema
from fedids.text import listed
from fedids.traffic.exclude import Exclusions

log = logging.getLogger(__name__)

Traffic = Recording | pl.DataFrame
"""All of an input, before any exclusion: the records of captures and logs, or a frame of flows."""


@dataclass
class Sources(InputOptions):
    """The inputs of a run. `agreed` is the schema of a stored run that is to go on.

    A run that writes site files `keeps_traffic`, and goes by the verdicts in the `site_files` that it has, by name.
    """

    data: Any
    agreed: Schema | None = None
    keeps_traffic: bool = False
    site_files: Mapping[str, Path] = field(default_factory=dict)
    scratch: Scratch = field(default_factory=Scratch)

    @classmethod
    def of(cls, data: Any, options: InputOptions, agreed: Schema | None = None) -> "Sources":
        return cls(data, agreed, **{option.name: getattr(options, option.name) for option in fields(InputOptions)})

    @property
    def inputs(self) -> list[Any]:
        """What the sites are to hold, as it was given."""
        if isinstance(self.data, Mapping):
            return list(self.data.values())
        return list(self.data) if isinstance(self.data, list | tuple) else [self.data]

    @cached_property
    def given_schema(self) -> Schema | None:
        return None if self.schema is None or str(self.schema) in KNOWN else Schema.load(Path(self.schema))

    @cached_property
    def features(self) -> FlowFeatures:
        return flow_features(self.agreed or self.given_schema)

    def __post_init__(self) -> None:
        self.label = None if self.label is None else str(self.label)
        if self.label_from_names:
            if self.label and key(self.label) == "none":
                raise FedidsError("Give --label-from-names or --label none, and not both.")
            self.label = self.label or (self.given_schema and self.given_schema.label) or "label"

    def read(self, data: Any, *, is_test: bool = False, keeps_traffic: bool = False) -> "Table":
        """Any one of the run's inputs. Under --label-from-names, a file such as `test.csv` keeps its own labels."""
        if self.label_from_names and len(set(class_names(tables_in(data)).values())) > 1:
            data = ClassFiles.of_one(data, str(self.label))
        exclude = None if is_test else self.exclude
        return Table.read(data, self.features, self.scratch, exclude, self.given_schema, keeps_traffic=keeps_traffic)

    def locate(self, progress: Progress | None) -> tuple[dict[str, Any], Any]:
        """The input of each site, or the one input to split, by name; and the test input, if there is one."""
        inputs, test = self._located(progress)
        if not self.label_from_names:
            return inputs, test
        named = ClassFiles.of(inputs, str(self.label))
        if isinstance(self.data, Mapping) or any(len(set(files.classes.values())) > 1 for files in named.values()):
            return named, test
        # Where each input is a class, it is no site.
        classes = {file: name for files in named.values() for file, name in files.classes.items()}
        return {"data": ClassFiles("The training data", classes, str(self.label))}, test

    def _located(self, progress: Progress | None) -> tuple[dict[str, Any], Any]:
        if not (inputs := self.inputs):
            raise FedidsError("There is no data to train on. Give at least one file, folder or frame.")
        if isinstance(self.data, Mapping):
            return {str(name): data for name, data in self.data.items()}, self.test
        if len(inputs) == 1 and isinstance(inputs[0], str) and inputs[0] in KNOWN:
            training, test = locate(KNOWN[inputs[0]], progress)
            return {inputs[0]: training}, test if self.test is None else self.test
        return dict(zip(_site_names(inputs), inputs, strict=True)), self.test


@dataclass(frozen=True)
class Table:
    """One input's rows. Flows are in order of time, and have their features. What is made of them goes to `scratch`."""

    source: str
    frames: Frames
    scratch: Scratch = field(default_factory=Scratch)
    sha256: str | None = None
    traffic: Traffic | None = None

    @classmethod
    def read(
        cls,
        data: Any,
        features: FlowFeatures,
        scratch: Scratch,
        exclude: File | None = None,
        schema: Schema | None = None,
        *,
        keeps_traffic: bool = False,
    ) -> "Table":
        exclusions = None if exclude is None else Exclusions.load(Path(exclude))
        whole: Traffic | Frames
        if isinstance(data, ClassFiles):
            source, whole, sha256 = data.source, data.read(scratch, schema), None
            frames = whole.in_even_batches()
        elif isinstance(data, str | PathLike):
            path, source = Path(data), str(data)
            if not path.exists() and source != "-":
                raise FedidsError(f"There is no file or folder {source}. Known data sets are {listed(list(KNOWN))}.")
            whole, sha256 = read_stored(path, scratch, schema, flows_only=not keeps_traffic), _sha256(path)
            frames = (whole.flows if isinstance(whole, Recording) else whole).in_even_batches()
        else:
            source, whole, sha256 = "The frame", as_polars(data), None
            frames = Frames.of(whole)
        if isinstance(whole, Frames) or not is_flows(frames.empty):
            if exclusions:
                raise FedidsError(
                    f"--exclude leaves out hosts and periods of traffic, but {source} is an ordinary table."
                )
            return cls(source, frames, scratch, sha256)
        table = cls(source, frames, scratch, sha256, whole if keeps_traffic else None)
        if exclusions:
            table = replace(table, frames=frames.filter(np.concatenate([exclusions.keep(flows) for flows in frames])))
            left_out = frames.height - table.frames.height
            log.info("%s: %s of %s flows are excluded.", source, f"{left_out:,}", f"{frames.height:,}")
        return table._counted(features)

    @property
    def flows(self) -> bool:
        return is_flows(self.frames.empty)

    @cached_property
    def sample(self) -> pl.DataFrame:
        return sample_of(self.frames)

    @property
    def sampled_share(self) -> float:
        return self.sample.height / max(self.frames.height, 1)

    def part(self, frames: Frames) -> "Table":
        """Some of the same input's rows."""
        return Table(self.source, frames, self.scratch)

    def without(self, left_out: NDArray[np.bool_], features: FlowFeatures) -> "Table":
        """The other flows, counted again as if those had never been."""
        return replace(self, frames=self.frames.filter(~left_out))._counted(features) if left_out.any() else self

    def conformed(self, schema: Schema) -> Iterator[pl.DataFrame]:
        check_kind(schema, self.source, is_traffic=self.flows)
        return (conform(frame, schema, self.source) for frame in self.frames)

    def rows(self, schema: Schema) -> StoredRows:
        return StoredRows.store(self.scratch, (Rows.from_frame(frame, schema) for frame in self.conformed(schema)))

    def hold_out(self, label: str | None, share: float, seed: int) -> tuple["Table", "Table"]:
        """Training and test rows. It goes by the labels' text, since it comes before the schema."""
        strata = np.zeros(self.frames.height, np.int32)
        if share and not self.flows:
            strata, _ = ranks_of(labels_in(frame, label).str.to_lowercase() for frame in self.frames)
        kept, test = (self.part(self.frames.take(rows)) for rows in split_off(strata, share, seed, by_time=self.flows))
        return kept, test

    def _counted(self, features: FlowFeatures) -> "Table":
        windows = Windows()
        return replace(self, frames=Frames.store(self.scratch, (features.add(flows, windows) for flows in self.frames)))


def hashes_of(tables: Sequence[Table]) -> dict[str, str]:
    """Each file's hash under its name, or under its path as given where files share a name."""
    hashes = {table.source: table.sha256 for table in tables if table.sha256}
    by_name = {Path(source).name: sha256 for source, sha256 in hashes.items()}
    return by_name if len(by_name) == len(hashes) else hashes


def _site_names(inputs: Sequence[Any]) -> list[str]:
    """The shortest of these that tells the inputs apart: their names' first parts, their names, their folders too."""
    paths = [
        Path(data).absolute() if isinstance(data, str | PathLike) else Path(f"site-{number:02}")
        for number, data in enumerate(inputs, 1)
    ]
    ways: list[Callable[[Path], str]] = [
        lambda path: path.name.split(".")[0] or path.name,
        lambda path: path.name,
        lambda path: f"{path.parent.name}/{path.name}",
        str,
    ]
    for name_of in ways:
        if len(set(map(name_of, paths))) == len(paths):
            return [name_of(path) for path in paths]
    raise FedidsError("Give each site its own file or folder, and none twice.")


def _sha256(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
