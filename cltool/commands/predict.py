"""The `predict` command: a class for each row or image, a batch at a time."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import torch

from cltool.errors import InputError
from cltool.files import Paths, output_file
from cltool.loading import load_plugins
from cltool.runs.loaded_run import LoadedRun
from cltool.streams.settings import Dialect
from cltool.streams.user.new_data import reader_for
from cltool.text import as_cell
from cltool.training.device import using_device

BATCH_SCORES = 2**18
DECIMALS = 6

Row = list[Any]


@dataclass(frozen=True)
class Predictions:
    run: str
    out: str | None
    rows: int
    counts: dict[str, int]
    """How often each class was predicted."""
    predictions: list[dict[str, Any]] | None
    """The rows themselves, by the CSV's column names, unless they were written to `out`."""


def predict(
    run: str | Path,
    data: str | Path,
    *,
    out: str | Path | TextIO | None = None,
    proba: bool = False,
    task: str | None = None,
    force: bool = False,
    device: str = "auto",
    plugin: Paths = (),
    **reading: Any,
) -> Predictions:
    """Classify a table or images. With `out`, a path or an open file, write CSV there in bounded memory.

    `reading` takes a table's encoding, decimal, missing and sheet.
    """
    dialect = Dialect.read("stream", reading)
    load_plugins(plugin)
    with using_device(device) as where:
        loaded = LoadedRun(run, where)
        loaded.warn_if_unfinished()
        classes = loaded.manifest.classes
        header = ["file" if loaded.manifest.inputs.kind == "image" else "row", "prediction", "confidence"]
        header += [f"p_{name}" for name in classes] if proba else []
        counts = Counter(dict.fromkeys(classes, 0))
        rows = _rows(loaded, Path(data), dialect, loaded.task_named(task), proba, counts)
        path, listed = None, None
        if out is None:
            listed = [dict(zip(header, row, strict=True)) for row in rows]
        elif isinstance(out, str | Path):
            if (path := Path(out)).resolve() == Path(data).resolve():
                raise InputError(f"--out {out} would replace the data itself. Name another file.")
            with (
                output_file(path, force) as temporary,
                temporary.open("w", encoding="utf-8", newline="") as file,
            ):
                _write(file, header, rows)
        else:
            _write(out, header, rows)
    return Predictions(str(run), str(path) if path else None, counts.total(), dict(counts), listed)


def _rows(
    loaded: LoadedRun, data: Path, dialect: Dialect, task: int | None, proba: bool, counts: Counter[str]
) -> Iterator[Row]:
    classes, predictor = loaded.manifest.classes, loaded.predictor
    size = max(1, BATCH_SCORES // len(classes))
    for keys, x in reader_for(loaded.manifest).read_inputs(data, loaded.manifest, dialect):
        for start in range(0, len(x), size):
            logits = predictor.outputs(torch.from_numpy(x[start : start + size]), task)
            names = [classes[label] for label in predictor.objective.decode(logits).tolist()]
            p = logits.double().softmax(1).round(decimals=DECIMALS)
            figures = torch.column_stack([p.amax(1), p] if proba else [p.amax(1)]).tolist()
            counts.update(names)
            for key, name, rest in zip(keys[start : start + size], names, figures, strict=True):
                yield [key, name, *rest]


def _write(file: TextIO, header: Row, rows: Iterable[Row]) -> None:
    first = list(islice(rows, 1))  # so that data that cannot be read leaves no header behind
    writer = csv.writer(file, lineterminator="\n")
    for key, name, *rest in chain([header], first, rows):
        writer.writerow([as_cell(key) if isinstance(key, str) else key, as_cell(name), *rest])
