"""A private CA from plain `openssl req -x509`, which lacks the key usage extension."""

from deploy.local.process import LOOPBACK, run_command

_NEW_CERTIFICATE_COMMAND = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"


class OpensslAuthority:
    """Its server certificate covers 127.0.0.1, and not `localhost`."""

    def __init__(self, directory):
        self.ca_path, ca_key_path = directory / "ca.crt", directory / "ca.key"
        certificate_path, key_path = directory / "server.crt", directory / "server.key"
        command = _NEW_CERTIFICATE_COMMAND.split()
        run_command(*command, "-subj", "/CN=ca", "-keyout", ca_key_path, "-out", self.ca_path)
        run_command(
            *(*command, "-subj", "/CN=server", "-CA", self.ca_path, "-CAkey", ca_key_path),
            *("-addext", f"subjectAltName=IP:{LOOPBACK}", "-addext", "basicConstraints=CA:FALSE"),
            *("-keyout", key_path, "-out", certificate_path),
        )
        self.server_certificate_path = directory / "server.pem"
        self.server_certificate_path.write_text(key_path.read_text() + certificate_path.read_text())
