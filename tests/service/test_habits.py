"""What people who know Docker type either works, or names the right command."""

import re

import click
import pytest

from box_cli import habits
from box_cli.commands import box as commands


@pytest.mark.parametrize(
    "typed",
    [
        "BOX echo -t -i -d --user x -- y",
        "-i -w /tmp BOX echo -t -i -d --user x -- y",
        "-iu root BOX -e A=b --cwd=/tmp echo -t -i -d --user x -- y",
        "-uroot BOX --timeout 1m -- echo -t -i -d --user x -- y",
    ],
)
def test_options_after_the_command_are_the_commands(host, shared, typed):
    assert host.cli("exec", *typed.replace("BOX", shared).split()).stdout == "-t -i -d --user x -- y\n"


def test_a_services_command_keeps_its_options_too(host, box):
    host.cli("service", "add", box, "web", "--port", "81", "sh", "-e", "-c", "sleep 999")
    added = host.api.service(box, "web")
    assert (added.command, added.http_port) == (["sh", "-e", "-c", "sleep 999"], 81)


def test_advice_names_commands_that_exist(host):
    context = click.Context(commands)
    for typed, advice in habits.ADVICE.items():
        assert typed not in commands.list_commands(context)
        named = re.findall(r"`box ([a-z-]+)", advice)
        assert named and [name for name in named if not commands.get_command(context, name)] == []
    assert "box exec NAME" in host.cli("run", "-it", "debian", status=2).stderr
    assert "box stop dev" in host.cli("kill", "dev", status=2).stderr
