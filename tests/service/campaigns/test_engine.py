import datetime as dt
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from msgspec.structs import replace

from bcorle_core.errors import InputError
from bcorle_service.campaigns.engine import partition_visits
from tests.harness.service import AMOUNTS, EPISODE_START, make_bundle


def test_a_repeat_is_the_same_decision_whatever_has_changed(harness):
    replica = harness.create_replica()
    (first,) = replica.decide_visits(("u", 0, {"age": 90}))
    replica.update_config("budget", per_user=0, total=0)
    assert harness.create_replica(make_bundle(version="v2")).decide_visits(("u", 0)) == [first | {"repeated": True}]
    assert replica.read_totals().spent.sum() == round(first["amount"] * 100)


def test_a_batch_takes_one_users_visits_in_order(harness):
    decisions = harness.create_replica().decide_visits(("u", 0), ("v", 1), ("u", 0), ("u", 1), ("u", 7))
    assert [(item["user_id"], item["episode"], item["day"], item["repeated"]) for item in decisions] == [
        ("u", 0, 0, False),
        ("v", 0, 1, False),
        ("u", 0, 0, True),
        ("u", 0, 1, False),
        ("u", 1, 0, False),
    ]
    assert decisions[3]["remaining_budget"] == pytest.approx(7.7 - decisions[0]["amount"] - decisions[3]["amount"])


@pytest.mark.parametrize(("cap", "reason"), [("per_user", "user_budget"), ("total", "total_budget")])
def test_a_denial_charges_nothing_and_allows_a_later_coupon_that_day(harness, cap, reason):
    replica = harness.create_replica()
    replica.update_config("budget", **{cap: 0})
    denials = replica.decide_visits(*[("u", 0)] * 3)
    assert {(item["amount"], item["reason"]) for item in denials} == {(None, reason)}
    assert (replica.read_totals().spent.sum(), replica.read_totals().decisions.sum()) == (0, 1)
    replica.update_config("budget", **{cap: 0.5})
    (coupon,) = replica.decide_visits(("u", 0))
    assert (coupon["amount"], coupon["repeated"]) == (0.5, False)
    assert coupon["decision_id"] != denials[0]["decision_id"]
    assert replica.decide_visits(("u", 0)) == [coupon | {"repeated": True}]
    assert replica.read_totals().users.sum() == 1


@pytest.mark.parametrize("cap", ["per_user", "total"])
def test_three_coupons_of_ten_cents_fit_a_cap_of_thirty(harness, cap):
    replica = harness.create_replica(make_bundle(amounts=(10, 40)))
    replica.update_config("budget", **{cap: 0.30})
    assert replica.decide_amounts(*[("u", day) for day in range(4)]) == [0.1, 0.1, 0.1, None]


def test_the_smallest_amount_is_reserved_for_each_remaining_day(sqlite_harness):
    replica = sqlite_harness.create_replica()
    replica.update_config("budget", average=None, per_user=4.1)
    replica.update_config("rollout", explore=0)
    assert replica.decide_amounts(*[("u", day) for day in range(7)]) == [1.1, *[0.5] * 6]


def test_total_denies_only_when_no_amount_fits(sqlite_harness):
    replica = sqlite_harness.create_replica()
    replica.update_config("rollout", holdout=1, holdout_amount=1.1)
    replica.update_config("budget", total=2.95)
    assert replica.decide_amounts(*[(user, 0) for user in "abcde"]) == [1.1, 1.1, 0.75, None, None]


def test_a_replica_with_a_late_clock_cannot_pay_twice_or_pass_the_cap(harness):
    early, late = harness.create_replica(), harness.create_replica()
    early.update_config("budget", per_user=1.0)
    early.decide_visits(("u", 1), ("u", 2))
    assert [(item["amount"], item["repeated"]) for item in late.decide_visits(("u", 1), ("u", 0))] == [
        (0.5, True),
        (None, False),
    ]


def test_racing_replicas_agree_on_one_coupon_each_and_keep_the_total(harness):
    replicas = [harness.create_replica() for _ in range(3)]
    replicas[0].update_config("budget", total=20)
    visits = [(f"u{i}", 0) for i in range(60)]
    replies = harness.run_concurrently(
        *(item.decide_async(visits[i * 7 :] + visits[: i * 7]) for i, item in enumerate(replicas))
    )
    coupons = {(item["user_id"], item["decision_id"], item["amount"]) for reply in replies for item in reply}
    assert len(coupons) == 60
    assert (
        1950
        < sum(round((amount or 0) * 100) for *_, amount in coupons)
        == replicas[0].read_totals().spent.sum()
        <= 2000
    )


