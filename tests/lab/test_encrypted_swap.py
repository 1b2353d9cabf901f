"""No pod's memory reaches a disk in clear, and swap through a loop device does not deadlock."""

import os

import pytest

from tests.lab.harness import pods, wait_for
from tests.lab.harness.lab import ALLOW_PLAIN_SWAP, PLAIN_FILE, PODS_SWAP_LIMIT
from tests.lab.scenarios import REACTION_S, warning
from tests.lab.secrets_on_disk import HELD_MIB, Holder, push_out

EXHAUSTIONS = int(os.environ.get("K3SPRIO_EXHAUSTIONS", "5"))
SMALL_MIB = 128
UNITS = "/sys/fs/cgroup/system.slice"


@pytest.fixture(autouse=True)
def no_swap_afterwards(lab, ns):
    yield
    ns.empty()
    lab.run("systemctl stop 'lab-work-*'; systemctl reset-failed; rm -rf /run/modprobe.d")
    lab.service.remove_traces()
    lab.swap_off()


def start_work(lab, name, options, *properties):
    """A worker on the host. Returns once it has filled its memory, or has been killed."""
    given = "".join(f" --property={each}" for each in properties)
    output = f"/run/lab-work-{name}"
    command = (
        f"rm -f {output}; systemd-run --quiet --collect --unit=lab-work-{name}{given} "
        f"--property=StandardOutput=truncate:{output} /opt/lab/work {options} && "
        f"until grep -qs loaded {output} || [ ! -d {UNITS}/lab-work-{name}.service ]; "
        "do sleep 0.1; done"
    )
    try:
        lab.run(command, timeout_s=90)
    except OSError:
        lab.spoil()  # it may have deadlocked
        raise
    return lab.run(f"cat {output}") == "loaded"


def users_plain_swap(lab, priority=10):
    lab.swap_on(512, zswap=False, encrypted=False)
    lab.run(f"swapoff -a && swapon --priority {priority} {PLAIN_FILE} && rm {ALLOW_PLAIN_SWAP}")


def used_kib(lab, path=PLAIN_FILE):
    return int(lab.run(f"grep '^{path}\\s' /proc/swaps").split()[3])


def test_plain_swap_that_was_chosen_has_the_secret_until_it_is_removed(lab, ns):
    lab.run(f"mkdir -p /etc/k3sprio && touch {ALLOW_PLAIN_SWAP}")
    lab.swap_script("start", FILE_MIB=SMALL_MIB)
    lab.service.start()
    holder = Holder(lab, ns)

    assert holder.push_out() >= HELD_MIB
    assert holder.is_on_disk()
    lab.swap_script("remove")
    assert not holder.is_on_disk()


def test_pods_stay_in_encrypted_swap_when_it_fills_and_the_service_is_down(lab, ns):
    users_plain_swap(lab)
    # Each CPU now has slots of the plain swap at hand.
    start_work(lab, "host", "-m16 -p9001")
    reclaim = f"echo 4M >{UNITS}/lab-work-host.service/memory.reclaim"
    lab.run(f"for cpu in 0 1; do taskset -c $cpu sh -c '{reclaim}'; done")
    lab.swap_script("start", FILE_MIB=SMALL_MIB, ENCRYPT=1)
    lab.service.start()
    holder, large = Holder(lab, ns), ns.submit(pods.batch("large", pods.worker(mib=200)))
    large.wait_loaded()
    assert lab.service.status()["node"]["swap"]["disk_bytes"] / 2**20 == pytest.approx(96, abs=1)
    remembered = "systemctl show --value --property=MemorySwapMax kubepods.slice"
    wait_for(lambda: lab.run(remembered).isdigit(), REACTION_S, "systemd to know of the limit")
    lab.service.stop()
    lab.run("systemctl daemon-reload && systemctl restart kubelet")
    lab.wait_ready()
    plain_kib = used_kib(lab)

    assert holder.push_out() >= HELD_MIB
    assert 50 < push_out(lab, large) < 96

    assert used_kib(lab) <= plain_kib
    assert not holder.is_on_disk()
    large.finish()


def test_with_no_install_pods_get_none_of_the_users_plain_swap_until_it_is_allowed(lab, ns):
    users_plain_swap(lab)
    lab.service.start()
    holder = Holder(lab, ns)

    assert holder.push_out() == 0
    assert f"{PLAIN_FILE} is not encrypted" in warning(lab, holder.pod, "no-swap")
    assert not holder.is_on_disk()

    lab.run(f"touch {ALLOW_PLAIN_SWAP}")
    wait_for(lambda: lab.run(f"cat {PODS_SWAP_LIMIT}") == "max", REACTION_S, "the limit to go")
    assert holder.push_out() >= HELD_MIB


