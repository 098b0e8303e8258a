"""Reads a host's metrics, and runs Prometheus's own checks."""

import shutil
import subprocess
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

ALERTS = Path(__file__).parents[2] / "deploy/prometheus/alerts.yml"


def scrape(host, token=None):
    headers = {"Authorization": f"Bearer {token or host.token}"}
    return (
        httpx.get(f"{host.url}/metrics", headers=headers, timeout=300, trust_env=False)
        .raise_for_status()
        .text
    )


def samples(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def metric(host, name, /, *, scraper=None, **labels):
    """None if there is no such sample."""
    found = samples(scrape(host, scraper))
    return next((each.value for each in found if (each.name, each.labels) == (name, labels)), None)


def promtool(*arguments, **options):
    assert shutil.which("promtool"), "promtool is not on PATH. tests/run fetches it."
    done = subprocess.run(["promtool", *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
