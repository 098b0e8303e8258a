from concurrent.futures import ThreadPoolExecutor

from tests.support.host import COUNTER, NEXT_COUNT
from tests.support.waiting import until


def test_restore_without_a_good_choice_changes_nothing(host, box):
    host.api.checkpoint(box, "the one")
    host.sh(box, COUNTER)
    assert "the one" in host.cli("restore", box, status=2).stdout
    assert f"box history {box}" in host.cli("restore", f"{box}@v9", status=1).stderr
    assert (host.sh(box, NEXT_COUNT), len(host.api.history(box))) == ("1", 1)


def test_an_old_restore_loses_no_later_checkpoint_or_copy(host, box, new_box):
    for letter in "ABC":
        host.sh(box, f"echo {letter} > file")
        host.api.checkpoint(box, letter)
    copy = new_box(source=f"{box}@v3")
    for checkpoint, letter in (("v1", "A"), ("v3", "C"), ("v2", "B")):
        host.api.restore(box, checkpoint)
        assert host.sh(box, "cat file") == letter
    assert host.api.checkpoint(box).id == "v4"
    manual = [(each.id, each.parent) for each in host.api.history(box) if not each.automatic]
    assert manual == [("v1", None), ("v2", "v1"), ("v3", "v2"), ("v4", "v2")]
    assert host.sh(copy, "cat file") == "C"


def test_copies_see_only_their_own_writes_and_outlive_their_source(host, box, new_box):
    host.sh(box, "echo source > marks")
    copies = [new_box(source=box) for _ in range(2)]
    for copy in copies:
        host.sh(copy, "hostname >> marks")
    host.api.delete(box)
    for copy in copies:
        host.api.restart(copy)
        assert host.sh(copy, "cat marks").split() == ["source", copy]


def test_a_comment_stays_text(host, box):
    comment = "\x1b[2J'; drop table boxes; --\nné 😀"
    host.cli("checkpoint", box, "-m", comment)
    assert host.json("history", box)[0]["comment"] == comment
    listing = host.cli("history", box).stdout
    assert ("\x1b" in listing, len(listing.splitlines())) == (False, 2)
    assert "1000" in host.cli("checkpoint", box, "-m", "x" * 1001, status=2).stderr


def test_what_a_failed_restore_leaves_goes_at_the_next_checkpoint(host, box):
    saved, volume = host.api.checkpoint(box).id, host.disk_of(box).parent
    before = set(volume.iterdir())
    host.catalog("CREATE TRIGGER bad BEFORE UPDATE OF head ON boxes BEGIN DELETE FROM [disk is full]; END")
    try:
        assert "disk is full" in host.cli("restore", f"{box}@{saved}", status=1).stderr
        left = set(volume.iterdir()) - before
    finally:
        host.catalog("DROP TRIGGER bad")
    assert left
    host.api.checkpoint(box)
    until(lambda: not any(layer.exists() for layer in left), "the unused layer has gone", 30)


def test_commands_run_while_a_memory_checkpoint_is_only_copying_ram(host, box):
    with ThreadPoolExecutor() as threads:
        with host.holding("copied_ahead") as reached:
            taking = threads.submit(host.api.checkpoint, box, memory=True)
            reached()
            assert threads.submit(host.sh, box, "echo served").result(60) == "served"
        assert taking.result().memory
