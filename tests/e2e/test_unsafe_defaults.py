"""What a service refuses to start with: no QEMU, and emulation or plain HTTP that nobody asked for."""

import contextlib
import http.server
import json
import sys
import threading
from pathlib import Path

import pytest

from box_client.client import Client
from box_client.errors import Invalid
from tests.support.qemu_stand_in import QemuStandIn

# The start of what QEMU saves of a clock that only KVM has.
STATE_FROM_KVM = b"QEVM\0\0\0\x03\x04\0\0\0\x05\x08kvmclock\0\0\0\0\0\0\0\x01"


@pytest.fixture
def without_kvm(new_host, tmp_path):
    qemu = QemuStandIn(tmp_path / "qemu")
    qemu.install(kvm="broken")
    return lambda **variables: new_host(PATH=qemu.path, **variables)


def refusal(host):
    return host.cli("serve", status=2, timeout=60).stderr


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"BOX_LISTEN": "0.0.0.0:0", "BOX_PLAIN_HTTP": "true"}, "BOX_LISTEN is beyond loopback"),
        ({"BOX_SSH_LISTEN": "0.0.0.0:0"}, "BOX_SSH_LISTEN is beyond loopback"),
        ({"BOX_ACCELERATOR": "KVM"}, "BOX_ACCELERATOR is kvm"),
    ],
    ids=["http", "ssh", "asked"],
)
def test_a_server_refuses_emulation(without_kvm, variables, cause):
    said = refusal(without_kvm(**variables))
    assert cause in said and "set BOX_ACCELERATOR=tcg" in said


def test_a_home_that_has_run_on_kvm_refuses_emulation_until_told_and_again_after(without_kvm):
    host = without_kvm(BOX_LISTEN="localhost:0")
    (saved := host.home / "memories/box/checkpoint").mkdir(parents=True)
    (saved / "devices").write_bytes(STATE_FROM_KVM)
    (host.home / "catalog.db").touch()
    assert "has run on KVM" in refusal(host)

    host.env["BOX_ACCELERATOR"] = "tcg"
    assert host.start().api.status().accelerator == "tcg"
    host.stop()
    (saved / "devices").unlink(missing_ok=True)
    del host.env["BOX_ACCELERATOR"]
    assert "has run on KVM" in refusal(host)


def test_http_beyond_loopback_needs_tls_or_to_be_asked_for(new_host):
    host = new_host(BOX_LISTEN="0.0.0.0:0", BOX_ACCELERATOR="tcg", BOX_DOMAIN="https://boxes.test")
    said = refusal(host)
    assert "BOX_TLS_CERT=" in said and "BOX_PLAIN_HTTP=true" in said

    host.home.mkdir(exist_ok=True)
    (host.home / "config.toml").write_text("plain_http = true")
    del host.env["BOX_DOMAIN"]
    assert "unencrypted" in " ".join(host.start().api.status().warnings)


@contextlib.contextmanager
def eavesdropper():
    """An HTTP proxy, which gives its URL and the tokens that it has seen."""
    tokens = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            tokens.append(self.headers["Authorization"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"[]")

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", tokens
        finally:
            server.shutdown()


def test_a_client_sends_no_token_in_the_clear_unless_told(new_host, monkeypatch):
    url = "http://box.test:7070"
    with eavesdropper() as (proxy, tokens):
        laptop = new_host(BOX_TOKEN="secret", http_proxy=proxy, HTTP_PROXY=proxy, no_proxy="", NO_PROXY="")
        assert "BOX_PLAIN_HTTP=true" in laptop.cli("list", env={"BOX_URL": url}, status=2).stderr
        assert "BOX_PLAIN_HTTP=true" in laptop.cli("login", url, status=2).stderr
        assert tokens == []

        laptop.cli("list", env={"BOX_URL": url, "BOX_PLAIN_HTTP": "true"})
        (laptop.home / "client").mkdir(parents=True)
        (laptop.home / "client/login.json").write_text(json.dumps({"url": url, "token": "stored"}))
        laptop.cli("list", env={"BOX_TOKEN": ""})
        assert tokens == ["Bearer secret", "Bearer stored"]

    monkeypatch.delenv("BOX_PLAIN_HTTP", raising=False)
    with pytest.raises(Invalid, match="BOX_PLAIN_HTTP=true"):
        Client(url, "secret")


def test_a_missing_qemu_names_the_fix(new_host):
    host = new_host(PATH=Path(sys.executable).parent)
    assert "QEMU is not installed" in host.cli("serve", status=1).stderr
    assert "deploy/install" in host.cli("doctor", status=1).stdout
