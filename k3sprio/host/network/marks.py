"""Telling cake which packets are batch work's, in an nftables table of our own.

On the uplink, masquerading has hidden the pod's address. So a packet on its way out gets cake's
bulk class as its priority, and its connection gets a mark, by which the answers are known.
"""

import socket
import struct
from collections.abc import Collection
from ipaddress import ip_address

from k3sprio.host.network import netlink
from k3sprio.host.network.netlink import attribute, nested

CAKE_HANDLE = 0x6B33_0000
BULK_MARK = 0x1000_0000  # kube-proxy, portmap and kube-router use bits from 0x2000 to 0x20000
_BULK_CLASS = CAKE_HANDLE | 1

_NFTABLES, _BEGIN, _END, _INET = 10, 16, 17, 1
_NEW_TABLE, _DELETE_TABLE, _NEW_CHAIN, _NEW_RULE, _GET_RULE, _DELETE_RULE = 0, 2, 3, 6, 7, 8
_FORWARD, _MANGLE, _ACCEPT, _REGISTER = 2, -150, 1, 1
_PRIORITY, _OUTPUT_DEVICE, _FAMILY, _MARK, _NETWORK_HEADER = 2, 5, 15, 3, 1
_TABLE, _CHAIN = attribute(1, "k3sprio"), "forward"


def mark_as_bulk(addresses: Collection[str], device_index: int) -> None:
    """Replaces the rules at one stroke. They accept everything, which binds no other table."""
    rules = [
        _meta(_OUTPUT_DEVICE) + _compare(struct.pack("I", device_index), differs=True) + _accept(),
        *(_from(each) + _set_priority() + _set_mark(BULK_MARK) + _accept() for each in addresses),
        _set_mark(0),
    ]
    hook, chain = nested(4, _number(1, _FORWARD), _number(2, _MANGLE)), attribute(2, _CHAIN)
    _commit(
        _message(_NEW_TABLE, netlink.CREATE),
        _message(_NEW_CHAIN, netlink.CREATE, attribute(3, _CHAIN), hook, attribute(7, "filter")),
        _message(_DELETE_RULE, 0, chain),
        *(_message(_NEW_RULE, netlink.CREATE | netlink.APPEND, chain, nested(4, r)) for r in rules),
    )


def count_rules() -> int:
    """Zero after a firewall's reload has flushed them, and in a kernel without nftables."""
    try:
        return len(netlink.ask(netlink.NETFILTER, _message(_GET_RULE, netlink.DUMP)))
    except OSError:
        return 0


def remove_marks() -> None:
    if count_rules():
        _commit(_message(_DELETE_TABLE, 0))


def _commit(*messages: bytes) -> None:
    begin, end = (netlink.message(k, 0, struct.pack(">xxH", _NFTABLES)) for k in (_BEGIN, _END))
    netlink.ask(netlink.NETFILTER, begin, *messages, end)


def _message(kind: int, flags: int, *attributes: bytes) -> bytes:
    header = struct.pack("B3x", _INET)
    return netlink.message(_NFTABLES << 8 | kind, flags, header, _TABLE, *attributes)


# The expressions. Their attributes are numbered as in linux/netfilter/nf_tables.h.


def _from(address: str) -> bytes:
    packed = ip_address(address).packed
    family, offset = (socket.AF_INET, 12) if len(packed) == 4 else (socket.AF_INET6, 8)
    source = _expression("payload", {1: _REGISTER, 2: _NETWORK_HEADER, 3: offset, 4: len(packed)})
    return _meta(_FAMILY) + _compare(bytes([family])) + source + _compare(packed)


def _set_priority() -> bytes:
    value = _expression("immediate", {1: _REGISTER}, nested(2, attribute(1, _BULK_CLASS)))
    return value + _expression("meta", {2: _PRIORITY, 3: _REGISTER})


def _set_mark(bit: int) -> bytes:
    """The other bits of the connection's mark stay."""
    masks = nested(4, attribute(1, 0xFFFF_FFFF ^ BULK_MARK)), nested(5, attribute(1, bit))
    return (
        _expression("ct", {1: _REGISTER, 2: _MARK})
        + _expression("bitwise", {1: _REGISTER, 2: _REGISTER, 3: 4}, *masks)
        + _expression("ct", {2: _MARK, 4: _REGISTER})
    )


def _meta(key: int) -> bytes:
    return _expression("meta", {1: _REGISTER, 2: key})


def _compare(value: bytes, *, differs: bool = False) -> bytes:
    return _expression("cmp", {1: _REGISTER, 2: differs}, nested(3, attribute(1, value)))


def _accept() -> bytes:
    return _expression("immediate", {1: 0}, nested(2, nested(2, _number(1, _ACCEPT))))


def _expression(name: str, numbers: dict[int, int], *more: bytes) -> bytes:
    return nested(1, attribute(1, name), nested(2, *map(_number, numbers, numbers.values()), *more))


def _number(kind: int, value: int) -> bytes:
    return attribute(kind, struct.pack(">i", value))
