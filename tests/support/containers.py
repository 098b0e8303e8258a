"""Container images made from nothing, and a registry on loopback that serves them."""

import contextlib
import gzip
import hashlib
import http.server
import io
import json
import socket
import struct
import subprocess
import tarfile
import threading

from box_images import mirrors
from box_images.builder import Builder
from tests.support.host import CACHE

OCI = "application/vnd.oci.image"
# cap_net_raw and cap_setuid, permitted and effective. The second makes it invalid UTF-8.
CAPABILITIES = struct.pack("<5I", 0x02000001, 1 << 13 | 1 << 7, 0, 0, 0)
WITH_CAPABILITIES = {"SCHILY.xattr.security.capability": CAPABILITIES.decode(errors="surrogateescape")}


def file(name, content=b"", **fields):
    member = tarfile.TarInfo(name)
    member.size = len(content)
    for key, value in fields.items():
        setattr(member, key, value)
    return member, content


def folder(name, mode=0o755, **fields):
    return file(name, type=tarfile.DIRTYPE, mode=mode, **fields)


def symlink(name, target):
    return file(name, type=tarfile.SYMTYPE, linkname=str(target))


def hard_link(name, target):
    return file(name, type=tarfile.LNKTYPE, linkname=str(target))


def tar(*entries):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for member, content in entries:
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def tar_of(files):
    return tar(*(file(name, content) for name, content in files.items()))


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def configuration(layers, env=None, architecture="amd64"):
    rootfs = {"type": "layers", "diff_ids": [digest(layer) for layer in layers]}
    return json.dumps(
        {"architecture": architecture, "os": "linux", "config": {"Env": env}, "rootfs": rootfs}
    ).encode()


def oci_layout(platforms, env=None, compress=gzip.compress):
    """Its files, from the layers for each architecture."""
    files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}

    def blob(kind, data):
        files[f"blobs/{digest(data).replace(':', '/')}"] = data
        return {"mediaType": f"{OCI}.{kind}", "digest": digest(data), "size": len(data)}

    def document(kind, **fields):
        return json.dumps({"schemaVersion": 2, "mediaType": f"{OCI}.{kind}", **fields}).encode()

    def manifest(architecture, layers):
        content = document(
            "manifest.v1+json",
            config=blob("config.v1+json", configuration(layers, env, architecture)),
            layers=[blob("layer.v1.tar+gzip", compress(layer)) for layer in layers],
        )
        return blob("manifest.v1+json", content) | {"platform": {"os": "linux", "architecture": architecture}}

    index = document("index.v1+json", manifests=[manifest(*each) for each in platforms.items()])
    return files | {"index.json": document("index.v1+json", manifests=[blob("index.v1+json", index)])}


def docker_save(layers, env=None, architecture="amd64", tag="saved:latest"):
    """Its files."""
    config = configuration(layers, env, architecture)
    files = {f"{digest(layer)[7:]}/layer.tar": layer for layer in layers}
    listed = {"Config": f"{digest(config)[7:]}.json", "RepoTags": [tag], "Layers": list(files)}
    return files | {listed["Config"]: config, "manifest.json": json.dumps([listed]).encode()}


def busybox_layer():
    """The static program from the tools disk, and a link to it for each of its commands."""
    tools = Builder(CACHE, lambda: mirrors.discover().apt_sources(), print).boot_files().tools.path
    program = subprocess.run(["debugfs", "-R", "cat /usr/bin/busybox", tools], capture_output=True).stdout
    commands = (
        "sh",
        "cat",
        "ls",
        "stat",
        "id",
        "env",
        "mkfifo",
        "hostname",
        "grep",
        "sleep",
        "wget",
        "httpd",
    )
    links = [symlink(f"bin/{name}", "busybox") for name in commands]
    return tar(file("bin/busybox", program, mode=0o755), symlink("sbin/init", "/bin/busybox"), *links)


@contextlib.contextmanager
def registry(layout):
    """Serves the layout as `tiny:latest`, over plain HTTP. Gives its address."""
    latest = json.loads(layout["index.json"])["manifests"][0]["digest"]

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            wanted = self.path.rpartition("/")[2].replace("latest", latest).replace(":", "/")
            body = b"{}" if self.path == "/v2/" else layout.get(f"blobs/{wanted}")
            self.send_response(404 if body is None else 200)
            if body and "/manifests/" in self.path:
                self.send_header("Content-Type", json.loads(body)["mediaType"])
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            self.wfile.write(body or b"")

        def handle(self):
            if self.connection.recv(1, socket.MSG_PEEK) == b"G":  # A client tries TLS first.
                super().handle()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
