import math

import pytest
import torch
from torch import tensor

from bcorle_training.algorithms.outcome.networks import compute_binomial_loss
from bcorle_training.algorithms.rbcq import compute_rbcq_target
from bcorle_training.algorithms.reme import compute_reme_target
from bcorle_training.algorithms.trainer import compute_td_loss, sample_head_weights


def test_rbcq_target_uses_the_selected_action_and_not_the_largest_value():
    target = compute_rbcq_target(
        reward=tensor([1.0, -1.0]),
        cost=tensor([0.5, 2.0]),
        lambdas=tensor([0.4, 0.25]),
        next_q=tensor([[100.0, 3.0, 50.0], [7.0, 8.0, 9.0]]),
        next_probabilities=tensor([[0.0, 1.0, 0.0], [0.0, 0.0, 1.0]]),
        discount=tensor([0.9, 0.0]),
    )
    assert target.tolist() == pytest.approx([1 - 0.2 + 2.7, -1 - 0.5])


def test_reme_target_adds_the_next_value_unless_the_episode_ends():
    immediate, next_value = tensor([[2.0, 1.0], [3.0, 0.0]]), tensor([[10.0, 5.0], [99.0, 99.0]])
    assert compute_reme_target(immediate, next_value, tensor([1.0, 0.0])).tolist() == [[12, 6], [3, 0]]


@pytest.mark.parametrize(("kind", "expected"), [("squared", (0.25 + 2 * 9) / 2), ("huber", (0.125 + 2 * 2.5) / 2)])
def test_td_loss_is_a_weighted_mean(kind, expected):
    loss = compute_td_loss(tensor([[1.5], [0.0]]), tensor([[1.0], [3.0]]), kind, tensor([[1.0], [2.0]]))
    assert float(loss) == pytest.approx(expected)


def test_binomial_loss_counts_each_day_at_risk_and_no_censored_day():
    logits = tensor([[0.2, 0.5, 0.9]] * 3).logit()
    days_at_risk = tensor([[1.0, 0, 0], [1, 1, 3], [1, 0, 0]])
    returned = tensor([[1.0, 0, 0], [0, 0, 1], [0, 0, 0]])
    expected = [-math.log(likelihood) for likelihood in (0.2, 0.8 * 0.5 * 0.1 * 0.1 * 0.9, 0.8)]
    assert compute_binomial_loss(logits.T, days_at_risk.T, returned.T).tolist() == pytest.approx(expected, 1e-5)


def test_head_weights_are_a_random_convex_combination():
    first, second = sample_head_weights(10), sample_head_weights(10)
    assert float(first.sum()) == pytest.approx(1) and (first > 0).all()
    assert not torch.equal(first, second)
