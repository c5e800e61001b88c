"""Where a pool's processes come from. Nothing here imports torch, so that they can start while it loads."""

import sys
from multiprocessing import get_context
from typing import Any


def worker_context() -> Any:
    """Neither CUDA nor an open HDF5 file survives a fork, so workers fork from a server that has neither."""
    if sys.platform != "linux":
        return get_context("spawn")
    from multiprocessing.forkserver import ensure_running

    context = get_context("forkserver")
    context.set_forkserver_preload(["cltool.sweeps.pool"])
    ensure_running()
    return context
