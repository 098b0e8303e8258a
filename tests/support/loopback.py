import socket

import pytest


@pytest.fixture
def only_loopback(monkeypatch):
    """Fails the test if this process tries to look up or dial anything else, and stops the attempt."""
    strays = []

    def guard(owner, name, host_of):
        original = getattr(owner, name)

        def guarded(*arguments, **options):
            if (host := host_of(*arguments)) not in ("127.0.0.1", b"127.0.0.1", None):
                strays.append(host)
                raise OSError(f"{host} is not loopback")
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, guarded)

    guard(socket, "getaddrinfo", lambda host, *_: host)
    guard(socket.socket, "connect", lambda _, address: address[0] if isinstance(address, tuple) else None)
    yield
    assert not strays
