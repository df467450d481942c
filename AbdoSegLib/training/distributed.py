"""The processes that `torchrun` starts, or the single process without it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import distributed, nn


@dataclass(frozen=True)
class ProcessGroup:
    """Only the process of rank 0 reads and writes the run's directory."""

    rank: int = 0
    world_size: int = 1

    def broadcast_from_rank_zero(self, value: Any) -> Any:
        values = [value]
        if self.world_size > 1:
            distributed.broadcast_object_list(values)
        return values[0]

    def wrap_network(self, network: nn.Module) -> nn.Module:
        """Return a module whose backward pass averages gradients over the group."""
        if self.world_size == 1:
            return network
        return nn.parallel.DistributedDataParallel(network)


@contextmanager
def join_process_group(device: str) -> Iterator[ProcessGroup]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield ProcessGroup()
        return
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl" if device == "cuda" else "gloo")
    yield ProcessGroup(distributed.get_rank(), distributed.get_world_size())
    distributed.destroy_process_group()
