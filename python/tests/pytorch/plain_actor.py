"""An actor that uses torch with no set-up of its own."""

import os
from pathlib import Path

import torch
import torch.distributed as dist

import callboard


def listening_addresses():
    """Returns the local addresses of this process's listening sockets, as Linux prints them."""
    ours = {os.path.realpath(fd).rpartition("socket:")[2] for fd in Path("/proc/self/fd").iterdir()}
    tables = [table for table in map(Path, ("/proc/net/tcp", "/proc/net/tcp6")) if table.exists()]
    lines = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return {fields[1].partition(":")[0] for fields in lines if fields[3] == "0A" and f"[{fields[9]}]" in ours}


class Plain(callboard.Actor):
    @callboard.method(outputs=["total", "noise", "threads", "listening", "switches"])
    def compute(self, x: torch.Tensor):
        total = x.sum()
        dist.all_reduce(total)
        x.zero_()
        return (
            total.expand(len(x)),
            torch.rand(len(x)),
            [torch.get_num_threads()] * len(x),
            [" ".join(listening_addresses())] * len(x),
            [f"{torch.are_deterministic_algorithms_enabled()} {os.environ.get('CUBLAS_WORKSPACE_CONFIG')}"] * len(x),
        )
