"""What k3sprio offers to programs. docs/api.md describes it; every other module is internal."""

import time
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
from k3sprio.model.status import Status, WorkloadStatus
from k3sprio.simulate.dumps import read_dump
from k3sprio.simulate.forecast import forecast
from k3sprio.simulate.objects import read_manifests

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
    "WorkloadStatus",
    "load_config",
    "parse_config",
    "plan",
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
