"""The recipe in docs/images.md: an image with Docker, whose own images Box can import."""

import pytest

from box_client.types import NetworkPolicy
from tests.support.containers import busybox_layer

pytestmark = pytest.mark.heavy(seconds=420)

SIZES = {"memory": "2G", "cpus": 1, "disk": "10G"}
DOCKERFILE = """
FROM base
RUN echo built > /gone && echo hello > /index.html
RUN ["/bin/busybox", "rm", "/gone"]
ENV FROM_DOCKERFILE=yes
"""
FETCH = "curl -s --retry 30 --retry-all-errors --retry-delay 1 localhost:8080"


@pytest.mark.timeout(1800)
def test_docker_runs_in_a_box_and_what_it_saves_becomes_one(host, new_box, tmp_path):
    options = ["--image=debian-systemd", *(f"--{key}={value}" for key, value in SIZES.items())]
    packages = ["-p", "docker.io", "-p", "docker-cli"]
    host.cli(
        "image", "build", "docker", *options, *packages, "--script", "-", input="usermod -aG docker agent"
    )
    box = new_box(image="docker", network=NetworkPolicy(mode="off"), **SIZES)

    host.api.write_file(box, "base.tar", busybox_layer())
    host.sh(box, "docker import base.tar base && docker build -t site -", stdin=DOCKERFILE)
    assert host.sh(box, "docker info --format '{{.Driver}}'") == "overlay2"
    limited = "docker run --rm --memory 64m site cat /sys/fs/cgroup/memory.max"
    assert host.sh(box, limited) == str(64 << 20)
    host.sh(box, "docker run -d --restart always -p 8080:80 site httpd -f -h /")
    assert host.sh(box, FETCH) == "hello"
    host.api.sleep(box)
    assert host.sh(box, FETCH) == "hello"
    host.api.restart(box)
    assert host.sh(box, FETCH) == "hello"

    host.sh(box, "docker save -o site.tar site")
    host.cli("cp", f"{box}:site.tar", tmp_path)
    host.api.stop(box)
    host.cli("image", "import", "site", tmp_path / "site.tar")
    assert (
        host.sh(new_box(image="site"), "test ! -e /gone && cat /index.html && echo $FROM_DOCKERFILE")
        == "hello\nyes"
    )
