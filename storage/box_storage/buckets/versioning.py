"""Stores that keep, and charge for, what is deleted or replaced."""

import json
import shlex
from typing import NamedTuple, Protocol, runtime_checkable

from box_storage.buckets.interface import Bucket


class Versioning(NamedTuple):
    bucket: str
    prefix: str
    days: int | None  # Until a lifecycle rule removes an old version. None if no such rule can be seen.

    @property
    def notice(self) -> str:
        if self.days is None:
            return (
                "The bucket keeps old versions, so deleting frees no room until a lifecycle rule expires "
                "them, and Box sees none. `box doctor` gives the rule."
            )
        days = "1 day" if self.days == 1 else f"{self.days} days"
        return f"The bucket keeps old versions, so deleting frees room only after {days}."

    def advice(self, endpoint: str | None) -> str:
        rule = {
            "ID": "box-old-versions",
            "Status": "Enabled",
            "Filter": {"Prefix": self.prefix},
            "NoncurrentVersionExpiration": {"NoncurrentDays": 7},
        }
        command = ["aws", "s3api", "put-bucket-lifecycle-configuration", "--bucket", self.bucket]
        command += ["--endpoint-url", endpoint] if endpoint else []
        command += ["--lifecycle-configuration", json.dumps({"Rules": [rule]})]
        return (
            "The bucket keeps old versions, and Box sees no lifecycle rule that expires them, so pruning "
            f"frees no room. This sets one, in place of any rules that the bucket has: {shlex.join(command)}"
        )


@runtime_checkable
class MayKeepVersions(Protocol):
    async def versioning(self) -> Versioning | None: ...


async def versioning_of(bucket: Bucket) -> Versioning | None:
    """None if deleting an object frees its room."""
    return await bucket.versioning() if isinstance(bucket, MayKeepVersions) else None
