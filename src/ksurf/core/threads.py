"""A parallel map for array code, which releases the GIL."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import torch

MAX_THREAD_COUNT = 16  # limits the memory of the items in progress


def map_in_threads[T, R](
    function: Callable[[T], R], items: Iterable[T], on_result: Callable[[], None] = lambda: None
) -> list[R]:
    """Return `function` of each item in order, computed in parallel. `on_result` runs in the calling thread.

    The first error in the order of `items` is raised, and cancels the items that have not started.
    """
    torch_thread_count = torch.get_num_threads()
    executor = ThreadPoolExecutor(_get_worker_count(), initializer=torch.set_num_threads, initargs=(1,))
    results = []
    try:
        for result in executor.map(function, items):
            results.append(result)
            on_result()
    finally:
        executor.shutdown(cancel_futures=True)
        torch.set_num_threads(torch_thread_count)  # the initializer also sets the default of later threads
    return results


def _get_worker_count() -> int:
    """Return PyTorch's thread count, which `--threads` sets, within the available CPUs and `MAX_THREAD_COUNT`.

    A count that comes from OMP_NUM_THREADS is ignored, as launchers such as torchrun set that variable to 1.
    """
    cpu_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    requested_count = torch.get_num_threads()
    if os.environ.get("OMP_NUM_THREADS") == str(requested_count):
        requested_count = cpu_count
    return min(requested_count, cpu_count, MAX_THREAD_COUNT)
