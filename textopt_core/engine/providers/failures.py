"""Classifies an exception as a failed row, a transient error or a fatal one. It imports no SDK."""

from __future__ import annotations

import enum
import json
import multiprocessing
import re
import subprocess
import time
import traceback
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from textopt_core.engine.providers.responses import MODEL_PATH, status_of
from textopt_core.errors import SetupError, TransientError

_TRANSIENT_TYPE = re.compile(
    r"Timeout|Connect(ion)?Error|RateLimit|ServiceUnavailable|ServerDisconnected"
    r"|^(NetworkError|RemoteProtocolError|IncompleteRead|ClientPayloadError)$"
    r"|^(URLError|gaierror|ChunkedEncodingError|ConnectionClosedError)$"
)
_DATA_TYPE = re.compile(r"^(Value|Lookup|Type|Attribute|Assertion)Error$|Pars|FinishReason")
_FATAL_TYPE = re.compile(r"Authentication|PermissionDenied|ModelNotFound|BudgetExceeded")
_FATAL_TEXT = re.compile(
    r"insufficient_quota|credit balance is too low|model_not_found"
    r"|invalid model|not a valid model|API key (not valid|expired)|API usage limits"
    # Gemini says this of its limits for a minute too, and then points to its page on them.
    r"|exceeded your current quota(?!.*(rate-limit|RESOURCE_EXHAUSTED))",
    re.IGNORECASE | re.DOTALL,
)
_FILTERED = re.compile(
    r"content_filter|content_policy|content management policy|input was flagged|invalid_prompt"
)
_OTHER_LOOP = re.compile(r"Event loop is closed|(bound|attached) to a different (event )?loop")
_WAIT_IN_TEXT = re.compile(
    r"""(?:retryDelay['"]: ?['"]|(?:try again|retry) (?:in|after) )((?:[\d.]+ ?(?:ms|[hms]))+)""",
    re.IGNORECASE,
)
_WAIT_HEADERS = {"retry-after-ms": "ms", "x-amz-retry-after": "ms", "retry-after": "s"}
# A long Retry-After from a model ends the run. A tool's is shortened, so that it cannot.
_MAX_TOOL_RETRY_AFTER = 15
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_MODEL_LIBRARIES = re.compile(
    r"openai|anthropic|litellm|dspy|google\.genai|ollama|openrouter|textopt_"
    r"|langchain_(?!core|community)"
)
_STATUS_NAMES = ("status_code", "status", "code")


class Fault(enum.Enum):
    SYSTEM = "the row fails"
    TRANSIENT = "the call is tried again"
    FATAL = "the run ends"


class Diagnosis(NamedTuple):
    """What the engine needs to know of an error in a rollout or a reflection.

    Attributes:
        is_refusal: A server answered with a 4xx status, because of the row or of the account.
        is_denial: A model's server may have denied access. That is fatal if no row succeeds.
        is_local: The error is transient, but arose in the system's own code or in one of its tools.
        is_about_data: It is of a type that parsing raises, such as `ValueError` or `KeyError`.
        is_rate_limit: The provider asked for fewer requests.
        retry_after: The seconds that it asked us to wait.
    """

    fault: Fault
    is_refusal: bool = False
    is_denial: bool = False
    is_local: bool = False
    is_about_data: bool = False
    is_rate_limit: bool = False
    retry_after: float | None = None


def diagnose(error: BaseException) -> Diagnosis:
    """Classify an error, and allow for whether a model, a tool or the system itself raised it."""
    if isinstance(known := getattr(error, "diagnosis", None), Diagnosis):  # made on a worker
        return known
    fault, links = classify(error), list(_chain(error))
    status = next(filter(None, map(_status, links)), None)
    urls = list(filter(None, map(_url, links)))
    from_model = any(_MODEL_LIBRARIES.match(type(link).__module__) for link in links) or any(
        map(MODEL_PATH.search, urls)
    )
    if fault is Fault.TRANSIENT:
        from_tool, wait = bool(urls and status) and not from_model, retry_after(error)
        is_local = (type(error) is TimeoutError and not from_model) or (from_tool and status != 429)
        return Diagnosis(
            fault,
            is_local=is_local,
            is_rate_limit=status == 429 or "RateLimit" in type(error).__name__,
            retry_after=min(wait, _MAX_TOOL_RETRY_AFTER) if wait and from_tool else wait,
        )
    if fault is Fault.SYSTEM:
        is_about_data = any(_DATA_TYPE.search(kind.__name__) for kind in type(error).__mro__)
        return Diagnosis(fault, is_refusal=bool(status), is_about_data=is_about_data and not status)
    # A model's gateway answers 403 or 404 to a single request too, and a tool answers anything.
    text = " ".join(map(_text, links)).lower()
    is_unexplained = status == 403 or (status == 404 and "model" not in text)
    is_ambiguous = is_unexplained and not _FATAL_TEXT.search(text)
    if (from_model and not is_ambiguous) or any(isinstance(x, SetupError) for x in links):
        return Diagnosis(fault)
    return Diagnosis(Fault.SYSTEM, is_refusal=True, is_denial=from_model or not urls)


