"""Listing, making, moving and removing, and `~` in every kind of path."""

from datetime import UTC, datetime

import pytest

from box_client import errors, types

TREE = "find . -printf '%p %y %s\\n' | sort"


@pytest.fixture
def folder(host, shared):
    yield (folder := host.sh(shared, "mktemp -d -p /workspace"))
    host.sh(shared, ["sudo", "rm", "-rf", folder])


@pytest.fixture
def handle(host, shared):
    return host.api.box(shared)


def test_a_list_gives_kinds_owners_and_times(host, shared, handle, folder):
    made = "mkdir sub; printf abc > 'a\nb'; touch -d @1000000000.5 a*; ln -s sub link; mkfifo -m 640 pipe"
    host.sh(shared, f"{made}; touch sub/deep; sudo chown root:4321 sub", cwd=folder)
    file, link, pipe, sub = handle.list_folder(f"{folder}/")
    assert (file.name, file.path, file.size, file.kind) == ("a\nb", f"{folder}/a\nb", 3, "file")
    assert (file.owner, file.group) == ("agent", "agent")
    assert file.modified_at == datetime.fromtimestamp(1000000000.5, UTC)
    assert (link.kind, link.target, link.is_folder, pipe.kind, pipe.mode) == (
        "link",
        "sub",
        False,
        "other",
        "640",
    )
    assert (sub.is_folder, sub.owner, sub.group) == (True, "root", "4321")
    assert handle.stat(file.path) == file and handle.stat(link.path).owner == "root"
    assert [each.name for each in handle.list_folder(link.path)] == ["deep"]
    assert [each.name for each in handle.list_folder(folder, recursive=True)][1:] == [
        "link",
        "pipe",
        "sub",
        "deep",
    ]


@pytest.mark.parametrize("recursive", [False, True])
def test_pages_give_each_entry_once_whatever_its_name(host, shared, folder, recursive):
    made = r"mkdir -p a/b/c a-b e; touch a/b/c/d a/z a.b $'\xfe' $'\xff' é z"
    host.sh(shared, made, cwd=folder)
    whole = host.api.list_folder(shared, folder, recursive=recursive)
    assert (len(whole.entries), whole.next) == (12 if recursive else 8, None)
    for limit in (1, 4):
        paged, after = [], None
        while not paged or after:
            page = host.api.list_folder(shared, folder, recursive=recursive, after=after, limit=limit)
            assert 0 < len(page.entries) <= limit
            paged, after = paged + page.entries, page.next
        assert paged == whole.entries


def test_a_large_folder_comes_in_pages_and_may_be_emptied_meanwhile(host, shared, handle, folder):
    host.sh(shared, "seq -w 10500 | xargs touch", cwd=folder)
    assert [int(each.name) for each in handle.list_folder(folder)] == list(range(1, 10501))
    first = host.api.list_folder(shared, folder)
    assert len(first.entries) == 1000
    host.sh(shared, "rm 00* 01000", cwd=folder)
    assert host.api.list_folder(shared, folder, after=first.next).entries[0].name == "01001"


def test_folders_are_made_moved_and_removed(host, shared, handle, folder):
    assert handle.make_folder(f"{folder}/a/b", mode=0o2770).mode == "2770"
    assert handle.make_folder(f"{folder}/a/b/", mode=0o700).mode == "2770"
    assert handle.make_folder(f"{folder}/roots", user="root").owner == "root"
    for name in ("a/b/one", "two"):
        handle.write(f"{folder}/{name}", name)
    handle.move_file(f"{folder}/a", f"{folder}/c")
    handle.move_file(f"{folder}/two", f"{folder}/c/b/one", replace=True)
    host.sh(shared, "ln -s c link", cwd=folder)
    handle.remove_file(f"{folder}/link/", recursive=True)
    assert handle.read(f"{folder}/c/b/one") == b"two"
    handle.remove_file(f"{folder}/c", recursive=True)
    handle.remove_file(f"{folder}/roots")
    assert handle.list_folder(folder) == []


def test_a_folder_that_cannot_be_removed_is_not_emptied(host, shared, handle, folder):
    host.sh(shared, "mkdir -p roots/mine; touch roots/mine/work; sudo chown root roots", cwd=folder)
    with pytest.raises(errors.Forbidden):
        handle.remove_file(f"{folder}/roots/mine", recursive=True)
    assert handle.read(f"{folder}/roots/mine/work") == b""


