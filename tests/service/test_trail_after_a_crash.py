from box_client.types import AddWake, NetworkPolicy


def test_what_was_answered_is_in_the_trail_after_a_kill(new_host):
    host = new_host().start()
    name = host.create_small("box").name
    kinds = ("policy", "schedule", "hold", "command", "transfer")
    # Each follows another at once, so none is the first of a quiet trail.
    for number in range(2):
        host.api.write_file(name, "file", b"")
        host.sh(name, "true")
        host.api.hold(name, 0)
        host.api.add_wake(name, AddWake(when="1d"))
        host.api.set_network(name, NetworkPolicy(mode="list", allow=[f"site-{number}.test"]))
    host.kill()
    kept = [event.kind for event in host.start().api.events(name, kinds=kinds)]
    assert kept == [*reversed(kinds)] * 2