def test_a_value_that_is_not_finite_fails_only_its_own_visit(sqlite_harness):
    replica = sqlite_harness.create_replica(make_bundle(broken=True))
    valid, invalid = replica.decide_visits(("u", 0, {"age": 30}), ("v", 0, {"age": 99}))
    assert invalid is None
    assert replica.read_totals().spent.sum() == round(valid["amount"] * 100)
    replica.update_config("rollout", holdout=1, holdout_amount=0.6)
    assert replica.decide_amounts(("v", 0, {"age": 99})) == [0.6]


def test_the_holdout_is_the_same_users_on_every_replica_and_a_larger_one_is_a_superset(sqlite_harness):
    def get_holdout_users(share, day):
        replica = sqlite_harness.create_replica()
        replica.update_config("rollout", holdout=share)
        decisions = replica.decide_visits(*[(f"u{i}", day) for i in range(1000)])
        return {item["user_id"] for item in decisions if item["reason"] == "holdout"}

    small_holdout = get_holdout_users(0.2, 0)
    assert 130 < len(small_holdout) < 270
    assert small_holdout == get_holdout_users(0.2, 8) < get_holdout_users(0.6, 9)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"days": 5}, "episode_days 5"),
        ({"currency": "EUR"}, "currency EUR"),
        ({"amounts": (200, 300)}, "stored average"),
    ],
)
def test_a_bundle_that_is_incompatible_with_the_store_is_rejected(sqlite_harness, options, cause):
    sqlite_harness.create_replica()
    with pytest.raises(InputError, match=cause):
        sqlite_harness.create_replica(make_bundle(**options))


@pytest.mark.parametrize("ineligible_count", [0, 500, 1000])
def test_many_visits_of_one_user_take_few_reads_and_get_at_most_one_coupon(harness, monkeypatch, ineligible_count):
    replica, reads = harness.create_replica(), []
    store, loaded_policy = replica.campaign.store, replica.campaign.loaded_policy
    read_snapshot, no_actions = store.read_snapshot, loaded_policy.encode_allowed([])
    monkeypatch.setattr(store, "read_snapshot", lambda *args: reads.append(args) or read_snapshot(*args))
    visits = [
        replace(visit, idempotency_key=b"%d" % row, allowed=no_actions if row < ineligible_count else None)
        for row, visit in enumerate(replica.parse_visits([("u", 0)] * 1000))
    ]
    decisions = replica.run(replica.decide_parsed(visits))
    assert len(reads) < 40
    assert [decision["amount"] is None for decision in decisions] == [row < ineligible_count for row in range(1000)]
    new_rows = [row for row, decision in enumerate(decisions) if not decision["repeated"]]
    assert new_rows == sorted({0, ineligible_count % 1000})
    assert replica.read_totals().spent.sum() == round((decisions[-1]["amount"] or 0) * 100)
    replayed = replica.run(replica.decide_parsed(visits))
    assert replayed == [decision | {"repeated": True} for decision in decisions]


def test_a_coupon_paid_on_redemption_is_capped_at_face_value_and_paced_at_its_cost(sqlite_harness):
    replica = sqlite_harness.create_replica(make_bundle(redeemed=0.25))
    replica.update_config("rollout", explore=0)
    replica.update_config("budget", total=1.2)
    assert replica.decide_amounts(*[(user, 0) for user in "abc"]) == [0.5, 0.5, None]
    assert (replica.read_totals().spent.sum(), replica.read_totals().paid.sum()) == (100, 25)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 3)), max_size=9))
@settings(derandomize=True, deadline=None, max_examples=50)
def test_partitions_have_one_date_and_distinct_users_in_each_users_order(visits):
    groups = list(partition_visits([user for user, _ in visits], [date for _, date in visits]))
    for rows in groups:
        assert len({visits[row][1] for row in rows}) == 1
        assert len({visits[row][0] for row in rows}) == len(rows)
    order = [row for rows in groups for row in rows]
    assert sorted(order, key=lambda row: visits[row][0]) == sorted(range(len(visits)), key=lambda row: visits[row][0])


