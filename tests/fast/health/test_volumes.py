"""A volume's errors are not the node's disk failing."""

import shutil

import pytest

from k3sprio.health.config.builtin import KERNEL
from k3sprio.health.monitors.volumes import Volumes
from tests.fast.health.rig import replayed, wait_for

ISCSI = ["scsi host7: iSCSI Initiator over TCP/IP", "sd 7:0:0:1: [sdb] Attached SCSI disk"]
USB = ["scsi host7: usb-storage 2-1:1.0", "sd 7:0:0:0: [sdb] Attached SCSI disk"]
FABRIC = 'nvme nvme1: new ctrl: NQN "nqn.2020-01.example:data", addr 192.0.2.1:4420'
SATA = "pci0000:00/ata1/host0/target0:0:0/0:0:0:0"
SESSION = "platform/host7/session3/target7:0:0/7:0:0:1"
CSI_MOUNT = "/var/lib/kubelet/plugins/kubernetes.io/csi/driver.example/1f/globalmount"


def errors(device):
    return [
        f"I/O error, dev {device}, sector 8 op 0x1:(WRITE) flags 0x800 phys_seg 1 prio class 2",
        f"Buffer I/O error on dev {device}, logical block 0, lost sync page write",
        f"XFS ({device}): Filesystem has been shut down due to log error (0x2).",
        f"BTRFS info (device {device}: state EA): forced readonly",
    ]


@pytest.mark.parametrize(
    ("before", "device", "is_volume"),
    [
        (ISCSI, "sdb", True),
        (ISCSI, "sdb2", True),
        (ISCSI, "sda", False),
        (ISCSI, "sdba", False),
        (["scsi 7:0:0:1: Direct-Access     IET      VIRTUAL-DISK", ISCSI[1]], "sdb", True),
        ([*ISCSI, *USB], "sdb", False),
        ([*USB, *ISCSI], "sdb", True),
        ([*ISCSI, "Linux version 6.12.0"], "sdb", False),
        ([FABRIC], "nvme1n1p1", True),
        ([FABRIC], "nvme0n1", False),
        ([FABRIC, "nvme nvme1: pci function 0000:02:00.0"], "nvme1n1", False),
    ],
)
def test_the_log_tells_how_a_disk_was_attached(before, device, is_volume):
    matches = replayed([KERNEL], "\n".join([*before, *errors(device)]))
    own = ["DiskFailing"] * 2 + ["FilesystemReadOnly"] * 2
    assert [m.condition or m.reason for m in matches] == (["VolumeError"] * 4 if is_volume else own)


def attach(root, name, bus="virtual", slaves=(), mounts=(), transport=None):
    device = root / "sys/devices" / bus / "block" / name
    for folder in (device / "slaves", device / "device", root / "sys/block", root / "proc/self"):
        folder.mkdir(parents=True, exist_ok=True)
    (root / "sys/block" / name).symlink_to(device)
    for slave in slaves:
        (device / "slaves" / slave).touch()
    if transport:
        (device / "device/transport").write_text(f"{transport}\n")
    with (root / "proc/self/mountinfo").open("a") as table:
        table.writelines(f"1 1 0:9 / {point} rw - ext4 /dev/{name} rw\n" for point in mounts)


def test_the_running_node_tells_what_a_disk_is(tmp_path):
    attach(tmp_path, "sda", SATA)
    attach(tmp_path, "sdb", SESSION)
    attach(tmp_path, "sdc", SESSION)
    attach(tmp_path, "vdb", mounts=[CSI_MOUNT])
    attach(tmp_path, "vdc", mounts=["/data", "/var/lib/kubelet/pods/1f/volumes/local/data"])
    attach(tmp_path, "nvme0n1", transport="pcie")
    attach(tmp_path, "nvme1n1", transport="tcp")
    attach(tmp_path, "loop0")
    attach(tmp_path, "dm-0", slaves=["sdc2"], mounts=["/"])  # it boots from the network
    attach(tmp_path, "dm-1", slaves=["sdb"])
    attach(tmp_path, "dm-2", slaves=["loop0"])
    attach(tmp_path, "dm-3", slaves=["sda3"], mounts=[CSI_MOUNT])
    attach(tmp_path, "md0", slaves=["sda1", "sdb1"])
    names = sorted(each.name for each in tmp_path.glob("sys/block/*") if each.name != "loop0")
    volumes = [name for name in names if Volumes(tmp_path).is_named_in(f"EXT4-fs ({name}): x")]
    assert volumes == ["dm-1", "dm-2", "dm-3", "nvme1n1", "sdb", "vdb"]


def test_a_volume_is_known_after_it_is_gone(tmp_path):
    attach(tmp_path, "sdb", SESSION)
    volumes = Volumes(tmp_path)
    volumes.learn("sd 7:0:0:1: [sdb] Synchronizing SCSI cache")
    shutil.rmtree(tmp_path / "sys")
    attach(tmp_path, "dm-1", slaves=["sdb"])
    assert volumes.is_named_in(errors("sdb")[0])
    assert volumes.is_named_in(errors("dm-1")[2])


def test_the_service_pauses_nothing_for_a_volume(rig):
    attach(rig.root, "sda", SATA)
    attach(rig.root, "sdc", SESSION)
    for line in ISCSI:
        rig.log(line)
    rig.start(remedies=[{"conditions": ["FilesystemReadOnly"], "action": "pause-batch"}])
    for line in (*errors("sdb"), *errors("sdc")):
        rig.log(line)
    wait_for(lambda: rig.reasons("problem") == ["VolumeError"] * 8)
    assert rig.status()["summary"] == "No node problem is known."

    rig.log(errors("sda1")[2])
    wait_for(lambda: rig.engine.problem)
