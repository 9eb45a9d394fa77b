"""Observes the requests that a rollout, a metric or a reflection sends to a model.

It wraps the HTTP clients under the providers' SDKs, as tracing libraries do, so it sees a call
whichever framework makes it. Outside a run, the wrappers do nothing.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

from textopt_core.engine.providers.connections import close_the_copy_too, request_on_a_copy
from textopt_core.engine.providers.failures import Fault, diagnose
from textopt_core.engine.providers.private_apis import RETRY_WRAPPERS
from textopt_core.engine.providers.responses import (
    ModelReply,
    requested_model,
    status_of,
)
from textopt_core.errors import TextoptError
from textopt_core.protocols.usage import METER, ModelCall

# The last failed model request of the current block, with the number of model calls before it.
_OUTAGE: ContextVar[list[tuple[int, Exception]] | None] = ContextVar("textopt_outage", default=None)
_BEDROCK_HEADERS = {
    "inputTokens": "x-amzn-bedrock-input-token-count",
    "outputTokens": "x-amzn-bedrock-output-token-count",
    "cacheReadInputTokens": "x-amzn-bedrock-cache-read-input-token-count",
    "cacheWriteInputTokens": "x-amzn-bedrock-cache-write-input-token-count",
}


class ModelRequestError(TextoptError):
    """A request to a model failed, and the code that sent it went on without an answer."""

    def __init__(self, response: Any) -> None:
        super().__init__(f"HTTP {response.status_code} {response.text}")
        self.response = response


class RaiseOutages:
    """At the end of the block, raises any provider's outage that the code inside it caught.

    An outage is ignored if a model answered after it.
    """

    def __enter__(self) -> None:
        self._outer = _OUTAGE.set([])

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            # The user's code may raise an error of its own in place of the provider's.
            if not kind or (isinstance(error, Exception) and diagnose(error).fault is Fault.SYSTEM):
                raise_outage()
        finally:
            _OUTAGE.reset(self._outer)


def raise_outage() -> None:
    for calls_before, error in _OUTAGE.get() or ():
        if len(METER.get() or ()) == calls_before:
            raise error


@cache
def observe_http_clients() -> None:
    """Wrap each client now, or else when it is imported."""
    import wrapt

    def wrap(name: str, wrapper: Callable[..., Any], module: Any) -> None:
        with suppress(AttributeError):  # a release that lacks the name must still import
            wrapt.wrap_function_wrapper(module, name, wrapper)

    for module, name, wrapper in (
        ("httpx", "Client.send", _httpx_send),
        ("httpx", "AsyncClient.send", _httpx_send_async),
        ("httpx2", "Client.send", _httpx_send),
        ("httpx2", "AsyncClient.send", _httpx_send_async),
        ("httpcore", "AsyncConnectionPool.handle_async_request", request_on_a_copy),
        ("httpcore", "AsyncConnectionPool.aclose", close_the_copy_too),
        ("httpcore2", "AsyncConnectionPool.handle_async_request", request_on_a_copy),
        ("httpcore2", "AsyncConnectionPool.aclose", close_the_copy_too),
        ("requests", "Session.send", _requests_send),
        ("aiohttp", "ClientResponse.read", _aiohttp_read),
        ("botocore.httpsession", "URLLib3Session.send", _botocore_send),
        ("concurrent.futures.thread", "ThreadPoolExecutor.submit", _submit_with_meter),
        ("textopt_core.utils.calling", "DaemonThreads.submit", _submit_with_meter),
        ("threading", "Thread.start", _start_with_meter),
        *RETRY_WRAPPERS,
    ):
        wrapt.register_post_import_hook(partial(wrap, name, wrapper), module)


def _httpx_send(send: Any, client: Any, args: Any, kwargs: Any) -> Any:
    if not (model := _model_of(request := _request_in(args, kwargs))):
        return send(*args, **kwargs)
    with _recording_failure():
        response = send(*args, **kwargs | {"stream": False})
    return _charge_and_check(model, request, response)


async def _httpx_send_async(send: Any, client: Any, args: Any, kwargs: Any) -> Any:
    if not (model := _model_of(request := _request_in(args, kwargs))):
        return await send(*args, **kwargs)
    with _recording_failure():
        response = await send(*args, **kwargs | {"stream": False})
    return _charge_and_check(model, request, response)


def _charge_and_check(model: str, request: Any, response: Any) -> Any:
    """Charge a reply. One that reports an error with status 200 is given that error's status.

    The SDK then raises its usual exception. A stream has been read to its end by now, because its
    usage and its errors come last.
    """
    if response.is_success and (error := _charge(model, request, response.content).error()):
        response = type(response)(status_of(error) or 502, json={"error": error}, request=request)
    if response.is_error:
        response.headers["x-should-retry"] = "false"  # SDKs made by Stainless obey this
        _record_failure(ModelRequestError(response))
    return response


def _requests_send(send: Any, session: Any, args: Any, kwargs: Any) -> Any:
    response = send(*args, **kwargs)
    if response.ok and (model := _model_of(request := _request_in(args, kwargs))):
        _charge(model, request, response.content)
    return response


async def _aiohttp_read(read: Any, response: Any, args: Any, kwargs: Any) -> Any:
    """This sees only the URL of the request, which is where Gemini's SDK names the model."""
    body = await read(*args, **kwargs)
    is_new = response.ok and not hasattr(response, "textopt_seen")
    if is_new and (model := _model_of(response.request_info)):
        response.textopt_seen = True
        _charge(model, response.request_info, body)
    return body


