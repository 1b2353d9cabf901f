"""Shaping with cake, so that the queue forms on the node, where batch work can be put last.

Filters on the uplink's device send what crosses the modem through an ifb device for each direction.
So no qdisc is replaced, and local traffic is not shaped. The ifb devices come first and go last:
they are the record that there is something to undo, and a filter without its ifb drops everything.
"""

import errno
import socket
import struct
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from k3sprio.host.network import marks, netlink
from k3sprio.host.network.netlink import CREATE, DUMP, EXCLUSIVE, attribute, nested
from k3sprio.host.network.routes import Network, Uplink
from k3sprio.model.errors import K3sprioError

UP, DOWN = DEVICES = "k3sprio-up", "k3sprio-down"
# Of the link's rate, so that the modem's own queue stays empty. A download reaches that queue
# first, and only the rest of the rate drains it.
_SHAPED_PERCENT = {UP: 97, DOWN: 91}

# From linux/rtnetlink.h, pkt_sched.h and pkt_cls.h.
_NEW_LINK, _DELETE_LINK, _GET_LINK, _NAME, _LINK_INFO, _ALIAS, _IS_UP = 16, 17, 18, 3, 18, 20, 1
_NEW_QDISC, _DELETE_QDISC, _GET_QDISC = 36, 37, 38
_NEW_FILTER, _DELETE_FILTER, _GET_FILTER = 44, 45, 46
_KIND, _OPTIONS, _ROOT, _CLSACT, _CLSACT_HANDLE = 1, 2, 0xFFFF_FFFF, 0xFFFF_FFF1, 0xFFFF_0000
_RATE, _FLOW_MODE, _NAT, _INGRESS, _FWMARK, _BY_DESTINATION = 2, 5, 11, 15, 18, 6
_SELECTOR, _ACTIONS, _TERMINAL, _PIPE, _STOLEN, _REDIRECT = 5, 7, 1, 3, 4, 1
_LINK, _TC = struct.Struct("4xiII"), struct.Struct("4xiIII")  # index, then flags or handles

_HOOKS = {UP: 0xFFFF_FFF3, DOWN: 0xFFFF_FFF2}
# By IP version: our filters' priority, which is after everyone else's, and their protocol.
_FILTERS = {4: 65520 << 16 | socket.htons(0x0800), 6: 65521 << 16 | socket.htons(0x86DD)}
_FAR_ADDRESS_AT = {(UP, 4): 16, (DOWN, 4): 12, (UP, 6): 24, (DOWN, 6): 8}


@dataclass(frozen=True, slots=True)
class Shape:
    uplink: Uplink
    bits_per_s: dict[str, int]  # by ifb device


def install(shape: Shape, bulk_addresses: Collection[str]) -> str:
    """Says what it had to do without. After a failure, call `remove`."""
    index, lack = shape.uplink.index, ""
    hook = _hooks().get(index)
    if hook not in (None, "clsact"):
        raise K3sprioError(
            f"{shape.uplink.name} has an {hook} qdisc, which k3sprio does not replace. "
            "Remove it, or remove network.uplink and network.downlink."
        )
    for name, bits_per_s in shape.bits_per_s.items():
        _add_ifb(name, bits_per_s, alias="" if hook else _owner_of_hook(index))
    with _needing("nf_tables and nft_ct"):
        marks.mark_as_bulk(bulk_addresses, index)
    if not hook:
        with _needing("sch_ingress"):
            _tc(_NEW_QDISC, CREATE | EXCLUSIVE, index, _CLSACT, _named("clsact"), _CLSACT_HANDLE)
    for name in shape.bits_per_s:
        with _needing("cls_u32 and act_mirred"):
            for network in shape.uplink.local:
                _add_filter(index, name, network.version, _keys(network, name))
            for version in _FILTERS:
                if not _add_redirect(index, name, version):
                    lack = (
                        "The kernel has no act_ctinfo, so batch pods' downloads get an equal share "
                        "of network.downlink instead of yielding it."
                    )
    return lack


def inventory(shape: Shape) -> object:
    """It changes if somebody takes a part away."""
    filters = [len(_ours(_filters(shape.uplink.index, hook))) for hook in _HOOKS.values()]
    return filters, [_link(name) for name in DEVICES], bool(marks.count_rules())


def remove() -> None:
    """It needs to be told nothing. Raises OSError."""
    links = {name: link for name in DEVICES if (link := _link(name))}
    for index in (index for index, kind in _hooks().items() if kind == "clsact"):
        others = False
        for hook in _HOOKS.values():
            found = _filters(index, hook)
            others |= len(found) > len(_ours(found))
            for info in set(_ours(found)):
                _tc(_DELETE_FILTER, 0, index, hook, info=info)
        if not others and any(alias == _owner_of_hook(index) for _, alias in links.values()):
            _tc(_DELETE_QDISC, 0, index, _CLSACT)
    marks.remove_marks()
    for name in links:
        _ask_link(_DELETE_LINK, 0, name)


