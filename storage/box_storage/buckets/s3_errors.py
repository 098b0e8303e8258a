"""What an S3 server's refusal means, and what to do about it."""

from typing import Any

from box_storage.errors import BucketMisconfigured, BucketUnavailable, StorageError

CREDENTIALS_ADVICE = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the AWS profile."
CREDENTIALS_CODES = ("InvalidAccessKeyId", "SignatureDoesNotMatch")
TOKEN_CODES = ("ExpiredToken", "InvalidToken", "InvalidTokenId", "TokenRefreshRequired")
REGION_CODES = (
    "AuthorizationHeaderMalformed",
    "IllegalLocationConstraintException",
    "InvalidRegion",
    "InvalidRegionName",
    "PermanentRedirect",
)
# Without s3:ListBucket, AWS answers 403 and not 404 for an object that is not there.
RIGHTS = {
    "GetObject": "s3:GetObject and s3:ListBucket",
    "PutObject": "s3:PutObject",
    "DeleteObject": "s3:DeleteObject",
    "ListObjectsV2": "s3:ListBucket",
}


def status(error: Any) -> int:
    return int(error.response["ResponseMetadata"]["HTTPStatusCode"])


def code(error: Any) -> str:
    return str(error.response.get("Error", {}).get("Code"))


def explain(error: Any, url: str, name: str) -> StorageError:
    details, headers = error.response.get("Error", {}), error.response["ResponseMetadata"]["HTTPHeaders"]
    said = f"{code(error)}: {str(details.get('Message'))[:300].rstrip('.')}"
    if code(error) == "NoSuchBucket":
        return BucketMisconfigured(f"The bucket {name!r} does not exist. Create it, or change BOX_BUCKET.")
    if code(error) == "RequestTimeTooSkewed":  # Not a setting, and it often passes soon after a boot.
        return BucketUnavailable(
            f"This host's clock is too far from that of {url} ({code(error)}). Set it right, as with "
            "`timedatectl set-ntp true`."
        )
    if code(error) in REGION_CODES:
        region = details.get("Region") or headers.get("x-amz-bucket-region") or "the bucket's region"
        return BucketMisconfigured(f"{url} is in another region ({said}). Set AWS_REGION to {region}.")
    if code(error) in TOKEN_CODES:
        return BucketMisconfigured(
            f"{url} refused the session token ({said}). Renew AWS_SESSION_TOKEN, or use keys that last."
        )
    if code(error) in CREDENTIALS_CODES or status(error) == 401:
        return BucketMisconfigured(f"{url} refused the credentials ({code(error)}). {CREDENTIALS_ADVICE}")
    if code(error) == "AccessDenied" and error.operation_name in RIGHTS:
        return BucketMisconfigured(
            f"{url} denied a request ({said}). The credentials need {RIGHTS[error.operation_name]} there."
        )
    if status(error) == 403:
        return BucketMisconfigured(f"{url} denied a request ({said}).")
    return BucketUnavailable(f"{url} failed: {error}")
