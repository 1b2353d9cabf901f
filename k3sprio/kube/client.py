"""Raw JSON to and from the API server, through the `kubernetes` client.

Its typed calls are left aside: they cost 20 MiB, and its watch helper loses its place.
"""

import json
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

import urllib3
from kubernetes.client import ApiClient, Configuration
from kubernetes.config import load_kube_config

from k3sprio.model import names
from k3sprio.model.errors import K3sprioError
from k3sprio.model.workloads import Json
from k3sprio.runtime.precedence import urgent_while_behind

APPLY_PATCH = "application/apply-patch+yaml"
JSON_PATCH = "application/json-patch+json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
_LOOPBACK = ("127.0.0.1", "::1", "localhost")
_CONNECT_TIMEOUT_S = 5
_OPTIONAL_TIMEOUT_S = 3
_PAGE_SIZE = 50  # keeps the peak of a listing small


class ApiError(K3sprioError):
    """The status is 0 where no answer came."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def retryable(self) -> bool:
        return self.status in (0, 401, 408, 429) or self.status >= 500


def find_kubeconfig(given: Path | None = None) -> Path:
    from_environment = os.environ.get("KUBECONFIG", "").split(os.pathsep)[0]
    return given or (Path(from_environment) if from_environment else names.K3S_KUBECONFIG)


class Reader(ABC):
    @abstractmethod
    def get(
        self, path: str, query: Mapping[str, str] | None = None, timeout_s: float = 15
    ) -> Json: ...

    def pages(self, path: str, query: Mapping[str, str] | None = None) -> Iterator[Json]:
        token = ""
        while True:
            page = self.get(path, {**(query or {}), "limit": str(_PAGE_SIZE), "continue": token})
            yield page
            if not (token := page["metadata"].get("continue")):
                return

    def items(self, path: str, query: Mapping[str, str] | None = None) -> Iterator[Json]:
        for page in self.pages(path, query):
            yield from page.get("items") or ()

    def get_optional(self, path: str, query: Mapping[str, str] | None = None) -> Json:
        """For what an extension serves. It may be absent or broken, and must hold nothing up."""
        try:
            return self.get(path, query, _OPTIONAL_TIMEOUT_S)
        except ApiError:
            return {}


class Api(Reader):
    """Safe to share between threads. The kubeconfig is read again after any sign of new keys."""

    def __init__(self, kubeconfig: Path, *, metadata_only: bool = False) -> None:
        """With `metadata_only`, lists and watches leave out the rest of each object."""
        self.kubeconfig, self._metadata_only = kubeconfig, metadata_only
        self._client: Any = None
        self._lock = threading.Lock()

    def get(self, path: str, query: Mapping[str, str] | None = None, timeout_s: float = 15) -> Json:
        return self.request("GET", path, query=query, timeout_s=timeout_s)

    def get_text(self, path: str, timeout_s: float = 15) -> str:
        response = self._open("GET", path, None, None, "application/json", timeout_s, "*/*")
        try:
            return str(response.data.decode(errors="replace"))
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise self._no_answer(error) from error

    def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        content_type: str = "application/json",
        query: Mapping[str, str] | None = None,
        timeout_s: float = 15,
    ) -> Json:
        response = self._open(method, path, query, body, content_type, timeout_s)
        try:
            answer: Json = json.loads(response.data)
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            raise self._no_answer(error) from error
        return answer

    def stream(self, path: str, query: Mapping[str, str], silence_s: float) -> Iterator[Json]:
        """Opens a watch now. It gives each object, until the server ends it or falls silent."""
        return self._lines(self._open("GET", path, query, None, "application/json", silence_s))

    def _lines(self, response: Any) -> Iterator[Json]:
        try:
            rest = b""
            chunks = response.stream(decode_content=True)
            for chunk in urgent_while_behind(chunks, response.fileno()):
                *lines, rest = (rest + chunk).split(b"\n")
                yield from (json.loads(line) for line in lines if line)
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            raise self._no_answer(error) from error
        finally:
            response.close()
            response.release_conn()

    def _open(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None,
        body: Any,
        content_type: str,
        timeout_s: float,
        accept: str = "application/json",
    ) -> Any:
        client = self._connect()
        if self._metadata_only:
            shape = "PartialObjectMetadata" + ("" if "watch" in (query or {}) else "List")
            accept = f"application/json;as={shape};g=meta.k8s.io;v=v1,{accept}"
        headers = {"Accept": accept, "Content-Type": content_type}
        headers["User-Agent"] = "k3sprio"
        for credential in client.configuration.auth_settings().values():
            headers[credential["key"]] = credential["value"]
        url = client.configuration.host + path + (f"?{urlencode(query)}" if query else "")
        timeouts = (min(_CONNECT_TIMEOUT_S, timeout_s), timeout_s)
        try:
            response = client.rest_client.request(
                method, url, headers=headers, body=body, _request_timeout=timeouts
            ).response
            if response.status < 300:
                return response
            explanation = _explanation(response.data)
        except Exception as error:  # the client wraps TLS errors in its own, untyped exception
            raise self._no_answer(error) from error
        if response.status == 401:
            self._client = None
        raise ApiError(response.status, f"{method} {path}: {response.status} {explanation}")

    def _connect(self) -> Any:
        with self._lock:
            if client := self._client:
                return client
            configuration = Configuration()
            configuration.retries = False  # callers know better when to try again
            configuration.connection_pool_maxsize = 16
            try:
                load_kube_config(
                    str(self.kubeconfig), client_configuration=configuration, persist_config=False
                )
            except Exception as error:  # its text may quote the file, keys and all
                raise ApiError(
                    0,
                    f"Cannot use the kubeconfig {self.kubeconfig} ({type(error).__name__}). "
                    "Start k3s and run as root, or name another file with --kubeconfig.",
                ) from None
            if urlsplit(configuration.host).hostname in _LOOPBACK:  # as kubectl does
                configuration.proxy = None  # whatever HTTPS_PROXY says
            if not configuration.verify_ssl:  # the kubeconfig asks for it
                urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
            self._client = client = ApiClient(configuration)
            return client

    def _no_answer(self, error: Exception) -> ApiError:
        self._client = None  # k3s writes new certificates when it starts
        cause = " ".join(str(error).split())[-200:]
        return ApiError(0, f"The API server does not answer: {cause}")


def _explanation(body: bytes) -> str:
    try:
        return str(json.loads(body)["message"])[:500]
    except (ValueError, KeyError, TypeError):
        return body[:200].decode(errors="replace")