def test_if_encryption_fails_pods_get_no_swap_and_it_is_said(lab, ns):
    users_plain_swap(lab)
    lab.put("/run/modprobe.d/lab.conf", "install dm_crypt /bin/false\n")
    lab.run("modprobe -r dm_crypt")
    with pytest.raises(OSError, match="could not be encrypted"):
        lab.swap_script("start", FILE_MIB=SMALL_MIB, ENCRYPT=1)
    lab.service.start()
    holder = Holder(lab, ns)

    assert lab.run("swapon --noheadings --show=name; losetup") == PLAIN_FILE
    assert holder.push_out() == 0
    assert "could not be encrypted" in warning(lab, holder.pod, "no-swap")
    assert "could not be encrypted" in str(lab.service.status()["notices"])
    assert "FAIL  swap-encryption" in lab.service.cli("doctor").stdout

    lab.run("rm -r /run/modprobe.d")
    lab.swap_script("start", FILE_MIB=SMALL_MIB, ENCRYPT=1)
    wait_for(lambda: holder.push_out() >= HELD_MIB, REACTION_S, "swap", poll_s=1)
    assert not holder.is_on_disk()


@pytest.mark.parametrize(
    ("filesystem", "check"), [("ext4", "e2fsck -fn"), ("xfs", "xfs_repair -n")]
)
def test_it_writes_to_no_block_but_its_own_on_a_fragmented_disk(lab, filesystem, check):
    layout = {"SWAP_FILE": "/mnt/k3sprio-swap/swapfile", "FILE_MIB": 32, "ENCRYPT": 1}
    layout |= {"PARTS": 1, "FREE_PERCENT": 0}
    options = "-b 4096" if filesystem == "ext4" else ""
    lab.run(f"truncate -s 300M /a && mkfs.{filesystem} -q {options} /a && mount /a /mnt")
    try:
        lab.run("cd /mnt; yes | split -b 2M -d -a 3 2>&-; rm x??[02468] && sync")
        before = lab.run("cat /mnt/x* | cksum")
        for verb in ("try", "start", "start-spare"):
            lab.swap_script(verb, **layout)
        assert int(lab.run("dmsetup table k3sprio-swap-extents | wc -l")) > 4
        assert lab.attempt(f"truncate -s 0 {layout['SWAP_FILE']}").returncode
        lab.run(
            "swapoff -a; for name in swap spare; do dd if=/dev/zero of=/dev/mapper/k3sprio-$name "
            "bs=1M count=32 oflag=direct || exit; done; echo 3 >/proc/sys/vm/drop_caches"
        )
        assert lab.run("cat /mnt/x* | cksum") == before
    finally:
        for verb in ("remove", "remove-spare"):
            lab.swap_script(verb, **layout)
        left = lab.run("ls -A /mnt && udevadm settle && umount /mnt")
    lab.run(f"{check} /a && rm /a")
    assert "k3sprio" not in left


def test_the_nodes_memory_runs_out_again_and_again(lab):
    """Every fifth time, swap runs out too. The disk of the swap is written to all along."""
    lab.swap_script("start", FILE_MIB=224, ENCRYPT=1)
    assert start_work(lab, "witness", "-m32 -p9001")
    ballast_mib = int(lab.available_mib()) - 350  # so that each time is short
    assert start_work(lab, "ballast", f"-m{ballast_mib} -p9002", "MemorySwapMax=0")
    writer = "while :; do dd if=/dev/zero of=/swap/busy bs=1M count=8 conv=fsync; sleep 1; done"
    lab.run(f"systemd-run --quiet --unit=lab-work-writer sh -c '{writer} 2>&-'")

    def direct_reclaims():
        return sum(map(int, lab.run("grep ^allocstall /proc/vmstat").split()[1::2]))

    began = direct_reclaims(), lab.swapped_mib()[1]
    for number in range(1, EXHAUSTIONS + 1):
        is_too_much = number % 5 == 0
        lab.set_zswap(is_too_much)
        kills, written_mib = lab.oom_kills(), lab.swapped_mib()[1]
        size_mib = int(lab.available_mib()) + (1000 if is_too_much else 80)

        loaded = start_work(lab, "filler", f"-m{size_mib} -p9003", "OOMScoreAdjust=1000")

        lab.run("systemctl stop lab-work-filler || :")
        assert (loaded, lab.oom_kills() - kills) == (not is_too_much, is_too_much), number
        assert lab.swapped_mib()[1] - written_mib > 10, number

    stalls, written_mib = direct_reclaims() - began[0], lab.swapped_mib()[1] - began[1]
    lab.say(f"\n{EXHAUSTIONS} times: {written_mib:.0f} MiB swapped out, {stalls} direct reclaims")
    assert stalls
    lab.run("systemctl stop lab-work-writer; rm /swap/busy; curl -s 127.0.0.1:9001/finish")
    result = f"done 0 {pods.checksum(32, 0)}"
    wait_for(lambda: result in lab.run("cat /run/lab-work-witness"), REACTION_S, "its checksum")
