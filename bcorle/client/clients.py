"""`Client` and `AsyncClient`. They differ only in how they send and wait; the logic is in the sibling modules."""

import asyncio
import functools
import inspect
import itertools
import time
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Self, cast, get_args

import httpx

from bcorle.client import operations
from bcorle.client.batching import DecisionBatcher
from bcorle.client.encoding import encode_path_segment
from bcorle.client.operations import Operation
from bcorle.client.retries import RETRYABLE_STATUSES, compute_retry_delay, parse_response
from bcorle_core.errors import InputError


class _BaseClient[HttpClient: (httpx.Client, httpx.AsyncClient)]:
    _http_client_type: type[HttpClient]

    def __init__(
        self,
        url: str,
        api_key: str | None = None,
        *,
        admin_key: str | None = None,
        campaign: str | None = None,
        timeout: float = 10.0,
        max_retries: int = 5,
        **httpx_options: Any,
    ) -> None:
        """
        Args:
            url: The service's base URL, such as "http://127.0.0.1:8000".
            api_key: The key for decisions, outcomes and user look-ups.
            admin_key: The key for the admin routes. Default: `api_key`.
            campaign: The campaign's name. Default: the service's only campaign, or `default`.
            timeout: Seconds that one attempt waits to connect, to write or to read.
            max_retries: Retries after a 502, 503, 504, timeout or connection error.
            httpx_options: Passed to httpx, for example `verify`, `proxy` or `trust_env`.
        """
        if not url.lower().startswith(("http://", "https://")):
            raise InputError("`url` must start with http:// or https://.")
        self._api_key = _parse_header_value(api_key, "api_key")
        self._admin_key = _parse_header_value(admin_key, "admin_key") or self._api_key
        self._campaign_prefix = "" if campaign is None else f"campaigns/{encode_path_segment(campaign)}/"
        self._base_url, self._max_retries = url.rstrip("/") + "/", max_retries
        self._http: HttpClient = self._http_client_type(timeout=timeout, **httpx_options)

    def _build_request(self, operation: Operation[Any]) -> httpx.Request:
        key, area = (self._admin_key, "admin/") if operation.path.startswith("admin/") else (self._api_key, "")
        if not key:
            raise InputError(f"/v1/{operation.path} needs a key. Give the client `api_key` or `admin_key`.")
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        if idempotency_key := _parse_header_value(operation.idempotency_key, "idempotency_key"):
            headers["Idempotency-Key"] = idempotency_key
        query = {name: value for name, value in operation.query.items() if value is not None}
        prefix = self._campaign_prefix if operation.has_campaign else ""
        path = f"v1/{area}{prefix}{operation.path.removeprefix(area)}"
        url = _parse_url(self._base_url + path)
        return self._http.build_request(
            operation.method, url, params=query or None, headers=headers, content=operation.body
        )


@functools.lru_cache(maxsize=256)
def _parse_url(url: str) -> httpx.URL:
    """Given a relative path, httpx parses three URLs per request, which is a quarter of the client's CPU time."""
    return httpx.URL(url)


def _parse_header_value(value: str | None, parameter: str) -> str:
    """Strips the newline of a key that was read from a file. httpx's own error would quote the key."""
    value = (value or "").strip()
    if not (value.isascii() and value.isprintable()):
        raise InputError(f"`{parameter}` must be printable ASCII.")
    return value


def _copy_signature[F: Callable[..., Any]](method: F, build_operation: Callable[..., Any]) -> F:
    """Makes `help()` show the operation's parameters and its result type."""
    signature = inspect.signature(build_operation)
    self_parameter = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    functools.update_wrapper(method, build_operation)
    method.__signature__ = signature.replace(  # type: ignore[attr-defined]
        parameters=[self_parameter, *signature.parameters.values()],
        return_annotation=get_args(signature.return_annotation)[0],
    )
    return method


