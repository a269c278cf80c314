"""Whether a new model takes the place of the one in use: at a deployed site, and in a run that is overwritten."""

import logging
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from fedids.data.class_files import ClassFiles
from fedids.data.sources import Table, Traffic
from fedids.deploy.installed import drop_others, hold_back, in_use, install
from fedids.detection.model import MODEL_FILE, Model
from fedids.errors import FedidsError
from fedids.features.sets import flow_features
from fedids.files import File
from fedids.sensor.trial import RECENT_ROWS, objections
from fedids.site import file
from fedids.storage.scratch import Scratch
from fedids.traffic.records import Records
from fedids.training.site_files import file_names
from fedids.triage import queue

log = logging.getLogger(__name__)


def adopt(folder: Path, model: Model, data: Path | ClassFiles, exclude: Path | None) -> None:
    """Install a model at a site, unless it fails its trial on the site's data as that is now."""
    if current := in_use(folder):
        try:
            with Scratch(folder) as scratch:
                table = Table.read(data, flow_features(model.schema), scratch, exclude, model.schema)
                rows = table.frames.tail(RECENT_ROWS) if table.flows else table.sample
            reasons = objections(current, model, rows, folder / file.SITE_FILE)
        except (FedidsError, OSError) as error:
            reasons = [f"The new model could not be tried. {error}"]
        if reasons:
            return hold_back(folder, model, current, reasons)
    install(folder, model.content)
    return log.info("Its model is now in use, as %s.", folder / MODEL_FILE)


def model_for_run(folder: Path, model: Model, inputs: Mapping[str, Traffic], exclude: File | None) -> Model:
    """The model that a run's folder is to hold. Its sites try the new one if their verdicts show them in service."""
    sites = {name: inputs[site] for site, name in file_names(inputs).items()}
    reviewed = [path for path in file.site_files(folder) if inputs and _has_verdicts(path)]
    if reviewed and (current := in_use(folder)):
        reasons = [
            f"At {path.stem}: {reason}"
            for path in reviewed
            for reason in objections(current, model, _recent(sites.get(path.stem), model, exclude), path)
        ]
        if reasons:
            hold_back(folder, model, current, reasons)
            return current
    drop_others(folder)
    return model


def _has_verdicts(site: Path) -> bool:
    return any(verdict != "unreviewed" for verdict, _ in queue.counts(site))


def _recent(traffic: Traffic | None, model: Model, exclude: File | None) -> pl.DataFrame:
    flows = traffic if isinstance(traffic, pl.DataFrame) else Records().flows
    for records in () if traffic is None or isinstance(traffic, pl.DataFrame) else traffic:
        flows = pl.concat([flows, records.flows]).tail(RECENT_ROWS)
    return Table.read(flows, flow_features(model.schema), Scratch(), exclude).frames.collect()
