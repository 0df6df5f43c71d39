"""TLS contexts for all connections. Certificates and host names are always verified."""

import ssl

from schemas.config.connection import TlsConfig
from schemas.errors import InputError


def create_tls_context(tls: TlsConfig, settings_key: str = "tls") -> ssl.SSLContext:
    """`settings_key` is the path of `tls` in the settings, for error messages."""
    try:
        context = ssl.create_default_context(cafile=tls.ca)
    except OSError as error:
        raise InputError(
            f"Cannot read `{settings_key}.ca` from {tls.ca} ({error.strerror}); it should be a PEM"
            " file of certificates."
        ) from None
    # Kafka's and Kubernetes' own clients accept a CA without the extensions that RFC 5280 requires,
    # such as one from `openssl req -x509`. The chain, dates and host name are still verified.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if tls.key and not tls.certificate:
        raise InputError(
            f"`{settings_key}.key` is set without `{settings_key}.certificate`; set both for"
            " mutual TLS."
        )
    if tls.certificate:
        try:
            # An empty password stops OpenSSL from prompting on the terminal.
            context.load_cert_chain(tls.certificate, tls.key, password="")
        except OSError as error:
            raise InputError(
                f"Cannot use {tls.certificate} for mutual TLS ({error.strerror});"
                f" `{settings_key}.certificate` and `{settings_key}.key` should be matching PEM"
                " files, with an unencrypted key."
            ) from None
    return context


def format_untrusted_certificate_error(server: str, settings_key: str) -> str:
    return (
        f"the certificate of {server} is not trusted; set `{settings_key}.ca` to the CA that "
        "signed it, check that it has not expired, and use a host name that it covers"
    )
