"""The `predict` command: a class or a number for each row or image, a batch at a time."""

import csv
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Any, Literal, TextIO, overload

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cltool.data.manifest import Manifest
from cltool.data.own.frame import Data, DataSource, Frame, as_source
from cltool.data.own.new_data import Batch, reader_for
from cltool.data.own.paths import files_below
from cltool.data.settings import Dialect
from cltool.data.tables.cells import Cells, as_written
from cltool.data.tables.files import Block
from cltool.data.tables.unlabelled import TableBatch, read_unlabelled
from cltool.errors import InputError
from cltool.evaluation.answers import ClassAnswers
from cltool.evaluation.targets import Answers
from cltool.files import Paths, as_paths, output_file, require_no_input
from cltool.loading import load_plugins
from cltool.model import Model, Reasons
from cltool.named_numbers import NamedNumbers
from cltool.runs.loaded_run import LoadedRun
from cltool.text import as_cell, without_control_codes

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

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
def predict(run: str | Path, data: Data, *, as_frame: Literal[True], **options: Any) -> "pd.DataFrame": ...
@overload
def predict(run: str | Path, data: str | Path, **options: Any) -> Predictions: ...
@overload
def predict(run: str | Path, data: "pd.DataFrame", **options: Any) -> Any: ...
def predict(
    run: str | Path,
    data: Data,
    *,
    out: str | Path | TextIO | None = None,
    as_frame: bool | None = None,
    id: str | Sequence[str] = (),
    proba: bool = False,
    threshold: NamedNumbers = (),
    interval: float | None = None,
    explain: int | None = None,
    task: str | None = None,
    force: bool = False,
    device: str = "auto",
    plugin: Paths = (),
    **reading: Any,
) -> "Predictions | pd.DataFrame":
    """Predict a table or images. With `out`, a path or an open file, write CSV there in bounded memory.

    A DataFrame gets a DataFrame back, under its own index. `as_frame` asks for one, or for none, in any case.
    threshold={"yes": 0.2} predicts that class from that probability up. interval=90 adds `lower` and `upper`
    to a number, and explain=3 the three columns that moved each answer most, with the row's values in them.
    id="order" copies that column beside each prediction. A wholly empty row gets None for its prediction.
    `reading` takes a table's encoding, decimal, missing, sheet and absent.
    """
    dialect, source = Dialect.read("stream", reading), as_source(data)
    if as_frame and out is not None:
        raise InputError("Ask for `out` or `as_frame`, not both.")
    load_plugins(plugin)
    loaded = LoadedRun.open(run, device)
    loaded.warn_if_unfinished()
    ids = [id] if isinstance(id, str) else list(dict.fromkeys(id))
    table = Table(loaded, loaded.deciding(threshold), task, ids, proba, interval, explain)
    batches, path, listed = table.batches(source, dialect), None, None
    if out is None:
        rows = [row for batch in batches for row in zip(*batch, strict=True)]
        if as_frame or (isinstance(source, Frame) and as_frame is None):
            return _as_frame(rows, table, source)
        listed = [dict(zip(table.header, row, strict=True)) for row in rows]
    elif isinstance(out, str | Path):
        require_no_input(
            path := Path(out), [*_files(source, loaded.manifest), *loaded.run.files(), *as_paths(plugin)]
        )
        with output_file(path, force) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            _write(file, table.header, batches)
    else:
        # If the run changes meanwhile, the command starts again, so nothing may reach `out` before the end.
        with TemporaryFile("w+", encoding="utf-8", newline="") as file:
            _write(file, table.header, batches)
            file.seek(0)
            copyfileobj(file, out)
    return Predictions(str(run), str(path) if path else None, table.rows, dict(table.counts), listed)


