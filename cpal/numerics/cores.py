"""Run independent tasks in parallel threads, one on each core."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import torch


@contextmanager
def one_thread_each() -> Iterator[int]:
    """Give each torch operation one thread, so that parallel tasks can share the cores. Yields the former number."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield threads
    finally:
        torch.set_num_threads(threads)


def parallel_map[T, R](work: Callable[[T], R], tasks: Iterable[T]) -> Iterator[R]:
    """A parallel `map` that keeps the order. It reads the tasks lazily, so few results wait in memory."""
    with one_thread_each() as threads, ThreadPoolExecutor(threads) as workers:
        running: deque[Future[R]] = deque()
        for task in tasks:
            running.append(workers.submit(work, task))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
