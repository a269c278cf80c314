"""Running a function in a new network namespace, where there is nothing but a silent loopback."""

import fcntl
import os
import runpy
import shutil
import socket
import struct
import subprocess
import sys

import pytest

_UNSHARE = ["unshare", "--map-root-user", "--net"]


def isolated(function, *arguments, timeout_s=90):
    """Call a test module's function with strings, in a process of its own; skip the test without the rights."""
    if not shutil.which("unshare") or subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip(f"{os.environ['PYTEST_CURRENT_TEST']} needs the right to make a network namespace")
    done = subprocess.run(command_for(function, *arguments), capture_output=True, text=True, timeout=timeout_s)
    assert done.returncode == 0, done.stdout + done.stderr


def command_for(function, *arguments):
    line = [*_UNSHARE, sys.executable, __file__, function.__code__.co_filename, function.__name__, *arguments]
    return list(map(str, line))


def set_link(name, *, up):
    with socket.socket() as handle:
        fcntl.ioctl(handle, 0x8914, struct.pack("16sH22x", name.encode(), up))  # SIOCSIFFLAGS


def knock(ports):
    """Try to connect to closed ports of the namespace's loopback."""
    for port in ports:
        with socket.socket() as attempt:
            attempt.bind(("127.0.0.9", 0))
            assert attempt.connect_ex(("127.0.0.1", port))


if __name__ == "__main__":
    set_link("lo", up=True)
    runpy.run_path(sys.argv[1])[sys.argv[2]](*sys.argv[3:])
