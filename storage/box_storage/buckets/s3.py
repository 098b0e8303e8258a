"""A bucket on S3, or on a server that speaks it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

import aioboto3
import aiohttp
from aiobotocore.config import AioConfig
from botocore import exceptions

from box_storage.buckets.interface import MAX_OBJECT_SIZE, Stored
from box_storage.errors import BucketMisconfigured, BucketUnavailable, Conflict, StorageError

REQUEST_DEADLINE = 300
CONFIG = AioConfig(
    connect_timeout=10,
    read_timeout=30,
    retries={"mode": "standard", "max_attempts": 2},
    max_pool_connections=32,
    # Several other stores reject the checksum headers that botocore sends by default.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
CREDENTIALS_ADVICE = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the AWS profile."
SETTING_ERRORS = (
    exceptions.NoCredentialsError,
    exceptions.PartialCredentialsError,
    exceptions.ProfileNotFound,
    exceptions.ConfigParseError,
    exceptions.ParamValidationError,
    ValueError,
)


class S3Bucket:
    def __init__(self, url: str, endpoint: str | None) -> None:
        self._url = url
        self._endpoint = endpoint
        self._name, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        self._client: Any = None
        self._connecting = asyncio.Lock()
        self._cleanup = contextlib.AsyncExitStack()

    async def get(self, key: str) -> Stored | None:
        async with self._request() as client:
            try:
                response = await client.get_object(**self._object(key))
            except client.exceptions.NoSuchKey:
                return None
            async with response["Body"] as body:
                is_huge = response.get("ContentLength", 0) > MAX_OBJECT_SIZE
                return Stored(b"" if is_huge else await body.read(), response["ETag"])

    async def exists(self, key: str) -> bool:
        async with self._request() as client:
            try:
                await client.head_object(**self._object(key))
            except exceptions.ClientError as error:
                if _status(error) == 404:
                    return False
                raise
            return True

    async def put(self, key: str, data: bytes) -> None:
        async with self._request() as client:
            await client.put_object(**self._object(key), Body=data)

    async def put_if(self, key: str, data: bytes, version: str | None) -> None:
        condition = {"IfMatch": version} if version else {"IfNoneMatch": "*"}
        async with self._request() as client:
            try:
                await client.put_object(**self._object(key), Body=data, **condition)
            except exceptions.ClientError as error:
                if _status(error) in (409, 412) or _code(error) == "NoSuchKey":
                    raise Conflict(f"{key} was changed by someone else.") from None
                if _status(error) == 501:
                    raise NotImplementedError("conditional writes") from None
                raise

    async def delete(self, key: str) -> None:
        async with self._request() as client:
            await client.delete_object(**self._object(key))

    async def folders(self, prefix: str) -> list[str]:
        start = f"{self._prefix}{prefix}/"
        async with self._request() as client:
            pages = client.get_paginator("list_objects_v2").paginate(
                Bucket=self._name, Prefix=start, Delimiter="/"
            )
            return [
                entry["Prefix"].removeprefix(start).rstrip("/")
                async for page in pages
                for entry in page.get("CommonPrefixes", [])
            ]

    async def objects(self, prefix: str) -> AsyncIterator[tuple[str, int]]:
        following: dict[str, str] | None = {}
        while following is not None:
            async with self._request() as client:
                page = await client.list_objects_v2(
                    Bucket=self._name, Prefix=f"{self._prefix}{prefix}/", **following
                )
            for entry in page.get("Contents", []):
                yield entry["Key"].removeprefix(self._prefix), entry["Size"]
            following = {"ContinuationToken": page["NextContinuationToken"]} if page["IsTruncated"] else None

    async def close(self) -> None:
        await self._cleanup.aclose()

    def _object(self, key: str) -> dict[str, str]:
        return {"Bucket": self._name, "Key": self._prefix + key}

    @contextlib.asynccontextmanager
    async def _request(self) -> AsyncIterator[Any]:
        try:
            async with asyncio.timeout(REQUEST_DEADLINE):
                async with self._connecting:
                    if self._client is None:
                        opening = aioboto3.Session().client("s3", endpoint_url=self._endpoint, config=CONFIG)
                        self._client = await self._cleanup.enter_async_context(opening)
                yield self._client
        except exceptions.ClientError as error:
            raise self._explain(error) from None
        except SETTING_ERRORS as error:
            raise BucketMisconfigured(
                f"{self._url} cannot be opened: {error}. {CREDENTIALS_ADVICE}"
            ) from None
        except (exceptions.BotoCoreError, aiohttp.ClientError, OSError) as error:
            raise BucketUnavailable(
                f"{self._url} cannot be reached: {str(error) or 'it timed out'}"
            ) from None

    def _explain(self, error: Any) -> StorageError:
        if _code(error) == "NoSuchBucket":
            return BucketMisconfigured(
                f"The bucket {self._name!r} does not exist. Create it, or change BOX_BUCKET."
            )
        if _status(error) in (401, 403):
            return BucketMisconfigured(
                f"{self._url} refused the credentials ({_code(error)}). {CREDENTIALS_ADVICE}"
            )
        return BucketUnavailable(f"{self._url} failed: {error}")


def _status(error: Any) -> int:
    return int(error.response["ResponseMetadata"]["HTTPStatusCode"])


def _code(error: Any) -> str:
    return str(error.response.get("Error", {}).get("Code"))
