"""Progress reporting and timing for the steps of a job."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

STEPS = {
    "read": "Reading the scan",
    "crop": "Finding the abdomen",
    "load": "Loading the model",
    "segment": "Segmenting",
    "clean_up": "Checking the organs",
    "postprocess": "Tracing vessels",
    "surfaces": "Building surfaces",
    "write": "Writing the results",
}


@dataclass
class Progress:
    """`on_step` is called with a key of `STEPS` as that step begins."""

    on_step: Callable[[str], None] = lambda step: None
    seconds: dict[str, float] = field(default_factory=dict)

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        self.on_step(name)
        start = time.perf_counter()
        yield
        self.seconds[name] = self.seconds.get(name, 0) + time.perf_counter() - start
