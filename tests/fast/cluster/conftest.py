import pytest

from k3sprio.cluster import errands, watch
from k3sprio.cluster.api import Api
from tests.fast.cluster.server import FakeApi


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Every watch that a test starts ends with it."""
    started, start = [], watch.Watch.start
    monkeypatch.setattr(watch.Watch, "start", lambda self: (started.append(self), start(self)))
    monkeypatch.setattr(watch, "RETRY_S", 0.02)
    monkeypatch.setattr(errands, "_RETRY_S", 0.02)
    monkeypatch.delenv("K3SPRIO_NODE_NAME", raising=False)
    fake = FakeApi(tmp_path)
    yield fake
    for each in started:
        each.stop()
    fake.stop()


@pytest.fixture
def api(server):
    return Api(server.kubeconfig)
