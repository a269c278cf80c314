"""What a site's verdicts do to its rows: its incidents are left out, and those that are confirmed become labels."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import polars as pl

from fedids.data.sources import Table
from fedids.features.sets import FlowFeatures
from fedids.site.suspects import Suspects
from fedids.storage.frames import Frames
from fedids.tables.cells import key, labels_in
from fedids.tables.labels import is_benign_class, is_benign_label, matching, to_classes
from fedids.tables.samples import stack
from fedids.tables.schema import ATTACK, Schema
from fedids.text import counted, listed
from fedids.training.site_files import file_names
from fedids.triage.verdicts import confirmed_attacks

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SiteVerdicts:
    """The verdicts that bear on one input. It takes the confirmed attacks of the site files that it `teaches`.

    `label` is the run's label column, `benign` its names for normal traffic, and `schema` its own if that is settled.
    """

    features: FlowFeatures
    label: str | None
    benign: Collection[str] = ()
    schema: Schema | None = None
    suspects: Suspects = field(default_factory=Suspects)
    teaches: tuple[Path, ...] = ()

    def of_site(self, path: Path) -> "SiteVerdicts":
        return replace(self, suspects=Suspects.load(path), teaches=(path,) if path.exists() else ())

    def of_inputs(self, inputs: Collection[str], files: Mapping[str, Path]) -> dict[str, "SiteVerdicts"]:
        """The `files` of a run go by name. An attack is not lost where its site has no input: the first takes it."""
        names = file_names(inputs)
        first, unused = min(inputs), [path for name, path in files.items() if name not in names.values()]
        own = {site: [files[name]] if name in files else [] for site, name in names.items()}
        suspects = Suspects.of_each({site: files.get(name) for site, name in names.items()}, files.values())
        return {
            site: replace(self, suspects=suspects[site], teaches=(*own[site], *unused * (site == first)))
            for site in inputs
        }

    def without_suspects(self, table: Table) -> Table:
        """The flows are counted again, as if those had never been. One that is labelled as an attack stays."""
        if not table.flows or self.suspects.patterns.is_empty():
            return table
        keep = np.concatenate([self._keep(flows) for flows in table.frames])
        self.suspects.log_left_out(table.source)
        return table.without(~keep, self.features)

    def with_attacks(self, training: Table) -> Table:
        """Their flows come first, since it is a site's last rows that are held out."""
        found = (attack for path in self.teaches if training.flows for attack in confirmed_attacks(path, self.features))
        samples = [attack.flows for attack in found if attack.flows.height]
        if not samples:
            return training
        if self.label is None:
            log.warning("%s: the attacks that were confirmed teach nothing, as the run has no labels.", training.source)
            return training
        flows = pl.concat(samples).unique(["start", "src_ip", "src_port", "dst_ip", "dst_port"], maintain_order=True)
        flows = flows.drop("label", "verdict", "score").with_columns(self._classes(flows["label"]).alias(self.label))
        attacks = counted(len(samples), "confirmed attack")
        log.info(f"{training.source}: labels for {counted(flows.height, 'flow')} come from {attacks}.")
        return training.part(Frames.concat([Frames.of(stack([training.frames.empty, flows])), training.frames]))

    def _keep(self, flows: pl.DataFrame) -> pl.Series:
        labels = labels_in(flows, self.label)
        attacks = [name for name in labels.drop_nulls().unique() if not self._is_benign(name)]
        return self.suspects.keep(flows, labels.is_in(attacks).fill_null(False))

    def _classes(self, names: pl.Series) -> pl.Series:
        """A class that the run does not have is just an attack, and its name goes nowhere."""
        known = {key(name) for name in (*self.schema.classes, *self.schema.aliases)} if self.schema else None
        own = set(names) - {ATTACK}
        if strange := {name for name in own if self._is_benign(name) or (known and key(name) not in known)}:
            log.info("The run has no class of attack called %s, so that counts as 'attack'.", listed(sorted(strange)))
        return names.replace(dict.fromkeys(strange, ATTACK))

    def _is_benign(self, name: str) -> bool:
        if self.schema:
            return is_benign_class(to_classes(pl.Series([name]), self.schema)[0], self.schema)
        return is_benign_label(name, self.label) or any(matching([name], wanted) for wanted in self.benign)