def test_the_budget_rules_hold_under_any_sequence_of_visits_and_changes(harness):
    policy, money = make_bundle(days=3), st.none() | st.integers(0, 400)
    visits = st.lists(st.tuples(st.sampled_from("abcd"), st.integers(0, 4)), min_size=1, max_size=5)

    class BudgetMachine(RuleBasedStateMachine):
        """Its model is built only from the responses."""

        def __init__(self):
            super().__init__()
            harness.reset_store()
            self.replicas = [harness.create_replica(policy), harness.create_replica(policy)]
            self.replicas[0].update_config("budget", average=None, per_user=None)
            self.caps, self.coupons, self.spent = (None, None), {}, Counter()

        @rule(per_user=money, total=money, explore=st.sampled_from([0, 1]), holdout=st.sampled_from([0, 0.5]))
        def update_config(self, per_user, total, explore, holdout):
            self.caps = per_user, total
            self.replicas[0].update_config("budget", per_user=per_user and per_user / 100, total=total and total / 100)
            self.replicas[1].update_config("rollout", explore=explore, holdout=holdout)

        @rule(first=visits, second=visits)
        def decide_visits(self, first, second):
            replies = harness.run_concurrently(
                self.replicas[0].decide_async(first), self.replicas[1].decide_async(second)
            )
            decisions, charged = list(zip(first + second, replies[0] + replies[1], strict=True)), []
            for (user, day), item in decisions:
                if item["amount"] is not None and not item["repeated"]:
                    assert (user, day) not in self.coupons
                    assert round(item["amount"] * 100) in AMOUNTS
                    self.coupons[user, day] = item
                    self.spent.update(dict.fromkeys([(user, day // 3), day // 3], round(item["amount"] * 100)))
                    charged.append((user, day))
            for (user, day), item in decisions:
                caps = zip(self.caps, (self.spent[user, day // 3], self.spent[day // 3]), strict=True)
                remaining = min(np.inf if cap is None else cap - spent for cap, spent in caps)
                if item["amount"] is None:
                    assert remaining < AMOUNTS[0]
                    assert (user, day) not in self.coupons
                else:
                    assert item | {"repeated": False} == self.coupons[user, day]
                    assert remaining >= 0 or (user, day) not in charged

        @invariant()
        def check_counters(self):
            for episode in (0, 1):
                assert self.replicas[0].read_totals(episode).spent.sum() == self.spent[episode]

    quick_settings = settings(derandomize=True, deadline=None, max_examples=12, stateful_step_count=12, database=None)
    run_state_machine_as_test(BudgetMachine, settings=quick_settings)


def test_a_user_who_changes_arms_counts_in_both(sqlite_harness):
    replica = sqlite_harness.create_replica()
    replica.decide_visits(("u", 0), ("v", 0))
    replica.update_config("rollout", holdout=1)
    replica.decide_visits(("u", 1), ("u", 2), ("w", 2))
    totals = replica.read_totals()
    assert (totals.users.sum(axis=1).tolist(), totals.arm_users.sum(axis=1).tolist()) == ([2, 1], [2, 2])


def test_a_tolerance_above_the_average_is_rejected(sqlite_harness):
    with pytest.raises(InputError, match="tolerance"):
        sqlite_harness.create_replica().update_config("budget", tolerance=5)


def test_an_idempotency_key_returns_the_same_decision_across_midnight_and_episodes(harness):
    first_replica, second_replica = harness.create_replica(), harness.create_replica()
    (first,) = first_replica.decide_visits(("u", 6), idempotency_key=b"k")
    assert second_replica.decide_visits(("u", 7, {"age": 9}), idempotency_key=b"k") == [first | {"repeated": True}]
    assert first_replica.read_totals(1).decisions.sum() == 0
    assert not first_replica.decide_visits(("v", 7), idempotency_key=b"k")[0]["repeated"]
    assert not first_replica.decide_visits(("u", 7), idempotency_key=b"other")[0]["repeated"]


def test_a_batch_of_new_users_with_an_idempotency_key_is_decided_and_replayed(harness):
    replica = harness.create_replica()
    first = replica.decide_visits(("u", 0), ("v", 0), ("w", 0), idempotency_key=b"k")
    assert len({decision["decision_id"] for decision in first}) == 3
    replayed = replica.decide_visits(("u", 1), ("v", 1), ("w", 1), idempotency_key=b"k")
    assert replayed == [decision | {"repeated": True} for decision in first]


def test_an_idempotency_key_also_pins_a_repeat_and_a_denial(harness):
    replica = harness.create_replica()
    replica.decide_visits(("u", 0))
    replica.update_config("budget", total=0)
    first = replica.decide_visits(("u", 0), ("v", 0), idempotency_key=b"k")
    replica.update_config("budget", total=None)
    assert replica.decide_visits(("u", 1), ("v", 1), idempotency_key=b"k") == [x | {"repeated": True} for x in first]


def test_racing_requests_with_one_idempotency_key_get_one_coupon(harness):
    replicas = [harness.create_replica() for _ in range(3)]
    calls = [replica.decide_async([("u", 5 + day)], idempotency_key=b"k") for day, replica in enumerate(replicas)]
    assert len({decision["decision_id"] for (decision,) in harness.run_concurrently(*calls)}) == 1


def test_daily_and_campaign_caps_span_days_and_episodes(harness):
    replica = harness.create_replica()
    replica.update_config("rollout", holdout=1, holdout_amount=0.5)
    replica.decide_visits(("a", 0), ("a", 5))
    dates = {"starts": EPISODE_START + dt.timedelta(5), "ends": EPISODE_START + dt.timedelta(9)}
    replica.update_config("budget", daily_total=1, campaign_total=2, **dates)
    assert replica.decide_amounts(*[(user, day) for day in (6, 7) for user in "abc"]) == [
        0.5,
        0.5,
        None,
        0.5,
        None,
        None,
    ]
    assert [x["reason"] for x in replica.decide_visits(("d", 4), ("d", 9), ("d", 10))] == [
        "inactive",
        "total_budget",
        "inactive",
    ]
    with pytest.raises(InputError, match="ends"):
        replica.update_config("budget", ends=EPISODE_START)


def test_coupons_per_user_counts_earlier_episodes_and_holds_under_a_race(harness):
    replicas = [harness.create_replica() for _ in range(2)]
    replicas[0].decide_visits(("u", 0))
    replicas[0].update_config("budget", coupons_per_user=2)
    calls = [replica.decide_async([("u", day)]) for replica, day in zip(replicas, (13, 14), strict=True)]
    assert sorted(x["reason"] == "user_budget" for (x,) in harness.run_concurrently(*calls)) == [False, True]


OFFERS = {"amounts": (0, 50, 50, 100), "offers": ("none", "delivery", "dessert", "10 off")}


def test_only_allowed_offers_are_given_in_either_arm(sqlite_harness):
    replica = sqlite_harness.create_replica(make_bundle(**OFFERS))
    replica.update_config("budget", average=None)
    replica.update_config("rollout", explore=0.5, holdout=0.3)
    decisions = replica.decide_visits(*[(f"u{i}", 0) for i in range(200)], allowed=["dessert", 1])
    assert {(x["offer"], x["amount"]) for x in decisions} == {("dessert", 0.5), ("10 off", 1)}
    denials = replica.decide_visits(*[(f"v{i}", 0) for i in range(20)], allowed=[])
    assert {(x["offer"], x["amount"], x["reason"]) for x in denials} == {(None, None, "ineligible")}
    with pytest.raises(InputError, match="dessrt"):
        replica.decide_visits(("w", 0), allowed=["dessrt"])


def test_the_reserve_for_later_days_does_not_block_the_only_allowed_amount(sqlite_harness):
    replica = sqlite_harness.create_replica()
    replica.update_config("budget", per_user=1.5)
    assert replica.decide_amounts(("u", 0), ("u", 1), allowed=[1.0]) == [1.0, None]


def test_a_preview_matches_the_decision_and_records_nothing(sqlite_harness):
    replica = sqlite_harness.create_replica(make_bundle(**OFFERS))
    replica.update_config("rollout", explore=0)
    replica.update_config("budget", average=None, per_user=0.6)
    preview = replica.preview_visit(("u", 0), allowed=["none", "dessert", "10 off"])
    assert [x["ruled_out"] for x in preview.pop("alternatives")] == [None, "ineligible", None, "user_budget"]
    assert replica.read_totals().decisions.sum() == 0
    assert preview.items() <= replica.decide_visits(("u", 0), allowed=["none", "dessert", "10 off"])[0].items()
