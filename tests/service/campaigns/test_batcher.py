import asyncio
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from msgspec.structs import replace

from bcorle_core.errors import Overloaded, PolicyFailed
from bcorle_service.campaigns import batcher as batcher_module
from bcorle_service.campaigns.batcher import VisitBatcher
from bcorle_service.campaigns.loaded_policy import Visit
from bcorle_service.campaigns.utilization import UtilizationMeter


def run_batcher(requests, limit=100, loop_iterations=0):
    """Submits (version, users) requests `loop_iterations` apart. Returns the batches and each request's result."""
    batches, results = [], {}

    async def decide_visits(version, visits):
        batches.append((version, "".join(visit.user_id for visit in visits)))
        await asyncio.sleep(0)
        if "!" in batches[-1][1]:
            raise ValueError("a fault")
        return [None if visit.user_id == "?" else visit.user_id for visit in visits]

    async def main():
        batcher = VisitBatcher(decide_visits, limit, "default")
        for version, users in requests:
            batcher.check_capacity()
            visits = [Visit(user, b"", (), None) for user in users]
            batcher.submit_visits(version, visits, 10, lambda result, users=users: results.update({users: result}))
            for _ in range(loop_iterations):
                await asyncio.sleep(0)
        await batcher.drain_queue()

    asyncio.run(main())
    return batches, results


def test_waiting_requests_share_a_batch_of_one_version_and_each_gets_its_own_results():
    batches, results = run_batcher([("v1", "ab"), ("v1", "c"), ("v2", "de"), ("v2", "")])
    assert batches == [("v1", "abc"), ("v2", "de")]
    assert results == {users: list(users) for users in ("ab", "c", "de", "")}


def test_the_first_request_of_a_burst_is_batched_with_the_others():
    assert run_batcher([("v1", user) for user in "abcd"], loop_iterations=1)[0] == [("v1", "abcd")]


@pytest.mark.parametrize("bad", "!?")
def test_a_failing_request_does_not_fail_the_others_in_its_batch(bad):
    _, results = run_batcher([("v1", "a"), ("v1", bad), ("v1", "b")])
    assert isinstance(results.pop(bad), PolicyFailed)
    assert results == {"a": ["a"], "b": ["b"]}


def trace_split_queue(user_ids, utilization=1.0):
    """Submits one request per id at once. Returns ("start" or "end", user ids) for each batch, in order of time."""
    events = []

    async def decide_visits(_, visits):
        batch_user_ids = [visit.user_id for visit in visits]
        events.append(("start", batch_user_ids))
        for _ in range(10):
            await asyncio.sleep(0)
        events.append(("end", batch_user_ids))
        return batch_user_ids

    async def submit_requests():
        batcher, results = VisitBatcher(decide_visits, 1000, "default", split_queue=True), []
        for user_id in user_ids:
            batcher.submit_visits("v1", [Visit(user_id, b"", (), None)], 10, results.extend)
        await batcher.drain_queue()
        assert results == user_ids

    with patch.object(UtilizationMeter, "measure_utilization", return_value=utilization):
        asyncio.run(submit_requests())
    return events


def test_a_long_queue_forms_two_concurrent_batches_and_a_short_queue_forms_one():
    user_ids = list(map(str, range(64)))
    first, second = user_ids[:32], user_ids[32:]
    assert trace_split_queue(user_ids) == [("start", first), ("start", second), ("end", first), ("end", second)]
    assert trace_split_queue(first) == [("start", first), ("end", first)]


def test_a_very_long_queue_has_three_batches_in_flight():
    events = trace_split_queue(list(map(str, range(800))))
    assert [(kind, len(user_ids)) for kind, user_ids in events[:4]] == [*[("start", 200)] * 3, ("end", 200)]


def test_a_long_queue_is_not_split_at_low_cpu_utilization():
    user_ids = list(map(str, range(64)))
    assert trace_split_queue(user_ids, 0.5) == [("start", user_ids), ("end", user_ids)]


def test_batches_with_a_common_user_run_sequentially():
    user_ids = [*map(str, range(63)), "0"]
    first, second = user_ids[:32], user_ids[32:]
    assert trace_split_queue(user_ids) == [("start", first), ("end", first), ("start", second), ("end", second)]


def test_a_batch_is_scored_after_the_next_batch_has_started_its_read():
    events = []

    async def decide_visits(_, visits):
        events.append(f"read {len(visits)}")
        if len(visits) == 1:
            batcher.submit_visits("v1", [Visit(str(index), b"", (), None) for index in range(40)], 10, list)
        await batcher.yield_to_other_batch()
        events.append(f"score {len(visits)}")
        return visits

    async def submit_request():
        batcher.submit_visits("v1", [Visit("first", b"", (), None)], 10, list)
        while len(events) < 4:
            await batcher.drain_queue()

    batcher = VisitBatcher(decide_visits, 1000, "default")
    asyncio.run(submit_request())
    assert events == ["read 1", "read 40", "score 1", "score 40"]


def test_only_requests_older_than_the_queue_timeout_are_rejected(monkeypatch):
    timestamps = iter([0.0, 0.5, 1.5])
    monkeypatch.setattr(batcher_module, "time", SimpleNamespace(monotonic=lambda: next(timestamps, 3.0)))
    batches, results = run_batcher([("v1", user_id) for user_id in "abc"])
    assert batches == [("v1", "c")]
    assert [type(results[user_id]) for user_id in "abc"] == [Overloaded, Overloaded, list]


def test_a_full_queue_rejects_immediately():
    with pytest.raises(Overloaded):
        run_batcher([("v1", "abc"), ("v1", "d")], limit=3)


def test_each_visit_of_a_user_in_one_request_has_its_own_idempotency_key(sqlite_harness):
    replica, results = sqlite_harness.create_replica(), []

    async def send_request():
        visits = replica.parse_visits([("u", 0), ("u", 1)], idempotency_key=b"k")
        replica.runtime.batcher.submit_visits(replica.campaign.loaded_policy, visits, 0, results.append)
        await replica.runtime.batcher.drain_queue()

    sqlite_harness.run_concurrently(send_request(), send_request())
    assert [decision.day for decision in results[0]] == [0, 1]
    assert results[1] == [replace(decision, repeated=True) for decision in results[0]]
