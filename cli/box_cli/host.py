"""Commands about the service itself. Its code is loaded only by those that run on its host."""

import gc
import importlib.util
import sys
from typing import TYPE_CHECKING

import click

from box_cli.output import counted, json_option, report, table
from box_client.client import Client
from box_client.errors import BoxError
from box_client.types import FleetStatus, Status
from box_client.units import format_duration

if TYPE_CHECKING:
    from box_app.daemon.platform import Platform


@click.command()
@click.option("--listen", metavar="HOST:PORT", help="For HTTP. The default is 127.0.0.1:7070.")
@click.option("--ssh-listen", metavar="HOST:PORT", help="For SSH. The default is 127.0.0.1:2222.")
@click.option("--tls-cert", metavar="FILE", help="Serve HTTPS, with this PEM certificate chain.")
@click.option("--tls-key", metavar="FILE", help="Its key, unless the same file holds it.")
@click.option("--domain", metavar="DOMAIN|URL", help="Boxes' URLs are under it. The default is localhost.")
@click.option("--bucket", metavar="PATH|URL", help="A folder, or s3://BUCKET/PREFIX.")
@click.option("--zfs-dataset", metavar="DATASET", help="Keep disks as zvols under it.")
@click.option("--cache", metavar="PATH", help="Where built images are kept.")
@click.option(
    "--checkpoint-interval", metavar="TIME", help="For a disk that keeps changing. The default is 5m."
)
@click.option("--memory-limit", metavar="SIZE", help="For all running boxes together.")
@click.option("--moved", flag_value="true", help="BOX_HOME is not a copy: its original is out of use.")
@click.option("--as-copy", flag_value="true", help="If BOX_HOME is a copy, make it a host of its own.")
@click.pass_obj
def serve(platform: "Platform | None", /, **flags: str | None) -> None:
    """Run the service. Boxes keep running when it stops."""
    _require_service()
    # Modules never become garbage, so no collection need look at them, now or later.
    gc.disable()
    from box_app.daemon.platform import Platform
    from box_app.daemon.serve import serve

    gc.freeze()
    gc.enable()
    serve(flags, platform or Platform())


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Show the service, its bucket and what is waiting to go there."""
    found = Client().status()
    rows = [
        ("Service", f"{found.url} (version {found.version})"),
        ("Host", found.host),
        *_fleet_rows(found.fleet),
        ("E2B API", found.e2b_url),
        ("SSH port", str(found.ssh_port)),
        ("Accelerator", found.accelerator),
        ("Volumes", found.volumes),
        ("Boxes", ", ".join(f"{count} {state}" for state, count in found.boxes.items()) or "none"),
        ("Bucket", found.bucket + " (encrypted)" * found.bucket_is_encrypted),
        ("Upload backlog", counted(found.upload_backlog, "checkpoint")),
        ("Behind", _behind(found)),
        ("Last upload error", found.last_upload_error or "none"),
        *(("Warning", warning) for warning in found.warnings),
    ]
    report(as_json, found, table(rows))


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Check that this host can run boxes, and say what is missing."""
    _require_service()
    from box_app.daemon.doctor import examine

    findings = examine()
    report(as_json, findings, table([(each.result, each.check, each.detail) for each in findings]))
    if any(each.result == "failed" for each in findings):
        sys.exit(1)


def _behind(status: Status) -> str:
    if not status.boxes_behind:
        return "no box has writes that the bucket lacks"
    return f"{status.boxes_behind:,} of the boxes, by up to {format_duration(status.behind_seconds)}"


def _fleet_rows(fleet: FleetStatus | None) -> list[tuple[str, str]]:
    if fleet is None:
        return []
    hosts = ", ".join(f"{count} {state}" for state, count in fleet.hosts.items() if count)
    return [("Fleet", fleet.database), ("Hosts", hosts or "unknown")]


def _require_service() -> None:
    if sys.platform != "linux":
        raise BoxError("The service needs Linux. From here, use one elsewhere with: box login URL")
    if importlib.util.find_spec("box_app") is None:
        raise BoxError(
            "Only the SDK and the command are installed here. For the service, run deploy/install in a "
            "checkout of Box, or pip install the repository's URL without #subdirectory=cli."
        )


COMMANDS = [serve, status, doctor]
