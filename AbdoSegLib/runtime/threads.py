"""Parallel maps for numpy and scipy calls that release the GIL."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

# Each task holds temporary arrays, and an abdomen has only a few large structures.
MAX_THREAD_COUNT = 4


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREAD_COUNT)) as pool:
        return list(pool.map(function, items))
