"""The `update` command: learn one more domain, when the earlier ones' data may be gone."""

from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cltool.data.own.frame import Data, as_source
from cltool.data.settings import Dialect
from cltool.evaluation.gates import Limits
from cltool.files import PARTIAL_PREFIX, Paths
from cltool.loading import load_plugins
from cltool.named_numbers import Numbers
from cltool.neural.training.device import using_device
from cltool.runs.folder import Run
from cltool.runs.loaded_run import LoadedRun
from cltool.runs.updating import Update, update_run


def update(
    run: str | Path,
    data: Data,
    *,
    name: str | None = None,
    min_acc: float | None = None,
    max_forgetting: float | None = None,
    at_least: Numbers = (),
    at_most: Numbers = (),
    dry_run: bool = False,
    device: str = "auto",
    plugin: Paths = (),
    **reading: Any,
) -> Update:
    """Add `data`, a table or a folder of class/file, to a finished run, unless that misses a gate.

    Gates on classes are in percent: at_least={"new.acc": 80}. A `dry_run` judges and saves nothing.
    `reading` takes a table's encoding, decimal, missing, date_format, sheet, absent and skip_unlabelled.
    """
    gates, dialect = Limits(min_acc, max_forgetting, at_least, at_most), Dialect.read("stream", reading)
    load_plugins(plugin)
    folder = Run(Path(run))
    folder.info()  # before a lock is left in a folder that is no run
    with (
        using_device(device) as where,
        nullcontext() if dry_run else folder.writing(),
        TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=None if dry_run else folder.path) as scratch,
    ):
        return update_run(
            LoadedRun(run, where), as_source(data), name, dialect, gates, dry_run, Path(scratch)
        )
