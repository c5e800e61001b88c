"""A pandas DataFrame, where a table's path could stand."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from cltool.errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame

Data: TypeAlias = "str | Path | DataFrame"
"""What a command takes as DATA."""
Sources: TypeAlias = "Data | Sequence[Data]"


@dataclass(frozen=True, eq=False)
class Frame:
    table: "DataFrame"
    name: str = "DataFrame"

    def __str__(self) -> str:
        return self.name

    def digest(self) -> bytes:
        from pandas.util import hash_pandas_object

        form = repr([self.table.index.names, self.table.dtypes.to_dict()]).encode()
        rows = hash_pandas_object(self.table, index=any(self.table.index.names), categorize=False)
        return sha256(form + rows.to_numpy().tobytes()).digest()


DataSource = Path | Frame


def as_source(data: Any, name: str = "DataFrame") -> DataSource:
    if isinstance(data, str | PathLike):
        return Path(data)
    from pandas import DataFrame  # slow to import

    if not isinstance(data, DataFrame):
        raise InputError(f"Data is a path or a pandas DataFrame, not {type(data).__name__}.")
    return Frame(data, name)


def as_sources(sources: Sources) -> list[DataSource]:
    """One source, or a list of them."""
    if not isinstance(sources, list | tuple):
        return [as_source(sources)]
    return [as_source(each, f"DataFrame {number}") for number, each in enumerate(sources, 1)]
