import polars as pl

import fedids
from fedids.data.synthetic import write_fleet


def test_the_fresh_log_holds_the_stated_attacks_and_one_is_new(tmp_path):
    fleet = write_fleet(tmp_path, seed=0)
    sites, answers = [fedids.read(site) for site in fleet.sites], fedids.read(fleet.fresh_labelled)
    assert fedids.read(fleet.fresh).equals(answers.with_columns(label=pl.lit(None, pl.String)))

    trained_on = [label for site in sites for label in set(site["label"]) - {"benign"}]
    assert trained_on == [attack.name for attack in fleet.attacks if attack.seen_in_training]
    assert len(fleet.attacks) == len(trained_on) + 1
    for attack in fleet.attacks:
        flows = answers.filter(label=attack.name)
        assert flows.height == attack.flows
        assert ((flows["src_ip"] == attack.host) | (flows["dst_ip"] == attack.host)).all()
        assert flows["start"].is_between(attack.start - 1e-3, attack.end + 1e-3).all()

    addresses = pl.concat(flows[end] for flows in (*sites, answers) for end in ("src_ip", "dst_ip"))
    assert addresses.str.contains(r"^(192\.0\.2|198\.51\.100|203\.0\.113)\.").all()


def test_the_seed_fixes_the_logs(tmp_path):
    first, again, other = (
        write_fleet(tmp_path / str(place), seed).fresh.read_text() for place, seed in enumerate((0, 0, 1))
    )
    assert first == again != other
    assert "Synthetic" in first[:200]
