"""The pytest side of the lab, shared by its tests and the benchmarks."""

import os
import signal

import pytest

from . import lock, machine
from .lab import BOOTED, Lab
from .settings import KEEP_ALIVE, LabError, Variant
from .tools import check_host

__all__ = [
    "any_lab",
    "lab",
    "ns",
    "pytest_collection_modifyitems",
    "pytest_configure",
    "pytest_runtest_makereport",
]

LAB = pytest.StashKey[Lab]()


def pytest_configure(config):
    config.addinivalue_line("markers", "core: the scenarios that CI runs")
    config.addinivalue_line("markers", "variant(**fields): a module that needs another kind of box")


def pytest_collection_modifyitems(items):
    """Run the modules that need another kind of box last, to spare a boot."""
    items.sort(key=lambda item: item.get_closest_marker("variant") is not None)


@pytest.fixture(scope="session")
def any_lab(request):
    """The lab, locked but in no known state: for tests that begin with `fresh_disk()`."""
    plugins = request.config.pluginmanager

    def say(text):
        with plugins.get_plugin("capturemanager").global_and_fixture_disabled():
            print(text, flush=True)

    try:
        check_host()
    except LabError as error:
        pytest.exit(str(error), returncode=1)
    with lock.turn(say):
        for ending in (signal.SIGALRM, signal.SIGTERM):
            signal.signal(ending, signal.default_int_handler)
        signal.alarm(int(os.environ.get("K3SPRIO_LAB_SECONDS", "0")))
        request.config.stash[LAB] = Lab(say)
        yield request.config.stash[LAB]
        signal.alarm(0)
        if not KEEP_ALIVE:
            machine.destroy()


@pytest.fixture(scope="module")
def lab(any_lab, request):
    """A clean box for each module: no pods, no swap, and k3sprio in place but stopped."""
    marker = request.node.get_closest_marker("variant")
    any_lab.prepare(Variant(**marker.kwargs) if marker else None)
    yield any_lab
    if KEEP_ALIVE and BOOTED.exists() and machine.is_up():
        any_lab.end_pods()


@pytest.fixture
def ns(lab):
    """A namespace for one test."""
    namespace = lab.namespace()
    yield namespace
    namespace.delete()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    lab = item.config.stash.get(LAB, None)
    # A failed module fixture raises the same error for each of its tests.
    if report.failed and lab and call.excinfo and not hasattr(call.excinfo.value, "logs_kept"):
        call.excinfo.value.logs_kept = lab.keep_logs(item.name)
        lab.say(f"\nlab: logs kept in {call.excinfo.value.logs_kept}")
    return report
