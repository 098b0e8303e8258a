"""`box network`: what a box can reach."""

from collections.abc import Callable
from typing import Literal

import click

from box_cli.completion import name_argument
from box_cli.output import complain, json_option, report, table
from box_client.client import Client
from box_client.types import ChangeRules, NetworkPolicy

Mode = Literal["open", "off"]
MODES = click.Choice(["open", "off"])
MEANINGS = {
    "open": "open: every public address, and the host's package mirrors",
    "off": "off: nothing",
    "list": "a list: only what is allowed",
}

rules_argument = click.argument("rules", nargs=-1, required=True, metavar="RULE...")


def allow_option(command: Callable[..., None]) -> Callable[..., None]:
    text = (
        "Reach only these: NAME, *.NAME, ADDRESS or NETWORK, with any :PORT; BOX.box.internal:PORT; "
        "or `mirrors`. May be repeated."
    )
    return click.option("--allow", multiple=True, metavar="RULE", help=text)(command)


def policy_of(mode: Mode | None, allow: tuple[str, ...], deny: tuple[str, ...] = ()) -> NetworkPolicy | None:
    if mode or allow or deny:
        return NetworkPolicy(mode=mode or "list", allow=list(allow), deny=list(deny))
    return None


def summary(policy: NetworkPolicy) -> str:
    allowed = ", ".join(policy.allow)
    if policy.mode == "list":
        return f"only {allowed or 'nothing'}" + (f"; not {', '.join(policy.deny)}" if policy.deny else "")
    return policy.mode + (f", and {allowed}" if allowed else "")


@click.group()
def network() -> None:
    """Bound what a box can reach.

    A RULE is a name (example.com), a wildcard (*.example.com), an address or a network (10.1.0.0/16), each
    with :PORT or :LOW-HIGH if you like; or `mirrors`, for the host's apt, pip and npm mirrors.

    The rule NAME.box.internal:PORT lets the box reach that port of another box, at that name.
    """


@network.command("list")
@name_argument
@json_option
def list_rules(name: str, as_json: bool) -> None:
    """Show a box's policy."""
    _show(as_json, Client().network(name))


@network.command("set")
@name_argument
@click.argument("mode", type=MODES, required=False, metavar="[open|off]")
@allow_option
@click.option("--deny", multiple=True, metavar="NAME", help="An exception to a wildcard. May be repeated.")
@json_option
def set_policy(
    name: str, mode: Mode | None, allow: tuple[str, ...], deny: tuple[str, ...], as_json: bool
) -> None:
    """Replace a box's policy, at once.

    With `open`, the rules add private addresses and other boxes to the public ones.
    """
    if (policy := policy_of(mode, allow, deny)) is None:
        raise click.UsageError("Give open, off, or at least one --allow RULE.")
    _show(as_json, Client().set_network(name, policy))


@network.command()
@name_argument
@rules_argument
@click.option("--deny", is_flag=True, help="Make these names exceptions to a wildcard.")
@json_option
def add(name: str, rules: tuple[str, ...], deny: bool, as_json: bool) -> None:
    """Add rules to a box's policy."""
    change = ChangeRules(deny=list(rules)) if deny else ChangeRules(allow=list(rules))
    _show(as_json, policy := Client().change_rules(name, change))
    if policy.mode == "open" and not all(".box.internal:" in rule.lower() for rule in rules):
        complain(f"{name} is still open. To allow only some hosts: box network set {name} --allow RULE")


@network.command()
@name_argument
@rules_argument
@json_option
def remove(name: str, rules: tuple[str, ...], as_json: bool) -> None:
    """Remove rules, and end the connections that needed them."""
    _show(as_json, Client().change_rules(name, ChangeRules(remove=list(rules))))


def _show(as_json: bool, policy: NetworkPolicy) -> None:
    rows = [*(("allow", rule) for rule in policy.allow), *(("deny", rule) for rule in policy.deny)]
    report(as_json, policy, f"The network is {MEANINGS[policy.mode]}.\n{table(rows)}".strip())


COMMANDS = [network]
