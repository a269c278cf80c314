import hashlib
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import platformdirs
import pytest
from typer.testing import CliRunner

from fedids.cli.data import app
from fedids.data.fetch import locate
from fedids.data.known import KNOWN, KnownFile
from fedids.errors import FedidsError
from fedids.tables.reading import read_table

CONTENT = b"size,label\n1,normal\n"


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDIDS_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda _: tmp_path / "cache")


@pytest.fixture
def served(tmp_path):
    """Makes a set whose one file is `name` in the test's folder, served on loopback."""
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()

        def known(name):
            url = f"http://127.0.0.1:{server.server_port}/{name}"
            file = KnownFile(name="Toy.csv", rows=1, sha256=hashlib.sha256(CONTENT).hexdigest(), url=url)
            return KNOWN["rt-iot2022"].model_copy(update={"name": "toy", "training": file})

        yield known
        server.shutdown()


def put(path, content=CONTENT):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("name", ["toy.csv", "toy.zip"])
def test_a_set_is_downloaded_once(tmp_path, served, name):
    put(tmp_path / "toy.csv")
    with zipfile.ZipFile(tmp_path / "toy.zip", "w") as archive:
        archive.writestr("TOY", CONTENT)
    reports = []
    training, test = locate(served(name), lambda *report: reports.append(report))
    size = (tmp_path / name).stat().st_size
    assert reports[-1] == ("downloading Toy.csv", size, size)
    assert read_table(training).rows() == [(1, "normal")]
    assert list((tmp_path / "cache/toy").iterdir()) == [training]
    (tmp_path / name).unlink()
    assert locate(served(name)) == (training, test) == (training, None)


@pytest.mark.parametrize(("name", "message"), [("other.csv", "does not have the hash"), ("gone", "Cannot download")])
def test_a_failed_download_leaves_nothing_and_shows_a_way_forward(tmp_path, served, name, message):
    put(tmp_path / "other.csv", b"<html>Sign in</html>")
    with pytest.raises(FedidsError, match=f"{message}.*put 'Toy.csv' in .*FEDIDS_DATA/toy/"):
        locate(served(name))
    assert not list((tmp_path / "cache/toy").iterdir())


def test_the_users_folder_comes_before_the_cache(tmp_path, served):
    put(tmp_path / "cache/toy/Toy.csv")
    put(tmp_path / "data/toy/Toy.arff")
    own = put(tmp_path / "data/toy/toy.csv.gz")
    assert locate(served("gone")) == (own, None)


def test_a_sample_is_called_one_and_gives_way_to_the_whole_set(tmp_path, caplog):
    with pytest.raises(FedidsError, match="Get it from Kaggle"):
        locate(KNOWN["x-iiotid"])
    sample = put(tmp_path / "data/x-iiotid/X-IIoTID-sample.csv.gz")
    assert locate(KNOWN["x-iiotid"]) == (sample, None)
    assert "is a sample, not the whole of x-iiotid (820,834 rows)" in caplog.text
    whole = put(tmp_path / "cache/x-iiotid/X-IIoTID dataset.csv")
    assert locate(KNOWN["x-iiotid"]) == (whole, None)


def test_the_data_commands(tmp_path, served, monkeypatch):
    put(tmp_path / "toy.csv")
    monkeypatch.setitem(KNOWN, "toy", served("toy.csv"))
    path = str(tmp_path / "cache/toy/Toy.csv")
    before = CliRunner().invoke(app, ["list"]).stdout
    assert "nsl-kdd: 125,973 + 22,544 rows, 41 features, 5 classes" in before
    assert "not here; run `fedids data fetch toy`" in before
    assert CliRunner().invoke(app, ["fetch", "toy"]).stdout.strip() == path
    assert path in CliRunner().invoke(app, ["list"]).stdout
    assert "not a known data set" in str(CliRunner().invoke(app, ["fetch", "kdd"]).exception)
