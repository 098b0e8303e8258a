"""Every error that the API reports. The message names the cause and, where there is one, the fix."""

from typing import ClassVar

# For what exits with a remote command's status, so that Box's own failure needs a rare one.
BOX_FAILED = 255


class BoxError(Exception):
    code: ClassVar[str] = "internal"
    status: ClassVar[int] = 500
    # Seconds, for what may succeed if it is only tried again.
    retry_after: ClassVar[int | None] = None


class Invalid(BoxError, ValueError):
    code, status = "invalid", 400


class Unauthorized(BoxError):
    code, status = "unauthorized", 401


class Forbidden(BoxError):
    code, status = "forbidden", 403


class OverQuota(BoxError):
    code, status = "over_quota", 403


class NotFound(BoxError):
    code, status = "not_found", 404


class Stalled(BoxError):
    code, status = "stalled", 408


class NameTaken(BoxError):
    code, status = "name_taken", 409


class Busy(BoxError):
    code, status = "busy", 409


class Displaced(BoxError):
    code, status = "displaced", 409


class TooLarge(BoxError):
    code, status = "too_large", 413


class BuildFailed(BoxError):
    code, status = "build_failed", 422


class TooManyAttempts(BoxError):
    code, status = "too_many_attempts", 429
    retry_after: ClassVar[int] = 60


class Overloaded(BoxError):
    code, status, retry_after = "overloaded", 429, 1


class VmFailed(BoxError):
    code, status = "vm_failed", 502


class NotListening(BoxError):
    code, status = "not_listening", 502


class Paused(BoxError):
    """A sandbox that has been paused through E2B's API."""

    code, status = "paused", 502


class BucketFailed(BoxError):
    code, status = "bucket_failed", 502


class NoMemory(BoxError):
    code, status, retry_after = "no_memory", 503, 10


class Unreachable(BoxError):
    """The client could not reach the service, or lost it."""

    code, status = "unreachable", 503


class DatabaseDown(BoxError):
    """The fleet's hosts cannot agree on anything for now."""

    code, status, retry_after = "database_down", 503, 5


class DiskFull(BoxError):
    code, status = "disk_full", 507


def from_code(code: str, message: str) -> BoxError:
    return next((kind for kind in BoxError.__subclasses__() if kind.code == code), BoxError)(message)
