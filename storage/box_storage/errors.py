class StorageError(Exception):
    """The message names the cause."""


class VolumeError(StorageError):
    pass


class BucketUnavailable(StorageError):
    """Worth trying again later."""


class BucketMisconfigured(StorageError):
    """The bucket or the credentials are wrong."""


class WrongPassphrase(BucketMisconfigured):
    """It is wrong, missing, or given for a bucket that has none."""


class WrongBucket(BucketMisconfigured):
    """It is missing, or is not the one that was there before."""


class Superseded(StorageError):
    """The bucket holds changes that this host made, and that this copy of its state does not know of."""


class Conflict(StorageError):
    """A conditional write lost to another writer."""


class Damaged(StorageError):
    """Something in the bucket is missing, or is not what was stored."""


class NewerFormat(StorageError):
    """A later version of Box wrote this."""


class NotOwner(StorageError):
    """Another host owns the box."""

    def __init__(self, owner: str) -> None:
        super().__init__(f"The box belongs to the host {owner}.")
        self.owner = owner
