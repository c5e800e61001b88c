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
from cltool.runs.loaded_run import Trained
from cltool.streams.settings import Dialect
from cltool.streams.user import new_data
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
        trained = Trained(run, where)
        trained.warn_if_unfinished()
        classes = trained.manifest.classes
        header = ["file" if trained.manifest.inputs.kind == "image" else "row", "prediction", "confidence"]
        header += [f"p_{name}" for name in classes] if proba else []
        counts = Counter(dict.fromkeys(classes, 0))
        rows = _rows(trained, Path(data), dialect, trained.task_named(task), proba, counts)
        path, listed = None, None
        if out is None:
            listed = [dict(zip(header, row, strict=True)) for row in rows]
        elif isinstance(out, str | Path):
            if (path := Path(out)).resolve() == Path(data).resolve():
                raise InputError(f"--out {out} would replace the data itself. Name another file.")
            with output_file(path, force) as draft, draft.open("w", encoding="utf-8", newline="") as file:
                _write(file, header, rows)
        else:
            _write(out, header, rows)
    return Predictions(str(run), str(path) if path else None, counts.total(), dict(counts), listed)


def _rows(
    trained: Trained, data: Path, dialect: Dialect, task: int | None, proba: bool, counts: Counter[str]
) -> Iterator[Row]:
    classes = trained.manifest.classes
    size = max(1, BATCH_SCORES // len(classes))
    for keys, x in new_data.unlabelled(data, trained.manifest, dialect):
        for start in range(0, len(x), size):
            batch = trained.encoded(torch.from_numpy(x[start : start + size]))
            tasks = None if task is None else torch.full([len(batch)], task, device=batch.device)
            logits = trained.learner.deployed.logits(batch, tasks)
            names = [classes[label] for label in logits.argmax(1).tolist()]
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
