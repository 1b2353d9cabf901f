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
    KUBECONFIG.write_text(make_certificates(KEYS))


def make_certificates(folder, server_name="kubernetes"):
    """A CA, and its certificates for the API server and an admin. Returns their kubeconfig."""

    def certificate(name, subject, *more):
        key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        request = f"openssl req -x509 {key} -days 3650 -keyout {name}.key -out {name}.crt"
        host(*request.split(), "-subj", subject, *more, cwd=folder)

    def inline(name):
        return base64.b64encode((folder / name).read_bytes()).decode()

    certificate("ca", f"/CN={folder.name}-ca", "-addext", "keyUsage=critical,keyCertSign")
    signed = ("-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE")
    addresses = f"subjectAltName=IP:{API_ADDRESS},IP:127.0.0.1,DNS:{server_name}"
    certificate("server", "/CN=lab-api", *signed, "-addext", addresses)
    certificate("admin", "/O=system:masters/CN=admin", *signed)
    cluster = {
        "server": f"https://{API_ADDRESS}:{API_PORT}",
        "tls-server-name": server_name,
        "certificate-authority-data": inline("ca.crt"),
    }
    user = {
        "client-certificate-data": inline("admin.crt"),
        "client-key-data": inline("admin.key"),
    }
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "admin", "user": user}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
        "current-context": "lab",
    }
    return json.dumps(config, indent=2)
