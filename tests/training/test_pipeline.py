import numpy as np
import polars as pl
import pytest

from bcorle_core.errors import InputError
from bcorle_core.history import SPENT
from bcorle_core.policy import Policy
from bcorle_training import distributed, pipeline
from bcorle_training.data.loader import LogOptions, read_log
from bcorle_training.data.split import compute_fingerprint, get_unseen_mask, is_test_user
from bcorle_training.data.transitions import build_transitions
from bcorle_training.monitor import TrainingMonitor
from bcorle_training.simulation.scenarios.checkin import make_checkin
from benchmarks.learned import read_transitions
from tests.harness.training import make_quick_config, make_small_log


def train_quickly(log, config=None, **budget):
    return pipeline.train_bundle(
        log, config or make_quick_config(), pipeline.DefaultBudget(**budget), TrainingMonitor()
    )


@pytest.fixture(scope="module")
def bundle():
    return train_quickly(make_small_log())


def test_the_same_seed_gives_the_same_policy_and_another_seed_does_not(bundle):
    again = train_quickly(make_small_log())
    assert again.network == bundle.network and again.manifest.table.spend == bundle.manifest.table.spend
    assert train_quickly(make_small_log(), make_quick_config(seed=1)).network != bundle.network


def test_the_second_thread_does_not_change_the_policy(monkeypatch):
    monkeypatch.setattr("bcorle_training.config.FULL_SIZE_ROWS", 1000)  # so that both structured networks train
    threaded = train_quickly(make_small_log())
    monkeypatch.setattr(distributed, "ThreadPoolExecutor", lambda *_, **__: distributed._InlineExecutor())
    inline = train_quickly(make_small_log())
    assert len(inline.manifest.training["settings"]["outcome"]["networks"]) == 2
    assert (inline.network, inline.manifest.table.spend) == (threaded.network, threaded.manifest.table.spend)


def test_tabulated_spend_falls_with_lambda_accumulates_by_day_and_respects_each_cap(bundle):
    table = bundle.manifest.table
    spend = np.array(table.spend)
    assert (np.diff(spend[..., -1]) <= 1e-6).all() and (np.diff(spend) >= -1e-6).all()
    assert (spend[..., -1].max(axis=(1, 2)) <= np.array(table.per_user) + 1e-6).all()
    assert table.lambdas[0] == 0 and table.per_user[0] == 0 and table.per_user[-1] == 7.7


def test_the_default_budget_is_what_the_log_spent_with_the_largest_amount_every_day_as_cap(bundle):
    log = make_small_log()
    assert bundle.manifest.average == pytest.approx(log.face_value.sum() / 100 / log.is_first.sum(), abs=1e-3)
    assert bundle.manifest.per_user == 7.7


def test_an_average_out_of_reach_is_refused_with_the_range():
    with pytest.raises(InputError, match=r"`average=0.2` is out of reach.*from \d"):
        train_quickly(make_small_log(), average=0.2)


def test_a_log_shorter_than_an_episode_is_refused():
    with pytest.raises(InputError, match="no whole episode of 7 days"):
        train_quickly(read_transitions(make_checkin(), make_checkin().generate_log(users=100, days=5)))


def test_an_amount_that_nobody_or_one_user_got_is_never_chosen():
    log = make_checkin().generate_log(users=300, days=7).with_columns(pl.col("amount").clip(0.6, 1.0))
    log = log.with_columns(amount=pl.when(pl.col("user_id") == "u000001").then(1.1).otherwise("amount"))
    assert (log["amount"] == 1.1).any()
    data = read_transitions(make_checkin(), log)
    policy = Policy(train_quickly(data))
    for lambda_ in (0, 100):
        lambdas, remaining = np.full(len(data), lambda_), 770 - data.history[:, SPENT]
        chosen = policy.compute_probabilities(data.visits.features, data.history, lambdas, remaining).argmax(axis=1)
        assert set(np.array(policy.manifest.amounts)[chosen]) <= set(range(60, 101, 5))


