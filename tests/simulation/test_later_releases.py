"""Stored runs under changes that a later release may bring."""

import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from samples import assert_ends_alike, quick_train

import fedids
from fedids.features import sets
from fedids.federation.step import Array, Step
from fedids.privacy.layout import counts
from fedids.simulation import shared_work
from fedids.simulation.run import Finished
from fedids.training import loop, recipe
from fedids.training.recipe import BUILT_IN

STORED = Path(__file__).parents[1] / "stored"
LOGS = [STORED / f"inputs/{site}.conn.log.gz" for site in ("assembly", "warehouse", "waterworks")]


def resume(name, data, tmp_path):
    folder = shutil.copytree(STORED / f"run-1-{name}", tmp_path / "run")
    run = fedids.train(data, folder, resume=True, workers=1)
    assert_ends_alike(run)
    return run


def test_a_new_default_changes_short_recipes_and_no_stored_one(tmp_path, monkeypatch):
    saved = fedids.Recipe.load(STORED / "recipe-1.toml")
    (tmp_path / "default.toml").write_text(BUILT_IN["default"].read_text() + "\n[coordinator]\nepochs = 3\n")
    monkeypatch.setitem(BUILT_IN, "default", tmp_path / "default.toml")
    (tmp_path / "short.toml").write_text('format = 1\nbase = "default"\n[training]\nbatch = 7\n')
    assert fedids.Recipe.load(tmp_path / "short.toml").coordinator.epochs == 3
    assert fedids.Recipe.load(STORED / "recipe-1.toml") == saved
    resume("masked", STORED / "inputs/table.csv", tmp_path)


def test_a_recipe_with_a_format_line_takes_whatever_it_lacks_from_its_base(tmp_path):
    tables = "".join(f"[{name}]\n" for name in ("data", "features", "network", "training", "averaging", "contracts"))
    (tmp_path / "short.toml").write_text(f'format = 1\nbase = "cfedssl"\n{tables}')
    whole = fedids.Recipe(base="cfedssl")
    assert fedids.Recipe.load(tmp_path / "short.toml") == whole
    lines = whole.to_toml().splitlines()
    for number, line in enumerate(lines):
        if " = " in line and not line.startswith("base") and not line.endswith("["):
            (tmp_path / "cut.toml").write_text("\n".join(lines[:number] + lines[number + 1 :]))
            assert fedids.Recipe.load(tmp_path / "cut.toml") == whole, line


def test_a_setting_that_came_later_is_not_taken_from_the_built_in_recipe(monkeypatch):
    monkeypatch.setitem(recipe._FORMAT_1, "averaging.", recipe._FORMAT_1["averaging."].replace("momentum", ""))
    stored = json.loads(fedids.Recipe().model_dump_json())
    assert stored["averaging"].pop("momentum") > 0
    assert fedids.Recipe.model_validate_json(json.dumps(stored)).averaging.momentum == 0


def test_a_run_keeps_the_flow_features_that_its_schema_names(tmp_path, monkeypatch):
    newest = sets.FLOW_FEATURES
    later = replace(newest, version=newest.version + 1, numbers={**newest.numbers, "active_s": pl.lit(0.0)})
    monkeypatch.setattr(sets, "FLOW_FEATURES", later)
    monkeypatch.setitem(sets._VERSIONS, later.version, later)
    assert quick_train(LOGS, tmp_path / "new").detector.schema.version == later.version
    old = resume("flows", LOGS, tmp_path)
    stored = {"recipe": old.path / "recipe.toml", "schema": old.path / "schema.json"}
    again = fedids.train(LOGS, tmp_path / "again", settings={"min_rows": 1}, **stored)
    assert again.detector.schema.version == old.detector.schema.version == 1
    np.testing.assert_allclose(again.detector.model.rule.encoder.center, old.detector.model.rule.encoder.center, 1e-4)


@dataclass(frozen=True)
class Sites:
    sites: Array


class CountSites(Step):
    name = "count"

    def layout(self):
        return {"sites": counts(1)}

    def contribute(self, state, site, seed):
        return {"sites": np.ones(1)}

    def advance(self, state, total):
        return state.updated(Sites(**total))


@pytest.mark.parametrize("privacy", ["masked", "paillier"])
def test_an_old_checkpoint_takes_a_step_that_was_added_at_the_end(tmp_path, monkeypatch, request, privacy):
    schedule_of, results, counted = loop.schedule_of, Finished.results, []

    def longer(setup):
        schedule = schedule_of(setup)
        return replace(schedule, steps=[*schedule.steps, CountSites()])

    def noting(finished, partition):
        counted.append(finished.state[Sites].sites.item())
        return results(finished, partition)

    for module in (loop, shared_work):
        monkeypatch.setattr(module, "schedule_of", longer)
    monkeypatch.setattr(Finished, "results", noting)
    forget_schedule = shared_work._CACHED[shared_work.set_up].cache_clear
    forget_schedule()
    request.addfinalizer(forget_schedule)
    resume(privacy, STORED / "inputs/table.csv", tmp_path)
    assert counted == [3]