def test_a_mistake_is_named_and_changes_nothing(host, shared, handle, folder):
    host.sh(shared, "mkdir full; echo 1 > full/a; echo 22 > file; ln -s nowhere dead", cwd=folder)
    before = host.sh(shared, TREE, cwd=folder)
    full, file, dead, missing = (f"{folder}/{name}" for name in ("full", "file", "dead", "missing"))
    for error, cause, attempt in [
        (errors.NotFound, missing, lambda: handle.list_folder(missing)),
        (errors.NotFound, dead, lambda: handle.list_folder(dead)),
        (errors.NotFound, dead, lambda: handle.stat(dead)),
        (errors.Invalid, "not a folder", lambda: handle.list_folder(file)),
        (errors.Invalid, "Not a directory", lambda: handle.stat(f"{file}/")),
        (errors.Forbidden, "/root", lambda: handle.list_folder("/root")),
        (errors.Invalid, "empty", lambda: handle.list_folder("")),
        (errors.Invalid, "4,096", lambda: handle.list_folder("a/" * 3000)),
        (errors.Invalid, "no user", lambda: handle.list_folder(folder, user="nobody-here")),
        (errors.Invalid, "after", lambda: host.api.list_folder(shared, folder, after="file")),
        (errors.Invalid, "limit", lambda: host.api.list_folder(shared, folder, limit=10_001)),
        (errors.NameTaken, file, lambda: handle.make_folder(file)),
        (errors.Invalid, "Not a directory", lambda: handle.make_folder(f"{file}/under")),
        (errors.Forbidden, "/etc/new", lambda: handle.make_folder("/etc/new")),
        (errors.NameTaken, "replace", lambda: handle.move_file(file, f"{full}/a")),
        (errors.NameTaken, "replace", lambda: handle.move_file(file, dead)),
        (errors.NotFound, missing, lambda: handle.move_file(file, f"{missing}/a")),
        (errors.Invalid, "Is a directory", lambda: handle.move_file(file, full, replace=True)),
        (errors.Invalid, "Run mv", lambda: handle.move_file(file, "/dev/shm/moved")),
        (errors.Invalid, "not empty", lambda: handle.remove_file(full)),
        (errors.NotFound, missing, lambda: handle.remove_file(missing, recursive=True)),
        (errors.Invalid, "own name", lambda: handle.remove_file(f"{full}/.", recursive=True)),
        (errors.Invalid, "own name", lambda: handle.remove_file(f"{full}/../", recursive=True)),
        (errors.Invalid, "own name", lambda: handle.remove_file("~/", recursive=True)),
    ]:
        with pytest.raises(error, match=cause):
            attempt()
    assert host.sh(shared, TREE, cwd=folder) == before


def test_a_tilde_is_the_users_home_wherever_a_path_goes(host, box, tmp_path):
    handle, home = host.api.box(box), "/home/agent"
    handle.change(env={"HOME": "/tmp"})
    assert handle.make_folder("~/a b").path == f"{home}/a b"
    handle.write("~/a b/one", "1")
    handle.move_file("~/a b/one", "~/a b/two")
    assert [each.path for each in handle.list_folder("~/a b")] == [f"{home}/a b/two"]
    assert (handle.stat("~").path, handle.stat("~", user="root").path) == (home, "/root")
    assert handle.make_folder("./~").path == f"{home}/~"

    assert handle.run("pwd", cwd="~/a b").stdout == f"{home}/a b\n"
    assert host.cli("exec", box, "--cwd", "~", "--user", "root", "--", "pwd").stdout == "/root\n"
    assert (
        handle.read_session(handle.run("pwd", cwd="~/a b", detach=True).session, 60).output == f"{home}/a b\n"
    )
    assert host.api.start_session(box, types.StartSession(command="true", cwd="~/a b")).cwd == f"{home}/a b"
    assert handle.define_service("web", "sleep 600", cwd="~/a b").cwd == f"{home}/a b"
    with pytest.raises(errors.NotFound, match=f"{home}/missing"):
        handle.run("true", cwd="~/missing")

    for query in ({"path": "~/a b/two", "workingDir": "/etc"}, {"path": "two", "workingDir": "~/a b"}):
        assert host.http.get(f"/v1/sprites/{box}/fs/read", params=query).text == "1"

    saved = handle.checkpoint().id
    handle.remove_file("~/a b", recursive=True)
    assert [each.name for each in handle.list_folder("~/a b", checkpoint=saved)] == ["two"]
    host.cli("cp", f"{box}@{saved}:~/a b", tmp_path)
    host.cli("cp", tmp_path / "a b", f"{box}:~")
    assert handle.read(f"{home}/a b/two") == b"1"
