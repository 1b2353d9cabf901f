"""The shell scripts, as far as they can be run without a node."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from k3sprio.setup.k3s.service import OLDEST_MINOR
from tests.fast.setup.nodes import lay_out

REPO = Path(__file__).parents[3]
INSTALLER, SWAP = REPO / "install.sh", REPO / "systemd/swap"
OTHER_SCRIPTS = ("requirements/renew", "tests/run", ".ci/run", ".ci/real-k3s")
# Plays Python, pip and k3sprio. Its `install` links the command, as the real one does.
PYTHON = """#!/bin/sh
case "$*" in
"-m venv "*)
    for env; do :; done
    mkdir -p "$env/bin" && cp "$0" "$env/bin/python" && cp "$0" "$env/bin/k3sprio" ;;
"-m pip "*) echo "$*" >>"$ROOT/pip" && exit "${PIP_FAILS:-0}" ;;
install*)
    echo "$*" >>"$ROOT/log"
    case "$*" in *--dry-run*) exit ;; *--refused*) exit 1 ;; esac
    ln -sf "$(readlink -f "$0")" "$ROOT/usr/local/bin/k3sprio" ;;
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
    def __init__(self, root):
        self.root = lay_out(
            root,
            {
                "tools/python": PYTHON,
                "tools/id": '#!/bin/sh\necho "${UID_IS:-0}"',
                "tools/sync": "#!/bin/sh",
                "tools/uname": '#!/bin/sh\necho "${ARCH_IS:-x86_64}"',
                "tools/getconf": '#!/bin/sh\necho "${BITS_ARE:-64}"',
                "source/requirements/install.txt": "rich==1",
                "source/k3sprio/__init__.py": "1",
                "usr/local/bin/.keep": "",
                "log": "",
            },
        )
        for tool in (root / "tools").iterdir():
            tool.chmod(0o755)
        paths = ("/opt/k3sprio", "/usr/local/", "/etc/systemd/system", "/var/lib/k3sprio")
        paths += ("/etc/NIXOS",)
        places = {path: f"{root}{path}" for path in paths}
        self.script = moved(INSTALLER, root / "source/install.sh", places)

    def __call__(self, *flags, **variables):
        path = f"{self.root}/tools:{os.environ['PATH']}"
        variables = {"PATH": path, "ROOT": str(self.root), "PYTHON": "python"} | variables
        command = ["sh", self.script, *flags]
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    @property
    def log(self):
        return (self.root / "log").read_text().splitlines()

    @property
    def pip_calls(self):
        return (self.root / "pip").read_text().splitlines()

    @property
    def environments(self):
        return [path.resolve() for path in self.root.glob("opt/k3sprio/*")]

    @property
    def in_use(self):
        return (self.root / "usr/local/bin/k3sprio").resolve().parents[1]


@pytest.fixture
def installer(tmp_path):
    return Installer(tmp_path)


def test_a_second_run_finds_its_environment_ready(installer):
    assert installer("--yes").returncode == 0
    first_calls = installer.pip_calls
    assert installer("--yes").returncode == 0
    assert (installer.log, installer.pip_calls) == (["install --yes"] * 2, first_calls)


@pytest.mark.parametrize("files", [{}, {"source/wheels/k3sprio-1.whl": ""}], ids=["git", "bundle"])
def test_nothing_is_fetched_without_a_hash(installer, files):
    lay_out(installer.root, files)
    installer()
    *libraries, own_wheel = (set(call.split()) for call in installer.pip_calls)
    assert f"{installer.root}/source/requirements/install.txt" in libraries[-1]
    assert all({"--require-hashes", "--only-binary"} <= call for call in libraries)
    assert {"--no-index", "--no-deps"} <= own_wheel


def test_a_renewed_lock_makes_a_new_environment(installer):
    installer()
    first = installer.in_use
    lay_out(installer.root, {"source/requirements/install.txt": "rich==2"})
    installer()
    assert installer.in_use != first


def test_a_read_only_path_is_named_before_any_download(installer):
    # Root may write anywhere but on a read-only mount, which only the lab can make.
    moved(installer.script, installer.script, {'[ -w "$nearest" ]': '[ ! -k "$nearest" ]'})
    (installer.root / "usr/local").chmod(0o1755)
    done = installer()
    assert done.returncode == 1
    assert (
        f"{installer.root}/usr/local/lib, but {installer.root}/usr/local is read-only"
        in done.stderr
    )
    assert not (installer.root / "pip").exists()


def test_nixos_is_named_before_any_download(installer):
    lay_out(installer.root, {"etc/NIXOS": ""})
    assert "On NixOS" in installer().stderr
    assert not (installer.root / "pip").exists()


def test_rhel_is_told_how_to_get_a_newer_python(installer):
    lay_out(installer.root, {"tools/dnf": Path("sync")})
    assert "sudo dnf install python3.12" in installer(PYTHON="false").stderr


def test_a_sudo_that_will_not_find_the_command_is_pointed_out(installer):
    folder = f"{installer.root}/usr/local/bin"
    assert f"sudo {folder}/k3sprio selftest" in installer().stderr
    assert "sudo" not in installer(PATH=f"{installer.root}/tools:{folder}:/usr/bin:/bin").stderr


def test_an_upgrade_replaces_the_environment_only_if_it_works(installer):
    installer()
    first = installer.in_use
    lay_out(installer.root, {"source/k3sprio/__init__.py": "2"})
    assert installer("--refused").returncode == 1
    assert installer.environments == [first]
    assert installer().returncode == 0
    assert installer.environments == [installer.in_use] != [first]


def test_opt_may_be_a_link(installer):
    lay_out(installer.root, {"var/opt/.keep": "", "opt": Path("var/opt")})
    installer()
    assert installer.environments == [installer.in_use]


@pytest.mark.parametrize(
    ("flags", "variables", "code", "message"),
    [
        ([], {"UID_IS": "1000"}, 1, "needs root"),
        ([], {"PYTHON": "false"}, 1, "Python 3.10 or newer"),
        ([], {"PIP_FAILS": "1"}, 1, "offline installer"),
        ([], {"ARCH_IS": "armv7l", "BITS_ARE": "32"}, 1, "32-bit ARM"),
        (["--dry-run"], {"ARCH_IS": "aarch64", "BITS_ARE": "32"}, 1, "32-bit ARM"),
        ([], {"ARCH_IS": "riscv64"}, 1, "this is 64-bit riscv64"),
        (["--refused"], {}, 1, ""),
        (["--dry-run"], {}, 0, ""),
        (["--bundle", "sparc"], {}, 2, "x86_64 or arm64"),
    ],
)
def test_a_run_that_installs_nothing_leaves_nothing(installer, flags, variables, code, message):
    done = installer(*flags, **variables)
    assert (done.returncode, message in done.stderr) == (code, True)
    assert not (installer.root / "opt/k3sprio").exists()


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


def test_the_workflow_tries_the_oldest_supported_k3s():
    workflow = yaml.safe_load((REPO / ".github/workflows/k3s.yml").read_text())
    assert workflow["jobs"]["install"]["strategy"]["matrix"]["channel"][0] == f"v1.{OLDEST_MINOR}"


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck")
def test_shellcheck_finds_nothing():
    subprocess.run(
        ["shellcheck", INSTALLER, SWAP, *(REPO / name for name in OTHER_SCRIPTS)], check=True
    )