class Table:
    """The columns that are asked for. It counts the rows and the predicted classes as they pass."""

    def __init__(
        self,
        loaded: LoadedRun,
        model: Model,
        task: str | None,
        ids: Sequence[str],
        proba: bool,
        interval: float | None,
        explain: int | None,
    ) -> None:
        manifest, self.model, self.proba, self.interval = model.manifest, model, proba, interval
        self.task, self.rows, self.counts = (
            model.task_named(task, loaded.learned),
            0,
            Counter(dict.fromkeys(manifest.classes, 0)),
        )
        if proba and manifest.target:
            raise InputError(
                f"--proba is about classes, and this run predicts the number '{manifest.target}'."
            )
        if ids and manifest.inputs.kind != "table":
            raise InputError("--id is for a run on a table. An image is named by its file.")
        if explain is not None and explain < 1:
            raise InputError("--explain takes the number of columns to name, from 1.")
        self.header = ["file" if manifest.inputs.kind == "image" else "row", "prediction"]
        self.header += (
            [] if manifest.target else ["confidence", *(f"p_{name}" for name in manifest.classes if proba)]
        )
        if interval is not None:
            model.require_intervals().reach(interval)
            self.header += ["lower", "upper"]
        self.reasons = Reasons(model, loaded.typical_rows()) if explain else None
        self.shown = min(explain or 0, len(self.reasons.columns)) if self.reasons else 0
        ranks = range(1, self.shown + 1)
        self.header += [f"{kind}_{rank}" for rank in ranks for kind in ("reason", "effect")]
        self.header += [f"value_{rank}" for rank in ranks]
        self.ids = {name: f"{name} (input)" if name in self.header else name for name in ids}
        """The heading of each column that is copied."""
        self.header[1:1] = self.ids.values()

    def batches(self, source: DataSource, dialect: Dialect) -> Iterator[Columns]:
        empty_rows = 0
        for batch in self._read(source, dialect):
            is_empty = batch.is_empty if isinstance(batch, TableBatch) else np.zeros(len(batch.x), bool)
            for part in self.model.predict_batch(batch, self.task):
                copied = batch.copied if isinstance(batch, TableBatch) else {}
                cells = {name: column[part.rows] for name, column in copied.items()}
                columns = list(self._columns(part.x, part.answers, cells))
                if is_empty[part.rows].any():
                    columns = [_blanked(column, is_empty[part.rows]) for column in columns]
                if self.counts:
                    self.counts.update(name for name in columns[0] if name is not None)
                yield [batch.keys[part.rows], *(_id_values(cells[name]) for name in self.ids), *columns]
            self.rows += len(batch.x)
            empty_rows += int(is_empty.sum())
        self.model.warn_if_truncated()
        if empty_rows:
            log.warning("%s has %s empty row(s), which get no prediction.", source, f"{empty_rows:,}")

    def _read(self, source: DataSource, dialect: Dialect) -> Iterator[Batch]:
        manifest = self.model.manifest
        if manifest.inputs.kind != "table":
            return reader_for(manifest, source).read_inputs(source, manifest, dialect)
        explained = self.reasons.columns if self.reasons else ()
        return read_unlabelled(source, manifest, dialect, self.ids, explained)

    def _columns(self, x: NDArray[Any], answers: Answers, cells: Block) -> Iterator[Sequence[Any]]:
        manifest = self.model.manifest
        if isinstance(answers, ClassAnswers):
            yield [manifest.classes[label] for label in answers.predicted.tolist()]
            for probability in (answers.confidence, *(answers.probabilities.T if self.proba else ())):
                yield probability.round(DECIMALS).tolist()
        else:
            ends = self.model.interval(x, answers.predicted, self.interval) if self.interval else ()
            yield from (
                (_rounded(numbers) + answers.offset).tolist() for numbers in (answers.predicted, *ends)
            )
        if self.reasons:
            effects = self.reasons(x, answers)
            ranked = np.argsort(-np.abs(effects), kind="stable").T[: self.shown]
            for places in ranked:
                yield [self.reasons.columns[place] for place in places.tolist()]
                yield _rounded(effects[np.arange(len(x)), places]).tolist()
            for places in ranked:
                yield _chosen_values(cells, self.reasons.columns, places)


def _chosen_values(cells: Block, names: Sequence[str], places: NDArray[np.intp]) -> list[str | None]:
    """Return each row's cell in the column at its place among `names`, or None if the data lacks that."""
    values = np.full(len(places), None)
    for place in np.unique(places):
        if names[place] in cells:
            values[places == place] = as_written(cells[names[place]].filter(places == place))
    return values.tolist()


def _id_values(cells: Cells) -> Sequence[Any]:
    """Keep the integers of a typed table as integers, so that they join with it. All else is text."""
    return cells.to_pylist() if pa.types.is_integer(cells.type) else as_written(cells)


def _blanked(column: Sequence[Any], is_empty: NDArray[np.bool_]) -> list[Any]:
    return [None if is_blank else value for value, is_blank in zip(column, is_empty, strict=True)]


def _as_frame(rows: Sequence[Sequence[Any]], table: Table, source: DataSource) -> "pd.DataFrame":
    import pandas as pd  # slow to import

    frame = pd.DataFrame(rows, source.table.index if isinstance(source, Frame) else None, table.header)
    for place, heading in enumerate(table.ids.values(), 1):
        frame[heading] = pd.array([row[place] for row in rows])  # a missing one must not round the others
    return frame


def _rounded(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    """Through text, which has no more digits than float32 means."""
    return numbers.astype(np.float32).astype(str).astype(np.float64)


def _files(data: DataSource, manifest: Manifest) -> Iterable[Path]:
    if isinstance(data, Frame):
        return ()
    return files_below(data) if data.is_dir() and manifest.inputs.kind == "table" else [data]


def _write(file: TextIO, header: list[str], batches: Iterator[Columns]) -> None:
    """Users' names stay text, in a spreadsheet and on a terminal."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(_escaped, header))
    for columns in batches:
        writer.writerows(zip(*map(_escaped_column, columns), strict=True))


def _escaped_column(cells: Sequence[Any]) -> Iterable[Any]:
    first = next((cell for cell in cells if cell is not None), None)
    return (cell and _escaped(cell) for cell in cells) if isinstance(first, str) else cells


@lru_cache(4096)  # the names of classes and columns recur in every row
def _escaped(text: str) -> str:
    return as_cell(without_control_codes(text))
