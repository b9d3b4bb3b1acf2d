"""Tabulates REME (Algorithm 3, line 6): the served policy's spend and reward over λ, `per_user` and `explore`."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from bcorle_core.budget_table import BudgetTable
from bcorle_training.algorithms.context import TrainingContext
from bcorle_training.algorithms.projection import correct_estimates, project_values
from bcorle_training.algorithms.reme import Reme
from bcorle_training.algorithms.table_assembly import EXPLORE_GRID, assemble_table, make_cap_grid
from bcorle_training.config import TrainingConfig
from bcorle_training.distributed import (
    create_background_executor,
    gather_rows,
    get_device,
    sum_over_ranks,
    to_array,
    to_tensor,
)
from bcorle_training.models.bases import get_action_positions
from bcorle_training.models.outcome import StateBatch
from bcorle_training.models.tensors import CHUNK_ROWS, sample_rows
from bcorle_training.models.value import QFunction
from bcorle_training.monitor import TrainingMonitor

_LAMBDA_COUNT = 25
_MAX_STEEPNESS, _STEEPNESS_WINDOW, _MAX_LAMBDA_RATIO = 0.6, 1.2, 2.6
_MAX_STATIC_LAMBDA_RATIO = 1.25
_PROJECTED_DAYS_PER_USER = 1.4
_MAIN_CELL_FACTOR = 8  # the cells that are likeliest to be served average over this many times more users
_FLAT_SHARE = 0.1


def make_lambda_grid(q: QFunction, context: TrainingContext) -> np.ndarray:
    """λ from 0 to where spend stops falling, spaced most closely where it falls fastest."""
    states = context.get_logged_states(sample_rows(context.tensors.usable_rows, 1024))
    uncapped = torch.full_like(states.reward[:, 0], context.max_episode_spend)
    normalized = np.linspace(0, 0.995, 60)
    lambdas = q.denormalize_lambda(to_tensor(normalized))

    def compute_mean_cost(lambda_: Tensor) -> float:
        probabilities = context.compute_probabilities(q(states, lambda_.expand(1024), uncapped), states, uncapped)
        return float((probabilities * states.cost).mean())

    cost = sum_over_ranks(np.array([compute_mean_cost(lambda_) for lambda_ in lambdas]))
    decline = cost[0] - np.minimum.accumulate(cost)
    decline = decline / decline[-1] if decline[-1] > 0 else normalized / normalized[-1]
    end = min(int(np.argmax(decline >= 0.999)) + 2, len(normalized))
    spacing = (0.8 * decline + 0.2 * normalized / normalized[end - 1])[:end]
    return np.asarray(np.interp(np.linspace(0, spacing[-1], _LAMBDA_COUNT), spacing, to_array(lambdas[:end])))


def prune_unstable_lambdas(lambdas: np.ndarray, spend: np.ndarray, has_dynamics: bool) -> list[int]:
    """The indices to keep. A λ at which spend falls steeply is dropped if its neighbours are close enough to mix.

    Many users are nearly indifferent there, so spend is hard to predict. Mixing the two sides loses reward in
    proportion to their distance. Without feature dynamics spend is easier to predict, so they must be closer.
    """
    max_ratio = _MAX_LAMBDA_RATIO if has_dynamics else _MAX_STATIC_LAMBDA_RATIO
    below, above = np.interp(np.outer([1 / _STEEPNESS_WINDOW, _STEEPNESS_WINDOW], lambdas), lambdas, spend)
    steepness = (below - above) / (np.ptp(spend) or 1) / (2 * np.log(_STEEPNESS_WINDOW))  # spend range per log λ
    kept = list(range(len(lambdas)))
    for index in np.argsort(-steepness):
        position = kept.index(index)
        is_prunable = steepness[index] > _MAX_STEEPNESS and 0 < position < len(kept) - 1
        if is_prunable and lambdas[kept[position + 1]] < max_ratio * lambdas[kept[position - 1]]:
            kept.remove(index)
    return kept


class PolicyGrid:
    """The policies in the table: the learned one at each λ and `explore`, and each flat coupon.

    A condition is [λ's grid index scaled to ±2, normalized λ, explore, is flat, the flat action's position].
    """

    CONDITION_WIDTH = 5

    def __init__(self, q: QFunction, context: TrainingContext, lambdas: np.ndarray) -> None:
        self._q, self._context, self._lambdas = q, context, to_tensor(lambdas)
        self._positions = to_tensor(get_action_positions(context.tensors.amounts))

    def make_conditions(self, index: Tensor, explore: Tensor) -> Tensor:
        scaled_index, zeros = 4 * index / (len(self._lambdas) - 1) - 2, torch.zeros_like(explore)
        normalized = 4 * self._q.normalize_lambda(self._lambdas[index]) - 2
        return torch.stack([scaled_index, normalized, explore, zeros, zeros], dim=1)

    def make_flat_conditions(self, action: Tensor) -> Tensor:
        position = self._positions[action]
        return torch.stack([-2 * position, -2 * position, 0 * position, 1 + 0 * position, position], dim=1)

    def sample_conditions(self, count: int) -> Tensor:
        index, explore, action, kind = torch.rand(4, count, device=get_device())
        learned = self.make_conditions((index * len(self._lambdas)).long(), (1.7 * explore - 0.6).clamp(0, 1))
        flat = self.make_flat_conditions((action * len(self._positions)).long())
        return torch.where(kind[:, None] < _FLAT_SHARE, flat, learned)

    def compute_probabilities(self, _: Tensor, states: StateBatch, conditions: Tensor, remaining: Tensor) -> Tensor:
        scaled_index, _, explore, flat_indicator, position = conditions.unbind(dim=1)
        lambdas = self._lambdas[((scaled_index + 2) / 4 * (len(self._lambdas) - 1)).round().long()]
        is_flat = flat_indicator[:, None] > 0
        q = torch.where(is_flat, -(self._positions - position[:, None]).abs(), self._q(states, lambdas, remaining))
        states = states._replace(supported=states.supported | is_flat)
        return self._context.compute_probabilities(q, states, remaining, explore)


def build_budget_table(
    q: QFunction,
    context: TrainingContext,
    is_population: np.ndarray,
    config: TrainingConfig,
    monitor: TrainingMonitor,
    default_cap: float | None = None,
) -> BudgetTable:
    """`is_population` [N] marks the rows of the complete episodes whose users the table describes.

    `default_cap` is the bundle's `per_user` in minor units. It is estimated, where other caps may be interpolated.
    """
    tensors, log = context.tensors, context.tensors.log
    lambdas = np.array(config.lambdas) if config.lambdas else make_lambda_grid(q, context)
    grid = PolicyGrid(q, context, lambdas)
    reme = Reme(context, grid.compute_probabilities, PolicyGrid.CONDITION_WIDTH, config.reme)
    reme.fit(grid.sample_conditions, monitor)

    indices = to_tensor(np.arange(len(lambdas)))
    # A one-day cost at one λ has few distinct values, so it takes several to stratify the users.
    references = indices[::4] if tensors.episode_days == 1 else indices[None, len(lambdas) // 2]
    reference_conditions = grid.make_conditions(references, 0.0 * references)
    population = _StratifiedPopulation(
        reme, to_tensor(np.flatnonzero(log.is_first & is_population)), reference_conditions
    )
    caps = make_cap_grid(context.selector, tensors.episode_days, default_cap)
    served_index = len(caps) - 1 if default_cap is None else caps.searchsorted(default_cap, side="right") - 1
    values = np.empty((len(caps), len(EXPLORE_GRID), len(lambdas), len(reme.checkpoint_days) + 1))
    for completed, (cap_index, explore_index) in enumerate(np.ndindex(values.shape[:2]), start=1):
        explore = EXPLORE_GRID[explore_index]
        needed = indices[:1] if explore == 1 else indices  # λ has no effect on a uniformly random policy
        is_main = not explore and (cap_index in (served_index, len(caps) - 1) or tensors.episode_days == 1)
        user_count = config.table_users * (_MAIN_CELL_FACTOR if is_main or explore == 1 else 1)
        conditions = grid.make_conditions(needed, explore + 0.0 * needed)
        values[cap_index, explore_index] = population.estimate_means(conditions, caps[cap_index], user_count)
        monitor.report_progress("Budget table", completed, len(caps) * len(EXPLORE_GRID))
    flat_conditions = grid.make_flat_conditions(to_tensor(np.arange(len(tensors.amounts))))
    flat_values = population.estimate_means(flat_conditions, caps[-1], 3 * config.table_users)
    if not config.lambdas:
        kept = prune_unstable_lambdas(lambdas, values[-1, 0, :, -2], has_dynamics=context.dynamics is not None)
        lambdas, values = lambdas[kept], values[:, :, kept]
    return assemble_table(
        log, is_population, lambdas, caps, reme.checkpoint_days, values, flat_values, context.selector.min_amount
    )


class _StratifiedPopulation:
    """Averages values over first visits, sampled systematically in order of their cost under `reference_conditions`."""

    def __init__(self, reme: Reme, first_rows: Tensor, reference_conditions: Tensor) -> None:
        self._reme, first_rows = reme, first_rows[:100_000]
        uncapped = reme.context.max_episode_spend
        rows = first_rows[:, None].expand(-1, len(reference_conditions))
        cost = _evaluate_pairs(reme.estimate_values, rows, reference_conditions, uncapped)[:, :, -2].sum(axis=1)
        self._first_rows = first_rows[to_tensor(cost.argsort(kind="stable"))]

    def estimate_means(self, conditions: Tensor, cap: float, user_count: int) -> np.ndarray:
        """[conditions, quantities] over about `user_count` users, under `cap` in minor units."""
        reme, days = self._reme, self._reme.context.tensors.episode_days
        rows = self._select_rows(min(user_count * (4 if days == 1 else 1), len(self._first_rows)))
        estimate_values = partial(_evaluate_pairs, reme.estimate_values, conditions=conditions, cap=cap)
        with create_background_executor() as executor:  # the rollouts draw random numbers, so they stay in this thread
            values, errors = executor.submit(estimate_values, rows[:, None].expand(-1, len(conditions))), None
            if days > 1:
                rollout_count = max(int(user_count * _PROJECTED_DAYS_PER_USER / min(days, 30)), 2)
                rollout_rows = self._select_rows(rollout_count * len(conditions)).view(-1, len(conditions))
                controls = executor.submit(estimate_values, rollout_rows)
                projections = _evaluate_pairs(partial(project_values, reme), rollout_rows, conditions, cap)
                errors = gather_rows(controls.result() - projections)
        estimates = np.asarray(sum_over_ranks(values.result().sum(axis=0)) / sum_over_ranks(len(rows)))
        return estimates if errors is None else correct_estimates(estimates, errors)

    def _select_rows(self, count: int) -> Tensor:
        return self._first_rows[to_tensor(((np.arange(count) + 0.5) * len(self._first_rows) / count).astype(np.int64))]


def _evaluate_pairs(
    function: Callable[[Tensor, Tensor, Tensor], np.ndarray], rows: Tensor, conditions: Tensor, cap: float
) -> np.ndarray:
    """[users, conditions, quantities] for the first visits `rows` [users, conditions]."""
    values = [
        function(
            chunk.flatten(), conditions.repeat(len(chunk), 1), torch.full_like(chunk, cap, dtype=torch.float).ravel()
        )
        for chunk in rows.split(CHUNK_ROWS // len(conditions) + 1)
    ]
    return np.concatenate(values).reshape(*rows.shape, -1)
