"""CUB-200-2011 and Tiny-ImageNet: 200 classes of photos, dealt at random into ten tasks."""

import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import ceil
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cltool.data.benchmarks import synthetic
from cltool.data.benchmarks.download import Remote, download
from cltool.data.images.files import list_files, read_files
from cltool.data.images.pixels import decode_all
from cltool.data.manifest import Decoding, Inputs
from cltool.data.settings import TinyImagenetSettings
from cltool.data.source import PublicDataset
from cltool.data.writer import DomainRows, Rows, StreamData
from cltool.errors import InputError
from cltool.seeds import derive_seed

CLASSES, TASK_CLASSES = 200, 20
STAND_IN_ROWS = (12, 4)


class Files(NamedTuple):
    """Of one class."""

    train: Sequence[str]
    test: Sequence[str]


class Photos(PublicDataset[TinyImagenetSettings]):
    names_matter = True
    title: str
    archive: Remote
    example: str
    """A path in the official layout."""
    test_square = 1.0
    """The share of a test image's shorter side that is kept."""

    @abstractmethod
    def index(self, source: Path) -> dict[str, Files]:
        """The classes by name, in the official order."""

    def locate(self, paths: list[Path]) -> list[Path]:
        if len(paths) > 1:
            raise InputError(f"{self.title} is one archive or folder. Pass --source once.")
        return [packed] if (packed := paths[0] / self.archive.name).is_file() else paths

    def download(self) -> list[Path]:
        return [download(self.archive, self.settings.kind)]

    def build(self, files: list[Path]) -> StreamData:
        settings, side = self.settings, self.settings.size
        classes = self._checked_index(files[0]) if files else _stand_in_index()
        order = np.random.default_rng(derive_seed(settings.seed, "classes")).permutation(CLASSES)
        by_label, tasks = list(classes.values()), []
        for number, labels in enumerate(order.reshape(-1, TASK_CLASSES)[: settings.domains].tolist()):
            random = np.random.default_rng(derive_seed(settings.seed, "task", number))
            train = _drawn({label: by_label[label].train for label in labels}, settings.max_train, random)
            tasks.append(
                (train, _drawn({label: by_label[label].test for label in labels}, settings.max_test, random))
            )
        # A packed archive is fast only in its own order, so the files wait in memory, not yet decoded.
        wanted = [name for task in tasks for part in task for name in part]
        content = dict(read_files(files[0], wanted)) if files else {}

        def slabs(part: Mapping[str, int], square: float) -> Iterator[NDArray[np.uint8]]:
            if not files:
                yield synthetic.objects(np.array(list(part.values())), side)
                return
            for _, pixels in decode_all(
                ((name, content.pop(name)) for name in part), (side, side, 3), Decoding(crop=square)
            ):
                yield pixels

        def rows(part: Mapping[str, int], square: float) -> Rows:
            return Rows(np.array(list(part.values())), slabs(part, square))

        domains = [
            DomainRows(f"task{number}", rows(train, 1), rows(test, self.test_square))
            for number, (train, test) in enumerate(tasks, 1)
        ]
        return StreamData(
            list(classes), Inputs(kind="image", shape=(side, side, 3), dtype="uint8"), domains, tasks=True
        )

    def _checked_index(self, source: Path) -> dict[str, Files]:
        classes = self.index(source)
        if (whole := sum(map(all, classes.values()))) != CLASSES or len(classes) != CLASSES:
            raise InputError(
                f"{self.title} has {CLASSES} classes with training and test images, such as {self.example}, "
                f"and {source} has {whole}. Pass the archive, or the folder that it unpacks to."
            )
        names = [name.rpartition("/")[2] for files in classes.values() for part in files for name in part]
        if len(set(names)) < len(names):
            raise InputError(f"{source} holds images of {self.title} twice. Point --source at one copy.")
        return classes


class Cub(Photos):
    """With CoSCL's split, which is not the official one: each class's first four fifths train."""

    title, example, test_square = "CUB-200-2011", "images/001.Black_footed_Albatross/NAME.jpg", 224 / 256
    archive = Remote(
        "CUB_200_2011.tgz",
        "md5:97eceeb196236b17998738112f37df78",
        None,
        ["https://data.caltech.edu/records/65de6-vp158/files"],
    )

    def index(self, source: Path) -> dict[str, Files]:
        classes = {}
        for folder, names in _grouped(r"(\d{3}\.[^/]+)/[^/]+\.jpe?g", list_files(source)[0]).items():
            cut = ceil(4 * len(names) / 5)
            classes[folder.partition(".")[2]] = Files(names[:cut], names[cut:])
        return classes


class TinyImagenet(Photos):
    """The validation images test, since the test images have no labels."""

    title, example = "Tiny-ImageNet", "train/n01443537/images/NAME.JPEG"
    archive = Remote(
        "tiny-imagenet-200.zip",
        "md5:90528d7ca1a48142e341f4ef8d21d0de",
        248_100_043,
        ["http://cs231n.stanford.edu"],
    )

    def index(self, source: Path) -> dict[str, Files]:
        images, others = list_files(source)
        synsets, words = (
            _first_two_columns(source, others, name) for name in ("val_annotations.txt", "words.txt")
        )
        test = defaultdict[str | None, list[str]](list)
        for name, paths in _grouped(r"val/(?:.+/)?([^/]+)", images).items():
            test[synsets.get(name)] += paths
        return {
            f"{words.get(synset, '').partition(',')[0]} {synset}".strip(): Files(train, test[synset])
            for synset, train in _grouped(r"train/(n\d+)/.+", images).items()
        }


def _grouped(pattern: str, paths: Iterable[str]) -> dict[str, list[str]]:
    """The paths that end in `pattern`, by its one group. Both are sorted."""
    groups, ending = defaultdict(list), re.compile(f"(?:^|/){pattern}$", re.IGNORECASE)
    for path in sorted(paths):
        if match := ending.search(path):
            groups[match[1]].append(path)
    return dict(sorted(groups.items()))


def _first_two_columns(source: Path, paths: Iterable[str], name: str) -> dict[str, str]:
    if not (found := [path for path in paths if path.rpartition("/")[2] == name]):
        raise InputError(
            f"{source} lacks Tiny-ImageNet's {name}. Pass the archive, or the folder that it unpacks to."
        )
    ((_, content),) = read_files(source, found[:1])
    return dict(re.findall(r"^(\S+)[ \t]+([^\t\r\n]+)", content.decode("utf-8-sig", "replace"), re.MULTILINE))


def _drawn(
    files: Mapping[int, Sequence[str]], most: int | None, random: np.random.Generator
) -> dict[str, int]:
    """Up to `most` files in random order, each with its label."""
    pairs = [(name, label) for label, names in files.items() for name in names]
    return dict(pairs[place] for place in random.permutation(len(pairs))[:most])


def _stand_in_index() -> dict[str, Files]:
    return {
        f"object{label}": Files(*([f"{label}/{n}" for n in range(count)] for count in STAND_IN_ROWS))
        for label in range(CLASSES)
    }