def error_type(error: BaseException) -> str:
    """The class and the HTTP status, for the log. The message could quote a row or a key."""
    status = next(filter(None, map(_status, _chain(error))), None)
    return type(error).__name__ + (f" (HTTP {status})" if status else "")


def is_filtered(error: BaseException) -> bool:
    """Whether a provider's moderation refused the request for its content."""
    return any(_FILTERED.search(_text(link)) for link in _chain(error))


def classify(error: BaseException) -> Fault:
    """What an error from a service means, going by its status, its type and its text."""
    for link in _chain(error):
        if isinstance(link, SetupError):
            return Fault.FATAL
        if isinstance(link, subprocess.TimeoutExpired | multiprocessing.TimeoutError):
            return Fault.SYSTEM
        status = _status(link)
        types = [kind.__name__ for kind in type(link).__mro__]
        if status in (400, 403) and is_filtered(link):
            return Fault.SYSTEM
        if status in (401, 402, 403) or (status and _FATAL_TEXT.search(_text(link))):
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
        if isinstance(link, RuntimeError) and _OTHER_LOOP.search(str(link)):  # a stale connection
            return Fault.TRANSIENT
    return Fault.SYSTEM


def retry_after(error: BaseException) -> float | None:
    """The seconds that the provider asked us to wait, if it did."""
    for link in _chain(error):
        if isinstance(seconds := getattr(link, "retry_after", None), int | float):
            return seconds
        headers = _headers(link)
        for name, unit in _WAIT_HEADERS.items():
            if name in headers and (seconds := _seconds(headers[name], unit)) is not None:
                return seconds
        if found := _WAIT_IN_TEXT.search(str(link)):
            parts = re.findall(r"(\d+(?:\.\d+)?) ?(ms|[hms])", found[1].lower())
            return sum(float(number) * _SECONDS[unit] for number, unit in parts)
    return None


def _text(error: BaseException) -> str:
    """OpenAI's SDK leaves the error's code out of its message."""
    return f"{error} {getattr(error, 'code', '')}"


def _headers(error: BaseException) -> dict[str, str]:
    response = getattr(error, "response", None)
    found = [getattr(each, "headers", None) for each in (error, response)]
    found.append(getattr(error, "litellm_response_headers", None))
    if isinstance(response, dict):  # botocore
        found.append(response.get("ResponseMetadata", {}).get("HTTPHeaders"))
    return {
        name.lower(): str(value)
        for headers in found
        if headers and hasattr(headers, "items")
        for name, value in headers.items()
    }


def _seconds(header: str, unit: str) -> float | None:
    from email.utils import mktime_tz, parsedate_tz

    if date := parsedate_tz(header):
        with suppress(ValueError, OverflowError):
            return mktime_tz(date) - time.time()
    return float(header) * _SECONDS[unit] if re.fullmatch(r"\d+(\.\d+)?", header.strip()) else None


def _status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    found = [getattr(each, name, None) for each in (error, response) for name in _STATUS_NAMES]
    if isinstance(response, dict):  # botocore, which has only a code for an error in a stream
        found.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
        found.append(status_of(response["Error"]) if "Error" in response else None)
    if error.args and isinstance(error.args[0], dict):  # LangChain, on an error inside a 200
        found.append(error.args[0].get("code"))
    return next((each for each in found if isinstance(each, int) and 400 <= each < 600), None)


def _url(error: BaseException) -> str | None:
    """Where the request went, as httpx, requests, aiohttp and urllib each tell it."""
    for name in ("request", "response", "request_info", None):
        with suppress(AttributeError, RuntimeError, KeyError):
            if url := (getattr(error, name) if name else error).url:  # type: ignore[union-attr]
                return str(url).partition("?")[0]
    return None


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
