"""The lab's own throwaway keys. Like k3s's, its kubeconfig holds a CA and a client certificate."""

import base64
import json
import shutil

from .settings import API_ADDRESS, API_PORT, KEYS, KUBECONFIG
from .tools import host


def ensure_keys():
    if KUBECONFIG.exists():
        return
    shutil.rmtree(KEYS, ignore_errors=True)
    KEYS.mkdir(mode=0o700, parents=True)
    host("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", KEYS / "ssh")
    host("openssl", "genrsa", "-out", KEYS / "accounts.key", "2048")
    _certificate("ca", "/CN=lab-ca", "-addext", "keyUsage=critical,keyCertSign")
    signed = ("-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE")
    addresses = f"subjectAltName=IP:{API_ADDRESS},IP:127.0.0.1"
    _certificate("server", "/CN=lab-api", *signed, "-addext", addresses)
    _certificate("admin", "/O=system:masters/CN=admin", *signed)
    cluster = {
        "server": f"https://{API_ADDRESS}:{API_PORT}",
        "certificate-authority-data": _inline("ca.crt"),
    }
    user = {
        "client-certificate-data": _inline("admin.crt"),
        "client-key-data": _inline("admin.key"),
    }
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "admin", "user": user}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
        "current-context": "lab",
    }
    KUBECONFIG.write_text(json.dumps(config, indent=2))


def _certificate(name, subject, *more):
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650"
    files = f"-keyout {name}.key -out {name}.crt"
    host(*request.split(), *files.split(), "-subj", subject, *more, cwd=KEYS)


def _inline(name):
    return base64.b64encode((KEYS / name).read_bytes()).decode()
