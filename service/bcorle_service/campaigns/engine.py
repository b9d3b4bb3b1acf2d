"""The decision path, with optimistic concurrency: read the state, score, allocate, and commit if it is unchanged."""

import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from bcorle_service.campaigns.allocation import allocate_amounts
from bcorle_service.campaigns.batch_state import BatchState, read_batch_state
from bcorle_service.campaigns.campaign import Campaign
from bcorle_service.campaigns.commits import add_reply_records, build_commit, parse_reply, select_rows
from bcorle_service.campaigns.feature_monitor import FeatureMonitor
from bcorle_service.campaigns.formatting import Decision
from bcorle_service.campaigns.loaded_policy import LoadedPolicy, Visit
from bcorle_service.campaigns.pacing import Pacer
from bcorle_service.campaigns.preview import build_preview
from bcorle_service.campaigns.retry import retry_with_bisection
from bcorle_service.campaigns.scoring import score_visits
from bcorle_service.storage.base import Commit, RecordGroup
from bcorle_service.storage.ledger import LEDGER_ENTRY, NONE, generate_decision_ids, view_as_opaque

# A user's later visits of one date almost always repeat a decision, so they share one round trip.
_MAX_REPEAT_INDEX = 8


class DecisionEngine:
    def __init__(
        self,
        campaign: Campaign,
        pacer: Pacer,
        feature_monitor: FeatureMonitor,
        before_scoring: Callable[[], Awaitable[None]],
    ) -> None:
        """`before_scoring` is awaited before each run of the network, which blocks the event loop."""
        self._campaign, self._pacer, self._feature_monitor = campaign, pacer, feature_monitor
        self._rng: np.random.Generator | None = None  # seeded in the worker, after the fork
        self._latest_client_date, self._before_scoring = -math.inf, before_scoring

    async def decide_visits(self, loaded_policy: LoadedPolicy, visits: Sequence[Visit]) -> list[Decision | None]:
        """One decision per visit, in order. None, with nothing recorded, where the network's output is not finite."""
        now, dates = await self._resolve_dates(visits)
        user_ids, conflicts = [visit.user_id for visit in visits], self._campaign.metrics.commit_conflicts
        if len(set(dates)) == 1 and len(set(user_ids)) == len(visits):
            return await retry_with_bisection(
                partial(self._decide_once, loaded_policy, dates[0], now), visits, conflicts
            )
        decisions: list[Decision | None] = [None] * len(visits)
        for rows in partition_visits(user_ids, dates):
            decide_once = partial(self._decide_once, loaded_policy, dates[rows[0]], now)
            results = await retry_with_bisection(decide_once, [visits[row] for row in rows], conflicts)
            for row, decision in zip(rows, results, strict=True):
                decisions[row] = decision
        return decisions

    async def preview_visit(self, loaded_policy: LoadedPolicy, visit: Visit) -> dict[str, Any]:
        campaign = self._campaign
        date = campaign.calendar.get_local_date(await campaign.get_time() if visit.time is None else visit.time)
        state = await read_batch_state(campaign, [visit], date)
        plan = await self._pacer.get_plan(loaded_policy.manifest, state.config, date, 0)
        return build_preview(loaded_policy, state, plan, visit)

    async def _resolve_dates(self, visits: Sequence[Visit]) -> tuple[float, list[int]]:
        """Returns the time of the visits that have none, and each visit's local date."""
        campaign, get_local_date, now = self._campaign, self._campaign.calendar.get_local_date, time.time()
        if not campaign.trust_client_time:
            return now, [get_local_date(now)] * len(visits)
        times = {visit.time for visit in visits}
        dates: dict[float | None, int] = {value: get_local_date(value) for value in times if value is not None}
        if dates and max(dates.values()) > self._latest_client_date:  # within a date, the commit advances the clock
            await campaign.store.advance_clock(int(max(value for value in times if value is not None)))
            self._latest_client_date = max(dates.values())
        if None in times:
            dates[None] = get_local_date(now := await campaign.get_time())
        return now, [dates[visit.time] for visit in visits]

    async def _decide_once(
        self, loaded_policy: LoadedPolicy, date: int, now: float, visits: Sequence[Visit]
    ) -> list[Decision | None] | None:
        """Returns None after a commit conflict, or if a user with several of `visits` needs a new decision."""
        campaign, store, user_ids = self._campaign, self._campaign.store, [visit.user_id for visit in visits]
        state = await read_batch_state(campaign, visits, date)
        await campaign.schema_cache.register_schema(loaded_policy.log_schema, state.config)
        entries, is_repeated, open_rows, replayed_episodes = _find_earlier_decisions(state)
        commit, failed_rows, missing_counts = Commit(state.config_json, []), [], {}
        if len(open_rows):
            plan = await self._pacer.get_plan(loaded_policy.manifest, state.config, date, len(open_rows))
            await self._before_scoring()
            scores = score_visits(loaded_policy, state, plan, select_rows(visits, open_rows), open_rows)
            self._rng = self._rng or np.random.default_rng()
            uniforms, explore = self._rng.random((2, len(open_rows))), state.config.rollout.explore
            records = allocate_amounts(loaded_policy.policy, state, plan, scores, explore, uniforms)
            new_rows, raw_features = open_rows, scores.raw_features
            if len(state.summary.today_rows) or np.count_nonzero(scores.is_valid) < len(open_rows):
                # A denial is recorded once a day. Later denials repeat that decision, with the current reason.
                is_denied_again = is_repeated[open_rows] & (records["ledger_entry"]["amount"] == NONE) & scores.is_valid
                entries["reason"][open_rows[is_denied_again]] = records["ledger_entry"]["reason"][is_denied_again]
                failed_rows, is_new = open_rows[~scores.is_valid].tolist(), scores.is_valid & ~is_denied_again
                entries["schema_key"][failed_rows] = loaded_policy.log_schema.key
                new_rows, records, raw_features = open_rows[is_new], records[is_new], raw_features[is_new]
            if _has_repeated_user(user_ids, new_rows):
                return None
            if len(new_rows):
                new_visits, new_entries = select_rows(visits, new_rows), records["ledger_entry"]
                new_entries["id"] = generate_decision_ids(len(new_rows), date)
                new_entries["schema_key"] = loaded_policy.log_schema.key
                new_entries["time"] = [now if visit.time is None else visit.time for visit in new_visits]
                commit = build_commit(
                    loaded_policy, state, plan, records, new_visits, new_rows, campaign.ledger_ttl_seconds
                )
                if len(new_rows) == len(visits):
                    entries = new_entries
                else:
                    view_as_opaque(entries)[new_rows] = view_as_opaque(records)
                is_repeated[new_rows] = False
                missing_counts = loaded_policy.count_missing_features(raw_features)

        repeated_rows = is_repeated.nonzero()[0]
        if state.replies:
            commit = add_reply_records(commit, state, entries, failed_rows, store.has_unconfirmed_reads)
        if len(repeated_rows) and store.has_unconfirmed_reads:
            compared = RecordGroup(
                select_rows(state.ledger_keys, repeated_rows), select_rows(state.ledgers, repeated_rows), ()
            )
            commit = commit._replace(record_groups=[*commit.record_groups, compared])
        if commit.record_groups and not await store.commit(commit):
            return None

        self._update_metrics(commit.counters.get(state.episode, {}), len(repeated_rows))
        if missing_counts:
            self._feature_monitor.add_counts(state.episode, missing_counts)
        decisions: list[Any] = await campaign.format_decisions(entries, user_ids, is_repeated.tolist(), state.episode)
        for row, episode in replayed_episodes.items():
            decisions[row].episode = episode
        for row in failed_rows:
            decisions[row] = None
        return decisions

    def _update_metrics(self, counters: Mapping[str, int], repeat_count: int) -> None:
        metrics = self._campaign.metrics
        for name in metrics.decisions.keys() & counters.keys():
            metrics.decisions[name].inc(counters[name])
        if repeat_count:
            metrics.repeats.inc(repeat_count)


