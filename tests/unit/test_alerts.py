"""Each alert fires when it should and stays silent when all is well, as Prometheus itself evaluates them."""

import json
import re

import pytest

from tests.support.prometheus import ALERTS, promtool

GIB, DAY = 1 << 30, 86400
USED, QUOTA = (f'box_token_{what}{{token="ci",resource="boxes"}}' for what in ("used", "quota"))
FREE, SIZE = (f'box_host_disk_{what}_bytes{{place="home"}}' for what in ("free", "size"))
EXPIRY = 'box_token_expiry_timestamp_seconds{token="ci"}'
# The series of a host in trouble, and those of a healthy one. A number stays the same throughout.
CASES = [
    ("BoxDown", {'up{job="box"}': 0}, {'up{job="box"}': 1, 'up{job="other"}': 0}),
    ("BoxBackupBehind", {"box_backup_lag_seconds": 1000}, {"box_backup_lag_seconds": 20}),
    ("BoxBackupBehind", {"box_upload_lag_seconds": 1000}, {"box_upload_lag_seconds": 0}),
    ("BoxHasNoBackup", {"box_bucket_is_backup": 0}, {"box_bucket_is_backup": 1}),
    ("BoxDiskLow", {FREE: 5 * GIB, SIZE: 500 * GIB}, {FREE: 5 * GIB, SIZE: 20 * GIB}),
    ("BoxHostFull", {"box_host_room_bytes": 0}, {"box_host_room_bytes": GIB}),
    (
        "BoxRequestsFailing",
        {"box_failures_total": "0+1x1500"},
        {"box_failures_total": 9, 'box_errors_total{code="not_found"}': "0+100x1500"},
    ),
    ("BoxWorkFailing", {"box_failed_operations_total": "0+1x1500"}, {"box_failed_operations_total": 9}),
    (
        "BoxWorkFailing",
        {"box_failed_operations_total": "_x1495 5x5"},
        {"box_failed_operations_total": "_x1495 1x5"},
    ),
    ("BoxVmCrashed", {"box_vm_crashes_total": "0x1495 1x5"}, {"box_vm_crashes_total": 1}),
    ("BoxQuotaNearlyUsed", {USED: 10, QUOTA: 10}, {USED: 5, QUOTA: 10}),
    ("BoxTokenExpiring", {EXPIRY: 2 * DAY}, {EXPIRY: 30 * DAY}),
    ("BoxFleetHostDown", {'box_fleet_hosts{state="down"}': 1}, {'box_fleet_hosts{state="up"}': 3}),
    ("BoxFleetDatabaseDown", {"box_fleet_database_up": 0}, {"box_fleet_database_up": 1}),
]


def test_promtool_accepts_the_rules_and_each_has_a_case():
    promtool("check", "rules", ALERTS)
    assert set(re.findall(r"alert: (\w+)", ALERTS.read_text())) == {alert for alert, *_ in CASES}


@pytest.mark.parametrize(("alert", "in_trouble", "healthy"), CASES, ids=[alert for alert, *_ in CASES])
def test_it_fires_only_for_a_host_in_trouble(tmp_path, alert, in_trouble, healthy):
    def case(series, query, expected):
        values = {
            name: given if isinstance(given, str) else f"{given}x1500" for name, given in series.items()
        }
        return {
            "interval": "1m",
            "input_series": [{"series": name, "values": given} for name, given in values.items()],
            "promql_expr_test": [{"expr": query, "eval_time": "25h", "exp_samples": expected}],
        }

    firing = f'count(ALERTS{{alertname="{alert}",alertstate="firing"}})'
    cases = [case(in_trouble, firing, [{"labels": "{}", "value": 1}]), case(healthy, "ALERTS", [])]
    (file := tmp_path / "cases.json").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": cases}))
    promtool("test", "rules", file)
