"""Calibration on the simulators' multi-day episodes, where coupons also change who returns."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bcorle_core.bundle import Bundle
from bcorle_training.data.transitions import Transitions, build_transitions
from bcorle_training.evaluation.estimators import ESTIMATOR_NAMES
from bcorle_training.simulation.environment import Environment
from bcorle_training.simulation.scenarios.variants import make_no_effect_variant, make_redemption_variant
from benchmarks import learned
from benchmarks.estimators.off_policy import evaluate_once, print_evaluation_header, print_evaluation_row
from benchmarks.estimators.scoring import format_mean_error, print_header, print_row
from benchmarks.estimators.threshold_policy import build_threshold_bundle
from benchmarks.markets import MARKETS

_POOL_RATIO = 12  # users in the pool per user in one log
_TRUTH_USERS = 20_000


@dataclass(frozen=True)
class MultiDaySetting:
    market: Environment
    user_count: int = 3000
    feature: str = "share_bought_on_sale"
    actions: tuple[int, int] = (1, 10)
    threshold: float = 0.0
    run_share: float = 1.0

    def generate_logs(
        self, run_count: int, seed: int
    ) -> Iterator[tuple[Transitions, Bundle, tuple[float, float, float]]]:
        """Logs of one episode, drawn from one pool of users, with the policy and its true (reward, spend, lift)."""
        market = replace(self.market, noise_features=lambda rng, user_count: {})
        frame = market.generate_log(self.user_count * _POOL_RATIO, market.episode_days + 1, seed)
        pool = learned.read_transitions(market, frame).visits
        bundle = build_threshold_bundle(pool.schema, self.feature, self.actions, self.threshold)
        result = market.run_episode(learned.make_policy_factory(bundle)(bundle.manifest.average), _TRUTH_USERS)
        truth = result.reward, result.spend, result.reward - self.market.get_curves()[0].reward_at(result.spend)
        user_index, rng = np.unique(pool.user, return_inverse=True)[1], np.random.default_rng(seed)
        for _ in range(max(round(run_count * self.run_share), 1)):
            is_drawn = rng.random(user_index.max() + 1) < 1 / _POOL_RATIO
            visits = pool.select_rows(is_drawn[user_index])
            # New ids redraw the test users too.
            user = np.sort(rng.integers(2**64, size=len(is_drawn), dtype=np.uint64))[user_index[is_drawn[user_index]]]
            yield build_transitions(replace(visits, user=user)), bundle, truth


SETTINGS = {
    "`checkin`, no effect": MultiDaySetting(make_no_effect_variant(MARKETS["checkin"])),
    "`habits`, paid on redemption": MultiDaySetting(make_redemption_variant(MARKETS["habits"]), run_share=0.67),
    "`confounded`": MultiDaySetting(MARKETS["confounded"], run_share=0.67),
    "`paper`": MultiDaySetting(MARKETS["paper"], 1000, "kind", (4, 16), threshold=-0.1, run_share=0.5),
}


def report_multi_day(run_count: int, seed: int) -> None:
    print_evaluation_header()
    for name, setting in SETTINGS.items():
        print_evaluation_row(name, [evaluate_once(*case) for case in setting.generate_logs(run_count, seed)])


def report_errors(run_count: int, seed: int) -> None:
    """The mean absolute error of all five estimators, as in the paper's Table 8."""
    print_header(["market", "", "truth", *ESTIMATOR_NAMES])
    for name in ("checkin", "habits"):
        cases = MultiDaySetting(MARKETS[name], 6000).generate_logs(run_count, seed)
        runs = [evaluate_once(*case, names=ESTIMATOR_NAMES) for case in cases]
        for index, quantity in enumerate(("reward", "spend")):
            errors = [
                format_mean_error((getattr(run.estimates[estimator], quantity), run.truth[index]) for run in runs)
                for estimator in ESTIMATOR_NAMES
            ]
            print_row([f"`{name}`", quantity, f"{runs[0].truth[index]:.2f}", *errors])
