"""Layouts that the OCI image specification allows, beyond the plainest."""

import gzip
import hashlib
import json
import subprocess

import pytest

from box_images.errors import BadArchive
from box_images.importing.conversion import convert
from tests.support.containers import OCI, file, tar, tar_of

MANIFEST = f"{OCI}.manifest.v1+json"


def layer(content=b"base"):
    return tar(file("bin/program", content))


class Layout:
    def __init__(self, algorithm="sha256"):
        self.algorithm = algorithm
        self.files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}

    def digest(self, data):
        return f"{self.algorithm}:{hashlib.new(self.algorithm, data).hexdigest()}"

    def blob(self, kind, data):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        self.files[f"blobs/{self.digest(data).replace(':', '/')}"] = data
        return {"mediaType": kind, "digest": self.digest(data), "size": len(data)}

    def image(self, *layers, variant=None, compress=gzip.compress, kind=f"{OCI}.layer.v1.tar+gzip", **fields):
        platform = {"os": "linux", "architecture": "amd64", **({"variant": variant} if variant else {})}
        rootfs = {"type": "layers", "diff_ids": [self.digest(each) for each in layers]}
        config = self.blob(f"{OCI}.config.v1+json", {**platform, "rootfs": rootfs})
        blobs = [self.blob(kind, compress(each)) for each in layers]
        return self.blob(MANIFEST, {"config": config, "layers": blobs, **fields}) | {"platform": platform}

    def program(self, folder, *entries):
        """What /bin/program holds once the layout is imported."""
        index = json.dumps({"schemaVersion": 2, "manifests": entries}).encode()
        (folder / "archive").write_bytes(tar_of(self.files | {"index.json": index}))
        convert(folder / "archive", folder / "disk")
        return subprocess.check_output(["debugfs", "-R", "cat /bin/program", folder / "disk"], text=True)


@pytest.mark.parametrize(("variants", "taken"), [(["v3", "", "v2"], ""), (["v3", "v2"], "v2")])
def test_the_variant_that_asks_least_of_the_cpu_is_taken(tmp_path, variants, taken):
    layout = Layout()
    images = [layout.image(layer(f"amd64/{each}".encode()), variant=each) for each in variants]
    assert layout.program(tmp_path, *images) == f"amd64/{taken}"


def test_two_tags_are_two_images_whatever_their_variants(tmp_path):
    layout = Layout()
    images = [
        layout.image(layer(each.encode()), variant=each)
        | {"annotations": {"org.opencontainers.image.ref.name": each}}
        for each in ("v1", "v3")
    ]
    with pytest.raises(BadArchive, match="holds 2 images"):
        layout.program(tmp_path, *images)


def test_what_refers_to_the_image_is_passed_over(tmp_path):
    layout = Layout()
    image = layout.image(layer())
    empty = layout.blob("application/vnd.oci.empty.v1+json", b"{}")
    sbom = {"artifactType": "application/spdx+json", "config": empty, "layers": [empty], "subject": image}
    left_out = Layout().blob(MANIFEST, b"elsewhere") | {"artifactType": "application/spdx+json"}
    signature = layout.image(b"{}", compress=bytes, kind="application/vnd.dev.cosign.simplesigning.v1+json")
    conversion = layout.image(layer(b"converted"), subject=image)
    unknown = layout.blob("application/xml", b"<component/>")
    others = (layout.blob(MANIFEST, sbom), left_out, signature, conversion, unknown)
    assert layout.program(tmp_path, *others, image) == "base"


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_layer_may_be_empty(tmp_path, compress):
    layout = Layout()
    assert layout.program(tmp_path, layout.image(b"", layer(), bytes(1024), compress=compress)) == "base"


def test_a_layer_may_end_with_its_last_files_last_byte_but_not_before(tmp_path):
    layout = Layout()
    with pytest.raises(BadArchive, match="not a whole tar archive"):
        layout.program(tmp_path, layout.image(layer()[: 512 + 3]))
    assert layout.program(tmp_path, layout.image(layer()[: 512 + 4])) == "base"


def test_sha512_digests_are_taken_and_checked(tmp_path):
    layout = Layout("sha512")
    image = layout.image(layer(), compress=bytes)
    assert layout.program(tmp_path, image) == "base"
    whole = dict(layout.files)
    for path in [path for path in whole if path.startswith("blobs/")]:
        layout.files = whole | {path: whole[path] + b" "}
        with pytest.raises(BadArchive, match="does not match its digest"):
            layout.program(tmp_path, image)
