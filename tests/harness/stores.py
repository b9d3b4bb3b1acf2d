"""Stores and campaigns in the test's own process, on one event loop."""

import asyncio
import shutil

import orjson
from msgspec import to_builtins
from msgspec.structs import replace

from bcorle_core import repository
from bcorle_service.campaigns.exporter import export_log
from bcorle_service.campaigns.loaded_policy import LoadedPolicy
from bcorle_service.campaigns.outcomes import Outcome, record_outcomes
from bcorle_service.campaigns.runtime import open_runtime
from bcorle_service.http.parsing import get_parser
from bcorle_service.storage.backend import open_backend
from bcorle_service.storage.catalog import CatalogEntry
from bcorle_service.storage.settings import StoreSettings
from tests.harness.service import make_bundle, make_timestamp


def make_policy(**options):
    """A `LoadedPolicy` that accepts timestamps, for `make_bundle(**options)`."""
    return LoadedPolicy(make_bundle(**options), {}, True)


class StoreHarness:
    """Opens connections to one store: `redis` if given, else a SQLite file in `directory`."""

    def __init__(self, directory, redis=None):
        self.directory, self.redis, self._backends = directory, redis, []
        self.state, self.policies = directory / "harness.sqlite", directory / "harness-policies"
        self._runner = asyncio.Runner()
        self.run = self._runner.run

    def open_backend(self, **settings):
        location = {"redis_url": self.redis.url} if self.redis else {"state": self.state}
        self._backends.append(open_backend(StoreSettings(**location | {"store_timeout": 30} | settings)))
        return self._backends[-1]

    def open_store(self, salt=1, **settings):
        """A store without a campaign, for tests of the `Store` interface."""
        backend = self.open_backend(**settings)
        self.run(backend.initialize())
        return backend.open_store(CatalogEntry.create(salt))

    def open_replica(self, policies, name="default", other_names=(), **settings):
        """Starts the campaign of a policy directory, as `serve` does. A replica has its own connection and caches."""
        backend = self.open_backend(**settings)
        opening = open_runtime(policies, backend.settings, True, name=name, other_names=other_names, backend=backend)
        return Replica(self.run, self.run(opening))

    def create_replica(self, bundle=None, **settings):
        """Makes `bundle`, by default `make_bundle()`, the current version of `self.policies`, and opens a replica."""
        bundle = bundle or make_bundle()
        shutil.rmtree(self.policies / bundle.manifest.version, ignore_errors=True)
        repository.save_bundle(self.policies, bundle, "")
        repository.set_current_version(self.policies, bundle.manifest.version)
        return self.open_replica(self.policies, **settings)

    def run_concurrently(self, *coroutines):
        async def gather_results():
            return await asyncio.gather(*coroutines)

        return self.run(gather_results())

    def close_backends(self):
        for backend in self._backends:
            self.run(backend.close())

    def empty_store(self):
        if self.redis:
            self.redis.client.flushall()
        for path in self.directory.glob(f"{self.state.name}*"):
            path.unlink()

    def reset_store(self):
        self.close_backends()
        self._backends.clear()
        self.empty_store()
        shutil.rmtree(self.policies, ignore_errors=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.reset_store()
        self._runner.close()


class Replica:
    """A visit is (user_id, day) or (user_id, day, features)."""

    def __init__(self, run, runtime):
        self.run, self.runtime, self.campaign, self.pacer = run, runtime, runtime.campaign, runtime.pacer

    def parse_visits(self, visits, allowed=None, idempotency_key=None):
        bodies = [
            {"user_id": user_id, "timestamp": make_timestamp(day), "features": dict(*features)}
            for user_id, day, *features in visits
        ]
        loaded_policy = self.campaign.loaded_policy
        mask = None if allowed is None else loaded_policy.encode_allowed(allowed)
        parsed = get_parser(loaded_policy).parse_batch(orjson.dumps({"visits": bodies}))
        return [replace(visit, allowed=mask, idempotency_key=idempotency_key) for visit in parsed]

    async def decide_async(self, visits, **options):
        return await self.decide_parsed(self.parse_visits(visits, **options))

    async def decide_parsed(self, visits):
        """The decisions as the API's dicts."""
        return to_builtins(await self.runtime.engine.decide_visits(self.campaign.loaded_policy, visits))

    def decide_visits(self, *visits, **options):
        return self.run(self.decide_async(visits, **options))

    def decide_amounts(self, *visits, **options):
        return [decision["amount"] for decision in self.decide_visits(*visits, **options)]

    def preview_visit(self, visit, **options):
        return self.run(
            self.runtime.engine.preview_visit(self.campaign.loaded_policy, *self.parse_visits([visit], **options))
        )

    def report_async(self, decision, event_id, **values):
        return record_outcomes(
            self.campaign, [Outcome(event_id, decision["user_id"], decision["decision_id"], **values)]
        )

    def report_outcome(self, decision, event_id, **values):
        return self.run(self.report_async(decision, event_id, **values))[0]

    def update_config(self, section, **fields):
        return self.run(self.campaign.update_config(section, fields))

    def read_totals(self, episode=0):
        return self.run(self.campaign.read_totals(episode))

    def export_log(self, directory):
        return self.run(export_log(self.campaign.store, directory, self.campaign.name))
