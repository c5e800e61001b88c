"""The `predict` command: a class or a number for each row or image, a batch at a time."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal, TextIO, overload

import pandas as pd

from cltool.data.manifest import Manifest
from cltool.data.own.frame import Data, DataSource, Frame, as_source
from cltool.data.own.new_data import reader_for
from cltool.data.own.paths import files_below
from cltool.data.settings import Dialect
from cltool.errors import InputError
from cltool.evaluation.scoring import decide
from cltool.files import Paths, as_paths, output_file, require_no_input
from cltool.loading import load_plugins
from cltool.named_numbers import Numbers
from cltool.neural.networks.decision import Decision
from cltool.neural.training.device import using_device
from cltool.runs.loaded_run import LoadedRun
from cltool.text import as_cell

BATCH_SCORES = 2**18
DECIMALS = 6

Columns = list[Sequence[Any]]


@dataclass(frozen=True)
class Predictions:
    run: str
    out: str | None
    rows: int
    counts: dict[str, int]
    """How often each class was predicted."""
    predictions: list[dict[str, Any]] | None
    """The rows themselves, by the CSV's column names, unless they were written to `out`."""


@overload
def predict(run: str | Path, data: Data, *, as_frame: Literal[True], **options: Any) -> pd.DataFrame: ...
@overload
def predict(run: str | Path, data: str | Path, **options: Any) -> Predictions: ...
@overload
def predict(run: str | Path, data: pd.DataFrame, **options: Any) -> Any: ...
def predict(
    run: str | Path,
    data: Data,
    *,
    out: str | Path | TextIO | None = None,
    as_frame: bool | None = None,
    proba: bool = False,
    threshold: Numbers = (),
    task: str | None = None,
    force: bool = False,
    device: str = "auto",
    plugin: Paths = (),
    **reading: Any,
) -> Predictions | pd.DataFrame:
    """Predict a table or images. With `out`, a path or an open file, write CSV there in bounded memory.

    A DataFrame gets a DataFrame back, under its own index. `as_frame` asks for one, or for none, in any case.
    threshold={"yes": 0.2} predicts that class from that probability up.
    `reading` takes a table's encoding, decimal, missing, sheet and absent.
    """
    dialect, place = Dialect.read("stream", reading), as_source(data)
    if as_frame and out is not None:
        raise InputError("Ask for `out` or `as_frame`, not both.")
    load_plugins(plugin)
    with using_device(device) as where:
        loaded = LoadedRun(run, where)
        loaded.warn_if_unfinished()
        header, counts = _header(loaded.manifest, proba), Counter(dict.fromkeys(loaded.manifest.classes, 0))
        answered = _batches(
            loaded, place, dialect, loaded.task_named(task), loaded.decision(threshold), proba
        )
        sizes: list[int] = []
        batches, path, listed = _counted(answered, sizes, counts), None, None
        if out is None:
            rows = [row for batch in batches for row in zip(*batch, strict=True)]
            if isinstance(place, Frame) and as_frame is not False:
                return pd.DataFrame(rows, place.table.index, header)
            if as_frame:
                return pd.DataFrame(rows, columns=header)
            listed = [dict(zip(header, row, strict=True)) for row in rows]
        elif isinstance(out, str | Path):
            read = [*_files(place, loaded.manifest), *loaded.run.files(), *as_paths(plugin)]
            require_no_input(path := Path(out), read)
            with (
                output_file(path, force) as temporary,
                temporary.open("w", encoding="utf-8", newline="") as file,
            ):
                _write(file, header, batches)
        else:
            _write(out, header, batches)
    return Predictions(str(run), str(path) if path else None, sum(sizes), dict(counts), listed)


def _header(manifest: Manifest, proba: bool) -> list[str]:
    if proba and manifest.target:
        raise InputError(f"--proba is about classes, and this run predicts the number '{manifest.target}'.")
    header = ["file" if manifest.inputs.kind == "image" else "row", "prediction"]
    return (
        header
        if manifest.target
        else [*header, "confidence", *(f"p_{name}" for name in manifest.classes if proba)]
    )


def _files(data: DataSource, manifest: Manifest) -> Iterable[Path]:
    if isinstance(data, Frame):
        return ()
    return files_below(data) if data.is_dir() and manifest.inputs.kind == "table" else [data]


def _batches(
    loaded: LoadedRun, data: DataSource, dialect: Dialect, task: int | None, decision: Decision, proba: bool
) -> Iterator[Columns]:
    manifest = loaded.manifest
    size = max(1, BATCH_SCORES // len(loaded.network.head))
    for keys, x in reader_for(manifest, data).read_inputs(data, manifest, dialect):
        for rows in (slice(start, start + size) for start in range(0, len(x), size)):
            outputs = loaded.outputs(x[rows], task)
            if manifest.target:  # through text, which has no more digits than float32 means
                yield [
                    keys[rows],
                    list(map(float, loaded.network.objective.decode(outputs).cpu().numpy().astype(str))),
                ]
                continue
            answers = decide(decision, outputs)
            names = [manifest.classes[label] for label in answers.predicted.tolist()]
            figures = [answers.confidence, *(answers.log_p.exp().T if proba else ())]
            yield [keys[rows], names, *(p.round(decimals=DECIMALS).tolist() for p in figures)]
    loaded.predictor.warn_if_truncated()


def _counted(batches: Iterator[Columns], sizes: list[int], classes: Counter[str]) -> Iterator[Columns]:
    for batch in batches:
        sizes.append(len(batch[0]))
        classes.update(batch[1] if classes else ())
        yield batch


def _write(file: TextIO, header: list[str], batches: Iterator[Columns]) -> None:
    first = list(islice(batches, 1))  # so that data that cannot be read leaves no header behind
    writer, escaped = csv.writer(file, lineterminator="\n"), cache(as_cell)
    writer.writerow(header)
    for keys, names, *figures in chain(first, batches):
        cells = map(as_cell, keys) if header[0] == "file" else keys
        writer.writerows(zip(cells, map(escaped, names) if figures else names, *figures, strict=True))
