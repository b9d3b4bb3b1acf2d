"""A policy version loaded for serving, with the schema of the visits that it accepts."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from msgspec import Struct

from bcorle_core import repository
from bcorle_core.bundle import Bundle, Manifest, read_manifest
from bcorle_core.errors import InputError
from bcorle_core.features import FeatureKind
from bcorle_core.locations import Location
from bcorle_core.money import to_major
from bcorle_core.policy import Policy
from bcorle_service.storage.decision_log import LogSchema


class Visit(Struct, gc=False):
    """A struct, which is created faster than a named tuple."""

    user_id: str
    numbers: bytes
    """float64 values in the order of `LogSchema.numbers`."""
    texts: tuple[Any, ...]
    """Values in the order of `LogSchema.texts`."""
    time: float | None
    """The client's timestamp, in Unix seconds."""
    idempotency_key: bytes | None = None
    allowed: bytes | None = None
    """From `LoadedPolicy.encode_allowed`. None allows every action."""


class LoadedPolicy:
    def __init__(
        self,
        bundle: Bundle,
        other_features: Mapping[str, FeatureKind],
        trust_client_time: bool,
        other_actions: Iterable[str | int] = (),
    ) -> None:
        """Other versions' features, offer ids and amounts in minor units are accepted from clients, but not used."""
        self.policy, self.manifest, self.trust_client_time = Policy(bundle), bundle.manifest, trust_client_time
        manifest, features = self.manifest, self.manifest.features
        self.log_schema, self.other_actions = _create_log_schema(manifest, other_features), set(other_actions)
        self.parser: Any = None
        """The HTTP layer's decoder of this version's visits."""
        self._numeric_indices = np.flatnonzero([feature.kind != "category" for feature in features])
        self._categories = [(index, feature) for index, feature in enumerate(features) if feature.kind == "category"]
        self._unseen_codes = np.array([len(item.levels) if item.kind == "category" else np.nan for item in features])
        self._action_indices: dict[str | float, list[int]] = {}
        for names in (manifest.amounts, manifest.offers or (), self.other_actions):
            for index, name in enumerate(names):
                key = name if isinstance(name, str) else to_major(name, manifest.currency)
                self._action_indices.setdefault(key, []).extend([] if names is self.other_actions else [index])

    def encode_allowed(self, names: Iterable[str | float]) -> bytes:
        """One byte per action, 1 if `names` has its offer id, or its amount in major units."""
        mask = bytearray(len(self.manifest.amounts))
        for name in names:
            if name not in self._action_indices:
                raise InputError(f"allowed: {name!r:.100} is not an offer or an amount of any version of the policy.")
            for index in self._action_indices[name]:
                mask[index] = 1
        return bytes(mask)

    def build_allowed_mask(self, visits: Sequence[Visit]) -> np.ndarray | None:
        """bool [N, actions], or None if no visit restricts its actions."""
        masks = [visit.allowed for visit in visits]
        if not any(masks):
            return None
        unrestricted = b"\1" * len(self.manifest.amounts)
        return np.frombuffer(b"".join([mask or unrestricted for mask in masks]), bool).reshape(len(visits), -1)

    def build_raw_features(self, visits: Sequence[Visit]) -> np.ndarray:
        """The input of `FeatureEncoder`, shape [N, features]."""
        numbers = np.frombuffer(b"".join([visit.numbers for visit in visits]))
        numbers = numbers.reshape(len(visits), len(self._numeric_indices))
        if not self._categories:
            return numbers
        raw_features = np.empty((len(visits), len(self.manifest.features)))
        raw_features[:, self._numeric_indices] = numbers
        text_columns = zip(*[visit.texts for visit in visits], strict=True)
        for (index, feature), texts in zip(self._categories, text_columns, strict=False):
            codes = {text: feature.get_code(text or "") for text in set(texts)}
            raw_features[:, index] = [codes[text] for text in texts]
        return raw_features

    def count_missing_features(self, raw_features: np.ndarray) -> dict[str, int]:
        """The non-zero counts of missing values and unseen categories, keyed by counter name."""
        counters = {}
        masks = {"missing": np.isnan(raw_features)}
        if self._categories:
            masks["unseen"] = raw_features == self._unseen_codes
        for kind, mask in masks.items():
            if np.count_nonzero(mask):
                counts = mask.sum(axis=0)
                for index in counts.nonzero()[0].tolist():
                    counters[f"{kind}:{self.manifest.features[index].name}"] = counts.item(index)
        return counters


def _create_log_schema(manifest: Manifest, other_features: Mapping[str, FeatureKind]) -> LogSchema:
    used = {feature.name: feature.kind for feature in manifest.features}
    unused = {name: kind for name, kind in {**other_features, **manifest.unused}.items() if name not in used}
    return LogSchema(
        **manifest.model_dump(include={"version", "amounts", "offers", "outcome_days", "reward_is_money"}),
        numbers={name: kind for name, kind in used.items() if kind != "category"},
        texts={name: kind for name, kind in used.items() if kind == "category"} | dict(sorted(unused.items())),
    )


def load_policy(
    policies: Location, trust_client_time: bool, version: str | None = None, served_schemas: Iterable[LogSchema] = ()
) -> LoadedPolicy:
    """Loads `version`, or the current one.

    It accepts the features and actions of every version that is in the directory or has been served, so that neither a
    rollback nor the deletion of a version breaks a client.
    """
    bundle, schemas = repository.load_bundle(policies, version), list(served_schemas)
    for other_version in repository.list_versions(policies):
        with suppress(InputError):
            schemas.append(_create_log_schema(read_manifest(policies / other_version), {}))
    other_features = {name: kind for schema in schemas for name, kind in (schema.numbers | schema.texts).items()}
    other_actions: set[str | int] = {amount for schema in schemas for amount in schema.amounts}
    other_actions.update(offer for schema in schemas for offer in schema.offers or ())
    return LoadedPolicy(bundle, other_features, trust_client_time, other_actions)