def make_one_day_log(reward, cost=None, rows=4000, features=True):
    rng = np.random.default_rng(0)
    amount, responsive = rng.choice([0, 1, 2], rows), rng.random(rows) < 0.5
    frame = pl.DataFrame(
        {"amount": amount, "reward": reward(rng, amount, responsive)} | ({"responsive": responsive} if features else {})
    )
    if cost is not None:
        frame = frame.with_columns(cost=cost)
    return build_transitions(read_log([frame], LogOptions(amounts="0,1,2", episode_days=1)))


def score_first_visits(bundle, responsive, lambda_):
    policy = Policy(bundle)
    return policy.score_actions(
        policy.encoder(np.array(responsive, float)), np.zeros((2, 7)), np.full(2, lambda_), np.full(2, 200)
    )


def test_a_one_day_experiment_with_rewards_of_any_size_and_sign_pays_those_who_respond():
    def sample_reward(rng, amount, responsive):
        buys = rng.random(len(amount)) < 0.2 + 0.3 * amount * responsive
        return buys * rng.choice([12.5, 300, -40], len(amount), p=[0.7, 0.2, 0.1])

    log = make_one_day_log(sample_reward, rows=12_000)
    trained = train_quickly(log, make_quick_config(steps=800, table_users=512))
    assert score_first_visits(trained, [[0], [1]], lambda_=8).q.argmax(axis=1).tolist() == [0, 2]
    assert np.mean(trained.manifest.table.flat_reward) == pytest.approx(
        log.reward[~is_test_user(log.visits.user)].mean(), rel=0.05
    )


def test_a_cost_column_puts_the_table_in_paid_cost():
    paid = pl.col("amount") * pl.col("reward")
    log = make_one_day_log(lambda rng, amount, responsive: 1.0 * (rng.random(len(amount)) < 0.2 + 0.2 * amount), paid)
    trained = train_quickly(log, make_quick_config(steps=300))
    assert trained.manifest.table.flat_spend == pytest.approx([0, 0.4, 1.2], abs=0.06)
    assert score_first_visits(trained, [[0], [1]], 0).paid.mean(axis=0) == pytest.approx([0, 40, 120], abs=6)


def test_without_features_a_mix_of_two_lambdas_still_meets_any_budget():
    log = make_one_day_log(
        lambda rng, amount, responsive: 1.0 * (rng.random(len(amount)) < 0.2 + 0.3 * amount**0.5), features=False
    )
    trained = train_quickly(log, make_quick_config(steps=300))
    mixture = trained.manifest.table.get_curve().find_mixture(0.4)
    low, high = (
        score_first_visits(trained, [[], []], lambda_).q[0].argmax() for lambda_ in (mixture.low, mixture.high)
    )
    assert (1 - mixture.share_high) * low + mixture.share_high * high == pytest.approx(0.4)


def test_a_policy_is_evaluated_on_held_out_users_of_its_own_log_and_on_all_of_another():
    visits = make_small_log().visits
    other = read_transitions(
        make_checkin(), make_checkin().generate_log(users=150, days=14, seed=2), visits.schema
    ).visits
    fingerprint = compute_fingerprint(visits)
    assert get_unseen_mask(visits, fingerprint).tolist() == is_test_user(visits.user).tolist()
    assert get_unseen_mask(other, fingerprint).all()


def test_a_cap_between_two_amounts_has_the_spend_of_the_smaller_one():
    rng = np.random.default_rng(0)
    amount = rng.choice([0, 1, 4], 2000)
    frame = pl.DataFrame({"amount": amount, "reward": 1.0 * (rng.random(2000) < 0.1 + 0.3 * amount**0.5)})
    table = train_quickly(
        build_transitions(read_log([frame], LogOptions(amounts=[0, 1, 4], episode_days=1)))
    ).manifest.table
    spends = [table.get_curve(cap).spend[0] for cap in (0.9, 1, 2.5, 3.99, 4)]
    assert spends == pytest.approx([0, 1, 1, 1, 4], abs=1e-3)
