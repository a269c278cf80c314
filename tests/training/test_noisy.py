"""Every sum of a run under differential privacy moves by no more than it states, whatever the row and the state."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from samples import traffic_table

import fedids
from fedids import FedidsError
from fedids.data.row_split import parts_by_row
from fedids.data.sources import Table
from fedids.features.rows import Rows
from fedids.features.sets import FLOW_FEATURES
from fedids.federation.step import State
from fedids.privacy.noise import noisy_fields
from fedids.simulation.partition import own_data
from fedids.storage.scratch import Scratch
from fedids.tables.infer import infer_schema
from fedids.training.loop import schedule_of
from fedids.training.plan import Plan, Setup

ROW = pl.int_range(pl.len())
TABLE = traffic_table(1500).drop("src_ip")
SCHEMA = infer_schema(TABLE, "label", [], "the sample")[0]
LOG = fedids.read(Path(__file__).parents[1] / "stored/inputs/assembly.conn.log.gz")
FLOWS = LOG.with_columns(label=pl.when(ROW % 3 == 0).then(pl.lit("benign")).when(ROW % 7 == 0).then(pl.lit("attack")))
TREES = {"epsilon": 50, "rounds": 3, "trees.depth": 3}
RUNS = {
    "trees": (TABLE, SCHEMA, "trees", TREES),
    "no labels": (TABLE.drop("label"), infer_schema(TABLE.drop("label"), None, [], "")[0], "default", {"epsilon": 50}),
    "flows, some with labels": (FLOWS, FLOW_FEATURES.schema, "trees", TREES),
}


class Run:
    """One site's run, with the state before each step."""

    def __init__(self, frame, schema, recipe, settings):
        self.frame, self.plan = frame, Plan("", fedids.Recipe.load(recipe).with_settings(settings), schema)
        self.schedule, self.data, self.states = schedule_of(Setup(self.plan)), self.site(frame), [State()]
        for number in range(len(self.schedule.steps)):
            total = self.schedule.contribute(number, self.states[-1], "a", self.data)
            self.states.append(self.schedule.advance(number, self.states[-1], total))

    def site(self, frame):
        return own_data("a", Table.read(frame, FLOW_FEATURES, Scratch()), self.plan.schema, self.plan.recipe)

    def exact(self, data, states):
        steps = zip(self.schedule.steps, states, strict=False)
        with np.errstate(all="ignore"):
            return [step.contribute(step.sent(state), data, 0) for step, state in steps]

    def moves(self, data, other, states):
        """Each array's field and name, and how far it moves, in sensitivities."""
        return [
            (field, name, np.linalg.norm(before[name] - after[name]) / field.sensitivity)
            for step, before, after in zip(
                self.schedule.steps, *(self.exact(own, states) for own in (data, other)), strict=True
            )
            for name, field in noisy_fields(step.layout()).items()
        ]

    def neighbours(self):
        """Ordinary rows, copies, extremes and wrong labels. A flow comes last, where it changes no other's counts."""
        frame, random = self.frame, np.random.default_rng(0)
        for turn, size in enumerate([None] * 30 + [0.0, 1e9, 1e30, -1e30, float("nan")] * 6):
            row = frame[int(random.integers(frame.height))]
            if "label" in frame.columns and turn >= 24:
                row = row.with_columns(label=pl.lit(random.choice(frame["label"].drop_nulls().unique().sort())))
            if "start" in frame.columns:
                sizes = (
                    pl.lit(10 ** (turn % 10), frame.schema[name]).alias(name)
                    for name in ("src_ip_bytes", "dst_packets")
                )
                yield pl.concat([frame, row.with_columns(*sizes, start=frame["start"].max() + 86_400 + turn)])
            else:
                row = row if size is None else row.with_columns(pl.col(pl.Float64) * size)
                yield pl.concat([frame[:turn], row, frame[turn:]])


@pytest.fixture(scope="module", params=RUNS)
def run(request):
    return Run(*RUNS[request.param])


