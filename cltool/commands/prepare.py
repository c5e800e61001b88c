"""The `prepare` stage: write a stream of domains."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from cltool.continual.columns import with_whole_stream
from cltool.data.alignment import without_categories
from cltool.data.arrays import Domains, from_arrays
from cltool.data.cache import prepared_stream
from cltool.data.categories import name_counts
from cltool.data.manifest import ColumnSchema, DomainInfo
from cltool.data.own.frame import Sources
from cltool.data.reader import Stream, open_stream
from cltool.data.settings import read_stream_settings
from cltool.data.writer import save_stream
from cltool.errors import InputError
from cltool.files import Paths, as_paths, require_no_input
from cltool.loading import load_plugins
from cltool.release import __version__
from cltool.schema import dotted, require_sections, under


@dataclass(frozen=True)
class Prepared:
    path: Path
    digest: str
    classes: list[str]
    target: str | None
    domains: list[DomainInfo]
    columns: list[ColumnSchema] | None
    """A table's schema."""
    rows: dict[str, int] | None
    """How many of a table's rows were `used`, and how many were left out for each reason."""
    names: dict[str, int]
    """How many names of categories or sites a run of `auto` would keep, by column."""

    @classmethod
    def of(cls, stream: Stream) -> Self:
        manifest, table = stream.manifest, stream.manifest.table
        rows = {"used": table.used} | table.skipped if table else None
        return cls(
            stream.path,
            stream.digest,
            manifest.classes,
            manifest.target,
            manifest.domains,
            manifest.column_schemas() or None,
            rows,
            name_counts(with_whole_stream(without_categories(manifest.inputs), stream)) if table else {},
        )


def prepare(
    kind: str,
    *,
    source: Sources = (),
    out: str | Path | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    force: bool = False,
    plugin: Paths = (),
    **flags: Any,
) -> Prepared:
    """Write a stream to `out`, or to the cache. `settings` has the keys of --set: {"stream.domains": 5}.

    Any setting of the stream may also be given as a flag is, by its short name: label="gas".
    """
    load_plugins(plugin)
    given = dotted(settings or {})
    flags = {key: value for key, value in (flags | {"kind": kind, "seed": seed}).items() if value is not None}
    chosen = read_stream_settings(under("stream", given) | flags)
    require_sections(given, {"stream": type(chosen)})
    if out is not None:
        require_no_input(Path(out), as_paths(plugin))
    with prepared_stream(chosen, source, None if out is None else Path(out), force) as stream:
        return Prepared.of(stream)


def write_stream(
    out: str | Path,
    domains: Domains,
    *,
    classes: Sequence[str] | None = None,
    tasks: bool = False,
    force: bool = False,
) -> Prepared:
    """Write arrays as a stream. Each domain, by name or in a list, is (x_train, y_train, x_test, y_test)."""
    data, path = from_arrays(domains, classes=classes, tasks=tasks), Path(out)
    if path.exists() and not force:
        raise InputError(f"{path} exists. Choose another path, or replace it with force=True.")
    save_stream(path, data, {"source": "arrays", "cltool": __version__})
    with open_stream(path) as stream:
        return Prepared.of(stream)
