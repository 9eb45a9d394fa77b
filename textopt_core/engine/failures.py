"""Tells whose fault an exception is, without importing any provider's SDK."""

from __future__ import annotations

import enum
import json
import re
import time
import traceback
from collections.abc import Iterator
from contextlib import suppress

from textopt_core.protocols.errors import SetupError, TransientError

_TRANSIENT_TYPE = re.compile(
    r"Timeout|Connect(ion)?Error|RateLimit|ServiceUnavailable|ServerDisconnected"
    r"|^(NetworkError|RemoteProtocolError|IncompleteRead|ClientPayloadError)$"
    r"|^(URLError|gaierror|ChunkedEncodingError|ConnectionClosedError)$"
)
_FATAL_TYPE = re.compile(r"Authentication|PermissionDenied|ModelNotFound|BudgetExceeded")
_FATAL_TEXT = re.compile(
    r"insufficient_quota|credit balance is too low|model_not_found"
    r"|invalid model|not a valid model|API key not valid"
    # Gemini says this of its limits for a minute too, and then points to its page on them.
    r"|exceeded your current quota(?!.*(rate-limit|RESOURCE_EXHAUSTED))",
    re.IGNORECASE | re.DOTALL,
)
_STATUS_NAMES = ("status_code", "status", "code")


class Fault(enum.Enum):
    SYSTEM = "the row fails"
    TRANSIENT = "the call is tried again"
    FATAL = "the run ends"


def classify(error: BaseException) -> Fault:
    for link in _chain(error):
        if isinstance(link, SetupError):
            return Fault.FATAL
        status = _status(link)
        types = [kind.__name__ for kind in type(link).__mro__]
        if status in (401, 402, 403) or (status and _FATAL_TEXT.search(str(link))):
            return Fault.FATAL
        if status == 404 and ("NotFoundError" in types or "model" in str(link).lower()):
            return Fault.FATAL
        if status == 429 and "request too large" in str(link).lower():  # no wait would help
            return Fault.SYSTEM
        if status is not None:
            return Fault.TRANSIENT if status in (408, 429) or status >= 500 else Fault.SYSTEM
        if any(map(_FATAL_TYPE.search, types)):
            return Fault.FATAL
        if isinstance(link, TransientError) or any(map(_TRANSIENT_TYPE.search, types)):
            return Fault.TRANSIENT
        if getattr(link, "is_retryable", False) is True or _is_garbled_body(link):
            return Fault.TRANSIENT
    return Fault.SYSTEM


def retry_after(error: BaseException) -> float | None:
    """The seconds that the provider asked us to wait, if it did."""
    for link in _chain(error):
        if isinstance(seconds := getattr(link, "retry_after", None), int | float):
            return seconds
        for headers in (
            getattr(link, "litellm_response_headers", None),
            getattr(getattr(link, "response", None), "headers", None),
            getattr(link, "headers", None),
        ):
            for name, value in headers.items() if headers and hasattr(headers, "items") else ():
                if name.lower() == "retry-after":
                    return _seconds(str(value))
    return None


def _seconds(header: str) -> float | None:
    from email.utils import mktime_tz, parsedate_tz

    if date := parsedate_tz(header):
        with suppress(ValueError, OverflowError):
            return mktime_tz(date) - time.time()
    return float(header) if re.fullmatch(r"\d+(\.\d+)?", header.strip()) else None


def _status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    found = [getattr(each, name, None) for each in (error, response) for name in _STATUS_NAMES]
    if isinstance(response, dict):  # botocore
        found.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    if error.args and isinstance(error.args[0], dict):  # LangChain, on an error inside a 200
        found.append(error.args[0].get("code"))
    return next((each for each in found if isinstance(each, int) and 400 <= each < 600), None)


def _is_garbled_body(error: BaseException) -> bool:
    """Whether an HTTP client's `json()` met a body that was empty or stopped short."""
    if not isinstance(error, json.JSONDecodeError) or error.doc.strip()[:1] not in ("", "{"):
        return False
    return any(
        frame.f_code.co_qualname.endswith("Response.json")
        for frame, _ in traceback.walk_tb(error.__traceback__)
    )


def _chain(error: BaseException, depth: int = 8) -> Iterator[BaseException]:
    """The error, then those that it wraps."""
    yield error
    wrapped = error.exceptions if isinstance(error, BaseExceptionGroup) else [error.__cause__]
    for each in wrapped:
        if each is not None and depth:
            yield from _chain(each, depth - 1)
