"""Installs under --root: which files are written where, and that they all come off again."""

import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.fast.setup.nodes import (
    CONFIG,
    KUBELET_DIR,
    KUBELET_HEAD,
    OURS,
    TOKEN,
    UNIT,
    contents,
    lay_out,
    unit_text,
)

NEW, OLD = "v1.34.3+k3s1", "v1.31.4+k3s1"
OWN_DIR = "/etc/k3sprio/kubelet.conf.d"
UNITS = "/usr/local/lib/systemd/system"
KUBELET = {
    UNIT: None,
    CONFIG: None,
    "/usr/lib/systemd/system/kubelet.service": "[Service]\nExecStart=/usr/bin/kubelet\n",
    "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf": (
        '[Service]\nEnvironment="ARGS=--config=/var/lib/kubelet/config.yaml --kubeconfig /etc/k"\n'
        "ExecStart=\nExecStart=/usr/bin/kubelet $ARGS\n"
    ),
    "/var/lib/kubelet/config.yaml": KUBELET_HEAD,
}


@pytest.fixture
def install(k3sprio):
    def run(root, *flags, version=NEW):
        return k3sprio(
            "install", "--root", root, "--k3s-version", version, "--yes", "--json", *flags
        )

    return run


def text(root, name):
    return (root / name.lstrip("/")).read_text()


def written(done):
    return [file["path"] for file in done.json["files"]]


@pytest.mark.parametrize("minor", range(30, 37))
def test_each_version_gets_its_route(image, install, minor):
    root = image()
    done = install(root, "--swap-behavior", "limitedswap", version=f"1.{minor}")
    folder = KUBELET_DIR if minor >= 32 else OWN_DIR
    settings = yaml.safe_load(text(root, f"{folder}/90-k3sprio.conf"))
    assert (settings["failSwapOn"], settings["memorySwap"]) == (
        False,
        {"swapBehavior": "LimitedSwap"},
    )
    argument = f"{CONFIG}.d/zz-k3sprio.yaml"
    assert (argument in written(done)) == (minor < 32)
    if minor < 32:
        assert yaml.safe_load(text(root, argument)) == {"kubelet-arg+": [f"config-dir={OWN_DIR}"]}


@pytest.mark.parametrize(
    ("files", "version"),
    [
        ({}, NEW),
        ({}, OLD),
        (KUBELET, NEW),
        ({OURS: KUBELET_HEAD.encode() + b"# \xff not ours\r\n"}, NEW),
        ({f"{UNITS}/k3sprio.service": Path("/opt/by-hand"), "/opt/by-hand": "[Unit]"}, NEW),
    ],
)
def test_a_second_run_changes_nothing_and_uninstall_restores_all(
    image, install, k3sprio, files, version
):
    root = image(files)
    as_found = contents(root)
    assert install(root, "--dry-run", version=version).json["changed"]
    assert contents(root) == as_found

    assert install(root, version=version).json["changed"]
    times = {path: path.lstat().st_mtime_ns for path in root.rglob("*")}
    assert not install(root, version=version).json["changed"]
    assert k3sprio("uninstall", "--root", root, "--dry-run", "--json").json["changed"]
    assert {path: path.lstat().st_mtime_ns for path in root.rglob("*")} == times

    assert k3sprio("uninstall", "--root", root, "--yes").code == 0
    assert contents(root) == as_found
    assert not k3sprio("uninstall", "--root", root, "--yes", "--json").json["changed"]


def test_history_stays_unless_purged(image, install, k3sprio):
    root = image()
    install(root)
    lay_out(root, {"/var/lib/k3sprio/history.db": "rows"})
    k3sprio("uninstall", "--root", root, "--yes")
    assert [path.name for path in (root / "var/lib/k3sprio").iterdir()] == ["history.db"]
    k3sprio("uninstall", "--root", root, "--yes", "--purge")
    assert not (root / "var/lib/k3sprio").exists()


def test_no_unit_of_ours_looks_like_a_k3s_to_its_uninstaller(image, install):
    root = image()
    install(root)
    assert [path.name for path in root.glob("etc/systemd/system/k3s*.service")] == ["k3s.service"]


