"""The compute device, threads, and collectives under `torchrun`, where each rank holds a shard of the users."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch
from torch import Tensor, distributed


@cache
def get_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    return torch.device("cpu")


def to_tensor(array: np.ndarray) -> Tensor:
    """Moves an array to the device, with floating-point values as float32."""
    return torch.as_tensor(array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array).to(get_device())


def to_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


@contextmanager
def configure_torch(seed: int, is_single_threaded: bool = True) -> Iterator[None]:
    """Seeds torch for this rank, and restores the caller's random state and thread count on exit.

    Small networks gain nothing from a second thread, and on a busy machine its synchronization slows them tenfold.
    """
    thread_count = torch.get_num_threads()
    with torch.random.fork_rng(range(torch.cuda.device_count())):
        torch.manual_seed(seed * 4096 + get_rank_and_world_size()[0])
        torch.set_num_threads(1 if is_single_threaded else thread_count)
        # Sparsity penalties drive weights to denormal values, on which CPUs are many times slower.
        torch.set_flush_denormal(True)
        try:
            yield
        finally:
            torch.set_flush_denormal(False)
            torch.set_num_threads(thread_count)


class _InlineExecutor(Executor):
    def submit[**P, T](self, function: Callable[P, T], /, *arguments: P.args, **keywords: P.kwargs) -> Future[T]:
        future = Future[T]()
        future.set_result(function(*arguments, **keywords))
        return future


def create_background_executor() -> Executor:
    """A second thread for torch, which releases the GIL in its kernels. Use it inside `configure_torch`.

    Tasks run in the caller's thread if torch already uses several threads, a GPU or other ranks. The result is the
    same in both cases, as long as only one thread at a time draws random numbers.
    """
    if torch.get_num_threads() > 1 or get_device().type != "cpu" or distributed.is_initialized():
        return _InlineExecutor()
    return ThreadPoolExecutor(1, initializer=torch.set_flush_denormal, initargs=(True,))


@contextmanager
def join_process_group() -> Iterator[tuple[int, int]]:
    """Joins the other ranks, if `torchrun` started any, and yields (rank, world size)."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield get_rank_and_world_size()
        return
    if get_device().type == "cuda":
        torch.cuda.set_device(get_device())
    distributed.init_process_group("nccl" if get_device().type == "cuda" else "gloo")
    try:
        yield get_rank_and_world_size()
    finally:
        distributed.destroy_process_group()


def get_rank_and_world_size() -> tuple[int, int]:
    return (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)


def gather_rows(rows: np.ndarray) -> np.ndarray:
    """Every rank's rows, concatenated along the first axis. Every rank must call it."""
    world_size = get_rank_and_world_size()[1]
    if world_size == 1:
        return rows
    shards: list[np.ndarray] = [rows] * world_size
    distributed.all_gather_object(shards, rows)
    return np.concatenate(shards)


def sum_over_ranks(value: np.ndarray | float) -> np.ndarray:
    return np.asarray(gather_rows(np.asarray(value)[None]).sum(axis=0))


def average_over_ranks(value: np.ndarray | float) -> np.ndarray:
    return np.asarray(sum_over_ranks(value) / get_rank_and_world_size()[1])
