"""The swap that an image sets up by itself."""

from pathlib import Path

import pytest

from k3sprio.model.quantities import MIB
from k3sprio.setup.machine import Machine
from k3sprio.setup.swap.storage import swap_areas

ETC, LIB = "/etc/systemd/system", "/usr/lib/systemd/system"
GENERATOR, VENDOR = "/etc/systemd/zram-generator.conf", "/usr/lib/systemd/zram-generator.conf"
FSTAB = {"/etc/fstab": "/swap.img none swap sw 0 0"}
ZRAM, NONE = [("/dev/zram0", None)], []
RULES = "/etc/udev/rules.d/9.rules"
NULL = Path("/dev/null")


def enabled(name, text="[Service]", target="multi-user.target"):
    return {f"{LIB}/{name}": text, f"{ETC}/{target}.wants/{name}": Path(f"{LIB}/{name}")}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (FSTAB, [("/swap.img", None)]),
        (FSTAB | {"/swap.img": bytes(2 * MIB)}, [("/swap.img", 2 * MIB)]),
        ({"/etc/fstab": "/swap.img none swap sw,noauto,pri=1 0 0"}, NONE),
        (FSTAB | {f"{ETC}/swap.target": NULL}, NONE),
        (FSTAB | {f"{ETC}/swap.img.swap": NULL}, NONE),
        (
            {"/etc/fstab": "UUID=a-1 none swap", f"{ETC}/dev-disk-by\\x2duuid-a\\x2d1.swap": NULL},
            NONE,
        ),
        (enabled("var-s.swap", "[Swap]\nWhat=/var/s", "swap.target"), [("/var/s", None)]),
        ({f"{ETC}/var-s.swap": "[Swap]\nWhat=/var/s"}, NONE),
        ({GENERATOR: "[zram0]\nzram-size = min(ram, 2048)"}, ZRAM),
        ({VENDOR: "[zram0]"}, ZRAM),
        ({f"{GENERATOR}.d/a.conf": "[zram0]"}, ZRAM),
        ({VENDOR: "[zram0]", GENERATOR: ""}, NONE),
        ({VENDOR: "[zram0]", GENERATOR: NULL}, NONE),
        ({VENDOR: "[zram0]", f"{GENERATOR}.d/off.conf": "[zram0]\nzram-size = 0"}, NONE),
        ({GENERATOR: "#[zram0]\n[zram1]\nmount-point = /var/tmp"}, NONE),
        ({"/etc/rpi/swap.conf": "[Main]\n#Mechanism=auto"}, ZRAM),
        (
            {
                "/etc/rpi/swap.conf": "[Main]",
                "/etc/rpi/swap.conf.d/a.conf": "[Main]\nMechanism=none",
            },
            NONE,
        ),
        (
            {"/etc/rpi/swap.conf": "[Main]\nMechanism=swapfile\n[File]\nFixedSizeMiB=64"},
            [("/var/swap", 64 * MIB)],
        ),
        (enabled("zramswap.service"), ZRAM),
        (enabled("zram-config.service"), ZRAM),
        (enabled("nvzramconfig.service"), ZRAM),
        ({"/etc/default/zramswap": "PERCENT=50"}, ZRAM),
        ({"/etc/default/zramswap": "", f"{LIB}/zramswap.service": "[Service]"}, NONE),
        ({"/etc/default/zramswap": "", "/var/lib/dpkg/info/zram-tools.postrm": ""}, NONE),
        (enabled("zramswap.service") | {f"{ETC}/zramswap.service": NULL}, NONE),
        (enabled("armbian-zram-config.service", target="sysinit.target"), ZRAM),
        (
            enabled("armbian-zram-config.service")
            | {"/etc/default/armbian-zram-config": "SWAP=false"},
            NONE,
        ),
        (
            enabled("dphys-swapfile.service") | {"/etc/dphys-swapfile": "CONF_SWAPSIZE=512 # MiB"},
            [("/var/swap", 512 * MIB)],
        ),
        (enabled("dphys-swapfile.service") | {"/etc/dphys-swapfile": "CONF_SWAPSIZE=0"}, NONE),
        (enabled("mine.service", "[Service]\nExecStart=/sbin/swapon -p 9 /dev/zram0"), ZRAM),
        ({"/boot/user-data": "swap: {filename: /s, size: auto}"}, [("/s", None)]),
        ({"/boot/user-data": "swap: {size: 0}"}, NONE),
        ({"/etc/rc2.d/S01zram": Path("../init.d/zram")}, ZRAM),
        ({"/etc/rc2.d/K01zram": Path("../init.d/zram")}, NONE),
        (enabled("zram-init.service"), ZRAM),
        (enabled("log2zram.service"), NONE),
        (
            {RULES: 'KERNEL=="zram0", RUN+="/sbin/mkswap /dev/zram0", RUN+="swapon /dev/zram0"'},
            ZRAM,
        ),
        ({RULES: 'KERNEL=="zram0", \\\n RUN="/bin/sh -c \'mkswap %N && swapon -p9 %N\'"'}, ZRAM),
        ({RULES: 'KERNEL=="zram[0-3]", RUN{program}+="/sbin/swapon /dev/$kernel"'}, ZRAM),
        ({RULES: 'KERNEL=="sdb2", RUN+="/sbin/swapon $env{DEVNAME}"'}, [("/dev/sdb2", None)]),
        ({RULES: '#KERNEL=="zram0", RUN+="/sbin/swapon /dev/zram0"'}, NONE),
        ({RULES: 'KERNEL=="zram0", ATTR{disksize}="1G", RUN+="/sbin/mkfs.ext4 %N"'}, NONE),
        ({RULES: NULL, "/usr/lib/udev/rules.d/9.rules": 'RUN+="swapon /dev/zram0"'}, NONE),
        (
            {
                RULES: 'KERNEL=="zram0", ENV{SYSTEMD_WANTS}+="ram.service"',
                f"{ETC}/ram.service": "[Service]\nExecStart=/sbin/swapon /dev/zram0",
            },
            ZRAM,
        ),
        (
            {"/etc/crontab": "@reboot root /opt/s", "/opt/s": "#!/bin/sh\n\nswapon /dev/zram0"},
            ZRAM,
        ),
        ({"/etc/crontab": "0 3 * * * root swapon /dev/zram0"}, NONE),
        ({"/etc/rc.local": "for i in 0 1; do swapon /dev/zram$i; done"}, ZRAM),
    ],
)
def test_areas(image, files, expected):
    areas = swap_areas(Machine.at(image(files)))
    assert [(str(area.path), area.size_bytes) for area in areas] == expected


@pytest.mark.parametrize(
    ("files", "flags", "file_mib"),
    [
        ({}, [], 4096),  # zram backs no batch memory, so the file is still wanted
        ({"/boot/firmware/cmdline.txt": "quiet"}, [], 0),
        ({}, ["--swap", "zram"], 0),
        ({}, ["--swap", "existing"], 0),
    ],
)
def test_an_image_with_zram_gets_no_second_one_and_no_zswap(image, k3sprio, files, flags, file_mib):
    root = image({GENERATOR: "[zram0]"} | files)
    done = k3sprio(
        "install", "--root", root, "--k3s-version", "1.34", "--dry-run", "--json", *flags
    )
    swap = done.json["swap"]
    assert (swap["file_mib"], swap["zram_mib"], swap["zswap_percent"]) == (file_mib, 0, 0)
