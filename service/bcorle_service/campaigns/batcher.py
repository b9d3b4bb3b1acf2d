"""Dynamic batching without a timer: the requests that arrive while a batch is in flight form the next batch."""

import asyncio
import logging
import math
import time
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Sequence
from operator import attrgetter
from typing import Any, Protocol

from msgspec import Struct
from msgspec.structs import replace

from bcorle_core.errors import Overloaded, PolicyFailed, Unavailable
from bcorle_service.campaigns.formatting import Decision
from bcorle_service.campaigns.loaded_policy import LoadedPolicy, Visit
from bcorle_service.campaigns.utilization import UtilizationMeter
from bcorle_service.logs import log_event, logger
from bcorle_service.metrics import get_campaign_metrics

MAX_QUEUE_BYTES = 128 * 2**20
_MAX_QUEUE_SECONDS = 2.0
_MAX_BATCH_ITEMS = 4000
_MAX_BATCH_BYTES = 8 * 2**20
# The queue length from which a first, second and third batch start. Each uses the CPU while the others await the store.
_MIN_BATCH_ITEMS = (1, 24, 100, math.inf)
# Below this CPU utilization the store's fsync is the bottleneck, and a split would double the number of fsyncs.
_MIN_SPLIT_UTILIZATION = 0.66
_LARGE_BATCH_ITEMS = 200  # at this size a batch's fixed cost is a small share

type ResultCallback[Result] = Callable[[list[Result] | Unavailable], None]


class UserItem(Protocol):
    @property
    def user_id(self) -> str: ...


class _Request(Struct):
    context: Any
    items: Sequence[Any]
    byte_count: int
    enqueue_time: float
    on_result: ResultCallback[Any]


