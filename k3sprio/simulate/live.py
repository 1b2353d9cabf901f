"""A running cluster's objects, as if they had been saved to a file."""

from collections.abc import Iterator
from functools import cache
from urllib.parse import quote

from k3sprio.files.documents import Document
from k3sprio.kube.client import Reader
from k3sprio.kube.kinds import USUAL, collection_of
from k3sprio.kube.metadata import owners_in
from k3sprio.model import names
from k3sprio.model.workloads import Json

_CORE, _APPS, _BATCH = "/api/v1", "/apis/apps/v1", "/apis/batch/v1"
_PATHS = (
    *(f"{_CORE}/{plural}" for plural in ("namespaces", "pods", "services")),
    *(f"{_APPS}/{plural}" for plural in ("deployments", "statefulsets", "daemonsets")),
    *(f"{_BATCH}/{plural}" for plural in ("jobs", "cronjobs")),
)
_LISTED = (*USUAL, ("apps", "DaemonSet"), ("", "Pod"), ("", "Node"))
# A cluster may lack these, and a user the right to list them.
_OPTIONAL = {
    "/apis/scheduling.k8s.io/v1/priorityclasses": None,
    "/apis/networking.k8s.io/v1/ingresses": None,
    "/apis/traefik.io/v1alpha1/ingressroutes": None,
    "/apis/gateway.networking.k8s.io/v1/httproutes": None,
    "/apis/metrics.k8s.io/v1beta1/pods": None,
    f"{_CORE}/events": {"fieldSelector": "reason=Preempted"},
    f"{_CORE}/namespaces/{names.SYSTEM_NAMESPACE}/configmaps": {
        "fieldSelector": f"metadata.name={names.CONFIG_MAP}"
    },
}


def read_cluster(api: Reader) -> Document:
    pages = [page for path in _PATHS for page in api.pages(path)]
    pages += [api.get_optional(path, query) for path, query in _OPTIONAL.items()]
    objects = [
        {"apiVersion": page.get("apiVersion"), "kind": page.get("kind", "")[: -len("List")], **item}
        for page in pages
        for item in page.get("items") or ()
    ]
    return Document("the cluster", [*objects, *_other_owners(api, objects)])


def _other_owners(api: Reader, objects: list[Json]) -> Iterator[Json]:
    """Custom resources, for the most part. They may have a role, or owners of their own."""
    get, waiting, asked = cache(api.get_optional), list(objects), set()
    while waiting:
        metadata = waiting.pop()["metadata"]
        is_of_deployment = "pod-template-hash" in (metadata.get("labels") or ())
        for owner in () if is_of_deployment else owners_in(metadata):
            if owner.group_kind not in _LISTED and (served := collection_of(owner, get)):
                path = f"{served.path(metadata.get('namespace', ''))}/{quote(owner.name, safe='')}"
                if path not in asked and (found := get(path)):
                    waiting.append(found)
                    yield found
                asked.add(path)
