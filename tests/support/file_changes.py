"""Each call that changes files, with what it leaves of a /workspace that held only `a`, with "old" in it."""

import subprocess

from box_client.deepagents import BoxSandbox

PREPARE = "cd /workspace && rm -rf * && echo old > a && sync"
LIST = "cd /workspace && for f in $(ls); do stat -c '%n %a' $f; test -d $f || tr -d '\\0' < $f; done"


def write(host, box, _):
    host.api.write_file(box, "/workspace/a", b"new\n")


def copy_folder(host, box, tmp_path):
    (tmp_path / "workspace").mkdir()
    (tmp_path / "workspace/a").write_text("new\n")
    (tmp_path / "workspace/a").chmod(0o640)
    host.cli("cp", tmp_path / "workspace", f"{box}:/")


def write_with_holes(host, box, tmp_path):
    with (tmp_path / "a").open("w") as file:
        file.write("new\n")
        file.truncate(1 << 20)
    (tmp_path / "a").chmod(0o644)
    host.cli("cp", tmp_path / "a", f"{box}:/workspace")


def sprites(method, route, **fields):
    def call(host, box, _):
        given = {"params" if method == "DELETE" else "json": fields}
        host.http.request(method, f"/v1/sprites/{box}/fs/{route}", **given).raise_for_status()

    return call


def edit(host, box, _):
    assert BoxSandbox(host.api.box(box)).edit("/workspace/a", "old", "new").occurrences == 1


def delete(host, box, _):
    assert not BoxSandbox(host.api.box(box)).delete("/workspace/a").error


def scp(host, box, tmp_path):
    (tmp_path / "new").write_text("new\n")
    argv = ["scp", "-s", *host.ssh_options(), tmp_path / "new", f"{box}@127.0.0.1:/workspace/b"]
    subprocess.run(argv, env=host.env, check=True)


CHANGES = {
    "write": (write, "a 644 new"),
    "folder": (copy_folder, "a 640 new"),
    "delete": (sprites("DELETE", "delete", path="/workspace/a"), ""),
    "rename": (sprites("POST", "rename", source="/workspace/a", dest="/workspace/b"), "b 644 old"),
    "copy": (sprites("POST", "copy", source="/workspace/a", dest="/workspace/b"), "a 644 old b 644 old"),
    "chmod": (sprites("POST", "chmod", path="/workspace/a", mode="600"), "a 600 old"),
    "move": (lambda host, box, _: host.api.move_file(box, "/workspace/a", "/workspace/b"), "b 644 old"),
    "remove": (lambda host, box, _: host.api.remove_file(box, "/workspace/a"), ""),
    "make folder": (lambda host, box, _: host.api.make_folder(box, "/workspace/b"), "a 644 old b 755"),
    "holes": (write_with_holes, "a 644 new"),
    "deepagents edit": (edit, "a 644 new"),
    "deepagents delete": (delete, ""),
    "scp": (scp, "a 644 old b 644 new"),
}