def _make_method[**P, T](build_operation: Callable[P, Operation[T]]) -> Callable[Concatenate[Client, P], T]:
    def send_operation(self: Client, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        operation = build_operation(*arguments, **keywords)
        return parse_response(operation, self._send_with_retries(self._build_request(operation)))

    return _copy_signature(send_operation, build_operation)


def _make_async_method[**P, T](
    build_operation: Callable[P, Operation[T]],
) -> Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]]:
    async def send_operation(self: AsyncClient, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        operation = build_operation(*arguments, **keywords)
        if operation.is_batchable and (decision := await self._batcher.request_decision(operation.body or b"")):
            return cast("T", decision)
        return await self._send_operation(operation)

    return _copy_signature(send_operation, build_operation)


class Client(_BaseClient[httpx.Client]):
    """A client of the HTTP API. It pools connections and is thread-safe. Use it in `with`, or call `close`."""

    _http_client_type = httpx.Client

    request_decision = _make_method(operations.request_decision)
    request_decisions = _make_method(operations.request_decisions)
    preview_decision = _make_method(operations.preview_decision)
    report_outcome = _make_method(operations.report_outcome)
    report_outcomes = _make_method(operations.report_outcomes)
    get_user = _make_method(operations.get_user)
    get_budget = _make_method(operations.get_budget)
    update_budget = _make_method(operations.update_budget)
    get_rollout = _make_method(operations.get_rollout)
    update_rollout = _make_method(operations.update_rollout)
    get_stats = _make_method(operations.get_stats)
    get_spend = _make_method(operations.get_spend)
    get_reward_curve = _make_method(operations.get_reward_curve)
    list_changes = _make_method(operations.list_changes)
    list_campaigns = _make_method(operations.list_campaigns)
    get_policy = _make_method(operations.get_policy)
    switch_policy = _make_method(operations.switch_policy)
    get_lift = _make_method(operations.get_lift)
    delete_user = _make_method(operations.delete_user)

    def _send_with_retries(self, request: httpx.Request) -> httpx.Response:
        retry_counts = itertools.count()
        while True:
            try:
                response = self._http.send(request)
            except httpx.TransportError as error:
                time.sleep(compute_retry_delay(error, next(retry_counts), self._max_retries))
                continue
            if response.status_code not in RETRYABLE_STATUSES:
                return response
            time.sleep(compute_retry_delay(response, next(retry_counts), self._max_retries))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_BaseClient[httpx.AsyncClient]):
    """`Client` for asyncio. Use it in `async with`, or await `aclose`.

    Concurrent calls of `request_decision` without an `idempotency_key` share a request.
    """

    _http_client_type = httpx.AsyncClient

    request_decision = _make_async_method(operations.request_decision)
    request_decisions = _make_async_method(operations.request_decisions)
    preview_decision = _make_async_method(operations.preview_decision)
    report_outcome = _make_async_method(operations.report_outcome)
    report_outcomes = _make_async_method(operations.report_outcomes)
    get_user = _make_async_method(operations.get_user)
    get_budget = _make_async_method(operations.get_budget)
    update_budget = _make_async_method(operations.update_budget)
    get_rollout = _make_async_method(operations.get_rollout)
    update_rollout = _make_async_method(operations.update_rollout)
    get_stats = _make_async_method(operations.get_stats)
    get_spend = _make_async_method(operations.get_spend)
    get_reward_curve = _make_async_method(operations.get_reward_curve)
    list_changes = _make_async_method(operations.list_changes)
    list_campaigns = _make_async_method(operations.list_campaigns)
    get_policy = _make_async_method(operations.get_policy)
    switch_policy = _make_async_method(operations.switch_policy)
    get_lift = _make_async_method(operations.get_lift)
    delete_user = _make_async_method(operations.delete_user)

    @functools.cached_property
    def _batcher(self) -> DecisionBatcher:
        return DecisionBatcher(self._send_operation)

    async def _send_operation[T](self, operation: Operation[T]) -> T:
        return parse_response(operation, await self._send_with_retries(self._build_request(operation)))

    async def _send_with_retries(self, request: httpx.Request) -> httpx.Response:
        retry_counts = itertools.count()
        while True:
            try:
                response = await self._http.send(request)
            except httpx.TransportError as error:
                await asyncio.sleep(compute_retry_delay(error, next(retry_counts), self._max_retries))
                continue
            if response.status_code not in RETRYABLE_STATUSES:
                return response
            await asyncio.sleep(compute_retry_delay(response, next(retry_counts), self._max_retries))

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
