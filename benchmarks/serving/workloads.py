"""What each case sends in one turn. Building the requests and checking the responses are not timed."""

import asyncio
import datetime as dt
import secrets
import time
from collections.abc import Sequence
from itertools import batched, cycle
from typing import TYPE_CHECKING, Any

import bcorle
from bcorle_core.bundle import Manifest
from benchmarks.serving.load import BATCHES, Load, Measurement, measure_cpu, sample_features
from benchmarks.serving.replay import encode_request, replay_requests
from tests.harness.service import API_KEY

if TYPE_CHECKING:
    from benchmarks.serving.servers import BenchmarkServer

type Item = dict[str, Any]
_HISTORY_DAYS = 2
_CLIENT_SHARE = 0.1  # of the other workloads' singles, since one Python process sends far fewer


class NewUsers:
    """On a policy of offers, each visit allows two thirds of them. Requests cycle through the campaigns."""

    def __init__(self, server: BenchmarkServer, manifest: Manifest, campaign_count: int = 1) -> None:
        self._server, self._manifest, offers = server, manifest, manifest.offers or ()
        self._prefixes = [f"/v1/campaigns/c{index}" for index in range(campaign_count)]
        self._templates: list[Item] = [{"features": features} for features in sample_features(manifest.features)]
        for row, template in enumerate(self._templates if offers else ()):
            template["allowed"] = [offer for index, offer in enumerate(offers) if (index + row) % 3]

    def measure_load(self, load: Load, item_count: int) -> Measurement:
        return self._send_visits(self._create_visits(item_count), load)[0]

    def _create_visits(self, count: int) -> list[Item]:
        templates = cycle(self._templates)
        return [{"user_id": secrets.token_hex(8), **next(templates)} for _ in range(count)]

    def _send_visits(self, visits: Sequence[Item], load: Load) -> tuple[Measurement, list[Item]]:
        if load.visits_per_request == 1:
            measurement, decisions = self._send_bodies("decisions", visits, len(visits), load)
        else:
            bodies = [{"visits": part} for part in batched(visits, load.visits_per_request, strict=False)]
            measurement, responses = self._send_bodies("decisions/batch", bodies, len(visits), load)
            decisions = [decision for response in responses for decision in response["decisions"]]
        if sum(not x["repeated"] and x["amount"] is not None for x in decisions) != len(visits):
            raise RuntimeError("A visit got no new coupon.")
        return measurement, decisions

    def _send_bodies(
        self, path: str, bodies: Sequence[Item], item_count: int, load: Load
    ) -> tuple[Measurement, list[Item]]:
        requests = [encode_request(f"{prefix}/{path}", body) for prefix, body in zip(cycle(self._prefixes), bodies)]
        responses: list[Item] = []

        def send_load() -> Measurement:
            seconds, responses[:] = replay_requests(self._server.port, requests, load.connection_count)
            return Measurement(item_count, item_count / seconds)

        return measure_cpu(self._server, send_load), responses


class ReturningUsers(NewUsers):
    """Each turn is the next day of the same users, who have had a coupon on at least two days of the episode."""

    def __init__(self, server: BenchmarkServer, manifest: Manifest) -> None:
        super().__init__(server, manifest)
        self._days: dict[Load, int] = {}
        self._visits: dict[Load, list[Item]] = {}

    def measure_load(self, load: Load, item_count: int) -> Measurement:
        if load not in self._visits:
            self._visits[load], self._days[load] = self._create_visits(item_count), 0
        while self._days[load] % self._manifest.calendar.episode_days < _HISTORY_DAYS:
            self._send_next_day(load, BATCHES)
        return self._send_next_day(load, load)

    def _send_next_day(self, cohort: Load, load: Load) -> Measurement:
        timestamp = f"{self._manifest.calendar.episode_start + dt.timedelta(self._days[cohort])}T12:00:00"
        self._days[cohort] += 1
        return self._send_visits([visit | {"timestamp": timestamp} for visit in self._visits[cohort]], load)[0]


class Outcomes(NewUsers):
    """One event, with a reward and a cost, for each of as many new decisions."""

    def measure_load(self, load: Load, item_count: int) -> Measurement:
        events = [
            {"event_id": x["decision_id"], "decision_id": x["decision_id"], "user_id": x["user_id"]}
            | {"reward": 12.5, "cost": x["amount"]}
            for x in self._send_visits(self._create_visits(item_count), BATCHES)[1]
        ]
        bodies = [{"outcomes": part} for part in batched(events, load.visits_per_request, strict=False)]
        measurement, receipts = self._send_bodies("outcomes", bodies, item_count, load)
        if sum(receipt["accepted"] for receipt in receipts) != item_count:
            raise RuntimeError("An outcome was not accepted.")
        return measurement


class PythonClient(NewUsers):
    """`Client` sends one request at a time; `AsyncClient` keeps as many in flight as the load has connections."""

    def __init__(self, server: BenchmarkServer, manifest: Manifest, is_async: bool) -> None:
        super().__init__(server, manifest)
        self._is_async = is_async

    def measure_load(self, load: Load, item_count: int) -> Measurement:
        is_slow = load.visits_per_request == 1 and not self._is_async
        visits = self._create_visits(int(item_count * _CLIENT_SHARE) if is_slow else item_count)
        parts = batched(visits, load.visits_per_request, strict=False)

        def send_part(client: Any, part: Sequence[Item]) -> Any:
            return client.request_decision(**part[0]) if len(part) == 1 else client.request_decisions(part)

        async def send_parts(client: bcorle.AsyncClient) -> None:
            for part in parts:
                await send_part(client, part)

        async def send_concurrently() -> float:
            async with bcorle.AsyncClient(self._server.url, API_KEY, timeout=60, trust_env=False) as client:
                start_time = time.perf_counter()
                await asyncio.gather(*(send_parts(client) for _ in range(load.connection_count)))
                return time.perf_counter() - start_time

        def send_sequentially() -> float:
            with bcorle.Client(self._server.url, API_KEY, timeout=60, trust_env=False) as client:
                start_time = time.perf_counter()
                for part in parts:
                    send_part(client, part)
                return time.perf_counter() - start_time

        def send_load() -> Measurement:
            seconds = asyncio.run(send_concurrently()) if self._is_async else send_sequentially()
            return Measurement(len(visits), len(visits) / seconds)

        return measure_cpu(self._server, send_load)