def _find_earlier_decisions(state: BatchState) -> tuple[np.ndarray, np.ndarray, np.ndarray, dict[int, int]]:
    """Returns each visit's earlier entry, whether it has one, the rows still to decide, and the replays' episodes."""
    count, (*_, today_rows, today_entries) = len(state.ledgers), state.summary
    entries, is_repeated, replayed_episodes = np.zeros(count, LEDGER_ENTRY), np.zeros(count, bool), {}
    if not len(today_rows) and not state.replies:
        return entries, is_repeated, np.arange(count), {}
    is_open = np.ones(count, bool)
    view_as_opaque(entries)[today_rows], is_repeated[today_rows] = view_as_opaque(today_entries), True
    is_open[today_rows] = today_entries["amount"] == NONE
    for row, (_, reply) in state.replies.items():
        if reply:
            replayed_episodes[row], entries[row] = parse_reply(reply)
            is_repeated[row], is_open[row] = True, False
    return entries, is_repeated, is_open.nonzero()[0], replayed_episodes


def _has_repeated_user(user_ids: Sequence[str], rows: np.ndarray) -> bool:
    """Whether the user of any of `rows` occurs more than once in `user_ids`."""
    if len(set(user_ids)) == len(user_ids):
        return False
    visit_counts = Counter(user_ids)
    return any(visit_counts[user_id] > 1 for user_id in select_rows(user_ids, rows))


def partition_visits(user_ids: Sequence[str], dates: Sequence[int]) -> Iterator[list[int]]:
    """Groups row indices so that a group has one date, and each user's rows keep their order.

    A group has distinct users, except the last of a date, which has every row from `_MAX_REPEAT_INDEX` on.
    """
    groups: dict[tuple[int, int, int], list[int]] = {}
    last_group: dict[str, tuple[int, int, int]] = {}
    for row, (user_id, date) in enumerate(zip(user_ids, dates, strict=True)):
        # Groups are sorted by date, so that pacing sees days in order. An earlier date starts another pass.
        pass_index, last_date, repeat_index = last_group.get(user_id, (0, date, -1))
        repeat_index = min(repeat_index + 1, _MAX_REPEAT_INDEX) if date == last_date else 0
        last_group[user_id] = (pass_index + (date < last_date), date, repeat_index)
        groups.setdefault(last_group[user_id], []).append(row)
    return (groups[key] for key in sorted(groups))
