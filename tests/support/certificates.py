"""Certificates for tests, made with the openssl command."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

KEY_TYPES = {"ec": ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"],
             "rsa": ["-newkey", "rsa:2048"]}


@dataclass
class Certificate:
    certificate: Path
    key: Path

    @property
    def setting(self) -> dict[str, str]:
        """The value of a service's `tls`."""
        return {"certificate": str(self.certificate), "key": str(self.key)}


def make_certificate(folder: Path, name: str = "localhost", *, issuer: Certificate | None = None,
                     key_type: str = "ec") -> Certificate:
    """It is self-signed unless there is an issuer, and can itself sign others."""
    folder.mkdir(parents=True, exist_ok=True)
    stem = name.replace("*", "any")
    made = Certificate(folder / f"{stem}.pem", folder / f"{stem}.key")
    signing = ["-CA", issuer.certificate, "-CAkey", issuer.key] if issuer else []
    subprocess.run(["openssl", "req", "-x509", *KEY_TYPES[key_type], *signing, "-nodes",
                    "-days", "30", "-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name}",
                    "-keyout", made.key, "-out", made.certificate],
                   check=True, capture_output=True)
    return made
