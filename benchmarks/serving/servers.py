"""Starts the servers, all on one core and each with its own Redis."""

import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import httpx
import psutil

from benchmarks.speed.inputs import copy_policies
from tests.harness.service import RedisServer, Server

_SOURCE_ROOTS = [Path(__file__).parents[2] / name for name in (".", "core", "service", "training")]


class BenchmarkServer(Server):
    redis: RedisServer | None = None
    probe_path = "/v1/decisions"

    def _is_ready(self) -> bool:
        assert self.process.poll() is None, self.log.read_text()
        with suppress(httpx.TransportError):
            return "decision_id" in self.api.post(self.probe_path, json={"user_id": "first", "features": {}}).text
        return False

    def read_cpu_seconds(self) -> tuple[float, float]:
        """Of the server's processes, and of its Redis."""
        parent = psutil.Process(self.process.pid)
        server_seconds = sum(sum(process.cpu_times()[:2]) for process in (parent, *parent.children(recursive=True)))
        info = self.redis.client.info("cpu") if self.redis else {}
        return server_seconds, info.get("used_cpu_sys", 0) + info.get("used_cpu_user", 0)


class ServerPool:
    def __init__(self, stack: ExitStack, directory: Path, core: int) -> None:
        self.directory, self._stack, self._core, self._server_count = directory, stack, core, 0

    def start_service(
        self, policies: Path, campaign_count: int = 1, uses_redis: bool = True, **variables: Any
    ) -> BenchmarkServer:
        """Serves copies of `policies`, named c0, c1 and so on."""
        server = self._create_server(uses_redis, backlog_limit="16GiB", **variables)
        for index in range(campaign_count):
            copy_policies(policies, server.directory / "campaigns" / f"c{index}")
        server.probe_path = "/v1/campaigns/c0/decisions"
        return self._start_server(server)

    def start_peer(self, name: str, policies: Path, worker_count: int = 1, batch_size: int = 1) -> BenchmarkServer:
        server = self._create_server(uses_redis=True)
        arguments = map(str, (name, policies.resolve(), server.port, worker_count, batch_size))
        server.command = [sys.executable, "-m", "benchmarks.serving.peers", *arguments]
        return self._start_server(server)

    def _create_server(self, uses_redis: bool, **variables: Any) -> BenchmarkServer:
        self._server_count += 1
        (directory := self.directory / f"server-{self._server_count}").mkdir()
        server = BenchmarkServer(directory / "campaigns", directory, **variables)
        if uses_redis:
            # A small append-only file is rewritten whenever it doubles, every few seconds here; a large one, seldom.
            server.redis = self._stack.enter_context(RedisServer(directory, "--auto-aof-rewrite-percentage", 0))
            server.variables["redis_url"] = server.redis.url
        return server

    def _start_server(self, server: BenchmarkServer) -> BenchmarkServer:
        python_path = f"PYTHONPATH={':'.join(map(str, _SOURCE_ROOTS))}"
        server.command = ["taskset", "-c", str(self._core), "env", python_path, *server.command]
        self._stack.callback(server.stop)
        return server.start()