@pytest.mark.parametrize(
    "files",
    [
        {CONFIG: "data-dir: /srv/k3s"},
        {UNIT: unit_text("-d", "/srv/k3s"), CONFIG: "data-dir: /beaten"},
        {UNIT: unit_text("--data-dir=/srv/k3s")},
        {f"{UNIT}.env": f"K3S_TOKEN='{TOKEN}'\nK3S_DATA_DIR='/srv/k3s'\n"},
        {"/etc/default/k3s": "# moved\nK3S_CONFIG_FILE=/srv/c.yaml", "/srv/c.yaml": "d: /srv/k3s"},
        {UNIT: unit_text("--config", "/srv/c.yaml"), "/srv/c.yaml.d/A.YML": "data-dir: /srv/k3s"},
        {f"{CONFIG}.d/a.yaml": Path("/srv/linked"), "/srv/linked": "data-dir: /srv/k3s"},
        {f"{UNIT}.d/x.conf": "[Service]\nExecStart=\nExecStart=k3s server \\\n#\n -d /srv/k3s"},
        {CONFIG: "data-dir: /first\ndata-dir: /srv/k3s\n"},
        {CONFIG: b"\xef\xbb\xbf---\r\n# moved\r\n\r\n'data-dir': \"/srv/k3s\" # here\r\n"},
    ],
)
def test_a_moved_data_dir_is_followed(image, install, files):
    assert "/srv/k3s/agent/etc/kubelet.conf.d/90-k3sprio.conf" in written(install(image(files)))


def test_an_absolute_link_never_leads_out_of_the_root(image, install, tmp_path):
    root = image({"/var/lib/rancher": tmp_path / "outside"})
    (tmp_path / "outside").mkdir()
    inside = root / str(tmp_path / "outside").lstrip("/")
    inside.mkdir(parents=True)
    assert install(root).code == 0
    assert not list((tmp_path / "outside").iterdir())
    assert list(inside.rglob("90-k3sprio.conf"))


def test_the_builders_kernel_is_not_taken_for_the_images(image, install, monkeypatch):
    root = image({"/proc/meminfo": "MemTotal: 67108864 kB", "/sys/fs/cgroup/memory/tasks": ""})
    assert "cgroup v1" in install(root).err
    monkeypatch.setattr("os.path.ismount", lambda path: path in (root / "proc", root / "sys"))
    assert install(root).json["swap"]["file_mib"] == 8192


def test_the_unit_name_and_node_name_are_followed(image, install):
    backup = "[Service]\nExecStart=/usr/local/bin/k3s etcd-snapshot save\n"
    edge = unit_text("--node-name", "Rack 5%", name="k3s-edge")
    units = "/etc/systemd/system"
    root = image(
        {UNIT: None, f"{units}/k3s-edge.service": edge, f"{units}/k3s-save.service": backup}
    )
    install(root)
    assert "MemorySwapMax=0" in text(root, f"{units}/k3s-edge.service.d/90-k3sprio.conf")
    assert '"K3SPRIO_NODE_NAME=rack 5%%"' in text(
        root, f"{UNITS}/k3sprio.service.d/10-cluster.conf"
    )


def test_two_k3s_units_need_a_choice(image, install):
    root = image({"/etc/systemd/system/k3s-b.service": unit_text()})
    assert "--unit" in install(root).err
    assert install(root, "--unit", "k3s-b").json["unit"] == "k3s-b.service"


def test_an_agent_needs_a_kubeconfig(image, install):
    root = image({UNIT: unit_text(verb="agent")})
    assert "--kubeconfig" in install(root).err
    assert install(root, "--kubeconfig", "/etc/admin.yaml").code == 0


def test_a_plain_kubelet_gets_a_drop_in_folder(image, install):
    root = image(KUBELET)
    install(root)
    drop_in = text(root, "/etc/systemd/system/kubelet.service.d/90-k3sprio.conf")
    assert f"ExecStart=\nExecStart=/usr/bin/kubelet $ARGS --config-dir={OWN_DIR}\n" in drop_in
    assert '"KUBECONFIG=/etc/k"' in text(root, f"{UNITS}/k3sprio.service.d/10-cluster.conf")


def test_a_secret_on_a_copied_command_line_is_hidden(image, install):
    unit = f"[Service]\nExecStart=/usr/bin/kubelet --kubeconfig /k --some-token {TOKEN[-12:]}\n"
    done = install(image({UNIT: None, "/etc/systemd/system/kubelet.service": unit}))
    assert "--some-token [hidden]" in done.out


def test_the_users_own_drop_in_folder_is_shared(image, install):
    files = {CONFIG: "kubelet-arg: config-dir=/etc/mine", "/etc/mine/10-a.conf": KUBELET_HEAD}
    paths = written(install(image(files), version=OLD))
    assert "/etc/mine/90-k3sprio.conf" in paths
    assert not any(path.endswith(".yaml") for path in paths)


@pytest.mark.parametrize("command", ["install", "uninstall"])
def test_after_a_k3s_upgrade_its_copy_of_our_file_goes_too(image, install, k3sprio, command):
    root = image()
    install(root, version=OLD)
    copy = f"{KUBELET_DIR}/20-cli-config-dir/90-k3sprio.conf"
    lay_out(root, {copy: text(root, f"{OWN_DIR}/90-k3sprio.conf")})
    install(root) if command == "install" else k3sprio("uninstall", "--root", root, "--yes")
    left = [
        name for name in contents(root) if name.startswith(("/var/lib/rancher", "/etc/rancher"))
    ]
    assert [name for name in left if "k3sprio" in name] == ([OURS] if command == "install" else [])