def _botocore_send(send: Any, session: Any, args: Any, kwargs: Any) -> Any:
    response = send(*args, **kwargs)
    if response.status_code == 200 and (model := _model_of(request := _request_in(args, kwargs))):
        if request.stream_output:  # the body is the caller's to read
            given = response.headers
            usage = {k: int(given[name]) for k, name in _BEDROCK_HEADERS.items() if name in given}
            _charge(model, request, json.dumps({"usage": usage}).encode())
        else:
            _charge(model, request, response.content)
    return response


def _request_in(args: Any, kwargs: Any) -> Any:
    return args[0] if args else kwargs["request"]


def _url(request: Any) -> str:
    return str(request.url).partition("?")[0]


def _model_of(request: Any) -> str | None:
    if METER.get() is None or request.method != "POST":
        return None
    try:
        body = getattr(request, "body", None) or getattr(request, "content", None)
    except RuntimeError:  # httpx is streaming an upload
        body = None
    return requested_model(_url(request), body)


def _charge(model: str, request: Any, body: bytes) -> ModelReply:
    reply, sent = ModelReply(body, _url(request)), int(request.headers.get("Content-Length", 0))
    if (call := reply.call(model, sent)) and (meter := METER.get()) is not None:
        meter.append(call)
    return reply


@contextmanager
def _recording_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _record_failure(error)
        raise


def _record_failure(error: Exception) -> None:
    if (outage := _OUTAGE.get()) is not None and diagnose(error).fault is not Fault.SYSTEM:
        outage[:] = [(len(METER.get() or ()), error)]


def _submit_with_meter(submit: Any, pool: Any, args: Any, kwargs: Any) -> Any:
    """Wraps a thread pool's `submit`. The job gets the meter, and a new worker does not."""
    if (meter := METER.get()) is None or not args:
        return submit(*args, **kwargs)
    return _with_meter(None, submit, partial(_with_meter, meter, args[0]), *args[1:], **kwargs)


def _start_with_meter(start: Any, thread: Any, args: Any, kwargs: Any) -> Any:
    """Wraps `Thread.start`."""
    if (meter := METER.get()) is not None:
        thread.run = partial(_with_meter, meter, thread.run)
    return start(*args, **kwargs)


def _with_meter(
    meter: list[ModelCall] | None, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    outer = METER.set(meter)
    try:
        return function(*args, **kwargs)
    finally:
        METER.reset(outer)
