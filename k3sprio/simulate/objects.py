"""The Kubernetes objects in users' files, each with the place where it was written."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from k3sprio.files.documents import Document, Place, parse_documents
from k3sprio.files.text import MAX_OBJECTS_BYTES, read_text
from k3sprio.kube.kinds import owner_of
from k3sprio.model.errors import InputError, quoted
from k3sprio.model.workloads import Json

# Other groups reuse the kinds: Longhorn has a Node, Knative a Service and Volcano a Job.
_BUILT_IN_GROUPS = ("", "apps", "batch", "autoscaling", "scheduling.k8s.io")
_NOT_AN_OBJECT = "Give it the output of kubectl get nodes,pods -A -o yaml, or a manifest."
_HAS_OBJECT = re.compile(r'^kind:|"kind":', re.MULTILINE)
# What Helm and other tools print between manifests. An object's own keys begin in lower case.
_REMARK = re.compile(
    r"""^(?:NOTES|[A-Z-]+\ VALUES):(?:\n(?!---).*){0,10000}  # a section of helm install --dry-run
    |^(?!(?i:error|apiversion|kind|metadata|spec|status|data|items)\b)
     (?:[A-Z]|\w+\.go:\d+:|(?:time|level)=|"[\w.-]+"\ (?:has|already)\ |\.\.\.[A-Z]).*""",
    re.MULTILINE | re.VERBOSE,
)
_MOST_REMARKS = 10_000

_Read = TypeVar("_Read")


@dataclass(frozen=True, slots=True)
class Found:
    item: Json
    document: Document
    place: Place

    @property
    def kind(self) -> str:
        return str(self.item["kind"])

    @property
    def group_kind(self) -> tuple[str, str]:
        kind, _, group = self.kind.partition(".")
        return (group, kind) if group else owner_of(kind, "").group_kind

    @property
    def namespace(self) -> str:
        return str(self.item["metadata"].get("namespace") or "")

    @property
    def name(self) -> str:
        metadata = self.item["metadata"]
        return str(metadata.get("name") or metadata.get("generateName") or "")

    @property
    def deployed(self) -> bool:
        """`kubectl create --dry-run` writes a status too, with nothing in it but zeros."""
        status = self.item.get("status")
        has_status = isinstance(status, dict) and any(status.values())
        return has_status or bool(self.item["metadata"].get("uid"))

    def __str__(self) -> str:
        return f"{self.kind} {quoted(self.name)}"

    def read(self, reader: Callable[[Json], _Read]) -> _Read:
        """No API server has checked a file, so any value in it can have any shape."""
        try:
            return reader(self.item)
        except KeyError as error:
            problem = f"{quoted(error.args[0])} is missing"
        except ValueError as error:
            problem = str(error)[:200]
        except (TypeError, AttributeError, IndexError, OverflowError):
            problem = "a value has the wrong shape"
        fix = "Check it with kubectl apply --dry-run=server."
        raise InputError(self.document.fault(self.place, f"{self}: {problem}", fix))


def read_manifests(path: Path) -> list[Document]:
    text = read_text(path, MAX_OBJECTS_BYTES)
    if _HAS_OBJECT.search(text):  # the lines stay, so that faults keep their numbers
        text = _REMARK.sub(lambda remark: "\n" * remark[0].count("\n"), text, _MOST_REMARKS)
    return parse_documents(text, str(path))


def find_objects(documents: Iterable[Document]) -> Iterator[Found]:
    for document in documents:
        for place, line in document.duplicates:
            if len(place) == 1:  # two files joined with >>, and the first would be lost
                fix = "Put a line of --- between objects."
                fault = document.fault(place, "this key appears twice", fix)
                raise InputError(replace(fault, line=line))
        yield from _objects(document, document.data, ())


def _objects(document: Document, data: object, place: Place, kind: str = "") -> Iterator[Found]:
    if isinstance(data, list):
        for index, item in enumerate(data):
            yield from _objects(document, item, (*place, index), kind)
    elif not isinstance(data, dict):
        raise InputError(document.fault(place, "this is not a Kubernetes object", _NOT_AN_OBJECT))
    elif "items" in data and str(data.get("kind", "List")).endswith("List"):
        # the API's own lists name the kind once
        kind = str(data.get("kind", "")).removesuffix("List")
        yield from _objects(document, data["items"] or [], (*place, "items"), kind)
    elif (group := str(data.get("apiVersion") or "").rpartition("/")[0]) not in _BUILT_IN_GROUPS:
        metadata = data["metadata"] if isinstance(data.get("metadata"), dict) else {}
        own = {"kind": f"{data.get('kind') or kind}.{group}", "metadata": metadata}
        yield Found(data | own, document, place)
    elif isinstance(data.get("metadata"), dict) and (kind := str(data.get("kind") or kind)):
        yield Found({**data, "kind": kind}, document, place)
    else:
        raise InputError(document.fault(place, "this is not a Kubernetes object", _NOT_AN_OBJECT))
