"""Decodes the body of a decision request into packed `Visit`s: with msgspec first, then with pydantic if that fails."""

import datetime as dt
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import nan
from operator import itemgetter
from typing import Any
from weakref import proxy

import orjson
from msgspec.structs import astuple
from pydantic import TypeAdapter, ValidationError

from bcorle_core.calendar import load_timezone
from bcorle_core.errors import InputError, TooLarge, to_input_error
from bcorle_core.schemas import MAX_VISITS
from bcorle_service.campaigns.loaded_policy import LoadedPolicy, Visit
from bcorle_service.http.visit_models import create_msgspec_decoders, create_pydantic_models

_EXTRA_DELIMITERS_PER_VISIT = (
    200  # beyond one per feature and action: the visit's own fields, and commas inside strings
)
# msgspec does a linear search for each out-of-order field, which is slower than pydantic above this feature count.
_MAX_UNORDERED_FEATURES = 100
_ORDER_PROBE_COUNT = 6


class VisitParser:
    def __init__(self, loaded_policy: LoadedPolicy) -> None:
        manifest, log_schema = loaded_policy.manifest, loaded_policy.log_schema
        kinds: dict[str, str] = {feature.name: feature.kind for feature in manifest.features}
        kinds |= {name: "unused" for name in log_schema.texts if name not in kinds}
        self.single_model, self.batch_model = create_pydantic_models(kinds, loaded_policy.trust_client_time)
        self._decoders = create_msgspec_decoders(kinds, loaded_policy.trust_client_time)
        probes = list(kinds)[:: len(kinds) // _ORDER_PROBE_COUNT] if len(kinds) > _MAX_UNORDERED_FEATURES else []
        self._order_probes = list(map(orjson.dumps, probes))
        indices = {name: index for index, name in enumerate(kinds)}
        self._get_numbers = _create_index_getter([indices[name] for name in log_schema.numbers])
        self._get_texts = _create_index_getter([indices[name] for name in log_schema.texts])
        self._get_values = _create_getter(list(kinds))
        self._pack_numbers = struct.Struct(f"<{len(log_schema.numbers)}d").pack
        self._all_missing = (None,) * len(kinds)
        self._max_delimiters = MAX_VISITS * (len(kinds) + len(manifest.amounts) + _EXTRA_DELIMITERS_PER_VISIT)
        self._loaded_policy = proxy(loaded_policy)  # a reference cycle would outlive a reload in the frozen heap
        self._timezone = load_timezone(manifest.calendar.timezone)

    def parse_single(self, body: bytes, idempotency_key: bytes | None = None) -> list[Visit]:
        try:
            if self._decoders and self._has_schema_order(body):
                return [self._convert_struct(self._decoders[0].decode(body), idempotency_key)]
        except ValueError:  # msgspec's errors, and invalid UTF-8
            pass
        return [self._convert_dict(validate_body(self.single_model, body), idempotency_key)]

    def parse_batch(self, body: bytes, idempotency_key: bytes | None = None) -> list[Visit]:
        # A body of tiny values takes 30 times its size once parsed. Each value needs one of these delimiters.
        limit = self._max_delimiters
        if len(body) > 2**20 and sum(map(body.count, (b",", b"[", b"{"))) > limit:
            raise TooLarge(f"A batch may have {limit:,} commas and opening brackets at most. Send fewer visits.")
        with suppress(ValueError):
            if self._decoders and self._has_schema_order(body):
                return [self._convert_struct(visit, idempotency_key) for visit in self._decoders[1].decode(body).visits]
        return [self._convert_dict(visit, idempotency_key) for visit in validate_body(self.batch_model, body)["visits"]]

    def _has_schema_order(self, body: bytes) -> bool:
        """Estimates whether the first visit lists its features in schema order. It affects only speed."""
        if not self._order_probes:
            return True
        offsets = [offset for name in self._order_probes if (offset := body.find(name, 0, 2**18)) >= 0]
        return offsets == sorted(offsets)

    def _convert_struct(self, visit: Any, idempotency_key: bytes | None) -> Visit:
        values = self._all_missing if visit.features is None else astuple(visit.features)
        return self._pack_visit(visit.user_id, values, visit.allowed, visit.timestamp, idempotency_key)

    def _convert_dict(self, visit: dict[str, Any], idempotency_key: bytes | None) -> Visit:
        values = self._get_values(visit["features"]) if visit.get("features") else self._all_missing
        return self._pack_visit(visit["user_id"], values, visit.get("allowed"), visit.get("timestamp"), idempotency_key)

    def _pack_visit(
        self,
        user_id: str,
        values: tuple[Any, ...],
        allowed: Sequence[str | float] | None,
        timestamp: str | None,
        idempotency_key: bytes | None,
    ) -> Visit:
        """values: the features in schema order."""
        numbers = self._get_numbers(values)
        try:
            packed = self._pack_numbers(*numbers)
        except struct.error:
            packed = self._pack_numbers(*[nan if number is None else number for number in numbers])
        time = None if timestamp is None else self._parse_timestamp(timestamp)
        allowed_mask = None if allowed is None else self._loaded_policy.encode_allowed(allowed)
        return Visit(user_id, packed, self._get_texts(values), time, idempotency_key, allowed_mask)

    def _parse_timestamp(self, timestamp: str) -> float:
        with suppress(ValueError):
            parsed = dt.datetime.fromisoformat(timestamp)
            if 1970 <= parsed.year < 2200:
                return (parsed if parsed.tzinfo else parsed.replace(tzinfo=self._timezone)).timestamp()
        raise InputError("timestamp: write it in ISO 8601, like 2026-03-02T09:30:00+08:00, in the years 1970 to 2199.")


def get_parser(loaded_policy: LoadedPolicy) -> VisitParser:
    """Cached per policy. The reloader's thread makes the first call, which builds the models."""
    if loaded_policy.parser is None:
        loaded_policy.parser = VisitParser(loaded_policy)
    return loaded_policy.parser


def validate_body(model: TypeAdapter[Any], body: bytes) -> Any:
    try:
        try:
            return model.validator.validate_python(orjson.loads(body))
        except orjson.JSONDecodeError:
            # pydantic's parser is slower, but accepts NaN and Infinity and so can name the feature that has one.
            return model.validator.validate_json(body)
    except ValidationError as error:
        if error.error_count() > 10_000:  # building the list would block the event loop
            raise InputError("body: over 10,000 fields are unknown or of the wrong type.") from None
        raise to_input_error(error.errors(include_url=False, include_input=False, include_context=False)) from None


def _create_getter(keys: Sequence[str]) -> Callable[[Any], tuple[Any, ...]]:
    """Like `itemgetter`, but the result is a tuple for any number of keys."""
    return itemgetter(*keys) if len(keys) > 1 else lambda values: tuple([values[key] for key in keys])


def _create_index_getter(indices: list[int]) -> Callable[[tuple[Any, ...]], tuple[Any, ...]]:
    """Slices where it can, which is faster than indexing each value."""
    start = min(indices, default=0)
    is_contiguous = indices == list(range(start, start + len(indices)))
    return itemgetter(slice(start, start + len(indices))) if is_contiguous else itemgetter(*indices)
