"""The `table` preset beside LightGBM, which is retrained for each period. It needs `pip install lightgbm`."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean, stdev
from tempfile import TemporaryDirectory
from typing import Any

import lightgbm
import pandas as pd
import torch
import typer
from cltool.evaluation.scoring import answer
from cltool.neural.networks.decision import Answers
from data_sets import SETS

import cltool
from cltool.data.reader import Stream, open_stream
from cltool.evaluation.class_scores import Scores
from cltool.neural.methods.parts.samples import Samples
from cltool.neural.training.data import read_samples
from cltool.runs.loaded_run import LoadedRun

OLD_ROWS, CPU = 200, torch.device("cpu")

Versions = Iterator[Callable[[Samples], Answers]]
"""The model after each period."""


def boosted(stream: Stream, old_rows: int | None, seed: int) -> Versions:
    manifest, old = stream.manifest, list[Samples]()
    classes, columns = len(manifest.classes), manifest.inputs.columns or []
    categorical = [n for n, column in enumerate(columns) if column.categories is not None]
    objective = {"objective": "binary"} if classes == 2 else {"objective": "multiclass", "num_class": classes}
    torch.manual_seed(seed)
    for number in range(len(manifest.domains)):
        new = read_samples(stream, number, "train")
        rows = Samples.joined([*(each.shuffled(old_rows and old_rows // len(old)) for each in old), new], CPU)
        data = lightgbm.Dataset(rows.x.numpy(), rows.y.numpy(), categorical_feature=categorical)
        model = lightgbm.train(objective | {"verbose": -1, "seed": seed}, data)
        old.append(new)

        def answers(samples: Samples, model: Any = model) -> Answers:
            p = torch.from_numpy(model.predict(samples.x.numpy()))
            p = torch.stack([1 - p, p], 1) if p.dim() == 1 else p
            return Answers(p.argmax(1), p.log())

        yield answers


def learned(stream: Stream, method: str, seed: int) -> Versions:
    with TemporaryDirectory() as folder:
        cltool.train(method, "table", stream=stream.path, out=folder, seed=seed, device="cpu")
        loaded = LoadedRun(folder, CPU)
        for checkpoint in loaded.checkpoints[1:]:
            checkpoint.restore(loaded.trainer)
            yield lambda samples: answer(loaded.trainer, samples)


def measure(stream: Stream, versions: Versions, metric: str) -> dict[str, float]:
    """`off` is how far the mean confidence, which `divergence --against` reports, is from the accuracy."""
    tests = [read_samples(stream, number, "test") for number in range(len(stream.manifest.domains))]
    figures = defaultdict(list)
    for number, model in enumerate(versions, 1):
        when, due = ("next", tests[number : number + 1]) if number < len(tests) else ("final", tests)
        for test in due:
            scores = Scores.of(answers := model(test), test.y, len(stream.manifest.classes))
            figures[when].append(getattr(scores, metric))
            figures[f"off {when}"].append(abs(100 * float(answers.confidence.mean()) - scores.acc))
    return {name: fmean(values) for name, values in sorted(figures.items())}


def main(
    data: Path,
    sets: str = ",".join(SETS),
    methods: str = "lightgbm,lightgbm-200,ranpac,udil-plus",
    seeds: int = 3,
) -> None:
    """DATA is the folder with the files. Of the flights, every third row is used."""
    logging.disable(logging.WARNING)
    for name in sets.split(","):
        file, metric, flags = SETS[name]
        with TemporaryDirectory() as folder:
            source = data / file
            if name == "flights":
                pd.read_csv(source, dtype=str)[::3].to_csv(source := Path(folder, "flights.csv"), index=False)
            prepared = cltool.prepare("table", source=source, out=Path(folder, "stream.h5"), **flags)
            with open_stream(Path(prepared.path)) as stream:
                for method in methods.split(","):
                    old_rows = {"lightgbm": None, "lightgbm-200": OLD_ROWS}
                    runs = [
                        measure(
                            stream,
                            boosted(stream, old_rows[method], seed)
                            if method in old_rows
                            else learned(stream, method, seed),
                            metric,
                        )
                        for seed in range(1 if method == "lightgbm" else seeds)  # which draws nothing
                    ]
                    cells = {key: [run[key] for run in runs] for key in runs[0]}
                    spread = {key: stdev(each) if len(each) > 1 else 0 for key, each in cells.items()}
                    figures = (f"{key} {fmean(cells[key]):.2f} ± {spread[key]:.2f}" for key in cells)
                    print(f"{name} ({metric}), {method}: {', '.join(figures)}", flush=True)


if __name__ == "__main__":
    typer.run(main)
