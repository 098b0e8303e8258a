"""What the API would otherwise ignore is an error."""

import json

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect


@pytest.mark.parametrize(
    ("method", "path", "unknown", "taken"),
    [
        ("GET", "/v1/status?nope=1", "nope", "none"),
        ("GET", "/v1/boxes?nope=1", "nope", "after, label, limit, prefix, state, waiting"),
        ("GET", "/v1/boxes/shared?name=other", "name", "none"),
        ("GET", "/v1/boxes/shared/stat?path=/&service", "service", "checkpoint, follow, path, user"),
        ("POST", "/v1/boxes/absent/checkpoints/v1/restore?diskonly=true", "diskonly", "disk_only"),
        ("GET", "/v1/sprites/shared/fs/list?path=.&workingdir=/tmp", "workingdir", "workingDir"),
    ],
)
def test_an_unknown_query_parameter_is_refused(host, shared, method, path, unknown, taken):
    answer = host.http.request(method, path)
    assert answer.status_code == 400
    assert repr(unknown) in answer.json()["message"] and taken in answer.json()["message"]


def test_two_values_are_refused_unless_the_parameter_takes_several(host, shared):
    answer = host.http.get(f"/v1/boxes/{shared}/stat?path=/etc&path=/nope")
    assert (answer.status_code, "'path' has two values" in answer.text) == (400, True)
    assert host.http.get(f"/v1/boxes/{shared}/stat?path=/etc&path=/etc").status_code == 200
    events = host.http.get(f"/v1/boxes/{shared}/events?kind=created&kind=started").json()["events"]
    assert {each["kind"] for each in events} == {"created", "started"}


def test_a_body_is_refused_where_there_is_none_to_give(host, shared):
    answer = host.http.post(f"/v1/boxes/{shared}/wake", json={"force": True})
    assert (answer.status_code, "takes no body" in answer.text) == (400, True)
    assert host.http.post(f"/v1/boxes/{shared}/wake", json={}).status_code == 200


def test_the_exec_socket_ignores_nothing(host, shared):
    url = f"ws{host.url[4:]}/v1/boxes/{shared}/exec"
    options = {"proxy": None, "additional_headers": {"Authorization": f"Bearer {host.token}"}}
    with pytest.raises(InvalidStatus, match="400"):
        connect(f"{url}?cmd=pwd&cwd=/tmp", **options)
    for query in ("start=message&user=root", "start=first&cmd=true"):
        with connect(f"{url}?{query}", **options) as socket:
            assert json.loads(socket.recv(30)).get("error") == "invalid"


@pytest.mark.parametrize(
    "path", ["/healthz?probe=1", "/?from=bookmark", "/v1/sprites?bulk_load=true&max_results=100&prefix=s"]
)
def test_what_browsers_probes_and_the_sprites_sdks_add_is_taken(host, path):
    assert host.http.get(path).status_code == 200
