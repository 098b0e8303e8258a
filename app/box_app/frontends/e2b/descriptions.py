"""Boxes, as E2B's clients are told them."""

from datetime import UTC, datetime

from box_app.facade.sandboxes import Handle
from box_app.facade.types import Sandbox, Summary
from box_app.frontends.e2b import network
from box_app.frontends.e2b.requests import MIB
from box_client.types import BoxInfo, Sample

# Clients use only the features that this version of E2B's daemon had.
ENVD_VERSION = "0.6.4"
# They need a time, even for a sandbox that has no end.
NEVER = datetime(9000, 1, 1, tzinfo=UTC)


def handle(made: Handle) -> dict[str, object]:
    return _basics(made.info, made.template) | {
        "envdAccessToken": made.passes.access,
        "trafficAccessToken": made.passes.traffic,
        "domain": made.domain,
    }


def details(box: Summary) -> dict[str, object]:
    info, sandbox = box.info, box.e2b
    assert isinstance(sandbox, Sandbox)
    end = min(filter(None, [info.expires_at, sandbox.pauses_at]), default=NEVER)
    return (
        _basics(info, sandbox.template)
        | {
            "startedAt": info.created_at,
            "endAt": box.rested_at if sandbox.is_paused else end,
            "diskSizeMB": info.disk // MIB,
            "state": state_of(sandbox),
            "pausedRetentionSeconds": sandbox.retention and int(sandbox.retention),
            "expiresAt": info.expires_at if sandbox.is_paused else None,
            "metadata": sandbox.metadata,
            "allowInternetAccess": info.network.mode == "open",
            "network": network.describe(info),
            "lifecycle": {
                "onTimeout": "kill" if sandbox.on_timeout == "delete" else "pause",
                "autoResume": sandbox.auto_resume,
            },
        }
        | ({"pauseMode": "filesystem" if info.state == "stopped" else "full"} if sandbox.is_paused else {})
    )


def state_of(sandbox: Sandbox) -> str:
    """A box that sleeps because it is idle counts as running, since any call wakes it."""
    return "paused" if sandbox.is_paused else "running"


def metric(sample: Sample) -> dict[str, object]:
    return {
        "timestamp": sample.at,
        "timestampUnix": int(sample.at.timestamp()),
        "cpuCount": sample.cpus,
        "cpuUsedPct": sample.cpu_percent,
        "memUsed": sample.memory_used,
        "memTotal": sample.memory_total,
        "memCache": sample.memory_cached,
        "diskUsed": sample.disk_used,
        "diskTotal": sample.disk_total,
    }


def _basics(info: BoxInfo, template: str) -> dict[str, object]:
    return {
        "sandboxID": info.name,
        "templateID": template,
        "alias": template,
        "clientID": info.host,
        "envdVersion": ENVD_VERSION,
        "cpuCount": info.cpus,
        "memoryMB": info.memory // MIB,
    }
