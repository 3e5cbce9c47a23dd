"""Populating a deployment's Secrets, which its manifests declare empty."""

import secrets
from base64 import b64encode

from foxfleet.cluster.client import NamespaceClient
from foxfleet_core.rpc.certificates import issue_certificates


def provision_secrets(namespace: NamespaceClient, prefix: str = "") -> None:
    """Generate the credentials and Grafana's password, in Secrets named with `prefix`. One with data is unchanged."""
    password = {"password": secrets.token_urlsafe(24).encode()}
    for name, content in ((f"{prefix}credentials", issue_certificates()), (f"{prefix}grafana", password)):
        secret = namespace.get_object("Secret", name)
        if not secret.get("data"):
            # Optimistic locking: of two concurrent patches, only the first succeeds.
            metadata = {"resourceVersion": secret["metadata"]["resourceVersion"]}
            namespace.patch_object("Secret", name, {"metadata": metadata, "data": encode_secret_data(content)})


def encode_secret_data(files: dict[str, bytes]) -> dict[str, str]:
    return {name: b64encode(content).decode() for name, content in files.items()}
