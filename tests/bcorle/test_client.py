import asyncio
import datetime as dt
import inspect
import time
from decimal import Decimal
from email.utils import formatdate

import httpx
import numpy as np
import pandas as pd
import pytest

import bcorle
from tests.harness.service import ADMIN_KEY, API_KEY, Server, write_policy

URL = "http://127.0.0.1/coupons"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("client")
    write_policy(directory / "policies")
    with Server(directory / "policies", directory, "--trust-client-time") as running_server:
        yield running_server


class BlockingAdapter:
    """Runs an `AsyncClient`'s methods to completion, so that both clients share each test."""

    def __init__(self, client, runner):
        self.client, self.runner = client, runner

    def __getattr__(self, name):
        method = getattr(self.client, "aclose" if name == "close" else name)
        return lambda *arguments, **keywords: self.runner.run(method(*arguments, **keywords))


@pytest.fixture(params=["sync", "async"])
def make_client(request):
    clients = []

    def create_client(url, api_key=API_KEY, **options):
        client_type = bcorle.Client if request.param == "sync" else bcorle.AsyncClient
        client = client_type(url, api_key, trust_env=False, verify=False, **options)
        clients.append(client if request.param == "sync" else BlockingAdapter(client, runner))
        return clients[-1]

    with asyncio.Runner() as runner:
        yield create_client
        for client in clients:
            client.close()


@pytest.fixture
def delays(monkeypatch):
    """Records each retry delay instead of waiting."""
    recorded_delays = []

    async def record_delay(seconds):
        recorded_delays.append(seconds)

    monkeypatch.setattr(time, "sleep", recorded_delays.append)
    monkeypatch.setattr(asyncio, "sleep", record_delay)
    return recorded_delays


def make_transport(requests, *outcomes):
    """Returns or raises each outcome in turn, and then repeats the last."""

    def handle_request(request):
        outcome = outcomes[min(len(requests), len(outcomes) - 1)]
        requests.append(request)
        if isinstance(outcome, Exception):
            raise outcome
        return httpx.Response(outcome.status_code, headers=outcome.headers, content=outcome.content)

    return httpx.MockTransport(handle_request)


def test_decisions_and_user_lookup(server, make_client, request):
    client, user_id = make_client(server.url, f"{API_KEY}\n"), request.node.name
    timestamp = dt.datetime(2026, 3, 2, 12, tzinfo=dt.UTC)
    decision = client.request_decision(user_id, {"age": 31}, timestamp=timestamp)
    assert isinstance(decision, bcorle.Decision) and decision.amount >= 0.5 and not decision.repeated
    other_ids = ["a/b?c#d%20 é", "..", ".", "a//b/"]
    visits = [{"user_id": visitor_id, "timestamp": timestamp} for visitor_id in [user_id, *other_ids]]
    repeated, *other_decisions = client.request_decisions(iter(visits))
    assert (repeated.decision_id, repeated.repeated) == (decision.decision_id, True)
    for other_id, other_decision in zip(other_ids, other_decisions, strict=True):
        user = client.get_user(other_id, episode=0)
        assert (user.user_id, user.spent) == (other_id, other_decision.amount)


def test_features_accept_numpy_pandas_and_decimal_values(server, make_client):
    client, timestamp = make_client(server.url), pd.Timestamp("2026-03-02T12:00:00")
    for features in (
        {"age": np.int64(31), "member": np.True_, "city": pd.NA},
        {"age": Decimal("31.5"), "city": float("nan")},
        pd.Series({"age": 31, "city": "Hangzhou"}),
    ):
        assert client.request_decision("typed", features, timestamp=timestamp).amount >= 0.5


def test_admin_routes(server, make_client):
    client = make_client(server.url, admin_key=ADMIN_KEY)
    assert client.update_budget(average=np.float32(3), total=10_000).total == 10_000
    assert client.update_budget(average=2.5, dry_run=True).average == 2.5
    assert client.update_budget(total=None).total is None and client.get_budget().average == 3
    assert client.update_rollout(holdout=0.1).holdout == client.get_rollout().holdout == 0.1
    assert client.list_changes(limit=1)[0].new["holdout"] == 0.1
    assert client.update_rollout(holdout=0).holdout == 0
    assert client.get_stats(episode=-1).decisions == 0 and len(client.get_reward_curve().flat) == 13


def test_errors_are_typed(server, make_client):
    client = make_client(server.url)
    with pytest.raises(bcorle.InputError, match="age"):
        client.request_decision("u1", {"age": "old"})
    with pytest.raises(bcorle.Unauthorized):
        client.get_budget()
    with pytest.raises(bcorle.TooLarge):
        client.request_decision("u1", {"city": "x" * 2**20})
    with pytest.raises(bcorle.InputError, match="finite"):
        client.update_budget(total=float("nan"))
    with pytest.raises(bcorle.InputError, match="`url`"):
        make_client("localhost:8000")


