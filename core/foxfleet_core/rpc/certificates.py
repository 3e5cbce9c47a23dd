"""Creating a deployment's credentials."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from foxfleet_core.errors import FoxfleetError
from foxfleet_core.rpc.transport import CERTIFICATE_NAME

_VALIDITY = timedelta(days=3650)


def issue_certificates() -> dict[str, bytes]:
    """Return a new CA certificate and the one key pair that it signs, by file name. The CA's key is discarded."""
    authority_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    issuer = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"{CERTIFICATE_NAME} authority")])
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, CERTIFICATE_NAME)])
    now = datetime.now(UTC)

    def sign_certificate(
        name: x509.Name, subject_key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType
    ) -> bytes:
        builder = x509.CertificateBuilder(
            issuer,
            name,
            subject_key.public_key(),
            x509.random_serial_number(),
            now - timedelta(days=1),
            now + _VALIDITY,
        )
        for extension in (
            *extensions,
            x509.SubjectKeyIdentifier.from_public_key(subject_key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key()),
        ):
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(authority_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    ca_key_usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    mutual_tls_usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
    return {
        "ca.crt": sign_certificate(issuer, authority_key, x509.BasicConstraints(ca=True, path_length=0), ca_key_usage),
        "tls.crt": sign_certificate(
            subject, key, x509.SubjectAlternativeName([x509.DNSName(CERTIFICATE_NAME)]), mutual_tls_usage
        ),
        "tls.key": key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        ),
    }


def create_credentials(directory: Path) -> None:
    """Write new credentials to `directory`, which must not exist. Only its owner can read it."""
    try:
        directory.mkdir(mode=0o700, parents=True)
    except OSError as error:
        raise FoxfleetError(f"cannot create {directory}: {error.strerror}") from None
    for name, content in issue_certificates().items():
        (directory / name).touch(mode=0o600)
        (directory / name).write_bytes(content)
