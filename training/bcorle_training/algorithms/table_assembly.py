"""The budget table's axes, and its assembly from a policy's estimated spend and reward in each cell."""

import numpy as np
from scipy.interpolate import PchipInterpolator

from bcorle_core.actions import ActionSelector
from bcorle_core.budget_table import BudgetTable
from bcorle_core.history import VISITS
from bcorle_core.money import get_minor_per_major
from bcorle_training.data.transitions import Transitions
from bcorle_training.distributed import gather_rows, sum_over_ranks
from bcorle_training.models.bases import get_amount_step

EXPLORE_GRID = (0.0, 0.4, 1.0)
_CAP_COUNT, _MAX_EXHAUSTIVE_CAPS, _MAX_ONE_DAY_CAPS = 10, 16, 24
_INTERPOLATED_CAP_COUNT = 28


def make_cap_grid(selector: ActionSelector, episode_days: int, default_cap: float | None = None) -> np.ndarray:
    """Values of `per_user` in minor units, from `min_amount` on every day to the largest amount on every day.

    They include `default_cap`, rounded down to a multiple of the amounts' common divisor.
    """
    amounts, min_amount = selector.amounts, selector.min_amount
    if episode_days == 1:
        caps = np.unique(amounts[amounts >= min_amount])
        return np.asarray(np.unique(np.quantile(caps, np.linspace(0, 1, _MAX_ONE_DAY_CAPS), method="nearest")), float)
    step, low, high = get_amount_step(amounts), episode_days * min_amount, episode_days * int(amounts[-1])
    if (high - low) // step < _MAX_EXHAUSTIVE_CAPS:
        return np.arange(low, high + 1, step, dtype=float)
    extra_caps = [] if default_cap is None else [min(max(default_cap // step * step, low), high)]
    return np.union1d(_space_caps(low, high, step, _CAP_COUNT), extra_caps)


def _space_caps(low: float, high: float, step: int, count: int) -> np.ndarray:
    """Up to `count` multiples of `step`, closest where a cap is tight."""
    return np.unique(((low + np.linspace(0, 1, count) ** 1.5 * (high - low)) / step).round() * step)


def assemble_table(
    log: Transitions,
    is_population: np.ndarray,
    lambdas: np.ndarray,
    caps: np.ndarray,
    checkpoint_days: np.ndarray,
    values: np.ndarray,
    flat_values: np.ndarray,
    min_amount: int,
) -> BudgetTable:
    """From `values` [caps, EXPLORE_GRID, lambdas, quantities] and `flat_values` [A, quantities], as in `Reme`.

    `is_population` [N] marks the rows of the episodes that the table describes. Money arguments are in minor units.
    """
    schema = log.visits.schema
    episode_days = schema.calendar.episode_days
    step = get_amount_step(np.array(schema.amounts))
    if episode_days > 1 and len(caps) > 2:
        # Spend is concave in the cap, so a look-up's linear interpolation would understate it between distant knots.
        dense_caps = np.union1d(caps, _space_caps(caps[0], caps[-1], step, _INTERPOLATED_CAP_COUNT))
        caps, values = dense_caps, PchipInterpolator(caps, values)(dense_caps)
    spend, reward = np.maximum.accumulate(values[..., :-1].clip(1e-9), axis=-1), values[..., -1]
    # Theorem 1: spend cannot rise with λ. This is the mean of the lower and upper monotone envelopes.
    total = spend[..., -1]
    monotone = (np.minimum.accumulate(total, axis=-1) + np.maximum.accumulate(total[..., ::-1], axis=-1)[..., ::-1]) / 2
    spend = spend * (monotone / total)[..., None]

    # A cap below `caps[0]` pays `min_amount` on a user's first visits and nothing afterwards.
    visit_indices = log.history[is_population, VISITS].astype(int)
    visits_up_to = np.cumsum(np.append(0, sum_over_ranks(np.bincount(visit_indices, minlength=episode_days))))
    coupon_counts = np.unique(np.linspace(0, episode_days - 1, 7 if min_amount else 0).round().astype(int))
    spend = np.concatenate([spend[:1] * (visits_up_to[coupon_counts] / visits_up_to[-1])[:, None, None, None], spend])
    reward = np.concatenate([reward[:1].repeat(len(coupon_counts), axis=0), reward])
    caps = np.append(coupon_counts * min_amount, caps)
    if episode_days == 1:
        caps, source_indices = _add_plateau_knots(caps, np.array(schema.amounts), step)
        spend, reward = spend[source_indices], reward[source_indices]
    caps = caps / get_minor_per_major(schema.currency)
    if not schema.columns.cost:
        spend = np.minimum(spend, caps[:, None, None, None])

    arrivals = sum_over_ranks(np.bincount(log.day[log.is_first & is_population], minlength=episode_days))
    episode_count = len(np.unique(gather_rows(np.unique(log.episode[is_population]))))
    return BudgetTable(
        lambdas=lambdas.tolist(),
        per_user=caps.tolist(),
        per_user_step=step / get_minor_per_major(schema.currency),
        explore=list(EXPLORE_GRID),
        days=checkpoint_days.tolist(),
        spend=spend.round(6).tolist(),
        reward=reward.round(6).tolist(),
        users_by_day=(np.cumsum(arrivals) / arrivals.sum()).tolist(),
        users=float(arrivals.sum() / episode_count),
        flat_spend=flat_values[:, -2].clip(0).round(6).tolist(),
        flat_reward=flat_values[:, -1].round(6).tolist(),
    )


def _add_plateau_knots(caps: np.ndarray, amounts: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
    """In a one-day episode, spend is constant in the cap between two amounts, so a knot is repeated below the next one.

    Returns the new knots, and for each the index in `caps` of its values.
    """
    has_no_amount_between = np.searchsorted(amounts, caps[1:]) == np.searchsorted(amounts, caps[:-1], side="right")
    plateaus = np.flatnonzero(has_no_amount_between & (np.diff(caps) > step))
    knots = np.insert(caps, plateaus + 1, caps[plateaus + 1] - step)
    return knots, np.insert(np.arange(len(caps)), plateaus + 1, plateaus)
