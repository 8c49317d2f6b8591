"""The causes of failed requests, and the message for each.

No text from botocore or from a server reaches a message, because both quote URLs, keys and tokens.
"""

from __future__ import annotations

import enum
import os
import re
import socket
import ssl
from collections.abc import Iterator
from http.client import HTTPException

import urllib3.exceptions
from botocore import exceptions
from botocore.parsers import ResponseParserError

from vhs.errors import (
    AccessDeniedError,
    DamagedError,
    NoSpaceError,
    NotFoundError,
    StoreUnavailableError,
    VhsError,
)


class Cause(enum.Enum):
    # Worth another attempt.
    NETWORK = enum.auto()
    TIMEOUT = enum.auto()
    SERVER = enum.auto()
    CLOCK = enum.auto()  # Also what a request gets when its host was suspended after signing it.
    # Answers that the caller gives a meaning to.
    NO_KEY = enum.auto()
    CONDITION = enum.auto()
    PAST_END = enum.auto()
    REJECTED = enum.auto()  # The server does not know the request, or one of its headers.
    # Final.
    NO_BUCKET = enum.auto()
    NO_CREDENTIALS = enum.auto()
    WRONG_CREDENTIALS = enum.auto()
    EXPIRED_CREDENTIALS = enum.auto()
    NO_RIGHT = enum.auto()
    KMS_KEY = enum.auto()
    WRONG_REGION = enum.auto()
    CERTIFICATE = enum.auto()
    FULL = enum.auto()
    OVERSIZED = enum.auto()
    UNEXPECTED = enum.auto()


class Failure(Exception):
    """A failed request. `detail` is safe to print. It never leaves this package."""

    def __init__(self, cause: Cause, detail: str) -> None:
        super().__init__(detail)
        self.cause = cause
        self.detail = detail


REQUEST_ERRORS = (
    Failure,
    exceptions.BotoCoreError,
    exceptions.ClientError,
    ResponseParserError,
    urllib3.exceptions.HTTPError,
    HTTPException,
    OSError,
)

_CODES_BY_CAUSE = {
    Cause.NO_KEY: "NoSuchKey",
    Cause.NO_BUCKET: "NoSuchBucket InvalidBucketName",
    Cause.WRONG_CREDENTIALS: (
        "InvalidAccessKeyId SignatureDoesNotMatch InvalidToken InvalidTokenId InvalidClientTokenId"
    ),
    Cause.EXPIRED_CREDENTIALS: "ExpiredToken ExpiredTokenException TokenRefreshRequired",
    Cause.CLOCK: "RequestTimeTooSkewed",
    Cause.WRONG_REGION: "PermanentRedirect AuthorizationHeaderMalformed InvalidRegion InvalidRegionName",
    Cause.FULL: "QuotaExceeded XMinioAdminBucketQuotaExceeded XMinioStorageFull",
    Cause.NO_RIGHT: "AccessDenied AccessDeniedException",
    Cause.SERVER: (
        # A body that was damaged, cut short or too slow on its way.
        "BadDigest XAmzContentChecksumMismatch XAmzContentSHA256Mismatch IncompleteBody RequestTimeout "
        # Requests for less load, which often come with status 400. These include all that botocore retries.
        "SlowDown Throttling ThrottlingException ThrottledException EC2ThrottledException RequestThrottled "
        "RequestThrottledException TooManyRequests TooManyRequestsException RequestLimitExceeded "
        "LimitExceededException BandwidthLimitExceeded ProvisionedThroughputExceededException "
        # Transient trouble in the store, in its KMS, or in the service that renews the credentials.
        "RequestTimeoutException PriorRequestNotComplete TransactionInProgressException InternalError "
        "ServiceUnavailable KMSInternalException DependencyTimeoutException KeyUnavailableException "
        "IDPCommunicationError"
    ),
}
_CAUSE_BY_CODE = {code: cause for cause, codes in _CODES_BY_CAUSE.items() for code in codes.split()}
_CAUSE_BY_STATUS = {
    400: Cause.REJECTED,
    401: Cause.WRONG_CREDENTIALS,
    403: Cause.NO_RIGHT,
    405: Cause.REJECTED,
    408: Cause.SERVER,
    409: Cause.SERVER,  # Conditional writes collided, and neither condition has been judged.
    412: Cause.CONDITION,
    416: Cause.PAST_END,
    429: Cause.SERVER,
    501: Cause.REJECTED,
    507: Cause.FULL,
}
_KMS_PREFIX = "KMS."  # S3 passes on KMS's own codes behind this.
# What each request needs on the bucket, and on the KMS key of a bucket that has one.
_RIGHTS = {
    "GetObject": ("s3:GetObject and s3:ListBucket", "kms:Decrypt"),
    "PutObject": ("s3:PutObject and s3:GetObject", "kms:GenerateDataKey"),
    "ListObjectsV2": ("s3:ListBucket", None),
    "DeleteObject": ("s3:DeleteObject", None),
    "DeleteObjects": ("s3:DeleteObject", None),
}
_NAMED_RIGHT = r"\b(s3:((Get|Put|Delete)Object|ListBucket)|kms:(Decrypt|GenerateDataKey)|sts:AssumeRole)\b"
_CREDENTIAL_ERRORS = (
    exceptions.NoCredentialsError,
    exceptions.PartialCredentialsError,
    exceptions.CredentialRetrievalError,
)
_LOGIN_ERRORS = (exceptions.SSOError, exceptions.TokenRetrievalError)
_TRANSPORT_ERRORS = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    urllib3.exceptions.HTTPError,
    HTTPException,
    OSError,
)


