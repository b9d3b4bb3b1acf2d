"""Faults of the service's processes, settings and clocks. Each waits until clients are affected, and then repairs."""

import datetime as dt
import os
import signal
import socket
from collections import Counter
from contextlib import nullcontext

from bcorle_core import repository
from bcorle_core.features import Feature
from benchmarks.faults.deployment import CALENDAR, QUEUE_LIMIT, Replica
from benchmarks.faults.store_faults import delay_commit
from benchmarks.faults.trial import COUPON_REASONS, PER_USER, Trial
from tests.harness.service import FEATURES, wait_until, write_policy


def kill_worker(trial: Trial) -> None:
    replica = trial.rng.choice(trial.deployment.replicas)
    os.kill(killed := trial.rng.choice(replica.list_workers()), signal.SIGKILL)
    wait_until(lambda: len(workers := replica.list_workers()) == 2 and killed not in workers)


def kill_replica(trial: Trial) -> None:
    replica = trial.rng.choice(trial.deployment.replicas)
    replica.stop()
    trial.callers.wait_for_failures("no response")
    replica.start()


def terminate_replica(trial: Trial) -> None:
    """SIGTERM. Behind a proxy, one request's commit is in flight."""
    replica, has_proxy = trial.deployment.replicas[0], bool(trial.deployment.proxies)
    workers = replica.list_workers()
    with (
        trial.pause_callers() if has_proxy else nullcontext(),
        delay_commit(trial, "stopping") if has_proxy else nullcontext(),
    ):
        replica.process.terminate()
        wait_until(lambda: _is_port_closed(replica))
    assert replica.process.wait(60) == 0
    assert not any(os.path.exists(f"/proc/{pid}") for pid in workers)
    replica.start()


def _is_port_closed(replica: Replica) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", replica.port)) != 0


def kill_workers_after_rejected_policy(trial: Trial) -> None:
    """A version is promoted, and a later one with a new feature is rejected. Then a replica's workers are replaced."""
    policies, replica, suffix = (
        trial.deployment.default_policies,
        trial.deployment.replicas[0],
        trial.rng.getrandbits(32),
    )

    def count_events(name: str) -> int:
        return sum(event["event"] == name for event in replica.read_log_events())

    def count_loads() -> Counter[int]:
        """Of the valid version, by worker."""
        events = (event for each in trial.deployment.replicas for event in each.read_log_events())
        return Counter(x["pid"] for x in events if x["event"] == "policy_loaded" and x["version"] == f"valid-{suffix}")

    def wait_for_reloads(earlier_loads: Counter[int]) -> None:
        workers = {pid for each in trial.deployment.replicas for pid in each.list_workers()}
        wait_until(lambda: (count_loads() - earlier_loads).keys() >= workers)

    with trial.pause_callers():  # the checker needs the log in order, which an export keeps only within a version
        rejected_count = count_events("reload_refused")
        write_policy(policies, f"valid-{suffix}", calendar=CALENDAR)
        wait_for_reloads(Counter())
        write_policy(
            policies, f"invalid-{suffix}", days=5, features=(*FEATURES, Feature(name=f"f{suffix}", kind="number"))
        )
        wait_until(lambda: count_events("reload_refused") > rejected_count)
    killed = set(replica.list_workers())
    for pid in killed:
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: len(set(replica.list_workers()) - killed) == 2)
    trial.callers.wait_for_responses()
    earlier_loads = count_loads()
    repository.set_current_version(policies, f"valid-{suffix}")
    wait_for_reloads(earlier_loads)  # until then, only the new workers' log schema has the rejected version's feature


def upgrade_replicas(trial: Trial) -> None:
    """A rolling upgrade from format 1's release. The first new replica migrates the store under the old one's load."""
    first, second = trial.deployment.replicas
    trial.callers.wait_for_decisions(*COUPON_REASONS)
    first.stop()
    first.set_release(None)
    first.start()
    trial.callers.next_user = 0  # the users whom the release has paid visit again
    old_count, new_count = (trial.callers.response_counts[replica] for replica in (second, first))
    wait_until(lambda: trial.callers.response_counts[first] > new_count + 8)
    assert trial.callers.response_counts[second] <= old_count + 4, "the old replica served the migrated store"
    second.stop()
    second.assert_start_refused("The store has format 2")
    second.set_release(None)
    second.start()


def lower_caps(trial: Trial) -> None:
    """Below what is spent. Raising them again must free the money."""
    trial.set_caps(total=trial.get_spent() // 2)
    trial.callers.wait_for_decisions("total_budget")
    trial.set_caps(total=None, per_user=40)
    trial.callers.wait_for_decisions("user_budget")
    trial.set_caps(per_user=PER_USER)
    trial.callers.wait_for_decisions(*COUPON_REASONS)


def skew_clocks(trial: Trial) -> None:
    """Across each midnight until the episode ends, and at the hours when daylight saving time begins or ends."""
    for day in range(trial.day, trial.day // 7 * 7 + 7):
        first, second = trial.rng.sample(trial.deployment.replicas, 2)
        before, after = (day, dt.time(23, 59, 59)), (day + 1, dt.time(0))
        transition = (day + 1, dt.time(1, fold=1)), (day + 1, dt.time(3))
        for first_time, second_time in ((before, after), (after, before), transition):
            first.set_clock(*first_time)
            second.set_clock(*second_time)
            trial.callers.next_user = 0
            trial.callers.wait_for_responses()
        trial.start_day(day + 1)


def overload_replica(trial: Trial) -> None:
    """In waves, a replica is sent five times what it can queue. It must respond with 503 while its store is blocked."""
    proxy, replica, callers, memory_sizes = trial.deployment.proxies[0], trial.deployment.replicas[0], trial.callers, []
    batch_size, capacity = QUEUE_LIMIT // 4, 12  # two workers, each with a full queue and two batches in flight
    callers.start_flood(replica, 3 * capacity, batch_size)
    for _ in range(6):
        proxy.delay_writes()
        callers.wait_for_failures("queue is full", 4 * capacity)
        proxy.release_writes()
        expected = callers.response_counts[replica] + capacity // 2
        wait_until(lambda expected=expected: callers.response_counts[replica] >= expected)
        memory_sizes.append(replica.get_resident_bytes())
    assert memory_sizes[-1] - memory_sizes[2] < 32 * 2**20, f"memory grew under overload: {memory_sizes}"
    with trial.pause_callers():
        rejected_count = callers.count_failures("queue is full")
    callers.wait_for_responses()
    assert callers.count_failures("queue is full") == rejected_count, "the queue stayed full after the overload"
