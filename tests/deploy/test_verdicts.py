"""An attack that one deployed site confirms, at a site that never met it."""

import plant
from incidents_of_plant import day, guessing
from plant import LOCK, STRANGER

import fedids
from fedids.deploy.agent import Agent
from fedids.deploy.kit import Kit
from fedids.deploy.settings import Settings
from fedids.features.sets import FLOW_FEATURES
from fedids.site import file


def test_the_fleet_learns_a_confirmed_attack_and_the_verdict_stays_at_its_site(bench, tmp_path):
    bad = plant.saved(tmp_path / "bad.csv", day(1, guessing(STRANGER, LOCK, 22)))
    for name in "abc":
        (tmp_path / name).mkdir()
        plant.saved(tmp_path / name / "normal.csv", plant.routine())
        kit = Kit.load(bench.folder / "kits" / name, "site")
        bench.agents[name] = Agent(kit, Settings(tmp_path / name, tmp_path / f"out-{name}"))

    def run(number):
        bench.plan(str(number) * 32, FLOW_FEATURES.schema, privacy="masked")
        bench.advance()
        bench.loop.finish(bench.checkpoint, list("abc"))
        detector = fedids.Detector.load(tmp_path / "out-b/runs" / (str(number) * 32))
        return next(detector.scan(bad)).filter(src_ip=STRANGER)["class"]

    assert set(run(1)) == {"unknown"}
    [found] = fedids.find_incidents(tmp_path / "out-a", bad)
    fedids.mark(tmp_path / "out-a", found.id, "attack", as_class="our-secret", note="our-secret")
    bad = bad.rename(tmp_path / "a/bad.csv")
    assert (run(2) == "attack").mean() > 0.8
    assert STRANGER not in file.load(tmp_path / "out-a/site.db").device_at
    assert not any(b"our-secret" in reply for reply in bench.replies)