def classify(error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, exceptions.ClientError):
        return _classify_reply(error)
    if isinstance(error, _CREDENTIAL_ERRORS):
        return Failure(Cause.NO_CREDENTIALS, type(error).__name__)
    if isinstance(error, _LOGIN_ERRORS):
        return Failure(Cause.EXPIRED_CREDENTIALS, type(error).__name__)
    if isinstance(error, ResponseParserError):
        return Failure(Cause.SERVER, "a reply that is not S3's XML")
    if isinstance(error, _TRANSPORT_ERRORS):
        return _classify_transport(error)
    return Failure(Cause.UNEXPECTED, type(error).__name__)


def _classify_reply(error: exceptions.ClientError) -> Failure:
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    code = error.response.get("Error", {}).get("Code") or ""
    # A 404 without NoSuchKey may come from anything, such as a proxy, so it never counts as "missing".
    fallback = Cause.SERVER if status >= 500 else Cause.UNEXPECTED
    cause = _CAUSE_BY_CODE.get(code.removeprefix(_KMS_PREFIX)) or _CAUSE_BY_STATUS.get(status, fallback)
    if code.startswith(_KMS_PREFIX) and cause not in (Cause.SERVER, Cause.NO_RIGHT):
        cause = Cause.KMS_KEY
    is_plain_word = re.fullmatch(r"(?:KMS\.)?(?:[A-Z]{1,4}[a-z]+[0-9]*){1,8}", code[:64])
    detail = f"HTTP {status} {code[:64]}" if is_plain_word else f"HTTP {status}"
    return Failure(cause, detail + _missing_right(error) if cause is Cause.NO_RIGHT else detail)


def _missing_right(error: exceptions.ClientError) -> str:
    """The right that the server names, or else all that the request needs, as the end of a detail."""
    if named := re.search(_NAMED_RIGHT, error.response.get("Error", {}).get("Message") or ""):
        return f"; {named[0]} is missing"
    if error.operation_name not in _RIGHTS:
        return ""
    on_bucket, on_key = _RIGHTS[error.operation_name]
    return f"; it takes {on_bucket}" + (f", and {on_key} if the bucket has a KMS key" if on_key else "")


def _classify_transport(error: Exception) -> Failure:
    for link in _chain(error):
        if isinstance(link, ssl.SSLCertVerificationError):
            return Failure(Cause.CERTIFICATE, "")
        if isinstance(link, ssl.SSLError):
            return Failure(Cause.NETWORK, "TLS failed")
        if isinstance(link, TimeoutError):
            return Failure(Cause.TIMEOUT, "timed out")
        if isinstance(link, socket.gaierror):
            return Failure(Cause.NETWORK, "its name does not resolve")
        if isinstance(link, OSError) and link.errno:
            return Failure(Cause.NETWORK, os.strerror(link.errno).lower())
        if isinstance(link, ValueError) and str(link).startswith("Invalid header value"):
            return Failure(Cause.WRONG_CREDENTIALS, "they hold a line break")
    return Failure(Cause.NETWORK, "the connection broke")


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def explain(failure: Failure, what: str, endpoint: str, bucket: str) -> VhsError:
    """Return the error that the user sees. `what` is the action, such as "read s3://bucket/key"."""
    detail = failure.detail
    kind: type[VhsError] = StoreUnavailableError
    match failure.cause:
        case Cause.NO_BUCKET:
            kind, why = NotFoundError, f"the bucket {bucket} does not exist at {endpoint}; create it first"
        case Cause.NO_CREDENTIALS:
            kind = AccessDeniedError
            why = "no credentials were found; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
        case Cause.WRONG_CREDENTIALS:
            kind = AccessDeniedError
            why = f"the credentials are not valid at {endpoint} ({detail}); check the key and its secret"
        case Cause.EXPIRED_CREDENTIALS:
            kind, why = AccessDeniedError, f"the credentials have expired ({detail}); renew them"
        case Cause.NO_RIGHT:
            kind, why = AccessDeniedError, f"the credentials lack the right to do so ({detail})"
        case Cause.KMS_KEY:
            kind = AccessDeniedError
            why = f"the bucket's KMS key cannot be used ({detail}); check that it exists and is enabled"
        case Cause.CLOCK:
            kind, why = AccessDeniedError, f"this host's clock is too far from that of {endpoint}; set it"
        case Cause.FULL:
            kind, why = NoSpaceError, f"the store is full or over its quota ({detail})"
        case Cause.OVERSIZED:
            kind, why = DamagedError, "it is far larger than any object that vhs writes"
        case Cause.WRONG_REGION:
            why = f"{endpoint} wants another region ({detail}); set AWS_REGION to the bucket's"
        case Cause.CERTIFICATE:
            why = f"the certificate of {endpoint} is not trusted; AWS_CA_BUNDLE can name its authority"
        case Cause.NETWORK | Cause.TIMEOUT:
            why = f"{endpoint} cannot be reached ({detail}); check the network and AWS_ENDPOINT_URL"
        case Cause.SERVER:
            why = f"{endpoint} keeps failing ({detail}); try again later"
        case _:
            why = f"unexpected answer from {endpoint} ({detail}); check that it is an S3 endpoint"
    return kind(f"cannot {what}: {why}")