class Batcher[Context, Item: UserItem, Result]:
    """Requests are batched if they have the same context. A result of None fails its request with `PolicyFailed`."""

    def __init__(
        self,
        process_items: Callable[[Context, Sequence[Item]], Awaitable[Sequence[Result | None]]],
        queue_limit: int,
        campaign_name: str,
        split_queue: bool = False,
    ) -> None:
        """With `split_queue`, a long queue forms concurrent batches, even if all of it arrived at once."""
        self._process_items, self._queue_limit, self._campaign_name = process_items, queue_limit, campaign_name
        self._batch_seconds = get_campaign_metrics(campaign_name).batch_seconds
        self._queue: deque[_Request] = deque()
        self._queued_items = self._queued_bytes = self._consumer_count = 0
        self._tasks: set[asyncio.Task[None]] = set()
        self._next_log_time, self._split_queue = 0.0, split_queue
        self._yield_lock, self._utilization_meter = asyncio.Lock(), UtilizationMeter()
        self._active_batches: dict[asyncio.Event, set[str]] = {}
        """The user ids of each batch in flight, keyed by the event that is set when it ends."""

    def check_capacity(self) -> None:
        """Raises `Overloaded`. Call it before parsing a body, so that a rejection is cheap."""
        if self._queued_items >= self._queue_limit or self._queued_bytes >= MAX_QUEUE_BYTES:
            raise Overloaded("The queue is full.")

    def submit_items(
        self, context: Context, items: Sequence[Item], byte_count: int, on_result: ResultCallback[Result]
    ) -> None:
        """`on_result` is called exactly once. `byte_count` is the size of the request."""
        if not items:
            return on_result([])
        self._queue.append(_Request(context, items, byte_count, time.monotonic(), on_result))
        self._queued_items += len(items)
        self._queued_bytes += byte_count
        if self._queued_items >= _MIN_BATCH_ITEMS[self._consumer_count]:
            self._consumer_count += 1
            task = asyncio.create_task(self._consume_queue())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def yield_to_other_batch(self) -> None:
        """Lets the other consumers send their reads or commits, before the caller blocks the event loop.

        The store then works while the caller computes, and that read is not queued behind the caller's fsync.
        """
        if self._consumer_count > 1:
            async with self._yield_lock:  # two callers must not resume in the same iteration
                while self._consumer_count > len(self._active_batches):
                    await asyncio.sleep(0)
                await asyncio.sleep(0)  # uvloop sends buffered writes at the end of an iteration

    async def drain_queue(self) -> None:
        await asyncio.gather(*self._tasks)

    async def _consume_queue(self) -> None:
        try:
            while self._queued_items >= _MIN_BATCH_ITEMS[self._consumer_count - 1]:
                # Yield while requests are still being read from sockets, or a burst's first request is batched alone.
                previous_count = -1
                while previous_count < self._queued_items < _LARGE_BATCH_ITEMS:
                    previous_count = self._queued_items
                    await asyncio.sleep(0)
                if self._queue:
                    await self._process_without_conflicts(self._dequeue_batch())
        finally:
            self._consumer_count -= 1

    def _get_max_batch_items(self) -> int:
        """While the CPU is the bottleneck, a long queue is split, so that no consumer runs out of work."""
        is_long = self._split_queue and self._queued_items >= 2 * _MIN_BATCH_ITEMS[1]
        if not is_long or self._utilization_meter.measure_utilization() < _MIN_SPLIT_UTILIZATION:
            return _MAX_BATCH_ITEMS
        if self._queued_items > _LARGE_BATCH_ITEMS:
            return min(max(self._queued_items // 4, _LARGE_BATCH_ITEMS), _MAX_BATCH_ITEMS)
        return self._queued_items if self._active_batches else self._queued_items // 2

    def _dequeue_batch(self) -> list[_Request]:
        queue, context, batch = self._queue, self._queue[0].context, []
        item_count, byte_count, max_items = 0, 0, self._get_max_batch_items()
        while queue and queue[0].context is context and item_count < max_items and byte_count < _MAX_BATCH_BYTES:
            request = queue.popleft()
            self._queued_items -= len(request.items)
            self._queued_bytes -= request.byte_count
            batch.append(request)
            item_count += len(request.items)
            byte_count += request.byte_count
        return batch

    async def _process_without_conflicts(self, batch: list[_Request]) -> None:
        """Waits for each batch in flight that has any of the same users, since one of the two commits would fail."""
        user_ids, finished = {item.user_id for request in batch for item in request.items}, asyncio.Event()
        predecessors = [event for event, others in self._active_batches.items() if not user_ids.isdisjoint(others)]
        self._active_batches[finished] = user_ids
        try:
            for event in predecessors:
                await event.wait()
            if batch := _reject_expired_requests(batch):
                await self._process_batch(batch)
        finally:
            del self._active_batches[finished]
            finished.set()

    async def _process_batch(self, batch: list[_Request]) -> None:
        try:
            results = await self._process_items(batch[0].context, [item for request in batch for item in request.items])
        except Unavailable as error:
            return self._fail_requests(batch, error)
        except Exception:
            if len(batch) == 1:
                logger.exception("decision_failed")
                batch[0].on_result(PolicyFailed("The request failed; the service's log has the cause."))
            else:  # retry each request separately, to isolate the one that raised
                for request in batch:
                    await self._process_batch([request])
            return
        start, has_failures = 0, None in results
        for request in batch:
            own_results: Any = results[start : start + len(request.items)]
            start += len(own_results)
            if has_failures and None in own_results:
                self._fail_requests([request], PolicyFailed())
            else:
                request.on_result(own_results)
        self._batch_seconds.observe(time.monotonic() - batch[0].enqueue_time)

    def _fail_requests(self, requests: list[_Request], error: Unavailable) -> None:
        if time.monotonic() > self._next_log_time:
            self._next_log_time, name = time.monotonic() + 1, self._campaign_name
            log_event("decisions_unavailable", logging.ERROR, campaign=name, cause=error.cause, detail=str(error))
        for request in requests:
            request.on_result(error)


def _reject_expired_requests(batch: list[_Request]) -> list[_Request]:
    """Returns the other requests. `batch` is in order of arrival."""
    expired_count = bisect_left(batch, time.monotonic() - _MAX_QUEUE_SECONDS, key=attrgetter("enqueue_time"))
    for request in batch[:expired_count]:
        request.on_result(Overloaded(f"The request was queued for over {_MAX_QUEUE_SECONDS:g} s."))
    return batch[expired_count:]


class VisitBatcher(Batcher[LoadedPolicy, Visit, Decision]):
    """The context is the policy version that validated the visits."""

    def submit_visits(
        self, loaded_policy: LoadedPolicy, visits: list[Visit], byte_count: int, on_result: ResultCallback[Decision]
    ) -> None:
        if visits:
            byte_count += len(visits) * len(visits[0].numbers)  # absent features use memory too
            if visits[0].idempotency_key is not None and len({visit.user_id for visit in visits}) < len(visits):
                visits = _number_idempotency_keys(visits)
        self.submit_items(loaded_policy, visits, byte_count, on_result)


def _number_idempotency_keys(visits: list[Visit]) -> list[Visit]:
    """Gives each further visit of a user in one request its own key. A header cannot contain the separator."""
    counts: Counter[str] = Counter()
    numbered = []
    for visit in visits:
        suffix = b"\n%d" % counts[visit.user_id] if counts[visit.user_id] else b""
        numbered.append(replace(visit, idempotency_key=(visit.idempotency_key or b"") + suffix))
        counts[visit.user_id] += 1
    return numbered
