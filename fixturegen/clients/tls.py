"""Whom a connection trusts, and the certificate that it shows."""

import ssl

from fixturegen.clients.connection import Connection, invalid


def tls_context(connection: Connection) -> ssl.SSLContext:
    """Raise a UsageError for files that cannot be loaded."""
    ca_file, cert_file, key_file = connection.ca_file, connection.cert_file, connection.key_file
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        problem = f"cannot load the CA file {ca_file}: {error.strerror}"
        raise invalid(problem, "Give a file of certificates in PEM form") from error
    if cert_file is None and key_file is not None:
        raise invalid("--key-file needs --cert-file", "Give the certificate of this key too")

    def no_password() -> str:  # OpenSSL would ask on the terminal, and gRPC cannot take one
        remedy = "Give a copy without one, which `openssl pkey` writes"
        raise invalid(f"the key in {key_file or cert_file} has a password", remedy)

    try:
        if cert_file is not None:
            context.load_cert_chain(cert_file, key_file, no_password)
    except OSError as error:
        files = f"{cert_file} with the key in {key_file or 'the same file'}"
        problem = f"cannot load the client certificate {files}: {error.strerror}"
        remedy = "Give --cert-file a certificate and --key-file its own key, both in PEM form"
        raise invalid(problem, remedy) from error
    return context
