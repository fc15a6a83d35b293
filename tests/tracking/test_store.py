"""The check of a tracking server accepts what MLflow's client accepts, and `textsr ui` checks its port."""

import base64
import datetime
import ipaddress
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from support import run_textsr

from textsr.errors import TextsrError
from textsr.tracking.store import check_tracking_server


class EmptyStoreHandler(BaseHTTPRequestHandler):
    """Answers as an MLflow server with no experiment does, to the user "user" with the password "secret"."""

    def do_GET(self):
        is_authorized = self.headers["Authorization"] == f"Basic {base64.b64encode(b'user:secret').decode()}"
        self.send_response(404 if is_authorized else 401)
        self.end_headers()
        self.wfile.write(b'{"error_code": "RESOURCE_DOES_NOT_EXIST"}' if is_authorized else b"Unauthorized")

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def certificate_path(tmp_path_factory):
    """A file with a self-signed certificate for 127.0.0.1, and its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name.from_rfc4514_string("CN=test")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + datetime.timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    key_bytes = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path = tmp_path_factory.mktemp("tls") / "server.pem"
    path.write_bytes(certificate.public_bytes(pem) + key_bytes)
    return path


@pytest.fixture(scope="module")
def server_address(certificate_path):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate_path)
    with HTTPServer(("127.0.0.1", 0), EmptyStoreHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.filterwarnings("ignore:Unverified HTTPS request")
@pytest.mark.parametrize("variable", ["MLFLOW_TRACKING_SERVER_CERT_PATH", "MLFLOW_TRACKING_INSECURE_TLS"])
def test_private_certificate_is_accepted_only_if_configured(
    server_address, certificate_path, variable, monkeypatch, tmp_path
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"https://user:secret@{server_address}")
    with pytest.raises(TextsrError, match="No MLflow server answers") as error_info:
        check_tracking_server(tmp_path)
    assert "secret" not in str(error_info.value)
    monkeypatch.setenv(variable, str(certificate_path) if variable.endswith("PATH") else "true")
    check_tracking_server(tmp_path)


def test_wrong_password_is_reported_before_the_search(server_address, certificate_path, monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"https://user:wrong@{server_address}")
    monkeypatch.setenv("MLFLOW_TRACKING_SERVER_CERT_PATH", str(certificate_path))
    with pytest.raises(TextsrError, match="401"):
        check_tracking_server(tmp_path)


def test_ui_prints_no_link_if_the_port_is_in_use(workspace_directory):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        process = run_textsr("ui", "--out", workspace_directory, "--port", port, expected_exit_code=1)
    assert process.stdout == ""
    assert f"Cannot listen on port {port}" in process.stderr


def test_ui_rejects_a_port_out_of_range(workspace_directory):
    assert "65535" in run_textsr("ui", "--out", workspace_directory, "--port", 99999, expected_exit_code=2).stderr
