import re
import shutil
from functools import partial

import pytest

from box_client import errors
from box_client.types import CreateBox
from tests.support.prometheus import ALERTS, metric, promtool, samples, scrape
from tests.support.waiting import until


def test_metrics_show_states_wakes_upload_lag_and_errors(new_host, s3, proxy):
    host = new_host(**s3.new_bucket() | {"AWS_ENDPOINT_URL": proxy.url}).start()
    proxy.refuse = lambda _: (403, "AccessDenied")
    value = partial(metric, host)
    assert value("box_upload_lag_seconds") == 0
    host.api.sleep(host.create("box").name)
    assert (value("box_boxes", state="asleep"), value("box_boxes", state="running")) == (1, 0)
    host.api.wake("box")
    assert value("box_wake_seconds_count", was="asleep") == 1
    assert 0 < value("box_wake_seconds_sum", was="asleep") < value("box_upload_lag_seconds")
    assert value("box_upload_backlog") == 1
    until(lambda: value("box_failed_operations_total", doing="upload"), "an upload has failed")
    assert host.http.get("/v1/boxes/absent").status_code == 404
    assert value("box_errors_total", code="not_found") == 1
    host.vm_of("box").kill()
    until(lambda: value("box_vm_crashes_total") == 1, "the crash is counted")


def test_failures_of_box_are_counted_apart_from_mistakes_of_its_users(new_host):
    def failures():
        found = samples(scrape(host))
        names = ("box_failures_total", "box_failed_operations_total")
        return {
            (each.name, *each.labels.values()): each.value
            for each in found
            if each.name in names and each.value
        }

    host = new_host().start()
    host.create("box")
    mistakes = (
        partial(host.create, "box"),
        partial(host.create, "other", memory="lots"),
        partial(host.api.create, CreateBox(name="other", image="absent")),
        partial(host.api.restore, "box", "v9"),
        partial(host.api.revoke_token, "absent"),
    )
    for mistake in mistakes:
        with pytest.raises(errors.BoxError):
            mistake()
    assert failures() == {}
    host.api.sleep("box")
    host.api.stop("box")
    with host.failing("load"), pytest.raises(errors.VmFailed):
        host.api.wake("box")
    assert failures() == {("box_failures_total", "vm_failed"): 1, ("box_failed_operations_total", "wake"): 1}


def test_metrics_show_the_hosts_room_and_each_tokens_use_to_a_scraper_that_sees_every_box(new_host):
    host = new_host().start()
    narrow = host.api.create_token("ci", boxes=["ci-*"], max_boxes=5, max_cpus=8, expires="30d")
    value = partial(metric, host, scraper=host.api.create_token("prometheus", role="read").token)
    for name in ("ci-a", "ci-b", "other"):
        host.create(name, cpus=1)
    host.api.sleep("ci-b")
    used = {each: value("box_token_used", token="ci", resource=each) for each in ("boxes", "running", "cpus")}
    assert used == {"boxes": 2, "running": 1, "cpus": 1}
    assert value("box_token_used", token="ci", resource="memory") == 2 * host.api.info("ci-a").memory
    assert [value("box_token_quota", token="ci", resource=each) for each in used] == [5, None, 8]
    assert value("box_token_expiry_timestamp_seconds", token="ci") == narrow.expires_at.timestamp()
    assert value("box_running_cpus") == 2
    assert value("box_host_disk_size_bytes", place="home") == shutil.disk_usage(host.home).total
    assert 0 < value("box_host_room_bytes", resource="disk") < value("box_host_disk_free_bytes", place="home")

    own = samples(scrape(host, narrow.token))
    assert {each.labels["token"] for each in own if "token" in each.labels} == {"ci"}
    assert not [each for each in own if each.name.startswith("box_host_")]
    assert value("box_token_requests_total", token="ci") == 1

    promtool("check", "metrics", input=(text := scrape(host)))
    in_rules = set(re.findall(r"\bbox_(?!fleet)\w+", ALERTS.read_text()))
    assert in_rules <= set(re.findall(r"(?m)^# TYPE (\w+)", text))