def test_choices_left_out_stay_as_they_were(image, install):
    root = image()
    first = install(
        root, "--swap", "file:128Mi", "--encrypt-swap", "--swap-behavior", "LimitedSwap"
    )
    again = install(root)
    assert (again.json["changed"], again.json["swap"]) == (False, first.json["swap"])
    assert not install(root, "--no-encrypt-swap").json["swap"]["encrypted"]
    assert "k3sprio-swap.service" in install(root, "--swap", "none").out
    assert not list(root.rglob("k3sprio-swap.service"))


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        (["--k3s-version", "v1.29.9"], 1, "Upgrade to 1.30"),
        (["--k3s-version", "latest"], 1, "is not a version"),
        ([], 1, "such as --k3s-version"),
        (["--swap", "zarm"], 2, "zram"),
        (["--swap", "file:4"], 2, "minimum"),
        (["--swap", "file:big"], 2, "not a size"),
        (["--swap-behavior", "UnlimitedSwap"], 2, "not a choice"),
        (["--k3s-version", NEW, "--swap", "file:900Ti"], 1, "Not enough disk space"),
        (["--k3s-version", NEW, "--swap", "existing"], 1, "has no swap"),
        (["--k3s-version", NEW, "--swap-dir", f"{CONFIG}/swap"], 1, "is a file, or under one"),
    ],
)
def test_bad_flags_change_nothing(image, k3sprio, flags, code, message):
    root = image()
    as_found = contents(root)
    done = k3sprio("install", "--root", root, "--yes", *flags)
    assert (done.code, contents(root)) == (code, as_found)
    assert message in " ".join(done.err.replace("│", "").split())


def test_an_image_without_k3s_is_refused(tmp_path, k3sprio):
    done = k3sprio("install", "--root", tmp_path, "--yes")
    assert (done.code, "k3s is not installed" in done.err, contents(tmp_path)) == (1, True, {})


@pytest.mark.parametrize("version", [OLD, NEW])
def test_a_version_says_that_the_image_gets_k3s_later(tmp_path, install, k3sprio, version):
    done = install(tmp_path, version=version)
    assert "a stock k3s.service is assumed" in done.json["warnings"][0]
    assert "/etc/systemd/system/k3s.service.d/90-k3sprio.conf" in written(done)
    assert not install(tmp_path, version=version).json["changed"]
    k3sprio("uninstall", "--root", tmp_path, "--yes")
    assert contents(tmp_path) == {}


@pytest.mark.parametrize(("answer", "code"), [("y", 0), ("", 1), ("no", 1)])
def test_it_shows_a_diff_and_asks(image, k3sprio, monkeypatch, answer, code):
    root = image()
    monkeypatch.setattr("builtins.input", lambda prompt: answer)
    done = k3sprio("install", "--root", root, "--k3s-version", NEW)
    assert f"+++ {OURS}" in done.out
    assert (done.code, OURS in contents(root)) == (code, code == 0)


def test_a_record_of_version_1_can_be_undone(image, k3sprio):
    record = Path(__file__).with_name("install-record-1.json").read_text()
    root = image(
        {"/var/lib/k3sprio/install.json": record, OURS: "ours", "/etc/sysusers.d/k3sprio.conf": "g"}
    )
    assert k3sprio("uninstall", "--root", root, "--yes").code == 0
    assert text(root, "/etc/sysusers.d/k3sprio.conf") == "g k3sprio 990\n"
    assert not (root / "var/lib/rancher").exists()


@pytest.mark.parametrize(
    ("record", "message"),
    [('{"version": 2}', "newer k3sprio"), ('{"version": 1}', "damaged"), ("[", "damaged")],
)
def test_a_record_that_cannot_be_read_is_left_alone(image, install, record, message):
    root = image({"/var/lib/k3sprio/install.json": record})
    assert message in install(root).err
    assert text(root, "/var/lib/k3sprio/install.json") == record


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd's own parser")
def test_systemd_reads_an_awkward_path_as_it_was_meant(image, install):
    root = image({'/mnt/a "b" %i/.keep': ""})
    assert install(root, "--swap", "file:64Mi", "--swap-dir", '/mnt/a "b" %i').code == 0
    command = ["systemd-analyze", "verify", f"--root={root}", "k3sprio-swap.service"]
    said = subprocess.run(
        command, env={"SYSTEMD_LOG_LEVEL": "debug"}, capture_output=True, text=True
    )
    assert 'Environment: SWAP_FILE=/mnt/a "b" %i/k3sprio-swap/swapfile' in said.stdout
