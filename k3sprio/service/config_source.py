"""The config in force: the host's file over the ConfigMap, each as it last was without a fault."""

import time
from collections.abc import Callable
from pathlib import Path

from k3sprio.config.config_map import settings_text
from k3sprio.config.layers import layered
from k3sprio.config.loading import load_config, load_kept_config_map, parse_config_map
from k3sprio.config.settings import Config
from k3sprio.files.atomic import write_atomically
from k3sprio.files.documents import Document
from k3sprio.kube.client import Api
from k3sprio.kube.events import EventRecorder
from k3sprio.kube.informer import Informer
from k3sprio.model import names
from k3sprio.model.errors import InputError
from k3sprio.model.workloads import Json
from k3sprio.runtime.log import log

_CONFIG_MAPS = f"/api/v1/namespaces/{names.SYSTEM_NAMESPACE}/configmaps"
_MOST_EVENTS = 5  # for the faults of one version


class ConfigSource:
    """`refresh` is for one thread. The ConfigMap is kept on disk, for a start without the API."""

    def __init__(
        self,
        api: Api,
        host: Config,
        host_file: Path | None,
        events: EventRecorder | None,
        changed: Callable[[], None],
    ) -> None:
        """With no `events` it is a dry run, and writes nothing."""
        self._host, self._host_file, self._events = host, host_file, events
        self._host_trouble = self._cluster_trouble = ""
        self._judged: object = None
        ours = {"fieldSelector": f"metadata.name={names.CONFIG_MAP}"}
        self._informer = Informer(api, _CONFIG_MAPS, _reduced, changed, ours)
        self._cluster: Config | None = None
        try:
            self._cluster = load_kept_config_map()
        except InputError as error:
            log.warning("The ConfigMap's last settings are not used: %s", error.faults[0])
        self.config = self._layered()

    def start(self) -> None:
        self._informer.watch.start()

    def notices(self) -> list[str]:
        watch = self._informer.watch
        unread = watch.answered and watch.trouble and self._host.config_map.enabled
        unread_text = f"Changes to the ConfigMap go unnoticed: {watch.trouble}" if unread else ""
        return [self._host_trouble, self._cluster_trouble, unread_text]

    def reread_host_file(self) -> bool:
        try:
            self._host, self._host_trouble = load_config(self._host_file), ""
        except InputError as error:
            self._host_trouble = _logged(error, "The old config stays in force")
        return not self._host_trouble

    def refresh(self) -> Config:
        found = next(iter(self._informer.items()), None)
        if not self._host.config_map.enabled:
            self._judged, self._cluster_trouble = None, ""
        elif self._informer.listed and self._judged != (self._host, found):
            self._judged = self._host, found
            self._take(found)
        self.config = self._layered()
        return self.config

    def _layered(self) -> Config:
        try:
            return layered(self._host, self._cluster)
        except InputError as error:  # the host's file has changed, and wins
            self._cluster_trouble = _logged(error, "The ConfigMap is left out")
            return self._host

    def _take(self, item: Json | None) -> None:
        try:
            text = settings_text(item, Document(names.CONFIG_MAP_TITLE)) if item else None
            cluster = None if text is None else parse_config_map(text, names.CONFIG_MAP_TITLE)
            layered(self._host, cluster)
        except InputError as error:
            self._cluster_trouble = _logged(error, "The ConfigMap's old settings stay in force")
            for fault in error.faults[:_MOST_EVENTS]:
                self._tell(item, "InvalidConfig", f"{fault} The old settings stay in force.")
            return
        changed = cluster != self._cluster
        if self._cluster_trouble or changed:
            self._tell(
                item, "Applied", "Its settings are in force, below those of the host's file."
            )
        self._cluster, self._cluster_trouble = cluster, ""
        if self._events and (changed or text is None):
            _keep(text)

    def _tell(self, item: Json | None, reason: str, message: str) -> None:
        if item and self._events:
            involved = {"apiVersion": "v1", "kind": "ConfigMap", **item["metadata"]}
            self._events.record_on(
                involved, reason, message, time.time(), warning=reason != "Applied"
            )


def _reduced(item: Json) -> Json:
    metadata = {key: item["metadata"].get(key) for key in ("name", "namespace", "uid")}
    return {"metadata": metadata, "data": item.get("data")}


def _logged(error: InputError, outcome: str) -> str:
    for fault in error.faults:
        log.error("%s", fault)
    log.warning("%s", trouble := f"{outcome}: {error.faults[0]}")
    return trouble


def _keep(text: str | None) -> None:
    path = names.STATE_DIR / names.KEPT_CONFIG_MAP
    try:
        if text is None:
            path.unlink(missing_ok=True)
        else:
            write_atomically(path, text.encode())
    except OSError as error:
        log.warning("The ConfigMap's settings cannot be kept for the next start: %s", error)
