"""A box's handle in the SDK has all that the `box` command has."""

import inspect
import typing

import click
import pytest

from box_cli.commands import box
from box_client import AsyncBox, Box, Client, types
from box_client.box import ForkOptions

# A command that is not listed has a method of its own name.
METHODS = {
    "cp": "upload download",
    "exec": "run start",
    "fork": "fork fork_many",
    "forward": "connect",
    "kill": "kill_session",
    "network add": "change_rules",
    "network list": "network",
    "network remove": "change_rules",
    "network set": "set_network",
    "secret list": "secrets",
    "secret remove": "remove_secret",
    "secret set": "set_secret",
    "service add": "define_service",
    "service list": "services",
    "service logs": "service_logs",
    **{f"service {verb}": f"{verb}_service" for verb in ("remove", "restart", "start", "stop")},
    "set": "change",
    "ssh": "start",
    "url": "url port_url login_link change",
    "wake-at": "add_wake wakes remove_wake",
}
# An option that is not listed is a parameter of its own name. None is for what only a terminal needs.
PARAMETERS = {
    "--json": None,
    "delete --force": None,
    "delete --label": None,  # It chooses many boxes, as the client's `delete_many` does.
    "events --limit": "last",
    "exec --interactive": "stdin",
    "fork --label": "labels",
    "fork --no-services": "services",
    "secret set --from-env": "value",
    "secret set --from-file": "value",
    "set --clear-labels": "labels",
    "set --env-file": "env_templates",
    "set --unset": "env",
    "restore --checkpoint": "checkpoint",
    "url --of": "port",
    "url --login": "port",
    "wake-at --cancel": "id",
}
# These make a box, write a file for OpenSSH, or name something other than a box.
NOT_ON_A_HANDLE = ("create", "image", "ssh-config", "token")


def leaves(group, path=""):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from leaves(command, f"{path}{name} ")
        else:
            yield path + name, command


def is_about_a_box(name, command):
    first = next((each for each in command.params if isinstance(each, click.Argument)), None)
    names_one = first and first.make_metavar(click.Context(command)).lstrip("[").startswith("NAME")
    return name == "cp" or (names_one and name.split()[0] not in NOT_ON_A_HANDLE)


COMMANDS = {name: command for name, command in leaves(box) if is_about_a_box(name, command)}


def parameters_of(method):
    for each in inspect.signature(method).parameters.values():
        yield from (
            typing.get_args(each.annotation)[0].__annotations__
            if each.kind == each.VAR_KEYWORD
            else [each.name]
        )


@pytest.mark.parametrize("kind", [Box, AsyncBox])
def test_every_command_about_a_box_has_a_method_that_takes_its_options(kind):
    assert METHODS.keys() | {"info", "delete", "recover"} <= COMMANDS.keys()
    lacking = []
    for name, command in COMMANDS.items():
        taken = {None}
        for method in METHODS.get(name, name).split():
            taken.update(parameters_of(getattr(kind, method)))
        for option in command.params:
            if isinstance(option, click.Option) and not option.hidden:
                flag = max(option.opts, key=len)
                wanted = PARAMETERS.get(f"{name} {flag}", PARAMETERS.get(flag, option.name))
                lacking += [] if wanted in taken else [f"{name} {flag}"]
    assert lacking == []


def test_every_method_of_the_client_about_a_box_is_on_its_handle():
    renamed = {
        "read_file": "read",
        "write_file": "write",
        "read_folder": "download",
        "write_folder": "upload",
    }
    not_about_one = {"box", "get_or_create", "share_secret", "remove_shared_secret"}
    about_one = [
        name
        for name, method in inspect.getmembers(Client, inspect.isfunction)
        if list(inspect.signature(method).parameters)[1:2] == ["name"]
        and name not in not_about_one
        and not name.endswith(("_image", "_token"))
    ]
    assert "stop" in about_one
    assert [name for name in about_one if not hasattr(Box, renamed.get(name, name))] == []


def test_a_fork_takes_all_that_the_api_does():
    assert {"names", *ForkOptions.__annotations__} == set(types.Fork.__struct_fields__)
