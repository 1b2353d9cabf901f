"""The two shell scripts, as far as they can be run without a box."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.fast.setup.boxes import lay_out

REPO = Path(__file__).parents[3]
INSTALLER, SWAP = REPO / "install.sh", REPO / "systemd/swap"
# Plays Python, pip and k3sprio. Its `install` links the command, as the real one does.
PYTHON = """#!/bin/sh
case "$*" in
"-m venv "*)
    for env; do :; done
    mkdir -p "$env/bin" && cp "$0" "$env/bin/python" && cp "$0" "$env/bin/k3sprio" ;;
"-m pip "*) echo pip >>"$BOX/log" && exit "${PIP_FAILS:-0}" ;;
install*)
    echo "$*" >>"$BOX/log"
    case "$*" in *--dry-run*) exit ;; *--refused*) exit 1 ;; esac
    ln -sf "$(readlink -f "$0")" "$BOX/usr/local/bin/k3sprio" ;;
esac
"""


def moved(script, copy, places):
    """A copy of the script that works in other places, and so never on this machine's own."""
    text = script.read_text()
    for old, new in places.items():
        assert old in text
        text = text.replace(old, new)
    copy.write_text(text)
    return copy


class Installer:
    def __init__(self, box):
        self.box = lay_out(
            box,
            {
                "tools/python": PYTHON,
                "tools/id": '#!/bin/sh\necho "${UID_IS:-0}"',
                "tools/sync": "#!/bin/sh",
                "source/k3sprio/__init__.py": "1",
                "usr/local/bin/.keep": "",
                "log": "",
            },
        )
        for tool in (box / "tools").iterdir():
            tool.chmod(0o755)
        places = {path: f"{box}{path}" for path in ("/opt/k3sprio", "/usr/local/bin/k3sprio")}
        self.script = moved(INSTALLER, box / "source/install.sh", places)

    def __call__(self, *flags, **variables):
        path = f"{self.box}/tools:{os.environ['PATH']}"
        variables = {"PATH": path, "BOX": str(self.box), "PYTHON": "python"} | variables
        command = ["sh", self.script, *flags]
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    @property
    def log(self):
        return (self.box / "log").read_text().splitlines()

    @property
    def environments(self):
        return [path.resolve() for path in self.box.glob("opt/k3sprio/*")]

    @property
    def in_use(self):
        return (self.box / "usr/local/bin/k3sprio").resolve().parents[1]


@pytest.fixture
def installer(tmp_path):
    return Installer(tmp_path)


def test_a_second_run_finds_its_environment_ready(installer):
    assert [installer("--yes").returncode for _ in range(2)] == [0, 0]
    assert installer.log == ["pip", "install --yes", "install --yes"]


def test_an_upgrade_replaces_the_environment_only_if_it_works(installer):
    installer()
    first = installer.in_use
    lay_out(installer.box, {"source/k3sprio/__init__.py": "2"})
    assert installer("--refused").returncode == 1
    assert installer.environments == [first]
    assert installer().returncode == 0
    assert installer.environments == [installer.in_use] != [first]


def test_opt_may_be_a_link(installer):
    lay_out(installer.box, {"var/opt/.keep": "", "opt": Path("var/opt")})
    installer()
    assert installer.environments == [installer.in_use]


@pytest.mark.parametrize(
    ("flags", "variables", "code", "message"),
    [
        ([], {"UID_IS": "1000"}, 1, "needs root"),
        ([], {"PYTHON": "false"}, 1, "Python 3.10 or newer"),
        ([], {"PIP_FAILS": "1"}, 1, "offline installer"),
        (["--refused"], {}, 1, ""),
        (["--dry-run"], {}, 0, ""),
        (["--bundle", "sparc"], {}, 2, "x86_64 or arm64"),
    ],
)
def test_a_run_that_installs_nothing_leaves_nothing(installer, flags, variables, code, message):
    done = installer(*flags, **variables)
    assert (done.returncode, message in done.stderr) == (code, True)
    assert not (installer.box / "opt/k3sprio").exists()


def test_zswap_is_turned_on_and_put_back(tmp_path):
    lay_out(tmp_path, {"zswap/enabled": "N\n", "zswap/max_pool_percent": "20\n"})
    places = {
        "=/sys/module/zswap/parameters": f"={tmp_path}/zswap",
        "=/run/k3sprio-swap": f"={tmp_path}/state",
        "/dev/mapper": f"{tmp_path}/mapper",
    }
    script = moved(SWAP, tmp_path / "swap", places)

    def after(verb):
        variables = {"PATH": os.environ["PATH"], "ZSWAP_PERCENT": "10"}
        subprocess.run(["sh", script, verb], env=variables, check=True)
        return [path.read_text().strip() for path in sorted((tmp_path / "zswap").iterdir())]

    assert after("start") == after("start") == ["Y", "10"]
    assert after("remove") == after("remove") == ["N", "20"]


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck")
def test_shellcheck_finds_nothing():
    subprocess.run(["shellcheck", INSTALLER, SWAP], check=True)
