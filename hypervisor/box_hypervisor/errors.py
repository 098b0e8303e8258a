class HypervisorError(Exception):
    """A VM could not be started, saved or controlled. The message names the cause."""


class GuestUnreachable(HypervisorError):
    """The agent did not answer, or answered nonsense."""


class GuestRefused(Exception):
    """The agent could not do what was asked. `code` is an errno name."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
