"""What a network policy may say, and how two compare."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from box_client.errors import Invalid
from box_client.types import NetworkPolicy
from box_hypervisor.network import neighbours, rules
from box_hypervisor.network.policy import Policy
from box_storage.archive.documents import Neighbour, Network

MAX_RULES = 256


def valid(request: NetworkPolicy | Network) -> Network:
    """With each rule spelt one way."""
    if len(request.allow) + len(request.deny) > MAX_RULES:
        raise Invalid(f"A policy has at most {MAX_RULES} rules. A wildcard or a network can replace many.")
    allow, deny = spelt(request.allow), spelt(request.deny)
    _check_neighbours(allow, deny)
    if request.mode == "off" and (allow or deny):
        raise Invalid("A network that is off has no rules. To allow only some hosts, use a list.")
    if request.mode == "open" and deny:
        raise Invalid("Names are denied only under a list. To allow all other names, allow `*`.")
    for text in deny:
        rule = rules.parse(text)
        if text == rules.MIRRORS or not isinstance(rule, rules.NameRule) or rule.ports != rules.ALL_PORTS:
            raise Invalid(f"{text} cannot be denied. Give a name or a wildcard, with no port.")
    return Network(request.mode, allow, deny)


def _check_neighbours(allow: list[str], deny: list[str]) -> None:
    hosts: dict[object, str] = {}
    for text in (*allow, *deny):
        host, _, ports = text.partition(":")
        if not neighbours.is_neighbour(host):
            continue
        if text in deny:
            raise Invalid(f"{text} need not be denied. Other boxes are closed unless a rule names them.")
        if not (ports and neighbours.box_named(host)):
            raise Invalid(f"{text} must name one box and its port, as in api{neighbours.SUFFIX}:8000.")
        if (other := hosts.setdefault(neighbours.address_of(host), host)) != host:
            raise Invalid(f"{other} and {host} would have the same address. Rename one of the boxes.")


def spelt(texts: Iterable[str]) -> list[str]:
    try:
        return list(dict.fromkeys(str(rules.parse(text)) for text in texts))
    except rules.BadRule as error:
        raise Invalid(str(error)) from None


def describe(policy: Network) -> NetworkPolicy:
    return NetworkPolicy(mode=policy.mode, allow=policy.allow, deny=policy.deny)


def compiled(policy: Network, mirror_urls: Iterable[str] = ()) -> Policy:
    return Policy(policy.mode, policy.allow, policy.deny, mirror_urls)


def is_within(policy: Network, bound: Network) -> bool:
    """Whether `policy` allows nothing that `bound` does not. In doubt, it is not."""
    theirs = {(each.rule, each.box_id) for each in bound.neighbours}
    has_no_more_neighbours = all((each.rule, each.box_id) in theirs for each in policy.neighbours)
    return has_no_more_neighbours and compiled(policy).is_within(compiled(bound))


def within_both(one: Network, other: Network) -> Network:
    """Has those rules of each that the other allows whole."""
    if one == other or is_within(one, other):
        return one
    if is_within(other, one):
        return other
    deny = list(dict.fromkeys([*one.deny, *other.deny]))
    both = compiled(one), compiled(other)
    allow = [
        rule
        for rule in dict.fromkeys([*one.allow, *other.allow])
        if all(Policy("list", [rule], deny, ()).is_within(each) for each in both)
    ]
    merged = Network("open" if one.mode == other.mode == "open" else "list", allow, deny)
    return merged if is_within(merged, one) and is_within(merged, other) else Network("off")


def may_visit(policy: Network, target: Network) -> bool:
    """Whether the target is no way round the policy. What holds for each step holds for a chain of boxes."""
    return is_within(without_neighbours(target), policy)


def neighbour_in(rule: str) -> str | None:
    """The name of the box that the rule leads to."""
    return neighbours.box_named(rule.partition(":")[0])


def neighbours_for(policy: Network, host: str, port: int) -> list[Neighbour]:
    return [
        each
        for each in policy.neighbours
        if each.rule.startswith(f"{host}:") and port in rules.parse(each.rule).ports
    ]


def without_neighbours(policy: Network, which: Callable[[str], bool] = lambda name: True) -> Network:
    dropped = {rule for rule in policy.allow if (name := neighbour_in(rule)) and which(name)}
    return replace(
        policy,
        allow=[rule for rule in policy.allow if rule not in dropped],
        neighbours=[each for each in policy.neighbours if each.rule not in dropped],
    )
