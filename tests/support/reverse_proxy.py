"""A real nginx on loopback, which ends TLS in front of a service."""

import shutil
import socket
import subprocess
from string import Template

from tests.support.waiting import until

# All that an operator has to write. The rest only keeps nginx within its folder.
SITE = """
map $http_upgrade $connection_upgrade {
    default upgrade;
    ""      "";
}
server {
    listen 127.0.0.1:$port ssl;
    ssl_certificate "$certificate";
    ssl_certificate_key "$certificate";
    client_max_body_size 0;
    location / {
        proxy_pass $upstream;
        proxy_http_version 1.1;
        proxy_set_header Host $http_host;
        proxy_set_header Upgrade $http_upgrade;
        proxy_set_header Connection $connection_upgrade;
        proxy_buffering off;
        proxy_request_buffering off;
        proxy_read_timeout 1h;
    }
}
"""
AROUND = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    include site.conf;
}
"""


class ReverseProxy:
    def __init__(self, folder, port, upstream, certificate):
        program = shutil.which("nginx")
        assert program, "nginx is not on PATH. tests/run installs it."
        folder.mkdir()
        site = Template(SITE).safe_substitute(port=port, upstream=upstream, certificate=certificate)
        (folder / "site.conf").write_text(site)
        (folder / "nginx.conf").write_text(AROUND)
        log = folder / "error.log"
        self._process = subprocess.Popen(
            [program, "-p", folder, "-c", "nginx.conf", "-e", log], stdin=subprocess.DEVNULL
        )
        until(lambda: self._process.poll() is not None or _listens(port), "nginx listens")
        assert self._process.poll() is None, log.read_text()

    def close(self):
        self._process.kill()
        self._process.wait()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
