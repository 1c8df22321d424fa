"""Where a scheduler that we start listens, and whether it needs TLS."""

import ipaddress
import socket
from contextlib import suppress

import psutil

from spectral_workflows.clusters.settings import Network
from spectral_workflows.errors import UsageError


def choose_interface(network: Network) -> tuple[str, str]:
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
    if network.interface is not None:
        if network.interface not in addresses:
            raise UsageError(
                f"cluster.interface must be one of {', '.join(addresses)} on {socket.gethostname()}, "
                f"not {network.interface!r}"
            )
        return network.interface, addresses[network.interface]
    named = None
    with suppress(socket.gaierror):
        named = socket.gethostbyname(socket.gethostname())
    return min(addresses.items(), key=lambda item: (_is_loopback(item[1]), item[1] != named))


def uses_tls(network: Network, address: str) -> bool:
    """Dask runs whatever it is sent, so beyond loopback only holders of this run's key may connect."""
    return not _is_loopback(address) if network.tls is None else network.tls


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback
