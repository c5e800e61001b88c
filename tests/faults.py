"""A command that meets a fault in a process of its own, forked from one that has torch loaded."""

import os
import resource
import signal
import sys
from itertools import count
from multiprocessing import get_context
from pathlib import Path

from cltool.cli.app import app


def run_with(fault, line):
    """The exit code and stderr. `fault` is one of the functions below, with its arguments."""
    context = get_context("forkserver")
    modules = ("commands.sweep", "data.tables.source", "cli.app", "neural.learner")
    context.set_forkserver_preload([f"cltool.{name}" for name in modules])
    process = context.Process(target=_child, args=(fault, line, dict(os.environ)))
    process.start()
    process.join()
    return process.exitcode, Path("stderr").read_text()


def _child(fault, line, environment):
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with Path("stderr").open("w", buffering=1) as sys.stderr, Path(os.devnull).open("w") as sys.stdout:
        fault()
        app(line.split())


def signal_at(point, sent):
    """Just after the process's `point`th change to the file system."""
    changes = count()

    def watched(change):
        def call(*args, **options):
            result = change(*args, **options)
            if next(changes) == point:
                signal.raise_signal(sent)
            return result

        return call

    for name in ("mkdir", "fsync", "replace", "rename", "rmdir"):
        setattr(os, name, watched(getattr(os, name)))


def files_up_to(size):
    """Longer writes fail in the kernel, as on a full disk."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def little_memory():
    """Half a gigabyte more than the libraries have reserved."""
    reserved = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (reserved + 2**29,) * 2)
