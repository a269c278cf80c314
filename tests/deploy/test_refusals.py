"""What real processes turn away."""

import json
import subprocess
import sys
from pathlib import Path

from deploy.cluster import LOOPBACK, PATIENCE_S

from fedids.deploy import authority

MISMATCH = "do not accept each other's certificates"


def sites_seen(cluster):
    return json.loads(cluster.run("status", "kits/admin", "--json")[1])["sites"]


def stand_in(cluster, *arguments):
    script = Path(__file__).with_name("stand_in.py")
    done = subprocess.run(
        [sys.executable, script, *arguments], cwd=cluster.folder, capture_output=True, timeout=PATIENCE_S
    )
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def test_certificates_from_another_fleet_and_a_removed_site_are_refused(make_cluster, tmp_path):
    cluster = make_cluster("abcd")
    authority.create(tmp_path / "other", LOOPBACK, cluster.port, ["b", "c"], 120)
    with (tmp_path / "other/c/authority.pem").open("a") as trusted:  # so that it is the server that must refuse
        trusted.write((cluster.kits / "server/authority.pem").read_text())
    cluster.start_server()
    cluster.start_site("a")
    cluster.start_site("d")
    for name in "bc":
        cluster.start(name, "site", f"other/{name}", f"--data={name}.csv")
    for name, text in {"a": "is connected", "d": "is connected", "b": MISMATCH, "c": "keeps trying"}.items():
        cluster.await_log(name, text)
    assert sites_seen(cluster) == {"a": "ready", "b": "away", "c": "away", "d": "ready"}
    status, said = cluster.run("status", "other/admin")
    assert (status, MISMATCH in said) == (2, True)

    assert cluster.run("remove", "kits", "d")[0] == 0
    cluster.await_log("d", MISMATCH)
    cluster.await_log("a", "is connected", times=2)
    assert sites_seen(cluster) == {"a": "ready", "b": "away", "c": "away"}


def test_a_run_that_lowers_privacy_or_asks_too_much_is_refused(make_cluster, tmp_path):
    cluster = make_cluster()
    cluster.start_all()
    for option, code, advice in [
        ("--privacy=none", "refused: mode", "--allow"),
        ("--privacy=paillier", "refused: mode", "--allow"),
        ("--set=training.steps=1000000", "declined", "--limit draws="),
    ]:
        status, said = cluster.train("--schema=schema.json", option)
        assert (status, f"turned down by a ({code})" in said) == (2, True)
        assert advice in cluster.log("a")
        assert advice not in said

    cluster.kill("c")
    cluster.kill("server")
    card = cluster.kits / "server" / "kit.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | {"silence_s": 20}))
    cluster.start_server()
    cluster.start_training("--schema=schema.json", "--min-sites=2")
    cluster.await_log("train", "no total without c (away), a (refused: too_few), b (refused: too_few)")
    assert not any(journal.read_bytes() for journal in tmp_path.glob("kits/*/journal.jsonl"))


def test_a_site_answers_nothing_but_its_own_requests(make_cluster, tmp_path):
    cluster = make_cluster()
    cluster.start_site("a")
    assert stand_in(cluster, "flare") == dict.fromkeys(["shell", "job", "object"], "timeout")
    assert stand_in(cluster, "server") == {"script": "", "offer": ""}
    assert not (tmp_path / "ran").exists()


def test_the_server_takes_no_orders_from_a_site(make_cluster):
    cluster = make_cluster()
    cluster.start_server()
    assert stand_in(cluster, "site") == {"answered": False}
    assert stand_in(cluster, "admin") == {"answered": True}
