"""The step that counts at how many sites each public behaviour occurs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedids.data.site_data import SiteData
from fedids.features.sets import flow_features
from fedids.federation.step import Array, State, Step
from fedids.privacy.layout import Arrays, Field, Layout
from fedids.site.behaviours import public_list
from fedids.tables.schema import Schema
from fedids.traffic.services import SERVICES

_FEWEST_SITES = 2


@dataclass(frozen=True)
class Common:
    """For each behaviour of the public list, how many sites have it, or 0 if they are too few."""

    behaviour_sites: Array


@dataclass
class BehavioursStep(Step):
    """Counts the sites that have each behaviour.

    What one site alone does is dropped at once, so it reaches no checkpoint, task or model.
    """

    schema: Schema
    name = "behaviours"
    expendable = True

    @cached_property
    def behaviours(self) -> list[str]:
        """Checkpoints go by their positions, so the list of a released feature set never changes."""
        version = flow_features(self.schema).version
        return public_list(sorted({service.name for service in SERVICES if service.since <= version}))

    def layout(self) -> Layout:
        return {"behaviours": Field((len(self.behaviours),), 1, signed=False)}

    def contribute(self, state: State, site: SiteData, seed: int) -> Arrays | None:
        if site.behaviours is None:
            return None
        return {"behaviours": np.array([name in site.behaviours for name in self.behaviours], float)}

    def advance(self, state: State, total: Arrays) -> State:
        sites = total["behaviours"]
        return state.updated(Common(np.where(sites >= _FEWEST_SITES, sites, 0)))

    def common(self, state: State) -> dict[str, int]:
        """The shared behaviours by name; none for a run that did not take this step."""
        found = state.get(Common)
        counted = zip(self.behaviours, found.behaviour_sites, strict=True) if found else ()
        return {name: int(sites) for name, sites in counted if sites}
