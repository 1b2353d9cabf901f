"""The install and the automatic reboot of unattended-upgrades."""

import re

from k3sprio.host import apt
from k3sprio.host.updates import Updates
from tests.fast.setup.nodes import contents


def test_install_takes_over_unless_declined_and_uninstall_gives_back(k3sprio, image):
    root = image({str(apt.PROGRAM): "", f"{apt.PARTS}/50local": f'{apt.KEY} "true";'})
    before = contents(root)

    def install(*options):
        words = "--root", root, "--k3s-version", "v1.34.3", "--yes", "--json"
        report = k3sprio("install", *words, *options).json
        warns = any("unattended-upgrades would" in each for each in report["warnings"])
        assert report["takes_over_reboot"] == Updates(root, None).are_taken_over() != warns
        return report["takes_over_reboot"]

    choices = (), ("--no-take-over-reboot",), (), ("--take-over-reboot",), ()
    assert [install(*each) for each in choices] == [True, False, False, True, True]
    assert k3sprio("uninstall", "--root", root, "--yes").code == 0
    assert contents(root) == before

    install()
    (root / "var/lib/k3sprio/install.json").unlink()
    assert k3sprio("uninstall", "--root", root, "--yes").code == 0
    assert not [path for path in contents(root) if re.search("k3sprio|logind|scope", path)]
