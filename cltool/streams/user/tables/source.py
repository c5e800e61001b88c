"""From users' tables to a stream, and from a later table to what that stream's model takes."""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cltool.errors import InputError
from cltool.streams.manifest import Column, Inputs, Manifest, Origin
from cltool.streams.names import Vocabulary, some
from cltool.streams.settings import Dialect, TableSettings
from cltool.streams.user.new_data import UserData
from cltool.streams.user.paths import files_below, in_order
from cltool.streams.user.splits import split_domain
from cltool.streams.user.tables import cuts
from cltool.streams.user.tables.columns import choose_features, warn_of_row_ids
from cltool.streams.user.tables.dates import parse_dates
from cltool.streams.user.tables.files import PARQUET, TEXT, WORKBOOK
from cltool.streams.user.tables.table import Chunk, Features, Table, codes
from cltool.streams.writer import StreamData

log = logging.getLogger(__name__)


class Tables(UserData[TableSettings]):
    def locate(self, paths: list[Path]) -> list[Path]:
        """A folder stands for the tables below it."""
        files = []
        for source in in_order(paths):
            found = [source]
            if source.is_dir():
                tables = (
                    file for file in files_below(source) if file.suffix.lower() in TEXT + PARQUET + WORKBOOK
                )
                found = [file for file in tables if file.stem.lower() not in ("readme", "license", "licence")]
            if not found:
                raise InputError(f"There is no CSV, TSV, Parquet or xlsx file in {source}.")
            files += found
        if len({file.resolve() for file in files}) < len(files):
            raise InputError("--source names one file twice.")
        return files

    def build(self, files: list[Path]) -> StreamData:
        settings = self.settings
        if settings.label is None:
            raise InputError("Name the column to predict: --label COLUMN, or --set stream.label=COLUMN.")
        keys = [key for key in (settings.label, settings.domain, settings.time) if key is not None]
        tables = [Table(path, keys, settings) for path in files]
        if len(set(tables[0].find(keys).values())) < len(keys):
            raise InputError(f"'{settings.label}' cannot be the label and also cut the rows into domains.")
        features = choose_features(tables, keys, settings)
        parts = [_whole(table, features, keys) for table in tables]
        whole = _joined(parts)
        cut = _cut(settings, tables, parts)[: settings.domains]
        del parts
        warn_of_row_ids(whole.x, features)

        origin = Origin(
            seed=settings.seed,
            test_share=settings.test_share,
            by_time=bool(settings.time or settings.chunks),
            label=settings.label,
            time=settings.time,
            dialect=Dialect(
                decimal="," if tables[0].decimal == "," else ".",
                missing=settings.missing,
                date_format=settings.date_format,
                merge_spellings=settings.merge_spellings,
            ),
        )
        classes = Vocabulary(merge_spellings=settings.merge_spellings)
        result = _built(whole, features, classes, cut, origin, gaps=_has_gaps(whole.x[cut[0][1]]))
        _check_classes(result.classes, len(whole.x), settings.label)
        return result

    @staticmethod
    @contextmanager
    def read_domain(path: Path, manifest: Manifest, name: str, dialect: Dialect) -> Iterator[StreamData]:
        """A table as the domain after those of `manifest`."""
        origin = manifest.origin
        assert origin and origin.label is not None and origin.dialect
        table, features = _later_table(path, manifest, dialect, [origin.label])
        timed = (
            [origin.time] if origin.time and origin.time.casefold() in map(str.casefold, table.names) else []
        )
        whole = _whole(table, features, [origin.label, *timed])
        rows = np.arange(len(whole.x))
        if timed:
            dates = parse_dates(
                whole.keys[timed[0]], str(path), dialect.date_format, origin.dialect.date_format
            )
            rows = dates.to_numpy().argsort(kind="stable")
        classes = Vocabulary(manifest.classes, origin.dialect.merge_spellings)
        gaps = [column.gaps for column in manifest.inputs.columns or ()]
        yield _built(whole, features, classes, [(name, rows)], origin, gaps, len(manifest.domains))

    @staticmethod
    def read_inputs(
        path: Path, manifest: Manifest, dialect: Dialect
    ) -> Iterator[tuple[list[int], NDArray[np.float32]]]:
        """Row numbers and inputs. A category that `manifest` lacks becomes a gap."""
        table, features = _later_table(path, manifest, dialect, [])
        known = [(place, each.known) for place, each in enumerate(features.values()) if each is not None]
        unknown = set()
        for chunk in table.chunks(features):
            for place, count in known:
                if (new := chunk.x[:, place] >= count).any():
                    chunk.x[new, place] = np.nan
                    unknown.add(place)
            yield chunk.keys.index.tolist(), chunk.x
        for place, (name, each) in enumerate(features.items()):
            if each is not None and place in unknown:
                log.warning(
                    "The run has not learned %s in '%s', and takes that as a gap.",
                    some(each.names[each.known :]),
                    name,
                )


