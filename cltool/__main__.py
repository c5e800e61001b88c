import gc
import os
import sys
from io import TextIOWrapper

BRIEF_SPIN = {"GOMP_SPINCOUNT": "2000", "KMP_BLOCKTIME": "0"}
"""How long an idle OpenMP thread spins before it sleeps. By default it holds its core for milliseconds, which
on a busy machine is the core that the thread it waits for needs. OpenMP reads this when torch is imported."""


def main() -> None:
    # Collecting garbage during imports finds none, and takes a tenth of a short command's time.
    gc.set_threshold(100_000)
    if not os.environ.keys() & {"OMP_WAIT_POLICY", *BRIEF_SPIN}:
        os.environ.update(BRIEF_SPIN)
    from cltool.cli.app import app

    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # a pipe gets the same bytes as --out, in any locale
    try:
        app(prog_name="cltool")
    finally:
        gc.freeze()  # skips the collection at exit


if __name__ == "__main__":
    main()
