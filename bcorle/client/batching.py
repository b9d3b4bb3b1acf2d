"""Sends the single decisions that are requested in one iteration of the event loop as batches."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from itertools import batched
from typing import Any

from bcorle.client.operations import Operation, join_visits
from bcorle_core.errors import InputError, TooLarge
from bcorle_core.schemas import Decision

_MAX_BATCH_VISITS = 200

type _Call = tuple[bytes, asyncio.Future[Decision | None]]


class DecisionBatcher:
    """It has no timer and no queue of batches, so no call waits for another call's response."""

    def __init__(self, send_operation: Callable[[Operation[list[Decision]]], Coroutine[Any, Any, list[Decision]]]):
        self._send_operation = send_operation
        self._calls: list[_Call] = []
        self._tasks: set[asyncio.Task[None]] = set()

    async def request_decision(self, visit: bytes) -> Decision | None:
        """None if the caller must send `visit` itself: it was alone, or its batch was rejected with nothing charged."""
        loop = asyncio.get_running_loop()
        if not self._calls:
            loop.call_soon(self._start_batches)
        self._calls.append((visit, future := loop.create_future()))
        return await future

    def _start_batches(self) -> None:
        calls, self._calls = [call for call in self._calls if not call[1].cancelled()], []
        for batch in batched(calls, _MAX_BATCH_VISITS, strict=False):
            if len(batch) == 1:
                batch[0][1].set_result(None)
            else:
                self._start_batch(batch)

    def _start_batch(self, batch: Sequence[_Call]) -> None:
        task, futures = asyncio.create_task(self._send_batch(batch)), {future for _, future in batch}

        def cancel_if_unawaited(future: asyncio.Future[Decision | None]) -> None:
            """Otherwise a retry could charge for coupons that no caller receives."""
            futures.discard(future)
            if not futures:
                task.cancel()

        for future in futures:
            future.add_done_callback(cancel_if_unawaited)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _send_batch(self, batch: Sequence[_Call]) -> None:
        visits, futures = zip(*batch, strict=True)
        try:
            try:
                decisions: Sequence[Decision | None] = await self._send_operation(join_visits(visits))
            except InputError, TooLarge:
                decisions = [None] * len(batch)
            for future, decision in zip(futures, decisions, strict=True):
                if not future.done():
                    future.set_result(decision)
        except Exception as error:
            for future in futures:
                if not future.done():
                    future.set_exception(error)
        finally:
            for future in futures:
                future.cancel()  # a no-op unless this task was cancelled
