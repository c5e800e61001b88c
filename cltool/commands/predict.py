"""The `predict` command predicts a class or a number for each row or image, one batch at a time."""

import csv
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Any, Literal, TextIO, Unpack, overload

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cltool.commands.reading_options import ReadingOptions, dialect_of
from cltool.data.manifest import Manifest
from cltool.data.own.frame import Data, DataSource, Frame, as_source
from cltool.data.own.new_data import InputBatch, reader_for
from cltool.data.own.paths import files_below
from cltool.data.settings import Dialect
from cltool.data.tables.cells import Cells, as_written, from_values
from cltool.data.tables.files import Block
from cltool.data.tables.unlabelled import TableBatch, read_unlabelled
from cltool.errors import InputError
from cltool.evaluation.predictions import ClassPredictions
from cltool.evaluation.targets import AnyPredictions
from cltool.files import Paths, as_paths, output_file, require_no_input
from cltool.loading import load_plugins
from cltool.model import Attributions, Model
from cltool.named_numbers import NamedNumbers
from cltool.runs.loaded_run import LoadedRun
from cltool.text import as_cell, without_control_codes

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

DECIMALS = 6
"""Probabilities are rounded to this many decimals, which is about the precision of float32."""

Columns = list[Sequence[Any]]


@dataclass(frozen=True)
class Predictions:
    """`predict` returns this unless it returns a DataFrame.

    Attributes
    ----------
    run : str
        The run's folder.
    out : str or None
        The path of the CSV file that was written, if any.
    rows : int
        The number of rows or images that were read.
    counts : dict of str to int
        The number of times that each class was predicted. It is empty for a numeric target.
    predictions : list of dict, or None
        One dict for each row, with the keys that the CSV file would have as columns. It is None if the
        predictions were written to `out`.
    """

    run: str
    out: str | None
    rows: int
    counts: dict[str, int]
    predictions: list[dict[str, Any]] | None


class PredictOptions(ReadingOptions, total=False):
    """This type declares the keywords of `predict`, so that editors complete them in its overloads."""

    out: str | Path | TextIO | None
    id: str | Sequence[str]
    proba: bool
    threshold: NamedNumbers
    interval: float | None
    explain: int | None
    task: str | None
    force: bool
    device: str
    plugin: Paths


