from prometheus_client.parser import text_string_to_metric_families

from tests.support.waiting import until


def test_metrics_show_states_wakes_upload_lag_and_errors(new_host, s3, proxy):
    host = new_host(**s3.new_bucket() | {"AWS_ENDPOINT_URL": proxy.url}).start()
    proxy.refuse = lambda _: (403, "AccessDenied")

    def value(name, **labels):
        families = text_string_to_metric_families(host.http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return next((each.value for each in samples if (each.name, each.labels) == (name, labels)), None)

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
