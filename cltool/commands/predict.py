"""The `predict` command: a class for each row or image, a batch at a time."""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import torch

from cltool.evaluation.scoring import decide
from cltool.files import Paths, as_paths, output_file, require_no_input
from cltool.loading import load_plugins
from cltool.models.decision import Decision
from cltool.named_numbers import Numbers
from cltool.runs.loaded_run import LoadedRun
from cltool.streams.settings import Dialect
from cltool.streams.user.new_data import as_learned, reader_for
from cltool.streams.user.paths import files_below
from cltool.text import as_cell
from cltool.training.device import using_device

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


def predict(
    run: str | Path,
    data: str | Path,
    *,
    out: str | Path | TextIO | None = None,
    proba: bool = False,
    threshold: Numbers = (),
    task: str | None = None,
    force: bool = False,
    device: str = "auto",
    plugin: Paths = (),
    **reading: Any,
) -> Predictions:
    """Classify a table or images. With `out`, a path or an open file, write CSV there in bounded memory.

    threshold={"yes": 0.2} predicts that class from that probability up.
    `reading` takes a table's encoding, decimal, missing, sheet and absent.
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
        batches = _batches(
            loaded, Path(data), dialect, loaded.task_named(task), loaded.decision(threshold), proba, counts
        )
        path, listed = None, None
        if out is None:
            listed = [
                dict(zip(header, row, strict=True)) for batch in batches for row in zip(*batch, strict=True)
            ]
        elif isinstance(out, str | Path):
            read = (
                files_below(Path(data))
                if Path(data).is_dir() and loaded.manifest.inputs.kind == "table"
                else [Path(data)]
            )
            require_no_input(path := Path(out), [*read, *loaded.run.files(), *as_paths(plugin)])
            with (
                output_file(path, force) as temporary,
                temporary.open("w", encoding="utf-8", newline="") as file,
            ):
                _write(file, header, batches)
        else:
            _write(out, header, batches)
    return Predictions(str(run), str(path) if path else None, counts.total(), dict(counts), listed)


def _batches(
    loaded: LoadedRun,
    data: Path,
    dialect: Dialect,
    task: int | None,
    decision: Decision,
    proba: bool,
    counts: Counter[str],
) -> Iterator[Columns]:
    classes, predictor = loaded.manifest.classes, loaded.predictor
    size = max(1, BATCH_SCORES // len(classes))
    for keys, x in reader_for(loaded.manifest).read_inputs(data, loaded.manifest, dialect):
        for start in range(0, len(x), size):
            batch = torch.from_numpy(as_learned(x[start : start + size], loaded.manifest))
            answers = decide(decision, predictor.outputs(batch, task))
            names = [classes[label] for label in answers.predicted.tolist()]
            figures = [answers.confidence, *(answers.log_p.exp().T if proba else ())]
            counts.update(names)
            yield [keys[start : start + size], names, *(p.round(decimals=DECIMALS).tolist() for p in figures)]


def _write(file: TextIO, header: list[str], batches: Iterator[Columns]) -> None:
    first = list(islice(batches, 1))  # so that data that cannot be read leaves no header behind
    writer, escaped = csv.writer(file, lineterminator="\n"), cache(as_cell)
    writer.writerow(header)
    for keys, names, *figures in chain(first, batches):
        cells = map(as_cell, keys) if header[0] == "file" else keys
        writer.writerows(zip(cells, map(escaped, names), *figures, strict=True))
