"""The settings that go with an export. Coming in, each is checked as if its importer had asked for it."""

from msgspec.structs import asdict, replace

from box_app.boxes import changes, policies, validation
from box_app.catalog.records import BoxRecord, Resources
from box_app.identity import permissions
from box_app.identity.callers import Caller
from box_client.errors import Invalid
from box_client.types import BoxSettings, ImportBox
from box_storage.archive.documents import Config, Network, Service
from box_storage.exports import description
from box_storage.exports.description import Description


def description_of(record: BoxRecord, checkpoint_id: str, disk_size: int) -> Description:
    config = record.config
    return Description(
        format=description.FORMAT,
        name=record.name,
        checkpoint=checkpoint_id,
        image=record.image,
        memory=record.memory,
        cpus=record.cpus,
        disk=max(record.disk, disk_size),
        idle_seconds=record.idle_seconds,
        labels=config.labels,
        env=config.env,
        user=config.user,
        workdir=config.workdir,
        http_port=config.http_port,
        before_sleep=config.before_sleep,
        after_wake=config.after_wake,
        auto_wake=config.auto_wake,
        services=[
            description.Service(*(getattr(each, name) for name in description.Service.__struct_fields__))
            for each in config.services
        ],
        network=description.Network(config.network.mode, config.network.allow, config.network.deny),
    )


def resources_of(described: Description, request: ImportBox) -> Resources:
    settings = BoxSettings(
        memory=described.memory if request.memory is None else request.memory,
        cpus=described.cpus if request.cpus is None else request.cpus,
        disk=described.disk,
        idle="never" if described.idle_seconds is None else described.idle_seconds,
    )
    resources = validation.changed_resources(settings, validation.default_resources(), has_disk=False)
    if resources.disk != described.disk:
        raise Invalid(f"A disk is a whole number of MiB, and that of the export has {described.disk} bytes.")
    return resources


def config_of(described: Description, caller: Caller) -> tuple[Config, str | None]:
    """With a notice, if its network policy had to be narrowed."""
    services = [Service(**asdict(each)) for each in described.services]
    for service in services:
        validation.check_command(service.command, service.cwd, service.env)
    if len(by_name := {each.name: each for each in services}) < len(services):
        raise Invalid("Two services of the export have the same name.")
    validation.check_services(described.name, by_name)
    wanted = policies.valid(Network(**asdict(described.network)))
    policy, notice = _narrowed(wanted, permissions.policy_for_a_new_box(caller))
    permissions.require_to_set_policy(caller, policy, policy)
    settings = BoxSettings(
        labels=described.labels,
        env={**described.env},
        http_port=described.http_port,
        before_sleep=described.before_sleep,
        after_wake=described.after_wake,
        auto_wake=described.auto_wake,
    )
    base = Config(services=services, network=policy, user=described.user, workdir=described.workdir)
    return changes.check_size(validation.changed_config(settings, base)), notice


def _narrowed(wanted: Network, usual: Network) -> tuple[Network, str | None]:
    """A file opens nothing that a new box would not reach, even if its importer has the right to."""
    wider = [
        rule
        for rule in wanted.allow
        if policies.neighbour_in(rule) or not policies.is_within(Network("list", [rule], wanted.deny), usual)
    ]
    rest = replace(wanted, allow=[rule for rule in wanted.allow if rule not in wider])
    if not policies.is_within(rest, usual):
        return policies.without_neighbours(usual), "It has the network policy that your new boxes get."
    notice = f"These network rules go beyond a new box's, and were left out: {', '.join(wider)}."
    return rest, notice if wider else None
