"""The dashboard in tmux."""

import re

from .waiting import wait_for

TMUX = "tmux -u -L lab"


class Terminal:
    """`k3sprio top` on the box. Every screen that was waited for is kept in `folder`."""

    def __init__(self, lab, folder, name, prefix=""):
        self._lab, self._folder, self._name = lab, folder, name
        top = f"{prefix} env LANG=C.UTF-8 KUBECONFIG=/etc/kubeconfig k3sprio top"
        lab.run(f"{TMUX} new -d -s {name} -x 80 -y 24 '{top}; echo exit $?; sleep 600'")

    def press(self, keys):
        self._lab.run(f"{TMUX} send -t {self._name} {keys}")

    def sees(self, *texts, timeout_s=120):
        file = self._folder / f"{self._name}-{len(list(self._folder.iterdir())):02}.ansi"

        def screen():
            file.write_text(self._lab.attempt(f"{TMUX} capture-pane -peN -t {self._name}").stdout)
            plain = re.sub(r"\x1b\[[\d;]*m", "", file.read_text())
            return all(text in plain for text in texts) and plain

        return wait_for(screen, timeout_s, f"{texts} in {file}", poll_s=1)


def glance(lab, folder, *texts):
    """The dashboard's first screen must come to show these."""
    try:
        Terminal(lab, folder, "glance").sees(*texts, timeout_s=60)
    finally:
        lab.attempt(f"{TMUX} kill-server")
