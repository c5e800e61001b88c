"""Running trials in processes on this machine."""

import os
import signal
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection
from threading import Thread

import torch

from cltool.neural.training.switches import cpu_switches
from cltool.sweeps.processes import worker_context
from cltool.sweeps.trial import Outcomes, Trial, run_trial


def run_here(trials: list[Trial], device: str) -> Outcomes:
    for trial in trials:
        yield trial, run_trial(trial, device)


def run_in_pool(trials: list[Trial], devices: list[str]) -> Outcomes:
    """One process for each of `devices`, sharing the CPU's threads evenly.

    Each process has an executor to itself: in a shared one, a process that dies takes the others' work along.
    """
    context = worker_context()
    watched_pipe, holder = context.Pipe(duplex=False)
    with cpu_switches():
        threads = max(1, torch.get_num_threads() // len(devices))

    def new_worker() -> ProcessPoolExecutor:
        return ProcessPoolExecutor(
            1, context, initializer=_start_worker, initargs=(watched_pipe, threads, dict(os.environ))
        )

    workers = [new_worker() for _ in devices]
    waiting = iter(trials)
    running: dict[Future[str | None], tuple[int, Trial]] = {}

    def start_next(slot: int) -> None:
        if trial := next(waiting, None):
            running[workers[slot].submit(run_trial, trial, devices[slot])] = slot, trial

    try:
        for slot in range(len(workers)):
            start_next(slot)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                slot, trial = running.pop(future)
                try:
                    failure = future.result()
                except BrokenProcessPool:
                    failure = "Its process died, perhaps for lack of memory."
                    workers[slot] = new_worker()
                start_next(slot)
                yield trial, failure
    finally:
        if running:
            holder.close()
        for worker in workers:
            worker.shutdown()


def spread_devices(device: str, jobs: int) -> list[str]:
    """A device for each job: the visible GPUs in turn, unless the user named one device."""
    gpus = torch.cuda.device_count() if device.strip().lower() in ("auto", "cuda") else 0
    return [f"cuda:{job % gpus}" if gpus and torch.cuda.is_available() else device for job in range(jobs)]


def _start_worker(watched_pipe: Connection, threads: int, environment: dict[str, str]) -> None:
    def exit_with_the_sweep() -> None:
        watched_pipe.poll(None)  # ends when the sweep closes its side, or is killed
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the sweep handles Ctrl-C
    os.environ.update(environment)  # the server may be older than this sweep
    torch.set_num_threads(threads)
    Thread(target=exit_with_the_sweep, daemon=True).start()
