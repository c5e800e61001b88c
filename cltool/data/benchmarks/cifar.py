"""CIFAR-100 as tasks: its 20 superclasses (SC), or a few labels in a row (RS)."""

from pathlib import Path

import numpy as np

from cltool.data.benchmarks import cifar_files, synthetic
from cltool.data.benchmarks.cifar_files import COARSE, FINE, SHAPE, Cifar, Pictures
from cltool.data.manifest import Inputs
from cltool.data.settings import CifarRowSettings, CifarSettings
from cltool.data.source import PublicDataset
from cltool.data.writer import DomainRows, Rows, StreamData
from cltool.errors import InputError
from cltool.seeds import derive_seed

STAND_IN_ROWS = (30, 10)


class Cifar100(PublicDataset[CifarSettings]):
    def locate(self, paths: list[Path]) -> list[Path]:
        return cifar_files.locate(paths)

    def download(self) -> list[Path]:
        return cifar_files.fetch()

    def build(self, files: list[Path]) -> StreamData:
        settings = self.settings
        data, by_superclass = (
            cifar_files.load(files) if files else _stand_in(),
            settings.kind == "cifar100-sc",
        )
        classes = settings.task_classes if isinstance(settings, CifarRowSettings) else FINE // COARSE

        def rows(part: Pictures, task: int, most: int | None, random: np.random.Generator) -> Rows:
            owners = part.coarse if by_superclass else part.fine // classes
            if not len(kept := random.permutation(np.flatnonzero(owners == task))[:most]):
                raise InputError(f"{files[0]} lacks the training or the test images of task {task}.")
            return Rows(part.fine[kept], [part.x[kept]])

        domains = []
        order = np.random.default_rng(derive_seed(settings.seed, "tasks")).permutation(FINE // classes)
        for task in order[: settings.domains].tolist():
            first, *_, last = data.fine_names[classes * task :][:classes]
            name = data.coarse_names[task] if by_superclass else f"{first} to {last}"
            random = np.random.default_rng(derive_seed(settings.seed, "task", task))
            train = rows(data.train, task, settings.max_train, random)
            domains.append(DomainRows(name, train, rows(data.test, task, settings.max_test, random)))
        return StreamData(
            data.fine_names, Inputs(kind="image", shape=SHAPE, dtype="uint8"), domains, tasks=True
        )


def _stand_in() -> Cifar:
    def pictures(count: int) -> Pictures:
        fine = np.arange(FINE * count) % FINE
        return Pictures(synthetic.objects(fine, SHAPE[0]), fine, fine % COARSE)

    train, test = map(pictures, STAND_IN_ROWS)
    return Cifar(train, test, [f"object{n}" for n in range(FINE)], [f"group{n}" for n in range(COARSE)])
