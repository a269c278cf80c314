import numpy as np
import pytest

from fedids.detection import thresholds
from fedids.detection.novelty import Baseline, measure_moments
from fedids.detection.trimming import PASSES, Trim
from fedids.features.encoder import signed_log
from fedids.tables.schema import Schema

TABLE, FLOWS = Schema(columns=()), Schema(name="flows", columns=())


def correlated(rows, seed=0):
    random = np.random.default_rng(seed)
    return (random.normal(size=(rows, 4)) @ np.triu(np.ones((4, 4))) / 2).astype(np.float32)


@pytest.mark.parametrize(("schema", "prepare", "ridge"), [(TABLE, signed_log, 1e-4), (FLOWS, np.array, 5e-3)])
def test_distances_from_summed_moments_equal_the_textbook_ones(schema, prepare, ridge):
    benign, rows = correlated(5000), 2 * correlated(50, seed=1)
    sites = [measure_moments(part, schema) for part in (benign[:100], benign[100:])]
    baseline = Baseline.fit({name: sites[0][name] + sites[1][name] for name in sites[0]}, schema)

    inverse = np.linalg.inv(np.cov(prepare(benign).T, bias=True) + ridge * np.eye(4))
    squares = [row @ inverse @ row for row in prepare(rows) - prepare(benign).mean(axis=0)]
    assert baseline.distances(rows) ** 2 == pytest.approx(squares, rel=1e-3)
    assert Baseline.fit(baseline.as_moments(300), schema).distances(rows) ** 2 == pytest.approx(squares, rel=0.1)
    assert baseline.shares(rows).sum(axis=1) == pytest.approx(squares, rel=1e-3)


@pytest.mark.parametrize("rate", [0.01, 0.05])
def test_a_threshold_keeps_the_rate_on_new_rows_even_when_set_on_few(rate):
    random = np.random.default_rng(0)
    limits = [thresholds.threshold(thresholds.histogram(random.exponential(size=300)), rate) for _ in range(400)]
    assert 0.8 * rate < np.mean(np.exp(-np.array(limits))) <= 1.03 * rate


def test_equal_scores_are_flagged_together_or_not_at_all():
    scores = np.repeat(np.float32([2, 5, 9]), [965, 30, 5])
    threshold = thresholds.threshold(thresholds.histogram(scores), 0.01)
    assert np.sum(scores > threshold) == thresholds.exceeding(thresholds.histogram(scores), threshold) == 5


def test_the_classifier_takes_what_it_needs_up_to_half_and_novelty_the_rest():
    distances = thresholds.histogram(np.geomspace(1, 1e5, 999))
    sure, unsure = np.r_[np.full(997, -4), 3, 4], np.r_[np.full(899, -4), np.geomspace(0.1, 30, 100)]
    assert thresholds.for_classifier(thresholds.histogram(sure), 0.02) == 0
    assert np.sum(unsure > thresholds.for_classifier(thresholds.histogram(unsure), 0.02)) == 9
    assert thresholds.exceeding(distances, thresholds.for_novelty(distances, 2, 0.02)) == 17


def test_a_handful_of_rows_does_not_mean_one_false_alarm_in_a_handful():
    random = np.random.default_rng(0)
    samples = 1 + random.pareto(3, (400, 8))
    assert np.mean([thresholds.for_novelty(thresholds.histogram(sample), 0, 0.01) ** -3 for sample in samples]) < 0.01


def test_too_few_rows_for_the_rate_are_named():
    assert "Only 400 benign rows" in thresholds.shortfall(400, 0.001)
    assert thresholds.shortfall(5000, 0.001) is None


def kept_by_trimming(values):
    numbers = np.clip((values - values.mean(axis=0)) / values.std(axis=0), -8, 8).astype(np.float32)
    trim = Trim.start(numbers.shape[1])
    for turn in range(PASSES):
        sites = [trim.measure(part, turn, 10) for part in np.array_split(numbers, 3)]
        trim = trim.advance({name: sum(site[name] for site in sites) for name in sites[0]}, turn)
    return trim.keeps(numbers)


@pytest.mark.parametrize("law", ["standard_normal", "standard_exponential", "laplace"])
def test_trimming_leaves_clean_rows_alone(law):
    assert kept_by_trimming(getattr(np.random.default_rng(0), law)(size=(4000, 10))).mean() > 0.998


def test_trimming_finds_strays_that_differ_in_one_column():
    values = np.random.default_rng(0).normal(size=(4000, 20))
    values[:200, 3] += 20
    kept = kept_by_trimming(values)
    assert not kept[:200].any()
    assert kept[200:].all()


def test_trimming_finds_a_swarm_inside_a_long_benign_tail():
    random = np.random.default_rng(0)
    values = random.normal(size=(4000, 10)) * random.lognormal(0, 0.8, (4000, 1))
    values[:200] = 4 + random.normal(0, 0.1, (200, 10))
    kept = kept_by_trimming(values)
    assert np.mean(np.square(values[200:]).sum(axis=1) > 160) > 0.02
    assert not kept[:200].any()
    assert kept[200:].mean() > 0.99
