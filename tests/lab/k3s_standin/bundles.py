"""Offline installers for the lab's box, which has no route to a package index."""

import subprocess

from tests.lab.harness.service import export
from tests.lab.harness.settings import GUEST_PYTHON_VERSION, REPO


def make_bundle(folder, commit=None):
    """The unpacked bundle of the work tree, or of a commit."""
    source = export(commit, folder) if commit else REPO
    name = f"k3sprio-x86_64-python{GUEST_PYTHON_VERSION}"
    # Another run may have the lab meanwhile.
    command = ["nice", "-n19", source / "install.sh", "--bundle", "x86_64", GUEST_PYTHON_VERSION]
    subprocess.run(command, cwd=folder, check=True)
    subprocess.run(["tar", "-xzf", f"{name}.tar.gz"], cwd=folder, check=True)
    return folder / name