def assert_within_budget(run, moves):
    assert max(move for *_, move in moves) <= 1 + 1e-12
    assert len({field.part for field, _, move in moves if move}) <= 1
    assert sum(field.weight * move**2 / run.schedule.budget.weights[field.part] for field, _, move in moves) <= 1 + 1e-9


def test_one_more_row_in_a_sites_file_moves_each_sum_by_its_sensitivity_at_most(run):
    largest = {}
    for frame in run.neighbours():
        assert_within_budget(run, moves := run.moves(run.data, run.site(frame), run.states))
        for _, name, move in moves:
            largest[name] = max(largest.get(name, 0), move)
    assert min(largest.values()) > 0.3, largest  # no array went untried, and none takes far more noise than it needs


def test_a_site_without_rows_answers_every_step_and_is_a_neighbour_of_one_with_a_row(run):
    parts = dict.fromkeys(("training", "validation", "test"), run.data.training.take(slice(0)))
    for part in parts:
        one_row = replace(run.data, **parts | {part: run.data.training.take(slice(1))})
        assert_within_budget(run, run.moves(replace(run.data, **parts), one_row, run.states))


def test_a_step_without_a_total_leaves_a_state_from_which_the_run_can_go_on(run):
    for number, state in enumerate(run.states[:-1]):
        after = run.schedule.advance(number, state, None)
        assert all(np.isfinite(array).all() for array in after.arrays.values()), number
        if number + 1 < len(run.schedule.steps):
            run.schedule.contribute(number + 1, after, "a", replace(run.data))


def test_the_sensitivities_hold_for_any_state_that_a_site_accepts(run):
    random = np.random.default_rng(1)

    def altered(name, array):
        if name == "open_nodes":
            return array * 0
        if array.dtype.kind == "f" and not name.endswith("_rows"):
            return (array.clip(-1e6, 1e6) * random.choice([-3, 1e-9, 1, 1e9], array.shape)).astype(array.dtype)
        return random.permutation(array.ravel()).reshape(array.shape)

    for frame in list(run.neighbours())[::10]:
        states = [State({name: altered(name, array) for name, array in own.arrays.items()}) for own in run.states]
        for step, state in zip(run.schedule.steps, states, strict=False):
            run.schedule.check(step.sent(state))
        assert_within_budget(run, run.moves(replace(run.data), run.site(frame), states))


@pytest.mark.parametrize(
    ("step", "name", "change"),
    [
        (2, "split_features", lambda array: array + 100),
        (2, "split_features", lambda array: array - 100),
        (5, "forest_features", lambda array: array + 100),
        (1, "cut_features", lambda array: array + 100),
        (1, "center", lambda array: np.tile(array, (1000, 1))),
        (1, "scale", lambda array: array * np.nan),
        (4, "split_thresholds", lambda array: array[:3]),
        (5, "leaves", lambda array: array.astype(float)),
    ],
)
def test_a_state_that_could_mix_rows_or_fail_on_some_is_refused_before_a_row_is_read(step, name, change):
    run = Run(*RUNS["trees"])
    arrays = run.states[step].arrays
    with pytest.raises(FedidsError, match=name):
        run.schedule.contribute(step, State({**arrays, name: change(arrays[name])}), "a", None)


def test_equal_rows_are_shared_out_and_one_more_adds_to_one_part():
    values = np.repeat(np.arange(4, dtype=np.float32), 500)
    rows = Rows(values[:, None], np.zeros((2000, 0), np.int16), np.zeros(2000, np.int64))

    def tally(rows):
        return np.bincount(4 * parts_by_row(rows, 0.25, 0.2, 0) + rows.numbers[:, 0].astype(int)).reshape(3, 4)

    assert np.abs(tally(rows) - np.array([[300], [100], [100]])).max() <= 5
    for gone in range(0, 2000, 250):
        assert np.abs(tally(rows) - tally(rows.take(np.arange(2000) != gone))).sum() == 1
