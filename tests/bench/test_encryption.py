"""What encrypting the swap costs. With K3SPRIO_LAB_CPU_FLAGS=+aes the cipher is AES."""

import time

from tests.bench.pairing import Figure, alternate
from tests.lab.harness import wait_for

SIZE_MIB = 200
PLAIN, ENCRYPTED = "plain", "encrypted"
CGROUP = "/sys/fs/cgroup/system.slice/lab-work.service"


def test_swapping_out_and_in(lab):
    out, back = Figure("Swapping out", "MiB/s"), Figure("Swapping in", "MiB/s")
    for arm in alternate(lab, (PLAIN, ENCRYPTED)):
        lab.swap_on(2 * SIZE_MIB, zswap=False, encrypted=arm == ENCRYPTED)
        print(lab.run("dmsetup table --target crypt | cut -d' ' -f5"))
        lab.run(f"systemd-run --quiet --unit=lab-work /opt/lab/work -m{SIZE_MIB}")
        wait_for(lambda: int(lab.run(f"cat {CGROUP}/memory.current")) > SIZE_MIB << 20, 60, "it")
        began_s = time.monotonic()
        lab.run(
            f"cd {CGROUP}; while [ $(<memory.current) -gt {SIZE_MIB << 20 >> 4} ];"
            "do echo 8M >memory.reclaim; done; :"
        )
        out.add(arm, SIZE_MIB * 15 / 16 / (time.monotonic() - began_s))
        began_s = time.monotonic()  # for its checksum, it reads every page
        lab.run(f"curl -s 127.0.0.1:8080/finish; while [ -d {CGROUP} ]; do sleep 0.05; done")
        back.add(arm, SIZE_MIB * 15 / 16 / (time.monotonic() - began_s))
        lab.swap_off()
    for figure in (out, back):
        figure.compare(PLAIN, ENCRYPTED)