@overload
def predict(
    run: str | Path, data: Data, *, as_frame: Literal[True], **options: Unpack[PredictOptions]
) -> "pd.DataFrame": ...
@overload
def predict(
    run: str | Path,
    data: str | Path,
    *,
    as_frame: Literal[False] | None = None,
    **options: Unpack[PredictOptions],
) -> Predictions: ...
@overload
def predict(
    run: str | Path, data: Data, *, as_frame: bool | None = None, **options: Unpack[PredictOptions]
) -> Any: ...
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
    encoding: str | None = None,
    decimal: str | None = None,
    missing: str | Sequence[str] = (),
    sheet: str | None = None,
    absent: str | Sequence[str] = (),
) -> "Predictions | pd.DataFrame":
    """Predict a class or a number for each row of a table, or for each image, with a run's current model.

    The output has the columns `row` (or `file`) and `prediction`. A classifier adds `confidence`, the
    probability of the predicted class. A row whose cells are all empty gets no prediction.

    Parameters
    ----------
    run : str or Path
        The folder of a run, as `train` writes it.
    data : str, Path or DataFrame
        A table with the run's input columns, or an image or a folder of images. Labels are not needed.
    out : str, Path or open text file, optional
        Write the predictions there as CSV, instead of holding them all in memory.
    as_frame : bool, optional
        Return a DataFrame. By default one is returned if `data` is a DataFrame and `out` is not given.
    id : str or list of str, optional
        Columns of `data` to copy unchanged beside each prediction.
    proba : bool, default False
        Add a column `p_CLASS` with the probability of each class.
    threshold : dict of str to float, optional
        The probability from which a class is predicted, such as ``{"yes": 0.2}``. It replaces any threshold
        that the run has stored.
    interval : float, optional
        For a numeric target, add the columns `lower` and `upper` of a conformal prediction interval that aims
        at this coverage in percent, such as 90.
    explain : int, optional
        Add this many feature attributions to each row, the largest first: the column's name (`reason_1`), its
        contribution to the prediction (`effect_1`) and the row's value in it (`value_1`). For blend they are
        read from the trees' decision paths and the ridge's weights. For a network they are approximate
        Shapley values.
    task : str, optional
        For a run with one output head for each task, the task's name or its number from 1.
    force : bool, default False
        Replace `out` if that file exists with other content.
    device : str, default "auto"
        Where a neural network computes: "cpu", "cuda" or "cuda:N". "auto" takes a GPU if one is usable.
    plugin : str, Path or a list of them, optional
        Python files to import first. A run whose method or encoder came from a plugin needs that file again.
    encoding : str, optional
        The encoding of a text file that is not UTF-8, such as "cp1252".
    decimal : {".", ","}, optional
        The table's decimal mark, if its numbers leave that ambiguous.
    missing : str or list of str, optional
        Further values that mean "missing", such as "-999". "COLUMN=VALUE" applies to one column only.
    sheet : str, optional
        The sheet to read from an Excel workbook.
    absent : str or list of str, optional
        Columns that the table may lack. All their values then count as missing.

    Returns
    -------
    DataFrame or Predictions
        The predictions in the order of the input. A DataFrame has the index of `data`, if that was a
        DataFrame.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> import cltool
    >>> table = pd.DataFrame(np.random.default_rng(0).random((400, 2)), columns=["kg", "km"])
    >>> table["late"] = np.where(table.kg + table.km > 1, "yes", "no")
    >>> results = cltool.train(source=table[:200], settings={"stream.label": "late"}, out="model")
    >>> parcels = pd.DataFrame({"parcel": ["A7", "B2"], "kg": [0.1, 0.9], "km": [0.2, 0.8]})
    >>> cltool.predict("model", parcels, id="parcel")[["parcel", "prediction"]]
      parcel prediction
    0     A7         no
    1     B2        yes
    >>> cltool.predict("model", parcels, out="predictions.csv").counts
    {'no': 1, 'yes': 1}
    """
    dialect = dialect_of(encoding=encoding, decimal=decimal, missing=missing, sheet=sheet, absent=absent)
    source = as_source(data)
    if as_frame and out is not None:
        raise InputError("`out` writes a CSV file and `as_frame` returns a DataFrame. Pass one, not both.")
    load_plugins(plugin)
    loaded = LoadedRun.open(run, device)
    loaded.warn_if_unfinished()
    ids = [id] if isinstance(id, str) else list(dict.fromkeys(id))
    table = PredictionTable(
        loaded, loaded.model_with_threshold(threshold), task, ids, proba, interval, explain
    )
    batches = table.batches(source, dialect)
    path = None
    listed = None
    if out is None:
        rows = [row for batch in batches for row in zip(*batch, strict=True)]
        if as_frame or (isinstance(source, Frame) and as_frame is None):
            return _as_frame(rows, table, source)
        listed = [dict(zip(table.header, row, strict=True)) for row in rows]
    elif isinstance(out, str | Path):
        path = Path(out)
        require_no_input(path, [*_files(source, loaded.manifest), *loaded.run.files(), *as_paths(plugin)])
        with output_file(path, force) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            _write(file, table.header, batches)
    else:
        # If the run changes meanwhile, the command starts again, so nothing may reach `out` before the end.
        with TemporaryFile("w+", encoding="utf-8", newline="") as file:
            _write(file, table.header, batches)
            file.seek(0)
            copyfileobj(file, out)
    return Predictions(str(run), str(path) if path else None, table.rows, dict(table.counts), listed)


