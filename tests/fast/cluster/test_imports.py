import subprocess
import sys

AS_THE_SERVICE = """
import sys
from k3sprio.kube.imports import defer_unused_imports
defer_unused_imports()
import k3sprio.service
from kubernetes.config import kube_config
print(sorted({"requests", "websocket", "multiprocessing.connection"} & sys.modules.keys()))
print(*(kube_config.OAuth2Session(client_id=name).client_id for name in ("first", "second")))
print(kube_config.oauthlib.oauth2.rfc6749.errors.InvalidClientIdError.error)
from kubernetes.watch import Watch
print(Watch.__name__)
from kubernetes.client import ApiClient
print(ApiClient().pool.apply(str, ["pooled"]))
"""


def test_the_service_loads_no_http_library_that_it_does_not_use_until_oidc_needs_one():
    printed = subprocess.check_output([sys.executable, "-c", AS_THE_SERVICE], text=True)
    assert printed.splitlines() == ["[]", "first second", "invalid_request", "Watch", "pooled"]
