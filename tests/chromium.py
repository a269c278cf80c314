"""How the tests start Chromium: without a window, and with none of its own traffic."""

import os

FLAGS = [
    *("--headless", "--disable-gpu", "--no-first-run", "--disable-quic"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]
if hasattr(os, "geteuid") and os.geteuid() == 0:
    FLAGS.append("--no-sandbox")  # Chromium does not start as root with its sandbox
