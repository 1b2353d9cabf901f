"""What k3sprio offers to programs. docs/api.md describes it; every other module is internal."""

import time
from contextlib import suppress
from os import PathLike
from pathlib import Path

from k3sprio.config.layers import layered
from k3sprio.config.loading import load_config, parse_config
from k3sprio.config.settings import Config
from k3sprio.control.client import Client
from k3sprio.control.protocol import DeniedError, ServiceDownError
from k3sprio.engine.describe import describe
from k3sprio.history.reader import History
from k3sprio.history.records import Episode, Filter, Row
from k3sprio.history.report import Report
from k3sprio.model.errors import Fault, InputError, K3sprioError
from k3sprio.model.names import title_of
from k3sprio.model.status import Status, WorkloadStatus
from k3sprio.model.suggestions import Suggestions
from k3sprio.model.workloads import Resources
from k3sprio.simulate.dumps import read_dump
from k3sprio.simulate.forecast import forecast
from k3sprio.simulate.objects import read_manifests
from k3sprio.simulate.suggestions import suggest_roles

__all__ = [
    "Client",
    "Config",
    "DeniedError",
    "Episode",
    "Fault",
    "Filter",
    "History",
    "InputError",
    "K3sprioError",
    "Report",
    "Row",
    "ServiceDownError",
    "Status",
    "Suggestions",
    "WorkloadStatus",
    "load_config",
    "parse_config",
    "plan",
    "suggest",
]


def plan(
    *files: str | PathLike[str],
    config: Config | None = None,
    swap_bytes: int | None = None,
    node_name: str | None = None,
    config_map: Config | None = None,
    namespace: str | None = None,
) -> Status:
    """What the service would do with saved objects, once things settle. It changes nothing.

    `config_map` stands for the ConfigMap's settings, unless the files hold that ConfigMap.
    `namespace` is for the manifests that name none.
    """
    read = [(f, read_manifests(f)) for f in map(Path, files)]
    dump = read_dump([document for _, documents in read for document in documents], namespace)
    config = layered(config or Config(), dump.config_map or config_map)
    status = describe(
        *forecast(dump, config, time.time(), swap_bytes=swap_bytes, node_name=node_name)
    )
    status["notices"] += [f"{file} is empty." for file, documents in read if not documents]
    return status


def suggest(
    *files: str | PathLike[str],
    config: Config | None = None,
    kubeconfig: Path | None = None,
    namespace: str | None = None,
) -> Suggestions:
    """A role for each owner that has none, from files or else from the cluster.

    `namespace` is for the manifests that name none, or the only one to look at in the cluster.
    """
    used = {}
    if files:
        documents = [document for file in files for document in read_manifests(Path(file))]
    else:
        # The Kubernetes client takes half a second to import.
        from k3sprio.kube.client import Api, find_kubeconfig
        from k3sprio.simulate.live import read_cluster

        documents = [read_cluster(Api(find_kubeconfig(kubeconfig)))]
        with suppress(K3sprioError):  # without the service, the metrics-server may know
            for pod in Client().status()["pods"]:
                if pod["memory_bytes"] is not None:
                    use = Resources(pod["cpu_millis"] or 0, pod["memory_bytes"])
                    used[title_of(pod["namespace"], pod["name"])] = use
    dump = read_dump(documents, namespace, idle_too=True)
    answer = suggest_roles(dump, layered(config or Config(), dump.config_map), used, time.time())
    if namespace and not files:
        for listed in (answer["suggestions"], answer["left_out"]):
            listed[:] = [each for each in listed if each["namespace"] == namespace]
    return answer
