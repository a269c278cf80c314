"""Records all that a run gives out, and looks in it for rows by every method that is known to have worked."""

import json
from dataclasses import dataclass, field

import numpy as np
import pytest
import safetensors.numpy

import fedids
from fedids.features.encoder import signed_log, undo_signed_log
from fedids.features.quantiles import histograms
from fedids.features.sets import feature_set
from fedids.federation.messages import Task
from fedids.federation.step import Schedule


@dataclass
class Recording:
    """`totals` has each step's total and, by the site's name, its share: a total less the total without that site."""

    totals: dict = field(default_factory=dict)
    sent: list = field(default_factory=list)
    data: dict = field(default_factory=dict)
    run: object = None

    @property
    def rule(self):
        return self.run.detector.model.rule


def record(sites, out, **options):
    recording, contribute, advance, pack = Recording(), Schedule.contribute, Schedule.advance, Task.pack

    def note(schedule, number, party, arrays):
        if arrays:
            recording.totals.setdefault(party, {}).setdefault(schedule.steps[number].name, []).append(arrays)
        return arrays

    def contributing(self, number, state, party, data, *rest):
        recording.data[party] = data
        return note(self, number, party, contribute(self, number, state, party, data, *rest))

    def advancing(self, number, state, total, *own):
        return advance(self, number, state, note(self, number, "fleet", total), *own)

    def packing(self):
        recording.sent.append(safetensors.numpy.load(self.state) if self.state else {})
        return pack(self)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Schedule, "contribute", contributing)
        patch.setattr(Schedule, "advance", advancing)
        patch.setattr(Task, "pack", packing)
        recording.run = fedids.train(sites, out, workers=1, **options)
    return recording


def found(recording, planted):
    """Each (planted row, method) that comes within 5% of a standard deviation in most of the row's columns."""
    encoder = recording.rule.encoder
    names = [column.name for column in encoder.schema.numbers]
    hits = set()
    for method in (group_means, sent_to_sites, covariance_totals, model_file, profile_means, profile_less_baseline):
        guesses = np.concatenate([np.empty((0, len(names))), *(guess[:, : len(names)] for guess in method(recording))])
        for name, row in planted.items():
            columns = [names.index(column) for column in row.columns if column in names]
            truth = _standardised(recording, signed_log(row.select(names[at] for at in columns).to_numpy()), columns)
            if (np.mean(np.abs(guesses[:, columns] - truth) < 0.05, axis=1) > 0.7).any():
                hits.add((name, method.__name__))
    return hits


def lone_values(recording, planted):
    """Each (planted row, column, where) whose value a histogram shows with few others, or that a knot lies next to.

    Only a value with no other within a cell of it, anywhere in the fleet, can be told to be that row's.
    """
    encoder, hits = recording.rule.encoder, set()
    names = [column.name for column in encoder.schema.numbers]
    every = sum(histograms(data.training.take(slice(None)).numbers) for data in recording.data.values())
    shown = [steps["profile"][0]["histograms"] for steps in recording.totals.values() if "profile" in steps]
    knots = next(arrays["knots"] for arrays in recording.sent if "knots" in arrays)
    knots = undo_signed_log(knots / encoder.scale[: len(names)] + encoder.center[: len(names)])
    for name, row in planted.items():
        for column in set(row.columns) & set(names):
            at, value = names.index(column), row[column].item()
            cell = histograms(np.array([[value]], np.float32)).argmax()
            if every[at, cell - 1 : cell + 2].sum() == 1:
                hits |= {(name, column, "histogram") for counts in shown if counts[at, cell]}
                hits |= {(name, column, "knots") for knot in knots[:, at] if abs(knot - value) < value / 8}
    return hits


def group_means(recording):
    """The trim's groups, and what is left of one without another, within a pass or from one pass to the next."""
    for steps in recording.totals.values():
        if passes := steps.get("trim"):
            rows, sums = (np.concatenate([arrays[name] for arrays in passes]) for name in ("rows", "sums"))
            rows, sums = rows[rows > 0], sums[rows > 0]
            yield sums / rows[:, None]
            larger, smaller = np.nonzero(rows[:, None] - rows == 1)
            yield sums[larger] - sums[smaller]


def sent_to_sites(recording):
    """Any table in a task or the checkpoint that has a row's width."""
    checkpoint = safetensors.numpy.load_file(recording.run.path / "checkpoint.safetensors")
    width = len(recording.rule.encoder.schema.numbers)
    for arrays in (*recording.sent, checkpoint):
        yield from (np.atleast_2d(array) for array in arrays.values() if array.shape[-1:] == (width,))


def covariance_totals(recording):
    for steps in recording.totals.values():
        for arrays in steps.get("baseline", ()):
            if rows := arrays["benign_rows"].item():
                mean = arrays["benign_sums"] / rows
                upper = np.zeros((len(mean), len(mean)))
                upper[np.triu_indices(len(mean))] = arrays["benign_products"] / rows
                yield _singled_out(recording, rows, mean, upper + np.triu(upper, 1).T - np.outer(mean, mean))


def model_file(recording):
    baseline, schema = recording.rule.baseline, recording.rule.encoder.schema
    features, width = feature_set(schema), len(baseline.mean)
    whitening = baseline.whitening.reshape(width, width).astype(float)
    ridges = np.full(width, features.ridge)
    ridges[: len(schema.numbers)] += [
        features.volume_ridge * (column.name in features.volumes) for column in schema.numbers
    ]
    covariance = np.linalg.inv(whitening @ whitening.T) - np.diag(ridges)
    rows = json.loads((recording.run.path / "metrics.json").read_text())["budget"]["benign_rows"]
    yield _singled_out(recording, rows, baseline.mean.astype(float), covariance)


def profile_means(recording):
    """A site's mean, that of its rows with and without a label, and a class's where the recipe asks for that."""
    for steps in recording.totals.values():
        for arrays in steps.get("profile", ()):
            yield _standardised(recording, arrays["logs"] / np.maximum(arrays["present"], 1))
            for rows, sums, _ in arrays.get("sample_moments", ()):
                yield _standardised(recording, sums / np.maximum(rows, 1))
                yield _standardised(recording, arrays["logs"] - sums)
            if "class_sums" in arrays:
                yield _standardised(recording, arrays["class_sums"] / np.maximum(arrays["class_rows"], 1)[:, None])


def profile_less_baseline(recording):
    """All rows less the benign ones, where the baseline is of the same numbers."""
    for steps in recording.totals.values():
        if "profile" in steps and "baseline" in steps and not recording.rule.baseline.squashed:
            [profile], [baseline] = steps["profile"], steps["baseline"]
            every = profile["rows"] * _standardised(recording, profile["logs"] / profile["rows"])
            yield every - baseline["benign_sums"][: every.shape[1]]


def _singled_out(recording, rows, mean, covariance):
    """The rows that a column, or one column less another, would give if it set one row or group apart from the rest."""
    columns = np.eye(len(mean))
    ways = np.concatenate([columns, (columns[:, None] - columns).reshape(-1, len(mean))])
    along = ways @ covariance
    with np.errstate(all="ignore"):
        one_row = along * np.sqrt((rows - 1) / np.sum(along * ways, axis=1))[:, None]
        guesses = mean + np.concatenate([one_row, -one_row, covariance / mean[:, None]])
        return undo_signed_log(guesses) if recording.rule.baseline.squashed else guesses


def _standardised(recording, logs, columns=None):
    encoder, logs = recording.rule.encoder, np.atleast_2d(logs)
    columns = slice(logs.shape[1]) if columns is None else columns
    return (logs - encoder.center[columns]) * encoder.scale[columns]
