"""What a network policy may say, and how two compare."""

from collections.abc import Iterable

from box_client.errors import Invalid
from box_client.types import NetworkPolicy
from box_hypervisor.network import rules
from box_hypervisor.network.policy import Policy
from box_storage.archive.documents import Network

MAX_RULES = 256


def valid(request: NetworkPolicy | Network) -> Network:
    """With each rule spelt one way."""
    if len(request.allow) + len(request.deny) > MAX_RULES:
        raise Invalid(f"A policy has at most {MAX_RULES} rules. A wildcard or a network can replace many.")
    allow, deny = spelt(request.allow), spelt(request.deny)
    if request.mode == "off" and (allow or deny):
        raise Invalid("A network that is off has no rules. To allow only some hosts, use a list.")
    if request.mode == "open" and deny:
        raise Invalid("Names are denied only under a list. To allow all other names, allow `*`.")
    for text in deny:
        rule = rules.parse(text)
        if text == rules.MIRRORS or not isinstance(rule, rules.NameRule) or rule.ports != rules.ALL_PORTS:
            raise Invalid(f"{text} cannot be denied. Give a name or a wildcard, with no port.")
    return Network(request.mode, allow, deny)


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
    return compiled(policy).is_within(compiled(bound))
