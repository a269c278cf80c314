import json
from pathlib import Path

import numpy as np
import pytest

from fedids.errors import FedidsError
from fedids.privacy.ledger import LEDGER_FILE, Ledger, Question, digest_of
from fedids.privacy.noise import Budget, epsilon_of, rho_of
from fedids.privacy.policy import RefusedError

BUDGET = Budget(3.0, 1e-5, {})
STORED = Path(__file__).parents[1] / "stored/privacy-ledger-1.json"


def ask(ledger, plan="a", budget=BUDGET, **changes):
    question = {"run": plan, "plan": digest_of(plan.encode()), "rows": "r", "step": 1, "state": "s", "honest": 2}
    arrays = {"sums": np.random.default_rng().integers(-(2**40), 2**40, (2, 3)) / 64}
    return ledger.answer(Question(**question | changes), budget, lambda: arrays)["sums"].tolist()


@pytest.fixture
def path(tmp_path):
    return tmp_path / LEDGER_FILE


def test_a_step_that_is_asked_again_gets_the_same_noise_after_a_restart_and_another_run(path):
    first = ask(Ledger(path))
    assert ask(Ledger(path), "b") != first
    assert ask(Ledger(path)) == ask(Ledger(path), honest=3) == first
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("changes", [{"step": 0}, {"state": "t"}, {"honest": 1}])
def test_an_earlier_step_another_state_or_a_need_for_more_noise_is_refused(path, changes):
    ask(Ledger(path))
    with pytest.raises(RefusedError):
        ask(Ledger(path), **changes)


def test_a_run_is_charged_whole_and_once_and_again_for_other_rows(path):
    ledger = Ledger(path)
    assert ledger.spent() == 0
    for step in (0, 1, 5):
        ask(ledger, step=step)
        assert ledger.spent() == pytest.approx(3)
    ask(ledger, rows="other")
    assert ledger.spent() == pytest.approx(epsilon_of(2 * rho_of(3)))


def test_the_bound_holds_over_runs_and_lets_a_charged_run_finish(path):
    ledger = Ledger(path, bound=4.5)
    ask(ledger, "a")
    ask(ledger, "b")
    for refused in (lambda: ledger.check("c", 3, 1e-5), lambda: ask(ledger, "c"), lambda: ask(ledger, rows="other")):
        with pytest.raises(FedidsError, match=r"from 4\.4\d to 5\.\d\d .* its bound is 4\.5"):
            refused()
    ledger.check("a", 3, 1e-5)
    ask(ledger, "a", step=2)
    assert len(ledger.runs()) == 2


def test_a_run_may_take_the_whole_bound_but_not_by_a_larger_delta(path):
    with pytest.raises(FedidsError, match="its bound is 3"):
        ask(Ledger(path, bound=3), budget=Budget(3.0, 1e-2, {}))
    assert not path.exists()
    ask(Ledger(path, bound=3))


def test_a_bound_rules_out_runs_without_noise(path):
    Ledger(path).check("a", None, 1e-5)
    with pytest.raises(FedidsError, match="requires differential privacy"):
        Ledger(path, bound=3).check("a", None, 1e-5)


@pytest.mark.parametrize("bound", [0, -1, float("nan"), float("inf")])
def test_a_bound_that_would_bind_nothing_is_refused(path, bound):
    with pytest.raises(FedidsError, match="Give a number"):
        Ledger(path, bound)


@pytest.mark.parametrize("content", ["", "{", json.dumps({"format": 2, "runs": []})])
def test_a_damaged_or_newer_ledger_is_not_taken_for_an_empty_one(path, content):
    path.write_text(content)
    with pytest.raises(FedidsError, match="damaged or comes from a newer"):
        ask(Ledger(path))
    assert path.read_text() == content


def test_a_ledger_of_format_1_opens():
    assert Ledger(STORED).spent() == pytest.approx(3)
    assert ask(Ledger(STORED)) == [[1.5, -2.0]]
