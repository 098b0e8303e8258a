import json
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support.marks import also_on_qemu
from tests.support.waiting import throughout, until

NOISE = "head -c 4M /dev/urandom > file; sha256sum file > sum"


def chunks_added_by(bucket, host, name, command):
    before = set(bucket.glob("chunks/*/*"))
    host.sh(name, command)
    host.api.checkpoint(name, wait=True)
    return sorted(set(bucket.glob("chunks/*/*")) - before, key=lambda path: path.stat().st_size)


def spoil(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.unlink()
    path.write_bytes(data)


@also_on_qemu(seconds=30)
def test_prune_frees_what_was_forgotten_purged_or_deleted_a_week_ago_and_no_more(new_host, bucket, driver):
    host = new_host(BOX_BUCKET=bucket).start()
    noise = {}
    for name in ("kept", "purged", "recent", "old", "second-thoughts"):
        box_id = host.create_small(name).id
        noise[name] = chunks_added_by(bucket, host, name, NOISE)[-1] if name != "kept" else None
        if name != "kept":
            host.cli("delete", name, "--yes", *["--purge"] * (name == "purged"))
        if name == "old":
            owner = bucket / f"boxes/{box_id}/owner.json"
            until(lambda: json.loads(owner.read_text())["deleted_at"], "the deletion is stored")  # noqa: B023
            owner.write_text(
                json.dumps({**json.loads(owner.read_text()), "deleted_at": "2020-01-01T00:00:00Z"})
            )
    host.api.checkpoint("kept", wait=True)
    host.sh("kept", "head -c 4M /dev/urandom > brief")
    noise["forgotten"] = chunks_added_by(bucket, host, "kept", "true")[-1]
    trim = "sudo fstrim /" if driver == "qemu" else "true"  # A fake VM's disk frees a file's room at once.
    noise["kept"] = chunks_added_by(bucket, host, "kept", f"{NOISE}; rm brief && sync && {trim}")[-1]
    host.cli("forget", "kept@v2")
    host.cli("delete", "second-thoughts", "--yes", "--purge")
    (bucket / "chunks/README").write_text("someone else's")

    assert host.json("prune")["boxes"] == 3
    assert {name for name, chunk in noise.items() if chunk.exists()} == {"kept", "recent"}
    assert (bucket / "chunks/README").exists()
    assert "no box 'purged'" in host.cli("recover", "purged", status=1).stderr
    host.cli("recover", "recent")
    host.sh("recent", "sha256sum -c sum")
    assert "All are whole" in host.cli("verify", "--read-data").stdout


@also_on_qemu(seconds=40)
def test_pruning_from_another_host_during_uploads_and_restores_breaks_no_checkpoint(new_host, s3, proxy):
    variables = s3.new_bucket()
    worker, janitor = (
        new_host(**{**variables, "AWS_ENDPOINT_URL": proxy.url}).start(),
        new_host(**variables).start(),
    )
    worker.create_small("busy")
    worker.api.checkpoint("busy", wait=True)
    stalled, go_on = threading.Event(), threading.Event()

    def stall_before_the_manifest(request):
        if request.command == "PUT" and "/manifests/" in request.path:
            stalled.set()
            go_on.wait()

    # The worst moment: its chunks are stored and unreferenced, and its lease has been lost.
    proxy.refuse = stall_before_the_manifest
    worker.sh("busy", NOISE)
    worker.api.checkpoint("busy")
    assert stalled.wait(120)
    name = variables["BOX_BUCKET"].split("/")[2]
    with ThreadPoolExecutor() as pool:
        pruning = pool.submit(janitor.api.prune)
        throughout(1.5, lambda: not pruning.done(), "the prune waits for the upload")

        def lose_lease():
            for lease in s3.client.list_objects_v2(Bucket=name, Prefix="some/prefix/leases/").get(
                "Contents", []
            ):
                s3.client.delete_object(Bucket=name, Key=lease["Key"])
            return pruning.done()

        until(lose_lease, "the prune has run")
        assert pruning.result().size > 3 << 20
        go_on.set()
        worker.wait_for_uploads()

        over = threading.Event()

        def keep_pruning():
            while not over.wait(1):
                janitor.api.prune()

        pruning = pool.submit(keep_pruning)
        try:
            for number in range(3, 7):
                worker.sh("busy", NOISE)
                worker.api.checkpoint("busy", wait=True)
                if number % 2 == 0:
                    worker.api.forget("busy", f"v{number - 1}")
            janitor.cli("recover", "busy", "--as", "copy")
            for checkpoint in ("v2", "v4", "v6"):
                janitor.api.restore("copy", checkpoint)
                janitor.sh("copy", "sha256sum -c sum")
        finally:
            over.set()
        pruning.result()
    assert janitor.api.verify().damaged == []


@also_on_qemu(seconds=25)
def test_verify_names_what_damage_affects_and_the_host_with_the_data_mends_it(new_host, bucket):
    owner, other = new_host(BOX_BUCKET=bucket).start(), new_host(BOX_BUCKET=bucket).start()
    box_id = owner.create_small("rotting").id
    owner.api.checkpoint("rotting", wait=True)
    *_, lost, spoilt = chunks_added_by(bucket, owner, "rotting", NOISE)
    # The service looks at a running box's records by itself, and could mend them before verify does.
    last = owner.api.sleep("rotting").checkpoint
    owner.api.checkpoint("rotting", wait=True)
    if last != "v2":
        owner.api.forget("rotting", last)
    owner.wait_for_uploads()

    spoil(spoilt)
    assert "All are whole" in other.cli("verify").stdout
    done = other.json("recover", "rotting", "--as", "drill", "--fetch", status=1)
    assert done["boxes"][0]["checkpoint"] == "v1"
    assert "cannot be read" in other.cli("restore", "drill@v2", status=1).stderr
    other.api.delete("drill", purge=True)
    lost.unlink()
    report = other.cli("verify", "--read-data", status=1).stderr
    assert [line.split()[1] for line in report.splitlines()] == ["rotting@v2:", "rotting@v3:"]

    digest = json.loads((bucket / f"boxes/{box_id}/owner.json").read_text())["checkpoints"]["v2"]["manifest"]
    spoil(next(bucket.glob(f"boxes/{box_id}/manifests/{digest}*")))
    assert "Nothing was pruned" in other.cli("prune", status=1).stderr
    (bucket / f"boxes/{box_id}/owner.json").write_text("rot")
    mended = owner.json("verify", "--read-data")
    assert ({"rotting", "rotting@v2", "rotting@v3"} <= set(mended["mended"]), mended["damaged"]) == (True, [])
    other.cli("recover", "rotting", "--as", "drill")
    other.sh("drill", "sha256sum -c sum")


def test_verify_finds_a_chunk_that_has_rotted_unnoticed_if_it_reads_the_data(new_host, bucket):
    host = new_host(BOX_BUCKET=bucket).start()
    host.create_small("rotting")
    host.api.checkpoint("rotting", wait=True)
    spoil(chunks_added_by(bucket, host, "rotting", NOISE)[-1])
    assert host.json("verify")["mended"] == []
    assert host.json("verify", "--read-data")["mended"] == ["rotting@v2"]


@also_on_qemu(seconds=25)
def test_an_encrypted_bucket_shows_nothing_and_brings_back_the_hosts_identity(new_host, bucket, tmp_path):
    secret = secrets.token_hex(16)
    lost = new_host(BOX_BUCKET=bucket).start()
    lost.create_small("confidential")
    lost.ssh("confidential", f"echo {secret} > file")
    lost.api.checkpoint("confidential", secret, wait=True)
    token = lost.json("token", "create", "assistant")["token"]

    def credentials():
        return b"".join(path.read_bytes() for path in bucket.glob("hosts/*/*.json"))

    until(lambda: b"ssh-ed25519" in credentials(), "the public key is in the bucket")
    assert b"PRIVATE KEY" not in b"".join(path.read_bytes() for path in bucket.glob("hosts/*/*"))
    lost.stop()

    sealed, passphrase = tmp_path / "sealed", "correct hörse battery staple"
    lost.env["BOX_PASSPHRASE"] = passphrase
    assert "started without a passphrase" in lost.cli("serve", status=1).stderr
    lost.env["BOX_BUCKET"] = str(sealed)
    lost.start().wait_for_uploads()
    port = lost.api.status().ssh_port
    lost.ssh("confidential", "true")
    lost.lose()
    stored = [path for path in sealed.rglob("*") if path.is_file()]
    assert {"chunks", "pages", "boxes", "hosts"} <= {path.relative_to(sealed).parts[0] for path in stored}
    assert not {path.name for path in stored if "chunks" in path.parts} & {
        path.name for path in bucket.glob("chunks/*/*")
    }
    revealing = (secret.encode(), b"confidential", b"ssh-ed25519")
    assert not [path for path in stored if any(word in path.read_bytes() for word in revealing)]
    assert not [path for path in stored if path.read_bytes().startswith(b"\x28\xb5\x2f\xfd")]

    host = new_host(BOX_BUCKET=sealed, BOX_SSH_LISTEN=f"127.0.0.1:{port}")
    assert "Set BOX_PASSPHRASE" in host.cli("serve", status=1).stderr
    assert (
        "passphrase is not the bucket's"
        in host.cli("serve", status=1, env={"BOX_PASSPHRASE": "wrong"}).stderr
    )
    host.env["BOX_PASSPHRASE"] = passphrase
    assert "the SSH host key" in host.start().cli("recover", "--take-over").stdout
    lost.api = host.api
    assert (
        lost.ssh("confidential", "cat file", options=["-oStrictHostKeyChecking=yes"]).stdout == f"{secret}\n"
    )
    for old_token in (token, lost.token):
        host.cli("list", env={"BOX_TOKEN": old_token})

    spoil(next(sealed.glob("boxes/*/manifests/*")))
    assert "confidential@" in " ".join(host.json("verify")["mended"])


def test_a_checkpoint_that_is_forgotten_while_it_is_mended_is_no_damage(new_host, s3, proxy):
    variables = s3.new_bucket()
    host = new_host(**{**variables, "AWS_ENDPOINT_URL": proxy.url}).start()
    box_id = host.create_small("hasty").id
    host.api.checkpoint("hasty", memory=True, wait=True)
    ((manifest,),) = host.catalog("select manifest from checkpoints")
    name, prefix = variables["BOX_BUCKET"].removeprefix("s3://").split("/", 1)
    s3.client.delete_object(Bucket=name, Key=f"{prefix}/boxes/{box_id}/manifests/{manifest}.json")
    with ThreadPoolExecutor() as threads, proxy.holding("/pages/") as is_holding:
        verifying = threads.submit(host.api.verify)
        until(is_holding, "its disk is being stored again")
        host.api.forget("hasty", "v1")
    assert (verifying.result().damaged, verifying.result().mended) == ([], [])
