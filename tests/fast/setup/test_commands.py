"""Finding k3s, and any swapoff, in the commands that a node runs."""

from pathlib import Path

import pytest

from k3sprio.model.errors import K3sprioError
from k3sprio.setup.k3s.service import find_kubelet
from k3sprio.setup.machine import Machine
from tests.fast.setup.nodes import CONFIG, UNIT

ETC = "/etc/systemd/system"
PREP = f"{UNIT}.d/prep.conf"
K3S = "/usr/local/bin/k3s"
MOVED = {"/srv/c.yaml": "data-dir: /srv/k3s", "/srv/env": "export DIR='/srv/k3s'\n"}


def service(*lines):
    return "\n".join(["[Service]", *lines, ""])


def enabled(name, text, target="multi-user.target"):
    return {f"{ETC}/{name}": text, f"{ETC}/{target}.wants/{name}": Path(f"{ETC}/{name}")}


@pytest.fixture
def kubelet(image):
    def find(command, script=""):
        files = MOVED | {UNIT: service(f"ExecStart={command}"), "/srv/start": script}
        return find_kubelet(Machine.at(image(files)), "", "1.34")

    return find


@pytest.mark.parametrize(
    ("command", "script"),
    [
        (f"{K3S} --debug server --config /srv/c.yaml", ""),
        (f"{K3S} --debug=true -d /srv/k3s server", ""),
        (f"@{K3S} k3s-main server -d /srv/k3s", ""),
        (f"/usr/bin/env K3S_DATA_DIR=/srv/k3s {K3S} server", ""),
        (f"/usr/bin/nice -n -5 /usr/bin/taskset -c 0,1 {K3S} server -d /srv/k3s", ""),
        (f"/usr/bin/systemd-cat -t k3s {K3S} server -d /srv/k3s", ""),
        (f'/bin/sh -c "exec {K3S} server -d /srv/k3s"', ""),
        (f"/bin/bash -lc 'cd / && K3S_CONFIG_FILE=/srv/c.yaml {K3S} server >>/l 2>&1'", ""),
        (f"/bin/sh -ec '. /srv/env; echo k3s agent; exec {K3S} server -d \"$$DIR\"'", ""),
        (f"/bin/sh -c '{K3S} server --node-ip $(hostname -I | cut -f1) -d /srv/k3s | tee /l'", ""),
        ("/srv/start", f"#!/bin/sh\nD=${{D:-/srv/k3s}}\nexec {K3S} server \\\n  -d $D # moved\n"),
        ("/srv/start server -d /srv/k3s", f'#!/usr/bin/env bash\nexec {K3S} "$@"\n'),
        ("/bin/bash /srv/start", f"/srv/start\n{K3S} server --data-dir=/srv/k3s\n"),
    ],
)
def test_k3s_is_found_however_it_is_started(kubelet, command, script):
    found = kubelet(command, script)
    assert (found.command.words[:2], found.data_dir) == ((K3S, "server"), Path("/srv/k3s"))


@pytest.mark.parametrize(
    "command",
    [
        f"{K3S} --debug etcd-snapshot save --name server",
        f"{K3S} kubectl logs server",
        f"/bin/sh -c '{K3S} server --cluster-reset'",
        "/bin/sh -c 'pgrep k3s server || du -s /var/lib/kubelet'",
    ],
)
def test_a_command_that_only_names_it_is_not_k3s(kubelet, command):
    assert not kubelet(command).exec_start


@pytest.mark.parametrize(
    "command", [f"{K3S} server --node-name %H", "/bin/sh -c 'k3s server --node-name=`hostname`'"]
)
def test_a_node_name_that_is_worked_out_at_start_is_not_guessed(kubelet, command):
    assert kubelet(command).node_name == ""


def test_a_program_in_a_folder_that_is_worked_out_at_start_is_looked_for_in_the_path(kubelet):
    script = '#!/bin/sh\nexec "$(dirname "$0")/k3s" server'
    assert kubelet("/srv/start", script).command.words == ("k3s", "server")


def test_a_data_dir_that_is_worked_out_at_start_is_not_guessed(kubelet):
    with pytest.raises(K3sprioError, match=rf"{UNIT}:2: .* Write the path out"):
        kubelet("/bin/sh -c 'k3s server -d $(cat /etc/where)'")


def test_a_wrapped_kubelet_is_found(image):
    unit = service("ExecStart=/usr/bin/nice /usr/bin/kubelet --config /k")
    root = image({UNIT: None, CONFIG: None, f"{ETC}/kubelet.service": unit})
    assert find_kubelet(Machine.at(root), "", "1.34").path_flag("config") == Path("/k")


