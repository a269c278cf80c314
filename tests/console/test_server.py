import signal
import socket
import subprocess
import sys
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import psutil
import pytest

from fedids import FedidsError
from fedids.console.server import Console


def test_it_listens_on_loopback_alone_and_ctrl_c_stops_it(site):
    command = [sys.executable, "-c", "from fedids.cli.main import main; main()", "console", site, "--port", "0"]
    with psutil.Popen([*command, "--proxy", "https://ids.example.org"], stdout=subprocess.PIPE, text=True) as process:
        local, proxied = (next(line.strip() for line in process.stdout if "token=" in line) for _ in range(2))
        try:
            [(host, port)] = (own.laddr for own in process.net_connections() if own.status == "LISTEN")
            assert (host, local) == ("127.0.0.1", proxied.replace("https://ids.example.org", f"http://{host}:{port}"))
            assert build_opener(ProxyHandler({}), HTTPCookieProcessor).open(local).status == 200
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0


def test_a_port_that_is_taken(site):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(FedidsError, match=r"in use.*--port"):
        Console([site], taken.getsockname()[1])


def test_without_the_extra_it_says_what_to_install(site):
    program = "import sys; sys.modules.update(flask=None, waitress=None); from fedids.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", program, "console", site], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "pip install '.[console]'" in done.stderr
