"""The webhook's certificate: self-signed, pinned by the API server, and valid at any date.

A box without a clock battery boots in 1970, and nobody comes by to renew anything.
"""

import hashlib
import ssl
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from k3sprio.files.atomic import write_atomically

_CERTIFICATE_MARK = b"-----BEGIN CERTIFICATE-----"


class Identity(NamedTuple):
    tls: ssl.SSLContext
    certificate: bytes  # to pin
    secret_path: str  # of the webhook's URL; it lasts as long as the key


def load_or_create(path: Path) -> Identity:
    """The file holds the key too."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.num_tickets = 0  # the API server never resumes a session
    try:
        context.load_cert_chain(path)
    except OSError:
        # In a process of its own, because `cryptography` would stay resident at 9 MiB.
        # -m imports from the working directory, so that must be no stranger's.
        command, home = [sys.executable, "-m", __name__], Path(__file__).parents[2]
        made = subprocess.run(command, cwd=home, stdout=subprocess.PIPE, check=True)
        write_atomically(path, made.stdout, 0o600)
        context.load_cert_chain(path)
    key, mark, certificate = path.read_bytes().partition(_CERTIFICATE_MARK)
    return Identity(context, mark + certificate, f"/{hashlib.sha256(key).hexdigest()[:32]}")


def _create() -> bytes:
    from datetime import datetime, timezone
    from ipaddress import IPv4Address

    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "k3sprio webhook")])
    loopback = x509.SubjectAlternativeName([x509.IPAddress(IPv4Address("127.0.0.1"))])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(datetime(1970, 1, 1, tzinfo=timezone.utc))
        .not_valid_after(datetime(9999, 12, 31, 23, 59, 59, tzinfo=timezone.utc))
        .add_extension(loopback, critical=False)
        .add_extension(
            x509.ExtendedKeyUsage([x509.oid.ExtendedKeyUsageOID.SERVER_AUTH]), critical=False
        )
        .sign(key, hashes.SHA256())
    )
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    private = key.private_bytes(pem, pkcs8, serialization.NoEncryption())
    return private + certificate.public_bytes(pem)


if __name__ == "__main__":
    sys.stdout.buffer.write(_create())
