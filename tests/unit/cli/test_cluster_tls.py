"""The Kubernetes client's verification of the API server's certificate."""

import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from deploy.cluster.control_plane import write_kubeconfig
from deploy.cluster.exec_server import STDOUT, SUCCESS, start_exec_server
from foxfleet.cluster.client import NamespaceClient
from foxfleet_core.errors import FoxfleetError


def write_old_certificates(directory, address):
    """Write a CA and a certificate for `address` without key identifiers, as older clusters have them."""
    directory.mkdir()
    authority_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    issuer, now = x509.Name.from_rfc4514_string("CN=kubernetes"), datetime.now(UTC)
    for file, subject, subject_key, extension in [
        ("ca.crt", issuer, authority_key, x509.BasicConstraints(ca=True, path_length=None)),
        (
            "tls.crt",
            x509.Name.from_rfc4514_string("CN=server"),
            key,
            x509.SubjectAlternativeName([x509.IPAddress(ip_address(address))]),
        ),
    ]:
        builder = x509.CertificateBuilder(
            issuer,
            subject,
            subject_key.public_key(),
            x509.random_serial_number(),
            now - timedelta(1),
            now + timedelta(1),
        )
        certificate = builder.add_extension(extension, critical=False).sign(authority_key, hashes.SHA256())
        (directory / file).write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
    encoding = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (directory / "tls.key").write_bytes(key.private_bytes(*encoding))


def call_server(tmp_path, address, trusted_directory):
    write_old_certificates(tmp_path / "server", address)
    write_old_certificates(tmp_path / "other", address)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tmp_path / "server/tls.crt", tmp_path / "server/tls.key")
    with start_exec_server([(STDOUT, b"output"), SUCCESS], context) as server:
        kubeconfig = write_kubeconfig(tmp_path / "config", server.url, tmp_path / trusted_directory / "ca.crt", "token")
        client = NamespaceClient("run", kubeconfig)
        return client.list_objects("Pod"), list(client.stream_command("pod", ["command"]))


def test_authority_without_key_identifiers_is_accepted(tmp_path):
    assert call_server(tmp_path, "127.0.0.1", "server") == ([], [b"output"])


@pytest.mark.parametrize(("address", "trusted_directory"), [("127.0.0.1", "other"), ("127.0.0.2", "server")])
def test_certificate_from_other_authority_or_for_other_host_is_rejected(tmp_path, address, trusted_directory):
    with pytest.raises(FoxfleetError, match="CERTIFICATE_VERIFY_FAILED"):
        call_server(tmp_path, address, trusted_directory)