@pytest.fixture
def swapoffs(image, k3sprio):
    """What doctor warns of. Install must say the same, and go on."""

    def ask(files):
        flags = "--root", image(files), "--k3s-version", "1.34", "--json"
        checks = k3sprio("doctor", *flags).json["checks"]
        found = [c["message"] for c in checks if (c["name"], c["level"]) == ("swapoff", "warn")]
        warnings = "\n".join(k3sprio("install", "--dry-run", *flags).json["warnings"])
        assert all(message in warnings for message in found)
        return found

    return ask


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {PREP: service("ExecStartPre=-/usr/sbin/swapoff --all")},
            f"{PREP}:2: swapoff turns all swap off at each start of k3s.service",
        ),
        ({PREP: service("", "ExecStartPost=/bin/sh -c 'sync; swapoff -va || :'")}, f"{PREP}:3"),
        ({PREP: service("ExecStartPre=swapoff /swap.img")}, "turns /swap.img off"),
        ({PREP: service("ExecStopPost=/sbin/swapoff -a")}, "stops or restarts"),
        (
            {
                PREP: service("ExecStartPre=/opt/prep"),
                "/opt/prep": "#!/bin/bash\n\nsudo swapoff -a",
            },
            "/opt/prep:3",
        ),
        (
            enabled("noswap.service", service("ExecStart=/sbin/swapoff -a")),
            "noswap.service:2: swapoff turns all swap off at each start of noswap.service",
        ),
        (
            {PREP: "[Unit]\nWants=a.service", f"{ETC}/a.service": service("ExecStart=swapoff -a")},
            "a.service:2",
        ),
        (
            enabled("a.timer", "[Timer]\nOnBootSec=1m", "timers.target")
            | {f"{ETC}/a.service": service("ExecStart=swapoff -a")},
            "a.service:2",
        ),
        (
            {"/etc/rc.local": "#!/bin/sh -e\r\n# it's needed\r\n/sbin/swapoff -a\r\nexit 0\r\n"},
            "/etc/rc.local:3: swapoff turns all swap off at each boot",
        ),
        (
            {"/etc/rc.d/rc.local": "swapoff -a", "/etc/rc.local": Path("rc.d/rc.local")},
            "/etc/rc.d/rc.local:1",
        ),
        ({"/var/spool/cron/crontabs/root": "# m h\n@reboot sleep 9; swapoff -a"}, "root:2: sw"),
        ({"/etc/rc.local": "swapon --show=NAME --noheadings | xargs -r swapoff"}, "turns swap off"),
        ({"/etc/crontab": "@reboot root /sbin/swapoff -a"}, "at each boot"),
        ({"/etc/cron.d/flush": "0 3 * * * root swapoff -a && swapon -a"}, "on a schedule"),
        ({"/etc/cron.daily/flush": "#!/bin/sh\nswapoff -a\nswapon -a"}, "flush:2"),
        ({"/etc/cloud/cloud.cfg.d/9.cfg": "bootcmd:\n- date\n- [swapoff, -a]"}, "9.cfg:3"),
        ({f"{ETC}/swap.target": Path("/dev/null")}, "swap.target is masked"),
    ],
)
def test_what_turns_swap_off_is_named_with_its_line(swapoffs, files, expected):
    (message,) = swapoffs(files)
    assert expected in message


@pytest.mark.parametrize(
    "files",
    [
        {PREP: service("#ExecStartPre=swapoff -a")},
        {PREP: service("ExecStartPre=swapoff -a", "ExecStartPre=")},
        {f"{ETC}/not-enabled.service": service("ExecStart=swapoff -a")},
        enabled("z.service", service("ExecStart=swapon /dev/zram0", "ExecStop=swapoff -a")),
        enabled("z.service", service("ExecStartPre=swapoff /f", "ExecStart=swapon /f")),
        enabled("z.service", service("ExecStart=/opt/z start"))
        | {"/opt/z": "#!/bin/sh\ncase $1 in\nstart) : ;;\nstop)\n  swapoff -a\n  ;;\nesac"},
        {"/etc/rc.local": "# swapoff -a\necho do not swapoff -a\ncommand -v swapoff >/dev/null"},
        {"/etc/cron.d/old.bak": "@reboot root swapoff -a", "/etc/crontab": "#@reboot swapoff -a"},
    ],
)
def test_a_swapoff_that_does_no_harm_is_no_warning(swapoffs, files):
    assert swapoffs(files) == []


def test_broken_files_of_other_programs_stop_nothing(swapoffs):
    files = {
        **enabled("loop.service", Path("loop.service")),
        **enabled("quote.service", service("ExecStart=/bin/echo 'open")),
        **enabled("zeroed.service", bytes(512)),
        "/etc/cron.daily/loop": Path("loop"),
        "/etc/cloud/cloud.cfg": "bootcmd: [",
        "/etc/rc.local": b"echo \xff; /\0x\n" + b"a " * 50_000 + b"\nswapoff -a",
    }
    (message,) = swapoffs(files)
    assert message.startswith("/etc/rc.local:3:")


def test_our_own_swap_script_is_no_leftover(image, k3sprio, swapoffs):
    k3sprio("install", "--root", image(), "--k3s-version", "1.34", "--swap", "zram", "--yes")
    assert swapoffs({}) == []
