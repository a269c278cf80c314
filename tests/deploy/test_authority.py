import re
import shutil
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from cryptography import x509
from deploy.cluster import LOOPBACK, PATIENCE_S, reserve_port

from fedids import FedidsError
from fedids.deploy import authority, kit, service
from fedids.deploy.connectivity import listening_address, probe, tls_context
from fedids.deploy.kit import Kit
from fedids.privacy.keys import SiteKeys


@pytest.fixture(autouse=True)
def short_paillier_key(monkeypatch):
    monkeypatch.setattr(authority, "issue_keys", partial(authority.issue_keys, paillier_bits=512))


@pytest.fixture
def kits(tmp_path):
    authority.create(tmp_path / "kits", LOOPBACK, 8002, ["a", "b", "c"], 30)
    return tmp_path / "kits"


def keys(kits, name):
    return SiteKeys.load(kits / name / "keys.json")


def vouches(authority, holder):
    root = x509.load_pem_x509_certificate((authority / "authority.pem").read_bytes())
    try:
        x509.load_pem_x509_certificate((holder / "certificate.pem").read_bytes()).verify_directly_issued_by(root)
    except ValueError:
        return False
    return True


def test_each_kit_holds_its_own_secrets_and_no_others(kits):
    assert sorted(file.parent.name for file in kits.glob("*/keys.json")) == ["a", "b", "c"]
    private = [file for file in kits.rglob("*.*") if b"PRIVATE KEY" in file.read_bytes()]
    assert {file.name for file in private} == {"tls.key"}
    assert len({file.read_bytes() for file in private}) == 5
    assert {file.stat().st_mode & 0o777 for file in [*private, *kits.glob("*/keys.json")]} == {0o600}
    assert {folder.stat().st_mode & 0o777 for folder in kits.iterdir()} == {0o700}
    assert all(vouches(kits / "server", folder) for folder in kits.iterdir())


def test_adding_keeps_the_paillier_key_and_what_sites_have_stored(kits):
    before = keys(kits, "a")
    (kits / "a" / "journal.jsonl").write_text("kept")
    authority.add(kits, "d")
    assert keys(kits, "a") == before
    assert keys(kits, "d").paillier == before.paillier
    assert Kit.load(kits / "a", "site").roster.sites == ("a", "b", "c", "d")
    assert (kits / "a" / "journal.jsonl").read_text() == "kept"


def test_a_removed_site_is_a_stranger_even_when_its_name_is_used_again(kits, tmp_path):
    old = shutil.copytree(kits / "c", tmp_path / "c")
    authority.remove(kits, "c")
    assert keys(kits, "a").paillier == keys(kits, "b").paillier != keys(tmp_path, "c").paillier
    assert not vouches(kits / "server", old)
    authority.add(kits, "c")
    assert not vouches(kits / "server", old)
    assert keys(kits, "c").signing != keys(tmp_path, "c").signing


def test_renewing_replaces_everything_and_restores_a_lost_kit(kits):
    before = keys(kits, "a")
    shutil.rmtree(kits / "b")
    with pytest.raises(FedidsError, match="renew"):
        authority.add(kits, "d")
    authority.renew(kits)
    assert keys(kits, "a").signing != before.signing
    assert keys(kits, "b").paillier != before.paillier


@pytest.mark.parametrize(
    ("host", "port", "sites", "message"),
    [
        ("hub", 8002, ["a", "A"], "already has"),
        ("hub", 8002, ["Server"], "already has"),
        ("hub", 8002, ["../a"], "cannot name"),
        ("hub", 8002, ["admin.a"], "cannot name"),
        ("hub", 8002, [], "at least one"),
        ("https://hub", 8002, ["a"], "not a host name"),
        ("hub", 70000, ["a"], "port"),
    ],
)
def test_a_bad_fleet_is_refused_before_anything_is_written(tmp_path, host, port, sites, message):
    with pytest.raises(FedidsError, match=message):
        authority.create(tmp_path / "kits", host, port, sites, 30)
    assert not (tmp_path / "kits").exists()