def _owner_of_hook(index: int) -> str:
    return f"k3sprio added the clsact qdisc of device {index}"


def _add_ifb(name: str, bits_per_s: int, alias: str) -> None:
    with _needing("ifb"):
        _ask_link(_NEW_LINK, CREATE | EXCLUSIVE, name, nested(_LINK_INFO, attribute(_KIND, "ifb")))
        _ask_link(_NEW_LINK, 0, name, attribute(_ALIAS, alias.encode()), up=_IS_UP)
    options = [attribute(_RATE, struct.pack("Q", bits_per_s * _SHAPED_PERCENT[name] // 800))]
    if name == DOWN:
        options += [attribute(_INGRESS, 1), attribute(_FWMARK, marks.BULK_MARK)]
        options += [attribute(_NAT, 1), attribute(_FLOW_MODE, _BY_DESTINATION)]  # pods share evenly
    with _needing("sch_cake"):
        index, cake = socket.if_nametoindex(name), _named("cake", *options)
        _tc(_NEW_QDISC, CREATE | EXCLUSIVE, index, _ROOT, cake, marks.CAKE_HANDLE)


def _add_redirect(index: int, name: str, version: int) -> bool:
    """False if this kernel cannot read connections' marks."""
    target = struct.pack("8xi8xiI", _STOLEN, _REDIRECT, socket.if_nametoindex(name))
    redirect = _named("mirred", attribute(2, target))
    if name == DOWN:
        settings = attribute(3, struct.pack("8xi8x", _PIPE)), attribute(7, marks.BULK_MARK)
        with suppress(FileNotFoundError):
            _add_filter(index, name, version, [], _named("ctinfo", *settings), redirect)
            return True
    _add_filter(index, name, version, [], redirect)
    return name != DOWN


def _named(kind: str, *options: bytes) -> bytes:
    """A qdisc, a filter or an action."""
    return attribute(_KIND, kind) + nested(_OPTIONS, *options)


def _keys(network: Network, name: str) -> list[bytes]:
    mask, value = network.netmask.packed, network.network_address.packed
    offset = _FAR_ADDRESS_AT[name, network.version]
    return [
        mask[at : at + 4] + value[at : at + 4] + struct.pack("i4x", offset + at)
        for at in range(0, len(mask), 4)
    ]


def _add_filter(index: int, name: str, version: int, keys: list[bytes], *actions: bytes) -> None:
    """The first that matches counts. With no keys it matches all, and with no actions it passes."""
    selector = attribute(_SELECTOR, struct.pack("BxB13x", _TERMINAL, len(keys)) + b"".join(keys))
    steps = [nested(order, action) for order, action in enumerate(actions, 1)]
    u32 = _named("u32", selector, nested(_ACTIONS, *steps) if steps else b"")
    _tc(_NEW_FILTER, CREATE, index, _HOOKS[name], u32, info=_FILTERS[version])


def _filters(index: int, hook: int) -> list[int]:
    """The priority and protocol of each."""
    return [_TC.unpack_from(body)[3] for body in _tc(_GET_FILTER, DUMP, index, hook)]


def _ours(filters: list[int]) -> list[int]:
    return [each for each in filters if each in _FILTERS.values()]


def _hooks() -> dict[int, str]:
    """By device: "clsact", or "ingress", which takes the same place."""
    qdiscs = ((_TC.unpack_from(body), body[_TC.size :]) for body in _tc(_GET_QDISC, DUMP, 0, 0))
    return {head[0]: _text(rest, _KIND) for head, rest in qdiscs if head[2] == _CLSACT}


def _link(name: str) -> tuple[bool, str] | None:
    """Whether it is up, and its alias."""
    try:
        (body,) = _ask_link(_GET_LINK, 0, name)
    except OSError as error:
        if error.errno != errno.ENODEV:
            raise
        return None
    return bool(_LINK.unpack_from(body)[1] & _IS_UP), _text(body[_LINK.size :], _ALIAS)


def _text(attributes: bytes, kind: int) -> str:
    return netlink.attributes_in(attributes).get(kind, b"").rstrip(b"\0").decode(errors="replace")


def _ask_link(kind: int, flags: int, name: str, *more: bytes, up: int = 0) -> list[bytes]:
    request = netlink.message(kind, flags, _LINK.pack(0, up, up), attribute(_NAME, name), *more)
    return netlink.ask(netlink.ROUTE, request)


def _tc(
    kind: int,
    flags: int,
    index: int,
    parent: int,
    what: bytes = b"",
    handle: int = 0,
    info: int = 0,
) -> list[bytes]:
    request = netlink.message(kind, flags, _TC.pack(index, handle, parent, info), what)
    return netlink.ask(netlink.ROUTE, request)


@contextmanager
def _needing(modules: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.EOPNOTSUPP, errno.EPROTONOSUPPORT):
            raise
        raise K3sprioError(
            f"The kernel lacks {modules}. Install its extra modules, and restart k3sprio."
        ) from None
