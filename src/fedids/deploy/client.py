"""A site's connection to fedids' own server."""

import logging
import time

from fedids.deploy.agent import Agent
from fedids.deploy.connectivity import LogOnChange, probe, tls_context
from fedids.deploy.kit import SERVER, Kit
from fedids.deploy.settings import Settings
from fedids.deploy.transport import Transport

log = logging.getLogger(__name__)

_PROBE_S = 10.0


def serve_site(kit: Kit, settings: Settings) -> None:
    """Never returns."""
    agent, context, log_connection = Agent(kit, settings), tls_context(kit), LogOnChange(log.info)
    transport = Transport(kit, lambda _, request: agent.answer(request))
    transport.open()
    probe_at = time.monotonic() + 2
    while True:
        if SERVER in transport.connections():
            log_connection(f"{kit.config.name} is connected to {kit.config.address}.")
        elif time.monotonic() > probe_at:
            found = probe(kit, context)
            log_connection(f"{found.reason if found else 'Connecting.'} This site keeps trying.")
            probe_at = time.monotonic() + _PROBE_S
        time.sleep(0.2)