def test_kits_are_never_overwritten_by_a_new_fleet(kits):
    with pytest.raises(FedidsError, match="not empty"):
        authority.create(kits, LOOPBACK, 8002, ["x"], 30)


def test_the_wrong_kit_or_a_mixed_one_is_named(kits):
    with pytest.raises(FedidsError, match="is the kit of a"):
        Kit.load(kits / "a", "server")
    with pytest.raises(FedidsError, match="no kit"):
        Kit.load(kits, "site")
    shutil.copy(kits / "b" / "tls.key", kits / "a")
    with pytest.raises(FedidsError, match="Copy the kit again"):
        tls_context(Kit.load(kits / "a", "site"))
    old = (kits / "b" / "authority.pem").read_bytes()
    authority.renew(kits)
    (kits / "b" / "authority.pem").write_bytes(old)
    with pytest.raises(FedidsError, match="different kits"):
        tls_context(Kit.load(kits / "b", "site"))


def test_a_running_service_warns_once_a_day_from_a_month_before_its_certificate_expires(kits, monkeypatch, caplog):
    expires, hours = Kit.load(kits / "a", "site").expires, iter(range(-40 * 24 + 1, 6))
    done = threading.Event()

    class Clock:
        @staticmethod
        def now(zone):
            if (hour := next(hours, None)) is None:
                done.set()
                threading.Event().wait()
            return expires + timedelta(hours=hour, minutes=-1)

    monkeypatch.setattr(service, "datetime", Clock)
    monkeypatch.setattr(service, "_EXPIRY_CHECK_S", 0)
    service.run_until_replaced(kits / "a", "site", lambda _: done.wait(PATIENCE_S))
    assert re.findall(r"days left: (\d+)", caplog.text) == [str(days) for days in range(29, -1, -1)]
    assert "expired on" in caplog.records[-1].getMessage()


def test_expiry_is_announced_and_then_enforced(kits, monkeypatch):
    monkeypatch.setattr(authority, "VALID", timedelta(days=10))
    authority.renew(kits)
    own = Kit.load(kits / "a", "site")
    tls_context(own)
    assert "expires on" in own.expiry_notice(own.expires, datetime.now(UTC))
    monkeypatch.setattr(authority, "VALID", timedelta(hours=-1))
    authority.renew(kits)
    with pytest.raises(FedidsError, match="expired on"):
        tls_context(Kit.load(kits / "a", "site"))


def test_a_kit_serves_one_process(kits):
    Kit.load(kits / "a", "site").lock()
    with pytest.raises(FedidsError, match="Another process"):
        Kit.load(kits / "a", "site").lock()


def test_a_kit_counts_as_replaced_only_once_the_copying_is_over(kits, monkeypatch):
    site = Kit.load(kits / "a", "site")
    loaded, changes = site.issued(), [None, "roster.json", "tls.key", None, "too late"]
    monkeypatch.setattr(kit.time, "sleep", lambda _: (name := changes.pop(0)) and (site.path / name).write_text("new"))
    site.await_replacement(loaded)
    assert changes == ["too late"]


def test_a_closed_port_and_a_taken_one_are_explained(tmp_path):
    with reserve_port() as holder:
        authority.create(tmp_path / "kits", LOOPBACK, holder.getsockname()[1], ["a"], 30)
        server, site = Kit.load(tmp_path / "kits/server", "server"), Kit.load(tmp_path / "kits/a", "site")
        found = probe(site, tls_context(site))
        assert ("refused" in found.reason, found.permanent) == (True, False)
        assert listening_address(server, None) == LOOPBACK
        holder.listen()
        with pytest.raises(FedidsError, match="cannot listen"):
            listening_address(server, None)


def test_a_rollback_needs_neither_flare_nor_pytorch():
    check = "import sys, fedids.cli.main, fedids.deploy.installed; assert not {'torch', 'nvflare'} & {*sys.modules}"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
