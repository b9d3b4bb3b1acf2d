"""Short training runs on small logs, for tests of anything but a policy's quality."""

from dataclasses import replace
from functools import cache

from bcorle_training.config import METHODS, OptimizerConfig
from bcorle_training.simulation.scenarios.checkin import make_checkin
from benchmarks.learned import read_transitions


def make_quick_config(method="tuned", steps=60, **overrides):
    """`steps` is before scaling to the log, which divides it by up to 4."""
    config, optimizer = METHODS[method], OptimizerConfig(2 * steps, 256)
    rbcq, reme = (replace(td, optimizer=OptimizerConfig(steps, 64, 6e-3)) for td in (config.rbcq, config.reme))
    outcome = replace(config.outcome, folds=2, regressors=("linear",), network=optimizer, distillation=optimizer)
    behavior = replace(config.behavior, steps=steps)
    return replace(config, rbcq=rbcq, reme=reme, outcome=outcome, behavior=behavior, **{"table_users": 32} | overrides)


@cache
def make_small_log():
    return read_transitions(make_checkin(), make_checkin().generate_log(users=150, days=14, seed=1))


if __name__ == "__main__":  # the `bcorle` command with short training runs, for torchrun and other subprocesses
    from bcorle.cli.main import main

    METHODS.update({name: make_quick_config(name, steps=250, table_users=256) for name in METHODS})
    main()
