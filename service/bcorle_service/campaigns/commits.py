"""Builds the atomic write that records a batch's decisions."""

from collections.abc import Collection, Sequence

import numpy as np
from msgspec.structs import astuple

from bcorle_service.campaigns.batch_state import BatchState
from bcorle_service.campaigns.loaded_policy import LoadedPolicy, Visit
from bcorle_service.campaigns.pacing import PacingPlan
from bcorle_service.storage.base import Commit, RecordGroup
from bcorle_service.storage.counters import count_decisions
from bcorle_service.storage.decision_log import DecisionRows, pack_decisions
from bcorle_service.storage.ledger import NONE, parse_ledger, view_as_opaque

_REPLY_TTL_SECONDS = 26 * 3600  # a day, also when daylight saving time ends
_EPISODE_BYTES = 4


def build_commit(
    loaded_policy: LoadedPolicy,
    state: BatchState,
    plan: PacingPlan,
    records: np.ndarray,
    visits: Sequence[Visit],
    rows: np.ndarray,
    ledger_ttl_seconds: int,
) -> Commit:
    """records: LOG_RECORD for each of `visits`, whose indices in `state` are `rows`."""
    entries = records["ledger_entry"]
    user_ids, numbers, texts, times, _, allowed = zip(*map(astuple, visits), strict=True)
    old_ledgers, user_hashes = select_rows(state.ledgers, rows), select_rows(state.user_hashes, rows)
    new_ledgers = list(map(bytes.__add__, old_ledgers, view_as_opaque(records).tolist(), strict=True))
    groups = [RecordGroup(select_rows(state.ledger_keys, rows), old_ledgers, new_ledgers, ledger_ttl_seconds)]
    if state.coupon_counts:
        groups.append(RecordGroup(user_hashes, select_rows(state.coupon_counts, rows), ()))
    is_first_visit = [not ledger for ledger in old_ledgers]
    is_first_in_arm = is_first_visit
    if any(old_ledgers):
        is_first_in_arm = (~state.summary.visited_arms[rows, entries["is_holdout"].view(np.uint8)]).tolist()
    counters = count_decisions(
        records,
        is_first_visit,
        state.day,
        plan.counter_context,
        is_first_in_arm,
        loaded_policy.manifest.offers,
        entries["action"],
    )
    allowed_hex = [mask and mask.hex() for mask in allowed] if any(allowed) else []
    log_rows = DecisionRows(
        loaded_policy.log_schema.key, records.tobytes(), b"".join(numbers), user_ids, texts, allowed_hex
    )
    amounts = entries["amount"].tolist()
    return Commit(
        state.config_json,
        groups,
        charges=dict.fromkeys(state.spend, sum(amounts) - NONE * amounts.count(NONE)),
        limits=state.get_limits(plan.daily_cap),
        counters={state.episode: counters},
        log_entry=pack_decisions(log_rows),
        incremented_keys=[key for key, amount in zip(user_hashes, amounts, strict=True) if amount > 0],
        clock=int(max(filter(None, times))) if any(times) else None,
    )


def add_reply_records(
    commit: Commit, state: BatchState, entries: np.ndarray, failed_rows: Collection[int], confirm_replays: bool
) -> Commit:
    """Stores the reply to each new idempotency key. With `confirm_replays`, the stored ones are compared too."""
    episode, packed_entries = state.episode.to_bytes(_EPISODE_BYTES, signed=True), view_as_opaque(entries).tolist()
    new = {
        key: episode + packed_entries[row]
        for row, (key, old) in state.replies.items()
        if not old and row not in failed_rows
    }
    replayed = {key: old for key, old in state.replies.values() if old and confirm_replays}
    if not new and not replayed:
        return commit
    group = RecordGroup(
        [*new, *replayed], [*[b""] * len(new), *replayed.values()], list(new.values()), _REPLY_TTL_SECONDS
    )
    return commit._replace(record_groups=[*commit.record_groups, group])


def parse_reply(reply: bytes) -> tuple[int, np.void]:
    """The episode and the ledger entry of a stored reply."""
    return int.from_bytes(reply[:_EPISODE_BYTES], signed=True), parse_ledger(reply[_EPISODE_BYTES:])[0]


def select_rows[T](items: Sequence[T], rows: np.ndarray) -> Sequence[T]:
    """rows: strictly increasing indices."""
    return items if len(rows) == len(items) else [items[row] for row in rows.tolist()]
