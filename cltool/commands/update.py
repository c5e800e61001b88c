"""The `update` command: learn new data, when the earlier domains' may be gone."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cltool.data.own.frame import Data, as_source
from cltool.data.settings import Dialect
from cltool.evaluation.gates import Limits
from cltool.files import Paths
from cltool.loading import load_plugins
from cltool.named_numbers import NamedNumbers
from cltool.runs.updating import Terms, Update, update_run
from cltool.storage.reading import consistent_reader
from cltool.storage.run import Run


def update(
    run: str | Path,
    data: Data,
    *,
    name: str | None = None,
    min_acc: float | None = None,
    max_forgetting: float | None = None,
    at_least: NamedNumbers = (),
    at_most: NamedNumbers = (),
    no_default_gates: bool = False,
    replace: bool = False,
    include_known: bool = False,
    settings: Mapping[str, Any] | None = None,
    dry_run: bool = False,
    device: str = "auto",
    plugin: Paths = (),
    **reading: Any,
) -> Update:
    """Add `data`, a table or a folder of class/file, to a finished run, unless that misses a gate.

    Gates on classes are in percent: at_least={"new.acc": 80}. With `replace`, the data takes the place of the
    domain `name`. `settings` hold from this update on. A `dry_run` judges and saves nothing.
    With `include_known`, all rows count as new, even those that look like learned ones.
    `reading` takes a table's encoding, decimal, missing, date_format, sheet, absent and skip_unlabelled.
    """
    default_gates = bool(reading.pop("default_gates", True)) and not no_default_gates
    limits, dialect = Limits.read(min_acc, max_forgetting, at_least, at_most), Dialect.read("stream", reading)
    terms = Terms(name, dialect, limits, default_gates, replace, dry_run, settings or {}, include_known)
    load_plugins(plugin)
    if dry_run:
        return _judge(run, data, terms, device)
    folder = Run.existing(run)
    with folder.writing():
        return update_run(folder, as_source(data), terms, device)


@consistent_reader
def _judge(run: str | Path, data: Data, terms: Terms, device: str) -> Update:
    return update_run(Run.existing(run), as_source(data), terms, device)
