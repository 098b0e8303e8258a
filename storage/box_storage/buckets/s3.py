"""A bucket on S3, or on a server that speaks it."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Iterator
from typing import Any

import aiohttp
from botocore import exceptions

from box_storage.buckets.interface import MAX_OBJECT_SIZE, Stored
from box_storage.buckets.s3_errors import CREDENTIALS_ADVICE, code, explain, status
from box_storage.buckets.s3_transport import Transport
from box_storage.buckets.versioning import Versioning
from box_storage.errors import BucketMisconfigured, BucketUnavailable, Conflict

# A prune checks its lease before each deletion, so none may be sent again once that could have lapsed.
DELETE_DEADLINE = 25
CREDENTIALS_ERRORS = (
    exceptions.NoCredentialsError,
    exceptions.PartialCredentialsError,
    exceptions.ProfileNotFound,
)
SETTING_ERRORS = (exceptions.ConfigParseError, exceptions.ParamValidationError, ValueError)


class S3Bucket:
    def __init__(self, url: str, endpoint: str | None) -> None:
        self._url = url
        self._name, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        self._transport = Transport(endpoint)
        # R2 wants an ETag in If-Match with its quotes; Ceph and Spaces, without. The first success decides.
        self._etag_quotes = ['"', ""]
        self._leaves_delete_markers = False

    async def get(self, key: str) -> Stored | None:
        async def fetch(client: Any) -> Stored | None:
            try:
                response = await client.get_object(Bucket=self._name, Key=self._prefix + key)
            except client.exceptions.NoSuchKey:
                return None
            async with response["Body"] as body:
                is_huge = response.get("ContentLength", 0) > MAX_OBJECT_SIZE
                return Stored(b"" if is_huge else await body.read(), response["ETag"])

        with self._explaining():
            return await self._transport.request(fetch)

    async def exists(self, key: str) -> bool:
        with self._explaining():
            try:
                await self._call("head_object", Key=self._prefix + key)
            except exceptions.ClientError as error:
                if status(error) == 404:
                    return False
                if status(error) not in (301, 400, 403):
                    raise
            else:
                return True
        return await self.get(key) is not None  # The refusal of a HEAD has no body to give its cause.

    async def put(self, key: str, data: bytes) -> None:
        with self._explaining():
            await self._call("put_object", Key=self._prefix + key, Body=data)

    async def put_if(self, key: str, data: bytes, version: str | None) -> None:
        put = functools.partial(self._call, "put_object", Key=self._prefix + key, Body=data)
        with self._explaining():
            for tried, quote in enumerate(self._etag_quotes if version else [""]):
                try:
                    if version is None:
                        await put(IfNoneMatch="*")
                    else:
                        await put(IfMatch=quote + version.strip('"') + quote)
                        self._etag_quotes = [quote]
                    return
                except exceptions.ClientError as error:
                    if status(error) == 501:
                        raise NotImplementedError("conditional writes") from None
                    is_refused = status(error) in (409, 412) or code(error) == "NoSuchKey"
                    if not (is_refused or (tried and status(error) == 400)):
                        raise
        raise Conflict(f"{key} was changed by someone else.")

    async def delete(self, key: str) -> None:
        with self._explaining():
            async with asyncio.timeout(DELETE_DEADLINE):
                response = await self._call("delete_object", Key=self._prefix + key)
        self._leaves_delete_markers |= response.get("DeleteMarker", False)

    async def folders(self, prefix: str) -> list[str]:
        return [
            entry["Prefix"].removeprefix(f"{self._prefix}{prefix}/").rstrip("/")
            async for page in self._listing(prefix, Delimiter="/")
            for entry in page.get("CommonPrefixes", [])
        ]

    async def objects(self, prefix: str) -> AsyncIterator[tuple[str, int]]:
        async for page in self._listing(prefix):
            for entry in page.get("Contents", []):
                yield entry["Key"].removeprefix(self._prefix), entry["Size"]

    async def versioning(self) -> Versioning | None:
        # A delete marker gives it away even to credentials that may not read the bucket's settings.
        if not (self._leaves_delete_markers or (await self._setting("get_bucket_versioning")).get("Status")):
            return None
        days = [
            rule["NoncurrentVersionExpiration"]["NoncurrentDays"]
            for rule in (await self._setting("get_bucket_lifecycle_configuration")).get("Rules", [])
            if _expires_all_versions(rule, self._prefix)
        ]
        return Versioning(self._name, self._prefix, min(days, default=None))

    async def close(self) -> None:
        await self._transport.close()

    async def _listing(self, prefix: str, **options: str) -> AsyncIterator[Any]:
        while True:
            with self._explaining():
                page = await self._call("list_objects_v2", Prefix=f"{self._prefix}{prefix}/", **options)
            yield page
            if not page["IsTruncated"]:
                return
            options["ContinuationToken"] = page["NextContinuationToken"]

    async def _setting(self, operation: str) -> Any:
        """Empty if there is none, or the store will not tell."""
        with self._explaining():
            try:
                return await self._call(operation)
            except exceptions.ClientError:
                return {}

    async def _call(self, operation: str, **arguments: Any) -> Any:
        return await self._transport.request(
            lambda client: getattr(client, operation)(Bucket=self._name, **arguments),
            len(arguments.get("Body", b"")),
        )

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except exceptions.ClientError as error:
            raise explain(error, self._url, self._name) from None
        except CREDENTIALS_ERRORS as error:
            raise BucketMisconfigured(
                f"{self._url} cannot be opened: {error}. {CREDENTIALS_ADVICE}"
            ) from None
        except SETTING_ERRORS as error:
            raise BucketMisconfigured(f"{self._url} cannot be opened: {error}") from None
        except (exceptions.BotoCoreError, aiohttp.ClientError, OSError) as error:
            raise BucketUnavailable(
                f"{self._url} cannot be reached: {str(error) or 'it timed out'}"
            ) from None


def _expires_all_versions(rule: Any, prefix: str) -> bool:
    scope, expiry = rule.get("Filter", {}), rule.get("NoncurrentVersionExpiration", {})
    return (
        rule["Status"] == "Enabled"
        and expiry.keys() == {"NoncurrentDays"}
        and scope.keys() <= {"Prefix"}
        and prefix.startswith(scope.get("Prefix", rule.get("Prefix", "")))
    )