class PredictionTable:
    """This class builds the output columns of `predict`, and counts the rows and predicted classes."""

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
        manifest = model.manifest
        self.model = model
        self.proba = proba
        self.interval = interval
        self.task = model.task_named(task, loaded.learned)
        self.rows = 0
        self.counts = Counter(dict.fromkeys(manifest.classes, 0))
        if proba and manifest.target:
            raise InputError(
                f"--proba gives the probabilities of classes, but this run predicts "
                f"the number '{manifest.target}'. Use --interval for its uncertainty."
            )
        if ids and manifest.inputs.kind != "table":
            raise InputError(
                "--id is for a run on a table. For images, the column `file` identifies each row."
            )
        if explain is not None and explain < 1:
            raise InputError(f"--explain takes the number of columns to list, from 1 up, not {explain}.")
        self.header = ["file" if manifest.inputs.kind == "image" else "row", "prediction"]
        if not manifest.target:
            self.header += ["confidence", *(f"p_{name}" for name in manifest.classes if proba)]
        if interval is not None:
            model.require_intervals().conformal_quantiles(interval)
            self.header += ["lower", "upper"]
        self.attributions = Attributions(model, loaded.typical_rows()) if explain else None
        self.shown = min(explain or 0, len(self.attributions.columns)) if self.attributions else 0
        ranks = range(1, self.shown + 1)
        self.header += [f"{kind}_{rank}" for rank in ranks for kind in ("reason", "effect")]
        self.header += [f"value_{rank}" for rank in ranks]
        self.ids = {name: f"{name} (input)" if name in self.header else name for name in ids}
        """This maps each column that `--id` copies to its heading in the output."""
        self.header[1:1] = self.ids.values()

    def batches(self, source: DataSource, dialect: Dialect) -> Iterator[Columns]:
        """Read the data, and yield the output columns for one batch of rows at a time."""
        empty_rows = 0
        for batch in self._read(source, dialect):
            is_empty = batch.is_empty if isinstance(batch, TableBatch) else np.zeros(len(batch.x), bool)
            for chunk in self.model.predict_batch(batch, self.task):
                copied = batch.copied if isinstance(batch, TableBatch) else {}
                cells = {name: column[chunk.rows] for name, column in copied.items()}
                columns = list(self._columns(chunk.x, chunk.predictions, cells))
                if is_empty[chunk.rows].any():
                    columns = [_blanked(column, is_empty[chunk.rows]) for column in columns]
                if self.counts:
                    self.counts.update(name for name in columns[0] if name is not None)
                yield [batch.keys[chunk.rows], *(_id_values(cells[name]) for name in self.ids), *columns]
            self.rows += len(batch.x)
            empty_rows += int(is_empty.sum())
        self.model.warn_if_truncated()
        if empty_rows:
            log.warning("%s has %s empty row(s), which get no prediction.", source, f"{empty_rows:,}")

    def _read(self, source: DataSource, dialect: Dialect) -> Iterator[InputBatch]:
        manifest = self.model.manifest
        if manifest.inputs.kind != "table":
            return reader_for(manifest, source).read_inputs(source, manifest, dialect)
        explained = self.attributions.columns if self.attributions else ()
        return read_unlabelled(source, manifest, dialect, self.ids, explained)

    def _columns(self, x: NDArray[Any], predictions: AnyPredictions, cells: Block) -> Iterator[Sequence[Any]]:
        """Yield the columns from `prediction` on, in the order of the header."""
        manifest = self.model.manifest
        if isinstance(predictions, ClassPredictions):
            yield [manifest.classes[label] for label in predictions.predicted.tolist()]
            for probability in (predictions.confidence, *(predictions.probabilities.T if self.proba else ())):
                yield probability.round(DECIMALS).tolist()
        else:
            ends = self.model.interval(x, predictions.predicted, self.interval) if self.interval else ()
            yield from (
                (_rounded(numbers) + predictions.offset).tolist()
                for numbers in (predictions.predicted, *ends)
            )
        if self.attributions:
            effects = self.attributions(x, predictions)
            ranked = np.argsort(-np.abs(effects), kind="stable").T[: self.shown]
            for indices in ranked:
                yield [self.attributions.columns[index] for index in indices.tolist()]
                yield _rounded(effects[np.arange(len(x)), indices]).tolist()
            for indices in ranked:
                yield _chosen_values(cells, self.attributions.columns, indices)


def _chosen_values(cells: Block, names: Sequence[str], indices: NDArray[np.intp]) -> list[str | None]:
    """Return each row's cell in the column `names[index]`, or None if the data lacks that column."""
    values = np.full(len(indices), None)
    for index in np.unique(indices):
        if names[index] in cells:
            values[indices == index] = as_written(cells[names[index]].filter(indices == index))
    return values.tolist()


def _id_values(cells: Cells) -> Sequence[Any]:
    """Return an ID column as text, but keep typed integers as integers so that they can be joined on."""
    if pa.types.is_integer(cells.type):
        return cells.to_pylist()
    if pa.types.is_float64(cells.type):
        # pandas makes floats of integers if one is missing, and Arrow would write long ones with an exponent.
        cells = from_values(cells.to_pylist())
    return as_written(cells)


def _blanked(column: Sequence[Any], is_empty: NDArray[np.bool_]) -> list[Any]:
    """Return the column with None in the rows that were empty in the input."""
    return [None if is_blank else value for value, is_blank in zip(column, is_empty, strict=True)]


def _as_frame(rows: Sequence[Sequence[Any]], table: PredictionTable, source: DataSource) -> "pd.DataFrame":
    import pandas as pd  # slow to import

    frame = pd.DataFrame(rows, source.table.index if isinstance(source, Frame) else None, table.header)
    for index, heading in enumerate(table.ids.values(), 1):
        frame[heading] = pd.array([row[index] for row in rows])  # a missing one must not round the others
    return frame


def _rounded(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    """Round each number to the shortest decimal that identifies its float32 value."""
    return numbers.astype(np.float32).astype(str).astype(np.float64)


def _files(data: DataSource, manifest: Manifest) -> Iterable[Path]:
    """List the input files of a prediction, which the output must not overwrite."""
    if isinstance(data, Frame):
        return ()
    return files_below(data) if data.is_dir() and manifest.inputs.kind == "table" else [data]


def _write(file: TextIO, header: list[str], batches: Iterator[Columns]) -> None:
    """Write CSV. Text is escaped so that no spreadsheet runs it as a formula and no terminal obeys it."""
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
