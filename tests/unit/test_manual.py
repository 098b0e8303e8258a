"""The manual says only what is so: its links lead somewhere, and what it names or quotes exists."""

import ast
import re
import shlex
from itertools import takewhile
from pathlib import Path
from typing import get_args

import click
import pytest

from box_app.boxes.states import Transition
from box_app.config.settings import DECLARED
from box_cli.commands import box
from box_client.types import State

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)$", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pages
def test_links_lead_to_files_headings_and_tests(page):
    for path, anchor, test in re.findall(r'\]\(([^:)# ]*)(?:#([^)]+))?(?: "(\w+)")?\)', page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
        assert not test or f"def {test}(" in target.read_text(), test


@pages
def test_commands_take_the_options_and_arguments_that_are_shown(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("setup.sh").touch()
    text = re.sub(r"(?s)## From inside.*?\n## ", "", page.read_text())  # That is the guest's own command.
    blocks = "".join(re.findall(r"(?s)```\w*\n(.*?)```", text)).replace("\\\n", "")
    for line in re.findall(r"(?m)^(?:\$ )?box ([a-z].*)$", blocks):
        words = shlex.split(line, comments=True)
        command, words = box, list(takewhile(lambda word: word not in ("&", "|", ">", ">>"), words))
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), words.pop(0))
        assert command, line
        command.make_context(line, words)


def test_the_reference_lists_every_command_and_setting():
    listed, context = (ROOT / "docs/reference.md").read_text(), click.Context(box)
    for name in box.list_commands(context):
        for verb in getattr(box.get_command(context, name), "commands", [""]):
            assert f"| `{name} {verb}".rstrip() in listed
    assert [key for key in DECLARED if f"`BOX_{key.upper()}`" not in listed] == []


def test_the_concepts_show_the_states_and_transitions_that_users_see():
    text, seen = (ROOT / "docs/concepts.md").read_text(), set(get_args(State))
    changes = {
        (source, transition.target)
        for transition in Transition.__subclasses__()
        for source in transition.sources
        if source != transition.target and {source, transition.target} <= seen
    }
    assert sorted(re.findall(r"(?m)^ +(\w+) --> (\w+): \S", text)) == sorted(changes)
    assert set(re.findall(r"(?m)^\| `(\w+)` \|", text)) == seen


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def strings_in(source):
    constants = (node.value for node in ast.walk(ast.parse(source.read_text())) if type(node) is ast.Constant)
    return "\n".join(value for value in constants if isinstance(value, str))


def test_troubleshooting_quotes_messages_that_box_gives():
    folders = ("app", "cli", "deploy", "hypervisor", "storage")
    modules = [strings_in(source) for folder in folders for source in (ROOT / folder).rglob("*.py")]
    quotes = re.findall(r"(?m)^> (.*)$", (ROOT / "docs/troubleshooting.md").read_text())
    assert quotes
    for quote in quotes:
        fixed_parts = [part.strip(" .,:") for part in quote.split("…")]
        assert any(all(part in module for part in fixed_parts) for module in modules), quote