def test_retries_honor_retry_after_and_keep_the_idempotency_key(server, make_client, delays):
    reply, requests = server.request_decision("retried", day=0), []
    transport = make_transport(
        requests,
        httpx.Response(503, headers={"Retry-After": "3"}),
        httpx.ReadTimeout("timed out"),
        httpx.Response(503, headers={"Retry-After": formatdate(time.time() + 55, usegmt=True)}),
        httpx.Response(200, json=reply),
    )
    client = make_client(URL, transport=transport)
    assert client.request_decision("retried").decision_id == reply["decision_id"]
    assert len(delays) == 3 and 3 <= delays[0] < 3.2 and 0.2 <= delays[1] <= 0.4 and delays[2] > 5
    client.request_decision("retried")
    *retried_keys, next_key = (request.headers["Idempotency-Key"] for request in requests)
    assert len(set(retried_keys)) == 1 and next_key not in retried_keys
    assert str(requests[0].url) == f"{URL}/v1/decisions"


@pytest.mark.parametrize(
    ("response", "error_type", "expected_attempts"),
    [
        (httpx.Response(503, json={"detail": "Backlog is full."}), bcorle.Unavailable, 3),
        (httpx.Response(503, headers={"Retry-After": "3600"}), bcorle.Unavailable, 1),
        (httpx.Response(422, json={"detail": "Invalid."}), bcorle.InputError, 1),
        (httpx.Response(200, text="<html>"), bcorle.BcorleError, 1),
    ],
)
def test_retries_are_bounded(make_client, delays, response, error_type, expected_attempts):
    requests = []
    with pytest.raises(error_type):
        make_client(URL, transport=make_transport(requests, response), max_retries=2).request_decision("u1")
    assert (len(requests), len(delays)) == (expected_attempts, expected_attempts - 1)


def run_concurrent_calls(url, make_calls, **options):
    """Returns each call's result or exception, and the path of each request that was sent."""
    paths = []

    async def record_path(request):
        paths.append(request.url.path.removeprefix("/v1/"))

    async def gather_results():
        hooks = {"request": [record_path]}
        async with bcorle.AsyncClient(url, API_KEY, trust_env=False, event_hooks=hooks, **options) as client:
            results = await asyncio.gather(*make_calls(client), return_exceptions=True)
            async with asyncio.timeout(10):  # no batch outlives its calls
                await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)
            return results

    return asyncio.run(gather_results()), paths


def test_concurrent_decisions_share_requests_unless_they_have_a_key(server):
    user_ids = [f"shared-{index}" for index in range(250)]
    decisions, paths = run_concurrent_calls(
        server.url,
        lambda client: [*map(client.request_decision, user_ids), client.request_decision("own", idempotency_key="k")],
    )
    assert [decision.user_id for decision in decisions] == [*user_ids, "own"]
    assert sorted(paths) == ["decisions", "decisions/batch", "decisions/batch"]


def test_an_invalid_visit_fails_only_its_own_call(server):
    (before, invalid, after), _ = run_concurrent_calls(
        server.url,
        lambda client: [client.request_decision(f"aged-{age}", {"age": age}) for age in (30, "old", 40)],
    )
    assert isinstance(invalid, bcorle.InputError) and "visits" not in str(invalid)
    assert [(x.user_id, x.repeated) for x in (before, after)] == [("aged-30", False), ("aged-40", False)]


def test_a_batch_is_retried_with_one_key_and_its_failure_reaches_every_call():
    requests = []
    results, _ = run_concurrent_calls(
        URL,
        lambda client: map(client.request_decision, "ab"),
        transport=make_transport(requests, httpx.Response(503)),
        max_retries=1,
    )
    assert [type(result) for result in results] == [bcorle.Unavailable] * 2
    assert len(requests) == 2 and len({request.headers["Idempotency-Key"] for request in requests}) == 1


def test_a_batch_is_not_retried_after_all_of_its_calls_are_cancelled():
    results, paths = run_concurrent_calls(
        URL,
        lambda client: [asyncio.wait_for(client.request_decision(user_id), 0.05) for user_id in "ab"],
        transport=make_transport([], httpx.Response(503, headers={"Retry-After": "30"})),
    )
    assert [type(result) for result in results] == [TimeoutError] * 2 and len(paths) == 1


def test_both_clients_have_the_same_methods_and_signatures():
    sync_signatures, async_signatures = (
        {
            name: inspect.signature(method)
            for name, method in vars(client_type).items()
            if hasattr(method, "__wrapped__")
        }
        for client_type in (bcorle.Client, bcorle.AsyncClient)
    )
    assert sync_signatures == async_signatures
    assert sync_signatures["request_decision"].return_annotation is bcorle.Decision
