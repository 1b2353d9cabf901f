"""A site's network, in namespaces on the box: node, router and LAN, modem, and a far server.

While it is up, new pods are networked as flannel does it: a bridge, masquerading, and the portmap
and bandwidth plugins.
"""

import itertools
import json
import statistics
from contextlib import contextmanager

from . import guest, pods, service
from .waiting import wait_for

DEVICE, LAN, SERVER, SERVER_6 = "wan0", "192.168.88.1", "203.0.113.2", "2001:db8:3::2"
MBIT, RATES = 8, {"network": {"uplink": "8Mbit", "downlink": "8Mbit"}}
GOODPUT_MBIT = MBIT * 1448 / 1514
THIN = "delay 20ms"
PODS, PODS_6 = "10.42.1.0/24", "fd00:42::/64"
CNI_FILE = "/etc/cni/net.d/05-cbr0.conflist"
CNI = {
    "cniVersion": "1.0.0",
    "name": "cbr0",
    "plugins": [
        {
            "type": "bridge",
            "isDefaultGateway": True,
            "hairpinMode": True,
            "ipam": {"type": "host-local", "ranges": [[{"subnet": PODS}], [{"subnet": PODS_6}]]},
        },
        {"type": "portmap", "capabilities": {"portMappings": True}},
        {"type": "bandwidth", "capabilities": {"bandwidth": True}},
    ],
}
MASQUERADE = f"POSTROUTING -o {DEVICE} -j MASQUERADE --random-fully"
BUFFER = f"root tbf rate {MBIT}mbit burst 4000 latency 400ms"
UP = f"""
for name in router modem server; do
    ip netns add $name
    ip netns exec $name sysctl -q net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 \
        net.ipv6.conf.default.accept_dad=0
done
ip link add {DEVICE} type veth peer in netns router
ip -n router link add out type veth peer in netns modem
ip -n modem link add out type veth peer in netns server
end() {{
    printf '%s\\n' "address add $3/24 dev $2" "address add 2001:db8:$4/64 dev $2 nodad" \
        "link set $2 up" ${{5:+"route add $5"}} ${{6:+"route add $6"}} | ip $1 -batch -
}}
end "" {DEVICE} 192.168.88.2 1::2 "default via {LAN}" "::/0 via 2001:db8:1::1"
end "-n router" in {LAN} 1::1
end "-n router" out 198.51.100.1 2::1 "default via 198.51.100.2" "::/0 via 2001:db8:2::2"
end "-n modem" in 198.51.100.2 2::2 "192.168.88.0/24 via 198.51.100.1" \
    "2001:db8:1::/64 via 2001:db8:2::1"
end "-n modem" out 203.0.113.1 3::1
end "-n server" in {SERVER} 3::2 "default via 203.0.113.1" "::/0 via 2001:db8:3::1"
tc -n router qdisc add dev out {BUFFER}
tc -n modem qdisc add dev in {BUFFER}
iptables -t nat -A {MASQUERADE}
ip6tables -t nat -A {MASQUERADE}
"""
DOWN = f"""
rm -f {CNI_FILE}
iptables -t nat -D {MASQUERADE}
ip6tables -t nat -D {MASQUERADE}
ip link delete {DEVICE}
ip link delete cni0
for name in router modem server; do
    ip netns pids $name | xargs -r kill
    ip netns delete $name
done
sysctl -q net.ipv6.conf.all.forwarding=0
"""
# A connection to a closed port takes one round trip.
REQUESTS = f"""
import socket, sys, time
for _ in range(int(sys.argv[1])):
    with socket.socket() as link:
        began = time.monotonic()
        link.connect_ex(("{SERVER}", 9))
        print((time.monotonic() - began) * 1000)
    time.sleep(0.1)
"""
_ports = itertools.count(5201)


@contextmanager
def site():
    try:
        guest.run("sh -e", UP)
        guest.put(CNI_FILE, json.dumps(CNI))
        set_path(THIN)
        yield
    finally:
        guest.attempt("sh", DOWN)


def set_path(netem):
    """What lies between the modem and the server."""
    guest.run(
        "tc -n modem qdisc delete dev out root 2>/dev/null;"
        f"tc -n modem qdisc add dev out root netem limit 10000 {netem}"
    )


def idle_pod(name, role=None, **more):
    return pods.pod(name, pods.worker(requests={"cpu": "100m"}), role=role, **more)


def reconfigure(config):
    service.configure(config)
    guest.run("systemctl reload k3sprio")


def wait_for_status(**wanted):
    """Until the status's `network` section has these values."""

    def matches():
        found = service.status()["sections"]["network"]
        if any(found[key] != value for key, value in wanted.items()):
            raise ConnectionError(found)
        return True

    wait_for(matches, 60, f"the network to have {wanted}")


def _inside(pod, command):
    """In the cgroup and the network namespace of the pod's container."""
    procs = f"{pod.leaf_cgroup_path()}/cgroup.procs"
    return f"read pid <{procs}; echo $BASHPID >{procs}; exec nsenter -t $pid -n {command}"


def serve(address=SERVER, port=None):
    """An iperf3 server for one test, and its port."""
    port, where = port or next(_ports), "router" if address == LAN else "server"
    guest.run(
        f"ip netns exec {where} iperf3 -s -1 -D -i0 -p {port};"
        f"until ss -N {where} -ltn | grep -q :{port}; do sleep 0.1; done"
    )
    return port


def _iperf(pod, options, address):
    return _inside(pod, f"iperf3 -c {address} -p {serve(address)} -i0 {options}")


def mbit(pod, seconds, options="", address=SERVER, omit_s=2):
    """What arrives of one transfer."""
    report = json.loads(guest.run(_iperf(pod, f"-J -O{omit_s} -t{seconds} {options}", address)))
    assert "error" not in report, report["error"]
    return report["end"]["sum_received"]["bits_per_second"] / 1e6


@contextmanager
def transfer(pod, options="-P4", address=SERVER):
    """It must last for as long as the block."""
    client = _iperf(pod, f"-t0 {options}", address)
    pid = guest.run(f"({client}) >/dev/null 2>&1 </dev/null & echo $!")
    try:
        yield
        assert guest.attempt(f"kill -0 {pid}").returncode == 0, f"the transfer of {pod} broke off"
    finally:
        guest.attempt(f"kill -9 {pid}")
        hang_up()


def hang_up():
    guest.attempt("ip netns pids server | xargs -r kill -9")


def round_trip_ms(pod, requests=7):
    times_ms = guest.run(_inside(pod, f"python3 -IS - {requests}"), REQUESTS)
    return statistics.median(map(float, times_ms.split()))
