"""Turns what the parts raise into the errors that users see."""

import errno

import structlog
from sqlalchemy.exc import OperationalError

from box_client import errors
from box_hypervisor.errors import GuestRefused, HostOverloaded, HypervisorError
from box_images.errors import BuildError
from box_storage.errors import StorageError, VolumeError

log = structlog.get_logger()

GUEST_ERRORS: dict[str, type[errors.BoxError]] = {
    "ENOENT": errors.NotFound,
    "EBUSY": errors.Busy,
    "EAGAIN": errors.Overloaded,
    **dict.fromkeys(("E2BIG", "EFBIG"), errors.TooLarge),
    "EEXIST": errors.NameTaken,
    **dict.fromkeys(("ENOTEMPTY", "EXDEV"), errors.Invalid),
    **dict.fromkeys(("EACCES", "EPERM", "EROFS"), errors.Forbidden),
    **dict.fromkeys(("EINVAL", "EISDIR", "ENOTDIR", "ENAMETOOLONG", "ELOOP", "ENOEXEC"), errors.Invalid),
}
HOST_DISK_FULL = "The host's disk is full. Free some room there, or delete a box with --purge."


class GuestsFault(Exception):
    """Marks an error that a box brought about itself, though its code is that of a failure of Box."""


class _GuestDiskFull(errors.DiskFull, GuestsFault):
    pass


class _GuestFailed(errors.VmFailed, GuestsFault):
    pass


def explain(error: BaseException) -> errors.BoxError:
    if isinstance(error, errors.BoxError):
        return error
    if isinstance(error, BaseExceptionGroup):
        return explain(error.exceptions[0])
    if isinstance(error, GuestRefused):
        if error.code == "ENOSPC":
            return _GuestDiskFull(f"{error}. Give the box more with `box set NAME --disk SIZE`.")
        return GUEST_ERRORS.get(error.code, _GuestFailed)(str(error))
    if _is_disk_full(error):
        return errors.DiskFull(HOST_DISK_FULL)
    if isinstance(error, HostOverloaded):
        return errors.Overloaded(str(error))
    if isinstance(error, HypervisorError):
        return errors.VmFailed(str(error))
    if isinstance(error, BuildError | VolumeError):
        return errors.BoxError(str(error))
    if isinstance(error, StorageError):
        return errors.BucketFailed(str(error))
    log.error("unexpected error", exc_info=error)
    return errors.BoxError(f"Box failed: {type(error).__name__}: {error}. The service's log has the details.")


def _is_disk_full(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    if isinstance(error, OperationalError):
        return "disk is full" in str(error.orig)
    return isinstance(error, HypervisorError | VolumeError) and "No space left on device" in str(error)
