"""One campaign's state in a worker: its store, its configuration and the policy being served."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from msgspec import to_builtins

from bcorle_core import schemas
from bcorle_core.bundle import Manifest
from bcorle_core.errors import StoreEmptied, Unavailable
from bcorle_core.money import get_minor_per_major
from bcorle_service.campaigns import deletion
from bcorle_service.campaigns.config import (
    CampaignConfig,
    VersionSwitch,
    check_servable,
    check_update,
    serialize_change,
)
from bcorle_service.campaigns.formatting import Decision, format_decisions
from bcorle_service.campaigns.loaded_policy import LoadedPolicy
from bcorle_service.campaigns.schema_cache import SchemaCache
from bcorle_service.logs import log_event
from bcorle_service.metrics import get_campaign_metrics
from bcorle_service.storage.base import Store
from bcorle_service.storage.counters import EpisodeTotals, parse_counters
from bcorle_service.storage.ledger import list_entries, parse_ledger
from bcorle_service.storage.record_keys import get_ledger_key, hash_identifiers

_RETENTION_DAYS = 35


class Campaign:
    def __init__(self, name: str, store: Store, loaded_policy: LoadedPolicy, config_json: bytes) -> None:
        self.name, self.store, self.loaded_policy = name, store, loaded_policy
        self._set_config(config_json)
        self.calendar, self.currency = self.config.calendar, self.config.currency
        self.minor_per_major, self.trust_client_time = (
            get_minor_per_major(self.currency),
            loaded_policy.trust_client_time,
        )
        self.schema_cache, self.metrics = SchemaCache(store), get_campaign_metrics(name)

    @property
    def manifest(self) -> Manifest:
        return self.loaded_policy.manifest

    @property
    def ledger_ttl_seconds(self) -> int:
        """A ledger outlives its episode and the outcome window by at least 35 days."""
        return (self.calendar.episode_days + (self.manifest.outcome_days or 0) + _RETENTION_DAYS) * 86400

    def parse_config(self, config_json: bytes | None) -> CampaignConfig:
        """Returns the same object while the JSON is unchanged. Raises `StoreEmptied` for None."""
        if config_json != self.config_json:
            if config_json is None:
                raise StoreEmptied
            self._set_config(config_json)
        return self.config

    def _set_config(self, config_json: bytes) -> None:
        self.config_json, self.config = config_json, CampaignConfig.from_json(config_json)
        """As last read from the store."""
        self.caps = self.config.get_caps()

    async def read_config(self) -> CampaignConfig:
        return self.parse_config(await self.store.get_config())

    async def update_config(
        self, section: str, fields: Mapping[str, Any], dry_run: bool = False, who: str | None = None
    ) -> CampaignConfig:
        """Sets `fields` in `section`, "budget" or "rollout", and returns the new configuration."""

        def apply_fields(old: CampaignConfig) -> tuple[CampaignConfig, bytes | None]:
            values = getattr(old, section)
            new = old.model_copy(update={section: values.model_copy(update=fields)})
            check_update(self.manifest, old, new)
            changed = {name: value for name, value in fields.items() if value != getattr(values, name)}
            change = serialize_change(section, {name: getattr(values, name) for name in changed}, changed, who)
            return new, change if changed else None

        if dry_run:
            return apply_fields(await self.read_config())[0]
        config = await self._modify_config(apply_fields)
        log_event("settings_changed", campaign=self.name, part=section, fields=list(fields), who=who)
        return config

    async def record_version(self, version: str, switch: VersionSwitch | None = None, who: str | None = None) -> None:
        """Adds a change of version to the history. With `switch`, the other replicas follow."""

        def apply_version(old: CampaignConfig) -> tuple[CampaignConfig, bytes | None]:
            new = old.model_copy(update={"served_version": version, "version_switch": switch or old.version_switch})
            change = serialize_change("policy", {"version": old.served_version}, {"version": version}, who)
            return new, None if old.served_version in (None, version) else change

        await self._modify_config(apply_version)

    async def _modify_config(
        self, modify: Callable[[CampaignConfig], tuple[CampaignConfig, bytes | None]]
    ) -> CampaignConfig:
        """Compare-and-set with retry. It always writes, since an identical earlier write may be unconfirmed."""
        while True:
            old, old_json = await self.read_config(), self.config_json
            new, change = modify(old)
            new = new.model_copy(update={"revision": old.revision + 1})
            if await self.store.replace_config(old_json, new.to_json(), change, new.get_caps().window):
                return self.parse_config(new.to_json())

    async def activate_policy(self, loaded_policy: LoadedPolicy) -> None:
        """Validates a version against the stored configuration, and serves it."""
        config, version = await self.read_config(), loaded_policy.manifest.version
        check_servable(loaded_policy.manifest, config)
        self.loaded_policy = loaded_policy
        with suppress(Unavailable):  # a rollback must succeed while the store rejects writes
            if config.served_version != version:
                await self.record_version(version)
            await self.schema_cache.register_schema(loaded_policy.log_schema, self.config)

    async def get_time(self) -> float:
        """The service's clock: under `trust_client_time` the latest time that a client sent, else the system's."""
        client_time = await self.store.get_clock() if self.trust_client_time else None
        return time.time() if client_time is None else client_time

    async def get_today(self) -> int:
        return self.calendar.get_local_date(await self.get_time())

    async def read_totals(self, episode: int) -> EpisodeTotals:
        return parse_counters(await self.store.get_counters(episode), self.calendar.episode_days)

    async def format_decisions(
        self, entries: np.ndarray, user_ids: Sequence[str], repeated: Sequence[bool], episode: int
    ) -> list[Decision]:
        log_schemas = await self.schema_cache.get_schemas(entries["schema_key"].tolist())
        return format_decisions(entries, user_ids, repeated, episode, self.currency, log_schemas)

    async def get_user(self, user_id: str, episode: int) -> schemas.User:
        (user_hash,) = hash_identifiers(self.config.hash_key, [user_id])
        config_json, _, (ledger,) = await self.store.read_snapshot([get_ledger_key(user_hash, episode)])
        per_user, spent = (
            self.parse_config(config_json).get_caps().per_user,
            sum(x.charge for x in list_entries(ledger)),
        )
        entries = parse_ledger(ledger)
        entries = entries[~entries["is_deleted"]]
        entries, count = entries[entries["day"].argsort(kind="stable")], len(entries)
        rows = await self.format_decisions(entries, [user_id] * count, [False] * count, episode)
        decisions = [schemas.Decision(**to_builtins(row)) for row in rows]
        return schemas.User(
            user_id=user_id,
            episode=episode,
            spent=spent / self.minor_per_major,
            remaining_budget=None if per_user is None else max(per_user - spent, 0) / self.minor_per_major,
            decisions=[decision for decision in decisions if decision.amount is not None],
            refusals=[decision for decision in decisions if decision.amount is None],
        )

    async def delete_user(self, user_id: str, who: str | None = None) -> int:
        """Removes the user's id and features from the store, and returns the number of log entries that had them."""
        while not await deletion.mark_ledgers_deleted(self.store, await self.read_config(), self.config_json, user_id):
            pass
        entry_count = await deletion.purge_log(self.store, user_id)
        log_event("user_deleted", campaign=self.name, who=who)
        return entry_count