def _later_table(path: Path, manifest: Manifest, dialect: Dialect, keys: list[str]) -> tuple[Table, Features]:
    usual = (manifest.origin and manifest.origin.dialect) or Dialect()
    features = {
        column.name: None
        if column.categories is None
        else Vocabulary(column.categories, usual.merge_spellings)
        for column in manifest.inputs.columns or ()
    }
    dialect = dialect.model_copy(update={"missing": usual.missing + dialect.missing})
    return Table(path, [*keys, *features], dialect, usual.decimal), features


def _whole(table: Table, features: Features, keys: Collection[str]) -> Chunk:
    whole = _joined(list(table.chunks(features, keys)))
    if gaps := np.isnan(whole.x).sum():
        columns = compress(features, _has_gaps(whole.x))
        log.info("%s has %d missing value(s), in %s.", table.path, gaps, some(columns))
    return whole


def _has_gaps(x: NDArray[np.float32]) -> list[bool]:
    return [bool(np.isnan(column).any()) for column in x.T]


def _joined(chunks: Sequence[Chunk]) -> Chunk:
    if len(chunks) == 1:
        return chunks[0]
    return Chunk(np.concatenate([chunk.x for chunk in chunks]), pd.concat([chunk.keys for chunk in chunks]))


def _cut(settings: TableSettings, tables: Sequence[Table], parts: Sequence[Chunk]) -> cuts.Cut:
    lengths = [len(part.x) for part in parts]
    if settings.domain is not None:
        return cuts.by_column(
            pd.concat([part.keys[settings.domain] for part in parts]), settings.merge_spellings
        )
    if settings.time is not None and settings.every:
        # Together, since one file's dates can show how to read another's.
        dates = pd.concat([part.keys[settings.time] for part in parts], ignore_index=True)
        where = str(tables[0].path) if len(tables) == 1 else "the sources together"
        return cuts.by_time(
            parse_dates(dates.set_axis(dates.index + 1), where, settings.date_format), settings.every
        )
    if settings.chunks:
        return cuts.by_order(sum(lengths), settings.chunks)
    if len(tables) == 1:
        log.info("One file makes one domain. To cut it into more, use --domain, --time or --chunks.")
    return cuts.by_file([table.path for table in tables], lengths)


def _built(
    whole: Chunk,
    features: Features,
    classes: Vocabulary,
    cut: cuts.Cut,
    origin: Origin,
    gaps: Sequence[bool],
    first_number: int = 0,
) -> StreamData:
    used = np.concatenate([rows for _, rows in cut])
    y, in_file_order = np.zeros(len(whole.x), np.intp), np.sort(used)
    y[in_file_order] = codes(whole.keys[origin.label].iloc[in_file_order], classes)
    classes.warn_of_variants(f"the column '{origin.label}'", cuts.MERGE)
    y = np.take(classes.sort(), y)
    columns = [
        Column(name=name, gaps=gaps[place])
        if each is None
        else _categorical(name, each, whole.x[:, place], used)
        for place, (name, each) in enumerate(features.items())
    ]
    inputs = Inputs(kind="table", shape=(len(columns),), dtype="float32", columns=columns)
    domains = [
        split_domain(name, n, rows, whole.x, y, origin) for n, (name, rows) in enumerate(cut, first_number)
    ]
    return StreamData(classes.names, inputs, domains, origin)


def _categorical(
    name: str, categories: Vocabulary, cells: NDArray[np.float32], used: NDArray[np.intp]
) -> Column:
    """Renumber `cells` in the order in which the domains show them, so that none depends on a later one."""
    categories.warn_of_variants(f"the column '{name}'", cuts.MERGE)
    order = pd.Index(pd.unique(np.concatenate([np.arange(categories.known), cells[used]]))).dropna()
    places = order.get_indexer(pd.Index(cells))
    cells[:] = np.where(places < 0, np.nan, places)
    return Column(name=name, categories=[categories.names[int(code)] for code in order])


def _check_classes(classes: Sequence[str], rows: int, label: str) -> None:
    if len(classes) < 2:
        log.warning(
            "The label '%s' has the one class %s, which leaves nothing to learn yet.", label, some(classes)
        )
    if len(classes) > max(50, rows / 2):
        raise InputError(
            f"The label '{label}' has {len(classes):,} different values in {rows:,} rows. "
            "cltool predicts classes, not quantities or IDs: choose another --label, or bin this one."
        )
