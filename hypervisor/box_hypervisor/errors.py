class HypervisorError(Exception):
    """A VM could not be started, saved or controlled. The message names the cause."""


class NoKvm(HypervisorError):
    """KVM cannot be used on this host."""


class StateRejected(HypervisorError):
    """QEMU started, but would not load a saved VM."""


class SaveAbandoned(Exception):
    """A long save was broken off, because the guest is wanted again."""


class GuestUnreachable(HypervisorError):
    """The agent did not answer, or answered nonsense."""


class GuestSilent(GuestUnreachable):
    """The agent did not answer in time."""


class HostOverloaded(GuestUnreachable):
    """The agent or QEMU did not answer in time, since the host hardly ran the VM."""

    def __init__(self) -> None:
        super().__init__(
            "The host is too busy to run the box, which did not answer in time. Try again later."
        )


class GuestRefused(Exception):
    """The agent could not do what was asked. `code` is an errno name."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
