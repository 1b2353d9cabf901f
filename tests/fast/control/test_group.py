"""Real users other than root: a member of the group looks and cannot act; others see nothing."""

import grp
import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")

UID, GID = 54321, 54322

# The interpreter may live where the other user cannot read, so it loads all before it changes.
AS_USER = """
import contextlib, io, json, os, socket, sqlite3, sys
import k3sprio.render.history, k3sprio.control.client, k3sprio.render.status
import k3sprio.history.exports, k3sprio.history.reader
from k3sprio.cli.app import main

def k3sprio(*arguments):
    sys.argv[1:] = arguments
    output = io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        try:
            main()
        except SystemExit as ending:
            return ending.code, output.getvalue()

for command in ("status", "history"):
    k3sprio(command)
os.setgroups({groups})
os.setgid({uid})
os.setuid({uid})
"""


def script(groups, body):
    return [sys.executable, "-c", AS_USER.format(groups=groups, uid=UID) + body]


def as_user(groups, *expressions):
    body = f"print(json.dumps([{', '.join(expressions)}]))"
    return json.loads(subprocess.check_output(script(groups, body), timeout=60))


@pytest.fixture(autouse=True)
def group(monkeypatch):
    monkeypatch.setattr(grp, "getgrnam", {"k3sprio": SimpleNamespace(gr_gid=GID)}.__getitem__)


def test_a_member_looks_and_cannot_act(service):
    status, explain, history, *acts = as_user(
        [GID],
        "k3sprio('status')",
        "k3sprio('explain', 'train')",
        "k3sprio('history')",
        "os.environ.update(SUDO_USER='root') or k3sprio('pause', 'train')",
        "k3sprio('resume', 'train', '--for', '1m')",
    )
    for code, text in (status, explain, history):
        assert (code, "ml/train" in text) == (0, True)
    assert acts == [[1, f"k3sprio: Only root may {act}. Use sudo\n"] for act in ("pause", "resume")]
    assert service.engine.explain("train")["reason"] == "room"


def test_a_stranger_is_told_how_to_join(service):
    for code, text in as_user([], "k3sprio('status')", "k3sprio('history')"):
        assert (code, "join the group k3sprio" in text) == (1, True)


def test_a_member_reads_the_history_with_the_service_down(service, directory):
    service.stop()
    own_tool = "sqlite3.connect(os.environ['K3SPRIO_HISTORY']).execute('SELECT 1 FROM entries')"
    (code, text), row = as_user([GID], "k3sprio('history')", f"{own_tool}.fetchone()")
    assert (code, "service-stop" in text, row) == (0, True, [1])

    for file in directory.glob("history.db-*"):  # as root's own sqlite3 does when it exits
        file.unlink()
    assert as_user([GID], "k3sprio('history')") == [[0, text]]


def test_members_who_fill_every_place_do_not_lock_root_out(service):
    body = """
held = [socket.socket(socket.AF_UNIX) for _ in range(20)]
for connection in held:
    connection.connect(os.environ["K3SPRIO_SOCKET"])
print(held[-1].recv(999).decode().strip(), flush=True)
sys.stdin.read()
"""
    with subprocess.Popen(script([GID], body), stdin=-1, stdout=-1, text=True) as member:
        assert "too many clients" in member.stdout.readline()
        assert "paused" in service.client.pause("train")
