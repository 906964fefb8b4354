"""A throwaway certificate authority, with one server and one client certificate."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from . import installation
from .process import HOST


@dataclass(frozen=True)
class Certificates:
    """PEM files with unencrypted keys. The server's certificate names 127.0.0.1 and localhost."""

    ca: Path
    server_certificate: Path
    server_key: Path
    client_certificate: Path
    client_key: Path


def make_certificates(folder):
    folder = Path(folder).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    # Its own configuration, because the system's adds extensions that differ between versions.
    (folder / "openssl.cnf").write_text("[req]\ndistinguished_name = name\n[name]\n")
    ca, _ = _issue(folder, "ca", "basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign")
    leaf = ("basicConstraints=CA:FALSE", "authorityKeyIdentifier=keyid")
    server = _issue(folder, "server", *leaf, f"subjectAltName=IP:{HOST},DNS:localhost")
    return Certificates(ca, *server, *_issue(folder, "client", *leaf))


def _issue(folder, name, *extensions):
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    command = [installation.program("openssl", "OpenSSL 3"), "req", "-config", "openssl.cnf", "-x509"]
    command += ["-newkey", "rsa:2048", "-nodes", "-days", "30", "-subj", f"/CN={name}"]
    command += ["-keyout", key, "-out", certificate]
    if name != "ca":
        command += ["-CA", "ca.crt", "-CAkey", "ca.key"]
    for extension in ("subjectKeyIdentifier=hash", *extensions):
        command += ["-addext", extension]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return certificate, key
