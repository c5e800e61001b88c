"""P-MNIST and R-MNIST: every domain is all of MNIST, with its pixels moved in the domain's own way."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cltool.data.benchmarks import mnist_files, synthetic
from cltool.data.manifest import Inputs
from cltool.data.settings import DatasetSettings, RotatedSettings
from cltool.data.source import PublicDataset
from cltool.data.writer import DomainRows, Rows, StreamData
from cltool.seeds import derive_seed

DEGREES_PER_DOMAIN = 9
SLAB_ROWS = 8192
BLANK = -1


class Mnist(PublicDataset[DatasetSettings]):
    def locate(self, paths: list[Path]) -> list[Path]:
        return mnist_files.locate(paths)

    def download(self) -> list[Path]:
        return mnist_files.fetch()

    def build(self, files: list[Path]) -> StreamData:
        settings = self.settings
        digits = mnist_files.load(files) if files else synthetic.digits()
        # One order for all domains, so that a validation digit is never trained on at another angle.
        random = np.random.default_rng(derive_seed(settings.seed, "order"))
        train = random.permutation(len(digits.train_y))[: settings.max_train]
        test = np.sort(random.permutation(len(digits.test_y))[: settings.max_test])
        parts = [(digits.train_x[train], digits.train_y[train]), (digits.test_x[test], digits.test_y[test])]

        _, height, width = digits.train_x.shape
        domains = []
        for number in range(settings.domains):
            random = np.random.default_rng(derive_seed(settings.seed, settings.kind, number))
            if isinstance(settings, RotatedSettings):
                drawn = DEGREES_PER_DOMAIN * (number + random.random())
                angle = settings.angles[number] if number < len(settings.angles) else drawn
                name, origins = f"{angle:.2f}deg", _rotation(height, width, angle)
            else:
                name, origins = (
                    f"perm-{number + 1}",
                    random.permutation(height * width).reshape(height, width),
                )
            train_rows, test_rows = (Rows(y, _moved(x, origins)) for x, y in parts)
            domains.append(DomainRows(name, train_rows, test_rows))

        classes = int(max(digits.train_y.max(), digits.test_y.max())) + 1
        is_image = isinstance(settings, RotatedSettings)
        inputs = Inputs(kind="image" if is_image else "numbers", shape=(height, width, 1), dtype="uint8")
        return StreamData([str(label) for label in range(classes)], inputs, domains)


def _rotation(height: int, width: int, angle: float) -> NDArray[np.integer]:
    """Where each pixel comes from after an anticlockwise turn, found by turning an image of positions."""
    positions = Image.fromarray(np.arange(height * width, dtype=np.int32).reshape(height, width))
    return np.asarray(positions.rotate(angle, Image.Resampling.NEAREST, fillcolor=BLANK))


def _moved(images: NDArray[np.uint8], origins: NDArray[np.integer]) -> Iterator[NDArray[np.uint8]]:
    for start in range(0, len(images), SLAB_ROWS):
        pixels = images[start : start + SLAB_ROWS].reshape(-1, origins.size)
        yield (pixels.take(origins, axis=1) * (origins != BLANK))[..., None]
