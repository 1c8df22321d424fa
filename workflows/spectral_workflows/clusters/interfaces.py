"""Where a scheduler that we start listens, and whether it needs TLS."""

import ipaddress
import socket
from contextlib import suppress

import psutil

from spectral_workflows.checks import require
from spectral_workflows.clusters.settings import SchedulerSettings


def choose_interface(settings: SchedulerSettings) -> tuple[str, str]:
    """The interface to listen on, and its IPv4 address.

    By default it is the one that carries this host's name, which is how a cluster's nodes usually find each other.
    """
    state = psutil.net_if_stats()
    addresses = {
        name: entry.address
        for name, entries in psutil.net_if_addrs().items()
        for entry in reversed(entries)
        if entry.family == socket.AF_INET and name in state and state[name].isup
    }
    if settings.interface is not None:
        allowed = f"one of {', '.join(addresses)} on {socket.gethostname()}"
        require(settings.interface in addresses, "cluster.interface", allowed, settings.interface)
        return settings.interface, addresses[settings.interface]
    named = None
    with suppress(socket.gaierror):
        named = socket.gethostbyname(socket.gethostname())
    return min(addresses.items(), key=lambda item: (_is_loopback(item[1]), item[1] != named))


def uses_tls(settings: SchedulerSettings, address: str) -> bool:
    """Dask runs whatever it is sent, so beyond loopback only holders of this run's key may connect."""
    return not _is_loopback(address) if settings.tls is None else settings.tls


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback
