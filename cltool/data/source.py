"""A source: how one kind of stream finds its files, and builds its domains from them."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from pathlib import Path
from typing import Generic, TypeVar

from cltool.data.manifest import STAND_IN as STAND_IN
from cltool.data.manifest import Manifest
from cltool.data.settings import DatasetSettings, StreamSettings
from cltool.data.stream_data import StreamData

S = TypeVar("S", bound=StreamSettings)
D = TypeVar("D", bound=DatasetSettings)


class Source(ABC, Generic[S]):
    revision = 0
    """Raise it when the same files are to be read otherwise, so that cached streams are made again."""
    names_matter = True
    """Whether the same content under another file name makes another stream."""
    takes_frames = False
    """Whether a DataFrame may stand for a file."""

    def __init__(self, settings: S) -> None:
        self.settings = settings
        self.resources = ExitStack()
        """For whatever must stay open until the stream is written."""

    @property
    def default_origin(self) -> str:
        """Where the data comes from without --source, as a stream's recipe says it."""
        return "generated"

    def locate(self, paths: list[Path]) -> list[Path]:
        """The files or folders that the user's --source stands for. Their content keys the cache."""
        return paths

    def context_of(self, file: Path) -> str:
        """Whatever else a located file's samples depend on, for the cache's key."""
        return ""

    def fetch(self) -> list[Path]:
        """The files to use without --source."""
        return []

    @abstractmethod
    def build(self, files: list[Path]) -> StreamData: ...

    def build_like(self, files: list[Path], earlier: Manifest) -> StreamData:
        """Build the stream again, with the choices that an `earlier` reading of these files made."""
        return self.build(files)


class PublicDataset(Source[D]):
    """Downloaded, unless the user has a copy. With stream.stand_in, `build` gets no files."""

    names_matter = False

    @property
    def default_origin(self) -> str:
        return STAND_IN if self.settings.stand_in else "download"

    def fetch(self) -> list[Path]:
        return [] if self.settings.stand_in else self.download()

    @abstractmethod
    def download(self) -> list[Path]: ...
