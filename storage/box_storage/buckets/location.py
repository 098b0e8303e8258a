"""Where a bucket is, in a form that still finds it after the settings have changed."""

import os
import re
from pathlib import Path

import msgspec

from box_storage.buckets.folder import FolderBucket
from box_storage.buckets.interface import Bucket
from box_storage.errors import BucketMisconfigured


class Location(msgspec.Struct, frozen=True):
    url: str
    endpoint: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Location":
        if re.fullmatch(r"s3://[A-Za-z0-9][A-Za-z0-9._-]+(/.*)?", text):
            return cls(text.rstrip("/"), _endpoint())
        if re.match(r"\w+:/", text):
            raise BucketMisconfigured(
                f"{text!r} is not a bucket. Give a folder's path or s3://BUCKET/PREFIX; "
                "a server's address goes in AWS_ENDPOINT_URL."
            )
        return cls(os.path.abspath(os.path.expanduser(text)))

    @property
    def folder(self) -> Path | None:
        return None if self.url.startswith("s3://") else Path(self.url)

    def is_apart_from(self, path: Path) -> bool:
        """Whether it would outlive the file system that holds `path`."""
        if self.folder is None:
            return True
        return nearest_existing(self.folder).stat().st_dev != path.stat().st_dev

    def open(self) -> Bucket:
        if self.folder:
            return FolderBucket(self.folder)
        from box_storage.buckets.s3 import S3Bucket  # Importing botocore is slow, and costs 30 MB.

        return S3Bucket(self.url, self.endpoint)


def _endpoint() -> str | None:
    for variable in ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"):
        if endpoint := os.environ.get(variable, "").strip():
            if not re.fullmatch(r"https?://[^/$\s]+(/\S*)?", endpoint, re.IGNORECASE):
                raise BucketMisconfigured(
                    f"{variable} is {endpoint!r}, which is not a URL. Give one such as https://s3.example.com."
                )
            return endpoint
    return None


def nearest_existing(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if os.path.exists(each))
