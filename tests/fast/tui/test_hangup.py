import signal

from tests.fast.tui.terminal import top_on_a_terminal


def test_the_dashboard_ends_when_its_terminal_is_gone(rig):
    with top_on_a_terminal(rig.client.path, rig.history.path) as (top, terminal):
        drawn = b""
        while b"Workloads" not in drawn:
            drawn += terminal.read(1 << 16)
        terminal.close()
        assert top.wait(timeout=30) == 128 + signal.SIGHUP
