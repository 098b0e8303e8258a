"""The kinds of event, and the lane that keeps each. A lane pushes out only its own oldest events."""

from typing import Literal, get_args

Login = Literal["login"]
# Apart by the role that they take, so that no caller can push out what one with more rights did.
Containment = Literal["policy", "secret", "granted"]
History = Literal[
    "created",
    "renamed",
    "recovered",
    "restored",
    "forked",
    "exported",
    "imported",
    "moved",
    "displaced",
    "deleted",
    "forgotten",
]
Change = Literal["settings", "service", "schedule"]
Power = Literal[
    "started", "woke", "slept", "stopped", "crashed", "archived", "unarchived", "checkpoint", "hold"
]
Use = Literal["command", "exited", "attach", "signal", "transfer"]
Forward = Literal["forward", "visit"]
Denied = Literal["denied"]  # A call to the service.
# What the guest does is nobody's doing, whoever's request started the task that sees it.
OfGuest = Literal["connection", "refused", "secret_used", "process", "out_of_memory"]
Kind = Login | Containment | History | Change | Power | Use | Forward | Denied | OfGuest

# Stands in a lane for the events that there was no room or time for.
DROPPED = "dropped"
GUESTS_WORD = ("process", "out_of_memory")
UNATTRIBUTED = get_args(OfGuest)
LANES: dict[str, str] = {
    **dict.fromkeys(get_args(Login), "logins"),
    **dict.fromkeys(get_args(Containment), "containment"),
    **dict.fromkeys(get_args(History), "history"),
    **dict.fromkeys(get_args(Change), "changes"),
    **dict.fromkeys(get_args(Power), "power"),
    **dict.fromkeys(get_args(Use), "use"),
    **{kind: kind for kinds in (Forward, Denied, OfGuest) for kind in get_args(kinds)},
}

# The service's own trail has these.
OfService = Literal[
    "login",
    "login_failed",
    "denied",
    "token",
    "key",
    "secret",
    "image",
    "host",
    "created",
    "renamed",
    "deleted",
    "recovered",
    "verified",
    "pruned",
    "passphrase",
]
# A box's events of these kinds go there too, since a purge erases the box's own trail.
IN_BOTH = ("created", "renamed", "deleted", "recovered")
SERVICE_LANES = {
    **{kind: kind for kind in get_args(OfService)},
    **dict.fromkeys(("login", "denied"), "logins"),
    **dict.fromkeys(("token", "key"), "access"),
    **dict.fromkeys(IN_BOTH, "boxes"),
}
