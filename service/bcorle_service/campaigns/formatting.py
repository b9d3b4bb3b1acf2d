"""Converts ledger entries to the decisions of the HTTP API."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct

from bcorle_core.money import get_minor_per_major
from bcorle_service.storage.decision_log import LogSchema
from bcorle_service.storage.ledger import NONE, REASONS, format_decision_ids

_COLUMNS = ("schema_key", "amount", "action", "reason", "lambda_", "remaining", "day")


class Decision(Struct, gc=False, rename={"lambda_": "lambda"}):
    """The fields of `schemas.Decision`. A struct is created and serialized faster than a model or a dict."""

    decision_id: str
    user_id: str
    amount: float | None
    offer: str | None
    currency: str
    reason: str
    lambda_: float
    remaining_budget: float | None
    episode: int
    day: int
    policy_version: str
    repeated: bool


def format_decisions(
    entries: np.ndarray,
    user_ids: Sequence[str],
    repeated: Sequence[bool],
    episode: int,
    currency: str,
    schemas: Mapping[int, LogSchema],
) -> list[Decision]:
    scale, columns = get_minor_per_major(currency), [entries[name].tolist() for name in _COLUMNS]
    versions = {key: schemas[key].version for key in set(columns[0])}
    offers = {key: schemas[key].offers for key in versions}
    return [
        Decision(
            decision_id,
            user_id,
            None if amount == NONE else amount / scale,
            names[action] if (names := offers[schema_key]) and action != NONE else None,
            currency,
            REASONS[reason],
            lambda_,
            None if remaining == NONE else remaining / scale,
            episode,
            day,
            versions[schema_key],
            is_repeated,
        )
        for decision_id, user_id, is_repeated, schema_key, amount, action, reason, lambda_, remaining, day in zip(
            format_decision_ids(entries), user_ids, repeated, *columns, strict=True
        )
    ]
