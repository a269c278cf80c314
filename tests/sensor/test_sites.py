import logging

import plant
import pytest
from plant import DAY, HOUR, PLCS, STRANGER, flows, later, routine, saved

import fedids
from fedids import FedidsError
from fedids.site import file
from fedids.site.database import revisions

ROGUE = later(flows(100, STRANGER, PLCS[0], 502))


@pytest.fixture
def run(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    fedids.Detector(plant.model()).save(tmp_path / "model.onnx")
    saved(tmp_path / "today.csv", routine(DAY), ROGUE)
    return tmp_path


def named(run, *inputs, **options):
    return [(own.kind, own.site) for own in fedids.find_incidents(run, *(inputs or [run / "today.csv"]), **options)]


@pytest.mark.parametrize("place", ["sites/plant.db", "site.db"])
def test_a_runs_site_or_a_kits_is_found_and_named_and_detecting_teaches_nothing(run, caplog, place):
    file.update(run / place, lambda _: plant.habits())
    before = revisions(run / place).habits
    assert named(run) == named(run / "model.onnx", run / "today.csv") == [("new-device", "plant")]
    assert "This is site plant" in caplog.text
    assert revisions(run / place).habits == before


def test_without_a_site_that_fits_the_model_judges_alone_and_says_so(run, caplog):
    file.update(run / "sites/far.db", lambda _: plant.learned(flows([0, 9], "10.9.9.1", "10.9.9.2", 502)))
    assert named(run) == []
    assert "not plainly that of 'far', so the model judges alone" in caplog.text
    assert ("new-device", "plant") in named(run, site="far") and named(run, site=run) == named(run, site="far")
    with pytest.raises(FedidsError, match=r"no site near.*'far'"):
        named(run, site="near")


def test_inputs_that_follow_each_other_carry_on_and_those_of_the_same_hours_do_not(run):
    file.update(run / "site.db", lambda _: plant.habits())
    saved(run / "next.csv", routine(DAY + HOUR), later(flows(HOUR + 100, STRANGER, PLCS[0], 502)))
    assert len(named(run, run / "today.csv", run / "next.csv")) == 1
    assert len(named(run, run / "today.csv", run / "today.csv")) == 2
    once, twice = (list(fedids.Detector.load(run).scan(*[run / "today.csv"] * times)) for times in (1, 2))
    assert twice[-1].equals(once[-1])


def test_an_empty_site_file_is_refused_for_a_finished_file(run):
    (run / "site.db").touch()
    with pytest.raises(FedidsError, match="learned nothing yet"):
        named(run)
