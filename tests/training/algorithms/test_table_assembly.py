import numpy as np

from bcorle_core.actions import ActionSelector
from bcorle_training.algorithms.table_assembly import EXPLORE_GRID, assemble_table, make_cap_grid
from tests.harness.training import make_small_log


def test_a_short_episode_has_every_distinct_cap():
    assert make_cap_grid(ActionSelector([0, 500, 1500], [True] * 3), 4).tolist() == list(range(0, 6001, 500))


def test_the_default_cap_is_in_the_grid_rounded_down_and_within_its_range():
    selector = ActionSelector([10, 20, 110], [True] * 3)
    plain = make_cap_grid(selector, 30)
    assert set(make_cap_grid(selector, 30, 1239)) - set(plain) == {1230}
    assert all(np.array_equal(make_cap_grid(selector, 30, cap), plain) for cap in (0, 10**9))


def test_a_spend_that_is_concave_in_the_cap_is_not_understated_between_estimated_caps():
    log = make_small_log()
    amounts = log.visits.schema.amounts
    caps = make_cap_grid(ActionSelector(amounts, [True] * len(amounts)), 7)

    def compute_spend(cap):
        return 1 - np.exp((caps[0] - cap) / 80) / 2

    values = np.broadcast_to(compute_spend(caps)[:, None, None, None], (len(caps), len(EXPLORE_GRID), 2, 2))
    flat_values = np.ones((len(amounts), 2))
    table = assemble_table(log, log.is_complete, np.arange(2.0), caps, np.array([6]), values, flat_values, amounts[0])
    all_caps = np.arange(caps[0], caps[-1], table.per_user_step * 100)
    errors = [table.get_curve(cap / 100).spend[0] - compute_spend(cap) for cap in all_caps]
    linear_errors = np.interp(all_caps, caps, compute_spend(caps)) - compute_spend(all_caps)
    assert np.abs(errors).max() < np.abs(linear_errors).max() / 3
