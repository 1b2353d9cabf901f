"""Which device leads to the modem, and which addresses are on this side of it."""

import socket
import struct
import sys
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_network

from k3sprio.host.network import netlink

Network = IPv4Network | IPv6Network

_GET_ROUTE, _MAIN_TABLE, _UNICAST = 26, 254, 1
_DESTINATION, _DEVICE, _GATEWAY, _METRIC, _VIA = 1, 4, 5, 6, 18
_ROUTE = struct.Struct("BB2xB2xB4x")  # family, prefix length, table, type
# Behind the same gateway there may be other networks of the site, such as the cameras'.
_PRIVATE = "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 fc00::/7"
_LINK_LOCAL_AND_MULTICAST = "169.254.0.0/16 224.0.0.0/3 fe80::/10 ff00::/8"


@dataclass(frozen=True, slots=True)
class Uplink:
    index: int
    name: str
    local: frozenset[Network]


def find_uplink() -> Uplink | None:
    """The device of the default route with the lowest metric, and of IPv4's before IPv6's."""
    defaults, on_link = [], []
    for body in netlink.ask(netlink.ROUTE, netlink.message(_GET_ROUTE, netlink.DUMP, bytes(12))):
        family, length, table, kind = _ROUTE.unpack_from(body)
        if (table, kind) != (_MAIN_TABLE, _UNICAST):
            continue
        found = netlink.attributes_in(body[_ROUTE.size :])
        index, metric = (
            int.from_bytes(found.get(k, b""), sys.byteorder) for k in (_DEVICE, _METRIC)
        )
        if not index or family not in (socket.AF_INET, socket.AF_INET6):
            continue
        if not length:
            defaults.append((family, metric, index))
        elif not found.keys() & {_GATEWAY, _VIA}:
            on_link.append((index, ip_network((found[_DESTINATION], length), strict=False)))
    if not defaults:
        return None
    index = min(defaults)[2]
    local = {network for device, network in on_link if device == index}
    local.update(map(ip_network, f"{_PRIVATE} {_LINK_LOCAL_AND_MULTICAST}".split()))
    return Uplink(index, socket.if_indextoname(index), frozenset(local))
